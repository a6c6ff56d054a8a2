"""A fitted model's targets, with their gradients, influences and leverages."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from coverlab.data.clusters import Clusters
from coverlab.data.frame import Frame
from coverlab.estimators.estimates import (
    CANCELLED,
    ULPS,
    Bread,
    Estimates,
    Influences,
    Leverages,
    Rounding,
    finite,
    repeated,
)
from coverlab.estimators.families import Y
from coverlab.estimators.fitting import Fit
from coverlab.estimators.targets import Group, Targets, form, position
from coverlab.expressions.budget import CompileBudget
from coverlab.expressions.graph import ONE, apply, constant, substitute, total_over_rows, variable, walk
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.control import repeat
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows
from coverlab_kernels.simd.blocks import ROWS
from coverlab_kernels.statistics import chain_rule, intervals, least_squares, sandwich, serial

_FAR_OUT = 300.0  # the logarithm of a size that is as good as infinite, and can still be squared
_UNCONVERGED = 3e-8  # Newton's method stops within 1e-8 standard errors, so its scores sum to zero only that well


class Solved(NamedTuple):
    """For targets with gradients g, and an information H at a dispersion of 1."""

    directions: Tile
    """[t, parameter]: g inv(H)."""
    variances: Tile
    """[t]: g inv(H) g'."""


