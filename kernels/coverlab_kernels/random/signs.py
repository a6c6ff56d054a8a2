"""Rademacher draws: -1 or 1, from one random bit each."""

from typing import Annotated

from coverlab_kernels.random.streams import Stream, load, next_block, store
from coverlab_kernels.simd.blocks import blocks, clear_padding
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.lanes import as_real
from coverlab_kernels.simd.types import Out

_USED = 32  # of a word's bits, from the top. The lowest are the weakest
_ONE = 0x3FF0000000000000


@kernel
def rademacher(stream: Stream, column: Annotated[Out, "n"]) -> None:
    state, out = load(stream), blocks(column)
    for first in range(0, len(out), _USED):
        word, state = next_block(state)
        for i in range(first, min(first + _USED, len(out))):
            out[i], word = as_real(((word >> 63) << 63) | _ONE), word << 1
    store(stream, state)
    clear_padding(column)
