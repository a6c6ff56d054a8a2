"""Rows that are equally correlated within a cluster: GEE, and the sandwiches that it shares with a random intercept.

Once standardised, a cluster's rows have the covariances V = I + l v v', for a `ratio` l and a column of `loadings` v.
So inv(V) = I - l v v' / (1 + l v'v), and only sums within the cluster are needed.
"""

import math
from typing import Annotated

import numpy as np

from coverlab_kernels.numerics.linalg import dot, factor, gram, solve, weighted
from coverlab_kernels.runtime.control import play
from coverlab_kernels.simd.blocks import blocks, fold
from coverlab_kernels.simd.jit import kernel, routine
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, smaller, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Plain, Scratch, Steps
from coverlab_kernels.statistics.clusters import diagonalise
from coverlab_kernels.statistics.sandwich import FULL_LEVERAGE, add_outer, clear, satterthwaite
from coverlab_kernels.statistics.status import BOUNDARY, NOT_CONVERGED, NOT_ESTIMABLE, flag

_ITERATIONS = 100
_TOLERANCE = 1e-9**2  # of a step, in standard errors
_ROUNDING = 2e-15**2  # of a step, beside the coefficients
_HIGHEST = 1 - 1e-9  # of a correlation
_LOWEST = 1 - 1e-6  # of one, as a share of its bound


@kernel
def cluster_sums(
    columns: Annotated[In, "c, n"], starts: Annotated[Plain, "edge", np.int64], sums: Annotated[Out, "c, edge - 1"]
) -> None:
    for j in range(len(columns)):
        column = columns[j]
        for g in range(len(starts) - 1):
            total = like(sums, 0.0)
            for i in range(starts[g], starts[g + 1]):
                total += column[i]
            sums[j, g] = total


@routine
def _counts_of(sizes: In, counts: In | None) -> tuple[Lanes, Lanes, Lanes]:
    """The rows, the ordered pairs within clusters, and the largest size."""
    rows = pairs = largest = like(sizes, 0.0)
    for g in range(len(sizes)):
        counted = sizes[g] if counts is None else sizes[g] * counts[g]
        rows, pairs = rows + counted, fma(counted, sizes[g] - 1.0, pairs)
        largest = where(counted > 0.0, larger(sizes[g], largest), largest)
    return rows, pairs, largest


@routine
def _quadratic(matrix: In, a: In, b: In) -> Lanes:
    """a' matrix b, from the lower triangle."""
    total = like(a, 0.0)
    for j in range(len(a)):
        total = fma(a[j], dot(matrix[j, : j + 1], b), fma(b[j], dot(matrix[j, :j], a), total))
    return total


