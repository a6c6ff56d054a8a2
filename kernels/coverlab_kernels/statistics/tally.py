"""The running sums behind the measures.

Records are [FIELDS, cell, tile], with NaN for what is missing. Sums are kept for each `SPAN` of replicates, so that
their total does not depend on how a run is cut into chunks. A sum is named for its term. A deviation is an estimate
less its cell's centre, and a variance is a squared standard error. truth, hypothesis, centre and slack are [cell].
"""

import math
from typing import Annotated

import numpy as np

from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import any_lane, larger, like, smaller, where
from coverlab_kernels.simd.one_by_one import count_values
from coverlab_kernels.simd.types import In, InOut, Lanes, Plain, PlainOut
from coverlab_kernels.statistics.confidence_sets import ConfidenceSet, confidence_set, holds
from coverlab_kernels.statistics.intervals import ESTIMATE, FIELDS, LOWER, SE, STATUS, UPPER, Records

SPAN = 1024
HEAD = 65536
"""A study's centres are the mean estimates of its first so many replicates."""


def powers(term: str) -> tuple[str, ...]:
    """The names of how many replicates have a term, and of the sums of its first four powers."""
    return f"has {term}", term, f"{term}^2", f"{term}^3", f"{term}^4"


MOMENTS = (
    *powers("deviation"),
    *("deviation^6", "deviation^8"),
    *powers("variance"),
    *("variance * deviation", "variance * deviation^2", "deviation if variance", "deviation^2 if variance"),
)
SETS = (
    *powers("bounded width"),
    *("has set", "rejects", "holds centre", "deviation if holds centre", "near rise", "far rise"),
)
PAIRED_MOMENTS = (
    *powers("own deviation"),
    *powers("reference deviation")[1:],
    *("own * reference deviation", "own^2 * reference deviation"),
    *("own * reference deviation^2", "own^2 * reference deviation^2"),
)
PAIRED_SETS = (
    *("both have sets", "own width", "own width^2", "reference width", "reference width^2", "own * reference width"),
    *("has endpoint distance", "endpoint distance", "endpoint distance^2", "overlap", "overlap^2"),
)
EXTRAS = ("has extra", "extra", "extra^2")
# These depend on the truth.
COVERING = ("covers", "misses below")
PAIRED_COVERING = ("covers alone", "misses alone")
TOGETHER = ("has band", "band covers")
IF_SELECTED = ("is selected", "covers if selected")

ByCell = Annotated[Plain, "cell"]
RecordsWithExtra = Annotated[In, f">= {len(FIELDS) + 1}, cell, tile"]


@inline
def _one(mask: Lanes) -> Lanes:
    return where(mask, 1.0, 0.0)


@inline
def _add(sums: InOut, terms: tuple[Lanes, ...]) -> None:
    for k in range(len(terms)):
        sums[k] += terms[k]


@inline
def _deviation(records: In, cell: int, i: int, centre: float) -> Lanes:
    estimate = records[ESTIMATE, cell, i]
    return where(estimate == estimate, estimate - centre, 0.0)


@inline
def _powers(known: Lanes, term: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes]:
    """`term` is 0 where it is not known."""
    square = term * term
    return _one(known), term, square, square * term, square * square


@kernel
def moments(records: Records, centre: ByCell, per_span: int, out: Annotated[InOut, "span, cell", MOMENTS]) -> None:
    """out [span, cell, MOMENTS]."""
    for cell in range(records.shape[1]):
        for span in range(len(out)):
            sums = out[span, cell]
            for i in range(span * per_span, min((span + 1) * per_span, records.shape[2])):
                estimate, se = records[ESTIMATE, cell, i], records[SE, cell, i]
                has_estimate = estimate == estimate
                has_variance = has_estimate & (se == se)
                deviation, variance = _deviation(records, cell, i, centre[cell]), where(has_variance, se * se, 0.0)
                square, product = deviation * deviation, variance * deviation
                fourth_power, if_variance = square * square, where(has_variance, deviation, 0.0)
                _add(sums, _powers(has_estimate, deviation))
                _add(sums[5:], (fourth_power * square, fourth_power * fourth_power))
                _add(sums[7:], _powers(has_variance, variance))
                _add(sums[12:], (product, product * deviation, if_variance, if_variance * if_variance))


@inline
def _rise(limits: ConfidenceSet, centre: float, step: float, slack: float) -> Lanes:
    return _one(holds(limits, centre + step, slack)) - _one(holds(limits, centre - step, slack))


