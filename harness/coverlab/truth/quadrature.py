"""A truth and the large-sample theory around it, from the estimator fitted to weighted points of the population."""

from dataclasses import dataclass, replace

import numpy as np

from coverlab.experiment.process import Process
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import Node, walk
from coverlab.truth.estimand import Estimand, Linearisation, NoTruthError, Theory
from coverlab.truth.existence import denominators, finite_moments, has_a_mean
from coverlab.truth.points import Points, without_overflow
from coverlab.truth.scores import REACH, Sources, is_clustered, mean_and_error
from coverlab_kernels.tape import WIDTH

_SIZES = (2**12, 2**14, 2**16, 2**17)
_VARIANCE_GOALS = {2**9: 3e-4, 2**12: 1e-2, 2**14: 0.0}
"""Points, and the relative error at which they are enough. Variances need fewer digits than the truth does."""
_GOAL = 5e-5  # of one row's standard deviation: 0.0016 of a standard error at n = 1,000
_BUDGET = 2**23  # numbers in one table of points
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


def by_quadrature(estimand: Estimand, process: Process, refine: bool) -> Theory:
    """The truth is NaN for a target that has none; `NoTruthError` says that none has.

    Without `refine` it is only as accurate as the variances need.
    """
    nodes = estimand.population_nodes(clustered=True)
    sources = Sources.of(nodes)
    linked = process.clusters is not None and (bool(sources.fixed) or any(map(is_clustered, sources.draws)))
    twins = [_AGAIN] if sources.fixed and sources.draws else []
    if linked and sources.draws:
        twins += [_NEIGHBOUR, _STRANGER] if sources.fixed else [_NEIGHBOUR]
    most_points = _BUDGET // (WIDTH * max(len(nodes), len(sources.draws)))
    if not refine and most_points < _POINTS_A_COLUMN * len(nodes) and sources.draws:
        raise NoTruthError("there are too many columns for the asymptotic measures")
    least_points = 1 << (2 * len(nodes)).bit_length()
    with np.errstate(all="ignore"):
        for size, goal in _VARIANCE_GOALS.items():
            size = max(size, least_points)
            attempt = _attempt(estimand, process, nodes, size, twins)
            found = _variances(attempt)
            variance, error = mean_and_error(found.variance)
            enough = attempt.points.exact or attempt.points.size >= _POINTS_A_COLUMN * len(nodes)
            settled = not (attempt.fitted.problem or (error > goal * variance).any()) or (size > 2**9 and not refine)
            if attempt.points.exact or (enough and settled) or 4 * size > most_points:
                break
        # The truth does not depend on how rows are tied together, so more of the response can be integrated out.
        marginal = estimand.population_nodes(clustered=False) if linked else nodes
        if twins:
            attempt = _attempt(estimand, process, marginal, size, [])
        for finer in _SIZES if refine else ():
            accurate = not ((mean_and_error(attempt.fitted.values)[1] > _GOAL * found.size) & (found.size > 0)).any()
            if accurate or attempt.points.exact or attempt.fitted.problem or finer > most_points:
                break
            if finer > attempt.points.size:
                attempt = _attempt(estimand, process, marginal, finer, [])
        found = replace(_where_it_exists(found, attempt), doubtful=_skirts_an_event(attempt.points))
        if np.isnan(found.truth).all() and not attempt.points.exact and (attempt.fitted.problem or found.error.any()):
            found = _if_the_model_is_right(
                found, _attempt(estimand, process, marginal, max(2**9, least_points), [], _BODY)
            )
    if attempt.fitted.problem and np.isnan(found.truth).all():
        raise NoTruthError(attempt.fitted.problem)
    has_theory = ~np.isnan(found.truth) & (enough and not any(node.op == "mean" for node in walk(nodes)))
    return without_theory(found, ~has_theory)


def without_theory(found: Theory, targets: np.ndarray) -> Theory:
    """With no asymptotic measures for the targets that are marked."""
    variance = np.where(targets[:, None], np.nan, found.variance)
    limits = {name: np.where(np.isnan(variance), np.nan, limit) for name, limit in found.limits.items()}
    return replace(found, variance=variance, limits=limits)


