"""The truth of a model that has a coefficient for each of many small groups.

It is one fit to many replicates, in which each replicate's groups have coefficients of their own and the other
coefficients are common. So there are more groups, of the same sizes. With M the projection that removes the groups'
columns, least squares gives inv(E X'MX) E X'My, the within estimator's limit.

Each response is first integrated over the draws that only it uses. That changes nothing for least squares or Poisson
regression. In other families it keeps the bias from incidental parameters out of the truth, so that a right model has
its true coefficients.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from coverlab.data.process import Process
from coverlab.estimators.families import ETA, Y
from coverlab.estimators.fitting import Fit
from coverlab.estimators.model import Model
from coverlab.expressions.graph import ZERO, Node, constant, evaluate, rewrite, variable
from coverlab.formulas.columns import Matrix
from coverlab.population.conditional import own_draws
from coverlab.population.existence import of_least_squares
from coverlab.population.points import Points
from coverlab.population.rare_events import rare_events
from coverlab.population.replicates import in_replicates
from coverlab.population.scores import REACH, SAMPLED_REACH, Sources, at_score, is_clustered, mean_and_error
from coverlab.population.simple import nearest_fraction
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.truth.checked import checked_at_its_own_size
from coverlab.truth.groupings import Grouping
from coverlab.truth.large_sample import SAMPLES, nanoseconds_a_row, with_copies
from coverlab.truth.of_models import ModelInPopulation, Row, unbounded_parameters, unconditioned
from coverlab.truth.partialling import GroupFit
from coverlab.truth.theory import NoTruthError, Theory
from coverlab_kernels.statistics import status

_FIRST_POINTS, _POINTS = 2**12, 2**17  # in each scrambling
_NUMBERS = 2**20  # in each scrambling's table
_COPIES, _LEAST_COPIES = 64, 8  # of a row, over which its response's own draws are integrated
_TURNS = 60
_CHECK_NANOSECONDS = 1e9
_SEEN = 30  # how often an event must turn up in each scrambling's table
_ABSORBED = "changes with the clusters' own draws, which its coefficients absorb; leave it out of 'targets'"


def _has_cluster_draws(model: Model) -> bool:
    """That the truth can depend on."""
    row = ModelInPopulation(model).row(clustered=True)
    nodes = replace(row, variance=ZERO).flat if model.family.by_mean else row.flat
    return any(map(is_clustered, Sources.of(nodes).draws))


def is_linear_in_the_response(model: Model) -> bool:
    """Whether the score stays so when the groups' intercepts are maximised out. Then they cause no bias."""
    return model.family.least_squares or model.family.profiles_linearly


def groups_matter(model: Model, groupings: Sequence[Grouping]) -> bool:
    """Otherwise the truth is the ordinary one, as it is if every replicate has the same columns and the same means."""
    if not groupings:
        return False
    if any(column.random for column in (*model.matrix.columns, model.matrix.offset)):
        return True
    return _has_cluster_draws(model) and (not model.family.least_squares or any(one.size == 1 for one in groupings))


def within_groups(model: Model, process: Process, groupings: Sequence[Grouping]) -> Theory:
    """The common coefficients come first. Then each grouping's in turn are made common, with the others held."""
    # Groups that each lie in one cluster absorb its draws, so their coefficients are never common.
    absorbing = [one for one in groupings if one.size == 1] if _has_cluster_draws(model) else []
    absorbed = model.targets.uses([j for one in absorbing for j in one.columns]) > 0
    theta, p = np.zeros((model.size, SCRAMBLINGS)), len(model.matrix.columns)
    # These groupings still have other coefficients in each replicate.
    per_replicate = [*absorbing, *(one for one in groupings if one.size > 1 or not absorbing)]
    common = [j for j in range(p) if not any(j in one.columns for one in per_replicate)]
    with np.errstate(all="ignore"):
        if common or model.size > p:
            theta[[*common, *range(p, model.size)]] = _Stage(model, process, common, per_replicate, theta).parameters()
        while model.targets.uses([j for one in per_replicate for j in one.columns])[~absorbed].any():
            common = list(per_replicate.pop().columns)
            theta[common] = _Stage(model, process, common, per_replicate, theta).parameters()[: len(common)]
    truth, error = mean_and_error(model.targets.at(theta))
    truth[absorbed | ~np.isfinite(truth)] = np.nan
    theory = Theory.of_truths(truth, error, scale=np.zeros(len(truth)))
    return replace(theory, why_not=_ABSORBED) if absorbed.any() else theory


def checked(theory: Theory, model: Model, process: Process) -> Theory:
    """Against the real samplers and fitter. Where incidental parameters would bias the fit, rows are copied."""
    copies = min(_COPIES, int(_CHECK_NANOSECONDS / (SAMPLES * process.n * nanoseconds_a_row(model))))
    if is_linear_in_the_response(model) or copies < _LEAST_COPIES:
        return checked_at_its_own_size(theory, model, process, testable=is_linear_in_the_response(model))
    copied, larger = with_copies(model, process, copies, fresh=own_draws(model.response, model.variables[1:]))
    # A size keeps a bias of any amount near the Poisson.
    of_coefficients = model.targets.uses(list(range(len(model.matrix.columns), model.size))) == 0
    return checked_at_its_own_size(theory, copied, larger, of_coefficients, copies)


