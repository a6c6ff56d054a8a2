"""The running sums of estimates and intervals: how the kernels take them, and what they are called in formulas."""

from typing import NamedTuple

import numpy as np

from coverlab.measures.monte_carlo import Pairs, Terms, error_of_the_mean
from coverlab.measures.sums import AtTheCentre, Hits, IntervalSums, WithErrors
from coverlab.studies.plan import STATUS_SUMS
from coverlab_kernels.runtime.signature import Kernel
from coverlab_kernels.runtime.tape import WIDTH, Tape
from coverlab_kernels.statistics import confidence_sets, intervals, tally

EXTRA = len(intervals.FIELDS)
"""The field after the usual ones, where a plan has one."""
_FREE_OF_TRUTH = (*tally.MOMENTS, *tally.SETS, *tally.PAIRED, *tally.EXTRAS, "step")
_AT_A_TRUTH = (*tally.COVERING, *tally.PAIRED_COVERING, *tally.TOGETHER, *tally.IF_SELECTED)
_SHIFTS = (0, -1, 1)
"""The sums that depend on the truth are taken at it, and at so many of its errors from it."""
SUM_NAMES = (*_FREE_OF_TRUTH, *(f"{name} at {shift}" for shift in _SHIFTS for name in _AT_A_TRUTH), *STATUS_SUMS)
_POSITIONS = {name: k for k, name in enumerate(SUM_NAMES)}
_NARROW = (tally.SPAN / tally.HEAD) ** 0.5
"""The error of the head's mean estimate, over that of a span's."""


class Standards(NamedTuple):
    """What each cell's records are held against. Arrays are [cell]."""

    truth: np.ndarray
    truth_error: np.ndarray
    hypothesis: np.ndarray
    slack: np.ndarray
    """How far apart a limit and the truth may be and still tie, beyond the rounding that their sizes show."""
    reference: np.ndarray | None = None
    """The cell to pair with, or -1."""
    bands: np.ndarray | None = None
    """[band, member]: the cells that must cover together."""


def whole_tiles(records: np.ndarray) -> np.ndarray:
    missing = -records.shape[2] % WIDTH
    return np.concatenate([records, np.full((*records.shape[:2], missing), np.nan)], axis=2) if missing else records


def running_sums(records: np.ndarray, centres: np.ndarray, standards: Standards) -> np.ndarray:
    """[span, cell, SUM_NAMES] of records [field, cell, replicate]."""
    tape, (fields, cells, count) = Tape(eager=True), records.shape
    tiles, per_span, spans = tape.tiles(whole_tiles(records)), tally.SPAN // tape.width, -(-count // tally.SPAN)
    sums = np.zeros((spans, cells, len(SUM_NAMES)))

    def summed(kernel: Kernel, names: tuple[str, ...], **arguments: np.ndarray) -> np.ndarray:
        by_lane = tape.values(spans, cells, len(names))
        tape.call(kernel, records=tiles, per_span=per_span, out=by_lane, **arguments)
        return np.einsum("...l->...", np.asarray(by_lane))

    def put(first_name: str, part: np.ndarray) -> None:
        start = _POSITIONS[first_name]
        sums[..., start : start + part.shape[-1]] = part

    def add(kernel: Kernel, names: tuple[str, ...], **arguments: np.ndarray) -> None:
        put(names[0], summed(kernel, names, **arguments))

    def add_at_each_truth(kernel: Kernel, names: tuple[str, ...], **arguments: np.ndarray) -> None:
        arguments |= {"centre": centres, "slack": standards.slack}
        part = summed(kernel, names, truth=standards.truth, **arguments)
        for shift in _SHIFTS:
            if shift and standards.truth_error.any():
                part = summed(kernel, names, truth=standards.truth + shift * standards.truth_error, **arguments)
            put(f"{names[0]} at {shift}", part)

    add(tally.moments, tally.MOMENTS, centre=centres)
    wide_step = error_of_the_mean(Terms(*(sums[..., _POSITIONS[name]] for name in ("estimates", "d", "d2"))))
    steps = np.stack([wide_step, _NARROW * wide_step], axis=-1)
    add(tally.sets, tally.SETS, null=standards.hypothesis, centre=centres, slack=standards.slack, steps=steps)
    sums[..., _POSITIONS["step"]] = wide_step * sums[..., _POSITIONS["intervals"]]
    add(tally.statuses, STATUS_SUMS)
    add_at_each_truth(tally.covering, tally.COVERING)
    if standards.reference is not None:
        add(tally.paired, tally.PAIRED, centre=centres, reference=standards.reference)
        add_at_each_truth(tally.paired_covering, tally.PAIRED_COVERING, reference=standards.reference)
    if standards.bands is not None:
        add_at_each_truth(tally.together, tally.TOGETHER, groups=standards.bands)
    if fields > EXTRA:
        add(tally.extras, tally.EXTRAS)
        add_at_each_truth(tally.if_selected, tally.IF_SELECTED)
    return sums


