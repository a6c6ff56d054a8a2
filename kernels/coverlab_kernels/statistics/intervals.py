"""Wald intervals, and the records that every method's intervals become."""

import math

from coverlab_kernels.numerics.elementary import exp
from coverlab_kernels.numerics.linalg import factor, solve
from coverlab_kernels.simd.jit import Array, Lanes, Plain, inline, kernel
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, sqrt, where
from coverlab_kernels.statistics.status import BOUNDARY, NO_LIMIT, NOT_ESTIMABLE, flag

FIELDS = ("estimate", "se", "lower", "upper", "status")
ESTIMATE, SE, LOWER, UPPER, STATUS = range(len(FIELDS))
_SQUARABLE = 1e-149  # a standard error between this and its reciprocal has a variance with all its digits


@kernel
def root_products(variances: Array, scale: Array, times: float, out: Array) -> None:
    """out [t] = sqrt(variances [t] times scale [1] and `times`), even where that product would underflow."""
    for t in range(len(out)):
        out[t] = sqrt(variances[t]) * sqrt(scale[0] * times)


@inline
def finite(estimate: Lanes) -> Lanes:
    """An infinite estimate is recorded as none."""
    return where(abs(estimate) < math.inf, estimate, math.nan)


@inline
def lost_in_rounding(se: Lanes, estimate: Lanes, noise: Lanes, precision: float) -> Lanes:
    """Whether a standard error is only what floating point has made of it.

    Rounding in the data can make one as large as `noise`, and rounding in the estimate one of `precision` times it.
    Data that do not vary have no noise, and their error of exactly 0 stands.
    """
    cancelled = (noise > 0.0) & (se <= noise)
    too_small = (se > 0.0) & (se < larger(precision * abs(estimate), _SQUARABLE))
    underflowed = (se == 0.0) & (estimate != 0.0) & (abs(estimate) < 1e16 * _SQUARABLE)
    return cancelled | too_small | underflowed | (se > 1.0 / _SQUARABLE)


@kernel
def t_critical(df: Array, series: Plain, out: Array) -> None:
    """out [t, level] from df [t] >= 1. series [level, k] holds Chebyshev coefficients of its log, in 2 / df - 1."""
    for t in range(len(df)):
        x = 2.0 / larger(1.0, df[t]) - 1.0
        for level in range(len(series)):
            later = last = like(df, 0.0)
            for k in range(series.shape[1] - 1, 0, -1):
                later, last = last, fma(x + x, last, series[level, k] - later)
            out[t, level] = exp(fma(x, last, series[level, 0] - later))


@kernel
def wald(
    estimates: Array,
    variances: Array,
    scale: Array,
    times: float,
    critical: Array,
    fitted: Array,
    own: Array,
    out: Array,
) -> None:
    """out [FIELDS, t, level] for estimates [t] with variances [t] times scale [1] and `times`, and critical [t, level].

    fitted [t] is the status of the estimates and own [1] that of the variances.
    """
    for t in range(len(estimates)):
        se = sqrt(variances[t] * scale[0] * times)
        status = flag(fitted[t], own[0] > BOUNDARY, own[0])
        status = flag(status, ~(se * critical[t, 0] < math.inf), NOT_ESTIMABLE)
        se = where(status <= BOUNDARY, se, math.nan)
        for level in range(critical.shape[1]):
            out[ESTIMATE, t, level], out[SE, t, level], out[STATUS, t, level] = finite(estimates[t]), se, status
            out[LOWER, t, level] = estimates[t] - critical[t, level] * se
            out[UPPER, t, level] = estimates[t] + critical[t, level] * se


@kernel
def discard_rounding(noise: Array, precision: float, cells: Array) -> None:
    """Take the errors and limits out of cells [FIELDS, t, level] where they are `lost_in_rounding`."""
    for t in range(len(noise)):
        lost = lost_in_rounding(cells[SE, t, 0], cells[ESTIMATE, t, 0], noise[t], precision)
        for level in range(cells.shape[2] if any_lane(lost) else 0):
            cells[STATUS, t, level] = flag(cells[STATUS, t, level], lost, NOT_ESTIMABLE)
            for field in (SE, LOWER, UPPER):
                cells[field, t, level] = where(lost, math.nan, cells[field, t, level])


