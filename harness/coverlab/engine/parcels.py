"""Plans as bytes, for a worker in another process."""

import pickle
from collections.abc import Sequence
from typing import Any, TypeAlias

from coverlab.errors import InputError

LARGE_BYTES = 2**16
Parcels: TypeAlias = Sequence[bytes]
"""The pickled plan, and then its large arrays, which other plans may share."""


def pack(plan: object) -> list[memoryview]:
    """A plan, or anything that holds some."""
    import cloudpickle

    arrays: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < LARGE_BYTES:
            return True
        arrays.append(buffer.raw())
        return False

    try:
        return [memoryview(cloudpickle.dumps(plan, protocol=5, buffer_callback=stays_inside)), *arrays]
    except Exception as error:  # whatever the user's objects raise
        raise InputError(
            f"your Python code cannot be sent to another process ({error}). "
            "Put it in a file and name that, as 'file.py:function', or run on one thread"
        ) from error


def unpack(parcels: Parcels) -> Any:
    pickled, *arrays = parcels
    try:
        return pickle.loads(pickled, buffers=map(bytearray, arrays))
    except Exception as error:
        raise InputError(
            f"a worker cannot load the study ({type(error).__name__}: {error}). "
            "It needs the same release of coverlab, and the modules that your Python code imports"
        ) from error
