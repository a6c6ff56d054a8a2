"""The candidates' fitted densities f_c, averaged with Akaike weights.

    f = sum of w_c f_c / sum of w_c,    w_c = exp(l_c - k_c)

Here l_c is a candidate's maximised log-likelihood and k_c its number of parameters. The two sums grow as the
candidates go by. That of the weights is kept as its logarithm. That of the densities is most of the work, and is kept
as the logarithm of its largest term and the sum's ratio to that term, so that a candidate costs one exponential.
"""

import math

from coverlab.estimators.fitting import Fit
from coverlab.expressions.codegen import Output
from coverlab.expressions.graph import ZERO, Node, apply, constant
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab.expressions.resolve import fill
from coverlab.truth.kl_loss import KlLoss, repeated
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd.blocks import ROWS
from coverlab_kernels.statistics import quadrature

_LOG_OF_NOTHING = constant(-1e300)  # the logarithm of an empty sum


class AkaikeMixture:
    """At the responses and rows of a loss. The outputs that it gives are for a program to write."""

    def __init__(self, tape: Tape, loss: KlLoss) -> None:
        self._tape, self._loss = tape, loss
        self._ratios, self._largest = tape.columns(2, loss.length)
        self._weights = tape.values(1)
        empty = [(ZERO, self._ratios), (_LOG_OF_NOTHING, self._largest), (_LOG_OF_NOTHING, self._weights)]
        Program(tape, loss.length).write(empty)

    def add_density(self, log_weight: Node, log_density: Node, included: Node) -> list[Output]:
        term = fill("where(included, a + b, -inf)", a=log_weight, b=log_density, included=included)
        names = {"term": term, "largest": column_in(self._largest), "ratio": column_in(self._ratios)}
        smaller = fill("exp(-abs(term - largest))", **names)
        ratios = fill("where(largest < term, ratio * smaller + 1, ratio + smaller)", smaller=smaller, **names)
        return [(ratios, self._ratios), (fill("max(largest, term)", **names), self._largest)]

    def add_normal_density(self, fit: Fit, mean: Node, sd: Node, log_weight: Node, included: Node) -> None:
        """What `add_density` does, by steps on the fit's tape that need its mean only once for each row."""
        tape, means, spread = fit.tape, fit.tape.columns(fit.n), fit.tape.values(1)
        fit.write(tape, [(mean, means), (sd, spread)], fit.estimate)
        tape.call(
            quadrature.mix_normal,
            y=self._loss.y,
            means=repeated(tape, means, math.lcm(fit.n, ROWS)),
            sd=spread,
            log_weight=number(tape, log_weight),
            included=number(tape, included),
            ratios=self._ratios,
            largest=self._largest,
        )

    def add_weight(self, log_weight: Node, included: Node) -> Output:
        text = "where(included, max(a, b) + log1p(exp(-abs(a - b))), a)"
        return fill(text, a=number_in(self._weights), b=log_weight, included=included), self._weights

    def share(self, log_weight: Node, included: Node) -> Node:
        """Of all the weight so far, for a candidate that is about to be added."""
        return fill("where(included, expit(b - a), 0)", a=number_in(self._weights), b=log_weight, included=included)

    def loss(self) -> Tile:
        """[1]. It is NaN if no candidate was included."""
        weights = number_in(self._weights)
        log_density = (column_in(self._largest) - weights) + apply("log", column_in(self._ratios))
        loss = fill("where(w > nothing, a, nan)", a=self._loss.of(log_density), nothing=_LOG_OF_NOTHING, w=weights)
        return Program(self._tape, self._loss.length).numbers([loss])
