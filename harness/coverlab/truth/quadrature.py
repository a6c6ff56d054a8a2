"""A truth and the large-sample theory around it, from the estimator fitted to weighted points of the population."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from coverlab.data.process import Process
from coverlab.estimators.estimates import Bread
from coverlab.estimators.estimator import Estimator
from coverlab.estimators.model import Model
from coverlab.estimators.statistics import Statistics
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import Node, walk
from coverlab.inference.asymptotics import Meat
from coverlab.population.existence import Finite, denominators, finite_moments, has_a_mean, has_finite_products
from coverlab.population.points import Points, without_overflow
from coverlab.population.scores import REACH, SAMPLED_REACH, Sources, is_clustered, mean_and_error
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.truth.of_models import ModelInPopulation
from coverlab.truth.of_statistics import StatisticsInPopulation
from coverlab.truth.theory import NOT_UNIQUE, InPopulation, Linearisation, NoTruthError, Theory

_SIZES = (2**12, 2**14, 2**16, 2**17)
_VARIANCE_GOALS = {2**9: 3e-4, 2**12: 1e-2, 2**14: 0.0}
"""Points, and the relative error at which they are enough. Variances need fewer digits than the truth does."""
_GOAL = 5e-5  # of one row's standard deviation: 0.0016 of a standard error at n = 1,000
_NUMBERS = 2**23  # in one table of points
_WORK = 8e7  # points times the estimator's nanoseconds a row
_POINTS_A_COLUMN = 40  # with fewer, the inverse of the information is too large by more than its error shows
_BODY = 3.5  # standard deviations within which nothing ordinary overflows


@dataclass(frozen=True)
class _Twin:
    """A second row beside each point, with fresh draws of its own."""

    same_row: bool
    same_cluster: bool
    """It has the same cluster-level draws."""


_AGAIN, _NEIGHBOUR, _STRANGER = _Twin(True, False), _Twin(False, True), _Twin(False, False)


@dataclass(frozen=True)
class _Attempt:
    points: Points
    weights: np.ndarray
    pairs: dict[_Twin, np.ndarray]
    """The weights of a point with each kind of twin."""
    fitted: Linearisation


def in_population(estimator: Estimator, process: Process) -> InPopulation:
    match estimator:
        case Model():
            return ModelInPopulation(estimator)
        case Statistics():
            return StatisticsInPopulation(estimator, process)
    raise NoTruthError(f"there is no quadrature for {estimator.description}")


def by_quadrature(estimator: Estimator, process: Process, refine: bool) -> Theory:
    """The truth is NaN for a target that has none; `NoTruthError` says that none has.

    Without `refine` it is only as accurate as the variances need.
    """
    up_to = partial(_Quadrature, in_population(estimator, process), estimator.work, process)
    with np.errstate(all="ignore"):
        found, problem = up_to(REACH).theory(refine)
        if np.isnan(found.truth).any():
            # exp(x) has no mean if x is a Student t, but that is through values which no study will ever draw.
            nearer, still = up_to(SAMPLED_REACH).theory(refine)
            if np.isnan(nearer.truth).sum() < np.isnan(found.truth).sum():
                found, problem = nearer, still
        if np.isnan(found.truth).all() and (problem or found.error.any()) and found.why_not != NOT_UNIQUE:
            found = up_to(_BODY).if_the_model_is_right()
    if problem and np.isnan(found.truth).all():
        raise NoTruthError(problem)
    return found


class _Quadrature:
    """Over normal scores up to `reach`."""

    def __init__(self, estimator: InPopulation, work: float, process: Process, reach: float) -> None:
        self.estimator, self.process, self.reach = estimator, process, reach
        self.nodes = estimator.nodes(clustered=True)
        sources = Sources.of(self.nodes)
        self.twins = [_AGAIN] if sources.fixed and sources.draws else []
        if process.clusters and sources.draws and sources.fixed:
            self.twins += [_NEIGHBOUR, _STRANGER]
        elif any(map(is_clustered, sources.draws)):
            self.twins += [_NEIGHBOUR]
        # The truth does not depend on how rows are tied together, so more of the response can be integrated out.
        self.marginal = estimator.nodes(clustered=False) if _NEIGHBOUR in self.twins else self.nodes
        self.least_points = max(min(_VARIANCE_GOALS), 1 << (2 * len(self.nodes)).bit_length())
        self.points_for_theory = _POINTS_A_COLUMN * len(self.nodes) if sources.draws else 0
        self.most_points = min(_NUMBERS / max(len(self.nodes), len(sources.draws)), _WORK / work) / SCRAMBLINGS

    def theory(self, refine: bool) -> tuple[Theory, str]:
        """With the cause, if the fit to the population failed."""
        if not refine and self.most_points < self.points_for_theory:
            raise NoTruthError("there are too many columns for the asymptotic measures")
        attempt, found = self._for_variances(refine)
        has_theory = attempt.points.exact or attempt.points.size >= self.points_for_theory
        has_theory &= not any(node.op == "mean" for node in walk(self.nodes))
        if self.twins:
            attempt = self._attempt(self.marginal, attempt.points.size, [])
        if refine and not self._is_accurate(attempt, found) and _has_a_truth(attempt, self.reach):
            attempt = self._refined(attempt, found)
        found = replace(
            _where_it_exists(found, attempt, self.estimator, self.reach), doubtful=_skirts_an_event(attempt.points)
        )
        # Scramblings that differ by as much as single rows do have climbed different maxima.
        split = (found.error > 0.2 * np.maximum(found.size, np.sqrt(found.reached))) & (found.reached > 0)
        if (split & ~np.isnan(found.truth)).any():
            found = replace(found, truth=np.where(split, np.nan, found.truth), why_not=NOT_UNIQUE)
        found = replace(found, at_infinity=attempt.fitted.at_infinity)
        return without_theory(
            found, np.isnan(found.truth) | found.at_infinity | (not has_theory)
        ), attempt.fitted.problem

    def if_the_model_is_right(self) -> Theory:
        """A model with the right mean has its truth on any part of the population, even where the tails overflow."""
        attempt = self._attempt(self.marginal, self.least_points, [])
        found = _where_it_exists(_variances(attempt), attempt, self.estimator, SAMPLED_REACH)
        found = replace(found, truth=np.where(found.error == 0, found.truth, np.nan))
        return without_theory(found, np.ones(len(found.truth), bool))

    def _for_variances(self, refine: bool) -> tuple[_Attempt, Theory]:
        for turn, (size, goal) in enumerate(_VARIANCE_GOALS.items()):
            attempt = self._attempt(self.nodes, max(size, self.least_points), self.twins)
            found = _variances(attempt)
            variance, error = mean_and_error(found.variance)
            precise = not attempt.fitted.problem and not (error > goal * variance).any()
            settled = attempt.points.size >= self.points_for_theory and (precise or (turn > 0 and not refine))
            if attempt.points.exact or settled or 4 * attempt.points.size > self.most_points:
                break
        return attempt, found

    def _refined(self, attempt: _Attempt, found: Theory) -> _Attempt:
        for size in _SIZES:
            if attempt.points.size < size <= self.most_points and not self._is_accurate(attempt, found):
                attempt = self._attempt(self.marginal, size, [])
        return attempt

    @staticmethod
    def _is_accurate(attempt: _Attempt, found: Theory) -> bool:
        """Or as accurate as it can be made."""
        rough = (mean_and_error(attempt.fitted.values)[1] > _GOAL * found.size) & (found.size > 0)
        return attempt.points.exact or bool(attempt.fitted.problem) or not rough.any()

    def _attempt(self, nodes: list[Node], size: int, twins: list[_Twin]) -> _Attempt:
        points = Points(self.process, nodes, size, twins=bool(twins), reach=self.reach)
        first = points.values(nodes)
        others = [points.twin(nodes, twin.same_row, twin.same_cluster) for twin in twins]
        sets, weights = without_overflow([first, *(values for values, _ in others)], points.weights)
        pairs = {twin: pair * (weights > 0) for twin, (_, pair) in zip(twins, others, strict=True)}
        return _Attempt(points, weights, pairs, self.estimator.linearise(sets, weights))


def without_theory(found: Theory, targets: np.ndarray) -> Theory:
    """With no asymptotic measures for the targets that are marked."""
    variance = np.where(targets[:, None], np.nan, found.variance)
    limits = {name: np.where(np.isnan(variance), np.nan, limit) for name, limit in found.asymptotics.items()}
    return replace(found, variance=variance, asymptotics=limits)


def rounding(truth: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The error that arithmetic alone may leave in a truth."""
    return 1e-14 * abs(truth) + 1e-12 * size


