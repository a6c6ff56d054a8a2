"""`study: selection`: which model each criterion chooses, and what that costs."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from coverlab import limits
from coverlab.data.sample import Sample
from coverlab.errors import InputError, at
from coverlab.estimators import nesting
from coverlab.estimators.contest import Contest, work
from coverlab.estimators.criteria import Criterion
from coverlab.experiment.selection import AVERAGE, EACH_CANDIDATE, SelectionMethod, SelectionSpec
from coverlab.expressions.graph import DEPENDENT, walk
from coverlab.measures import in_groups
from coverlab.measures.definition import Group, Measure
from coverlab.measures.monte_carlo import Measured
from coverlab.measures.sums import ChoiceSums
from coverlab.population.density import Rule, rule
from coverlab.studies import selection_sums
from coverlab.studies.plan import Cell, Finish, Frozen, Memory, Plan, Published, Row, remembered
from coverlab.studies.selection_sums import CANDIDATE_LOSS, GAIN, LEAST_LOSS, LOSS, MODEL_ERROR, SHORTFALL
from coverlab.studies.summary import Measures, cell_by_cell, failure_rows, measure_rows, rows_of
from coverlab.studies.user_criterion import UserCriterion
from coverlab.truth.projections import Projections, projections
from coverlab.truth.risk import Losses
from coverlab_kernels.runtime.step import BackEnd
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import intervals, selection, status
from coverlab_kernels.statistics.selection import CHOSEN, STATE, VALUE

ALL = "(all)"
"""The target of a measure that is about no one candidate."""
_OF_A_CANDIDATE = {
    CANDIDATE_LOSS: "loss",
    STATE: "status",
    GAIN: "gain",
    SHORTFALL: "excess",
    MODEL_ERROR: "model_error",
}
"""The contest's quantity in each field of a candidate's cell."""


class Risk(NamedTuple):
    rule: Rule
    """The quadrature over each row's response."""
    pseudo_true: Projections


