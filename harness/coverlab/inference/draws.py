"""Limits from draws of the targets, whether they come from resamples or from a posterior."""

import math
from collections.abc import Sequence

import numpy as np

from coverlab.errors import InputError
from coverlab.estimators.estimates import Estimates
from coverlab.estimators.statistics import sort_columns
from coverlab.inference.base import Analysis, Limits
from coverlab.inference.boundary import with_limits
from coverlab.inference.rounding import ULPS, Rounding, has_quantiles
from coverlab.inference.wald import critical_values
from coverlab_kernels.numerics import sorting
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import bootstrap

USUAL_DRAWS = 999
MOST_DRAWS = 10**7


def enough_draws(levels: Sequence[float]) -> int:
    """The default number B of draws: 999, or the fewest with (B + 1) alpha >= 1 in the most extreme tail alpha."""
    level = max(levels, default=0.0)
    count = max(USUAL_DRAWS, math.ceil(2 / (1 - level) * (1 - 1e-8)) - 1)
    if count > MOST_DRAWS:
        raise InputError(f"the level {level!r} needs {count:,} draws to have limits, and the most is {MOST_DRAWS:,}")
    return count


class Draws:
    """values [t, draw] and their standard deviations [t]."""

    def __init__(self, values: Tile, estimates: Estimates) -> None:
        self.tape, self.values, self.spread = estimates.tape, values, estimates.tape.values(len(values))
        tied = ULPS if has_quantiles(estimates) else 0.0
        self.tape.call(
            bootstrap.standard_deviations, draws=values, estimates=with_limits(estimates)[0], tied=tied, out=self.spread
        )
        self._sorted: tuple[Tile, Tile | None, Tile] | None = None

    def _in_order(self, tail: float) -> tuple[Tile, Tile | None, Tile]:
        """As far into each tail as that. Only a short tail is quicker to find than the whole order."""
        tape, (count, size) = self.tape, self.values.shape[:2]
        if self._sorted is None or (self._sorted[1] is not None and tail == 1):
            kept = sorting.room(int((size + 1) * tail) + 1)
            if tape.eager or 8 * kept > size:
                ordered, counts = sort_columns(tape, self.values)
                self._sorted = ordered, None, counts
            else:
                lowest, highest, counts = tape.values(count, kept), tape.values(count, kept), tape.values(count)
                tape.call(sorting.sort_tails, self.values, lowest=lowest, highest=highest, counts=counts)
                self._sorted = lowest, highest, counts
        return self._sorted

    def limits(
        self,
        analysis: Analysis,
        interval: str,
        centres: tuple[Tile, Tile],
        errors: Tile,
        rounding: Rounding,
        acceleration: Tile | None = None,
    ) -> Limits:
        """`centres` are the estimates [t] and their statuses [t], and errors [t] their standard errors."""
        values, statuses = centres
        tails = np.column_stack([(1 - np.array(analysis.levels)) / 2, critical_values(analysis.levels)])
        ordered, highest, counts = self._in_order(tails[:, 0].max() if acceleration is None else 1)
        cells = analysis.cells()
        lost = self.tape.values(*cells.shape[1:3])
        self.tape.call(
            bootstrap.limits,
            interval=interval,
            draws=self.values,
            ordered=ordered,
            highest=highest,
            counts=counts,
            estimates=values,
            errors=errors,
            noise=rounding.noise,
            precision=rounding.precision,
            acceleration=acceleration,
            estimate_status=statuses,
            tails=tails,
            out=cells,
            lost=lost,
        )
        return Limits(cells, lost, draws=self.values)
