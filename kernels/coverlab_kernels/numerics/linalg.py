"""Products of columns, and the small matrices that come from them."""

from typing import Annotated

from coverlab_kernels.numerics.elementary import two_sum
from coverlab_kernels.simd.blocks import blocks, fold
from coverlab_kernels.simd.jit import inline, kernel, routine
from coverlab_kernels.simd.lanes import fma, larger, like, smaller, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Turn

PANEL = 2048  # blocks in a pass over all the columns: a pass stays in the second-level cache
FEW_COLUMNS = 6
_SHORT_PANEL = 32  # with more columns, a pair stays in the first-level cache while the others pass by


@inline
def dot(a: In, b: In) -> Lanes:
    """Of two short vectors."""
    total = like(a, 0.0)
    for k in range(len(a)):
        total = fma(a[k], b[k], total)
    return total


@inline
def weighted(value: Lanes, weights: In | None, i: int) -> Lanes:
    """Block i of a column times its weights, if there are any."""
    if weights is None:
        return value
    return value * blocks(weights)[i]


@inline
def combination(x: In, coefficients: In, i: int) -> Lanes:
    """Block i of the sum of coefficients[j] x[j], where x is already in blocks."""
    total = like(x, 0.0)
    for j in range(len(x)):
        total = fma(x[j, i], coefficients[j], total)
    return total


@inline
def exact_combination(start: Lanes, x: In, coefficients: In, i: int) -> Lanes:
    """start - `combination`, as if in twice the precision."""
    total, lost = start, like(x, 0.0)
    for j in range(len(coefficients)):
        product = -coefficients[j] * x[j, i]
        total, error = two_sum(total, product)
        lost = lost + (error + fma(-coefficients[j], x[j, i], -product))
    return total + lost


@kernel
def combine(columns: Annotated[In, "p, n"], coefficients: Annotated[In, "p"], out: Annotated[Out, "n"]) -> None:
    """out = X b, for the columns X and the coefficients b."""
    x, result = blocks(columns), blocks(out)
    for i in range(0, len(result), 2):  # two blocks in each turn; an odd one out is taken twice
        m = min(i + 1, len(result) - 1)
        first = second = like(x, 0.0)
        for j in range(len(x)):
            first, second = fma(x[j, i], coefficients[j], first), fma(x[j, m], coefficients[j], second)
        result[i], result[m] = first, second


@kernel
def cross(
    columns: Annotated[In, "p, n"],
    column: Annotated[In, "n"],
    weights: Annotated[In, "n"] | None,
    out: Annotated[Out, "p"],
) -> None:
    """out = X' W y, for the columns X and the column y."""
    x, y = blocks(columns), blocks(column)
    for j in range(0, len(x), 2):  # two columns in each pass over y; an odd one out is taken twice
        k = min(j + 1, len(x) - 1)
        sum_j = sum_k = like(x, 0.0)
        for i in range(len(y)):
            wy = weighted(y[i], weights, i)
            sum_j = fma(x[j, i], wy, sum_j)
            sum_k = fma(x[k, i], wy, sum_k)
        out[j] = fold(sum_j)
        out[k] = fold(sum_k)


@kernel
def gram(columns: Annotated[In, "p, n"], weights: Annotated[In, "n"] | None, out: Annotated[Out, "p, p"]) -> None:
    """The lower triangle of out = X' W X.

    A pass over the rows gives a square of four entries, from two pairs of columns. If p is odd, column 0 has no
    partner, and its entries are made along with the squares on the diagonal.
    """
    x = blocks(columns)
    p, count = x.shape
    for j in range(p):
        for k in range(j + 1):
            out[j, k] = like(out, 0.0)
    odd = p % 2
    panel = PANEL // (p + 1) if p <= FEW_COLUMNS else _SHORT_PANEL
    for start in range(0, count, panel):
        stop = min(count, start + panel)
        if odd:
            corner = like(x, 0.0)
            for i in range(start, stop):
                corner = fma(weighted(x[0, i], weights, i), x[0, i], corner)
            out[0, 0] += fold(corner)
        for j in range(odd, p, 2):
            top_left = bottom_left = bottom_right = top_edge = bottom_edge = like(x, 0.0)
            for i in range(start, stop):
                top, bottom = weighted(x[j, i], weights, i), weighted(x[j + 1, i], weights, i)
                top_left = fma(top, x[j, i], top_left)
                bottom_left = fma(bottom, x[j, i], bottom_left)
                bottom_right = fma(bottom, x[j + 1, i], bottom_right)
                if odd:
                    top_edge = fma(top, x[0, i], top_edge)
                    bottom_edge = fma(bottom, x[0, i], bottom_edge)
            out[j, j] += fold(top_left)
            out[j + 1, j] += fold(bottom_left)
            out[j + 1, j + 1] += fold(bottom_right)
            out[j, 0] += fold(top_edge)
            out[j + 1, 0] += fold(bottom_edge)
            for k in range(odd, j, 2):
                top_left = top_right = bottom_left = bottom_right = like(x, 0.0)
                for i in range(start, stop):
                    top, bottom = weighted(x[j, i], weights, i), weighted(x[j + 1, i], weights, i)
                    top_left = fma(top, x[k, i], top_left)
                    top_right = fma(top, x[k + 1, i], top_right)
                    bottom_left = fma(bottom, x[k, i], bottom_left)
                    bottom_right = fma(bottom, x[k + 1, i], bottom_right)
                out[j, k] += fold(top_left)
                out[j, k + 1] += fold(top_right)
                out[j + 1, k] += fold(bottom_left)
                out[j + 1, k + 1] += fold(bottom_right)


