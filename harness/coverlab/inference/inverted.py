"""The interval that inverts the wild bootstrap's test: the hull of the hypotheses that it does not reject."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from coverlab.estimators.estimates import repeated
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.estimators.targets import Targets
from coverlab.expressions.graph import ZERO, Node
from coverlab.expressions.program import Program, column_in, number_in
from coverlab.expressions.resolve import fill
from coverlab.inference.base import Analysis, Records, Setting
from coverlab.inference.bootstrap import NullImposed, restricted_residuals
from coverlab.inference.options import OptionError
from coverlab.inference.schemes import Wild
from coverlab.inference.wald import wald_records
from coverlab.inference.zero_errors import restore_zero_errors
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import intervals, inversion

_RATIOS = (0.0, 1.0, -1.0)
"""A resample's estimate is linear in the hypothesis and its variance quadratic, so three hypotheses give them all."""


@dataclass(frozen=True)
class Inverted(NullImposed):
    is_test = False
    extra_measures = ()

    def settled(self, setting: Setting) -> "Inverted":
        if self.se and self.se.nodes:
            raise OptionError("se", "the inverted interval needs 'se' to be a word")
        return super().settled(setting)

    @property
    def choices(self) -> Mapping[str, object]:
        return {**super().choices, "interval": "inverted", "impose_null": True}

    def work(self, setting: Setting) -> float:
        return super().work(setting) * len(_RATIOS) * len(setting.model.labels)

    @property
    def draws_held(self) -> int:
        return self.resamples * len(inversion.COEFFICIENTS)

    def attach(self, analysis: Analysis) -> Records:
        assert self.se
        estimates, tape, levels = analysis.model_estimates, analysis.sample.tape, analysis.levels
        variances, rounding = self.se.of(estimates), self.se.rounding(estimates)
        records = wald_records(estimates, estimates.values, variances, np.ones(len(levels)), rounding)
        # The test rejects where (1 + the resamples as extreme) / (B + 1) is at most half of 1 - level.
        enough = np.array([math.floor((self.resamples + 1) * (1 - level) / 2 + 1e-9) for level in levels], float)
        for t, cells in enumerate(records.cells.swapaxes(0, 1)):
            estimate, se = number_in(cells[intervals.ESTIMATE]), number_in(cells[intervals.SE])
            farthest = tape.values(2, len(levels))
            tape.call(inversion.farthest_kept, self._ratios(estimates, t, se), enough, farthest)
            for level in range(len(levels)):
                below, above = (se * number_in(side, level) for side in farthest)
                limits = Program(tape, 1).numbers([estimate - below, estimate + above])
                tape.call(intervals.place_limits, limits, cells[:, level])
        restore_zero_errors(analysis.estimator, estimates, records.cells)
        return records

    def _ratios(self, estimates: ModelEstimates, t: int, se: Node) -> Tile:
        """[COEFFICIENTS, resample], in units of the sample's error."""
        scheme, variance, tape, fit = self.scheme, self.se, estimates.tape, estimates.fit
        assert isinstance(scheme, Wild) and variance
        one = Targets.of([("", estimates.targets.nodes[t])], estimates.targets.forms)
        target = ModelEstimates(estimates.frame, fit, one)
        residuals = [column_in(restricted_residuals(estimates, t, ratio * se)) for ratio in _RATIOS]
        # Leaving the fitted mean out of the resamples leaves their departures from the hypothesis, with all digits.
        origin, offset = number_in(target.at(tape, tape.values(fit.size))[0]), fit.offset
        stream = estimates.frame.stream(*scheme.purpose(self.resamples))

        def coefficients(body: Tape, turn: np.ndarray) -> Tile:
            multiplier, departures, variances = scheme.multipliers(estimates, stream, body), [], []
            responses = [(ZERO if offset is None else column_in(offset)) + one * multiplier for one in residuals]
            for y in Program(body, fit.n).columns(responses):
                again = target.on(estimates.frame.with_response(body, y))
                departures.append((number_in(again.values) - origin) / se)
                variances.append(number_in(variance.of(again).values) * variance.of(again).factor / (se * se))
            return Program(body, 1).numbers(_coefficients(departures, variances))

        return repeated(tape, self.resamples, coefficients)


def _coefficients(departures: list[Node], variances: list[Node]) -> list[Node]:
    """From the values at the `_RATIOS`. A variance that does not move with the hypothesis must not by rounding."""
    (a, up, down), (c, rise, fall) = departures, variances
    moves = "where((rise + fall) / 2 - c > 1e-12 * c, term, 0)"
    d, e = (fill(moves, rise=rise, fall=fall, c=c, term=term) for term in ((rise - fall) / 4, (rise + fall) / 2 - c))
    return [a, (up - down) / 2, c, d, e]
