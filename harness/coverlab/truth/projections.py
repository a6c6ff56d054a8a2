"""Each candidate fitted to the population: its pseudo-true value, its optimism in theory, and which is the closest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.criteria import takeuchi
from coverlab.estimators.fitting import Fit
from coverlab.estimators.model import Model
from coverlab.expressions.graph import ZERO, Node, total, total_over_rows
from coverlab.population.conditional import own_draws
from coverlab.population.density import rule
from coverlab.population.points import Points, without_overflow
from coverlab.population.scores import has_a_sample_mean, mean_and_error
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.population.tails import without_log_exp
from coverlab.truth.dependence import Dependence
from coverlab.truth.new_rows import absorbs_cluster_draws, given_cluster_draws, has_one_pseudo_true_value
from coverlab.truth.of_models import ModelInPopulation, Row, response_moments, unconditioned
from coverlab_kernels.statistics import status

_POINTS = 2**13
_ROWS = 2**15  # of points times the responses at each
_MOST_ROWS = 2**19
_FINER = 8  # times as many points, where the closest candidate is in doubt
_REALISATIONS = 4  # of the clusters' draws


class Trace(NamedTuple):
    """tr(J inv(H)), where n J is the variance of a replicate's total score and H is a row's information."""

    value: float
    error: float


@dataclass(frozen=True)
class Projections:
    """Each candidate's pseudo-true parameters and trace, and the candidate nearest the truth."""

    parameters: list[list[float]]
    traces: list[Trace]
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
        def by_row(values: np.ndarray) -> np.ndarray:
            return np.broadcast_to(values, self.weights.shape).reshape(-1, SCRAMBLINGS)

        offset, *columns = (by_row(self.columns[node]) for node in (model.matrix.offset, *model.matrix.columns))
        row = Row(by_row(self.y), by_row(self.variance), offset, columns)
        return ModelInPopulation(model).fit([row], by_row(self.weights)).fit

    def terms(self, column: np.ndarray) -> np.ndarray:
        """Each point's part [point, scrambling] in the mean of a fit's column."""
        return np.where(self.weights > 0, self.weights * column.reshape(self.weights.shape), 0).sum(0)


class _Tables:
    """The population in three ways: with the response drawn, as its mean and variance, and at the nodes of a rule."""

    def __init__(self, candidates: Candidates, process: Process) -> None:
        self.process, self.response = process, without_log_exp(candidates.response)
        self.columns = [*candidates.pool, *dict.fromkeys(offset for _, offset, _ in candidates.groups)]
        self.rule = rule(candidates.response, self.columns, process, rows=1)
        first, *others = dict.fromkeys(family for family, _, _ in candidates.groups)
        self.moments = response_moments(first, self.response, self.columns)
        linear = first.by_mean and (first.least_squares or not first.with_dispersion)
        self.moments_suffice = linear and not others and not own_draws(self.moments.mean, self.columns)
        """The response's mean and variance give the differences between the candidates' log-likelihoods."""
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
        nodes = [*nodes, *self.columns]
        points = Points(self.process, nodes, size)
        (values,), weights = without_overflow([points.values(nodes)], points.weights)
        return points, weights, dict(zip(nodes, values, strict=True))

    def _direct(self, y: Node, variance: Node, size: int) -> _Table:
        points, weights, values = self._at_points([y, variance], size)
        return _Table(points, weights[None], values[y], values[variance], values)

    def _by_rule(self, size: int) -> _Table:
        points, weights, values = self._at_points(list(self.rule.given.values()), size)
        if points.size * self.rule.size > _MOST_ROWS:  # a long table of covariates has points enough for a draw at each
            return self._direct(self.response, ZERO, size)
        y, chances = self.rule.at(values, weights.shape)
        return _Table(points, weights * chances, y, np.zeros(1), values)


class _Fits:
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

    def traces(self) -> list[Trace]:
        tables, candidates = self.tables, self.candidates
        table = tables.for_traces()
        dependence = Dependence(tables.process, tables.rule, tables.columns, tables.rule_points)
        return [_trace(name, candidates.model(c), table, dependence) for c, name in enumerate(candidates.labels)]

    @cached_property
    def _finer(self) -> _Table:
        return self.tables.for_distances(_FINER)

    def finer_loglik(self, c: int) -> np.ndarray:
        return _held_out_loglik(self._finer.fit(self.candidates.model(c)))


