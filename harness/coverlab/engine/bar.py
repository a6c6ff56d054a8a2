"""Progress and time left, on standard error."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from coverlab.engine.job import Job
from coverlab_kernels.runtime.compile_queue import QUEUE

_QUIET_SECONDS = 10


class Bar:
    """Work is counted in each plan's own rough time. Without a terminal, a line is written now and then."""

    def __init__(self, name: str, visible: bool) -> None:
        self.name, self.visible, self.done, self.due = name, visible, 0.0, _QUIET_SECONDS / 5
        self.live: Any = None
        self._shown = ExitStack()
        self.left: dict[str, float] = {}
        self.total = self.foreseen = 0.0
        self.first: tuple[float, float] | None = None
        """The time and the work done at the first chunk, which includes compiling and so says nothing of the pace."""

    def __enter__(self) -> Self:
        if self.visible and sys.stderr.isatty():
            from rich import progress as ui
            from rich.console import Console

            columns = ui.TextColumn("{task.description}", markup=False), ui.BarColumn(), ui.TaskProgressColumn()
            clocks = ui.TimeElapsedColumn(), "time left", ui.TimeRemainingColumn()
            self.live = ui.Progress(
                *columns, *clocks, console=Console(stderr=True), transient=True, refresh_per_second=4
            )
            self.task = self.live.add_task(self.name, total=self.total)
            self._shown.enter_context(self.live)
            self._shown.enter_context(QUEUE.watched_by(self._show_compiling))
        return self

    def _show_compiling(self, done: int, left: int) -> None:
        self.live.update(self.task, description=_compiling(done, left) or self.name)

    def expect(self, jobs: Sequence[Job]) -> None:
        """Another round of work. A job of the last round may have had less to do than it seemed."""
        if self.visible:
            self.left = {job.name: (job.stop - job.start) * job.plan.nanoseconds for job in jobs}
            self.total = self.done + self.foreseen + sum(self.left.values())

    def foresee(self, work: float) -> None:
        """Work that comes after all the jobs."""
        self.foreseen, self.total = work, self.total + work

    def advance(self, job: Job, replicates: int) -> None:
        if job.name not in self.left:
            return
        work = replicates * job.plan.nanoseconds
        self.done, self.left[job.name] = self.done + work, self.left[job.name] - work
        if job.finished:
            self.total -= self.left.pop(job.name)
        self._show(is_last=not (self.left or self.foreseen))

    def advance_foreseen(self, work: float, is_last: bool) -> None:
        self.done += work
        if self.visible:
            self._show(is_last)

    def _show(self, is_last: bool) -> None:
        self.first = self.first or (time.monotonic(), self.done)
        if self.live:
            self.live.update(self.task, completed=self.done, total=self.total)
        elif (elapsed := time.monotonic() - self.first[0]) > self.due or is_last:
            left = max(0, elapsed * (self.total - self.done) / max(1, self.done - self.first[1]))
            print(f"{self.name}: {self.done / self.total:.0%}, {duration(left)} left", file=sys.stderr, flush=True)
            self.due = elapsed + _QUIET_SECONDS

    def __exit__(self, *error: object) -> None:
        self._shown.close()


@contextmanager
def showing_compiling(visible: bool) -> Iterator[None]:
    """On a terminal, a line that is there only while kernels are compiled. A `Bar` takes it over."""
    line = ""

    def show(done: int, left: int) -> None:
        nonlocal line
        last, line = line, _compiling(done, left)
        if line != last:
            print(f"\r{' ' * len(last)}\r{line}", end="", file=sys.stderr, flush=True)

    with ExitStack() as stack:
        if visible and sys.stderr.isatty():
            stack.callback(show, 0, 0)
            stack.enter_context(QUEUE.watched_by(show))
        yield


def _compiling(done: int, left: int) -> str:
    return f"Compiling, once only: {done} of {done + left}" if left else ""


def duration(seconds: float) -> str:
    unit, size = next(((u, s) for u, s in (("days", 86400), ("h", 3600), ("min", 60)) if seconds >= 2 * s), ("s", 1))
    return f"{seconds / size:,.{int(seconds < 10 * size)}f} {unit}"
