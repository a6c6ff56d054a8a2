"""What the user's function gets of a replicate: `data`, and the arguments in `with` that are not constants."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.evaluation import Evaluation, fits_behind
from coverlab.data.process import Process
from coverlab.data.sample import Sample
from coverlab.data.scope import OF_CLUSTERS
from coverlab.data.user_calls import Caller, Packed, typed_dict
from coverlab.expressions.graph import ONE, Node
from coverlab.expressions.resolve import levels_of
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import status


class Slot(NamedTuple):
    """A variable or an argument, without its values."""

    name: str
    per_row: bool = True
    levels: tuple[str, ...] = ()
    is_the_cluster: bool = False

    def shown(self, column: np.ndarray) -> np.ndarray:
        """As plain Python gets it. Compiled code gets the numbers."""
        if self.levels:
            return np.array(self.levels)[column.astype(int)]
        return column.astype(int) if self.is_the_cluster else column


@dataclass(frozen=True)
class Slots:
    variables: tuple[Slot, ...]
    arguments: tuple[Slot, ...] = ()

    def filled(
        self, caller: Caller, columns: np.ndarray | None, values: Sequence[np.ndarray], rows: np.ndarray | slice
    ) -> dict[str, object]:
        """For one call. `columns` [variable, row] are the function's to change. Of the values, it gets those rows."""
        given: dict[str, object] = {}
        if columns is not None and caller.user.compiled:
            given["data"] = typed_dict(self.names, columns)
        elif columns is not None:
            given["data"] = {slot.name: slot.shown(one) for slot, one in zip(self.variables, columns, strict=True)}
        for slot, value in zip(self.arguments, values, strict=True):
            given[slot.name] = np.array(value[rows]) if slot.per_row else float(value[0])
        return given

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(slot.name for slot in self.variables)


@dataclass(frozen=True)
class Inputs:
    slots: Slots
    subset: Node
    variables: tuple[Node, ...]
    arguments: tuple[Node, ...]

    @staticmethod
    def of(process: Process, subset: Node = ONE, arguments: Mapping[str, Node] | None = None) -> "Inputs":
        """All the variables, and `cluster` unless one of them has that name."""
        variables, arguments = list(process.variables.values()), arguments or {}
        of_variables = [Slot(name, levels=levels_of(node)) for name, node in process.variables.items()]
        if process.clusters and "cluster" not in process.variables:
            variables.append(OF_CLUSTERS["cluster"](process.clusters))
            of_variables.append(Slot("cluster", is_the_cluster=True))
        of_arguments = tuple(Slot(name, node.per_row) for name, node in arguments.items())
        return Inputs(Slots(tuple(of_variables), of_arguments), subset, tuple(variables), tuple(arguments.values()))

    def status_of_steps(self, evaluation: Evaluation) -> Tile:
        """[1]: the first failure among the fits behind the subset and the arguments."""
        return evaluation.first_failure([self.subset, *self.arguments])


def values_of(evaluation: Evaluation, node: Node) -> Tile:
    """A column [n], or a number [1]."""
    return evaluation.columns([node])[0] if node.per_row else evaluation.numbers([node])


class Collected:
    """Keeps a function's inputs as the tape plays, for calls after it."""

    def __init__(self, sample: Sample, inputs: Inputs, caller: Caller) -> None:
        evaluation = Evaluation.of(sample.frame)

        def collect(node: Node) -> Callable[[Batch], np.ndarray]:
            return sample.collect(values_of(evaluation, node)[None])

        self._slots, self._caller, self._n = inputs.slots, caller, sample.n
        self._variables = sample.collect(sample.columns(inputs.variables)) if caller.takes("data") else None
        self._subset = None if inputs.subset is ONE else sample.collect(evaluation.columns([inputs.subset]))
        self._arguments = list(map(collect, inputs.arguments))
        has_fits = fits_behind([inputs.subset, *inputs.arguments])
        self._status = sample.collect(inputs.status_of_steps(evaluation)[None]) if has_fits else None

    def statuses(self, batch: Batch) -> np.ndarray:
        """[replicate]: that of the steps, or NOT_ESTIMABLE where the subset has no row."""
        statuses = np.array(self._status(batch)[0, 0]) if self._status else np.full(batch.count, status.OK)
        if self._subset:
            statuses[~self._subset(batch)[0].any(axis=0) & (statuses <= status.BOUNDARY)] = status.NOT_ESTIMABLE
        return statuses

    def _data(self, batch: Batch) -> np.ndarray:
        """[replicate, variable, row]: a copy, which the function may change."""
        assert self._variables
        return np.array(np.moveaxis(self._variables(batch), -1, 0), order="C")

    def by_replicate(self, batch: Batch) -> Callable[[int], dict[str, object]]:
        """For `Caller.each`."""
        data = self._data(batch) if self._variables else None
        inside = self._subset(batch)[0] if self._subset else None
        arguments = [collected(batch)[0] for collected in self._arguments]

        def of_replicate(r: int) -> dict[str, object]:
            columns, values = None if data is None else data[r], [one[:, r] for one in arguments]
            if inside is None:
                return self._slots.filled(self._caller, columns, values, slice(None))
            rows = np.flatnonzero(inside[:, r])
            return self._slots.filled(self._caller, None if columns is None else columns.take(rows, 1), values, rows)

        return of_replicate

    def packed(self, batch: Batch) -> Packed:
        """For `Caller.compiled`."""
        if self._subset is None:
            return Packed(self._slots.names, self._data(batch), np.full(batch.count, self._n))
        is_outside = self._subset(batch)[0].T == 0
        inside_first = np.argsort(is_outside, axis=1, kind="stable")
        data = np.ascontiguousarray(np.take_along_axis(self._data(batch), inside_first[:, None], axis=2))
        return Packed(self._slots.names, data, self._n - is_outside.sum(axis=1))
