"""A family is one row's log-likelihood, in the response Y, the linear predictor ETA and any scalar parameters.

Its scores and curvatures come from that by exact differentiation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from coverlab.data.distributions import Distribution, Domain, Role
from coverlab.expressions.calculus import derivative, sharing_exponentials, split_terms, stabilise
from coverlab.expressions.graph import ONE, Node, apply, substitute, variable, walk
from coverlab.expressions.resolve import fill

Y, ETA = variable("y", per_row=True), variable("eta", per_row=True)
PRECISION = variable("precision", per_row=True)
"""A row's weight, where that divides the dispersion."""


def covariate(k: int) -> Node:
    """The k-th of the other columns that a likelihood reads."""
    return variable(("covariate", k), per_row=True)


def raw(k: int) -> Node:
    """The k-th scalar parameter, on its unconstrained scale."""
    return variable(("raw", k))


def row_formula(text: str, **more: Node) -> Node:
    """A formula in `y` and `eta`, rewritten to stay exact far in the tails."""
    return stabilise(fill(text, y=Y, eta=ETA, **more))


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

    def natural(self, k: int) -> Node:
        """On its own scale, where it is the k-th scalar."""
        return fill(self.domain.link, a=raw(0) + raw(k) if self.relative else raw(k))


@dataclass(frozen=True)
class Responses:
    """The values that a family's response may take."""

    words: str
    valid: Node
    """1 where Y is one of them."""


ANY_NUMBER = Responses("any number", ONE)
BINARY = Responses("0 or 1", row_formula("(y == 0) + (y == 1)"))
SHARE = Responses("between 0 and 1", row_formula("(0 <= y) * (y <= 1)"))
ZERO_OR_MORE = Responses("zero or more", row_formula("0 <= y"))
ABOVE_ZERO = Responses("positive", row_formula("0 < y"))


class Law(NamedTuple):
    """A distribution whose parameters are functions of ETA and the scalars."""

    distribution: Distribution
    parameters: tuple[Node, ...]
    divisor: Node = ONE
    """The response is a draw over this."""


@dataclass(frozen=True)
class Family:
    name: str
    loglik: Node
    scalars: tuple[Scalar, ...] = ()
    mean: Node | None = None
    """The inverse link. None without a linear predictor."""
    start: Node = Y
    """A working response, whose least-squares fit starts the coefficients."""
    responses: Responses = ANY_NUMBER
    working_weight: Node | None = None
    """The expected information for ETA, at a dispersion of 1."""
    information: tuple[Node, ...] = ()
    """For an iid family, the expected information for the scalars: the lower triangle."""
    law: Law | None = None
    """What to draw a response from."""
    with_dispersion: "Family | None" = None
    """Where the coefficients do not depend on a dispersion, it is 1 here, and this family has it as its scalar."""
    dispersion: Node = ONE
    """In the scalar of `with_dispersion`."""
    unit: Node = ONE
    """A dispersion of the response's own size. Dividing by it frees the log-likelihood of the response's units."""
    by_mean: bool = False
    """The score is linear in Y, so the truth needs only the response's conditional mean and variance."""
    concave: bool = False
    least_squares: bool = False
    profiles_linearly: bool = False
    """The score stays linear in Y when groups' intercepts are maximised out, so small groups cause no bias."""
    closed: bool = False
    """Its one scalar may end at either end of its range, as a probability or a rate does when there are no events."""
    aliases: tuple[tuple[str, str], ...] = ()
    """Names for one over a parameter."""
    slopes: tuple[Node, Node] | None = None
    """The score and curvature in ETA, where they have a shorter form than differentiation finds."""
    on_pearsons_scale: tuple[Node, Node] | None = None
    """The root of the working weight and the Pearson residual, likewise."""
    roles: tuple[Role, ...] | None = None
    """One for each scalar, if the likelihood can have several maxima."""
    concave_for: Responses | None = None
    """It has only one after all, if every response is one of these."""
    penalised: bool = False
    """By Firth's penalty, half the log determinant of the information."""
    has_precision: bool = False
    """A row's weight is the `PRECISION` in its log-likelihood, and not a factor of that."""
    censored: bool = False
    """Y is a time that may be censored, its one covariate is the event, and `mean` is the hazard's factor."""
    ties: str = ""
    """The rule for tied times, if the likelihood is Cox's partial one. A row then has no `loglik` of its own."""

    def __hash__(self) -> int:
        """Quickly, since every scenario looks its family up many times."""
        return hash(self.loglik)

    @property
    def full(self) -> "Family":
        return self.with_dispersion or self

    @cached_property
    def full_with_precision(self) -> "Family":
        """`full`, where each row's dispersion is divided by its weight."""
        full, power = self.full, derivative(stabilise(apply("log", self.dispersion)), raw(0))
        shifted = {raw(0): raw(0) - apply("log", PRECISION) / power}
        law = full.law and full.law._replace(parameters=tuple(substitute(full.law.parameters, shifted)))
        return replace(full, loglik=substitute([full.loglik], shifted)[0], law=law, has_precision=True)

    @property
    def is_regression(self) -> bool:
        return self.mean is not None

    @property
    def is_partial(self) -> bool:
        return bool(self.ties)

    @property
    def is_binary(self) -> bool:
        return self.responses == BINARY

    @property
    def has_supremum(self) -> bool:
        """Even where its log-likelihood has no maximum. Probabilities are bounded, and so is a fit by its mean."""
        return bool(self.discrete) or (self.by_mean and not self.concave) or (self.censored and not self.scalars)

    @property
    def has_expected_information(self) -> bool:
        return self.working_weight is not None or bool(self.information)

    @property
    def discrete(self) -> bool | None:
        """None if it is not known."""
        if self.full.law:
            return self.full.law.distribution.discrete
        return False if self.with_dispersion else None

    @cached_property
    def canonical(self) -> bool:
        """The observed information is the expected one."""
        return self.by_mean and Y not in walk(self.curvatures[0])

    @cached_property
    def predictors(self) -> list[Node]:
        """What the log-likelihood is a function of."""
        scalars = [raw(k) for k in range(len(self.scalars))]
        return [ETA, *scalars] if self.is_regression else scalars

    @cached_property
    def _varying(self) -> Node:
        return split_terms(self.loglik, set(self.predictors)).varying

    @cached_property
    def objective(self) -> Node:
        """The log-likelihood without its constants."""
        return sharing_exponentials(self._varying)

    @cached_property
    def scores(self) -> list[Node]:
        """The derivatives by the `predictors`."""
        scores = self.slopes[:1] if self.slopes else [derivative(self._varying, by) for by in self.predictors]
        return list(map(sharing_exponentials, scores))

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
        return self.scalars[k].natural(k)

    def unconstrained(self, values: Sequence[Node]) -> list[Node]:
        """The reverse of `natural`, for all the scalars."""
        return [
            fill(scalar.domain.unlink, a=value / values[0] if scalar.relative else value)
            for scalar, value in zip(self.scalars, values, strict=True)
        ]