class SelectionPlan(Plan):
    methods: Mapping[str, SelectionMethod]
    published_fields = (VALUE, CHOSEN, STATE)

    def __init__(self, spec: SelectionSpec, memory: Memory, frozen: Frozen) -> None:
        self.process, self.candidates, self.methods = spec.process, spec.candidates, spec.methods
        self.verdicts = nesting.verdicts(spec.candidates, spec.true_model, spec.process) if spec.true_model else {}
        self.fields, self.frozen = len(selection.CHOICE), Frozen()
        self.risk: Risk | None = None
        if spec.risk:
            with at(spec.places["risk"]):
                self.risk = Risk(self._rule(), self._pseudo_true(memory, frozen))
            self.fields, self.frozen = MODEL_ERROR + 1, Frozen(projections=asdict(self.risk.pseudo_true))

    def _rule(self) -> Rule:
        candidates, most = self.candidates, limits.CANDIDATES_IN_FULL
        if len(candidates) > most or self.process.generator:
            raise InputError(f"'risk' takes at most {most:,} candidates, and data written as expressions")
        parts = walk([candidates.response, *candidates.pool, *candidates.offsets])
        if any(part.op in DEPENDENT and part.random for part in parts):
            raise InputError(
                "'risk' needs rows that are independent, or independent clusters, and so no lag() or per()"
            )
        quadrature = rule(candidates.response, [*candidates.pool, *candidates.offsets], self.process, self.process.n)
        if any(family.discrete not in (None, quadrature.discrete) for family, _, _ in candidates.groups):
            problem = "of the response and the candidates one is discrete and one continuous, so there is no KL risk"
            raise InputError(problem)
        return quadrature

    def _pseudo_true(self, memory: Memory, frozen: Frozen) -> Projections:
        """Scenarios share them where the models and the data are the same. n matters only through those."""
        if "projections" in frozen:
            return Projections(**frozen["projections"])
        models = tuple(map(self.candidates.model, range(len(self.candidates))))
        key = "projections", models, tuple(self.process.variables.values()), self.process.clusters
        return remembered(memory, key, lambda: projections(self.candidates, self.process))

    @property
    def design(self) -> Hashable:
        candidates = self.candidates
        models = zip(candidates.labels, candidates.members, candidates.families, candidates.offsets, strict=True)
        verdicts = tuple((name, members.tobytes()) for name, members in self.verdicts.items())
        return super().design, candidates.response, candidates.pool, tuple(models), verdicts

    def cells_of(self, label: str) -> list[Cell]:
        targets = self.candidates.labels if label == EACH_CANDIDATE else [ALL]
        return [Cell(label, target, math.nan) for target in targets]

    @property
    def target_names(self) -> Sequence[str]:
        return self.candidates.labels

    def targets_of(self, label: str, measure: Measure[Any]) -> Sequence[str]:
        return self.candidates.labels if measure.groups & Group.EACH_CHOICE else ()

    def is_published(self, label: str) -> bool:
        return self.methods[label].chooses

    @property
    def _criteria(self) -> list[Criterion]:
        """All but the user's functions."""
        return [method.criterion for method in self.methods.values() if method.criterion]

    @property
    def _responses_per_row(self) -> int:
        return self.risk.rule.size if self.risk else 0

    @cached_property
    def nanoseconds(self) -> float:
        n, in_full = self.process.n, bool(self.risk or self.user_functions)
        drawing, fitting = n * len(self.process.variables) / 2, work(self.candidates, self._criteria, n, in_full)
        return drawing + fitting + 6 * n * self._responses_per_row * len(self.candidates)

    @cached_property
    def doubles(self) -> int:
        columns = sum(p + 3 + 3 * self._responses_per_row for _, _, p in self.candidates.groups)
        return super().doubles + self.process.n * columns

    def attach(self, sample: Sample, records: Tile) -> list[Finish]:
        losses = Losses(sample, self.risk.rule, self.candidates, self.risk.pseudo_true) if self.risk else None
        in_full = any(method.user for method in self.methods.values())
        contest = Contest(sample.frame, self.candidates, self._criteria, in_full, losses)
        finishes: list[Finish] = []
        for label, span in self.spans().items():
            recorder = _Recorder(sample.tape, sample.tile, records[:, span], contest.quantities)
            if user := self.methods[label].user:
                criterion = UserCriterion(user, sample, contest, span.start)
                recorder._replace(tape=criterion.tape, quantities=criterion.quantities).choice(criterion.choice)
                finishes.append(criterion.finish)
            elif label == EACH_CANDIDATE:
                recorder.candidates()
            elif label == AVERAGE and losses:
                recorder.average(losses.averaged(), losses.model_errors.averaged())
            else:
                recorder.choice(contest.choices[label])
        return finishes

    def tally(self, records: np.ndarray, centres: np.ndarray, head: int) -> np.ndarray:
        return selection_sums.running_sums(records, len(self.candidates), self.published_cells)

    def tally_on(self, back_end: BackEnd, records: np.ndarray, centres: np.ndarray, head: int) -> np.ndarray:
        return selection_sums.running_sums(records, len(self.candidates), self.published_cells, back_end)

    @property
    def sum_names(self) -> tuple[str, ...]:
        return selection_sums.sum_names(len(self.candidates))

    @property
    def optional_sums(self) -> set[str]:
        return super().optional_sums if self.risk else super().optional_sums | selection_sums.RISK_SUMS

    def _measures_of(self, label: str) -> Measures:
        if label == AVERAGE:
            return in_groups(Group.RISK)
        if label == EACH_CANDIDATE:
            has_halves = self.risk and self.risk.pseudo_true.has_halves
            return in_groups(Group.CANDIDATES | Group.HALVES if has_halves else Group.CANDIDATES)
        groups = Group.CRITERIA
        if self.verdicts:
            groups |= Group.VERDICTS
        if self.risk:
            groups |= Group.RISK | Group.CLOSEST
        return in_groups(groups)

    def measures(self) -> Measures:
        of_cells = [measure for label in self.methods for measure in self._measures_of(label)]
        return *in_groups(Group.EACH_CHOICE), *of_cells

    def summary(self, sums: np.ndarray, centres: np.ndarray, count: int) -> list[Row]:
        """The criteria come first among the cells, then the average, and then each candidate."""
        cells = [cell for cell in self.cells if cell.method != EACH_CANDIDATE]
        rows = self._choice_rows(cells, sums[: len(cells)], count)
        if EACH_CANDIDATE in self.methods:
            rows += self._candidate_rows(sums[len(cells) :], count)
        return rows

    def _choice_rows(self, cells: list[Cell], sums: np.ndarray, count: int) -> list[Row]:
        closest = [self.risk.pseudo_true.closest, *self.risk.pseudo_true.as_close] if self.risk else []
        choices = selection_sums.choice_sums(sums, self.verdicts, np.array(closest, int))
        by_candidate = self._rows_by_candidate(cells, choices)
        measured = measure_rows(cells, [self._measures_of(cell.method) for cell in cells], choices)
        failures = failure_rows(cells, selection_sums.status_counts(sums), [count] * len(cells))
        for c, cell in enumerate(cells):
            if cell.method == AVERAGE:  # it makes no choice, so it cannot fail to
                by_candidate[c], failures[c] = [], []
        return cell_by_cell(by_candidate, measured, failures)

    @np.errstate(all="ignore")
    def _rows_by_candidate(self, cells: list[Cell], choices: ChoiceSums) -> list[list[Row]]:
        rows: list[list[Row]] = [[] for _ in cells]
        for measure in in_groups(Group.EACH_CHOICE):
            by_cell = map(Measured, *measure.formula(choices))
            for of_cell, cell, measured in zip(rows, cells, by_cell, strict=True):
                of_cell += rows_of(repeat(cell.method), self.candidates.labels, repeat(cell.level), measure, measured)
        return rows

    def _candidate_rows(self, sums: np.ndarray, count: int) -> list[Row]:
        assert self.risk
        cells, traces = self.cells_of(EACH_CANDIDATE), np.array(self.risk.pseudo_true.traces, float)
        fits = selection_sums.candidate_sums(sums, count, self.candidates.k, traces)
        measured = measure_rows(cells, [self._measures_of(EACH_CANDIDATE)] * len(cells), fits)
        statuses = selection_sums.status_counts(sums).copy()
        statuses[:, int(status.SEPARATED)] = 0  # a separated fit is in all these measures, so it is no failure
        return cell_by_cell(measured, failure_rows(cells, statuses, [count] * len(cells)))

    def published(self, records: np.ndarray) -> Published:
        chosen = np.nan_to_num(records[CHOSEN], nan=len(self.candidates))
        return Published([records[VALUE], None, None, None], ([*self.candidates.labels, ""], chosen))

    def restore(self, published: Published, records: np.ndarray) -> None:
        assert published.targets
        names, positions = published.targets
        numbers = {label: number for number, label in enumerate(self.candidates.labels)}
        records[VALUE] = published.values[0]
        records[CHOSEN] = np.array([numbers.get(name, np.nan) for name in names])[positions]


