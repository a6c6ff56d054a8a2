"""The measures of confidence sets, alone and against a reference method's."""

from collections.abc import Callable

import numpy as np

from coverlab.measures.definition import FOR_A_VALUE, FOR_AN_ERROR, Basis, Group, Table, Witness, measure, of_both
from coverlab.measures.monte_carlo import Measured, Terms, average, ratio, share
from coverlab.measures.sums import Hits, IntervalSums

_USUAL = Table.INTERVALS | Table.TESTS
_FROM_WIDTHS = (
    Witness("empirical_se", FOR_AN_ERROR),
    Witness("model_se", FOR_AN_ERROR),
    Witness("width", FOR_A_VALUE),
    Witness("effective_widths"),
)


def _at_the_truth(sums: IntervalSums, formula: Callable[[Hits], Measured]) -> Measured:
    """The error takes in the root mean square change from moving the truth by its own error."""
    value, mcse, used = formula(sums.hits)
    if not sums.truth_error.any():
        return Measured(value, mcse, used)
    lower, higher = (formula(hits).value for hits in sums.hits_if_moved)
    return Measured(value, np.sqrt(mcse**2 + ((lower - value) ** 2 + (higher - value) ** 2) / 2), used)


@measure(
    Group.INTERVALS,
    "the share of intervals that hold the truth",
    needs_truth=True,
    counts_events=True,
    ideal=lambda level: level,
    is_nominal=True,
    theory="asymptotic_coverage",
    tables=Table.INTERVALS,
    column=7,
    headline=3,
    figure=1,
)
def coverage(sums: IntervalSums) -> Measured:
    return _at_the_truth(sums, lambda hits: share(hits.covering, sums.sets))


@measure(
    Group.INTERVALS,
    "the share of all the replicates that have an interval which holds the truth",
    needs_truth=True,
    counts_events=True,
    ideal=lambda level: level,
    is_nominal=True,
)
def coverage_all(sums: IntervalSums) -> Measured:
    return _at_the_truth(sums, lambda hits: share(hits.covering, sums.attempted))


@measure(Group.INTERVALS, "the share of intervals that lie below the truth", needs_truth=True, counts_events=True)
def miss_below(sums: IntervalSums) -> Measured:
    return _at_the_truth(sums, lambda hits: share(hits.below, sums.sets))


@measure(Group.INTERVALS, "the share of intervals that lie above the truth", needs_truth=True, counts_events=True)
def miss_above(sums: IntervalSums) -> Measured:
    return _at_the_truth(sums, lambda hits: share(sums.sets - hits.covering - hits.below, sums.sets))


@measure(
    Group.INTERVALS,
    "the mean length of the intervals",
    heavy_tails=_FROM_WIDTHS,
    tables=Table.INTERVALS,
    column=9,
    figure=5,
)
def width(sums: IntervalSums) -> Measured:
    value, mcse, _ = average(sums.bounded_widths)
    is_infinite = sums.unbounded_sets > 0
    return Measured(np.where(is_infinite, np.inf, value), np.where(is_infinite, np.nan, mcse), sums.sets)


@measure(Group.INTERVALS, "the median length of the intervals", median_of="width")
def median_width(sums: IntervalSums) -> Measured:
    return sums.median_width


@measure(
    Group.CONFIDENCE_SETS | Group.TESTS,
    "the share of replicates in which the hypothesis is rejected, by its p-value or else by its interval",
    counts_events=True,
    ideal=lambda level: 1 - level,
    tables=Table.TESTS,
    column=7,
    headline=4,
)
def rejection(sums: IntervalSums) -> Measured:
    return share(sums.rejections, sums.tests)


@measure(
    Group.CONFIDENCE_SETS,
    "the share of intervals that hold the mean estimate",
    counts_events=True,
    ideal=lambda level: level,
    is_nominal=True,
)
def bias_eliminated_coverage(sums: IntervalSums) -> Measured:
    """The share p of sets that hold the centre c, which is itself a mean with an error e.

    With C(x) the share that hold x and shift(e) = (C(c + e) - C(c - e)) / 2, the variance is
    p (1 - p) / used + shift^2 + 2 (shift / e) cov(holds, estimate) / estimates.
    The shift is read off the line through those at steps of about e and 2 e. Discrete limits make C jump, often just
    at the estimates' expectation, and a third of the time that lies beyond c + e or c - e. So a jump between the two
    steps counts as well, with half the weight.
    """
    centre, deviations = sums.at_the_centre, sums.deviations
    p, binomial_error, used = share(centre.holding, sums.sets)
    e = np.sqrt(sums.moments.m2 / (deviations.used - 1) / sums.head_share)
    near, far = centre.near_rise / (2 * used), centre.far_rise / (2 * used)
    shift = near + (e * used / centre.near_steps - 1) * (far - near)
    jump = np.maximum(abs(far) - 2 * abs(near), 0)
    covariance = centre.deviations_if_holding / used - p * sums.moments.mean_deviation
    from_the_centre = shift**2 + jump**2 / 2 + 2 * shift / e * covariance / deviations.used
    variance = binomial_error**2 + np.where(np.isfinite(from_the_centre), from_the_centre, 0)
    return Measured(p, np.sqrt(np.maximum(variance, 0)), used)


