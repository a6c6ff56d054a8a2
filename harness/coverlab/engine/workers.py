"""Where chunks run: threads, processes for plain Python, or a Dask cluster."""

import gc
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import loky

from coverlab.engine.pools import Alone, Threads
from coverlab.engine.pools import Workers as Workers
from coverlab.engine.processes import Processes
from coverlab.errors import InputError
from coverlab.studies.plan import Plan

_COLLECTIONS_APART = 1000  # of the middle generation, for each of the oldest

Hire = Callable[[Sequence[Plan]], AbstractContextManager[Workers]]
"""Gives the workers that suit some plans."""


def cores() -> int:
    """Those that this process may use, given its affinity and its container's quota."""
    return int(loky.cpu_count())


def may_start_processes() -> bool:
    """A daemon, such as a worker of multiprocessing.Pool, may not."""
    return not multiprocessing.current_process().daemon


def local(threads: int, in_python: bool) -> AbstractContextManager[Workers]:
    if not in_python:
        return closing(Threads(threads))
    if threads == 1 or not may_start_processes():
        return closing(Alone(1))
    return closing(Processes(threads))


def cluster(client: object) -> AbstractContextManager[Workers]:
    """`client` is a Dask client, a cluster, or a scheduler's address."""
    try:
        from coverlab.engine.dask_cluster import Dask
    except ImportError:
        raise InputError("a cluster needs Dask: install coverlab with its 'dask' extra") from None
    return closing(Dask(client))


@contextmanager
def closing(workers: Workers) -> Iterator[Workers]:
    finished = False
    try:
        yield workers
        finished = True
    finally:
        workers.close(finished)


@contextmanager
def few_collections() -> Iterator[None]:
    """Python looks through all its objects for garbage whenever they have grown by a quarter.

    A large grid makes millions that last, and that would be a fifth of its time.
    """
    young, middle, old = gc.get_threshold()
    if old >= _COLLECTIONS_APART:
        yield
        return
    gc.set_threshold(young, middle, _COLLECTIONS_APART)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
