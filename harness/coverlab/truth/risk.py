"""What a fitted candidate loses: its KL divergence from the truth, summed over a replicate's rows."""

import itertools
from collections.abc import Callable, Mapping

import numpy as np

from coverlab.data.sample import Sample
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.families import ETA, Y, raw
from coverlab.estimators.fitting import Fit
from coverlab.expressions.graph import ZERO, Node, constant, substitute, variable
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import fill
from coverlab.population.density import Rule
from coverlab.truth.new_rows import pseudo_true_pool, shared_with_new_rows
from coverlab.truth.projections import Projections
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows
from coverlab_kernels.statistics import selection, status

_WEIGHT, _TRUE, _MIXED = (variable(name, per_row=True) for name in ("node weight", "true log density", "log mixture"))
_SEPARATED = variable("separated")
_LOG_ADD = "where(able, max(a, b) + log1p(exp(-abs(a - b))), a)"
_NOTHING = -1e300  # the logarithm of an empty sum
_VANISHING = -18.0  # a separated fit stops when the probabilities that tend to 0 are near exp(-25)


class _Nodes:
    """The quadrature rule at n rows: for each of its nodes, the response, its weight and the true log density."""

    def __init__(self, tape: Tape, rule: Rule, given: Tile, n: int) -> None:
        self.rows, self._order = rule.size * n, np.tile(np.arange(n), rule.size)
        spread = {slot: self.spread(tape, column) for slot, column in zip(rule.given, given, strict=True)}
        self.inputs = dict(zip((Y, _WEIGHT, _TRUE), tape.columns(3, self.rows), strict=True))
        outputs = zip((rule.y, rule.weight, rule.log_density), self.inputs.values(), strict=True)
        Program(tape, self.rows, spread).write(list(outputs))

    def spread(self, tape: Tape, column: Tile) -> Tile:
        """A column [n], repeated for each node."""
        repeated = tape.columns(self.rows)
        tape.call(rows.take, column, self._order, repeated)
        return repeated

    def program(self, fit: Fit, theta: Tile, x: Tile, offset: Tile | None, more: Mapping[Node, Tile]) -> Program:
        """For nodes in Y, ETA and the scalars, at the parameters theta for the columns x."""
        tape, scalars = fit.tape, range(len(fit.family.full.scalars))
        inputs = self.inputs | {raw(k): theta[fit.p + k :][:1] for k in scalars} | dict(more)
        if fit.p:
            eta = tape.columns(fit.n)
            tape.call(linalg.combine, x, theta[: fit.p], eta)
            if offset is not None:
                shift = variable("offset", per_row=True)
                eta = Program(tape, fit.n, {ETA: eta, shift: offset}).column(ETA + shift)
            inputs[ETA] = self.spread(tape, eta)
        return Program(tape, self.rows, inputs)


def _loss(log_density: Node) -> Node:
    return Node("sum", (fill("where(w > 0, w * (g - f), 0)", w=_WEIGHT, g=_TRUE, f=log_density),))


def _in_the_limit(log_density: Node) -> Node:
    """A separated fit is the limit in which some outcomes have probability 0, not where its search stopped."""
    text = "where(separated * (f < vanishing), -inf, f)"
    return fill(text, separated=_SEPARATED, f=log_density, vanishing=_VANISHING)


