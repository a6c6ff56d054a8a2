"""Where to start again, for a likelihood that may have several maxima. The kernels do the search."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from coverlab.estimators.families import Role
from coverlab_kernels.statistics.restarts import (
    CONSTANT,
    ELEMENTAL,
    FEATURES,
    FIRST,
    KEEP,
    LOG_GAP,
    LOG_RESIDUAL,
    RESIDUAL,
    SHIFT,
)


@dataclass(frozen=True)
class _Recipe:
    """A start on the unconstrained scale: a feature times a power, plus a number between low and high."""

    feature: int = CONSTANT
    power: float = 0.0
    low: float = 0.0
    high: float = 0.0


_ROW, _SAME, _GAP = _Recipe(RESIDUAL, 1), _Recipe(FIRST, 1), _Recipe(LOG_GAP, 1, -1.5, 0.5)
_MODERATE = _Recipe(low=-2.5, high=3.0)
_RECIPES = {
    Role.LOCATION: [_ROW],
    Role.SCALE: [_GAP],
    Role.TAILS: [_Recipe(low=-1.5, high=1.0), _Recipe(low=-1.0, high=4.0)],
    # Of a user's parameter only the range is known. It may be a location or a scale, their logarithm, a variance, a
    # rate or a shape.
    Role.REAL: [_ROW, _ROW, _ROW, _SAME, _MODERATE, _GAP, _Recipe(LOG_RESIDUAL, 1)],
    Role.POSITIVE: [_GAP, _GAP, _SAME, _MODERATE, _Recipe(LOG_GAP, 2), _Recipe(LOG_GAP, -1), _Recipe(LOG_RESIDUAL, 1)],
    Role.PROBABILITY: [_Recipe(low=-3.0, high=3.0)],
}
# Given the size, a negative binomial's likelihood is concave. So a climb from each side finds the outermost maxima,
# and there are others between only if those differ.
_OUTER_SIZES, _INNER_SIZES = (-2.0, 8.0), (0.0, 2.0, 4.0, 6.0, 12.0)
_SHARED_ROUNDS = 12
_MANY_ROWS = 4096  # beyond this the maxima are features of the population, and not chance bunches of rows


@dataclass(frozen=True)
class Restarts:
    """The arguments of those names for `propose` and `highest_maximum`."""

    shares: np.ndarray
    moves: np.ndarray
    recipes: np.ndarray
    centre: int
    ends: np.ndarray
    shared_rounds: int


@lru_cache(maxsize=64)
def restarts(p: int, roles: tuple[Role, ...], n: int) -> Restarts:
    """For p coefficients, then scalars with these roles. They are the same for all data of that shape."""
    if roles == (Role.SIZE,):
        return _along_the_size(p)
    size = p + len(roles)
    screened = 2 ** min(size + 2, 6)  # starts in a round: each parameter about halves the share of good ones
    shared = [screened, 1] * (_SHARED_ROUNDS // 2)
    further = [max(screened // 2, -(-n // 32))] * 64 + [1] * 16 if n <= _MANY_ROWS else shared
    rng = np.random.default_rng(0)
    shares = np.concatenate([_latin_hypercube(rng, rounds, size) for rounds in (shared, further)])
    recipes = np.zeros((len(shares), len(roles), len(FEATURES)))
    for k, role in enumerate(roles):
        for start, choice in enumerate(rng.integers(len(_RECIPES[role]), size=len(shares))):
            recipe = _RECIPES[role][choice]
            recipes[start, k, recipe.feature] = recipe.power
            recipes[start, k, CONSTANT] = rng.uniform(recipe.low, recipe.high)
    moves = rng.choice([SHIFT, ELEMENTAL, ELEMENTAL, ELEMENTAL], len(shares))
    centre = next((k for k, role in enumerate(roles) if role in (Role.LOCATION, Role.REAL)), -1)
    return Restarts(shares, moves, recipes, centre, np.cumsum(shared + further), len(shared))


def _latin_hypercube(rng: np.random.Generator, rounds: list[int], size: int) -> np.ndarray:
    """Shares [start, size]. The starts that have a round to themselves are spread evenly, and so are the others."""
    alone = np.repeat(rounds, rounds) == 1
    shares = np.empty((len(alone), size))
    for group in (alone, ~alone):
        count = int(group.sum())
        strata = rng.permuted(np.tile(np.arange(count), (size, 1)), axis=1).T
        shares[group] = (strata + rng.random((count, size))) / count
    return shares


def _along_the_size(p: int) -> Restarts:
    sizes = _OUTER_SIZES + _INNER_SIZES
    count = len(sizes)
    recipes = np.zeros((count, 1, len(FEATURES)))
    recipes[:, 0, CONSTANT] = sizes
    shares = np.zeros((count, p + 1))
    return Restarts(shares, np.full(count, KEEP), recipes, -1, np.arange(1, count + 1), len(_OUTER_SIZES))
