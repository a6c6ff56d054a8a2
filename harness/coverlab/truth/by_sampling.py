"""The limit of an estimator that quadrature cannot reach: one with steps, a subset, weights, ranks, groups or lags.

The study's own samplers and estimator are run on samples of two sizes. There is a limit if the estimates draw
together from the one to the other, and do not drift. The streams are the same for every study.
"""

import math
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coverlab import limits
from coverlab.data.batch import Batch
from coverlab.data.process import Process
from coverlab.data.sample import Sample
from coverlab.estimators.estimates import Bread, Estimates
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.expressions.graph import Node, walk
from coverlab.expressions.program import number
from coverlab.inference.asymptotics import Meat
from coverlab.inference.standard_errors import FISHER
from coverlab.population.scores import with_error
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.truth.checked import simplified
from coverlab.truth.enlarging import Enlarging
from coverlab.truth.large_influences import LargeInfluences
from coverlab.truth.large_sample import LargeSamples
from coverlab.truth.theory import NoTruthError, Theory
from coverlab_kernels.runtime.tape import Tape, Tile

_SAMPLES, _SAMPLES_FOR_A_SPREAD = 64, 1024
_SMALL_ROWS, _LEAST_GROWTH = 512, 16
_NO_LIMIT = "could not be found: the estimates do not settle as the sample grows"


class _Effort(NamedTuple):
    """Of work on the large samples, in nanoseconds."""

    usual: float
    most: float
    times_n: int
    """The rows that they should have in all, as a multiple of the study's."""
    ample_rows: int
    """In one of them. A longer sample has less bias, and takes longer a row once it outgrows the cache."""


_FOR_THE_MEASURES = _Effort(3e7, 1e9, 0, 2**13)
_FOR_A_TRUTH = _Effort(5e8, 2e10, 400, 2**15)  # its error is then at most a twentieth of a standard error


class _Sizes(NamedTuple):
    small_rows: int
    small_count: int
    large_rows: int
    large_count: int


def by_sampling(estimator: Estimator, process: Process, refine: bool, fuses: bool) -> Theory:
    """`refine` is on where a truth rests on it. `fuses` is as for a `Sample`, and changes only the time."""
    enlarging = Enlarging(estimator, process)
    has_influences = Gives.INFLUENCES in estimator.gives
    rows_are_apart = not any(map(_ties_rows_together, walk([*estimator.variables, process.observed])))
    if process.observed.random and Gives.NO_TOTAL not in estimator.gives:
        rows_are_apart = False  # the influences take the number of rows as given
    if estimator.models_clusters:
        rows_are_apart = False  # the influences hold the variance components, which matter if the mean is wrong
    sizes = _sizes(
        estimator, process, enlarging, _FOR_A_TRUTH if refine else _FOR_THE_MEASURES, has_influences and rows_are_apart
    )
    small = _Sampler(*enlarging.to(sizes.small_rows), sizes.small_count, fuses, with_influences=False).samples
    sampler = _Sampler(*enlarging.to(sizes.large_rows), sizes.large_count, fuses, has_influences)
    large = sampler.samples
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):  # of a target that has no estimate
        theory, variance = _limits(small, large), _variance_of_estimates(small)
        if enlarging.has_corrections:
            at_the_limit = enlarging.to(sizes.large_rows, with_corrections=False)
            theory = _if_reached(theory, _Sampler(*at_the_limit, sizes.large_count, fuses, False).samples)
        if has_influences:
            fixed_rows = process.n if enlarging.has_fixed_rows else None
            found = LargeInfluences(sampler.influences, sampler.process, fixed_rows, enlarging.is_one_series)
            theory = replace(theory, asymptotics={**theory.asymptotics, **found.sandwiches, **sampler.model_based()})
            if estimator.models_clusters:  # nor do they show what refits give, which estimate the components again
                of_refits = {(Meat.CLUSTERS, Bread.OBSERVED): np.full_like(variance, np.nan)}
                theory = replace(theory, asymptotics={**theory.asymptotics, **of_refits})
            if enlarging.clusters_share_levels:  # a study's fit absorbs what its clusters share; one to repeats cannot
                of_clusters = {(Meat.CLUSTERS, bread): np.full_like(variance, np.nan) for bread in Bread}
                theory = replace(theory, asymptotics={**theory.asymptotics, **of_clusters})
            variance = found.variance if rows_are_apart else variance
        theory = replace(theory, variance=_if_like(variance, large))
        theory = _only_with_a_limit(theory)
        return simplified(theory, large.row_sd / math.sqrt(process.n)) if refine else theory


