"""The computed truth, and the large-sample theory around it, from any estimator that can be fitted to a population."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from coverlab.errors import InputError
from coverlab.experiment.process import Process
from coverlab.expressions.graph import Node, evaluate, walk
from coverlab.models.population import Points, mean_and_error
from coverlab_kernels.tape import WIDTH

_SIZES = (2**12, 2**14, 2**16, 2**17)
_THEORY_SIZES = (2**9, 2**12)  # variances need fewer digits than the truth does
_GOAL = 5e-5  # of one row's standard deviation: 0.0016 of a standard error at n = 1,000
_BUDGET = 2**23  # numbers in one table of points


@dataclass
class Theory:
    """Arrays [target]. Variances are n times the estimator's; NaN where they do not exist."""

    truth: np.ndarray
    error: np.ndarray
    variance: np.ndarray
    """[target, scrambling], like each of `limits`."""
    limits: dict[str, np.ndarray] = field(default_factory=dict)
    """What each kind of estimated variance tends to."""


@dataclass(frozen=True)
class Linearisation:
    """An estimator fitted to sets of points, of which the first has all the weight."""

    values: np.ndarray
    """[target, scrambling]."""
    influence: Callable[[int, bool], tuple[np.ndarray, np.ndarray]]
    """For a target and a bread (expected or not): the influence's conditional mean and mean square [set, point,
    scrambling].
    """
    limits: dict[str, np.ndarray] = field(default_factory=dict)
    two_breads: bool = False
    problem: str = ""


