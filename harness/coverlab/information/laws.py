"""A distribution whose parameters are numbers: from text, a probability vector, or scipy.stats."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import special

from coverlab.data.distributions import DISTRIBUTIONS, Distribution
from coverlab.data.draws import NORMAL, UNIFORM, Draw, categorical, constant_root, mixture, parameters_of
from coverlab.errors import InputError, shorten, unknown
from coverlab.estimators.families import Y
from coverlab.expressions.graph import Column, Node, apply, constant, evaluate, total
from coverlab.expressions.resolve import Scope, arguments, fill
from coverlab.expressions.syntax import Syntax, parse

LOG_Y, LOG_REST = apply("log", Y), apply("log1p", -Y)
"""Quadrature supplies these too, since y itself may round to 0 or 1."""
_LARGE = 1e3
_TINY = 1e-280
_MOST_OUTCOMES = 10**7


@dataclass(frozen=True)
class Member:
    law: Distribution
    parameters: tuple[float, ...]

    def __str__(self) -> str:
        return f"{self.law.name}({', '.join(f'{value:.12g}' for value in self.parameters)})"

    @property
    def discrete(self) -> bool:
        return self.law.discrete

    def number(self, formula: str) -> float:
        return float(self.law.formula(formula, self.parameters).value)

    @cached_property
    def support(self) -> list[tuple[float, float]]:
        if self.discrete and self.number(self.law.variance) == 0:
            return [(self.number(self.law.mean),) * 2]
        return [self.law.support(*self.parameters)]

    def formula(self) -> str:
        shapes = [
            value
            for name, value in zip(self.law.parameters, self.parameters, strict=True)
            if name not in self.law.defaults
        ]
        return self.law.large_logpdf if self.law.large_logpdf and max(shapes) > _LARGE else self.law.logpdf

    def log_density(self, y: Node, inside: bool = False) -> Node:
        """`inside` promises that y is in the support."""
        ((low, high),), value = self.support, self.law.formula(self.formula(), self.parameters, y=y)
        for end, test in ((low, "end <= y"), (high, "y <= end")):
            value = (
                apply("where", fill(test, end=end, y=y), value, -math.inf)
                if math.isfinite(end) and not inside
                else value
            )
        return value

    def cdf(self, y: Any) -> Any:
        return self.law.cdf(y, *self.parameters)

    @np.errstate(all="ignore")
    def at(self, z: np.ndarray) -> dict[Node, np.ndarray]:
        """The quantiles at normal scores."""
        name, given = self.law.name, self.parameters
        y = (
            given[0] + given[1] * z
            if self.law is NORMAL
            else self.law.inverse(special.ndtr(z), special.ndtr(-z), *given)
        )
        found = {Y: y, LOG_Y: np.log(np.maximum(y, 5e-324)), LOG_REST: np.log1p(-np.minimum(y, 1 - 2**-53))}
        if name == "lognormal":
            found[LOG_Y] = given[0] + given[1] * z
        elif name == "weibull":
            found[LOG_Y] = math.log(given[1]) + np.log(-special.log_ndtr(-z)) / given[0]
        elif name in ("gamma", "chisq"):
            shape, rate = given if name == "gamma" else (given[0] / 2, 0.5)
            near_zero = (special.log_ndtr(z) + math.lgamma(shape + 1)) / shape - math.log(rate)
            found[LOG_Y] = np.where(y * rate < _TINY, near_zero, found[LOG_Y])
        elif name == "beta":
            rest = 1 - y
            rest[y > 0.999] = self.law.inverse(special.ndtr(-z[y > 0.999]), special.ndtr(z[y > 0.999]), *given[::-1])
            for node, value, side, a in ((LOG_Y, y, z, given[0]), (LOG_REST, rest, -z, given[1])):
                near_zero = (special.log_ndtr(side) + math.log(a) + special.betaln(*given)) / a
                found[node] = np.where(value < _TINY, near_zero, np.where(value < 0.5, np.log(value), found[node]))
        return found

    def draw(self, owner: tuple[object, ...]) -> Node:
        return Draw(self.law, owner).from_noise(tuple(map(constant, self.parameters)))


@dataclass(frozen=True)
class Finite:
    """Probabilities of 0, 1, 2, ..."""

    masses: Column
    discrete = True

    def __str__(self) -> str:
        return str(self.masses.values.tolist())

    @cached_property
    def support(self) -> list[tuple[float, float]]:
        edges = np.flatnonzero(np.diff(self.masses.values > 0, prepend=False, append=False))
        return list(zip(edges[::2].tolist(), (edges[1::2] - 1).tolist(), strict=True))

    def log_density(self, y: Node, inside: bool = False) -> Node:
        with np.errstate(divide="ignore"):
            return Node("lookup", (y,), Column(np.log(np.append(self.masses.values, 0))))

    def cdf(self, y: Any) -> Any:
        sums = np.append(0, np.cumsum(self.masses.values))
        return sums[np.clip(np.floor(y) + 1, 0, len(sums) - 1).astype(int)]

    def draw(self, owner: tuple[object, ...]) -> Node:
        if len(self.masses.values) > 1000:
            raise InputError("fresh draws take a probability vector of at most 1,000 entries; give a sample instead")
        return categorical(list(map(constant, self.masses.values)), Draw(UNIFORM, owner).node(0, 1))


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
    def member(self) -> Member | None:
        return self.components[0] if len(self.components) == 1 and isinstance(self.components[0], Member) else None

    @property
    def vector(self) -> np.ndarray | None:
        return (
            self.components[0].masses.values
            if len(self.components) == 1 and isinstance(self.components[0], Finite)
            else None
        )

    @cached_property
    def support(self) -> list[tuple[float, float]]:
        merged: list[tuple[float, float]] = []
        for low, high in sorted(span for component in self.components for span in component.support):
            if merged and low <= merged[-1][1] + self.discrete:
                low, high = merged[-1][0], max(high, merged.pop()[1])
            merged.append((low, high))
        return merged

    def within(self, other: "Law") -> bool:
        """Whether the other has mass wherever this has."""
        (low, high), (start, end) = np.transpose(self.support), np.transpose(other.support)
        holder = np.searchsorted(start, low, side="right") - 1
        return self.discrete == other.discrete and bool(((holder >= 0) & (high <= end[holder])).all())

    def log_density(self, y: Node = Y, inside: bool = False) -> Node:
        if len(self.components) == 1:
            return self.components[0].log_density(y, inside)
        terms = [
            math.log(w) + component.log_density(y) for w, component in zip(self.weights, self.components, strict=True)
        ]
        top = reduce(lambda a, b: apply("max", a, b), terms)
        return apply(
            "where",
            fill("abs(a) < inf", a=top),
            top + apply("log", total(apply("exp", term - top) for term in terms)),
            top,
        )

    @np.errstate(all="ignore")
    def log_density_at(self, y: Any) -> np.ndarray:
        y = np.asarray(y, float)
        values = evaluate([self.log_density()], {Y: y})[0] + 0 * np.isnan(y)
        if self.discrete:
            return np.where((y == np.floor(y)) & (y >= 0), values, np.where(np.isnan(y), np.nan, -np.inf))
        if np.isnan(values).any():  # at an end of the support the formula may be 0 times infinity, so take its limit
            edge = np.isnan(values) & ~np.isnan(y)
            given = {
                Y: y,
                LOG_Y: np.where(y == 0, -1e300, np.log(np.where(y > 0, y, 1))),
                LOG_REST: np.where(y == 1, -1e300, 0.0),
            }
            near, nearer = (
                evaluate([self.log_density()], given | {k: np.maximum(given[k], depth) for k in (LOG_Y, LOG_REST)})[0]
                for depth in (-50.0, -100.0)
            )
            values = np.where(
                edge, np.where(abs(near - nearer) < 1e-9, near, np.where(nearer > near, np.inf, -np.inf)), values
            )
        return values

    def cdf(self, y: Any) -> Any:
        with np.errstate(all="ignore"):
            return sum(
                w * component.cdf(np.asarray(y, float))
                for w, component in zip(self.weights, self.components, strict=True)
            )

    def draw(self) -> Node:
        parts = [component.draw(("p", k)) for k, component in enumerate(self.components)]
        return mixture(list(map(constant, self.weights)), parts, lambda k: ("coin", k))


@dataclass(frozen=True)
class Multinormal:
    mean: np.ndarray
    cov: np.ndarray


def of_member(law: Distribution, *parameters: float) -> Law:
    member = Member(law, tuple(map(float, parameters)))
    valid = [
        fill(domain.test, a=value).value for domain, value in zip(law.parameters.values(), parameters, strict=True)
    ]
    if not all(v == 1 for v in [*valid, member.number(law.requires)]):
        raise InputError(f"the parameters of {member} are out of range")
    if not law.discrete and (
        member.support[0][0] == member.support[0][1]
        or any(v == 0 and d.low == 0 for d, v in zip(law.parameters.values(), parameters, strict=True))
    ):
        raise InputError(f"{member} has no spread, so it has no density")
    return Law((1.0,), (member,))


def _labelled(given: Any) -> bool:
    if (labelled := hasattr(given, "reindex") and given.ndim == 1) and not given.index.is_unique:
        raise InputError("a Series of probabilities has a label twice")
    return labelled


def _flat(series: Any) -> Any:
    """A DataFrame's value_counts() has a tuple for each label, even of one column."""
    return series.set_axis(series.index.get_level_values(0)) if series.index.nlevels == 1 else series