def rounding(truth: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The error that arithmetic alone may leave in a truth."""
    return 1e-14 * abs(truth) + 1e-12 * size


def _truth_of(attempt: _Attempt, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With its error, which is 0 where the scramblings agree to rounding."""
    truth, error = mean_and_error(attempt.fitted.values)
    truth[~np.isfinite(truth) | bool(attempt.fitted.problem)] = np.nan
    return truth, np.where(error <= rounding(truth, size) + 1e-12 * abs(truth), 0.0, error)


def _where_it_exists(found: Theory, attempt: _Attempt) -> Theory:
    truth, error = _truth_of(attempt, found.size)
    points = attempt.points
    if attempt.fitted.problem or points.exact:
        return replace(found, truth=truth, error=error)
    finite = finite_moments(points.nodes, points.process.n, points.means, attempt.fitted.integrands)
    # Where every set of points gives the same answer the model is right, and infinite information only helps the fit.
    exists = np.where(error == 0, finite.noise | ~finite.curvature, finite.score & finite.curvature)
    has_variance = np.broadcast_to(finite.spread & finite.curvature, len(truth)).copy()
    if denominators(points.nodes):  # a pole without a change of sign, as in 1 / (x^2 + z^2), shows as a few huge terms
        for t in range(len(truth)):
            mean, square = attempt.fitted.influence(t, False)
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


def _if_the_model_is_right(found: Theory, attempt: _Attempt) -> Theory:
    """A model with the right mean has its truth on any part of the population, even where the tails overflow."""
    size = _variances(attempt).size
    truth, error = _truth_of(attempt, size)
    found = replace(found, truth=np.where(error == 0, truth, np.nan), error=error, size=size)
    return without_theory(found, np.ones(len(truth), bool))


def _attempt(
    estimand: Estimand, process: Process, nodes: list[Node], size: int, twins: list[_Twin], reach: float = REACH
) -> _Attempt:
    points = Points(process, nodes, size, twins=bool(twins), reach=reach)
    first, others = points.values(nodes), [points.twin(nodes, twin.same_row, twin.same_cluster) for twin in twins]
    sets, weights = without_overflow([first, *(values for values, _ in others)], points.weights)
    pairs = {twin: pair * (weights > 0) for twin, (_, pair) in zip(twins, others, strict=True)}
    return _Attempt(points, weights, pairs, estimand.linearise(sets, weights))


def _variances(attempt: _Attempt) -> Theory:
    """With u a row's influence, the variance is E u^2, plus its covariance with each other row of its cluster."""
    fitted, points, weights, pairs = attempt.fitted, attempt.points, attempt.weights, attempt.pairs
    clusters, count = points.process.clusters, len(fitted.values)
    neighbours = 0.0
    if clusters:
        sizes = np.diff(clusters.starts)[clusters.labels] - 1
        neighbours = sizes[points.rows, None] if points.fixed else sizes.mean()
    limits = {name: np.empty((count, WIDTH)) for name in ("sandwich", "hc", "cluster", "cluster_observed")}
    variance, size = np.empty((count, WIDTH)), np.empty(count)
    for t in range(count):
        for expected in (False, True) if fitted.two_breads else (False,):
            means, squares = fitted.influence(t, expected)
            mean, square, twin_mean = means[0], squares[0], dict(zip(pairs, means[1:], strict=True))
            own, shared = (weights * square).sum(0), np.zeros(WIDTH)
            if _NEIGHBOUR in pairs:
                shared = (neighbours * pairs[_NEIGHBOUR] * mean * twin_mean[_NEIGHBOUR]).sum(0)
            limits["hc"][t], limits["cluster"][t] = own, own + shared
            if expected:
                continue
            limits["sandwich"][t], limits["cluster_observed"][t] = own, own + shared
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
    found = Theory(truth, error, variance, limits | fitted.limits, size, reached)
    return without_theory(found, np.full(count, not fitted.has_variance))
