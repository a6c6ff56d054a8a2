"""Resamples: their rows, their weights and their responses.

Row numbers are drawn for four resamples at once, one for each row of a block, two from each random word. Whatever
consumes them, a stream therefore gives the same resamples.
"""

import math
from typing import Annotated

import numpy as np

from coverlab_kernels.numerics.elementary import exp
from coverlab_kernels.numerics.sorting import weighted_quantile
from coverlab_kernels.random.streams import State, Stream, load, next_block, store
from coverlab_kernels.runtime.control import play
from coverlab_kernels.simd.blocks import ROWS, blocks, clear_padding, fold, in_sample, split
from coverlab_kernels.simd.jit import inline, kernel, routine
from coverlab_kernels.simd.lanes import fma, larger, like, sqrt, to_integer, where
from coverlab_kernels.simd.rows import gather, offsets, scatter_add, words
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Plain, PlainOut, Scratch, Steps, Turn

PANEL = 64
"""Rows drawn at a time."""
Panel = Annotated[Scratch, ROWS * PANEL // 2, np.uint64]
"""The offsets of those rows, two to a word."""
_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)


@inline
def _two_rows(state: State, n: int) -> tuple[Lanes, Lanes, State]:
    """Uniform on 0 to n - 1, to within n / 2^32."""
    word, state = next_block(state)
    size = like(word, n) & 0xFFFFFFFF
    return ((word >> 32) * size) >> 32, ((word & 0xFFFFFFFF) * size) >> 32, state


