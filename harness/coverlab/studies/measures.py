"""The measures of a coverage study, from running sums.

Errors are by the delta method from the replicates' own moments, so nothing is assumed to be normal.
"""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace

import numpy as np

from coverlab.studies.plan import STATUS_SUMS
from coverlab_kernels.runtime.signature import Kernel
from coverlab_kernels.runtime.tape import WIDTH, Tape
from coverlab_kernels.statistics import confidence_sets, intervals, status, tally

Measure = tuple[np.ndarray, np.ndarray, np.ndarray]
"""value, mcse and used, each [cell]"""
EXTRA = len(intervals.FIELDS)
"""The field after the usual ones, where a plan has one."""
_FREE_OF_TRUTH = (*tally.MOMENTS, *tally.SETS, *tally.PAIRED, *tally.EXTRAS, "step")
_AT_A_TRUTH = (*tally.COVERING, *tally.PAIRED_COVERING, *tally.TOGETHER, *tally.IF_SELECTED)
_SHIFTS = (0, -1, 1)
"""The sums that depend on the truth are taken at it, and at so many of its errors from it."""
_STATUSES = len(_FREE_OF_TRUTH) + len(_SHIFTS) * len(_AT_A_TRUTH)
"""Where the counts of statuses start, after the other sums."""
SUM_NAMES = (*_FREE_OF_TRUTH, *(f"{name} at {shift}" for shift in _SHIFTS for name in _AT_A_TRUTH), *STATUS_SUMS)
_NARROW = (tally.SPAN / tally.HEAD) ** 0.5
"""The error of the head's mean estimate, over that of a span's."""

OF_ESTIMATES = ("truth", "mean", "bias", "empirical_se", "mse", "rmse")
OF_ERRORS = ("model_se", "se_ratio")
OF_INTERVALS = ("coverage", "miss_below", "miss_above", "width")
OF_TESTS = ("rejection", "bias_eliminated_coverage")
OF_UNBOUNDED = ("unbounded", "bounded_width")
"""Reported for a cell in which some set is unbounded."""
PAIRED = ("coverage_difference", "width_ratio", "endpoint_distance", "overlap")
USUAL = (*OF_ESTIMATES, *OF_ERRORS, *OF_INTERVALS, *OF_TESTS)


def whole_tiles(records: np.ndarray) -> np.ndarray:
    missing = -records.shape[2] % WIDTH
    return np.concatenate([records, np.full((*records.shape[:2], missing), np.nan)], axis=2) if missing else records


