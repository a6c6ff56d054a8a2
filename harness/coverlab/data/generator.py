"""Data made by the user's own function."""

from typing import Any

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.process import Process
from coverlab.data.user_calls import Caller
from coverlab.errors import InputError
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.statistics import intervals


class Generated:
    """The function fills a batch of so many `tiles` before the tape plays, and the tape reads tile `turn[0]` of it."""

    def __init__(self, process: Process, tape: Tape, turn: np.ndarray, tiles: int) -> None:
        assert process.generator
        self._user, self._n = process.generator, process.n
        nodes = {name: node for name, node in process.variables.items() if node.op == "input"}
        self._names = list(nodes)
        self._caller = Caller(self._user, process, ["n", "rng"], ("data",))
        kept, columns = tape.values(len(nodes), process.n, tiles), tape.columns(len(nodes), process.n)
        self._by_replicate = np.asarray(kept).reshape(len(nodes), process.n, -1)
        tape.call(intervals.recall, kept, turn, columns)
        self.columns = dict(zip(nodes.values(), columns, strict=True))

    def fill(self, batch: Batch) -> None:
        self._by_replicate[...] = np.nan
        batch.broken = self._caller.each(batch, self._take, {"n": self._n})

    def _take(self, replicate: int, result: Any) -> None:
        try:
            for k, name in enumerate(self._names):
                column = np.asarray(result[k if isinstance(result, tuple) else name], float)
                self._by_replicate[k, :, replicate] = column.reshape(self._n)
        except (LookupError, TypeError, ValueError) as error:
            columns = f"the columns {', '.join(self._names)}, each of n = {self._n} numbers"
            problem = f"{self._user.name} must return a dict with {columns} ({type(error).__name__}: {error})"
            raise InputError(problem, self._user.place) from None
