"""Entropy and the distances between two distributions. Logarithms are natural unless `base` says otherwise.

Without a closed form, a distance is the integral against p + q of a function of d = log(q / p). Each such function is
never negative and has no cancellation, so nearly equal distributions keep their accuracy.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from coverlab.errors import InputError
from coverlab.estimators.families import Y
from coverlab.experiment.document import option
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import Node, constant, evaluate, substitute, total, variable
from coverlab.information import closed_forms, quadrature
from coverlab.information.closed_forms import excess
from coverlab.information.laws import (
    LOG_REST,
    LOG_Y,
    Law,
    Member,
    Multinormal,
    read_alone,
    read_outcomes,
    read_pair,
    univariate,
)


def _kl(d: np.ndarray) -> np.ndarray:
    return np.where(d > 50, 1, excess(d) * special.expit(-d))


def _jensen_shannon(d: np.ndarray) -> np.ndarray:
    t, less = np.tanh(d / 2), special.expit(-abs(d))
    return np.where(
        abs(d) < 1, (t * d + np.log1p(-t * t)) / 4, (math.log(2) - special.entr(less) - special.entr(1 - less)) / 2
    )


_INTEGRANDS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "kl": _kl,
    "jensen_shannon": _jensen_shannon,
    "hellinger": lambda d: np.tanh(d / 4) * np.tanh(d / 2) / 2,
    "total_variation": lambda d: abs(np.tanh(d / 2)) / 2,
    "kolmogorov": lambda d: np.tanh(d / 2),
}
_APART = {"kl": math.inf, "jensen_shannon": math.log(2), "hellinger": 1.0, "total_variation": 1.0}


def _centred(*laws: Law) -> list[Law]:
    """A shift that all share changes nothing, and a large one would cost digits."""
    members = [component for law in laws for component in law.components]
    if not all(
        isinstance(m, Member) and not m.discrete and m.law.parameters.keys() & {"mean", "loc", "low"} for m in members
    ):
        return list(laws)

    def moved(member: Any, by: float) -> Member:
        named = zip(member.law.parameters, member.parameters, strict=True)
        return Member(member.law, tuple(v - by if name in ("mean", "loc", "low", "high") else v for name, v in named))

    first: Any = members[0]
    by = next(
        v for name, v in zip(first.law.parameters, first.parameters, strict=True) if name in ("mean", "loc", "low")
    )
    return [Law(law.weights, tuple(moved(member, by) for member in law.components)) for law in laws]


def _log_ratio(p: Law, q: Law) -> Node:
    """For neighbours in one family the two logarithms would cancel, so the score is integrated between them."""
    plain, a, b = q.log_density() - p.log_density(), p.member, q.member
    if not (a and b and a.law is b.law and a.support == b.support):
        return plain
    mean, sd = a.number(a.law.mean), a.number(a.law.variance) ** 0.5
    probes = {Y: np.floor([mean, mean + sd + 1])} if a.discrete else a.at(np.array([-1.0, 0.1, 1.0]))
    steps = [
        (y - x, max(abs(x), abs(y)) if d.low == 0 else math.inf)
        for x, y, d in zip(a.parameters, b.parameters, a.law.parameters.values(), strict=True)
    ]
    if not np.nanmax(abs(evaluate([plain], probes)[0]), initial=0) < 1e-4 or any(
        abs(step) > 1e-2 * size for step, size in steps
    ):
        return plain
    t = variable("t")
    path = [x + t * step if step else constant(x) for x, (step, _) in zip(a.parameters, steps, strict=True)]
    score = derivative(a.law.formula(a.law.logpdf, path, y=Y), t)
    return total(
        w / 2 * substitute([score], {t: constant((1 + x) / 2)})[0]
        for x, w in zip(*special.roots_legendre(3), strict=True)
    )


def _by_quadrature(p: Law, q: Law, names: Sequence[str]) -> dict[str, float]:
    if p.vector is not None and q.vector is not None:
        first, second = p.vector, q.vector
        d = np.where(
            abs(second - first) < first / 2, np.log1p((second - first) / first), np.log(second) - np.log(first)
        )
        values = np.array([np.where(first + second > 0, _INTEGRANDS[name](d), 0) for name in names])
        found = quadrature.Nodes({Y: np.arange(len(d))}, first + second, values, np.zeros(len(d)))
    else:
        p, q = _centred(p, q)
        ratio = _log_ratio(p, q)

        def integrand(given: quadrature.Given) -> np.ndarray:
            d = evaluate([ratio], given)[0] + np.zeros(given[Y].shape)
            return np.array([*(_INTEGRANDS[name](d) for name in names), np.isinf(d)])

        found = quadrature.nodes([p, q], integrand)
        # Far out, a log-density may overflow. And a node may round to just outside both supports.
        far = abs(found.scores) > quadrature.FAR
        found.values[:, far & (found.values[-1] > 0)] = np.nan
        found.values[np.isnan(found.values) & ~far & (found.weights < 1e-11)] = 0
    results = dict(zip(names, found.means().tolist(), strict=False))
    if "kolmogorov" in names:
        keys = [sign * found.given[key] for key, sign in ((LOG_REST, -1), (LOG_Y, 1), (Y, 1)) if key in found.given]
        steps = (found.weights * found.values[names.index("kolmogorov")])[np.lexsort(keys)]
        results["kolmogorov"] = float(abs(np.nancumsum(steps)).max())
    return results


def _across_kinds(p: Law, q: Law) -> float:
    """Kolmogorov's distance between counts and a continuous law is reached on one side of a count."""
    counts, smooth = (p, q) if p.discrete else (q, p)
    y = np.unique(np.round(quadrature.nodes([counts], lambda given: np.ones((1, *given[Y].shape))).given[Y]))
    for _ in range(6):  # where the counts were too many to list, close in
        gaps = np.maximum(abs(counts.cdf(y) - smooth.cdf(y)), abs(counts.cdf(y - 1) - smooth.cdf(y)))
        best = int(np.argmax(gaps))
        y = np.unique(np.round(np.append(np.linspace(y[max(0, best - 1)], y[min(len(y) - 1, best + 1)], 99), y[best])))
    return float(gaps[best])


