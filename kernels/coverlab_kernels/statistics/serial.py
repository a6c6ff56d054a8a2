"""Variances and resamples for rows in order of time. Series g is the rows starts[g] to starts[g + 1]."""

import math
from typing import Annotated

import numpy as np

from coverlab_kernels.simd.blocks import ROWS, blocks, fold
from coverlab_kernels.simd.jit import inline, kernel, routine
from coverlab_kernels.simd.lanes import any_lane, floor, fma, larger, like, smaller, to_integer, where
from coverlab_kernels.simd.rows import offsets, pick, scatter_add
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Plain, Scratch

DIRECT_LAGS = 128
"""Beyond so many, Fourier transforms are quicker than the sums as they are written."""
BLOCKS = ("moving", "circular", "stationary")
MOVING, CIRCULAR, STATIONARY = range(len(BLOCKS))
_PANEL = 16  # blocks of rows, which stay in the first-level cache through all the frequencies
_CANCELLED = 1e-13  # a sum this small beside its terms is their rounding error


@inline
def _clear(column: Out) -> None:
    for i in range(len(column)):
        column[i] = like(column, 0.0)


@inline
def _presence(present: In | None, model: In, i: int) -> Lanes:
    if present is None:
        return like(model, 1.0)
    return where(present[i] > 0.0, 1.0, 0.0)


@kernel
def sums_by(
    columns: Annotated[In, "t, n"], labels: Annotated[Plain, "n", np.int64], out: Annotated[Out, "t, group"]
) -> None:
    """Each column's sum over the rows with each label."""
    for t in range(len(columns)):
        column, sums = columns[t], out[t]
        _clear(sums)
        for i in range(len(labels)):
            sums[labels[i]] += column[i]


@kernel
def close_gaps(
    columns: Annotated[In, "t, n"],
    present: Annotated[In, "n"],
    starts: Annotated[Plain, "edge", np.int64],
    out: Annotated[Out, "t, n"],
) -> None:
    """Move the rows that are present to the front of their series, and leave zeros behind them."""
    for t in range(len(columns)):
        column, closed = columns[t], out[t]
        _clear(closed)
        for g in range(len(starts) - 1):
            place = like(present, starts[g])
            for i in range(starts[g], starts[g + 1]):
                scatter_add(closed, offsets(to_integer(place), closed), where(present[i] > 0.0, column[i], 0.0))
                place += where(present[i] > 0.0, 1.0, 0.0)


@kernel
def coefficient_scores(
    columns: Annotated[In, "p, n"],
    basis: Annotated[In, "p, p"],
    scores: Annotated[In, "n"],
    out: Annotated[Out, "p, n"],
    counted: Annotated[Out, "p"],
) -> None:
    """The scores times the model's own columns, of which `columns` are the unit lower triangular `basis` times.

    `counted` is 0 for a column of ones, unless it is alone, and else 1.
    """
    x, s, u = blocks(columns), blocks(scores), blocks(out)
    for j in range(len(x)):
        apart = size = like(x, 0.0)
        for i in range(len(s)):
            value = x[j, i] * s[i]
            for k in range(j):
                value = fma(-basis[j, k], u[k, i], value)
            u[j, i], apart, size = value, apart + abs(value - s[i]), size + abs(s[i])
        counted[j] = where(fold(apart) <= 1e-9 * fold(size), 1.0 if len(x) == 1 else 0.0, 1.0)


@kernel
def autoregressions(
    series: Annotated[In, "k, n"],
    present: Annotated[In, "n"] | None,
    starts: Annotated[Plain, "edge", np.int64],
    slopes: Annotated[Out, "k"],
    residual_squares: Annotated[Out, "k"],
) -> None:
    """Regress each column on 1 and its own lag. The rows that are present come first in each series."""
    for k in range(len(series)):
        u = series[k]
        pairs = x = y = xx = xy = yy = like(u, 0.0)
        for g in range(len(starts) - 1):
            for i in range(starts[g] + 1, starts[g + 1]):
                there = _presence(present, u, i)
                before = u[i - 1] * there
                pairs, x, y = pairs + there, x + before, y + u[i]
                xx, xy, yy = fma(before, before, xx), fma(before, u[i], xy), fma(u[i], u[i], yy)
        pairs = larger(1.0, pairs)
        xx, xy, yy = xx - x * x / pairs, xy - x * y / pairs, yy - y * y / pairs
        slopes[k] = where(xx > 0.0, xy / xx, 0.0)
        residual_squares[k] = larger(0.0, yy - slopes[k] * xy)


