"""The estimator that fits a model: a formula's columns, a family and targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from coverlab.data.frame import Frame
from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.estimators.design import Design
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.families import Family
from coverlab.estimators.fitting import Fit
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.estimators.targets import Parameters, Targets
from coverlab.expressions.graph import ZERO, Node
from coverlab.expressions.resolve import Scope, levels_of
from coverlab.formulas.columns import Matrix, matrix, response_of
from coverlab.formulas.terms import Formula
from coverlab.population.marginals import Population


@dataclass(frozen=True)
class Model(Estimator):
    family: Family
    response: Node
    matrix: Matrix
    targets: Targets

    @staticmethod
    def of(formula: Formula, family: Family, scope: Scope, process: Process) -> "Model":
        """With every coefficient as a target."""
        response = response_of(formula, scope, Population(process))
        if (levels := levels_of(response)) and (len(levels) != 2 or not family.is_binary):
            raise InputError(
                f"the response '{formula.response.source}' holds text; only a binary family can take two levels"
            )
        columns = Matrix() if formula.iid else matrix(formula, scope, Population(process))
        parameters = Parameters(columns, family)
        return Model(family, response, columns, Targets.of(parameters.defaults, parameters.forms))

    def with_targets(self, targets: Targets) -> "Model":
        return replace(self, targets=targets)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.targets.labels

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.targets.nodes

    def with_nodes(self, nodes: tuple[Node, ...], labels: tuple[str, ...] = ()) -> "Model":
        return self.with_targets(Targets(labels or ("",) * len(nodes), nodes, self.targets.rows))

    @property
    def variables(self) -> list[Node]:
        return [self.response, self.matrix.offset, *self.matrix.columns]

    def on(self, variables: Sequence[Node]) -> "Model":
        response, offset, *columns = variables
        return replace(self, response=response, matrix=replace(self.matrix, offset=offset, columns=tuple(columns)))

    @property
    def size(self) -> int:
        return len(self.matrix.columns) + len(self.family.scalars)

    @property
    def scalar_positions(self) -> range:
        """Among the parameters."""
        return range(len(self.matrix.columns), self.size)

    @cached_property
    def gives(self) -> frozenset[Gives]:
        family = self.family
        uses_scalars = bool(family.scalars) and self.targets.uses(self.scalar_positions).any()
        conditions = {
            Gives.EXPECTED_INFORMATION: family.has_expected_information,
            Gives.LEVERAGES: family.working_weight is not None,
            Gives.COEFFICIENTS_ALONE: family.is_regression and not uses_scalars,
            Gives.LEAST_SQUARES: family.least_squares,
            Gives.DISTRIBUTION: family.full.law is not None,
            Gives.DISPERSION: family.with_dispersion is not None,
            Gives.LINEAR_TARGETS: self.targets.linear,
        }
        always = {Gives.ESTIMATES, Gives.INFLUENCES, Gives.MODEL}
        return frozenset(always | {what for what, holds in conditions.items() if holds})

    @property
    def description(self) -> str:
        return f"{'a regression' if self.family.is_regression else 'an iid fit'} of {self.family.name}"

    @property
    def kind_of_limit(self) -> str:
        return "pseudo-true"

    @property
    def work(self) -> float:
        passes = 0.6 if self.family.least_squares else 3 if self.family.concave else 100
        return (2 + self.size + self.size**2 / 20) * passes

    def fit(self, frame: Frame) -> Fit:
        tape, columns = frame.tape, self.matrix.columns
        if frame.rows.plain and not any(column.random for column in columns):
            design = Design(tape.now(), frame.columns(columns), frame.rows)
        else:  # conditioning changes every column but the first
            design = Design(tape, frame.columns(columns, scratch=1), frame.rows)
        offset = None if self.matrix.offset is ZERO else frame.columns([self.matrix.offset])[0]
        return Fit(tape, self.family, design, frame.columns([self.response])[0], offset)

    def estimate(self, frame: Frame) -> ModelEstimates:
        return ModelEstimates(frame, self.fit(frame), self.targets)
