"""The search for the highest of a likelihood's maxima: Newton's method again, from starts that the rows suggest.

A start picks a row for each parameter. The coefficients go through their rows exactly, as in the elemental subsets of
robust regression, and each other parameter is a recipe in its row's `FEATURES`. A round screens a few starts by their
likelihood, and climbs from the highest. The first rounds are for every lane. The others are for lanes that have met a
rival maximum, and no lane's result depends on whether its neighbours have.
"""

import math
from typing import Annotated

import numpy as np

from coverlab_kernels.numerics.elementary import log
from coverlab_kernels.numerics.linalg import copy, factor, solve
from coverlab_kernels.runtime.control import play
from coverlab_kernels.simd.jit import inline, kernel, routine
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, smaller, where
from coverlab_kernels.simd.rows import pick
from coverlab_kernels.simd.types import Counter, In, InOut, Lanes, Out, Plain, Scratch, Steps, Turn
from coverlab_kernels.statistics.newton import diagonal_form
from coverlab_kernels.statistics.status import BOUNDARY, MISSING, NOT_CONVERGED, OK

FEATURES = ("constant", "residual", "log residual", "log gap", "first")
"""A row's residual (its response, in an iid fit), the logarithms of its size and of its distance from the centre, and
the parameter's value at the first maximum.
"""
CONSTANT, RESIDUAL, LOG_RESIDUAL, LOG_GAP, FIRST = range(len(FEATURES))
KEEP, SHIFT, ELEMENTAL = range(3)
"""The coefficients stay at the first maximum, move in parallel through one row, or go through p rows."""

_PULL = 1e-6  # towards the first maximum, which settles whatever the rows leave open
_SPIKE = 1e24  # information times value squared: the peak is no wider than the rounding of its own place


@inline
def is_spike(information: In, theta: In) -> Lanes:
    """A scale that shrinks onto one value makes many likelihoods unbounded, and that is nobody's estimate."""
    return ~(diagonal_form(information, theta) < _SPIKE)


@inline
def tie(loglik: Lanes) -> Lanes:
    """Maxima whose heights differ by less are one."""
    return fma(1e-12, abs(loglik), 1e-8)


@inline
def keep_if_higher(theta: In, height: Lanes, best: InOut, best_height: Lanes) -> Lanes:
    """Gives the greater height, and leaves its parameters in `best`."""
    higher = (height > best_height) & (height < math.inf)
    for j in range(len(theta)):
        best[j] = where(higher, theta[j], best[j])
    return where(higher, height, best_height)


@kernel
def running_total(weights: Annotated[In, "n"], out: Annotated[Out, "n"]) -> None:
    """The cumulative sums of the positive weights."""
    total = like(out, 0.0)
    for i in range(len(out)):
        total += larger(weights[i], 0.0)
        out[i] = total


@inline
def _row(totals: In, share: float) -> Lanes:
    """The row at that share of the total weight, by bisection."""
    last, step = len(totals) - 1, 1
    while 2 * step <= last:
        step *= 2
    wanted, row = share * totals[last], like(totals, 0.0)
    while step:
        later = smaller(row + step, float(last))
        row = where(pick(totals, larger(later - 1.0, 0.0)) <= wanted, later, row)
        step //= 2
    return row


@inline
def _residual(columns: In, response: In, theta: In, row: Lanes) -> Lanes:
    residual = pick(response, row)
    for j in range(len(columns)):
        residual = fma(-pick(columns[j], row), theta[j], residual)
    return residual


@routine
def through_rows(columns: In, response: In, rows: In, gram: In, pull: float, work: Scratch, theta: InOut) -> None:
    """Move the coefficients through these p rows, by least squares on their residuals with a `pull` to stay."""
    p = len(columns)
    matrix, root, change, x = work[:p], work[p : 2 * p], work[2 * p], work[2 * p + 1]
    for j in range(p):
        change[j] = like(change, 0.0)
        for k in range(j + 1):
            matrix[j, k] = gram[j, k] * (pull / len(response))
    for i in range(p):
        row = rows[i]
        residual = _residual(columns, response, theta, row)
        for j in range(p):
            x[j] = pick(columns[j], row)
            change[j] = fma(x[j], residual, change[j])
            for k in range(j + 1):
                matrix[j, k] = fma(x[j], x[k], matrix[j, k])
    factor(matrix, root)
    solve(root, change)
    for j in range(p):
        theta[j] += change[j]


