"""Calls the user's function once a replicate: in a compiled loop if it is `@njit`, else from Python."""

import ctypes
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import literal_unroll
from numba.extending import overload

from coverlab.data.batch import Batch
from coverlab.data.process import Process
from coverlab.data.user_function import UserFunction
from coverlab.errors import InputError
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


class Raised(NamedTuple):
    """In place of the result of a call."""

    error: BaseException


class Packed(NamedTuple):
    """A batch's data for a compiled loop."""

    names: tuple[str, ...]
    data: np.ndarray
    """[replicate, variable, row]."""
    counts: np.ndarray
    """[replicate]: the function gets its first so many rows."""


class Caller:
    """`offered` names the arguments that the function may ask for, besides `rng` and the grid's entries.

    `purpose` keys its random stream.
    """

    def __init__(self, user: UserFunction, process: Process, offered: list[str], purpose: tuple[object, ...]) -> None:
        self.user, self.function, self.generators = user, user.load(), Generators(process, purpose)
        self.wanted = user.wants([*offered, "n"])
        self.fixed = {"n": process.n} | user.defaults() | {"rng": self.generators.generator}

    @staticmethod
    def of_a_method(user: UserFunction, process: Process) -> "Caller":
        return Caller(user, process, ["data", "rng", "level"], ("method", user.name))

    def takes(self, role: str) -> bool:
        return role in self.wanted.values()

    def _once(self, given: Mapping[str, object]) -> Any:
        try:
            return self.function(**{name: given[role] for name, role in self.wanted.items()})
        except numba.core.errors.TypingError as error:
            raise self._not_compiled(error) from None
        except (Exception, SystemExit) as error:
            return Raised(error)

    def continuing(self, state: np.ndarray, given: Mapping[str, object]) -> Any:
        """One call's result, or `Raised`. Its generator goes on from state [4], which is then brought up to date."""
        words = self.generators.state
        words[:4], words[4] = state, 0
        result = self._once({**self.fixed, **given})
        state[:] = words[:4]
        return result

    def each(
        self,
        batch: Batch,
        take: Callable[[int, Any], None],
        shared: Mapping[str, object],
        of_replicate: Callable[[int], Mapping[str, object]] = lambda r: {},
        skipped: Iterable[int] = (),
    ) -> dict[int, float]:
        """Hand each replicate's result to `take`, and give the failures."""
        states, failures, given = self.generators.states(batch), dict(batch.broken), self.fixed | dict(shared)
        for r in sorted(set(range(batch.count)).difference(failures, skipped)):
            given.update(of_replicate(r))
            self.generators.state[:] = states[r]
            if isinstance(result := self._once(given), Raised):
                failures[r] = error_code(batch, result.error)
            else:
                take(r, result)
        return failures

    def _not_compiled(self, error: Exception) -> InputError:
        return InputError(f"Numba cannot compile {self.user.name}, or use what it returns:\n{error}", self.user.place)

    def compiled(
        self, batch: Batch, packed: Packed, out: np.ndarray, shared: Mapping[str, object], skipped: Iterable[int] = ()
    ) -> tuple[int, dict[int, float]]:
        """For a function of (data, ...) that returns a tuple, or one part alone: fill out [replicate, part, target].

        Gives the number of parts, and the failures. The loop keeps its place in `progress`, so that it can go on after
        a replicate has raised an exception.
        """
        given, failures, progress = self.fixed | dict(shared), dict(batch.broken), np.zeros(2, np.int64)
        more = tuple(given[role] for role in list(self.wanted.values())[1:])
        counts = packed.counts.copy()
        counts[[*failures, *skipped]] = 0
        parts = packed.names, packed.data, counts, self.generators.states(batch), self.generators.state
        while progress[_REPLICATE] < batch.count:
            try:
                _loop(self.function)(*parts, more, progress, out)
            except numba.core.errors.TypingError as error:
                raise self._not_compiled(error) from None
            except Exception as error:
                failures[int(progress[_REPLICATE])] = error_code(batch, error)
                progress[_REPLICATE] += 1
        return int(progress[_LENGTH]), failures


@numba.njit
def typed_dict(names: Sequence[str], columns: np.ndarray) -> Mapping[str, np.ndarray]:
    return {name: columns[k] for k, name in enumerate(names)}


def _as_a_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


@overload(_as_a_tuple)
def _as_a_tuple_compiled(result):  # type: ignore[no-untyped-def]  # Numba wants the signature of the lambdas
    return (lambda result: result) if isinstance(result, numba.types.BaseTuple) else (lambda result: (result,))


@cache
def _loop(function: Callable[..., Any]) -> Callable[..., None]:
    @numba.njit(nogil=True)
    def loop(
        names: Sequence[str],
        data: np.ndarray,
        counts: np.ndarray,
        states: np.ndarray,
        state: np.ndarray,
        more: tuple[object, ...],
        progress: np.ndarray,
        out: np.ndarray,
    ) -> None:
        columns = data[0].copy()
        mapping = typed_dict(names, columns)
        while progress[_REPLICATE] < len(data):
            r = progress[_REPLICATE]
            if counts[r] == 0:
                progress[_REPLICATE] += 1
                continue
            if counts[r] != columns.shape[1]:
                columns = np.empty((len(columns), counts[r]))
                mapping = typed_dict(names, columns)
            for k in range(len(columns)):
                for i in range(counts[r]):
                    columns[k, i] = data[r, k, i]
            for k in range(len(state)):
                state[k] = states[r, k]
            result, k = _as_a_tuple(function(mapping, *more)), 0
            progress[_LENGTH] = len(result)
            for part in literal_unroll(result):
                out[r, min(k, 3), :] = part
                k += 1  # noqa: SIM113 (Numba unrolls only the bare loop)
            progress[_REPLICATE] += 1

    return loop
