"""Elementary functions on lanes, within 2 ulp over their whole range.

Polynomials are Chebyshev fits (`mpmath.chebyfit`), highest power first. Rare arguments take a branch that gives the
other lanes the same bits as they would have had without it.
"""

import math

from coverlab_kernels.simd.jit import inline
from coverlab_kernels.simd.lanes import (
    any_lane,
    as_bits,
    as_real,
    floor,
    fma,
    larger,
    libm_cos,
    libm_sin,
    like,
    polynomial,
    smaller,
    where,
)
from coverlab_kernels.simd.types import Lanes

# fmt: off
# (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2
_EXP = (2.09147553258932e-09, 2.5105312729622103e-08, 2.755727347871858e-07, 2.755725517000089e-06,
        2.480158732567746e-05, 0.0001984126987500228, 0.0013888888888883711, 0.008333333333326084,
        0.04166666666666667, 0.1666666666666667, 0.5)
_EXP_EVEN, _EXP_ODD = _EXP[::2], _EXP[1::2]
# (2 atanh(s) - 2 s) / s^3, and (2 atanh(s) - 2 s - 2 s^3 / 3) / s^5, in s^2 for |s| <= 3 - sqrt(8)
_ATANH3 = (0.14616585424888623, 0.15331710618210773, 0.18182889455674947, 0.22222211130259878, 0.2857142862600327,
           0.39999999999899444, 0.666666666666667)
_ATANH5 = (0.1172317862387656, 0.11706236339491202, 0.1333480469384731, 0.1538459496251843, 0.18181818335392802,
           0.22222222221655885, 0.28571428571429364, 0.4)
# (sin(r) - r) / r^3 and (cos(r) - 1 + r^2 / 2) / r^4, in r^2 for |r| <= pi / 4
SIN = (1.5917988979397435e-10, -2.5051129896450185e-08, 2.7557316093198404e-06, -0.00019841269836740532,
       0.008333333333330936, -0.16666666666666666)
_COS = (-1.138254464534925e-11, 2.087614504941318e-09, -2.755731726587808e-07, 2.48015872987544e-05,
        -0.0013888888888887389, 0.041666666666666664)