@kernel
def propose(
    columns: Annotated[In, "p, n"],
    working_response: Annotated[In, "n"],
    totals: Annotated[In, "n"],
    gram: Annotated[In, "p, p"],
    first_maximum: Annotated[In, "P"],
    shares: Annotated[Plain, "start, P"],
    moves: Annotated[Plain, "start", np.int64],
    recipes: Annotated[Plain, "start, P - p", FEATURES],
    centre: int,
    turn: Turn,
    work: Annotated[Scratch, "2 * p + 3, p"],
    theta: Annotated[Out, "P"],
) -> None:
    """theta = this turn's start, which is the first maximum but for what its move and its recipes change.

    `shares` place each parameter's row among the weights' running totals. `moves` says what the coefficients do, and
    `recipes` weigh the features. In an iid fit, gaps are from the row of the parameter `centre`, unless that is -1.
    """
    p, start = len(columns), turn[0]
    copy(first_maximum, theta)
    middle = like(theta, 0.0)
    if p == 0:
        if centre >= 0:
            middle = pick(working_response, _row(totals, shares[start, centre]))
    elif moves[start] == SHIFT:  # the first column is the intercept, if there is one
        row = _row(totals, shares[start, 0])
        theta[0] += _residual(columns, working_response, theta, row) / pick(columns[0], row)
    elif moves[start] == ELEMENTAL:
        rows = work[2 * p + 2]
        for j in range(p):
            rows[j] = _row(totals, shares[start, j])
        through_rows(columns, working_response, rows, gram, _PULL, work, theta)
    for j in range(p, len(theta)):
        residual = _residual(columns, working_response, theta, _row(totals, shares[start, j]))
        features = like(theta, 1.0), residual, log(abs(residual)), log(abs(residual - middle)), first_maximum[j]
        value = like(theta, 0.0)
        for k in range(len(features)):
            if recipes[start, j - p, k] != 0.0:  # a feature that is not used may be infinite
                value += recipes[start, j - p, k] * features[k]
        theta[j] = where(abs(value) < math.inf, value, first_maximum[j])


@kernel
def highest_maximum(
    screen: Steps,
    climb: Steps,
    evaluate: Steps,
    theta: Annotated[InOut, "P"],
    loglik: Annotated[In, 1],
    information: Annotated[In, "P, P"],
    root: Annotated[Out, "P, P"],
    ends: Annotated[Plain, "round", np.int64],
    shared_rounds: int,
    rival_within: float,
    turn: Counter,
    work: Annotated[Scratch, "2, P"],
    status_before: Annotated[In, 1],
    attempt: Annotated[InOut, 2],
    status: Annotated[InOut, 1],
) -> None:
    """Replace the first maximum, in theta, loglik and status, by the highest that the rounds find.

    Round r has the starts up to ends[r]. `screen` puts this turn's start in theta and its height in loglik. `climb` is
    Newton's method from theta, with `attempt` as its statuses before and after. `evaluate`, information and root are
    as for `newton`, and end at the winner. `status_before` is that of the data.
    """
    winner, best_start = work[0], work[1]
    copy(theta, winner)
    best, state = where(loglik[0] == loglik[0], loglik[0], -math.inf), status[0]
    usable = status_before[0] <= BOUNDARY
    rivalled = usable & ~usable  # nowhere, at first
    for r in range(len(ends)):
        searching = usable if r < shared_rounds else rivalled
        if not any_lane(searching):
            break
        start_height = like(best, -math.inf)
        for start in range(ends[r - 1] if r > 0 else 0, ends[r]):
            turn[0] = start
            play(screen)
            start_height = keep_if_higher(theta, loglik[0], best_start, start_height)
        copy(best_start, theta)
        attempt[0] = where(searching & (start_height > -math.inf), OK, MISSING)
        play(climb)

        # A climb that levels off on its way to infinity counts: above every maximum, it shows that none is the highest.
        arrived = (attempt[1] < NOT_CONVERGED) & (abs(loglik[0]) < math.inf) & ~is_spike(information, theta)
        gain = loglik[0] - best
        wins = arrived & (gain > tie(loglik[0]))
        rivalled |= wins | (arrived & (gain < -1e3 * tie(loglik[0])) & (gain > -rival_within))
        best = where(wins, loglik[0], best)
        state = where(wins, attempt[1], state)
        for j in range(len(theta)):
            winner[j] = where(wins, theta[j], winner[j])
    copy(winner, theta)
    status[0] = state
    play(evaluate)
    factor(information, root)
