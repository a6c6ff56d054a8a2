"""What every way to resample is. A scheme maps a frame to a frame, and the estimator does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from coverlab.data.evaluation import Evaluation
from coverlab.data.frame import Frame
from coverlab.data.rows import Rows
from coverlab.estimators.estimates import Bread, Estimates, repeated
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.expressions.graph import variable
from coverlab.inference.asymptotics import Asymptotics, Meat
from coverlab.inference.base import Setting
from coverlab.inference.options import Entry
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows as row_kernels

OWNER = variable("resample", per_row=True)
"""Makes the noise in a formula a draw for each row."""


@dataclass(frozen=True, kw_only=True)
class Scheme(Entry, ABC):
    """Methods with equal schemes and counts share their resamples."""

    by_cluster: bool = False
    on_clusters: str = ""
    """The name that it has with clusters as its units, if that is another."""

    by_frequencies: ClassVar[bool] = False
    """A resample has the sample's rows so many times each. Otherwise it has each once, with a new response."""
    has_independent_units: ClassVar[bool] = True
    """Otherwise it is their order that keeps their dependence, and a resample's frequencies have lost that."""
    assumes_the_model: ClassVar[bool] = False
    """Its resamples have none of the data's departures from the model's variance."""

    @property
    @abstractmethod
    def needs(self) -> tuple[Gives, ...]: ...

    def suited_to(self, setting: Setting) -> Self:
        """A study may compare it with cluster methods on the same data, but a table's clusters are its units.

        So are a method's own.
        """
        if self.by_cluster or not (setting.clusters_are_units and self.by_frequencies):
            return self
        return replace(self, by_cluster=True, name=self.on_clusters or self.name)

    def purpose(self, count: int) -> tuple[object, ...]:
        """What keys its random stream."""
        return "bootstrap", self.name, count, *(self.choices.values() or [None])

    @abstractmethod
    def resample(self, estimates: Estimates, stream: Tile, body: Tape, turn: np.ndarray) -> Frame:
        """Resample turn[0] of the estimates' frame, by steps on the body."""

    def quick_draws(self, estimates: Estimates, stream: Callable[[], Tile], count: int) -> Tile | None:
        """The resamples' estimates [t, count], if there is a quicker way to them than refitting."""
        return None

    def draws_within(self, estimates: Estimates, resample: Frame, stream: Callable[[], Tile], count: int) -> Tile:
        """The estimates [t, count] of resamples of a resample, by steps on that one's tape."""
        again, own = estimates.on(resample), stream()
        return draws_of(again, partial(self.resample, again, own), count)

    def asymptotic(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        """What n times the variance of the draws tends to, if that is known."""
        return None

    def _sandwich(self, asymptotics: Asymptotics) -> np.ndarray:
        """Over its units. Each draw is a refit, so the bread is the observed one."""
        return asymptotics[Meat.CLUSTERS if self.by_cluster else Meat.ROWS, Bread.OBSERVED]

    def _units(self, rows: Rows) -> int:
        return len(rows.clusters or ()) if self.by_cluster else rows.n


def draws_of(
    estimates: Estimates, resample: Callable[[Tape, np.ndarray], Frame], count: int, tape: Tape | None = None
) -> Tile:
    """[t, count]: the estimates of the resamples that `resample(body, turn)` makes, on `tape` or else their own."""
    return repeated(
        tape or estimates.tape, count, lambda body, turn: estimates.on(resample(body, turn)).at_the_boundary[0]
    )


def observed_rows(estimates: Estimates) -> Rows:
    """All the rows that the analyst has, whichever the estimator uses."""
    whole = Evaluation.of(estimates.frame).frame
    return estimates.once("observed", lambda: whole.where(whole.rows.observed).rows)


def for_each_row(by_cluster: Tile, rows: Rows, body: Tape) -> Tile:
    assert rows.clusters
    by_row = body.columns(rows.n)
    body.call(row_kernels.take, by_cluster, rows.clusters.labels, by_row)
    return by_row
