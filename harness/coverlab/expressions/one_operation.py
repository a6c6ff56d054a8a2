"""The kernel of a single elementwise operation, for `stepwise` and for NumPy arrays. It knows nothing of graphs."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.simd.blocks import ROWS

OPERANDS = "abcd"
"""The kernel's names for its arguments."""

_SOURCE = """\
from typing import Annotated
from coverlab_kernels.simd.blocks import blocks
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.types import In, Out
from coverlab_kernels.numerics.panels import block_of
{imports}@kernel
def step(out: Annotated[Out, "panel"], {operands}):
    for i in range(len(blocks(out))):
        blocks(out)[i] = {value}
"""


class CallText(NamedTuple):
    value: str
    imports: str
    """The line that the value needs, if any."""


def is_operator(kernel: str) -> bool:
    """Whether an `Operation.kernel` is a pattern such as "{} + {}", and not the path of a function."""
    return "{" in kernel


def call_text(kernel: str, args: list[str]) -> CallText:
    """An `Operation.kernel` applied to these texts."""
    if is_operator(kernel):
        return CallText(kernel.format(*args), "")
    module, function = kernel.rsplit(".", 1)
    return CallText(f"{function}({', '.join(args)})", f"from coverlab_kernels.{module} import {function}\n")


@cache
def source(kernel: str, arity: int) -> str:
    """Each operand is as long as `out`, or is one block that serves for all."""
    names = OPERANDS[:arity]
    value, imports = call_text(kernel, [f"block_of({name}, i)" for name in names])
    operands = ", ".join(f'{name}: Annotated[In, ">= {ROWS}"]' for name in names)
    return _SOURCE.format(imports=imports, operands=operands, value=value)


def call_on_arrays(kernel: str, *args: ArrayLike) -> np.ndarray:
    """A kernel function such as 'numerics.special.stirling', on NumPy arrays."""
    arrays = np.broadcast_arrays(*args)
    shape, size = arrays[0].shape, arrays[0].size
    tape, blocks = Tape(1, eager=True), max(1, -(-size // ROWS))
    out, *operands = tape.values(1 + len(arrays), blocks * ROWS)
    for operand, array in zip(operands, arrays, strict=True):
        operand[:size, 0] = array.ravel()
    tape.call(source(kernel, len(arrays)), out=out, **dict(zip(OPERANDS, operands, strict=False)))
    return np.asarray(out[:size, 0]).reshape(shape)[()]
