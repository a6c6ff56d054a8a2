"""The plan of any study whose records are estimates with intervals."""

import copy
import math
from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.process import Process
from coverlab.data.sample import Sample
from coverlab.digests import digest
from coverlab.inference.base import Records
from coverlab.inference.testing.base import TEST
from coverlab.measures import in_groups
from coverlab.measures.definition import Group
from coverlab.measures.of_intervals import coverage
from coverlab.studies.evidence import EVIDENCE_SUMS, counted, of_p_values
from coverlab.studies.medians import Medians
from coverlab.studies.p_values import has_p_value
from coverlab.studies.plan import EVERY, Cell, Finish, Method, Plan, Published, Row, Scoring, Standard
from coverlab.studies.point_sets import with_ties_settled
from coverlab.studies.running_sums import (
    EXTRA,
    IS_A_MEDIAN,
    OF_P_VALUES,
    SUM_NAMES,
    Standards,
    joined_standards,
    kernels_can_sum,
    median_sums,
    named_sums,
    ranked_values,
    running_sums,
    status_counts,
    unused_sums,
)
from coverlab.studies.sample_truths import TRUTH, scored_estimates
from coverlab.studies.summary import Measures, interval_rows, measure_rows, own_measures, with_paired
from coverlab.truth.estimand import Estimand, Truth
from coverlab_kernels.runtime.step import BackEnd
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import intervals, status
from coverlab_kernels.statistics.hypotheses import P_VALUE
from coverlab_kernels.statistics.medians import RANKED
from coverlab_kernels.statistics.tally import HEAD

_LONG_CURVE = 100
"""The points of a longer one have no medians, which would add half to its time and double its memory."""
JOINT, BAND = "(joint)", "(band)"
POINT = Group.ESTIMATES | Group.SPREAD
"""The measures of a point estimator."""
USUAL = POINT | Group.INTERVALS | Group.CONFIDENCE_SETS
"""The measures of an estimate with a confidence set."""
NO_TRUTH = Truth(math.nan, "none")
SAMPLE_TRUTH = Truth(0.0, "sample")
"""For a target in a plan's `sample_truths`, whose records are scored as differences from each replicate's truth."""


class Scored(NamedTuple):
    estimand: Estimand
    truth: Truth


