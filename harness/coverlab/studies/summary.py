"""Applies the measures' formulas to sums, and makes the rows of a summary."""

from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from coverlab.measures import in_groups
from coverlab.measures.definition import Group, Measure
from coverlab.measures.failures import boundary, failed, failed_for
from coverlab.measures.monte_carlo import Measured
from coverlab.measures.of_intervals import width
from coverlab.measures.sums import CandidateSums, ChoiceSums, IntervalSums, Statuses
from coverlab.studies.plan import Cell, Row
from coverlab_kernels.statistics import status

Measures = Sequence[Measure[Any]]


def rows_of(
    methods: Iterable[str], targets: Iterable[str], levels: Iterable[float], measure: Measure[Any], measured: Measured
) -> list[Row]:
    """One for each of the values. A curve has thousands, and `Row(...)` would take twice as long to make them."""
    values, errors, used = measured
    fields = zip(methods, targets, levels, repeat(measure.name), values.tolist(), errors.tolist(), used.tolist())
    return list(map(tuple.__new__, repeat(Row), fields))


@np.errstate(all="ignore")
def measure_rows(
    cells: Sequence[Cell], wanted: Sequence[Measures], sums: IntervalSums | ChoiceSums | CandidateSums | Statuses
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


def interval_rows(cells: Sequence[Cell], wanted: Sequence[Measures], sums: IntervalSums) -> list[list[Row]]:
    """As `measure_rows`, with the measures that explain an infinite width."""
    wanted = list(wanted)
    for c in sums.unbounded_sets.nonzero()[0]:
        if width in wanted[c]:
            wanted[c] = [*wanted[c], *in_groups(Group.UNBOUNDED)]
    return measure_rows(cells, wanted, sums)


def cell_by_cell(*parts: Sequence[Sequence[Row]]) -> list[Row]:
    """All the first cell's rows from each part, then the second's, and so on."""
    return list(chain.from_iterable(chain.from_iterable(zip(*parts, strict=True))))