@inline
def _draw_panel(stream: InOut, n: int, size: int, model: In, slots: In | None, panel: Out) -> None:
    """The offsets of `size` rows, in an array like `model`, two to a word.

    Scalar loops read them faster from memory.
    """
    state, packed = load(stream), blocks(panel)
    for i in range((size + 1) // 2):
        first, second, state = _two_rows(state, n)
        if slots is not None:
            first = to_integer(gather(slots, offsets(first, slots)))
            second = to_integer(gather(slots, offsets(second, slots)))
        packed[i] = offsets(first, model) | (offsets(second, model) << 32)
    store(stream, state)


@routine
def _draw_counts(stream: InOut, slots: In | None, panel: Scratch, counts: Out) -> None:
    """counts [n], in blocks: how often each row is drawn, or each slot, where row i has slots [i]."""
    n, width, packed, cells = len(counts), counts.itemsize // 8, words(panel), words(counts)
    for i in range(n):
        counts[i] = like(counts, 0.0)
    for start in range(0, n, PANEL):
        size = min(PANEL, n - start)
        _draw_panel(stream, n, size, counts, slots, panel)
        for k in range(size // 2 * width):
            word = packed[k]
            cells[word & _LOW] += 1.0
            cells[word >> _HALF] += 1.0
        for k in range(size // 2 * width, (size + 1) // 2 * width):
            cells[packed[k] & _LOW] += 1.0


@kernel
def multinomial(stream: Stream, panel: Panel, counts: Annotated[Out, "size"]) -> None:
    """counts [ROWS n] for a group of resamples."""
    _draw_counts(stream, None, panel, blocks(counts))


@kernel
def one_of_group(draw: Steps, turn: Turn, group: Annotated[In, "ROWS * n"], weights: Annotated[Out, "n"]) -> None:
    """weights [n] of resample turn[0]. `draw` fills group [ROWS n] for it and the next few."""
    own = turn[0] % ROWS
    if own == 0:
        play(draw)
    for i in range(len(weights)):
        weights[i] = group[ROWS * i + own]


@inline
def _add_drawn(source: Plain, packed: Plain, size: int, width: int, totals: PlainOut) -> None:
    """One sum needs no copy of the rows. Eight running totals keep the adders busy."""
    for k in range(0, width, 4):
        a = b = c = d = e = f = g = h = 0.0
        for i in range(k, size // 2 * width, width):
            a, b = a + source[packed[i] & _LOW], b + source[packed[i] >> _HALF]
            c, d = c + source[packed[i + 1] & _LOW], d + source[packed[i + 1] >> _HALF]
            e, f = e + source[packed[i + 2] & _LOW], f + source[packed[i + 2] >> _HALF]
            g, h = g + source[packed[i + 3] & _LOW], h + source[packed[i + 3] >> _HALF]
        for j, total in enumerate((a + b, c + d, e + f, g + h)):
            totals[k + j] += total + source[packed[size // 2 * width + k + j] & _LOW] if size % 2 else total


@kernel
def resampled_sums(
    stream: Stream,
    columns: Annotated[In, "c, n"],
    pairs: Annotated[Plain, "m, 2", np.int64],
    panel: Panel,
    work: Annotated[Scratch, "c, ROWS * PANEL"],
    out: Annotated[Out, "m, resample"],
) -> None:
    """out [m, resample] = the sum of columns [a] times columns [b], or of the first if b < 0, for pairs [m] = a, b.

    work is [columns, ROWS PANEL].
    """
    n, drawn, sums, packed = columns.shape[1], blocks(work), blocks(out), words(panel)
    width, linear = drawn.itemsize // 8, len(pairs) == 1 and pairs[0, 1] < 0
    for group in range(sums.shape[1]):
        for m in range(len(pairs)):
            sums[m, group] = like(sums, 0.0)
        for start in range(0, n, PANEL):
            size = min(PANEL, n - start)
            _draw_panel(stream, n, size, columns, None, panel)
            if linear:
                _add_drawn(words(columns[pairs[0, 0]]), packed, size, width, words(sums[0, group:]))
                continue
            for c in range(len(columns)):
                source, target = words(columns[c]), words(drawn[c])
                for i in range((size + 1) // 2):
                    for k in range(width):
                        word = packed[i * width + k]
                        target[2 * i * width + k], target[(2 * i + 1) * width + k] = (
                            source[word & _LOW],
                            source[word >> _HALF],
                        )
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
    """out [q, resample] = the quantiles probabilities [q]. counts is [ROWS n]."""
    masses, found = blocks(counts), blocks(out)
    for group in range(found.shape[1]):
        _draw_counts(stream, ranks, panel, masses)
        for q in range(len(probabilities)):
            found[q, group] = weighted_quantile(ordered, masses, like(masses, len(ranks)), probabilities[q])


@kernel
def reweighted_quantiles(
    weights: Annotated[In, "n"],
    ordered: Annotated[In, ">= n"],
    ranks: Annotated[In, "n"],
    probabilities: Annotated[Plain, "q"],
    masses: Annotated[Scratch, "n"],
    out: Annotated[Out, "q"],
) -> None:
    """out [q] = the quantiles probabilities [q] under row weights. masses is [n]."""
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
    """out [n] = draws with replacement from column [n]."""
    state, result = load(stream), blocks(out)
    for i in range(len(result)):
        row, _, state = _two_rows(state, len(column))
        result[i] = gather(column, offsets(row, column))
    store(stream, state)
    clear_padding(out)


@kernel
def normalise(weights: Annotated[InOut, "n"], logarithms: bool) -> None:
    """Scale weights [n] to sum to n. With a tiny concentration they come as logarithms, which cannot all underflow."""
    w = blocks(weights)
    if logarithms:
        top = like(w, -math.inf)
        for i in range(len(w)):
            top = larger(top, where(in_sample(weights, i), w[i], -math.inf))
        a, b, c, d = split(top)
        for i in range(len(w)):
            w[i] = where(in_sample(weights, i), exp(w[i] - larger(larger(a, b), larger(c, d))), 0.0)
    total = like(w, 0.0)
    for i in range(len(w)):
        total += w[i]
    factor = len(weights) / fold(total)
    for i in range(len(w)):
        w[i] *= factor


@kernel
def leave_out(starts: Annotated[Plain, "edge", np.int64], turn: Turn, weights: Annotated[Out, "n"]) -> None:
    """Weight 0 for the rows of unit turn[0], and 1 for the others."""
    for i in range(len(weights)):
        weights[i] = like(weights, not starts[turn[0]] <= i < starts[turn[0] + 1])


@kernel
def centre(columns: Annotated[InOut, "t, n"], centres: Annotated[In, "t"]) -> None:
    for t in range(len(columns)):
        for i in range(columns.shape[1]):
            columns[t, i] -= centres[t]


@kernel
def jackknife(changes: Annotated[In, "t, unit"], out: Annotated[Out, "3, t"]) -> None:
    """From changes [t, unit]: out [3, t] = the variance about their mean, that about the estimate, and BCa's
    acceleration.
    """
    count = changes.shape[1]
    for t in range(len(changes)):
        total = about_zero = squares = cubes = like(out, 0.0)
        for i in range(count):
            total, about_zero = total + changes[t, i], fma(changes[t, i], changes[t, i], about_zero)
        for i in range(count):
            d = total / count - changes[t, i]
            squares, cubes = fma(d, d, squares), fma(d * d, d, cubes)
        out[0, t], out[1, t] = squares * ((count - 1) / count), about_zero * ((count - 1) / count)
        out[2, t] = where(squares <= 1e-24 * about_zero, math.inf, cubes / (6.0 * squares * sqrt(squares)))
