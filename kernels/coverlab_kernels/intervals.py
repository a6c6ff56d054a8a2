"""Wald intervals, and the records that every method's intervals become."""

import math

from coverlab_kernels.elementary import exp
from coverlab_kernels.jit import Array, Plain, kernel
from coverlab_kernels.lanes import fma, larger, like, sqrt, where
from coverlab_kernels.linalg import factor, solve
from coverlab_kernels.status import BOUNDARY, NO_LIMIT, NOT_ESTIMABLE, flag

FIELDS = ("estimate", "se", "lower", "upper", "status")
ESTIMATE, SE, LOWER, UPPER, STATUS = range(len(FIELDS))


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
            out[ESTIMATE, t, level], out[SE, t, level], out[STATUS, t, level] = estimates[t], se, status
            out[LOWER, t, level] = estimates[t] - critical[t, level] * se
            out[UPPER, t, level] = estimates[t] + critical[t, level] * se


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
            status = flag(fitted[t], ~(out[LOWER, t, level] <= out[UPPER, t, level]), NO_LIMIT)
            out[ESTIMATE, t, level], out[SE, t, level], out[STATUS, t, level] = (
                estimates[t],
                like(status, math.nan),
                status,
            )
            for side in (LOWER, UPPER):
                out[side, t, level] = where(status <= BOUNDARY, out[side, t, level], math.nan)
