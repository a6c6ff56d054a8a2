"""A truth and the large-sample theory around it, from the estimator fitted to weighted points of the population."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from coverlab.data.process import Process
from coverlab.estimators.estimates import Bread
from coverlab.estimators.estimator import Estimator
from coverlab.estimators.model import Model
from coverlab.estimators.statistics import Statistics
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import Node, walk
from coverlab.inference.asymptotics import Meat
from coverlab.population.existence import Tails, denominators, has_a_mean, has_finite_products
from coverlab.population.points import Partner, Points, without_overflow
from coverlab.population.scores import FAR_REACH, REACH, SAMPLED_REACH, Sources, is_clustered, mean_and_error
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
class _Attempt:
    points: Points
    weights: np.ndarray
    pairs: dict[Partner, np.ndarray]
    """The weights of a point with each kind of partner."""
    fitted: Linearisation
    _tails: dict[float, Tails] = field(default_factory=dict)

    def tails(self, reach: float) -> Tails:
        """Of the fit's estimating functions."""
        if reach not in self._tails:
            points = self.points
            self._tails[reach] = Tails(points.nodes, points.process.n, points.means, self.fitted.integrands, reach)
        return self._tails[reach]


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
        quadrature = up_to(REACH)
        theory, problem = quadrature.theory(refine)
        if quadrature.has_slow_tails:
            further, further_problem = up_to(FAR_REACH).theory(refine)
            if not further_problem and np.isnan(further.truth).sum() <= np.isnan(theory.truth).sum():
                theory, problem = further, further_problem
        if np.isnan(theory.truth).any():
            # exp(x) has no mean if x is a Student t, but that is through values which no study will ever draw.
            nearer, nearer_problem = up_to(SAMPLED_REACH).theory(refine)
            if np.isnan(nearer.truth).sum() < np.isnan(theory.truth).sum():
                theory, problem = nearer, nearer_problem
        if np.isnan(theory.truth).all() and (problem or theory.error.any()) and theory.why_not != NOT_UNIQUE:
            theory = up_to(_BODY).if_the_model_is_right()
    if problem and np.isnan(theory.truth).all():
        raise NoTruthError(problem)
    return theory


