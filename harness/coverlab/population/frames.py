"""Weighted points as a frame, so that an estimator takes the population as it takes a sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coverlab.data.frame import Frame, Given
from coverlab.data.rows import Rows
from coverlab.expressions.graph import Node, variable
from coverlab.expressions.program import column_in
from coverlab.population.sobol import SCRAMBLINGS
from coverlab_kernels.runtime.tape import Tape


class PopulationFrame(NamedTuple):
    frame: Frame
    names: list[Node]
    """Of its columns."""


def as_frame(columns: Sequence[Sequence[np.ndarray]], frequencies: np.ndarray) -> PopulationFrame:
    """Each column has values for each set of points, which broadcast to `frequencies` [stand-in, point, scrambling].

    The frame's rows are [stand-in, set, point], and its lanes are the scramblings. Only the first set has those
    frequencies. The others have 0, and are there to have their influences read.
    """
    shape = (len(frequencies), len(columns[0]), *frequencies.shape[1:])
    tape, n = Tape(SCRAMBLINGS, eager=True), frequencies[..., 0].size * len(columns[0])
    table, frequency = tape.columns(len(columns), n), tape.columns(n)
    np.asarray(frequency).reshape(shape)[:, 0] = frequencies
    for rows, column in zip(np.asarray(table).reshape(len(columns), *shape), columns, strict=True):
        for s, values in enumerate(column):
            rows[:, s] = values
    names = [variable(("population", k), per_row=True) for k in range(len(columns))]
    source = Given(table, {name: k for k, name in enumerate(names)})
    return PopulationFrame(Frame(source, tape, Rows(tape, n, frequency=column_in(frequency))), names)
