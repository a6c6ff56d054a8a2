"""Applies the measures' formulas to sums, and makes the rows of a summary."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain, repeat
from typing import Any

import numpy as np

from coverlab.measures import MEASURES, in_groups
from coverlab.measures.definition import Group, Measure
from coverlab.measures.failures import boundary, failed, failed_for
from coverlab.measures.monte_carlo import Measured
from coverlab.measures.of_intervals import rejection, width
from coverlab.measures.of_tails import any_are_heavy
from coverlab.measures.sums import CandidateSums, ChoiceSums, Evidence, IntervalSums, Statuses
from coverlab.studies.plan import Cell, Row
from coverlab_kernels.statistics import status

Measures = tuple[Measure[Any], ...]
_OF_SETS = Group.INTERVALS | Group.CONFIDENCE_SETS


def rows_of(
    methods: Iterable[str], targets: Iterable[str], levels: Iterable[float], measure: Measure[Any], measured: Measured
) -> list[Row]:
    """One for each of the values. A curve has thousands, and `Row(...)` would take twice as long to make them."""
    values, errors, used = measured
    fields = zip(methods, targets, levels, repeat(measure.name), values.tolist(), errors.tolist(), used.tolist())
    return list(map(tuple.__new__, repeat(Row), fields))


@np.errstate(all="ignore")
def measure_rows(
    cells: Sequence[Cell],
    wanted: Sequence[Sequence[Measure[Any]]],
    sums: IntervalSums | ChoiceSums | CandidateSums | Evidence | Statuses,
) -> list[list[Row]]:
    """For each cell, a row for each of the measures that are wanted of it. A formula serves all the cells at once."""
    methods, targets, levels = zip(*cells, strict=True)
    rows = {
        measure: rows_of(methods, targets, levels, measure, measure.formula(sums)) for measure in set().union(*wanted)
    }
    return [[rows[measure][c] for measure in measures] for c, measures in enumerate(wanted)]


def failure_rows(cells: Sequence[Cell], counts: np.ndarray, attempted: Sequence[int]) -> list[list[Row]]:
    """For each cell: `failed`, and a row for each status that occurred. `counts` is [cell, status]."""
    wanted: list[list[Measure[Any]]] = [[failed] for _ in cells]
    failures = {}
    for code in np.flatnonzero(counts.any(0)):
        if code == status.BOUNDARY:
            measure: Measure[Any] = boundary
        else:
            measure = failed_for(status.NAMES[code])
            failures[status.NAMES[code]] = counts[:, code]
        for c in np.flatnonzero(counts[:, code]):
            wanted[c].append(measure)
    return measure_rows(cells, wanted, Statuses(np.array(attempted), counts[:, int(status.BOUNDARY)], failures))


@cache
def own_measures(
    offered: Measures, has_truth: bool = True, has_medians: bool = True, lacking: Group = Group.PAIRED
) -> Measures:
    """Those that a cell has by itself, if it is in none of the groups that are `lacking`."""
    lacking |= Group.PAIRED
    possible = [one for one in offered if (has_truth or not one.needs_truth) and (has_medians or not one.median_of)]
    return tuple(one for one in possible if not one.groups & lacking)


@cache
def _with_paired(own: Measures, of_reference: Measures) -> Measures:
    shared = {measure.name for measure in own if measure in of_reference}
    return *own, *(measure for measure in in_groups(Group.PAIRED) if measure.goes_with in shared)


def with_paired(own: Sequence[Measures], reference: Sequence[int]) -> list[Measures]:
    """For each cell: its `own_measures`, and those that pair it with the cell `reference[cell]`, if not -1."""
    return [own[c] if other in (-1, c) else _with_paired(own[c], own[other]) for c, other in enumerate(reference)]


@np.errstate(all="ignore")
def interval_rows(
    cells: Sequence[Cell],
    offered: Sequence[Measures],
    sums: IntervalSums,
    statuses: np.ndarray,
    reference: Sequence[int],
) -> list[list[Row]]:
    """Of each cell: those of its `own_measures` that apply, the paired ones, any that explain these, and its failures.

    A cell that has results and no set is a point estimator's, and has no measure of intervals. With p-values it
    has `rejection`.
    """
    own = list(offered)
    for c in (sums.sets == 0).nonzero()[0]:
        if statuses[c, int(status.BOUNDARY) + 1 :].sum() < sums.attempted[c]:
            lacking = _OF_SETS if sums.model_variances.used[c] else _OF_SETS | Group.ERRORS
            own[c] = own_measures(own[c], lacking=lacking)
            if sums.tests[c]:
                own[c] = (*own[c], rejection) if sums.deviations.used[c] else (rejection,)
    wanted = with_paired(own, reference)
    for c in sums.unbounded_sets.nonzero()[0]:
        if width in wanted[c]:
            wanted[c] += in_groups(Group.UNBOUNDED)
    if any_are_heavy(sums):
        for measure in in_groups(Group.TAILS):
            for c in np.isfinite(measure.formula(sums).value).nonzero()[0]:
                if MEASURES[measure.goes_with] in wanted[c]:
                    wanted[c] += (measure,)
    failures = failure_rows(cells, statuses, sums.attempted.tolist())
    return [measured + failed for measured, failed in zip(measure_rows(cells, wanted, sums), failures, strict=True)]


def cell_by_cell(*parts: Sequence[Sequence[Row]]) -> list[Row]:
    """All the first cell's rows from each part, then the second's, and so on."""
    return list(chain.from_iterable(chain.from_iterable(zip(*parts, strict=True))))