def unused_sums(is_paired: bool, has_bands: bool, has_extra: bool) -> set[str]:
    """Those of `SUM_NAMES` that `running_sums` leaves at 0."""
    unused: list[str] = []
    if not is_paired:
        unused += [*tally.PAIRED, *tally.PAIRED_COVERING]
    if not has_bands:
        unused += tally.TOGETHER
    if not has_extra:
        unused += [*tally.EXTRAS, *tally.IF_SELECTED]
    return {name for name in SUM_NAMES if name.partition(" at ")[0] in unused}


def named_sums(
    sums: np.ndarray, centres: np.ndarray, truth: np.ndarray, truth_error: np.ndarray, head_share: float = 1.0
) -> IntervalSums:
    """Of sums [cell, SUM_NAMES]. The centres are the mean estimates of the first `head_share` of the replicates."""
    stored = dict(zip(SUM_NAMES, sums.T, strict=True))

    def hits(shift: int) -> Hits:
        return Hits(
            covering=stored[f"covers at {shift}"],
            below=stored[f"below at {shift}"],
            covering_alone=stored[f"gains at {shift}"],
            missing_alone=stored[f"losses at {shift}"],
            bands=stored[f"bands at {shift}"],
            covering_bands=stored[f"band_covers at {shift}"],
            selected=stored[f"selections at {shift}"],
            covering_if_selected=stored[f"selected_covers at {shift}"],
        )

    return IntervalSums(
        truth=truth,
        truth_error=truth_error,
        centre=centres,
        deviations=Terms(stored["estimates"], stored["d"], stored["d2"]),
        cubed_deviations=stored["d3"],
        fourth_powers=stored["d4"],
        model_variances=Terms(stored["errors"], stored["v"], stored["v2"]),
        with_errors=WithErrors(stored["d_if_v"], stored["d2_if_v"], stored["v_d"], stored["v_d2"]),
        sets=stored["intervals"],
        unbounded_sets=stored["unbounded"],
        bounded_widths=Terms(stored["intervals"] - stored["unbounded"], stored["w"], stored["w2"]),
        rejections=stored["rejects"],
        at_the_centre=AtTheCentre(
            holding=stored["covers_centre"],
            deviations_if_holding=stored["d_if_covers_centre"],
            wide_rise=stored["wide"],
            narrow_rise=stored["narrow"],
            wide_steps=stored["step"],
            narrow_over_wide=_NARROW,
            head_share=head_share,
        ),
        hits=hits(0),
        hits_if_moved=(hits(-1), hits(1)),
        paired_widths=Pairs(stored["pairs"], stored["pw"], stored["rw"], stored["pw2"], stored["pw_rw"], stored["rw2"]),
        endpoint_distances=Terms(stored["gaps"], stored["gap"], stored["gap2"]),
        overlaps=Terms(stored["pairs"], stored["overlap"], stored["overlap2"]),
        extras=Terms(stored["extras"], stored["extra"], stored["extra2"]),
    )


def status_counts(sums: np.ndarray) -> np.ndarray:
    """[cell, status]."""
    return sums[:, _POSITIONS[STATUS_SUMS[0]] :]


def covers(estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray, value: float) -> np.ndarray:
    """Which records hold the value, as the measures count them."""
    records = np.full((len(intervals.FIELDS), 1, len(estimate)), np.nan)
    records[[intervals.ESTIMATE, intervals.LOWER, intervals.UPPER], 0] = estimate, lower, upper
    tape = Tape(eager=True)
    tiles = tape.tiles(whole_tiles(records))
    held = tape.values(*tiles.shape[1:3])
    tape.call(confidence_sets.holding, tiles, float(value), held)
    return np.asarray(held).ravel()[: len(estimate)] == 1
