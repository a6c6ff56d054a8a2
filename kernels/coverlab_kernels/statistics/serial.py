"""Variances and resamples for rows in order of time. Series g is the rows starts[g] to starts[g + 1]."""

import math
from typing import Annotated

import numpy as np

from coverlab_kernels.simd.blocks import blocks, fold
from coverlab_kernels.simd.jit import inline, kernel, routine
from coverlab_kernels.simd.lanes import any_lane, floor, fma, larger, like, smaller, to_integer, where
from coverlab_kernels.simd.rows import offsets, pick, scatter_add
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Plain, Scratch

DIRECT_LAGS = 128
"""Beyond so many, Fourier transforms are quicker than the sums as they are written."""
BLOCKS = ("moving", "circular", "stationary")
MOVING, CIRCULAR, STATIONARY = range(len(BLOCKS))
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


@routine
def _transform(values: In, size: int, roots: Plain, real: Out, imaginary: Out) -> None:
    """The Fourier transform of the values and zeros up to `size`, a power of 2, in bit-reversed order."""
    for i in range(size):
        real[i] = values[i] if i < len(values) else like(real, 0.0)
        imaginary[i] = like(real, 0.0)
    half = size // 2
    while half >= 1:
        for first in range(0, size, 2 * half):
            for k in range(half):
                a, b, cos, sin = first + k, first + k + half, roots[half + k, 0], roots[half + k, 1]
                x, y = real[a] - real[b], imaginary[a] - imaginary[b]
                real[a], imaginary[a] = real[a] + real[b], imaginary[a] + imaginary[b]
                real[b], imaginary[b] = x * cos + y * sin, y * cos - x * sin
        half //= 2


@routine
def _transform_back(size: int, roots: Plain, real: InOut, imaginary: InOut) -> None:
    """The inverse of `_transform`, times the size."""
    half = 1
    while half < size:
        for first in range(0, size, 2 * half):
            for k in range(half):
                a, b, cos, sin = first + k, first + k + half, roots[half + k, 0], roots[half + k, 1]
                x, y = real[b] * cos - imaginary[b] * sin, imaginary[b] * cos + real[b] * sin
                real[b], imaginary[b] = real[a] - x, imaginary[a] - y
                real[a], imaginary[a] = real[a] + x, imaginary[a] + y
        half *= 2


@kernel
def filter_near(
    series: Annotated[In, "t, n"],
    weights: Annotated[In, "lag"],
    starts: Annotated[Plain, "edge", np.int64],
    out: Annotated[Out, "t, n"],
) -> None:
    """out[i] = the sum of weights[j] series[i - j] within each series, over the lags j up to DIRECT_LAGS."""
    reach = min(len(weights), DIRECT_LAGS + 1)
    while reach > 1 and not any_lane(weights[reach - 1] != 0.0):
        reach -= 1
    for t in range(len(series)):
        for g in range(len(starts) - 1):
            u, filtered = series[t][starts[g] : starts[g + 1]], out[t][starts[g] : starts[g + 1]]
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
    work: Annotated[Scratch, "4, size"],
    out: Annotated[InOut, "t, n"],
) -> None:
    """Finish `filter_near` in the lanes that have a weight at a later lag, by Fourier transforms.

    roots[h + k] is the cosine and sine of pi k / h, for each power of two h and k < h. There are at least as many as
    the rows of a series and the lags together.
    """
    largest = like(weights, 0.0)
    for j in range(DIRECT_LAGS + 1, len(weights)):
        largest = larger(largest, abs(weights[j]))
    far = largest > 0.0
    if not any_lane(far):
        return
    real, imaginary, gain, phase = work[0], work[1], work[2], work[3]
    for g in range(len(starts) - 1):
        first, rows = starts[g], starts[g + 1] - starts[g]
        if rows <= DIRECT_LAGS + 1:
            continue
        lags, size = min(rows, len(weights)), 1
        while size < rows + lags:
            size *= 2
        _transform(weights[:lags], size, roots, gain, phase)
        for t in range(len(series)):
            _transform(series[t][first : first + rows], size, roots, real, imaginary)
            for i in range(size):
                x, y = real[i], imaginary[i]
                real[i], imaginary[i] = x * gain[i] - y * phase[i], x * phase[i] + y * gain[i]
            _transform_back(size, roots, real, imaginary)
            for i in range(rows):
                out[t, first + i] = where(far, real[i] * (1.0 / size), out[t, first + i])


@kernel
def cosine_sums(
    series: Annotated[In, "t, n"],
    cosines: Annotated[In, "n"],
    work: Annotated[Out, "2, n"],
    out: Annotated[Out, "t, frequency"],
) -> None:
    """out[t, j - 1] = the sum of series[t, i] cos(j a_i), given cos(a_i), by Chebyshev's recurrence."""
    u, first, earlier, current = blocks(series), blocks(cosines), blocks(work[0]), blocks(work[1])
    for i in range(len(first)):
        earlier[i], current[i] = like(u, 1.0), first[i]
    for j in range(out.shape[1]):
        for t in range(len(u)):
            total = like(u, 0.0)
            for i in range(len(first)):
                total = fma(u[t, i], current[i], total)
            out[t, j] = fold(total)
        for i in range(len(first)):
            earlier[i], current[i] = current[i], fma(first[i] + first[i], current[i], -earlier[i])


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
