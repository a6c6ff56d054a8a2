"""The threads that compile. They start when there is work, and end when there is none.

Even one kernel is compiled on another thread, because LLVM would keep Ctrl-C waiting. What was asked for goes on after
Ctrl-C, for the next call to use, until the process ends.
"""

import atexit
import gc
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager

from numba.core import event

from coverlab_kernels.runtime.background import fulfil, result_of, start

THREADS = 4
"""Half of the work is in Python, one thread at a time, so more would gain nothing."""
Watcher = Callable[[int, int], None]
"""Is told how many tasks this process has done, and how many a thread is still waiting for."""


class _Queue(event.Listener):
    def __init__(self) -> None:
        self._change = threading.Condition()
        self._tasks: dict[Hashable, tuple[Future[None], Callable[[], None]]] = {}
        self._begun: set[Hashable] = set()
        self._threads: set[int] = set()
        self._was_collecting = self._closed = False
        self._done = 0
        self._watchers: list[Watcher] = []

    def carry_out(self, tasks: Mapping[Hashable, Callable[[], None]]) -> None:
        """Wait until they are done. Callers that give one key share one task, while it lasts."""
        futures = [self._submit(key, task) for key, task in tasks.items()]
        for future in futures:
            self._tell(futures)
            result_of(future)
        if futures:
            self._tell(futures)

    def meanwhile(self, tasks: Iterator[tuple[Hashable, Callable[[], None]]]) -> None:
        """Do them one by one, so that they hold up little that is waited for. Whoever needs one will meet its error."""
        if not self._closed and (following := next(tasks, None)):
            self._submit(*following).add_done_callback(lambda _: self.meanwhile(tasks))

    @contextmanager
    def watched_by(self, watcher: Watcher) -> Iterator[None]:
        """Only the newest watcher is told, and by the threads that wait."""
        with self._change:
            self._watchers.append(watcher)
        try:
            yield
        finally:
            with self._change:
                self._watchers.remove(watcher)

    def _tell(self, awaited: Iterable[Future[None]]) -> None:
        with self._change:
            if self._watchers:
                self._watchers[-1](self._done, sum(not future.done() for future in awaited))

    def _submit(self, key: Hashable, task: Callable[[], None]) -> Future[None]:
        with self._change:
            future, _ = self._tasks.setdefault(key, (Future(), task))
            if len(self._threads) < min(THREADS, len(self._tasks)):
                start(self._work)
        return future

    def _work(self) -> None:
        with self._change:
            if len(self._threads) == THREADS:
                return
            if not self._threads:
                self._was_collecting = gc.isenabled()
                gc.disable()  # the compiler's many small objects would set it off again and again
            self._threads.add(threading.get_ident())
        while (key := self._next()) is not None:
            fulfil(self._tasks[key][0], self._do, key)

    def _next(self) -> Hashable | None:
        """The key of a task for this thread. If there is none, the thread must end."""
        with self._change:
            for key in self._tasks:
                if key not in self._begun:
                    self._begun.add(key)
                    return key
            self._threads.remove(threading.get_ident())
            if not self._threads and self._was_collecting:
                gc.enable()
            self._change.notify_all()
            return None

    def _do(self, key: Hashable) -> None:
        try:
            self.on_start(None)
            self._tasks[key][1]()
        finally:
            with self._change:
                del self._tasks[key]
                self._begun.remove(key)
                self._done += 1

    def on_start(self, _: event.Event | None) -> None:
        """Before each task and, once the queue is closed, each of Numba's passes."""
        if self._closed and threading.get_ident() in self._threads:
            raise SystemExit

    def on_end(self, _: event.Event) -> None:
        pass

    def close(self) -> None:
        """LLVM must not be at work as the process ends."""
        self._closed = True
        event.register("numba:run_pass", self)
        self.pause()
        self.resume()

    def pause(self) -> None:
        """Wait until no thread compiles, and let none begin. A forked child would find their locks held for ever."""
        self._change.acquire()
        self._change.wait_for(lambda: not self._threads)

    def resume(self) -> None:
        self._change.release()


QUEUE = _Queue()
atexit.register(QUEUE.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=QUEUE.pause, after_in_parent=QUEUE.resume, after_in_child=QUEUE.resume)