class _Quadrature:
    """Over normal scores up to `reach`."""

    def __init__(self, estimator: InPopulation, work: float, process: Process, reach: float) -> None:
        self.estimator, self.process, self.reach = estimator, process, reach
        self.nodes = estimator.nodes(clustered=True)
        sources = Sources.of(self.nodes)
        self.partners = [Partner.REPEAT] if sources.fixed and sources.draws else []
        if process.clusters and sources.draws and sources.fixed:
            self.partners += [Partner.NEIGHBOUR, Partner.STRANGER]
        elif any(map(is_clustered, sources.draws)):
            self.partners += [Partner.NEIGHBOUR]
        # The truth does not depend on how rows are tied together, so more of the response can be integrated out.
        self.marginal = estimator.nodes(clustered=False) if Partner.NEIGHBOUR in self.partners else self.nodes
        self.least_points = max(min(_VARIANCE_GOALS), 1 << (2 * len(self.nodes)).bit_length())
        self.points_for_theory = _POINTS_A_COLUMN * len(self.nodes) if sources.draws else 0
        self.most_points = min(_NUMBERS / max(len(self.nodes), len(sources.draws)), _WORK / work) / SCRAMBLINGS
        self.has_slow_tails = False
        """Set by `theory`: an integral exists, but a part that matters is beyond the reach."""

    def theory(self, refine: bool) -> tuple[Theory, str]:
        """With the cause, if the fit to the population failed."""
        if not refine and self.most_points < self.points_for_theory:
            raise NoTruthError("there are too many columns for the asymptotic measures")
        attempt, theory = self._for_variances(refine)
        has_theory = attempt.points.exact or attempt.points.size >= self.points_for_theory
        has_theory &= not any(node.op == "mean" for node in walk(self.nodes))
        if self.partners:
            attempt = self._attempt(self.marginal, attempt.points.size, [])
        if refine and not self._is_accurate(attempt, theory) and _has_a_truth(attempt, self.reach):
            attempt = self._refined(attempt, theory)
        if not (attempt.fitted.problem or attempt.points.exact):
            self.has_slow_tails = self.reach == REACH and _has_slow_tails(attempt)
        has_theory &= self.reach <= REACH or not self.partners  # a partner's scores do not go so far
        theory = _where_it_exists(theory, attempt, self.estimator, self.reach)
        theory = replace(theory, doubtful=_skirts_an_event(attempt.points))
        # Scramblings that differ by as much as single rows do have climbed different maxima.
        split = (theory.error > 0.2 * np.maximum(theory.size, np.sqrt(theory.reached))) & (theory.reached > 0)
        if (split & ~np.isnan(theory.truth)).any():
            theory = replace(theory, truth=np.where(split, np.nan, theory.truth), why_not=NOT_UNIQUE)
        theory = replace(theory, at_infinity=attempt.fitted.at_infinity)
        unknown = np.isnan(theory.truth) | theory.at_infinity | (not has_theory)
        return without_theory(theory, unknown), attempt.fitted.problem

    def if_the_model_is_right(self) -> Theory:
        """A model with the right mean has its truth on any part of the population, even where the tails overflow."""
        attempt = self._attempt(self.marginal, self.least_points, [])
        theory = _where_it_exists(_variances(attempt), attempt, self.estimator, SAMPLED_REACH)
        theory = replace(theory, truth=np.where(theory.error == 0, theory.truth, np.nan))
        return without_theory(theory, np.ones(len(theory.truth), bool))

    def _for_variances(self, refine: bool) -> tuple[_Attempt, Theory]:
        for turn, (size, goal) in enumerate(_VARIANCE_GOALS.items()):
            attempt = self._attempt(self.nodes, max(size, self.least_points), self.partners)
            theory = _variances(attempt)
            variance, error = mean_and_error(theory.variance)
            precise = not attempt.fitted.problem and not (error > goal * variance).any()
            settled = attempt.points.size >= self.points_for_theory and (precise or (turn > 0 and not refine))
            if attempt.points.exact or settled or 4 * attempt.points.size > self.most_points:
                break
        return attempt, theory

    def _refined(self, attempt: _Attempt, theory: Theory) -> _Attempt:
        for size in _SIZES:
            if attempt.points.size < size <= self.most_points and not self._is_accurate(attempt, theory):
                attempt = self._attempt(self.marginal, size, [])
        return attempt

    @staticmethod
    def _is_accurate(attempt: _Attempt, theory: Theory) -> bool:
        """Or as accurate as it can be made."""
        rough = (mean_and_error(attempt.fitted.values)[1] > _GOAL * theory.size) & (theory.size > 0)
        return attempt.points.exact or bool(attempt.fitted.problem) or not rough.any()

    def _attempt(self, nodes: list[Node], size: int, partners: list[Partner]) -> _Attempt:
        points = Points(self.process, nodes, size, partners=bool(partners), reach=self.reach)
        first = points.values(nodes)
        pairs = {partner: points.pairs(nodes, partner) for partner in partners}
        sets, weights = without_overflow([first, *(pair.values for pair in pairs.values())], points.weights)
        pair_weights = {partner: pair.weights * (weights > 0) for partner, pair in pairs.items()}
        return _Attempt(points, weights, pair_weights, self.estimator.linearise(sets, weights))


def without_theory(theory: Theory, targets: np.ndarray) -> Theory:
    """With no asymptotic measures for the targets that are marked."""
    variance = np.where(targets[:, None], np.nan, theory.variance)
    limits = {name: np.where(np.isnan(variance), np.nan, limit) for name, limit in theory.asymptotics.items()}
    return replace(theory, variance=variance, asymptotics=limits)