def between(p: Law | Multinormal, q: Law | Multinormal, names: Sequence[str]) -> dict[str, float]:
    if isinstance(p, Multinormal) and isinstance(q, Multinormal) and list(names) == ["kl"]:
        if len(p.mean) != len(q.mean):
            raise InputError(f"the dimensions differ: {len(p.mean)} and {len(q.mean)}")
        return {"kl": closed_forms.multinormal_kl(p, q)}
    p, q = univariate(p), univariate(q)
    if p.vector is not None and q.vector is not None and len(p.vector) != len(q.vector):
        raise InputError(f"the lengths differ: p has {len(p.vector)} probabilities and q has {len(q.vector)}")
    if p == q:
        return dict.fromkeys(names, 0.0)
    with np.errstate(all="ignore"):
        if p.discrete != q.discrete:
            return {name: _APART.get(name) or _across_kinds(p, q) for name in names}
        found: dict[str, float] = {}
        if "kl" in names:
            value = (
                math.inf if not p.within(q) else closed_forms.kl(p.member, q.member) if p.member and q.member else None
            )
            found = {} if value is None else {"kl": value}
        if rest := [name for name in names if name not in found]:
            found |= _by_quadrature(p, q, rest)
    return {name: min(found[name], _APART.get(name, 1)) ** (0.5 if name == "hellinger" else 1) for name in names}


def _unit(base: float) -> float:
    return math.log(option(base, "base").number(1))


def _one(name: str, p: Any, q: Any, normalize: bool) -> float:
    return between(*read_pair(p, q, normalize), [name])[name]


def kl(p: Any, q: Any, base: float = math.e, normalize: bool = False) -> float:
    """The mean under p of log(p / q), with no factor 2. It is infinite if p has mass where q has none."""
    return _one("kl", p, q, normalize) / _unit(base)


def jensen_shannon(p: Any, q: Any, base: float = math.e, normalize: bool = False) -> float:
    """The divergence, not its square root."""
    return _one("jensen_shannon", p, q, normalize) / _unit(base)


def hellinger(p: Any, q: Any, normalize: bool = False) -> float:
    """H, where H^2 is 1 less the integral of sqrt(p q)."""
    return _one("hellinger", p, q, normalize)


def total_variation(p: Any, q: Any, normalize: bool = False) -> float:
    """The largest difference in the probability of any event."""
    return _one("total_variation", p, q, normalize)


def kolmogorov(p: Any, q: Any, normalize: bool = False) -> float:
    """The largest difference between the distribution functions."""
    return _one("kolmogorov", p, q, normalize)


def entropy(p: Any, base: float = math.e, normalize: bool = False) -> float:
    """The mean surprise. For a continuous distribution it may be negative."""
    law = read_alone(p, normalize)
    if isinstance(law, Multinormal):
        return closed_forms.multinormal_entropy(law) / _unit(base)
    value = closed_forms.entropy(law.member) if law.member else None
    if value is None:
        (law,) = _centred(law)
        with np.errstate(all="ignore"):
            value = quadrature.nodes([law], lambda given: -evaluate([law.log_density()], given)[0][None]).means()[0]
    return float(value) / _unit(base) + 0.0


def cross_entropy(p: Any, q: Any, base: float = math.e, normalize: bool = False) -> float:
    """The mean under p of minus log q."""
    return entropy(p, base, normalize) + kl(p, q, base, normalize)


def surprise(p: Any, y: Any, base: float = math.e, normalize: bool = False) -> Any:
    """Minus the log-probability or log-density at y, a number or an array."""
    found = -univariate(read_outcomes(p, normalize)).log_density_at(y) / _unit(base) + 0.0
    return found if np.ndim(y) else float(found)


def distances(p: Any, q: Any, base: float = math.e, normalize: bool = False) -> dict[str, float]:
    """KL both ways, the entropies and cross-entropy, and for univariate laws the symmetric distances."""
    p, q = read_pair(p, q, normalize)
    found = {
        "kl": kl(p, q, base),
        "kl_reverse": kl(q, p, base),
        "entropy_p": entropy(p, base),
        "entropy_q": entropy(q, base),
    }
    found["cross_entropy"] = found["entropy_p"] + found["kl"]
    if isinstance(p, Law):
        found |= between(p, q, list(_INTEGRANDS)[1:])
        found["jensen_shannon"] /= _unit(base)
    return found
