"""A candidate's mean loss on rows that it was not fitted to: each row in turn, or those of random splits.

The loss is the squared error where all the candidates are gaussian regressions, and otherwise minus the log score.
"""

from dataclasses import dataclass

import numpy as np

from coverlab.data.clusters import Clusters
from coverlab.data.frame import Frame
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.estimates import left_out, repeated
from coverlab.estimators.families import ETA, Y
from coverlab.estimators.fitting import Fit
from coverlab.estimators.sweep import Sweep
from coverlab.expressions.graph import apply, mean, total_over_rows
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab.expressions.resolve import fill
from coverlab_kernels.numerics import linalg
from coverlab_kernels.random import streams
from coverlab_kernels.runtime.control import play_if, repeat
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows
from coverlab_kernels.statistics import cross_validation, sandwich, selection


def leave_one_out_squared_error(fit: Fit) -> Tile:
    """[1]: the mean of (e / (1 - h))^2."""
    tape, h = fit.tape, fit.tape.columns(fit.n)
    tape.call(
        sandwich.leverage,
        columns=fit.x,
        root=fit.root,
        weights=None,
        frequencies=None,
        out=h,
        largest=tape.values(1),
        status=tape.values(1),
    )
    text = "where(h < 1 - tiny, (e / (1 - h))^2, nan)"
    error = fill(text, e=column_in(fit.residuals), h=column_in(h), tiny=sandwich.FULL_LEVERAGE)
    return fit.of_response(mean(error))


def leave_one_out_log_score(fit: Fit, frame: Frame) -> Tile:
    """[1]: minus the mean of each row's log-likelihood under the fit without it."""

    def one(body: Tape, turn: np.ndarray) -> Tile:
        losses, status = _losses(fit, left_out(frame, body, Clusters((1,), fit.n), turn), squared=False)
        own = body.values(1)
        body.call(selection.held_out, losses=losses, status=status, turn=turn, out=own)
        return own

    return fit.of_response(mean(column_in(repeated(fit.tape, fit.n, one)[0])))


def _losses(fit: Fit, kept: Frame, squared: bool) -> tuple[Tile, Tile]:
    """Every row's loss [n] when the model is fitted again to the kept ones, and that fit's status [1]."""
    again = fit.on(kept) if squared else fit.on(kept).full
    losses = kept.tape.columns(fit.n)
    again.write(kept.tape, [((Y - ETA) * (Y - ETA) if squared else -again.family.loglik, losses)], again.theta)
    return losses, again.status


@dataclass(frozen=True)
class Splits:
    """Random sets of rows to hold out, drawn afresh in each replicate."""

    count: int
    leave_out: int | None = None
    """The rows in each, which are drawn independently. With None they are folds, which have each row once."""

    def sizes(self, n: int) -> np.ndarray:
        if self.leave_out is None:
            return n // self.count + (np.arange(self.count) < n % self.count)
        return np.full(self.count, self.leave_out)

    def __str__(self) -> str:
        return f"{self.count} folds" if self.leave_out is None else f"{self.count} splits of {self.leave_out}"


class CrossValidation:
    """The candidates' mean losses over all the rows that the splits hold out. They all have the same splits.

    Where it can, one sweep for each split gives them all, and they are refitted only in the lanes where that is `poor`.
    """

    def __init__(self, frame: Frame, candidates: Candidates, splits: Splits) -> None:
        self._frame, self._candidates, self._splits = frame, candidates, splits
        self._sizes = splits.sizes(frame.rows.n)
        self._start = frame.stream("splits", splits.leave_out)
        self.swept: Tile | None = None
        """[candidate]."""
        self.poor = frame.tape.constant([1.0])
        """[1]: 1 where the candidates must be refitted, and else 0."""
        if candidates.sweep:
            self._sweep(candidates.sweep)

    def _draw(self, body: Tape, turn: np.ndarray) -> tuple[Tile, Tile]:
        """Which rows [n] this turn's split keeps, and which it holds out."""
        kept, held = body.columns(2, self._frame.rows.n)
        body.call(
            cross_validation.draw_split,
            start=self._start,
            stream=body.values(streams.STATE, dtype=np.uint64),
            sizes=self._sizes,
            disjoint=self._splits.leave_out is None,
            turn=turn,
            available=body.columns(len(kept)),
            kept=kept,
            held=held,
        )
        return kept, held

    def refitted(self, fit: Fit, frame: Frame) -> Tile:
        """[1]: one candidate's, where that is needed. It is NaN if any of those fits has no supremum."""
        refits, body, turn = fit.tape.body(), fit.tape.body(), np.zeros(1, np.int64)
        kept, held = self._draw(body, turn)
        losses, status = _losses(fit, frame.with_frequencies(body, kept, False), self._candidates.gaussian)
        held_loss = total_over_rows(apply("where", column_in(held), column_in(losses), 0))
        share, total = number(body, held_loss / int(self._sizes.sum()), fit.n), body.values(1)
        body.call(selection.held_out, losses=share, status=status, turn=np.zeros(1, np.int64), out=share)
        body.call(linalg.accumulate, share, turn, total)
        refits.call(repeat, body, len(self._sizes), turn)
        fit.tape.call(play_if, self.poor, 1.0, refits)
        return total

    def _sweep(self, sweep: Sweep) -> None:
        tape, candidates = self._frame.tape, self._candidates
        columns = self._frame.columns([*candidates.pool, candidates.response - candidates.offsets[0]], scratch=0)
        matrix, unusable = tape.values(len(columns), len(columns)), tape.values(1)
        tape.call(selection.prepare_sweep, columns, sweep.has_intercept, centred=columns, matrix=matrix, poor=unusable)

        body, turn, count = tape.body(), np.zeros(1, np.int64), len(candidates)
        grams = tape.values(2, int(candidates.p.max()) + 1, len(columns), len(columns))
        for weights, matrices in zip(self._draw(body, turn), grams, strict=True):
            body.call(linalg.gram, columns, weights, matrices[0])
        of_split, totals = tape.values(2, count + 1)  # each candidate's squared errors, and then whether it is poor
        body.call(
            cross_validation.sweep_split,
            kept=grams[0],
            held=grams[1],
            **sweep.to_every_candidate._asdict(),
            errors=of_split[:count],
            poor=of_split[count:],
        )
        body.call(linalg.accumulate, of_split, turn, totals)
        tape.call(repeat, body, len(self._sizes), turn)

        errors = tape.columns(count)
        tape.call(rows.take, totals, sweep.firsts, errors)
        self.swept = Program(tape, count).column(column_in(errors) / int(self._sizes.sum()))
        self.poor = number(tape, apply("less", 0, number_in(unusable) + number_in(totals, count)))
