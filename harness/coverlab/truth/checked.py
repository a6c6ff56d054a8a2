"""A computed truth, checked against large samples.

Quadrature is quick, and can be confidently wrong. So the real samplers and the real estimator are run on sixteen large
samples. If their estimates disagree with the truth, larger samples decide; and where the quadrature is wrong or too
rough, they give the truth themselves.
"""

import math
from dataclasses import replace

import numpy as np

from coverlab import limits
from coverlab.data.process import Process
from coverlab.estimators.estimator import Estimator
from coverlab.population.simple import nearest_fraction
from coverlab.truth.large_sample import SAMPLES, LargeSamples, doubles_a_row, large_samples, nanoseconds_a_row
from coverlab.truth.quadrature import rounding, without_theory
from coverlab.truth.theory import NOT_UNIQUE, Theory

# Of work: on the first samples; on larger ones where the estimator fails in those; and on settling a doubt.
_FIRST_NANOSECONDS, _RETRY_NANOSECONDS, _MOST_NANOSECONDS = 1.5e7, 1e8, 4e9
_MOST_FIRST_NANOSECONDS = 7e8
"""Where rows are so dear that four times the study's own would take longer than this, the first samples are smaller."""
_GROWTH = 12
_DISAGREE = "could not be found: quadrature and large samples disagree on it"
_NEGLIGIBLE = 0.05  # of a standard error: it moves a 95% coverage by 0.0003


def size_class(n: int) -> int:
    """The n that a truth is made accurate for. Scenarios in one class share it."""
    return 4 ** max(4, math.ceil(math.log(n, 4) - 1e-9))


@np.errstate(all="ignore")
def checked(theory: Theory, estimator: Estimator, process: Process, refine: bool) -> Theory:
    """Without `refine` only the first samples are drawn, and a truth that they contradict is NaN."""
    wanted = ~np.isnan(theory.truth)
    if not wanted.any():
        return theory
    n, ladder = size_class(process.n), _Ladder(estimator, process)
    while True:
        wrong, too_variable = _disagrees(theory, ladder.latest), _is_too_variable(theory, ladder.latest)
        failed = (_count(ladder.latest) <= SAMPLES / 2) & ladder.is_cheap_to_grow
        unseen = wanted & ((failed & np.logical_not(theory.at_infinity)) | theory.doubtful)
        if not (refine and (wrong | too_variable | unseen).any() and ladder.can_grow):
            break
        ladder.grow_to(_GROWTH * ladder.rows)
    standard_error = _spread(ladder.latest) / math.sqrt(n)

    # With an infinite variance, or with few clusters, the samples' mean is no better than the quadrature.
    rough = theory.error > _NEGLIGIBLE * np.maximum(standard_error, np.sqrt(theory.variance.min(1) / n))
    enough = min(ladder.most_rows, int(n / (SAMPLES * _NEGLIGIBLE**2)))
    if refine and rough.any() and ladder.latest.rows < enough:
        ladder.grow_to(enough)

    split = wanted & _has_several_limits(theory, ladder.earlier, ladder.latest)
    if split.any():
        theory = replace(theory, truth=np.where(split, np.nan, theory.truth), why_not=NOT_UNIQUE)
        wrong, rough = wrong & ~split, rough & ~split
    theory = _from_the_samples(theory, ladder, wrong, rough)
    return without_theory(_simplified(theory, standard_error), wrong | too_variable)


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
    mean, error = _mean(samples), _spread(samples) / np.sqrt(samples.rows * _count(samples))
    settled = (ladder.earlier is not samples) & _surrounds(ladder.earlier, mean, 0.0) & (_count(samples) == SAMPLES)
    replaced = wrong | (rough & settled & (error < theory.error))
    return replace(
        theory,
        truth=np.where(replaced, np.where(settled, mean, np.nan), theory.truth),
        error=np.where(replaced, error, theory.error),
        why_not=_DISAGREE if (wrong & ~settled).any() else theory.why_not,
    )


