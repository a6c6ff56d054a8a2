"""Entropy and the distances between two laws, in nats: in closed form if there is one, and else by quadrature."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from coverlab.errors import InputError
from coverlab.estimators.families import Y
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import Node, constant, substitute, total, variable
from coverlab.information import closed_forms, quadrature
from coverlab.information.divergences import DIVERGENCES
from coverlab.information.laws import (
    LOG_COMPLEMENT,
    LOG_Y,
    Abscissas,
    Law,
    Member,
    Multinormal,
    univariate,
    values_at,
)
from coverlab.information.quadrature import Rule

KOLMOGOROV = "kolmogorov"
"""The largest difference between the distribution functions. It is the one distance that is no f-divergence."""
DISTANCES = (*DIVERGENCES, KOLMOGOROV)


@np.errstate(all="ignore")
def entropy(p: Law | Multinormal) -> float:
    """The mean of -log p."""
    if isinstance(p, Multinormal):
        return closed_forms.multinormal_entropy(p)
    value = closed_forms.entropy(p.member) if p.member else None
    if value is None:
        (centred,) = _centred(p)
        value = quadrature.rule([centred], lambda y: -values_at([centred.log_density()], y)).means()[0]
    return float(value) + 0.0  # never -0.0


def kl(p: Law | Multinormal, q: Law | Multinormal) -> float:
    """The mean under p of log(p / q)."""
    return between(p, q, ["kl"])["kl"]


def cross_entropy(p: Law, q: Law) -> float:
    return entropy(p) + kl(p, q)


@np.errstate(all="ignore")
def between(p: Law | Multinormal, q: Law | Multinormal, names: Sequence[str]) -> dict[str, float]:
    """Any of the `DISTANCES`. Those that need quadrature share one rule."""
    if isinstance(p, Multinormal) and isinstance(q, Multinormal) and list(names) == ["kl"]:
        if len(p.mean) != len(q.mean):
            raise InputError(f"the dimensions differ: {len(p.mean)} and {len(q.mean)}")
        return {"kl": closed_forms.multinormal_kl(p, q)}
    p, q = univariate(p), univariate(q)
    if p.vector is not None and q.vector is not None and len(p.vector) != len(q.vector):
        raise InputError(f"the lengths differ: p has {len(p.vector)} probabilities and q has {len(q.vector)}")
    if p == q:
        return dict.fromkeys(names, 0.0)
    if p.discrete != q.discrete:  # they share no mass
        return {
            name: _kolmogorov_to_counts(p, q) if name == KOLMOGOROV else DIVERGENCES[name].largest for name in names
        }
    integrals: dict[str, float] = {}
    if "kl" in names and (value := _kl_in_closed_form(p, q)) is not None:
        integrals["kl"] = value
    if rest := [name for name in names if name not in integrals]:
        integrals |= by_quadrature(p, q, rest)
    return {name: _distance(name, integrals[name]) for name in names}


def _distance(name: str, integral: float) -> float:
    """Rounding may have taken the integral past its bound."""
    if name == KOLMOGOROV:
        return min(integral, 1)
    return min(integral, DIVERGENCES[name].largest) ** DIVERGENCES[name].power


def _kl_in_closed_form(p: Law, q: Law) -> float | None:
    if not p.within(q):
        return math.inf
    return closed_forms.kl(p.member, q.member) if p.member and q.member else None


def by_quadrature(p: Law, q: Law, names: Sequence[str]) -> dict[str, float]:
    """The integrals against p + q, for laws that are both discrete or both continuous."""
    if p.vector is not None and q.vector is not None:
        rule = _rule_for_vectors(p.vector, q.vector, names)
    else:
        p, q = _centred(p, q)
        rule = _rule_for_laws(p, q, names)
    integrals = dict(zip(names, rule.means().tolist(), strict=False))
    if KOLMOGOROV in names:
        differences = rule.weights * rule.values[names.index(KOLMOGOROV)]
        integrals[KOLMOGOROV] = float(abs(np.nancumsum(differences[_rising(rule.abscissas)])).max())
    return integrals


def _integrand(name: str, d: np.ndarray) -> np.ndarray:
    """For Kolmogorov's distance it is (q - p) / (p + q), whose running integral is the difference in question."""
    return np.tanh(d / 2) if name == KOLMOGOROV else DIVERGENCES[name].integrand(d)


