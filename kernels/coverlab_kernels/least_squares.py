"""Least squares on a conditioned design."""

import math

from coverlab_kernels.blocks import blocks, fold
from coverlab_kernels.design import WELL_CONDITIONED
from coverlab_kernels.jit import Array, Lanes, kernel
from coverlab_kernels.lanes import any_lane, fma, like, where
from coverlab_kernels.linalg import combination, cross, exact_combination, solve, weighted
from coverlab_kernels.status import INVALID_DATA, flag

_EXACT_FIT = 2e-16**2


@kernel
def project(columns: Array, root: Array, response: Array, weights: Array | None, coefficients: Array) -> Lanes:
    """The coefficients [p] alone. Returns the fitted sum of squares."""
    cross(columns, response, weights, coefficients)
    return solve(root, coefficients)


@kernel
def _subtract(columns: Array, coefficients: Array, response: Array, weights: Array | None, residuals: Array) -> Lanes:
    x, y, e = blocks(columns), blocks(response), blocks(residuals)
    total = like(x, 0.0)
    for i in range(len(y)):
        e[i] = value = y[i] - combination(x, coefficients, i)
        total = fma(weighted(value, weights, i), value, total)
    return fold(total)


@kernel
def least_squares(
    columns: Array,
    root: Array,
    response: Array,
    weights: Array | None,
    coefficients: Array,
    residuals: Array,
    rss: Array,
    work: Array,
    before: Array,
    status: Array,
) -> None:
    """Coefficients [p], residuals [n] and their sum of squares [1]. work is [p]."""
    fitted = project(columns, root, response, weights, coefficients)
    rss[0] = _subtract(columns, coefficients, response, weights, residuals)
    status[0] = flag(before[0], ~(rss[0] < math.inf), INVALID_DATA)
    # Where the residuals are small beside the response they have lost digits, and one refinement brings them back.
    close = rss[0] < WELL_CONDITIONED * fitted
    if not any_lane(close):
        return
    x, y, e = blocks(columns), blocks(response), blocks(residuals)
    for i in range(len(y)):
        e[i] = where(close, exact_combination(y[i], x, coefficients, i), e[i])
    project(columns, root, residuals, weights, work)
    for j in range(len(work)):
        work[j] = where(close, work[j], 0.0)
        coefficients[j] += work[j]
    rss[0] = _subtract(columns, work, residuals, weights, residuals)
    exact = rss[0] < _EXACT_FIT * fitted
    rss[0] = where(exact, 0.0, rss[0])
    for i in range(len(y)):
        e[i] = where(exact, 0.0, e[i])
