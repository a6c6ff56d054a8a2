"""A model: a formula's columns, a family and targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from coverlab.errors import InputError, at
from coverlab.experiment.document import Field
from coverlab.experiment.process import Process
from coverlab.expressions.graph import ZERO, Node, evaluate, substitute
from coverlab.expressions.resolve import Scope, levels_of
from coverlab.models import families
from coverlab.models.conditional import moments, without_clusters
from coverlab.models.estimates import ModelEstimates
from coverlab.models.families import Family, Y
from coverlab.models.fitting import Design, Fit
from coverlab.models.formula import Formula, formula
from coverlab.models.matrix import Matrix, matrix, response_of
from coverlab.models.population import Points, Population
from coverlab.models.sample import Sample
from coverlab.models.targets import Parameters, Targets
from coverlab.models.theory import Linearisation, NoTruthError
from coverlab_kernels import sandwich, status
from coverlab_kernels.tape import Tape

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
    def size(self) -> int:
        """Its parameters, without a dispersion."""
        return len(self.matrix.columns) + len(self.family.scalars)

    @property
    def work(self) -> float:
        """Roughly, nanoseconds a row."""
        return (2 + self.size + self.size**2 / 20) * (0.6 if self.family.least_squares else 3)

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
        """Two nodes for `stand_ins`, then the offset and the columns."""
        nodes = [self.response, self.matrix.offset, *self.matrix.columns]
        response, *given = nodes if clustered else without_clusters(nodes)
        if self.family.by_mean:
            return [*moments(response, given), *given]
        return [
            response,
            response - moments(response, given)[0] if self.family.name == "negative_binomial" and given[1:] else ZERO,
            *given,
        ]

    def stand_ins(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A few responses for each point, with their shares of its weight.

        Given a mean and a variance, they are two that have those moments. Given a count and its distance from its mean,
        they are that count and two more whose shares cancel the distance, which makes a linear score exact.
        """
        if not second.any():
            return first[None], np.ones((1, *first.shape))
        m, v = first, np.where(np.isfinite(second), second, 1.0)
        if not self.family.by_mean:
            near = np.floor(np.maximum(0, m - v))
            return np.stack([m, near, near + 1]), np.stack([np.ones(m.shape), v, -v])
        if self.family.least_squares:
            return np.stack([m - np.sqrt(v), m + np.sqrt(v)]), np.full((2, *m.shape), 0.5)
        if self.family.responses == "0 or 1":
            return np.stack([0 * m, 1 + 0 * m]), np.stack([1 - m, m])
        m = np.maximum(m, 1e-150)
        upper = (m / 2) ** 2 / ((m / 2) ** 2 + v)
        return np.stack([m / 2, m + 2 * v / m]), np.stack([1 - upper, upper])

    def fit_population(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> tuple[Fit, np.ndarray]:
        """Each set holds values of the `population_nodes`. Also gives the stand-ins' shares [stand-in, set, ...]."""
        tape = Tape(eager=True)
        responses, shares = self.stand_ins(
            *(np.stack([np.broadcast_to(v[k], weights.shape) for v in sets]) for k in (0, 1))
        )
        if self.family.valid.op != "constant":  # what is left after `check_response` has no weight to speak of
            valid = evaluate([self.family.valid], {Y: responses})[0] != 0
            if not valid.all():
                weights = weights * valid[:, 0].all(0)
                responses = np.where(valid, responses, responses[0, 0].flat[np.argmax(weights)])
        rows = responses[..., 0].size
        tile = tape.columns(len(sets[0]), rows)
        table = np.asarray(tile).reshape(len(tile), *responses.shape)
        table[0], table[1, :, 0] = responses, shares[:, 0] * weights * rows
        for s, values in enumerate(sets):
            for k, value in enumerate(values[2:]):
                table[2 + k, :, s] = value
        offset = None if self.matrix.offset is ZERO else tile[2]
        return Fit(tape, self.family, Design(tape, tile[3:], tile[1]), tile[0], offset), shares

    def linearise(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> Linearisation:
        fit, shares = self.fit_population(sets, weights)
        estimates, column = ModelEstimates(fit, self.targets), fit.tape.columns(fit.n)
        finite = 1.0 if np.isfinite(sets[0][1]).all() else np.nan

        def influence(t: int, expected: bool) -> tuple[np.ndarray, np.ndarray]:
            x, scores, directions = estimates.linearised(expected)
            fit.tape.call(sandwich.influences, x, scores, directions[t] * fit.n, column)
            u = np.asarray(column).reshape(shares.shape)
            return (shares * u).sum(0), (shares * u * u).sum(0) * finite

        lengths = {name: np.array(estimates.solved(name == "fisher")[1]) * fit.n for name in ("fisher", "observed")}
        dispersion = np.array(fit.pearson) / fit.n if self.family.with_dispersion else 1.0
        limits = {name: length * dispersion for name, length in lengths.items()} | {"unit": lengths["fisher"]}
        worst = float(fit.status.max())
        problem = _PROBLEMS.get(worst, f"the fit to the population has no finite maximum ({status.NAMES[int(worst)]})")
        two_breads = fit.expected_root is not fit.root
        return Linearisation(
            np.array(estimates.values), influence, limits, two_breads, problem * (worst > status.BOUNDARY)
        )


def read_model(given: Field, family: Field | None, scope: Scope, process: Process) -> tuple[Formula, Model]:
    with at(given.place):
        parsed = formula(given.syntax())
        return parsed, Model.of(parsed, family, scope, process)