@kernel
def sets(
    records: Records,
    hypothesis: ByCell,
    centre: ByCell,
    slack: ByCell,
    steps: Annotated[Plain, "span, cell"],
    per_span: int,
    out: Annotated[InOut, "span, cell", SETS],
) -> None:
    """out [span, cell, SETS].

    The near rise is how many more sets hold centre + step than centre - step, and the far one is for twice the step.
    """
    for cell in range(records.shape[1]):
        middle, tested, rounding = centre[cell], hypothesis[cell], slack[cell]
        for span in range(len(out)):
            step, sums = steps[span, cell], out[span, cell]
            for i in range(span * per_span, min((span + 1) * per_span, records.shape[2])):
                limits = confidence_set(records, cell, i, middle)
                is_bounded = limits.known & (limits.width < math.inf)
                rejects = limits.known & ~holds(limits, tested, rounding)
                holds_centre = holds(limits, middle, rounding)
                if_holding = where(holds_centre, _deviation(records, cell, i, middle), 0.0)
                _add(sums, _powers(is_bounded, where(is_bounded, limits.width, 0.0)))
                _add(sums[5:], (_one(limits.known), _one(rejects), _one(holds_centre), if_holding))
                _add(sums[9:], (_rise(limits, middle, step, rounding), _rise(limits, middle, 2 * step, rounding)))


