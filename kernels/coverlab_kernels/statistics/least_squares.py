"""Least squares on a conditioned design."""

import math
from typing import Annotated

import numpy as np

from coverlab_kernels.numerics.linalg import combination, cross, exact_combination, solve, weighted
from coverlab_kernels.simd.blocks import ROWS, blocks, fold
from coverlab_kernels.simd.jit import inline, kernel, routine, unrolled
from coverlab_kernels.simd.lanes import any_lane, fma, like, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Plain, PlainOut, Scratch, Turn
from coverlab_kernels.statistics.design import SINGULAR, SMALLEST, WELL_CONDITIONED, underflows
from coverlab_kernels.statistics.status import INVALID_DATA, OK, flag

_EXACT_FIT = 2e-16**2  # residuals this small beside the fitted values are rounding


@routine
def project(columns: In, root: In, response: In, weights: In | None, coefficients: Out) -> Lanes:
    """The coefficients inv(X' W X) X' W y alone. Returns the fitted sum of squares."""
    cross(columns, response, weights, coefficients)
    return solve(root, coefficients)


@routine
def _subtract(columns: In, coefficients: In, response: In, weights: In | None, residuals: Out) -> Lanes:
    """residuals = y - X b. Returns their weighted sum of squares."""
    x, y, e = blocks(columns), blocks(response), blocks(residuals)
    total = like(x, 0.0)
    for i in range(len(y)):
        residual = y[i] - combination(x, coefficients, i)
        e[i] = residual
        total = fma(weighted(residual, weights, i), residual, total)
    return fold(total)


@unrolled("p")
def least_squares(
    columns: Annotated[In, "p, n"],
    root: Annotated[In, "p, p"],
    response: Annotated[In, "n"],
    weights: Annotated[In, "n"] | None,
    coefficients: Annotated[Out, "p"],
    residuals: Annotated[Out, "n"],
    rss: Annotated[Out, 1],
    correction: Annotated[Scratch, "p"],
    status_before: Annotated[In, 1],
    status: Annotated[Out, 1],
) -> None:
    """The coefficients b = inv(X' W X) X' W y, the residuals y - X b, and their weighted sum of squares."""
    explained = project(columns, root, response, weights, coefficients)
    rss[0] = _subtract(columns, coefficients, response, weights, residuals)
    status[0] = flag(status_before[0], ~(rss[0] < math.inf), INVALID_DATA)
    small = rss[0] + explained < SMALLEST**2
    if any_lane(small):
        status[0] = flag(status[0], small & underflows(response), INVALID_DATA)
    # Where the residuals are small beside the response they have lost digits, and one refinement brings them back.
    close = rss[0] < WELL_CONDITIONED * explained
    if not any_lane(close):
        return
    x, y, e = blocks(columns), blocks(response), blocks(residuals)
    for i in range(len(y)):
        e[i] = where(close, exact_combination(y[i], x, coefficients, i), e[i])
    project(columns, root, residuals, weights, correction)
    for j in range(len(correction)):
        correction[j] = where(close, correction[j], 0.0)
        coefficients[j] += correction[j]
    rss[0] = _subtract(columns, correction, residuals, weights, residuals)
    exact = rss[0] < _EXACT_FIT * explained
    rss[0] = where(exact, 0.0, rss[0])
    for i in range(len(y)):
        e[i] = where(exact, 0.0, e[i])


@kernel
def add_estimates(
    coefficients: Annotated[In, "p"], status: Annotated[In, 1], changes: Annotated[InOut, "p, resample"]
) -> None:
    """Turn resamples' changes in the coefficients into their own. They have none if the sample has none."""
    for j in range(len(coefficients)):
        estimate = where(status[0] == OK, coefficients[j], math.nan)
        for i in range(changes.shape[1]):
            changes[j, i] += estimate


@kernel
def nonzero_rows(columns: Annotated[In, "p, n"], out: Annotated[PlainOut, "p, 2", np.int64]) -> None:
    """The range of pairs of rows outside which each column is zero in every lane: short for a spline or a dummy."""
    for j in range(len(columns)):
        first, last = 0, columns.shape[1]
        while first < last and not any_lane(columns[j, first] != 0.0):
            first += 1
        while last > first and not any_lane(columns[j, last - 1] != 0.0):
            last -= 1
        out[j, 0], out[j, 1] = first // 2, (last + 1) // 2


@inline
def _group_sum(w: In, a: In, b: In, first: int, last: int) -> Lanes:
    """The sum of w a b over those pairs of rows, for each resample of a group."""
    even = odd = like(w, 0.0)
    for i in range(2 * first, 2 * last, 2):
        even, odd = fma(w[i], a[i] * b[i], even), fma(w[i + 1], a[i + 1] * b[i + 1], odd)
    return even + odd


@kernel
def reweighted(
    columns: Annotated[In, "p, n"],
    nonzero: Annotated[Plain, "p, 2", np.int64],
    residuals: Annotated[In, "n"],
    coefficients: Annotated[In, "p"],
    status: Annotated[In, 1],
    group: Annotated[In, f"{ROWS} * n"],
    work: Annotated[Scratch, f"p + 2, {ROWS} * p"],
    turn: Turn,
    out: Annotated[Out, "p, resample"],
) -> None:
    """A fit's coefficients under each of a group of row weights W, which are padded to whole pairs of rows.

    They are b + inv(X' W X) X' W e, for its own coefficients b and residuals e. A singular resample gives NaN.
    """
    p, w, a = len(columns), blocks(group), blocks(work)
    right, diagonal = p, p + 1  # the rows of `a` below X' W X, for X' W e and for a copy of the diagonal
    for j in range(p):
        for k in range(j + 1):
            first, last = max(nonzero[j, 0], nonzero[k, 0]), min(nonzero[j, 1], nonzero[k, 1])
            a[j, k] = _group_sum(w, columns[j], columns[k], first, last)
        a[right, j] = _group_sum(w, columns[j], residuals, nonzero[j, 0], nonzero[j, 1])
        a[diagonal, j] = a[j, j]

    # Gaussian elimination, which leaves its multipliers below the diagonal.
    regular = like(a, status[0]) == OK
    for k in range(p):
        regular &= a[k, k] > 100 * SINGULAR * a[diagonal, k]
        inverse = 1.0 / a[k, k]
        for j in range(right, k, -1):
            multiplier = a[j, k] * inverse
            for m in range(k + 1, min(j + 1, p)):
                a[j, m] = fma(-multiplier, a[m, k], a[j, m])
            a[j, k] = multiplier

    # Back substitution.
    for k in range(p - 1, -1, -1):
        change = a[right, k]
        for j in range(p - 1, k, -1):
            change = fma(-a[j, k], a[right, j], change)
        a[right, k] = change
        blocks(out)[k, turn[0]] = where(regular, coefficients[k] + change, math.nan)
