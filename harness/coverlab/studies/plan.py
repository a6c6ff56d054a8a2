"""A plan is one scenario, checked and ready to run. The engine knows a study only through it."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypedDict, TypeVar

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.evaluation import Evaluation
from coverlab.data.process import Process
from coverlab.data.sample import Sample
from coverlab.data.user_function import UserFunction
from coverlab.data.user_inputs import values_of
from coverlab.digests import digest
from coverlab.expressions.graph import ONE, Node
from coverlab.measures.definition import Measure
from coverlab.studies.medians import Medians
from coverlab.truth import LIMITS_BY_SAMPLING
from coverlab_kernels.runtime.step import BackEnd
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import intervals, status, tally

Finish = Callable[[Batch, np.ndarray], None]
"""Python's work on a batch's records [field, cell, replicate], after the tape."""
Memory = MutableMapping[Hashable, Any]
"""What has been worked out for one scenario and may serve others."""
T = TypeVar("T")
EVERY = slice(None)
SUBSET_COLUMN = "(subset)"
STATUS_SUMS = tuple(f"status {name}" for name in status.NAMES)


class Cell(NamedTuple):
    method: str
    target: str
    level: float


class Row(NamedTuple):
    """Of a summary."""

    method: str
    target: str
    level: float
    measure: str
    value: float
    mcse: float
    used: float
    """How many replicates are behind the value."""

    @property
    def cell(self) -> Cell:
        return Cell(self.method, self.target, self.level)


class Method(Protocol):
    """What the engine and the store need to know of a method, in any kind of study."""

    @property
    def identity(self) -> str:
        """By which a result folder knows it, under any name and any spelling."""

    @property
    def written(self) -> object:
        """As the experiment gives it, as JSON."""

    @property
    def settled(self) -> Mapping[str, object]:
        """What it leaves to the defaults, as JSON."""

    @property
    def user(self) -> UserFunction | None: ...


class Frozen(TypedDict, total=False):
    """What a plan computed that must not move when a run is extended. A result folder keeps it as JSON."""

    truths: Mapping[str, Sequence[float]]
    """Each computed truth with its error, by target."""
    parameters: Mapping[str, Sequence[float]]
    """Likewise for all of the model's parameters, where there are joint regions."""
    order: Sequence[str]
    """The targets for which the user's methods return their values."""
    projections: Mapping[str, Any]
    """The fields of the candidates' `Projections`."""
    records_only: bool
    """Never stored: a replay or a search says by it that no large-sample theory will be wanted."""


class Scoring(NamedTuple):
    """Digests of all that a cell's sums depend on."""

    alone: str
    paired: str = ""
    """What it is compared with, if anything."""


class Standard(NamedTuple):
    """What a target is scored against."""

    truth: float
    is_supplied: bool
    hypothesis: float
    sample_truth: str = ""
    """What stands for its truth, if that differs in each replicate."""


@dataclass(frozen=True)
class Published:
    """Records as the store writes them: the first cells of a plan, with a replicate a column."""

    values: Sequence[np.ndarray | None]
    """estimate, se, lower and upper, each [cell, replicate] or missing."""
    targets: tuple[Sequence[str], np.ndarray] | None = None
    """Labels and their positions [cell, replicate], where the target differs between replicates."""
    truths: np.ndarray | None = None
    """[cell, replicate], where a truth does."""


