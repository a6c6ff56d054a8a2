"""The computed truth, and the large-sample theory around it, from any estimator that can be fitted to a population."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from coverlab.errors import InputError
from coverlab.experiment.process import Process
from coverlab.expressions.graph import Node, walk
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

    def population_nodes(self, clustered: bool) -> list[Node]: ...

    def linearise(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> Linearisation: ...


class NoTruthError(InputError):
    pass


def theory(estimand: Estimand, process: Process) -> Theory:
    """Refine the points until the truth is accurate. Raises `NoTruthError` if that does not happen."""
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
        # The truth does not depend on how rows are tied together, so more of the response can be integrated out.
        marginal = estimand.population_nodes(clustered=False) if linked else nodes
        for finer in [size] * (marginal != nodes) + [finer for finer in _SIZES if finer > size]:
            accurate = (mean_and_error(attempt.fitted.values)[1] <= _GOAL * scale).all() and finer > size
            if accurate or attempt.points.exact or attempt.fitted.problem or finer * WIDTH * len(nodes) > _BUDGET:
                break
            attempt = _attempt(estimand, process, marginal, finer, [])
        truth, error = mean_and_error(attempt.fitted.values)
        if attempt.fitted.problem:
            raise NoTruthError(attempt.fitted.problem)
        rounding = 1e-12 * (abs(truth) + scale)
        for t in np.flatnonzero(~(error <= rounding)).tolist():
            terms = attempt.weights * abs(attempt.fitted.influence(t, False)[0][0])
            if not (np.isfinite(truth[t]) and _spread_out(terms, attempt.points, error[t] <= _GOAL * scale[t])):
                raise NoTruthError(
                    f"the population value of '{estimand.labels[t]}' does not exist: it is not a finite integral"
                )
    found.truth, found.error = _tidy(truth, scale), np.where(error > rounding, error, 0.0)
    return found


@dataclass(frozen=True)
class _Attempt:
    points: Points
    weights: np.ndarray
    pairs: dict[tuple[bool, bool], np.ndarray]
    """The weights of a point with each kind of twin."""
    fitted: Linearisation


def _attempt(
    estimand: Estimand, process: Process, nodes: list[Node], size: int, twins: list[tuple[bool, bool]]
) -> _Attempt:
    points = Points(process, nodes, size, twins=bool(twins))
    others = [points.twin(nodes, *twin) for twin in twins]
    sets, weights = without_overflow([points.values(nodes), *(values for values, _ in others)], points.weights)
    pairs = {twin: pair * (weights > 0) for twin, (_, pair) in zip(twins, others, strict=True)}
    return _Attempt(points, weights, pairs, estimand.linearise(sets, weights))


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


def _spread_out(terms: np.ndarray, points: Points, settled: bool = False) -> bool:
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
    found = {name: np.empty((count, WIDTH)) for name in ("true", "sandwich", "hc", "cluster")}
    scale = np.empty(count)
    for t in range(count):
        for expected in (False, True)[: 1 + fitted.two_breads]:
            mean, square = fitted.influence(t, expected)
            terms = weights * square[0]
            cross = {twin: pair * mean[0] * mean[k + 1] for k, (twin, pair) in enumerate(pairs.items())}
            shared, apart = ((neighbours * cross.get((False, same), 0 * terms[:1])).sum(0) for same in (True, False))
            own = terms.sum(0) if _spread_out(terms, points) else np.full(WIDTH, np.nan)
            found["hc"][t], found["cluster"][t] = own, own + shared
            if not expected:
                # With fixed rows, the part of an influence that is the same in every replicate adds no variance.
                found["sandwich"][t], found["true"][t] = (
                    own,
                    own - cross.get((True, False), 0 * terms[:1]).sum(0) + shared - apart,
                )
                scale[t] = 1.5 * (weights * np.sqrt(np.sqrt(square[0]))).sum(0).mean() ** 2
    variance = found.pop("true")
    finite = np.where(np.isfinite(variance), 1.0, np.nan)
    limits = found | {name: limit * finite for name, limit in fitted.limits.items()}
    return Theory(scale, scale, variance, limits), np.where(scale > 0, scale, 1.0)


def _tidy(truth: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Remove rounding error, so that a true 0 is 0: an interval [0, 0] has to cover it."""
    digits = np.minimum(12 - np.floor(np.log10(scale)), 14 - np.floor(np.log10(abs(truth) + 1e-300)))
    return np.array([round(float(value), int(places)) + 0.0 for value, places in zip(truth, digits, strict=True)])
