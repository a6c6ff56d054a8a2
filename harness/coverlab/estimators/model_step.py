"""A model as one of the analyst's steps: its fit to a frame, and what later steps read from that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from coverlab.data.evaluation import Evaluation, varies
from coverlab.data.frame import Frame
from coverlab.estimators.cox import CoxFit
from coverlab.estimators.design import Design
from coverlab.estimators.estimates import Bread
from coverlab.estimators.families import ETA, Family, Y, covariate, raw
from coverlab.estimators.fitting import Fit
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.estimators.readings import Linearised, Objective, Reading, Solved
from coverlab.estimators.survival_fits import kind_of_fit
from coverlab.estimators.targets import Targets
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import FREQUENCY, NAN, ONE, ZERO, Node, apply, substitute, total
from coverlab.expressions.program import column_in, number_in
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import sandwich


class ModelColumns(NamedTuple):
    subset: Node
    weight: Node
    response: Node
    offset: Node
    columns: tuple[Node, ...]
    covariates: tuple[Node, ...]


class ModelSolution(Solved):
    """`frame` has just the fit's rows, with their weights."""

    def __init__(self, frame: Frame, fit: Fit, given: ModelColumns) -> None:
        self.frame, self.fit, self.status, self.given = frame, fit, fit.status, given

    def estimates(self, targets: Targets) -> ModelEstimates:
        return ModelEstimates(self.frame, self.fit, targets)

    @cached_property
    def parameters(self) -> ModelEstimates:
        """The coefficients of the model's own columns, then its scalars on their unconstrained scale."""
        return self.estimates(Targets.every(self.fit.size))

    def parameter(self, k: int) -> Node:
        values, _ = self.parameters.at_the_boundary
        return number_in(values, k)

    def linearised(self, slopes: Mapping[int, Node], bread: Bread) -> Linearised:
        """The influence is the slopes times the bread times the row's score."""
        fit, tape, forms = self.fit, self.frame.tape, self.parameters.forms
        by_parameter = Evaluation.of(self.frame).numbers([slopes.get(k, ZERO) for k in range(fit.size)])
        gradient, direction, unconditioned = tape.values(3, 1, fit.size)
        tape.call(linalg.multiply, by_parameter[None], forms.swapaxes(0, 1), gradient)
        root = fit.expected_root if bread is Bread.EXPECTED else fit.root
        tape.call(linalg.solve_each, root=root, vectors=gradient, out=direction, quadratic_forms=tape.values(1))
        influence = tape.columns(fit.n)
        tape.call(sandwich.influences, fit.scored_columns, fit.scores, direction[0], out=influence)
        tape.call(linalg.multiply, direction, forms, unconditioned)
        if isinstance(fit, CoxFit):
            return Linearised(column_in(influence), self._term_of_risk_sets(fit, direction[0], unconditioned[0]))
        term = self._term([number_in(unconditioned[0], k) for k in range(fit.size)])
        return Linearised(column_in(influence), apply("where", fit.rows.mask, term, 0))

    def _term_of_risk_sets(self, fit: CoxFit, direction: Tile, unconditioned: Tile) -> Node:
        """A row's weight and columns reach every risk set that it is in. This has the same derivatives in them."""
        given, parts, (observed, expected) = self.given, fit.residual_parts, fit.tape.columns(2, fit.n)
        fit.tape.call(linalg.combine, parts.observed, direction, observed)
        fit.tape.call(linalg.combine, parts.expected, direction, expected)
        along = self._combination([number_in(unconditioned, j) for j in range(fit.p)])
        eta = self._at_the_estimates(ETA)
        by_weight = given.weight * (column_in(observed) - column_in(expected))
        by_columns = fit.rows.weight * (column_in(parts.martingale) * along - column_in(expected) * eta)
        return apply("where", fit.rows.mask, fit.rows.frequency * (by_weight + by_columns), 0)

    def _term(self, direction: list[Node]) -> Node:
        """A row's score times the direction and its frequency, in the model's columns."""
        fit, family = self.fit, self.fit.family
        along = [self._combination(direction), *direction[fit.p :]] if family.is_regression else direction
        score = total(d * derivative(family.loglik, by) for d, by in zip(along, family.predictors, strict=True))
        return fit.rows.frequency * self.given.weight * self._at_the_estimates(score)

    def _combination(self, coefficients: list[Node]) -> Node:
        return total(b * column for b, column in zip(coefficients, self.given.columns, strict=False))

    def _at_the_estimates(self, node: Node) -> Node:
        """From the family's terms to the model's columns, with the parameters held."""
        fit, family, given = self.fit, self.fit.family, self.given
        values = {Y: given.response, ETA: given.offset + self._combination([self.parameter(j) for j in range(fit.p)])}
        values |= {raw(k): number_in(fit.theta, fit.p + k) for k in range(len(family.scalars))}
        values |= {covariate(k): column for k, column in enumerate(given.covariates)}
        return substitute([node], values)[0]


