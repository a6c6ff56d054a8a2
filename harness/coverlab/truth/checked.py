"""A computed truth, checked against large samples.

Quadrature is quick, and can be confidently wrong. So the real samplers and the real estimator are run on sixteen large
samples. If their estimates disagree with the truth, larger samples decide; and where the quadrature is wrong or too
rough, they give the truth themselves. A truth that depends on an event which neither route can measure is refused.
"""

import math
from dataclasses import replace

import numpy as np

from coverlab import limits
from coverlab.data.process import Process
from coverlab.estimators.estimator import Estimator
from coverlab.population.simple import nearest_fraction
from coverlab.truth.large_sample import SAMPLES, LargeSamples, doubles_a_row, large_samples, nanoseconds_a_row
from coverlab.truth.theory import NOT_UNIQUE, TOO_RARE, Theory, rounding

_FIRST_NANOSECONDS = 1.5e7
"""Of work on the first samples."""
_MOST_FIRST_NANOSECONDS = 7e8
"""Where rows are so dear that four times the study's own would take longer than this, the first samples are smaller."""
_RETRY_NANOSECONDS = 1e8
"""On larger ones, where the estimator fails in the first."""
_MOST_NANOSECONDS = 4e9
"""On settling a doubt."""
_GROWTH = 12
_UNNOTICED = 30
"""An event that turns up in more of the samples' rows than this shows in their test of a truth that lacks it."""
_DISAGREE = "could not be found: quadrature and large samples disagree on it"
_NEGLIGIBLE = 0.05  # of a standard error: it moves a 95% coverage by 0.0003


def size_class(n: int) -> int:
    """The n that a truth is made accurate for. Scenarios in one class share it."""
    return 4 ** max(4, math.ceil(math.log(n, 4) - 1e-9))


@np.errstate(all="ignore")
def checked(theory: Theory, estimator: Estimator, process: Process, refine: bool) -> Theory:
    """Without `refine` only the first samples are drawn, and a truth that they contradict is NaN."""
    has_truth = ~np.isnan(theory.truth)
    if not has_truth.any():
        return theory
    n, ladder = size_class(process.n), _Ladder(estimator, process)
    while True:
        wrong, too_variable = _disagrees(theory, ladder.latest), _is_too_variable(theory, ladder.latest)
        incomplete = has_truth & _may_lack_an_event(theory, ladder.latest, n)
        failed = has_truth & (ladder.latest.count <= SAMPLES / 2) & np.logical_not(theory.at_infinity)
        in_doubt = (wrong | too_variable | incomplete).any() or (failed.any() and ladder.is_cheap_to_grow)
        if not (refine and in_doubt and ladder.can_grow):
            break
        ladder.grow_to(_GROWTH * ladder.rows)
    standard_error = ladder.latest.row_sd / math.sqrt(n)

    # With an infinite variance, or with few clusters, the samples' mean is no better than the quadrature.
    rough = theory.error > _NEGLIGIBLE * np.maximum(standard_error, np.sqrt(theory.variance.min(1) / n))
    enough = min(ladder.most_rows, int(n / (SAMPLES * _NEGLIGIBLE**2)))
    if refine and rough.any() and ladder.latest.rows < enough:
        ladder.grow_to(enough)
    samples = ladder.latest

    # The samples can give a truth that lacks an event, if their own error covers what they may lack of it.
    likeliest = _UNNOTICED / samples.all_rows
    too_rare = incomplete & ~(theory.missed_by_truth.in_the_truth(likeliest) <= 6 * samples.error)
    split = has_truth & _has_several_limits(theory, ladder.earlier, samples) & ~incomplete
    wrong, rough = (wrong | incomplete) & ~(split | too_rare), rough & ~(split | too_rare)
    theory = _from_the_samples(theory, ladder, wrong, rough)
    theory = theory.without_truths(split, NOT_UNIQUE).without_truths(too_rare, TOO_RARE)
    variance_lacks = theory.missed_by_variance.in_the_variance(likeliest) > 0.05 * theory.variance.mean(1)
    return simplified(theory, standard_error).without_variances(wrong | too_rare | too_variable | variance_lacks)


