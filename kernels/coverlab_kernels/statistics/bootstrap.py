"""Intervals from a bootstrap's draws. A resample with no estimate is NaN, and is left out."""

import math
from typing import Annotated

from coverlab_kernels.numerics.sorting import order_statistic
from coverlab_kernels.numerics.special import pnorm, qnorm
from coverlab_kernels.simd.blocks import blocks, fold, in_sample
from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import fma, larger, like, smaller, sqrt, where
from coverlab_kernels.simd.rows import pick
from coverlab_kernels.simd.types import In, Lanes, Out, Plain
from coverlab_kernels.statistics.intervals import ESTIMATE, FIELDS, SE, STATUS, finite, lost_in_rounding
from coverlab_kernels.statistics.status import BOUNDARY, DEGENERATE, NOT_ESTIMABLE, OK, flag


@kernel
def standard_deviations(
    draws: Annotated[In, "t, resample"], estimates: Annotated[In, "t"], tied: float, out: Annotated[Out, "t"]
) -> None:
    """Of each target's draws. One below `tied` times the estimate is 0, and one whose squares overflow is infinite."""
    x = blocks(draws)
    for t in range(len(draws)):
        counts = totals = squares = like(x, 0.0)
        for i in range(x.shape[1]):
            deviation = x[t, i] - estimates[t]
            known = (deviation == deviation) & in_sample(draws, i)
            deviation = where(known, deviation, 0.0)
            counts += where(known, 1.0, 0.0)
            totals += deviation
            squares = fma(deviation, deviation, squares)
        count, total, sum_of_squares = fold(counts), fold(totals), fold(squares)
        variance = (sum_of_squares - total * total / count) / (count - 1.0)
        sd = sqrt(where(variance < 0.0, 0.0, variance))
        sd = where(sd < tied * abs(estimates[t]), 0.0, sd)
        out[t] = where(sum_of_squares * count == math.inf, math.inf, sd)


@kernel
def pivots(
    estimates: Annotated[In, "t"],
    variances: Annotated[In, "t"],
    scale: Annotated[In, 1],
    multiplier: float,
    variance_status: Annotated[In, 1],
    centres: Annotated[In, "t"],
    sample_errors: Annotated[In, "t"],
    out: Annotated[Out, "t"],
) -> None:
    """A resample's t statistics, (estimate - centre) / se. An se that vanishes beside the sample's counts as 0."""
    for t in range(len(estimates)):
        se = sqrt(variances[t] * scale[0] * multiplier)
        change, tiny = estimates[t] - centres[t], 1e-7 * sample_errors[t]
        over_zero = where(abs(change) <= tiny, 0.0, change * math.inf)
        pivot = where(se <= tiny, over_zero, change / se)
        out[t] = where(variance_status[0] <= BOUNDARY, pivot, math.nan)


@inline
def _tolerance(estimate: Lanes, se: Lanes) -> Lanes:
    return fma(1e-9, se, 1e-15 * abs(estimate))


@inline
def _is_below(draw: Lanes, value: Lanes, tolerance: Lanes) -> Lanes:
    """A draw that equals the value, up to rounding, counts one half."""
    return where(draw < value - tolerance, 1.0, where(draw <= value + tolerance, 0.5, 0.0))


@inline
def _share_below(ordered: In, size: int, count: Lanes, value: Lanes, tolerance: Lanes) -> Lanes:
    total = like(value, 0.0)
    for i in range(size):
        total += _is_below(ordered[i], value, tolerance)
    return total / count


@kernel
def shares_below(
    draws: Annotated[In, "t, resample"],
    estimates: Annotated[In, "t"],
    errors: Annotated[In, "t"],
    out: Annotated[Out, "t"],
) -> None:
    """The tail at which the draws' quantile is the estimate: (those below + 1/2) / (count + 1), ties counting half."""
    x = blocks(draws)
    for t in range(len(draws)):
        tolerance = _tolerance(estimates[t], errors[t])
        counts = below = like(x, 0.0)
        for i in range(x.shape[1]):
            known = (x[t, i] == x[t, i]) & in_sample(draws, i)
            counts += where(known, 1.0, 0.0)
            below += where(known, _is_below(x[t, i], estimates[t], tolerance), 0.0)
        count = fold(counts)
        out[t] = where(count > 0.0, (fold(below) + 0.5) / (count + 1.0), math.nan)


@inline
def _bca_tail(bias: Lanes, acceleration: Lanes, z: float) -> Lanes:
    """Phi(z0 + (z0 + z) / (1 - a (z0 + z))), for the bias correction z0 and the acceleration a."""
    w = bias + z
    return pnorm(where(acceleration * w < 1.0, bias + w / (1.0 - acceleration * w), w * math.inf))


@inline
def is_resolved(count: Lanes, tail: Lanes) -> Lanes:
    """Whether so many draws have a quantile there. A new draw lies below them all with probability 1 / (count + 1)."""
    return (count + 1.0) * tail > 1.0 - 1e-6