@kernel
def settle(values: Array, fitted: Array, blocked: Array | None, status: Array) -> None:
    """status [t] for values [t] from a fit's status [1]; values that have no estimate become NaN.

    blocked [t] is nonzero for a target that depends on a parameter which is infinite at a boundary.
    """
    for t in range(len(values)):
        state = flag(fitted[0], ~(abs(values[t]) < math.inf), NOT_ESTIMABLE)
        if blocked is not None:
            state = flag(state, (state == BOUNDARY) & (blocked[t] != 0.0), NOT_ESTIMABLE)
        values[t], status[t] = where(state <= BOUNDARY, values[t], math.nan), state


@kernel
def take_limits(
    values: Array, settled: Array, fitted: Array, at_infinity: Array, far_out: Array, out: Array, status: Array
) -> None:
    """out [t] and status [t] = values [t] and their statuses, with limits for those that a boundary left without one.

    fitted [1] is the fit's status. The limit is the value at_infinity [t], or far_out [t] where that is undefined.
    """
    for t in range(len(values)):
        limit = where(at_infinity[t] == at_infinity[t], at_infinity[t], far_out[t])
        taken = (fitted[0] == BOUNDARY) & (settled[t] != BOUNDARY) & (limit == limit)
        out[t], status[t] = where(taken, limit, values[t]), where(taken, BOUNDARY, settled[t])


@kernel
def record(cells: Array, tile: Plain, out: Array) -> None:
    """Copy cells [field, cell] to out [field, cell, tile]."""
    for field in range(cells.shape[0]):
        for cell in range(cells.shape[1]):
            out[field, cell, tile[0]] = cells[field, cell]


@kernel
def recall(kept: Array, tile: Plain, out: Array) -> None:
    """The reverse of `record`."""
    for field in range(out.shape[0]):
        for cell in range(out.shape[1]):
            out[field, cell] = kept[field, cell, tile[0]]


@kernel
def joint_wald(
    estimates: Array, truth: Plain, variances: Array, scale: Array, times: float, work: Array, out: Array
) -> None:
    """out [1] = the chi-square statistic of the first p estimates. work is [2 p + 1, p].

    variances holds those of the p estimates, then those of their sums in pairs, which give the covariances.
    """
    p = len(truth)
    matrix, root, error, pair = work[:p], work[p : 2 * p], work[2 * p], p
    for j in range(p):
        error[j], matrix[j, j] = estimates[j] - truth[j], variances[j]
        for k in range(j):
            matrix[j, k] = 0.5 * (variances[pair] - variances[j] - variances[k])
            pair += 1
    regular = factor(matrix, root) > 1e-12
    out[0] = where(regular, solve(root, error) / (scale[0] * times), math.nan)


@kernel
def region(statistic: Array, fitted: Array, critical: Plain, out: Array) -> None:
    """out [FIELDS, 1, level] for a chi-square statistic [1]: limits that hold 0 where the region covers."""
    status = flag(fitted[0], ~(statistic[0] < math.inf), NOT_ESTIMABLE)
    value = where(status <= BOUNDARY, larger(0.0, statistic[0]), math.nan)
    for level in range(len(critical)):
        out[ESTIMATE, 0, level], out[SE, 0, level], out[STATUS, 0, level] = value, like(value, math.nan), status
        out[LOWER, 0, level], out[UPPER, 0, level] = value - critical[level], value


@kernel
def bounded(estimates: Array, fitted: Array, out: Array) -> None:
    """Complete out [FIELDS, t, level], whose limits have been found by search and have no standard error."""
    for t in range(len(estimates)):
        for level in range(out.shape[2]):
            lower, upper = out[LOWER, t, level], out[UPPER, t, level]
            status = flag(fitted[t], (lower != lower) | (upper != upper), NO_LIMIT)
            out[ESTIMATE, t, level] = finite(estimates[t])
            out[SE, t, level], out[STATUS, t, level] = like(status, math.nan), status
            for side in (LOWER, UPPER):
                out[side, t, level] = where(status <= BOUNDARY, out[side, t, level], math.nan)
