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


@lru_cache(maxsize=8)
def sobol_scores(dimensions: int, power: int) -> np.ndarray:
    """Standard normal scores [dimension, 2^power, scrambling]."""
    shape = dimensions, 2**power, SCRAMBLINGS
    if math.prod(shape) > _SAVED:
        return _scores(dimensions, power)
    key = shape, __version__, scipy.__version__, np.__version__
    return np.frombuffer(cached("sobol", key, lambda: _scores(dimensions, power).tobytes())).reshape(shape).copy()


def _scores(dimensions: int, power: int) -> np.ndarray:
    from scipy.stats import qmc

    cubes = [qmc.Sobol(dimensions, bits=32, rng=k).random_base2(power).T for k in range(SCRAMBLINGS)]
    return np.ascontiguousarray(special.ndtri(np.stack(cubes, axis=-1) + 2.0**-33))