class Plan(ABC):
    """Records are [field, cell, replicate]; field 4 is the status. Each method owns some consecutive cells."""

    process: Process
    methods: Mapping[str, Method]
    fields: int
    frozen: Frozen
    steps: Mapping[str, Node] = MappingProxyType({})
    """The columns and numbers of the analyst's steps, by the names that `data` gives them."""
    unrolls = False
    """Whether the run is long enough to compile kernels for its sizes."""
    is_narrow = False
    """Whether its tiles have few lanes, although more would fit."""
    fuses = True
    """As for a `Sample`. It changes only the time."""
    BY_CELL: ClassVar[tuple[str, ...]] = ("cells", "nanoseconds", "doubles")
    """Its cached properties that depend on which methods it has."""
    can_be_repeated: ClassVar[bool] = True
    """Whether it knows its scenario only by its streams and by the entries that the experiment mentions."""
    published_fields: tuple[int, ...] = tuple(range(len(intervals.FIELDS)))
    """The fields that a stored record's columns show."""

    @abstractmethod
    def cells_of(self, label: str) -> list[Cell]: ...

    @cached_property
    def cells(self) -> list[Cell]:
        return [cell for label in self.methods for cell in self.cells_of(label)]

    @property
    def target_names(self) -> Sequence[str]:
        """Those that a summary may have."""
        return [cell.target for cell in self.cells]

    def spans(self) -> dict[str, slice]:
        ends = np.cumsum([len(self.cells_of(label)) for label in self.methods]).tolist()
        return {label: slice(start, stop) for label, start, stop in zip(self.methods, [0, *ends], ends, strict=False)}

    def only(self, labels: Iterable[str]) -> Self:
        """For these methods, and any that they are compared with."""
        wanted = {*labels, *self.references}
        return self.with_methods({label: method for label, method in self.methods.items() if label in wanted})

    def with_methods(self, methods: Mapping[str, Method]) -> Self:
        """Some of its own. What was worked out from them all is forgotten."""
        if len(methods) == len(self.methods):
            return self
        part = copy.copy(self)
        part.methods = methods
        for name in self.BY_CELL:
            vars(part).pop(name, None)
        return part

    def repeated(self, key: tuple[object, ...]) -> Self:
        """For a scenario that has the same design, and other random streams."""
        for name in self.BY_CELL:
            getattr(self, name)  # so that it is worked out once for them all
        repeat = object.__new__(type(self))
        vars(repeat).update(vars(self), process=replace(self.process, key=key))
        return repeat

    def repeats(self, other: "Plan") -> bool:
        """Whether they differ at most in their streams."""
        return self.methods is other.methods

    @property
    def references(self) -> tuple[str, ...]:
        return ()

    @property
    def design(self) -> Hashable:
        """What its data and model resolve to. Plans that differ only in spelling have equal designs."""
        return self.process.n, tuple(self.process.variables.items()), self.process.clusters

    def identities(self) -> dict[str, str]:
        """Each method's, by label. The same method under a second name has another."""
        identities, seen = {}, Counter[str]()
        for label, method in self.methods.items():
            earlier = seen[method.identity]
            identities[label] = f"{method.identity}+{earlier}" if earlier else method.identity
            seen[method.identity] += 1
        return identities

    def record_keys(self, origin: str) -> list[str]:
        """[cell]: digests of all that its records depend on, where `origin` stands for the seed, data and model."""
        identities = self.identities()
        return [
            digest(origin, identities[label], cell.target, cell.level, circumstance)
            for label in self.methods
            for cell, circumstance in zip(self.cells_of(label), self.circumstances(label), strict=True)
        ]

    def circumstances(self, label: str) -> list[object]:
        """For each of a method's cells, as JSON: what else in the experiment its records depend on."""
        return [None for _ in self.cells_of(label)]

    def scorings(self, record_keys: Sequence[str]) -> list[Scoring]:
        return [Scoring(key) for key in record_keys]

    def standards(self) -> dict[str, Standard]:
        """By target."""
        return {}

    def is_published(self, label: str) -> bool:
        return True

    @property
    def published_cells(self) -> tuple[int, ...]:
        return tuple(k for k, cell in enumerate(self.cells) if self.is_published(cell.method))

    @property
    def user_functions(self) -> list[UserFunction]:
        functions = [self.process.generator, *(method.user for method in self.methods.values())]
        return [function for function in functions if function]

    @property
    @abstractmethod
    def nanoseconds(self) -> float:
        """A rough time for a replicate, from which chunks are sized."""

    @property
    def is_plain(self) -> bool:
        """Whether all its estimators are."""
        return True

    @property
    def doubles(self) -> int:
        """Roughly how many numbers a replicate holds at once."""
        return self.process.n * (len(self.process.variables) + 4)

    @abstractmethod
    def attach(self, sample: Sample, records: Tile) -> list[Finish]:
        """Add the steps that fill records [field, cell, tile]."""

    def data(self, replicate: int) -> dict[str, np.ndarray]:
        """One replicate's variables; which rows the analyst has, if not all; and the steps, NaN in the other rows."""
        sample, observed = Sample(self.process, Tape(1), fuses=self.fuses), self.process.observed
        evaluation = Evaluation.of(sample.frame)
        variables = sample.columns(list(self.process.variables.values()))
        subset, steps = sample.columns([observed]), [values_of(evaluation, node) for node in self.steps.values()]
        sample.play(sample.finish(), Batch(replicate, 1))
        columns = dict(zip(self.process.variables, np.array(variables)[..., 0], strict=True))
        is_observed = np.asarray(subset)[0, :, 0] != 0
        if observed is not ONE:
            columns[SUBSET_COLUMN] = is_observed.astype(int)
        for name, values in zip(self.steps, steps, strict=True):
            columns[name] = np.where(is_observed, np.asarray(values)[:, 0], np.nan)
        return columns

    def estimates(self, records: np.ndarray) -> np.ndarray:
        """[cell, replicate], as they are scored."""
        return records[intervals.ESTIMATE]

    def estimator_of(self, label: str) -> Hashable:
        """Methods for which it is equal are expected to have the same estimates. Only speed rests on that."""
        return label

    @abstractmethod
    def tally(self, records: np.ndarray, centres: np.ndarray, head: int) -> np.ndarray:
        """Sums [span, cell, k], for each `tally.SPAN` of replicates. The centres are means of `head` replicates."""

    def tally_on(self, back_end: BackEnd, records: np.ndarray, centres: np.ndarray, head: int) -> np.ndarray | None:
        """`tally` of whole spans that only the back end's kernels can read. None if NumPy must work on them too."""
        return None

    @property
    def kind_of_sums(self) -> Hashable:
        """Plans for which it is equal can be `joined`. For a small scenario, Python takes longer than the sums do."""
        return id(self)

    def joined(self, plans: Sequence[Self]) -> Self:
        """One that has all the cells of these, of which it is the first. It serves only to take their sums."""
        assert len(plans) == 1
        return self

    @property
    def ranked_series(self) -> int:
        """How many series `ranked` gives."""
        return 0

    def ranked(self, records: np.ndarray, centres: np.ndarray, cells: slice = EVERY) -> np.ndarray:
        """[series, replicate]: the values whose medians these cells need."""
        return np.empty((0, records.shape[2]))

    def median_sums(self, medians: Medians, cells: slice = EVERY) -> np.ndarray:
        """[cell, k], to be added to the head's sums, from all the head's `ranked` values, if it has any."""
        raise NotImplementedError

    def medians_among(self, sums: np.ndarray) -> np.ndarray:
        """The part of sums [cell, k] that came from `median_sums`."""
        return np.zeros_like(sums)

    @property
    @abstractmethod
    def sum_names(self) -> tuple[str, ...]:
        """[sum]. A result folder keeps its sums under these, so a name must never change its meaning."""

    @property
    def optional_sums(self) -> set[str]:
        """Those that may be taken as 0 where an earlier release did not keep them. Any other is computed afresh."""
        return set(STATUS_SUMS)

    @abstractmethod
    def summary(self, sums: np.ndarray, centres: np.ndarray, count: int) -> list[Row]: ...

    def summaries(self, plans: Sequence[Self], sums: np.ndarray, centres: np.ndarray, count: int) -> list[list[Row]]:
        """Each one's, from the sums of plans that could be `joined`."""
        assert len(plans) == 1
        return [self.summary(sums, centres, count)]

    @abstractmethod
    def measures(self) -> Sequence[Measure[Any]]:
        """Those that its summary always has from replicates, besides `failed`."""

    def targets_of(self, label: str, measure: Measure[Any]) -> Sequence[str]:
        """Those of a method's rows for this measure, if they are not its cells'."""
        return ()

    def published(self, records: np.ndarray) -> Published:
        return Published(list(records[: intervals.STATUS]))

    def p_values(self, records: np.ndarray, cells: Sequence[int]) -> np.ndarray | None:
        """[cell, replicate], from the records of the cells at those positions; None if there is no p-value."""
        return None

    def restore(self, published: Published, records: np.ndarray) -> None:
        """Put back in records what `published` took from them."""
        records[: intervals.STATUS] = published.values

    def facts(self) -> dict[str, Any]:
        """What tables and reports say about the design, as JSON."""
        return {}


