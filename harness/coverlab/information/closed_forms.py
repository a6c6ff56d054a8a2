"""Entropy and KL in closed form, in enough digits that nothing is lost to cancellation.

These tables are short cuts, and a distribution needs no entry in them: whatever is not here goes to quadrature.

A continuous KL is the cross-entropy, less p's entropy. q's log density is linear in a few statistics of y, so a table
of each family's means of those gives every pair that has a closed form.
"""

import math
import threading
from collections.abc import Callable
from types import SimpleNamespace as Means
from typing import NamedTuple

import numpy as np
from mpmath import mp as _global
from mpmath import mpf

from coverlab.information.divergences import excess
from coverlab.information.laws import Member, Multinormal

mp, _lock = _global.clone(), threading.Lock()
log, psi, lgamma = mp.log, mp.psi, mp.loggamma


def _log_beta(a: mpf, b: mpf) -> mpf:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def _xlogx(x: mpf) -> mpf:
    return x * log(x) if x else 0


def _relative(a: mpf, b: mpf) -> mpf:
    return a * log(a / b) if a else 0


# Each family gives its entropy, and those of these that it has a formula for:
#     mean, variance         of y
#     log, log_variance      the mean and variance of log y
#     log_complement         the mean of log(1 - y)
#     power(k)               the mean of y^k
#     distance(c)            the mean of |y - c|
_MEANS: dict[str, Callable[..., Means]] = {
    "normal": lambda m, s: Means(
        entropy=log(2 * mp.pi * mp.e * s**2) / 2,
        mean=m,
        variance=s**2,
        distance=lambda c: (m - c) * mp.erf((m - c) / s / mp.sqrt(2)) + 2 * s * mp.npdf((m - c) / s),
    ),
    "lognormal": lambda m, s: Means(
        entropy=log(2 * mp.pi * mp.e * s**2) / 2 + m,
        mean=mp.exp(m + s**2 / 2),
        variance=mp.expm1(s**2) * mp.exp(2 * m + s**2),
        log=m,
        log_variance=s**2,
        power=lambda k: mp.exp(k * m + (k * s) ** 2 / 2),
    ),
    "gamma": lambda a, r: Means(
        entropy=a - log(r) + lgamma(a) + (1 - a) * psi(0, a),
        mean=a / r,
        variance=a / r**2,
        log=psi(0, a) - log(r),
        log_variance=psi(1, a),
        power=lambda k: mp.exp(lgamma(a + k) - lgamma(a)) / r**k,
    ),
    "weibull": lambda k, s: Means(
        entropy=mp.euler * (1 - 1 / k) + log(s / k) + 1,
        mean=s * mp.gamma(1 + 1 / k),
        variance=s**2 * (mp.gamma(1 + 2 / k) - mp.gamma(1 + 1 / k) ** 2),
        log=log(s) - mp.euler / k,
        log_variance=(mp.pi / k) ** 2 / 6,
        power=lambda j: s**j * mp.gamma(1 + j / k),
    ),
    "beta": lambda a, b: Means(
        entropy=_log_beta(a, b) - (a - 1) * psi(0, a) - (b - 1) * psi(0, b) + (a + b - 2) * psi(0, a + b),
        mean=a / (a + b),
        variance=a * b / ((a + b) ** 2 * (a + b + 1)),
        log=psi(0, a) - psi(0, a + b),
        log_variance=psi(1, a) - psi(1, a + b),
        log_complement=psi(0, b) - psi(0, a + b),
        power=lambda k: mp.exp(_log_beta(a + k, b) - _log_beta(a, b)),
    ),
    "uniform": lambda a, b: Means(
        entropy=log(b - a),
        mean=(a + b) / 2,
        variance=(b - a) ** 2 / 12,
        log=(_xlogx(b) - _xlogx(a)) / (b - a) - 1,
        log_complement=(_xlogx(1 - a) - _xlogx(1 - b)) / (b - a) - 1,
        power=lambda k: (b ** (k + 1) - a ** (k + 1)) / ((k + 1) * (b - a)),
        distance=lambda c: ((b - c) * abs(b - c) - (a - c) * abs(a - c)) / (2 * (b - a)),
    ),
    "laplace": lambda m, s: Means(
        entropy=1 + log(2 * s), mean=m, variance=2 * s**2, distance=lambda c: abs(m - c) + s * mp.exp(-abs(m - c) / s)
    ),
    "logistic": lambda m, s: Means(
        entropy=2 + log(s),
        mean=m,
        variance=(mp.pi * s) ** 2 / 3,
        distance=lambda c: abs(m - c) + 2 * s * mp.log1p(mp.exp(-abs(m - c) / s)),
    ),
    "student_t": lambda v, m, s: Means(
        entropy=(v + 1) / 2 * (psi(0, (v + 1) / 2) - psi(0, v / 2))
        + log(s * mp.sqrt(v))
        + _log_beta(v / 2, mp.mpf(0.5)),
        mean=m,
        variance=s**2 * v / (v - 2) if v > 2 else mp.inf,
    ),
    "bernoulli": lambda p: Means(entropy=-_xlogx(p) - _xlogx(1 - p)),
}
# From p's means and q's parameters: the mean under p of -log q.
_CROSS_ENTROPIES: dict[str, Callable[..., mpf]] = {
    "normal": lambda p, m, s: log(2 * mp.pi * s**2) / 2 + (p.variance + (p.mean - m) ** 2) / (2 * s**2),
    "lognormal": lambda p, m, s: log(2 * mp.pi * s**2) / 2 + (p.log_variance + (p.log - m) ** 2) / (2 * s**2) + p.log,
    "gamma": lambda p, a, r: lgamma(a) - a * log(r) - (a - 1) * p.log + r * p.mean,
    "weibull": lambda p, k, s: k * log(s) - log(k) - (k - 1) * p.log + p.power(k) / s**k,
    "beta": lambda p, a, b: _log_beta(a, b) - (a - 1) * p.log - (b - 1) * p.log_complement,
    "uniform": lambda p, a, b: log(b - a),
    "laplace": lambda p, m, s: log(2 * s) + p.distance(m) / s,
}


