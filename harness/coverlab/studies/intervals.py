"""The plan of any study whose records are estimates with intervals."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.process import Process
from coverlab.data.sample import Sample
from coverlab.digests import digest
from coverlab.inference.base import Records
from coverlab.studies import measures
from coverlab.studies.plan import Aimed, Cell, Finish, Plan, Row, Scoring, failure_rows
from coverlab.truth.estimand import Estimand, Truth
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import intervals
from coverlab_kernels.statistics.tally import HEAD

JOINT, BAND = "(joint)", "(band)"


class Scored(NamedTuple):
    estimand: Estimand
    truth: Truth


class IntervalPlan(Plan):
    """A method's cells are its targets, each at every level, then any joint region."""

    def __init__(
        self,
        process: Process,
        methods: Mapping[str, Any],
        scored: Sequence[Scored],
        levels: tuple[float, ...],
        reference: str = "",
    ) -> None:
        self.process, self.methods, self.scored = process, methods, scored
        self.levels, self.reference = levels, reference
        self.fields = len(intervals.FIELDS)

    @property
    def references(self) -> tuple[str, ...]:
        return (self.reference,) if self.reference else ()

    @property
    def has_bands(self) -> bool:
        return any(estimand.on_curve for estimand, _ in self.scored)

    def scored_by(self, label: str) -> Sequence[Scored]:
        return self.scored

    def cells_of(self, label: str) -> list[Cell]:
        return [Cell(label, estimand.label, level) for estimand, _ in self.scored_by(label) for level in self.levels]

    def _by_cell(self) -> list[Scored]:
        return [scored for label in self.methods for scored in self.scored_by(label) for _ in self.levels]

    def measures_of(self, label: str, estimand: Estimand) -> Sequence[str]:
        return measures.USUAL

    def measures(self) -> Iterable[str]:
        names = {"failed"}
        for label in self.methods:
            names.update(*(self.measures_of(label, estimand) for estimand, _ in self.scored_by(label)))
        return names

    def record(self, sample: Sample, own: Records, records: Tile) -> list[Finish]:
        """Put one method's records in its part of all. The function that may come back expects that part."""
        tape, count = sample.tape, own.cells[0, ..., 0].size
        cells = own.cells.reshape(-1, count, tape.width)
        tape.call(intervals.record, cells, sample.tile, records[: len(cells), :count])
        if own.extra is not None and self.fields > measures.EXTRA:
            extra = own.extra.reshape(1, count, tape.width)
            tape.call(intervals.record, extra, sample.tile, records[measures.EXTRA, None, :count])
        finish, shape = own.finish, own.cells.shape[:3]
        part = np.asarray(records).reshape(len(records), records.shape[1], -1)[: shape[0], :count]

        def on_part(batch: Batch, _: np.ndarray) -> None:
            assert finish
            finish(batch, part[..., : batch.count].reshape(*shape, batch.count))

        return [on_part] if finish else []

    def scorings(self, record_keys: Sequence[str]) -> list[Scoring]:
        cells, scored = self.cells, self._by_cell()
        alone = [
            digest(key, truth.value, truth.error_in_coverage, truth.slack, estimand.hypothesis)
            for key, (estimand, truth) in zip(record_keys, scored, strict=True)
        ]
        by_cell = dict(zip(cells, alone, strict=True))
        for members in self._bands(cells, scored).values():  # a band's sums are in its first cell
            alone[members[0]] = digest([alone[k] for k in members])
        return [
            Scoring(own, "" if cell.method == self.reference else by_cell.get(cell._replace(method=self.reference), ""))
            for cell, own in zip(cells, alone, strict=True)
        ]

    def aimed(self) -> dict[str, Aimed]:
        return {one.label: Aimed(truth.value, truth.is_supplied, one.hypothesis) for one, truth in self.scored}

    def tally(self, records: np.ndarray, centres: np.ndarray) -> np.ndarray:
        scored, cells, reference, groups = self._by_cell(), self.cells, None, None
        if self.reference:
            position = {cell: k for k, cell in enumerate(cells)}
            reference = np.array([position.get(cell._replace(method=self.reference), -1) for cell in cells])
        if self.has_bands:
            groups = np.array(list(self._bands(cells, scored).values()))
        truth, null, error, slack = np.array(
            [[t.value, e.hypothesis, t.error_in_coverage, t.slack] for e, t in scored], float
        ).T.copy()
        return measures.running_sums(records, truth, null, centres, reference, groups, error, slack)

    @property
    def sum_names(self) -> tuple[str, ...]:
        return measures.SUM_NAMES

    @property
    def optional_sums(self) -> set[str]:
        has_bands, has_extra = self.has_bands, self.fields > measures.EXTRA
        return super().optional_sums | measures.unused_sums(bool(self.reference), has_bands, has_extra)

    @staticmethod
    def _bands(cells: Sequence[Cell], scored: Sequence[Scored]) -> dict[Cell, list[int]]:
        bands: dict[Cell, list[int]] = {}
        for k, (cell, (estimand, _)) in enumerate(zip(cells, scored, strict=True)):
            if estimand.on_curve:
                bands.setdefault(cell._replace(target=BAND), []).append(k)
        return bands

    def summary(self, sums: np.ndarray, centres: np.ndarray, count: int) -> list[Row]:
        scored, cells, rows = self._by_cell(), self.cells, list[Row]()
        truth, error = np.array([[truth.value, truth.error] for _, truth in scored], float).T
        found = measures.measures(sums, centres, truth, error, min(1.0, HEAD / count))
        by_cell = dict(zip(found, np.array(list(found.values())).transpose(0, 2, 1).tolist(), strict=True))
        for k, (cell, (estimand, _), counts) in enumerate(
            zip(cells, scored, measures.status_counts(sums), strict=True)
        ):
            names = measures.reported(self.measures_of(cell.method, estimand), found, k)
            rows += [(*cell, name, *by_cell[name][k]) for name in names]
            rows += failure_rows(cell, counts, count)
        for band, members in self._bands(cells, scored).items():
            if "coverage" in self.measures_of(band.method, scored[members[0]].estimand):
                rows.append((*band, "simultaneous_coverage", *by_cell["simultaneous_coverage"][members[0]]))
        return rows

    def facts(self) -> dict[str, Any]:
        return {"truth": {estimand.label: truth.kind for estimand, truth in self.scored}}
