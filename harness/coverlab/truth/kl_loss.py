"""The KL divergence of a fitted density f from the true one g, summed over some rows.

    L(theta) = sum over rows i of E[log g(y | x_i) - log f(y | x_i, theta)]

A quadrature rule takes each row's expectation over y, so L is a weighted sum over every response at every row.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from coverlab.data.distributions import NORMAL
from coverlab.estimators.families import ETA, Family, Y, raw
from coverlab.estimators.fitting import Fit
from coverlab.expressions.graph import ONE, Node, apply, table, total_over_rows, walk
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab.expressions.resolve import fill
from coverlab.population.density import Rule
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows
from coverlab_kernels.statistics import status

_VANISHING = -18.0  # a separated fit stops when the probabilities that tend to 0 are near exp(-25)


class KlLoss:
    """A rule at n rows, as columns of `length` entries: one for each of its responses at each row."""

    def __init__(self, tape: Tape, n: int, y: Tile, weight: Tile, true_log_density: Tile) -> None:
        """What all the fits share goes on `tape`."""
        self._tape, self._n, self.length, self._y = tape, n, len(y), y
        self._weight, self._true_log_density = column_in(weight), column_in(true_log_density)

    @staticmethod
    def by_rule(tape: Tape, rule: Rule, given: Tile, n: int) -> "KlLoss":
        """`given` holds the columns [n] that the rule depends on."""
        nodes, length = [rule.y, rule.weight, rule.log_density], rule.size * n
        at_rows = Program(tape, n, dict(zip(rule.given, given, strict=True)))
        inputs = {part: _repeated(tape, at_rows.column(part), length) for part in _same_for_all_responses(nodes)}
        return KlLoss(tape, n, *Program(tape, length, inputs).columns(nodes))

    def _expected(self, node: Node) -> Node:
        """[n]: each row's weighted sum over its responses."""
        tape, size = self._tape, self.length // self._n
        terms = Program(tape, self.length).column(fill("where(w > 0, w * a, 0)", w=self._weight, a=node))
        by_row, sums = terms.reshape(size, self._n, tape.width).swapaxes(0, 1), tape.columns(self._n)
        tape.call(linalg.multiply, by_row, tape.constant(np.ones((1, size))), sums[:, None])
        return column_in(sums)

    @cached_property
    def true_mean(self) -> Node:
        """[n]."""
        return self._expected(column_in(self._y))

    def for_family(self, family: Family) -> "KlLoss":
        """The same loss, with the fewest responses that its log density needs."""
        law = family.full.law
        return self._by_two_responses if law and law.distribution is NORMAL and self.length > 2 * self._n else self

    @cached_property
    def _by_two_responses(self) -> "KlLoss":
        """A row's mean plus and minus its standard deviation, which are exact for a quadratic in y."""
        tape, n, mass = self._tape, self._n, self._expected(ONE)
        mean = Program(tape, n).column(self.true_mean / mass)
        deviation = column_in(self._y) - column_in(_repeated(tape, mean, self.length))
        sd = apply("sqrt", self._expected(deviation * deviation) / mass)
        at_rows = Program(tape, n).columns([sd, mass / 2, self._expected(self._true_log_density) / mass])
        centre, spread, weight, true = (_repeated(tape, column, 2 * n) for column in (mean, *at_rows))
        y = Program(tape, 2 * n).column(column_in(centre) + table(np.repeat([-1, 1], n)) * column_in(spread))
        return KlLoss(tape, n, y, weight, true)

    def of(self, log_density: Node) -> Node:
        """L, for log f as a node of a `program`."""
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
            inputs[ETA] = _repeated(tape, eta, self.length)
        return Program(tape, self.length, inputs)


def _repeated(tape: Tape, column: Tile, length: int) -> Tile:
    repeated = tape.columns(length)
    tape.call(rows.take, column, np.arange(length) % len(column), repeated)
    return repeated


def _same_for_all_responses(nodes: Sequence[Node]) -> list[Node]:
    """The largest parts of a rule that differ only between rows, such as its seams. They are computed once a row."""
    by_response: set[Node] = set()
    for node in walk(nodes):
        if node.op == "table" or not by_response.isdisjoint(node.args):
            by_response.add(node)
    parts = walk(nodes, lambda node: node not in by_response)
    return [node for node in parts if node.random and node not in by_response]


def fitted_log_density(fit: Fit) -> Node:
    """log f. A separated fit is the limit in which some outcomes have probability 0, not where its search stopped."""
    if not fit.family.discrete:  # a density stays positive as its mean tends to 0
        return fit.family.full.loglik
    separated = number_in(number(fit.tape, fill("a == b", a=number_in(fit.status), b=status.SEPARATED)))
    text = "where(separated * (f < vanishing), -inf, f)"
    return fill(text, separated=separated, f=fit.family.full.loglik, vanishing=_VANISHING)