def _ties_rows_together(node: Node) -> bool:
    """A summary of random data that is itself data, or a crossed effect. The influences do not show them."""
    return node.op in ("mean", "summary", "per") and node.random and not node.estimated


def _sizes(
    estimator: Estimator, process: Process, enlarging: Enlarging, effort: _Effort, by_influences: bool
) -> _Sizes:
    """Unless the variance comes `by_influences`, it takes many of the small samples."""
    parts = walk(estimator.variables)
    draws = sum(node.op in ("draw", "noise", "lag", "recursion") for node in parts) * process.rows_drawn // process.n
    across = sum(map(_ties_rows_together, parts))
    cost, doubles = estimator.work + 2 * draws + 15 * across, 16 + draws + 4 * estimator.columns_held
    small_rows = max(_SMALL_ROWS, process.n if enlarging.has_a_design else min(process.n, 4 * _SMALL_ROWS))
    all_rows = max(effort.usual / cost, min(effort.times_n * process.n, effort.most / cost))
    rows = int(max(_LEAST_GROWTH * small_rows, min(all_rows / _SAMPLES, effort.ample_rows)))
    if _SAMPLES * rows * cost > effort.most or 8 * SCRAMBLINGS * rows * doubles > limits.REPLICATE_BYTES:
        raise NoTruthError("the samples that would show the estimator's limit are too large")
    for_a_spread = not by_influences and _SAMPLES_FOR_A_SPREAD * small_rows * cost <= effort.most
    return _Sizes(
        small_rows, _SAMPLES_FOR_A_SPREAD if for_a_spread else _SAMPLES, rows, max(_SAMPLES, int(all_rows / rows))
    )