class _Precise(NamedTuple):
    """A member, with parameters of many digits."""

    name: str
    parameters: tuple[mpf, ...]


_AS_WIDER: dict[str, Callable[..., _Precise]] = {
    "exponential": lambda rate: _Precise("gamma", (mp.one, rate)),
    "chisq": lambda df: _Precise("gamma", (df / 2, mp.mpf(0.5))),
    "cauchy": lambda loc, scale: _Precise("student_t", (mp.one, loc, scale)),
}


def _precisely(*members: Member) -> list[_Precise]:
    """Also sets the precision, which must cover a difference of one ulp in terms of any size."""
    sizes = [abs(math.log10(abs(value))) for member in members for value in member.parameters if value]
    mp.dps = 60 + 3 * round(max(sizes, default=0))
    precise = [_Precise(member.distribution.name, tuple(map(mp.mpf, member.parameters))) for member in members]
    return [_AS_WIDER[one.name](*one.parameters) if one.name in _AS_WIDER else one for one in precise]


def entropy(p: Member) -> float | None:
    with _lock:
        ((name, parameters),) = _precisely(p)
        return float(_MEANS[name](*parameters).entropy) if name in _MEANS else None


def kl(p: Member, q: Member) -> float | None:
    """Where p's support lies within q's."""
    with _lock:
        pair = _precisely(p, q)
        value = _kl_within_a_family(*pair)
        if value is None:
            value = _kl_by_means(*pair)
        if value is None:
            return None
        rounding = mp.mpf(10) ** (15 - mp.dps)
        return float(value) if value > rounding else 0.0


def _kl_within_a_family(p: _Precise, q: _Precise) -> mpf | None:
    match p, q:
        case ("poisson", (a,)), ("poisson", (b,)):
            return _relative(a, b) - a + b
        case ("bernoulli", (a,)), ("bernoulli", (b,)):
            return _relative(a, b) + _relative(1 - a, 1 - b)
        case ("binomial", (trials, a)), ("binomial", (q_trials, b)) if trials == q_trials:
            return trials * (_relative(a, b) + _relative(1 - a, 1 - b))
        case ("negative_binomial", (a, size)), ("negative_binomial", (b, q_size)) if size == q_size:
            return _relative(a, b) - _relative(a + size, b + size)
        case ("student_t", (1, loc, scale)), ("student_t", (1, q_loc, q_scale)):  # two Cauchy laws
            return log(((scale + q_scale) ** 2 + (loc - q_loc) ** 2) / (4 * scale * q_scale))
    return None


def _kl_by_means(p: _Precise, q: _Precise) -> mpf | None:
    if p.name not in _MEANS or q.name not in _CROSS_ENTROPIES:
        return None
    means = _MEANS[p.name](*p.parameters)
    try:
        return _CROSS_ENTROPIES[q.name](means, *q.parameters) - means.entropy
    except AttributeError:  # p has no formula for a mean that q needs
        return None


def multinormal_entropy(p: Multinormal) -> float:
    return float(np.linalg.slogdet(2 * np.pi * np.exp(1) * p.cov)[1] / 2)


def multinormal_kl(p: Multinormal, q: Multinormal) -> float:
    """(sum(r - 1 - log r) + Mahalanobis' distance squared) / 2, over the eigenvalues r of inv(q.cov) p.cov.

    Where r is near 1, r - 1 comes from the difference of the covariances, and so keeps its digits.
    """
    whiten = np.linalg.inv(np.linalg.cholesky(q.cov))
    ratios = np.linalg.svd(whiten @ np.linalg.cholesky(p.cov), compute_uv=False)[::-1] ** 2
    less_one = np.linalg.eigvalsh(whiten @ (p.cov - q.cov) @ whiten.T)
    near_one = excess(np.log1p(np.clip(less_one, -0.5, 0.5)))
    terms = np.where(abs(less_one) < 0.5, near_one, ratios - 1 - np.log(ratios))
    return float(terms.sum() + np.square(whiten @ (p.mean - q.mean)).sum()) / 2
