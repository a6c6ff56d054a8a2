"""The regression families, one definition each. docs/architecture.md says how to add one."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from coverlab.data.distributions import DISTRIBUTIONS, POSITIVE, Role
from coverlab.data.distributions.pieces import gamma_loglik
from coverlab.estimators.families.base import (
    ABOVE_ZERO,
    ANY_NUMBER,
    BINARY,
    ETA,
    ZERO_OR_MORE,
    Family,
    Law,
    Responses,
    Scalar,
    Y,
    raw,
    row_formula,
)
from coverlab.expressions.calculus import derivative, stabilise
from coverlab.expressions.graph import ONE, ZERO, Node, apply, constant, mean, substitute
from coverlab.expressions.resolve import fill


class Dispersion(NamedTuple):
    """A positive parameter with var(y) = parameter^power V(mu). The coefficients' estimates do not depend on it."""

    name: str
    power: int
    start: str = ""
    """At the fitted coefficients, if Pearson's estimate may be far from the maximum."""


class Size(NamedTuple):
    """A positive parameter that is fitted with the coefficients. Its infinite value is in the family."""

    name: str
    start: str


@dataclass(frozen=True, kw_only=True)
class Regression:
    """A generalised linear model. Formulas are in the expression language, in y, eta, mu and the parameter's name."""

    mean: str
    """mu from eta: the inverse link."""
    variance: str
    """V(mu), the variance of y at a dispersion of 1."""
    responses: Responses
    start: str
    """A guess at eta from y, finite for every valid response. The fit starts at its least-squares coefficients."""
    dispersion: Dispersion | None = None
    size: Size | None = None
    distribution: tuple[str, ...] = ()
    """A name in `DISTRIBUTIONS`, then its parameters. The parametric bootstrap and `plug_in` need it."""
    loglik: str = ""
    """One row's, with its constants. By default it is the distribution's log density."""
    concave: bool = False
    """In eta, for every valid y. If it is not, the fit searches for the highest of several maxima."""
    profiles_linearly: bool = False
    """The score stays linear in y when groups' intercepts are maximised out. Otherwise such a truth is sampled."""
    in_r: str = ""
    """Another spelling of the family's name, without spaces or quotes."""

    # The rest are shorter or safer forms of what would otherwise be derived.
    least_squares: bool = False
    working_weight: str = ""
    """(d mu / d eta)^2 / V(mu)."""
    unit_loglik: str = ""
    """The log-likelihood at a dispersion of 1."""
    slopes: tuple[str, str] | None = None
    """The score and the curvature."""
    on_pearsons_scale: tuple[str, str] | None = None
    """The root of the working weight, and (y - mu) / sqrt(V(mu)). A GEE takes them at every step."""


_SHARE = "(0.02 + 0.96 * mean(y))"
_WORKING_LOGIT = f"(logit({_SHARE}) + (y - {_SHARE}) * (1 / ({_SHARE} * (1 - {_SHARE}))))"
_WORKING_LOG = "log(0.7 * y + 0.4 * mean(y) + 1e-9)"
_LARGER = "(1 / (1 + exp(-abs(eta))))"  # of the two outcomes' probabilities
_SMALLER = f"(exp(-abs(eta)) * {_LARGER})"
_ROOT_ODDS = "exp(0.5 * max(min(eta, 400), -400))"  # its cube must not overflow
_ONE_PLUS_ODDS = f"(1 + {_ROOT_ODDS} * {_ROOT_ODDS})"
_OVER_BOTH = f"(1 / ({_ROOT_ODDS} * {_ONE_PLUS_ODDS}))"  # one division, where the derived form has two and a root
_HAZARD = "exp(max(min(eta, 6.5), -700))"  # beyond these ends a probability is 0 or 1 to every digit
_LOG_RISK = f"where(eta < -40, eta, log(-expm1(-{_HAZARD})))"  # below -40 the two are the same to every digit

