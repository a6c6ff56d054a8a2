"""Scrambled Sobol points, as standard normal scores."""

import math
from functools import lru_cache

import numpy as np
import scipy
from scipy import special

from coverlab import __version__
from coverlab_kernels.runtime.cache import cached

SCRAMBLINGS = 8
"""Independent sets of points, whose spread gives a truth its error. A fit to the population has a lane for each."""
_SAVED = 2**21  # sets up to this many numbers are kept on disk: importing scipy.stats takes longer than a small study
_REMEMBERED = 2**23  # and up to this many, in memory


def sobol_scores(dimensions: int, power: int) -> np.ndarray:
    """Standard normal scores [dimension, 2^power, scrambling]."""
    if dimensions * 2**power * SCRAMBLINGS > _REMEMBERED:
        return _scores(dimensions, power)
    return _remembered(dimensions, power)


@lru_cache(maxsize=8)
def _remembered(dimensions: int, power: int) -> np.ndarray:
    shape = dimensions, 2**power, SCRAMBLINGS
    if math.prod(shape) > _SAVED:
        return _scores(dimensions, power)
    key = shape, __version__, scipy.__version__, np.__version__
    return np.frombuffer(cached("sobol", key, lambda: _scores(dimensions, power).tobytes())).reshape(shape).copy()


def _scores(dimensions: int, power: int) -> np.ndarray:
    from scipy.stats import qmc

    scores = np.empty((dimensions, 2**power, SCRAMBLINGS))
    for k in range(SCRAMBLINGS):
        cube = qmc.Sobol(dimensions, bits=32, rng=k).random_base2(power)
        scores[..., k] = special.ndtri(cube + 2.0**-33).T
    return scores