@kernel
def fisher_scoring(
    evaluate: Steps,
    standardised: Annotated[In, "p + 1, n"],
    frequencies: Annotated[In, "n"] | None,
    starts: Annotated[Plain, "G + 1", np.int64],
    sizes: Annotated[In, "G"],
    counts: Annotated[In, "G"] | None,
    sums: Annotated[Out, "p + 2, G"],
    work: Annotated[Scratch, "2, p + 1, p + 1"],
    moves: Annotated[Scratch, "4, p"],
    coefficients: Annotated[InOut, "p"],
    root: Annotated[Out, "p, p"],
    correlation: Annotated[Out, 1],
    dispersion: Annotated[Out, 1],
    status_before: Annotated[In, 1],
    status: Annotated[Out, 1],
) -> None:
    """Solve the generalised estimating equations, with the correlation and dispersion at their moment estimates.

    `evaluate` fills `standardised` at the coefficients: the columns times the working weights' roots, and then the
    Pearson residuals e. The dispersion is the mean of e^2, and the correlation is the mean of e_j e_k over the pairs
    within clusters, over that. Scoring converges only linearly, so near the root Anderson's secant step speeds it.
    `root` factors the naive covariances.

    V is positive definite for correlations between -1 / (the largest size - 1) and 1, and has a pole at each bound.
    So the working correlation goes at most half way to a bound in a turn, and one that ends there is `NOT_ESTIMABLE`.
    A step is measured with the least dispersion so far, since a fit that runs away has a huge one.
    """
    p, matrix, between = len(coefficients), work[0], work[1]
    step, last_step, last_move, change = moves[0], moves[1], moves[2], moves[3]
    rows, pairs, largest = _counts_of(sizes, counts)
    state = flag(status_before[0], ~(pairs > 0.0), NOT_ESTIMABLE)
    moving, alpha, bound = state <= BOUNDARY, like(status, 0.0), -1.0 / (largest - 1.0)
    last_length = least_dispersion = like(status, math.inf)
    m, totals, shares = blocks(sizes), blocks(sums[p]), blocks(sums[p + 1])
    clear(moves)
    for turn in range(_ITERATIONS):
        play(evaluate)
        gram(standardised, frequencies, matrix)
        cluster_sums(standardised, starts, sums)
        squares = like(m, 0.0)
        for g in range(len(m)):
            squares = fma(weighted(totals[g], counts, g), totals[g], squares)
        dispersion[0] = matrix[p, p] / rows
        correlation[0] = (fold(squares) - matrix[p, p]) / (dispersion[0] * pairs)
        alpha = where(moving, smaller(0.5 * (alpha + 1.0), larger(0.5 * (alpha + bound), correlation[0])), alpha)
        is_held, is_inside = alpha != correlation[0], (alpha > _LOWEST * bound) & (alpha < _HIGHEST)
        for g in range(len(m)):
            share = weighted(alpha / fma(m[g] - 1.0, alpha, 1.0), counts, g)
            shares[g] = where(weighted(m[g], counts, g) > 0.0, share, 0.0)
        gram(sums[: p + 1], sums[p + 1], between)
        for j in range(p + 1):
            for k in range(j + 1):
                matrix[j, k] -= between[j, k]
        pivot = factor(matrix[:p, :p], root)
        for j in range(p):
            step[j] = matrix[p, j]
        least_dispersion = smaller(dispersion[0], least_dispersion)
        variance = least_dispersion * (1.0 - alpha)
        length = solve(root, step) / variance
        noise = _ROUNDING * _quadratic(matrix, coefficients, coefficients) / variance
        tolerance = larger(noise, like(status, _TOLERANCE if turn < _ITERATIONS // 2 else 1e6 * _TOLERANCE))
        moving &= is_inside & (length < math.inf) & (is_held | (length > tolerance))
        if not any_lane(moving):
            break
        for j in range(p):
            change[j] = step[j] - last_step[j]
        secant = _quadratic(matrix, step, change) / _quadratic(matrix, change, change)
        secant = where((last_length < 1.0) & (secant > -5.0) & (secant < 1.0), secant, 0.0)
        for j in range(p):
            last_move[j], last_step[j] = step[j] - secant * (last_move[j] + change[j]), step[j]
            coefficients[j] = where(moving, coefficients[j] + last_move[j], coefficients[j])
        last_length = length
    for j in range(p):
        for k in range(j + 1):
            root[j, k] *= sqrt(dispersion[0] * (1.0 - alpha))
    state = flag(state, (dispersion[0] < math.inf) & (is_held | ~is_inside | (pivot <= 0.0)), NOT_ESTIMABLE)
    status[0] = flag(state, moving | ~(length < math.inf), NOT_CONVERGED)


@kernel
def decorrelate(
    column: Annotated[In, "n"],
    loadings: Annotated[In, "n"],
    ratio: Annotated[In, 1],
    starts: Annotated[Plain, "edge", np.int64],
    out: Annotated[Out, "n"],
) -> None:
    """out = inv(V) column."""
    for g in range(len(starts) - 1):
        first, last = starts[g], starts[g + 1]
        mass = total = like(out, 0.0)
        for i in range(first, last):
            mass, total = fma(loadings[i], loadings[i], mass), fma(loadings[i], column[i], total)
        shared = total * ratio[0] / fma(ratio[0], mass, 1.0)
        for i in range(first, last):
            out[i] = column[i] - loadings[i] * shared


@routine
def _coordinates(standardised: In, loadings: In, root: In, first: int, last: int, work: Out, out: Out) -> Lanes:
    """Put a cluster's whitened columns, and then its residuals, in out [p + 1, p + 1]. Returns v'v.

    Row 0 is along v, and the others are along an orthonormal basis for the columns' parts across v.
    """
    p = len(root)
    products, vectors, mean, z = work[0], work[1], work[2, 0], work[3, 0]
    clear(products)
    mass = dot(loadings[first:last], loadings[first:last])
    for j in range(p + 1):
        mean[j] = where(mass > 0.0, dot(loadings[first:last], standardised[j, first:last]) / mass, 0.0)
    for i in range(first, last):
        for j in range(p + 1):
            z[j] = standardised[j, i] - loadings[i] * mean[j]
        for j in range(p - 1, -1, -1):
            z[j] = dot(root[j, : j + 1], z)
        add_outer(z, products)
    trace = like(out, 0.0)
    for j in range(p):
        out[0, j], trace = sqrt(mass) * dot(root[j, : j + 1], mean), trace + products[j, j]
        for k in range(j):
            products[k, j] = products[j, k]
    out[0, p] = sqrt(mass) * mean[p]
    diagonalise(products[:p, :p], vectors[:p, :p])
    for k in range(p):
        is_there = products[k, k] > larger(1e-16 * trace, 1e-30)
        length = where(is_there, sqrt(products[k, k]), 0.0)
        for j in range(p):
            out[k + 1, j] = length * vectors[k, j]
        out[k + 1, p] = where(is_there, dot(vectors[k, :p], products[p]) / length, 0.0)
    return mass


@routine
def _adjustment(coordinates: In, along: Lanes, adjusted: bool, work: Out, out: Out) -> None:
    """out = inv(V), or D (D (V - Z Z') D)^(-1/2) inv(D) with D^2 = V, in coordinates where V is diag(along, 1, ...).

    An eigenvalue of 0 is left out, as by a generalised inverse.
    """
    p, matrix, vectors, d = len(out) - 1, work[0], work[1], work[2, 0]
    clear(out)
    for a in range(p + 1):
        d[a] = sqrt(along) if a == 0 else like(out, 1.0)
        if not adjusted:
            out[a, a] = 1.0 / (d[a] * d[a])
    if not adjusted:
        return
    for a in range(p + 1):
        for b in range(a + 1):
            own = d[a] * d[a] if a == b else like(out, 0.0)
            matrix[a, b] = matrix[b, a] = d[a] * d[b] * (own - dot(coordinates[a, :p], coordinates[b]))
    diagonalise(matrix, vectors)
    for k in range(p + 1):
        unfitted = fma(vectors[k, 0] * vectors[k, 0], along * along, dot(vectors[k, 1:], vectors[k, 1:]))
        inverse_root = where(matrix[k, k] > FULL_LEVERAGE * unfitted, 1.0 / sqrt(matrix[k, k]), 0.0)
        for a in range(p + 1):
            for b in range(p + 1):
                out[a, b] = fma(inverse_root * vectors[k, a], vectors[k, b], out[a, b])
    for a in range(1, p + 1):
        out[0, a], out[a, 0] = out[0, a] * d[0], out[a, 0] / d[0]


@kernel
def adjusted_sandwich(
    standardised: Annotated[In, "p + 1, n"],
    loadings: Annotated[In, "n"],
    ratio: Annotated[In, 1],
    root: Annotated[In, "p, p"],
    gradients: Annotated[In, "t, >= p"],
    starts: Annotated[Plain, "edge", np.int64],
    adjusted: bool,
    work: Annotated[Scratch, "6, p + 1, p + 1"],
    overlaps: Annotated[Scratch, "t, p, p"],
    sums: Annotated[Scratch, "3, t"],
    influences: Annotated[Out, "t, edge - 1"] | None,
    variances: Annotated[Out, "t"],
    df: Annotated[Out, "t"],
) -> None:
    """The cluster sandwich, `adjusted` to be unbiased where V is right (CR2), and Bell and McCaffrey's df for it.

    `standardised` has the columns and then the residuals. The adjustment is the identity but on the span of v and a
    cluster's columns, so the work is done in those p + 1 dimensions.
    """
    p, coordinates, adjustment = len(root), work[4], work[5]
    white, fitted, row, b = work[0, 0, :p], work[1, 0], work[2, 0], work[3, 0, :p]
    clear(sums)
    for t in range(len(gradients)):
        clear(overlaps[t])
        variances[t] = like(df, 0.0)
    for g in range(len(starts) - 1):
        mass = _coordinates(standardised, loadings, root, starts[g], starts[g + 1], work, coordinates)
        along = fma(ratio[0], mass, 1.0)
        _adjustment(coordinates, along, adjusted, work, adjustment)
        for t in range(len(gradients)):
            for j in range(p):
                white[j] = dot(root[j, : j + 1], gradients[t])
            for a in range(p + 1):
                fitted[a] = dot(white, coordinates[a])
            for a in range(p + 1):
                row[a] = dot(adjustment[a], fitted)
            for j in range(p):
                b[j] = dot(row, coordinates[:, j])
            change, length = dot(row, coordinates[:, p]), dot(b, b)
            own = fma(row[0] * row[0], along, dot(row[1:], row[1:]))
            add_outer(b, overlaps[t])
            if influences is not None:
                influences[t, g] = change
            variances[t] = fma(change, change, variances[t])
            sums[0, t] += own - length
            sums[1, t] = fma(own, own - 2.0 * length, sums[1, t])
            sums[2, t] += own
    for t in range(len(gradients)):
        df[t] = satterthwaite(sums[0, t], sums[1, t], overlaps[t])
        variances[t] = where(sums[0, t] > FULL_LEVERAGE * sums[2, t], variances[t], math.nan)
