"""Writes the kernel of a `Recursion`, which goes down the rows one at a time, with a replicate in each lane.

As in `codegen`, constants and the lengths of lags arrive in arrays, so scenarios share one compiled kernel.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from coverlab.expressions.one_operation import call_text
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.series import Recursion, Step
from coverlab_kernels.runtime.tape import Tape, Tile

_HEAD = """\
from typing import Annotated
import numpy as np
from coverlab_kernels.random.streams import Stream
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.lanes import like
from coverlab_kernels.simd.types import In, InOut, Plain
"""
_PARAMETERS = (
    'rows_before: Annotated[Plain, "n", np.int64]',
    'lags: Annotated[Plain, "lags", np.int64]',
    'constants: Annotated[Plain, "constants"]',
    'out: Annotated[InOut, "kept, n"]',
)
_SAMPLERS = {"gamma": "samplers", "poisson": "counts", "binomial": "counts"}
"""The modules of those that have parameters."""


def recur(
    tape: Tape, recursion: Recursion, args: Sequence[Tile | float], starts: Mapping[int, Tile], stream: Tile | None
) -> Tile:
    """[kept, n]. Each argument is a column or a number. `starts` has columns that replace those of some lag steps."""
    source = _Source(tape, recursion, stream)
    for s, step in enumerate(recursion.steps):
        if step.op == "argument":
            source.argument(s, args[int(step.value)])
        elif step.op == "lag":
            source.lag(s, step, starts.get(s))
        elif step.op == "noise":
            source.draw(s, step)
        else:
            source.operation(s, step)
    rows_before = recursion.series.rows_before
    out = tape.columns(len(recursion.kept), len(rows_before))
    numbers = {"lags": np.array(source.lags, np.int64), "constants": np.array(source.constants, float)}
    tape.call(source.text(), rows_before=rows_before, out=out, **numbers, **source.tiles)
    return out


class _Source:
    """The kernel's text as it grows: lines `before` the loop over the rows, in that `loop`, and `at_the_end` of it."""

    def __init__(self, tape: Tape, recursion: Recursion, stream: Tile | None) -> None:
        self.tape, self.kept, self.stream = tape, recursion.kept, stream
        self.parameters, self.imports = list(_PARAMETERS), set[str]()
        self.tiles: dict[str, Tile] = {}
        self.lags: list[int] = []
        self.constants: list[float] = []
        self.before: list[str] = []
        self.loop: list[str] = []
        self.at_the_end = [f"out[{j}, i] = v{s}" for j, s in enumerate(self.kept)]

    def _in_row(self, column: Tile) -> str:
        name = f"a{len(self.tiles)}"
        self.tiles[name] = column
        self.parameters.append(f'{name}: Annotated[In, "n"]')
        return f"{name}[i]"

    def argument(self, s: int, value: Tile | float) -> None:
        if isinstance(value, float):
            self.before.append(f"v{s} = like(out, constants[{len(self.constants)}])")
            self.constants.append(value)
        else:
            self.loop.append(f"v{s} = {self._in_row(value)}")

    def lag(self, s: int, step: Step, start: Tile | None) -> None:
        lagged, own_start = step.operands
        otherwise = f"v{own_start}" if start is None else self._in_row(start)
        if step.value == 1:  # from a register, since each row waits for it
            self.before.append(f"last{s} = like(out, 0.0)")
            self.loop.append(f"v{s} = last{s} if rows_before[i] else {otherwise}")
            self.at_the_end.append(f"last{s} = v{lagged}")
            return
        self.before.append(f"k{s} = lags[{len(self.lags)}]")
        self.lags.append(int(step.value))
        self.loop.append(f"v{s} = out[{self.kept.index(lagged)}, i - k{s}] if rows_before[i] >= k{s} else {otherwise}")

    def draw(self, s: int, step: Step) -> None:
        """By the ordinary sampler, on columns of one row."""
        assert self.stream is not None
        if "room" not in self.tiles:
            self.tiles |= {"stream": self.stream, "room": self.tape.columns(3, 1)}
            self.parameters += ["stream: Stream", 'room: Annotated[InOut, "3, 1"]']
        self.imports.add(f"from coverlab_kernels.random.{_SAMPLERS[str(step.value)]} import {step.value}\n")
        self.loop += [f"room[{j + 1}, 0] = v{operand}" for j, operand in enumerate(step.operands)]
        columns = ", ".join(f"room[{j}]" for j in range(1 + len(step.operands)))
        self.loop += [f"{step.value}(stream, {columns})", f"v{s} = room[0, 0]"]

    def operation(self, s: int, step: Step) -> None:
        value, imports = call_text(OPERATIONS[step.op].kernel, [f"v{operand}" for operand in step.operands])
        self.imports.add(imports)
        self.loop.append(f"v{s} = {value}")

    def text(self) -> str:
        loop = "\n        ".join(["for i in range(len(rows_before)):", *self.loop, *self.at_the_end])
        body = "\n    ".join([*self.before, loop])
        return f"{_HEAD}{''.join(sorted(self.imports))}@kernel\ndef step({', '.join(self.parameters)}):\n    {body}\n"