def apart(memory: Memory, name: Hashable) -> Memory:
    """One that has all that this has, and keeps what is added under that name. Counts are still made together."""
    memory.setdefault(LIMITS_BY_SAMPLING, itertools.count())
    return ChainMap(memory.setdefault(("apart", name), {}), memory)


def remembered(memory: Memory, key: Hashable, compute: Callable[[], T]) -> T:
    if key not in memory:
        memory[key] = compute()
    return memory[key]


def estimate_sums(estimates: np.ndarray) -> np.ndarray:
    """[span, 2, cell]: the total and the count of the estimates [cell, replicate] that are not missing."""
    cells, count = estimates.shape
    whole = count - count % tally.SPAN
    blocks = estimates[:, :whole].reshape(cells, -1, tally.SPAN), estimates[:, None, whole:]
    return np.concatenate([_totals_and_counts(block) for block in blocks if block.size])


@np.errstate(all="ignore")
def _totals_and_counts(spans: np.ndarray) -> np.ndarray:
    """[span, 2, cell] of [cell, span, replicate]."""
    totals = spans.sum(2)
    counts = np.full_like(totals, spans.shape[2])
    if (incomplete := np.isnan(totals)).any():
        totals[incomplete] = np.nansum(spans[incomplete], 1)
        counts[incomplete] -= np.isnan(spans[incomplete]).sum(1)
    return np.array([totals, counts]).transpose(2, 0, 1)


def mean_estimates(sums: np.ndarray) -> np.ndarray:
    """Spans are added in order, so the bits are the same whether records were held or passed through. 0 for none."""
    with np.errstate(all="ignore"):
        totals, counts = np.cumsum(sums, axis=0)[-1]
        return totals / np.maximum(counts, 1)
