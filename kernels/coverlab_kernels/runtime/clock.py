"""Timing steps on a tape."""

from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from coverlab_kernels.runtime.control import play
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.types import Counter, PlainOut, Steps


@intrinsic
def _ticks(typing: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.readcyclecounter"), [])

    return types.int64(), lower


@kernel
def timed(steps: Steps, inner: Counter, totals: Annotated[PlainOut, 2, np.int64]) -> None:
    """Add to totals [2] the steps' ticks and one call.

    Timed steps inside them report through inner [1], and do not count.
    """
    outer, inner[0], start = inner[0], 0, _ticks()
    play(steps)
    spent = _ticks() - start
    totals[0], totals[1], inner[0] = totals[0] + spent - inner[0], totals[1] + 1, outer + spent
