"""What the scheduler asks of any workers, and the workers that are threads of this process."""

import queue
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TypeAlias, TypeVar

from coverlab.engine.chunk import Chunk, Outcome, end, run_chunks
from coverlab.engine.job import Job
from coverlab.engine.parcels import pack
from coverlab_kernels.runtime import background

T = TypeVar("T")
Task: TypeAlias = Future[list[Outcome]]


class Workers(ABC):
    """They serve one run. If they are lost, an OSError says how."""

    kind: str

    def __init__(self, size: int) -> None:
        self.name, self.size = uuid.uuid4().hex, size

    def count(self) -> int:
        """How many tasks can run at once."""
        return self.size

    @property
    def local_threads(self) -> int:
        """How many threads the run may keep busy in this process."""
        return self.size if self.kind == "threads" else 1

    @abstractmethod
    def submit(self, function: Callable[..., T], *args: object) -> Future[T]: ...

    def expect(self, jobs: Sequence[Job]) -> None:
        """They are told of the jobs before any chunk is cut."""
        for job in jobs:
            job.threads = self.local_threads

    def start(self, chunks: list[Chunk]) -> Task | None:
        """None leaves the chunks to the caller."""
        return self.submit(run_chunks, self.name, chunks)

    def wake(self, function: Callable[[], None]) -> None:
        """Have each start now, and import this function's module."""
        for _ in range(self.size):
            self.submit(function)

    def outcomes(self, task: Future[T]) -> T:
        return background.result_of(task)

    def close(self, finished: bool) -> None:
        """Give up any tasks that are left, without waiting for them."""
        end(self.name)


class Alone(Workers):
    """Plain Python gains nothing from a thread, and Ctrl-C and debuggers reach only the caller's."""

    kind = "threads"

    def submit(self, function: Callable[..., T], *args: object) -> Future[T]:
        future = Future[T]()
        future.set_result(function(*args))
        return future

    def start(self, chunks: list[Chunk]) -> None:
        return None


class Threads(Workers):
    kind = "threads"

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._queue = queue.SimpleQueue[Callable[[], None] | None]()
        self._threads: list[Future[None]] = []

    def submit(self, function: Callable[..., T], *args: object) -> Future[T]:
        future = Future[T]()
        self._queue.put(partial(background.fulfil, future, function, *args))
        if len(self._threads) < self.size:
            self._threads.append(background.start(self._serve))
        return future

    def _serve(self) -> None:
        while work := self._queue.get():
            work()

    def close(self, finished: bool) -> None:
        super().close(finished)
        for _ in range(self.size):
            self._queue.put(None)


class Remote(Workers):
    """Workers in other processes, which get plans as parcels."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._job = ""
        self._parcels: list[object] = []

    def deliver(self, parcels: list[memoryview]) -> list[object]:
        """What stands for each of a job's parcels in a task."""
        return [bytes(parcel) for parcel in parcels]

    def start(self, chunks: list[Chunk]) -> Task:
        parcels = {}
        for chunk in chunks:
            if chunk.job != self._job:
                assert chunk.plan
                self._job, self._parcels = chunk.job, self.deliver(pack(chunk.plan))
            parcels[chunk.job] = self._parcels
        return self.submit(run_chunks, self.name, [replace(chunk, plan=None) for chunk in chunks], parcels)

    def close(self, finished: bool) -> None:
        super().close(finished)
        self._job, self._parcels = "", []