@inline
def _turned(x: Lanes, y: Lanes, cos: float, sin: float) -> tuple[Lanes, Lanes]:
    """(x + i y) (cos + i sin)."""
    return fma(x, cos, y * -sin), fma(y, cos, x * sin)


@routine
def _split(roots: Plain, real: InOut, imaginary: InOut) -> None:
    """The Fourier transform in place, in bit-reversed order. It goes depth first, so the later passes stay in cache."""
    size = len(real)
    for first in range(0, size, 2):
        half = (size if first == 0 else first & -first) >> 1  # of the longest run that starts here
        while half >= 1:
            for k in range(half):
                a, b = first + k, first + k + half
                x, y = real[a] - real[b], imaginary[a] - imaginary[b]
                real[a], imaginary[a] = real[a] + real[b], imaginary[a] + imaginary[b]
                real[b], imaginary[b] = _turned(x, y, roots[half + k, 0], -roots[half + k, 1])
            half >>= 1


@routine
def _join(roots: Plain, real: InOut, imaginary: InOut) -> None:
    """The inverse of `_split`, times the size."""
    for end in range(2, len(real) + 1, 2):
        half = 1
        while end & (half + half - 1) == 0:  # a run of twice that ends here
            first = end - half - half
            for k in range(half):
                a, b = first + k, first + k + half
                x, y = _turned(real[b], imaginary[b], roots[half + k, 0], roots[half + k, 1])
                real[b], imaginary[b] = real[a] - x, imaginary[a] - y
                real[a], imaginary[a] = real[a] + x, imaginary[a] + y
            half += half


@routine
def _transform(values: In, roots: Plain, real: Out, imaginary: Out) -> None:
    """Of the polynomial with those coefficients, modulo x^m - i, where m is the length of the results.

    A real product of degree below 2 m can be read from its remainder, so the transforms are half as long as usual.
    """
    m, zero = len(real), like(real, 0.0)
    for k in range(m):
        low, high = values[k] if k < len(values) else zero, values[m + k] if m + k < len(values) else zero
        real[k], imaginary[k] = _turned(low, high, roots[2 * m + k, 0], roots[2 * m + k, 1])
    _split(roots, real, imaginary)


@inline
def _reaches_far(weights: In) -> Lanes:
    largest = like(weights, 0.0)
    for j in range(DIRECT_LAGS + 1, len(weights)):
        largest = larger(largest, abs(weights[j]))
    return largest > 0.0


@kernel
def filter_near(
    series: Annotated[In, "t, n"],
    weights: Annotated[In, "lag"],
    starts: Annotated[Plain, "edge", np.int64],
    out: Annotated[Out, "t, n"],
) -> None:
    """out[i] = the sum of weights[j] series[i - j] within each series, over the lags j up to DIRECT_LAGS.

    It passes over a series that `filter_far` will write in every lane.
    """
    reach = min(len(weights), DIRECT_LAGS + 1)
    while reach > 1 and not any_lane(weights[reach - 1] != 0.0):
        reach -= 1
    is_replaced = not any_lane(~_reaches_far(weights))
    for t in range(len(series)):
        for g in range(len(starts) - 1):
            u, filtered = series[t][starts[g] : starts[g + 1]], out[t][starts[g] : starts[g + 1]]
            if is_replaced and len(u) > DIRECT_LAGS + 1:
                continue
            for i in range(len(u)):
                total = weights[0] * u[i]
                for j in range(1, min(reach, i + 1)):
                    total = fma(weights[j], u[i - j], total)
                filtered[i] = total


@kernel
def filter_far(
    series: Annotated[In, "t, n"],
    weights: Annotated[In, "lag"],
    starts: Annotated[Plain, "edge", np.int64],
    roots: Annotated[Plain, "size, 2"],
    work: Annotated[Scratch, "4, size // 4 + 1"],
    out: Annotated[InOut, "t, n"],
) -> None:
    """Finish `filter_near` in the lanes that have a weight at a later lag, by Fourier transforms.

    roots[h + k] is the cosine and sine of pi k / h, for each power of two h and k < h. There are at least twice as
    many as the rows of a series and the lags together.
    """
    far = _reaches_far(weights)
    if not any_lane(far):
        return
    for g in range(len(starts) - 1):
        first, rows = starts[g], starts[g + 1] - starts[g]
        if rows <= DIRECT_LAGS + 1:
            continue
        lags, m = min(rows, len(weights)), 1
        while 2 * m < rows + lags:
            m *= 2
        real, imaginary, gain, phase = work[0, :m], work[1, :m], work[2, :m], work[3, :m]
        _transform(weights[:lags], roots, gain, phase)
        for t in range(len(series)):
            _transform(series[t][first : first + rows], roots, real, imaginary)
            for i in range(m):
                x, y = real[i], imaginary[i]
                real[i], imaginary[i] = x * gain[i] - y * phase[i], x * phase[i] + y * gain[i]
            _join(roots, real, imaginary)
            filtered = out[t][first : first + rows]
            for i in range(min(m, rows)):
                low, high = _turned(real[i], imaginary[i], roots[2 * m + i, 0] / m, -roots[2 * m + i, 1] / m)
                filtered[i] = where(far, low, filtered[i])
                if m + i < rows:
                    filtered[m + i] = where(far, high, filtered[m + i])


