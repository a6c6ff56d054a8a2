"""Which moment-based measures rest on a few replicates, so that neither they nor their errors can be trusted.

A mean of n terms t >= 0 rests on Kish's effective number of them, (sum t)^2 / sum t^2. That follows from the mean's
relative error, so any summary tells it. For the squared deviations behind a variance it is n / kurtosis.
"""

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from coverlab.measures import MEASURES

_HEAVY = 12
"""n over the effective number. For a variance, normal estimates give 3 and exponential ones 9."""
_WITNESSES = {name: measure.heavy_tails for name, measure in MEASURES.items() if measure.heavy_tails}


class Reported(NamedTuple):
    cell: Hashable
    measure: str
    value: float
    mcse: float
    used: float


def rest_on_few(rows: Iterable[Reported]) -> list[bool]:
    rows = list(rows)
    effective = {(row.cell, row.measure): _effective_number(row) for row in rows if row.measure in _WITNESSES}

    def rests_on_few(row: Reported) -> bool:
        witnesses = _WITNESSES.get(row.measure, ())
        return any(effective.get((row.cell, witness), math.inf) < enough for witness, enough in witnesses)

    return [math.isfinite(row.value) and rests_on_few(row) for row in rows]


def _effective_number(row: Reported) -> float:
    """Infinite unless the tails are heavy: a short run of ordinary terms has an honest error."""
    if not (0 < row.value < math.inf and row.mcse > 0):
        return math.inf
    power = 2 if MEASURES[row.measure].is_root else 1
    relative_error = power * row.mcse / row.value
    concentration = 1 + (row.used - 1) * relative_error * relative_error
    return row.used / concentration if concentration > _HEAVY else math.inf
