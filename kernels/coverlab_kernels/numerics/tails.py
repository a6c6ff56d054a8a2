"""The incomplete beta and gamma functions and their inverses, on lanes, as one distribution function.

It is that of Z = log((A / a) / (B / b)), for gamma draws A and B of shapes a and b: the logarithm of an F on 2a and 2b
degrees of freedom. An infinite shape makes its ratio 1. Gamma, chi-square, beta, t and F tails are all tails of Z, and
so are those of the counts. Swapping the shapes negates Z, which gives the upper tail.

Below, x = A / (A + B) is the beta variable, and its odds are exp(z) a / b. The inverse Gaussian's quantile is here too.
"""

import math

import numpy as np

from coverlab_kernels.numerics.elementary import exp, expm1, log, log1p
from coverlab_kernels.numerics.special import inverse_mills, qnorm, softplus, stirling, stirling1, stirling2
from coverlab_kernels.simd.jit import inline, routine
from coverlab_kernels.simd.lanes import any_lane, floor, larger, like, smaller, sqrt, where
from coverlab_kernels.simd.types import Lanes

_HUGE = 1e100  # stands for an infinite shape
# The trapezoid rule in k for an integral over s > 0, with s = exp(k - exp(-k)). About 50 nodes are used.
_STEP = 1 / 8
_K = _STEP * np.arange(-28, 480)
_NODES = np.exp(_K - np.exp(-_K))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_K))
_VALUE, _BY_A, _BY_A_A, _BY_A_B = range(4)


@inline
def _shape(a: Lanes) -> Lanes:
    return where(a > 0.0, smaller(_HUGE, a), math.nan)


