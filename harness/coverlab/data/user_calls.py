"""Calls the user's function once a replicate: in a compiled loop if it is `@njit`, else from Python."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import literal_unroll

from coverlab.data.batch import Batch
from coverlab.data.process import Process
from coverlab.data.user_function import UserFunction
from coverlab.errors import InputError
from coverlab.expressions.resolve import levels_of
from coverlab_kernels.random import streams
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.simd.blocks import ROWS
from coverlab_kernels.statistics import status

_REPLICATE, _LENGTH = 0, 1
"""Positions in a compiled loop's `progress`: the replicate that it is at, and the length of the last result."""


def error_code(batch: Batch, error: BaseException) -> float:
    """The status that stands for an exception's message."""
    message = f"error: {type(error).__name__}: {error}"[:300].encode(errors="replace").decode()
    if message not in batch.messages:
        batch.messages.append(message)
    return len(status.NAMES) + batch.messages.index(message)


class Generators:
    """One NumPy generator, which is given each replicate's own state in turn."""

    def __init__(self, process: Process, purpose: tuple[object, ...]) -> None:
        self.key = streams.stream_key(*process.key, *purpose)
        self.generator = np.random.Generator(np.random.SFC64(0))
        # SFC64's C struct: four words of state, then a flag and a buffer for 32-bit draws.
        # Compiled code can write to it.
        address = self.generator.bit_generator.ctypes.state_address
        self.state = np.ctypeslib.as_array((ctypes.c_uint64 * 5).from_address(address))

    def states(self, batch: Batch) -> np.ndarray:
        """[replicate, word]."""
        tape = Tape(eager=True)
        tiles = -(-batch.count // tape.width)
        replicates, words = tape.values(tiles, dtype=np.uint64), tape.values(tiles, streams.STATE, dtype=np.uint64)
        replicates.flat[:] = np.arange(batch.first, batch.first + replicates.size)
        tape.call(streams.seed_each, words, self.key, replicates)
        states = np.zeros((replicates.size, 5), np.uint64)
        states[:, :4] = words[:, ::ROWS].transpose(0, 2, 1).reshape(-1, 4)
        return states[: batch.count]


class Caller:
    """`offered` names the arguments that the function may ask for, besides `rng` and the grid's entries.

    `purpose` keys its random stream. If it wants `data`, then `collect_data()` is called once, and gives the function
    from a batch to its data [variable, row, replicate].
    """

    def __init__(
        self,
        user: UserFunction,
        process: Process,
        offered: list[str],
        purpose: tuple[object, ...],
        collect_data: Callable[[], Callable[[Batch], np.ndarray]] | None = None,
    ) -> None:
        self.user, self.function, self.generators = user, user.load(), Generators(process, purpose)
        self.wanted = user.wants([*offered, "n"])
        self.fixed = {"n": process.n} | user.defaults() | {"rng": self.generators.generator}
        if collect_data and "data" in self.wanted.values():
            self.names = tuple(process.variables)
            self.levels = [np.array(levels_of(node)) for node in process.variables.values()]
            self._columns = collect_data()

    def data(self, batch: Batch) -> np.ndarray:
        """[replicate, variable, row]: a copy, which the function may change."""
        return np.array(np.moveaxis(self._columns(batch), -1, 0), order="C")

    def each(
        self, batch: Batch, take: Callable[[int, Any], None], shared: Mapping[str, Any], **by_replicate: np.ndarray
    ) -> dict[int, float]:
        """Hand each result to `take`, and give the failures. The `by_replicate` arguments have a row for each."""
        states, failures, given = self.generators.states(batch), dict(batch.broken), self.fixed | dict(shared)
        data = self.data(batch) if "data" in self.wanted.values() else None
        for r in range(batch.count):
            if r in failures:
                continue
            if data is not None:
                given["data"] = self._mapping(data[r])
            given.update({name: rows[r] for name, rows in by_replicate.items()})
            self.generators.state[:] = states[r]
            try:
                result = self.function(**{name: given[role] for name, role in self.wanted.items()})
            except numba.core.errors.TypingError as error:
                raise self._not_compiled(error) from None
            except (Exception, SystemExit) as error:
                failures[r] = error_code(batch, error)
            else:
                take(r, result)
        return failures

    def _mapping(self, columns: np.ndarray) -> Mapping[str, np.ndarray]:
        if self.user.compiled:
            return _typed(self.names, columns)
        return {
            name: levels[column.astype(int)] if len(levels) else column
            for name, column, levels in zip(self.names, columns, self.levels, strict=True)
        }

    def _not_compiled(self, error: Exception) -> InputError:
        return InputError(f"Numba cannot compile {self.user.name}, or use what it returns:\n{error}", self.user.place)

    def compiled(self, batch: Batch, out: np.ndarray, shared: Mapping[str, Any]) -> tuple[int, dict[int, float]]:
        """For a function of (data, ...) that returns a tuple: fill out [replicate, part, target].

        Gives the tuple's length, and the failures. The loop keeps its place in `progress`, so that it can go on after
        a replicate has raised an exception.
        """
        given, failures, progress = self.fixed | dict(shared), dict(batch.broken), np.zeros(2, np.int64)
        more = tuple(given[role] for role in list(self.wanted.values())[1:])
        parts = self.names, self.data(batch), self.generators.states(batch), self.generators.state
        while progress[_REPLICATE] < batch.count:
            try:
                _loop(self.function)(*parts, more, progress, out)
            except numba.core.errors.TypingError as error:
                raise self._not_compiled(error) from None
            except Exception as error:
                failures.setdefault(int(progress[_REPLICATE]), error_code(batch, error))
                progress[_REPLICATE] += 1
        return int(progress[_LENGTH]), failures


@numba.njit
def _typed(names: Sequence[str], columns: np.ndarray) -> Mapping[str, np.ndarray]:
    return {name: columns[k] for k, name in enumerate(names)}


@cache
def _loop(function: Callable[..., Any]) -> Callable[..., None]:
    @numba.njit(nogil=True)
    def loop(
        names: Sequence[str],
        data: np.ndarray,
        states: np.ndarray,
        state: np.ndarray,
        more: tuple[object, ...],
        progress: np.ndarray,
        out: np.ndarray,
    ) -> None:
        columns = data[0].copy()
        mapping = _typed(names, columns)
        while progress[_REPLICATE] < len(data):
            r = progress[_REPLICATE]
            for k in range(columns.size):
                columns.flat[k] = data[r].flat[k]
            for k in range(len(state)):
                state[k] = states[r, k]
            result, k = function(mapping, *more), 0
            progress[_LENGTH] = len(result)
            for part in literal_unroll(result):
                out[r, min(k, 3), :] = part
                k += 1  # noqa: SIM113 (Numba unrolls only the bare loop)
            progress[_REPLICATE] += 1

    return loop
