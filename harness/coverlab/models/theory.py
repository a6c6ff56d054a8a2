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

_SIZES = (2**9, 2**12, 2**15, 2**17)
_THEORY_SIZE = 2**12  # variances need fewer digits than the truth does
_GOAL = 5e-5  # of one row's standard deviation: 0.0016 of a standard error at n = 1,000
_BUDGET = 2**25  # numbers in one table of points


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
    """For a target and a bread (expected or not): the influence's conditional mean and mean square [set, point, scrambling]."""
    limits: dict[str, np.ndarray] = field(default_factory=dict)
    two_breads: bool = False
    problem: str = ""


class Estimand(Protocol):
    @property
    def labels(self) -> tuple[str, ...]: ...

    def population_nodes(self) -> list[Node]: ...

    def linearise(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> Linearisation: ...


class NoTruthError(InputError):
    pass


def theory(estimand: Estimand, process: Process) -> Theory:
    """Refine the points until the truth is accurate. Raises `NoTruthError` if that does not happen."""
    nodes, found, scale = estimand.population_nodes(), None, np.ones(1)
    parts = walk(nodes, lambda node: not node.random)
    fixed = any(node.per_row and not node.random for node in parts)
    linked = process.clusters is not None and (fixed or any(n.op == "draw" and n.value.clustered for n in parts))
    for size in _SIZES:
        with_theory = size <= _THEORY_SIZE
        random_rows = any(node.op in ("draw", "table_row") for node in parts)
        points = Points(process, nodes, size, twins=with_theory and random_rows and (fixed or linked))
        # Each twin says whether it is the same fixed row, and whether it has the same cluster's draws.
        twins = [(True, False)] * fixed + [(False, True)] * linked + [(False, False)] * (fixed and linked)
        twins = twins if with_theory else []
        others = [points.twin(nodes, *twin) for twin in twins]
        sets, weights = without_overflow([points.values(nodes), *(values for values, _ in others)], points.weights)
        with np.errstate(all="ignore"):
            fitted = estimand.linearise(sets, weights)
            truth, error = mean_and_error(fitted.values)
            last = points.exact or size == _SIZES[-1] or 8 * points.size * WIDTH * len(nodes) > _BUDGET
            if fitted.problem and (last or size > _SIZES[0]):
                raise NoTruthError(fitted.problem)
            if with_theory:
                pairs = {twin: pair * (weights > 0) for twin, (_, pair) in zip(twins, others, strict=True)}
                found, scale = _variances(fitted, points, weights, pairs)
            assert found
            settled = error <= _GOAL * scale
            spread = mean_and_error(found.variance)
            precise = size >= _THEORY_SIZE or (spread[1] <= 3e-4 * spread[0]).all()
            if last or (settled.all() and precise and not fitted.problem):
                break
    for t in np.flatnonzero(~settled):
        if not _spread_out(weights * abs(fitted.influence(t, False)[0][0]), points):
            raise NoTruthError(
                f"the population value of '{estimand.labels[t]}' does not exist: its integral does not settle"
            )
    if not np.isfinite(truth).all():
        raise NoTruthError(f"the population value of '{estimand.labels[np.argmin(np.isfinite(truth))]}' does not exist")
    found.truth, found.error = _tidy(truth, scale), np.where(error > 1e-12 * (abs(truth) + scale), error, 0.0)
    return found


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


def _spread_out(terms: np.ndarray, points: Points) -> bool:
    """An integral that is finite is not carried by a few points, nor by the farthest ones."""
    if points.exact:
        return bool(np.isfinite(terms.sum()))
    return bool(terms.max() <= 0.04 * terms.sum() and terms[points.farthest].sum() <= 0.02 * terms.sum())


def _variances(
    fitted: Linearisation, points: Points, weights: np.ndarray, pairs: dict[tuple[bool, bool], np.ndarray]
) -> tuple[Theory, np.ndarray]:
    """Also a measure of each influence's size that exists even where its variance does not."""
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
