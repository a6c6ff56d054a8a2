"""A plan is one scenario, checked and ready to run. The engine knows a study only through it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from coverlab.data.sample import Batch, Sample
from coverlab.experiment.process import Process
from coverlab.experiment.user_code import UserFunction
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import status

Finish = Callable[[Batch, np.ndarray], None]
"""Python's work on a batch's records [field, cell, replicate], after the tape."""


class Cell(NamedTuple):
    method: str
    target: str
    level: float


Row = tuple[Any, ...]
"""method, target, level, measure, value, mcse, used"""


@dataclass(frozen=True)
class Published:
    """Records as the store writes them: the first cells of a plan, with a replicate a column."""

    values: Sequence[np.ndarray | None]
    """estimate, se, lower and upper, each [cell, replicate] or missing."""
    targets: tuple[Sequence[str], np.ndarray] | None = None
    """Labels and their positions [cell, replicate], where the target differs between replicates."""


class Plan(ABC):
    """Records are [field, cell, replicate]; field 4 is the status. Each method owns some consecutive cells."""

    process: Process
    methods: Mapping[str, Any]
    fields: int
    frozen: Any = None
    """What it computed that must not move when a run is extended, as JSON."""

    @abstractmethod
    def cells_of(self, label: str) -> list[Cell]: ...

    @property
    def cells(self) -> list[Cell]:
        return [cell for label in self.methods for cell in self.cells_of(label)]

    def spans(self) -> dict[str, slice]:
        ends = np.cumsum([len(self.cells_of(label)) for label in self.methods]).tolist()
        return {label: slice(start, stop) for label, start, stop in zip(self.methods, [0, *ends], ends, strict=False)}

    def only(self, labels: Iterable[str]) -> Self:
        """For these methods, and any that they are compared with."""
        wanted, part = {*labels, *self.references}, copy.copy(self)
        part.methods = {label: method for label, method in self.methods.items() if label in wanted}
        return part

    @property
    def references(self) -> tuple[str, ...]:
        return ()

    def is_published(self, label: str) -> bool:
        return True

    @property
    def user_functions(self) -> list[UserFunction]:
        found = [self.process.generator, *(getattr(method, "user", None) for method in self.methods.values())]
        return [function for function in found if function]

    @property
    @abstractmethod
    def nanoseconds(self) -> float:
        """A rough time for a replicate, from which chunks are sized."""

    @property
    def doubles(self) -> int:
        """Roughly how many numbers a replicate holds at once."""
        return self.process.n * (len(self.process.variables) + 4)

    @abstractmethod
    def attach(self, sample: Sample, records: Tile) -> list[Finish]:
        """Add the steps that fill records [field, cell, tile]."""

    def data(self, replicate: int) -> dict[str, np.ndarray]:
        """One replicate's variables."""
        sample = Sample(self.process, Tape(1))
        columns = sample.columns(list(self.process.variables.values()))
        sample.play(sample.finish(), Batch(replicate, 1))
        return dict(zip(self.process.variables, np.array(columns)[..., 0], strict=True))

    def centres(self, records: np.ndarray) -> np.ndarray:
        """What each cell's sums are taken about, from the first replicates."""
        return np.zeros(records.shape[1])

    @abstractmethod
    def tally(self, records: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Sums [span, cell, k], for each `tally.SPAN` of replicates."""

    @abstractmethod
    def summary(self, sums: np.ndarray, centres: np.ndarray, count: int) -> list[Row]: ...

    @abstractmethod
    def measures(self) -> Iterable[str]: ...

    def published(self, records: np.ndarray) -> Published:
        return Published(list(records[:4]))

    def facts(self) -> dict[str, Any]:
        """What tables and reports say about the design, as JSON."""
        return {}


def failure_rows(cell: Cell, counts: np.ndarray, attempted: int) -> list[Row]:
    """`failed`, and a row for each status that occurred. counts is [status]."""
    found = [("failed", counts[int(status.BOUNDARY) + 1 :].sum())]
    found += [
        (name if code == status.BOUNDARY else f"failed_{name}", counts[code])
        for code, name in enumerate(status.NAMES)
        if code and counts[code]
    ]
    return [
        (*cell, name, (share := float(count) / attempted), (share * (1 - share) / attempted) ** 0.5, attempted)
        for name, count in found
    ]
