"""The ways to resample. Each gives new row weights or a new response, and the one fitter does the rest."""

import math
from dataclasses import dataclass

import numpy as np

from coverlab.data.distributions import DISTRIBUTIONS
from coverlab.data.draws import Clusters, Draw
from coverlab.estimators.estimates import Estimates, ModelEstimates
from coverlab.estimators.families import ETA
from coverlab.expressions.graph import Node, apply, constant, mean, variable
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import fill
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows
from coverlab_kernels.simd.blocks import ROWS
from coverlab_kernels.statistics import resampling

BY_WEIGHTS = ("pairs", "cluster", "bayesian")
WILD = ("wild", "wild_cluster")
SCHEMES = (*BY_WEIGHTS, "parametric", "residual", *WILD)
WILD_WEIGHTS = {
    "rademacher": "where(u < 0.5, -1, 1)",
    "mammen": "where(u < (sqrt(5) + 1) / (2 * sqrt(5)), (1 - sqrt(5)) / 2, (1 + sqrt(5)) / 2)",
    "webb": "where(u < 0.5, -1, 1) * sqrt((1 + floor(6 * abs(u - 0.5))) / 2)",
}
_RESIDUAL, _RESPONSE, _FACTOR = (variable(name, per_row=True) for name in ("residual", "response", "factor"))
_OWNER = variable("resample", per_row=True)


@dataclass(frozen=True)
class Scheme:
    """Methods with equal schemes share their resamples."""

    name: str
    count: int
    clusters: Clusters | None = None
    detail: str | float | None = None
    """The wild weights, the Dirichlet concentration, or a known sigma."""

    @property
    def purpose(self) -> tuple[object, ...]:
        return "bootstrap", self.name, self.count, self.detail

    def resample(
        self, estimates: Estimates, stream: Tile, body: Tape, turn: np.ndarray, residuals: Tile | None
    ) -> Estimates:
        """One resample's estimates, on the body. `residuals` replaces the fit's own in a wild scheme."""
        if self.name in BY_WEIGHTS:
            return estimates.again(body, weights=self._weights(estimates.n, stream, body, turn))
        assert isinstance(estimates, ModelEstimates)
        fit, y = estimates.fit, body.columns(estimates.n)
        if self.name == "parametric":
            assert fit.family.full.law
            law, parameters = fit.family.full.law
            parameters = parameters if self.detail is None else (ETA, constant(float(self.detail)))
            fit.write(body, [(Draw(law, ("resample",)).node(*parameters), y)], fit.estimate, stream)
            return estimates.again(body, y=y)
        inputs = {_RESPONSE: fit.y, _RESIDUAL: fit.scores[0] if residuals is None else residuals}
        if self.name == "residual":
            scaled = (_RESIDUAL - mean(_RESIDUAL)) * math.sqrt(fit.n / (fit.n - fit.p))
            inputs[_FACTOR] = body.columns(fit.n)
            body.call(resampling.redraw, stream, Program(estimates.tape, fit.n, inputs).column(scaled), inputs[_FACTOR])
            noise = _FACTOR
        else:
            u = fill("standard_uniform()", owner=_OWNER)
            units = Program(body, len(self.clusters or range(fit.n)), stream=stream)
            inputs[_FACTOR] = self._by_row(body, units.column(fill(WILD_WEIGHTS[str(self.detail)], u=u)))
            noise = _RESIDUAL * _FACTOR
        Program(body, fit.n, inputs).write([(_RESPONSE - _RESIDUAL + noise, y)])
        return estimates.again(body, y=y)

    def _by_row(self, body: Tape, by_unit: Tile) -> Tile:
        if not self.clusters:
            return by_unit
        by_row = body.columns(self.clusters.n)
        body.call(rows.take, by_unit, self.clusters.labels, by_row)
        return by_row

    @property
    def in_logarithms(self) -> bool:
        return self.name == "bayesian" and float(self.detail or 1) < 1

    def group(self, n: int, stream: Tile, body: Tape) -> Tile:
        """Row weights [ROWS n] for a group of resamples, not yet normalised."""
        units = len(self.clusters) if self.clusters else n
        by_unit, by_row = (body.values(ROWS * (size + 1))[: ROWS * size] for size in (units, n))
        if self.name == "bayesian":
            Program(body, ROWS * units, stream=stream).write([(_gamma(float(self.detail or 1)), by_unit)])
        else:
            body.call(resampling.multinomial, stream, by_unit)
        if not self.clusters:
            return by_unit
        body.call(rows.take, by_unit, (ROWS * self.clusters.labels[:, None] + np.arange(ROWS)).ravel(), by_row)
        return by_row

    def _weights(self, n: int, stream: Tile, body: Tape, turn: np.ndarray) -> Tile:
        draw, weights = body.body(), body.columns(n)
        group = self.group(n, stream, draw)
        body.call(resampling.one_of_group, draw=draw, turn=turn, group=group, weights=weights)
        if self.name == "bayesian":
            body.call(resampling.normalise, weights, self.in_logarithms)
        return weights


def _gamma(shape: float) -> Node:
    """A Dirichlet weight before it is normalised; below shape 1, its logarithm."""
    if shape == 1:
        return fill("standard_exponential()", owner=_OWNER)
    draw = Draw(DISTRIBUTIONS["gamma"], ("resample",)).node(shape + (shape < 1), 1)
    return draw if shape > 1 else apply("log", draw) - fill("standard_exponential()", owner=_OWNER) / shape
