"""The plan of any study whose records are estimates with intervals."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from coverlab.data.sample import Batch, Sample
from coverlab.digests import digest
from coverlab.errors import unknown
from coverlab.experiment.document import Field
from coverlab.experiment.process import Process
from coverlab.inference.base import Limits
from coverlab.studies import measures
from coverlab.studies.plan import Aimed, Cell, Finish, Plan, Row, Scoring, failure_rows
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import intervals
from coverlab_kernels.statistics.tally import HEAD

JOINT, BAND = "(joint)", "(band)"


@dataclass(frozen=True)
class Aim:
    """One target: its truth with that value's error, and its hypothesis."""

    label: str
    truth: float
    error: float = 0.0
    kind: str = "supplied"
    hypothesis: float = 0.0
    on_curve: bool = False
    is_simple: bool = False
    """The truth was found to be a number such as 0 or 1/2. Limits tie with it, so coverage takes it as exact."""
    slack: float = 0.0
    """The rounding in the truth and the limits, where it comes from numbers larger than they are."""


def reference_in(given: Field | None, methods: Mapping[str, Any]) -> str:
    """The label that `compare_to` names."""
    if given is None:
        return ""
    text = given.text()
    label = text if text in methods else next((label for label in methods if label.lower() == text.lower()), "")
    if not label:
        raise unknown("method", text, methods, given.place)
    if getattr(methods[label], "only", ()):
        raise given.error(f"'{label}' is a test, so it has no interval to compare with")
    return label


class IntervalPlan(Plan):
    """A method's cells are its targets, each at every level, then any joint region."""

    def __init__(
        self,
        process: Process,
        methods: Mapping[str, Any],
        aims: Sequence[Aim],
        levels: tuple[float, ...],
        reference: str = "",
    ) -> None:
        self.process, self.methods, self.aims, self.levels, self.reference = process, methods, aims, levels, reference
        self.fields = len(intervals.FIELDS)

    @property
    def references(self) -> tuple[str, ...]:
        return (self.reference,) if self.reference else ()

    def aims_of(self, label: str) -> Sequence[Aim]:
        return self.aims

    def cells_of(self, label: str) -> list[Cell]:
        return [Cell(label, aim.label, level) for aim in self.aims_of(label) for level in self.levels]

    def _cell_aims(self) -> list[Aim]:
        return [aim for label in self.methods for aim in self.aims_of(label) for _ in self.levels]

    def measures_of(self, label: str, aim: Aim) -> Sequence[str]:
        return measures.USUAL

    def measures(self) -> Iterable[str]:
        return {
            "failed",
            *(name for label in self.methods for aim in self.aims_of(label) for name in self.measures_of(label, aim)),
        }

    def record(self, sample: Sample, limits: Limits, records: Tile) -> list[Finish]:
        """Put one method's limits in its part of the records. The function that may come back expects that part."""
        tape, count = sample.tape, limits.cells[0, ..., 0].size
        cells = limits.cells.reshape(-1, count, tape.width)
        tape.call(intervals.record, cells, sample.tile, records[: len(cells), :count])
        if limits.extra is not None and self.fields > measures.EXTRA:
            tape.call(
                intervals.record,
                limits.extra.reshape(1, count, tape.width),
                sample.tile,
                records[measures.EXTRA, None, :count],
            )
        finish, shape = limits.finish, limits.cells.shape[:3]
        part = np.asarray(records).reshape(len(records), records.shape[1], -1)[: shape[0], :count]

        def on_part(batch: Batch, _: np.ndarray) -> None:
            assert finish
            finish(batch, part[..., : batch.count].reshape(*shape, batch.count))

        return [on_part] if finish else []

    def scorings(self, record_keys: Sequence[str]) -> list[Scoring]:
        cells, aims = self.cells, self._cell_aims()
        alone = [
            digest(key, aim.truth, 0.0 if aim.is_simple else aim.error, aim.slack, aim.hypothesis)
            for key, aim in zip(record_keys, aims, strict=True)
        ]
        by_cell = dict(zip(cells, alone, strict=True))
        for members in self._bands(cells, aims).values():  # a band's sums are in its first cell
            alone[members[0]] = digest([alone[k] for k in members])
        return [
            Scoring(own, "" if cell.method == self.reference else by_cell.get(cell._replace(method=self.reference), ""))
            for cell, own in zip(cells, alone, strict=True)
        ]

    def aimed(self) -> dict[str, Aimed]:
        return {aim.label: Aimed(aim.truth, aim.kind == "supplied", aim.hypothesis) for aim in self.aims}

    def tally(self, records: np.ndarray, centres: np.ndarray) -> np.ndarray:
        aims, cells, reference, groups = self._cell_aims(), self.cells, None, None
        if self.reference:
            position = {cell: k for k, cell in enumerate(cells)}
            reference = np.array([position.get(cell._replace(method=self.reference), -1) for cell in cells])
        if any(aim.on_curve for aim in self.aims):
            groups = np.array(list(self._bands(cells, aims).values()))
        truth, null, error, slack = np.array(
            [[a.truth, a.hypothesis, 0.0 if a.is_simple else a.error, a.slack] for a in aims], float
        ).T.copy()
        return measures.running_sums(records, truth, null, centres, reference, groups, error, slack)

    @property
    def sum_names(self) -> tuple[str, ...]:
        return measures.SUM_NAMES

    @property
    def optional_sums(self) -> set[str]:
        has_bands, has_extra = any(aim.on_curve for aim in self.aims), self.fields > measures.EXTRA
        return super().optional_sums | measures.unused_sums(bool(self.reference), has_bands, has_extra)

    @staticmethod
    def _bands(cells: Sequence[Cell], aims: Sequence[Aim]) -> dict[Cell, list[int]]:
        bands: dict[Cell, list[int]] = {}
        for k, (cell, aim) in enumerate(zip(cells, aims, strict=True)):
            if aim.on_curve:
                bands.setdefault(cell._replace(target=BAND), []).append(k)
        return bands

    def summary(self, sums: np.ndarray, centres: np.ndarray, count: int) -> list[Row]:
        aims, cells, rows = self._cell_aims(), self.cells, list[Row]()
        truth, error = np.array([[aim.truth, aim.error] for aim in aims], float).T
        found = measures.measures(sums, centres, truth, error, min(1.0, HEAD / count))
        by_cell = dict(zip(found, np.array(list(found.values())).transpose(0, 2, 1).tolist(), strict=True))
        for k, (cell, aim, counts) in enumerate(zip(cells, aims, measures.status_counts(sums), strict=True)):
            names = measures.reported(self.measures_of(cell.method, aim), found, k)
            rows += [(*cell, name, *by_cell[name][k]) for name in names]
            rows += failure_rows(cell, counts, count)
        for band, members in self._bands(cells, aims).items():
            if "coverage" in self.measures_of(band.method, aims[members[0]]):
                rows.append((*band, "simultaneous_coverage", *by_cell["simultaneous_coverage"][members[0]]))
        return rows

    def facts(self) -> dict[str, Any]:
        return {"truth": {aim.label: aim.kind for aim in self.aims}}