def checked_at_its_own_size(theory: Theory, estimator: Estimator, process: Process, unbiased: bool) -> Theory:
    """A larger sample would need more columns for its groups, so the check is on replicates of the study's own size.

    That takes an estimator which is `unbiased`, but for a fraction of its standard error.
    """
    count = int(np.clip(_RETRY_NANOSECONDS / (process.n * nanoseconds_a_row(estimator)), SAMPLES, 16 * SAMPLES))
    with np.errstate(all="ignore"):
        samples = large_samples(estimator, process, process.n, count)
        standard_error = _spread(samples) / math.sqrt(samples.rows)
        slack = (0.5 + 4.5 / math.sqrt(count)) * standard_error + 6 * theory.error + 1e-9 * (1 + abs(theory.truth))
        wrong = unbiased & (_count(samples) == count) & (abs(_mean(samples) - theory.truth) > slack)
    if wrong.any():
        theory = replace(theory, truth=np.where(wrong, np.nan, theory.truth), why_not=_DISAGREE)
    return _simplified(theory, standard_error)


def _count(samples: LargeSamples) -> np.ndarray:
    return np.isfinite(samples.estimates).sum(1)


def _mean(samples: LargeSamples) -> np.ndarray:
    return np.nansum(samples.estimates, axis=1) / _count(samples)


def _spread(samples: LargeSamples) -> np.ndarray:
    """The estimates' standard deviation, scaled to one row."""
    deviations = np.nan_to_num(samples.estimates - _mean(samples)[:, None])
    return np.hypot.reduce(deviations, axis=1) * np.sqrt(samples.rows / (_count(samples) - 1))


def _surrounds(samples: LargeSamples, values: np.ndarray, slack: np.ndarray | float) -> np.ndarray:
    lowest, highest = np.fmin.reduce(samples.estimates, axis=1), np.fmax.reduce(samples.estimates, axis=1)
    return (lowest - slack <= values) & (values <= highest + slack)


def _disagrees(theory: Theory, samples: LargeSamples) -> np.ndarray:
    """By a t test. The quadrature's own variance counts too, because it knows what is too rare for a sample to hold.

    Where it has none, as for a quantile, the estimates need only lie on both sides of the truth.
    """
    spread = np.maximum(_spread(samples), np.sqrt(theory.reached))
    bias = (30 * theory.size + 2 * spread) / samples.rows
    slack = 6 * theory.error + bias + 1e-9 * theory.size + 1e-13 * abs(theory.truth)
    far = abs(_mean(samples) - theory.truth) > slack + 4.5 * spread / np.sqrt(samples.rows * _count(samples))
    far &= np.logical_not(theory.at_infinity) | (_count(samples) == SAMPLES)  # fits that reach it have no estimate
    return far & (_count(samples) > SAMPLES / 2) & ((theory.reached > 0) | ~_surrounds(samples, theory.truth, slack))


def _is_too_variable(theory: Theory, samples: LargeSamples) -> np.ndarray:
    """Chance gives five times the variance once in a billion. Too small a one may only mean a rare event."""
    return _spread(samples) > np.sqrt(5 * theory.variance.max(1)) + 1e-6 * theory.size + 1e-9 * abs(theory.truth)


def _has_several_limits(theory: Theory, earlier: LargeSamples, samples: LargeSamples) -> np.ndarray:
    """The estimates lie far apart, and come no closer in larger samples: they fall on maxima of equal height."""
    no_closer = _spread(samples) > 0.7 * _spread(earlier) * math.sqrt(samples.rows / earlier.rows)
    return no_closer & (samples.rows > 4 * earlier.rows) & (_spread(samples) > 30 * np.sqrt(theory.variance.max(1)))


def is_simple(truth: float, error: float) -> bool:
    """Whether a truth with an error is exactly such a fraction, as only `_simplified` makes it."""
    return error > 0 and nearest_fraction(truth, error / 100) == truth


def _simplified(theory: Theory, standard_error: np.ndarray) -> Theory:
    """A truth of 0, 1/2 or 3/10 has to be exactly that, because a limit can be exactly that too.

    So a fraction is taken if it lies within the error, and is too simple to do so by chance. It must also lie so close
    that taking it cannot move a coverage in any other way.
    """
    truth, error = theory.truth.copy(), theory.error.copy()
    arithmetic = rounding(truth, theory.size)
    for t in np.flatnonzero(np.isfinite(truth)):
        within = arithmetic[t] + min(6 * error[t], 2 * _NEGLIGIBLE * np.nan_to_num(standard_error[t]))
        if within == 0:
            continue
        simple = nearest_fraction(truth[t], within)
        if abs(simple - truth[t]) <= within:
            error[t] = max(error[t], abs(simple - truth[t]) / 3) if error[t] else 0.0
            truth[t] = simple
    return replace(theory, truth=truth, error=error)
