"""The running sums behind the measures.

Records are [FIELDS, cell, tile], with NaN for what is missing. Sums are kept for each `SPAN` of replicates, so that
their total does not depend on how a run is cut into chunks. d is an estimate less its cell's centre, v a squared
standard error, w a width.
"""

import math

from coverlab_kernels.intervals import ESTIMATE, LOWER, SE, STATUS, UPPER
from coverlab_kernels.jit import Array, Lanes, Plain, inline, kernel
from coverlab_kernels.lanes import any_lane, larger, like, smaller, where

SPAN = 1024
SINGLE = (
    *("estimates", "d", "d2", "d3", "d4"),
    *("errors", "v", "v2", "v_d", "v_d2", "d_if_v", "d2_if_v"),
    *("intervals", "below", "above", "rejects", "covers_centre", "w", "w2"),
)
PAIRED = ("pairs", "gains", "losses", "pw", "pw2", "rw", "rw2", "pw_rw", "gaps", "gap", "gap2", "overlap", "overlap2")
TOGETHER = ("bands", "band_covers")


@inline
def _one(mask: Lanes) -> Lanes:
    return where(mask, 1.0, 0.0)


@inline
def _covers(records: Array, cell: int, i: int, value: float) -> Lanes:
    return (records[LOWER, cell, i] <= value) & (value <= records[UPPER, cell, i])


@inline
def _add(sums: Array, terms: tuple[Lanes, ...]) -> None:
    for k in range(len(terms)):
        sums[k] += terms[k]


@kernel
def single(records: Array, truth: Plain, null: Plain, centre: Plain, per_span: int, out: Array) -> None:
    """out [span, cell, SINGLE]."""
    for cell in range(records.shape[1]):
        for i in range(records.shape[2]):
            estimate, se = records[ESTIMATE, cell, i], records[SE, cell, i]
            lower, upper = records[LOWER, cell, i], records[UPPER, cell, i]
            known, bounded = estimate == estimate, lower <= upper
            both = known & (se == se)
            d = where(known, estimate - centre[cell], 0.0)
            e, v, w = where(both, d, 0.0), where(both, se * se, 0.0), where(bounded, upper - lower, 0.0)
            sums = out[i // per_span, cell]
            _add(sums, (_one(known), d, d * d, d * d * d, (d * d) * (d * d)))
            _add(sums[5:], (_one(both), v, v * v, v * d, v * d * d, e, e * e))
            below, above = _one(upper < truth[cell]), _one(lower > truth[cell])
            rejects = _one((upper < null[cell]) | (lower > null[cell]))
            centred = _one(_covers(records, cell, i, centre[cell]))
            _add(sums[12:], (_one(bounded), below, above, rejects, centred, w, w * w))


@kernel
def statuses(records: Array, per_span: int, out: Array) -> None:
    """out [span, cell, status] counts those other than ok; the last takes in all higher ones."""
    for cell in range(records.shape[1]):
        for i in range(records.shape[2]):
            status = records[STATUS, cell, i]
            if any_lane(status > 0.0):
                for code in range(1, out.shape[2]):
                    out[i // per_span, cell, code] += _one(smaller(out.shape[2] - 1.0, status) == float(code))


@kernel
def paired(records: Array, truth: Plain, reference: Plain, per_span: int, out: Array) -> None:
    """out [span, cell, PAIRED], against the cell reference[cell] unless that is negative."""
    for cell in range(records.shape[1]):
        other = reference[cell]
        for i in range(records.shape[2] if other >= 0 else 0):
            lower, upper = records[LOWER, cell, i], records[UPPER, cell, i]
            low, high = records[LOWER, other, i], records[UPPER, other, i]
            both = (lower <= upper) & (low <= high)
            mine, theirs = _covers(records, cell, i, truth[cell]), _covers(records, other, i, truth[cell])
            w, r = where(both, upper - lower, 0.0), where(both, high - low, 0.0)
            scaled = (r > 0.0) & (r < math.inf)
            gap = where(scaled, (abs(lower - low) + abs(upper - high)) / (r + r), 0.0)
            shared = larger(0.0, smaller(upper, high) - larger(lower, low))
            overlap = where((lower == low) & (upper == high), 1.0, where(shared > 0.0, shared / (w + r - shared), 0.0))
            overlap = where(both & (overlap == overlap), overlap, 0.0)
            sums = out[i // per_span, cell]
            _add(sums, (_one(both), _one(both & mine & ~theirs), _one(both & theirs & ~mine)))
            _add(sums[3:], (w, w * w, r, r * r, w * r, _one(scaled), gap, gap * gap, overlap, overlap * overlap))


@kernel
def together(records: Array, truth: Plain, groups: Plain, per_span: int, out: Array) -> None:
    """out [span, cell, TOGETHER] at the first cell of each of groups [group, member]."""
    for group in range(len(groups)):
        for i in range(records.shape[2]):
            whole = covers = like(records, 0.0) == 0.0
            for cell in groups[group]:
                whole &= records[LOWER, cell, i] <= records[UPPER, cell, i]
                covers &= _covers(records, cell, i, truth[cell])
            _add(out[i // per_span, groups[group, 0]], (_one(whole), _one(covers)))


@kernel
def extras(records: Array, truth: Plain, per_span: int, out: Array) -> None:
    """out [span, cell, 4]: the count, sum and squares of the extra field, and its sum where the interval covers."""
    for cell in range(records.shape[1]):
        for i in range(records.shape[2]):
            known = (records[STATUS + 1, cell, i] >= 0.0) & (records[ESTIMATE, cell, i] == records[ESTIMATE, cell, i])
            x = where(known, records[STATUS + 1, cell, i], 0.0)
            _add(
                out[i // per_span, cell], (_one(known), x, x * x, where(_covers(records, cell, i, truth[cell]), x, 0.0))
            )


@kernel
def products(records: Array, pairs: Plain, per_span: int, out: Array) -> None:
    """out [span, cell, 4 k...] for the fields a, b = pairs [k]: how many have both, and the sums of a, b and a b."""
    for cell in range(records.shape[1]):
        for k in range(len(pairs)):
            for i in range(records.shape[2]):
                a, b = records[pairs[k, 0], cell, i], records[pairs[k, 1], cell, i]
                both = (a == a) & (b == b)
                a, b = where(both, a, 0.0), where(both, b, 0.0)
                _add(out[i // per_span, cell, 4 * k :], (_one(both), a, b, a * b))


@kernel
def histogram(values: Plain, cell: int, out: Plain) -> None:
    """out [span, cell, value] counts the whole numbers in values [replicate]."""
    for r in range(len(values)):
        if values[r] >= 0:
            out[r // SPAN, cell, int(values[r])] += 1
