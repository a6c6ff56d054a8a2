"""The kernels' `numerics/tails.py` on arrays, by SciPy, so that constants and truths need nothing compiled."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

OnArrays = Callable[..., np.ndarray]


def by_tail(lower: OnArrays, upper: OnArrays) -> OnArrays:
    """A function of (u, v, *parameters) from one inverse for each tail, each called where it is the exact one."""

    def quantile(*args: np.ndarray) -> np.ndarray:
        u, v, *parameters = np.broadcast_arrays(*args)
        result = np.full(u.shape, np.nan)
        for side, inverse, tail in ((u <= v, lower, u), (u > v, upper, v)):
            result[side] = inverse(*(parameter[side] for parameter in parameters), tail[side])
        return result

    return quantile


def symmetric(inverse: OnArrays, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The quantile of a distribution that is symmetric about 0, from its size in the smaller tail."""
    return np.copysign(inverse(np.minimum(u, v)), u - v)


def gamma_quantile(u: np.ndarray, v: np.ndarray, shape: np.ndarray) -> np.ndarray:
    if not np.min(shape) >= 1e6:
        return by_tail(special.gammaincinv, special.gammainccinv)(u, v, shape)
    # Here SciPy's tails lose digits, and Temme's expansion does not.
    eta = symmetric(special.ndtri, u, v) / np.sqrt(shape)
    eta = eta + np.polyval([1 / 1620, 1 / 36, -1 / 3], eta) / shape
    return shape * np.maximum(0, np.polyval([1 / 17010, 1 / 4320, -1 / 270, 1 / 36, 1 / 3, 1, 1], eta))


beta_quantile = by_tail(special.betaincinv, special.betainccinv)


def log_f_cdf(z: ArrayLike, a: ArrayLike, b: ArrayLike) -> np.ndarray:
    z, a, b = np.broadcast_arrays(z, a, b)
    ratio, result = np.exp(z), np.full(z.shape, np.nan)
    odds = ratio * a / b
    valid = (a > 0) & (b > 0)
    finite = valid & (a < np.inf) & (b < np.inf)

    def fill(where: np.ndarray, function: OnArrays, *args: np.ndarray) -> None:
        result[where] = function(*(np.asarray(arg)[where] for arg in args))

    fill(valid & (b == np.inf), special.gammainc, a, a * ratio)
    fill(valid & (a == np.inf), special.gammaincc, b, b / ratio)
    fill(finite & (odds <= 1e3), special.betainc, a, b, odds / (1 + odds))
    fill(finite & (odds > 1e3), special.betaincc, b, a, 1 / (1 + odds))  # slower, but x would lose digits
    return np.where(valid & np.isinf(z), z > 0, result)


def log_f_quantile(u: np.ndarray, v: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if np.all(b == np.inf):
        return np.log(gamma_quantile(u, v, a) / a)
    u, v, a, b = np.broadcast_arrays(u, v, a, b)
    x = beta_quantile(u, v, a, b)
    rest, near_one = np.array(1 - x), x > 0.9
    rest[near_one] = beta_quantile(v[near_one], u[near_one], b[near_one], a[near_one])
    return np.log(x * b / (rest * a))


def t_cdf(t: np.ndarray, df: np.ndarray) -> np.ndarray:
    """On one degree of freedom SciPy's loses digits near 0."""
    return np.where(df == 1, np.arctan2(1, -t) / np.pi, special.stdtr(df, t))


def t_quantile(p: np.ndarray, df: np.ndarray) -> np.ndarray:
    """SciPy's own loses digits near the median. Beyond 1e18 degrees of freedom it is normal but for rounding."""
    outside = 2 * np.minimum(p, 1 - p)
    log_square = log_f_quantile(1 - outside, outside, np.array(0.5), np.minimum(df, 1e18) / 2)
    return np.copysign(np.exp(log_square / 2), p - 0.5)


def inverse_mills(x: np.ndarray) -> np.ndarray:
    return np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))


def inverse_gaussian_quantile(u: np.ndarray, v: np.ndarray, shape: np.ndarray) -> np.ndarray:
    side, p, root = np.where(v < u, 1, -1), np.minimum(u, v), np.sqrt(shape)
    s = 2 * side * np.arcsinh(-0.5 * special.ndtri(np.where(v < u, p, p / 2)) / root)
    going = np.isfinite(s)
    for _ in range(64):
        inner = root * np.exp(-s / 2)
        a, b = inner * np.expm1(s), inner * (np.exp(s) + 1)
        over_phi = 1 / inverse_mills(-side * a) - side / inverse_mills(-b)
        gap = np.log(p / over_phi) + (a * a + np.log(2 * np.pi)) / 2
        s = np.where(going, s - side * gap * over_phi / inner, s)
        if not (going := going & (abs(gap) > 1e-8)).any():
            break
    return np.exp(s)


def _count_cdf(k: np.ndarray, mean: ArrayLike, size: ArrayLike) -> np.ndarray:
    is_binomial, trials = np.less_equal(size, 0), np.negative(size)
    ratio = (k + 1) / mean * np.where(is_binomial, (trials - mean) / (trials - k), 1)
    return np.where(
        is_binomial & (k >= trials), 1, log_f_cdf(np.log(ratio), np.where(is_binomial, trials - k, size), k + 1)
    )


def count_quantile(p: np.ndarray, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
    if np.ndim(mean) == np.ndim(size) == 0 and np.size(p) > 1:
        largest = float(_bisect(np.max(p), mean, size))
        if largest < p.size:  # a table of the distribution function is then quicker
            return np.searchsorted(_count_cdf(np.arange(largest + 1), mean, size), p).astype(float)
    return _bisect(p, mean, size)


def _bisect(p: np.ndarray, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
    shape = np.broadcast_shapes(*map(np.shape, (p, mean, size)))
    p, mean, size = (np.broadcast_to(np.asarray(a, float), shape).ravel() for a in (p, mean, size))
    variance = np.where(mean > 0, np.maximum(0, mean + mean * mean / size), mean)
    low = np.fmax(np.floor(mean - np.sqrt(variance * (1 - p) / p)) - 2, -1)
    high = np.ceil(mean + np.sqrt(variance * p / (1 - p))) + 1
    searching = np.arange(len(p))
    while len(searching):
        middle = np.ceil(low[searching] / 2 + high[searching] / 2)
        # Above 2^53 neighbouring floats are more than 1 apart, so the test is whether anything lies between.
        between = (low[searching] < middle) & (middle < high[searching])
        searching, middle = searching[between], middle[between]
        reached = _count_cdf(middle, mean[searching], size[searching]) >= p[searching]
        high[searching[reached]] = middle[reached]
        low[searching[~reached]] = middle[~reached]
    return high.reshape(shape)