def _outcomes(series: Any) -> np.ndarray | None:
    """A Series' labels if they are all numbers, of whatever type; text such as "3" is one too."""
    try:
        numbers = np.array([float(label) for label in _flat(series).index])
    except (TypeError, ValueError):
        return None
    return numbers if len(np.unique(numbers)) == len(numbers) else None  # long ids, or 1.1 beside 1.10, are only labels


def _are_counts(outcomes: np.ndarray | None) -> bool:
    if outcomes is None or not len(outcomes):
        return False
    return bool(((outcomes >= 0) & (outcomes <= _MOST_OUTCOMES) & (outcomes == np.floor(outcomes))).all())


def _in_order(series: Any) -> Any:
    try:
        return series.sort_index()
    except TypeError:  # labels of several kinds have no order
        return series


def read_alone(p: Any, normalize: bool = False) -> "Law | Multinormal":
    """Where only the probabilities matter, and not which outcomes have them."""
    return read(p.to_numpy() if _labelled(p) else p, normalize)


def read_outcomes(given: Any, normalize: bool = False, name: str = "p") -> "Law | Multinormal":
    """Where it matters which numbers have the probabilities."""
    if _labelled(given) and _outcomes(given) is None:
        raise InputError(
            f"the labels of {name} are not numbers, so it can be compared only with another Series, or in order with "
            "a list"
        )
    return read(given, normalize, name)


