"""The ways to mark a function for compiling. `compiling/target.py` has the options that they share."""

from collections.abc import Callable
from typing import TypeVar

from coverlab_kernels.simd.compiling.target import jit

F = TypeVar("F", bound=Callable[..., object])


def routine(function: F) -> F:
    """A function that only compiled code calls."""
    return jit()(function)


def inline(function: F) -> F:
    """A routine that is copied into each caller."""
    return jit(forceinline=True)(function)


def kernel(function: F) -> F:
    """A routine that a tape can call too. Each of its arrays has a shape, as `simd.types` describes."""
    return routine(function)


def unrolled(*sizes: str) -> Callable[[F], F]:
    """A kernel with short inner loops over these sizes. For a long run it is compiled for their values, if small."""

    def mark(function: F) -> F:
        vars(function)["unrolled"] = sizes
        return kernel(function)

    return mark
