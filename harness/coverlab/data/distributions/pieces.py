"""Supports, formulas and numerical routines that the definitions share, or that are too long to stand in one."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from coverlab.data.distributions.base import OnArrays, Quantiles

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


def by_tail(lower: OnArrays, upper: OnArrays) -> OnArrays:
    """A function of (u, v, *parameters) from one inverse for each tail, each called where it is the exact one."""

    def quantile(*args: np.ndarray) -> np.ndarray:
        u, v, *parameters = np.broadcast_arrays(*args)
        result = np.empty(u.shape)
        for side, inverse, tail in ((u <= v, lower, u), (u > v, upper, v)):
            result[side] = inverse(*(parameter[side] for parameter in parameters), tail[side])
        return result

    return quantile


def symmetric(inverse: OnArrays, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The quantile of a distribution that is symmetric about 0, from its size in the smaller tail."""
    return np.copysign(inverse(np.minimum(u, v)), u - v)


def exponential_quantile(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return np.where(u < v, -np.log1p(-np.minimum(u, v)), -np.log(v))


def gamma_quantile(u: np.ndarray, v: np.ndarray, shape: np.ndarray) -> np.ndarray:
    if np.min(shape) < 1e6:
        return by_tail(special.gammaincinv, special.gammainccinv)(u, v, shape)
    # Here SciPy's tails lose digits, and Temme's expansion does not.
    eta = symmetric(special.ndtri, u, v) / np.sqrt(shape)
    eta = eta + np.polyval([1 / 1620, 1 / 36, -1 / 3], eta) / shape
    return shape * np.polyval([1 / 17010, 1 / 4320, -1 / 270, 1 / 36, 1 / 3, 1, 1], eta)


beta_quantile = by_tail(special.betaincinv, special.betainccinv)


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


def negative_binomial_cdf(y: np.ndarray, mu: np.ndarray, size: np.ndarray) -> np.ndarray:
    """At a count. From whichever of the two probabilities is the smaller, since the other may round to 1."""
    from_success = special.betainc(size, y + 1, size / (size + mu))
    if np.all(size <= 1e4 * mu):
        return from_success
    return np.where(size <= mu, from_success, special.betaincc(y + 1, size, mu / (size + mu)))