class IntervalPlan(Plan):
    """A method's cells are its targets, each at every level, then any joint region."""

    BY_CELL: ClassVar[tuple[str, ...]] = (*Plan.BY_CELL, "_by_cell", "_standards", "_has_medians")
    counts_evidence = False
    """Its sums end in the `EVIDENCE_SUMS`, for size-adjusted power."""

    def __init__(
        self,
        process: Process,
        methods: Mapping[str, Method],
        scored: Sequence[Scored],
        levels: tuple[float, ...],
        reference: str = "",
        sample_truths: Mapping[str, str] | None = None,
    ) -> None:
        """`sample_truths` has the targets whose truth differs in each replicate, each with a text that changes when
        that truth does. They are scored with `SAMPLE_TRUTH`, and `attach` must call `record_truths`.
        """
        self.process, self.methods, self.scored = process, methods, scored
        self.levels, self.reference, self.sample_truths = levels, reference, dict(sample_truths or {})
        self.fields = len(intervals.FIELDS)
        if self.sample_truths:
            self.fields, self.published_fields = TRUTH + 1, (*self.published_fields, TRUTH)

    @property
    def references(self) -> tuple[str, ...]:
        return (self.reference,) if self.reference else ()

    @property
    def has_bands(self) -> bool:
        return any(estimand.on_curve for estimand, _ in self.scored)

    def scored_by(self, label: str) -> Sequence[Scored]:
        """A method may lack some targets, and may have truths of its own."""
        return self.scored

    def may_have_p_values(self, label: str) -> bool:
        return False

    def cells_of(self, label: str) -> list[Cell]:
        return [Cell(label, estimand.label, level) for estimand, _ in self.scored_by(label) for level in self.levels]

    @cached_property
    def _by_cell(self) -> list[Scored]:
        return [scored for label in self.methods for scored in self.scored_by(label) for _ in self.levels]

    @abstractmethod
    def measures_of(self, label: str, is_region: bool) -> Measures:
        """Those of a method's cells for its targets, or for its joint region.

        Those that need a truth go where there is none, and the paired ones follow from the reference method's.
        """

    def _own_measures(self, cells: Sequence[Cell]) -> list[Measures]:
        has_truth, has_medians = (~np.isnan(self._standards.truth)).tolist(), self._has_medians.tolist()
        kinds = [(cell.method, cell.target == JOINT, has_truth[c], has_medians[c]) for c, cell in enumerate(cells)]
        measures = {
            (label, is_region, truth, medians): own_measures(self.measures_of(label, is_region), truth, medians)
            for label, is_region, truth, medians in set(kinds)
        }
        return [measures[kind] for kind in kinds]

    def measures(self) -> Measures:
        cells = self.cells
        of_cells = set().union(*with_paired(self._own_measures(cells), self._partners(cells)))
        return (*of_cells, *in_groups(Group.BAND)) if self.has_bands else (*of_cells,)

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

    def record_truths(self, sample: Sample, truths: Mapping[str, Tile], records: Tile) -> None:
        """Put each cell's truth in the whole records [field, cell, tile]. `truths` has one number for each target."""
        tape = sample.tape
        for c, (estimand, truth) in enumerate(self._by_cell):
            tile = truths[estimand.label] if estimand.label in self.sample_truths else tape.constant(truth.value)
            tape.call(intervals.record, tile.reshape(1, 1, tape.width), sample.tile, records[TRUTH, None, c : c + 1])

    def record_keys(self, origin: str) -> list[str]:
        keys = super().record_keys(origin)
        if not self.sample_truths:
            return keys
        truths = [self.sample_truths.get(estimand.label, truth.value) for estimand, truth in self._by_cell]
        return list(map(digest, keys, truths))

    def published(self, records: np.ndarray) -> Published:
        return (
            replace(super().published(records), truths=records[TRUTH])
            if self.sample_truths
            else super().published(records)
        )

    def p_values(self, records: np.ndarray, cells: Sequence[int]) -> np.ndarray | None:
        sizes = self._standards.sizes
        if sizes is None or not (has_one := has_p_value(records, sizes[list(cells)])).any():
            return None
        return np.where(has_one, records[P_VALUE], np.nan)

    def restore(self, published: Published, records: np.ndarray) -> None:
        super().restore(published, records)
        if self.sample_truths:
            records[TRUTH] = published.truths

    def scorings(self, record_keys: Sequence[str]) -> list[Scoring]:
        cells, scored = self.cells, self._by_cell
        alone = [
            digest(key, truth.value, truth.error_in_coverage, truth.slack, estimand.hypothesis)
            for key, (estimand, truth) in zip(record_keys, scored, strict=True)
        ]
        for c in np.flatnonzero(~self._has_medians):
            alone[c] = digest(alone[c], "no medians")
        partners = ["" if other in (-1, c) else alone[other] for c, other in enumerate(self._partners(cells))]
        for members in self._bands(cells, scored).values():  # a band's sums are in its first cell
            alone[members[0]] = digest([alone[c] for c in members])
        return list(map(Scoring, alone, partners))

    def _partners(self, cells: Sequence[Cell]) -> list[int]:
        """For each cell, the reference method's cell for the same target and level, or -1."""
        of_reference = {(cell.target, cell.level): c for c, cell in enumerate(cells) if cell.method == self.reference}
        return [of_reference.get((cell.target, cell.level), -1) for cell in cells]

    def standards(self) -> dict[str, Standard]:
        standards = {}
        for estimand, truth in self.scored:
            value = 0.0 if math.isnan(truth.value) else truth.value  # JSON has no NaN
            of_sample = self.sample_truths.get(estimand.label, "")
            standards[estimand.label] = Standard(value, truth.is_supplied, estimand.hypothesis, of_sample)
        return standards

    @cached_property
    def _standards(self) -> Standards:
        scored, cells = self._by_cell, self.cells
        bands = list(self._bands(cells, scored).values())
        longest = max(map(len, bands), default=0)
        testing = set(filter(self.may_have_p_values, self.methods))
        return Standards(
            sizes=np.array([1 - c.level if c.method in testing else np.nan for c in cells]) if testing else None,
            truth=np.array([truth.value for _, truth in scored], float),
            truth_error=np.array([truth.error_in_coverage for _, truth in scored], float),
            hypothesis=np.array([estimand.hypothesis for estimand, _ in scored], float),
            slack=np.array([truth.slack for _, truth in scored], float),
            reference=np.array(self._partners(cells)) if self.reference else None,
            bands=np.array([np.resize(members, longest) for members in bands]) if bands else None,
            has_sample_truth=np.isin([cell.target for cell in cells], [*self.sample_truths])
            if self.sample_truths
            else None,
        )

    @property
    def kind_of_sums(self) -> Hashable:
        if self.counts_evidence:
            return super().kind_of_sums
        return type(self), self.fields, *[None if part is None else part.shape for part in self._standards]

    def joined(self, plans: Sequence[Self]) -> Self:
        if len(plans) == 1:
            return self
        whole = copy.copy(self)
        whole.cells = [cell for plan in plans for cell in plan.cells]
        whole._by_cell = [scored for plan in plans for scored in plan._by_cell]
        whole._has_medians = np.concatenate([plan._has_medians for plan in plans])
        whole._standards = joined_standards([plan._standards for plan in plans])
        return whole

    def estimates(self, records: np.ndarray) -> np.ndarray:
        return scored_estimates(records, self._standards.has_sample_truth)

    def tally(self, records: np.ndarray, centres: np.ndarray, head: int) -> np.ndarray:
        records = with_ties_settled(records, self._standards.truth, self._standards.hypothesis)
        sums = running_sums(records, centres, head, self._standards)
        return np.concatenate([sums, counted(self._evidence(records))], axis=2) if self.counts_evidence else sums

    def tally_on(self, back_end: BackEnd, records: np.ndarray, centres: np.ndarray, head: int) -> np.ndarray | None:
        if self.counts_evidence or not kernels_can_sum(back_end, records, self._standards):
            return None
        return running_sums(records, centres, head, self._standards, back_end)

    def evidence(self, label: str, records: np.ndarray, hypothesis: np.ndarray) -> np.ndarray:
        """As `Inference.evidence`, of a method's records."""
        raise NotImplementedError

    @np.errstate(all="ignore")
    def _evidence(self, records: np.ndarray) -> np.ndarray:
        """[cell, replicate]. Where there is a p-value, that decides."""
        standards, spans = self._standards, self.spans().items()
        parts = [self.evidence(label, records[:, span], standards.hypothesis[span, None]) for label, span in spans]
        evidence = np.concatenate(parts)
        if standards.sizes is not None:
            evidence = np.where(has_p_value(records, standards.sizes), of_p_values(records[P_VALUE]), evidence)
        evidence[records[intervals.STATUS] > status.BOUNDARY] = np.nan
        evidence[[cell.target == JOINT for cell in self.cells]] = np.nan
        return evidence

    @cached_property
    def _has_medians(self) -> np.ndarray:
        """[cell]."""
        is_short = sum(estimand.on_curve for estimand, _ in self.scored) <= _LONG_CURVE
        return np.array([(is_short or not one.on_curve) and one.label != TEST for one, _ in self._by_cell])

    @property
    def ranked_series(self) -> int:
        return len(RANKED) * int(self._has_medians.sum())

    def ranked(self, records: np.ndarray, centres: np.ndarray, cells: slice = EVERY) -> np.ndarray:
        has_medians = self._has_medians[cells]
        if not has_medians.any():
            return super().ranked(records, centres)
        chosen = cells if has_medians.all() else np.arange(len(centres))[cells][has_medians]
        varies = self._standards.has_sample_truth
        standards = self._standards._replace(
            truth=self._standards.truth[chosen], has_sample_truth=None if varies is None else varies[chosen]
        )
        own = records[:, chosen] if isinstance(chosen, slice) else np.ascontiguousarray(records[:, chosen])
        return ranked_values(own, centres[chosen], standards)

    def median_sums(self, medians: Medians, cells: slice = EVERY) -> np.ndarray:
        has_medians = self._has_medians[cells]
        sums = np.zeros((len(has_medians), len(self.sum_names)))
        sums[has_medians, : len(SUM_NAMES)] = median_sums(medians)
        return sums

    def medians_among(self, sums: np.ndarray) -> np.ndarray:
        return np.where(np.pad(IS_A_MEDIAN, (0, sums.shape[-1] - len(SUM_NAMES))), sums, 0.0)

    @property
    def sum_names(self) -> tuple[str, ...]:
        return SUM_NAMES + EVIDENCE_SUMS if self.counts_evidence else SUM_NAMES

    @property
    def optional_sums(self) -> set[str]:
        unused = unused_sums(bool(self.reference), self.has_bands, self.fields > EXTRA, bool(self.sample_truths))
        return super().optional_sums | unused | set(OF_P_VALUES)

    @staticmethod
    def _bands(cells: Sequence[Cell], scored: Sequence[Scored]) -> dict[Cell, list[int]]:
        """Each band, with the positions of its cells."""
        bands: dict[Cell, list[int]] = {}
        for k, (cell, (estimand, _)) in enumerate(zip(cells, scored, strict=True)):
            if estimand.on_curve:
                bands.setdefault(cell._replace(target=BAND), []).append(k)
        return bands

    def summary(self, sums: np.ndarray, centres: np.ndarray, count: int) -> list[Row]:
        return self.summaries([self], sums, centres, count)[0]

    def summaries(self, plans: Sequence[Self], sums: np.ndarray, centres: np.ndarray, count: int) -> list[list[Row]]:
        whole, size = self.joined(plans), len(self.cells)
        cells = whole.cells
        standards = whole._standards._replace(truth_error=np.array([truth.error for _, truth in whole._by_cell], float))
        named = named_sums(sums, centres, np.full(len(cells), count), standards, head_share=min(1.0, HEAD / count))
        own: list[Measures] = []
        for k, plan in enumerate(plans):
            own += own[-size:] if k and plan.repeats(plans[k - 1]) else plan._own_measures(plan.cells)
        partners = [-1] * len(cells) if standards.reference is None else standards.reference.tolist()
        by_cell = interval_rows(cells, own, named, status_counts(sums), partners)
        rows = [list(chain.from_iterable(by_cell[start : start + size])) for start in range(0, len(cells), size)]
        if standards.bands is not None:
            firsts = standards.bands[:, 0].tolist()
            of_bands: list[Measures] = [()] * len(cells)
            for first in firsts:
                if coverage in own[first]:
                    of_bands[first] = in_groups(Group.BAND)
            measured = measure_rows(cells, of_bands, named)
            for first in firsts:
                rows[first // size] += [row._replace(target=BAND) for row in measured[first]]
        return rows

    def facts(self) -> dict[str, Any]:
        return {"truth": {estimand.label: truth.kind for estimand, truth in self.scored}}
