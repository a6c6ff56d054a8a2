"""What each fitted candidate loses in one replicate, and the two halves of its optimism.

With theta* the pseudo-true value, l the log-likelihood, L the KL loss on the replicate's rows (see `kl_loss`), and L'
that on n new rows from the process:

    loss    L(estimate)
    gain    l(estimate) - l(theta*)
    excess  L'(estimate) - L'(theta*)

Their means over the replicates are `kl_risk`, `optimism_gain` and `optimism_loss`. A fit's `model_error` is
taken beside them.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from coverlab.data.sample import Sample
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.fitting import Fit
from coverlab.expressions.graph import ZERO, Node, substitute, total_over_rows, variable
from coverlab.expressions.program import Program, number_in
from coverlab.expressions.resolve import fill
from coverlab.population.density import Rule
from coverlab.truth.akaike_mixture import AkaikeMixture
from coverlab.truth.kl_loss import KlLoss, fitted_log_density, normal_parameters
from coverlab.truth.model_error import ModelErrors
from coverlab.truth.new_rows import pseudo_true_pool, shared_with_new_rows
from coverlab.truth.projections import Projections
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import selection

ColumnsFrom = Callable[[Tile | None], Tile]
"""The candidate's columns out of a pool; for None, out of the replicate's."""


class _NewRows(NamedTuple):
    """A second set of n rows from the process."""

    pool: Tile
    offsets: dict[Node, Tile]
    pseudo_true_pool: Tile | None
    """The columns that the pseudo-true parameters belong to, if those are not the pool."""
    loss: KlLoss
    """L'."""


class Losses:
    """The `extra` of a contest, which calls it with each fit. It also mixes the fitted densities as they go by."""

    def __init__(self, sample: Sample, rule: Rule, candidates: Candidates, pseudo_true: Projections) -> None:
        self._candidates, self._pseudo_true = candidates, pseudo_true
        self._loss = KlLoss.by_rule(sample.tape, rule, sample.columns(list(rule.given.values())), sample.n)
        true_pool = pseudo_true_pool(candidates, sample.process)
        if true_pool == list(candidates.pool):
            true_pool = []
        self._new = _draw_new_rows(sample, rule, candidates, true_pool)
        self._pseudo_true_pool = sample.columns(true_pool) if true_pool else None
        self._mixture = AkaikeMixture(sample.tape, self._loss)
        self.model_errors = ModelErrors(sample, candidates, self._loss.true_mean)

    def __call__(self, fit: Fit, columns: ColumnsFrom, group: np.ndarray, turn: np.ndarray) -> Mapping[str, Tile]:
        """Each quantity [1], NaN if the fit has failed.

        `fit` is of candidate group[turn[0]]. All in a group have one family, offset and size.
        """
        tape, candidates = fit.tape, self._candidates
        competes, log_density = _competes(fit), fitted_log_density(fit)
        theta_star = _for_this_turn(tape, [self._pseudo_true.parameters[c] for c in group], turn)
        offset = self._new.offsets.get(candidates.offsets[group[0]])
        gain = self._gain(fit, theta_star, columns)
        excess = self._excess(fit, log_density, theta_star, columns, offset)

        # A model that was listed twice enters the mixture once.
        is_first = number_in(_for_this_turn(tape, [[c not in candidates.repeats] for c in group], turn))
        log_weight, in_mixture = number_in(fit.loglik) - int(candidates.k[group[0]]), competes * is_first
        loss = self._loss_while_mixing(fit, log_density, log_weight, in_mixture)
        model_error = self.model_errors.of(fit, self._mixture.share(log_weight, in_mixture))

        excess = fill("where(loss < inf, excess, loss)", loss=loss, excess=excess)
        quantities = {"loss": loss, "gain": gain, "excess": excess, "model_error": model_error}
        tiles = {name: tape.values(1) for name in quantities}
        outputs = [(fill("where(c, a, nan)", a=node, c=competes), tiles[name]) for name, node in quantities.items()]
        Program(tape, self._loss.length).write([*outputs, self._mixture.add_weight(log_weight, in_mixture)])
        return tiles

    def _loss_while_mixing(self, fit: Fit, log_density: Node, log_weight: Node, in_mixture: Node) -> Node:
        """L(estimate). But for a normal family, the kernel that computes it adds the fit to the mixture too."""
        own, loss = self._loss.for_family(fit.family), fit.tape.values(1)
        outputs = [(own.of(log_density), loss)]
        if normal := normal_parameters(fit.family):
            self._mixture.add_normal_density(fit, *normal, log_weight, in_mixture)
        else:
            outputs += self._mixture.add_density(log_weight, log_density, in_mixture)
        own.program(fit, fit.estimate, fit.x, fit.offset).write(outputs)
        return number_in(loss)

    def _gain(self, fit: Fit, theta_star: Tile, columns: ColumnsFrom) -> Node:
        """l(estimate) - l(theta*)."""
        loglik, at_theta_star = total_over_rows(fit.family.full.loglik), fit.tape.values(1)
        fit.write(fit.tape, [(loglik, at_theta_star)], theta_star, x=columns(self._pseudo_true_pool))
        return number_in(fit.loglik) - number_in(at_theta_star)

    def _excess(self, fit: Fit, log_density: Node, theta_star: Tile, columns: ColumnsFrom, offset: Tile | None) -> Node:
        """L'(estimate) - L'(theta*)."""
        loss, true_pool = self._new.loss.for_family(fit.family), self._new.pseudo_true_pool
        x = columns(self._new.pool)
        true_x = x if true_pool is None else columns(true_pool)
        at_theta_star = loss.program(fit, theta_star, true_x, offset).numbers([loss.of(fit.family.full.loglik)])
        at_estimate = loss.program(fit, _unconditioned(fit), x, offset).numbers([loss.of(log_density)])
        return number_in(at_estimate) - number_in(at_theta_star)

    def averaged(self) -> Tile:
        """The Akaike mixture's loss [1], once every candidate has been added."""
        return self._mixture.loss()


def _draw_new_rows(sample: Sample, rule: Rule, candidates: Candidates, true_pool: Sequence[Node]) -> _NewRows:
    """From a stream of their own. What they share with the replicate (see `new_rows`) is not drawn again."""
    shared = shared_with_new_rows(candidates, sample.process)
    slots = {node: variable(("shared", k), per_row=True) for k, node in enumerate(shared)}
    inputs = dict(zip(slots.values(), sample.columns(shared), strict=True))
    program = Program(sample.tape, sample.n, inputs, sample.stream("new rows"))

    # All in one call, so that they come from the same draws.
    offsets = [offset for offset in dict.fromkeys(candidates.offsets) if offset is not ZERO]
    lists = [candidates.pool, offsets, list(rule.given.values()), true_pool]
    columns = program.columns(substitute(itertools.chain(*lists), slots))
    ends = np.cumsum([0, *map(len, lists)])
    pool, new_offsets, given, new_true_pool = (columns[start:end] for start, end in itertools.pairwise(ends))
    return _NewRows(
        pool=pool,
        offsets=dict(zip(offsets, new_offsets, strict=True)),
        pseudo_true_pool=new_true_pool if true_pool else None,
        loss=KlLoss.by_rule(sample.tape, rule, given, sample.n),
    )


def _competes(fit: Fit) -> Node:
    """1 if the fit has a likelihood that a criterion can use, and else 0."""
    flag = fit.tape.values(1)
    fit.tape.call(selection.competes, fit.loglik, fit.status, flag)
    return number_in(flag)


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
