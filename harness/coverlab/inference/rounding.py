"""How large a standard error rounding alone can make, so that a variance which is really zero is not reported."""

from dataclasses import dataclass

from coverlab.estimators.estimates import Estimates, ModelEstimates
from coverlab.estimators.families import Y
from coverlab.estimators.statistics import StatisticEstimates
from coverlab.expressions.graph import apply, mean, variable
from coverlab.expressions.program import Program
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import intervals, sandwich

ULPS = 5e-16
"""The relative rounding error of an estimate."""
_CANCELLED = 1e-11  # what is left of terms that should sum to zero, beside their root sum of squares
_UNCONVERGED = 3e-8  # Newton's method stops within 1e-8 standard errors, so its scores sum to zero only that well


@dataclass(frozen=True)
class Rounding:
    """An error below noise [t], or below `precision` times its estimate, estimates nothing."""

    noise: Tile
    precision: float = 0.0


def no_rounding(estimates: Estimates) -> Rounding:
    """For an error that nothing cancels in, such as one from a known sigma."""
    return Rounding(estimates.tape.values(len(estimates.values)))


def has_quantiles(estimates: Estimates) -> bool:
    """A quantile of tied values really is the same in every resample, so its error of 0 stands."""
    return isinstance(estimates, StatisticEstimates) and bool(estimates.statistics.quantiles)


def rounding(estimates: Estimates, refits: int = 0) -> Rounding:
    """For a variance from scores; or with `refits`, one that sums so many squared differences of estimates."""
    if has_quantiles(estimates):
        return no_rounding(estimates)
    noise = estimates.once(("noise", refits > 0), lambda: _noise(estimates, refits > 0))
    if isinstance(estimates, ModelEstimates):
        return Rounding(noise, ULPS * refits**0.5)
    return Rounding(noise, ULPS * max(refits, 1) ** 0.5)


def _noise(estimates: Estimates, refitted: bool) -> Tile:
    """A small share of the standard error that independent rows would give."""
    tape, scale, noise = estimates.tape, estimates.tape.constant([1.0]), estimates.tape.values(len(estimates.values))
    if not isinstance(estimates, ModelEstimates):
        variances, times = tape.values(len(noise)), _CANCELLED**2
        for (columns, scores, directions), targets in estimates.linearised_parts(True):
            tape.call(
                sandwich.sandwich, columns, scores, directions, weights=estimates.weights, variances=variances[targets]
            )
    elif not estimates.fit.family.least_squares:
        variances, times = estimates.solved(True)[1], _UNCONVERGED**2
    else:
        fit = estimates.fit
        variances, scale, times = estimates.solved(True)[1], fit.pearson, _CANCELLED**2 / fit.n
        if refitted:  # a refit sees the response, which may be far larger than the residuals
            rss, scale = variable("rss"), tape.values(1)
            squares = rss + (ULPS / _CANCELLED) ** 2 * fit.n * mean(Y * Y)
            Program(tape, fit.n, {Y: fit.y, rss: fit.pearson}).write([(apply("where", rss, squares, 0), scale)])
    tape.call(intervals.root_products, variances=variances, scale=scale, multiplier=times, out=noise)
    return noise
