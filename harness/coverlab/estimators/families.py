"""Families: a log-likelihood for one row, in the response Y, the linear predictor ETA and unconstrained scalars."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache, cached_property, lru_cache
from typing import Any

from coverlab.data.distributions import DISTRIBUTIONS, POSITIVE, PROBABILITY, REAL, Distribution, Domain
from coverlab.errors import InputError, at, unknown
from coverlab.experiment.document import Field
from coverlab.expressions.bounds import bounds
from coverlab.expressions.calculus import derivative, sharing_exponentials, split_terms, stabilise
from coverlab.expressions.graph import ONE, ZERO, Node, apply, constant, mean, substitute, variable, walk
from coverlab.expressions.resolve import Scope, arguments, fill
from coverlab.formulas.terms import Formula

Y, ETA = variable("y", per_row=True), variable("eta", per_row=True)


def raw(k: int) -> Node:
    """The k-th scalar parameter, on its unconstrained scale."""
    return variable(("raw", k))


class Role(Enum):
    """What a scalar parameter does, as far as is known. It says where a search for other maxima should start it."""

    LOCATION = auto()
    SCALE = auto()
    TAILS = auto()
    SIZE = auto()
    REAL = auto()
    POSITIVE = auto()
    PROBABILITY = auto()


@dataclass(frozen=True)
class Scalar:
    name: str
    domain: Domain
    start: Node
    """On its own scale, in Y and ETA."""
    unbounded: bool = False
    """Its infinite value is a member of the family, which a fit may end at."""
    relative: bool = False
    """It is fitted as the logarithm of its ratio to the first scalar."""


@dataclass(frozen=True)
class Family:
    name: str
    loglik: Node
    scalars: tuple[Scalar, ...] = ()
    mean: Node | None = None
    """The inverse link. None without a linear predictor."""
    start: Node = Y
    """A column whose least-squares fit starts the coefficients."""
    valid: Node = ONE
    responses: str = "any number"
    weight: Node | None = None
    """The expected information for ETA."""
    canonical: bool = False
    information: tuple[Node, ...] = ()
    """For an iid family, the expected information for the scalars: the lower triangle."""
    law: tuple[Distribution, tuple[Node, ...]] | None = None
    with_dispersion: "Family | None" = None
    """Where the coefficients do not depend on a dispersion, it is left out here, and this family has it."""
    by_mean: bool = False
    """The score is linear in Y, so the truth needs only the response's conditional mean and variance."""
    aliases: tuple[tuple[str, str], ...] = field(default=())
    """Names for one over a parameter."""

    slopes: tuple[Node, Node] | None = None
    """The score and curvature in ETA, where they have a shorter form than differentiation finds."""
    roles: tuple[Role, ...] | None = None
    """One for each scalar, if the likelihood can have several maxima."""

    @property
    def concave(self) -> bool:
        return self.by_mean

    @property
    def full(self) -> "Family":
        return self.with_dispersion or self

    @property
    def least_squares(self) -> bool:
        return self.name == "gaussian" and self.with_dispersion is not None

    @property
    def has_expected(self) -> bool:
        return self.weight is not None or bool(self.information)

    @property
    def discrete(self) -> bool | None:
        return self.full.law[0].discrete if self.full.law else None

    @cached_property
    def predictors(self) -> list[Node]:
        return [ETA] * (self.mean is not None) + [raw(k) for k in range(len(self.scalars))]

    @cached_property
    def _varying(self) -> Node:
        return split_terms(self.loglik, set(self.predictors))[0]

    @cached_property
    def objective(self) -> Node:
        """The log-likelihood without its constants."""
        return sharing_exponentials(self._varying)

    @cached_property
    def scores(self) -> list[Node]:
        found = self.slopes[:1] if self.slopes else [derivative(self._varying, by) for by in self.predictors]
        return list(map(sharing_exponentials, found))

    @cached_property
    def curvatures(self) -> list[list[Node]]:
        """Minus the second derivatives: the lower triangle."""
        if self.slopes:
            return [[self.slopes[1]]]
        return [
            [sharing_exponentials(-derivative(derivative(self._varying, a), b)) for b in self.predictors[: k + 1]]
            for k, a in enumerate(self.predictors)
        ]

    def natural(self, k: int) -> Node:
        """The k-th scalar on its own scale."""
        return _natural(self.scalars[k], k)

    def unconstrained(self, values: Sequence[Node]) -> list[Node]:
        """The reverse of `natural`, for all the scalars."""
        return [
            fill(scalar.domain.unlink, a=value / values[0] if scalar.relative else value)
            for scalar, value in zip(self.scalars, values, strict=True)
        ]


