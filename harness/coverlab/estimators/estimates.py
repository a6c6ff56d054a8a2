"""What methods need from an estimator, whether it is a fitted model or a statistic."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from coverlab.estimators.fitting import Fit
from coverlab.estimators.targets import Group, Targets, position
from coverlab.expressions.budget import CompileBudget
from coverlab.expressions.graph import Node, substitute, variable, walk
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import fill
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.control import repeat
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows
from coverlab_kernels.simd.blocks import ROWS
from coverlab_kernels.statistics import chain_rule, intervals, least_squares, resampling, sandwich

T = TypeVar("T")


class Estimates(ABC):
    """values [t] and their status [t]. `x` and `scores` are as `coverlab_kernels.statistics.sandwich` takes them."""

    tape: Tape
    values: Tile
    status: Tile
    weights: Tile | None
    n: int
    p: int
    """Parameters, for degrees of freedom."""

    def __init__(self) -> None:
        self._shared: dict[Hashable, Any] = {}

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        """Work that several methods may want."""
        if key not in self._shared:
            self._shared[key] = build()
        return self._shared[key]

    @abstractmethod
    def again(self, body: Tape, weights: Tile | None = None, y: Tile | None = None) -> "Estimates":
        """The same estimator on other row weights or another response."""

    @abstractmethod
    def linearised(self, expected: bool) -> tuple[Tile, Tile, Tile]:
        """Columns, scores and directions, with the expected or the observed information as the bread."""

    def linearised_parts(self, expected: bool) -> list[tuple[tuple[Tile, Tile, Tile], slice]]:
        """`linearised` for runs of the targets, each with just the scores that it needs."""
        return [(self.linearised(expected), slice(None))]

    def deletions(self, starts: np.ndarray | None = None) -> Tile:
        """The changes [t, unit] in the estimates without each row, or each cluster."""
        return self.once(("deletions", starts is None), lambda: self._deletions(starts))

    def _deletions(self, starts: np.ndarray | None) -> Tile:
        starts = np.arange(self.n + 1) if starts is None else starts
        found = repeated(
            self.tape, len(starts) - 1, lambda body, turn: self.again(body, left_out(body, starts, turn)).values
        )
        self.tape.call(resampling.centre, found, self.values)
        return found

    def resampled_pairs(self, stream: Callable[[], Tile], count: int) -> Tile | None:
        """The pairs bootstrap's draws [t, count], if there is a quicker way than refitting. Each stream is the same."""
        return None

    def reweighted(self, draw: Callable[[Tape], Tile], count: int) -> Tile | None:
        """Likewise for any row weights, of which `draw(body)` makes a group at a time."""
        return None


def repeated(tape: Tape, count: int, build: Callable[[Tape, np.ndarray], Tile]) -> Tile:
    """Play the steps that `build(body, turn)` adds so many times, and keep its values [k] as columns [k, count]."""
    body, turn = tape.body(), np.zeros(1, np.int64)
    values = build(body, turn)
    kept = tape.columns(len(values), count)
    body.call(intervals.record, values[None], turn, kept[None])
    tape.call(repeat, body, count, turn)
    return kept


def as_columns(program: Program, nodes: Sequence[Node]) -> Tile:
    found = program.tape.columns(len(nodes), program.n)
    program.write(list(zip(nodes, found, strict=True)))
    return found


def _finite(node: Node) -> Node:
    """An infinite estimate counts as none."""
    return fill("where(abs(a) < inf, a, nan)", a=node)


def as_draws(program: Program, nodes: Sequence[Node]) -> Tile:
    return as_columns(program, [_finite(node) for node in nodes])


def left_out(body: Tape, starts: np.ndarray, turn: np.ndarray) -> Tile:
    weights = body.columns(int(starts[-1]))
    body.call(resampling.leave_out, starts, turn, weights)
    return weights


