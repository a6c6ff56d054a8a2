"""Large-sample variances from an estimator's influences in large samples."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from coverlab.data.process import Process
from coverlab.estimators.estimates import Bread
from coverlab.inference.asymptotics import Meat
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.truth.dependent import LongRunVariance

_IN_THE_TAIL = 200
_LIGHT_TAIL, _HEAVY_TAIL = 3.0, 2.5
"""A tail's index is the degrees of freedom of a t like it. Above the first it surely has a variance, and below the
second it may have none. The index of a lognormal tail rises further out, so in between more samples are drawn.
"""
_ENOUGH_ROWS, _MOST_ROWS = 2**18, 2**21


class SquaredUnits:
    """The mean square of some units' influences, in each scrambling, and their largest sizes."""

    def __init__(self) -> None:
        self._sums: list[np.ndarray] = []
        self._largest: list[np.ndarray] = []
        self._nonzero = 0

    def add(self, units: np.ndarray, rows: int) -> None:
        """units [target, unit, scrambling] are from samples of so many rows."""
        self._sums.append(rows * np.einsum("tus,tus->ts", units, units))
        # Two of the largest seldom share a bunch of eight, so the bunches' largest will do, and are quicker to order.
        bunches = units.reshape(len(units), units.shape[-1], -1)
        sizes = np.maximum(bunches.max(1), -bunches.min(1))
        self._nonzero += int(np.count_nonzero(sizes, axis=1).min())
        kept = min(_IN_THE_TAIL + 1, sizes.shape[1])
        self._largest.append(np.partition(sizes, -kept, axis=1)[:, -kept:])

    @property
    def tail_index(self) -> np.ndarray:
        """[target]: Hill's estimate."""
        count = max(20, min(_IN_THE_TAIL, self._nonzero // 100))
        largest = np.sort(np.concatenate(self._largest, axis=1), axis=1)[:, -count - 1 :]
        return 1 / np.log(largest[:, 1:] / largest[:, :1]).mean(1)

    @property
    def variance(self) -> np.ndarray:
        """[target, scrambling], scaled to one row."""
        return np.where(self.tail_index[:, None] < _HEAVY_TAIL, np.nan, np.mean(self._sums, axis=0))


class LargeInfluences:
    """`influences(turn)` gives them for each bread [target, row, scrambling], in that turn's samples of the process.

    `design_rows` is the length of a fixed design that the samples repeat, if there is one.
    """

    def __init__(
        self,
        influences: Callable[[int], Mapping[Bread, np.ndarray]],
        process: Process,
        design_rows: int | None,
        is_one_series: bool = False,
    ) -> None:
        self._long_run = LongRunVariance(process.n) if is_one_series else None
        enough_rows = _MOST_ROWS if is_one_series else _ENOUGH_ROWS
        self._process, self._design_rows = process, design_rows
        self._meats: dict[tuple[Meat, Bread], SquaredUnits] = {}
        self._of_the_estimator = SquaredUnits()
        if not design_rows:
            self._meats[Meat.CLUSTERS if process.clusters else Meat.ROWS, Bread.OBSERVED] = self._of_the_estimator
        turn_rows = SCRAMBLINGS * process.n
        for turn in range(-(-_MOST_ROWS // turn_rows)):
            self._add(influences(turn))
            index = self._of_the_estimator.tail_index
            if (turn + 1) * turn_rows >= enough_rows and not ((index > _HEAVY_TAIL - 1) & (index < _LIGHT_TAIL)).any():
                break

    def _add(self, influences: Mapping[Bread, np.ndarray]) -> None:
        clusters, rows = self._process.clusters, self._process.n
        for bread, by_row in influences.items():
            self._meats.setdefault((Meat.ROWS, bread), SquaredUnits()).add(by_row, rows)
            units = by_row
            if clusters:
                units = np.add.reduceat(by_row, clusters.starts[:-1], axis=1)
                self._meats.setdefault((Meat.CLUSTERS, bread), SquaredUnits()).add(units, rows)
            if bread is Bread.OBSERVED and self._design_rows:
                units = self._random_part(units, self._design_rows)
                self._of_the_estimator.add(units, rows)
            if bread is Bread.OBSERVED and self._long_run:
                self._long_run.add(units)

    def _random_part(self, units: np.ndarray, design_rows: int) -> np.ndarray:
        """Where the design is fixed, that is a unit's departure from the mean of its repeats."""
        repeats = self._process.n // design_rows
        by_repeat = units.reshape(len(units), repeats, -1, units.shape[-1])
        departures = by_repeat - by_repeat.mean(1, keepdims=True)
        return departures.reshape(units.shape) * math.sqrt(repeats / (repeats - 1))

    @property
    def variance(self) -> np.ndarray:
        """The estimator's own [target, scrambling], scaled to one row."""
        variance = self._of_the_estimator.variance
        return np.where(np.isnan(variance), np.nan, self._long_run.variance) if self._long_run else variance

    @property
    def sandwiches(self) -> dict[tuple[Meat, Bread], np.ndarray]:
        """What each estimated variance tends to. With no clusters, each row is one."""

        def nearest(meat: Meat, bread: Bread) -> SquaredUnits:
            bread = bread if (Meat.ROWS, bread) in self._meats else Bread.OBSERVED
            return self._meats.get((meat, bread)) or self._meats[Meat.ROWS, bread]

        return {(meat, bread): nearest(meat, bread).variance for meat in (Meat.ROWS, Meat.CLUSTERS) for bread in Bread}
