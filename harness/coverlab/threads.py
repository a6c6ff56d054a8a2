"""Shares out among threads some work that is no run's chunk, such as a truth's samples or a head's sums."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import TypeVar

from coverlab_kernels.runtime import background

T = TypeVar("T")
_allowed = ContextVar("threads", default=1)


def allowed() -> int:
    """How many may be kept busy. It is 1 outside a run, and in any of a run's workers."""
    return _allowed.get()


@contextmanager
def allowing(threads: int) -> Iterator[None]:
    token = _allowed.set(threads)
    try:
        yield
    finally:
        _allowed.reset(token)


def shared_out(function: Callable[[slice], T], count: int, unit: int, threads: int) -> list[T]:
    """The function of each thread's share of range(count), which is so many whole units. At most so many take part."""
    units = -(-count // unit)
    if (threads := min(threads, units)) <= 1:
        return [function(slice(None))]
    ends = [unit * (units * k // threads) for k in range(threads + 1)]
    return list(map(background.result_of, [background.start(function, slice(*pair)) for pair in pairwise(ends)]))