def _natural(scalar: Scalar, k: int) -> Node:
    return fill(scalar.domain.link, a=raw(0) + raw(k) if scalar.relative else raw(k))


def _row(text: str, **more: Node) -> Node:
    return stabilise(fill(text, y=Y, eta=ETA, **more))


def _dispersed(full: Family, weight: Node = ONE) -> Family:
    loglik = substitute([full.loglik], {raw(0): ZERO})[0]
    return replace(full, loglik=loglik, scalars=(), weight=weight, with_dispersion=full, by_mean=True)


def _binary(name: str, loglik: str, link: str, start: float, weight: str, **more: Any) -> Family:
    return Family(
        name,
        _row(loglik),
        mean=_row(link),
        start=_row("c * (logit(m) + (y - m) / (m * (1 - m)))", c=constant(start), m=0.02 + 0.96 * mean(Y)),
        valid=_row("(y == 0) + (y == 1)"),
        responses="0 or 1",
        weight=_row(weight),
        law=(DISTRIBUTIONS["bernoulli"], (_row(link),)),
        by_mean=True,
        **more,
    )


def _counts(name: str, loglik: Node, parameters: tuple[Node, ...], **more: Any) -> Family:
    family = Family(
        name,
        loglik,
        mean=_row("exp(eta)"),
        start=_row("log(0.7 * y + 0.4 * mean(y) + 1e-9)"),
        valid=_row("0 <= y"),
        responses="zero or more",
        law=(DISTRIBUTIONS[name], parameters),
    )
    return replace(family, **more)


def _gamma_loglik(shape: Node, log_mean: Node) -> Node:
    """In a form whose terms do not cancel, however large the shape. A sample far from 0 has a huge one."""
    text = "k * (gap - expm1(gap)) + (0.5 * log(k) - stirling(k)) - log(y) - 0.5 * log(2 * pi)"
    return _row(text, k=shape, gap=apply("log", Y) - log_mean)


REGRESSIONS = ("gaussian", "logistic", "probit", "poisson", "gamma", "negative_binomial")