class _Sampler:
    """Draws so many samples of a process, and can go on to the influences in a few of them."""

    def __init__(self, estimator: Estimator, process: Process, count: int, fuses: bool, with_influences: bool) -> None:
        self.process, self.rows, tape = process, process.n, Tape(SCRAMBLINGS)
        self._sample = Sample(process, tape, -(-count // tape.width), fuses)
        estimates = estimator.estimate(self._sample.frame)
        collected, of_estimates = self._sample.collect(estimates.values[None]), len(tape.steps)
        self._influences = _influences(estimates) if with_influences else {}
        self._model_based = _model_based(estimates) if with_influences else {}
        # The steps after the estimates' go on a tape of their own, since few of the samples need them.
        self._afterwards = tape.body()
        self._afterwards.steps, tape.steps = tape.steps[of_estimates:], tape.steps[:of_estimates]
        self._main = self._sample.finish()
        self._sample.play(self._main, batch := Batch(0, count))
        self.samples = LargeSamples(process.n, collected(batch)[0].copy())

    def influences(self, turn: int) -> dict[Bread, np.ndarray]:
        """[target, row, scrambling]. At turn 0 they are the last samples', which are still in their tiles."""
        if turn:
            self._sample.play(self._main, Batch((turn - 1) * SCRAMBLINGS, SCRAMBLINGS))
        self._afterwards.play()
        return {bread: np.asarray(columns) for bread, columns in self._influences.items()}

    def model_based(self) -> dict[tuple[Meat, Bread], np.ndarray]:
        """[target, scrambling], scaled to one row, in the samples whose influences were taken last."""
        return {
            kind: self.rows * np.asarray(one) * np.asarray(factor) for kind, (one, factor) in self._model_based.items()
        }


def _influences(estimates: Estimates) -> dict[Bread, Tile]:
    """The expected bread's only if they are not the observed one's."""
    directions = {bread: [part.directions for part in estimates.influences(bread)] for bread in Bread}
    are_the_same = all(a is b for a, b in zip(*directions.values(), strict=True))
    return {bread: estimates.influence_columns(bread) for bread in ([Bread.OBSERVED] if are_the_same else Bread)}


def _model_based(estimates: Estimates) -> dict[tuple[Meat, Bread], tuple[Tile, Tile]]:
    """Variances [t], and a factor [1] of them."""
    if not isinstance(estimates, ModelEstimates):
        return {}
    dispersion, one = number(estimates.tape, FISHER.dispersion(estimates.fit)), estimates.tape.constant([1.0])
    factors = {Meat.INFORMATION: dispersion, Meat.UNIT_INFORMATION: one}
    return {(meat, bread): (estimates.solved(bread).variances, factors[meat]) for meat in factors for bread in Bread}


def _limits(small: LargeSamples, large: LargeSamples) -> Theory:
    """Their errors allow for a bias that falls as slowly as one over the root of the rows."""
    growth, mean = large.rows / small.rows, large.mean
    drift = abs(np.nanmedian(small.estimates, axis=1) - mean)
    draw_together = large.range <= small.range / growth**0.25 + 1e-12 * abs(mean)
    stay = drift <= 4 * small.range + 0.01 * abs(mean)
    exist = (large.count >= 0.95 * large.estimates.shape[1]) & (small.count >= _SAMPLES / 4)
    bias = np.maximum(0, drift - small.range / np.sqrt(small.count)) / (math.sqrt(growth) - 1)
    error = np.hypot(large.error, bias)
    truth = np.where(draw_together & stay & exist, mean, np.nan)
    return replace(Theory.of_truths(truth, error, np.nan_to_num(large.row_sd)), why_not=_NO_LIMIT)


def _if_reached(theory: Theory, uncorrected: LargeSamples) -> Theory:
    """A function of n may still be far from its limit in the large samples, as a pretest of a small effect is."""
    gap = abs(uncorrected.mean - theory.truth)
    is_reached = gap <= 3 * np.hypot(theory.error, uncorrected.error) + 1e-5 * abs(theory.truth)
    return replace(theory, truth=np.where(is_reached, theory.truth, np.nan), error=np.hypot(theory.error, gap))


def _variance_of_estimates(small: LargeSamples) -> np.ndarray:
    """[target, scrambling]. NaN unless there are many estimates, and their deciles are about a normal's."""
    squares = small.rows * np.square(small.estimates - small.mean[:, None])
    is_normal = abs(np.log(small.range / (2.563 * small.row_sd / math.sqrt(small.rows)))) < 0.15
    usable = is_normal & (small.count >= 0.99 * _SAMPLES_FOR_A_SPREAD)
    return with_error(np.where(usable, small.row_sd**2, np.nan), np.nanstd(squares, axis=1) / np.sqrt(small.count))


def _if_like(variance: np.ndarray, large: LargeSamples) -> np.ndarray:
    """The variance, where the large samples' estimates do not contradict it."""
    allowed = 4.5 * np.sqrt(2 / large.count + 2 / _SAMPLES_FOR_A_SPREAD)
    return np.where(abs(np.log(variance.mean(1) / large.row_sd**2))[:, None] < allowed[:, None], variance, np.nan)


def _only_with_a_limit(theory: Theory) -> Theory:
    def kept(variances: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(theory.truth)[:, None], variances, np.nan)

    asymptotics = {kind: kept(limit) for kind, limit in theory.asymptotics.items()}
    return replace(theory, variance=kept(theory.variance), asymptotics=asymptotics)
