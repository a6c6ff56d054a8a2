"""The families for right-censored times. Y is the time, and the one covariate is 1 for an event and 0 for censoring.

In all of them the hazard is a baseline times exp(eta), so the coefficients are log hazard ratios.
"""

from dataclasses import replace
from functools import cache

from coverlab.data.distributions import POSITIVE
from coverlab.errors import InputError
from coverlab.estimators.families.base import ABOVE_ZERO, ZERO_OR_MORE, Family, Scalar, covariate, raw, row_formula
from coverlab.expressions.graph import NAN, ONE

TIES = ("efron", "breslow")

_EXPONENTIAL = Family(
    "exponential",
    row_formula("event * eta - y * exp(eta)", event=covariate(0)),
    mean=row_formula("exp(eta)"),
    start=row_formula("-log(0.2 * y + mean(y))"),
    responses=ABOVE_ZERO,
    concave=True,
    censored=True,
)
_WEIBULL_LOGLIK = "event * (eta + log(shape) + (shape - 1) * log(y)) - exp(eta + shape * log(y))"
"""The hazard is shape t^(shape - 1) exp(eta)."""
_SHAPE = Scalar("shape", replace(POSITIVE, link="a", unlink="a"), ONE)
"""On its own scale the log-likelihood is concave, and the times' units do not slow the search as they do in its log."""

SURVIVAL = {
    "cox": replace(_EXPONENTIAL, name="cox", loglik=NAN, responses=ZERO_OR_MORE, ties="efron"),
    "exponential": _EXPONENTIAL,
    "weibull": replace(
        _EXPONENTIAL,
        name="weibull",
        loglik=row_formula(_WEIBULL_LOGLIK, event=covariate(0), shape=raw(0)),
        scalars=(_SHAPE,),
        concave=False,  # so that the search looks at its value, which is NaN for a negative shape
    ),
}


@cache
def with_ties(family: Family, rule: str) -> Family:
    """A full likelihood needs no rule, so a study's methods can all inherit one."""
    if not family.censored:
        raise InputError("'ties' is for a Cox model: Surv(time, event) ~ x with 'family: cox'")
    return replace(family, ties=rule) if family.is_partial else family


def require_a_mean(family: Family, what: str) -> None:
    if family.censored:
        raise InputError(
            f"{what} is not defined for a survival model, which fits a hazard and no mean; use its coefficients"
        )