@cache
def regression(name: str) -> Family:
    mu, scalar = apply("exp", ETA), apply("exp", raw(0))
    match name:
        case "gaussian":
            loglik = _row("-0.5 * ((y - eta) * exp(-s))^2 - s - 0.5 * log(2 * pi)", s=raw(0))
            sigma = Scalar("sigma", POSITIVE, _row("sqrt(mean((y - eta)^2))"))
            return _dispersed(Family(name, loglik, (sigma,), ETA, law=(DISTRIBUTIONS["normal"], (ETA, scalar))))
        case "logistic":
            loglik_text = "(y - (0 < eta)) * eta - log1p(exp(-abs(eta)))"
            larger = _row("1 / (1 + exp(-abs(eta)))")
            smaller, side = _row("exp(-abs(eta))") * larger, _row("0 < eta")
            slopes = (Y - side) + (side + side - 1) * smaller, smaller * larger
            return _binary(
                name, loglik_text, "expit(eta)", 1, "expit(eta) * expit(-eta)", canonical=True, slopes=slopes
            )
        case "probit":
            return _binary(
                name, "log_pnorm((2 * y - 1) * eta)", "pnorm(eta)", 0.59, "inverse_mills(eta) * inverse_mills(-eta)"
            )
        case "poisson":
            return _counts(
                name, _row("y * eta - exp(eta) - lgamma(y + 1)"), (mu,), weight=mu, canonical=True, by_mean=True
            )
        case "gamma":
            text = (
                "k * (log(y) - eta + (1 - y * exp(-eta))) + (0.5 * log(k) - stirling(k)) - log(y) - 0.5 * log(2 * pi)"
            )
            shape = Scalar("shape", POSITIVE, _row("1 / mean((y * exp(-eta) - 1)^2)"))
            full = _counts(name, _row(text, k=scalar), (scalar, scalar / mu), scalars=(shape,))
            full = replace(full, start=_row("log(y + 0.1 * mean(y))"), valid=_row("0 < y"), responses="positive")
            exact = _gamma_loglik(scalar, ETA)
            return replace(_dispersed(full), with_dispersion=replace(full, loglik=exact))
    law = DISTRIBUTIONS[name]
    size = Scalar(
        "size", POSITIVE, _row("mean(exp(2 * eta)) / max(mean((y - exp(eta))^2 - y), 0.1 * mean(exp(eta)) )"), True
    )
    loglik = stabilise(law.formula(law.logpdf, (mu, scalar), y=Y))
    return _counts(name, loglik, (mu, scalar), scalars=(size,), weight=mu / (1 + mu / scalar), roles=(Role.SIZE,))


def _robust_start() -> dict[str, Node]:
    """A centre and spread that heavy tails do not carry away."""
    middle = mean(Y)
    for _ in range(4):
        spread = fill("mean(sqrt(abs(y - c)))^2", y=Y, c=middle)
        weight = fill("1 / (1 + ((y - c) / s)^2)", y=Y, c=middle, s=spread)
        middle = mean(weight * Y) / mean(weight)
    return {"middle": middle, "spread": spread}


def _gamma_by_ratio(shape: Node, rate: Node) -> tuple[Node, tuple[Node, ...]]:
    return _gamma_loglik(shape, -raw(1)), (fill("0.5 + k * k * stirling2(k)", k=shape), ZERO, shape)


def _beta_by_ratio(a: Node, b: Node) -> tuple[Node, tuple[Node, ...]]:
    """u and v are the logarithms of y and 1 - y over their means."""
    names = {"a": a, "b": b, "s": a + b, "r": raw(1)}
    loglik = _row(
        "a * (u - expm1(u)) + b * (v - expm1(v)) + 0.5 * (log(a) - softplus(-r))"
        " + (stirling(s) - stirling(a) - stirling(b)) - log(y) - log1p(-y) - 0.5 * log(2 * pi)",
        u=_row("log(y) + softplus(r)", **names),
        v=_row("log1p(-y) + softplus(-r)", **names),
        **names,
    )
    information = (
        "0.5 + a * a * stirling2(a) + b * b * stirling2(b) - s * s * stirling2(s)",
        "0.5 * a / s + b * (b * stirling2(b) - s * stirling2(s))",
        "a * b / s + 0.5 * (1 - (b / s)^2) + b * b * (stirling2(b) - stirling2(s))",
    )
    return loglik, tuple(fill(text, **names) for text in information)


_BY_RATIO = {"gamma": _gamma_by_ratio, "beta": _beta_by_ratio}
"""Narrow data fix the ratio of these laws' parameters to many more digits than their size, so the ratio is fitted.
Each gives the log-likelihood and the expected information in those terms.
"""
_ROLES = {"loc": Role.LOCATION, "scale": Role.SCALE, "df": Role.TAILS, "size": Role.SIZE}


