"""The measures of a coverage study, from running sums.

Errors are by the delta method from the replicates' own moments, so nothing is assumed to be normal.
"""

from collections.abc import Mapping
from types import SimpleNamespace

import numpy as np

from coverlab_kernels import intervals, status, tally
from coverlab_kernels.tape import WIDTH, Tape

Measure = tuple[np.ndarray, np.ndarray, np.ndarray]
"""value, mcse and used, each [cell]"""
EXTRA = len(intervals.FIELDS)
"""The field after the usual ones, where a plan has one."""
_EXTRA_SUMS = ("extras", "extra", "extra2", "selected_covers")
_SUMS = (*tally.SINGLE, *tally.PAIRED, *tally.TOGETHER, *_EXTRA_SUMS)

OF_ESTIMATES = ("truth", "mean", "bias", "empirical_se", "mse", "rmse")
OF_ERRORS = ("model_se", "se_ratio")
OF_INTERVALS = ("coverage", "miss_below", "miss_above", "width")
OF_TESTS = ("rejection", "bias_eliminated_coverage")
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
) -> np.ndarray:
    """[span, cell, sum] of records [field, cell, replicate]."""
    tape, (fields, cells, count) = Tape(eager=True), records.shape
    tiles, per_span = tape.tiles(whole_tiles(records)), tally.SPAN // tape.width
    sums = tape.values(-(-count // tally.SPAN), cells, len(_SUMS) + len(status.NAMES))

    def part(first: str) -> np.ndarray:
        return sums[:, :, _SUMS.index(first) :]

    tape.call(tally.single, tiles, truth, null, centres, per_span, sums)
    tape.call(tally.statuses, tiles, per_span, sums[:, :, len(_SUMS) :])
    if reference is not None:
        tape.call(tally.paired, tiles, truth, reference, per_span, part(tally.PAIRED[0]))
    if groups is not None:
        tape.call(tally.together, tiles, truth, groups, per_span, part(tally.TOGETHER[0]))
    if fields > EXTRA:
        tape.call(tally.extras, tiles, truth, per_span, part(_EXTRA_SUMS[0]))
    return np.asarray(sums).sum(-1)


def centres_of(records: np.ndarray) -> np.ndarray:
    """Each cell's mean estimate."""
    found = records[intervals.ESTIMATE].sum(1) / records.shape[2]
    for cell in np.flatnonzero(np.isnan(found)):
        known = (estimates := records[intervals.ESTIMATE, cell])[~np.isnan(estimates)]
        found[cell] = known.mean() if len(known) else 0.0
    return found


def status_counts(sums: np.ndarray) -> np.ndarray:
    return sums[:, len(_SUMS) :]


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
    sums: np.ndarray, centres: np.ndarray, truth: np.ndarray, truth_error: np.ndarray
) -> Mapping[str, Measure]:
    s = SimpleNamespace(**dict(zip(_SUMS, sums.T, strict=False)))
    with np.errstate(all="ignore"):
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
        relative = (
            (model[1] / model[0]) ** 2 + (variance[1] / variance[0]) ** 2 - 2 * shared / (s.v * (n - 1) * variance[0])
        )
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
            "coverage": share(s.intervals - s.below - s.above, s.intervals),
            "miss_below": share(s.below, s.intervals),
            "miss_above": share(s.above, s.intervals),
            "width": average(s.w, s.w2, s.intervals),
            "rejection": share(s.rejects, s.intervals),
            "bias_eliminated_coverage": share(s.covers_centre, s.intervals),
            "coverage_difference": average(s.gains - s.losses, s.gains + s.losses, s.pairs),
            "width_ratio": ratio(s.pw, s.rw, (s.pw2, s.pw_rw, s.rw2), s.pairs),
            "endpoint_distance": average(s.gap, s.gap2, s.gaps),
            "overlap": average(s.overlap, s.overlap2, s.pairs),
            "simultaneous_coverage": share(s.band_covers, s.bands),
            "joint_coverage": share(s.intervals - s.below - s.above, s.intervals),
            "failed_resamples": average(s.extra, s.extra2, s.extras),
            "selected": average(s.extra, s.extra2, s.extras),
            "coverage_if_selected": share(s.selected_covers, s.extra),
        }
