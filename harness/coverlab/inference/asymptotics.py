"""What estimated variances tend to in large samples."""

from collections.abc import Mapping
from enum import Enum, auto

import numpy as np

from coverlab.estimators.estimates import Bread


class Meat(Enum):
    ROWS = auto()
    """The rows' squared scores."""
    CLUSTERS = auto()
    """The clusters'."""
    INFORMATION = auto()
    """The information itself, as the model has it, with Pearson's dispersion."""
    UNIT_INFORMATION = auto()
    """Likewise with a dispersion of 1."""


Asymptotics = Mapping[tuple[Meat, Bread], np.ndarray]
"""The limit of n times each estimated variance, [target, scrambling]."""
KINDS = tuple((meat, bread) for meat in Meat for bread in Bread)
