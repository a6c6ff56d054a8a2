"""Compile options for every kernel, and the names that annotate kernel arguments."""

from typing import Any, TypeAlias

from numba import njit

Lanes: TypeAlias = Any
"""A number for each lane, or for each lane and each row of a block."""
Array: TypeAlias = Any
"""An array whose elements are `Lanes`. Docstrings give its shape without the lane axis."""
Plain: TypeAlias = Any
"""An ordinary array, the same for all lanes."""
Steps: TypeAlias = Any
"""A tape, as a kernel receives it."""

# No fastmath: it breaks NaN tests and lets the bits depend on the vector width. A helper inherits these options from
# its first caller, so they are set here alone. Without the runtime (`_nrt`) a kernel cannot allocate or count
# references.
OPTIONS = {"error_model": "numpy", "fastmath": False, "_nrt": False}

kernel = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)
inline = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **OPTIONS)
