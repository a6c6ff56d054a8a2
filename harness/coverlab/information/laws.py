"""A law is a distribution whose parameters are numbers: a member of a family, a probability vector, or a mixture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coverlab.data.distributions import UNIFORM, Distribution, Quantiles
from coverlab.data.draws import Draw, categorical, mixture
from coverlab.errors import InputError
from coverlab.estimators.families import Y
from coverlab.expressions.graph import Column, Node, apply, constant, evaluate, total
from coverlab.expressions.resolve import fill

LOG_Y, LOG_COMPLEMENT = apply("log", Y), apply("log1p", -Y)
Abscissas = dict[Node, np.ndarray]
"""Values of Y. For a continuous law, also of `LOG_Y` and `LOG_COMPLEMENT`, since Y itself may round to 0 or 1."""
_LARGE_SHAPE = 1e3


def values_at(formulas: Sequence[Node], abscissas: Abscissas) -> np.ndarray:
    """[formula, ...], whether or not a formula depends on Y."""
    values = np.empty((len(formulas), *abscissas[Y].shape))
    for k, value in enumerate(evaluate(formulas, abscissas)):
        values[k] = value
    return values


class Span(NamedTuple):
    """A stretch of a support, with both its ends."""

    low: float
    high: float


@dataclass(frozen=True)
class Member:
    """Of a named family, such as gamma(4, 1)."""

    distribution: Distribution
    parameters: tuple[float, ...]

    def __str__(self) -> str:
        return f"{self.distribution.name}({', '.join(f'{value:.12g}' for value in self.parameters)})"

    @property
    def discrete(self) -> bool:
        return self.distribution.discrete

    @property
    def by_name(self) -> dict[str, float]:
        return dict(zip(self.distribution.parameters, self.parameters, strict=True))

    @property
    def mean(self) -> float:
        return self.number(self.distribution.mean)

    @property
    def variance(self) -> float:
        return self.number(self.distribution.variance)

    def number(self, formula: str) -> float:
        return float(self.distribution.formula(formula, self.parameters).value)

    @cached_property
    def span(self) -> Span:
        if self.discrete and self.variance == 0:
            return Span(self.mean, self.mean)
        return Span(*self.distribution.support(*self.parameters))

    @property
    def support(self) -> list[Span]:
        return [self.span]

    @property
    def _logpdf(self) -> str:
        distribution = self.distribution
        shapes = [value for name, value in self.by_name.items() if name not in distribution.defaults]
        if distribution.large_logpdf and max(shapes) > _LARGE_SHAPE:
            return distribution.large_logpdf
        return distribution.logpdf

    def log_density(self, y: Node, inside: bool = False) -> Node:
        """`inside` promises that y is in the support."""
        value = self.distribution.formula(self._logpdf, self.parameters, y=y)
        if inside:
            return value
        for end, test in ((self.span.low, "end <= y"), (self.span.high, "y <= end")):
            if math.isfinite(end):
                value = apply("where", fill(test, end=end, y=y), value, -math.inf)
        return value

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.distribution.cdf(y, *self.parameters)

    @np.errstate(all="ignore")
    def at_scores(self, z: np.ndarray) -> Abscissas:
        """The quantiles at normal scores."""
        y = self.distribution.at_score(z, *self.parameters)
        quantiles = Quantiles(y, np.log(np.maximum(y, 5e-324)), np.log1p(-np.minimum(y, 1 - 2**-53)))
        if self.distribution.exact_logs:
            quantiles = self.distribution.exact_logs(z, quantiles, *self.parameters)
        return {Y: y, LOG_Y: quantiles.log_y, LOG_COMPLEMENT: quantiles.log_complement}

    def draw(self, owner: tuple[object, ...]) -> Node:
        return Draw(self.distribution, owner).from_noise(tuple(map(constant, self.parameters)))


@dataclass(frozen=True)
class Finite:
    """Probabilities of 0, 1, 2, ..."""

    masses: Column
    discrete = True

    def __str__(self) -> str:
        return str(self.masses.values.tolist())

    @cached_property
    def support(self) -> list[Span]:
        return [Span(start, stop - 1) for start, stop in runs(self.masses.values > 0).tolist()]

    def log_density(self, y: Node, inside: bool = False) -> Node:
        with np.errstate(divide="ignore"):
            return Node("lookup", (y,), Column(np.log(np.append(self.masses.values, 0))))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        sums = np.append(0, np.cumsum(self.masses.values))
        return sums[np.clip(np.floor(y) + 1, 0, len(sums) - 1).astype(int)]

    def draw(self, owner: tuple[object, ...]) -> Node:
        if len(self.masses.values) > 1000:
            raise InputError("fresh draws take a probability vector of at most 1,000 entries; give a sample instead")
        return categorical(list(map(constant, self.masses.values)), Draw(UNIFORM, owner).node(0, 1))


def runs(flags: np.ndarray) -> np.ndarray:
    """[run, 2]: where each run of true values starts, and where it stops, as for a slice."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


