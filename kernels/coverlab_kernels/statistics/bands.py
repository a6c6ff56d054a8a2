"""Simultaneous bands: draws of the largest t ratio along a curve, and the limits that its quantile gives."""

import math
from typing import Annotated

from coverlab_kernels.numerics.linalg import combination, dot
from coverlab_kernels.numerics.sorting import order_statistic
from coverlab_kernels.simd.blocks import blocks, clear_padding
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.lanes import larger, like, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Out, Plain
from coverlab_kernels.statistics.bootstrap import is_resolved
from coverlab_kernels.statistics.intervals import ESTIMATE, FIELDS, LOWER, SE, STATUS, UPPER
from coverlab_kernels.statistics.status import BOUNDARY, NO_LIMIT, flag


@kernel
def square_root(matrix: Annotated[In, "p, p"], out: Annotated[Out, "p, p"]) -> None:
    """Cholesky's L, with L L' the matrix whose lower triangle is given. It may be singular, as with few clusters."""
    for j in range(len(out)):
        pivot = matrix[j, j] - dot(out[j, :j], out[j])
        over_root = where(pivot > 1e-12 * matrix[j, j], 1.0 / sqrt(pivot), 0.0 * pivot)
        for i in range(j, len(out)):
            out[i, j] = (matrix[i, j] - dot(out[i, :j], out[j])) * over_root


@kernel
def largest_projections(
    directions: Annotated[In, "t, p"], normals: Annotated[In, "p, draw"], out: Annotated[Out, "draw"]
) -> None:
    """The largest |d . z| / |d| over the directions d, for each draw z. A direction of 0 or NaN is passed over."""
    z, largest = blocks(normals), blocks(out)
    for i in range(len(largest)):
        largest[i] = like(largest, 0.0)
    for t in range(len(directions)):
        over_length = 1.0 / sqrt(dot(directions[t], directions[t]))
        for i in range(len(largest)):
            largest[i] = larger(abs(combination(z, directions[t], i)) * over_length, largest[i])


@kernel
def largest_ratios(
    draws: Annotated[In, "t, draw"],
    cells: Annotated[In, FIELDS, "t"],
    are_pivots: bool,
    out: Annotated[Out, "draw"],
) -> None:
    """The largest |draw - estimate| / se, or |draw| if they are pivots, over the targets that have an interval.

    It is NaN for a draw that lacks one of them.
    """
    x, largest = blocks(draws), blocks(out)
    for i in range(len(largest)):
        largest[i] = like(largest, 0.0)
    for t in range(len(draws)):
        counts = (cells[STATUS, t] <= BOUNDARY) & (cells[SE, t] > 0.0)
        centre = like(out, 0.0) if are_pivots else cells[ESTIMATE, t]
        over_se = like(out, 1.0) if are_pivots else 1.0 / cells[SE, t]
        for i in range(len(largest)):
            ratio = where(counts, abs(x[t, i] - centre) * over_se, 0.0)
            largest[i] = where(ratio == ratio, larger(ratio, largest[i]), math.nan)
    clear_padding(out)


@kernel
def widen(
    ordered: Annotated[In, "k"],
    count: Annotated[In, 1],
    levels: Annotated[Plain, "level"],
    never_narrower: bool,
    cells: Annotated[InOut, FIELDS, "t, level"],
) -> None:
    """Make the limits estimate +- c se, where c is the level's quantile of the first `count` ordered draws."""
    for level in range(len(levels)):
        tail = like(count, 1.0 - levels[level])
        critical = where(is_resolved(count[0], tail), order_statistic(ordered, count[0], tail, True), math.inf)
        for t in range(cells.shape[1]):
            estimate, se = cells[ESTIMATE, t, level], cells[SE, t, level]
            reach = where(se == 0.0, 0.0, critical * se)
            if never_narrower:
                reach = larger(cells[UPPER, t, level] - estimate, reach)
            cells[LOWER, t, level], cells[UPPER, t, level] = estimate - reach, estimate + reach
            cells[STATUS, t, level] = flag(cells[STATUS, t, level], estimate + reach != estimate + reach, NO_LIMIT)