@dataclass(frozen=True)
class _Table:
    """Many replicates. Arrays are [row, replicate], with the scramblings running fastest, except for the response."""

    y: np.ndarray
    """As in a `Row`, like the next two. They are [point, scrambling]."""
    variance: np.ndarray
    residual: np.ndarray | None
    copies: int
    """How many points a row has."""
    offset: np.ndarray
    columns: list[np.ndarray]
    factors: list[np.ndarray]

    def by_point(self, rows: np.ndarray) -> np.ndarray:
        return np.tile(rows.reshape(-1, SCRAMBLINGS), (self.copies, 1))

    def by_row(self, points: np.ndarray) -> np.ndarray:
        """The mean of each row's points."""
        return points.reshape(-1, *self.offset.shape).mean(0)

    def predictor(self, columns: Sequence[np.ndarray], theta: np.ndarray) -> np.ndarray:
        count = self.offset.shape[1] // SCRAMBLINGS
        return sum((column * np.tile(b, count) for column, b in zip(columns, theta, strict=False)), np.zeros(()))


@dataclass(frozen=True)
class _Solution:
    theta: np.ndarray
    """[parameter, scrambling]."""
    rounding: np.ndarray
    """For each parameter, a change that moves the linear predictor only in its last digits."""


class _Stage:
    """The fit of the `common` columns and the scalars. Columns outside them and the groupings are held at `theta`."""

    def __init__(
        self, model: Model, process: Process, common: list[int], groupings: Sequence[Grouping], theta: np.ndarray
    ) -> None:
        self.process, self.groupings, self.family = process, list(groupings), model.family
        row = ModelInPopulation(model).row(clustered=True)
        self.held = [(column, b) for column, b in zip(row.columns, theta, strict=False) if b.any()]
        variance = ZERO if is_linear_in_the_response(model) else row.variance
        self.row = replace(row, variance=variance, columns=[row.columns[j] for j in common])
        self.model = replace(model, matrix=Matrix(columns=tuple(self.row.columns), offset=variable("the rest")))
        self.inner: list[Node] = []
        """The draws that are integrated in each row."""
        if groupings and not is_linear_in_the_response(model):
            given = set(Sources.of([row.offset, *row.columns]).draws)
            draws = Sources.of([row.y] if self.family.by_mean else self.row.flat).draws
            self.inner = [draw for draw in draws if draw not in given and not is_clustered(draw)]

    def parameters(self) -> np.ndarray:
        """[parameter, scrambling]. A few points are enough if every scrambling gives the same: the model is right."""
        most = min(_POINTS, _NUMBERS // (4 + len(self.row.columns) + len(self.held)))
        if not self.family.least_squares:
            most //= 2 if self.family.by_mean else 8
        sizes = [_FIRST_POINTS, most] if most > _FIRST_POINTS else [most]
        for points in sizes:
            solution = self._solve(self._table(points))
            centre, error = mean_and_error(solution.theta)
            if (exact := error <= solution.rounding).all():
                break
        if self.family.by_mean and not exact.all() and not _has_moments(self.row.y, self.row.columns, self.process.n):
            raise NoTruthError("the data's moments are not finite, so there is no pseudo-true value")
        if _depends_on_a_rare_event(self.process, [self.row.y], points):
            raise NoTruthError("within groups the truth depends on an event that is too rare to be found")
        for k in np.flatnonzero(exact & np.isfinite(centre)):
            simple = nearest_fraction(centre[k], solution.rounding[k])
            solution.theta[k] = simple if abs(simple - centre[k]) <= solution.rounding[k] else centre[k]
        return solution.theta

    def _table(self, points: int) -> _Table:
        n, factors = self.process.n, [one.factor for one in self.groupings]
        copies = min(_COPIES, _power_of_two(8 * points / n)) if self.inner else 1
        count = _power_of_two(points / (n * copies))
        row = self.row
        nodes = [*row.flat, *factors, *(column for column, _ in self.held)]
        values = dict(zip(nodes, in_replicates(self.process, nodes, count, self.inner, copies), strict=True))

        def by_row(value: np.ndarray) -> np.ndarray:
            return np.broadcast_to(value, (n, count, SCRAMBLINGS)).reshape(n, -1)

        def by_point(node: Node) -> np.ndarray:
            return np.broadcast_to(values[node], (copies, n, count, SCRAMBLINGS)).reshape(-1, SCRAMBLINGS)

        return _Table(
            y=by_point(row.y),
            variance=by_point(row.variance),
            residual=None if row.residual is None else by_point(row.residual),
            copies=copies,
            offset=by_row(sum((values[column] * b for column, b in self.held), values[row.offset])),
            columns=[by_row(values[column]) for column in row.columns],
            factors=[by_row(values[factor]) for factor in factors],
        )

    def _solve(self, table: _Table) -> _Solution:
        """By turns: the common coefficients, and a Newton step for the groups'.

        The common columns are first made orthogonal to the groups', so the two hardly interfere; in least squares, not
        at all.
        """
        groups, eta, x = [one.groups for one in self.groupings], table.offset, table.columns
        theta, within = np.zeros((self.model.size, SCRAMBLINGS)), None
        if groups:
            within = GroupFit(groups, table.factors, np.ones(eta.shape))
            start = evaluate([self.family.start], {Y: table.y}, lambda node, values: values.mean(0))[0]
            eta = eta + within.step(table.by_row(start) - eta)
        for turn in range(_TURNS):
            x = [within.residuals(column) for column in table.columns] if within else x
            offset = eta - table.predictor(x, theta)
            fit = self._fit(table, offset, x)
            last, theta = theta, unconditioned(fit, fit.theta)
            eta = offset + table.predictor(x, theta)
            scores, curvatures = map(table.by_row, _weighted_derivatives(fit))
            rounding = self._rounding(x, eta, scores)
            if not within or self.family.least_squares or (turn > 0 and _has_settled(fit, theta, last, rounding)):
                break
            within = GroupFit(groups, table.factors, abs(curvatures))
            step = within.step(scores)
            eta = eta + (step if self.family.mean is ETA else np.clip(step, -2, 2))
        else:
            raise NoTruthError("within groups the fit to the population does not settle")
        unbounded = unbounded_parameters(self.model)
        theta[unbounded] = np.where(np.array(fit.status) == status.BOUNDARY, np.inf, theta[unbounded])
        return _Solution(theta, rounding)

    def _rounding(self, x: Sequence[np.ndarray], eta: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """As in `_Solution`."""
        scale = abs(eta).mean() + (abs(scores).mean() if self.family.least_squares else 1.0)
        sizes = np.ones(self.model.size)
        sizes[: len(x)] = [scale / abs(column).mean() for column in x]
        return 1e-12 * sizes

    def _fit(self, table: _Table, offset: np.ndarray, x: Sequence[np.ndarray]) -> Fit:
        row = Row(table.y, table.variance, table.by_point(offset), list(map(table.by_point, x)), table.residual)
        fit = ModelInPopulation(self.model).fit([row], np.full(table.y.shape, 1 / len(table.y))).fit
        if (worst := fit.status.max()) > status.BOUNDARY:
            raise NoTruthError(f"within groups the fit to the population fails ({status.NAMES[int(worst)]})")
        return fit


def _has_settled(fit: Fit, theta: np.ndarray, last: np.ndarray, rounding: np.ndarray) -> bool:
    """Whether the last turn moved no parameter by more than a hundredth of its error."""
    changing = abs(theta - last).max(1) > 1e-2 * mean_and_error(theta)[1] + rounding / 10
    if (fit.status == status.BOUNDARY).any():  # a scalar is on its way to infinity
        changing[fit.p :] = False
    return not changing.any()


def _has_moments(mean: Node, columns: Sequence[Node], n: int) -> bool:
    """Whether E|x y| and E x^2 are finite, at ordinary values of the clusters' draws, since those may be absorbed."""
    mean, *columns = rewrite([mean, *columns], _at_an_ordinary_cluster)
    by_reach = (of_least_squares(mean, columns, n, reach) for reach in (SAMPLED_REACH, REACH))
    return any((finite.score & finite.information).all() for finite in by_reach)


def _depends_on_a_rare_event(process: Process, nodes: Sequence[Node], rows: int) -> bool:
    """Whether an event that so many rows would seldom hold adds a hundredth of its usual size to some node's mean."""
    points = Points(process, nodes, _FIRST_POINTS)
    events = rare_events(points, rarer_than=_SEEN / rows)
    if not events:
        return False
    sizes = [(points.weights * np.sqrt(abs(value))).sum(0).mean() ** 2 for value in points.values(nodes)]
    changes = [min(one.chance, _SEEN / rows) * abs(np.subtract(one.after, one.before)).mean(1) for one in events]
    return bool((np.array(changes) > 1e-2 * np.array(sizes)).any())


def _at_an_ordinary_cluster(node: Node) -> Node:
    if is_clustered(node) and all(arg.op == "constant" for arg in node.args):
        return constant(float(at_score(node, np.array([0.3]), evaluate(node.args))[0]))
    return node.args[0] if node.op == "per_cluster" and node.args[0].op == "constant" else node


def _power_of_two(most: float) -> int:
    return 2 ** max(0, math.floor(math.log2(most)))


def _weighted_derivatives(fit: Fit) -> np.ndarray:
    """The score and the curvature in the linear predictor, times the points' weights: [2, point, scrambling]."""
    both = fit.tape.columns(2, fit.n)
    fit.write(fit.tape, [(fit.family.scores[0], both[0]), (fit.family.curvatures[0][0], both[1])], fit.theta)
    return np.asarray(both) * np.asarray(fit.rows.frequencies)
