"""The distributions, one definition each.

Formulas are in the expression language, in the parameters and the value `y`. `cdf` and `quantile` take NumPy arrays; a
quantile gets both tail probabilities, u and v = 1 - u, so that either tail is exact.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special as sp

from coverlab.expressions.graph import Node, evaluate, variable
from coverlab.expressions.resolve import fill


@dataclass(frozen=True)
class Domain:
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


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    name: str
    parameters: Mapping[str, Domain]
    draw: str
    logpdf: str
    """Right inside the support only."""
    mean: str
    variance: str
    """Like `mean`, NaN where it is not finite."""
    cdf: Callable[..., Any]
    quantile: Callable[..., Any] | None = None
    """None for a discrete distribution, whose quantiles are found from `cdf`."""
    support: Callable[..., tuple[float, float]] = lambda *parameters: (-math.inf, math.inf)
    defaults: Mapping[str, float] = field(default_factory=dict)
    large_logpdf: str = ""
    """A slower form, for shapes or counts so large that the terms of `logpdf` would cancel."""
    from_standard: str = "q"
    """A quantile, from the one at the default parameters."""
    reciprocals: Mapping[str, str] = field(default_factory=dict)
    """Other keywords, each standing for one over a parameter."""
    requires: str = "1"
    """A condition on the parameters together."""
    start: tuple[str, ...] = ()
    """Where a fit starts, in `y` and its mean m and variance v. Without it the likelihood is not regular."""
    information: tuple[str, ...] = ()
    """The expected information of one observation: the lower triangle, row by row."""
    unbounded: str = ""
    """A parameter whose infinite value is a distribution too."""

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)

    @property
    def discrete(self) -> bool:
        return self.quantile is None

    def formula(self, text: str, parameters: Sequence[Node | float], **more: Node | float) -> Node:
        return fill(text, **dict(zip(self.parameters, parameters, strict=True)), **more)

    def information_between(self, parameters: Sequence[Node | float]) -> dict[tuple[str, str], Node]:
        names = list(self.parameters)
        pairs = [(a, b) for k, a in enumerate(names) for b in names[: k + 1]]
        lower = {pair: self.formula(text, parameters) for pair, text in zip(pairs, self.information, strict=True)}
        return lower | {(b, a): entry for (a, b), entry in lower.items()}

    def inverse(self, u: Any, v: Any, *parameters: Any) -> Any:
        """The quantile at lower tail u and upper tail v."""
        if self.quantile:
            return self.quantile(u, v, *parameters)
        u = np.minimum(u, 1 - 1e-15)
        if all(np.ndim(parameter) == 0 for parameter in parameters) and u.size > 1:
            top = float(self._search(np.array(1 - 1e-15), parameters))
            if top < u.size:
                return np.searchsorted(self.cdf(np.arange(top + 1), *parameters), u).astype(float)
        return self._search(u, parameters)

    @np.errstate(all="ignore")
    def _search(self, u: np.ndarray, parameters: Sequence[Any]) -> np.ndarray:
        """The smallest count whose distribution function reaches u, by bisection within Cantelli's bounds."""
        shape = np.broadcast_shapes(np.shape(u), *map(np.shape, parameters))
        u, *columns = (np.broadcast_to(np.asarray(a, float), shape).ravel() for a in (u, *parameters))
        slots = [variable(name) for name in self.parameters]
        moments = [self.formula(self.mean, slots), self.formula(self.variance, slots)]
        mean, variance = evaluate(moments, dict(zip(slots, columns, strict=True)))
        low = np.fmax(np.floor(mean - np.sqrt(variance * (1 - u) / u)) - 2, -1)
        high = np.ceil(mean + np.sqrt(variance * u / (1 - u))) + 1
        searching = np.arange(len(u))
        while len(searching):
            middle = np.ceil(low[searching] / 2 + high[searching] / 2)
            # Above 2^53 neighbouring floats are more than 1 apart, so the test is whether anything lies between.
            between = (low[searching] < middle) & (middle < high[searching])
            searching, middle = searching[between], middle[between]
            reached = self.cdf(middle, *(column[searching] for column in columns)) >= u[searching]
            high[searching[reached]], low[searching[~reached]] = middle[reached], middle[~reached]
        return high.reshape(shape)


