"""Where chunks run: threads, processes for plain Python, or a Dask cluster."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from coverlab.errors import InputError

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Workers:
    submit: Callable[..., Any]
    count: Callable[[], int]
    kind: str
    cancelled: threading.Event | None = None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def local(threads: int, in_python: bool) -> Iterator[Workers]:
    if in_python and threads > 1:
        from loky import get_reusable_executor

        processes = get_reusable_executor(threads, env=_ONE_THREAD, initializer=_serve, timeout=60)
        try:
            yield Workers(processes.submit, lambda: threads, "processes")
        except BaseException:
            processes.shutdown(kill_workers=True)
            raise
        return
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(threads)
    try:
        yield Workers(pool.submit, lambda: threads, "threads", cancelled)
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def _serve() -> None:
    """In a worker process: leave Ctrl-C to the run, and do not outlive a run that is killed."""
    import signal
    import time

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, args=(os.getppid(),), daemon=True).start()


@contextmanager
def cluster(client: Any) -> Iterator[Workers]:
    """`client` is a distributed.Client, or a scheduler's address."""
    with ExitStack() as stack:
        if isinstance(client, str):
            try:
                from distributed import Client

                client = stack.enter_context(Client(client, timeout=10, set_as_default=False))
            except ImportError:
                raise InputError("a cluster needs Dask: install coverlab with its 'dask' extra") from None
            except (OSError, ValueError) as error:
                raise InputError(f"cannot reach a Dask scheduler at {client}: {error}") from None
        yield Workers(partial(client.submit, pure=False), lambda: max(1, sum(client.nthreads().values())), "dask")
