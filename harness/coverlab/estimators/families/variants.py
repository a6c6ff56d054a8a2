"""Regression families for grouped binomial data, and with Firth's penalty."""

from dataclasses import replace
from functools import cache

from coverlab.data.distributions import DISTRIBUTIONS
from coverlab.errors import InputError
from coverlab.estimators.families.base import SHARE, Family, Law, Y, covariate
from coverlab.expressions.graph import ONE, ZERO, substitute
from coverlab.expressions.resolve import fill

_GROUPED_LOGLIK = (
    "where(y == 0, 0, y * success) + where(y == 1, 0, (1 - y) * failure)"
    " + (lgamma(m + 1) - lgamma(m * y + 1) - lgamma(m - m * y + 1)) / m"
)


@cache
def grouped(binary: Family) -> Family:
    """Its response is the share of successes in m trials, its one covariate is m, and a row has the weight m."""
    if not (binary.is_binary and binary.mean):
        raise InputError("cbind(successes, failures) needs the family logistic, probit or cloglog")
    trials, (success, failure) = covariate(0), (substitute([binary.loglik], {Y: y})[0] for y in (ONE, ZERO))
    return replace(
        binary,
        loglik=fill(_GROUPED_LOGLIK, y=Y, m=trials, success=success, failure=failure),
        responses=SHARE,
        law=Law(DISTRIBUTIONS["binomial"], (trials, binary.mean), divisor=trials),
    )


@cache
def with_firths_penalty(family: Family) -> Family:
    """Only under a canonical link with no dispersion does that penalty remove the estimates' bias of order 1 / n."""
    if not (family.is_regression and family.canonical) or family.with_dispersion:
        raise InputError("'penalty: firth' is for a logistic or Poisson regression")
    return replace(family, penalised=True)
