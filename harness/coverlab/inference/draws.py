"""Intervals from draws of the targets, whether they come from resamples or from a posterior: one definition each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coverlab.errors import InputError
from coverlab.estimators.estimates import ULPS, Estimates, Rounding
from coverlab.expressions.across_rows import sort_columns
from coverlab.expressions.graph import table
from coverlab.expressions.program import Program, column_in
from coverlab.expressions.resolve import fill
from coverlab.expressions.syntax import parse
from coverlab.inference.base import Analysis, Records
from coverlab.inference.options import Entry, named
from coverlab.inference.wald import critical_values
from coverlab_kernels.numerics import sorting
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import bootstrap
from coverlab_kernels.statistics.intervals import ESTIMATE, FIELDS, LOWER, SE, UPPER

USUAL_DRAWS = 999
MOST_DRAWS = 10**7


@dataclass(frozen=True, kw_only=True)
class Interval(Entry):
    """Its limits, in the `estimate`, its `se`, the normal critical value `z`, and the quantiles `low` and `high`.

    In large samples they must tend to the estimate less and plus z times `se`.
    """

    lower: str = "low"
    upper: str = "high"
    bias_corrected: bool = False
    """The quantiles' tails are Efron's bias-corrected ones."""
    accelerated: bool = False
    """They are accelerated too."""
    calibrated: bool = False
    """Each tail is the one that gives the resamples' own intervals the right share of misses on that side."""
    of_pivots: bool = False
    """The draws are t statistics, and `se` is the sample's own. Otherwise it is the spread of the draws."""
    folded: bool = False
    """The draws lose their signs, and `high` has the whole of 1 - level above it."""

    @property
    def is_adjusted(self) -> bool:
        """Its quantiles may lie anywhere among the draws."""
        return self.bias_corrected or self.calibrated

    @property
    def uses_quantiles(self) -> bool:
        return not {"low", "high"}.isdisjoint([*parse(self.lower).names(), *parse(self.upper).names()])


INTERVALS = named(
    {
        "percentile": Interval(),
        "basic": Interval(lower="2 * estimate - high", upper="2 * estimate - low"),
        "normal": Interval(lower="estimate - z * se", upper="estimate + z * se"),
        "bc": Interval(bias_corrected=True),
        "bca": Interval(bias_corrected=True, accelerated=True),
        "calibrated": Interval(calibrated=True),
        # With few clusters a resample can be the sample itself, and that tie must not reject by rounding.
        "studentized": Interval(
            lower="estimate - (high + 1e-11) * se", upper="estimate - (low - 1e-11) * se", of_pivots=True
        ),
        "symmetric": Interval(
            lower="estimate - (high + 1e-11) * se", upper="estimate + (high + 1e-11) * se", of_pivots=True, folded=True
        ),
    }
)


def enough_draws(levels: Sequence[float]) -> int:
    """The default number B of draws: 999, or the fewest with (B + 1) alpha >= 1 in the most extreme tail alpha."""
    level = max(levels)
    count = max(USUAL_DRAWS, math.ceil(2 / (1 - level) * (1 - 1e-8)) - 1)
    if count > MOST_DRAWS:
        raise InputError(f"the level {level!r} needs {count:,} draws to have limits, and the most is {MOST_DRAWS:,}")
    return count


class Draws:
    """values [t, draw] and their standard deviations `spread` [t]."""

    def __init__(self, values: Tile, estimates: Estimates) -> None:
        self.tape, self.values, self.spread = estimates.tape, values, estimates.tape.values(len(values))
        centres, _ = estimates.at_the_boundary
        self.tape.call(
            bootstrap.standard_deviations,
            draws=values,
            estimates=centres,
            tied=ULPS if estimates.can_tie else 0.0,
            out=self.spread,
        )
        self._sorted: tuple[Tile, Tile | None, Tile] | None = None

    def _in_order(self, tail: float) -> tuple[Tile, Tile | None, Tile]:
        """As far into each tail as that. Only a short tail is quicker to find than the whole order."""
        tape, (count, size) = self.tape, self.values.shape[:2]
        if self._sorted is None or (self._sorted[1] is not None and tail == 1):
            kept = max(sorting.SHORTEST_TAIL, sorting.room(int((size + 1) * tail) + 1))
            if tape.eager or 8 * kept > size:
                ordered, counts = sort_columns(tape, self.values)
                self._sorted = ordered, None, counts
            else:
                lowest, highest, counts = tape.values(count, kept), tape.values(count, kept), tape.values(count)
                tape.call(sorting.sort_tails, self.values, lowest=lowest, highest=highest, counts=counts)
                self._sorted = lowest, highest, counts
        return self._sorted

    def records(
        self,
        analysis: Analysis,
        interval: Interval,
        centres: tuple[Tile, Tile],
        errors: Tile,
        rounding: Rounding,
        acceleration: Tile | None = None,
        shares: Tile | None = None,
    ) -> Records:
        """`centres` are the estimates [t] and their statuses [t], and errors [t] their standard errors.

        shares [t, draw] are the tails at which the resamples' own intervals would reach the sample's estimate.
        """
        tape, (values, statuses), levels = self.tape, centres, np.array(analysis.levels)
        tails = np.column_stack([(1 - levels) / (1 if interval.folded else 2), critical_values(analysis.levels)])
        ordered, highest, counts = self._in_order(1 if interval.is_adjusted else tails[:, 0].max())
        ordered_shares, share_counts = (None, None) if shares is None else sort_columns(tape, shares)
        shape = len(values), len(levels), tape.width
        fields = tape.columns(len(FIELDS), len(values) * len(levels))
        are_limits = (interval.lower, interval.upper) == ("low", "high")
        low, high = (fields[LOWER], fields[UPPER]) if are_limits else tape.columns(2, fields.shape[1])
        cells, lost = fields.reshape(-1, *shape), tape.values(*shape[:2])
        tape.call(
            bootstrap.quantiles,
            are_pivots=interval.of_pivots,
            draws=self.values,
            ordered=ordered,
            highest=highest,
            counts=counts,
            estimates=values,
            errors=errors,
            noise=rounding.noise,
            precision=rounding.precision,
            acceleration=acceleration,
            ordered_shares=ordered_shares,
            share_counts=share_counts,
            estimate_status=statuses,
            tails=tails,
            cells=cells,
            lows=low.reshape(shape),
            highs=high.reshape(shape),
            lost=lost,
        )
        if not are_limits:
            columns = {"estimate": fields[ESTIMATE], "se": fields[SE], "low": low, "high": high}
            slots = {name: column_in(column) for name, column in columns.items()}
            slots["z"] = table(np.tile(tails[:, 1], len(values)))
            limits = (fill(interval.lower, **slots), fields[LOWER]), (fill(interval.upper, **slots), fields[UPPER])
            Program(tape, len(low)).write(limits)
        return Records(cells, lost, draws=self.values)
