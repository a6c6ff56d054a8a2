"""Resamples: their rows, their weights and their responses.

Row numbers are drawn for four resamples at once, one for each row of a block, two from each random word. Whatever
consumes them, a stream therefore gives the same resamples.
"""

import math

from coverlab_kernels.blocks import ROWS, blocks, clear_padding, fold, in_sample, split
from coverlab_kernels.elementary import exp
from coverlab_kernels.jit import Array, Lanes, Plain, inline, kernel
from coverlab_kernels.lanes import fma, larger, like, sqrt, to_integer, where
from coverlab_kernels.rows import gather, offsets, scatter_add
from coverlab_kernels.sorting import weighted_quantile
from coverlab_kernels.streams import State, load, next_block, store

PANEL = 64


@inline
def _two_rows(state: State, n: int) -> tuple[Lanes, Lanes, State]:
    """Uniform on 0 to n - 1, to within n / 2^32."""
    word, state = next_block(state)
    size = like(word, n) & 0xFFFFFFFF
    return ((word >> 32) * size) >> 32, ((word & 0xFFFFFFFF) * size) >> 32, state


@inline
def _count(counts: Array, row: Lanes, slots: Array | None) -> None:
    if slots is not None:
        row = to_integer(gather(slots, offsets(row, slots)))
    scatter_add(counts, offsets(row, counts), 1.0)


@kernel
def _draw_counts(stream: Array, slots: Array | None, counts: Array) -> None:
    """counts [n], in blocks: how often each row is drawn, or each slot, where row i has slots [i]."""
    state, n = load(stream), len(counts)
    for i in range(n):
        counts[i] = like(counts, 0.0)
    for i in range(0, n, 2):
        first, second, state = _two_rows(state, n)
        for row in (first, second):
            if i < n:
                _count(counts, row, slots)
            i += 1
    store(stream, state)


@kernel
def multinomial(stream: Array, turn: Plain, counts: Array, weights: Array) -> None:
    """weights [n] of resample turn[0]. counts [ROWS n] lasts between turns."""
    own = turn[0] % ROWS
    if own == 0:
        _draw_counts(stream, None, blocks(counts))
    for i in range(len(weights)):
        weights[i] = counts[ROWS * i + own]


@kernel
def resampled_sums(stream: Array, columns: Array, pairs: Plain, work: Array, out: Array) -> None:
    """out [m, resample] = the sum of columns [a] times columns [b], or of the first if b < 0, for pairs [m] = a, b.

    work is [columns, ROWS PANEL].
    """
    state, n, drawn, sums = load(stream), columns.shape[1], blocks(work), blocks(out)
    for group in range(sums.shape[1]):
        for m in range(len(pairs)):
            sums[m, group] = like(sums, 0.0)
        for start in range(0, n, PANEL):
            size = min(PANEL, n - start)
            for i in range(0, size, 2):
                first, second, state = _two_rows(state, n)
                for c in range(len(columns)):
                    drawn[c, i] = gather(columns[c], offsets(first, columns))
                    drawn[c, i + 1] = gather(columns[c], offsets(second, columns))
            for m in range(len(pairs)):
                a, b, total = pairs[m, 0], pairs[m, 1], sums[m, group]
                for i in range(size):
                    total = total + drawn[a, i] if b < 0 else fma(drawn[a, i], drawn[b, i], total)
                sums[m, group] = total
    store(stream, state)


@kernel
def resampled_quantiles(stream: Array, ordered: Array, ranks: Array, p: Plain, counts: Array, out: Array) -> None:
    """out [q, resample] = the quantiles p [q]. counts is [ROWS n]."""
    masses, found = blocks(counts), blocks(out)
    for group in range(found.shape[1]):
        _draw_counts(stream, ranks, masses)
        for q in range(len(p)):
            found[q, group] = weighted_quantile(ordered, masses, like(masses, len(ranks)), p[q])


@kernel
def reweighted_quantiles(weights: Array, ordered: Array, ranks: Array, p: Plain, masses: Array, out: Array) -> None:
    """out [q] = the quantiles p [q] under row weights. masses is [n]."""
    total = like(out, 0.0)
    for i in range(len(masses)):
        masses[i] = like(masses, 0.0)
    for i in range(len(masses)):
        scatter_add(masses, offsets(to_integer(ranks[i]), masses), weights[i])
        total += weights[i]
    for q in range(len(p)):
        out[q] = weighted_quantile(ordered, masses, total, p[q])


@kernel
def redraw(stream: Array, column: Array, out: Array) -> None:
    """out [n] = draws with replacement from column [n]."""
    state, result = load(stream), blocks(out)
    for i in range(len(result)):
        row, _, state = _two_rows(state, len(column))
        result[i] = gather(column, offsets(row, column))
    store(stream, state)
    clear_padding(out)


@kernel
def normalise(weights: Array, logarithms: int) -> None:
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
def leave_out(starts: Plain, turn: Plain, weights: Array) -> None:
    """Weight 0 for the rows of unit turn[0], and 1 for the others."""
    for i in range(len(weights)):
        weights[i] = like(weights, not starts[turn[0]] <= i < starts[turn[0] + 1])


@kernel
def centre(columns: Array, centres: Array) -> None:
    for t in range(len(columns)):
        for i in range(columns.shape[1]):
            columns[t, i] -= centres[t]


@kernel
def jackknife(changes: Array, out: Array) -> None:
    """From changes [t, unit]: out [3, t] = the variance about their mean, that about the estimate, and BCa's acceleration."""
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