@routine
def _log_over_mean(z: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """log(x / E x)."""
    excess = b / (a + b) * expm1(-z)
    far = log1p(b / a) - softplus(log(b / a) - z)
    return where((excess > -0.5) & (z > -700.0), -log1p(excess), far)


@routine
def log_f_logpdf(z: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """In saddle-point form, whose terms stay small however large the shapes are."""
    a, b = _shape(a), _shape(b)
    at_mode = 0.5 * log(a * b / (a + b) / (2 * math.pi)) + (stirling(a + b) - stirling(a) - stirling(b))
    return at_mode + (a * _log_over_mean(z, a, b) + b * _log_over_mean(-z, b, a))


@routine
def _density_derivative(order: int, z: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """A derivative of the density by the shapes, over the density."""
    u, both = _log_over_mean(z, a, b), a + b
    by_a = u - expm1(u) + 0.5 * b / (a * both) + (stirling1(both) - stirling1(a))
    if order == _BY_A:
        return by_a
    shared = 0.5 / (both * both) + stirling2(both)
    if order == _BY_A_A:
        return by_a * by_a + expm1(u) * expm1(u) / both + (shared - 0.5 / (a * a) - stirling2(a))
    v = _log_over_mean(-z, b, a)
    by_b = v - expm1(v) + 0.5 * a / (b * both) + (stirling1(both) - stirling1(b))
    return by_a * by_b + expm1(u) * expm1(v) / both + shared


@routine
def _outer_tail(order: int, z: Lanes, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """Whether the upper tail is taken, and that tail (or a derivative of it) over the density at z.

    The tail is the one that leads away from x = (a + 1) / (a + b + 2), so that the integrand only dies away. For the
    lower one it is (1 + odds) times the integral over s > 0 of exp(-a s) (1 + odds (1 - exp(-s)))^(b - 1).
    """
    a, b = _shape(a), _shape(b)
    upper = z > log1p(1.0 / a) - log1p(1.0 / b)
    near, far = where(upper, b, a), where(upper, a, b)
    odds = near / far * exp(where(upper, -z, z))
    width = 1.0 / (1.0 + abs(near - (far - 1.0) * odds) + sqrt(abs(far - 1.0) * odds * (1.0 + odds)))
    mass = total = like(z, 0.0)
    going = width == width
    for k in range(len(_NODES)):
        s = width * _NODES[k]
        rise = log1p(-odds * expm1(-s))
        term = _WEIGHTS[k] * exp((far - 1.0) * rise - near * s)
        mass = mass + term
        going = going & (term > 1e-18 * mass)
        if not any_lane(going):
            break
        if order != _VALUE:
            term = term * _density_derivative(order, z + where(upper, s + rise, -(s + rise)), a, b)
        total = where(going, total + term, total)
    return upper, (1.0 + odds) * width * total


@routine
def _lower_tail(order: int, z: Lanes, a: Lanes, b: Lanes) -> Lanes:
    upper, ratio = _outer_tail(order, z, a, b)
    density = exp(log_f_logpdf(z, a, b))
    tail = where((density == 0.0) | (abs(z) == math.inf), 0.0, density * ratio)
    if order != _VALUE:
        return where(upper, -tail, tail)
    tail = where((a > 0.0) & (b > 0.0), smaller(1.0, tail), math.nan)
    return where(upper, 1.0 - tail, tail)


@inline
def log_f_cdf(z: Lanes, a: Lanes, b: Lanes) -> Lanes:
    return _lower_tail(_VALUE, z, a, b)


@inline
def log_f_cdf_a(z: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """The derivative by a."""
    return _lower_tail(_BY_A, z, a, b)


@inline
def log_f_cdf_aa(z: Lanes, a: Lanes, b: Lanes) -> Lanes:
    return _lower_tail(_BY_A_A, z, a, b)


@inline
def log_f_cdf_ab(z: Lanes, a: Lanes, b: Lanes) -> Lanes:
    return _lower_tail(_BY_A_B, z, a, b)


@routine
def log_f_quantile(u: Lanes, v: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """At lower tail u and upper tail v, by Newton's method on the smaller tail's logarithm, which is concave."""
    swapped = v < u
    p, a, b = where(swapped, v, u), _shape(where(swapped, b, a)), _shape(where(swapped, a, b))
    target, distance = log(p), -qnorm(p) * sqrt(1.0 / a + 1.0 / b)
    z = -log1p(distance + 0.5 * distance * distance)
    going = abs(z) < math.inf
    for _ in range(64):
        upper, ratio = _outer_tail(_VALUE, z, a, b)
        log_density = log_f_logpdf(z, a, b)
        log_tail = where(upper, log1p(-ratio * exp(log_density)), log(ratio) + log_density)
        gap = target - log_tail
        z = where(going, z + gap * exp(log_tail - log_density), z)
        going = going & (abs(gap) > 1e-8)
        if not any_lane(going):
            break
    return where(swapped, -z, z)


@routine
def t_cdf(t: Lanes, df: Lanes) -> Lanes:
    """Student's, since t^2 is an F on 1 and df degrees of freedom."""
    tail = 0.5 * log_f_cdf(-2.0 * log(abs(t)), 0.5 * df, like(t, 0.5))
    return where(t > 0.0, 1.0 - tail, tail)


@routine
def t_quantile(p: Lanes, df: Lanes) -> Lanes:
    outside = 2.0 * smaller(p, 1.0 - p)
    size = exp(0.5 * log_f_quantile(1.0 - outside, outside, like(p, 0.5), 0.5 * df))
    return where(p < 0.5, -size, size)


@routine
def inverse_gaussian_quantile(u: Lanes, v: Lanes, shape: Lanes) -> Lanes:
    """For a mean of 1, by Newton's method as in `log_f_quantile`, since its logarithm s has a log-concave density too.

    The tail is phi(a) times a sum of Mills' ratios. It is at most Phi(-a) above, and 2 Phi(a) below, which gives a
    start beyond the root.
    """
    side, p, root = where(v < u, 1.0, -1.0), where(v < u, v, u), sqrt(shape)
    distance = -0.5 * qnorm(where(v < u, p, 0.5 * p)) / root
    s = 2.0 * side * log1p(distance + distance * distance / (1.0 + sqrt(1.0 + distance * distance)))
    s = where(p == 0.0, side * math.inf, s)
    going = abs(s) < math.inf
    for _ in range(64):
        inner = root * exp(-0.5 * s)
        a, b = inner * expm1(s), inner * (exp(s) + 1.0)
        over_phi = 1.0 / inverse_mills(-side * a) - side / inverse_mills(-b)
        gap = log(p) - (log(over_phi) - 0.5 * (a * a + math.log(2 * math.pi)))
        s = where(going, s - side * gap * over_phi / inner, s)
        going = going & (abs(gap) > 1e-8)
        if not any_lane(going):
            break
    return exp(s)


@routine
def count_quantile(p: Lanes, mean: Lanes, size: Lanes) -> Lanes:
    """The smallest count whose distribution function reaches p, for 0 <= p < 1, by bisection within Cantelli's bounds.

    The variance is mean + mean^2 / size: a negative binomial, a Poisson if the size is infinite, or a binomial if it
    is minus the number of trials.
    """
    variance = where(mean > 0.0, larger(0.0, mean + mean * mean / size), mean)
    low = larger(floor(mean - sqrt(variance * (1.0 - p) / p)) - 2.0, -1.0)
    high = floor(mean + sqrt(variance * p / (1.0 - p))) + 2.0
    high = where(p == 0.0, 0.0, where(size <= 0.0, smaller(-size, high), high))
    while True:
        middle = floor(0.5 * low + 0.5 * high)
        between = (low < middle) & (middle < high)
        if not any_lane(between):
            return high
        failures = -size - middle
        ratio = (middle + 1.0) / mean * where(size <= 0.0, (-size - mean) / failures, 1.0)
        reached = log_f_cdf(log(ratio), where(size <= 0.0, failures, size), middle + 1.0) >= p
        low, high = where(between & ~reached, middle, low), where(between & reached, middle, high)
