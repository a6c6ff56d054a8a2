"""The record that defines a distribution. The draws, the truth, the iid fit and the divergences read nothing else.

A text is a formula of the expression language, in the parameters and the value `y`. A function takes NumPy arrays, with
the parameters last.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from coverlab.expressions.graph import Node, evaluate, variable
from coverlab.expressions.resolve import fill
from coverlab.expressions.tails import OnArrays

_ALMOST_ONE = 1 - 1e-15
"""The highest probability at which a count's quantile is sought."""


@dataclass(frozen=True)
class Domain:
    """The values that a parameter may take. The formulas are in `a`."""

    words: str
    test: str
    low: float = -math.inf
    high: float = math.inf
    link: str = "a"
    """The value from an unconstrained one."""
    unlink: str = "a"


REAL = Domain("finite", "abs(a) < inf")
POSITIVE = Domain("positive and finite", "(0 < a) * (a < inf)", 0, link="exp(a)", unlink="log(a)")
NONNEGATIVE = Domain("zero or more, and finite", "(0 <= a) * (a < inf)", 0, link="exp(a)", unlink="log(a)")
PROBABILITY = Domain("from 0 to 1", "(0 <= a) * (a <= 1)", 0, 1, "expit(a)", "logit(a)")
COUNT = Domain("a whole number, zero or more", "(0 <= a) * (a < inf) * (floor(a) == a)", 0)


class Role(Enum):
    """What a scalar parameter does, as far as is known. It says where a search for other maxima should start it."""

    LOCATION = auto()
    SCALE = auto()
    TAILS = auto()
    SIZE = auto()
    REAL = auto()
    POSITIVE = auto()
    PROBABILITY = auto()


class SeveralMaxima(NamedTuple):
    """Of a likelihood that is not concave in any parametrisation."""

    roles: Mapping[str, Role]
    possible: Callable[[Mapping[str, float]], bool]
    """Whether there can be several, when these parameters are known."""


class ByRatio(NamedTuple):
    """The likelihood of two positive parameters, fitted as the logarithm of the first and r = log(second / first).

    Narrow data fix the ratio to many more digits than the size.
    """

    loglik: str
    information: tuple[str, str, str]
    """For the two that are fitted: the lower triangle."""


@dataclass(frozen=True, kw_only=True)
class Fitting:
    """What maximum likelihood needs to know, beside the density and the information."""

    start: tuple[str, ...]
    """Each parameter's first value, in `y`, its mean `m` and variance `v`, or a robust `middle` and `spread`."""
    several_maxima: SeveralMaxima | None
    """None only if every sample's likelihood has at most one maximum, whichever parameters are known."""
    unbounded: str = ""
    """A parameter whose infinite value is a distribution too."""
    by_ratio: ByRatio | None = None


class SpecialCase(NamedTuple):
    """A distribution as a wider one, some of whose parameters are known."""

    of: str
    known: Mapping[str, float]
    renamed: Mapping[str, str] = {}
    """The wider one's name for each parameter that the two call differently."""


class Quantiles(NamedTuple):
    """Values with their logarithms, which stay exact where y itself rounds to 0 or 1."""

    y: np.ndarray
    log_y: np.ndarray
    log_complement: np.ndarray
    """log(1 - y)."""


