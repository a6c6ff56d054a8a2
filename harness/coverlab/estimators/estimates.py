"""What an estimator has made of a frame: estimates, their statuses and their influences. Inference starts from here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

import numpy as np

from coverlab.data.clusters import Clusters
from coverlab.data.frame import Frame
from coverlab.data.rows import Rows
from coverlab.expressions.graph import Node
from coverlab.expressions.resolve import fill
from coverlab_kernels.runtime.control import repeat
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import intervals, resampling, sandwich

T = TypeVar("T")

ULPS = 5e-16
"""The relative rounding error of an estimate."""
CANCELLED = 1e-11
"""What is left of terms that should sum to zero, beside their root sum of squares."""


class Bread(Enum):
    """Which information is inverted. They differ only where a likelihood's link is not the canonical one."""

    EXPECTED = auto()
    OBSERVED = auto()


class Influences(NamedTuple):
    """Each row's first-order share of the error in some targets, kept in factors so that no column need be stored.

    Row i's influence on target t is directions[t] times its score: x_i scores[0, i] for the p coefficients of
    `columns` [p, n], then one column of `scores` for each other parameter. It is 0 for a row that is not there.
    """

    columns: Tile
    scores: Tile
    directions: Tile
    targets: slice


class Leverages(NamedTuple):
    h: Node
    mean: Node
    largest: Node
    status: Tile
    """[1]: `LEVERAGE_ONE` where the largest is 1."""
    tape: Tape
    """Where work on them goes. It is eager if they are the same in every replicate."""


class Rounding(NamedTuple):
    """A standard error below noise [t], or below `precision` times its estimate, estimates nothing."""

    noise: Tile
    precision: float = 0.0


class Within(NamedTuple):
    """A resample that is itself to be resampled, by steps on `tape`. Its row i is the sample's rows[i]."""

    tape: Tape
    rows: Tile


class Estimates(ABC):
    values: Tile
    """[t]."""
    status: Tile
    """[t]."""
    p: int
    """Parameters, for degrees of freedom."""
    can_tie = False
    """Whether every resample may really give the same estimate, as for a quantile of tied values."""
    may_be_a_total = False
    """Whether only computing them can show if they depend on the number of rows."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.tape, self.n = frame, frame.tape, frame.rows.n
        self._shared: dict[Hashable, object] = {}

    @cached_property
    def rows(self) -> Rows:
        """Those that its degrees of freedom count."""
        return self.frame.rows

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        """Work that several methods may want."""
        if key not in self._shared:
            self._shared[key] = build()
        return cast(T, self._shared[key])

    @abstractmethod
    def on(self, resample: Frame) -> "Estimates":
        """The same estimator on a resample of its frame."""

    @abstractmethod
    def influences(self, bread: Bread) -> list[Influences]:
        """In parts, each for a run of the targets."""

    @property
    @abstractmethod
    def leverages(self) -> Leverages: ...

    @abstractmethod
    def rounding(self, refits: int = 0) -> Rounding:
        """For a variance from influences; or with `refits`, one that sums so many squared changes in the estimates."""

    def share_of_the_row_errors(self) -> Tile:
        """[t]: a `Rounding`'s noise, as a small share of the standard error that independent rows would give."""
        variances = self.squared_influences(Bread.EXPECTED, self.rows.frequencies)
        noise = self.tape.values(len(variances))
        self.tape.call(
            intervals.root_products,
            variances=variances,
            scale=self.tape.constant([1.0]),
            multiplier=CANCELLED**2,
            out=noise,
        )
        return noise

    def no_rounding(self) -> Rounding:
        """For an error that nothing cancels in, such as one from a known sigma."""
        return Rounding(self.tape.values(len(self.values)))

    @cached_property
    def deletable(self) -> Rows:
        """The rows that a jackknife leaves out in turn."""
        return self.rows

    @property
    def linear_in_the_response(self) -> bool:
        """Then the change without a row or a cluster has a closed form."""
        return False

    @property
    def at_the_boundary(self) -> tuple[Tile, Tile]:
        """The values [t] and statuses [t], with their limits where a parameter has run to a family's boundary."""
        return self.values, self.status

    def squared_influences(self, bread: Bread, omega: Tile | None) -> Tile:
        """[t]: the sums over the rows of omega [n] times the squared influence."""
        sums = self.tape.values(len(self.values))
        for part in self.influences(bread):
            self.tape.call(
                sandwich.sandwich,
                columns=part.columns,
                scores=part.scores,
                directions=part.directions,
                weights=omega,
                variances=sums[part.targets],
            )
        return sums

    def influence_columns(self, bread: Bread) -> Tile:
        """[t, n]."""
        columns = self.tape.columns(len(self.values), self.n)
        for part in self.influences(bread):
            for direction, column in zip(part.directions, columns[part.targets], strict=True):
                self.tape.call(
                    sandwich.influences, columns=part.columns, scores=part.scores, direction=direction, out=column
                )
        return columns

    def deletions(self, clusters: Clusters | None = None) -> Tile:
        """[t, unit]: the changes in the estimates without each row, or each cluster."""
        return self.once(("deletions", clusters), lambda: self._deletions(clusters))

    def _deletions(self, clusters: Clusters | None) -> Tile:
        units = clusters or Clusters((1,), self.n)
        changes = repeated(
            self.tape, len(units), lambda body, turn: self.on(left_out(self.frame, body, units, turn)).values
        )
        self.tape.call(resampling.centre, changes, self.values)
        return changes

    def with_copies(self, times: int) -> Tile:
        """[t, 1]: the estimates with every unit there so many times."""
        copies = self.tape.columns(self.n)
        copies[:] = times
        return repeated(self.tape, 1, lambda body, _: self.on(self.frame.with_frequencies(body, copies, False)).values)

    def resampled_pairs(self, stream: Callable[[], Tile], count: int, within: Within | None = None) -> Tile | None:
        """The pairs bootstrap's draws [t, count], if there is a quicker way than refitting. Each stream is the same."""
        return None

    def reweighted(self, draw: Callable[[Tape], Tile], count: int) -> Tile | None:
        """Likewise for any frequencies, of which `draw(body)` makes a group at a time."""
        return None


def one_for_each(tape: Tape, columns: Tile) -> list[Influences]:
    """From influences [t, n] that are stored whole."""
    one = tape.constant([[1.0]])
    return [Influences(columns[:0], columns[t : t + 1], one, slice(t, t + 1)) for t in range(len(columns))]


def repeated(tape: Tape, count: int, build: Callable[[Tape, np.ndarray], Tile]) -> Tile:
    """Play the steps that `build(body, turn)` adds so many times, and keep its values [k] as columns [k, count]."""
    body, turn = tape.body(), np.zeros(1, np.int64)
    values = build(body, turn)
    kept = tape.columns(len(values), count)
    body.call(intervals.record, values[None], turn, kept[None])
    tape.call(repeat, body, count, turn)
    return kept


def left_out(frame: Frame, body: Tape, units: Clusters, turn: np.ndarray) -> Frame:
    """Without the rows of that turn's unit."""
    frequencies = body.columns(frame.rows.n)
    body.call(resampling.leave_out, units.starts, turn, frequencies)
    return frame.with_frequencies(body, units.in_place(body, frequencies), sums_to_n=False)


def finite(estimate: Node) -> Node:
    """An infinite estimate counts as none."""
    return fill("where(abs(a) < inf, a, nan)", a=estimate)
