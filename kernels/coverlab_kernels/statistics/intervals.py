"""Wald intervals, and the records that every method's intervals become.

A *cell* is one target at one level, and has the `FIELDS`. A variance comes in three factors: one for each target, a
`scale` for each replicate, such as the residual sum of squares, and a constant `multiplier`, such as 1 / (n - p).
"""

import math
from typing import Annotated

from coverlab_kernels.numerics.elementary import exp
from coverlab_kernels.numerics.linalg import factor, solve
from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Plain, Scratch, Turn
from coverlab_kernels.statistics.status import BOUNDARY, NO_LIMIT, NOT_ESTIMABLE, OK, flag

FIELDS = ("estimate", "se", "lower", "upper", "status")
ESTIMATE, SE, LOWER, UPPER, STATUS = range(len(FIELDS))
Records = Annotated[In, f">= {len(FIELDS)}, cell, tile"]
"""The FIELDS of many replicates, and any further ones."""
_SQUARABLE = 1e-149  # a standard error between this and its reciprocal has a variance with all its digits
LEAST_DF = 0.1  # where a 95% interval is 3e12 standard errors wide


@kernel
def root_products(
    variances: Annotated[In, "t"], scale: Annotated[In, 1], multiplier: float, out: Annotated[Out, "t"]
) -> None:
    """sqrt(variance * scale * multiplier), even where that product would underflow."""
    for t in range(len(out)):
        out[t] = sqrt(variances[t]) * sqrt(scale[0] * multiplier)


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
def t_critical(
    df: Annotated[In, "t"], series: Annotated[Plain, "level, k, 2"], out: Annotated[Out, "t, level"]
) -> None:
    """Student's critical values, or NaN below `LEAST_DF`.

    `series` has Chebyshev coefficients of their log in 1 / df: from 0 to 1, and from 1 to 1 / `LEAST_DF`.
    """
    for t in range(len(df)):
        is_usual = df[t] > 1.0 - 1e-6
        x = where(is_usual, 2.0 / larger(1.0, df[t]) - 1.0, (2.0 / df[t] - 2.0) / (1.0 / LEAST_DF - 1.0) - 1.0)
        x = where(df[t] >= LEAST_DF, x, math.nan)
        for level in range(len(series)):
            later = last = like(df, 0.0)  # Clenshaw's recurrence
            for k in range(series.shape[1] - 1, 0, -1):
                coefficient = where(is_usual, like(df, series[level, k, 0]), series[level, k, 1])
                later, last = last, fma(x + x, last, coefficient - later)
            constant = where(is_usual, like(df, series[level, 0, 0]), series[level, 0, 1])
            out[t, level] = exp(fma(x, last, constant - later))


@kernel
def wald(
    estimates: Annotated[In, "t"],
    variances: Annotated[In, "t"],
    scale: Annotated[In, 1],
    multiplier: float,
    critical: Annotated[In, "t, level"],
    estimate_status: Annotated[In, "t"],
    variance_status: Annotated[In, 1],
    out: Annotated[Out, FIELDS, "t, level"],
) -> None:
    """estimate +- critical * se, where se^2 = variance * scale * multiplier."""
    for t in range(len(estimates)):
        se = sqrt(variances[t] * scale[0] * multiplier)
        status = flag(estimate_status[t], variance_status[0] > BOUNDARY, variance_status[0])
        status = flag(status, ~(se * critical[t, 0] < math.inf), NOT_ESTIMABLE)
        se = where(status <= BOUNDARY, se, math.nan)
        for level in range(critical.shape[1]):
            out[ESTIMATE, t, level] = finite(estimates[t])
            out[SE, t, level] = se
            out[STATUS, t, level] = status
            out[LOWER, t, level] = estimates[t] - critical[t, level] * se
            out[UPPER, t, level] = estimates[t] + critical[t, level] * se