@kernel
def factor(matrix: Annotated[In, "p, p"], root: Annotated[Out, "p, p"]) -> Lanes:
    """The lower-triangular root with root' root = inv(matrix): the inverse of the Cholesky factor L.

    Only the matrix's lower triangle is read. Returns the smallest pivot relative to the terms that cancelled in it: 1
    for orthogonal columns, near 0 for collinear ones, negative if the matrix is indefinite. A pivot that is negative or
    lost in rounding is replaced by a positive one, so the root always belongs to a positive definite matrix.
    """
    smallest = like(root, 1.0)
    for j in range(len(root)):
        # Row j of L, kept for now above the root's diagonal, and the square of its last entry.
        pivot = matrix[j, j]
        for k in range(j):
            entry = dot(root[k, : k + 1], matrix[j])
            root[k, j] = entry
            pivot = fma(-entry, entry, pivot)
        # Row j of the root, before it is scaled.
        cancelled = abs(matrix[j, j])
        for m in range(j):
            entry = like(root, 0.0)
            for k in range(m, j):
                entry = fma(-root[k, j], root[k, m], entry)
            root[j, m] = entry
            root[m, j] = like(root, 0.0)
            cancelled = fma(entry * entry, abs(matrix[m, m]), cancelled)
        smallest = smaller(smallest, where(cancelled > 0.0, pivot / cancelled, 0.0))
        inverse = 1.0 / sqrt(larger(abs(pivot), fma(1e-14, cancelled, 1e-300)))
        root[j, j] = inverse
        for m in range(j):
            root[j, m] *= inverse
    return smallest


@routine
def solve(root: In, vector: InOut) -> Lanes:
    """Replace vector [p] by inv(matrix) vector, given the `factor`. Returns vector' inv(matrix) vector."""
    p = len(root)
    for j in range(p - 1, -1, -1):
        vector[j] = dot(root[j, : j + 1], vector)
    quadratic_form = dot(vector[:p], vector)
    for j in range(p):
        vector[j] = dot(root[j:, j], vector[j:])
    return quadratic_form


@kernel
def solve_each(
    root: Annotated[In, "p, p"],
    vectors: Annotated[In, "t, p"],
    out: Annotated[Out, "t, p"],
    quadratic_forms: Annotated[Out, "t"],
) -> None:
    """For each row v of vectors: inv(matrix) v, and the quadratic form v' inv(matrix) v, given the `factor`."""
    for t in range(len(vectors)):
        for j in range(len(root)):
            out[t, j] = vectors[t, j]
        quadratic_forms[t] = solve(root, out[t])


@kernel
def multiply(a: Annotated[In, "i, k"], b: Annotated[In, "j, k"], out: Annotated[Out, "i, j"]) -> None:
    """out = a b'."""
    for i in range(len(a)):
        for j in range(len(b)):
            out[i, j] = dot(a[i], b[j])


@kernel
def copy(source: Annotated[In, "k"], out: Annotated[Out, "k"]) -> None:
    for k in range(len(out)):
        out[k] = source[k]


@kernel
def accumulate(values: Annotated[In, "k"], turn: Turn, totals: Annotated[InOut, "k"]) -> None:
    """Add the values to the totals, which start afresh at turn 0."""
    for k in range(len(values)):
        totals[k] = values[k] + totals[k] if turn[0] > 0 else values[k]
