"""The rows of a summary that come from large-sample theory."""

from collections.abc import Sequence
from itertools import cycle, repeat
from typing import NamedTuple

import numpy as np

from coverlab.estimators.estimator import Estimator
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
from coverlab.truth.estimand import InSample, LimitOf, OwnLimit
from coverlab.truth.theory import Theory


class Theories(NamedTuple):
    """Of one method. They differ where it takes its earlier steps as known."""

    in_fact: Theory
    as_assumed: Theory


@np.errstate(all="ignore")
def asymptotic_rows(
    label: str, method: Method, theories: Theories, scored: Sequence[Scored], n: int, levels: Sequence[float]
) -> list[Row]:
    """`scored` has the method's targets. The errors are the theory's own, and no replicate is used."""
    limits = _large_sample(method, theories, scored, n, levels)
    known = {one: values for one in in_groups(Group.ASYMPTOTIC) if (values := one.formula(limits)) is not None}
    by_scrambling = np.empty((len(known), len(levels), *limits.se.shape))
    for k, values in enumerate(known.values()):
        by_scrambling[k] = values
    rows, targets = [], [estimand.label for estimand, _ in scored for _ in levels]
    for measure, values, errors in zip(known, *mean_and_error(by_scrambling), strict=True):
        measured = Measured(values.T.ravel(), errors.T.ravel(), used=np.zeros(len(targets)))
        rows += rows_of(repeat(label), targets, cycle(levels), measure, measured)
    return rows


def _large_sample(
    method: Method, theories: Theories, scored: Sequence[Scored], n: int, levels: Sequence[float]
) -> LargeSample:
    inference, asymptotics = method.inference, theories.as_assumed.asymptotics
    assert method.estimator
    model_variance = inference.asymptotic_variance(asymptotics, method.estimator)
    interval_variance = inference.asymptotic_interval_variance(asymptotics, method.estimator)
    if method.clusters:  # the theory knows only the data's
        model_variance = interval_variance = None
    model_se = half_width = None
    if model_variance is not None:
        model_se = np.sqrt(model_variance / n)
    if interval_variance is not None:
        half_width = critical_values(levels)[:, None, None] * np.sqrt(interval_variance / n)
    # Against each replicate's own truth, the measures are of a difference whose variance is not known.
    is_a_difference = np.array([isinstance(estimand.source, InSample) for estimand, _ in scored])[:, None]
    se = np.sqrt(np.maximum(theories.in_fact.variance, 0) / n)
    bias = _bias(method.in_fact or method.estimator, theories.in_fact, scored)
    return LargeSample(
        np.where(is_a_difference, np.nan, se), np.where(is_a_difference, np.nan, bias), model_se, half_width
    )


def _bias(estimator: Estimator, theory: Theory, scored: Sequence[Scored]) -> np.ndarray:
    """[target, scrambling]. It is exactly 0 where the truth is the estimator's own limit."""
    biases, errors = np.zeros((2, len(scored)))
    for t, (estimand, truth) in enumerate(scored):
        source = estimand.source
        if not (isinstance(source, OwnLimit) or source == LimitOf(estimator)):
            biases[t], errors[t] = theory.truth[t] - truth.value, np.hypot(theory.error[t], truth.error)
    return with_error(biases, errors)
