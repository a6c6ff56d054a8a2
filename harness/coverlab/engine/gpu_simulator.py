"""A plan on a GPU. Whatever comes back from the card has been compared, in part, with the processor's."""

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.process import Process
from coverlab.engine.simulator import Recording, Simulator
from coverlab.studies.plan import Plan
from coverlab_kernels.gpu.card import Card, Launch, Sliding, Twin
from coverlab_kernels.gpu.driver import CardError
from coverlab_kernels.gpu.layout import Layout
from coverlab_kernels.gpu.spans import BySpans
from coverlab_kernels.runtime.tape import WIDTH, Tape
from coverlab_kernels.statistics.intervals import STATUS
from coverlab_kernels.statistics.tally import SPAN

_TILE_BYTES = 8 * WIDTH
_FIRST_TILES = 2


def _sliding(recording: Recording) -> list[np.ndarray]:
    """The arrays that have a tile for each turn. A warp's tape always takes its own to be the first."""
    return [recording.sample.replicates, recording.records, *recording.sample.collected]


def collected_bytes(plan: Plan) -> int:
    """What comes back of a replicate besides its records, such as the fit from which `plug_in` takes its limits."""
    return sum(array.nbytes for array in Recording(plan, Tape(WIDTH), 1).sample.collected) // WIDTH


def compile_for(card: Card, plan: Plan, size: int) -> None:
    """So that a `GpuSimulator` need not."""
    recording = Recording(plan, Tape(WIDTH), size // WIDTH)
    card.module_for(Layout(recording.tape.steps, [(array, _TILE_BYTES) for array in _sliding(recording)], card.room))


class GpuSimulator(Simulator):
    """As a `Simulator` it plays a few tiles on the processor, which are what the card's must be."""

    def __init__(self, card: Card, plan: Plan, size: int, budget: int) -> None:
        """`size` is its longest range, in whole spans. The warps' own memory may take `budget` bytes."""
        super().__init__(plan, _FIRST_TILES * WIDTH)
        self._card, self._size = card, size
        self._wide = wide = Recording(plan, Tape(WIDTH), size // WIDTH)
        twins = [Twin(card, array) for array in _sliding(wide)]
        self._numbers, self._records, *self._collected = twins
        self._launch = Launch(card, wide.tape.steps, [Sliding(twin, _TILE_BYTES) for twin in twins], size, budget)
        self._records.fill(wide.records[: STATUS + 1], with_nan=False)
        self._records.fill(wide.records[STATUS + 1 :], with_nan=True)

    def use_streams_of(self, process: Process) -> None:
        super().use_streams_of(process)
        self._wide.sample.use_streams_of(process)
        self._launch.refresh()

    def run(self, start: int, stop: int) -> tuple[np.ndarray, list[str]]:
        self._play_on_card(start, stop)
        return self._all_records(start, stop)

    def sums(self, plan: Plan, start: int, stop: int, centres: np.ndarray, head: int) -> tuple[np.ndarray, list[str]]:
        """Whole spans are summed on the card. The last of them comes back too, with any replicates after it."""
        self._play_on_card(start, stop)
        spans, records, sums = (stop - start) // SPAN, self._wide.records, None
        if spans and not self._wide.finishes:
            sums = plan.tally_on(BySpans(self._card, self._records, spans), records[..., : spans * SPAN], centres, head)
        if sums is None:
            fetched, messages = self._all_records(start, stop)
            return plan.tally(fetched, centres, head), messages
        last = (spans - 1) * SPAN
        self._records.fetch_columns(0, _FIRST_TILES * WIDTH)
        self._records.fetch_columns(last, stop - start)
        self._check(start, stop)
        of_the_rest = plan.tally(records[..., last : stop - start], centres, head)
        self._compare(sums[-1], of_the_rest[0], f"sums of replicates {start + last:,} to {start + last + SPAN - 1:,}")
        return np.concatenate([sums, of_the_rest[1:]]), []

    def _play_on_card(self, start: int, stop: int) -> None:
        assert stop - start <= self._size
        turns = -(-(stop - start) // WIDTH)
        numbers = self._wide.sample.replicates[:turns]
        numbers[...] = np.arange(start, start + turns * WIDTH, dtype=np.uint64).reshape(turns, WIDTH)
        self._numbers.send(numbers)
        self._launch.play(turns)

    def _all_records(self, start: int, stop: int) -> tuple[np.ndarray, list[str]]:
        wide, batch = self._wide, Batch(start, stop - start, [])
        for twin in (self._records, *self._collected):
            twin.fetch_columns(0, batch.count)
        records = wide.finished(batch)
        self._check(start, stop)
        return records, batch.messages

    def _check(self, start: int, stop: int) -> None:
        """The first tiles, and the last, whose warp has met what its earlier turns left behind."""
        end_of_first = min(stop, start + _FIRST_TILES * WIDTH)
        for first, end in ((start, end_of_first), (max(end_of_first, stop - WIDTH), stop)):
            if first < end:
                found, wanted = self._wide.records[..., first - start : end - start], super().run(first, end)[0]
                self._compare(found, wanted, f"records of replicates {first:,} to {end - 1:,}")

    def _compare(self, found: np.ndarray, wanted: np.ndarray, what: str) -> None:
        if not np.array_equal(found, wanted, equal_nan=True):
            problem = f"the {self._card.name} and the processor gave different {what}"
            raise CardError(f"{problem}, so their chunk was not stored; try it without the device")