@kernel
def cosine_sums(
    series: Annotated[In, "t, n"],
    cosines: Annotated[In, "n"],
    work: Annotated[Scratch, f"2, {ROWS * _PANEL}"],
    out: Annotated[Out, "t, frequency"],
) -> None:
    """out[t, j - 1] = the sum of series[t, i] cos(j a_i), given cos(a_i), by Chebyshev's recurrence."""
    u, first, odd, even = blocks(series), blocks(cosines), blocks(work[0]), blocks(work[1])
    for t in range(len(u)):
        _clear(out[t])
    for start in range(0, len(first), _PANEL):
        c, panel = first[start : start + _PANEL], u[:, start : start + _PANEL]
        for i in range(len(c)):
            odd[i], even[i] = c[i], like(u, 1.0)  # the frequencies -1 and 0
        for j in range(0, out.shape[1], 2):
            for i in range(len(c)):
                odd[i] = fma(c[i] + c[i], even[i], -odd[i])
                even[i] = fma(c[i] + c[i], odd[i], -even[i])
            for t in range(len(u)):
                of_odd = of_even = like(u, 0.0)
                for i in range(len(c)):
                    of_odd, of_even = fma(panel[t, i], odd[i], of_odd), fma(panel[t, i], even[i], of_even)
                out[t, j] += fold(of_odd)
                if j + 1 < out.shape[1]:
                    out[t, j + 1] += fold(of_even)


@kernel
def paired_sums(left: Annotated[In, "t, n"], right: Annotated[In, "t, n"], out: Annotated[Out, "t"]) -> None:
    """The sums of left[t] right[t], as variances: NaN where one is negative, or is only what rounding has left."""
    a, b = blocks(left), blocks(right)
    for t in range(len(a)):
        total = size = like(a, 0.0)
        for i in range(a.shape[1]):
            term = a[t, i] * b[t, i]
            total, size = total + term, size + abs(term)
        out[t] = where(fold(total) >= _CANCELLED * fold(size), fold(total), math.nan)


@kernel
def paired_products(left: Annotated[In, "t, n"], right: Annotated[In, "t, n"], out: Annotated[Out, "t, t"]) -> None:
    """The lower triangle of the symmetric part of left right'."""
    a, b = blocks(left), blocks(right)
    for t in range(len(a)):
        for s in range(t + 1):
            total = like(a, 0.0)
            for i in range(a.shape[1]):
                total = fma(a[t, i], b[s, i], fma(a[s, i], b[t, i], total))
            out[t, s] = 0.5 * fold(total)


@kernel
def block_frequencies(
    uniforms: Annotated[In, "n"],
    present: Annotated[In, "n"] | None,
    count: Annotated[In, 1],
    length: Annotated[In, 1],
    kind: Annotated[int, BLOCKS],
    drawn: Annotated[Scratch, "n"],
    out: Annotated[Out, "n"],
) -> None:
    """How often each of the `count` rows that are present is in blocks that are laid end to end, up to so many rows.

    A stationary block ends after each row with probability 1 / length, and that row's uniform, scaled back to the
    unit interval, then places the next block.
    """
    rows, size = larger(count[0], 1.0), larger(length[0], 1.0)
    choices = larger(rows - size + 1.0, 1.0) if kind == MOVING else rows
    place = left = like(uniforms, 0.0)
    _clear(drawn)
    for i in range(len(uniforms)):
        u, is_new = uniforms[i], left < 1.0
        if kind == STATIONARY and i > 0:
            u = u * size
            is_new = u < 1.0
        place = where(is_new, smaller(floor(u * choices), choices - 1.0), where(place + 1.0 < rows, place + 1.0, 0.0))
        left = where(is_new, size, left) - 1.0
        scatter_add(drawn, offsets(to_integer(place), drawn), where(count[0] > float(i), 1.0, 0.0))
    place = like(uniforms, 0.0)
    for i in range(len(out)):
        if present is None:
            out[i] = drawn[i]
        else:
            there = _presence(present, out, i)
            out[i], place = there * pick(drawn, place), place + there