def read_pair(p: Any, q: Any, normalize: bool = False) -> "tuple[Law | Multinormal, Law | Multinormal]":
    """Two pandas Series are matched by label."""
    if _labelled(p) and _labelled(q):
        p, q = _flat(p), _flat(q)
        if _outcomes(p) is not None and _outcomes(q) is not None:
            p, q = (one.set_axis(_outcomes(one)) for one in (p, q))
        p, q = (one.reindex(p.index.union(q.index, sort=False), fill_value=0) for one in (p, q))
        if not _are_counts(_outcomes(p)):  # only the matching matters, and for Kolmogorov's distance the order
            p, q = (_in_order(one).to_numpy() for one in (p, q))
    if any(isinstance(one, list | tuple | np.ndarray) for one in (p, q)):
        return read(p, normalize), read(q, normalize, "q")
    return read_outcomes(p, normalize), read_outcomes(q, normalize, "q")


def _vector(values: Any, normalize: bool, name: str) -> Law:
    if _labelled(values) and (outcomes := _outcomes(values)) is not None:
        if not _are_counts(outcomes):
            raise InputError(
                f"the labels of {name} are its outcomes, so they must be whole numbers from 0 to {_MOST_OUTCOMES:,}; "
                "to take the probabilities in order as those of 0, 1, 2, ..., give its .to_numpy()"
            )
        values = values.set_axis(outcomes.astype(int)).reindex(range(int(outcomes.max()) + 1), fill_value=0)
    try:
        masses = np.array(values, float)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be text such as 'normal(0, 1)', a probability vector, or from scipy.stats"
        ) from None
    if masses.ndim != 1 or not len(masses) or not np.isfinite(masses).all():
        raise InputError(f"{name} must be one row of finite probabilities")
    if (masses < 0).any() or not masses.any():
        raise InputError(f"{name} has {'negative mass' if masses.any() else 'no mass'}")
    if abs(masses.sum() - 1) > 1e-8 and not normalize:
        raise InputError(
            f"{name} sums to {masses.sum():.10g}, not 1; to rescale it, ask with normalize=True (--normalize)"
        )
    return Law((1.0,), (Finite(Column(masses / masses.sum() if abs(masses.sum() - 1) > 1e-14 else masses)),))


def from_syntax(tree: Syntax, scope: Scope, normalize: bool = False, name: str = "p") -> Law | Multinormal:
    tree = scope.expand(tree)
    word = tree.word.lower()
    if tree.kind == "list" or (tree.kind == "call" and word == "categorical"):
        items = scope.items(tree if tree.kind == "list" else arguments(tree, ["prob"], 1)["prob"])
        return _vector([scope.number(item) for item in items], normalize, name)
    if tree.kind != "call":
        raise InputError(f"{name} must be a distribution such as normal(0, 1), not '{shorten(tree.source)}'")
    if word == "mvnormal":
        given = arguments(tree, ["mean", "cov"], 2)
        mean, cov = scope.expand(given["mean"]), scope.expand(given["cov"])
        centre = (
            [scope.number(item) for item in mean.args]
            if mean.kind == "list" or cov.kind != "list"
            else [scope.number(mean)] * len(cov.args)
        )
        root = constant_root(cov, len(centre or scope.items(mean)), scope)
        return Multinormal(np.array(centre), root @ root.T)
    if word == "mixture":
        given = arguments(tree, ["weights", "components"], 2)
        weights = univariate(from_syntax(given["weights"], scope, normalize, "the weights")).vector
        parts = [
            univariate(from_syntax(item, scope, normalize, "a component")) for item in scope.items(given["components"])
        ]
        if weights is None or len(weights) != len(parts) or len({part.discrete for part in parts}) > 1:
            raise InputError(
                "a mixture needs a weight for each component, and components that are all discrete or all continuous"
            )
        pairs = [
            (float(w * v), c)
            for w, part in zip(weights, parts, strict=True)
            for v, c in zip(part.weights, part.components, strict=True)
            if w
        ]
        return Law(*zip(*pairs, strict=True))
    if word not in DISTRIBUTIONS:
        raise unknown("distribution", tree.word, [*DISTRIBUTIONS, "categorical", "mixture", "mvnormal"])
    return of_member(DISTRIBUTIONS[word], *(node.value for node in parameters_of(DISTRIBUTIONS[word], tree, scope)))


