"""The running sums of estimates and intervals: how the kernels take them, and what they are called in formulas."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coverlab.measures.monte_carlo import Measured, Pairs, Powers, Terms, error_of_the_mean
from coverlab.measures.sums import AtTheCentre, Hits, IntervalSums, PairedEstimates, WithErrors
from coverlab.studies.medians import Medians
from coverlab.studies.p_values import as_limits, has_p_value
from coverlab.studies.plan import STATUS_SUMS
from coverlab.studies.sample_truths import TRUTH, differences, offsets
from coverlab_kernels.runtime.processor import PROCESSOR
from coverlab_kernels.runtime.signature import Kernel
from coverlab_kernels.runtime.step import BackEnd
from coverlab_kernels.runtime.tape import WIDTH, Tape
from coverlab_kernels.statistics import confidence_sets, intervals, medians, tally

EXTRA = len(intervals.FIELDS)
"""The field after the usual ones, where a plan has one."""
USUAL_KERNELS = medians.ranked, medians.sift, tally.moments, tally.sets, tally.covering
"""Those that sum the records of any study of intervals."""
_CENTRE_ERRORS = ("own centre less truth", "reference centre less truth")
_PAIRED_HOLDING = ("accepts alone", "rejects alone")
_PAIRED = (*tally.PAIRED_MOMENTS, *_CENTRE_ERRORS, *tally.PAIRED_SETS, *_PAIRED_HOLDING)
_OF_SAMPLE_TRUTHS = ("sample truth", "sample truth * deviation", "sample truth^2")
OF_P_VALUES = ("tests without a set", "both test without sets")
"""What p-values add to "has set" and to "both have sets", for the rejections."""
_MEDIANS = tuple(f"median {term} {part}" for term in medians.RANKED for part in Measured._fields)
"""These are not sums. They are 0 in every span, and are added once, for the head."""
_AT_A_TRUTH = (*tally.COVERING, *tally.PAIRED_COVERING, *tally.TOGETHER, *tally.IF_SELECTED)
_SHIFTS = (0, -1, 1)
"""The sums that depend on the truth are taken at it, and at so many of its errors from it."""
SUM_NAMES = (
    *(*tally.MOMENTS, *tally.SETS, "near step", *_MEDIANS, *_PAIRED, *tally.EXTRAS, *_OF_SAMPLE_TRUTHS),
    *(f"{name} at {shift}" for shift in _SHIFTS for name in _AT_A_TRUTH),
    *OF_P_VALUES,
    *STATUS_SUMS,
)
IS_A_MEDIAN = np.isin(SUM_NAMES, _MEDIANS)
_POSITIONS = {name: k for k, name in enumerate(SUM_NAMES)}


class Standards(NamedTuple):
    """What each cell's records are held against. Arrays are [cell]."""

    truth: np.ndarray
    """NaN where there is none, and 0 where each replicate has its own."""
    truth_error: np.ndarray
    hypothesis: np.ndarray
    slack: np.ndarray
    """How far apart a limit and the truth may be and still tie, beyond the rounding that their sizes show."""
    reference: np.ndarray | None = None
    """The cell to pair with, or -1."""
    bands: np.ndarray | None = None
    """[band, member]: the cells that must cover together."""
    has_sample_truth: np.ndarray | None = None
    """Where each replicate has its own truth, in the records' field `TRUTH`."""
    sizes: np.ndarray | None = None
    """1 - level where the records may have p-values, and else NaN."""


def joined_standards(several: Sequence[Standards]) -> Standards:
    """For the cells of each in turn. They have as many cells as one another, and lack the same arrays."""
    size, joined = len(several[0].truth), {}
    for name, arrays in zip(Standards._fields, zip(*several, strict=True), strict=True):
        if arrays[0] is None:
            continue
        if name in ("reference", "bands"):  # positions of cells
            arrays = tuple(np.where(cells < 0, cells, cells + k * size) for k, cells in enumerate(arrays))
        joined[name] = np.concatenate(arrays)
    return Standards(**joined)


