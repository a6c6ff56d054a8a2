"""The rows of a summary that come from large-sample theory."""

from collections.abc import Sequence
from itertools import cycle, repeat

import numpy as np

from coverlab.inference.base import Method
from coverlab.inference.wald import critical_values
from coverlab.measures import in_groups
from coverlab.measures.definition import Group
from coverlab.measures.monte_carlo import Measured
from coverlab.measures.sums import LargeSample
from coverlab.population.scores import mean_and_error, with_error
from coverlab.studies.intervals import Scored
from coverlab.studies.plan import Row
from coverlab.studies.summary import rows_of
from coverlab.truth.theory import Theory


@np.errstate(all="ignore")
def asymptotic_rows(
    label: str, method: Method, theory: Theory, scored: Sequence[Scored], n: int, levels: Sequence[float]
) -> list[Row]:
    """`theory` is that of the method's estimator. The errors are the quadrature's, and no replicate is used."""
    limits = _large_sample(method, theory, scored, n, levels)
    if limits is None:
        return []
    rows, shape = [], (len(levels), *limits.se.shape)
    targets = [estimand.label for estimand, _ in scored for _ in levels]
    for measure in in_groups(Group.ASYMPTOTIC):
        if (by_scrambling := measure.formula(limits)) is not None:
            values, errors = mean_and_error(np.broadcast_to(by_scrambling, shape))
            measured = Measured(values.T.ravel(), errors.T.ravel(), used=np.zeros(len(targets)))
            rows += rows_of(repeat(label), targets, cycle(levels), measure, measured)
    return rows


def _large_sample(
    method: Method, theory: Theory, scored: Sequence[Scored], n: int, levels: Sequence[float]
) -> LargeSample | None:
    """None if no limit is known for the method."""
    inference = method.inference
    assert method.estimator
    if inference.is_test:
        return None
    model_variance = inference.asymptotic_variance(theory.asymptotics, method.estimator)
    interval_variance = inference.asymptotic_interval_variance(theory.asymptotics, method.estimator)
    if model_variance is None and interval_variance is None:
        return None
    model_se = half_width = None
    if model_variance is not None:
        model_se = np.sqrt(model_variance / n)
    if interval_variance is not None:
        half_width = critical_values(levels)[:, None, None] * np.sqrt(interval_variance / n)
    # A computed truth is the limit itself, so their errors cancel.
    bias_error = np.where([truth.is_supplied for _, truth in scored], theory.error, 0)
    bias = with_error(theory.truth - [truth.value for _, truth in scored], bias_error)
    return LargeSample(np.sqrt(np.maximum(theory.variance, 0) / n), bias, model_se, half_width)