@kernel
def discard_rounding(noise: Annotated[In, "t"], precision: float, cells: Annotated[InOut, FIELDS, "t, level"]) -> None:
    """Take the errors and limits out of the cells where they are `lost_in_rounding`."""
    for t in range(len(noise)):
        lost = lost_in_rounding(cells[SE, t, 0], cells[ESTIMATE, t, 0], noise[t], precision)
        if not any_lane(lost):
            continue
        for level in range(cells.shape[2]):
            cells[STATUS, t, level] = flag(cells[STATUS, t, level], lost, NOT_ESTIMABLE)
            for field in (SE, LOWER, UPPER):
                cells[field, t, level] = where(lost, math.nan, cells[field, t, level])


@kernel
def lacks_an_error(
    estimate_status: Annotated[In, "t"], cells: Annotated[In, FIELDS, "t, level"], out: Annotated[Out, 1]
) -> None:
    """1 if some target has an estimate and no interval."""
    out[0] = like(out, 0.0)
    for t in range(len(estimate_status)):
        out[0] = where((estimate_status[t] == OK) & (cells[STATUS, t, 0] != OK), 1.0, out[0])


@kernel
def restore_zeros(
    squared_influences: Annotated[In, "t"],
    noise: Annotated[In, "t"],
    leverage_status: Annotated[In, 1],
    estimate_status: Annotated[In, "t"],
    cells: Annotated[InOut, FIELDS, "t, level"],
) -> None:
    """Give an error of 0 to the cells that have none, where no row has any influence and none has leverage 1."""
    for t in range(len(noise)):
        is_zero = (sqrt(squared_influences[t]) <= noise[t]) & (leverage_status[0] == OK) & (estimate_status[t] == OK)
        for level in range(cells.shape[2]):
            restored, estimate = is_zero & (cells[STATUS, t, level] != OK), cells[ESTIMATE, t, level]
            estimate = where(abs(estimate) <= noise[t], 0.0, estimate)
            cells[SE, t, level] = where(restored, 0.0, cells[SE, t, level])
            cells[STATUS, t, level] = where(restored, OK, cells[STATUS, t, level])
            for field in (ESTIMATE, LOWER, UPPER):
                cells[field, t, level] = where(restored, estimate, cells[field, t, level])


@kernel
def flag_estimates(
    estimates: Annotated[InOut, "t"],
    fit_status: Annotated[In, 1],
    blocked: Annotated[In, "t"] | None,
    status: Annotated[Out, "t"],
) -> None:
    """Give each estimate a status from the fit's, and make it NaN if it has failed.

    `blocked` is nonzero for a target that depends on a parameter which is infinite at a boundary.
    """
    for t in range(len(estimates)):
        state = flag(fit_status[0], ~(abs(estimates[t]) < math.inf), NOT_ESTIMABLE)
        if blocked is not None:
            state = flag(state, (state == BOUNDARY) & (blocked[t] != 0.0), NOT_ESTIMABLE)
        estimates[t] = where(state <= BOUNDARY, estimates[t], math.nan)
        status[t] = state


@kernel
def inherit_status(earlier: Annotated[In, 1], status: Annotated[InOut, "t"]) -> None:
    """An earlier step's failure is the status of all that follows from it, and so is its boundary."""
    for t in range(len(status)):
        status[t] = where(earlier[0] > BOUNDARY, earlier[0], larger(earlier[0], status[t]))


@kernel
def take_boundary_values(
    estimates: Annotated[In, "t"],
    estimate_status: Annotated[In, "t"],
    fit_status: Annotated[In, 1],
    at_infinity: Annotated[In, "t"],
    far_out: Annotated[In, "t"],
    out: Annotated[Out, "t"],
    status: Annotated[Out, "t"],
) -> None:
    """The estimates and their statuses, where one that a boundary left without a value takes its value there.

    That is the one `at_infinity`, or the one `far_out` where the first is undefined.
    """
    for t in range(len(estimates)):
        value = where(at_infinity[t] == at_infinity[t], at_infinity[t], far_out[t])
        taken = (fit_status[0] == BOUNDARY) & (estimate_status[t] != BOUNDARY) & (value == value)
        out[t] = where(taken, value, estimates[t])
        status[t] = where(taken, BOUNDARY, estimate_status[t])


@kernel
def record(cells: Annotated[In, "field, cell"], tile: Turn, out: Annotated[Out, "field, cell, tiles"]) -> None:
    """Copy the cells to this tile's place in out."""
    for field in range(cells.shape[0]):
        for cell in range(cells.shape[1]):
            out[field, cell, tile[0]] = cells[field, cell]


