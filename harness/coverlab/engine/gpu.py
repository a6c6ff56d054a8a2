"""A run on a GPU: what is refused, how long the chunks are, and the threads that feed the card."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import pairwise

from coverlab.engine import workers
from coverlab.engine.chunk import Chunk
from coverlab.engine.gpu_simulator import GpuSimulator, collected_bytes, compile_for
from coverlab.engine.job import Job
from coverlab.engine.pools import Task, Threads
from coverlab.engine.simulator import power_of_two, width
from coverlab.errors import InputError
from coverlab.studies.plan import Plan
from coverlab_kernels.gpu.card import Card
from coverlab_kernels.gpu.driver import CardError
from coverlab_kernels.runtime import background
from coverlab_kernels.runtime.tape import WIDTH
from coverlab_kernels.statistics.tally import HEAD, SPAN

_THREADS = 4
"""While one waits for the card, the others do their chunks' work on the processor."""
_RECORD_BYTES, _KEPT_BYTES = 2**28, 2**26  # in a chunk, and in one that is written
_NANOSECONDS = 5e8  # for a chunk, if a multiprocessor is as quick as a core
_LEAST_TURNS = 32  # in a chunk, for each multiprocessor
_INSTEAD = "Leave out the device to run on the processor"


class Gpu:
    def __init__(self) -> None:
        try:
            self.card = Card()
        except CardError as error:
            raise InputError(f"the device cuda cannot be used: {error}. {_INSTEAD}") from None
        self.budget = self.card.free_bytes // (3 * _THREADS)
        """Bytes on the card for a thread's records, and as many again for its warps."""

    def refuse_code(self, plans: Sequence[Plan]) -> None:
        for user in (user for plan in plans for user in plan.user_functions):
            raise InputError(f"'{user.name}' is Python, which cannot run on a GPU. {_INSTEAD}", user.place)

    def require(self, plans: Sequence[Plan]) -> None:
        self.refuse_code(plans)
        for plan in plans:
            if width(plan) < WIDTH:
                raise InputError(f"with n = {plan.process.n:,}, a replicate is too large for a GPU. {_INSTEAD}")
            if SPAN * _record_bytes(plan) > self.budget:
                problem = f"the {self.card.name} has too little memory free for {len(plan.cells):,} results a replicate"
                raise InputError(f"{problem}. {_INSTEAD}")

    def size(self, plan: Plan) -> int:
        """The longest chunk. It is compiled in, so it does not depend on how many replicates are wanted."""
        in_time = self.card.multiprocessors * max(_NANOSECONDS / plan.nanoseconds, _LEAST_TURNS * WIDTH)
        in_memory = min(_RECORD_BYTES, self.budget) / (_record_bytes(plan) + collected_bytes(plan))
        return max(SPAN, power_of_two(min(in_time, in_memory)))

    def hire(self, threads: int, keep: int, plans: Sequence[Plan]) -> AbstractContextManager[workers.Workers]:
        return workers.closing(_Feeders(self, threads, keep))


def _record_bytes(plan: Plan) -> int:
    return 8 * plan.fields * len(plan.cells)


class _Feeders(Threads):
    kind = "cuda"

    def __init__(self, gpu: Gpu, threads: int, keep: int) -> None:
        super().__init__(min(threads, _THREADS))
        self._gpu, self._all_threads, self._keeps_many = gpu, threads, keep > HEAD
        self._next_plans: dict[str, Plan] = {}

    @property
    def local_threads(self) -> int:
        return self._all_threads

    def expect(self, jobs: Sequence[Job]) -> None:
        super().expect(jobs)
        for job in jobs:
            job.size = job.longest = self._gpu.size(job.plan)
            if self._keeps_many:
                job.size = min(job.size, max(SPAN, power_of_two(_KEPT_BYTES / _record_bytes(job.plan))))
        self._next_plans = {job.name: one.plan for job, one in pairwise(jobs) if not one.plan.repeats(job.plan)}

    def start(self, chunks: list[Chunk]) -> Task | None:
        return super().start([replace(chunk, simulator=self._simulator_for(chunk.job)) for chunk in chunks])

    def _simulator_for(self, job: str) -> Callable[[Plan, int], GpuSimulator]:
        def make(plan: Plan, size: int) -> GpuSimulator:
            simulator = GpuSimulator(self._gpu.card, plan, size, self._gpu.budget)
            if following := self._next_plans.pop(job, None):  # if that fails, its own job will meet the error
                background.start(compile_for, self._gpu.card, following, self._gpu.size(following))
            return simulator

        return make