def rounding(truth: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The error that arithmetic alone may leave in a truth."""
    return 1e-14 * abs(truth) + 1e-12 * size


def _truth_of(attempt: _Attempt, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With its error, which is 0 where the scramblings agree to rounding."""
    truth, error = mean_and_error(attempt.fitted.values)
    truth[~np.isfinite(truth) | bool(attempt.fitted.problem)] = np.nan
    return truth, np.where(error <= rounding(truth, size) + 1e-12 * abs(truth), 0.0, error)


def _has_slow_tails(attempt: _Attempt) -> bool:
    slow = attempt.tails(REACH).slow
    return bool(slow.any() and (slow & attempt.tails(FAR_REACH).finite.table).any())


def _has_a_truth(attempt: _Attempt, reach: float) -> bool:
    """For some target, as far as a rough fit can tell."""
    finite = attempt.tails(reach).finite
    return bool((finite.score & finite.curvature).any())


def _where_it_exists(theory: Theory, attempt: _Attempt, estimator: InPopulation, reach: float) -> Theory:
    truth, error = _truth_of(attempt, theory.size)
    points = attempt.points
    if attempt.fitted.problem or points.exact:
        return replace(theory, truth=truth, error=error)
    finite = attempt.tails(reach).finite
    # Where every set of points gives the same answer the model is right, and infinite information only helps the fit.
    noise = finite.noise
    if not noise.all() and (integrated := estimator.integrated()):  # a standard deviation only bounds a mean size
        noise = noise | has_finite_products(*integrated, points.process.n, reach)
        if noise.all():  # `size` came from that standard deviation, and may be any large number
            theory = replace(theory, size=np.minimum(theory.size, abs(np.nan_to_num(truth))))
            truth, error = _truth_of(attempt, theory.size)
    information = finite.curvature
    if reach < REACH and not information.all():  # a finite integral may die away too slowly to show it nearer in
        information = information | attempt.tails(REACH).finite.curvature
    exists = np.where(error == 0, noise | ~information, noise & finite.score & finite.curvature)
    has_variance = np.broadcast_to(finite.spread & finite.curvature, len(truth)).copy()
    if denominators(points.nodes):  # a pole without a change of sign, as in 1 / (x^2 + z^2), shows as a few huge terms
        for t in range(len(truth)):
            mean, square = attempt.fitted.influence(t, Bread.OBSERVED)
            exists[t] &= error[t] <= _GOAL * theory.size[t] or has_a_mean(abs(mean[0]), attempt.weights)
            has_variance[t] &= has_a_mean(square[0], attempt.weights)
    return without_theory(replace(theory, truth=np.where(exists, truth, np.nan), error=error), ~has_variance)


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


class _Influence(NamedTuple):
    """A row's influence u on one target. Arrays are [point, scrambling], over any draws that were integrated out."""

    mean: np.ndarray
    square: np.ndarray
    of_partners: dict[Partner, np.ndarray]
    """The mean at each kind of partner."""

    @staticmethod
    def of(attempt: _Attempt, target: int, bread: Bread) -> "_Influence":
        means, squares = attempt.fitted.influence(target, bread)
        return _Influence(means[0], squares[0], dict(zip(attempt.pairs, means[1:], strict=True)))


def _variances(attempt: _Attempt) -> Theory:
    """The estimator's variance, and the limits of the sandwich estimators of it."""
    fitted, count = attempt.fitted, len(attempt.fitted.values)
    limits = {(meat, bread): np.empty((count, SCRAMBLINGS)) for meat in (Meat.ROWS, Meat.CLUSTERS) for bread in Bread}
    variance, size = np.empty((count, SCRAMBLINGS)), np.empty(count)
    for t in range(count):
        u = _Influence.of(attempt, t, Bread.OBSERVED)
        square, products = _mean_square(attempt, u), _cluster_products(attempt, u)
        variance[t] = _variance(attempt, u, square, products)
        size[t] = 1.5 * (attempt.weights * np.sqrt(np.sqrt(abs(u.square)))).sum(0).mean() ** 2
        for bread in (Bread.OBSERVED, Bread.EXPECTED):
            if bread is Bread.EXPECTED and fitted.two_breads:
                u = _Influence.of(attempt, t, bread)
                square, products = _mean_square(attempt, u), _cluster_products(attempt, u)
            limits[Meat.ROWS, bread][t] = square
            limits[Meat.CLUSTERS, bread][t] = square + products
    truth, error = mean_and_error(fitted.values)
    size, reached = np.nan_to_num(np.array([size, variance.mean(1)]), posinf=0).clip(0)
    theory = Theory(truth, error, variance, {**limits, **fitted.model_based}, size, reached)
    return without_theory(theory, np.full(count, not fitted.has_variance))


def _mean_square(attempt: _Attempt, u: _Influence) -> np.ndarray:
    """E u^2."""
    return (attempt.weights * u.square).sum(0)


def _cluster_products(attempt: _Attempt, u: _Influence) -> np.ndarray:
    """The sum of E u v, over the influences v of the other rows of a cluster."""
    if Partner.NEIGHBOUR not in attempt.pairs:
        return np.zeros(SCRAMBLINGS)
    weights = attempt.points.neighbours * attempt.pairs[Partner.NEIGHBOUR]
    return (weights * u.mean * u.of_partners[Partner.NEIGHBOUR]).sum(0)


def _variance(attempt: _Attempt, u: _Influence, square: np.ndarray, products: np.ndarray) -> np.ndarray:
    """The variance of u, plus its covariance with each other row of its cluster.

    Without fixed rows these are the mean `square` and the `products`. With them, the part of an influence that is the
    same in every replicate adds no variance. Differences between partners are free of it, so it never has to cancel.
    """
    pairs, variance, covariance = attempt.pairs, square, products
    if attempt.points.fixed:
        variance = (attempt.weights * np.maximum(u.square - u.mean * u.mean, 0)).sum(0)
    if Partner.REPEAT in pairs:
        variance = variance + (pairs[Partner.REPEAT] * (u.mean - u.of_partners[Partner.REPEAT]) ** 2).sum(0) / 2
    if Partner.STRANGER in pairs:
        difference = u.of_partners[Partner.NEIGHBOUR] - u.of_partners[Partner.STRANGER]
        covariance = (attempt.points.neighbours * pairs[Partner.STRANGER] * u.mean * difference).sum(0)
    return variance + covariance