def whole_tiles(records: np.ndarray) -> np.ndarray:
    missing = -records.shape[2] % WIDTH
    return np.concatenate([records, np.full((*records.shape[:2], missing), np.nan)], axis=2) if missing else records


class _Spans:
    """Calls kernels on records [field, cell, replicate]."""

    def __init__(self, records: np.ndarray, back_end: BackEnd = PROCESSOR) -> None:
        self.records, self.tape = records, Tape(eager=True, back_end=back_end)
        self.tiles = self.tape.tiles(whole_tiles(records))
        self.shape = -(-records.shape[2] // tally.SPAN), records.shape[1]

    def summed(self, kernel: Kernel, count: int, **arguments: np.ndarray) -> np.ndarray:
        """[span, cell, count]."""
        by_lane = self.tape.values(*self.shape, count)
        self.tape.call(kernel, records=self.tiles, per_span=tally.SPAN // WIDTH, out=by_lane, **arguments)
        return np.einsum("...l->...", np.asarray(by_lane))


def kernels_can_sum(back_end: BackEnd, records: np.ndarray, standards: Standards) -> bool:
    """Whether they are summed as they stand. NumPy takes off sample truths, reads p-values and settles points' ties."""
    if standards.has_sample_truth is not None or standards.sizes is not None:
        return False
    return not _Spans(records, back_end).summed(tally.points, 1).any()


def running_sums(
    records: np.ndarray, centres: np.ndarray, head: int, standards: Standards, back_end: BackEnd = PROCESSOR
) -> np.ndarray:
    """[span, cell, SUM_NAMES] of records [field, cell, replicate]. The centres are means of `head` replicates.

    Another back end has the records' values to itself, so it serves only where `kernels_can_sum`.
    """
    spans = as_recorded = _Spans(records, back_end)
    if standards.has_sample_truth is not None:
        truths = offsets(records, standards.has_sample_truth)
        spans = _Spans(differences(records, standards.has_sample_truth))
        as_recorded = _Spans(np.where(np.isnan(truths), np.nan, records[:TRUTH]))  # for tests of the hypothesis
    sums = np.zeros((*spans.shape, len(SUM_NAMES)))
    rounding = {"centre": centres, "slack": standards.slack}

    def of(name: str) -> np.ndarray:
        return sums[..., _POSITIONS[name]]

    def put(first_name: str, part: np.ndarray) -> None:
        start = _POSITIONS[first_name]
        sums[..., start : start + part.shape[-1]] = part

    def add(kernel: Kernel, names: tuple[str, ...], **arguments: np.ndarray) -> None:
        put(names[0], spans.summed(kernel, len(names), **arguments))

    def add_at_each_truth(kernel: Kernel, names: tuple[str, ...], **arguments: np.ndarray) -> None:
        part = spans.summed(kernel, len(names), truth=standards.truth, **rounding, **arguments)
        for shift in _SHIFTS:
            if shift and standards.truth_error.any():
                moved = standards.truth + shift * standards.truth_error
                part = spans.summed(kernel, len(names), truth=moved, **rounding, **arguments)
            put(f"{names[0]} at {shift}", part)

    add(tally.moments, tally.MOMENTS, centre=centres)
    # Each span's own estimate of the centre's error.
    steps = error_of_the_mean(Terms(of("has deviation"), of("deviation"), of("deviation^2")))
    steps *= np.sqrt(np.minimum(tally.SPAN, records.shape[2] - tally.SPAN * np.arange(len(sums))) / head)[:, None]
    add(tally.sets, tally.SETS, hypothesis=standards.hypothesis, steps=steps, **rounding)
    of("near step")[:] = steps * of("has set")
    if back_end is not PROCESSOR or spans.records[intervals.STATUS].any():
        add(tally.statuses, STATUS_SUMS)
    add_at_each_truth(tally.covering, tally.COVERING)
    if (reference := standards.reference) is not None:
        add(tally.paired_moments, tally.PAIRED_MOMENTS, centre=centres, reference=reference)
        centre_errors = centres - standards.truth
        for name, errors in zip(_CENTRE_ERRORS, (centre_errors, centre_errors[reference]), strict=True):
            of(name)[:] = errors * of("has own deviation")
        add(tally.paired_sets, tally.PAIRED_SETS, centre=centres, reference=reference)
        add_at_each_truth(tally.paired_covering, tally.PAIRED_COVERING, reference=reference)
        tested = {"truth": standards.hypothesis, "reference": reference}
        put(_PAIRED_HOLDING[0], as_recorded.summed(tally.paired_covering, len(_PAIRED_HOLDING), **tested, **rounding))
    if standards.bands is not None:
        add_at_each_truth(tally.together, tally.TOGETHER, groups=standards.bands)
    if len(records) > EXTRA:
        add(tally.extras, tally.EXTRAS)
        add_at_each_truth(tally.if_selected, tally.IF_SELECTED)
    if standards.has_sample_truth is not None:
        put(_OF_SAMPLE_TRUTHS[0], _of_sample_truths(truths, records[intervals.ESTIMATE] - truths - centres[:, None]))
        accepting = as_recorded.summed(tally.covering, len(tally.COVERING), truth=standards.hypothesis, **rounding)
        of("rejects")[:] = of("has set") - accepting[..., 0]
    if standards.sizes is not None and has_p_value(records, standards.sizes).any():
        tests = _Spans(as_limits(as_recorded.records, standards.sizes, standards.hypothesis))
        of_tests = tests.summed(tally.sets, len(tally.SETS), hypothesis=standards.hypothesis, steps=steps, **rounding)
        of("rejects")[:] = of_tests[..., tally.SETS.index("rejects")]
        of("tests without a set")[:] = of_tests[..., tally.SETS.index("has set")] - of("has set")
        if reference is not None:
            of_pairs = tests.summed(tally.paired_sets, len(tally.PAIRED_SETS), centre=centres, reference=reference)
            of("both test without sets")[:] = of_pairs[..., 0] - of("both have sets")
            put(_PAIRED_HOLDING[0], tests.summed(tally.paired_covering, len(_PAIRED_HOLDING), **tested, **rounding))
    return sums


def _of_sample_truths(truths: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """[span, cell, _OF_SAMPLE_TRUTHS], over the replicates that have a deviation."""
    fields = np.array([np.where(np.isnan(deviations), np.nan, truths), deviations])
    # For each pair of fields the kernel gives their count, each one's sum, and the sum of their products.
    return _Spans(fields).summed(tally.products, 8, pairs=np.array([[0, 1], [0, 0]]))[..., [1, 3, 7]]


def ranked_values(records: np.ndarray, centres: np.ndarray, standards: Standards) -> np.ndarray:
    """[series, replicate], where each cell has a series for each of `RANKED`. A few NaN may follow the last."""
    if standards.has_sample_truth is not None:
        records = differences(records, standards.has_sample_truth)
    spans = _Spans(records)
    values = spans.tape.values(len(centres), len(medians.RANKED), spans.tiles.shape[2])
    spans.tape.call(medians.ranked, spans.tiles, standards.truth, centres, out=values)
    return np.asarray(values).reshape(len(centres) * len(medians.RANKED), -1)


def median_sums(of_ranked_values: Medians) -> np.ndarray:
    """[cell, SUM_NAMES], to be added to the head's sums."""
    by_cell = np.array(of_ranked_values.measured()).T.reshape(-1, len(_MEDIANS))
    sums = np.zeros((len(by_cell), len(SUM_NAMES)))
    sums[:, IS_A_MEDIAN] = by_cell
    return sums


def unused_sums(is_paired: bool, has_bands: bool, has_extra: bool, has_sample_truths: bool) -> set[str]:
    """Those of `SUM_NAMES` that `running_sums` leaves at 0."""
    unused: list[str] = []
    if not is_paired:
        unused += [*_PAIRED, *tally.PAIRED_COVERING]
    if not has_bands:
        unused += tally.TOGETHER
    if not has_extra:
        unused += [*tally.EXTRAS, *tally.IF_SELECTED]
    if not has_sample_truths:
        unused += _OF_SAMPLE_TRUTHS
    return {name for name in SUM_NAMES if name.partition(" at ")[0] in unused}


def named_sums(
    sums: np.ndarray, centres: np.ndarray, attempted: np.ndarray, standards: Standards, head_share: float = 1.0
) -> IntervalSums:
    """Of sums [cell, SUM_NAMES]. The centres are the mean estimates of the first `head_share` of the replicates."""
    by_name = sums.T

    def of(name: str) -> np.ndarray:
        return by_name[_POSITIONS[name]]

    def starting_at(name: str, count: int) -> np.ndarray:
        return by_name[_POSITIONS[name] : _POSITIONS[name] + count]

    def hits(shift: int) -> Hits:
        return Hits(*starting_at(f"{_AT_A_TRUTH[0]} at {shift}", len(_AT_A_TRUTH)))

    deviations = Powers(*starting_at("has deviation", 5))
    estimates, total, squares, _, fourth_powers = deviations
    sample_truths = None
    if standards.has_sample_truth is not None:
        truths, products, squared_truths = starting_at(_OF_SAMPLE_TRUTHS[0], 3)
        sample_truths = Pairs(estimates, total, truths, squares, products, squared_truths)
    return IntervalSums(
        attempted=attempted,
        truth=standards.truth,
        truth_error=standards.truth_error,
        has_sample_truth=standards.has_sample_truth,
        sample_truths=sample_truths,
        centre=centres,
        deviations=deviations,
        squared_deviations=Powers(estimates, squares, fourth_powers, of("deviation^6"), of("deviation^8")),
        model_variances=Powers(*starting_at("has variance", 5)),
        with_errors=WithErrors(*starting_at("variance * deviation", 4)),
        median_error=Measured(*starting_at("median error value", 3)),
        median_absolute_error=Measured(*starting_at("median absolute error value", 3)),
        sets=of("has set"),
        bounded_widths=Powers(*starting_at("has bounded width", 5)),
        median_width=Measured(*starting_at("median width value", 3)),
        tests=of("has set") + of("tests without a set"),
        rejections=of("rejects"),
        at_the_centre=AtTheCentre(*starting_at("holds centre", 5)),
        head_share=head_share,
        hits=hits(0),
        hits_if_moved=(hits(-1), hits(1)),
        paired_estimates=PairedEstimates(
            own=starting_at("has own deviation", 5),
            reference=starting_at("reference deviation", 4),
            products=starting_at("own * reference deviation", 4),
            centre_errors=starting_at(_CENTRE_ERRORS[0], 2),
        ),
        paired_widths=Pairs(
            used=of("both have sets"),
            first=of("own width"),
            second=of("reference width"),
            first_squares=of("own width^2"),
            products=of("own * reference width"),
            second_squares=of("reference width^2"),
        ),
        paired_tests=of("both have sets") + of("both test without sets"),
        rejecting_alone=of("rejects alone"),
        accepting_alone=of("accepts alone"),
        endpoint_distances=Terms(*starting_at("has endpoint distance", 3)),
        overlaps=Terms(of("both have sets"), of("overlap"), of("overlap^2")),
        extras=Terms(*starting_at("has extra", 3)),
    )


def status_counts(sums: np.ndarray) -> np.ndarray:
    """[cell, status]."""
    return sums[:, _POSITIONS[STATUS_SUMS[0]] : len(SUM_NAMES)]


def covers(estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray, value: float) -> np.ndarray:
    """Which records hold the value, as the measures count them."""
    records = np.full((len(intervals.FIELDS), 1, len(estimate)), np.nan)
    records[[intervals.ESTIMATE, intervals.LOWER, intervals.UPPER], 0] = estimate, lower, upper
    tape = Tape(eager=True)
    tiles = tape.tiles(whole_tiles(records))
    held = tape.values(*tiles.shape[1:3])
    tape.call(confidence_sets.holding, tiles, float(value), held)
    return np.asarray(held).ravel()[: len(estimate)] == 1
