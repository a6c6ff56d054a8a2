"""The user's own estimating equations: parameters at which the sums of some functions of each row are zero."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import NamedTuple

from coverlab.data.evaluation import Evaluation
from coverlab.data.summaries import narrowed
from coverlab.estimators.estimates import Bread
from coverlab.estimators.exact_fits import without_rounding
from coverlab.estimators.readings import Linearised, Objective, Solved, solved
from coverlab.expressions.across_rows import sum_of
from coverlab.expressions.calculus import gradient
from coverlab.expressions.graph import FREQUENCY, ONE, ZERO, Node, apply, substitute, total, walk
from coverlab.expressions.program import Program, number_in
from coverlab.expressions.resolve import fill
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.control import play_if
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import roots
from coverlab_kernels.statistics.status import NOT_CONVERGED, OK

_SCALES = ("s", "1 / s", "log(s)", "-log(s)", "s / 10", "10 / s")
_MOST_TRIES = 64


def unknown(k: int) -> Node:
    """The k-th parameter, on its unconstrained scale."""
    return Node("unknown", (), k)


def has_unknowns(nodes: Iterable[Node]) -> bool:
    return any(part.op == "unknown" for part in walk(nodes, lambda node: node.op == "fit"))


def _columns_in(functions: Sequence[Node]) -> list[Node]:
    """Their largest parts that are columns and have no unknown."""
    parts = walk(functions, lambda node: not has_unknowns([node]))
    return [part for part in parts if part.per_row and not has_unknowns([part])]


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
        self._evaluate, self._totals = tape.body(), tape.values(2 + size, size)
        """The steps that find the sums, their terms' squares and their Jacobian at theta; and those."""
        # Beside squares that overflow, any sum would pass for zero.
        squares = [fill("where(a^2 < 1e290, a^2, nan)", a=term) for term in terms]
        self._add_up(Program(self._evaluate, evaluation.n), [*terms, *squares, *entries], self._totals)
        second_start, jacobian = evaluation.numbers(given.second_starts), self._totals[2:]
        self._search(tape, self._evaluate, self._theta, second_start, jacobian)
        if has_unknowns(entries) and not evaluation.is_a_resample:
            self._search_from_other_scales(second_start)
        tape.call(linalg.copy, Program(tape, 1).numbers(without_rounding(self._theta, jacobian)), self._theta)

    def _search(self, tape: Tape, evaluate: Tape, theta: Tile, second_start: Tile, jacobian: Tile) -> None:
        tape.call(
            roots.find_root,
            evaluate=evaluate,
            theta=theta,
            second_start=second_start,
            sums=self._totals[0],
            squares=self._totals[1],
            jacobian=jacobian,
            inverse=self._inverse,
            status=self.status,
        )

    def _search_from_other_scales(self, second_start: Tile) -> None:
        """Where the search got stuck, as it does from 1 for a scale of 200.

        Each unknown in turn starts at one of the `_SCALES` of a column's mean size, until a root is found.
        """
        evaluation, given, tape = self._evaluation, self._given, self._evaluation.tape
        if tape.eager and self.status[0, 0] != NOT_CONVERGED:  # to record the search would be most of a call's time
            return
        without_a_start = [k for k, start in enumerate(given.starts) if start is not given.second_starts[k]]
        columns = _columns_in(evaluation.expanded(given.functions))
        if not (columns and without_a_start):
            return
        stuck, sums, start = tape.body(), tape.values(1 + len(columns)), tape.values(len(second_start))
        sizes = [fill("where(a < inf, a, 0)", a=self._weighted(apply("abs", column))) for column in (ONE, *columns)]
        self._add_up(Program(stuck, evaluation.n), sizes, sums)
        means = [number_in(sums, 1 + j) / number_in(sums) for j in range(len(columns))]
        scales = Program(stuck, 1).numbers([fill(scale, s=mean) for mean in means for scale in _SCALES])
        again = self._search_again(start)
        for j, k in islice(product(range(len(scales)), without_a_start), _MOST_TRIES):
            stuck.call(linalg.copy, second_start, start)
            stuck.call(linalg.copy, scales[j : j + 1], start[k : k + 1])
            stuck.call(play_if, self.status, NOT_CONVERGED, again)
        tape.call(play_if, self.status, NOT_CONVERGED, stuck)

    def _search_again(self, start: Tile) -> Tape:
        """Steps that change only the lanes that were stuck and find a root from this start."""
        again, results = self._evaluation.tape.body(), [self.status, self._theta, *self._totals, *self._inverse]
        before = [again.values(len(tile)) for tile in results]
        for tile, copy in zip(results, before, strict=True):
            again.call(linalg.copy, tile, copy)
        was_stuck = apply("equal", number_in(before[0]), NOT_CONVERGED)
        starts = [apply("where", was_stuck, number_in(start, k), math.nan) for k in range(len(start))]
        self._search_in_units_of(again, starts)
        is_new = number_in(Program(again, 1).numbers([was_stuck * apply("equal", number_in(self.status), OK)]))
        for tile, copy in zip(results, before, strict=True):
            kept = [apply("where", is_new, number_in(tile, k), number_in(copy, k)) for k in range(len(tile))]
            again.call(linalg.copy, Program(again, 1).numbers(kept), tile)
        return again

    def _search_in_units_of(self, tape: Tape, starts: Sequence[Node]) -> None:
        """So that a step's length is not all that of the largest unknown. The root is then polished as it is."""
        size, evaluate = len(starts), tape.body()
        units, scaled = [fill("where(a, abs(a), 1)", a=start) for start in starts], tape.values(size)
        Program(tape, 1).write([(start / units[k], scaled[k : k + 1]) for k, start in enumerate(starts)])
        unscaled = [(number_in(scaled, k) * unit, self._theta[k : k + 1]) for k, unit in enumerate(units)]
        Program(evaluate, 1).write(unscaled)
        evaluate.extend(self._evaluate)
        slopes = [number_in(row, k) * unit for row in self._totals[2:] for k, unit in enumerate(units)]
        jacobian, no_second_start = Program(evaluate, 1).numbers(slopes), tape.constant([math.nan] * size)
        self._search(tape, evaluate, scaled, no_second_start, jacobian.reshape(size, size, -1))
        Program(tape, 1).write(unscaled)
        self._search(tape, self._evaluate, self._theta, no_second_start, self._totals[2:])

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
