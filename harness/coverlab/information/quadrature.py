"""Weighted nodes for the mean of a function under a distribution, refined until that mean is accurate.

A continuous component is integrated over its normal score, so its own peaks, poles and tails never need resolving.
Counts are summed; over a long smooth stretch the sum comes from an interpolating polynomial, by Euler and Maclaurin's
formula.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from coverlab.estimators.families import Y
from coverlab.expressions.graph import Node, evaluate
from coverlab.information.laws import Finite, Law, Member

Given = dict[Node, np.ndarray]
Integrand = Callable[[Given], np.ndarray]
"""Values [function, ...] at the given points."""

_ORDER = 13
# Lobatto's nodes include a panel's ends, so a kink cannot hide beside one.
_NODES = np.concatenate([[-1], legendre.Legendre.basis(_ORDER - 1).deriv().roots(), [1]])
_TO_COEFFICIENTS = np.linalg.inv(legendre.legvander(_NODES, _ORDER - 1))
_WEIGHTS = 2 * _TO_COEFFICIENTS[0]
_END_SLOPES = np.diff(legendre.legval([-1, 1], legendre.legder(_TO_COEFFICIENTS)), axis=1)[:, 0]
_ENDS = (abs(_NODES) == 1) / 2
_LADDER = np.array([0, 1, 2, 3, 4, 5, 6.5, 8, 10, 13, 17, 22, 29, 37])
_LADDER = np.concatenate([-_LADDER[:0:-1], _LADDER])
_TOLERANCE = 2e-9
_SHORT = 256
FAR = 8.0
"""Beyond this score there is no weight to speak of, so a value that overflows is passed over."""


@dataclass(frozen=True)
class Nodes:
    given: Given
    weights: np.ndarray
    values: np.ndarray
    """[function, node]."""
    scores: np.ndarray
    """How far out each node is."""
    owners: np.ndarray | int = 0
    """The component that each node came from."""

    def means(self) -> np.ndarray:
        """Infinite where a component's tail carries the integral instead of dying away."""
        terms, distance = self.weights * self.values, abs(self.scores)
        unsure = ~np.isfinite(terms) & (distance > FAR)
        terms = np.where(unsure, 0, terms)
        diverges = np.zeros(len(terms), bool)
        for owner in np.unique(self.owners):
            own = (self.owners == owner) & ~unsure
            outermost = own & (distance > np.maximum(FAR, 0.9 * (own * distance).max(1, keepdims=True)))
            diverges |= (abs(terms) * outermost).sum(1) > 0.01 * abs(terms).sum(1)
        return np.where(diverges, np.inf, terms.sum(1))


def joined(parts: Sequence[Nodes]) -> Nodes:
    given = {key: np.concatenate([part.given[key] for part in parts]) for key in parts[0].given}
    arrays = [np.concatenate([getattr(part, name) for part in parts], -1) for name in ("weights", "values", "scores")]
    owners = np.concatenate([np.full(len(part.weights), part.owners) for part in parts])
    return Nodes(given, arrays[0], arrays[1], arrays[2], owners)


