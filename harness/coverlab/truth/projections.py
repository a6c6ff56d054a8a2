"""Each candidate fitted to the population: its pseudo-true value, its optimism in theory, and which is the closest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.criteria import takeuchi
from coverlab.estimators.families import ETA, Y, raw
from coverlab.estimators.fitting import Fit
from coverlab.estimators.model import Model
from coverlab.expressions.graph import ZERO, Node, evaluate
from coverlab.population.conditional import moments, own_draws
from coverlab.population.density import Rule, rule
from coverlab.population.points import Points, spread_out, without_overflow
from coverlab.population.scores import Sources, has_a_sample_mean, is_clustered, mean_and_error
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.truth.new_rows import absorbs_cluster_draws, given_cluster_draws, has_one_pseudo_true_value
from coverlab.truth.of_models import ModelInPopulation, unconditioned
from coverlab_kernels.statistics import status

_POINTS = 2**13
_ROWS = 2**15  # of points times the responses at each
_MOST_ROWS = 2**19
_FINER = 8
_REALISATIONS = 4


@dataclass(frozen=True)
class Projections:
    """Each candidate's pseudo-true parameters, tr(J inv(H)) with its error, and the candidate nearest the truth."""

    parameters: list[list[float]]
    traces: list[tuple[float, float]]
    closest: int
    as_close: list[int] = field(default_factory=list)
    """The others of its size that are as near."""
    has_halves: bool = True
    """Whether the optimism can be split at `parameters`. Otherwise they only make its estimate less noisy."""


@dataclass(frozen=True)
class _Table:
    """Points of the population, with some responses at each. Arrays broadcast to [response, point, scrambling]."""

    points: Points
    weights: np.ndarray
    y: np.ndarray
    variance: np.ndarray
    """Not 0 where y is a conditional mean."""
    columns: dict[Node, np.ndarray]

    def fit(self, model: Model) -> Fit:
        values = [self.y, self.variance, *(self.columns[node] for node in (model.matrix.offset, *model.matrix.columns))]
        rows = [np.broadcast_to(value, self.weights.shape).reshape(-1, SCRAMBLINGS) for value in values]
        return ModelInPopulation(model).fit([rows], self.weights.reshape(-1, SCRAMBLINGS)).fit

    def terms(self, by_row: np.ndarray) -> np.ndarray:
        """Each point's part [point, scrambling] in the mean of a fit's column."""
        return np.where(self.weights > 0, self.weights * by_row.reshape(self.weights.shape), 0).sum(0)