def _multimodal(law: Distribution, held: Mapping[str, float]) -> bool:
    """Most likelihoods are concave in some parameters. These three are not.

    With at least one degree of freedom, a t has one maximum in its location and scale together, or in its scale alone.
    A negative binomial has one in its mean and size together.
    """
    if law.name == "negative_binomial":
        return "mu" in held
    if law.name not in ("cauchy", "student_t"):
        return False
    df = 1.0 if law.name == "cauchy" else held.get("df")
    return df is None or ("loc" not in held and (df < 1 or "scale" in held))


@lru_cache(maxsize=256)
def iid(law: Distribution, held: tuple[tuple[str, float], ...] = ()) -> Family:
    """`held` gives parameters that are known."""
    known = {name: constant(value) for name, value in held}
    free = [name for name in law.parameters if name not in known]
    moments = {"y": Y, "m": mean(Y), "v": mean((Y - mean(Y)) * (Y - mean(Y))), **_robust_start(), **known}
    starts = {name: fill(text, **moments) for name, text in zip(law.parameters, law.start, strict=True) if name in free}
    by_ratio = None if held else _BY_RATIO.get(law.name)
    scalars = tuple(
        Scalar(name, law.parameters[name], starts[name], name == law.unbounded, by_ratio is not None and k > 0)
        for k, name in enumerate(free)
    )
    values = known | {scalar.name: _natural(scalar, k) for k, scalar in enumerate(scalars)}
    parameters = tuple(values[name] for name in law.parameters)
    if by_ratio:
        loglik, information = by_ratio(*parameters)
    else:
        loglik, entries = stabilise(law.formula(law.logpdf, parameters, y=Y)), law.information_between(parameters)
        slopes = {name: derivative(values[name], raw(k)) for k, name in enumerate(free)}
        information = tuple(entries[a, b] * slopes[a] * slopes[b] for k, a in enumerate(free) for b in free[: k + 1])
    low, high = law.support(*(value.value for value in parameters))
    valid = fill("(low <= y) * (y <= high)" if law.discrete else "(low < y) * (y < high)", low=low, high=high, y=Y)
    return Family(
        law.name,
        loglik,
        scalars,
        valid=valid * fill("floor(y) == y", y=Y) if law.discrete and high < float("inf") else valid,
        responses=f"{'counts' if law.discrete else 'strictly'} between {low:g} and {high:g}",
        information=information,
        law=(law, parameters),
        aliases=tuple((alias, name) for alias, name in law.reciprocals.items() if name in free),
        roles=tuple(_ROLES[name] for name in free) if _multimodal(law, dict(held)) else None,
    )


_DOMAINS = {"real": REAL, "positive": POSITIVE, "probability": PROBABILITY}


