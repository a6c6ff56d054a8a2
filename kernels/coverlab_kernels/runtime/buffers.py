"""The arrays that kernels work on."""

import ctypes
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

CACHE_LINE = 64


class Tile(np.ndarray):
    """An array whose last axis is the lanes. A kernel sees it without that axis, with `Lanes` as its elements."""

    if TYPE_CHECKING:  # views keep the class, which NumPy's annotations do not say

        def __getitem__(self, key: Any) -> "Tile": ...  # type: ignore[override]

        def reshape(self, *shape: Any) -> "Tile": ...  # type: ignore[override]


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Tile:
    """Zeros that start on a cache line."""
    raw = np.zeros(math.prod(shape) + CACHE_LINE // 8, dtype)
    start = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))  # quicker than `raw.ctypes.data`
    return Tile(shape, dtype, raw, -start % CACHE_LINE)


def owner_of(array: np.ndarray) -> np.ndarray:
    """The array that it is a view of, or itself."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
