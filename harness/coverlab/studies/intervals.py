"""The plan of any study whose records are estimates with intervals."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.process import Process
from coverlab.data.sample import Sample
from coverlab.digests import digest
from coverlab.inference.base import Records
from coverlab.measures import in_groups
from coverlab.measures.definition import Group
from coverlab.measures.of_intervals import coverage
from coverlab.studies.plan import Cell, Finish, Method, Plan, Row, Scoring, Standard
from coverlab.studies.running_sums import (
    EXTRA,
    SUM_NAMES,
    Standards,
    named_sums,
    running_sums,
    status_counts,
    unused_sums,
)
from coverlab.studies.summary import Measures, cell_by_cell, failure_rows, interval_rows, measure_rows
from coverlab.truth.estimand import Estimand, Truth
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import intervals
from coverlab_kernels.statistics.tally import HEAD

JOINT, BAND = "(joint)", "(band)"
USUAL = Group.ESTIMATES | Group.SPREAD | Group.INTERVALS | Group.CONFIDENCE_SETS
"""The measures of an estimate with a confidence set."""


class Scored(NamedTuple):
    estimand: Estimand
    truth: Truth


class IntervalPlan(Plan):
    """A method's cells are its targets, each at every level, then any joint region."""

    def __init__(
        self,
        process: Process,
        methods: Mapping[str, Method],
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

    def is_paired(self, label: str) -> bool:
        return self.reference not in ("", label)

    @property
    def has_bands(self) -> bool:
        return any(estimand.on_curve for estimand, _ in self.scored)

    def scored_by(self, label: str) -> Sequence[Scored]:
        return self.scored

    def cells_of(self, label: str) -> list[Cell]:
        return [Cell(label, estimand.label, level) for estimand, _ in self.scored_by(label) for level in self.levels]

    def _by_cell(self) -> list[Scored]:
        return [scored for label in self.methods for scored in self.scored_by(label) for _ in self.levels]

    @abstractmethod
    def measures_of(self, label: str, is_region: bool) -> Measures:
        """Those of a method's cells for its targets, or for its joint region."""

    def _measures_by_cell(self, cells: Sequence[Cell]) -> list[Measures]:
        kinds = [(cell.method, cell.target == JOINT) for cell in cells]
        measures = {kind: self.measures_of(*kind) for kind in set(kinds)}
        return [measures[kind] for kind in kinds]

    def measures(self) -> Measures:
        of_cells = set().union(*self._measures_by_cell(self.cells))
        return [*of_cells, *in_groups(Group.BAND)] if self.has_bands else [*of_cells]

    def record(self, sample: Sample, made: Records, records: Tile) -> list[Finish]:
        """Put what a method has made in its part of the records [field, cell, tile]."""
        tape, (fields, targets, levels) = sample.tape, made.cells.shape[:3]
        count = targets * levels
        tape.call(
            intervals.record, made.cells.reshape(fields, count, tape.width), sample.tile, records[:fields, :count]
        )
        if made.extra is not None and self.fields > EXTRA:
            extra = made.extra.reshape(1, count, tape.width)
            tape.call(intervals.record, extra, sample.tile, records[EXTRA, None, :count])
        if (finish := made.finish) is None:
            return []
        by_replicate = np.asarray(records).reshape(len(records), records.shape[1], -1)[:fields, :count]

        def finish_its_part(batch: Batch, _: np.ndarray) -> None:
            finish(batch, by_replicate[..., : batch.count].reshape(fields, targets, levels, batch.count))

        return [finish_its_part]

    def scorings(self, record_keys: Sequence[str]) -> list[Scoring]:
        cells, scored = self.cells, self._by_cell()
        alone = [
            digest(key, truth.value, truth.error_in_coverage, truth.slack, estimand.hypothesis)
            for key, (estimand, truth) in zip(record_keys, scored, strict=True)
        ]
        partners = ["" if other in (-1, c) else alone[other] for c, other in enumerate(self._partners(cells))]
        for members in self._bands(cells, scored).values():  # a band's sums are in its first cell
            alone[members[0]] = digest([alone[c] for c in members])
        return list(map(Scoring, alone, partners))

    def _partners(self, cells: Sequence[Cell]) -> list[int]:
        """For each cell, the reference method's cell for the same target and level, or -1."""
        of_reference = {(cell.target, cell.level): c for c, cell in enumerate(cells) if cell.method == self.reference}
        return [of_reference.get((cell.target, cell.level), -1) for cell in cells]

    def standards(self) -> dict[str, Standard]:
        return {
            estimand.label: Standard(truth.value, truth.is_supplied, estimand.hypothesis)
            for estimand, truth in self.scored
        }

    def tally(self, records: np.ndarray, centres: np.ndarray) -> np.ndarray:
        scored, cells = self._by_cell(), self.cells
        standards = Standards(
            truth=np.array([truth.value for _, truth in scored], float),
            truth_error=np.array([truth.error_in_coverage for _, truth in scored], float),
            hypothesis=np.array([estimand.hypothesis for estimand, _ in scored], float),
            slack=np.array([truth.slack for _, truth in scored], float),
            reference=np.array(self._partners(cells)) if self.reference else None,
            bands=np.array(list(self._bands(cells, scored).values())) if self.has_bands else None,
        )
        return running_sums(records, centres, standards)

    @property
    def sum_names(self) -> tuple[str, ...]:
        return SUM_NAMES

    @property
    def optional_sums(self) -> set[str]:
        return super().optional_sums | unused_sums(bool(self.reference), self.has_bands, self.fields > EXTRA)

    @staticmethod
    def _bands(cells: Sequence[Cell], scored: Sequence[Scored]) -> dict[Cell, list[int]]:
        """Each band, with the positions of its cells."""
        bands: dict[Cell, list[int]] = {}
        for k, (cell, (estimand, _)) in enumerate(zip(cells, scored, strict=True)):
            if estimand.on_curve:
                bands.setdefault(cell._replace(target=BAND), []).append(k)
        return bands

    def summary(self, sums: np.ndarray, centres: np.ndarray, count: int) -> list[Row]:
        scored, cells = self._by_cell(), self.cells
        truths, errors = np.array([[truth.value, truth.error] for _, truth in scored], float).T
        named = named_sums(sums, centres, truths, errors, head_share=min(1.0, HEAD / count))
        wanted = self._measures_by_cell(cells)
        failures = failure_rows(cells, status_counts(sums), [count] * len(cells))
        rows = cell_by_cell(interval_rows(cells, wanted, named), failures)
        if bands := self._bands(cells, scored):
            of_bands: list[Measures] = [()] * len(cells)
            for first, *_ in bands.values():
                if coverage in wanted[first]:
                    of_bands[first] = in_groups(Group.BAND)
            measured = measure_rows(cells, of_bands, named)
            rows += [row._replace(target=BAND) for first, *_ in bands.values() for row in measured[first]]
        return rows

    def facts(self) -> dict[str, Any]:
        return {"truth": {estimand.label: truth.kind for estimand, truth in self.scored}}