def _rough(terms: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Which panels of terms [function, panel, node] a polynomial does not yet fit."""
    errors = abs(np.nan_to_num(terms, posinf=0, neginf=0) @ _TO_COEFFICIENTS[-2:].T).sum(-1)
    return (errors > _TOLERANCE * sizes[:, None]).any(0)


def _size(terms: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(terms), abs(terms), 0).reshape(len(terms), -1).sum(1)


def _quarters(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return low[:, None] + (high - low)[:, None] * np.linspace(0, 1, 5)


def _take(given: Given, weights: np.ndarray, values: np.ndarray, scores: np.ndarray, chosen: np.ndarray) -> Nodes:
    flat = {key: value[chosen].ravel() for key, value in given.items()}
    return Nodes(flat, weights[chosen].ravel(), values[:, chosen].reshape(len(values), -1), scores[chosen].ravel())


def _continuous(laws: Sequence[Law], integrand: Integrand) -> Nodes:
    members = [
        (w, c) for law in laws for w, c in zip(law.weights, law.components, strict=True) if isinstance(c, Member)
    ]
    marks = [np.append(member.at(_LADDER[abs(_LADDER) < 7])[Y], member.support[0]) for _, member in members]
    panels = []
    for k, (_, member) in enumerate(members):
        others = special.ndtri(member.cdf(np.concatenate([[], *marks[:k], *marks[k + 1 :]])))
        edges = np.unique(np.append(_LADDER, others[abs(others) < _LADDER[-1]]))
        panels.append((edges[:-1], edges[1:]))
    done, sizes = [], None
    for turn in range(16):
        found = []
        for (weight, member), (low, high) in zip(members, panels, strict=True):
            half = (high - low)[:, None] / 2
            z = low[:, None] + half * (1 + _NODES * (1 - 1e-11))  # just inside, for a jump at the edge
            given, density = member.at(z), weight * half * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
            found.append((given, density, integrand(given) if len(z) else np.empty((len(sizes), *z.shape)), z))  # type: ignore[arg-type]
        if sizes is None:
            sizes = sum((_size(density * _WEIGHTS * values) for _, density, values, _ in found), start=np.zeros(1))
        for k, (given, density, values, z) in enumerate(found):
            rough = _rough(density * values, sizes) & (turn < 15) & (len(z) < 2000)
            done.append(replace(_take(given, density * _WEIGHTS, values, z, ~rough), owners=k))
            edges = _quarters(panels[k][0][rough], panels[k][1][rough])
            panels[k] = edges[:, :-1].ravel(), edges[:, 1:].ravel()
        if not any(len(low) for low, _ in panels):
            break
    return joined(done)


def _discrete(laws: Sequence[Law], integrand: Integrand) -> Nodes:
    marks, listed = [0.0], 0
    for component in (component for law in laws for component in law.components):
        if isinstance(component, Finite):
            listed = max(listed, len(component.masses.values))
            continue
        mean, variance = component.number(component.law.mean), component.number(component.law.variance)
        low, high = component.support[0]
        end = min(high + 1, mean + 40 * variance**0.5 + 100 * max(1, 5 * variance / (mean + 1e-300) - 4))
        marks += [
            low,
            end,
            *np.clip(mean + _LADDER * variance**0.5, 0, end),
            *4.0 ** np.arange(np.log(end) / np.log(4)),
        ]
    edges = np.unique(np.maximum(listed, np.ceil(marks)))

    def at(y: np.ndarray) -> tuple[Given, np.ndarray, np.ndarray, np.ndarray]:
        mass = sum(np.exp(value) + 0 * y for value in evaluate([law.log_density() for law in laws], {Y: y}))
        return {Y: y}, np.asarray(mass), np.where(mass > 0, integrand({Y: y}), 0), 0 * y

    done, sizes, first, last = [], 0.0, edges[:-1], edges[1:] - 1
    for turn in range(40):
        short = last - first < _SHORT
        each = [np.arange(0.0 if turn else listed), *map(np.arange, first[short], last[short] + 1)]
        done.append(Nodes(*at(np.concatenate(each))))
        first, last = first[~short], last[~short]
        if not len(first):
            break
        half = (last - first)[:, None] / 2
        given, mass, values, scores = at(first[:, None] + half * (1 + _NODES))
        weights = mass * (half * _WEIGHTS + _ENDS + _END_SLOPES / (12 * half))
        sizes = sizes if turn else _size(weights * values) + _size(done[0].weights * done[0].values)
        rough = _rough(half * mass * values, np.asarray(sizes)) & (len(first) < 2000)
        done.append(_take(given, weights, values, scores, ~rough))
        edges = np.round(_quarters(first[rough], last[rough] + 1))
        first, last = edges[:, :-1].ravel(), edges[:, 1:].ravel() - 1
    return joined(done)


def nodes(laws: Sequence[Law], integrand: Integrand) -> Nodes:
    """For the sum of the laws, which are all discrete or all continuous."""
    with np.errstate(all="ignore"):
        return (_discrete if laws[0].discrete else _continuous)(laws, integrand)
