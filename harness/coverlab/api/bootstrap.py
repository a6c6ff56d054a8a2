"""`coverlab.bootstrap`: a statistic of the user's table."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from coverlab.api.dataset import Dataset
from coverlab.api.estimate import with_periods
from coverlab.api.intervals import OneEstimator, apply_method, one_data_set
from coverlab.errors import InputError
from coverlab.estimators.statistics import Statistics
from coverlab.experiment.document import option
from coverlab.experiment.estimators import Aims, Estimation, carried


@dataclass(frozen=True)
class Bootstrapped:
    estimate: float
    se: float
    lower: float
    upper: float
    status: str
    """"ok"; "boundary" if BCa wanted a tail beyond the draws; or why there are no limits."""
    failed_resamples: int
    """Those with no estimate, which are left out; for a studentized interval, also those with an infinite t."""
    dropped: int
    """Rows with missing values."""
    draws: np.ndarray = field(repr=False)


def bootstrap(
    statistic: str,
    data: Any,
    interval: str = "percentile",
    resamples: int | None = None,
    level: float = 0.95,
    seed: int = 1,
    cluster: Any = None,
    missing: str = "refuse",
    periods: str | None = None,
    **options: Any,
) -> Bootstrapped:
    """Resample rows, or clusters if there are any. `bootstrap="bayesian"` and the other options are a method's.

    `resamples` is by default 999, or as many more as the level needs. `periods` is as for `estimate`.
    """
    given = option(statistic, "statistic")
    if given.syntax().kind == "~":
        raise InputError("for a model, use fit(formula, data).interval(bootstrap='pairs')")
    options = with_periods(options, periods)
    of_periods = [] if periods is None else option(periods, "periods").syntax().names()
    dataset = Dataset(data, [*given.syntax().names(), *of_periods], cluster, missing)
    scope = dataset.analyst()
    estimation = Estimation(Aims([given]).of_statistics(scope, has_truths=False), scope, {})
    if isinstance(statistics := carried(estimation.estimator), Statistics):
        dataset.check_finite([f"an argument of {statistic}"] * len(statistics.columns), statistics.columns)
    method = {"bootstrap": "pairs", "interval": interval} | {key.lower(): value for key, value in options.items()}
    counted = {} if resamples is None else {"resamples": resamples}
    sample = one_data_set(dataset.process, seed)
    applied = apply_method(method, counted, OneEstimator(estimation), dataset.models(), sample, level)
    assert applied.draws is not None and applied.failed is not None
    estimate, se, lower, upper = applied.values[:, 0].tolist()
    return Bootstrapped(
        estimate, se, lower, upper, applied.statuses[0], int(applied.failed[0]), dataset.dropped, applied.draws[0]
    )
