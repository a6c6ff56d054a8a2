"""The search for maxima that fit a few rows at the edge of the design, and give up the rest.

Some likelihoods level off as the linear predictor runs one way, so a row that is given up costs only so much. One row
can then be worth more than all the others. Its maximum has huge slopes, which no start through rows picked at random
comes near. So each row that gains enough is pinned at its own peak, while Newton's method tilts the predictor about it
to get the other rows out of the way. Then it is let go.

With more than two coefficients there are many ways to tilt, and a maximum for each set of rows that can be fitted
along with the pinned one. Where those may hold the highest, every set is screened, or else the fit fails.

A gain is a log-likelihood less its value on the plateau.
"""

import math
from typing import Annotated

import numpy as np

from coverlab_kernels.numerics.linalg import copy, dot, factor
from coverlab_kernels.runtime.control import play
from coverlab_kernels.simd.jit import inline, kernel, routine
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, smaller, to_integer, where
from coverlab_kernels.simd.rows import offsets, pick, scatter
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Plain, Scratch, Steps
from coverlab_kernels.statistics.newton import diagonal_form
from coverlab_kernels.statistics.restarts import is_spike, keep_if_higher, through_rows, tie
from coverlab_kernels.statistics.status import BOUNDARY, MISSING, NOT_CONVERGED, OK, flag

_STIFFNESS = 1e3  # of a pin, beside the likelihood's own curvature
_MOST_ROWS, _DOUBLINGS, _ROUNDS = 1024, 40, 16
_HEMMED_IN = 100.0  # a pinned row that costs fewer times its gain has few rows in its way

# Shares of the best maximum's gain.
_WORTH_PINNING = 0.1  # a row's own
_WORTH_SCREENING = 0.7  # a set's
_CARRIES, _RIVALS = 0.4, 0.6  # a pinned row's own and the whole fit's, which together leave the best in doubt
_CLOSE = 0.8  # another maximum's, which does so too


@kernel
def hold(
    pinned: Annotated[In, "p"],
    level: Annotated[In, "p"],
    gradient: Annotated[InOut, "P"],
    information: Annotated[InOut, "P, P"],
) -> None:
    """Make Newton's steps keep the predictor of the row whose columns are `pinned`. Zeros pin nothing.

    The coefficients `level` make a constant predictor. The pin takes up the gradient along them, and resists a move.
    """
    own = dot(pinned, level)
    per_unit = where(own == 0.0, 0.0, 1.0 / own)
    force = dot(level, gradient) * per_unit
    stiffness = _STIFFNESS * diagonal_form(information, level) * per_unit * per_unit
    for j in range(len(pinned)):
        gradient[j] = fma(-force, pinned[j], gradient[j])
        for k in range(j + 1):
            information[j, k] = fma(stiffness * pinned[j], pinned[k], information[j, k])


@routine
def _largest(gains: In) -> tuple[Lanes, Lanes]:
    """Its row and its value."""
    row = largest = like(gains, 0.0)
    for i in range(len(gains)):
        row, largest = where(gains[i] > largest, float(i), row), where(gains[i] > largest, gains[i], largest)
    return row, largest


@inline
def _with_companions(row: Lanes, companions: Plain, gains: In, rows: Out) -> Lanes:
    """List the row and its companions, whose numbers pass over it. Gives the companions' gains."""
    rows[0], total = row, like(row, 0.0)
    for j in range(len(companions)):
        other = like(row, float(companions[j]))
        rows[j + 1] = where(other < row, other, other + 1.0)
        total += pick(gains, rows[j + 1])
    return total


@routine
def _steepen(screen: Steps, flat: In, gain: Lanes, enough: Lanes, theta: InOut, loglik: In, best: Scratch) -> Lanes:
    """Double the tilt away from `flat` until the height is enough, or has fallen by the gain. Gives the best height.

    Newton's method stops short where another row is very close to the pinned one.
    """
    height = like(enough, -math.inf)
    going = height < enough
    copy(theta, best)
    for _ in range(_DOUBLINGS):
        play(screen)
        height = keep_if_higher(theta, where(going, loglik[0], -math.inf), best, height)
        going &= (loglik[0] > height - gain) & (height < enough)
        if not any_lane(going):
            break
        for j in range(len(flat)):
            theta[j] = fma(2.0, theta[j] - flat[j], flat[j])
    copy(best, theta)
    return height


@routine
def _challenge(
    climb: Steps, theta: In, loglik: In, information: In, p: int, attempt: In, best: InOut, winner: InOut, status: InOut
) -> None:
    """Climb from theta, and keep the end if it is the best so far.

    A climb that stalls above the best maximum shows that this is not the highest, so its status stands. Only with other
    parameters, such as a scale, can that be a spike.
    """
    play(climb)
    wins = (attempt[0] == OK) & (loglik[0] - best[0] > tie(loglik[0]))
    if len(theta) > p:
        wins &= (attempt[1] < NOT_CONVERGED) & ~is_spike(information, theta)
    best[0], status[0] = where(wins, loglik[0], best[0]), where(wins, attempt[1], status[0])
    for j in range(len(theta)):
        winner[j] = where(wins, theta[j], winner[j])