def _named(name: str) -> Distribution:
    return DISTRIBUTIONS[name]


def _tails(lower: Callable[..., Any], upper: Callable[..., Any]) -> Callable[..., Any]:
    """A function of (u, v, *parameters) from one inverse for each tail, each called where it is the exact one."""

    def quantile(*args: Any) -> Any:
        u, v, *parameters = np.broadcast_arrays(*args)
        result = np.empty(u.shape)
        for side, inverse, tail in ((u <= v, lower, u), (u > v, upper, v)):
            result[side] = inverse(*(parameter[side] for parameter in parameters), tail[side])
        return result

    return quantile


def _symmetric(lower: Callable[..., Any], u: Any, v: Any) -> Any:
    return np.copysign(lower(np.minimum(u, v)), u - v)


def _exponential(u: Any, v: Any) -> Any:
    return np.where(u < v, -np.log1p(-np.minimum(u, v)), -np.log(v))


def _positive(*parameters: float) -> tuple[float, float]:
    return 0, math.inf


def _unit(*parameters: float) -> tuple[float, float]:
    return 0, 1


def _gamma(shape: str) -> str:
    """A gamma draw; below shape 1, one of shape + 1 times a uniform to the power 1 / shape."""
    return f"(standard_gamma({shape} + ({shape} < 1)) * where({shape} < 1, exp(-standard_exponential() / {shape}), 1))"


def _log_gamma(shape: str) -> str:
    """Its logarithm, which does not underflow for a tiny shape."""
    return f"(log(standard_gamma({shape} + ({shape} < 1))) - where({shape} < 1, standard_exponential() / {shape}, 0))"


def _log_rising(a: str, k: str) -> str:
    """lgamma(a + k) - lgamma(a) - k log a, exact however large a is."""
    return f"({a} * log1pmx({k} / {a}) + ({k} - 0.5) * log1p({k} / {a}) + stirling({a} + {k}) - stirling({a}))"


def _gamma_quantile(u: Any, v: Any, shape: Any) -> Any:
    if np.min(shape) < 1e6:
        return _tails(sp.gammaincinv, sp.gammainccinv)(u, v, shape)
    # Here SciPy's tails lose digits, and Temme's expansion does not.
    eta = _symmetric(sp.ndtri, u, v) / np.sqrt(shape)
    eta = eta + np.polyval([1 / 1620, 1 / 36, -1 / 3], eta) / shape
    return shape * np.polyval([1 / 17010, 1 / 4320, -1 / 270, 1 / 36, 1 / 3, 1, 1], eta)


def _negative_binomial_cdf(y: Any, mu: Any, size: Any) -> Any:
    """From whichever of the two probabilities is the smaller, since the other may round to 1."""
    if np.all(size <= 1e4 * mu):
        return sp.betainc(size, y + 1, size / (size + mu))
    return np.where(size <= mu, sp.betainc(size, y + 1, size / (size + mu)), sp.betaincc(y + 1, size, mu / (size + mu)))


_LOCATION_SCALE = {"loc": REAL, "scale": NONNEGATIVE}
_STANDARD = {"loc": 0.0, "scale": 1.0}
_Z = "((y - loc) / scale)"
_HALF_LOG_2PI = "0.5 * log(2 * pi)"
_EULER = f"{float(np.euler_gamma)!r}"