@kernel
def covering(
    records: Records,
    truth: ByCell,
    centre: ByCell,
    slack: ByCell,
    per_span: int,
    out: Annotated[InOut, "span, cell", COVERING],
) -> None:
    """out [span, cell, COVERING]. Two half-lines miss on the side of the one that holds the estimate."""
    for cell in range(records.shape[1]):
        for i in range(records.shape[2]):
            limits = confidence_set(records, cell, i, centre[cell])
            covers = holds(limits, truth[cell], slack[cell])
            below = where(limits.split, records[ESTIMATE, cell, i], limits.upper) < truth[cell]
            _add(out[i // per_span, cell], (_one(covers), _one(limits.known & ~covers & below)))


@kernel
def statuses(records: Records, per_span: int, out: Annotated[InOut, "span, cell, status"]) -> None:
    """out [span, cell, status] counts those other than ok; the last takes in all higher ones."""
    for cell in range(records.shape[1]):
        for i in range(records.shape[2]):
            status = records[STATUS, cell, i]
            if any_lane(status > 0.0):
                for code in range(1, out.shape[2]):
                    out[i // per_span, cell, code] += _one(smaller(out.shape[2] - 1.0, status) == float(code))


@kernel
def points(records: Records, per_span: int, out: Annotated[InOut, "span, cell, 1"]) -> None:
    """out [span, cell, 1] counts the sets whose limits are equal."""
    for cell in range(records.shape[1]):
        for i in range(records.shape[2]):
            out[i // per_span, cell, 0] += _one(records[LOWER, cell, i] == records[UPPER, cell, i])


@inline
def _distance(limit: Lanes, other: Lanes) -> Lanes:
    return where(limit == other, 0.0, abs(limit - other))  # equal limits may be infinite


@inline
def _overlap(mine: ConfidenceSet, theirs: ConfidenceSet) -> Lanes:
    """Intersection over union. For unbounded sets it is the limit within [-M, M], which only their tails decide."""
    shared = larger(0.0, smaller(mine.upper, theirs.upper) - larger(mine.lower, theirs.lower))
    union = mine.width + theirs.width - shared
    tolerance = larger(mine.tolerance, theirs.tolerance)
    same = _distance(mine.lower, theirs.lower) + _distance(mine.upper, theirs.upper) <= tolerance + tolerance
    bounded = where(same, 1.0, where(smaller(mine.width, theirs.width) > 0.0, shared / union, 0.0))
    my_left, their_left = mine.split | (mine.lower == -math.inf), theirs.split | (theirs.lower == -math.inf)
    my_right, their_right = mine.split | (mine.upper == math.inf), theirs.split | (theirs.upper == math.inf)
    tails = _one(my_left | their_left) + _one(my_right | their_right)
    return where(tails > 0.0, (_one(my_left & their_left) + _one(my_right & their_right)) / tails, bounded)


@kernel
def paired_moments(
    records: Records,
    centre: ByCell,
    reference: Annotated[Plain, "cell", np.int64],
    per_span: int,
    out: Annotated[InOut, "span, cell", PAIRED_MOMENTS],
) -> None:
    """out [span, cell, PAIRED_MOMENTS], against the cell reference[cell] unless that is negative."""
    for cell in range(records.shape[1]):
        other = reference[cell]
        for i in range(records.shape[2] if other >= 0 else 0):
            mine, theirs = records[ESTIMATE, cell, i] - centre[cell], records[ESTIMATE, other, i] - centre[other]
            both = (mine == mine) & (theirs == theirs)
            mine, theirs = where(both, mine, 0.0), where(both, theirs, 0.0)
            my_square, their_square = mine * mine, theirs * theirs
            sums = out[i // per_span, cell]
            _add(sums, _powers(both, mine))
            _add(sums[5:], _powers(both, theirs)[1:])
            _add(sums[9:], (mine * theirs, my_square * theirs, mine * their_square, my_square * their_square))


@kernel
def paired_sets(
    records: Records,
    centre: ByCell,
    reference: Annotated[Plain, "cell", np.int64],
    per_span: int,
    out: Annotated[InOut, "span, cell", PAIRED_SETS],
) -> None:
    """out [span, cell, PAIRED_SETS], likewise."""
    for cell in range(records.shape[1]):
        other = reference[cell]
        for i in range(records.shape[2] if other >= 0 else 0):
            mine = confidence_set(records, cell, i, centre[cell])
            theirs = confidence_set(records, other, i, centre[other])
            both = mine.known & theirs.known
            width, their_width = where(both, mine.width, 0.0), where(both, theirs.width, 0.0)
            has_distance = (their_width > 0.0) & (their_width < math.inf)
            apart = where(mine.split, math.inf, abs(mine.lower - theirs.lower) + abs(mine.upper - theirs.upper))
            distance = where(has_distance, apart / (their_width + their_width), 0.0)
            overlap = where(both, _overlap(mine, theirs), 0.0)
            sums = out[i // per_span, cell]
            _add(sums, (_one(both), width, width * width, their_width, their_width * their_width, width * their_width))
            _add(sums[6:], (_one(has_distance), distance, distance * distance, overlap, overlap * overlap))


@kernel
def paired_covering(
    records: Records,
    truth: ByCell,
    centre: ByCell,
    slack: ByCell,
    reference: Annotated[Plain, "cell", np.int64],
    per_span: int,
    out: Annotated[InOut, "span, cell", PAIRED_COVERING],
) -> None:
    """out [span, cell, PAIRED_COVERING]: where the cell alone covers, and where its reference alone does."""
    for cell in range(records.shape[1]):
        other = reference[cell]
        for i in range(records.shape[2] if other >= 0 else 0):
            mine = confidence_set(records, cell, i, centre[cell])
            theirs = confidence_set(records, other, i, centre[other])
            covers, rival = holds(mine, truth[cell], slack[cell]), holds(theirs, truth[other], slack[other])
            _add(out[i // per_span, cell], (_one(covers & theirs.known & ~rival), _one(rival & mine.known & ~covers)))


@kernel
def together(
    records: Records,
    truth: ByCell,
    centre: ByCell,
    slack: ByCell,
    groups: Annotated[Plain, "group, member", np.int64],
    per_span: int,
    out: Annotated[InOut, "span, cell", TOGETHER],
) -> None:
    """out [span, cell, TOGETHER] at the first cell of each of groups [group, member]."""
    for group in range(len(groups)):
        for i in range(records.shape[2]):
            whole = covers = like(records, 0.0) == 0.0
            for cell in groups[group]:
                limits = confidence_set(records, cell, i, centre[cell])
                whole &= limits.known
                covers &= holds(limits, truth[cell], slack[cell])
            _add(out[i // per_span, groups[group, 0]], (_one(whole), _one(covers)))


@kernel
def extras(records: RecordsWithExtra, per_span: int, out: Annotated[InOut, "span, cell", EXTRAS]) -> None:
    """out [span, cell, EXTRAS], of the field after the status."""
    for cell in range(records.shape[1]):
        for i in range(records.shape[2]):
            known = (records[STATUS + 1, cell, i] >= 0.0) & (records[ESTIMATE, cell, i] == records[ESTIMATE, cell, i])
            extra = where(known, records[STATUS + 1, cell, i], 0.0)
            _add(out[i // per_span, cell], (_one(known), extra, extra * extra))


@kernel
def if_selected(
    records: RecordsWithExtra,
    truth: ByCell,
    centre: ByCell,
    slack: ByCell,
    per_span: int,
    out: Annotated[InOut, "span, cell", IF_SELECTED],
) -> None:
    """out [span, cell, IF_SELECTED], where the field after the status is 1 for a target that was selected."""
    for cell in range(records.shape[1]):
        for i in range(records.shape[2]):
            limits = confidence_set(records, cell, i, centre[cell])
            selected = limits.known & (records[STATUS + 1, cell, i] == 1.0)
            _add(out[i // per_span, cell], (_one(selected), _one(selected & holds(limits, truth[cell], slack[cell]))))


@kernel
def products(
    records: Annotated[In, "field, cell, tile"],
    pairs: Annotated[Plain, "k, 2", np.int64],
    per_span: int,
    out: Annotated[InOut, "span, cell, >= 4 * k"],
) -> None:
    """out [span, cell, 4 k...] for the fields a, b = pairs [k]: how many have both, and the sums of a, b and a b."""
    for cell in range(records.shape[1]):
        for k in range(len(pairs)):
            for i in range(records.shape[2]):
                a, b = records[pairs[k, 0], cell, i], records[pairs[k, 1], cell, i]
                both = (a == a) & (b == b)
                a, b = where(both, a, 0.0), where(both, b, 0.0)
                _add(out[i // per_span, cell, 4 * k :], (_one(both), a, b, a * b))


@kernel
def histogram(values: Annotated[Plain, "replicate"], cell: int, out: Annotated[PlainOut, "span, cells, value"]) -> None:
    """out [span, cell, value] counts the whole numbers in values [replicate]."""
    for span in range(len(out)):
        count_values(values[span * SPAN : (span + 1) * SPAN], out[span, cell])
