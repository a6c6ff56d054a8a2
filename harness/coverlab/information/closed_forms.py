"""Entropy and KL in closed form, in enough digits that nothing is lost to cancellation.

A continuous KL is minus p's entropy, less the mean under p of q's log-density. That log-density is linear in a few
statistics of y, so a table of each family's means of those gives every pair that has a closed form.
"""

import math
import threading
from collections.abc import Callable
from types import SimpleNamespace as Means
from typing import Any

import numpy as np
from mpmath import mp as _global

from coverlab.information.laws import Member, Multinormal

mp, _lock = _global.clone(), threading.Lock()
log, psi, lgamma = mp.log, mp.psi, mp.loggamma


def _log_beta(a: Any, b: Any) -> Any:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def _xlogx(x: Any) -> Any:
    return x * log(x) if x else 0


# entropy, mean, variance; log and log_variance are of log y; rest is the mean of log(1 - y); power(k) is that of y^k,
# and distance(m) that of |y - m|.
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
        rest=psi(0, b) - psi(0, a + b),
        power=lambda k: mp.exp(_log_beta(a + k, b) - _log_beta(a, b)),
    ),
    "uniform": lambda a, b: Means(
        entropy=log(b - a),
        mean=(a + b) / 2,
        variance=(b - a) ** 2 / 12,
        log=(_xlogx(b) - _xlogx(a)) / (b - a) - 1,
        rest=(_xlogx(1 - a) - _xlogx(1 - b)) / (b - a) - 1,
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
# The mean of minus q's log-density.
_CROSS: dict[str, Callable[..., Any]] = {
    "normal": lambda p, m, s: log(2 * mp.pi * s**2) / 2 + (p.variance + (p.mean - m) ** 2) / (2 * s**2),
    "lognormal": lambda p, m, s: log(2 * mp.pi * s**2) / 2 + (p.log_variance + (p.log - m) ** 2) / (2 * s**2) + p.log,
    "gamma": lambda p, a, r: lgamma(a) - a * log(r) - (a - 1) * p.log + r * p.mean,
    "weibull": lambda p, k, s: k * log(s) - log(k) - (k - 1) * p.log + p.power(k) / s**k,
    "beta": lambda p, a, b: _log_beta(a, b) - (a - 1) * p.log - (b - 1) * p.rest,
    "uniform": lambda p, a, b: log(b - a),
    "laplace": lambda p, m, s: log(2 * s) + p.distance(m) / s,
}
_SPECIAL_CASES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "exponential": lambda rate: ("gamma", mp.one, rate),
    "chisq": lambda df: ("gamma", df / 2, mp.mpf(0.5)),
    "cauchy": lambda loc, scale: ("student_t", mp.one, loc, scale),
}


def _relative(a: Any, b: Any) -> Any:
    return a * log(a / b) if a else 0


def _same_family(name: str, p: tuple[Any, ...], q: tuple[Any, ...]) -> Any:
    match name:
        case "poisson":
            return _relative(p[0], q[0]) - p[0] + q[0]
        case "bernoulli" | "binomial" if p[:-1] == q[:-1]:
            return math.prod(p[:-1]) * (_relative(p[-1], q[-1]) + _relative(1 - p[-1], 1 - q[-1]))
        case "negative_binomial" if p[1] == q[1]:
            return _relative(p[0], q[0]) - _relative(p[0] + p[1], q[0] + q[1])
        case "student_t" if p[0] == q[0] == 1:
            return log(((p[2] + q[2]) ** 2 + (p[1] - q[1]) ** 2) / (4 * p[2] * q[2]))
    return None


def _exactly(*members: Member) -> list[tuple[Any, ...]]:
    """Names and parameters. Also sets the precision, which must cover a difference of one ulp in terms of any size."""
    sizes = [abs(math.log10(abs(value))) for member in members for value in member.parameters if value]
    mp.dps = 60 + 3 * round(max(sizes, default=0))
    found = [(member.law.name, *map(mp.mpf, member.parameters)) for member in members]
    return [_SPECIAL_CASES[name](*given) if name in _SPECIAL_CASES else (name, *given) for name, *given in found]


def entropy(p: Member) -> float | None:
    with _lock:
        ((name, *given),) = _exactly(p)
        return float(_MEANS[name](*given).entropy) if name in _MEANS else None


def kl(p: Member, q: Member) -> float | None:
    """Where p's support lies within q's."""
    with _lock:
        first, second = _exactly(p, q)
        value = _same_family(first[0], first[1:], second[1:]) if first[0] == second[0] else None
        if value is None and first[0] in _MEANS and second[0] in _CROSS:
            means = _MEANS[first[0]](*first[1:])
            try:
                value = _CROSS[second[0]](means, *second[1:]) - means.entropy
            except AttributeError:  # p has no formula for a mean that q needs
                return None
        return None if value is None else float(value) if value > mp.mpf(10) ** (15 - mp.dps) else 0.0


def multinormal_entropy(p: Multinormal) -> float:
    return float(np.linalg.slogdet(2 * np.pi * np.exp(1) * p.cov)[1] / 2)


def multinormal_kl(p: Multinormal, q: Multinormal) -> float:
    """From the eigenvalues 1 + t of one covariance relative to the other; small t come from their difference."""
    white = np.linalg.inv(np.linalg.cholesky(q.cov))
    t = np.linalg.eigvalsh(white @ (p.cov - q.cov) @ white.T)
    ratios = np.linalg.svd(white @ np.linalg.cholesky(p.cov), compute_uv=False)[::-1] ** 2
    small = np.clip(t, -0.5, 0.5)
    terms = np.where(abs(t) < 0.5, excess(np.log1p(small)), ratios - 1 - np.log(ratios))
    return float(terms.sum() + np.square(white @ (p.mean - q.mean)).sum()) / 2


def excess(d: np.ndarray) -> np.ndarray:
    """exp(d) - 1 - d."""
    return np.where(
        abs(d) < 0.01, d * d * np.polyval([1 / 5040, 1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2], d), np.expm1(d) - d
    )
