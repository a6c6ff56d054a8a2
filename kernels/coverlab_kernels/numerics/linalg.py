"""Products of columns, and the small matrices that come from them."""

from typing import Annotated

from coverlab_kernels.numerics.elementary import two_sum
from coverlab_kernels.simd.blocks import blocks, fold
from coverlab_kernels.simd.jit import inline, kernel, routine
from coverlab_kernels.simd.lanes import fma, larger, like, smaller, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Turn

_PANEL = 2048  # blocks in a pass over all the columns: a pass stays in the second-level cache


@inline
def dot(a: In, b: In) -> Lanes:
    """Of two short vectors."""
    total = like(a, 0.0)
    for k in range(len(a)):
        total = fma(a[k], b[k], total)
    return total


@inline
def weighted(value: Lanes, weights: In | None, i: int) -> Lanes:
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
    """out [n] = coefficients [p] times columns [p, n]."""
    x, result = blocks(columns), blocks(out)
    for i in range(len(result)):
        result[i] = combination(x, coefficients, i)


@kernel
def cross(
    columns: Annotated[In, "p, n"],
    column: Annotated[In, "n"],
    weights: Annotated[In, "n"] | None,
    out: Annotated[Out, "p"],
) -> None:
    """out [p] = the weighted sums of columns [p, n] times column [n]."""
    x, y = blocks(columns), blocks(column)
    for j in range(0, len(x), 2):
        k = min(j + 1, len(x) - 1)
        first = second = like(x, 0.0)
        for i in range(len(y)):
            value = weighted(y[i], weights, i)
            first, second = fma(x[j, i], value, first), fma(x[k, i], value, second)
        out[j], out[k] = fold(first), fold(second)


@kernel
def gram(columns: Annotated[In, "p, n"], weights: Annotated[In, "n"] | None, out: Annotated[Out, "p, p"]) -> None:
    """The lower triangle of out [p, p] = X' W X, two rows and two columns of it at a time."""
    x = blocks(columns)
    p, count = x.shape
    for j in range(p):
        for k in range(j + 1):
            out[j, k] = like(out, 0.0)
    panel = max(32, _PANEL // (p + 1))
    for start in range(0, count, panel):
        stop = min(count, start + panel)
        odd = p % 2
        if odd:
            a = like(x, 0.0)
            for i in range(start, stop):
                a = fma(weighted(x[0, i], weights, i), x[0, i], a)
            out[0, 0] += fold(a)
        for j in range(odd, p, 2):
            a = b = c = d = e = like(x, 0.0)
            for i in range(start, stop):
                u, v = weighted(x[j, i], weights, i), weighted(x[j + 1, i], weights, i)
                a, b, c = fma(u, x[j, i], a), fma(v, x[j, i], b), fma(v, x[j + 1, i], c)
                if odd:
                    d, e = fma(u, x[0, i], d), fma(v, x[0, i], e)
            out[j, j] += fold(a)
            out[j + 1, j] += fold(b)
            out[j + 1, j + 1] += fold(c)
            out[j, 0] += fold(d)
            out[j + 1, 0] += fold(e)
            for k in range(odd, j, 2):
                a = b = c = d = like(x, 0.0)
                for i in range(start, stop):
                    u, v = weighted(x[j, i], weights, i), weighted(x[j + 1, i], weights, i)
                    a, b = fma(u, x[k, i], a), fma(u, x[k + 1, i], b)
                    c, d = fma(v, x[k, i], c), fma(v, x[k + 1, i], d)
                out[j, k] += fold(a)
                out[j, k + 1] += fold(b)
                out[j + 1, k] += fold(c)
                out[j + 1, k + 1] += fold(d)


@kernel
def factor(matrix: Annotated[In, "p, p"], root: Annotated[Out, "p, p"]) -> Lanes:
    """The lower-triangular root [p, p] with root' root = inv(matrix), from the matrix's lower triangle.

    Returns the smallest pivot relative to the terms that cancelled in it: 1 for orthogonal columns, near 0 for
    collinear ones, negative if the matrix is indefinite. A pivot that is negative or lost in rounding is replaced by a
    positive one, so the root always belongs to a positive definite matrix.
    """
    worst = like(root, 1.0)
    for j in range(len(root)):
        pivot = matrix[j, j]
        for k in range(j):
            root[k, j] = entry = dot(root[k, : k + 1], matrix[j])
            pivot = fma(-entry, entry, pivot)
        size = abs(matrix[j, j])
        for m in range(j):
            entry = like(root, 0.0)
            for k in range(m, j):
                entry = fma(-root[k, j], root[k, m], entry)
            root[j, m], root[m, j] = entry, like(root, 0.0)
            size = fma(entry * entry, abs(matrix[m, m]), size)
        worst = smaller(worst, where(size > 0.0, pivot / size, 0.0))
        root[j, j] = inverse = 1.0 / sqrt(larger(abs(pivot), fma(1e-14, size, 1e-300)))
        for m in range(j):
            root[j, m] *= inverse
    return worst


@routine
def solve(root: In, vector: InOut) -> Lanes:
    """Replace vector [p] by inv(matrix) vector, given the `factor`. Returns vector' inv(matrix) vector."""
    p = len(root)
    for j in range(p - 1, -1, -1):
        vector[j] = dot(root[j, : j + 1], vector)
    length = dot(vector[:p], vector)
    for j in range(p):
        vector[j] = dot(root[j:, j], vector[j:])
    return length


@kernel
def solve_each(
    root: Annotated[In, "p, p"],
    vectors: Annotated[In, "t, p"],
    out: Annotated[Out, "t, p"],
    quadratic_forms: Annotated[Out, "t"],
) -> None:
    """`solve` for each row of vectors [t, p], into out [t, p] and quadratic_forms [t]."""
    for t in range(len(vectors)):
        for j in range(len(root)):
            out[t, j] = vectors[t, j]
        quadratic_forms[t] = solve(root, out[t])


@kernel
def multiply(a: Annotated[In, "i, k"], b: Annotated[In, "j, k"], out: Annotated[Out, "i, j"]) -> None:
    """out [i, j] = a [i, k] times the transpose of b [j, k]."""
    for i in range(len(a)):
        for j in range(len(b)):
            out[i, j] = dot(a[i], b[j])


@kernel
def copy(source: Annotated[In, "k"], out: Annotated[Out, "k"]) -> None:
    for k in range(len(out)):
        out[k] = source[k]


@kernel
def accumulate(values: Annotated[In, "k"], turn: Turn, totals: Annotated[InOut, "k"]) -> None:
    """Add values [k] to totals [k], which start afresh at turn 0."""
    for k in range(len(values)):
        totals[k] = values[k] + totals[k] if turn[0] else values[k]