def running_sums(
    records: np.ndarray,
    truth: np.ndarray,
    null: np.ndarray,
    centres: np.ndarray,
    reference: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    truth_error: np.ndarray | None = None,
    slack: np.ndarray | None = None,
) -> np.ndarray:
    """[span, cell, sum] of records [field, cell, replicate].

    reference [cell] is the cell to pair with, and groups [group, member] are the cells that must cover together.
    slack [cell] is how far apart a limit and the truth may be and still tie, beyond the rounding that their sizes show.
    """
    tape, (fields, cells, count) = Tape(eager=True), records.shape
    tiles, per_span = tape.tiles(whole_tiles(records)), tally.SPAN // tape.width
    slack = np.zeros(cells) if slack is None else slack

    def summed(kernel: Kernel, size: int, **arguments: np.ndarray) -> np.ndarray:
        out = tape.values(-(-count // tally.SPAN), cells, size)
        tape.call(kernel, records=tiles, per_span=per_span, out=out, **arguments)
        return np.einsum("...l->...", np.asarray(out))

    moments = summed(tally.moments, len(tally.MOMENTS), centre=centres)
    step = _error_of_the_mean(*np.moveaxis(moments[..., :3], -1, 0))
    steps = np.stack([step, _NARROW * step], axis=-1)
    sets = summed(tally.sets, len(tally.SETS), null=null, centre=centres, slack=slack, steps=steps)
    sums = np.zeros((len(moments), cells, _STATUSES + len(status.NAMES)))

    def put(start: int, part: np.ndarray) -> None:
        sums[..., start : start + part.shape[-1]] = part

    put(0, moments)
    put(_FREE_OF_TRUTH.index(tally.SETS[0]), sets)
    put(_FREE_OF_TRUTH.index("step"), step[..., None] * sets[..., :1])
    put(_STATUSES, summed(tally.statuses, len(status.NAMES)))
    scorers: list[tuple[Kernel, tuple[str, ...], dict[str, np.ndarray]]] = [(tally.covering, tally.COVERING, {})]
    if reference is not None:
        paired = summed(tally.paired, len(tally.PAIRED), centre=centres, reference=reference)
        put(_FREE_OF_TRUTH.index(tally.PAIRED[0]), paired)
        scorers.append((tally.paired_covering, tally.PAIRED_COVERING, {"reference": reference}))
    if groups is not None:
        scorers.append((tally.together, tally.TOGETHER, {"groups": groups}))
    if fields > EXTRA:
        put(_FREE_OF_TRUTH.index(tally.EXTRAS[0]), summed(tally.extras, len(tally.EXTRAS)))
        scorers.append((tally.if_selected, tally.IF_SELECTED, {}))
    for kernel, names, more in scorers:
        at_truth = summed(kernel, len(names), truth=truth, centre=centres, slack=slack, **more)
        for k, shift in enumerate(_SHIFTS):
            part = at_truth
            if shift and truth_error is not None and truth_error.any():
                shifted = truth + shift * truth_error
                part = summed(kernel, len(names), truth=shifted, centre=centres, slack=slack, **more)
            put(len(_FREE_OF_TRUTH) + k * len(_AT_A_TRUTH) + _AT_A_TRUTH.index(names[0]), part)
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


def _error_of_the_mean(count: np.ndarray, total: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """0 where there are too few values to tell."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(average(total, squares, count)[1], posinf=0.0)


def covers(estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray, value: float) -> np.ndarray:
    """Which records hold the value, as the measures count them."""
    records = np.full((len(intervals.FIELDS), 1, len(estimate)), np.nan)
    records[[intervals.ESTIMATE, intervals.LOWER, intervals.UPPER], 0] = estimate, lower, upper
    tape = Tape(eager=True)
    tiles = tape.tiles(whole_tiles(records))
    held = tape.values(*tiles.shape[1:3])
    tape.call(confidence_sets.holding, tiles, float(value), held)
    return np.asarray(held).ravel()[: len(estimate)] == 1


def centres_of(records: np.ndarray) -> np.ndarray:
    """Each cell's mean estimate."""
    found = records[intervals.ESTIMATE].sum(1) / records.shape[2]
    for cell in np.flatnonzero(np.isnan(found)):
        known = (estimates := records[intervals.ESTIMATE, cell])[~np.isnan(estimates)]
        found[cell] = known.mean() if len(known) else 0.0
    return found


def status_counts(sums: np.ndarray) -> np.ndarray:
    return sums[:, _STATUSES:]


def share(count: np.ndarray, used: np.ndarray) -> Measure:
    value = count / used
    return value, np.sqrt(value * (1 - value) / used), used


def average(total: np.ndarray, squares: np.ndarray, used: np.ndarray) -> Measure:
    value = total / used
    return value, np.sqrt(np.maximum(squares / used - value * value, 0) / (used - 1)), used


def ratio(
    top: np.ndarray, bottom: np.ndarray, squares: tuple[np.ndarray, np.ndarray, np.ndarray], used: np.ndarray
) -> Measure:
    """Of two sums over the same replicates. `squares` sums top^2, top times bottom, and bottom^2."""
    value = top / bottom
    spread = np.maximum(squares[0] - 2 * value * squares[1] + value * value * squares[2], 0)
    return value, np.sqrt(spread * used / (used - 1)) / abs(bottom), used


def _root(measure: Measure) -> Measure:
    value = np.sqrt(measure[0])
    return value, np.where(measure[1] == 0, 0, measure[1] / (2 * value)), measure[2]


def measures(
    sums: np.ndarray, centres: np.ndarray, truth: np.ndarray, truth_error: np.ndarray, head_share: float = 1.0
) -> Mapping[str, Measure]:
    """Of sums [cell, sum]. The centres are the mean estimates of the first `head_share` of the replicates."""
    s = SimpleNamespace(**dict(zip(_FREE_OF_TRUTH, sums.T, strict=False)))
    blocks = np.split(sums.T[len(_FREE_OF_TRUTH) : _STATUSES], len(_SHIFTS))
    scores = [SimpleNamespace(**dict(zip(_AT_A_TRUTH, block, strict=True))) for block in blocks]

    def scored(formula: Callable[[SimpleNamespace], Measure]) -> Measure:
        """The error takes in the root mean square change from moving the truth by its own error."""
        (value, mcse, used), lower, higher = map(formula, scores)
        return value, np.sqrt(mcse**2 + ((lower[0] - value) ** 2 + (higher[0] - value) ** 2) / 2), used

    with np.errstate(all="ignore"):
        coverage = scored(lambda t: share(t.covers, s.intervals))
        bounded_width = average(s.w, s.w2, s.intervals - s.unbounded)
        return _of_estimates(s, centres, truth, truth_error) | {
            "coverage": coverage,
            "miss_below": scored(lambda t: share(t.below, s.intervals)),
            "miss_above": scored(lambda t: share(s.intervals - t.covers - t.below, s.intervals)),
            "width": (
                np.where(s.unbounded > 0, np.inf, bounded_width[0]),
                np.where(s.unbounded > 0, np.nan, bounded_width[1]),
                s.intervals,
            ),
            "unbounded": share(s.unbounded, s.intervals),
            "bounded_width": bounded_width,
            "rejection": share(s.rejects, s.intervals),
            "bias_eliminated_coverage": _coverage_of_the_mean(s, head_share),
            "coverage_difference": scored(lambda t: average(t.gains - t.losses, t.gains + t.losses, s.pairs)),
            "width_ratio": ratio(s.pw, s.rw, (s.pw2, s.pw_rw, s.rw2), s.pairs),
            "endpoint_distance": average(s.gap, s.gap2, s.gaps),
            "overlap": average(s.overlap, s.overlap2, s.pairs),
            "simultaneous_coverage": scored(lambda t: share(t.band_covers, t.bands)),
            "joint_coverage": coverage,
            "failed_resamples": average(s.extra, s.extra2, s.extras),
            "selected": average(s.extra, s.extra2, s.extras),
            "coverage_if_selected": scored(lambda t: share(t.selected_covers, t.selections)),
        }


def reported(names: Sequence[str], found: Mapping[str, Measure], cell: int) -> Sequence[str]:
    """The measures that a cell has rows for: those named, and what explains an infinite width."""
    return [*names, *OF_UNBOUNDED] if "width" in names and found["unbounded"][0][cell] > 0 else names


def _of_estimates(
    s: SimpleNamespace, centres: np.ndarray, truth: np.ndarray, truth_error: np.ndarray
) -> dict[str, Measure]:
    """r_k are the moments about the centre, and m_k those about the mean."""
    n, m = s.estimates, s.d / s.estimates
    r2, r3, r4 = s.d2 / n, s.d3 / n, s.d4 / n
    m2 = np.maximum(r2 - m * m, 0)
    m3 = r3 - m * (3 * r2 - 2 * m * m)
    m4 = r4 - m * (4 * r3 - m * (6 * r2 - 3 * m * m))
    bias, mean_error = centres - truth + m, np.sqrt(m2 / (n - 1))
    variance = m2 * n / (n - 1), np.sqrt(np.maximum(m4 - m2 * m2, 0) / (n - 1)), n
    squares = np.maximum(m4 - m2 * m2 + 4 * bias * (m3 + bias * m2), 0) / (n - 1) + (2 * bias * truth_error) ** 2
    mse, model = (m2 + bias * bias, np.sqrt(squares), n), average(s.v, s.v2, s.errors)
    # The covariance of the mean squared error with the variance, over the replicates that are in both.
    shared = s.v_d2 - 2 * m * s.v_d - model[0] * (s.d2_if_v - 2 * m * s.d_if_v)
    relative = (model[1] / model[0]) ** 2 + (variance[1] / variance[0]) ** 2
    relative -= 2 * shared / (s.v * (n - 1) * variance[0])
    se_ratio = np.sqrt(model[0] / variance[0])
    return {
        "truth": (truth, truth_error, n),
        "mean": (centres + m, mean_error, n),
        "bias": (bias, np.hypot(mean_error, truth_error), n),
        "empirical_se": _root(variance),
        "mse": mse,
        "rmse": _root(mse),
        "model_se": _root(model),
        "se_ratio": (se_ratio, se_ratio * np.sqrt(np.maximum(relative, 0)) / 2, s.errors),
    }


def _coverage_of_the_mean(s: SimpleNamespace, head_share: float) -> Measure:
    """The share p of sets that hold the centre c, which is itself a mean with an error e.

    With C(x) the share that hold x and shift = (C(c + e) - C(c - e)) / 2, the variance is
    p (1 - p) / used + shift^2 + 2 (shift / e) cov(holds, estimate) / estimates.
    e is not known while the sums are taken, so the shift is read off the line through those at a wide and a narrow
    step. That is right both where C has a slope and where discrete data make it jump.
    """
    value, binomial, used = share(s.covers_centre, s.intervals)
    error = _error_of_the_mean(s.estimates, s.d, s.d2) / np.sqrt(head_share)
    along = (error / (s.step / used) - _NARROW) / (1 - _NARROW)
    shift = (s.narrow + along * (s.wide - s.narrow)) / (2 * used)
    covariance = s.d_if_covers_centre / used - value * s.d / s.estimates
    from_centre = np.nan_to_num(shift**2 + 2 * shift / error * covariance / s.estimates, posinf=0.0)
    return value, np.sqrt(np.maximum(binomial**2 + from_centre, 0)), used
