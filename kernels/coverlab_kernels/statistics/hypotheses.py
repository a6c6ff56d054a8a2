"""Test statistics, and the records that tests become."""

import math
from typing import Annotated

from coverlab_kernels.numerics.linalg import factor, solve
from coverlab_kernels.simd.blocks import blocks, fold, in_sample
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.lanes import larger, like, smaller, sqrt, where
from coverlab_kernels.simd.types import In, Out, Plain, Scratch
from coverlab_kernels.statistics.intervals import ESTIMATE, FIELDS, LOWER, SE, STATUS, UPPER, finite
from coverlab_kernels.statistics.status import BOUNDARY, NOT_ESTIMABLE, flag

P_VALUE = len(FIELDS)
"""The field after the status."""
TEST_FIELDS = (*FIELDS, "p_value")
_SINGULAR = 1e-12


@kernel
def wald_statistic(
    cells: Annotated[In, FIELDS, "q"],
    hypothesis: Annotated[Plain, "q"],
    products: Annotated[In, "q, q"],
    work: Annotated[Scratch, "q + 1, q"],
    out: Annotated[Out, 1],
    status: Annotated[Out, 1],
) -> None:
    """e' inv(V) e, for the estimates less the hypothesis. It has no value if V is singular.

    V has the cells' standard errors, and the correlations of `products`, of which the lower triangle is read.
    """
    q = len(hypothesis)
    root, errors = work[:q], work[q]
    worst = like(out, 0.0)
    for j in range(q):
        errors[j] = (cells[ESTIMATE, j] - hypothesis[j]) / cells[SE, j]
        worst = where((worst <= BOUNDARY) & (cells[STATUS, j] > worst), cells[STATUS, j], worst)
    statistic = errors[0] * errors[0]
    if q > 1:
        for j in range(q):
            errors[j] *= sqrt(products[j, j])
        regular = factor(products, root) > _SINGULAR
        statistic = where(regular, solve(root, errors), math.nan)
    status[0] = flag(worst, statistic != statistic, NOT_ESTIMABLE)
    out[0] = where(status[0] <= BOUNDARY, statistic, math.nan)


@kernel
def tail_shares(draws: Annotated[In, "draw"], observed: Annotated[In, 1], out: Annotated[Out, 2]) -> None:
    """(1 + the draws at most the observed value) / (count + 1), and the same for at least. NaN draws do not count.

    A tie is in both tails. It is a draw that is far nearer to the observed value than the draws usually are. That
    distance is held to the statistic's own size, or 1, since one ratio over a rounding error would swamp it.
    """
    x, value = blocks(draws), observed[0]
    counts = distances = at_most = at_least = like(x, 0.0)
    for i in range(len(x)):
        distance = abs(x[i] - value)
        counts += where((x[i] == x[i]) & in_sample(draws, i), 1.0, 0.0)
        distances += where((distance < math.inf) & in_sample(draws, i), distance, 0.0)
    count, size = fold(counts), where(abs(value) < math.inf, abs(value), 0.0)
    tolerance = 1e-7 * smaller(fold(distances) / count, larger(1.0, size)) + 1e-13 * size
    for i in range(len(x)):
        at_most += where((x[i] <= value + tolerance) & in_sample(draws, i), 1.0, 0.0)
        at_least += where((x[i] >= value - tolerance) & in_sample(draws, i), 1.0, 0.0)
    known = (value == value) & (count > 0.0)
    out[0] = where(known, (1.0 + fold(at_most)) / (count + 1.0), math.nan)
    out[1] = where(known, (1.0 + fold(at_least)) / (count + 1.0), math.nan)


@kernel
def test_cells(
    statistic: Annotated[In, 1],
    p_value: Annotated[In, 1],
    status: Annotated[In, 1],
    out: Annotated[Out, TEST_FIELDS, "level"],
) -> None:
    """An infinite statistic is recorded as none, and keeps its p-value."""
    state = flag(status[0], (statistic[0] != statistic[0]) | (p_value[0] != p_value[0]), NOT_ESTIMABLE)
    for level in range(out.shape[1]):
        out[ESTIMATE, level] = where(status[0] <= BOUNDARY, finite(statistic[0]), math.nan)
        for field in (SE, LOWER, UPPER):
            out[field, level] = like(state, math.nan)
        out[STATUS, level] = state
        out[P_VALUE, level] = where(state <= BOUNDARY, p_value[0], math.nan)