@kernel
def recall(kept: Annotated[In, "field, cell, tiles"], tile: Turn, out: Annotated[Out, "field, cell"]) -> None:
    """The reverse of `record`."""
    for field in range(out.shape[0]):
        for cell in range(out.shape[1]):
            out[field, cell] = kept[field, cell, tile[0]]


@kernel
def joint_wald(
    estimates: Annotated[In, ">= p"],
    truth: Annotated[Plain, "p"],
    variances: Annotated[In, "p * (p + 1) // 2"],
    scale: Annotated[In, 1],
    multiplier: float,
    work: Annotated[Scratch, "2 * p + 1, p"],
    out: Annotated[Out, 1],
) -> None:
    """The chi-square statistic e' inv(V) e, for the errors e of the first p estimates.

    `variances` holds those of the p estimates, then those of their sums in pairs, which give the covariances in V.
    """
    p = len(truth)
    covariance, root, errors = work[:p], work[p : 2 * p], work[2 * p]
    pair = p
    for j in range(p):
        errors[j] = estimates[j] - truth[j]
        covariance[j, j] = variances[j]
        for k in range(j):
            covariance[j, k] = 0.5 * (variances[pair] - variances[j] - variances[k])
            pair += 1
    regular = factor(covariance, root) > 1e-12
    out[0] = where(regular, solve(root, errors) / (scale[0] * multiplier), math.nan)


@kernel
def region(
    statistic: Annotated[In, 1],
    fit_status: Annotated[In, 1],
    critical: Annotated[Plain, "level"],
    out: Annotated[Out, FIELDS, "1, level"],
) -> None:
    """The cells of a confidence region: limits that hold 0 where the chi-square statistic is at most critical."""
    status = flag(fit_status[0], ~(statistic[0] < math.inf), NOT_ESTIMABLE)
    value = where(status <= BOUNDARY, larger(0.0, statistic[0]), math.nan)
    for level in range(len(critical)):
        out[ESTIMATE, 0, level] = value
        out[SE, 0, level] = like(value, math.nan)
        out[LOWER, 0, level] = value - critical[level]
        out[UPPER, 0, level] = value
        out[STATUS, 0, level] = status


@kernel
def place_limits(limits: Annotated[In, 2], cell: Annotated[InOut, FIELDS]) -> None:
    """If one is not a number, or they are the wrong way round, the cell has no interval."""
    status = flag(cell[STATUS], ~(limits[0] <= limits[1]), NO_LIMIT)
    cell[STATUS], cell[SE] = status, where(status <= BOUNDARY, cell[SE], math.nan)
    cell[LOWER] = where(status <= BOUNDARY, limits[0], math.nan)
    cell[UPPER] = where(status <= BOUNDARY, limits[1], math.nan)


@kernel
def with_estimates(estimates: Annotated[In, "t"], cells: Annotated[InOut, FIELDS, "t, level"]) -> None:
    """Put these in place of the cells' own. A set with no estimate has the status BOUNDARY."""
    for t in range(len(estimates)):
        for level in range(cells.shape[2]):
            cells[ESTIMATE, t, level] = estimates[t]
            cells[STATUS, t, level] = flag(cells[STATUS, t, level], estimates[t] != estimates[t], BOUNDARY)


@kernel
def complete_cells(
    estimates: Annotated[In, "t"], estimate_status: Annotated[In, "t"], cells: Annotated[InOut, FIELDS, "t, level"]
) -> None:
    """Fill in cells whose limits have been found by search, and which have no standard error."""
    for t in range(len(estimates)):
        for level in range(cells.shape[2]):
            lower, upper = cells[LOWER, t, level], cells[UPPER, t, level]
            status = flag(estimate_status[t], (lower != lower) | (upper != upper), NO_LIMIT)
            cells[ESTIMATE, t, level] = finite(estimates[t])
            cells[SE, t, level] = like(status, math.nan)
            cells[STATUS, t, level] = status
            for side in (LOWER, UPPER):
                cells[side, t, level] = where(status <= BOUNDARY, cells[side, t, level], math.nan)
