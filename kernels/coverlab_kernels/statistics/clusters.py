"""Variances from independent clusters. Cluster g is the rows starts[g] to starts[g + 1]."""

import math
from typing import Annotated

import numpy as np

from coverlab_kernels.numerics.linalg import combination, copy, dot
from coverlab_kernels.simd.jit import kernel, routine
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Out, Plain, Scratch
from coverlab_kernels.statistics.sandwich import FULL_LEVERAGE, add_outer, clear, influence, satterthwaite

_CANCELLED = 1e-22  # cluster sums this small beside their rows' are rounding errors, and estimate nothing


@kernel
def cluster_sandwich(
    columns: Annotated[In, "p, n"],
    scores: Annotated[In, "s, n"],
    directions: Annotated[In, "t, max(p, 1) - 1 + s"],
    frequencies: Annotated[In, "n"] | None,
    starts: Annotated[Plain, "edge", np.int64],
    variances: Annotated[Out, "t"],
) -> None:
    """The sums of the clusters' squared influences, each counted as often as its first row."""
    for t in range(len(directions)):
        between = rows = like(variances, 0.0)
        direction = directions[t]
        for g in range(len(starts) - 1):
            total = like(variances, 0.0)
            for i in range(starts[g], starts[g + 1]):
                u = influence(columns, scores, direction, i)
                total, rows = total + u, fma(u, u, rows)
            between = fma(total if frequencies is None else total * frequencies[starts[g]], total, between)
        variances[t] = where(between >= _CANCELLED * rows, between, math.nan)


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


@kernel
def adjusted_sandwich(
    columns: Annotated[In, "p, n"],
    scores: Annotated[In, "n"],
    weights: Annotated[In, "n"] | None,
    root: Annotated[In, ">= p, >= p"],
    gradients: Annotated[In, "t, >= p"],
    starts: Annotated[Plain, "edge", np.int64],
    inverse_roots: int,
    work: Annotated[Scratch, "2 * p + 4, p"],
    overlaps: Annotated[Scratch, "t, p, p"],
    sums: Annotated[Scratch, "3, t"],
    influences: Annotated[Out, "t, edge - 1"] | None,
    variances: Annotated[Out, "t"],
    df: Annotated[Out, "t"],
) -> None:
    """The cluster sandwich with residuals times (I - H_gg)^(-inverse_roots / 2), and its degrees of freedom.

    Those are Bell and McCaffrey's. With z = root x, H_gg has the nonzero eigenvalues of the cluster's
    p by p sum of w z z', so the work is done on that. An eigenvalue of 1 is left out, as by a generalised inverse.
    But a whole inverse stands for leaving the cluster out, so then a target that depends on it has no variance.
    """
    p = len(columns)
    share, vectors = work[:p], work[p : 2 * p]
    z, score, white, b = work[2 * p], work[2 * p + 1], work[2 * p + 2], work[2 * p + 3]
    clear(sums)
    for t in range(len(gradients)):
        clear(overlaps[t])
        variances[t] = like(df, 0.0)
    for g in range(len(starts) - 1):
        clear(work)
        for i in range(starts[g], starts[g + 1]):
            for j in range(p):
                z[j] = combination(columns[: j + 1], root[j], i)
                score[j] = fma(z[j], scores[i], score[j])
                if weights is not None:
                    z[j] *= sqrt(weights[i])
            add_outer(z, share)
        for j in range(p):
            for k in range(j):
                share[k, j] = share[j, k]
        diagonalise(share, vectors)
        for t in range(len(gradients)):
            for j in range(p):
                white[j], z[j] = dot(root[j, : j + 1], gradients[t]), like(df, 0.0)
            copy(z, b)
            change = own = length = like(df, 0.0)
            for k in range(p):
                h, a = larger(0.0, share[k, k]), dot(vectors[k], white)
                full = h > 1.0 - FULL_LEVERAGE
                depends = full & (a * a > 1e-16 * dot(white, white))
                for _ in range(inverse_roots):
                    a = where(full, 0.0, a / sqrt(1.0 - h))
                if inverse_roots >= 2:
                    a = where(depends, math.nan, a)
                change = fma(a, dot(vectors[k], score), change)
                own, length = fma(a * a, h, own), fma(a * h, a * h, length)
                for j in range(p):
                    b[j] = fma(a * h, vectors[k, j], b[j])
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