# fmt: on
_LN2, _LN2_REST = math.log(2), 2.3190468138462996e-17
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # the first times any exponent is exact
_LOG2_E, _LOG10_E = (1.4426950408889634, 2.0355273740931033e-17), (0.4342944819032518, 1.098319650216765e-17)
_HALF_PI = (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_TINY = 2.0**-1022  # the smallest real with all its digits

# The bits of some reals. The top one is the sign, the next 11 the exponent plus 1023, and the last 52 the fraction.
ONE_BITS = 0x3FF0000000000000
SIGN_BIT = 1 << 63
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_TWO_TO_52_BITS = 0x4330000000000000
_TINY_BITS = 0x0010000000000000
_INFINITY_BITS = 0x7FF0000000000000
_FRACTION_BITS = 0x000FFFFFFFFFFFFF


@inline
def two_sum(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """a + b, and its rounding error."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inline
def times_sign(x: Lanes, other: Lanes) -> Lanes:
    """x, negated where `other` is negative."""
    return as_real(as_bits(x) ^ (as_bits(other) & SIGN_BIT))


@inline
def ceil(x: Lanes) -> Lanes:
    return -floor(-x)


@inline
def round_to_even(x: Lanes) -> Lanes:
    """From 2^52 up every real is whole, so adding that rounds."""
    return where(abs(x) < 2.0**52, times_sign((abs(x) + 2.0**52) - 2.0**52, x), x)


@inline
def sign(x: Lanes) -> Lanes:
    return where(x > 0.0, 1.0, where(x < 0.0, -1.0, abs(x)))


@inline
def modulo(x: Lanes, y: Lanes) -> Lanes:
    """The remainder that has the sign of y."""
    rest = x % y
    return where(((rest < 0.0) & (y > 0.0)) | ((rest > 0.0) & (y < 0.0)), rest + y, rest)


@inline
def exp_parts(x: Lanes, low: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """k, m and a small d with exp(x + low) = 2^k (1 + m + d). Beyond +-1400, x counts as that."""
    x = smaller(1400.0, larger(-1400.0, x))
    k = fma(x, 1 / _LN2, _ROUNDER) - _ROUNDER
    r, d = two_sum(fma(k, -_LN2, x), fma(k, -_LN2_REST, low))
    m, error = two_sum(r, r * r * polynomial(r, _EXP))
    return k, m, fma(d, m, d) + error


@inline
def scale(x: Lanes, k: Lanes) -> Lanes:
    """x 2^k, for whole |k| < 2046."""
    half = floor(0.5 * k)
    first = as_real(as_bits(half + (_ROUNDER + 1023)) << 52)  # 2^half, written straight into the exponent
    second = as_real(as_bits(k - half + (_ROUNDER + 1023)) << 52)
    return x * first * second


@inline
def exp(x: Lanes) -> Lanes:
    """2^k exp(r), where x = k log 2 + r and |r| <= log(2) / 2."""
    extreme = any_lane(~(abs(x) < 700.0))
    if extreme:
        x = smaller(1400.0, larger(-1400.0, x))
    rounded = fma(x, 1 / _LN2, _ROUNDER)
    k = rounded - _ROUNDER
    r = fma(k, -_LN2_REST, fma(k, -_LN2, x))
    square = r * r  # the odd and the even terms are two short chains, which the processor overlaps
    near_one = 1.0 + fma(fma(polynomial(square, _EXP_ODD), r, polynomial(square, _EXP_EVEN)), square, r)
    if extreme:
        return scale(near_one, k)
    return as_real(as_bits(near_one) + (as_bits(rounded) << 52))  # add k to the exponent


@inline
def _expm1_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """exp(x) - 1 in double length: the sum of a high part and a low one."""
    k, m, d = exp_parts(x, like(x, 0.0))
    two_to_k = scale(like(x, 1.0), k)
    whole, first = two_sum(two_to_k, like(x, -1.0))
    high, second = two_sum(whole, two_to_k * m)
    return high, fma(two_to_k, d, first + second)


@inline
def expm1(x: Lanes) -> Lanes:
    high, low = _expm1_parts(x)
    return where(x > 700.0, exp(x), high + low)


@inline
def quotient(top: Lanes, top_low: Lanes, bottom: Lanes, bottom_low: Lanes) -> tuple[Lanes, Lanes]:
    """The ratio of two double-length numbers, in double length."""
    inverse = 1.0 / bottom
    high = top * inverse
    return high, (fma(-high, bottom, top) + fma(-high, bottom_low, top_low)) * inverse


@inline
def tanh(x: Lanes) -> Lanes:
    """e / (e + 2), for e = exp(2 x) - 1."""
    high, low = _expm1_parts(2.0 * smaller(20.0, abs(x)))
    bottom, error = two_sum(high, like(x, 2.0))
    ratio, rest = quotient(high, low, bottom, error + low)
    return times_sign(ratio + rest, x)


@inline
def expit(x: Lanes) -> Lanes:
    """1 / (1 + exp(-x))."""
    small = exp(-abs(x))
    bottom = 1.0 + small
    ratio, rest = quotient(where(x < 0.0, small, 1.0), like(x, 0.0), bottom, small - (bottom - 1.0))
    return ratio + rest


@inline
def _split_normal(x: Lanes) -> tuple[Lanes, Lanes]:
    """k and f with x = 2^k (1 + f), and 1 + f between sqrt(1/2) and sqrt(2)."""
    shifted = as_bits(x) + (ONE_BITS - _ROOT_HALF_BITS)
    k = as_real((shifted >> 52) | _TWO_TO_52_BITS) - (2.0**52 + 1023)
    return k, as_real((shifted & _FRACTION_BITS) + _ROOT_HALF_BITS) - 1.0


@inline
def _split(x: Lanes) -> tuple[Lanes, Lanes]:
    """As `_split_normal`, for any x. Where the logarithm is not finite, k is the logarithm and f is 0."""
    # As unsigned words, the reals from _TINY up to infinity are one range, and the others wrap round above it.
    if not any_lane(as_bits(x) - _TINY_BITS >= _INFINITY_BITS - _TINY_BITS):
        return _split_normal(x)
    k, f = _split_normal(where(x < _TINY, x * 2.0**54, x))
    regular = (x > 0.0) & (x < math.inf)
    special = where(x == 0.0, -math.inf, where(x > 0.0, x, math.nan))
    return where(regular, where(x < _TINY, k - 54.0, k), special), where(regular, f, 0.0)


@inline
def _log_sum(x: Lanes, small: Lanes) -> Lanes:
    """log(x) + small, from log(1 + f) = 2 atanh(s) = f - s f + (2 atanh(s) - 2 s), with s = f / (2 + f)."""
    k, f = _split(x)
    s = f / (2.0 + f)
    square = s * s
    return fma(k, _LN2_HIGH, f + fma(s, fma(square, polynomial(square, _ATANH3), -f), fma(k, _LN2_LOW, small)))


@inline
def log(x: Lanes) -> Lanes:
    return _log_sum(x, like(x, 0.0))


@inline
def minus_log(u: Lanes) -> Lanes:
    """-log(u) for a uniform draw, which needs no special cases."""
    k, f = _split_normal(u)
    s = f / (2.0 + f)
    square = s * s
    return fma(k, -_LN2, s * fma(-square, polynomial(square, _ATANH3), -2.0))


@inline
def log1p(x: Lanes) -> Lanes:
    """log(s) + e / s, where 1 + x rounds to s with the error e."""
    total, error = two_sum(like(x, 1.0), x)
    return where(total == 1.0, x, _log_sum(total, where(abs(error) > 0.0, error / total, 0.0)))


@inline
def log1pmx(x: Lanes) -> Lanes:
    """log(1 + x) - x, without cancellation near 0."""
    s = x / (2.0 + x)
    square = s * s
    return where(abs(s) < 0.17, s * fma(square, polynomial(square, _ATANH3), -x), log1p(x) - x)


@inline
def logit(p: Lanes) -> Lanes:
    """log(p / (1 - p))."""
    rest, rest_error = two_sum(like(p, 1.0), -p)
    odds, error = quotient(p, like(p, 0.0), rest, rest_error)
    nearest, error = two_sum(odds, error)
    return where(p == 1.0, math.inf, _log_sum(nearest, where(abs(error) > 0.0, error / nearest, 0.0)))


@inline
def atanh(x: Lanes) -> Lanes:
    size = abs(x)
    return times_sign(0.5 * log1p(2.0 * size / (1.0 - size)), x)


@inline
def _long_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """log(x) in double length."""
    k, f = _split(x)
    bottom, bottom_low = two_sum(like(x, 2.0), f)
    s, s_low = quotient(f, like(x, 0.0), bottom, bottom_low)
    square = s * s
    cube = square * s
    cube_low = fma(square, s, -cube) + fma(fma(s, s, -square), s, 3.0 * square * s_low)
    tail = square * polynomial(square, _ATANH5) + 3.700743415417188e-17  # the constant is what 2 / 3 rounds away
    third, third_low = two_sum(like(x, 2 / 3), tail)
    term = cube * third
    term_low = fma(cube, third, -term) + fma(cube_low, third, cube * third_low)
    first, error = two_sum(k * _LN2_HIGH, s + s)
    second, more = two_sum(first, term)
    high, low = two_sum(second, error + more + fma(k, _LN2_LOW, fma(2.0, s_low, term_low)))
    return where(abs(k) < math.inf, high, k), low


@inline
def _log_times(x: Lanes, factor: tuple[float, float]) -> Lanes:
    """In double length, so that a power of the base has a whole logarithm."""
    high, low = _long_log(x)
    return where(abs(high) < math.inf, fma(high, factor[0], fma(low, factor[0], high * factor[1])), high)


@inline
def log2(x: Lanes) -> Lanes:
    return _log_times(x, _LOG2_E)


@inline
def log10(x: Lanes) -> Lanes:
    return _log_times(x, _LOG10_E)


@inline
def power(x: Lanes, y: Lanes) -> Lanes:
    """x^y, with the special cases of C's pow."""
    high, low = _long_log(abs(x))
    product = y * high
    k, m, d = exp_parts(product, where(abs(product) < 1400.0, fma(y, low, fma(y, high, -product)), 0.0))
    exactly_one = (y == 0.0) | ((abs(x) == 1.0) & ((x > 0.0) | (y == y)))
    size = where(exactly_one, 1.0, scale(1.0 + (m + d), k))
    whole = floor(y) == y
    odd = whole & (floor(0.5 * y) != 0.5 * y)
    signed = where(odd, times_sign(size, x), size)
    return where((x < 0.0) & (x > -math.inf) & ~whole, math.nan, signed)


@inline
def _turned_sine(x: Lanes, quarters: int) -> Lanes:
    """sin(x + quarters pi / 2), for |x| < 2^20."""
    rounded = fma(x, 2 / math.pi, _ROUNDER)
    k = rounded - _ROUNDER
    second = -k * _HALF_PI[1]
    r, low = two_sum(fma(k, -_HALF_PI[0], x), second)
    low = low + fma(k, -_HALF_PI[2], fma(-k, _HALF_PI[1], -second))
    square = r * r
    sine = r + fma(r * square, polynomial(square, SIN), low)
    cosine = 1.0 + fma(square, fma(square, polynomial(square, _COS), -0.5), -r * low)
    quadrant = as_bits(rounded) + quarters
    return times_sign(where((quadrant & 1) == 0, sine, cosine), as_real(quadrant << 62))


@inline
def sin(x: Lanes) -> Lanes:
    near, huge = _turned_sine(x, 0), abs(x) >= 2.0**20
    return where(huge, libm_sin(x), near) if any_lane(huge) else near


@inline
def cos(x: Lanes) -> Lanes:
    near, huge = _turned_sine(x, 1), abs(x) >= 2.0**20
    return where(huge, libm_cos(x), near) if any_lane(huge) else near
