"""Where the points of a population lie, as normal scores, and the weights that make them standard normal.

Scrambled Sobol scores are spread wider than normal and weighted back, so that the integrand dies away at the edges of
the cube: heavy tails are reached, and smooth integrals converge much faster.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from coverlab.population.sobol import SCRAMBLINGS, sobol_scores

WIDE = 3.0
"""The spread of a heavy-tailed draw, at the points that explore its tails."""


class Placement(NamedTuple):
    z: np.ndarray
    """[axis, point, scrambling]."""
    weights: np.ndarray
    """[point, scrambling], up to a constant."""
    partner_z: np.ndarray
    """Independent scores, for a second row beside each point. The weights leave them out."""
    spread: float


def spread_for(dimensions: int, per_stratum: int) -> float:
    """The scores' standard deviation. With many draws or few points, a wide one would leave the weights too uneven."""
    return 1 + 2 / max(dimensions, 1.5) / (2 if per_stratum < 64 else 1)


def narrowing(z: np.ndarray, spread: float) -> np.ndarray:
    """The standard normal density over that of scores [axis, point, scrambling] with this spread, up to a constant."""
    return np.exp(-0.5 * (1 - spread**-2) * np.einsum("kij,kij->ij", z, z))


def on_a_line(strata: int, per_stratum: int, reach: float) -> Placement:
    """For one draw: the trapezoid rule, which converges faster still. Each scrambling shifts the grid."""
    shifts = (np.random.default_rng(0).random(SCRAMBLINGS) + np.arange(SCRAMBLINGS)) / SCRAMBLINGS
    grid = (np.arange(per_stratum)[:, None] + shifts) * (2 * reach / per_stratum) - reach
    z = np.tile(grid, (1, strata, 1))
    return Placement(z, np.exp(-0.5 * z[0] ** 2), partner_z=z[:0], spread=1.0)


def by_sobol(
    size: int, axes: int, partner_axes: int, spread: float, heavy_axes: Sequence[int], wide: float
) -> Placement:
    """With many draws the common spread is slight. So at half the points, one of the `heavy_axes` goes far out.

    The scores then come from a mixture, and the weights divide by its density.
    """
    dimensions = axes + partner_axes + (1 if heavy_axes else 0)
    standard = np.empty((0, size, SCRAMBLINGS))
    if dimensions:
        standard = sobol_scores(dimensions, math.ceil(math.log2(size)))[:, :size]
    z, partner_z = spread * standard[:axes], spread * standard[axes : axes + partner_axes]
    if not heavy_axes:
        return Placement(z, narrowing(z, spread), partner_z, spread)
    widened = np.floor((2 * special.ndtr(standard[-1]) - 1) * len(heavy_axes))  # negative at half the points
    for position, axis in enumerate(heavy_axes):
        z[axis] = np.where(widened == position, wide * standard[axis], z[axis])
    ratios = [np.exp(0.5 * (spread**-2 - wide**-2) * z[axis] ** 2) for axis in heavy_axes]
    mixture = 1 + sum(ratios) * (spread / wide / len(heavy_axes))
    return Placement(z, narrowing(z, spread) / mixture, partner_z, spread)
