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
from coverlab_kernels.statistics.intervals import ESTIMATE, FIELDS, LOWER, SE, STATUS, UPPER, finite, lost_in_rounding
from coverlab_kernels.statistics.status import BOUNDARY, DEGENERATE, NOT_ESTIMABLE, flag

INTERVALS = ("percentile", "basic", "normal", "bca", "studentized")
PERCENTILE, BASIC, NORMAL, BCA, STUDENTIZED = range(len(INTERVALS))


@kernel
def standard_deviations(
    draws: Annotated[In, "t, resample"], estimates: Annotated[In, "t"], tied: float, out: Annotated[Out, "t"]
) -> None:
    """out [t] = the standard deviations of draws [t, resample]; 0 for one below `tied` times the estimate."""
    x = blocks(draws)
    for t in range(len(draws)):
        count = total = squares = like(x, 0.0)
        for i in range(x.shape[1]):
            d = x[t, i] - estimates[t]
            known = (d == d) & in_sample(draws, i)
            d = where(known, d, 0.0)
            count, total, squares = count + where(known, 1.0, 0.0), total + d, fma(d, d, squares)
        variance = (fold(squares) - fold(total) * fold(total) / fold(count)) / (fold(count) - 1.0)
        sd = sqrt(where(variance < 0.0, 0.0, variance))
        out[t] = where(fold(squares) * fold(count) == math.inf, math.inf, where(sd < tied * abs(estimates[t]), 0.0, sd))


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
    """out [t] = a resample's t statistics. An error that vanishes beside the usual one [t] gives an infinite one."""
    for t in range(len(estimates)):
        se, change, tiny = (
            sqrt(variances[t] * scale[0] * multiplier),
            estimates[t] - centres[t],
            1e-7 * sample_errors[t],
        )
        pivot = where(se <= tiny, where(abs(change) <= tiny, 0.0, change * math.inf), change / se)
        out[t] = where(variance_status[0] <= BOUNDARY, pivot, math.nan)


@inline
def _share_below(ordered: In, size: int, count: Lanes, value: Lanes, tolerance: Lanes) -> Lanes:
    """Draws equal to the value, up to rounding, count one half."""
    total = like(value, 0.0)
    for i in range(size):
        total += where(ordered[i] < value - tolerance, 1.0, where(ordered[i] <= value + tolerance, 0.5, 0.0))
    return total / count


@inline
def _adjusted(bias: Lanes, acceleration: Lanes, z: float) -> Lanes:
    w = bias + z
    return pnorm(where(acceleration * w < 1.0, bias + w / (1.0 - acceleration * w), w * math.inf))


@inline
def _resolved(count: Lanes, tail: Lanes) -> Lanes:
    """Whether so many draws have a quantile there. A new draw lies below them all with probability 1 / (count + 1)."""
    return (count + 1.0) * tail > 1.0 - 1e-6


@kernel
def limits(
    interval: Annotated[int, INTERVALS],
    draws: Annotated[In, "t, resample"],
    ordered: Annotated[In, "t, k"],
    highest: Annotated[In, "t, k"] | None,
    counts: Annotated[In, "t"],
    estimates: Annotated[In, "t"],
    errors: Annotated[In, "t"],
    noise: Annotated[In, "t"],
    precision: float,
    acceleration: Annotated[In, "t"] | None,
    estimate_status: Annotated[In, "t"],
    tails: Annotated[Plain, "level, 2"],
    out: Annotated[Out, FIELDS, "t, level"],
    lost: Annotated[Out, "t, level"],
) -> None:
    """out [FIELDS, t, level] from draws (or pivots) [t, size], of which counts [t] are not NaN.

    ordered holds them sorted; or, with highest, the two are from `sorting.sort_tails`.
    tails [level] holds a tail's probability and the normal quantile above it. lost [t, level] is the share of resamples
    with no estimate, or with no finite pivot. noise [t] and `precision` are for `lost_in_rounding`.

    A tail beyond the draws has an infinite limit. If only BCa's adjustment takes it there, the limit is the last draw
    and the status is BOUNDARY.
    """
    size = draws.shape[1]
    for t in range(len(estimates)):
        column, count, estimate, se = ordered[t], counts[t], finite(estimates[t]), errors[t]
        status = flag(estimate_status[t], (count < 2.0) | (se != se) | (estimate != estimate), NOT_ESTIMABLE)
        usable, bias, a = count, like(count, 0.0), like(count, 0.0)
        top = pick(column, where(count > 0.0, count - 1.0, 0.0)) if highest is None else -highest[t, 0]
        # If the only resamples with an estimate are the sample itself, as with a dummy for each cluster, they say
        # nothing.
        alike = top - column[0] <= (like(top, 1e-7) if interval == STUDENTIZED else 1e-10 * abs(estimate))
        status = flag(status, alike & (count < size), DEGENERATE)
        unbounded = (top == math.inf) | (column[0] == -math.inf)
        all_at_limit = (estimate_status[t] == BOUNDARY) & (se == 0.0)
        rounded = lost_in_rounding(se, estimate, noise[t], precision) & ~(unbounded | all_at_limit)
        status = flag(status, rounded, DEGENERATE)
        if acceleration is not None:
            tolerance = fma(1e-9, se, 1e-15 * abs(estimate))
            bias, a = qnorm(_share_below(column, size, count, estimate, tolerance)), acceleration[t]
            flat = top - column[0] <= 2.0 * tolerance
            status = flag(flag(status, a != a, NOT_ESTIMABLE), flat | ~(abs(bias + a) < math.inf), DEGENERATE)
        if interval == STUDENTIZED:
            status, usable = flag(status, alike | (se == 0.0), DEGENERATE), like(count, 0.0)
            for i in range(size):
                usable += where(abs(draws[t, i]) < math.inf, 1.0, 0.0)
        for level in range(len(tails)):
            tail, z = tails[level, 0], tails[level, 1]
            below = above = like(count, tail)
            state, resolved = status, _resolved(count, like(count, tail))
            if acceleration is not None:
                below, above = _adjusted(bias, a, -z), _adjusted(-bias, -a, -z)
                state = flag(status, resolved & ~_resolved(count, smaller(below, above)), BOUNDARY)
            lower = order_statistic(column, count, below, False)
            if highest is None:
                upper = order_statistic(column, count, above, True)
            else:
                upper = -order_statistic(highest[t], count, above, False)
            lower, upper = smaller(lower, upper), larger(upper, lower)  # near the median, rounding can cross them
            lower, upper = where(resolved, lower, -math.inf), where(resolved, upper, math.inf)
            if interval == BASIC:
                lower, upper = 2.0 * estimate - upper, 2.0 * estimate - lower
            elif interval == NORMAL:
                lower, upper = estimate - z * se, estimate + z * se
            elif interval == STUDENTIZED:
                # With few clusters a resample can be the sample itself, and that tie must not reject by rounding.
                lower, upper = estimate - (upper + 1e-11) * se, estimate - (lower - 1e-11) * se
            ok = status <= BOUNDARY
            out[ESTIMATE, t, level], out[SE, t, level], out[STATUS, t, level] = (
                estimate,
                where(ok, se, math.nan),
                state,
            )
            out[LOWER, t, level], out[UPPER, t, level] = where(ok, lower, math.nan), where(ok, upper, math.nan)
            lost[t, level] = where(estimate_status[t] <= BOUNDARY, (size - usable) / size, math.nan)
