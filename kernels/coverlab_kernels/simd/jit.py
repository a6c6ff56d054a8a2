"""The three ways to compile a function, and the options that they share."""

from collections.abc import Callable
from typing import TypeVar

from numba import njit

from coverlab_kernels.simd.linking import CompilerToLink

F = TypeVar("F", bound=Callable[..., object])

# No fastmath: it breaks NaN tests and lets the bits depend on the vector width. A helper inherits these options from
# its first caller, so they are set here alone. Without the runtime (`_nrt`) a kernel cannot allocate or count
# references.
OPTIONS = {"error_model": "numpy", "fastmath": False, "_nrt": False}
_TO_LINK = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": CompilerToLink}


def routine(function: F) -> F:
    """A function that only compiled code calls."""
    return njit(function, **_TO_LINK, **OPTIONS)


def inline(function: F) -> F:
    """A routine that is copied into each caller."""
    return njit(function, forceinline=True, **_TO_LINK, **OPTIONS)


def kernel(function: F) -> F:
    """A routine that a tape can call too. Each of its arrays has a shape, as `simd.types` describes."""
    return routine(function)