@kernel
def highest_at_the_edges(
    screen: Steps,
    climb: Steps,
    evaluate: Steps,
    columns: Annotated[In, "p, n"],
    gram: Annotated[In, "p, p"],
    peaks: Annotated[In, "n"],
    gains: Annotated[InOut, "n"],
    plateau: Annotated[In, 1],
    level: Annotated[In, "p"],
    companions: Annotated[Plain, "set, p - 1", np.int64],
    pinned: Annotated[Out, "p"],
    theta: Annotated[InOut, "P"],
    loglik: Annotated[In, 1],
    information: Annotated[In, "P, P"],
    root: Annotated[Out, "P, P"],
    vectors: Annotated[Scratch, "6, P"],
    work: Annotated[Scratch, "2 * p + 2, p"],
    status_before: Annotated[In, 1],
    attempt: Annotated[InOut, 2],
    status: Annotated[InOut, 1],
) -> None:
    """As `restarts.highest_maximum`, from rows in the order of their gains at their peaks.

    `screen` puts theta's height in loglik, and `climb` has `hold` in its steps. `companions` lists every set of p - 1
    among n - 1 rows, or is empty. Where the search is incomplete, the status is NOT_CONVERGED.
    """
    p, first, winner, start = len(columns), vectors[0], vectors[1], vectors[2]
    flat, rows, best = vectors[3, :p], vectors[4, :p], vectors[5, :1]
    copy(theta, first)
    copy(theta, winner)
    best[0] = where(loglik[0] == loglik[0], loglik[0], -math.inf)
    searching = status_before[0] <= BOUNDARY
    unexplored = like(best, 0.0)  # a best gain below this is in doubt
    next_row, next_gain = _largest(gains)
    for turn in range(_MOST_ROWS + 1):
        row, gain, best_gain = next_row, next_gain, best[0] - plateau[0]
        searching &= gain > larger(_WORTH_PINNING * best_gain, 0.0)
        if turn == 0 and not any_lane(searching):
            return
        if turn == _MOST_ROWS or not any_lane(searching):
            break
        scatter(gains, offsets(to_integer(row), gains), like(gains, 0.0))
        next_row, next_gain = _largest(gains)

        # Pin the row, tilt about it, and let it go.
        copy(first, theta)
        for j in range(p):
            pinned[j] = pick(columns[j], row)
        for j in range(p):
            theta[j] = flat[j] = level[j] * (pick(peaks, row) / dot(pinned, level))
        attempt[0] = where(searching, OK, MISSING)
        play(climb)
        enough = where(searching, fma(0.9, gain, plateau[0]), -math.inf)
        pinned_gain = _steepen(screen, flat, gain, enough, theta, loglik, start) - plateau[0]
        for j in range(p):
            pinned[j] = like(pinned, 0.0)
        _challenge(climb, theta, loglik, information, p, attempt, best, winner, status)

        # Might another tilt about it do better?
        threat = where(searching & (pinned_gain > 0.9 * gain), smaller(gain / _CARRIES, pinned_gain / _RIVALS), 0.0)
        if not len(companions):
            freed_gain = loglik[0] - plateau[0]
            is_another = searching & (attempt[1] == OK) & (abs(freed_gain - best_gain) > 1e3 * tie(loglik[0]))
            threat = larger(where(is_another, smaller(freed_gain, best_gain) / _CLOSE, 0.0), threat)
            unexplored = larger(threat, unexplored)
            continue
        best_gain, threat = best[0] - plateau[0], larger(threat, fma(next_gain, p - 1.0, gain))
        doubtful = searching & (pinned_gain > -_HEMMED_IN * gain) & (threat > best_gain)
        if not any_lane(doubtful):
            continue

        # Each round climbs from the highest of its sets.
        for first_set in range(min(_ROUNDS, len(companions))):
            height = like(best, -math.inf)
            for k in range(first_set, len(companions), _ROUNDS):
                set_gain = gain + _with_companions(row, companions[k], gains, rows)
                promising = doubtful & (set_gain > _WORTH_SCREENING * best_gain)
                if any_lane(promising):
                    copy(first, theta)
                    through_rows(columns, peaks, rows, gram, 1e-13, work, theta)
                    play(screen)
                    height = keep_if_higher(theta, where(promising, loglik[0], -math.inf), start, height)
            if any_lane(height > plateau[0]):
                copy(start, theta)
                attempt[0] = where(height > plateau[0], OK, MISSING)
                _challenge(climb, theta, loglik, information, p, attempt, best, winner, status)
    copy(winner, theta)
    if p > 2:
        searching |= unexplored > larger(best[0] - plateau[0], 0.0)
    status[0] = flag(status[0], searching, NOT_CONVERGED)
    play(evaluate)
    factor(information, root)
