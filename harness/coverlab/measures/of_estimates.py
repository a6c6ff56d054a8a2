"""The measures of estimates and of their standard errors."""

import numpy as np

from coverlab.measures.definition import FOR_A_VALUE, FOR_AN_ERROR, Basis, Group, Table, Witness, measure, of_both
from coverlab.measures.monte_carlo import Measured, Terms, average, ratio, root
from coverlab.measures.sums import IntervalSums

_USUAL = Table.INTERVALS | Table.TESTS
_ERROR_FROM_SPREAD = (Witness("empirical_se", FOR_AN_ERROR),)
_VALUE_FROM_SPREAD = (Witness("empirical_se", FOR_A_VALUE), Witness("effective_estimates"))
_VALUE_FROM_ERRORS = (Witness("model_se", FOR_A_VALUE), Witness("effective_errors"), *_VALUE_FROM_SPREAD)
"""Where estimates have heavy tails so do their errors, as near separation, and the estimates show it sooner."""


@measure(
    Group.ESTIMATES | Group.TESTS,
    "the value that an interval should cover",
    needs_truth=True,
    basis=Basis.THEORY,
    tables=_USUAL,
    column=1,
)
def truth(sums: IntervalSums) -> Measured:
    if (pairs := sums.sample_truths) is None or (varies := sums.has_sample_truth) is None:
        return Measured(sums.truth, sums.truth_error, sums.deviations.used)
    value, mcse, used = average(Terms(pairs.used, pairs.second, pairs.second_squares))
    return Measured(np.where(varies, value, sums.truth), np.where(varies, mcse, sums.truth_error), used)


@measure(Group.ESTIMATES, "the mean of the estimates", heavy_tails=_ERROR_FROM_SPREAD, headline=7)
def mean(sums: IntervalSums) -> Measured:
    value, mcse, n = average(sums.deviations if sums.sample_truths is None else sums.sample_truths.added())
    return Measured(sums.centre + value, mcse, n)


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
    n, mean_deviation, m2, _, _ = sums.moments
    return Measured(sums.centre - sums.truth + mean_deviation, np.hypot(np.sqrt(m2 / (n - 1)), sums.truth_error), n)


@measure(
    Group.ESTIMATES,
    "the bias over the truth",
    needs_truth=True,
    heavy_tails=_ERROR_FROM_SPREAD,
    ideal=lambda level: 0.0,
)
def relative_bias(sums: IntervalSums) -> Measured:
    """mean / truth - 1. Its derivatives are 1 / truth in the mean and -mean / truth^2 in the truth."""
    divisor = truth.formula(sums).value
    divisor = np.where(divisor == 0, np.nan, divisor)
    value = bias.formula(sums).value / divisor
    _, error, n = average(sums.deviations if sums.sample_truths is None else sums.sample_truths.added(-value))
    return Measured(value, np.hypot(error, (1 + value) * sums.truth_error) / abs(divisor), n)


@measure(
    Group.ESTIMATES, "the median estimate less the truth", needs_truth=True, median_of="bias", ideal=lambda level: 0.0
)
def median_bias(sums: IntervalSums) -> Measured:
    value, mcse, used = sums.median_error
    return Measured(value, np.hypot(mcse, sums.truth_error), used)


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


@measure(
    Group.ESTIMATES,
    "the root of the mean squared error",
    needs_truth=True,
    heavy_tails=_VALUE_FROM_SPREAD,
    tables=Table.ESTIMATES,
    column=4,
)
def rmse(sums: IntervalSums) -> Measured:
    return root(mse.formula(sums))


@measure(Group.ESTIMATES, "the median distance of the estimates from the truth", needs_truth=True, median_of="bias")
def median_absolute_error(sums: IntervalSums) -> Measured:
    """Its slope in the truth runs from 0 with no bias to 1 with a large one, roughly as the median bias over it."""
    value, mcse, used = sums.median_absolute_error
    slope = np.fmin(abs(sums.median_error.value) / value, 1)
    return Measured(value, np.hypot(mcse, slope * sums.truth_error), used)


@measure(
    Group.PAIRED,
    "the variance of the reference method's estimates over this one's",
    goes_with="empirical_se",
    heavy_tails=of_both(_VALUE_FROM_SPREAD),
    ideal=lambda level: 1.0,
    tables=Table.ESTIMATES,
    column=5,
)
def relative_precision(sums: IntervalSums) -> Measured:
    pairs = sums.paired_estimates
    return ratio(pairs.squares(-pairs.mean_deviations).swapped())


@measure(
    Group.PAIRED,
    "the mean squared error over the reference method's",
    goes_with="mse",
    needs_truth=True,
    heavy_tails=of_both(_VALUE_FROM_SPREAD),
    ideal=lambda level: 1.0,
)
def mse_ratio(sums: IntervalSums) -> Measured:
    """The slope of the ratio r in the truth is -2 (bias - r reference's bias) / reference's mse."""
    pairs = sums.paired_estimates
    centre_errors = pairs.centre_errors / pairs.own[0]
    squared_errors = pairs.squares(centre_errors)
    r, mcse, n = ratio(squared_errors)
    own_bias, reference_bias = centre_errors + pairs.mean_deviations
    slope = 2 * (own_bias - r * reference_bias) * n / squared_errors.second
    return Measured(r, np.hypot(mcse, slope * sums.truth_error), n)


@measure(
    Group.ERRORS,
    "the root mean square of the reported standard errors",
    is_root=True,
    heavy_tails=_VALUE_FROM_ERRORS,
    theory="asymptotic_model_se",
    tables=_USUAL,
    column=6,
)
def model_se(sums: IntervalSums) -> Measured:
    return root(average(sums.model_variances))


@measure(
    Group.ERRORS,
    "the model standard error over the empirical one",
    heavy_tails=_VALUE_FROM_ERRORS,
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
