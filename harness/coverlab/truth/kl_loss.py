"""The KL divergence of a fitted density f from the true one g, summed over some rows.

    L(theta) = sum over rows i of E[log g(y | x_i) - log f(y | x_i, theta)]

A quadrature rule takes each row's expectation over y, so L is a weighted sum over every response at every row.
"""

from collections.abc import Sequence

import numpy as np

from coverlab.estimators.families import ETA, Y, raw
from coverlab.estimators.fitting import Fit
from coverlab.expressions.graph import Node, total_over_rows, walk
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab.expressions.resolve import fill
from coverlab.population.density import Rule
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows
from coverlab_kernels.statistics import status

_VANISHING = -18.0  # a separated fit stops when the probabilities that tend to 0 are near exp(-25)


class KlLoss:
    """The rule at n rows, as columns of `length` entries: one for each of its responses at each row."""

    def __init__(self, tape: Tape, rule: Rule, given: Tile, n: int) -> None:
        """`given` holds the columns [n] that the rule depends on."""
        self.length, self._row_of = rule.size * n, np.tile(np.arange(n), rule.size)
        nodes = [rule.y, rule.weight, rule.log_density]
        at_rows = Program(tape, n, dict(zip(rule.given, given, strict=True)))
        inputs = {part: self._repeated(tape, at_rows.column(part)) for part in _same_for_all_responses(nodes)}
        self._y, weight, true = Program(tape, self.length, inputs).columns(nodes)
        self._weight, self._true_log_density = column_in(weight), column_in(true)

    def _repeated(self, tape: Tape, column: Tile) -> Tile:
        repeated = tape.columns(self.length)
        tape.call(rows.take, column, self._row_of, repeated)
        return repeated

    def weighted_responses(self, tape: Tape) -> Tile:
        """Each response times its weight."""
        return Program(tape, self.length).column(fill("where(w > 0, w * y, 0)", w=self._weight, y=column_in(self._y)))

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
            inputs[ETA] = self._repeated(tape, eta)
        return Program(tape, self.length, inputs)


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
