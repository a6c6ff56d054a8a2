"""How strongly each replicate speaks against the hypothesis, counted in classes, for size-adjusted power.

Counts add up like any other sum, so a scenario is set beside its null twin only when they are summarised. Near a t
ratio of 2 a class is 0.016 wide, which moves a power by about 0.00002.
"""

from collections.abc import Sequence

import numpy as np

from coverlab.measures.of_power import adjusted_power
from coverlab.measures.sums import Evidence
from coverlab.studies.plan import Cell, Row
from coverlab.studies.summary import measure_rows
from coverlab_kernels.statistics.tally import SPAN

CLASSES = 512
EVIDENCE_SUMS = tuple(f"evidence in class {k} of {CLASSES}" for k in range(CLASSES))


def of_p_values(p_values: np.ndarray) -> np.ndarray:
    """On about the scale of a t ratio."""
    return np.sqrt(-2 * np.log(p_values))


def counted(evidence: np.ndarray) -> np.ndarray:
    """[span, cell, class], of evidence [cell, replicate] from 0 to infinity. NaN is not counted."""
    cells, count = evidence.shape
    spans, known = -(-count // SPAN), ~np.isnan(evidence)
    classes = np.minimum(CLASSES * (1 - 2 / (evidence[known] + 2)), CLASSES - 1).astype(np.int64)
    owners = (np.arange(count) // SPAN * cells + np.arange(cells)[:, None])[known]
    return np.bincount(owners * CLASSES + classes, minlength=spans * cells * CLASSES).reshape(spans, cells, CLASSES)


def adjusted_rows(
    cells: Sequence[Cell], sums: np.ndarray, null_cells: Sequence[Cell], null_sums: np.ndarray
) -> list[Row]:
    """For a scenario's cells, from its sums [cell, sum] and its twin's, which end in the counts."""
    places = {cell: c for c, cell in enumerate(null_cells)}
    both = [c for c, cell in enumerate(cells) if cell in places and sums[c, -CLASSES:].any()]
    if not both:
        return []
    shared = [cells[c] for c in both]
    null = null_sums[[places[cell] for cell in shared], -CLASSES:]
    evidence = Evidence(null, sums[both, -CLASSES:], size=np.array([1 - cell.level for cell in shared]))
    return [row for (row,) in measure_rows(shared, [[adjusted_power]] * len(shared), evidence)]
