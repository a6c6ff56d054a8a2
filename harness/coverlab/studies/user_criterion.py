"""A criterion that is the user's own function."""

from typing import Any

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.sample import Sample
from coverlab.data.user_calls import Caller
from coverlab.data.user_function import UserFunction
from coverlab.data.user_inputs import Collected, Inputs
from coverlab.errors import InputError
from coverlab.estimators.contest import Contest, has_supremum
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import intervals, selection

_OFFERED = ["loglik", "k", "n", "rng", "data", "candidates"]


class UserCriterion:
    """The function values the candidates once the sample's tape has played. A second `tape` then chooses among them.

    It has `choice` and the contest's `quantities` for the steps that are added to it, as the first tape does.
    """

    def __init__(self, user: UserFunction, sample: Sample, contest: Contest, cell: int) -> None:
        self._user, self._sample, self._cell = user, sample, cell
        self._labels, self._k = tuple(contest.candidates.labels), contest.candidates.k.astype(float)
        self._caller = Caller(user, sample.process, _OFFERED, ("criterion", user.name))
        self._collected = Collected(sample, Inputs.of(sample.process), self._caller)
        self._kept: dict[str, np.ndarray] = {}
        """[replicate, candidate], by name."""
        self.tape = sample.tape.body()
        self.quantities: dict[str, Tile] = {
            name: self._carried_over(name, contest.quantities[name])
            for name in ("loglik", "status", "loss", "model_error")
            if name in contest.quantities
        }
        self.choice, count = self.tape.values(len(selection.CHOICE)), len(self._labels)
        values, ranks = self._carried_over("values"), self._carried_over("ranks", contest.ranks)
        self.tape.call(
            selection.choose,
            values=values,
            ranks=ranks,
            numbers=self.tape.constant(np.arange(count)),
            stands_for=np.ones(count),
            statuses=self.quantities["status"],
            out=self.choice,
        )

    def _carried_over(self, name: str, column: Tile | None = None) -> Tile:
        """A column [candidate] on the second tape. It is the first tape's, if one is given, and else Python's."""
        sample, count = self._sample, len(self._labels)
        kept, recalled = sample.tape.values(1, count, sample.tiles), self.tape.values(1, count)
        if column is not None:
            sample.tape.call(intervals.record, column[None], sample.tile, kept)
        self.tape.call(intervals.recall, kept, sample.tile, recalled)
        self._kept[name] = np.asarray(kept).reshape(count, -1).T
        return recalled[0]

    def finish(self, batch: Batch, records: np.ndarray) -> None:
        logliks, statuses = (self._kept[name][: batch.count] for name in ("loglik", "status"))
        logliks = np.ascontiguousarray(np.where(has_supremum(statuses), logliks, np.nan))
        self._kept["values"][:] = np.nan
        shared = {"k": self._k.copy(), "n": self._sample.n, "candidates": self._labels}
        data = self._collected.by_replicate(batch)
        failures = self._caller.each(batch, self._take, shared, lambda r: data(r) | {"loglik": logliks[r]})
        self.tape.play(-(-batch.count // self.tape.width), self._sample.tile)
        records[selection.STATE, self._cell, list(failures)] = list(failures.values())

    def _take(self, replicate: int, result: Any) -> None:
        if hasattr(result, "reindex"):
            result = self._in_order(result)
        if np.shape(result) != self._k.shape:
            problem = f"{self._user.name} must return one number for each of the {len(self._k)} candidates"
            raise InputError(problem, self._user.place)
        self._kept["values"][replicate] = result

    def _in_order(self, series: Any) -> Any:
        """A pandas Series goes by its index, of labels or of positions. None for any other index."""
        for index in (self._labels, range(len(self._labels))):
            if set(series.index) == set(index):
                return series.reindex(index)
        return None
