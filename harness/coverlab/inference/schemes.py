"""The ways to resample, one definition each."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeGuard

import numpy as np

from coverlab.data.distributions import DISTRIBUTIONS
from coverlab.data.draws import Draw
from coverlab.data.frame import Frame
from coverlab.data.rows import Rows
from coverlab.estimators.estimates import Bread, Estimates, Within
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.families import ETA
from coverlab.estimators.fitting import Fit
from coverlab.estimators.model import Model
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.expressions.across_rows import sum_of, total_at, total_before
from coverlab.expressions.graph import ONE, Node, apply, constant, mean, table
from coverlab.expressions.program import Program, column_in, number_in
from coverlab.expressions.resolve import fill
from coverlab.inference.asymptotics import Asymptotics, Meat
from coverlab.inference.blocks import Blocks
from coverlab.inference.options import named, one_of, positive
from coverlab.inference.scheme import OWNER, Scheme, draws_of, for_each_row, observed_rows
from coverlab_kernels.random import signs
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows as row_kernels
from coverlab_kernels.simd.blocks import ROWS
from coverlab_kernels.statistics import resampling

WILD_WEIGHTS = {
    "rademacher": None,
    "mammen": "where(u < (sqrt(5) + 1) / (2 * sqrt(5)), (1 - sqrt(5)) / 2, (1 + sqrt(5)) / 2)",
    "webb": "where(u < 0.5, -1, 1) * sqrt((1 + floor(6 * abs(u - 0.5))) / 2)",
}
"""From a uniform draw u. A sign needs only one random bit, and has a kernel of its own."""


def _drawn_among(there: Node, n: int, tape: Tape) -> tuple[Node, Node]:
    """Each unit's place among those that are there, which `tape` works out, and a place that is drawn for each unit."""
    program = Program(tape, n)
    places = column_in(program.column(total_before(there, table(np.arange(n)), n)))
    count = number_in(program.numbers([sum_of(there, n)]))
    return places, apply("floor", count * fill("standard_uniform()", owner=OWNER))


@dataclass(frozen=True, kw_only=True)
class _ByFrequencies(Scheme):
    by_frequencies = True

    @property
    def needs(self) -> tuple[Gives, ...]:
        return Gives.RESAMPLES, Gives.SPARE_ROWS

    @abstractmethod
    def _draw(self, body: Tape, stream: Tile, out: Tile) -> None:
        """Fill out [ROWS unit] for a group of resamples."""

    def _group(self, rows: Rows, stream: Tile, body: Tape) -> Tile:
        """[ROWS n]: the frequencies of a group of resamples, up to a factor."""
        by_unit, by_row = (body.values(ROWS * (size + 1))[: ROWS * size] for size in (self._units(rows), rows.n))
        self._draw(body, stream, by_unit)
        if not self.by_cluster:
            return by_unit
        assert rows.clusters
        body.call(row_kernels.take, by_unit, (ROWS * rows.clusters.labels[:, None] + np.arange(ROWS)).ravel(), by_row)
        return by_row

    def _frequencies(self, rows: Rows, stream: Tile, body: Tape, turn: np.ndarray) -> Tile:
        assert rows.frequency is ONE, "a row that is there twice would have to be twice as likely"
        draw, frequencies = body.body(), body.columns(rows.n)
        group = self._group(rows, stream, draw)
        body.call(resampling.one_of_group, draw=draw, turn=turn, group=group, weights=frequencies)
        return frequencies

    def quick_draws(self, estimates: Estimates, stream: Callable[[], Tile], count: int) -> Tile | None:
        return estimates.reweighted(lambda body: self._group(estimates.rows, stream(), body), count)


