"""The sup-t band: each estimate on a curve, plus and minus its error times a quantile of the largest t ratio."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverlab.data.distributions import DISTRIBUTIONS, NORMAL
from coverlab.data.draws import Draw
from coverlab.digests import digest
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.estimators.targets import Targets
from coverlab.expressions.across_rows import sort_columns
from coverlab.expressions.graph import apply
from coverlab.expressions.program import Program, column_in
from coverlab.inference.adjusted import Adjusted, copied
from coverlab.inference.asymptotics import Asymptotics
from coverlab.inference.base import Analysis, Records, Setting
from coverlab.inference.bootstrap import Bootstrap, NullImposed
from coverlab.inference.draws import enough_draws
from coverlab.inference.options import OptionError
from coverlab.inference.posterior import Posterior
from coverlab.inference.wald import REFERENCES, Wald
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import bands

_ON_A_TABLE = 49_999
"""Draws, for a critical value that is good to about 0.3%. In a study their errors average out."""


@dataclass(frozen=True)
class _Band(Adjusted):
    """It replaces the limits at the `points`, which are the last targets."""

    points: tuple[str, ...]

    def settled(self, setting: Setting) -> Self:
        if not self.points or setting.predicting:
            raise OptionError("band", "a simultaneous band is for the points of a 'curve'")
        return replace(self, inner=self.inner.settled(setting))

    @property
    def choices(self) -> Mapping[str, object]:
        return {**self.inner.choices, "band": digest(self.points)}

    def widened(self, analysis: Analysis, records: Records, largest: Tile, never_narrower: bool = False) -> Records:
        """largest [draw] is the largest ratio over the points."""
        tape = analysis.sample.tape
        (ordered,), count = sort_columns(tape, largest[None])
        cells = copied(tape, records.cells)
        levels, on_curve = np.array(analysis.levels), cells[:, -len(self.points) :]
        tape.call(bands.widen, ordered, count, levels, never_narrower=never_narrower, cells=on_curve)
        return replace(records, cells=cells)

    def asymptotic_interval_variance(self, asymptotics: Asymptotics, estimator: Estimator) -> None:
        return None


@dataclass(frozen=True)
class BandFromErrors(_Band):
    """The ratios are drawn from the normal, or the multivariate t, that the method's own covariances give."""

    inner: Wald
    draws: int = 0

    def settled(self, setting: Setting) -> Self:
        band = super().settled(setting)
        setting.require("band", "a simultaneous band from standard errors", (Gives.MODEL,))
        if band.inner.se.nodes:
            raise OptionError("band", "a simultaneous band needs covariances, so 'se' must be a word")
        if REFERENCES[band.inner.reference].by_satterthwaite or len(set(band.inner.df)) > 1:
            raise OptionError("band", "a simultaneous band needs the same degrees of freedom at every point")
        usual = max(enough_draws(setting.levels), _ON_A_TABLE if setting.on_a_table else 0)
        return replace(band, draws=self.draws or usual)

    @property
    def choices(self) -> Mapping[str, object]:
        return {**super().choices, "draws": self.draws}

    def work(self, setting: Setting) -> float:
        return super().work(setting) + self.draws * (4 + len(self.points) / 8) / setting.process.n

    @property
    def draws_held(self) -> int:
        return -(-self.draws * 8 // len(self.points))

    def attach(self, analysis: Analysis) -> Records:
        records, estimates, tape = self.inner.attach(analysis), analysis.model_estimates, analysis.sample.tape
        program = Program(tape, self.draws, stream=analysis.sample.stream("band", self.draws))
        normals = program.columns([Draw(NORMAL, ("band", k)).node(0, 1) for k in range(estimates.p)])
        largest = tape.columns(self.draws)
        tape.call(bands.largest_projections, self._directions(estimates), normals, largest)
        if self.inner.reference != "normal":
            (df,) = analysis.evaluation.in_tiles([self.inner.degrees(analysis.estimator, estimates).first])
            divisor = apply("sqrt", Draw(DISTRIBUTIONS["chisq"], ("band",)).node(df) / df)
            largest = program.column(column_in(largest) / divisor)
        return self.widened(analysis, records, largest, never_narrower=True)

    def _directions(self, estimates: ModelEstimates) -> Tile:
        """[point, parameter]: each point's gradient times a square root of the parameters' covariance matrix."""
        tape, p, every = estimates.tape, estimates.p, Targets.every(estimates.fit.size)
        targets = Targets(every.labels[:p], every.nodes[:p], every.rows[:p])
        parameters = type(estimates)(estimates.frame, estimates.fit, targets, conditioned=True)
        root, directions = tape.values(p, p), tape.values(len(self.points), p)
        tape.call(bands.square_root, self.inner.se.products(parameters), root)
        tape.call(linalg.multiply, estimates.gradients[-len(self.points) :, :p], root.swapaxes(0, 1), directions)
        return directions


@dataclass(frozen=True)
class BandFromDraws(_Band):
    """The ratios are a bootstrap's pivots, or else the draws' distances from the estimate over its error."""

    inner: Bootstrap | Posterior

    def settled(self, setting: Setting) -> Self:
        if isinstance(self.inner, NullImposed):
            raise OptionError("band", "a simultaneous band needs resamples of the whole curve, with no 'impose_null'")
        return super().settled(setting)

    @property
    def choices(self) -> Mapping[str, object]:
        return {**super().choices, "band draws": self.draws_held}

    @property
    def draws_held(self) -> int:
        return self.inner.draws if isinstance(self.inner, Posterior) else self.inner.draws_held

    def work(self, setting: Setting) -> float:
        return super().work(setting) + self.draws_held * len(self.points) / setting.process.n

    def attach(self, analysis: Analysis) -> Records:
        records = self.inner.attach(analysis.with_draws() if isinstance(self.inner, Posterior) else analysis)
        draws = records.draws if records.pivots is None else records.pivots
        assert draws is not None
        largest, on_curve = analysis.sample.tape.columns(draws.shape[1]), slice(-len(self.points), None)
        analysis.sample.tape.call(
            bands.largest_ratios,
            draws[on_curve],
            records.cells[:, on_curve, 0],
            records.pivots is not None,
            out=largest,
        )
        return self.widened(analysis, records, largest)
