"""A model: a formula's columns, a family and targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from coverlab.data.sample import Sample
from coverlab.errors import InputError, at
from coverlab.estimators import families
from coverlab.estimators.estimates import ModelEstimates
from coverlab.estimators.families import ETA, Family, Y, raw
from coverlab.estimators.fitting import Design, Fit
from coverlab.estimators.targets import Parameters, Targets
from coverlab.experiment.document import Field
from coverlab.experiment.process import Process
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import ZERO, Node, evaluate, substitute
from coverlab.expressions.resolve import Scope, levels_of
from coverlab.formulas.columns import Matrix, matrix, response_of
from coverlab.formulas.terms import Formula, read_formula
from coverlab.population.conditional import moments, outer_moments, without_clusters
from coverlab.population.existence import Integrands
from coverlab.population.marginals import Population
from coverlab.population.points import Points
from coverlab.population.scores import mean_and_error
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.truth.estimand import Linearisation, NoTruthError
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.statistics import sandwich, status

_PROBLEMS = {
    status.INVALID_DATA: "the data have no finite mean, or are not always numbers, so there is no pseudo-true value",
    status.RANK_DEFICIENT: (
        "the model's columns are collinear in the population, so its coefficients are not identified"
    ),
}


@dataclass(frozen=True)
class Model:
    family: Family
    response: Node
    matrix: Matrix
    targets: Targets

    @staticmethod
    def of(parsed: Formula, family: Field | None, scope: Scope, process: Process) -> "Model":
        """With every coefficient as a target."""
        chosen, response = families.family(family, parsed, scope), response_of(parsed, scope)
        if (levels := levels_of(response)) and (len(levels) != 2 or chosen.responses != "0 or 1"):
            raise InputError(
                f"the response '{parsed.response.source}' holds text; only a binary family can take two levels"
            )
        columns = Matrix() if parsed.iid else matrix(parsed, scope, Population(process))
        parameters = Parameters(columns, chosen)
        return Model(chosen, response, columns, Targets.of(parameters.defaults, parameters.forms))

    def aimed_at(self, targets: Targets) -> "Model":
        return replace(self, targets=targets)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.targets.labels

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.targets.nodes

    def with_nodes(self, nodes: tuple[Node, ...]) -> "Model":
        return self.aimed_at(Targets(("",) * len(nodes), nodes, self.targets.rows))

    @property
    def variables(self) -> list[Node]:
        return [self.response, self.matrix.offset, *self.matrix.columns]

    def on(self, variables: Sequence[Node]) -> "Model":
        response, offset, *columns = variables
        return replace(self, response=response, matrix=replace(self.matrix, offset=offset, columns=tuple(columns)))

    @property
    def size(self) -> int:
        """Its parameters, without a dispersion."""
        return len(self.matrix.columns) + len(self.family.scalars)

    @property
    def work(self) -> float:
        """Roughly, nanoseconds a row."""
        passes = 0.6 if self.family.least_squares else 3 if self.family.by_mean else 100
        return (2 + self.size + self.size**2 / 20) * passes

    def fit(self, sample: Sample) -> Fit:
        fixed = not any(column.random for column in self.matrix.columns)
        design = Design(
            sample.tape.now() if fixed else sample.tape,
            sample.columns(self.matrix.columns, scratch=None if fixed else 1),
        )
        offset = None if self.matrix.offset is ZERO else sample.columns([self.matrix.offset])[0]
        return Fit(sample.tape, self.family, design, sample.columns([self.response])[0], offset)

    def estimate(self, sample: Sample) -> ModelEstimates:
        return ModelEstimates(self.fit(sample), self.targets)

    def check_response(self, process: Process) -> None:
        """Refuse a response that the family can hardly ever fit, or whose population is out of its range."""
        if self.family.valid.op == "constant":
            return
        points = Points(process, [self.response], 256)
        y, valid = points.values([self.response, *substitute([self.family.valid], {Y: self.response})])
        if (share := (points.weights * (valid == 0)).sum(0).mean()) > 1e-6:
            example = np.broadcast_to(y, points.weights.shape).flat[np.argmax(points.weights * (valid == 0))]
            problem = (
                f"the {self.family.name} family needs responses that are {self.family.responses}, "
                f"but some are {example:.3g}"
            )
            raise InputError(problem) if share * process.n > 1 else NoTruthError(problem)

    def population_nodes(self, clustered: bool) -> list[Node]:
        """Two nodes for `stand_ins`, then the offset and the columns, then any third node for `stand_ins`."""
        response, *given = self.variables if clustered else without_clusters(self.variables)
        if self.family.by_mean:
            return [*moments(response, given), *given]
        if self.family.name != "negative_binomial" or not self.matrix.columns:
            return [response, ZERO, *given]
        mean, variance = outer_moments(response, given)
        return [response, response - mean, *given, variance]

    def stand_ins(
        self, first: np.ndarray, second: np.ndarray, third: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """A few responses for each point, with their shares of its weight.

        Given a mean and a variance, they are two that have those moments. Given a count, its distance from its mean
        and its variance, they are `_with_exact_moments`.
        """
        if not second.any():
            return first[None], np.ones((1, *first.shape))
        m, v = first, np.where(np.isfinite(second), second, 1.0)
        if not self.family.by_mean:
            return _with_exact_moments(first, v, third)
        if self.family.least_squares:
            return np.stack([m - np.sqrt(v), m + np.sqrt(v)]), np.full((2, *m.shape), 0.5)
        if self.family.responses == "0 or 1":
            return np.stack([0 * m, 1 + 0 * m]), np.stack([1 - m, m])
        m = np.maximum(m, 1e-150)
        upper = (m / 2) ** 2 / ((m / 2) ** 2 + v)
        return np.stack([m / 2, m + 2 * v / m]), np.stack([1 - upper, upper])

    def fit_population(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> tuple[Fit, np.ndarray]:
        """Each set holds values of the `population_nodes`. Also gives the stand-ins' shares [stand-in, set, ...]."""
        tape = Tape(SCRAMBLINGS, eager=True)
        end = 3 + len(self.matrix.columns)
        of_response = [0, 1, *range(end, len(sets[0]))]
        responses, shares = self.stand_ins(
            *(np.stack([np.broadcast_to(v[k], weights.shape) for v in sets]) for k in of_response)
        )
        if self.family.valid.op != "constant":  # what is left after `check_response` has no weight to speak of
            valid = evaluate([self.family.valid], {Y: responses})[0] != 0
            if not valid.all():
                weights = weights * valid[:, 0].all(0)
                responses = np.where(valid, responses, responses[0, 0].flat[np.argmax(weights)])
        rows = responses[..., 0].size
        tile = tape.columns(end, rows)
        table = np.asarray(tile).reshape(len(tile), *responses.shape)
        table[0], table[1, :, 0] = responses, shares[:, 0] * weights * rows
        for s, values in enumerate(sets):
            for k, value in enumerate(values[2:end]):
                table[2 + k, :, s] = value
        offset = None if self.matrix.offset is ZERO else tile[2]
        return Fit(tape, self.family, Design(tape, tile[3:], tile[1]), tile[0], offset), shares

    def linearise(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> Linearisation:
        fit, shares = self.fit_population(sets, weights)
        estimates, column = ModelEstimates(fit, self.targets), fit.tape.columns(fit.n)

        def influence(t: int, expected: bool) -> tuple[np.ndarray, np.ndarray]:
            x, scores, directions = estimates.linearised(expected)
            fit.tape.call(sandwich.influences, columns=x, scores=scores, direction=directions[t] * fit.n, out=column)
            u = np.asarray(column).reshape(shares.shape)
            return (shares * u).sum(0), (shares * u * u).sum(0)

        lengths = {name: np.array(estimates.solved(name == "fisher")[1]) * fit.n for name in ("fisher", "observed")}
        dispersion = np.array(fit.pearson) / fit.n if self.family.with_dispersion else 1.0
        limits = {name: length * dispersion for name, length in lengths.items()} | {"unit": lengths["fisher"]}
        worst = float(fit.status.max())
        problem = _PROBLEMS.get(worst, f"the fit to the population has no finite maximum ({status.NAMES[int(worst)]})")
        two_breads = fit.expected_root is not fit.root
        theta = np.array(fit.theta)
        theta[: fit.p] = np.einsum("jkl,jl->kl", fit.design.basis, theta[: fit.p])
        integrands = partial(self._integrands, theta)
        has_variance = bool(np.isfinite(sets[0][1]).all())
        problem = problem if worst > status.BOUNDARY else ""
        return Linearisation(
            np.array(estimates.values), influence, integrands, has_variance, limits, two_breads, problem
        )

    def _integrands(self, theta: np.ndarray, values: Sequence[np.ndarray]) -> Integrands:
        """At parameters [parameter, scrambling], on the model's own columns."""
        family, p = self.family, len(self.matrix.columns)
        y, variance, eta, *columns = values[: 3 + p]
        # Far out, a residual that is only the parameters' error would grow like a real one. It differs between the
        # scramblings, with a nudge for the rounding that they share, and that tells it apart.
        theta = theta * (1 + 1e-11 * np.resize([1, -1], theta.shape[1]))
        for coefficient, column in zip(theta, columns, strict=False):
            eta = eta + coefficient * column
        given = {Y: y, ETA: eta} | {raw(k): row for k, row in enumerate(theta[p:])}
        largest = np.max([abs(column[..., 0]) for column in columns], axis=0) if p else np.ones(y.shape[:-1])
        score = spread = curvature = np.zeros(y.shape[:-1])
        for k, node in enumerate(family.scores):
            nodes = [node, family.curvatures[k][k], derivative(node, Y) if family.by_mean else ZERO]
            own, bend, slope = (np.broadcast_to(v, (*score.shape, theta.shape[1])) for v in evaluate(nodes, given))
            centre, error = mean_and_error(own)
            own = np.where(np.isinf(own).any(-1), np.inf, np.maximum(abs(centre) - 6 * error, 0))
            noise = abs(slope[..., 0]) * np.sqrt(variance[..., 0]) if family.by_mean else 0.0
            factor = largest if k == 0 else 1.0
            score = np.fmax(score, factor * own)
            spread = np.fmax(spread, factor * np.fmax(own, noise))
            curvature = np.fmax(curvature, factor * np.sqrt(abs(bend[..., 0])))
        return Integrands(score[None], spread[None], curvature[None])


def _with_exact_moments(
    y: np.ndarray, distance: np.ndarray, variance: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """A count, and three more near its mean whose signed shares cancel its distance from that mean.

    So a score that is linear in the count is integrated exactly. Near the Poisson the score for the size is all but
    quadratic, and there the shares cancel the squared distance less the variance too.
    """
    mean = y - distance
    near = np.floor(np.maximum(0, mean))
    excess = np.zeros(y.shape)
    if variance is not None:
        excess = np.where(variance < 1.5 * mean, distance**2 - variance + distance * (2 * (mean - near) - 1), 0) / 2
    shares = [np.ones(y.shape), distance - excess, 2 * excess - distance, -excess]
    return np.stack([y, near, near + 1, near + 2]), np.stack(shares)


def read_model(given: Field, family: Field | None, scope: Scope, process: Process) -> tuple[Formula, Model]:
    with at(given.place):
        parsed = read_formula(given)
        return parsed, Model.of(parsed, family, scope, process)