def _rising(abscissas: Abscissas) -> np.ndarray:
    """The order of the values. Those that round to 0 or 1 are told apart by their logarithms."""
    if LOG_Y not in abscissas:
        return np.argsort(abscissas[Y], kind="stable")
    return np.lexsort([-abscissas[LOG_COMPLEMENT], abscissas[LOG_Y], abscissas[Y]])


def _rule_for_vectors(p: np.ndarray, q: np.ndarray, names: Sequence[str]) -> Rule:
    d = np.where(abs(q - p) < p / 2, np.log1p((q - p) / p), np.log(q) - np.log(p))
    values = np.array([np.where(p + q > 0, _integrand(name, d), 0) for name in names])
    return Rule({Y: np.arange(len(d))}, p + q, values, np.zeros(len(d)))


def _rule_for_laws(p: Law, q: Law, names: Sequence[str]) -> Rule:
    """Its last function is 1 where only one of the laws has mass."""
    log_ratio = _log_ratio(p, q)

    def integrands(abscissas: Abscissas) -> np.ndarray:
        (d,) = values_at([log_ratio], abscissas)
        return np.array([*(_integrand(name, d) for name in names), np.isinf(d)])

    rule = quadrature.rule([p, q], integrands)
    # Far out, a log density may overflow. And an abscissa may round to just outside both supports.
    far = abs(rule.scores) > quadrature.FAR
    rule.values[:, far & (rule.values[-1] > 0)] = np.nan
    rule.values[np.isnan(rule.values) & ~far & (rule.weights < 1e-11)] = 0
    return rule


def _centred(*laws: Law) -> list[Law]:
    """All moved alike so that the first is at 0, if all can be. No distance changes, and fewer digits are lost."""
    first, moved = laws[0].components[0], []
    if not isinstance(first, Member) or not first.distribution.locations:
        return list(laws)
    origin = first.by_name[first.distribution.locations[0]]
    for law in laws:
        members = []
        for member in law.components:
            if not isinstance(member, Member) or not member.distribution.locations:
                return list(laws)
            shifted = {name: member.by_name[name] - origin for name in member.distribution.locations}
            members.append(Member(member.distribution, tuple((member.by_name | shifted).values())))
        moved.append(Law(law.weights, tuple(members)))
    return moved


def _log_ratio(p: Law, q: Law) -> Node:
    """log q - log p."""
    difference = q.log_density() - p.log_density()
    if p.member and q.member and _are_neighbours(p.member, q.member, difference):
        return _score_integral(p.member, q.member)
    return difference


def _are_neighbours(p: Member, q: Member, log_ratio: Node) -> bool:
    """Whether they are so near in one family that their log densities would cancel."""
    if p.distribution is not q.distribution or p.span != q.span:
        return False
    for a, b, domain in zip(p.parameters, q.parameters, p.distribution.parameters.values(), strict=True):
        if domain.low == 0 and abs(b - a) > 1e-2 * max(abs(a), abs(b)):
            return False
    if p.discrete:
        probes = {Y: np.floor([p.mean, p.mean + p.variance**0.5 + 1])}
    else:
        probes = p.at_scores(np.array([-1.0, 0.1, 1.0]))
    return bool(np.nanmax(abs(values_at([log_ratio], probes)), initial=0) < 1e-4)


def _score_integral(p: Member, q: Member) -> Node:
    """log q - log p, as the integral of the score along the line from p to q, by three Gauss-Legendre points."""
    t = variable("t")
    path = [constant(a) if a == b else a + t * (b - a) for a, b in zip(p.parameters, q.parameters, strict=True)]
    score = derivative(p.distribution.formula(p.distribution.logpdf, path, y=Y), t)
    points, weights = special.roots_legendre(3)
    scores = [substitute([score], {t: constant((1 + point) / 2)})[0] for point in points]
    return total(weight / 2 * value for weight, value in zip(weights, scores, strict=True))


def _kolmogorov_to_counts(p: Law, q: Law) -> float:
    """Between counts and a continuous law, it is reached on one side of a count."""
    counts, smooth = (p, q) if p.discrete else (q, p)
    y = np.unique(np.round(quadrature.rule([counts]).y))
    for _ in range(6):  # where the counts were too many to list, close in
        smooth_cdf = smooth.cdf(y)
        gaps = np.maximum(abs(counts.cdf(y) - smooth_cdf), abs(counts.cdf(y - 1) - smooth_cdf))
        best = int(np.argmax(gaps))
        around = np.linspace(y[max(0, best - 1)], y[min(len(y) - 1, best + 1)], 99)
        y = np.unique(np.round(np.append(around, y[best])))
    return float(gaps[best])
