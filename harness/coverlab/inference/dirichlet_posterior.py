"""The Bayesian bootstrap with a prior: Dirichlet(a + counts) over a variable's outcomes, unseen ones included."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from coverlab.data.distributions import DISTRIBUTIONS
from coverlab.data.draws import Draw
from coverlab.data.evaluation import Evaluation
from coverlab.data.rows import Rows
from coverlab.estimators.estimates import Estimates, repeated
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.expressions.graph import ONE, Node, apply, substitute, table, total_over_rows
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab.inference.base import Analysis, Inference, Records, Setting
from coverlab.inference.draws import INTERVALS, Draws, enough_draws
from coverlab.inference.options import OptionError
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import intervals, resampling


class Outcomes(NamedTuple):
    variable: Node
    """The estimator's columns are functions of this alone."""
    values: tuple[float, ...]
    counts: tuple[Node, ...]
    """How many of the analyst's rows have each."""


@dataclass(frozen=True)
class _ByOutcome:
    """A source of columns that have a row for each outcome."""

    tape: Tape
    n: int

    def columns(self, nodes: Sequence[Node], scratch: int | None = None) -> Tile:
        return Program(self.tape, self.n).columns(nodes)

    def stream(self, *purpose: object) -> Tile:
        raise TypeError("nothing is drawn from the outcomes")


@dataclass(frozen=True)
class DirichletPosterior(Inference):
    """A draw is the estimator on one row for each outcome, with n times the drawn probabilities as frequencies."""

    prior: float
    outcomes: Outcomes
    resamples: int = 0

    extra_measures = ("failed_resamples",)

    def settled(self, setting: Setting) -> Self:
        if setting.on_a_table and setting.process.clusters:
            raise OptionError(
                "prior", "a 'prior' on the outcomes takes the rows as independent, so it has no 'cluster'"
            )
        setting.require("prior", "a 'prior' on the outcomes", [Gives.INDEPENDENT_ROWS])
        return replace(self, resamples=self.resamples or enough_draws(setting.levels))

    @property
    def choices(self) -> Mapping[str, object]:
        return {
            "bootstrap": "bayesian",
            "prior": self.prior,
            "outcomes": self.outcomes.values,
            "resamples": self.resamples,
        }

    def work(self, setting: Setting) -> float:
        return 1 + self.resamples * (len(self.outcomes.values) + 10) * 4 / setting.process.n

    @property
    def draws_held(self) -> int:
        return self.resamples

    def attach(self, analysis: Analysis) -> Records:
        estimates, sample, tape = analysis.estimates, analysis.sample, analysis.sample.tape
        (variable, values, _), size = self.outcomes, len(self.outcomes.values)
        assert analysis.estimator
        columns = substitute(analysis.estimator.variables, {sample.process.observed: ONE, variable: table(values)})
        estimator, counts = analysis.estimator.on(columns), self._counts(analysis)
        n = number_in(number(tape, total_over_rows(counts), size))
        stream, shapes = sample.stream("prior", self.prior, self.resamples), counts + self.prior

        def draw(body: Tape, turn: np.ndarray) -> Tile:
            # In logarithms, where a gamma of a tiny shape cannot underflow.
            gamma = Draw(DISTRIBUTIONS["gamma"], ("prior",)).node(shapes + 1, 1)
            exponential = Draw(DISTRIBUTIONS["exponential"], ("prior", "exponential")).node(1)
            weights = Program(body, size, stream=stream).columns([apply("log", gamma) - exponential / shapes])[0]
            body.call(resampling.normalise, weights, True)
            return _on_outcomes(estimator, body, size, column_in(weights) * (n / size)).at_the_boundary[0]

        at_the_mean = _on_outcomes(estimator, tape, size, shapes * n / (n + size * self.prior))
        draws = Draws(repeated(tape, self.resamples, draw), at_the_mean)
        records = draws.records(
            analysis, INTERVALS["percentile"], at_the_mean.at_the_boundary, draws.spread, at_the_mean.no_rounding()
        )
        tape.call(intervals.with_estimates, estimates.values, records.cells)
        return records

    def _counts(self, analysis: Analysis) -> Node:
        """A column with a row for each outcome."""
        counts, tape = self.outcomes.counts, analysis.sample.tape
        if not any(count.random for count in counts):
            return column_in(Program(tape, len(counts)).column(table([count.value for count in counts])))
        column = tape.columns(len(counts))
        tape.call(linalg.copy, analysis.evaluation.numbers(counts), column)
        return column_in(column)


def _on_outcomes(estimator: Estimator, tape: Tape, size: int, frequency: Node) -> Estimates:
    rows = Rows(tape, size, frequency=column_in(Program(tape, size).column(frequency)), sums_to_n=False)
    return estimator.estimate(Evaluation(_ByOutcome(tape, size), rows).frame)
