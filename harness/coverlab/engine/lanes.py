"""How many replicates a tile holds. It changes only the time and the memory."""

from collections.abc import Iterator, Sequence

import numpy as np

from coverlab.data.sample import Sample
from coverlab.studies.plan import Plan
from coverlab_kernels.runtime.step import Step
from coverlab_kernels.runtime.tape import WIDTH, Tape

_NARROW = 2
"""The fewest lanes whose blocks fill a vector."""
_LARGEST_TILES = {WIDTH: 2**24, _NARROW: 2**28}
"""Bytes, by width."""
_MANY_ROWS = 1500
_IN_BLOCKS = (
    "samplers",
    "counts",
    "linalg",
    "design",
    "least_squares",
    "newton",
    "sandwich",
    "selection",
    "resampling",
    "bootstrap",
)
"""The modules whose kernels spend their time on blocks, of rows or of resamples."""


def width(plan: Plan) -> int:
    fitting = [lanes for lanes, most in _LARGEST_TILES.items() if 8 * lanes * plan.doubles <= most]
    return min(max(fitting, default=1), _NARROW if plan.is_narrow else WIDTH)


def is_quicker_when_narrow(plan: Plan) -> bool:
    """With many rows, a narrow tile stays in a nearer cache. But a kernel that goes row by row would lose lanes."""
    n = plan.process.n
    if n < _MANY_ROWS or plan.user_functions or width(plan) < WIDTH:
        return False
    tape = Tape(_NARROW)
    sample = Sample(plan.process, tape)
    plan.attach(sample, tape.values(plan.fields, len(plan.cells), sample.tiles))
    return all(map(_goes_in_blocks, _over_the_rows(sample.finish().steps, n)))


def _over_the_rows(steps: Sequence[Step], n: int) -> Iterator[Step]:
    for step in steps:
        arguments = step.arguments.values()
        if any(isinstance(argument, np.ndarray) and n in argument.shape for argument in arguments):
            yield step
        for body in (argument for argument in arguments if isinstance(argument, tuple)):
            yield from _over_the_rows(body, n)


def _goes_in_blocks(step: Step) -> bool:
    kernel = step.signature.kernel
    if isinstance(kernel, str):
        return "len(blocks(" in kernel
    return step.signature.module in _IN_BLOCKS
