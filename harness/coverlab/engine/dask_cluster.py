"""Workers on a Dask cluster."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from typing import Any, cast

import dask.config
import distributed
import numpy as np
from distributed.deploy import Cluster

from coverlab.engine.chunk import Chunk, end
from coverlab.engine.parcels import LARGE_BYTES
from coverlab.engine.pools import Remote, T, Task
from coverlab.errors import InputError
from coverlab_kernels.runtime import background

_PATIENCE_SECONDS = 60.0
"""For a scheduler that does not answer, and for a worker when the last has gone."""
_ASK_SECONDS = 2.0
_CLOSE_SECONDS = 0.5


class Dask(Remote):
    kind = "dask"

    def __init__(self, given: object) -> None:
        """`given` is a client, a cluster, or a scheduler's address."""
        super().__init__(0)
        self._client = _connect(given)
        self._borrowed = self._client is given
        self._sent: dict[tuple[int, int], tuple[memoryview, distributed.Future]] = {}
        self._flying: set[Future[Any]] = set()
        self._last_worker: float | None = None
        self._told = False

    def count(self) -> int:
        """This also makes sure that the cluster is still there."""
        answer, deadline = background.start(self._client.nthreads), time.monotonic() + _PATIENCE_SECONDS
        with self._explained():
            while not wait([answer], background.POLL_SECONDS).done:
                if time.monotonic() > deadline:
                    raise ConnectionError
            self.size = sum(answer.result().values())
        if self.size:
            self._last_worker, self._told = time.monotonic(), False
        return max(1, self.size)

    def deliver(self, parcels: list[memoryview]) -> list[object]:
        """A large parcel is a task of its own: unlike scattered data, that outlives the workers that hold it.

        Scenarios that follow one another share it, as they do a table of covariates.
        """
        earlier, self._sent = self._sent, {}
        delivered: list[object] = []
        for parcel in parcels:
            if parcel.nbytes < LARGE_BYTES:
                delivered.append(bytes(parcel))
                continue
            key = np.frombuffer(parcel, np.uint8).ctypes.data, parcel.nbytes
            if key not in earlier:
                with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
                    earlier[key] = parcel, self._client.submit(bytes, bytes(parcel), pure=False)
            self._sent[key] = earlier[key]
            delivered.append(earlier[key][1])
        return delivered

    def start(self, chunks: list[Chunk]) -> Task:
        with self._explained():
            task = super().start(chunks)
        self._flying.add(task)
        return task

    def submit(self, function: Callable[..., T], *args: object) -> Future[T]:
        return cast(Future[T], self._client.submit(function, *args, pure=False))  # Dask's has the same methods

    def outcomes(self, task: Future[T]) -> T:
        # On another thread, because Dask waits for ever on a scheduler that has gone silent.
        answer = background.start(task.result)
        asked = time.monotonic()
        while not wait([answer], background.POLL_SECONDS).done:
            if time.monotonic() > asked + _ASK_SECONDS:
                self._check_workers()
                asked = time.monotonic()
        self._flying.remove(task)
        with self._explained():
            return answer.result()

    def _check_workers(self) -> None:
        """A batch queue may take hours to give workers. But if all have died, and nothing replaces them, stop."""
        self.count()
        if self.size:
            return
        if not self._told:
            logging.getLogger("coverlab").warning("Waiting for a worker to join the Dask cluster")
            self._told = True
        deserted = time.monotonic() - self._last_worker if self._last_worker else 0
        if self._client.cluster is None and deserted > _PATIENCE_SECONDS:
            raise ConnectionError("the Dask cluster has lost all its workers")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker as error:
            raise ChildProcessError(
                "every Dask worker that took one piece of the work died. "
                "Your Python code may have crashed or ended them, or their memory may have run out"
            ) from error
        except ImportError as error:
            raise InputError(f"a Dask worker cannot load coverlab: {error}") from error
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self._client.status != "running":
                raise ConnectionError("the Dask scheduler was lost, or it cancelled the work") from error
            raise

    def close(self, finished: bool) -> None:
        super().close(finished)
        wait([background.start(self._leave)], _CLOSE_SECONDS)

    def _leave(self) -> None:
        try:
            self._client.cancel([*self._flying, *(future for _, future in self._sent.values())])
            self._client.run(end, self.name, on_error="ignore")
        finally:
            if not self._borrowed:
                self._client.close()


def _connect(given: object) -> distributed.Client:
    if not isinstance(given, str | Cluster | distributed.Client):
        raise InputError(
            f"'client' takes a Dask client, a cluster or a scheduler's address, not {type(given).__name__}"
        )
    if not isinstance(given, str) and given.asynchronous:
        raise InputError("'client' cannot be asynchronous; give its scheduler's address")
    if isinstance(given, distributed.Client):
        if given.status != "running":
            raise InputError("the Dask client is closed, or has lost its scheduler")
        return given
    try:
        return distributed.Client(given, timeout=10, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        address = given if isinstance(given, str) else given.scheduler_address
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