class _Ladder:
    """Ever larger samples, as far as time and memory allow. It keeps the last two sizes."""

    def __init__(self, estimator: Estimator, process: Process) -> None:
        self._estimator, self._process = estimator, process
        self._cost = SAMPLES * nanoseconds_a_row(estimator)
        """Of one more row in each sample."""
        in_memory = limits.REPLICATE_BYTES / (32 * doubles_a_row(estimator))
        self.most_rows = int(min(in_memory, _MOST_NANOSECONDS / self._cost))
        n = size_class(process.n)
        ample = max(4 * n, 4096, min(64 * n, _FIRST_NANOSECONDS / self._cost))
        affordable = min(self.most_rows, _MOST_FIRST_NANOSECONDS / self._cost)
        self.rows = int(min(ample, max(affordable, n // 4)))
        """As asked for. The samples round it up to a multiple of the design."""
        self.latest = self.earlier = large_samples(estimator, process, self.rows, SAMPLES)

    @property
    def can_grow(self) -> bool:
        return 2 * self.rows <= self.most_rows

    @property
    def is_cheap_to_grow(self) -> bool:
        return _GROWTH * self.rows * self._cost <= _RETRY_NANOSECONDS

    def grow_to(self, rows: int) -> None:
        self.rows = min(self.most_rows, rows)
        self.earlier, self.latest = self.latest, large_samples(self._estimator, self._process, self.rows, SAMPLES)


def _from_the_samples(theory: Theory, ladder: _Ladder, wrong: np.ndarray, rough: np.ndarray) -> Theory:
    """Their mean replaces a wrong truth, and a rough one that it improves on, if two sizes of sample agree on it."""
    samples = ladder.latest
    settled = (ladder.earlier is not samples) & ladder.earlier.surround(samples.mean) & (samples.count == SAMPLES)
    replaced = settled & (wrong | (rough & (samples.error < theory.error)))
    truth, error = np.where(replaced, [samples.mean, samples.error], [theory.truth, theory.error])
    return replace(theory, truth=truth, error=error).without_truths(wrong & ~settled, _DISAGREE)


@np.errstate(all="ignore")
def checked_at_its_own_size(
    theory: Theory, estimator: Estimator, process: Process, testable: np.ndarray | bool, copies: int = 1
) -> Theory:
    """A larger sample would need more columns for its groups, so the check is on replicates with the study's own.

    The `testable` targets' bias is allowed half of their standard deviation. If the process has several `copies` of
    each of the study's rows, it is allowed what the groups' incidental parameters still cause as well.
    """
    count = int(np.clip(_RETRY_NANOSECONDS / (process.n * nanoseconds_a_row(estimator)), SAMPLES, 16 * SAMPLES))
    samples = large_samples(estimator, process, process.n, count)
    standard_error = samples.row_sd * math.sqrt(copies / samples.rows)
    bias, enough_fits = 0.5 * samples.row_sd / math.sqrt(samples.rows), samples.count == count
    if copies > 1:
        bias += 2 * (abs(theory.truth) + math.sqrt(estimator.size) * standard_error) / copies
        enough_fits = samples.count > count / 2  # a group may still be separated
    slack = bias + 4.5 * samples.error + 6 * theory.error + 1e-9 * (1 + abs(theory.truth))
    wrong = testable & enough_fits & (abs(samples.mean - theory.truth) > slack)
    return simplified(theory.without_truths(wrong, _DISAGREE), standard_error)


def _disagrees(theory: Theory, samples: LargeSamples) -> np.ndarray:
    """By a t test. The quadrature's own variance counts too, because it knows what is too rare for a sample to hold.

    Where it has none, as for a quantile, the estimates need only lie on both sides of the truth.
    """
    row_sd = np.maximum(samples.row_sd, np.sqrt(theory.truncated_variance))
    bias = (30 * theory.scale + 2 * row_sd) / samples.rows
    slack = 6 * theory.error + bias + 1e-9 * theory.scale + 1e-13 * abs(theory.truth)
    far = abs(samples.mean - theory.truth) > slack + 4.5 * row_sd / np.sqrt(samples.rows * samples.count)
    far &= np.logical_not(theory.at_infinity) | (samples.count == SAMPLES)  # fits that reach it have no estimate
    has_variance = theory.truncated_variance > 0
    return far & (samples.count > SAMPLES / 2) & (has_variance | ~samples.surround(theory.truth, slack))


def _is_too_variable(theory: Theory, samples: LargeSamples) -> np.ndarray:
    """Chance gives five times the variance once in a billion. Too small a one may only mean a rare event."""
    return samples.row_sd > np.sqrt(5 * theory.variance.max(1)) + 1e-6 * theory.scale + 1e-9 * abs(theory.truth)


def _may_lack_an_event(theory: Theory, samples: LargeSamples, n: int) -> np.ndarray:
    """Whether an event that the points missed, and that these samples might not show, could matter at n."""
    lacking = theory.missed_by_truth.in_the_truth(_UNNOTICED / samples.all_rows)
    return lacking > np.maximum(_NEGLIGIBLE * theory.scale / math.sqrt(n), theory.error)


def _has_several_limits(theory: Theory, earlier: LargeSamples, samples: LargeSamples) -> np.ndarray:
    """The estimates lie far apart, and come no closer in larger samples: they fall on maxima of equal height."""
    no_closer = samples.row_sd > 0.7 * earlier.row_sd * math.sqrt(samples.rows / earlier.rows)
    return no_closer & (samples.rows > 4 * earlier.rows) & (samples.row_sd > 30 * np.sqrt(theory.variance.max(1)))


def is_simple(truth: float, error: float) -> bool:
    """Whether a truth with an error is exactly such a fraction, as only `simplified` makes it."""
    return error > 0 and nearest_fraction(truth, error / 100) == truth


def simplified(theory: Theory, standard_error: np.ndarray) -> Theory:
    """A truth of 0, 1/2 or 3/10 has to be exactly that, because a limit can be exactly that too.

    So a fraction is taken if it lies within the error, and is too simple to do so by chance. It must also lie so close
    that taking it cannot move a coverage in any other way.
    """
    truth, error = theory.truth.copy(), theory.error.copy()
    arithmetic = rounding(truth, theory.scale)
    for t in np.flatnonzero(np.isfinite(truth)):
        within = arithmetic[t] + min(6 * error[t], 2 * _NEGLIGIBLE * np.nan_to_num(standard_error[t]))
        if within == 0:
            continue
        simple = nearest_fraction(truth[t], within)
        if abs(simple - truth[t]) <= within:
            error[t] = max(error[t], abs(simple - truth[t]) / 3) if error[t] else 0.0
            truth[t] = simple
    return replace(theory, truth=truth, error=error)
