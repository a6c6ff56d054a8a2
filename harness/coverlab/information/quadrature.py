"""A quadrature rule for the means of some functions under a law, refined until those means are accurate.

A continuous component is integrated over its normal score, so its own peaks, poles and tails never need resolving.
Counts are summed; over a long smooth stretch the sum comes from an interpolating polynomial, by Euler and Maclaurin's
formula. Either way the range is cut into panels, and a panel that a polynomial does not fit is cut in four.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from coverlab.estimators.families import Y
from coverlab.information.laws import Abscissas, Finite, Law, Member, values_at

Integrand = Callable[[Abscissas], np.ndarray]
"""Values [function, ...] at the abscissas."""

_ORDER = 13
# Lobatto's nodes include a panel's ends, so a kink cannot hide beside one.
_NODES = np.concatenate([[-1], legendre.Legendre.basis(_ORDER - 1).deriv().roots(), [1]])
_TO_COEFFICIENTS = np.linalg.inv(legendre.legvander(_NODES, _ORDER - 1))
"""From values at the nodes to the Legendre coefficients of the polynomial through them."""
_WEIGHTS = 2 * _TO_COEFFICIENTS[0]
# Euler and Maclaurin: the sum over a..b is the integral + (f(a) + f(b)) / 2 + (f'(b) - f'(a)) / 12.
_END_VALUES = (abs(_NODES) == 1) / 2
_END_SLOPES = np.diff(legendre.legval([-1, 1], legendre.legder(_TO_COEFFICIENTS)), axis=1)[:, 0]

_OUTWARD = np.array([1, 2, 3, 4, 5, 6.5, 8, 10, 13, 17, 22, 29, 37])
_LADDER = np.concatenate([-_OUTWARD[::-1], [0], _OUTWARD])
"""The scores at which the first panels meet."""
_TOLERANCE = 2e-9
_MOST_PANELS = 2000
_CONTINUOUS_PASSES, _DISCRETE_PASSES = 16, 40
_SHORT = 256
"""A panel of fewer counts is summed one count at a time."""
FAR = 8.0
"""Beyond this score there is no weight to speak of, so a value that overflows is passed over."""


@dataclass(frozen=True)
class Rule:
    """The mean of each function is the sum of weights times values."""

    abscissas: Abscissas
    weights: np.ndarray
    values: np.ndarray
    """[function, abscissa]."""
    scores: np.ndarray
    """How far out each abscissa is; 0 for a count."""
    components: np.ndarray | int = 0
    """The one that each abscissa came from."""

    @property
    def y(self) -> np.ndarray:
        return self.abscissas[Y]

    def means(self) -> np.ndarray:
        """Infinite where a component's tail carries the integral instead of dying away."""
        terms, distance = self.weights * self.values, abs(self.scores)
        overflowed = ~np.isfinite(terms) & (distance > FAR)
        terms = np.where(overflowed, 0, terms)
        diverges = np.zeros(len(terms), bool)
        for component in np.unique(self.components):
            usable = (self.components == component) & ~overflowed
            reach = np.where(usable, distance, 0).max(1, keepdims=True)
            outermost = usable & (distance > np.maximum(FAR, 0.9 * reach))
            diverges |= (abs(terms) * outermost).sum(1) > 0.01 * abs(terms).sum(1)
        return np.where(diverges, np.inf, terms.sum(1))


def rule(laws: Sequence[Law], integrand: Integrand | None = None) -> Rule:
    """For the sum of the laws, which are all discrete or all continuous. Without an integrand, for their mass."""
    refine = _discrete if laws[0].discrete else _continuous
    with np.errstate(all="ignore"):
        return refine(laws, integrand or _one)


def _one(abscissas: Abscissas) -> np.ndarray:
    return np.ones((1, *abscissas[Y].shape))


class _Panels(NamedTuple):
    """Each runs from low up to high. A panel of counts does not include its high."""

    low: np.ndarray
    high: np.ndarray

    @staticmethod
    def between(edges: np.ndarray) -> "_Panels":
        """Along the last axis."""
        return _Panels(edges[..., :-1].ravel(), edges[..., 1:].ravel())

    def only(self, chosen: np.ndarray) -> "_Panels":
        return _Panels(self.low[chosen], self.high[chosen])

    def quarters(self) -> np.ndarray:
        """Their edges [panel, 5]."""
        return self.low[:, None] + (self.high - self.low)[:, None] * np.linspace(0, 1, 5)


class _Pass(NamedTuple):
    """A rule whose arrays end in [panel, node], before it is known which panels are fine enough."""

    rule: Rule
    density: np.ndarray
    """With respect to a panel's own coordinate, which runs from -1 to 1."""

    def sizes(self) -> np.ndarray:
        return _sizes(self.rule)

    def rough(self, sizes: np.ndarray) -> np.ndarray:
        """The panels where the last two Legendre coefficients are not negligible beside some function's size."""
        terms = np.nan_to_num(self.density * self.rule.values, posinf=0, neginf=0)
        errors = abs(terms @ _TO_COEFFICIENTS[-2:].T).sum(-1)
        return (errors > _TOLERANCE * sizes[:, None]).any(0) & (len(self.density) < _MOST_PANELS)

    def only(self, chosen: np.ndarray) -> Rule:
        """A flat rule of those panels."""
        rule = self.rule
        abscissas = {key: value[chosen].ravel() for key, value in rule.abscissas.items()}
        values = rule.values[:, chosen].reshape(len(rule.values), -1)
        return Rule(abscissas, rule.weights[chosen].ravel(), values, rule.scores[chosen].ravel())


