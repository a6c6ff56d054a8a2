"""The candidates' fitted densities f_c, averaged with Akaike weights.

    f = sum of w_c f_c / sum of w_c,    w_c = exp(l_c - k_c)

Here l_c is a candidate's maximised log-likelihood and k_c its number of parameters. The two sums grow as the
candidates go by, and are kept as logarithms.
"""

from coverlab.expressions.codegen import Output
from coverlab.expressions.graph import Node, constant
from coverlab.expressions.program import Program, column_in, number_in
from coverlab.expressions.resolve import fill
from coverlab.truth.kl_loss import KlLoss
from coverlab_kernels.runtime.tape import Tape, Tile

_LOG_OF_NOTHING = constant(-1e300)  # the logarithm of an empty sum


class AkaikeMixture:
    """At the responses and rows of a loss. The `add_` methods give outputs for a program to write."""

    def __init__(self, tape: Tape, loss: KlLoss) -> None:
        self._tape, self._loss = tape, loss
        self._densities, self._weights = tape.columns(loss.length), tape.values(1)
        Program(tape, loss.length).write([(_LOG_OF_NOTHING, self._densities), (_LOG_OF_NOTHING, self._weights)])

    def add_density(self, log_weight: Node, log_density: Node, included: Node) -> Output:
        return _log_add(column_in(self._densities), log_weight + log_density, included), self._densities

    def add_weight(self, log_weight: Node, included: Node) -> Output:
        return _log_add(number_in(self._weights), log_weight, included), self._weights

    def share(self, log_weight: Node, included: Node) -> Node:
        """Of all the weight so far, for a candidate that is about to be added."""
        return fill("where(included, expit(b - a), 0)", a=number_in(self._weights), b=log_weight, included=included)

    def loss(self) -> Tile:
        """[1]. It is NaN if no candidate was included."""
        sums = {"densities": column_in(self._densities), "weights": number_in(self._weights)}
        log_density = fill("where(densities > nothing, densities - weights, -inf)", nothing=_LOG_OF_NOTHING, **sums)
        loss = fill("where(weights > nothing, a, nan)", a=self._loss.of(log_density), nothing=_LOG_OF_NOTHING, **sums)
        return Program(self._tape, self._loss.length).numbers([loss])


def _log_add(a: Node, b: Node, included: Node) -> Node:
    """log(exp(a) + exp(b)) where b is included, and else a."""
    return fill("where(included, max(a, b) + log1p(exp(-abs(a - b))), a)", a=a, b=b, included=included)
