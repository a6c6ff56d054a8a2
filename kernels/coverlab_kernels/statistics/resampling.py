"""Resamples: their rows, their weights and their responses.

Row numbers are drawn for a *group* of four resamples at once, one for each row of a block. Whatever consumes them,
a stream therefore gives the same resamples.
"""

import math
from typing import Annotated

import numpy as np

from coverlab_kernels.numerics.elementary import exp
from coverlab_kernels.numerics.sorting import weighted_quantile
from coverlab_kernels.random.streams import Stream, load, next_block, store
from coverlab_kernels.runtime.control import play
from coverlab_kernels.simd.blocks import ROWS, blocks, clear_padding, fold, fold_larger, in_sample
from coverlab_kernels.simd.jit import inline, kernel, routine
from coverlab_kernels.simd.lanes import fma, larger, like, sqrt, to_integer, where
from coverlab_kernels.simd.one_by_one import add_drawn, copy_drawn, count_drawn, pack_rows
from coverlab_kernels.simd.rows import gather, offsets, scatter_add
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Plain, Scratch, Steps, Turn

_FEW_ROWS = 256
PANEL = 64
"""Rows drawn at a time."""
Panel = Annotated[Scratch, ROWS * PANEL // 2, np.uint64]
"""Room to list those rows, for the loops in `simd.one_by_one`."""


@inline
def _times(fraction: Lanes, n: int) -> Lanes:
    """A word's low half, read as a fraction, times n: a row in the high half, and a new fraction in the low one."""
    return (fraction & 0xFFFFFFFF) * (like(fraction, n) & 0xFFFFFFFF)


@inline
def _listed(first: Lanes, second: Lanes, model: In, slots: In | None) -> Lanes:
    """A panel's entry for the rows of two results of `_times`."""
    first, second = first >> 32, second >> 32
    if slots is not None:
        first = to_integer(gather(slots, offsets(first, slots)))
        second = to_integer(gather(slots, offsets(second, slots)))
    return pack_rows(first, second, model)


@inline
def _draw_panel(stream: InOut, n: int, size: int, model: In, slots: In | None, panel: Out) -> None:
    """Draw `size` of the n rows of an array like `model`. With slots, row i is listed as slots[i].

    Half a word gives one row, uniform to within n / 2^32; or two of a few rows, to within n^2 / 2^32.
    """
    state, packed = load(stream), blocks(panel)
    for i in range(0, (size + 1) // 2, 2 if n <= _FEW_ROWS else 1):
        word, state = next_block(state)
        first, second = _times(word >> 32, n), _times(word, n)
        packed[i] = _listed(first, second, model, slots)
        if n <= _FEW_ROWS:
            packed[i + 1] = _listed(_times(first, n), _times(second, n), model, slots)
    store(stream, state)


@routine
def _draw_counts(stream: InOut, slots: In | None, panel: Scratch, counts: Out) -> None:
    """counts [n], in blocks: how often each row is drawn, or each slot, where row i has slots[i]."""
    n = len(counts)
    for i in range(n):
        counts[i] = like(counts, 0.0)
    for start in range(0, n, PANEL):
        size = min(PANEL, n - start)
        _draw_panel(stream, n, size, counts, slots, panel)
        count_drawn(panel, size, counts)


@kernel
def multinomial(stream: Stream, panel: Panel, counts: Annotated[Out, "size"]) -> None:
    """How often each of n rows is drawn: counts [ROWS n], a block for each row, for a group of resamples."""
    _draw_counts(stream, None, panel, blocks(counts))


@kernel
def one_of_group(draw: Steps, turn: Turn, group: Annotated[In, "ROWS * n"], weights: Annotated[Out, "n"]) -> None:
    """The weights of this turn's resample. At the first turn of each group, `draw` fills in the whole group's."""
    member = turn[0] % ROWS
    if member == 0:
        play(draw)
    for i in range(len(weights)):
        weights[i] = group[ROWS * i + member]


@kernel
def resampled_sums(
    stream: Stream,
    columns: Annotated[In, "c, n"],
    pairs: Annotated[Plain, "m, 2", np.int64],
    panel: Panel,
    work: Annotated[Scratch, "c, ROWS * PANEL"],
    out: Annotated[Out, "m, resample"],
) -> None:
    """For each pair a, b: a resample's sum of columns[a] * columns[b], or of columns[a] if b is negative."""
    n, drawn, sums = columns.shape[1], blocks(work), blocks(out)
    one_plain_sum = len(pairs) == 1 and pairs[0, 1] < 0  # which needs no copy of the rows
    for group in range(sums.shape[1]):
        for m in range(len(pairs)):
            sums[m, group] = like(sums, 0.0)
        for start in range(0, n, PANEL):
            size = min(PANEL, n - start)
            _draw_panel(stream, n, size, columns, None, panel)
            if one_plain_sum:
                add_drawn(columns[pairs[0, 0]], panel, size, sums[0, group:])
                continue
            for c in range(len(columns)):
                copy_drawn(columns[c], panel, size, drawn[c])
            for m in range(len(pairs)):
                a, b, total = pairs[m, 0], pairs[m, 1], sums[m, group]
                for i in range(size):
                    total = total + drawn[a, i] if b < 0 else fma(drawn[a, i], drawn[b, i], total)
                sums[m, group] = total


@kernel
def resampled_quantiles(
    stream: Stream,
    ordered: Annotated[In, ">= n"],
    ranks: Annotated[In, "n"],
    probabilities: Annotated[Plain, "q"],
    panel: Panel,
    counts: Annotated[Scratch, "ROWS * n"],
    out: Annotated[Out, "q, resample"],
) -> None:
    """Each resample's quantiles, from how often it draws each of the ordered values. Row i is ordered[ranks[i]]."""
    masses, quantiles = blocks(counts), blocks(out)
    for group in range(quantiles.shape[1]):
        _draw_counts(stream, ranks, panel, masses)
        for q in range(len(probabilities)):
            quantiles[q, group] = weighted_quantile(ordered, masses, like(masses, len(ranks)), probabilities[q])


@kernel
def reweighted_quantiles(
    weights: Annotated[In, "n"],
    ordered: Annotated[In, ">= n"],
    ranks: Annotated[In, "n"],
    probabilities: Annotated[Plain, "q"],
    masses: Annotated[Scratch, "n"],
    out: Annotated[Out, "q"],
) -> None:
    """The quantiles under row weights. Row i is ordered[ranks[i]]."""
    total = like(out, 0.0)
    for i in range(len(masses)):
        masses[i] = like(masses, 0.0)
    for i in range(len(masses)):
        scatter_add(masses, offsets(to_integer(ranks[i]), masses), weights[i])
        total += weights[i]
    for q in range(len(probabilities)):
        out[q] = weighted_quantile(ordered, masses, total, probabilities[q])


@kernel
def redraw(stream: Stream, column: Annotated[In, "n"], out: Annotated[Out, "n"]) -> None:
    """n draws with replacement from the column."""
    state, result = load(stream), blocks(out)
    for i in range(len(result)):
        word, state = next_block(state)
        result[i] = gather(column, offsets(_times(word >> 32, len(column)) >> 32, column))
    store(stream, state)
    clear_padding(out)


@kernel
def normalise(weights: Annotated[InOut, "n"], logarithms: bool) -> None:
    """Scale the weights to sum to n. With a tiny concentration they come as logarithms, which cannot all underflow."""
    w = blocks(weights)
    if logarithms:
        top = like(w, -math.inf)
        for i in range(len(w)):
            top = larger(top, where(in_sample(weights, i), w[i], -math.inf))
        highest = fold_larger(top)
        for i in range(len(w)):
            w[i] = where(in_sample(weights, i), exp(w[i] - highest), 0.0)
    total = like(w, 0.0)
    for i in range(len(w)):
        total += w[i]
    multiplier = len(weights) / fold(total)
    for i in range(len(w)):
        w[i] *= multiplier


@kernel
def leave_out(starts: Annotated[Plain, "edge", np.int64], turn: Turn, weights: Annotated[Out, "n"]) -> None:
    """Weight 0 for the rows of this turn's unit, from starts[turn] up to starts[turn + 1], and 1 for the others."""
    for i in range(len(weights)):
        left_out = starts[turn[0]] <= i < starts[turn[0] + 1]
        weights[i] = like(weights, 0.0 if left_out else 1.0)


@kernel
def centre(columns: Annotated[InOut, "t, n"], centres: Annotated[In, "t"]) -> None:
    """Subtract its centre from each column."""
    for t in range(len(columns)):
        for i in range(columns.shape[1]):
            columns[t, i] -= centres[t]


@inline
def _if_present(value: Lanes, present: In | None, i: int) -> Lanes:
    if present is None:
        return value
    return where(present[i] > 0.0, value, 0.0)


@kernel
def jackknife(
    changes: Annotated[In, "t, unit"], present: Annotated[In, "unit"] | None, out: Annotated[Out, "3, t"]
) -> None:
    """From the changes c in an estimate without each of the m units that are present, and d = mean(c) - c:

    out[0] = (m - 1) / m sum(d^2), the variance about their mean
    out[1] = (m - 1) / m sum(c^2), the variance about the estimate
    out[2] = sum(d^3) / (6 sum(d^2)^(3/2)), BCa's acceleration; infinite if the changes do not vary
    """
    for t in range(len(changes)):
        m = total = about_zero = squares = cubes = like(out, 0.0)
        for i in range(changes.shape[1]):
            change = _if_present(changes[t, i], present, i)
            m += _if_present(like(out, 1.0), present, i)
            total += change
            about_zero = fma(change, change, about_zero)
        mean = total / m
        for i in range(changes.shape[1]):
            d = _if_present(mean - changes[t, i], present, i)
            squares = fma(d, d, squares)
            cubes = fma(d * d, d, cubes)
        out[0, t] = squares * ((m - 1) / m)
        out[1, t] = about_zero * ((m - 1) / m)
        out[2, t] = where(squares <= 1e-24 * about_zero, math.inf, cubes / (6.0 * squares * sqrt(squares)))