REGRESSIONS = {
    "gaussian": Regression(
        mean="eta",
        variance="1",
        responses=ANY_NUMBER,
        start="y",
        dispersion=Dispersion("sigma", 2),
        distribution=("normal", "mu", "sigma"),
        concave=True,
        least_squares=True,
    ),
    "gaussian_log": Regression(
        mean="exp(eta)",
        variance="1",
        responses=ANY_NUMBER,
        start="log(max(y, 0) + 0.1 * mean(abs(y)))",
        dispersion=Dispersion("sigma", 2),
        distribution=("normal", "mu", "sigma"),
        in_r="gaussian(link=log)",
    ),
    "logistic": Regression(
        mean="expit(eta)",
        variance="mu * (1 - mu)",
        responses=BINARY,
        start=_WORKING_LOGIT,
        distribution=("bernoulli", "mu"),
        loglik="(y - (0 < eta)) * eta - log1p(exp(-abs(eta)))",
        concave=True,
        in_r="binomial(link=logit)",
        working_weight="expit(eta) * expit(-eta)",
        slopes=(f"(y - (0 < eta)) + ((0 < eta) + (0 < eta) - 1) * {_SMALLER}", f"{_SMALLER} * {_LARGER}"),
        on_pearsons_scale=(
            f"{_ROOT_ODDS} * {_ROOT_ODDS} * {_OVER_BOTH}",
            f"y * ({_ONE_PLUS_ODDS} * {_OVER_BOTH}) - (1 - y) * {_ROOT_ODDS}",
        ),
    ),
    "probit": Regression(
        mean="pnorm(eta)",
        variance="mu * (1 - mu)",
        responses=BINARY,
        start=f"0.59 * {_WORKING_LOGIT}",
        distribution=("bernoulli", "mu"),
        loglik="log_pnorm((2 * y - 1) * eta)",
        concave=True,
        in_r="binomial(link=probit)",
        working_weight="inverse_mills(eta) * inverse_mills(-eta)",
    ),
    "cloglog": Regression(
        mean="-expm1(-exp(eta))",
        variance="mu * (1 - mu)",
        responses=BINARY,
        start=f"0.65 * {_WORKING_LOGIT} - 0.45",
        distribution=("bernoulli", "mu"),
        loglik=f"where(y == 0, 0, y * {_LOG_RISK}) - where(y == 1, 0, (1 - y) * exp(eta))",
        concave=True,
        in_r="binomial(link=cloglog)",
        working_weight=f"{_HAZARD} * ({_HAZARD} / expm1({_HAZARD}))",
    ),
    "poisson": Regression(
        mean="exp(eta)",
        variance="mu",
        responses=ZERO_OR_MORE,
        start=_WORKING_LOG,
        distribution=("poisson", "mu"),
        loglik="y * eta - mu - lgamma(y + 1)",
        concave=True,
        profiles_linearly=True,
        in_r="poisson(link=log)",
        working_weight="mu",
    ),
    "gamma": Regression(
        mean="exp(eta)",
        variance="mu^2",
        responses=ABOVE_ZERO,
        start="log(y + 0.1 * mean(y))",
        dispersion=Dispersion("shape", -1),
        distribution=("gamma", "shape", "shape / mu"),
        loglik=gamma_loglik("eta"),
        concave=True,
        in_r="gamma(link=log)",
        working_weight="1",
        unit_loglik="-eta - y * exp(-eta)",
    ),
    "inverse_gaussian": Regression(
        mean="exp(eta)",
        variance="mu^3",
        responses=ABOVE_ZERO,
        start="log(y + 0.1 * mean(y))",
        dispersion=Dispersion("shape", -1, start="1 / mean((y * exp(-eta) - 1)^2 / y)"),
        distribution=("inverse_gaussian", "mu", "shape"),
        # In 1 / mu, since the likelihood levels off as mu overflows.
        loglik="0.5 * log(shape / (2 * pi)) - 1.5 * log(y) - shape * (y * exp(-eta) - 1)^2 / (2 * y)",
        in_r="inverse.gaussian(link=log)",
        working_weight="exp(-eta)",
        # Multiplied out, so that the search can drop 1 / y, which swamps the rest where a response is near 0.
        unit_loglik="exp(-eta) * (1 - 0.5 * y * exp(-eta)) - 0.5 / y - 1.5 * log(y) - 0.5 * log(2 * pi)",
    ),
    "negative_binomial": Regression(
        mean="exp(eta)",
        variance="mu + mu^2 / size",
        responses=ZERO_OR_MORE,
        start=_WORKING_LOG,
        size=Size("size", "mean(exp(2 * eta)) / max(mean((y - mu)^2 - y), 0.1 * mean(mu))"),
        distribution=("negative_binomial", "mu", "size"),
        working_weight="mu / (1 + mu / size)",
    ),
}


