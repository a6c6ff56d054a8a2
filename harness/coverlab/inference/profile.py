"""The search for the ends of a profile-likelihood set."""

import itertools
from collections.abc import Mapping
from functools import partial

import numpy as np

from coverlab.estimators.families import Y
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.estimators.targets import Group, Targets, form, position
from coverlab.expressions.budget import CompileBudget
from coverlab.expressions.calculus import gradient
from coverlab.expressions.graph import ZERO, Node, constant, substitute, variable
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import fill
from coverlab.inference.images import Ends, denominator_sign, inputs_of, is_linear, peel
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.control import repeat
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows
from coverlab_kernels.statistics import chain_rule, intervals, open_profile, profile

_FEW_TARGETS = 16
"""More targets of one shape than this, such as the points of a band, share one recorded search."""


class Profile:
    """Profiles one fit's likelihood, a target at a time, for the chi-square quantiles `squares` [level]."""

    def __init__(self, estimates: ModelEstimates, squares: np.ndarray) -> None:
        self.tape, self.forms, self.fit = estimates.tape, estimates.forms, estimates.fit.full
        self.has_supremum, self.status = estimates.fit.family.has_supremum, estimates.fit.status
        self.squares, self.budget = squares, CompileBudget()
        tape, fit = self.tape, self.fit
        self.theta, self.slope, self.target = tape.values(fit.size), tape.values(fit.size), tape.values(2)
        self.likelihood = fit.likelihood_at(self.theta)
        # The likelihood is nearly flat in a df beyond 20, or a size beyond that and the mean.
        ceiling = tape.constant(np.full(fit.size, np.inf))
        edge = fill("max(3, log(mean(y)))", y=Y) if fit.family.discrete else constant(3)
        for k, scalar in enumerate(fit.family.scalars):
            if scalar.unbounded:
                tape.call(linalg.copy, fit.of_response(edge), fit.scalar(ceiling, k))
        self.reach, self.ceiling = tape.constant(fit.reach), ceiling

    def find(self, targets: Targets, statuses: Tile, cells: Tile) -> Tile:
        """Put the limits in cells [FIELDS, t, level], for estimates with these statuses [t]. Gives the sets' own."""
        linear = np.zeros(len(statuses))
        for group in targets.groups:
            linear[group.targets] = is_linear(peel(group.node)[0])
            if len(group.targets) > _FEW_TARGETS and not group.numbers:
                self._find_in_turn(group, statuses, cells)
            else:
                for t in group.targets.tolist():
                    self._find_one(targets.nodes[t], statuses[t, None], cells[:, t])
        if not self.has_supremum:
            return statuses
        of_sets, tape = self.tape.values(len(statuses)), self.tape
        tape.call(open_profile.admit, self.status, tape.constant(linear), statuses, out=of_sets)
        return of_sets

    def _find_one(self, target: Node, status: Tile, cells: Tile) -> None:
        """Put the limits in cells [FIELDS, level]."""
        forms = {node: self.forms[position(node)] for node in inputs_of(target)}
        self._find(self.tape, target, forms, status, cells)

    def _find_in_turn(self, group: Group, statuses: Tile, cells: Tile) -> None:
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
        )
        from_maximum = partial(search, reach=self.reach, ceiling=self.ceiling, status=status)
        from_plateau = partial(search, gram=self.fit.design.gram, rows=self.fit.n, fit_status=self.status)
        image = Ends(variable("lower"), variable("upper"))
        for step in images:
            image = step(image)
        for level, square in enumerate(self.squares.tolist()):
            ends, crossings = tape.values(2, 2)
            for side, signed in enumerate((-square, square)):
                end = ends[side, None]
                if not is_linear(core):
                    from_maximum(profile.curved_limit, signed_critical=signed, out=end, crossings=crossings[side, None])
                    continue
                from_maximum(profile.linear_limit, signed_critical=signed, out=end)
                if self.has_supremum:
                    from_plateau(open_profile.limit, signed_critical=signed, out=end)
            tape.call(profile.join_ends, crossings, ends)
            homes = cells[intervals.LOWER, level, None], cells[intervals.UPPER, level, None]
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
        outputs += [(slopes.get(node, ZERO), partials[j, None]) for j, node in enumerate(inputs)]
        values = {node: arguments[j, None] for j, node in enumerate(inputs)}
        Program(body, 1, values, budget=self.budget).write(outputs)
        body.call(linalg.multiply, partials[None], forms.swapaxes(0, 1), self.slope[None, :p])
        return body
