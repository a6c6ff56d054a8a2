"""Worker processes on this machine, for Python, which threads would have to take in turn."""

import inspect
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec

from loky import BrokenProcessPool, ProcessPoolExecutor

from coverlab.engine import lifeline
from coverlab.engine.pools import Remote, T

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_IDLE_SECONDS = 60
START_SECONDS = 2.0
"""About what one takes to import coverlab and load its kernels."""


@dataclass(frozen=True)
class _Surroundings:
    """What a new worker takes from this process."""

    folder: str
    path: list[str]
    environment: dict[str, str]
    modules: dict[str, ModuleSpec | None]

    @staticmethod
    def now() -> "_Surroundings":
        # Not by getattr, which would wake a lazy module.
        specs = {name: inspect.getattr_static(module, "__spec__", None) for name, module in sys.modules.copy().items()}
        return _Surroundings(os.getcwd(), list(sys.path), dict(os.environ), specs)

    def still_hold(self) -> bool:
        """A module that has been reloaded has a new spec."""
        now = self.now()
        if (self.folder, self.path, self.environment) != (now.folder, now.path, now.environment):
            return False
        return all(now.modules.get(name) is spec for name, spec in self.modules.items())


_idle: list["Processes"] = []
"""Those of the last run. Starting processes takes a second or more, so the next run takes theirs if they would do."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # they answer only to the parent


class Processes(Remote):
    kind = "processes"

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._executor: ProcessPoolExecutor = _reused(size) or ProcessPoolExecutor(
            size, timeout=_IDLE_SECONDS, initializer=lifeline.serve, initargs=(os.getpid(),), env=_ONE_THREAD
        )
        self._surroundings = _Surroundings.now()

    def submit(self, function: Callable[..., T], *args: object) -> Future[T]:
        with _explained():
            future: Future[T] = self._executor.submit(function, *args)
        return future

    def outcomes(self, task: Future[T]) -> T:
        with _explained():
            return super().outcomes(task)

    def close(self, finished: bool) -> None:
        super().close(finished)
        # A child of multiprocessing cannot exit while children of its own are alive.
        if finished and multiprocessing.parent_process() is None:
            _idle.append(self)
        else:
            self._executor.shutdown(kill_workers=True)


def _reused(size: int) -> ProcessPoolExecutor | None:
    while _idle:
        last = _idle.pop()
        if last.size == size and last._surroundings.still_hold() and not last._executor._flags.broken:
            return last._executor
        last._executor.shutdown(kill_workers=True)
    return None


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BrokenProcessPool as error:
        raise ChildProcessError(
            "a worker process died. Your Python code may have crashed or ended it, or the memory may have run out"
        ) from error
