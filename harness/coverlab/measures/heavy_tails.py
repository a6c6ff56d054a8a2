"""Which moment-based measures rest on a few replicates, so that neither they nor their errors can be trusted.

A mean of n terms t >= 0 rests on Kish's effective number of them, (sum t)^2 / sum t^2. That follows from the mean's
relative error, so any summary tells it. For the squared deviations behind a variance it is n / kurtosis. A long run
can have enough for the mean and still too few for its error, which only the measures in `of_tails` tell.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from coverlab.measures import MEASURES
from coverlab.measures.definition import Group, Witness

_HEAVY = 12
"""n over the effective number. For a variance, normal estimates give 3 and exponential ones 9."""
_MARKED_BY = {name: measure.heavy_tails for name, measure in MEASURES.items() if measure.heavy_tails}
_WITNESSES = {witness.measure for witnesses in _MARKED_BY.values() for witness in witnesses}
_PAIRED = {name for name, measure in MEASURES.items() if Group.PAIRED in measure.groups}


class Reported(NamedTuple):
    comparison: Hashable
    """The scenario, target and level."""
    method: str
    measure: str
    value: float
    mcse: float
    used: float


def rest_on_few(rows: Iterable[Reported]) -> list[bool]:
    rows = list(rows)
    compared = {(row.comparison, row.method) for row in rows if row.measure in _PAIRED}
    own = defaultdict[Hashable, float](lambda: math.inf)
    of_reference = own.copy()
    for row in rows:
        if row.measure in _WITNESSES:
            own[row.comparison, row.method, row.measure] = _effective_number(row)
            if (row.comparison, row.method) not in compared:
                of_reference[row.comparison, row.measure] = _effective_number(row)

    def effective(row: Reported, witness: Witness) -> float:
        if witness.of_the_reference:
            return of_reference[row.comparison, witness.measure]
        return own[row.comparison, row.method, witness.measure]

    def rests_on_few(row: Reported) -> bool:
        return any(effective(row, witness) < witness.enough for witness in _MARKED_BY.get(row.measure, ()))

    return [math.isfinite(row.value) and row.mcse != 0 and rests_on_few(row) for row in rows]


def _effective_number(row: Reported) -> float:
    """Infinite unless the tails are heavy: a short run of ordinary terms has an honest error."""
    if Group.TAILS in MEASURES[row.measure].groups:
        return row.value
    if not (0 < row.value < math.inf and row.mcse > 0):
        return math.inf
    power = 2 if MEASURES[row.measure].is_root else 1
    relative_error = power * row.mcse / row.value
    concentration = 1 + (row.used - 1) * relative_error * relative_error
    return row.used / concentration if concentration > _HEAVY else math.inf