def _truth_of(attempt: _Attempt, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With its error, which is 0 where the scramblings agree to rounding."""
    truth, error = mean_and_error(attempt.fitted.values)
    truth[~np.isfinite(truth) | bool(attempt.fitted.problem)] = np.nan
    return truth, np.where(error <= rounding(truth, size) + 1e-12 * abs(truth), 0.0, error)


def _finite_moments(attempt: _Attempt, reach: float) -> Finite:
    points = attempt.points
    return finite_moments(points.nodes, points.process.n, points.means, attempt.fitted.integrands, reach)


def _has_a_truth(attempt: _Attempt, reach: float) -> bool:
    """For some target, as far as a rough fit can tell."""
    finite = _finite_moments(attempt, reach)
    return bool((finite.score & finite.curvature).any())


def _where_it_exists(found: Theory, attempt: _Attempt, estimator: InPopulation, reach: float) -> Theory:
    truth, error = _truth_of(attempt, found.size)
    points = attempt.points
    if attempt.fitted.problem or points.exact:
        return replace(found, truth=truth, error=error)
    finite = _finite_moments(attempt, reach)
    # Where every set of points gives the same answer the model is right, and infinite information only helps the fit.
    noise = finite.noise
    if not noise.all() and (integrated := estimator.integrated()):  # a standard deviation only bounds a mean size
        noise = noise | has_finite_products(*integrated, points.process.n, reach)
        if noise.all():  # `size` came from that standard deviation, and may be any large number
            found = replace(found, size=np.minimum(found.size, abs(np.nan_to_num(truth))))
            truth, error = _truth_of(attempt, found.size)
    information = finite.curvature
    if reach < REACH and not information.all():  # a finite integral may die away too slowly to show it nearer in
        information = information | _finite_moments(attempt, REACH).curvature
    exists = np.where(error == 0, noise | ~information, noise & finite.score & finite.curvature)
    has_variance = np.broadcast_to(finite.spread & finite.curvature, len(truth)).copy()
    if denominators(points.nodes):  # a pole without a change of sign, as in 1 / (x^2 + z^2), shows as a few huge terms
        for t in range(len(truth)):
            mean, square = attempt.fitted.influence(t, Bread.OBSERVED)
            exists[t] &= error[t] <= _GOAL * found.size[t] or has_a_mean(abs(mean[0]), attempt.weights)
            has_variance[t] &= has_a_mean(square[0], attempt.weights)
    return without_theory(replace(found, truth=np.where(exists, truth, np.nan), error=error), ~has_variance)


def _skirts_an_event(points: Points) -> bool:
    """Whether some comparison of several draws never changes, though it comes close, as abs(x - z) < 1e-6 does."""
    comparisons = [node for node in walk(points.nodes) if node.op in ("less", "less_equal") and node.random]
    gaps = [node.args[1] - node.args[0] for node in comparisons if len(Sources.of([node]).draws) > 1]
    for gap, values in zip(gaps, points.values(gaps), strict=True):
        low, high = bounds(gap)
        one_sided = (values > 0).all() or (values < 0).all()
        if one_sided and low < 0 < high and abs(values).min() < 0.01 * np.median(abs(values)):
            return True
    return False


def _variances(attempt: _Attempt) -> Theory:
    """With u a row's influence, the variance is E u^2, plus its covariance with each other row of its cluster."""
    fitted, points, weights, pairs = attempt.fitted, attempt.points, attempt.weights, attempt.pairs
    clusters, count = points.process.clusters, len(fitted.values)
    neighbours = 0.0
    if clusters:
        sizes = np.diff(clusters.starts)[clusters.labels] - 1
        neighbours = sizes[points.rows, None] if points.fixed else sizes.mean()
    limits = {(meat, bread): np.empty((count, SCRAMBLINGS)) for meat in (Meat.ROWS, Meat.CLUSTERS) for bread in Bread}
    variance, size = np.empty((count, SCRAMBLINGS)), np.empty(count)
    for t in range(count):
        for bread in (Bread.OBSERVED, Bread.EXPECTED) if fitted.two_breads else (Bread.OBSERVED,):
            means, squares = fitted.influence(t, bread)
            mean, square, twin_mean = means[0], squares[0], dict(zip(pairs, means[1:], strict=True))
            own, shared = (weights * square).sum(0), np.zeros(SCRAMBLINGS)
            if _NEIGHBOUR in pairs:
                shared = (neighbours * pairs[_NEIGHBOUR] * mean * twin_mean[_NEIGHBOUR]).sum(0)
            limits[Meat.ROWS, Bread.EXPECTED][t], limits[Meat.CLUSTERS, Bread.EXPECTED][t] = own, own + shared
            if bread is Bread.EXPECTED:
                continue
            limits[Meat.ROWS, bread][t], limits[Meat.CLUSTERS, bread][t] = own, own + shared
            size[t] = 1.5 * (weights * np.sqrt(np.sqrt(abs(square)))).sum(0).mean() ** 2
            # With fixed rows, the part of an influence that is the same in every replicate adds no variance.
            # Differences between twins are free of that part, so it never has to cancel.
            if points.fixed:
                own = (weights * np.maximum(square - mean * mean, 0)).sum(0)
            if _AGAIN in pairs:
                own = own + (pairs[_AGAIN] * (mean - twin_mean[_AGAIN]) ** 2).sum(0) / 2
            if _STRANGER in pairs:
                shared = (neighbours * pairs[_STRANGER] * mean * (twin_mean[_NEIGHBOUR] - twin_mean[_STRANGER])).sum(0)
            variance[t] = own + shared
    truth, error = mean_and_error(fitted.values)
    size, reached = np.nan_to_num(np.array([size, variance.mean(1)]), posinf=0).clip(0)
    found = Theory(truth, error, variance, {**limits, **fitted.model_based}, size, reached)
    return without_theory(found, np.full(count, not fitted.has_variance))