class Losses:
    """The `extra` of a contest. As the candidates go by it also mixes their densities with Akaike weights.

    `loss` is on the replicate's own rows. The two halves of the optimism are `gain`, the log-likelihood at the estimate
    less that at the pseudo-true value, and `excess`, the reverse on new rows whose responses are integrated out.
    """

    def __init__(self, sample: Sample, rule: Rule, candidates: Candidates, pseudo_true: Projections) -> None:
        self.sample, self.candidates, self.pseudo_true = sample, candidates, pseudo_true
        tape, given = sample.tape, list(rule.given.values())
        self.own = _Nodes(tape, rule, sample.columns(given), sample.n)
        offsets = [offset for offset in dict.fromkeys(candidates.offsets) if offset is not ZERO]
        pool, true_pool = list(candidates.pool), pseudo_true_pool(candidates, sample.process)
        true_pool = [] if true_pool == pool else true_pool
        self.new_pool, new_offsets, new_given, new_true_pool = self._new_rows([pool, offsets, given, true_pool])
        self.true_pool = sample.columns(true_pool) if true_pool else None
        """None for the replicate's own."""
        self.new_true_pool = new_true_pool if true_pool else self.new_pool
        self.new_offsets = dict(zip(offsets, new_offsets, strict=True))
        self.new = _Nodes(tape, rule, new_given, sample.n)
        self.mixed, self.total = tape.columns(self.own.rows), tape.values(1)
        Program(tape, self.own.rows).write([(constant(_NOTHING), self.mixed), (constant(_NOTHING), self.total)])

    def _new_rows(self, lists: list[list[Node]]) -> list[Tile]:
        """Columns for each list of nodes, all on the same new rows."""
        sample = self.sample
        shared = shared_with_new_rows(self.candidates, sample.process)
        slots = {node: variable(("shared", k), per_row=True) for k, node in enumerate(shared)}
        nodes = substitute([node for nodes in lists for node in nodes], slots)
        inputs = dict(zip(slots.values(), sample.columns(shared), strict=True))
        new = sample.tape.columns(len(nodes), sample.n)
        Program(sample.tape, sample.n, inputs, sample.stream("new rows")).write(list(zip(nodes, new, strict=True)))
        return [new[start:end] for start, end in itertools.pairwise(np.cumsum([0, *map(len, lists)]))]

    def __call__(
        self, fit: Fit, columns: Callable[[Tile | None], Tile], numbers: np.ndarray, turn: np.ndarray
    ) -> Mapping[str, Tile]:
        tape, loglik, first = fit.tape, fit.family.full.loglik, numbers[0]
        best, able, state, at_truth = map(variable, ("best", "able", "status", "at truth"))
        loss, new_loss, new_least = map(variable, ("loss", "new loss", "new least"))
        known = {node: tape.values(1) for node in (able, _SEPARATED, at_truth, loss, new_loss, new_least)}
        known |= {best: fit.loglik, state: fit.status}
        tape.call(selection.competes, fit.loglik, fit.status, known[able])
        Program(tape, 1, known).write([(fill("a == b", a=state, b=status.SEPARATED), known[_SEPARATED])])

        truth = _for_this_turn(tape, [self.pseudo_true.parameters[c] for c in numbers], turn)
        fit.write(tape, [(Node("sum", (loglik,)), known[at_truth])], truth, x=columns(self.true_pool))
        x, offset = columns(self.new_pool), self.new_offsets.get(self.candidates.offsets[first])
        true_x = x if self.true_pool is None else columns(self.new_true_pool)
        self.new.program(fit, truth, true_x, offset, {}).write([(_loss(loglik), known[new_least])])
        fitted = _in_the_limit(loglik)
        self.new.program(fit, _unconditioned(fit), x, offset, known).write([(_loss(fitted), known[new_loss])])

        # A model that was listed twice enters the mixture once.
        original, total = variable("original"), variable("total")
        known |= {original: _for_this_turn(tape, [[c not in self.candidates.repeats] for c in numbers], turn)}
        known |= {total: self.total, _MIXED: self.mixed}
        log_weight = best - int(self.candidates.k[first])
        mixed = fill(_LOG_ADD, a=_MIXED, b=log_weight + fitted, able=able * original)
        program = self.own.program(fit, fit.estimate, fit.x, fit.offset, known)
        program.write([(_loss(fitted), known[loss]), (mixed, self.mixed)])

        excess = fill("where(loss < inf, new - least, loss)", loss=loss, new=new_loss, least=new_least)
        outputs = {"loss": loss, "gain": best - at_truth, "excess": excess}
        found = {name: tape.values(1) for name in outputs}
        written = [(fill("where(able, a, nan)", a=node, able=able), found[name]) for name, node in outputs.items()]
        program.write([*written, (fill(_LOG_ADD, a=total, b=log_weight, able=able * original), self.total)])
        return found

    def averaged(self) -> Tile:
        """The mixture's loss [1], once every candidate has been added."""
        tape, total, found = self.sample.tape, variable("total"), self.sample.tape.values(1)
        log_density = fill("where(mixed > nothing, mixed - total, -inf)", mixed=_MIXED, total=total, nothing=_NOTHING)
        loss = fill("where(total > nothing, loss, nan)", total=total, nothing=_NOTHING, loss=_loss(log_density))
        Program(tape, self.own.rows, self.own.inputs | {total: self.total, _MIXED: self.mixed}).write([(loss, found)])
        return found


def _for_this_turn(tape: Tape, values: list[list[float]], turn: np.ndarray) -> Tile:
    """Row turn[0] of values [candidate, k]."""
    table, row = tape.columns(len(values), len(values[0])), tape.columns(1, len(values[0]))
    table[:] = np.array(values, float)[..., None]
    tape.call(selection.take_columns, pool=table, members=np.arange(len(values))[:, None].copy(), turn=turn, out=row)
    return row[0]


def _unconditioned(fit: Fit) -> Tile:
    """The estimate, for the columns as they were before conditioning."""
    theta = fit.tape.values(len(fit.estimate))
    fit.tape.call(linalg.copy, fit.estimate, theta)
    if fit.p:
        fit.tape.call(
            linalg.multiply, fit.estimate[None, : fit.p], fit.design.basis.swapaxes(0, 1), theta[None, : fit.p]
        )
    return theta