def _paired_difference(used: np.ndarray, gained: np.ndarray, lost: np.ndarray) -> Measured:
    """Of two shares, where a replicate's difference is 1, -1 or 0."""
    return average(Terms(used, total=gained - lost, squares=gained + lost))


@measure(
    Group.PAIRED,
    "the coverage less the reference method's",
    goes_with="coverage",
    needs_truth=True,
    counts_events=True,
    ideal=lambda level: 0.0,
)
def coverage_difference(sums: IntervalSums) -> Measured:
    used = sums.paired_widths.used
    return _at_the_truth(sums, lambda hits: _paired_difference(used, hits.covering_alone, hits.missing_alone))


@measure(
    Group.PAIRED,
    "the share that reject the hypothesis, less the reference method's",
    goes_with="rejection",
    counts_events=True,
    ideal=lambda level: 0.0,
)
def rejection_difference(sums: IntervalSums) -> Measured:
    return _paired_difference(sums.paired_tests, sums.rejecting_alone, sums.accepting_alone)


@measure(
    Group.PAIRED,
    "the mean width over the reference method's",
    goes_with="width",
    heavy_tails=of_both(_FROM_WIDTHS),
    ideal=lambda level: 1.0,
)
def width_ratio(sums: IntervalSums) -> Measured:
    return ratio(sums.paired_widths)


@measure(
    Group.PAIRED,
    "the mean distance from the reference method's limits, over its width",
    goes_with="width",
    heavy_tails=(Witness("endpoint_distance", FOR_A_VALUE),),
    tables=_USUAL,
    column=13,
    figure=8.5,
)
def endpoint_distance(sums: IntervalSums) -> Measured:
    return average(sums.endpoint_distances)


@measure(
    Group.PAIRED, "the mean of the intersection over the union, with the reference method's interval", goes_with="width"
)
def overlap(sums: IntervalSums) -> Measured:
    return average(sums.overlaps)


@measure(
    Group.UNBOUNDED,
    "the share of confidence sets that are unbounded",
    counts_events=True,
    tables=_USUAL,
    column=14,
    figure=9,
    drawn_if_zero=False,
)
def unbounded(sums: IntervalSums) -> Measured:
    return share(sums.unbounded_sets, sums.sets)


@measure(
    Group.UNBOUNDED,
    "the mean length of the bounded intervals",
    basis=Basis.SOME_REPLICATES,
    heavy_tails=(Witness("bounded_width", FOR_A_VALUE), Witness("effective_widths")),
    tables=_USUAL,
    column=15,
    figure=10,
    drawn_if_zero=False,
)
def bounded_width(sums: IntervalSums) -> Measured:
    return average(sums.bounded_widths)


@measure(
    Group.BAND,
    "the share of replicates in which every interval on the curve covers",
    needs_truth=True,
    counts_events=True,
    ideal=lambda level: level,
    tables=_USUAL,
    column=11,
    figure=8,
)
def simultaneous_coverage(sums: IntervalSums) -> Measured:
    return _at_the_truth(sums, lambda hits: share(hits.covering_bands, hits.bands))


@measure(
    Group.REGION,
    "the share of chi-square regions that hold the whole parameter",
    needs_truth=True,
    counts_events=True,
    ideal=lambda level: level,
    is_nominal=True,
    tables=_USUAL,
    column=10,
)
def joint_coverage(sums: IntervalSums) -> Measured:
    """A region is recorded as an interval that covers when the region does."""
    return coverage.formula(sums)


@measure(
    Group.EXTRA,
    "coverage among the replicates whose chosen model kept the target",
    needs_truth=True,
    basis=Basis.SOME_REPLICATES,
    counts_events=True,
    ideal=lambda level: level,
    is_nominal=True,
    tables=_USUAL,
    column=12,
    figure=2,
)
def coverage_if_selected(sums: IntervalSums) -> Measured:
    return _at_the_truth(sums, lambda hits: share(hits.covering_if_selected, hits.selected))


@measure(
    Group.EXTRA,
    "the mean share of resamples with no estimate",
    counts_events=True,
    tables=Table.TROUBLES,
    column=2,
)
def failed_resamples(sums: IntervalSums) -> Measured:
    return average(sums.extras)
