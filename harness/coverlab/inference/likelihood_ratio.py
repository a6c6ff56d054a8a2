"""Profile-likelihood intervals, and the likelihood-ratio region."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from coverlab.estimators.estimates import ModelEstimates
from coverlab.estimators.families import ETA, Y, raw
from coverlab.estimators.fitting import Design, Fit, Likelihood
from coverlab.estimators.model import Model
from coverlab.estimators.targets import Group, form, position
from coverlab.experiment.document import Field
from coverlab.expressions.budget import CompileBudget
from coverlab.expressions.calculus import gradient
from coverlab.expressions.graph import ZERO, Node, constant, substitute, total, variable
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import fill
from coverlab.inference.base import Analysis, Limits, Method, Setting
from coverlab.inference.boundary import with_limits
from coverlab.inference.images import Ends, denominator_sign, inputs_of, is_linear, peel
from coverlab.inference.variances import StandardError
from coverlab.inference.wald import critical_values, wald_limits
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.control import repeat
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows
from coverlab_kernels.statistics import chain_rule, intervals, profile

_FEW_TARGETS = 16
"""More targets of one shape than this, such as the points of a band, share one recorded search."""


class LikelihoodRatio(Method):
    has_joint, has_errors = True, False

    def __init__(self, options: Mapping[str, Field], setting: Setting) -> None:
        asked = options["likelihood_ratio"]
        model = setting.model(asked, "a likelihood-ratio interval")
        if setting.process.n <= model.size:
            raise asked.error(f"a likelihood-ratio interval needs more rows than parameters ({model.size})")
        self.gaussian, self.dispersed = model.family.least_squares, model.family.with_dispersion is not None
        self.work = 0.3 if self.gaussian and model.targets.linear else 3.0 * len(model.labels)

    def attach(self, analysis: Analysis) -> Limits:
        estimates, tape, squares = analysis.fitted, analysis.sample.tape, critical_values(analysis.levels) ** 2
        values, statuses = with_limits(estimates)
        if estimates.exactly_linear:  # twice the drop is n log(1 + z^2 / n), with the maximum-likelihood error
            variance, n = StandardError("fisher", dispersion="ml").variance(estimates), estimates.n
            limits = wald_limits(analysis, values, variance, np.sqrt(n * np.expm1(squares / n)))
        else:
            limits, search = Limits(analysis.cells()), _Search(estimates, squares)
            for group in estimates.targets.groups:
                if len(group.targets) > _FEW_TARGETS and not group.numbers:
                    search.find_in_turn(group, statuses, limits.cells)
                else:
                    for t in group.targets.tolist():
                        search.find_one(estimates.targets.nodes[t], statuses[t, None], limits.cells[:, t])
        tape.call(intervals.complete_cells, values, statuses, limits.cells)
        return limits

    def limit(self, limits: Mapping[str, np.ndarray]) -> np.ndarray | None:
        return limits["observed"] if self.gaussian or not self.dispersed else None

    def joint(self, analysis: Analysis, whole: Model, truth: np.ndarray) -> Tile:
        """A dispersion is not part of the parameter, and is maximised over."""
        sample, tape, fit, family = analysis.sample, analysis.sample.tape, analysis.fitted.fit, whole.family
        eta = whole.matrix.offset + total(
            b * column for b, column in zip(truth.tolist(), whole.matrix.columns, strict=False)
        )
        offset, at_truth = sample.columns([eta])[0], tape.values(1)
        if family.with_dispersion:
            held = replace(family.with_dispersion, mean=None)
            at_truth = Fit(tape, held, Design(tape, fit.x[:0]), fit.y, offset).loglik
        else:
            scalars = family.unconstrained([constant(value) for value in truth[fit.p :]])
            known = {raw(k): scalar for k, scalar in enumerate(scalars)}
            node = Node("sum", tuple(substitute([family.loglik], known)))
            Program(tape, fit.n, {Y: fit.y, ETA: offset}).write([(node, at_truth)])
        best, other, found = variable("best"), variable("other"), tape.values(1)
        Program(tape, 1, {best: fit.loglik, other: at_truth}).write([(2 * (best - other), found)])
        return found


class _Search:
    """Profiles one fit's likelihood, a target at a time, for the chi-square quantiles `squares` [level]."""

    def __init__(self, estimates: ModelEstimates, squares: np.ndarray) -> None:
        self.tape, self.forms, self.fit = estimates.tape, estimates.forms, estimates.fit.full
        self.squares, self.budget = squares, CompileBudget()
        tape, fit = self.tape, self.fit
        self.theta, self.slope, self.target = tape.values(fit.size), tape.values(fit.size), tape.values(2)
        self.likelihood = Likelihood(fit, self.theta)
        # The likelihood is nearly flat in a df beyond 20, or a size beyond that and the mean.
        ceiling = tape.constant(np.full(fit.size, np.inf))
        edge = fill("max(3, log(mean(y)))", y=Y) if fit.family.discrete else constant(3)
        for k, scalar in enumerate(fit.family.scalars):
            if scalar.unbounded:
                Program(tape, fit.n, {Y: fit.y}).write([(edge, ceiling[fit.p + k :][:1])])
        self.reach, self.ceiling = tape.constant(fit.reach), ceiling

    def find_one(self, target: Node, status: Tile, cells: Tile) -> None:
        """Put the limits in cells [FIELDS, level]."""
        forms = {node: self.forms[position(node)] for node in inputs_of(target)}
        self._find(self.tape, target, forms, status, cells)

    def find_in_turn(self, group: Group, statuses: Tile, cells: Tile) -> None:
        """Put the limits of the group's targets in cells [FIELDS, t, level], from steps that are played for each."""
        tape, body, turn = self.tape, self.tape.body(), np.zeros(1, np.int64)
        members, (fields, _, levels, _) = len(group.targets), cells.shape
        all_forms = tape.values(len(group.forms), self.forms.shape[1], members)
        for positions, slot_forms in zip(group.forms.values(), all_forms, strict=True):
            for parameter, weights in enumerate(slot_forms):
                tape.call(rows.take, self.forms[:, parameter], positions, weights)
        all_statuses, all_cells = tape.values(1, 1, members), tape.values(fields, levels, members)
        tape.call(rows.take, statuses, group.targets, all_statuses[0, 0])

        forms, status, one = body.values(*all_forms.shape[:2]), body.values(1, 1), body.values(fields, levels)
        body.call(intervals.recall, all_forms, turn, forms)
        body.call(intervals.recall, all_statuses, turn, status)
        inputs = [form(j) for j in range(len(forms))]
        (target,) = substitute([group.node], dict(zip(group.forms, inputs, strict=True)))
        self._find(body, target, dict(zip(inputs, forms, strict=True)), status[0], one)
        body.call(intervals.record, one, turn, all_cells)
        tape.call(repeat, body, members, turn)
        for field, level in itertools.product((intervals.LOWER, intervals.UPPER), range(levels)):
            tape.call(chain_rule.place, all_cells[field, level], group.targets, cells[field, :, level])

    def _find(self, tape: Tape, target: Node, forms: Mapping[Node, Tile], status: Tile, cells: Tile) -> None:
        """`forms` has the weights [parameter] of each of the target's inputs."""
        likelihood = self.likelihood
        core, images = peel(target)
        search = partial(
            tape.call,
            evaluate=self._evaluation(tape, core, forms),
            theta=self.theta,
            loglik=likelihood.value,
            gradient=likelihood.gradient,
            information=likelihood.information,
            target=self.target,
            slope=self.slope,
            estimate=self.fit.theta,
            reach=self.reach,
            ceiling=self.ceiling,
            status=status,
        )
        image = Ends(variable("lower"), variable("upper"))
        for step in images:
            image = step(image)
        for level, square in enumerate(self.squares.tolist()):
            ends, crossings = tape.values(2, 2)
            for side, signed in enumerate((-square, square)):
                end = ends[side, None]
                if is_linear(core):
                    search(profile.linear_limit, signed_critical=signed, out=end)
                else:
                    search(profile.curved_limit, signed_critical=signed, out=end, crossings=crossings[side, None])
            tape.call(profile.join_ends, crossings, ends)
            homes = cells[intervals.LOWER, level:][:1], cells[intervals.UPPER, level:][:1]
            program = Program(tape, 1, {variable("lower"): ends[:1], variable("upper"): ends[1:]}, budget=self.budget)
            program.write(list(zip(image, homes, strict=True)))

    def _evaluation(self, tape: Tape, core: Node, weights: Mapping[Node, Tile]) -> Tape:
        """Steps that give the likelihood at theta, and the target with its denominator's sign and its slope."""
        inputs, slopes, p = inputs_of(core), gradient(core, weights), self.forms.shape[1]
        forms, (arguments, partials) = tape.values(len(inputs), p), tape.values(2, len(inputs))
        for node, row in zip(inputs, forms, strict=True):
            tape.call(linalg.copy, weights[node], row)
        body = tape.body()
        body.extend(self.likelihood.steps)
        body.call(linalg.multiply, self.theta[None, :p], forms, arguments[None])
        outputs = [(core, self.target[:1]), (denominator_sign(core), self.target[1:])]
        outputs += [(slopes.get(node, ZERO), partials[j:][:1]) for j, node in enumerate(inputs)]
        values = {node: arguments[j:][:1] for j, node in enumerate(inputs)}
        Program(body, 1, values, budget=self.budget).write(outputs)
        body.call(linalg.multiply, partials[None], forms.swapaxes(0, 1), self.slope[None, :p])
        return body
