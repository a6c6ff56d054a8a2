"""What a fitted candidate loses: its KL divergence from the truth, summed over a replicate's rows.

With g the true density of the response and f the candidate's, the loss at parameters theta is

    L(theta) = sum over rows i of E[log g(y | x_i) - log f(y | x_i, theta)],

where a quadrature rule takes each row's expectation over y.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from coverlab.data.sample import Sample
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.families import ETA, Y, raw
from coverlab.estimators.fitting import Fit
from coverlab.expressions.graph import ZERO, Node, constant, substitute, total_over_rows, variable
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab.expressions.resolve import fill
from coverlab.population.density import Rule
from coverlab.truth.model_error import ModelErrors
from coverlab.truth.new_rows import pseudo_true_pool, shared_with_new_rows
from coverlab.truth.projections import Projections
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows
from coverlab_kernels.statistics import selection, status

_LOG_OF_NOTHING = -1e300  # the logarithm of an empty sum
_VANISHING = -18.0  # a separated fit stops when the probabilities that tend to 0 are near exp(-25)

ColumnsFrom = Callable[[Tile | None], Tile]
"""The candidate's columns out of a pool; for None, out of the replicate's."""


class _Responses:
    """The quadrature rule at n rows, as columns of `length` entries: one for each of its responses at each row."""

    def __init__(self, tape: Tape, rule: Rule, given: Tile, n: int) -> None:
        """`given` holds the columns [n] that the rule depends on."""
        self.length, self._row_of = rule.size * n, np.tile(np.arange(n), rule.size)
        inputs = {slot: self._repeated(tape, column) for slot, column in zip(rule.given, given, strict=True)}
        self._y, weight, true = Program(tape, self.length, inputs).columns([rule.y, rule.weight, rule.log_density])
        self._weight, self._true_log_density = column_in(weight), column_in(true)

    def _repeated(self, tape: Tape, column: Tile) -> Tile:
        repeated = tape.columns(self.length)
        tape.call(rows.take, column, self._row_of, repeated)
        return repeated

    def weighted(self, tape: Tape) -> Tile:
        """Each response times its weight."""
        return Program(tape, self.length).column(fill("where(w > 0, w * y, 0)", w=self._weight, y=column_in(self._y)))

    def loss(self, log_density: Node) -> Node:
        term = fill("where(w > 0, w * (g - f), 0)", w=self._weight, g=self._true_log_density, f=log_density)
        return total_over_rows(term)

    def program(self, fit: Fit, theta: Tile, x: Tile, offset: Tile | None) -> Program:
        """For nodes in Y, ETA and the scalars, at the parameters theta for the columns x."""
        tape, p = fit.tape, fit.p
        inputs = {Y: self._y} | {raw(k): theta[p + k : p + k + 1] for k in range(len(fit.family.full.scalars))}
        if p:
            eta = tape.columns(fit.n)
            tape.call(linalg.combine, x, theta[:p], eta)
            if offset is not None:
                eta = Program(tape, fit.n).column(column_in(eta) + column_in(offset))
            inputs[ETA] = self._repeated(tape, eta)
        return Program(tape, self.length, inputs)


class _NewRows(NamedTuple):
    """A second set of n rows from the process."""

    pool: Tile
    offsets: dict[Node, Tile]
    pseudo_true_pool: Tile | None
    """The columns that the pseudo-true parameters belong to, if those are not the pool."""
    responses: _Responses


class _AkaikeMixture:
    """The candidates' densities, with weights in proportion to exp(loglik - k). Both sums are kept as logarithms."""

    def __init__(self, tape: Tape, length: int) -> None:
        self._density, self._weight = tape.columns(length), tape.values(1)
        empty = constant(_LOG_OF_NOTHING)
        Program(tape, length).write([(empty, self._density), (empty, self._weight)])

    def add_density(self, log_weighted_density: Node, included: Node) -> tuple[Node, Tile]:
        """An output for a program."""
        return _log_add(column_in(self._density), log_weighted_density, included), self._density

    def add_weight(self, log_weight: Node, included: Node) -> tuple[Node, Tile]:
        return _log_add(number_in(self._weight), log_weight, included), self._weight

    def share(self, log_weight: Node, included: Node) -> Node:
        """Of all the weight so far, for a candidate that is about to be added."""
        return fill("where(included, expit(b - a), 0)", a=number_in(self._weight), b=log_weight, included=included)

    def loss(self, responses: _Responses) -> Node:
        """NaN if no candidate was included."""
        names = {"density": column_in(self._density), "weight": number_in(self._weight)}
        names["nothing"] = constant(_LOG_OF_NOTHING)
        log_density = fill("where(density > nothing, density - weight, -inf)", **names)
        return fill("where(weight > nothing, loss, nan)", loss=responses.loss(log_density), **names)


def _log_add(a: Node, b: Node, included: Node) -> Node:
    """log(exp(a) + exp(b)) where b is included, and else a."""
    return fill("where(included, max(a, b) + log1p(exp(-abs(a - b))), a)", a=a, b=b, included=included)


