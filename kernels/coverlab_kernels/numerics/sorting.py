"""Sorting and order statistics, each lane by itself."""

import math
from typing import Annotated

from coverlab_kernels.simd.jit import inline, kernel, routine
from coverlab_kernels.simd.lanes import any_lane, floor, fma, larger, like, smaller, where
from coverlab_kernels.simd.rows import pick
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Scratch

Eight = tuple[Lanes, ...]
"""Values in registers. A *bitonic* run rises and then falls, or is a rotation of one that does."""
SHORTEST_TAIL = 16
"""`sort_tails` is no quicker for a shorter one."""
_SEARCHES = 64  # bisections that go step by step together, so that none waits for its own last read


def room(n: int) -> int:
    """The length of the column that n values are sorted in."""
    return max(8, 1 << (n - 1).bit_length())


@inline
def _order(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    return smaller(a, b), larger(b, a)


@inline
def _merge_fours(v: Eight) -> Eight:
    """Sort each half, if it is bitonic."""
    (a, c), (b, d), (e, g), (f, h) = _order(v[0], v[2]), _order(v[1], v[3]), _order(v[4], v[6]), _order(v[5], v[7])
    return _order(a, b) + _order(c, d) + _order(e, f) + _order(g, h)


@inline
def _merge_sorted_halves(v: Eight) -> Eight:
    """Sort eight values whose halves are sorted."""
    (a, h), (b, g), (c, f), (d, e) = _order(v[0], v[7]), _order(v[1], v[6]), _order(v[2], v[5]), _order(v[3], v[4])
    return _merge_fours((a, b, c, d, e, f, g, h))


@inline
def _merge_eight(v: Eight) -> Eight:
    """Sort eight values that are bitonic."""
    (a, e), (b, f), (c, g), (d, h) = _order(v[0], v[4]), _order(v[1], v[5]), _order(v[2], v[6]), _order(v[3], v[7])
    return _merge_fours((a, b, c, d, e, f, g, h))


@inline
def _sort_eight(v: Eight) -> Eight:
    a, b, c, d, e, f, g, h = _merge_fours(v)
    return _merge_sorted_halves((a, *_order(b, c), d, e, *_order(f, g), h))


@inline
def _least(u: Eight, v: Eight) -> Eight:
    first = smaller(u[0], v[0]), smaller(u[1], v[1]), smaller(u[2], v[2]), smaller(u[3], v[3])
    return (*first, smaller(u[4], v[4]), smaller(u[5], v[5]), smaller(u[6], v[6]), smaller(u[7], v[7]))


@inline
def _merge_sixteen(u: Eight, v: Eight) -> tuple[Eight, Eight]:
    """Sort sixteen values that are bitonic."""
    first = larger(v[0], u[0]), larger(v[1], u[1]), larger(v[2], u[2]), larger(v[3], u[3])
    greatest = (*first, larger(v[4], u[4]), larger(v[5], u[5]), larger(v[6], u[6]), larger(v[7], u[7]))
    return _merge_eight(_least(u, v)), _merge_eight(greatest)


@inline
def _negated(v: Eight) -> Eight:
    return -v[0], -v[1], -v[2], -v[3], -v[4], -v[5], -v[6], -v[7]


@inline
def _load(x: In, i: int, j: int, stride: int) -> Eight:
    """Four values from i on, and four from j on."""
    return (
        x[i],
        x[i + stride],
        x[i + 2 * stride],
        x[i + 3 * stride],
        x[j],
        x[j + stride],
        x[j + 2 * stride],
        x[j + 3 * stride],
    )


@inline
def _store(x: Out, i: int, j: int, stride: int, v: Eight) -> None:
    (
        x[i],
        x[i + stride],
        x[i + 2 * stride],
        x[i + 3 * stride],
        x[j],
        x[j + stride],
        x[j + 2 * stride],
        x[j + 3 * stride],
    ) = v


@routine
def fill(values: In, out: Out) -> Lanes:
    """Copy values [n] to out [room(n)], with infinity for NaN and beyond them. Returns how many were not NaN."""
    count = like(out, 0.0)
    for i in range(len(values)):
        known = values[i] == values[i]
        out[i], count = where(known, values[i], math.inf), count + where(known, 1.0, 0.0)
    for i in range(len(values), len(out)):
        out[i] = like(out, math.inf)
    return count


@inline
def _merge_runs(x: InOut, start: int, stop: int, run: int) -> None:
    """Sort each bitonic run of that length. A stage that was already done changes nothing."""
    while run > 1:
        stride = max(1, run // 8)
        for first in range(start, stop, 8 * stride):
            for i in range(first, first + stride):
                j = i + 4 * stride
                _store(x, i, j, stride, _merge_eight(_load(x, i, j, stride)))
        run = stride


@routine
def sort(x: InOut, n: int) -> None:
    """Sort a column made by `fill` from n values: a bitonic network, three stages to a pass in registers.

    Every comparison puts the smaller value first, so the infinities at the end never move and can be skipped.
    """
    for i in range(0, n, 8):
        _store(x, i, i + 4, 1, _sort_eight(_load(x, i, i + 4, 1)))
    run = 16
    while run <= len(x):
        for start in range(0, n - run // 2, run):
            stride = run // 8
            for r in range(stride):
                i, j = start + r, start + 5 * stride - 1 - r
                _store(x, i, j, stride, _merge_sorted_halves(_load(x, i, j, stride)))
            _merge_runs(x, start, min(n, start + run), stride)
        run *= 2


@kernel
def sort_each(
    values: Annotated[In, "t, n"], out: Annotated[Out, "t, room(n)"], counts: Annotated[Out, "t"], network: bool
) -> None:
    """`fill` each row of out from that of values. With `network`, `sort` it too; else that is left to the caller."""
    for t in range(len(values)):
        counts[t] = fill(values[t], out[t])
        if network:
            sort(out[t], values.shape[1])


@inline
def _keep_least(kept: InOut, u: Eight, v: Eight) -> None:
    """Keep, in order, the 16 smallest of kept [16] and of 16 values in falling order."""
    u, v = _merge_sixteen(_least(_load(kept, 0, 4, 1), u), _least(_load(kept, 8, 12, 1), v))
    _store(kept, 0, 4, 1, u)
    _store(kept, 8, 12, 1, v)


@inline
def _take_in_registers(part: In, low: InOut, high: InOut) -> bool:
    """A turn of `sort_tails` for 16 values, at twice the speed. It declines if one of them is missing."""
    u, v = _load(part, 0, 4, 1), _load(part, 8, 12, 1)
    total = u[0] + v[0]
    for i in range(1, 8):
        total += u[i] + v[i]
    if any_lane(total != total):
        return False
    u, v = _merge_sixteen(_sort_eight(u), _sort_eight(v)[::-1])
    _keep_least(low, v[::-1], u[::-1])
    _keep_least(high, _negated(u), _negated(v))
    return True


@kernel
def sort_tails(
    values: Annotated[In, "t, n"],
    lowest: Annotated[Out, "t, k"],
    highest: Annotated[Out, "t, k"],
    counts: Annotated[Out, "t"],
    batch: Annotated[Scratch, "k"],
) -> None:
    """The k smallest of each row of values in order, and the k smallest of their negatives. k is a power of two.

    Each batch of k is sorted and set against the k so far in reverse. The smaller of each pair make a bitonic run.
    """
    k = len(batch)
    for t in range(len(values)):
        low, high = lowest[t], highest[t]
        counts[t] = like(counts, 0.0)
        for i in range(k):
            low[i] = high[i] = like(counts, math.inf)
        for start in range(0, values.shape[1], k):
            part = values[t, start : start + k]
            if k == len(part) == SHORTEST_TAIL and _take_in_registers(part, low, high):
                counts[t] += k
                continue
            known = fill(part, batch)
            counts[t] += known
            sort(batch, k)
            for i in range(k):
                low[i] = smaller(low[i], batch[k - 1 - i])
            if any_lane(known < k):  # turn the missing values from the end to the start, out of the way of the highest
                for i in range(k):
                    batch[i] = where(known > i, batch[i], -math.inf)
                _merge_runs(batch, 0, k, k)
            for i in range(k):
                high[i] = smaller(high[i], -batch[i])
            _merge_runs(low, 0, k, k)
            _merge_runs(high, 0, k, k)


@inline
def order_statistic(ordered: In, count: Lanes, p: Lanes, from_top: bool) -> Lanes:
    """The one at (count + 1) p, interpolated, and held between the first and the last. It is NaN if p is."""
    last = larger(0.0, count - 1.0)
    position = smaller(larger(fma(count + 1.0, p, -1.0), 0.0), last)
    near = floor(position + 1e-9)
    share, far = position - near, smaller(near + 1.0, last)
    if from_top:
        near, far = last - near, last - far
    a, b = pick(ordered, near), pick(ordered, far)
    value = where((share < 1e-9) | (a == b), a, fma(share, b, (1.0 - share) * a))
    return where(p == p, value + 0.0, math.nan)  # adding 0 turns -0 into 0


@kernel
def ranks(values: Annotated[In, "n"], ordered: Annotated[In, "room(n)"], out: Annotated[Out, "n"]) -> None:
    """How many of the ordered values lie below each of the values, by bisection. NaN is above them all."""
    for first in range(0, len(values), _SEARCHES):
        wanted, below, step = values[first : first + _SEARCHES], out[first : first + _SEARCHES], len(ordered) // 2
        for i in range(len(below)):
            below[i] = like(out, 0.0)
        while step:
            for i in range(len(below)):
                below[i] = where(pick(ordered, below[i] + (step - 1.0)) >= wanted[i], below[i], below[i] + step)
            step //= 2
        for i in range(len(below)):
            below[i] = smaller(below[i], len(values) - 1.0)


@inline
def weighted_quantile(ordered: In, masses: In, total: Lanes, p: float) -> Lanes:
    """R's default quantile, of a sample that has ordered [i] masses [i] times.

    It is the mean of the sample's step function from (total - 1) p to one further, which any real weights define.
    """
    reached, quantile = -(total - 1.0) * p, like(masses, 0.0)
    last_share = like(masses, 0.0)
    for i in range(len(masses)):
        reached = reached + masses[i]
        share = smaller(larger(reached, 0.0), 1.0)
        quantile, last_share = fma(share - last_share, ordered[i], quantile), share
    return quantile