def _own(given: Mapping[str, Field], formula: Formula, scope: Scope) -> Family:
    """The user's family. In a regression the linear predictor is `eta`, or stands in for one parameter through its
    link.
    """
    declared = given["parameters"].mapping() if "parameters" in given else {}
    domains = {name: _DOMAINS[kind.word(_DOMAINS, "kind of parameter")] for name, kind in declared.items()}
    tree = given["logpdf"].syntax()
    names: dict[str, Node] = {}
    link = REAL
    if not formula.iid:
        first = "eta" if "eta" in tree.names() or not domains else next(iter(domains))
        predictor = given["predictor"].text() if "predictor" in given else first
        if predictor not in [*domains, "eta"]:
            raise unknown("parameter", predictor, domains, given["predictor"].place)
        link = domains.pop(predictor, REAL)
        names[predictor] = fill(link.link, a=ETA)
    elif "predictor" in given:
        raise given["predictor"].error("'predictor' needs a regression, such as y ~ x")
    names |= {name: fill(domain.link, a=raw(k)) for k, (name, domain) in enumerate(domains.items())}
    response = {"y": Y} | ({formula.response.word: Y} if formula.response.kind == "name" else {})
    with at(given["logpdf"].place):
        loglik = stabilise(Scope(response | names, scope).resolve(tree))
    used = walk([loglik])
    for name, node in [*names.items(), (formula.response.source, Y)]:
        if not set(walk([node])) & {part for part in used if part.op == "input"}:
            raise given["logpdf"].error(f"'logpdf' does not use '{name}'")
    if not names or any(part.op in ("draw", "table", "table_row") for part in used):
        raise given["logpdf"].error(
            "'logpdf' may use the response, its parameters and the grid; covariates go in 'model'"
        )
    starts = {name: fill(domain.link, a=ZERO) for name, domain in domains.items()}
    located = {REAL: mean(Y), POSITIVE: _row("mean(abs(y - mean(y)))"), PROBABILITY: constant(0.5)}
    guesses = {name: located[domain] for name, domain in domains.items() if domain is not REAL}
    if formula.iid and (first := next(iter(domains))) not in guesses:
        guesses[first] = mean(Y)
    for name, start in (given["start"].mapping(domains) if "start" in given else {}).items():
        with at(start.place):
            starts[name] = guesses[name] = constant(scope.number(start.syntax()))
    column = {REAL: "y", POSITIVE: "log(0.7 * abs(y) + 0.4 * mean(abs(y)) + 1e-9)", PROBABILITY: "4.4 * (y - 0.5)"}[
        link
    ]
    scalars = tuple(Scalar(name, domain, guesses.get(name, starts[name])) for name, domain in domains.items())
    return _interned(
        Family("your family", loglik, scalars, None if formula.iid else fill(link.link, a=ETA), _row(column))
    )


@lru_cache(maxsize=256)
def _interned(family: Family) -> Family:
    """One object for equal families, so that their derivatives are taken once.

    Unless its one curvature is plainly never negative, a user's likelihood may have several maxima.
    """
    if len(family.predictors) == 1 and bounds(family.curvatures[0][0])[0] >= 0:
        return family
    roles = {REAL: Role.REAL, POSITIVE: Role.POSITIVE, PROBABILITY: Role.PROBABILITY}
    return replace(family, roles=tuple(roles[scalar.domain] for scalar in family.scalars))


def family(given: Field | None, formula: Formula, scope: Scope) -> Family:
    if given is None:
        return iid(DISTRIBUTIONS["normal"]) if formula.iid else regression("gaussian")
    if isinstance(given.value, dict):
        return _own(given.mapping(("logpdf", "parameters", "predictor", "start"), ["logpdf"]), formula, scope)
    with at(given.place):
        tree = given.syntax()
        name = {"normal": "gaussian"}.get(tree.word.lower(), tree.word.lower())
        if not formula.iid:
            if name in ("binomial", "bernoulli", "logit"):
                raise InputError(f"a regression of a 0/1 response has the family 'logistic' or 'probit', not '{name}'")
            if name not in REGRESSIONS or tree.kind != "name":
                raise unknown("regression family", tree.source, REGRESSIONS)
            return regression(name)
        name = "normal" if name == "gaussian" else name
        if name not in DISTRIBUTIONS:
            raise unknown("distribution", tree.source, [name for name, law in DISTRIBUTIONS.items() if law.start])
        law = DISTRIBUTIONS[name]
        if not law.start:
            raise InputError(f"the {name} likelihood is not regular, so it has no information to give errors from")
        held = {key: scope.number(arg) for key, arg in arguments(tree, list(law.parameters), 0).items()}
        for key, value in held.items():
            if fill(law.parameters[key].test, a=value) is not ONE:
                raise InputError(f"{key} must be {law.parameters[key].words}")
        if name == "binomial" and "trials" not in held:
            raise InputError("a binomial fit needs its number of trials: family: binomial(trials=10)")
        if len(held) == len(law.parameters):
            raise InputError(f"'{tree.source}' leaves no parameter to fit")
        return iid(law, tuple(held.items()))