class ModelEstimates(Estimates):
    """`given` holds the values of any forms past the targets' last row."""

    def __init__(
        self, fit: Fit, targets: Targets, parent: "ModelEstimates | None" = None, given: Tile | None = None
    ) -> None:
        super().__init__()
        self._given: Tile | None = parent._given if parent else given
        self.fit, self.targets = fit, targets
        self._budget: CompileBudget = parent._budget if parent else CompileBudget()
        self.tape, self.weights, self.n, self.p = fit.tape, fit.weights, fit.n, fit.size
        tape, p = fit.tape, fit.p
        self.forms: Tile = parent.forms if parent else tape.constant(targets.rows)
        if p and not parent:  # from weights on the model's own columns to weights on the conditioned ones
            fit.design.tape.call(
                linalg.multiply, tape.constant(targets.rows)[:, :p], fit.design.basis, self.forms[:, :p]
            )
        self.values, self._arguments = self.at(tape, fit.theta)
        unbounded = [p + k for k, scalar in enumerate(fit.family.scalars) if scalar.unbounded]
        self.status = tape.values(len(self.values))
        blocked = tape.constant(targets.uses(unbounded)) if unbounded else None
        tape.call(
            intervals.flag_estimates, estimates=self.values, fit_status=fit.status, blocked=blocked, status=self.status
        )

    def at(self, tape: Tape, theta: Tile) -> tuple[Tile, Tile]:
        """The targets, and the forms behind them, at any parameters."""
        arguments = tape.values(len(self.forms))
        tape.call(linalg.multiply, theta[None, : self.p], self.forms, arguments[None])
        if self.targets.plain:
            return arguments, arguments
        values = tape.values(len(self.targets.nodes))
        for group in self.targets.groups:
            (column,) = as_columns(self._program(tape, group, arguments), [group.node])
            tape.call(chain_rule.place, column, group.targets, values)
        return values, arguments

    def gradients_at(self, tape: Tape, arguments: Tile) -> Tile:
        if self.targets.plain:
            return self.forms
        gradients = tape.values(len(self.targets.nodes), self.p)
        for group in self.targets.groups:
            slopes = as_columns(self._program(tape, group, arguments), group.slopes)
            positions = np.array(list(group.forms.values()))
            tape.call(
                chain_rule.gradients,
                slopes=slopes,
                arguments=positions,
                forms=self.forms,
                targets=group.targets,
                out=gradients,
            )
        return gradients

    def _program(self, tape: Tape, group: Group, arguments: Tile) -> Program:
        """With a row for each of the group's targets."""
        inputs = {slot: tape.columns(len(group.targets)) for slot in (*group.forms, *group.given, *group.numbers)}
        for slot, positions in group.forms.items():
            tape.call(rows.take, arguments, positions, inputs[slot])
        for slot, positions in group.given.items():
            tape.call(rows.take, self._given, positions - len(arguments), inputs[slot])
        for slot, numbers in group.numbers.items():
            inputs[slot][:] = numbers[:, None]
        return Program(tape, len(group.targets), inputs, budget=self._budget)

    def standardised_pairs(self, targets: Targets, centres: np.ndarray) -> "ModelEstimates":
        """Those targets less their centres and over their model-based errors, then the sums of these in pairs.

        A covariance is a difference of the pairs' variances, which loses no digits when they are on one scale.
        """
        variances = ModelEstimates(self.fit, targets).solved(False)[1]
        return ModelEstimates(self.fit, targets.standardised(centres.tolist()).with_pairs(), given=variances)

    @cached_property
    def gradients(self) -> Tile:
        """[t, parameter]."""
        return self.gradients_at(self.tape, self._arguments)

    @property
    def design_tape(self) -> Tape:
        """Where work goes that depends on the design alone, if the fit is by least squares."""
        return self.fit.design.tape if self.fit.family.least_squares else self.tape

    @property
    def target_tape(self) -> Tape:
        """Likewise for work that also depends on the targets' gradients."""
        return self.design_tape if self.targets.plain else self.tape

    def solved(self, expected: bool) -> tuple[Tile, Tile]:
        """Each gradient times the inverse information [t, parameter], and that times the gradient again [t]."""
        root = self.fit.expected_root if expected else self.fit.root

        def build() -> tuple[Tile, Tile]:
            directions, lengths = self.tape.values(len(self.values), self.p), self.tape.values(len(self.values))
            self.target_tape.call(
                linalg.solve_each, root=root, vectors=self.gradients, out=directions, quadratic_forms=lengths
            )
            return directions, lengths

        return self.once(("solved", id(root)), build)

    def linearised(self, expected: bool) -> tuple[Tile, Tile, Tile]:
        return self.fit.x, self.fit.scores, self.solved(expected)[0]

    def again(self, body: Tape, weights: Tile | None = None, y: Tile | None = None) -> "ModelEstimates":
        return ModelEstimates(self.fit.refit(body, weights, y), self.targets, self)

    def reweighted(self, draw: Callable[[Tape], Tile], count: int) -> Tile | None:
        fit, tape, body, turn = self.fit, self.tape, self.tape.body(), np.zeros(1, np.int64)
        if not fit.family.least_squares:
            return None
        spans = np.zeros((fit.p, 2), np.int64)
        thetas = tape.columns(fit.p, count)
        fit.design.tape.call(least_squares.nonzero_rows, fit.x, spans)
        body.call(
            least_squares.reweighted,
            columns=fit.x,
            nonzero=spans,
            residuals=fit.scores[0],
            coefficients=fit.theta,
            status=fit.status,
            group=draw(body),
            turn=turn,
            out=thetas,
        )
        tape.call(repeat, body, -(-count // ROWS), turn)
        arguments = tape.columns(len(self.forms), count)
        for weights, column in zip(self.forms, arguments, strict=True):
            tape.call(linalg.combine, thetas, weights, column)
        if self.targets.plain:
            return arguments
        draws = tape.columns(len(self.targets.nodes), count)
        for node, column in zip(self.targets.nodes, draws, strict=True):
            # The inputs are renamed in order, so that targets of one shape share their code.
            each = {part: variable(k, per_row=True) for k, part in enumerate(walk([node])) if part.op == "input"}
            inputs = {slot: arguments[position(part)] for part, slot in each.items()}
            program = Program(tape, count, inputs, budget=self._budget)
            program.write([(_finite(substitute([node], each)[0]), column)])
        return draws

    @cached_property
    def leverages(self) -> Tile:
        fit, column = self.fit, self.tape.columns(self.n)
        self.design_tape.call(
            sandwich.leverage, columns=fit.x, root=fit.expected_root, weights=fit.working_weights, out=column
        )
        return column

    def hc_weights(self, kind: int) -> tuple[Tile, Tile]:
        """The weights of HC2, HC3 or HC4, times the row weights, and their status."""

        def build() -> tuple[Tile, Tile]:
            column, status = self.tape.columns(self.n), self.tape.values(1)
            self.design_tape.call(
                sandwich.hc_weights,
                leverages=self.leverages,
                counts=self.weights,
                kind=kind,
                p=self.fit.p,
                out=column,
                status=status,
            )
            return column, status

        return self.once(("hc", kind), build)

    @property
    def exactly_linear(self) -> bool:
        """The estimates are linear in the response."""
        return self.fit.family.least_squares and self.targets.linear

    def _deletions(self, starts: np.ndarray | None) -> Tile:
        if starts is not None or not self.exactly_linear:
            return super()._deletions(starts)
        found = self.tape.columns(len(self.values), self.n)
        columns, scores, directions = self.linearised(True)
        hc2, status = self.hc_weights(2)
        self.tape.call(sandwich.delete_one, columns, scores, directions, hc2=hc2, status=status, changes=found)
        return found