@kernel
def one_quantile(
    ordered: Annotated[In, "k"],
    count: Annotated[In, 1],
    probability: Annotated[In, 1],
    out: Annotated[Out, 1],
    status: Annotated[Out, 1],
) -> None:
    """Of the first `count` ordered draws. Beyond them it is the last draw, and the status is BOUNDARY."""
    p = where((probability[0] >= 0.0) & (probability[0] <= 1.0), probability[0], math.nan)
    tail = smaller(p, 1.0 - p)
    low, high = order_statistic(ordered, count[0], tail, False), order_statistic(ordered, count[0], tail, True)
    out[0] = where(p <= 0.5, low, high)
    status[0] = where(is_resolved(count[0], tail), OK, BOUNDARY)


@kernel
def quantiles(
    are_pivots: bool,
    draws: Annotated[In, "t, resample"],
    ordered: Annotated[In, "t, k"],
    highest: Annotated[In, "t, k"] | None,
    counts: Annotated[In, "t"],
    estimates: Annotated[In, "t"],
    errors: Annotated[In, "t"],
    noise: Annotated[In, "t"],
    precision: float,
    acceleration: Annotated[In, "t"] | None,
    ordered_shares: Annotated[In, "t, k"] | None,
    share_counts: Annotated[In, "t"] | None,
    estimate_status: Annotated[In, "t"],
    tails: Annotated[Plain, "level, 2"],
    cells: Annotated[Out, FIELDS, "t, level"],
    lows: Annotated[Out, "t, level"],
    highs: Annotated[Out, "t, level"],
    lost: Annotated[Out, "t, level"],
) -> None:
    """The draws' quantiles in each tail, and all of an interval's cells but its limits.

    `counts` of the draws are not NaN. With an acceleration the tails are those of `_bca_tail`. With a double
    bootstrap's `ordered_shares`, of which `share_counts` are not NaN, they are those shares' own quantiles.

    `ordered` holds the draws sorted; or, with `highest`, the two are from `sorting.sort_tails`. `tails` holds each
    level's tail and z. `lost` is the share of resamples with no estimate, or with no finite pivot. `noise` and
    `precision` are for `lost_in_rounding`.

    A tail beyond the draws has an infinite limit. If only an adjustment takes it there, the limit is the last draw
    and the status is BOUNDARY.
    """
    size = draws.shape[1]
    for t in range(len(estimates)):
        column, count, estimate, se = ordered[t], counts[t], finite(estimates[t]), errors[t]
        bottom = column[0]
        top = pick(column, where(count > 0.0, count - 1.0, 0.0)) if highest is None else -highest[t, 0]

        # Do the draws say anything? Not if the only resamples with an estimate are the sample itself, as with a dummy
        # for each cluster, nor if they differ only by rounding.
        status = flag(estimate_status[t], (count < 2.0) | (se != se) | (estimate != estimate), NOT_ESTIMABLE)
        alike = top - bottom <= (like(top, 1e-7) if are_pivots else 1e-10 * abs(estimate))
        status = flag(status, alike & (count < size), DEGENERATE)
        unbounded = (top == math.inf) | (bottom == -math.inf)
        all_at_boundary = (estimate_status[t] == BOUNDARY) & (se == 0.0)
        rounded = lost_in_rounding(se, estimate, noise[t], precision) & ~(unbounded | all_at_boundary)
        status = flag(status, rounded, DEGENERATE)

        bias = a = like(count, 0.0)
        if acceleration is not None:
            tolerance = _tolerance(estimate, se)
            bias = qnorm(_share_below(column, size, count, estimate, tolerance))
            a = acceleration[t]
            status = flag(status, a != a, NOT_ESTIMABLE)
            flat = top - bottom <= 2.0 * tolerance
            status = flag(status, flat | ~(abs(bias + a) < math.inf), DEGENERATE)

        usable = count
        if are_pivots:
            status = flag(status, alike | (se == 0.0), DEGENERATE)
            usable = like(count, 0.0)
            for i in range(size):
                usable += where(abs(draws[t, i]) < math.inf, 1.0, 0.0)

        for level in range(len(tails)):
            tail, z = like(count, tails[level, 0]), tails[level, 1]
            lower_tail = upper_tail = tail
            resolved = is_resolved(count, tail)
            if acceleration is not None:
                lower_tail, upper_tail = _bca_tail(bias, a, -z), _bca_tail(-bias, -a, -z)
            if ordered_shares is not None and share_counts is not None:
                lower_tail = order_statistic(ordered_shares[t], share_counts[t], tail, False)
                upper_tail = 1.0 - order_statistic(ordered_shares[t], share_counts[t], tail, True)
                resolved &= is_resolved(share_counts[t], tail)
            level_status = flag(status, resolved & ~is_resolved(count, smaller(lower_tail, upper_tail)), BOUNDARY)

            low = order_statistic(column, count, lower_tail, False)
            if highest is None:
                high = order_statistic(column, count, upper_tail, True)
            else:
                high = -order_statistic(highest[t], count, upper_tail, False)
            if tails[level, 0] <= 0.5:  # near the median, rounding can cross them
                low, high = smaller(low, high), larger(high, low)
            low, high = where(resolved, low, -math.inf), where(resolved, high, math.inf)

            ok = status <= BOUNDARY
            lows[t, level], highs[t, level] = where(ok, low, math.nan), where(ok, high, math.nan)
            cells[ESTIMATE, t, level] = estimate
            cells[SE, t, level] = where(ok, se, math.nan)
            cells[STATUS, t, level] = level_status
            lost[t, level] = where(estimate_status[t] <= BOUNDARY, (size - usable) / size, math.nan)
