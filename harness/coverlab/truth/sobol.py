"""Scrambled Sobol points, as standard normal scores."""

import os
import uuid
from functools import lru_cache

import numpy as np
from scipy import special

from coverlab_kernels.native import cache_folder
from coverlab_kernels.tape import WIDTH

_SAVED = 2**21  # sets up to this many numbers are kept on disk: importing scipy.stats takes longer than a small study


@lru_cache(maxsize=8)
def sobol_scores(dimensions: int, power: int) -> np.ndarray:
    """Standard normal scores [dimension, 2^power, scrambling]."""
    path = cache_folder() / f"sobol-{dimensions}-{power}.npy"
    if path.exists():
        return np.load(path)
    from scipy.stats import qmc

    cubes = [qmc.Sobol(dimensions, bits=32, rng=lane).random_base2(power).T for lane in range(WIDTH)]
    scores = np.ascontiguousarray(special.ndtri(np.stack(cubes, axis=-1) + 2.0**-33))
    if scores.size <= _SAVED:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(draft := path.with_name(f"{uuid.uuid4().hex}.npy"), scores)
        os.replace(draft, path)
    return scores