class ModelEstimates(Estimates):
    """`given` holds the values of any forms past the targets' last row. A `parent` is the fit that was resampled.

    Targets that are `conditioned` are in the coefficients of the design's conditioned columns, not the model's own.
    """

    def __init__(
        self,
        frame: Frame,
        fit: Fit,
        targets: Targets,
        parent: "ModelEstimates | None" = None,
        given: Tile | None = None,
        conditioned: bool = False,
    ) -> None:
        super().__init__(frame)
        self.fit, self.targets, self.p = fit, targets, fit.degrees_spent
        self._given: Tile | None = parent._given if parent else given
        self._budget: CompileBudget = parent._budget if parent else CompileBudget()
        self.forms: Tile = parent.forms if parent else self._conditioned_forms(conditioned)
        """[form, parameter]."""
        self.values, self._arguments = self.at(self.tape, fit.theta)
        self.status = self.tape.values(len(self.values))
        blocked = self.tape.constant(targets.uses(self._unbounded)) if self._unbounded else None
        self.tape.call(
            intervals.flag_estimates, estimates=self.values, fit_status=fit.status, blocked=blocked, status=self.status
        )

    def _conditioned_forms(self, already: bool) -> Tile:
        """From weights on the model's own columns to weights on the conditioned ones."""
        design, p = self.fit.design, self.fit.p
        forms = self.tape.constant(self.targets.rows)
        if p and not already:
            design.tape.call(linalg.multiply, self.tape.constant(self.targets.rows)[:, :p], design.basis, forms[:, :p])
        return forms

    @property
    def _unbounded(self) -> list[int]:
        """The parameters that may end at infinity."""
        return [self.fit.p + k for k, scalar in enumerate(self.fit.family.scalars) if scalar.unbounded]

    def on(self, resample: Frame) -> "ModelEstimates":
        return type(self)(resample, self.fit.on(resample), self.targets, parent=self)

    def at(self, tape: Tape, theta: Tile) -> tuple[Tile, Tile]:
        """The targets, and the forms behind them, at any parameters."""
        arguments = tape.values(len(self.forms))
        tape.call(linalg.multiply, theta[None, : self.fit.size], self.forms, arguments[None])
        if self.targets.plain:
            return arguments, arguments
        values = tape.values(len(self.targets.nodes))
        for group in self.targets.groups:
            (column,) = self._program(tape, group, arguments).columns([group.node])
            tape.call(chain_rule.place, column, group.targets, values)
        return values, arguments

    @cached_property
    def gradients(self) -> Tile:
        """[t, parameter]."""
        if self.targets.plain:
            return self.forms
        gradients = self.tape.values(len(self.targets.nodes), self.fit.size)
        for group in self.targets.groups:
            slopes = self._program(self.tape, group, self._arguments).columns(group.slopes)
            positions = np.array(list(group.forms.values()))
            self.tape.call(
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
        variances = ModelEstimates(self.frame, self.fit, targets).solved(Bread.OBSERVED).variances
        pairs = targets.standardised(centres.tolist()).with_pairs()
        return ModelEstimates(self.frame, self.fit, pairs, given=variances)

    @property
    def design_tape(self) -> Tape:
        """Where work goes that depends on the design alone, if the fit is by least squares."""
        return self.fit.design.tape if self.fit.family.least_squares else self.tape

    @property
    def target_tape(self) -> Tape:
        """Likewise for work that also depends on the targets' gradients."""
        return self.design_tape if self.targets.plain else self.tape

    def solved(self, bread: Bread) -> Solved:
        root = self.fit.expected_root if bread is Bread.EXPECTED else self.fit.root

        def build() -> Solved:
            solved = Solved(self.tape.values(len(self.values), self.fit.size), self.tape.values(len(self.values)))
            self.target_tape.call(
                linalg.solve_each,
                root=root,
                vectors=self.gradients,
                out=solved.directions,
                quadratic_forms=solved.variances,
            )
            return solved

        return self.once(("solved", id(root)), build)

    def influences(self, bread: Bread) -> list[Influences]:
        return [Influences(self.fit.scored_columns, self.fit.scores, self.solved(bread).directions, slice(None))]

    @cached_property
    def leverages(self) -> Leverages:
        fit, tape = self.fit, self.design_tape
        h, largest, status = tape.columns(self.n), tape.values(1), tape.values(1)
        tape.call(
            sandwich.leverage,
            columns=fit.x,
            root=fit.expected_root,
            weights=fit.working_weights,
            frequencies=self.rows.frequencies,
            out=h,
            largest=largest,
            status=status,
        )
        return Leverages(column_in(h), fit.p / self.rows.count, number_in(largest), status, tape)

    @cached_property
    def whitened(self) -> tuple[Tile, Tile]:
        """The columns z [p, n] and the targets' gradients [t, p], in units that make the information I."""
        fit, tape = self.fit, self.target_tape
        assert fit.rows.frequency is ONE
        z, white = tape.columns(fit.p, fit.n), tape.values(len(self.values), fit.p)
        tape.call(
            sandwich.whiten, fit.x, fit.working_weights, fit.expected_root, gradients=self.gradients, z=z, white=white
        )
        return z, white

    @property
    def linear_in_the_response(self) -> bool:
        return self.fit.family.least_squares and self.targets.linear

    def _deletions(self, clusters: Clusters | None) -> Tile:
        if clusters or not self.linear_in_the_response:
            return super()._deletions(clusters)
        (part,), leverages = self.influences(Bread.EXPECTED), self.leverages
        changes, h = self.tape.columns(len(self.values), self.n), Program(self.tape, self.n).column(leverages.h)
        self.tape.call(
            sandwich.delete_one,
            columns=part.columns,
            scores=part.scores,
            directions=part.directions,
            leverages=h,
            status=leverages.status,
            changes=changes,
        )
        return changes

    def reweighted(self, draw: Callable[[Tape], Tile], count: int) -> Tile | None:
        fit, tape, body, turn = self.fit, self.tape, self.tape.body(), np.zeros(1, np.int64)
        if not fit.family.least_squares or not self.rows.plain:
            return None
        spans = np.zeros((fit.p, 2), np.int64)
        thetas = tape.columns(fit.p, count)
        fit.design.tape.call(least_squares.nonzero_rows, fit.x, spans)
        body.call(
            least_squares.reweighted,
            columns=fit.x,
            nonzero=spans,
            residuals=fit.residuals,
            coefficients=fit.theta,
            status=fit.status,
            group=draw(body),
            turn=turn,
            out=thetas,
        )
        tape.call(repeat, body, -(-count // ROWS), turn)
        return self._at_each(thetas)

    def with_noise(
        self, scales: Tile, draw: Callable[[Tape], Tile], count: int, clusters: Clusters | None = None
    ) -> Tile:
        """The targets [t, count] of plain least squares, when the response is the fitted mean plus noise.

        The noise is scales [n] times what `draw(body)` makes for each row or cluster. The fit is linear in it.
        """
        fit, tape = self.fit, self.tape
        assert fit.family.least_squares and self.rows.plain
        bread, effects = tape.values(fit.p, fit.p), tape.columns(fit.p, self.n)
        identity = tape.constant(np.eye(fit.p))
        tape.call(linalg.solve_each, fit.root, identity, bread, quadratic_forms=tape.values(fit.p))
        for direction, column in zip(bread, effects, strict=True):
            tape.call(sandwich.influences, fit.x, scales[None], direction, out=column)
        if clusters:
            by_row, effects = effects, tape.columns(fit.p, len(clusters))
            tape.call(serial.sums_by, by_row, clusters.labels, effects)

        def change(body: Tape, _: np.ndarray) -> Tile:
            changes = body.values(fit.p)
            body.call(linalg.cross, columns=effects, column=draw(body), weights=None, out=changes)
            return changes

        thetas = repeated(tape, count, change)
        tape.call(least_squares.add_estimates, fit.theta, fit.status, thetas)
        return self._at_each(thetas)

    def _span_of(self, form: Tile) -> slice:
        """The parameters from its first to its last. A point on a spline has few, which a fixed design shows now."""
        used = np.flatnonzero(np.asarray(form[:, 0]))
        return slice(used[0], used[-1] + 1) if self.fit.design.tape.eager and len(used) else slice(None)

    def _at_each(self, thetas: Tile) -> Tile:
        """The targets [t, draw] at parameters [parameter, draw]."""
        tape, count = self.tape, thetas.shape[1]
        arguments = tape.columns(len(self.forms), count)
        for weights, column in zip(self.forms, arguments, strict=True):
            used = self._span_of(weights)
            tape.call(linalg.combine, thetas[used], weights[used], column)
        if self.targets.plain:
            return arguments
        draws = tape.columns(len(self.targets.nodes), count)
        for node, column in zip(self.targets.nodes, draws, strict=True):
            # The inputs are renamed in order, so that targets of one shape share their code.
            slots = {part: variable(k, per_row=True) for k, part in enumerate(walk([node])) if part.op == "input"}
            inputs = {slot: arguments[position(part)] for part, slot in slots.items()}
            program = Program(tape, count, inputs, budget=self._budget)
            program.write([(finite(substitute([node], slots)[0]), column)])
        return draws

    def rounding(self, refits: int = 0) -> Rounding:
        return Rounding(self.once(("noise", refits > 0), lambda: self._noise(refits > 0)), ULPS * refits**0.5)

    def _noise(self, refitted: bool) -> Tile:
        """[t]: a small share of the standard error that independent rows would give."""
        fit, noise = self.fit, self.tape.values(len(self.values))
        if not fit.family.least_squares:
            scale, times = number(self.tape, fit.unit), _UNCONVERGED**2
        else:
            scale, times = fit.pearson, CANCELLED**2 / fit.n
            if refitted:  # a refit sees the response, which may be far larger than the residuals
                rss = number_in(fit.pearson)
                squares = rss + (ULPS / CANCELLED) ** 2 * total_over_rows(self.rows.weight * Y * Y)
                scale = fit.of_response(apply("where", rss, squares, 0))
        self.tape.call(
            intervals.root_products,
            variances=self.solved(Bread.EXPECTED).variances,
            scale=scale,
            multiplier=times,
            out=noise,
        )
        return noise

    @cached_property
    def at_the_boundary(self) -> tuple[Tile, Tile]:
        """Where a negative binomial's size or a Student t's df is infinite, so is that target, and 1 / size is 0."""
        tape, targets = self.tape, self.targets
        infinite = [form(j) for j, row in enumerate(targets.rows) if any(row[k] for k in self._unbounded)]
        if not infinite:
            return self.values, self.status
        arguments = tape.values(len(self.forms))
        tape.call(linalg.multiply, self.fit.theta[None], self.forms, arguments[None])
        program = Program(tape, 1, {form(j): arguments[j : j + 1] for j in range(len(arguments))})
        at_infinity, far_out = (
            program.numbers(substitute(targets.nodes, dict.fromkeys(infinite, constant(place))))
            for place in (math.inf, _FAR_OUT)
        )
        values, status = tape.values(2, len(targets.nodes))
        tape.call(
            intervals.take_boundary_values,
            estimates=self.values,
            estimate_status=self.status,
            fit_status=self.fit.status,
            at_infinity=at_infinity,
            far_out=far_out,
            out=values,
            status=status,
        )
        return values, status