def _sizes(rule: Rule) -> np.ndarray:
    """The mean of each function's absolute value, where that is finite."""
    terms = rule.weights * rule.values
    return np.where(np.isfinite(terms), abs(terms), 0).reshape(len(terms), -1).sum(1)


def _joined(parts: Sequence[Rule]) -> Rule:
    return Rule(
        abscissas={key: np.concatenate([part.abscissas[key] for part in parts]) for key in parts[0].abscissas},
        weights=np.concatenate([part.weights for part in parts]),
        values=np.concatenate([part.values for part in parts], axis=-1),
        scores=np.concatenate([part.scores for part in parts]),
        components=np.concatenate([np.full(len(part.weights), part.components) for part in parts]),
    )


def _continuous(laws: Sequence[Law], integrand: Integrand) -> Rule:
    members = [(weight, part) for law in laws for weight, part in law.weighted if isinstance(part, Member)]
    pending = dict(enumerate(_first_score_panels([member for _, member in members])))
    finished = []
    for turn in range(_CONTINUOUS_PASSES):
        passes = {k: _over_scores(*members[k], panels, integrand) for k, panels in pending.items()}
        if turn == 0:
            sizes = np.sum([one.sizes() for one in passes.values()], axis=0)
        for k, one in passes.items():
            rough = one.rough(sizes) & (turn < _CONTINUOUS_PASSES - 1)
            finished.append(replace(one.only(~rough), components=k))
            pending[k] = _Panels.between(pending[k].only(rough).quarters())
            if not rough.any():
                del pending[k]
        if not pending:
            break
    return _joined(finished)


def _first_score_panels(members: Sequence[Member]) -> list[_Panels]:
    """For each member: the ladder, cut also at the quantiles and ends of the others, where the integrand may turn."""
    landmarks = [np.append(member.at_scores(_LADDER[abs(_LADDER) < 7])[Y], member.span) for member in members]
    panels = []
    for k, member in enumerate(members):
        of_others = np.concatenate([[], *landmarks[:k], *landmarks[k + 1 :]])
        scores = special.ndtri(member.cdf(of_others))
        panels.append(_Panels.between(np.unique(np.append(_LADDER, scores[abs(scores) < _LADDER[-1]]))))
    return panels


def _over_scores(weight: float, member: Member, panels: _Panels, integrand: Integrand) -> _Pass:
    half = (panels.high - panels.low)[:, None] / 2
    z = panels.low[:, None] + half * (1 + _NODES * (1 - 1e-11))  # just inside, for a jump at the edge
    abscissas = member.at_scores(z)
    density = weight * half * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return _Pass(Rule(abscissas, density * _WEIGHTS, integrand(abscissas), z), density)


def _discrete(laws: Sequence[Law], integrand: Integrand) -> Rule:
    def at_counts(y: np.ndarray) -> Rule:
        mass = np.exp(values_at([law.log_density() for law in laws], {Y: y})).sum(0)
        return Rule({Y: y}, mass, np.where(mass > 0, integrand({Y: y}), 0), np.zeros(y.shape))

    components = [component for law in laws for component in law.components]
    listed = max([len(part.masses.values) for part in components if isinstance(part, Finite)], default=0)
    landmarks = [0.0, *(y for part in components if isinstance(part, Member) for y in _count_landmarks(part))]
    panels = _Panels.between(np.unique(np.maximum(listed, np.ceil(landmarks))))
    finished = []
    for turn in range(_DISCRETE_PASSES):
        short = panels.high - 1 - panels.low < _SHORT
        of_vectors = np.arange(float(listed) if turn == 0 else 0.0)
        finished.append(at_counts(np.concatenate([of_vectors, *map(np.arange, *panels.only(short))])))
        panels = panels.only(~short)
        if not len(panels.low):
            break
        half = (panels.high - 1 - panels.low)[:, None] / 2
        masses = at_counts(panels.low[:, None] + half * (1 + _NODES))
        weights = masses.weights * (half * _WEIGHTS + _END_VALUES + _END_SLOPES / (12 * half))
        long = _Pass(replace(masses, weights=weights), half * masses.weights)
        if turn == 0:
            sizes = long.sizes() + _sizes(finished[0])
        rough = long.rough(sizes)
        finished.append(long.only(~rough))
        panels = _Panels.between(np.round(panels.only(rough).quarters()))
    return _joined(finished)


def _count_landmarks(member: Member) -> list[float]:
    """Its first count, one past the last that matters, the ladder in standard deviations, and the powers of 4."""
    mean, variance = member.mean, member.variance
    sd, dispersion = variance**0.5, 5 * variance / (mean + 1e-300) - 4
    end = min(member.span.high + 1, mean + 40 * sd + 100 * max(1, dispersion))
    powers = 4.0 ** np.arange(np.log(end) / np.log(4))
    return [member.span.low, end, *np.clip(mean + _LADDER * sd, 0, end), *powers]
