"""Which moment-based measures rest on a few replicates, so that neither they nor their errors can be trusted.

A mean of n terms t >= 0 rests on Kish's effective number of them, (sum t)^2 / sum t^2. That follows from the mean's
relative error, so any summary tells it. For the squared deviations behind a variance it is n / kurtosis.
"""

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

_HEAVY = 12
"""n over the effective number. For a variance, normal estimates give 3 and exponential ones 9."""
_FOR_A_VALUE, _FOR_AN_ERROR = 200, 50
"""The effective number that is enough, where the witness is the measure's value and where it is only its error."""
_POWERS = {"empirical_se": 2, "model_se": 2}
"""Of a measure that is the root of a mean."""

_SPREAD = {"empirical_se": _FOR_A_VALUE}
_WIDTHS = {"model_se": _FOR_AN_ERROR, "width": _FOR_A_VALUE}
_LOSSES = {"kl_risk": _FOR_A_VALUE}
_WITNESSES = {
    **{name: {"empirical_se": _FOR_AN_ERROR} for name in ("mean", "bias")},
    **dict.fromkeys(("empirical_se", "mse", "rmse"), _SPREAD),
    "model_se": {"model_se": _FOR_A_VALUE},
    "se_ratio": _SPREAD | {"model_se": _FOR_A_VALUE},
    **dict.fromkeys(("width", "width_ratio"), _WIDTHS),
    "bounded_width": {"bounded_width": _FOR_A_VALUE},
    "endpoint_distance": {"endpoint_distance": _FOR_A_VALUE},
    **dict.fromkeys(("kl_risk", "efficiency", "optimism", "optimism_gain", "optimism_loss"), _LOSSES),
}
"""For each measure, those of the same cell whose terms it is made of."""


class Reported(NamedTuple):
    cell: Hashable
    measure: str
    value: float
    mcse: float
    used: float


def rest_on_few(rows: Iterable[Reported]) -> list[bool]:
    rows = list(rows)
    effective = {(row.cell, row.measure): _effective_number(row) for row in rows if row.measure in _WITNESSES}
    return [
        math.isfinite(row.value)
        and any(
            effective.get((row.cell, witness), math.inf) < enough
            for witness, enough in _WITNESSES.get(row.measure, {}).items()
        )
        for row in rows
    ]


def _effective_number(row: Reported) -> float:
    """Infinite unless the tails are heavy: a short run of ordinary terms has an honest error."""
    if not (0 < row.value < math.inf and row.mcse > 0):
        return math.inf
    relative_error = _POWERS.get(row.measure, 1) * row.mcse / row.value
    concentration = 1 + (row.used - 1) * relative_error * relative_error
    return row.used / concentration if concentration > _HEAVY else math.inf
