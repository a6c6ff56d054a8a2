"""The user's own estimating equations: parameters at which the sums of some functions of each row are zero."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from coverlab.data.evaluation import Evaluation
from coverlab.data.summaries import narrowed
from coverlab.estimators.estimates import Bread
from coverlab.estimators.exact_fits import without_rounding
from coverlab.estimators.readings import Linearised, Objective, Solved, solved
from coverlab.expressions.across_rows import sum_of
from coverlab.expressions.calculus import gradient
from coverlab.expressions.graph import FREQUENCY, ZERO, Node, apply, substitute, total
from coverlab.expressions.program import Program, number_in
from coverlab.expressions.resolve import fill
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import roots


def unknown(k: int) -> Node:
    """The k-th parameter, on its unconstrained scale."""
    return Node("unknown", (), k)


class EquationColumns(NamedTuple):
    subset: Node
    weight: Node
    functions: tuple[Node, ...]
    """One row's estimating functions, psi."""
    starts: tuple[Node, ...]
    second_starts: tuple[Node, ...]
    """For where the equations have no value or no slope at the first."""


@dataclass(frozen=True)
class Equations(Objective):
    size: int

    def node(self, given: EquationColumns) -> Node:
        starts = [apply("held", start) for start in (*given.starts, *given.second_starts)]
        return Node("fit", (FREQUENCY, given.subset, given.weight, *given.functions, *starts), self)

    def columns_of(self, fit: Node) -> EquationColumns:
        _, subset, weight, *rest = fit.args
        return EquationColumns(subset, weight, *(tuple(rest[k * self.size : (k + 1) * self.size]) for k in range(3)))

    def rows_of(self, fit: Node) -> Node:
        """1 in those that it uses."""
        given = self.columns_of(fit)
        return narrowed(given.subset, given.weight)

    def solve(self, evaluation: Evaluation, fit: Node) -> "Root":
        given = self.columns_of(fit)
        if evaluation.is_a_resample:
            original = solved(evaluation.on_the_sample, fit)
            given = given._replace(starts=tuple(map(original.parameter, range(self.size))), second_starts=given.starts)
        return Root(evaluation, given)

    @property
    def work(self) -> float:
        return 6 * (2 + self.size**2)


class Root(Solved):
    def __init__(self, evaluation: Evaluation, given: EquationColumns) -> None:
        self._evaluation, self._given = evaluation, given
        tape, size = evaluation.tape, len(given.functions)
        self._theta, self.status = evaluation.numbers(given.starts), tape.values(1)
        self._inverse = tape.values(size, size)
        """Of the sums' Jacobian [equation, parameter]."""
        self._values = {unknown(k): number_in(self._theta, k) for k in range(size)}

        terms = [self._weighted(function) for function in evaluation.expanded(given.functions)]
        slopes = [gradient(term, self._values) for term in terms]
        entries = [of_term.get(by, ZERO) for of_term in slopes for by in self._values]
        body, totals = tape.body(), tape.values(2 + size, size)
        self._add_up(Program(body, evaluation.n), [*terms, *(term * term for term in terms), *entries], totals)
        tape.call(
            roots.find_root,
            evaluate=body,
            theta=self._theta,
            second_start=evaluation.numbers(given.second_starts),
            sums=totals[0],
            squares=totals[1],
            jacobian=totals[2:],
            inverse=self._inverse,
            status=self.status,
        )
        tape.call(linalg.copy, Program(tape, 1).numbers(without_rounding(self._theta, totals[2:])), self._theta)

    def _weighted(self, function: Node) -> Node:
        """0 in a row that is not there, and NaN where the weight is negative."""
        weighted = fill("where(w, where(w < 0, nan, w) * psi, 0)", w=self._given.weight, psi=function)
        return apply("where", self._given.subset, weighted, 0)

    def _add_up(self, program: Program, terms: Sequence[Node], totals: Tile) -> None:
        counted = [apply("where", FREQUENCY, FREQUENCY * term, 0) for term in terms]
        counted, cells = self._evaluation.in_tiles(counted, self._values), totals.reshape(len(terms), 1, -1)
        program.write([(sum_of(term, program.n), cell) for term, cell in zip(counted, cells, strict=True)])

    def parameter(self, k: int) -> Node:
        return number_in(self._theta, k)

    def linearised(self, slopes: Mapping[int, Node], bread: Bread) -> Linearised:
        """With A the Jacobian, the influence is minus the slopes times inv(A) times psi."""
        tape, size = self._evaluation.tape, len(self._theta)
        by_parameter, direction = (
            self._evaluation.numbers([-slopes.get(k, ZERO) for k in range(size)]),
            tape.values(size),
        )
        tape.call(linalg.multiply, by_parameter[None], self._inverse.swapaxes(0, 1), direction[None])
        along = total(number_in(direction, a) * function for a, function in enumerate(self._given.functions))
        (influence,) = substitute([self._weighted(along)], self._values)
        frequency = self._evaluation.rows.frequency
        return Linearised(apply("where", frequency, influence, 0), apply("where", frequency, frequency * influence, 0))
