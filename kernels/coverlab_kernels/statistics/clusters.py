"""Variances from independent clusters. Cluster g is the rows starts[g] to starts[g + 1]."""

import math
from typing import Annotated

import numpy as np

from coverlab_kernels.numerics.linalg import copy, dot
from coverlab_kernels.simd.blocks import ROWS, blocks, fold
from coverlab_kernels.simd.jit import inline, kernel, routine
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Plain, Scratch
from coverlab_kernels.statistics.sandwich import FULL_LEVERAGE, add_outer, clear, influence, satterthwaite

_CANCELLED = 1e-22  # cluster sums this small beside their rows' are rounding errors, and estimate nothing


@kernel
def cluster_sandwich(
    columns: Annotated[In, "p, n"],
    scores: Annotated[In, "s, n"],
    directions: Annotated[In, "t, max(p, 1) - 1 + s"],
    frequencies: Annotated[In, "n"] | None,
    starts: Annotated[Plain, "edge", np.int64],
    influences: Annotated[Scratch, f"n + {ROWS}"],
    variances: Annotated[Out, "t"],
) -> None:
    """The sums of the clusters' squared influences, each counted as often as its first row."""
    x, s, u = blocks(columns), blocks(scores), blocks(influences)
    for t in range(len(directions)):
        between, rows, direction = like(variances, 0.0), like(s, 0.0), directions[t]
        for i in range(s.shape[1]):
            u[i] = block = influence(x, s, direction, i)
            rows = fma(block, block, rows)
        for g in range(len(starts) - 1):
            total = like(variances, 0.0)
            for i in range(starts[g], starts[g + 1]):
                total += influences[i]
            between = fma(total if frequencies is None else total * frequencies[starts[g]], total, between)
        variances[t] = where(between >= _CANCELLED * fold(rows), between, math.nan)


@kernel
def largest(
    column: Annotated[In, "n"], starts: Annotated[Plain, "edge", np.int64], out: Annotated[Out, "edge - 1"]
) -> None:
    """Each cluster's largest value of a column that is never negative."""
    for g in range(len(out)):
        out[g] = like(out, 0.0)
        for i in range(starts[g], starts[g + 1]):
            out[g] = larger(out[g], column[i])


@routine
def diagonalise(matrix: InOut, vectors: Out) -> None:
    """Jacobi's method: eigenvalues on the diagonal of the symmetric matrix, eigenvectors in the rows of vectors."""
    p = len(matrix)
    for j in range(p):
        for k in range(p):
            vectors[j, k] = like(vectors, j == k)
    for _ in range(40):
        turned = False
        for j in range(p):
            for k in range(j):
                large = abs(matrix[j, k]) > 1e-17
                if not any_lane(large):
                    continue
                turned = True
                ratio = (matrix[j, j] - matrix[k, k]) / (2.0 * matrix[j, k])
                t = where(large, where(ratio < 0.0, -1.0, 1.0) / (abs(ratio) + sqrt(fma(ratio, ratio, 1.0))), 0.0)
                c = 1.0 / sqrt(fma(t, t, 1.0))
                s, shift = t * c, t * matrix[j, k]
                matrix[k, k], matrix[j, j] = matrix[k, k] - shift, matrix[j, j] + shift
                matrix[j, k] = matrix[k, j] = where(large, 0.0, matrix[j, k])
                for m in range(p):
                    a, b = vectors[k, m], vectors[j, m]
                    vectors[k, m], vectors[j, m] = c * a - s * b, s * a + c * b
                    if m != j and m != k:
                        a, b = matrix[k, m], matrix[j, m]
                        matrix[k, m] = matrix[m, k] = c * a - s * b
                        matrix[j, m] = matrix[m, j] = s * a + c * b
        if not turned:
            return


@inline
def _sum_over(first: int, last: int, a: In, b: In) -> Lanes:
    total = like(a, 0.0)
    for i in range(first, last):
        total = fma(a[i], b[i], total)
    return total


@routine
def _smaller_product(z: In, first: int, last: int, matrix: Out) -> int:
    """Put S in the matrix, or H_gg in its corner if the cluster has fewer rows than z has columns. Returns the size."""
    size = min(len(z), last - first)
    for j in range(size):
        for k in range(j + 1):
            entry = _sum_over(first, last, z[j], z[k]) if size == len(z) else dot(z[:, first + j], z[:, first + k])
            matrix[j, k] = matrix[k, j] = entry
    return size


@routine
def _factor_share(z: In, first: int, size: int, matrix: InOut, vectors: Scratch, factors: Out) -> None:
    """From that product: its eigenvalues h on its diagonal, and S as the sum of f f' over so many `factors` f.

    These are S's eigenvectors times sqrt(h).
    """
    diagonalise(matrix[:size, :size], vectors[:size, :size])
    for k in range(size):
        matrix[k, k] = larger(0.0, matrix[k, k])
        length, vector = sqrt(matrix[k, k]), vectors[k, :size]
        for j in range(len(z)):
            factors[k, j] = length * vector[j] if size == len(z) else dot(vector, z[j, first:])


@routine
def _binomial_series(share: In, power: float, wanted: Lanes, term: Scratch, following: Scratch, vector: InOut) -> None:
    """In the wanted lanes, replace the vector by (I - S)^-power times it. There each term is under half the last."""
    copy(vector, term)
    negligible, going, k = 1e-32 * dot(vector, vector), wanted, 0.0
    while any_lane(going):
        factor, square = (power + k) / (k + 1.0), like(vector, 0.0)
        for j in range(len(vector)):
            total = like(vector, 0.0)
            for m in range(len(vector)):
                total = fma(share[j, m], term[m], total)
            following[j] = factor * total
        for j in range(len(vector)):
            term[j] = following[j]
            vector[j] = where(going, vector[j] + term[j], vector[j])
            square = fma(term[j], term[j], square)
        going, k = going & (square > negligible), k + 1.0


