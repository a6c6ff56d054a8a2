"""Sorting and order statistics, each lane by itself."""

import math

from coverlab_kernels.jit import Array, Lanes, inline, kernel
from coverlab_kernels.lanes import floor, fma, larger, like, smaller, where
from coverlab_kernels.rows import pick

Eight = tuple[Lanes, ...]


def room(n: int) -> int:
    """The length of the column that n values are sorted in."""
    return max(8, 1 << (n - 1).bit_length())


@inline
def _order(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    return smaller(a, b), larger(b, a)


@inline
def _halves(v: Eight) -> Eight:
    (a, c), (b, d), (e, g), (f, h) = _order(v[0], v[2]), _order(v[1], v[3]), _order(v[4], v[6]), _order(v[5], v[7])
    return _order(a, b) + _order(c, d) + _order(e, f) + _order(g, h)


@inline
def _mirror(v: Eight) -> Eight:
    (a, h), (b, g), (c, f), (d, e) = _order(v[0], v[7]), _order(v[1], v[6]), _order(v[2], v[5]), _order(v[3], v[4])
    return _halves((a, b, c, d, e, f, g, h))


@inline
def _clean(v: Eight) -> Eight:
    (a, e), (b, f), (c, g), (d, h) = _order(v[0], v[4]), _order(v[1], v[5]), _order(v[2], v[6]), _order(v[3], v[7])
    return _halves((a, b, c, d, e, f, g, h))


@inline
def _sort_eight(v: Eight) -> Eight:
    a, b, c, d, e, f, g, h = _halves(v)
    return _mirror((a, *_order(b, c), d, e, *_order(f, g), h))


@inline
def _load(x: Array, i: int, j: int, h: int) -> Eight:
    return x[i], x[i + h], x[i + 2 * h], x[i + 3 * h], x[j], x[j + h], x[j + 2 * h], x[j + 3 * h]


@inline
def _store(x: Array, i: int, j: int, h: int, v: Eight) -> None:
    x[i], x[i + h], x[i + 2 * h], x[i + 3 * h], x[j], x[j + h], x[j + 2 * h], x[j + 3 * h] = v


@kernel
def fill(values: Array, out: Array) -> Lanes:
    """Copy values [n] to out [room(n)], with infinity for NaN and beyond them. Returns how many were not NaN."""
    count = like(out, 0.0)
    for i in range(len(values)):
        known = values[i] == values[i]
        out[i], count = where(known, values[i], math.inf), count + where(known, 1.0, 0.0)
    for i in range(len(values), len(out)):
        out[i] = like(out, math.inf)
    return count


@kernel
def sort(x: Array, n: int) -> None:
    """Sort a column made by `fill` from n values: a bitonic network, three stages to a pass in registers.

    Every comparison puts the smaller value first, so the infinities at the end never move and can be skipped.
    """
    for i in range(0, n, 8):
        _store(x, i, i + 4, 1, _sort_eight(_load(x, i, i + 4, 1)))
    size = 16
    while size <= len(x):
        for start in range(0, n - size // 2, size):
            h = size // 8
            for r in range(h):
                i, j = start + r, start + 5 * h - 1 - r
                _store(x, i, j, h, _mirror(_load(x, i, j, h)))
            while h > 1:
                h = max(1, h // 8)  # a stage that was already done changes nothing
                for first in range(start, min(n, start + size), 8 * h):
                    for i in range(first, first + h):
                        _store(x, i, i + 4 * h, h, _clean(_load(x, i, i + 4 * h, h)))
        size *= 2


@kernel
def sort_each(values: Array, out: Array, counts: Array, network: int) -> None:
    """`fill` and, with `network`, `sort` each of values [t, n]."""
    for t in range(len(values)):
        counts[t] = fill(values[t], out[t])
        if network:
            sort(out[t], values.shape[1])


@inline
def order_statistic(ordered: Array, count: Lanes, p: Lanes) -> Lanes:
    """The one at (count + 1) p, interpolated, and held between the first and the last."""
    last = larger(0.0, count - 1.0)
    position = smaller(larger(fma(count + 1.0, p, -1.0), 0.0), last)
    below = floor(position + 1e-9)
    share = position - below
    low, high = pick(ordered, below), pick(ordered, smaller(below + 1.0, last))
    return where((share < 1e-9) | (low == high), low, fma(share, high, (1.0 - share) * low)) + 0.0 * p


@kernel
def ranks(values: Array, ordered: Array, out: Array) -> None:
    """out [n] = how many of the ordered values lie below each of values [n]."""
    for i in range(len(values)):
        found, step = like(out, 0.0), len(ordered) // 2
        while step:
            found = where(pick(ordered, found + (step - 1.0)) < values[i], found + step, found)
            step //= 2
        out[i] = smaller(found, len(values) - 1.0)


@inline
def weighted_quantile(ordered: Array, masses: Array, total: Lanes, p: float) -> Lanes:
    """R's default quantile, of a sample that has ordered [i] masses [i] times.

    It is the mean of the sample's step function from (total - 1) p to one further, which any real weights define.
    """
    reached, found = -(total - 1.0) * p, like(masses, 0.0)
    before = like(masses, 0.0)
    for i in range(len(masses)):
        reached = reached + masses[i]
        share = smaller(larger(reached, 0.0), 1.0)
        found, before = fma(share - before, ordered[i], found), share
    return found
