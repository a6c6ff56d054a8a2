"""Factors a design matrix, to the accuracy of a QR decomposition and at the speed of the normal equations.

One Gram matrix is enough for well-conditioned columns. Otherwise each column is replaced by its residual on the earlier
ones, in double length, and the Gram matrix is formed again. That centres a regressor near 1e9, and untangles the powers
of a polynomial. Lanes that were well conditioned keep their columns and their bits.
"""

import math
from typing import Annotated

from coverlab_kernels.numerics.linalg import exact_combination, factor, gram, weighted
from coverlab_kernels.simd.blocks import blocks, fold, in_sample
from coverlab_kernels.simd.jit import kernel, routine, unrolled
from coverlab_kernels.simd.lanes import any_lane, fma, like, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Scratch
from coverlab_kernels.statistics.status import INVALID_DATA, OK, RANK_DEFICIENT, flag

WELL_CONDITIONED = 1e-4
"""The smallest relative pivot that is trusted: it costs at most four digits."""
SINGULAR = 1e-12
_COLLINEAR = 1e-13**2  # a residual this small beside the columns it came from is their rounding error
_ROUNDS = 8
SMALLEST = 1e-140
"""The squares of data below this are too near underflow to be summed, divided and inverted."""


@routine
def underflows(column: In) -> Lanes:
    """Whether column [n] is not all zero, and yet too small to square."""
    x = blocks(column)
    total = like(x, 0.0)
    for i in range(len(x)):
        total += abs(x[i])
    return (fold(total) > 0.0) & (fold(total) < SMALLEST * len(column))


@routine
def _eliminate(columns: InOut, root: In, basis: InOut, poor: Lanes, multipliers: Scratch) -> None:
    """In the poor lanes, replace each column by its residual on the earlier ones, and keep the basis in step."""
    x = blocks(columns)
    for j in range(len(x) - 1, 0, -1):
        for m in range(j):
            multipliers[m] = -root[j, m] / root[j, j]
        for i in range(x.shape[1]):
            x[j, i] = where(poor, exact_combination(x[j, i], x, multipliers[:j], i), x[j, i])
        for k in range(j):
            basis[j, k] = where(poor, exact_combination(basis[j, k], basis, multipliers[:j], k), basis[j, k])


@unrolled("p")
def condition(
    columns: Annotated[InOut, "p, n"],
    weights: Annotated[In, "n"] | None,
    matrix: Annotated[Out, "p, p"],
    root: Annotated[Out, "p, p"],
    basis: Annotated[Out, "p, p"],
    work: Annotated[Scratch, "2, p"],
    status: Annotated[Out, 1],
) -> None:
    """Change the columns in place into the basis times them. Give their Gram matrix X' W X, and its root."""
    p, first_squares, multipliers = len(columns), work[0], work[1]
    state = like(status, OK)
    for j in range(p):
        for k in range(p):
            basis[j, k] = like(basis, 1.0 if j == k else 0.0)
    for turn in range(_ROUNDS + 1):
        gram(columns, weights, matrix)
        for j in range(p):
            # `terms` is the sum of squares of all that went into column j.
            if turn == 0:
                terms = first_squares[j] = matrix[j, j]
                state = where(terms < math.inf, state, INVALID_DATA)
                small = terms < SMALLEST**2
                if any_lane(small):
                    state = where(small & underflows(columns[j]), INVALID_DATA, state)
            else:
                terms = first_squares[j]
                for k in range(j):
                    terms = fma(basis[j, k] * basis[j, k], first_squares[k], terms)
            state = flag(state, ~(matrix[j, j] > _COLLINEAR * terms), RANK_DEFICIENT)
        poor = (factor(matrix, root) < WELL_CONDITIONED) & (state == OK)
        if turn == _ROUNDS or not any_lane(poor):
            status[0] = flag(state, poor, RANK_DEFICIENT)
            return
        _eliminate(columns, root, basis, poor, multipliers)


@kernel
def reweigh(
    columns: Annotated[In, "p, n"],
    weights: Annotated[In, "n"],
    matrix: Annotated[Out, "p, p"],
    root: Annotated[Out, "p, p"],
    status_before: Annotated[In, 1],
    status: Annotated[Out, 1],
) -> None:
    """The Gram matrix and root of already conditioned columns under other weights."""
    gram(columns, weights, matrix)
    status[0] = flag(status_before[0], ~(factor(matrix, root) > SINGULAR), RANK_DEFICIENT)


@kernel
def remove_means(
    columns: Annotated[In, "c, n"],
    multiplicities: Annotated[In, "n"] | None,
    means: Annotated[Out, "c"],
    out: Annotated[Out, "c, n"],
    status: Annotated[Out, 1],
) -> None:
    """out = the columns less their means. The status says whether the data can be used."""
    x, centred = blocks(columns), blocks(out)
    status[0] = like(status, OK)
    for c in range(len(x)):
        total = count = like(x, 0.0)
        for i in range(x.shape[1]):
            total += weighted(x[c, i], multiplicities, i)
            if multiplicities is not None:
                count += blocks(multiplicities)[i]
        means[c] = fold(total) / (like(means, columns.shape[1]) if multiplicities is None else fold(count))
        usable = (abs(means[c]) < math.inf) & ~underflows(columns[c])
        status[0] = where(usable, status[0], INVALID_DATA)
        for i in range(x.shape[1]):
            centred[c, i] = where(in_sample(columns, i), x[c, i] - means[c], 0.0)