class Estimand(Protocol):
    @property
    def labels(self) -> tuple[str, ...]: ...

    @property
    def nodes(self) -> tuple[Node, ...]: ...

    def with_nodes(self, nodes: tuple[Node, ...]) -> "Estimand": ...

    def population_nodes(self, clustered: bool) -> list[Node]: ...

    def linearise(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> Linearisation: ...


class NoTruthError(InputError):
    pass


def theory(estimand: Estimand, process: Process) -> Theory:
    """Refine the points until the truth is accurate.

    It is NaN for a target that has none; `NoTruthError` says that none has.
    """
    nodes = estimand.population_nodes(clustered=True)
    parts = walk(nodes, lambda node: not node.random)
    fixed = any(node.per_row and not node.random for node in parts)
    linked = process.clusters is not None and (fixed or any(n.op == "draw" and n.value.clustered for n in parts))
    # Each twin says whether it is the same fixed row, and whether it has the same cluster's draws.
    twins = [(True, False)] * fixed + [(False, True)] * linked + [(False, False)] * (fixed and linked)
    with np.errstate(all="ignore"):
        for size in _THEORY_SIZES:
            attempt = _attempt(estimand, process, nodes, size, twins)
            found, scale = _variances(attempt)
            variance, error = mean_and_error(found.variance)
            if attempt.points.exact or (not attempt.fitted.problem and (error <= 3e-4 * variance).all()):
                break
        regular = all(spread_out(attempt.weights * column**2, attempt.points) for column in attempt.values[2:])
        # The truth does not depend on how rows are tied together, so more of the response can be integrated out.
        marginal = estimand.population_nodes(clustered=False) if linked else nodes
        for finer in [size] * (marginal != nodes) + [finer for finer in _SIZES if finer > size]:
            accurate = not (mean_and_error(attempt.fitted.values)[1] > _GOAL * scale).any() and finer > size
            if accurate or attempt.points.exact or attempt.fitted.problem or finer * WIDTH * len(nodes) > _BUDGET:
                break
            attempt = _attempt(estimand, process, marginal, finer, [])
        truth, error = mean_and_error(attempt.fitted.values)
        if attempt.fitted.problem:
            raise NoTruthError(attempt.fitted.problem)
        rounding = 1e-12 * (abs(truth) + scale)
        for t in np.flatnonzero(~(error <= rounding)).tolist():
            terms = attempt.weights * abs(attempt.fitted.influence(t, False)[0][0])
            if not spread_out(terms, attempt.points, error[t] <= _GOAL * scale[t]):
                truth[t] = np.nan
    truth[~np.isfinite(truth) | _singular(estimand, process)] = np.nan
    found.truth, found.error = _tidy(truth, scale), np.where(error > rounding, error, 0.0)
    regular = regular and not any(node.op == "mean" for node in parts) and not _absorbs_clusters(nodes, process)
    found.variance[np.isnan(truth) | (not regular)] = np.nan
    found.limits = {name: limit + 0 * found.variance for name, limit in found.limits.items()}
    return found


def _singular(estimand: Estimand, process: Process) -> np.ndarray:
    """Which targets divide by, or take the logarithm of, something whose truth is 0."""
    poles = [{part.args[-1] for part in walk([node]) if part.op in ("divide", "log")} for node in estimand.nodes]
    inner = tuple(pole for pole in set().union(*poles) if pole.random and pole.op != "exp" and _estimated(pole))
    if not inner:
        return np.zeros(len(poles), bool)
    found = theory(estimand.with_nodes(inner), process)
    zeros = {
        pole for pole, value, error in zip(inner, found.truth, found.error, strict=True) if not abs(value) > 6 * error
    }
    return np.array([bool(own & zeros) for own in poles])


def _estimated(node: Node) -> bool:
    """Whether it is more than a function of the number of rows."""
    return any(part.op == "input" and part.value[0] != "count" for part in walk([node]))


def _absorbs_clusters(nodes: list[Node], process: Process) -> bool:
    """With a coefficient for each cluster, the parameters grow with n, and H and J do not describe the fit."""
    if not (clusters := process.clusters):
        return False
    columns = evaluate(node for node in nodes[2:] if node.per_row and not node.random)
    return sum(len(np.unique(clusters.labels[column != 0])) == 1 for column in columns) >= max(2, len(clusters) / 2)


@dataclass(frozen=True)
class _Attempt:
    points: Points
    weights: np.ndarray
    pairs: dict[tuple[bool, bool], np.ndarray]
    """The weights of a point with each kind of twin."""
    fitted: Linearisation
    values: list[np.ndarray]


def _attempt(
    estimand: Estimand, process: Process, nodes: list[Node], size: int, twins: list[tuple[bool, bool]]
) -> _Attempt:
    points = Points(process, nodes, size, twins=bool(twins))
    others = [points.twin(nodes, *twin) for twin in twins]
    sets, weights = without_overflow([points.values(nodes), *(values for values, _ in others)], points.weights)
    pairs = {twin: pair * (weights > 0) for twin, (_, pair) in zip(twins, others, strict=True)}
    return _Attempt(points, weights, pairs, estimand.linearise(sets, weights), sets[0])


def without_overflow(sets: list[list[np.ndarray]], weights: np.ndarray) -> tuple[list[list[np.ndarray]], np.ndarray]:
    """Far in the tails a value may overflow. If those points have no weight to speak of, a typical one stands in."""
    bad = np.zeros(weights.shape, bool)
    for values in sets:
        for value in values:
            if value.ndim and not (finite := np.isfinite(value)).all():
                bad |= ~finite
    if not bad.any() or (weights * bad).sum() > 1e-9:
        return sets, weights
    typical = np.unravel_index(np.argmax(weights * ~bad), weights.shape)
    return [
        [np.where(bad, np.broadcast_to(v, bad.shape)[typical], v) for v in values] for values in sets
    ], weights * ~bad


def spread_out(terms: np.ndarray, points: Points, settled: bool = False) -> bool:
    """An integral that is finite is not carried by a few points, nor by the farthest ones."""
    if points.exact:
        return bool(np.isfinite(terms.sum()))
    return bool((settled or terms.max() <= 0.04 * terms.sum()) and terms[points.farthest].sum() <= 0.02 * terms.sum())


def _variances(attempt: _Attempt) -> tuple[Theory, np.ndarray]:
    """Also a measure of each influence's size that exists even where its variance does not."""
    fitted, points, weights, pairs = attempt.fitted, attempt.points, attempt.weights, attempt.pairs
    clusters, count = points.process.clusters, len(fitted.values)
    neighbours = 0.0
    if clusters:
        sizes = np.diff(clusters.starts)[clusters.labels] - 1
        neighbours = sizes[points.rows, None] if points.fixed else sizes.mean()
    found = {name: np.empty((count, WIDTH)) for name in ("true", "sandwich", "hc", "cluster", "cluster_observed")}
    scale = np.empty(count)
    for t in range(count):
        for expected in (False, True)[: 1 + fitted.two_breads]:
            mean, square = fitted.influence(t, expected)
            terms = weights * square[0]
            cross = {twin: pair * mean[0] * mean[k + 1] for k, (twin, pair) in enumerate(pairs.items())}
            shared, apart = ((neighbours * cross.get((False, same), 0 * terms[:1])).sum(0) for same in (True, False))
            own = terms.sum(0) if spread_out(terms, points) else np.full(WIDTH, np.nan)
            found["hc"][t], found["cluster"][t] = own, own + shared
            if not expected:
                found["cluster_observed"][t] = own + shared
                # With fixed rows, the part of an influence that is the same in every replicate adds no variance.
                found["sandwich"][t], found["true"][t] = (
                    own,
                    own - cross.get((True, False), 0 * terms[:1]).sum(0) + shared - apart,
                )
                scale[t] = 1.5 * (weights * np.sqrt(np.sqrt(square[0]))).sum(0).mean() ** 2
    variance = found.pop("true")
    limits = found | fitted.limits
    return Theory(scale, scale, variance, limits), np.where((scale > 0) & (scale < np.inf), scale, 1.0)


def _tidy(truth: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Remove rounding error, so that a true 0 is 0: an interval [0, 0] has to cover it."""
    digits = np.minimum(12 - np.floor(np.log10(scale)), 14 - np.floor(np.log10(np.nan_to_num(abs(truth)) + 1e-300)))
    return np.array([round(float(value), int(places)) + 0.0 for value, places in zip(truth, digits, strict=True)])