@cache
def regression(name: str) -> Family:
    definition, mu = REGRESSIONS[name], row_formula(REGRESSIONS[name].mean)
    names = {"mu": mu}
    if parameter := definition.dispersion or definition.size:
        names[parameter.name] = apply("exp", raw(0))

    def formula(text: str) -> Node:
        return row_formula(text, **names)

    law = None
    if definition.distribution:
        distribution, *parameters = definition.distribution
        law = Law(DISTRIBUTIONS[distribution], tuple(map(formula, parameters)))
    if definition.loglik:
        loglik = formula(definition.loglik)
    else:
        assert law, f"the family '{name}' needs a loglik or a distribution"
        loglik = stabilise(law.distribution.formula(law.distribution.logpdf, law.parameters, y=Y))
    variance, slope = formula(definition.variance), derivative(mu, ETA)
    weight = apply("where", variance, slope * slope / variance, 0)  # the limit, where mu has rounded to 0 or 1
    family = Family(
        name,
        loglik,
        mean=mu,
        start=formula(definition.start),
        responses=definition.responses,
        working_weight=formula(definition.working_weight) if definition.working_weight else weight,
        law=law,
    )
    if size := definition.size:
        scalar = Scalar(size.name, POSITIVE, formula(size.start), unbounded=True)
        return replace(family, scalars=(scalar,), roles=(Role.SIZE,))
    if definition.dispersion:
        family = _with_dispersion(family, definition, definition.dispersion, variance)
    return replace(
        family,
        by_mean=True,
        concave=definition.concave,
        roles=None if definition.concave else (),
        least_squares=definition.least_squares,
        profiles_linearly=definition.profiles_linearly,
        slopes=_as_written(*definition.slopes) if definition.slopes else None,
        on_pearsons_scale=_as_written(*definition.on_pearsons_scale) if definition.on_pearsons_scale else None,
    )


def _as_written(first: str, second: str) -> tuple[Node, Node]:
    """Not rewritten for the tails, which would take their one exponential three times."""
    return fill(first, y=Y, eta=ETA), fill(second, y=Y, eta=ETA)


def _with_dispersion(family: Family, definition: Regression, dispersion: Dispersion, variance: Node) -> Family:
    """The family at a dispersion of 1, which keeps the whole one beside it."""
    assert family.mean
    pearson = mean((Y - family.mean) * (Y - family.mean) / variance)
    start = row_formula(dispersion.start) if dispersion.start else apply("power", pearson, 1 / dispersion.power)
    scalar = Scalar(dispersion.name, POSITIVE, start)
    (unit_loglik,) = substitute([family.loglik], {raw(0): ZERO})
    return replace(
        family,
        loglik=row_formula(definition.unit_loglik, mu=family.mean) if definition.unit_loglik else unit_loglik,
        with_dispersion=replace(family, scalars=(scalar,), working_weight=None),
        dispersion=apply("exp", dispersion.power * raw(0)),
        unit=_unit(definition.variance),
    )


def _unit(variance: str) -> Node:
    """The dispersion at which a response's standard deviation is as large as responses are."""

    def at(size: Node) -> Node:
        return size * size / fill(variance, mu=size)

    has_no_units = at(ONE) is at(constant(2))
    return ONE if has_no_units else at(row_formula("mean(abs(y))"))
