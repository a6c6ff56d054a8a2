"""The measures of estimates and of their standard errors."""

import numpy as np

from coverlab.measures.definition import FOR_A_VALUE, FOR_AN_ERROR, Basis, Group, Table, Witness, measure
from coverlab.measures.monte_carlo import Measured, average, root
from coverlab.measures.sums import IntervalSums

_USUAL = Table.INTERVALS | Table.TESTS
_ERROR_FROM_SPREAD = (Witness("empirical_se", FOR_AN_ERROR),)
_VALUE_FROM_SPREAD = (Witness("empirical_se", FOR_A_VALUE),)
_VALUE_FROM_ERRORS = (Witness("model_se", FOR_A_VALUE),)


@measure(
    Group.ESTIMATES | Group.TESTS,
    "the value that an interval should cover",
    needs_truth=True,
    basis=Basis.THEORY,
    tables=_USUAL,
    column=1,
)
def truth(sums: IntervalSums) -> Measured:
    return Measured(sums.truth, sums.truth_error, sums.deviations.used)


@measure(Group.ESTIMATES, "the mean of the estimates", heavy_tails=_ERROR_FROM_SPREAD)
def mean(sums: IntervalSums) -> Measured:
    n, mean_deviation, m2, _, _ = sums.moments
    return Measured(sums.centre + mean_deviation, np.sqrt(m2 / (n - 1)), n)


@measure(
    Group.ESTIMATES,
    "the mean estimate less the truth",
    needs_truth=True,
    heavy_tails=_ERROR_FROM_SPREAD,
    ideal=lambda level: 0.0,
    tables=_USUAL,
    column=2,
    headline=6,
    figure=7,
)
def bias(sums: IntervalSums) -> Measured:
    _, error, n = mean.formula(sums)
    return Measured(sums.centre - sums.truth + sums.moments.mean_deviation, np.hypot(error, sums.truth_error), n)


@measure(
    Group.ESTIMATES,
    "the bias over the truth",
    needs_truth=True,
    heavy_tails=_ERROR_FROM_SPREAD,
    ideal=lambda level: 0.0,
)
def relative_bias(sums: IntervalSums) -> Measured:
    """mean / truth - 1. Its derivatives are 1 / truth in the mean and -mean / truth^2 in the truth."""
    truth = np.where(sums.truth == 0, np.nan, sums.truth)
    estimate, error, n = mean.formula(sums)
    mcse = np.hypot(error, estimate / truth * sums.truth_error) / abs(truth)
    return Measured(bias.formula(sums).value / truth, mcse, n)


def _variance(sums: IntervalSums) -> Measured:
    """Of the estimates. Its own variance is (m4 - m2^2) / (n - 1)."""
    n, _, m2, _, m4 = sums.moments
    return Measured(m2 * n / (n - 1), np.sqrt(np.maximum(m4 - m2 * m2, 0) / (n - 1)), n)


@measure(
    Group.SPREAD,
    "the standard deviation of the estimates",
    is_root=True,
    heavy_tails=_VALUE_FROM_SPREAD,
    theory="asymptotic_se",
    tables=_USUAL,
    column=3,
)
def empirical_se(sums: IntervalSums) -> Measured:
    return root(_variance(sums))


@measure(Group.ESTIMATES, "the mean squared error of the estimates", needs_truth=True, heavy_tails=_VALUE_FROM_SPREAD)
def mse(sums: IntervalSums) -> Measured:
    """m2 + b^2 for a bias b. One squared error has the variance m4 - m2^2 + 4 b m3 + 4 b^2 m2."""
    n, _, m2, m3, m4 = sums.moments
    b = bias.formula(sums).value
    from_replicates = np.maximum(m4 - m2 * m2 + 4 * b * (m3 + b * m2), 0) / (n - 1)
    from_the_truth = (2 * b * sums.truth_error) ** 2
    return Measured(m2 + b * b, np.sqrt(from_replicates + from_the_truth), n)


@measure(Group.ESTIMATES, "the root of the mean squared error", needs_truth=True, heavy_tails=_VALUE_FROM_SPREAD)
def rmse(sums: IntervalSums) -> Measured:
    return root(mse.formula(sums))


@measure(
    Group.ERRORS,
    "the root mean square of the reported standard errors",
    is_root=True,
    heavy_tails=_VALUE_FROM_ERRORS,
    theory="asymptotic_model_se",
    tables=_USUAL,
    column=4,
)
def model_se(sums: IntervalSums) -> Measured:
    return root(average(sums.model_variances))


@measure(
    Group.ERRORS,
    "the model standard error over the empirical one",
    heavy_tails=(*_VALUE_FROM_SPREAD, *_VALUE_FROM_ERRORS),
    ideal=lambda level: 1.0,
    figure=6,
)
def se_ratio(sums: IntervalSums) -> Measured:
    """sqrt(V / S), for the mean model variance V and the estimates' variance S.

    The variance of log(V / S) is var(V) / V^2 + var(S) / S^2 - 2 cov(V, S) / (V S).
    """
    model, empirical = average(sums.model_variances), _variance(sums)
    both, n, shift = sums.with_errors, sums.moments.n, sums.moments.mean_deviation
    # The sum of (se^2 - V) (estimate - mean)^2, over the replicates that are in both V and S.
    products = both.variances_by_squared_deviations - 2 * shift * both.variances_by_deviations
    products = products - model.value * (both.squared_deviations - 2 * shift * both.deviations)
    variance_of_log = (model.mcse / model.value) ** 2 + (empirical.mcse / empirical.value) ** 2
    variance_of_log -= 2 * products / (sums.model_variances.total * (n - 1) * empirical.value)
    value = np.sqrt(model.value / empirical.value)
    return Measured(value, value * np.sqrt(np.maximum(variance_of_log, 0)) / 2, model.used)
