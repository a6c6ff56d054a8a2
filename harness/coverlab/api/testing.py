"""`coverlab.test`: a test on the user's table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from coverlab.api.estimate import analysis_of, with_periods
from coverlab.api.intervals import apply_method
from coverlab.errors import InputError
from coverlab.experiment.estimators import Aims, EstimatorReader
from coverlab_kernels.statistics.intervals import ESTIMATE


@dataclass(frozen=True)
class Tested:
    statistic: float
    df: tuple[float, ...]
    """Of the reference distribution: two for an F, one for a chi-square or a t, and otherwise none."""
    p_value: float
    status: str
    """"ok", "boundary", or why there is no result."""
    method: str
    dropped: int
    """Rows with missing values."""
    draws: np.ndarray | None = field(default=None, repr=False)
    """The statistic in each permutation or resample."""


def test(
    data: Any,
    steps: Mapping[str, Any] | None = None,
    seed: int = 1,
    cluster: Any = None,
    missing: str = "refuse",
    periods: str | None = None,
    **method: Any,
) -> Tested:
    """The keywords are a test's keys, as in `test(frame, model="y ~ C(g)", test="F", terms="C(g)")`.

    The other arguments are as for `estimate`.
    """
    if isinstance(data, str) and "~" in data:
        raise InputError("the table comes first: test(data, model='y ~ x', test='F')")
    if "statistic" not in method and "model" not in method:
        raise InputError("a test needs a 'model' or a 'statistic'")
    if "statistic" not in method:
        method = {"test": "wald"} | method
    method = with_periods(method, periods)
    analysis = analysis_of(data, method, steps, seed, cluster, missing)
    estimators = EstimatorReader({}, analysis.scope, analysis.models, Aims())
    applied = apply_method(
        method, {}, estimators, analysis.models, analysis.sample, 0.95, steps=analysis.steps, testing=True
    )
    if applied.statuses[0] in ("invalid_data", "not_estimable"):
        analysis.dataset.refuse_gaps()
    statistic, p_value = float(applied.values[ESTIMATE, 0]), applied.p_value
    draws = None if applied.draws is None else applied.draws[0]
    return Tested(statistic, applied.df, p_value, applied.statuses[0], applied.method, analysis.dataset.dropped, draws)


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it wherever it is imported