@kernel
def adjusted_sandwich(
    columns: Annotated[In, "p, n"],
    scores: Annotated[In, "n"],
    root: Annotated[In, ">= p, >= p"],
    z: Annotated[In, "p, n"],
    white: Annotated[In, "t, p"],
    starts: Annotated[Plain, "edge", np.int64],
    inverse_roots: int,
    matrices: Annotated[Scratch, "3, p, p"],
    work: Annotated[Scratch, "3, p"],
    lost: Annotated[Scratch, "t"],
    influences: Annotated[Out, "t, edge - 1"] | None,
    variances: Annotated[Out, "t"],
) -> None:
    """The cluster sandwich with residuals times (I - H_gg)^(-inverse_roots / 2), for 1 or 2 roots.

    z and `white` are from `sandwich.whiten`. A cluster's block of the hat matrix is H_gg = Z Z', for its rows Z. Its
    *share* of the identity, S = Z' Z, has the same nonzero eigenvalues.

    That power of I - S is applied to the cluster's whitened score: by its series if S is small, and else by its
    eigenvalues. One of 1 is left out, as by a generalised inverse, and a target that rests on those alone has no
    variance. But a whole inverse stands for leaving the cluster out, so then none has that depends on one at all.
    """
    p, matrix, vectors, factors = len(z), matrices[0], matrices[1], matrices[2]
    score, term, adjusted = work[0], work[1], work[2]
    for t in range(len(white)):
        variances[t] = lost[t] = like(lost, 0.0)
    for g in range(len(starts) - 1):
        first, last = starts[g], starts[g + 1]
        size, trace = _smaller_product(z, first, last, matrix), like(lost, 0.0)
        for j in range(p):
            term[j] = _sum_over(first, last, columns[j], scores)
            adjusted[j] = like(lost, 0.0)
            for k in range(j + 1):
                adjusted[j] = fma(root[j, k], term[k], adjusted[j])
            trace += matrix[j, j] if size == p else like(lost, 1.0)
        by_series = trace < 0.5
        if any_lane(by_series):
            _binomial_series(matrix, 0.5 * inverse_roots, by_series, term, score, adjusted)
        if any_lane(~by_series):
            _factor_share(z, first, size, matrix, vectors, factors)
            copy(adjusted, score)
            for k in range(size):
                h, factor = matrix[k, k], factors[k]
                full, rest = ~by_series & (h > 1.0 - FULL_LEVERAGE), 1.0 - h
                # (f - 1) / h, where the direction is to be multiplied by f
                gain = where(full, -1.0 / h, 1.0 / (rest + sqrt(rest) if inverse_roots == 1 else rest))
                gain *= dot(factor, score)
                for j in range(p):
                    adjusted[j] = where(by_series, adjusted[j], fma(gain, factor[j], adjusted[j]))
                for t in range(len(white) if any_lane(full) else 0):
                    along = where(full, dot(factor, white[t]), 0.0)
                    lost[t] = fma(along, along, lost[t])
        for t in range(len(white)):
            change = like(lost, 0.0)
            for j in range(p):
                change = fma(white[t, j], adjusted[j], change)
            if influences is not None:
                influences[t, g] = change
            variances[t] = fma(change, change, variances[t])
    most = 1.0 - FULL_LEVERAGE if inverse_roots == 1 else 1e-16  # over all the clusters, the shares sum to I
    for t in range(len(white)):
        variances[t] = where(lost[t] < most * dot(white[t], white[t]), variances[t], math.nan)


@kernel
def bell_mccaffrey(
    z: Annotated[In, "p, n"],
    white: Annotated[In, "t, p"],
    starts: Annotated[Plain, "edge", np.int64],
    inverse_roots: int,
    matrices: Annotated[Scratch, "3, p, p"],
    b: Annotated[Scratch, "p"],
    overlaps: Annotated[Scratch, "t, p, p"],
    sums: Annotated[Scratch, "2, t"],
    df: Annotated[Out, "t"],
) -> None:
    """The degrees of freedom of the cluster sandwich with residuals times (I - H_gg)^(-inverse_roots / 2)."""
    matrix, vectors, factors = matrices[0], matrices[1], matrices[2]
    clear(sums)
    for t in range(len(white)):
        clear(overlaps[t])
    for g in range(len(starts) - 1):
        size = _smaller_product(z, starts[g], starts[g + 1], matrix)
        _factor_share(z, starts[g], size, matrix, vectors, factors)
        for t in range(len(white)):
            own = length = like(df, 0.0)
            for j in range(len(b)):
                b[j] = like(df, 0.0)
            for k in range(size):
                h, a = matrix[k, k], dot(factors[k], white[t])
                for _ in range(inverse_roots):
                    a = where(h > 1.0 - FULL_LEVERAGE, 0.0, a / sqrt(1.0 - h))
                own, length = fma(a, a, own), fma(a * a, h, length)
                for j in range(len(b)):
                    b[j] = fma(a, factors[k, j], b[j])
            add_outer(b, overlaps[t])
            sums[0, t] += own - length
            sums[1, t] = fma(own, own - 2.0 * length, sums[1, t])
    for t in range(len(white)):
        df[t] = satterthwaite(sums[0, t], sums[1, t], overlaps[t])
