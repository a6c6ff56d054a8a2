"""A tape is a list of kernel calls with their arguments, which a back end plays without Python and without the GIL.

Python decides once what a replicate needs and records it. A kernel can take another tape as an argument and play it:
that is how Newton's method calls a family, and how a bootstrap calls a fitter.
"""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from coverlab_kernels.runtime.buffers import Tile, aligned
from coverlab_kernels.runtime.processor import PROCESSOR
from coverlab_kernels.runtime.signature import Kernel, Parameter, Shape, Signature, signature_of
from coverlab_kernels.runtime.step import BackEnd, Bound, Step
from coverlab_kernels.simd.blocks import ROWS
from coverlab_kernels.simd.types import Steps

__all__ = ["WIDTH", "Tape", "Tile"]

WIDTH = 8
"""Replicates in a tile. Narrower ones serve a single data set, and replicates too large to hold eight of."""


class Tape:
    """Records calls in `steps`, or makes each at once if it is `eager`. Nothing is compiled until it is bound."""

    def __init__(self, width: int = WIDTH, eager: bool = False, back_end: BackEnd = PROCESSOR) -> None:
        self.width, self.eager, self.back_end = width, eager, back_end
        self.steps: list[Step] = []
        self._scratch: dict[tuple[Signature, str, Shape], Tile] = {}
        self._bound: Bound | None = None

    def body(self) -> "Tape":
        """An empty tape of the same width, to hand to a kernel that loops."""
        return type(self)(self.width, back_end=self.back_end)

    def now(self) -> "Tape":
        """An eager tape of the same width, for work that all replicates share."""
        return type(self)(self.width, eager=True, back_end=self.back_end)

    def values(self, *shape: int, dtype: DTypeLike = np.float64) -> Tile:
        """Zeros of that shape for each lane."""
        return aligned((*shape, self.width), dtype)

    def columns(self, *shape: int) -> Tile:
        """Like `values`, where the last size counts rows and is padded to whole blocks."""
        *outer, n = shape
        return self.values(*outer, -(-n // ROWS) * ROWS)[..., :n, :]

    def constant(self, value: ArrayLike) -> Tile:
        """The same values in every lane."""
        tile = self.values(*np.shape(value))
        tile[...] = np.asarray(value)[..., None]
        return tile

    def tiles(self, array: np.ndarray) -> Tile:
        """View the last axis of an array as whole tiles."""
        return array.reshape(*array.shape[:-1], -1, self.width).view(Tile)

    def call(self, kernel: Kernel, /, *positional: object, **named: object) -> None:
        """Add a kernel call, once its arguments are seen to fit its signature. The first three may go by position.

        A tape that is an argument counts with the steps that it has now.
        """
        signature = signature_of(kernel)
        arguments = signature.by_name(positional, named)
        for parameter in signature.not_arrays:
            if isinstance(arguments[parameter.name], Tape):
                arguments[parameter.name] = arguments[parameter.name]._hand_over()
        for parameter, shape in signature.check(arguments, self.width):
            arguments[parameter.name] = self._room(signature, parameter, shape)
        for parameter in signature.not_arrays:
            if parameter.role is not Steps:
                arguments[parameter.name] = signature.number(parameter, arguments[parameter.name])
        self.add(Step(signature, arguments))

    def add(self, step: Step) -> None:
        if self.eager:
            self.back_end.run(step)
        else:
            self.steps.append(step)
            self._bound = None

    def extend(self, other: "Tape") -> None:
        if self.eager:
            other.play()
        else:
            self.steps += other._hand_over()
            self._bound = None

    def _room(self, signature: Signature, parameter: Parameter, shape: Shape) -> Tile:
        """A tape's steps run one after another, so its calls of one kernel share their scratch."""
        key = signature, parameter.name, shape
        if key not in self._scratch:
            self._scratch[key] = self.values(*shape, dtype=parameter.dtype)
        return self._scratch[key]

    def _hand_over(self) -> tuple[Step, ...]:
        """The steps so far. A later step might play them, so it must not share their scratch."""
        self._scratch.clear()
        return tuple(self.steps)

    def bind(self) -> Bound:
        """Compile what needs it, and make the steps ready to play."""
        if self._bound is None:
            self._bound = self.back_end.bind(self.steps)
        return self._bound

    def play(self, times: int = 1, turn: np.ndarray | None = None) -> None:
        self.bind().play(times, np.zeros(1, np.int64) if turn is None else turn)

    def halt(self) -> None:
        """End a play that another thread is in, and leave the tape useless. Bind it before the threads part."""
        self.bind().halt()
