"""Variances from independent rows.

For a target with gradient g, a `direction` is g times the bread, and row i's influence is the direction times its
score. A row's score is x_i scores[0, i] for the p coefficients (if there are any), then one column of scores for each
other parameter.
"""

import math
from typing import Annotated

from coverlab_kernels.numerics.linalg import combination, dot, gram, weighted
from coverlab_kernels.simd.blocks import blocks, fold, fold_larger, in_sample
from coverlab_kernels.simd.jit import inline, kernel, unrolled
from coverlab_kernels.simd.lanes import fma, larger, like, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Scratch
from coverlab_kernels.statistics.status import LEVERAGE_ONE, OK

FULL_LEVERAGE = 1e-10
"""A leverage this close to 1 is 1."""


@inline
def influence(x: In, scores: In, direction: In, i: int) -> Lanes:
    """Of row or block i."""
    p = len(x)
    total = combination(x, direction, i) * scores[0, i]
    for k in range(min(p, 1), len(scores)):
        total = fma(direction[max(p, 1) - 1 + k], scores[k, i], total)
    return total


@kernel
def influences(
    columns: Annotated[In, "p, n"],
    scores: Annotated[In, "s, n"],
    direction: Annotated[In, "max(p, 1) - 1 + s"],
    out: Annotated[Out, "n"],
) -> None:
    """Each row's influence on one target."""
    x, s, result = blocks(columns), blocks(scores), blocks(out)
    for i in range(len(result)):
        result[i] = influence(x, s, direction, i)


@unrolled("p", "s")
def sandwich(
    columns: Annotated[In, "p, n"],
    scores: Annotated[In, "s, n"],
    directions: Annotated[In, "t, max(p, 1) - 1 + s"],
    weights: Annotated[In, "n"] | None,
    variances: Annotated[Out, "t"],
) -> None:
    """The weighted sums of squared influences."""
    x, s = blocks(columns), blocks(scores)
    for t in range(len(directions)):
        total, direction = like(s, 0.0), directions[t]
        for i in range(s.shape[1]):
            u = influence(x, s, direction, i)
            total = fma(weighted(u, weights, i), u, total)
        variances[t] = fold(total)


@unrolled("p")
def leverage(
    columns: Annotated[In, "p, n"],
    root: Annotated[In, ">= p, >= p"],
    weights: Annotated[In, "n"] | None,
    frequencies: Annotated[In, "n"] | None,
    out: Annotated[Out, "n"],
    largest: Annotated[Out, 1],
    status: Annotated[Out, 1],
) -> None:
    """h_i = w_i x_i' inv(X' W X) x_i, given the root of that inverse; 0 for a row whose frequency is 0."""
    x, h = blocks(columns), blocks(out)
    p, highest = len(x), like(x, 0.0)
    for i in range(len(h)):
        total = like(x, 0.0)
        if p % 2:
            z = x[0, i] * root[0, 0]
            total = z * z
        for j in range(p % 2, p, 2):
            a, b = like(x, 0.0), x[j + 1, i] * root[j + 1, j + 1]
            for k in range(j + 1):
                a, b = fma(x[k, i], root[j, k], a), fma(x[k, i], root[j + 1, k], b)
            total = fma(b, b, fma(a, a, total))
        total = weighted(total, weights, i)
        if frequencies is not None:
            total = where(blocks(frequencies)[i] > 0.0, total, 0.0)
        h[i], highest = total, larger(highest, total)
    largest[0] = fold_larger(highest)
    status[0] = where(largest[0] > 1.0 - FULL_LEVERAGE, LEVERAGE_ONE, OK)


@kernel
def delete_one(
    columns: Annotated[In, "p, n"],
    scores: Annotated[In, "1, n"],
    directions: Annotated[In, "t, p"],
    leverages: Annotated[In, "n"],
    status: Annotated[In, 1],
    changes: Annotated[Out, "t, n"],
) -> None:
    """The changes in a least-squares fit without each row: minus its influence, over 1 - h."""
    x, s, h, out = blocks(columns), blocks(scores), blocks(leverages), blocks(changes)
    sign = where(status[0] == OK, -1.0, math.nan)
    for t in range(len(directions)):
        for i in range(s.shape[1]):
            out[t, i] = where(in_sample(leverages, i), influence(x, s, directions[t], i) * (sign / (1.0 - h[i])), 0.0)


@inline
def satterthwaite(own: Lanes, own_squares: Lanes, overlap: In) -> Lanes:
    """tr(G)^2 / tr(G^2) for G = diag(d) - B'B.

    own is tr(G); own_squares is the sum of d_i (d_i - 2 |b_i|^2); overlap is the lower triangle of B B'.
    """
    squares = own_squares
    for j in range(len(overlap)):
        for k in range(j + 1):
            squares = fma(overlap[j, k] * (1.0 if j == k else 2.0), overlap[j, k], squares)
    return where(squares > 0.0, own * own / squares, math.nan)


@inline
def add_outer(vector: In, out: InOut) -> None:
    for j in range(len(vector)):
        for k in range(j + 1):
            out[j, k] = fma(vector[j], vector[k], out[j, k])


@inline
def clear(matrix: Out) -> None:
    for j in range(matrix.shape[0]):
        for k in range(matrix.shape[1]):
            matrix[j, k] = like(matrix, 0.0)


@kernel
def whiten(
    columns: Annotated[In, "p, n"],
    weights: Annotated[In, "n"] | None,
    root: Annotated[In, ">= p, >= p"],
    gradients: Annotated[In, "t, >= p"],
    z: Annotated[Out, "p, n"],
    white: Annotated[Out, "t, p"],
) -> None:
    """z = sqrt(w) root x, whose Gram matrix is the identity, and `white`, the root times each gradient."""
    x, out = blocks(columns), blocks(z)
    for j in range(len(x)):
        earlier, row = x[: j + 1], root[j]
        for i in range(x.shape[1]):
            value = combination(earlier, row, i)
            out[j, i] = value if weights is None else value * sqrt(blocks(weights)[i])
        for t in range(len(white)):
            white[t, j] = dot(row[: j + 1], gradients[t])


@kernel
def bell_mccaffrey(
    z: Annotated[In, "p, n"],
    white: Annotated[In, "t, p"],
    omega: Annotated[In, "n"] | None,
    work: Annotated[Out, "2, n"],
    overlap: Annotated[Scratch, "p, p"],
    df: Annotated[Out, "t"],
) -> None:
    """The degrees of freedom that match the first two moments of a sandwich with omega, under equal normal errors.

    z and `white` are as `whiten` makes them. Row i has the leverage h = |z_i|^2 and d = omega (white z_i)^2,
    and `satterthwaite`'s b is sqrt(d) z_i.
    """
    x, h, d = blocks(z), blocks(work[0]), blocks(work[1])
    for i in range(len(h)):
        h[i] = dot(x[:, i], x[:, i])
    for t in range(len(white)):
        own = own_squares = like(x, 0.0)
        direction = white[t]
        for i in range(len(h)):
            a = combination(x, direction, i)
            d[i] = square = weighted(a * a, omega, i)
            own, own_squares = fma(square, 1.0 - h[i], own), fma(square * square, 1.0 - 2.0 * h[i], own_squares)
        gram(z, work[1], overlap)
        df[t] = satterthwaite(fold(own), fold(own_squares), overlap)
