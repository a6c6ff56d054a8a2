"""Supports, formulas and numerical routines that the definitions share, or that are too long to stand in one."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from coverlab.data.distributions.base import Quantiles
from coverlab.expressions.tails import beta_quantile

_TINY = 1e-280
"""A quantile below this is about to underflow."""


def real_line(*parameters: float) -> tuple[float, float]:
    return -math.inf, math.inf


def half_line(*parameters: float) -> tuple[float, float]:
    return 0, math.inf


def unit_interval(*parameters: float) -> tuple[float, float]:
    return 0, 1


def gamma_draw(shape: str) -> str:
    """Below shape 1, it is a draw of shape + 1 times a uniform to the power 1 / shape."""
    return f"(standard_gamma({shape} + ({shape} < 1)) * where({shape} < 1, exp(-standard_exponential() / {shape}), 1))"


def log_gamma_draw(shape: str) -> str:
    """Its logarithm, which does not underflow for a tiny shape."""
    return f"(log(standard_gamma({shape} + ({shape} < 1))) - where({shape} < 1, standard_exponential() / {shape}, 0))"


def log_rising(a: str, k: str) -> str:
    """lgamma(a + k) - lgamma(a) - k log a, exact however large a is."""
    return f"({a} * log1pmx({k} / {a}) + ({k} - 0.5) * log1p({k} / {a}) + stirling({a} + {k}) - stirling({a}))"


def gamma_loglik(log_mean: str) -> str:
    """In a form whose terms do not cancel, however large the `shape`. A sample far from 0 has a huge one."""
    return (
        f"shape * ((log(y) - {log_mean}) - expm1(log(y) - {log_mean}))"
        " + (0.5 * log(shape) - stirling(shape)) - log(y) - 0.5 * log(2 * pi)"
    )


def from_smaller_tail(lower: str) -> str:
    """The quantile of a distribution that is symmetric about 0, from a formula for its lower tail at `{}`."""
    return f"(where(seam(u < v), 1, -1) * {lower.format('where(seam(u < v), u, v)')})"


def above_zero(formula: str) -> str:
    """A distribution function, from its formula for positive y."""
    return f"where(seam(0 < y), {formula}, 0)"


def count_cdf(mean: str, size: str) -> str:
    """Of a negative binomial, or of a Poisson if the size is infinite."""
    return f"where(seam(y < 0), 0, log_f_cdf(log((floor(y) + 1) / {mean}), {size}, floor(y) + 1))"


def inverse_gaussian_tail(side: int) -> str:
    """Above y if the side is 1, and below it if that is -1. In Mills' ratios, so that nothing overflows."""
    a, b = (f"((sqrt(y / mean) {sign} sqrt(mean / y)) * sqrt(shape / mean))" for sign in "-+")
    return f"(exp(-{a}^2 / 2) / sqrt(2 * pi) * (1 / inverse_mills({-side} * {a}) + {-side} / inverse_mills(-{b})))"


def gamma_logs(z: np.ndarray, rounded: Quantiles, shape: float, rate: float) -> Quantiles:
    """Near 0 the distribution function is (rate y)^shape / Gamma(shape + 1)."""
    near_zero = (special.log_ndtr(z) + math.lgamma(shape + 1)) / shape - math.log(rate)
    return rounded._replace(log_y=np.where(rounded.y * rate < _TINY, near_zero, rounded.log_y))


def beta_logs(z: np.ndarray, rounded: Quantiles, a: float, b: float) -> Quantiles:
    """Near 0 the distribution function is y^a / (a B(a, b)). And 1 - y is beta(b, a), at the score -z."""

    def logarithm(x: np.ndarray, score: np.ndarray, power: float, rounded_log: np.ndarray) -> np.ndarray:
        near_zero = (special.log_ndtr(score) + math.log(power) + special.betaln(a, b)) / power
        return np.where(x < _TINY, near_zero, np.where(x < 0.5, np.log(x), rounded_log))

    y = rounded.y
    complement, near_one = 1 - y, y > 0.999
    complement[near_one] = beta_quantile(special.ndtr(-z[near_one]), special.ndtr(z[near_one]), b, a)
    return Quantiles(y, logarithm(y, z, a, rounded.log_y), logarithm(complement, -z, b, rounded.log_complement))


def t_has_several_maxima(known: Mapping[str, float]) -> bool:
    """With at least one degree of freedom, it has one in its location and scale together, or in its scale alone."""
    return "df" not in known or ("loc" not in known and (known["df"] < 1 or "scale" in known))