@dataclass(frozen=True)
class Law:
    """A mixture, usually of one component."""

    weights: tuple[float, ...]
    components: tuple[Member | Finite, ...]

    def __str__(self) -> str:
        parts = ", ".join(map(str, self.components))
        return parts if len(self.components) == 1 else f"mixture({list(self.weights)}, [{parts}])"

    @property
    def discrete(self) -> bool:
        return self.components[0].discrete

    @property
    def weighted(self) -> list[tuple[float, Member | Finite]]:
        return list(zip(self.weights, self.components, strict=True))

    @property
    def member(self) -> Member | None:
        """If the law is one member of a named family."""
        first, *others = self.components
        return first if isinstance(first, Member) and not others else None

    @property
    def vector(self) -> np.ndarray | None:
        """If the law is one probability vector."""
        first, *others = self.components
        return first.masses.values if isinstance(first, Finite) and not others else None

    @cached_property
    def support(self) -> list[Span]:
        """In order, with those that overlap or adjoin made one."""
        step = 1 if self.discrete else 0
        merged: list[Span] = []
        for span in sorted(span for component in self.components for span in component.support):
            if merged and span.low <= merged[-1].high + step:
                merged[-1] = Span(merged[-1].low, max(span.high, merged[-1].high))
            else:
                merged.append(span)
        return merged

    def within(self, other: "Law") -> bool:
        """Whether the other has mass wherever this has."""
        if self.discrete != other.discrete:
            return False
        lows, highs = np.transpose(self.support)
        other_lows, other_highs = np.transpose(other.support)
        holders = np.searchsorted(other_lows, lows, side="right") - 1
        return bool(((holders >= 0) & (highs <= other_highs[holders])).all())

    def log_density(self, y: Node = Y, inside: bool = False) -> Node:
        """`inside` promises that y is in the support. A mixture's sum is taken relative to its largest term."""
        if len(self.components) == 1:
            return self.components[0].log_density(y, inside)
        terms = [math.log(weight) + component.log_density(y) for weight, component in self.weighted]
        largest = reduce(lambda a, b: apply("max", a, b), terms)
        log_sum = largest + apply("log", total(apply("exp", term - largest) for term in terms))
        return apply("where", fill("abs(a) < inf", a=largest), log_sum, largest)

    @np.errstate(all="ignore")
    def log_density_at(self, y: ArrayLike) -> np.ndarray:
        y = np.asarray(y, float)
        (values,) = values_at([self.log_density()], {Y: y})
        if self.discrete:
            is_count = (y == np.floor(y)) & (y >= 0)
            return np.where(is_count, values, np.where(np.isnan(y), np.nan, -np.inf))
        undefined = np.isnan(values) & ~np.isnan(y)
        return np.where(undefined, self._limit_at_ends(y), values) if undefined.any() else values

    def _limit_at_ends(self, y: np.ndarray) -> np.ndarray:
        """At 0 or 1 the formula may be 0 times infinity. Two steps towards the end show where the log density tends."""

        def with_logs_down_to(floor: float) -> np.ndarray:
            log_y = np.where(y == 0, floor, np.maximum(np.log(np.where(y > 0, y, 1)), floor))
            log_complement = np.where(y == 1, floor, 0.0)
            return evaluate([self.log_density()], {Y: y, LOG_Y: log_y, LOG_COMPLEMENT: log_complement})[0]

        near, nearer = with_logs_down_to(-50.0), with_logs_down_to(-100.0)
        return np.where(abs(near - nearer) < 1e-9, near, np.where(nearer > near, np.inf, -np.inf))

    @np.errstate(all="ignore")
    def cdf(self, y: ArrayLike) -> np.ndarray:
        y = np.asarray(y, float)
        return reduce(np.add, [weight * component.cdf(y) for weight, component in self.weighted])

    def draw(self) -> Node:
        parts = [component.draw(("p", k)) for k, component in enumerate(self.components)]
        return mixture(list(map(constant, self.weights)), parts, lambda k: ("coin", k))


@dataclass(frozen=True)
class Multinormal:
    mean: np.ndarray
    cov: np.ndarray


def of_member(distribution: Distribution, *parameters: float) -> Law:
    member = Member(distribution, tuple(map(float, parameters)))
    values = list(zip(distribution.parameters.values(), member.parameters, strict=True))
    in_domains = all(fill(domain.test, a=value).value == 1 for domain, value in values)
    if not in_domains or member.number(distribution.requires) != 1:
        raise InputError(f"the parameters of {member} are out of range")
    has_zero_scale = any(value == 0 and domain.low == 0 for domain, value in values)
    if not member.discrete and (has_zero_scale or member.span.low == member.span.high):
        raise InputError(f"{member} has no spread, so it has no density")
    return Law((1.0,), (member,))


def of_masses(masses: np.ndarray, normalize: bool, name: str) -> Law:
    """From the probabilities of 0, 1, 2, ... An error calls them `name`."""
    if masses.ndim != 1 or not len(masses) or not np.isfinite(masses).all():
        raise InputError(f"{name} must be one row of finite probabilities")
    if (masses < 0).any() or not masses.any():
        raise InputError(f"{name} has {'negative mass' if masses.any() else 'no mass'}")
    mass = masses.sum()
    if abs(mass - 1) > 1e-8 and not normalize:
        raise InputError(f"{name} sums to {mass:.10g}, not 1; to rescale it, ask with normalize=True (--normalize)")
    if abs(mass - 1) > 1e-14:
        masses = masses / mass
    return Law((1.0,), (Finite(Column(masses)),))


def univariate(law: Law | Multinormal) -> Law:
    if isinstance(law, Multinormal):
        raise InputError(
            "a multivariate normal works only in coverlab.kl, entropy, cross_entropy, distances and plot_densities"
        )
    return law
