"""Timing steps on a tape."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from coverlab_kernels.runtime.tape import play
from coverlab_kernels.simd.jit import Plain, Steps, kernel


@intrinsic
def _ticks(typing: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.readcyclecounter"), [])

    return types.int64(), lower


@kernel
def timed(steps: Steps, inner: Plain, own: Plain) -> None:
    """Add to own [2] the steps' ticks and one call.

    Timed steps inside them report through inner [1], and do not count.
    """
    outer, inner[0], start = inner[0], 0, _ticks()
    play(steps)
    spent = _ticks() - start
    own[0], own[1], inner[0] = own[0] + spent - inner[0], own[1] + 1, outer + spent