_ALL = [
    Distribution(
        "normal",
        {"mean": REAL, "sd": NONNEGATIVE},
        defaults={"mean": 0, "sd": 1},
        from_standard="mean + sd * q",
        draw="mean + sd * standard_normal()",
        logpdf=f"-0.5 * ((y - mean) / sd)^2 - log(sd) - {_HALF_LOG_2PI}",
        mean="mean",
        variance="sd^2",
        cdf=lambda y, mean, sd: sp.ndtr((y - mean) / sd),
        quantile=lambda u, v, mean, sd: mean + sd * _symmetric(sp.ndtri, u, v),
        start=("m", "sqrt(v)"),
        information=("1 / sd^2", "0", "2 / sd^2"),
    ),
    Distribution(
        "lognormal",
        {"meanlog": REAL, "sdlog": NONNEGATIVE},
        defaults={"meanlog": 0, "sdlog": 1},
        from_standard="exp(meanlog + sdlog * log(q))",
        draw="exp(meanlog + sdlog * standard_normal())",
        logpdf=f"-0.5 * ((log(y) - meanlog) / sdlog)^2 - log(sdlog) - log(y) - {_HALF_LOG_2PI}",
        mean="exp(meanlog + sdlog^2 / 2)",
        variance="expm1(sdlog^2) * exp(2 * meanlog + sdlog^2)",
        cdf=lambda y, meanlog, sdlog: sp.ndtr((np.log(np.maximum(y, 0)) - meanlog) / sdlog),
        quantile=lambda u, v, meanlog, sdlog: np.exp(meanlog + sdlog * _symmetric(sp.ndtri, u, v)),
        support=_positive,
        start=("mean(log(y))", "sqrt(mean((log(y) - mean(log(y)))^2))"),
        information=("1 / sdlog^2", "0", "2 / sdlog^2"),
    ),
    Distribution(
        "uniform",
        {"low": REAL, "high": REAL},
        defaults={"low": 0, "high": 1},
        requires="low <= high",
        from_standard="low + (high - low) * q",
        draw="low + (high - low) * standard_uniform()",
        logpdf="-log(high - low)",
        mean="(low + high) / 2",
        variance="(high - low)^2 / 12",
        cdf=lambda y, low, high: np.clip((y - low) / (high - low), 0, 1),
        quantile=lambda u, v, low, high: np.where(u < v, low + (high - low) * u, high - (high - low) * v),
        support=lambda low, high: (low, high),
    ),
    Distribution(
        "exponential",
        {"rate": POSITIVE},
        defaults={"rate": 1},
        reciprocals={"scale": "rate"},
        from_standard="q / rate",
        draw="standard_exponential() / rate",
        logpdf="log(rate) - rate * y",
        mean="1 / rate",
        variance="1 / rate^2",
        cdf=lambda y, rate: -np.expm1(-rate * np.maximum(y, 0)),
        quantile=lambda u, v, rate: _exponential(u, v) / rate,
        support=_positive,
        start=("1 / m",),
        information=("1 / rate^2",),
    ),
    Distribution(
        "gamma",
        {"shape": POSITIVE, "rate": POSITIVE},
        defaults={"rate": 1},
        reciprocals={"scale": "rate"},
        from_standard="q / rate",
        draw=f"{_gamma('shape')} / rate",
        logpdf="shape * (log(y) + (log(rate) - log(shape)) + (1 - y * (rate / shape))) - log(y)"
        f" + (0.5 * log(shape) - stirling(shape)) - {_HALF_LOG_2PI}",
        large_logpdf="log_poisson(shape, y * rate) + log(shape) - log(y)",
        mean="shape / rate",
        variance="shape / rate^2",
        cdf=lambda y, shape, rate: sp.gammainc(shape, rate * np.maximum(y, 0)),
        quantile=lambda u, v, shape, rate: _gamma_quantile(u, v, shape) / rate,
        support=_positive,
        start=("m^2 / v", "m / v"),
        information=("trigamma(shape)", "-1 / rate", "shape / rate^2"),
    ),
    Distribution(
        "chisq",
        {"df": POSITIVE},
        draw=f"2 * {_gamma('(df / 2)')}",
        logpdf="(df / 2) * (log(y) - log(2)) - lgamma(df / 2) - y / 2 - log(y)",
        large_logpdf="log_poisson(df / 2, y / 2) + log(df / 2) - log(y)",
        mean="df",
        variance="2 * df",
        cdf=lambda y, df: sp.gammainc(df / 2, np.maximum(y, 0) / 2),
        quantile=lambda u, v, df: 2 * _gamma_quantile(u, v, df / 2),
        support=_positive,
        start=("m",),
        information=("trigamma(df / 2) / 4",),
    ),
    Distribution(
        "beta",
        {"a": POSITIVE, "b": POSITIVE},
        draw=f"expit({_log_gamma('a')} - {_log_gamma('b')})",
        logpdf="(a - 1) * log(y) + (b - 1) * log1p(-y) + (lgamma(a + b) - lgamma(a) - lgamma(b))",
        large_logpdf="where(a < 1, a * (log(y) + log(a + b)) - (a + b) * y - lgamma(a + 1), "
        "log_poisson(a, (a + b) * y))"
        " + where(b < 1, b * (log1p(-y) + log(a + b)) - (a + b) * (1 - y) - lgamma(b + 1), "
        "log_poisson(b, (a + b) * (1 - y)))"
        " - log_poisson(a + b, a + b) + log(a * b / (a + b)) - log(y) - log1p(-y)",
        mean="a / (a + b)",
        variance="a * b / ((a + b)^2 * (a + b + 1))",
        cdf=lambda y, a, b: sp.betainc(a, b, np.clip(y, 0, 1)),
        quantile=_tails(sp.betaincinv, sp.betainccinv),
        support=_unit,
        start=("m * (m * (1 - m) / v - 1)", "(1 - m) * (m * (1 - m) / v - 1)"),
        information=("trigamma(a) - trigamma(a + b)", "-trigamma(a + b)", "trigamma(b) - trigamma(a + b)"),
    ),
    Distribution(
        "weibull",
        {"shape": POSITIVE, "scale": POSITIVE},
        defaults={"scale": 1},
        from_standard="scale * q",
        draw="scale * exp(log(standard_exponential()) / shape)",
        logpdf="log(shape) + shape * (log(y) - log(scale)) - exp(shape * (log(y) - log(scale))) - log(y)",
        mean="scale * exp(lgamma(1 + 1 / shape))",
        variance="scale^2 * (exp(lgamma(1 + 2 / shape)) - exp(2 * lgamma(1 + 1 / shape)))",
        cdf=lambda y, shape, scale: -np.expm1(-((np.maximum(y, 0) / scale) ** shape)),
        quantile=lambda u, v, shape, scale: scale * _exponential(u, v) ** (1 / shape),
        support=_positive,
        start=("1.28 / sqrt(mean((log(y) - mean(log(y)))^2))", "m"),
        information=(f"((1 - {_EULER})^2 + pi^2 / 6) / shape^2", f"({_EULER} - 1) / scale", "(shape / scale)^2"),
    ),
    Distribution(
        "laplace",
        _LOCATION_SCALE,
        defaults=_STANDARD,
        from_standard="loc + scale * q",
        draw="loc + scale * (standard_exponential() - standard_exponential())",
        logpdf=f"-abs{_Z} - log(2 * scale)",
        mean="loc",
        variance="2 * scale^2",
        cdf=lambda y, loc, scale: abs((y > loc) - np.exp(-abs(y - loc) / scale) / 2),
        quantile=lambda u, v, loc, scale: loc + scale * _symmetric(lambda p: np.log(2 * p), u, v),
        information=("1 / scale^2", "0", "1 / scale^2"),
    ),
    Distribution(
        "logistic",
        _LOCATION_SCALE,
        defaults=_STANDARD,
        from_standard="loc + scale * q",
        draw="loc + scale * logit(standard_uniform())",
        logpdf=f"-abs{_Z} - 2 * log1p(exp(-abs{_Z})) - log(scale)",
        mean="loc",
        variance="(pi * scale)^2 / 3",
        cdf=lambda y, loc, scale: sp.expit((y - loc) / scale),
        quantile=lambda u, v, loc, scale: loc + scale * np.log(u / v),
        start=("m", "0.55 * sqrt(v)"),
        information=("1 / (3 * scale^2)", "0", "(3 + pi^2) / (9 * scale^2)"),
    ),
    Distribution(
        "student_t",
        {"df": POSITIVE, **_LOCATION_SCALE},
        defaults=_STANDARD,
        from_standard="loc + scale * q",
        draw=f"loc + scale * standard_normal() / sqrt({_gamma('(df / 2)')} / (df / 2))",
        logpdf=f"-(df + 1) / 2 * log1p({_Z}^2 / df)"
        f" + ({_log_rising('(df / 2)', '0.5')} - log(scale)) - {_HALF_LOG_2PI}",
        mean="where(df > 1, loc, nan)",
        variance="where(df > 2, scale^2 * df / (df - 2), nan)",
        cdf=lambda y, df, loc, scale: sp.stdtr(df, (y - loc) / scale),
        quantile=lambda u, v, df, loc, scale: loc + scale * _symmetric(lambda p: sp.stdtrit(df, p), u, v),
        start=("5", "middle", "spread"),
        information=(
            "(stirling2(df / 2) - stirling2((df + 1) / 2)) / 4 + (5 * df + 3) / (2 * df^2 * (df + 1)^2 * (df + 3))",
            *("0", "(df + 1) / ((df + 3) * scale^2)"),
            *("-2 / (scale * (df + 1) * (df + 3))", "0", "2 * df / ((df + 3) * scale^2)"),
        ),
        unbounded="df",
    ),
    Distribution(
        "cauchy",
        _LOCATION_SCALE,
        defaults=_STANDARD,
        from_standard="loc + scale * q",
        draw="loc + scale * standard_normal() / standard_normal()",
        logpdf=f"-log1p({_Z}^2) - log(scale) - log(pi)",
        mean="nan",
        variance="nan",
        cdf=lambda y, loc, scale: np.arctan2(scale, loc - y) / np.pi,
        quantile=lambda u, v, loc, scale: loc + scale * _symmetric(lambda p: 1 / np.tan(np.pi * p), u, v),
        start=("middle", "spread"),
        information=("0.5 / scale^2", "0", "0.5 / scale^2"),
    ),
    Distribution(
        "bernoulli",
        {"prob": PROBABILITY},
        draw="standard_uniform() < prob",
        logpdf="where(y, log(prob), log1p(-prob))",
        mean="prob",
        variance="prob * (1 - prob)",
        cdf=lambda y, prob: np.where(y < 0, 0, np.where(y < 1, 1 - prob, 1 + 0 * prob)),
        support=_unit,
        start=("m",),
        information=("1 / (prob * (1 - prob))",),
    ),
    Distribution(
        "binomial",
        {"trials": COUNT, "prob": PROBABILITY},
        draw="binomial(trials, prob)",
        logpdf="where(y, y * log(prob), 0) + where(trials - y, (trials - y) * log1p(-prob), 0)"
        " + (lgamma(trials + 1) - lgamma(y + 1) - lgamma(trials - y + 1))",
        large_logpdf="log_poisson(y, trials * prob) + log_poisson(trials - y, trials * (1 - prob))"
        " - log_poisson(trials, trials)",
        mean="trials * prob",
        variance="trials * prob * (1 - prob)",
        cdf=lambda y, trials, prob: np.where(
            y >= trials, 1, np.where(y < 0, 0, sp.betainc(trials - np.floor(y), np.floor(y) + 1, 1 - prob))
        ),
        support=lambda trials, prob: (0, trials),
        start=("trials", "m / trials"),
        information=("0", "0", "trials / (prob * (1 - prob))"),
    ),
    Distribution(
        "poisson",
        {"mean": NONNEGATIVE},
        draw="poisson(mean)",
        logpdf="where(y, y * log(mean), 0) - mean - lgamma(y + 1)",
        large_logpdf="log_poisson(y, mean)",
        mean="mean",
        variance="mean",
        cdf=lambda y, mean: np.where(y < 0, 0, sp.pdtr(y, mean)),
        support=_positive,
        start=("m",),
        information=("1 / mean",),
    ),
    Distribution(
        "negative_binomial",
        {"mu": NONNEGATIVE, "size": POSITIVE},
        draw=f"poisson(mu / size * {_gamma('size')})",
        # The Poisson's, plus terms that vanish as the size grows.
        logpdf=f"where(y, y * log(mu), 0) - lgamma(y + 1) + ({_log_rising('size', 'y')} - y * log1p(mu / size))"
        " - where(mu < size, mu + size * log1pmx(mu / size), size * log1p(mu / size))",
        large_logpdf="log_poisson(y, (y + size) * mu / (mu + size)) + log_poisson(size, "
        "(y + size) * size / (mu + size))"
        " - log_poisson(y + size, y + size) - log1p(y / size)",
        mean="mu",
        variance="mu + mu^2 / size",
        cdf=lambda y, mu, size: np.where(y < 0, 0, _negative_binomial_cdf(np.floor(y), mu, size)),
        support=_positive,
        start=("m", "m^2 / max(v - m, m / 10)"),
        information=("size / (mu * (mu + size))", "0", "size_information(mu, size)"),
        unbounded="size",
    ),
]
DISTRIBUTIONS = {distribution.name: distribution for distribution in _ALL}
