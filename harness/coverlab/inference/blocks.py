"""The block bootstraps, for rows in order of time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverlab.data.frame import Frame
from coverlab.estimators.estimates import Estimates
from coverlab.estimators.estimator import Gives
from coverlab.expressions.graph import ONE, Node
from coverlab.expressions.program import Program, number
from coverlab.expressions.resolve import fill
from coverlab.inference.base import Setting
from coverlab.inference.options import OptionError, one_of, written
from coverlab.inference.scheme import OWNER, Scheme, for_each_row, observed_rows
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import serial


@dataclass(frozen=True, kw_only=True)
class Blocks(Scheme):
    """Runs of neighbouring rows or clusters, laid end to end, with the last cut short at the sample's size.

    A moving block lies within the sample (Kuensch). A circular one may run on from its end to its start, and so may a
    stationary one, whose length is geometric with that mean (Politis and Romano).
    """

    blocks: str = one_of(serial.BLOCKS, "moving")
    length: Node | None = written()
    """By default the cube root of the number of units, rounded up."""

    by_frequencies = True
    has_independent_units = False

    @property
    def needs(self) -> tuple[Gives, ...]:
        return Gives.RESAMPLES, Gives.SPARE_ROWS

    def suited_to(self, setting: Setting) -> Self:
        scheme = replace(self, by_cluster=True) if setting.has_periods() else super().suited_to(setting)
        units = len(setting.process.clusters or ()) if scheme.by_cluster else setting.process.n
        if self.length is not None and self.length.op == "constant":
            length, what = self.length.value, "clusters" if scheme.by_cluster else "rows"
            if not 1 <= length < units:
                problem = f"'length' must be at least 1, and less than the number of {what} ({units:,})"
                raise OptionError("length", f"{problem}, not {length:g}")
            if self.blocks != "stationary" and not length.is_integer():
                raise OptionError("length", f"a {self.blocks} block's 'length' is a whole number; use round()")
        elif self.length is not None:
            raise OptionError("length", "'length' must be the same in every replicate")
        return scheme

    def resample(self, estimates: Estimates, stream: Tile, body: Tape, turn: np.ndarray) -> Frame:
        rows, units = observed_rows(estimates), self._units(estimates.rows)
        count, present = rows.cluster_count if self.by_cluster else rows.count, None
        if rows.mask is not ONE:
            present = rows.cluster_multiplicities if self.by_cluster else rows.multiplicities
        length = fill("ceil(n^(1 / 3) - 1e-9)", n=count) if self.length is None else self.length
        frequencies = body.columns(units)
        body.call(
            serial.block_frequencies,
            uniforms=Program(body, units, stream=stream).column(fill("standard_uniform()", owner=OWNER)),
            present=present,
            count=number(estimates.tape, count),
            length=number(estimates.tape, length),
            kind=self.blocks,
            out=frequencies,
        )
        by_row = for_each_row(frequencies, rows, body) if self.by_cluster else frequencies
        return estimates.frame.with_frequencies(body, by_row, sums_to_n=present is None and not self.by_cluster)
