"""The normal distribution function and the gamma function's family, on lanes."""

import math

import numpy as np

from coverlab_kernels.numerics.elementary import (
    exp,
    exp_parts,
    expm1,
    log,
    log1p,
    log1pmx,
    quotient,
    scale,
    two_sum,
)
from coverlab_kernels.simd.jit import inline, routine
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, polynomial, smaller, sqrt, where
from coverlab_kernels.simd.types import Lanes

# fmt: off
# (x + 3/4) Phi(-x) / phi(x) - 1 in t = (x - 4) / (x + 4), for all x >= 0: a Chebyshev fit
_MILLS = (5.295039765798492e-11, 5.092713268493931e-10, 6.986145429107682e-11, -4.994465851346217e-09,
          -5.339142759149128e-09, 2.374248127828653e-08, 4.8874076030814605e-08, -6.634796883121573e-08,
          -2.909020722634437e-07, 4.4189191534643336e-08, 1.4484379589521947e-06, 8.807450754584464e-07,
          -6.96724873003823e-06, -8.081991595102662e-06, 3.6855458181834004e-05, 5.0363200329133563e-05,
          -0.0002381682168551681, -0.00020815418552590294, 0.0018591491126116178, -0.0011162681555513744,
          -0.012857170981911959, 0.05028076074106582, -0.10004965734504054, 0.11662643488467266,
          -0.04285125931798815, -0.13561873383029274, 0.12409881883941319)
# fmt: on
_PHI0, _PHI0_REST = 0.3989422804014327, -2.49232720227773e-17
_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_BERNOULLI = {16: -3617 / 510, 14: 7 / 6, 12: -691 / 2730, 10: 5 / 66, 8: -1 / 30, 6: 1 / 42, 4: -1 / 30, 2: 1 / 6}
_STIRLING0 = tuple(b / (k * (k - 1)) for k, b in _BERNOULLI.items())
_STIRLING1 = tuple(-b / k for k, b in _BERNOULLI.items())
_STIRLING2 = tuple(_BERNOULLI.values())
_SHIFT = 10  # from here up Stirling's series is exact to rounding
# The trapezoid rule in log s for the integral of exp(-s) f(s) over s > 0. The weights are for s f(s).
_LOG_STEP = 0.25
_NODES = np.array([math.exp(_LOG_STEP * k) for k in range(-140, 17)])
_WEIGHTS = np.array([_LOG_STEP * math.exp(-node) for node in _NODES])


@inline
def _mills_excess(x: Lanes) -> Lanes:
    """(x + 3/4) times Mills' ratio, less 1, for x >= 0."""
    x = smaller(1e300, x)
    return polynomial((x - 4.0) / (x + 4.0), _MILLS)


@inline
def pnorm(x: Lanes) -> Lanes:
    """Phi(x), within 2 ulp."""
    distance = smaller(40.0, abs(x))
    half = -0.5 * distance
    k, m, d = exp_parts(half * distance, fma(half, distance, -half * distance))
    bottom, bottom_low = two_sum(distance, like(x, 0.75))
    high, low = quotient(like(x, _PHI0), like(x, _PHI0_REST), bottom, bottom_low)
    excess = _mills_excess(distance)
    factor = m + (fma(m, excess, excess) + d)
    tail = scale(high + fma(high, factor, fma(low, factor, low)), k)
    return where(x > 0.0, 1.0 - tail, tail)


@inline
def _mills(x: Lanes) -> Lanes:
    """Mills' ratio Phi(-|x|) / phi(x)."""
    return (1.0 + _mills_excess(abs(x))) / (abs(x) + 0.75)


@inline
def log_pnorm(x: Lanes) -> Lanes:
    """log Phi(x), with no underflow."""
    mills, log_density = _mills(x), -0.5 * x * x - _HALF_LOG_2PI
    return where(x < 0.0, log(mills) + log_density, log1p(-mills * exp(log_density)))


@inline
def inverse_mills(x: Lanes) -> Lanes:
    """phi(x) / Phi(x), the derivative of log Phi."""
    mills, density = _mills(x), _PHI0 * exp(-0.5 * x * x)
    return where(x < 0.0, 1.0, density) / where(x < 0.0, mills, 1.0 - mills * density)


