"""The selection criteria, one definition each, and the quantities that they are made of. Smaller is better."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from coverlab.data.frame import Frame
from coverlab.estimators.estimates import left_out, repeated
from coverlab.estimators.fitting import Fit
from coverlab.expressions.graph import mean
from coverlab.expressions.program import column_in
from coverlab.expressions.resolve import fill
from coverlab.expressions.syntax import parse
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import sandwich, selection


@dataclass(frozen=True)
class Criterion:
    formula: str
    """In the rows n, the columns p, all the parameters k, and the `QUANTITIES`.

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

    @cached_property
    def uses(self) -> frozenset[str]:
        names = set(parse(self.formula).names())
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
    fit, tape = fit.full, fit.tape
    squares, trace = tape.values(1, fit.size), tape.values(1, 1)
    tape.call(
        sandwich.sandwich,
        columns=fit.x,
        scores=fit.scores,
        directions=fit.root,
        weights=fit.rows.frequencies,
        variances=squares[0],
    )
    tape.call(linalg.multiply, squares, tape.constant(np.ones((1, fit.size))), trace)
    return trace[0]


def _held_out_squared_error(fit: Fit) -> Tile:
    """The mean of (e / (1 - h))^2."""
    tape, h = fit.tape, fit.tape.columns(fit.n)
    tape.call(
        sandwich.leverage,
        columns=fit.x,
        root=fit.root,
        weights=None,
        frequencies=None,
        out=h,
        largest=tape.values(1),
        status=tape.values(1),
    )
    text = "where(h < 1 - tiny, (e / (1 - h))^2, nan)"
    error = fill(text, e=column_in(fit.residuals), h=column_in(h), tiny=sandwich.FULL_LEVERAGE)
    return fit.of_response(mean(error))


def _held_out_log_score(fit: Fit, frame: Frame) -> Tile:
    """Minus the mean of each row's log-likelihood under the fit without it."""

    def one(body: Tape, turn: np.ndarray) -> Tile:
        again = fit.on(left_out(frame, body, np.arange(fit.n + 1), turn)).full
        logliks, own = body.columns(fit.n), body.values(1)
        again.write(body, [(again.family.loglik, logliks)], again.theta)
        body.call(selection.held_out, logliks=logliks, status=again.status, turn=turn, out=own)
        return own

    return fit.of_response(-mean(column_in(repeated(fit.tape, fit.n, one)[0])))


@dataclass(frozen=True)
class Quantity:
    of: Callable[[Fit, Frame], Tile]
    """[1], from a candidate's fit."""
    if_perfect: float | None = None
    """Its limit, for a fit with a dispersion and no residuals."""


QUANTITIES = {
    "loglik": Quantity(lambda fit, _: fit.loglik, if_perfect=np.inf),
    "trace": Quantity(lambda fit, _: takeuchi(fit)),
    "held_out": Quantity(_held_out_log_score, if_perfect=-np.inf),
}
GAUSSIAN_QUANTITIES = QUANTITIES | {
    "rss": Quantity(lambda fit, _: fit.pearson, if_perfect=0.0),
    "held_out": Quantity(lambda fit, _: _held_out_squared_error(fit), if_perfect=0.0),
}
"""Where every candidate is a gaussian regression."""