def design_of(frame: Frame, columns: Sequence[Node]) -> Design:
    design = partial(Design, rows=frame.rows, starts_with_ones=bool(columns) and columns[0] is ONE)
    if frame.rows.plain and not any(column.random for column in columns):
        return design(frame.tape.now(), frame.columns(columns))
    return design(frame.tape, frame.columns(columns, scratch=1))  # it changes every column but the first


def fit_to(frame: Frame, family: Family, given: ModelColumns) -> ModelSolution:
    frame, tape = frame.where(given.subset).weighted(given.weight), frame.tape
    design = design_of(frame, given.columns)
    offset = None if given.offset is ZERO else frame.columns([given.offset])[0]
    (y,), covariates = frame.columns([given.response]), frame.columns(given.covariates) if given.covariates else ()
    fit = kind_of_fit(family)(tape, family, design, y, offset, covariates=list(covariates))
    return ModelSolution(frame, fit, given)


@dataclass(frozen=True)
class ModelStep(Objective):
    family: Family
    p: int

    def node(self, given: ModelColumns) -> Node:
        subset, weight, response, offset, columns, covariates = given
        return Node("fit", (FREQUENCY, subset, weight, response, offset, *columns, *covariates), self)

    def columns_of(self, fit: Node) -> ModelColumns:
        _, subset, weight, response, offset, *rest = fit.args
        return ModelColumns(subset, weight, response, offset, tuple(rest[: self.p]), tuple(rest[self.p :]))

    def solve(self, evaluation: Evaluation, fit: Node) -> ModelSolution:
        given = self.columns_of(fit)
        if not evaluation.is_a_resample:
            return fit_to(evaluation.frame, self.family, given)
        if varies(fit.args[1:]):  # a row that the resample lacks may have no value in what is estimated from it
            present = ONE if evaluation.rows.frequency is ONE else FREQUENCY
            return fit_to(evaluation.frame.where(present), self.family, given)
        original = solution_of(evaluation.on_the_sample, fit)
        if evaluation.rows.frequency is ONE:
            return original
        frame = original.frame.like(evaluation.frame)
        return ModelSolution(frame, original.fit.on(frame), given)

    def ordered_by(self, fit: Node) -> tuple[Node, ...]:
        return (self.columns_of(fit).response,) if self.family.is_partial else ()

    @property
    def has_one_bread(self) -> bool:
        return self.family.canonical or not self.family.has_expected_information

    @property
    def work(self) -> float:
        family, size = self.family, self.p + len(self.family.scalars)
        passes = 0.6 if family.least_squares else 6 if family.censored else 3 if family.concave else 100
        return (2 + size + size**2 / 20) * passes * (1 + size**2 / 2 if family.penalised else 1)


def solution_of(evaluation: Evaluation, fit: Node) -> ModelSolution:
    solution = evaluation.solution(fit)
    assert isinstance(solution, ModelSolution)
    return solution


@dataclass(frozen=True)
class Loglik(Reading):
    no_derivative = "loglik()"
    power_of_n = 1.0

    def read(self, evaluation: Evaluation, fit: Node) -> Node:
        return number_in(solution_of(evaluation, fit).fit.loglik)


@dataclass(frozen=True)
class Hatvalues(Reading):
    per_row = True
    no_derivative = "hatvalues()"
    power_of_n = -1.0

    def read(self, evaluation: Evaluation, fit: Node) -> Node:
        solution = solution_of(evaluation, fit)
        return apply("where", solution.fit.rows.mask, solution.parameters.leverages.h, NAN)