class Transformation(NamedTuple):
    forward: OnArrays
    back: OnArrays


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    name: str
    parameters: Mapping[str, Domain]
    draw: str
    """In the standard draws of `expressions.resolve`."""
    logpdf: str
    """Right inside the support only."""
    mean: str
    variance: str
    """Like `mean`, NaN where it is not finite."""
    distribution_function: str
    """Right everywhere. A condition that makes no jump goes in `seam()`."""
    quantile: str
    """In both tail probabilities, `u` and `v` = 1 - u, so that either tail is exact."""
    support: Callable[..., tuple[float, float]]
    """The two ends. Neither may fall as a parameter rises."""

    discrete: bool = False
    drawn_first: Mapping[str, str] = field(default_factory=dict)
    """Names for `draw` to use more than once, since each standard draw that a formula mentions is a new one."""
    defaults: Mapping[str, float] = field(default_factory=dict)
    """Of the parameters that only move or stretch the distribution. The others are its shapes."""
    from_standard: str = "q"
    """A quantile, from the quantile q that has the same shapes and the `defaults`."""
    reciprocals: Mapping[str, str] = field(default_factory=dict)
    """Other keywords, each standing for one over a parameter."""
    requires: str = "1"
    """A condition on the parameters together."""
    information: tuple[str, ...] = ()
    """The expected information of one observation: the lower triangle, row by row."""
    fitting: Fitting | None = None
    """None if the likelihood is not regular. It is then refused as a family."""
    special_case: tuple[SpecialCase, ...] = ()
    """Of each widest distribution that holds it, so that a selection study knows which candidates are nested."""

    # The rest only save time or digits.
    locations: tuple[str, ...] = ()
    """The parameters to which c is added when c is added to y, if that gives a member of the same family."""
    large_logpdf: str = ""
    """A slower form, for shapes or counts so large that the terms of `logpdf` would cancel."""
    quantile_on_arrays: OnArrays | None = None
    """Of u and v, where SciPy has the quantile itself."""
    from_score: OnArrays | None = None
    """The quantile at a normal score z, if it can be had without the tail probabilities."""
    exact_logs: Callable[..., Quantiles] | None = None
    """Of z and the `Quantiles` there: mends their logarithms, where much of the mass can round to 0 or 1."""
    smooth_scale: Transformation | None = None
    """Where `quantile` is slow: a scale on which it is a smooth function of z, and so can be interpolated."""

    def __post_init__(self) -> None:
        if self.defaults and self.from_standard == "q":
            raise ValueError(f"{self.name} has defaults, so it needs from_standard")
        if self.fitting and not self.information:
            raise ValueError(f"{self.name} can be fitted, so it needs its information")

    def __repr__(self) -> str:
        return self.name

    @property
    def counts(self) -> list[str]:
        """The parameters that are whole numbers. They cannot be fitted, and have no information."""
        return [name for name, domain in self.parameters.items() if domain == COUNT]

    def formula(self, text: str, parameters: Sequence[Node | float], **more: Node | float) -> Node:
        return fill(text, **dict(zip(self.parameters, parameters, strict=True)), **more)

    def evaluate(self, text: str, parameters: Sequence[ArrayLike], **more: ArrayLike) -> np.ndarray:
        """A formula on arrays."""
        values = dict(zip(self.parameters, parameters, strict=True)) | more
        slots = {name: variable(name) for name in values}
        return evaluate([fill(text, **slots)], {slots[name]: value for name, value in values.items()})[0]

    def information_between(self, parameters: Sequence[Node | float]) -> dict[tuple[str, str], Node]:
        """The entry for each pair of parameters, in either order."""
        names = list(self.parameters)
        pairs = [(a, b) for k, a in enumerate(names) for b in names[: k + 1]]
        lower = {pair: self.formula(text, parameters) for pair, text in zip(pairs, self.information, strict=True)}
        return lower | {(b, a): entry for (a, b), entry in lower.items()}

    def cdf(self, y: ArrayLike, *parameters: ArrayLike) -> np.ndarray:
        return self.evaluate(self.distribution_function, parameters, y=y)

    def at_score(self, z: np.ndarray, *parameters: ArrayLike) -> np.ndarray:
        """The quantile at which the distribution function is Phi(z)."""
        if self.from_score:
            return self.from_score(z, *parameters)
        return self.inverse(special.ndtr(z), special.ndtr(-z), *parameters)

    def inverse(self, u: np.ndarray, v: np.ndarray, *parameters: ArrayLike) -> np.ndarray:
        """The quantile at lower tail u and upper tail v."""
        if self.quantile_on_arrays:
            return self.quantile_on_arrays(u, v, *parameters)
        return self.evaluate(self.quantile, parameters, u=np.minimum(u, _ALMOST_ONE) if self.discrete else u, v=v)
