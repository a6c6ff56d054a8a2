"""Entropy and the distances between two distributions. Logarithms are natural unless `base` says otherwise."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from coverlab import limits
from coverlab.api.laws import read_alone, read_outcomes, read_pair
from coverlab.errors import InputError
from coverlab.experiment.document import option
from coverlab.information import estimate, exact
from coverlab.information.laws import Law, univariate


def _unit(base: float) -> float:
    """In nats."""
    return math.log(option(base, "base").number(1))


def _distance(name: str, p: Any, q: Any, normalize: bool) -> float:
    return exact.between(*read_pair(p, q, normalize), [name])[name]


def kl(p: Any, q: Any, base: float = math.e, normalize: bool = False) -> float:
    """The mean under p of log(p / q), with no factor 2. It is infinite if p has mass where q has none."""
    return _distance("kl", p, q, normalize) / _unit(base)


def jensen_shannon(p: Any, q: Any, base: float = math.e, normalize: bool = False) -> float:
    """The divergence, not its square root."""
    return _distance("jensen_shannon", p, q, normalize) / _unit(base)


def hellinger(p: Any, q: Any, normalize: bool = False) -> float:
    """H, where H^2 is 1 less the integral of sqrt(p q)."""
    return _distance("hellinger", p, q, normalize)


def total_variation(p: Any, q: Any, normalize: bool = False) -> float:
    """The largest difference in the probability of any event."""
    return _distance("total_variation", p, q, normalize)


def kolmogorov(p: Any, q: Any, normalize: bool = False) -> float:
    """The largest difference between the distribution functions."""
    return _distance("kolmogorov", p, q, normalize)


def entropy(p: Any, base: float = math.e, normalize: bool = False) -> float:
    """The mean surprise. For a continuous distribution it may be negative."""
    return exact.entropy(read_alone(p, normalize)) / _unit(base)


def cross_entropy(p: Any, q: Any, base: float = math.e, normalize: bool = False) -> float:
    """The mean under p of minus log q."""
    return entropy(p, base, normalize) + kl(p, q, base, normalize)


def surprise(p: Any, y: Any, base: float = math.e, normalize: bool = False) -> Any:
    """Minus the log-probability or log-density at y, a number or an array."""
    log_density = univariate(read_outcomes(p, normalize)).log_density_at(y)
    surprises = -log_density / _unit(base) + 0.0  # never -0.0
    return surprises if np.ndim(y) else float(surprises)


def distances(p: Any, q: Any, base: float = math.e, normalize: bool = False) -> dict[str, float]:
    """KL both ways, the entropies and cross-entropy, and for univariate laws the symmetric distances."""
    p, q = read_pair(p, q, normalize)
    results = {
        "kl": kl(p, q, base),
        "kl_reverse": kl(q, p, base),
        "entropy_p": entropy(p, base),
        "entropy_q": entropy(q, base),
    }
    results["cross_entropy"] = results["entropy_p"] + results["kl"]
    if isinstance(p, Law):
        results |= exact.between(p, q, [name for name in exact.DISTANCES if name not in results])
        results["jensen_shannon"] /= _unit(base)
    return results


@dataclass(frozen=True)
class Estimate:
    estimate: float
    se: float
    lower: float
    upper: float
    draws: int


def kl_monte_carlo(
    p: Any,
    q: Any,
    draws: float = 100_000,
    sample: Any = None,
    method: str = "monte_carlo",
    level: float = 0.95,
    seed: int = 1,
) -> Estimate:
    """KL(p, q) from fresh draws, in constant memory, or from your own `sample` of p."""
    p, q = map(univariate, read_pair(p, q))
    true_kl = exact.kl(p, q)
    z = special.ndtri((1 + option(level, "level").number(0, 1)) / 2)
    controlled = option(method, "method").word(estimate.METHODS) == "control_variate" and math.isfinite(true_kl)
    y = None if sample is None else _read_sample(sample)
    n = option(draws, "draws").integer(2, limits.REPLICATES) if y is None else len(y)
    control = estimate.control_for("kl", p, q, n) if controlled else None
    if y is not None:
        mean, variance = estimate.kl_from_sample(p, q, control, y)
    elif math.isinf(true_kl):  # draws might never meet the region that makes it so
        mean, variance = estimate.INFINITE
    else:
        seed = option(seed, "seed").integer(0, 2**64 - 1)
        mean, variance = estimate.kl_from_draws(p, q, control, n, seed, centre=true_kl)
    se = math.sqrt(variance / n)
    return Estimate(float(mean), se, float(mean - z * se), float(mean + z * se), n)


def _read_sample(sample: ArrayLike) -> np.ndarray:
    try:
        y = np.asarray(sample, float)
    except (TypeError, ValueError):
        raise InputError("the sample must be numbers") from None
    if y.ndim != 1 or len(y) < 2:
        raise InputError("the sample must be one row of at least two numbers")
    return y
