"""The selection criteria, one definition each, and the quantities that they are made of. Smaller is better."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from coverlab.data.frame import Frame
from coverlab.estimators.cross_validation import Splits, leave_one_out_log_score, leave_one_out_squared_error
from coverlab.estimators.fitting import Fit
from coverlab.expressions.calculus import derivative, jumps_in
from coverlab.expressions.graph import Node, apply, digest, substitute, total_over_rows, variable, walk
from coverlab.expressions.program import column_in, number_in
from coverlab.expressions.resolve import fill
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import sandwich

SLOTS = {
    name: variable(("criterion", name), per_row=True)
    for name in ("n", "p", "k", "loglik", "trace", "held_out", "rss", "variance")
}
"""What stands for each name in a criterion's formula."""


@dataclass(frozen=True)
class Criterion:
    formula: str | Node
    """In the rows n, the columns p, all the parameters k, and the `QUANTITIES`. The user's is a node in the `SLOTS`.

    A Cox model's n counts its events, as in R's `BIC`: the partial likelihood has a term for each, and no others.

    `variance` is rss / (n - p) of the largest candidate whose columns are not collinear. It and `rss` need every
    candidate to be a gaussian regression.
    """
    is_deviance: bool = False
    """It is on the scale of -2 loglik, so its differences give weights."""
    by_rss: bool = False
    """Among gaussian candidates of one size it prefers the smallest rss, so one sweep can compare them all."""
    usual: bool = True
    """`coverlab.select` gives it unasked."""
    name: str = ""
    splits: Splits | None = None
    """What `held_out` is taken over, if not each row in turn."""

    @staticmethod
    def written(value: Node, name: str) -> "Criterion":
        """The user's own. It is a penalised likelihood if it is a negative multiple of loglik, plus a penalty."""
        loglik = SLOTS["loglik"]
        slope, jumps = derivative(value, loglik), jumps_in([value])
        is_penalised = slope.op == "constant" and slope.value < 0 and loglik not in walk(jumps)
        criterion = Criterion(value, is_deviance=is_penalised and slope.value == -2, name=name)
        return replace(criterion, by_rss=is_penalised and criterion.uses <= {"n", "p", "k", "loglik"})

    @staticmethod
    def cross_validation(splits: Splits, name: str) -> "Criterion":
        return Criterion("held_out", name=name, splits=splits)

    @cached_property
    def node(self) -> Node:
        """In the `SLOTS`."""
        return fill(self.formula, **SLOTS) if isinstance(self.formula, str) else self.formula

    def value(self, values: Mapping[str, Node]) -> Node:
        """`values` has all that it `uses`, by name."""
        return substitute([self.node], {slot: values[name] for name, slot in SLOTS.items() if name in values})[0]

    @property
    def identity(self) -> str:
        """By which a result folder knows it, under any name and any spelling."""
        if self.splits:
            return str(self.splits)
        return self.name if isinstance(self.formula, str) else digest([self.formula])

    @cached_property
    def uses(self) -> frozenset[str]:
        parts = set(walk([self.node]))
        names = {name for name, slot in SLOTS.items() if slot in parts}
        return frozenset(names | {"rss"} if "variance" in names else names)

    @property
    def needs_least_squares(self) -> bool:
        return "rss" in self.uses


_CRITERIA = {
    "aic": Criterion("-2 * loglik + 2 * k", is_deviance=True, by_rss=True),
    "aicc": Criterion(
        "-2 * loglik + where(n - k - 1 > 0, 2 * k + 2 * k * (k + 1) / (n - k - 1), nan)", is_deviance=True, by_rss=True
    ),
    "bic": Criterion("-2 * loglik + log(n) * k", is_deviance=True, by_rss=True),
    "hq": Criterion("-2 * loglik + 2 * log(log(n)) * k", is_deviance=True, by_rss=True),
    "tic": Criterion("-2 * loglik + where(loglik < inf, 2 * trace, 0)", is_deviance=True),
    "cp": Criterion("where(rss == 0, 0, rss / variance) - n + 2 * p", by_rss=True),
    "loocv": Criterion("held_out"),
    "gcv": Criterion("where(p < n, n * rss / (n - p)^2, nan)", by_rss=True, usual=False),
}
CRITERIA = {name: replace(criterion, name=name) for name, criterion in _CRITERIA.items()}


def takeuchi(fit: Fit) -> Tile:
    """tr(J inv(H)) [1], over all the parameters."""
    if not fit.family.least_squares:
        return _trace(fit.full)
    # H has a block for the coefficients, and 2 n for log(sigma), whose score is a standardised square less 1.
    square, n = fit.rows.weight * apply("power", column_in(fit.residuals), 2), fit.rows.count
    precision = n / number_in(fit.pearson)
    of_sigma = total_over_rows(apply("power", square * precision - 1, 2)) / (2 * n)
    return fit.of_response(number_in(_trace(fit)) * precision + of_sigma)


def _trace(fit: Fit) -> Tile:
    """Over the fit's own parameters, at a dispersion of 1."""
    tape = fit.tape
    if not fit.size:  # a model with no terms
        return tape.values(1)
    squares, trace = tape.values(1, fit.size), tape.values(1, 1)
    tape.call(
        sandwich.sandwich,
        columns=fit.scored_columns,
        scores=fit.scores,
        directions=fit.root,
        weights=fit.rows.frequencies,
        variances=squares[0],
    )
    tape.call(linalg.multiply, squares, tape.constant(np.ones((1, fit.size))), trace)
    return trace[0]


@dataclass(frozen=True)
class Quantity:
    of: Callable[[Fit, Frame], Tile]
    """[1], from a candidate's fit."""
    if_perfect: float | None = None
    """Its limit, for a fit with a dispersion and no residuals."""


QUANTITIES = {
    "loglik": Quantity(lambda fit, _: fit.loglik, if_perfect=np.inf),
    "trace": Quantity(lambda fit, _: takeuchi(fit)),
    "held_out": Quantity(leave_one_out_log_score, if_perfect=-np.inf),
}
GAUSSIAN_QUANTITIES = QUANTITIES | {
    "rss": Quantity(lambda fit, _: fit.pearson, if_perfect=0.0),
    "held_out": Quantity(lambda fit, _: leave_one_out_squared_error(fit), if_perfect=0.0),
}
"""Where every candidate is a gaussian regression."""