# scipy.stats name: ours, and our parameters from its shapes, loc and scale. A shift or scale that ours lacks is
# refused.
_SCIPY: dict[str, tuple[str, Callable[..., Sequence[float]]]] = {
    "norm": ("normal", lambda loc=0, scale=1: (loc, scale)),
    "lognorm": ("lognormal", lambda s, scale=1: (math.log(scale), s)),
    "uniform": ("uniform", lambda loc=0, scale=1: (loc, loc + scale)),
    "expon": ("exponential", lambda scale=1: (1 / scale,)),
    "gamma": ("gamma", lambda a, scale=1: (a, 1 / scale)),
    "chi2": ("gamma", lambda df, scale=1: (df / 2, 0.5 / scale)),
    "beta": ("beta", lambda a, b: (a, b)),
    "weibull_min": ("weibull", lambda c, scale=1: (c, scale)),
    "t": ("student_t", lambda df, loc=0, scale=1: (df, loc, scale)),
    **{name: (name, lambda loc=0, scale=1: (loc, scale)) for name in ("laplace", "logistic", "cauchy")},
    "bernoulli": ("bernoulli", lambda p: (p,)),
    "binom": ("binomial", lambda n, p: (n, p)),
    "poisson": ("poisson", lambda mu: (mu,)),
    "nbinom": ("negative_binomial", lambda n, p: (n * (1 - p) / p, n)),
}


def _from_scipy(frozen: Any) -> Law:
    if frozen.dist.name not in _SCIPY:
        raise unknown("scipy.stats family", frozen.dist.name, _SCIPY)
    name, convert = _SCIPY[frozen.dist.name]
    names = [*(frozen.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    try:
        parameters = convert(
            **{k: float(v) for k, v in given.items() if (k, float(v)) not in (("loc", 0), ("scale", 1))}
        )
    except (TypeError, ValueError, ZeroDivisionError):
        raise InputError(
            f"this scipy.stats.{frozen.dist.name} is shifted, scaled or out of range in a way that {name} is not"
        ) from None
    return of_member(DISTRIBUTIONS[name], *parameters)


_NEW_SCIPY = {
    "Normal": ("normal", ("mu", "sigma")),
    "StandardNormal": ("normal", ("mu", "sigma")),
    "Uniform": ("uniform", ("a", "b")),
    "Binomial": ("binomial", ("n", "p")),
}


def _from_new_scipy(variable: Any) -> Law:
    """From the classes such as stats.Normal."""
    if (kind := type(variable).__name__) not in _NEW_SCIPY or any(np.ndim(end) for end in variable.support()):
        raise InputError(
            f"of SciPy's distribution classes one Normal, Uniform or Binomial can be read, but not this {kind}; "
            "give a frozen distribution such as stats.gamma(4), or text"
        )
    name, parameters = _NEW_SCIPY[kind]
    return of_member(DISTRIBUTIONS[name], *(float(getattr(variable, parameter)) for parameter in parameters))


def read(given: Any, normalize: bool = False, name: str = "p") -> Law | Multinormal:
    if isinstance(given, Law | Multinormal):
        return given
    if isinstance(given, str):
        return from_syntax(parse(given), Scope(), normalize, name)
    if type(given).__name__ == "multivariate_normal_frozen":
        return Multinormal(given.mean, given.cov)
    if type(given).__module__.startswith("scipy.stats") and not hasattr(given, "dist"):
        return _from_new_scipy(given)
    return _from_scipy(given) if hasattr(given, "dist") else _vector(given, normalize, name)


def univariate(law: Law | Multinormal) -> Law:
    if isinstance(law, Multinormal):
        raise InputError("a multivariate normal works only in coverlab.kl, entropy, cross_entropy and distances")
    return law
