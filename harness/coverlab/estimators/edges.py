"""Maxima that give up all but a few rows, in a likelihood that levels off. The kernels' `edges.py` does the search."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from coverlab.estimators.design import Design
from coverlab.estimators.families import ETA, Family, Y
from coverlab.expressions.codegen import Output
from coverlab.expressions.graph import ONE, Node, apply, constant, evaluate, substitute, total_over_rows, walk
from coverlab.expressions.program import Program, column_in, number_in
from coverlab.expressions.resolve import fill
from coverlab_kernels.runtime.control import repeat
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import edges, newton
from coverlab_kernels.statistics.status import NOT_CONVERGED, SEPARATED

_FAR = (-1e100, 1e100, -200.0, 200.0)
"""Predictors that are as good as infinite: as they stand, and for a likelihood that takes their exponential."""
_RESPONSES = np.array([0, 0.25, 1, 3])
_FIRST_STEP, _HALVINGS = 128, 16
_MOST_SETS = 2**15


@lru_cache(maxsize=256)
def plateau(family: Family) -> float | None:
    """A predictor at which the log-likelihood has levelled off for every response, if there is one."""
    others = {node: 0.5 for node in walk([family.objective]) if node.op == "input"}

    def heights(eta: float) -> np.ndarray:
        return np.broadcast_to(evaluate([family.objective], {**others, Y: _RESPONSES, ETA: eta})[0], len(_RESPONSES))

    valid = np.isfinite(heights(0.5))
    for far in _FAR:
        at_far, halfway = heights(far)[valid], heights(far / 2)[valid]
        if valid.any() and np.isfinite(at_far).all() and np.allclose(at_far, halfway, rtol=1e-9, atol=1e-9):
            return far
    return None


@lru_cache(maxsize=16)
def _companions(n: int, p: int) -> np.ndarray:
    """[set, p - 1]: every set of the other rows, unless there are too many."""
    sets = list(itertools.combinations(range(n - 1), p - 1)) if math.comb(n - 1, p - 1) <= _MOST_SETS else []
    return np.array(sets, np.int64).reshape(len(sets), p - 1)


@dataclass(frozen=True, kw_only=True)
class EdgeSearch:
    """What the search needs of a fit whose theta is at a maximum."""

    tape: Tape
    family: Family
    design: Design
    offset: Node
    objective: Node
    """The sum that is maximised."""
    write: Callable[[Tape, Sequence[Output]], None]
    """Evaluates nodes at theta."""
    evaluate: Tape
    """Fills `loglik`, `gradient` and `information`."""
    climb: Callable[[Tape, Tape, Tile], None]
    """Records on a tape Newton's method, with the steps that evaluate and the statuses [2] before and after."""
    theta: Tile
    loglik: Tile
    gradient: Tile
    information: Tile
    root: Tile

    def record(self, far: float, status_before: Tile, status: Tile) -> None:
        """Go on to the highest maximum, where the `plateau` is at `far`."""
        tape, design = self.tape, self.design
        n = design.rows.n
        peaks, (gains, ones), height = self._peaks(math.copysign(1, far)), tape.columns(2, n), tape.values(1)
        (at_peak,) = substitute(self.objective.args, {ETA: column_in(peaks) + self.offset})
        (at_far,) = substitute(self.objective.args, {ETA: constant(far)})
        gain = (at_peak - at_far) * design.rows.frequency
        self.write(tape, [(gain, gains), (total_over_rows(at_far), height), (ONE, ones)])
        level, pinned = tape.values(2, design.p)
        tape.call(
            newton.first_guess,
            columns=design.x,
            root=design.root,
            working_response=ones,
            weights=design.rows.fitting_weights,
            binary=False,
            theta=level,
        )

        screen, held, climb, attempt = tape.body(), tape.body(), tape.body(), tape.values(2)
        self.write(screen, [(self.objective, self.loglik)])
        held.extend(self.evaluate)
        held.call(edges.hold, pinned, level, gradient=self.gradient, information=self.information)
        self.climb(climb, held, attempt)
        tape.call(
            edges.highest_at_the_edges,
            screen=screen,
            climb=climb,
            evaluate=self.evaluate,
            columns=design.x,
            gram=design.gram,
            peaks=peaks,
            gains=gains,
            plateau=height,
            level=level,
            companions=_companions(n, design.p),
            pinned=pinned,
            theta=self.theta,
            loglik=self.loglik,
            information=self.information,
            root=self.root,
            status_before=status_before,
            attempt=attempt,
            status=status,
        )
        if self.family.by_mean:
            self._deny_separation(apply("less_equal", at_peak, at_far), status)

    def _deny_separation(self, has_no_peak: Node, status: Tile) -> None:
        """A row with a peak falls to the plateau from above. If all do, there is a maximum, however flat it looks."""
        self.write(self.tape, [(total_over_rows(has_no_peak), count := self.tape.values(1))])
        text = f"where(status == {SEPARATED}, where(count == 0, {NOT_CONVERGED}, status), status)"
        Program(self.tape, 1).write([(fill(text, status=number_in(status), count=number_in(count)), status)])

    def _peaks(self, side: float) -> Tile:
        """[n]: each row's own best predictor, less the offset, by bisection on its score's sign.

        The plateau is on that side, so a score that has vanished is taken to point away from it.
        """
        tape, body = self.tape, self.tape.body()
        peaks, step = tape.columns(self.design.rows.n), tape.values(1)
        self.write(tape, [(self.family.start - self.offset, peaks), (constant(_FIRST_STEP), step)])
        (score,) = substitute(self.family.scores[:1], {ETA: column_in(peaks) + self.offset})
        towards = fill("where(0 < side * score, side, -side)", score=score, side=side)
        self.write(body, [(column_in(peaks) + number_in(step) * towards, peaks), (number_in(step) / 2, step)])
        tape.call(repeat, body, _HALVINGS, np.zeros(1, np.int64))
        return peaks