class _Tables:
    """The population in three ways: with the response drawn, as its mean and variance, and at the nodes of a rule."""

    def __init__(self, candidates: Candidates, process: Process) -> None:
        self.process, self.response = process, candidates.response
        self.columns = [*candidates.pool, *dict.fromkeys(offset for _, offset, _ in candidates.groups)]
        self.rule = rule(self.response, self.columns, process, rows=1)
        self.moments = moments(self.response, self.columns)
        first, *others = {family for family, _, _ in candidates.groups}
        linear = first.by_mean and (first.least_squares or not first.with_dispersion)
        self.moments_suffice = linear and not others and not own_draws(self.moments[0], self.columns)
        self.rule_points = int(np.clip(_ROWS // self.rule.size, 256, _POINTS))

    def for_traces(self) -> _Table:
        """Squared scores reach farther into a continuous response's tails than the rule does."""
        return self._by_rule(self.rule_points) if self.rule.discrete else self._direct(self.response, ZERO, _POINTS)

    def for_distances(self, finer: int = 1) -> _Table:
        """The response is integrated at each point, so its noise cannot hide a small effect or miss a rare event."""
        if self.moments_suffice:
            return self._direct(*self.moments, finer * _POINTS)
        return self._by_rule(finer * self.rule_points)

    def _at_points(self, nodes: Sequence[Node], size: int) -> tuple[Points, np.ndarray, dict[Node, np.ndarray]]:
        points = Points(self.process, nodes := [*nodes, *self.columns], size)
        (values,), weights = without_overflow([points.values(nodes)], points.weights)
        return points, weights, dict(zip(nodes, values, strict=True))

    def _direct(self, y: Node, variance: Node, size: int) -> _Table:
        points, weights, values = self._at_points([y, variance], size)
        return _Table(points, weights[None], values[y], values[variance], values)

    def _by_rule(self, size: int) -> _Table:
        points, weights, values = self._at_points(list(self.rule.given.values()), size)
        if points.size * self.rule.size > _MOST_ROWS:  # a long table of covariates has points enough for a draw at each
            return self._direct(self.response, ZERO, size)
        y, chances = _responses(self.rule, values, weights.shape)
        return _Table(points, weights * chances, y, np.zeros(1), values)


def _responses(rule: Rule, values: dict[Node, np.ndarray], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A rule's nodes and their probabilities [response, point, scrambling], where its inputs have these values."""
    given = {slot: np.expand_dims(values[node], -1) for slot, node in rule.given.items()}
    y, chances = (
        np.moveaxis(np.broadcast_to(value, (*shape, rule.size)), -1, 0)
        for value in evaluate([rule.y, rule.weight], given)
    )
    possible = chances > 0
    return np.where(possible, y, y.flat[np.argmax(possible)]), np.where(possible, chances, 0)


class _Survey:
    """Every candidate fitted to one population. All use the same points, so that equal distances come out equal."""

    def __init__(self, candidates: Candidates, process: Process) -> None:
        self.candidates, self.tables = candidates, _Tables(candidates, process)
        for_distances, logliks = self.tables.for_distances(), []
        self.parameters: list[list[float]] = []
        for c, name in enumerate(candidates.labels):
            model = candidates.model(c)
            ModelInPopulation(model).check_response(process)
            fit = for_distances.fit(model)
            finite = np.isfinite(for_distances.variance).all() and np.isfinite(fit.estimate).all()
            if not (fit.status.max() <= status.BOUNDARY and finite):
                raise InputError(f"'risk' needs each candidate's pseudo-true value, and '{name}' has none")
            self.parameters.append(unconditioned(fit, fit.estimate).mean(1).tolist())
            logliks.append(_held_out_loglik(fit))
        self.logliks = np.array(logliks)
        """[candidate, scrambling]."""
        self.rounding = _rounding(self.tables, for_distances, np.max(logliks))

    def traces(self) -> np.ndarray:
        """[candidate, 2]: the value and its error."""
        table, ties, candidates = self.tables.for_traces(), _Ties(self.tables), self.candidates
        return np.array([_trace(name, candidates.model(c), table, ties) for c, name in enumerate(candidates.labels)])

    @cached_property
    def _finer(self) -> _Table:
        return self.tables.for_distances(_FINER)

    def finer_loglik(self, c: int) -> np.ndarray:
        return _held_out_loglik(self._finer.fit(self.candidates.model(c)))


def projections(candidates: Candidates, process: Process) -> Projections:
    """Where new rows keep the clusters' draws, traces and distances are taken given those draws, and averaged."""
    survey = _Survey(candidates, process)
    if absorbs_cluster_draws(candidates, process):
        surveys = [_Survey(*given_cluster_draws(candidates, process, seed)) for seed in range(_REALISATIONS)]
        traces, errors = np.transpose([one.traces() for one in surveys])
        traces, errors = traces.mean(1), np.sqrt((traces.var(1, ddof=1) + np.square(errors).mean(1)) / _REALISATIONS)
    else:
        surveys, (traces, errors) = [survey], survey.traces().T
    if has_a_sample_mean([candidates.response]):  # J is then unknown, unless the model is right
        unknown = ~(abs(traces - candidates.k) <= 4 * errors + 1e-6)
        traces, errors = np.where(unknown, np.nan, [traces, errors])
    closest, *as_close = _closest(candidates, surveys)
    pairs = list(zip(traces.tolist(), errors.tolist(), strict=True))
    return Projections(survey.parameters, pairs, closest, as_close, has_one_pseudo_true_value(candidates, process))


def _held_out_loglik(fit: Fit) -> np.ndarray:
    """A row's mean log-likelihood [scrambling], at the mean of the other scramblings' parameters.

    At its own parameters, every useless column would gain a little by fitting the points' error.
    """
    own = unconditioned(fit, fit.estimate)
    others = own.mean(1, keepdims=True) - (own - own.mean(1, keepdims=True)) / (SCRAMBLINGS - 1)
    theta, loglik = fit.tape.values(len(own)), fit.tape.values(1)
    theta[:] = fit.estimate
    theta[fit.p :] = others[fit.p :]
    change = (others - own)[: fit.p].T[..., None]
    theta[: fit.p] += np.linalg.solve(np.asarray(fit.design.basis).T, change)[..., 0].T
    fit.write(fit.tape, [(Node("sum", (fit.family.full.loglik,)), loglik)], theta)
    return np.array(loglik)[0] / fit.n


def _rounding(tables: _Tables, table: _Table, loglik: float) -> float:
    """How far apart two equal distances may come out. A count's log-likelihood cancels terms of its own size."""
    if tables.rule.discrete:
        return 1e-13 * (abs(loglik) + float((table.weights * abs(table.y)).sum()) / SCRAMBLINGS)
    return (1e-13 if tables.moments_suffice else 1e-10) * (1 + abs(loglik))


def _closest(candidates: Candidates, surveys: Sequence[_Survey]) -> list[int]:
    """The smallest candidates that are not behind the best. Where that is in doubt, finer points decide."""
    logliks, rounding = np.mean([one.logliks for one in surveys], axis=0), max(one.rounding for one in surveys)
    best = int(np.argmax(logliks.mean(1)))

    @cache
    def finer(c: int) -> np.ndarray:
        return np.mean([one.finer_loglik(c) for one in surveys], axis=0)

    def is_behind(gaps: np.ndarray) -> bool:
        gap, error = mean_and_error(gaps)
        return bool(gap > rounding + 4 * error)

    def is_as_close(c: int) -> bool:
        gaps = logliks[best] - logliks[c]
        return gaps.mean() <= rounding or not (is_behind(gaps) or is_behind(finer(best) - finer(c)))

    for k in np.unique(candidates.k):
        if found := list(filter(is_as_close, np.flatnonzero(candidates.k == k).tolist())):
            return found
    return [best]


def _trace(name: str, model: Model, table: _Table, ties: "_Ties") -> tuple[float, float]:
    """tr(J inv(H)) and its error, where n J is the variance of a replicate's total score."""
    fit = table.fit(model).full
    sizes, squares = both = fit.tape.columns(2, fit.n)
    nodes = fit.family.loglik, sum((score * score for score in fit.family.scores), ZERO)
    fit.write(fit.tape, list(zip(nodes, both, strict=True)), fit.theta)
    if table.points.share_beyond(table.terms(abs(np.array(sizes))), 6) > 0.005:
        raise InputError(f"the response's tails are too heavy for the risk of '{name}' to be computed")
    if not spread_out(table.terms(np.array(squares)), table.points):
        return np.nan, np.nan
    trace, error = mean_and_error(np.array(takeuchi(fit))[0] + ties.correction(model, fit))
    return float(trace), float(error)


class _Ties:
    """What fixed rows take from the variance of the total score, and clusters add to it.

    With u a row's score in units of H, that is -E(u'v) for v the same fixed row in another replicate, and for each of
    its neighbours in a cluster, E(u'v) less what it would be if they shared no draw.
    """

    def __init__(self, tables: _Tables) -> None:
        self.rule, self.process, self.size = tables.rule, tables.process, tables.rule_points
        self.nodes = [*tables.rule.given.values(), *tables.columns]
        sources = Sources.of(self.nodes)
        fixed = bool(sources.fixed)
        self.signs = {(True, False): -1} if fixed else {}
        """For each kind of twin: whether it is the same row, and whether it shares the cluster's draws."""
        if any(map(is_clustered, sources.draws)):
            self.signs |= {(False, True): 1, (False, False): -1} if fixed else {(False, True): 1}

    @cached_property
    def _pairs(self) -> tuple[list[dict[Node, np.ndarray]], list[np.ndarray]]:
        """The values at the points and at each kind of twin, and each kind's weights with their signs."""
        points, clusters = Points(self.process, self.nodes, self.size, twins=True), self.process.clusters
        twins = [points.twin(self.nodes, *kind) for kind in self.signs]
        sets, kept = without_overflow([points.values(self.nodes), *(values for values, _ in twins)], points.weights)
        weights = []
        for ((same_row, _), sign), (_, pair) in zip(self.signs.items(), twins, strict=True):
            if clusters and not same_row:
                neighbours = np.diff(clusters.starts)[clusters.labels] - 1
                pair = pair * (neighbours[points.rows, None] if points.fixed else neighbours.mean())
            weights.append(np.where(kept > 0, sign * pair, 0))
        return [dict(zip(self.nodes, values, strict=True)) for values in sets], weights

    def correction(self, model: Model, fit: Fit) -> np.ndarray:
        """[scrambling]."""
        if not self.signs:
            return np.zeros(SCRAMBLINGS)
        sets, weights = self._pairs
        found, step = np.zeros(SCRAMBLINGS), _ROWS // self.rule.size
        for start in range(0, len(weights[0]), step):  # in pieces, since every point has a rule of its own
            piece = slice(start, start + step)
            pieces = [{node: np.broadcast_to(v, weights[0].shape)[piece] for node, v in one.items()} for one in sets]
            own, *twins = (self._mean_scores(model, fit, values) for values in pieces)
            for pair, twin in zip(weights, twins, strict=True):
                found += (pair[piece] * own * twin).sum((0, 1))
        return found

    def _mean_scores(self, model: Model, fit: Fit, values: dict[Node, np.ndarray]) -> np.ndarray:
        """u [parameter, point, scrambling], averaged over the response."""
        theta, shape = unconditioned(fit, fit.estimate), values[model.matrix.offset].shape
        y, chances = _responses(self.rule, values, shape)
        x = np.array([values[column] for column in model.matrix.columns]).reshape(-1, *shape)
        given = {Y: y, ETA: np.einsum("jil,jl->il", x, theta[: fit.p]) + values[model.matrix.offset]}
        given |= {raw(k): scalar for k, scalar in enumerate(theta[fit.p :])}
        scores = np.array([(chances * score).sum(0) for score in evaluate(fit.family.scores, given)])
        if fit.p:
            scores = np.concatenate([np.einsum("jkl,kil->jil", fit.design.basis, x) * scores[0], scores[1:]])
        root = np.tril(np.moveaxis(np.asarray(fit.root), -1, 0))
        return np.sqrt(fit.n) * np.einsum("ljk,kil->jil", root, scores)
