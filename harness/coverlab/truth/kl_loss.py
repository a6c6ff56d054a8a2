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
from coverlab.expressions.graph import Node, table, total_over_rows, walk
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab.expressions.resolve import fill
from coverlab.population.density import Rule
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows
from coverlab_kernels.statistics import quadrature, status

_VANISHING = -18.0  # a separated fit stops when the probabilities that tend to 0 are near exp(-25)


class KlLoss:
    """A rule at n rows, as columns of `length` entries: one for each of its responses at each row."""

    def __init__(self, tape: Tape, n: int, y: Tile, weight: Tile, true_log_density: Tile) -> None:
        """What all the fits share goes on `tape`."""
        self._tape, self._n, self.length, self.y = tape, n, len(y), y
        self._weight, self._true_log_density = weight, true_log_density

    @staticmethod
    def by_rule(tape: Tape, rule: Rule, given: Tile, n: int) -> "KlLoss":
        """`given` holds the columns [n] that the rule depends on."""
        nodes, length = [rule.y, rule.weight, rule.log_density], rule.size * n
        at_rows = Program(tape, n, dict(zip(rule.given, given, strict=True)))
        inputs = {part: repeated(tape, at_rows.column(part), length) for part in _same_for_all_responses(nodes)}
        return KlLoss(tape, n, *Program(tape, length, inputs).columns(nodes))

    @cached_property
    def _moments(self) -> Tile:
        """[moment, n]."""
        out = self._tape.columns(len(quadrature.MOMENTS), self._n)
        self._tape.call(quadrature.moments, self.y, self._weight, self._true_log_density, out=out)
        return out

    @property
    def true_mean(self) -> Node:
        """[n]."""
        return column_in(self._moments[quadrature.MEAN])

    def for_family(self, family: Family) -> "KlLoss":
        """The same loss, with the fewest responses that its log density needs."""
        return self._by_two_responses if normal_parameters(family) and self.length > 2 * self._n else self

    @cached_property
    def _by_two_responses(self) -> "KlLoss":
        """A row's mean plus and minus its standard deviation, which are exact for a quadratic in y."""
        tape, n = self._tape, self._n
        mass, mean, sd, true = (column_in(repeated(tape, column, 2 * n)) for column in self._moments)
        y = mean + table(np.repeat([-1, 1], n)) * sd
        return KlLoss(tape, n, *Program(tape, 2 * n).columns([y, mass / 2, true]))

    def of(self, log_density: Node) -> Node:
        """L, for log f as a node of a `program`."""
        w, g = column_in(self._weight), column_in(self._true_log_density)
        return total_over_rows(fill("where(w > 0, w * (g - f), 0)", w=w, g=g, f=log_density))

    def program(self, fit: Fit, theta: Tile, x: Tile, offset: Tile | None) -> Program:
        """For nodes in Y, ETA and the scalars, at the parameters theta for the columns x."""
        tape, p = fit.tape, fit.p
        inputs = {Y: self.y} | {raw(k): theta[p + k : p + k + 1] for k in range(len(fit.family.full.scalars))}
        if p:
            eta = tape.columns(fit.n)
            tape.call(linalg.combine, x, theta[:p], eta)
            if offset is not None:
                eta = Program(tape, fit.n).column(column_in(eta) + column_in(offset))
            inputs[ETA] = repeated(tape, eta, self.length)
        return Program(tape, self.length, inputs)


def normal_parameters(family: Family) -> tuple[Node, Node] | None:
    """The mean and the standard deviation, if its responses are normal with the same one in every row."""
    law = family.full.law
    if law is None or law.distribution is not NORMAL or law.parameters[1].per_row:
        return None
    return law.parameters[0], law.parameters[1]


def repeated(tape: Tape, column: Tile, length: int) -> Tile:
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
