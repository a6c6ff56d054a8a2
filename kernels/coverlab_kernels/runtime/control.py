"""Kernels that play other tapes."""

from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import any_lane
from coverlab_kernels.simd.types import Counter, In, Plain, Steps


@intrinsic
def _jump(typing: Any, function: Any, words: Any) -> Any:
    """Call the C function at one address with another as its argument."""

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> None:
        pointer = ir.IntType(8).as_pointer()
        callee = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [pointer]).as_pointer())
        builder.call(callee, [builder.inttoptr(args[1], pointer)])

    return types.void(function, words), lower


@inline
def play(steps: Steps) -> None:
    for k in range(len(steps)):
        _jump(steps[k, 0], steps[k, 1])


@kernel
def repeat(steps: Steps, times: int, turn: Counter) -> None:
    """Play a tape so many times, counting from 0."""
    for k in range(times):
        turn[0] = k
        play(steps)


@kernel
def call_back(address: Annotated[Plain, 1, np.int64]) -> None:
    """Call a C function of one pointer that it does not use, such as one that ctypes has made of a Python function."""
    _jump(address[0], address[0])


@kernel
def play_if(value: Annotated[In, 1], wanted: float, steps: Steps) -> None:
    """Play a tape if the value is `wanted` in any lane."""
    if any_lane(value[0] == wanted):
        play(steps)
