"""The rows of an estimate as series in time, and the sums over lags and frequencies that are taken of them."""

from functools import cached_property

import numpy as np
import scipy  # it loads `fft` on first use, which most runs are spared

from coverlab.data.clusters import Clusters
from coverlab.data.rows import Rows
from coverlab.expressions.graph import ONE, Node, apply, table
from coverlab.expressions.program import Program
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import serial


class Timeline:
    """Its steps are rows; or `by_period` the clusters, each with the sum of its rows.

    What is not there takes no time: the steps on either side of it are neighbours. Each cluster of rows is a series of
    its own if they are kept `apart`.
    """

    def __init__(self, tape: Tape, rows: Rows, by_period: bool, apart: bool) -> None:
        assert rows.frequency is ONE, "frequencies do not say in what order the rows were drawn"
        self.tape, self._rows = tape, rows
        self._periods = rows.clusters if by_period else None
        self._series = rows.clusters if apart and not by_period else None
        self.room = len(self._periods) if self._periods else rows.n
        self.count: Node = rows.cluster_count if by_period else rows.count
        self.starts = self._series.starts if self._series else np.array([0, self.room])
        self.longest = int(np.diff(self.starts).max())

    def _in_order(self, columns: Tile) -> Tile:
        return self._series.side_by_side(self.tape, columns) if self._series else columns

    @cached_property
    def _there(self) -> Tile | None:
        """[step], before the gaps are closed."""
        if self._rows.multiplicities is None:
            return None
        return self._rows.cluster_multiplicities if self._periods else self._in_order(self._rows.multiplicities)

    @cached_property
    def present(self) -> Tile | None:
        """[step]: 1 where the series have a value. It is None if they always do."""
        return None if self._there is None else self._closed(self._there[None])[0]

    def _closed(self, columns: Tile) -> Tile:
        if self._there is None:
            return columns
        closed = self.tape.columns(len(columns), self.room)
        self.tape.call(serial.close_gaps, columns=columns, present=self._there, starts=self.starts, out=closed)
        return closed

    def series(self, columns: Tile) -> Tile:
        """[k, step], from columns [k, n]."""
        return self._closed(sums_by(self.tape, columns, self._periods) if self._periods else self._in_order(columns))

    def filtered(self, series: Tile, weights: Tile) -> Tile:
        """[k, step]: at each step, the sum of weights [lag] times the value so many steps before."""
        out = self.tape.columns(len(series), self.room)
        if self.tape.eager and self._series is None and len(weights) > serial.DIRECT_LAGS + 1:  # SciPy's is quicker
            size = scipy.fft.next_fast_len(self.room + len(weights), real=True)
            with np.errstate(invalid="ignore"):
                spectrum = scipy.fft.rfft(series, size, axis=1) * scipy.fft.rfft(weights, size, axis=0)
            out[:] = scipy.fft.irfft(spectrum, size, axis=1, overwrite_x=True)[:, : self.room]
            return out
        arguments = {"series": series, "weights": weights, "starts": self.starts, "out": out}
        self.tape.call(serial.filter_near, **arguments)
        if len(weights) > serial.DIRECT_LAGS + 1:
            self.tape.call(serial.filter_far, roots=_roots_of_unity(2 * (self.longest + len(weights))), **arguments)
        return out

    def cosine_sums(self, series: Tile, most: int) -> Tile:
        """[k, most]: the sums of u_t cos(pi j (t - 1/2) / count), for j from 1. One data set is left to SciPy."""
        tape, out = self.tape, self.tape.columns(len(series), most)
        if tape.eager:
            count = max(1, int(known_now(tape, self.count)))
            sums = scipy.fft.dct(np.asarray(series)[:, :count], axis=1)[:, 1 : most + 1] / 2
            out[:, : sums.shape[1]] = sums
            return out
        angles = table(np.pi * (np.arange(self.room) + 0.5)) / self.count
        tape.call(serial.cosine_sums, series, Program(tape, self.room).column(apply("cos", angles)), out)
        return out


def known_now(tape: Tape, number: Node) -> float:
    """Its value, if it is a constant or the tape has one data set; else NaN."""
    if number.op == "constant":
        return number.value
    return float(Program(tape, 1).numbers([number])[0, 0]) if tape.eager else np.nan


def sums_by(tape: Tape, columns: Tile, clusters: Clusters, out: Tile | None = None) -> Tile:
    """[k, cluster], from columns [k, n]."""
    out = tape.columns(len(columns), len(clusters)) if out is None else out
    tape.call(serial.sums_by, columns, clusters.labels, out)
    return out


def _roots_of_unity(at_least: int) -> np.ndarray:
    """As `serial.filter_far` wants them."""
    size = 1 << (at_least - 1).bit_length()
    roots, half = np.zeros((size, 2)), size // 2
    angles = np.pi * np.arange(half) / half
    roots[half:, 0], roots[half:, 1] = np.cos(angles), np.sin(angles)
    while half := half // 2:
        roots[half : 2 * half] = roots[2 * half : 4 * half : 2]
    return roots