def projections(candidates: Candidates, process: Process) -> Projections:
    """Where new rows keep the clusters' draws, traces and distances are taken given those draws, and averaged."""
    fits = _Fits(candidates, process)
    if absorbs_cluster_draws(candidates, process):
        realisations = [_Fits(*given_cluster_draws(candidates, process, seed)) for seed in range(_REALISATIONS)]
        traces, errors = np.transpose([one.traces() for one in realisations])
        errors = np.sqrt((traces.var(1, ddof=1) + np.square(errors).mean(1)) / _REALISATIONS)
        traces = traces.mean(1)
    else:
        realisations = [fits]
        traces, errors = np.transpose(fits.traces())
    if has_a_sample_mean([candidates.response]):  # J is then unknown, unless the model is right
        unknown = ~(abs(traces - candidates.k) <= 4 * errors + 1e-6)
        traces, errors = np.where(unknown, np.nan, [traces, errors])
    closest, *as_close = _closest(candidates, realisations)
    with_errors = list(map(Trace, traces.tolist(), errors.tolist()))
    return Projections(fits.parameters, with_errors, closest, as_close, has_one_pseudo_true_value(candidates, process))


def _held_out_loglik(fit: Fit) -> np.ndarray:
    """A row's mean log-likelihood [scrambling], at the mean of the other scramblings' parameters.

    At its own parameters, every useless column would gain a little by fitting the points' error.
    """
    fitted = unconditioned(fit, fit.estimate)
    centre = fitted.mean(1, keepdims=True)
    others = centre - (fitted - centre) / (SCRAMBLINGS - 1)
    theta, loglik = fit.tape.values(len(fitted)), fit.tape.values(1)
    theta[:] = fit.estimate
    theta[fit.p :] = others[fit.p :]
    change = (others - fitted)[: fit.p].T[..., None]
    theta[: fit.p] += np.linalg.solve(np.asarray(fit.design.basis).T, change)[..., 0].T
    fit.write(fit.tape, [(total_over_rows(fit.family.full.loglik), loglik)], theta)
    return np.array(loglik)[0] / fit.n


def _rounding(tables: _Tables, table: _Table, loglik: float) -> float:
    """How far apart two equal distances may come out. A count's log-likelihood cancels terms of its own size."""
    if tables.rule.discrete:
        return 1e-13 * (abs(loglik) + float((table.weights * abs(table.y)).sum()) / SCRAMBLINGS)
    return (1e-13 if tables.moments_suffice else 1e-10) * (1 + abs(loglik))


def _closest(candidates: Candidates, realisations: Sequence[_Fits]) -> list[int]:
    """The smallest candidates that are not behind the best. Where that is in doubt, finer points decide."""
    logliks, rounding = (
        np.mean([one.logliks for one in realisations], axis=0),
        max(one.rounding for one in realisations),
    )
    best = int(np.argmax(logliks.mean(1)))

    @cache
    def finer(c: int) -> np.ndarray:
        return np.mean([one.finer_loglik(c) for one in realisations], axis=0)

    def is_behind(gaps: np.ndarray) -> bool:
        gap, error = mean_and_error(gaps)
        return bool(gap > rounding + 4 * error)

    def is_as_close(c: int) -> bool:
        gaps = logliks[best] - logliks[c]
        return gaps.mean() <= rounding or not (is_behind(gaps) or is_behind(finer(best) - finer(c)))

    for k in np.unique(candidates.k):
        if near := list(filter(is_as_close, np.flatnonzero(candidates.k == k).tolist())):
            return near
    return [best]


def _trace(name: str, model: Model, table: _Table, dependence: Dependence) -> Trace:
    fit = table.fit(model).full
    logliks, squares = fit.tape.columns(2, fit.n)
    squared_score = total(score * score for score in fit.family.scores)
    fit.write(fit.tape, [(fit.family.loglik, logliks), (squared_score, squares)], fit.theta)
    if table.points.share_beyond(table.terms(abs(np.array(logliks))), 6) > 0.005:
        raise InputError(f"the response's tails are too heavy for the risk of '{name}' to be computed")
    if not table.points.seems_finite(table.terms(np.array(squares))):
        return Trace(np.nan, np.nan)
    trace, error = mean_and_error(np.array(takeuchi(fit))[0] + dependence.correction(model, fit))
    return Trace(float(trace), float(error))