class Losses:
    """The `extra` of a contest. As the candidates go by, it also mixes their densities with Akaike weights.

    With theta* the pseudo-true value, l the log-likelihood, and L' the loss on new rows, it gives

        loss    L(estimate), on the replicate's rows
        gain    l(estimate) - l(theta*)
        excess  L'(estimate) - L'(theta*)

    The last two are the halves of the optimism. It gives the `model_error` too.
    """

    def __init__(self, sample: Sample, rule: Rule, candidates: Candidates, pseudo_true: Projections) -> None:
        self._sample, self._candidates, self._pseudo_true = sample, candidates, pseudo_true
        self._responses = _Responses(sample.tape, rule, sample.columns(list(rule.given.values())), sample.n)
        true_pool = pseudo_true_pool(candidates, sample.process)
        if true_pool == list(candidates.pool):
            true_pool = []
        self._new = self._new_rows(rule, true_pool)
        self._pseudo_true_pool = sample.columns(true_pool) if true_pool else None
        self._mixture = _AkaikeMixture(sample.tape, self._responses.length)
        self.model_errors = ModelErrors(sample, candidates, rule, self._responses.weighted(sample.tape))

    def _new_rows(self, rule: Rule, true_pool: Sequence[Node]) -> _NewRows:
        sample, candidates = self._sample, self._candidates
        offsets = [offset for offset in dict.fromkeys(candidates.offsets) if offset is not ZERO]
        lists = [candidates.pool, offsets, list(rule.given.values()), true_pool]
        shared = shared_with_new_rows(candidates, sample.process)
        slots = {node: variable(("shared", k), per_row=True) for k, node in enumerate(shared)}
        inputs = dict(zip(slots.values(), sample.columns(shared), strict=True))
        program = Program(sample.tape, sample.n, inputs, sample.stream("new rows"))
        columns = program.columns(substitute(itertools.chain(*lists), slots))
        ends = np.cumsum([0, *map(len, lists)])
        pool, new_offsets, given, new_true_pool = (columns[start:end] for start, end in itertools.pairwise(ends))
        return _NewRows(
            pool=pool,
            offsets=dict(zip(offsets, new_offsets, strict=True)),
            pseudo_true_pool=new_true_pool if true_pool else None,
            responses=_Responses(sample.tape, rule, given, sample.n),
        )

    def __call__(self, fit: Fit, columns: ColumnsFrom, group: np.ndarray, turn: np.ndarray) -> Mapping[str, Tile]:
        """`fit` is of candidate group[turn[0]]. All in a group have one family, offset and size."""
        tape, candidates, maximum = fit.tape, self._candidates, number_in(fit.loglik)
        competes = _competes(fit)
        fitted = _fitted_log_density(fit)

        theta_star = _for_this_turn(tape, [self._pseudo_true.parameters[c] for c in group], turn)
        at_theta_star = tape.values(1)
        loglik = total_over_rows(fit.family.full.loglik)
        fit.write(tape, [(loglik, at_theta_star)], theta_star, x=columns(self._pseudo_true_pool))
        offset = self._new.offsets.get(candidates.offsets[group[0]])
        excess = self._excess(fit, fitted, theta_star, columns, offset)

        # A model that was listed twice enters the mixture once.
        is_first = number_in(_for_this_turn(tape, [[c not in candidates.repeats] for c in group], turn))
        included = competes * is_first
        log_weight = maximum - int(candidates.k[group[0]])
        program, loss_tile = self._responses.program(fit, fit.estimate, fit.x, fit.offset), tape.values(1)
        add_density = self._mixture.add_density(log_weight + fitted, included)
        program.write([(self._responses.loss(fitted), loss_tile), add_density])

        loss = number_in(loss_tile)
        quantities = {
            "loss": loss,
            "gain": maximum - number_in(at_theta_star),
            "excess": fill("where(loss < inf, excess, loss)", loss=loss, excess=excess),
            "model_error": self.model_errors.of(fit, self._mixture.share(log_weight, included)),
        }
        tiles = {name: tape.values(1) for name in quantities}
        outputs = [(fill("where(c, a, nan)", a=node, c=competes), tiles[name]) for name, node in quantities.items()]
        program.write([*outputs, self._mixture.add_weight(log_weight, included)])
        return tiles

    def _excess(self, fit: Fit, fitted: Node, theta_star: Tile, columns: ColumnsFrom, offset: Tile | None) -> Node:
        responses, true_pool = self._new.responses, self._new.pseudo_true_pool
        x = columns(self._new.pool)
        true_x = x if true_pool is None else columns(true_pool)
        least = responses.program(fit, theta_star, true_x, offset).numbers([responses.loss(fit.family.full.loglik)])
        loss = responses.program(fit, _unconditioned(fit), x, offset).numbers([responses.loss(fitted)])
        return number_in(loss) - number_in(least)

    def averaged(self) -> Tile:
        """The mixture's loss [1], once every candidate has been added."""
        return Program(self._sample.tape, self._responses.length).numbers([self._mixture.loss(self._responses)])


def _competes(fit: Fit) -> Node:
    flag = fit.tape.values(1)
    fit.tape.call(selection.competes, fit.loglik, fit.status, flag)
    return number_in(flag)


def _fitted_log_density(fit: Fit) -> Node:
    """A separated fit is the limit in which some outcomes have probability 0, not where its search stopped."""
    if not fit.family.discrete:  # a density stays positive as its mean tends to 0
        return fit.family.full.loglik
    separated = number_in(number(fit.tape, fill("a == b", a=number_in(fit.status), b=status.SEPARATED)))
    text = "where(separated * (f < vanishing), -inf, f)"
    return fill(text, separated=separated, f=fit.family.full.loglik, vanishing=_VANISHING)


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