@routine
def qnorm(p: Lanes) -> Lanes:
    """The inverse of `pnorm`, by Newton's method on the concave log Phi."""
    target = log(smaller(p, 1.0 - p))
    z = 0.5 * (1.0 - sqrt(1.0 - 7.0 * (target + math.log(2))))
    for _ in range(5):
        z = z - (log_pnorm(z) - target) / inverse_mills(z)
    z = where(target == -math.inf, target, z)
    return where(p > 0.5, -z, where(p == 0.5, 0.0, z))


@routine
def stirling(x: Lanes) -> Lanes:
    """lgamma(x) less Stirling's (x - 1/2) log x - x + log(2 pi) / 2, for x > 0."""
    small = x < _SHIFT
    far = where(small, x + _SHIFT, x)
    inverse = 1.0 / far
    series = inverse * polynomial(inverse * inverse, _STIRLING0)
    if not any_lane(small):
        return series
    # The recurrence, with factors near 1 so that few digits cancel.
    product = like(x, 1.0)
    for j in range(1, _SHIFT):
        product = product * ((x + j) * inverse)
    return where(small, series - fma(x + 0.5, log(x * inverse), log(product) + _SHIFT), series)


@routine
def stirling1(x: Lanes) -> Lanes:
    """The derivative of `stirling`: digamma(x) - log x + 1 / (2 x)."""
    small = x < _SHIFT
    inverse = 1.0 / where(small, x + _SHIFT, x)
    series = inverse * inverse * polynomial(inverse * inverse, _STIRLING1)
    if not any_lane(small):
        return series
    steps = 0.5 * (1.0 / x + inverse)
    for j in range(1, _SHIFT):
        steps = steps + 1.0 / (x + j)
    return where(small, series - steps - log(x * inverse), series)


@routine
def stirling2(x: Lanes) -> Lanes:
    """The second derivative of `stirling`: trigamma(x) - 1 / x - 1 / (2 x^2)."""
    small = x < _SHIFT
    inverse = 1.0 / where(small, x + _SHIFT, x)
    series = inverse * inverse * inverse * polynomial(inverse * inverse, _STIRLING2)
    if not any_lane(small):
        return series
    steps = 0.5 * (1.0 / (x * x) + inverse * inverse)
    for j in range(1, _SHIFT):
        steps = steps + 1.0 / ((x + j) * (x + j))
    return where(small, series + steps + (inverse - 1.0 / x), series)


@inline
def lgamma(x: Lanes) -> Lanes:
    """log Gamma(x) for x > 0. Near its zeros the error is absolute, under 1e-14."""
    return fma(x - 0.5, log(x), stirling(x) + (_HALF_LOG_2PI - x))


@inline
def digamma(x: Lanes) -> Lanes:
    return log(x) + (stirling1(x) - 0.5 / x)


@inline
def trigamma(x: Lanes) -> Lanes:
    return (1.0 + 0.5 / x) / x + stirling2(x)


@routine
def log_poisson(k: Lanes, mean: Lanes) -> Lanes:
    """k log(mean) - mean - lgamma(k + 1) in saddle-point form, which stays exact however large they are."""
    positive_k = where(k > 0.0, k, 1.0)
    ratio = mean / positive_k
    drop = where(ratio < 0.5, log(ratio) + (1.0 - ratio), log1pmx((mean - positive_k) / positive_k))
    return where(k > 0.0, positive_k * drop - stirling(positive_k) - 0.5 * log(2 * math.pi * positive_k), -mean)


@inline
def softplus(x: Lanes) -> Lanes:
    """log(1 + exp(x))."""
    return larger(0.0, x) + log1p(exp(-abs(x)))


@routine
def size_information(mu: Lanes, size: Lanes) -> Lanes:
    """A negative binomial's expected information for its size: trigamma(size) - E trigamma(size + y) - c.

    With c = mu / (size (size + mu)) this is the integral over t > 0 of exp(-size t) times
    t (1 - E exp(-t y)) / (1 - exp(-t)) - (1 - exp(-mu t)), taken here by the trapezoid rule in log t.
    """
    total = like(mu, 0.0)
    for k in range(len(_NODES)):
        t = _NODES[k] / size
        denominator = -expm1(-t)
        numerator = -expm1(-size * log1p(mu * denominator / size))
        total = total + _WEIGHTS[k] * t * (t * numerator / denominator + expm1(-mu * t))
    leading = mu / (size * (size + mu))  # near the Poisson limit the integral cancels, and this term is enough
    return where(size * size > 1e10 * larger(1.0, mu * mu), 0.5 * leading * leading, total)
