"""The data that a figure shows behind a fit."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Observations(NamedTuple):
    """The rows that a band was fitted to."""

    response: str
    y: np.ndarray
    variables: Mapping[str, np.ndarray]
    """Those that the band's points give. A factor's levels are spelt as they are there, and any other is NaN."""