@dataclass(frozen=True, kw_only=True)
class Multinomial(_ByFrequencies):
    """Rows or clusters, drawn with replacement."""

    def _draw(self, body: Tape, stream: Tile, out: Tile) -> None:
        body.call(resampling.multinomial, stream, out)

    def resample(self, estimates: Estimates, stream: Tile, body: Tape, turn: np.ndarray) -> Frame:
        rows = estimates.rows
        if rows.observed is not ONE:
            return estimates.frame.with_frequencies(body, self._among_the_observed(estimates, stream, body), False)
        equal_sizes = not self.by_cluster or (rows.clusters is not None and len(set(rows.clusters.pattern)) == 1)
        return estimates.frame.with_frequencies(body, self._frequencies(rows, stream, body, turn), equal_sizes)

    def _among_the_observed(self, estimates: Estimates, stream: Tile, body: Tape) -> Tile:
        """[n]: as many units as the analyst has, drawn from those."""
        rows, units = observed_rows(estimates), self._units(estimates.rows)
        there = column_in(rows.cluster_multiplicities) if self.by_cluster else rows.mask
        places, drawn = _drawn_among(there, units, estimates.tape)
        frequencies = Program(body, units, stream=stream).column(there * total_at(there, drawn, places, units))
        return for_each_row(frequencies, rows, body) if self.by_cluster else frequencies

    def quick_draws(self, estimates: Estimates, stream: Callable[[], Tile], count: int) -> Tile | None:
        draws = None if self.by_cluster else estimates.resampled_pairs(stream, count)
        return super().quick_draws(estimates, stream, count) if draws is None else draws

    def draws_within(self, estimates: Estimates, resample: Frame, stream: Callable[[], Tile], count: int) -> Tile:
        """A resample has as many units as the sample, so it is resampled alike, with its own units in their place."""
        units, successors = self._units(estimates.rows), self._successors(estimates, resample)
        if not self.by_cluster:
            draws = estimates.resampled_pairs(stream, count, Within(resample.tape, successors))
            if draws is not None:
                return draws
        own = stream()

        def within(body: Tape, turn: np.ndarray) -> Frame:
            rows = self.resample(estimates, own, body, turn).rows
            drawn, in_order = self._by_unit(rows), table(np.arange(units))
            frequencies = Program(body, units).column(total_at(drawn, column_in(successors), in_order, units))
            by_row = for_each_row(frequencies, rows, body) if self.by_cluster else frequencies
            return estimates.frame.with_frequencies(body, by_row, rows.sums_to_n)

        return draws_of(estimates, within, count, resample.tape)

    def _by_unit(self, resample: Rows) -> Node:
        """Its frequencies, with a row for each unit."""
        if not self.by_cluster:
            return resample.frequency
        assert resample.clusters
        frequencies = resample.tape.columns(len(resample.clusters))
        resample.tape.call(row_kernels.take, resample.frequencies, resample.clusters.firsts, frequencies)
        return column_in(frequencies)

    def _successors(self, estimates: Estimates, resample: Frame) -> Tile:
        """[unit]: the unit of the resample that takes each one's place. They are in order."""
        units, rows = self._units(estimates.rows), observed_rows(estimates)
        in_order, frequency = table(np.arange(units)), self._by_unit(resample.rows)
        # A unit's first copy comes at its start, so place k has the last unit that starts at k or before.
        starts = total_before(frequency, in_order, units)
        starting = total_at(apply("less", starts, units), starts, in_order, units)
        successors = total_before(starting, in_order, units) + starting - 1
        if rows.observed is not ONE:
            there = column_in(rows.cluster_multiplicities) if self.by_cluster else rows.mask
            successors = total_at(successors, in_order, _drawn_among(there, units, estimates.tape)[0], units)
        return Program(resample.tape, units).column(successors)

    def asymptotic(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray:
        return self._sandwich(asymptotics)


@dataclass(frozen=True, kw_only=True)
class Dirichlet(_ByFrequencies):
    """The Bayesian bootstrap: independent gamma frequencies, scaled to sum to the number of rows."""

    concentration: float = positive(1.0)

    @property
    def needs(self) -> tuple[Gives, ...]:
        """Scaling clusters' frequencies to the number of rows would hide how much their sizes vary."""
        return (*super().needs, Gives.NO_TOTAL) if self.by_cluster else super().needs

    @property
    def _in_logarithms(self) -> bool:
        """Where all the gammas could underflow."""
        return self.concentration < 1

    def _gamma(self) -> Node:
        shape, exponential = self.concentration, fill("standard_exponential()", owner=OWNER)
        if shape == 1:
            return exponential
        gamma = Draw(DISTRIBUTIONS["gamma"], ("resample",))
        if self._in_logarithms:
            return apply("log", gamma.node(shape + 1, 1)) - exponential / shape
        return gamma.node(shape, 1)

    def _draw(self, body: Tape, stream: Tile, out: Tile) -> None:
        Program(body, len(out), stream=stream).write([(self._gamma(), out)])

    def resample(self, estimates: Estimates, stream: Tile, body: Tape, turn: np.ndarray) -> Frame:
        frequencies = self._frequencies(estimates.rows, stream, body, turn)
        observed, own = observed_rows(estimates), estimates.deletable
        if observed.mask is not ONE:
            nothing = -math.inf if self._in_logarithms else 0.0
            frequencies = Program(body, own.n).column(apply("where", observed.mask, column_in(frequencies), nothing))
        body.call(resampling.normalise, frequencies, self._in_logarithms)
        if own.mask is not ONE:  # the estimator's own rows keep their number
            drawn = column_in(frequencies)
            frequencies = Program(body, own.n).column(drawn * (own.count / sum_of(own.mask * drawn, own.n)))
        frame = estimates.frame.with_frequencies(body, frequencies, sums_to_n=own.mask is ONE)
        return replace(frame, rows=replace(frame.rows, fractional=True))

    def quick_draws(self, estimates: Estimates, stream: Callable[[], Tile], count: int) -> Tile | None:
        return None if self._in_logarithms else super().quick_draws(estimates, stream, count)

    def asymptotic(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray:
        return self._sandwich(asymptotics) / self.concentration


def _fit_of(estimates: Estimates) -> Fit:
    assert isinstance(estimates, ModelEstimates), "a scheme that uses the fit needs Gives.MODEL"
    return estimates.fit


def _is_linear(estimates: Estimates) -> TypeGuard[ModelEstimates]:
    """Whether `with_noise` gives the estimates for new responses."""
    return isinstance(estimates, ModelEstimates) and estimates.fit.family.least_squares and estimates.rows.plain


@dataclass(frozen=True, kw_only=True)
class Parametric(Scheme):
    """New responses from the fitted distribution."""

    sigma: float | None = positive(None)
    """Known, in place of the fitted one."""

    assumes_the_model = True

    @property
    def needs(self) -> tuple[Gives, ...]:
        if self.sigma:
            return Gives.MODEL, Gives.LEAST_SQUARES
        return Gives.MODEL, Gives.DISTRIBUTION, Gives.SPARE_ROWS

    def resample(self, estimates: Estimates, stream: Tile, body: Tape, turn: np.ndarray) -> Frame:
        fit, y = _fit_of(estimates), body.columns(estimates.n)
        assert fit.full_family.law
        distribution, parameters, divisor = fit.full_family.law
        if self.sigma:
            parameters = ETA, self.sigma / apply("sqrt", fit.rows.weight)
        fit.write(body, [(Draw(distribution, ("resample",)).node(*parameters) / divisor, y)], fit.estimate, stream)
        return estimates.frame.with_response(body, y)

    def quick_draws(self, estimates: Estimates, stream: Callable[[], Tile], count: int) -> Tile | None:
        fit, n = _fit_of(estimates), estimates.n
        if not _is_linear(estimates):
            return None
        sigma = constant(self.sigma) if self.sigma else apply("sqrt", number_in(fit.pearson) / n)
        normal, own = fill("standard_normal()", owner=OWNER), stream()
        scales = Program(estimates.tape, n).column(sigma)
        return estimates.with_noise(scales, lambda body: Program(body, n, stream=own).column(normal), count)

    def asymptotic(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        assert isinstance(estimator, Model)
        family, fisher = estimator.family, asymptotics[Meat.INFORMATION, Bread.EXPECTED]
        if self.sigma:
            return asymptotics[Meat.UNIT_INFORMATION, Bread.EXPECTED] * self.sigma**2
        if family.with_dispersion and not family.least_squares:
            return None  # it draws with the maximum-likelihood dispersion, and Fisher's errors have Pearson's
        if not family.is_regression:
            return fisher
        # For a regression's other parameters, Fisher's errors have the observed information.
        return np.where(estimator.targets.uses(estimator.scalar_positions)[:, None], np.nan, fisher)


def _with_noise(estimates: Estimates, body: Tape, residual: Node, noise: Node) -> Frame:
    """The response is the mean that leaves these residuals, plus the noise."""
    y = Program(body, estimates.n).column(column_in(_fit_of(estimates).y) - residual + noise)
    return estimates.frame.with_response(body, y)


@dataclass(frozen=True, kw_only=True)
class Residual(Scheme):
    """The fitted mean plus residuals drawn with replacement, once centred and scaled by sqrt(n / (n - p)).

    With weights, what is drawn is a residual times the root of its weight.
    """

    assumes_the_model = True

    @property
    def needs(self) -> tuple[Gives, ...]:
        return Gives.MODEL, Gives.LEAST_SQUARES, Gives.SPARE_ROWS

    def _drawn(self, estimates: Estimates, stream: Tile, body: Tape) -> Tile:
        """[n]."""
        fit, rows, n = _fit_of(estimates), estimates.rows, estimates.n
        pearson = column_in(fit.residuals) * apply("sqrt", rows.weight)
        (scaled,) = rows.restrict([(pearson - mean(pearson)) * apply("sqrt", rows.count / (rows.count - fit.p))])
        pool = Program(estimates.tape, n).column(scaled)
        if rows.mask is not ONE:
            places, chosen = _drawn_among(rows.mask, n, estimates.tape)
            return Program(body, n, stream=stream).column(total_at(column_in(pool), places, chosen, n))
        drawn = body.columns(n)
        body.call(resampling.redraw, stream, pool, drawn)
        return drawn

    def resample(self, estimates: Estimates, stream: Tile, body: Tape, turn: np.ndarray) -> Frame:
        rows, residual = estimates.rows, column_in(_fit_of(estimates).residuals)
        noise = column_in(self._drawn(estimates, stream, body)) / apply("sqrt", rows.weight)
        return _with_noise(estimates, body, residual, apply("where", rows.mask, noise, 0))

    def quick_draws(self, estimates: Estimates, stream: Callable[[], Tile], count: int) -> Tile | None:
        if not _is_linear(estimates):
            return None
        ones = Program(estimates.tape, estimates.n).column(ONE)
        return estimates.with_noise(ones, partial(self._drawn, estimates, stream()), count)

    def asymptotic(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        """Without an intercept, or with weights, centring the residuals changes their variance."""
        assert isinstance(estimator, Model)
        return (
            asymptotics[Meat.INFORMATION, Bread.EXPECTED]
            if ONE in estimator.matrix.columns and estimator.weight is ONE
            else None
        )


@dataclass(frozen=True, kw_only=True)
class Wild(Scheme):
    """The fitted mean plus each residual times a draw of mean 0 and variance 1, for its row or its cluster."""

    weights: str = one_of(WILD_WEIGHTS, "rademacher")

    @property
    def needs(self) -> tuple[Gives, ...]:
        return Gives.MODEL, Gives.LEAST_SQUARES, Gives.SPARE_ROWS

    def resample(self, estimates: Estimates, stream: Tile, body: Tape, turn: np.ndarray) -> Frame:
        return self.around(_fit_of(estimates).residuals, estimates, stream, body)

    def around(self, residuals: Tile, estimates: Estimates, stream: Tile, body: Tape) -> Frame:
        """A resample around the mean that leaves these residuals [n]."""
        residual = column_in(residuals)
        return _with_noise(estimates, body, residual, residual * self.multipliers(estimates, stream, body))

    def multipliers(self, estimates: Estimates, stream: Tile, body: Tape) -> Node:
        multipliers = self._by_unit(estimates.rows, stream, body)
        return column_in(for_each_row(multipliers, estimates.rows, body) if self.by_cluster else multipliers)

    def _by_unit(self, rows: Rows, stream: Tile, body: Tape) -> Tile:
        if formula := WILD_WEIGHTS[self.weights]:
            multiplier = fill(formula, u=fill("standard_uniform()", owner=OWNER))
            return Program(body, self._units(rows), stream=stream).column(multiplier)
        multipliers = body.columns(self._units(rows))
        body.call(signs.rademacher, stream, multipliers)
        return multipliers

    def quick_draws(self, estimates: Estimates, stream: Callable[[], Tile], count: int) -> Tile | None:
        if not _is_linear(estimates):
            return None
        draw, clusters = partial(self._by_unit, estimates.rows, stream()), estimates.rows.clusters
        return estimates.with_noise(estimates.fit.residuals, draw, count, clusters if self.by_cluster else None)

    def asymptotic(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray:
        return self._sandwich(asymptotics)


SCHEMES: dict[str, Scheme] = named(
    {
        "pairs": Multinomial(on_clusters="cluster"),
        "cluster": Multinomial(by_cluster=True),
        "bayesian": Dirichlet(),
        "block": Blocks(),
        "parametric": Parametric(),
        "residual": Residual(),
        "wild": Wild(),
        "wild_cluster": Wild(by_cluster=True),
    }
)