class _Recorder(NamedTuple):
    """Adds the steps that fill one method's records [field, cell, tile]."""

    tape: Tape
    tile: np.ndarray
    records: Tile
    quantities: Mapping[str, Tile]
    """The contest's."""

    def choice(self, choice: Tile) -> None:
        self._put(0, choice[:, None])
        if "loss" in self.quantities:
            self._put(LOSS, self._chosen_and_least("loss", choice[CHOSEN, None])[:, None])
            self._put(MODEL_ERROR, self._chosen_and_least("model_error", choice[CHOSEN, None])[:1, None])

    def average(self, loss: Tile, model_error: Tile) -> None:
        self._put(LOSS, loss[None])
        self._put(MODEL_ERROR, model_error[None])
        self._put(LEAST_LOSS, self._chosen_and_least("loss", self.tape.values(1))[1:, None])

    def candidates(self) -> None:
        for field, name in _OF_A_CANDIDATE.items():
            self._put(field, self.quantities[name][None])

    def _put(self, first_field: int, values: Tile) -> None:
        self.tape.call(intervals.record, values, self.tile, self.records[first_field : first_field + len(values)])

    def _chosen_and_least(self, quantity: str, chosen: Tile) -> Tile:
        values = self.tape.values(2)
        self.tape.call(selection.chosen_and_least, self.quantities[quantity], chosen, values)
        return values
