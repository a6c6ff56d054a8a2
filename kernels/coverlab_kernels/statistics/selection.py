"""Choosing among candidate models."""

import math
from typing import Annotated

import numpy as np

from coverlab_kernels.numerics.linalg import factor, gram
from coverlab_kernels.simd.blocks import blocks, fold, in_sample
from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import any_lane, fma, like, smaller, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Plain, Scratch, Turn
from coverlab_kernels.statistics.design import WELL_CONDITIONED
from coverlab_kernels.statistics.status import BOUNDARY, NOT_ESTIMABLE, OK, RANK_DEFICIENT, SEPARATED

CHOICE = ("value", "chosen", "barred", "separated", "status")
VALUE, CHOSEN, BARRED, SEPARATIONS, STATE = range(len(CHOICE))
SWEEPABLE = 1e-6
"""The smallest relative pivot of a Gram matrix that a sweep may use."""
_ROUNDING = 4e-15**2  # that of numbers written with 15 digits
_TIE = 1e-12  # two families that fit the same means reach the same likelihood only to rounding


@kernel
def take_columns(
    pool: Annotated[In, "pool, n"],
    members: Annotated[Plain, "turns, p", np.int64],
    turn: Turn,
    out: Annotated[Out, "p, n"],
) -> None:
    """The columns members[turn] of the pool."""
    source, result = blocks(pool), blocks(out)
    for j in range(len(result)):
        for i in range(result.shape[1]):
            result[j, i] = source[members[turn[0], j], i]


@kernel
def record_candidate(
    values: Annotated[In, "k"],
    numbers: Annotated[Plain, "turns", np.int64],
    turn: Turn,
    out: Annotated[Out, "k, candidate"],
) -> None:
    """Copy the values to the place in out of the candidate numbers[turn]."""
    for k in range(len(values)):
        out[k, numbers[turn[0]]] = values[k]


@kernel
def sums_of_squares(columns: Annotated[In, "p, n"], out: Annotated[Out, "p"]) -> None:
    """Of each column."""
    x = blocks(columns)
    for j in range(len(x)):
        total = like(x, 0.0)
        for i in range(x.shape[1]):
            total += where(in_sample(columns, i), x[j, i] * x[j, i], 0.0)
        out[j] = fold(total)


@kernel
def is_perfect(
    rss: Annotated[In, 1],
    theta: Annotated[In, ">= p"],
    basis: Annotated[In, "p, p"],
    pool_squares: Annotated[In, "pool"],
    members: Annotated[Plain, "turns, p", np.int64],
    turn: Turn,
    response_squares: Annotated[In, 1],
    out: Annotated[Out, 1],
) -> None:
    """1 where the rss is only the rounding of the response and of the terms that were taken from it, and else 0.

    The terms are the pool's columns members[turn] times their coefficients, which are theta times the basis.
    """
    squares = response_squares[0]
    for k in range(len(basis)):
        coefficient = like(out, 0.0)
        for j in range(len(basis)):
            coefficient = fma(theta[j], basis[j, k], coefficient)
        squares = fma(coefficient * coefficient, pool_squares[members[turn[0], k]], squares)
    out[0] = where((rss[0] <= _ROUNDING * squares) & (squares < math.inf), 1.0, 0.0)


@kernel
def largest_model(
    rss: Annotated[In, "candidate"],
    statuses: Annotated[In, "candidate"],
    sizes: Annotated[Plain, "candidate"],
    out: Annotated[Out, 2],
) -> None:
    """The rss and the size of the first of the largest candidates whose columns are not collinear."""
    out[0], out[1] = like(out, math.nan), like(out, -1.0)
    for c in range(len(sizes)):
        is_larger = (statuses[c] != RANK_DEFICIENT) & (out[1] < sizes[c])
        out[0], out[1] = where(is_larger, rss[c], out[0]), where(is_larger, sizes[c], out[1])


@inline
def has_supremum(status: Lanes) -> Lanes:
    """Whether the log-likelihood that a fit reached is its highest, even if no finite parameters attain it."""
    return (status <= BOUNDARY) | (status == SEPARATED)


@kernel
def competes(loglik: Annotated[In, 1], status: Annotated[In, 1], out: Annotated[Out, 1]) -> None:
    """1 for a candidate whose log-likelihood has a finite supremum, and else 0."""
    out[0] = where(has_supremum(status[0]) & (abs(loglik[0]) < math.inf), 1.0, 0.0)


@kernel
def choose(
    values: Annotated[In, "entry"],
    ranks: Annotated[In, "entry"],
    numbers: Annotated[In, "entry"],
    stands_for: Annotated[Plain, "entry"],
    statuses: Annotated[In, "entry"],
    out: Annotated[Out, CHOICE],
) -> None:
    """The choice of the entry with the smallest value. Entry e is candidate numbers[e].

    A tie goes to the smallest rank, and then to the first. An entry that failed or whose value is undefined is barred,
    and counted stands_for[e] times. A separated one competes. If all are barred, the status is the first one's reason.
    """
    best = best_rank = like(out, math.inf)
    chosen = like(out, math.nan)
    barred = separated = like(out, 0.0)
    reason = like(out, OK)
    for e in range(len(values)):
        fitted = has_supremum(statuses[e])
        eligible = fitted & (values[e] == values[e])
        tied = (values[e] == best) | (abs(values[e] - best) < _TIE * abs(values[e]))
        wins = eligible & ((tied & (ranks[e] < best_rank)) | (~tied & (values[e] < best)))
        best = where(wins, values[e], best)
        best_rank = where(wins, ranks[e], best_rank)
        chosen = where(wins, numbers[e], chosen)
        barred += where(eligible, 0.0, stands_for[e])
        separated += where(statuses[e] == SEPARATED, 1.0, 0.0)
        reason = where(reason == OK, where(fitted, NOT_ESTIMABLE, statuses[e]), reason)
    out[VALUE] = where(chosen == chosen, best, math.nan)
    out[CHOSEN] = chosen
    out[BARRED] = barred
    out[SEPARATIONS] = separated
    out[STATE] = where(chosen == chosen, OK, reason)


@kernel
def copy_where(value: Annotated[In, 1], wanted: float, source: Annotated[In, "k"], out: Annotated[InOut, "k"]) -> None:
    """Copy source to out in the lanes where the value is `wanted`."""
    for k in range(len(out)):
        out[k] = where(value[0] == wanted, source[k], out[k])


@kernel
def prepare_sweep(
    columns: Annotated[In, "q, n"],
    intercept: bool,
    centred: Annotated[Out, "q, n"],
    matrix: Annotated[Out, "q, q"],
    root: Annotated[Scratch, "q, q"],
    poor: Annotated[Out, 1],
) -> None:
    """The columns' Gram matrix. `poor` is 1 where a sweep of it would lose digits, and else 0.

    If the first column is an `intercept` that every candidate has, lanes that are ill conditioned take the matrix of
    the `centred` columns. Those are written only if some lane needs them.
    """
    gram(columns, None, matrix)
    pivot = factor(matrix, root)
    varies = like(poor, 0.0) == 0.0  # true in every lane
    needs_centring = ~(pivot > WELL_CONDITIONED)
    if intercept and any_lane(needs_centring):
        x, out, means = blocks(columns), blocks(centred), root[0]  # until the root is needed again
        for j in range(len(x)):
            means[j] = where(needs_centring & (like(poor, j) > 0.0), matrix[j, 0] / matrix[0, 0], 0.0)
            for i in range(x.shape[1]):
                out[j, i] = x[j, i] - means[j] * x[0, i]
        gram(centred, None, matrix)
        for j in range(len(x)):
            varies &= matrix[j, j] > 1e-16 * matrix[0, 0] * means[j] * means[j]
        pivot = factor(matrix, root)
    y = len(root) - 1
    poor[0] = where((pivot > SWEEPABLE) & (root[y, y] > 0.0) & varies, 0.0, 1.0)


@inline
def _offer(rss: InOut, numbers: InOut, size: int, number: int, value: Lanes) -> None:
    """Make the candidate, if there is one, the best of its size where its rss is the smallest yet."""
    if size >= 0:
        numbers[size] = where(value < rss[size], float(number), numbers[size])
        rss[size] = smaller(value, rss[size])


@inline
def _eliminate(source: In, j: int, target: Out) -> None:
    """The products of the later columns' residuals on column j."""
    inverse = -1.0 / source[j, j]
    for a in range(j + 1, len(source)):
        multiplier = source[a, j] * inverse
        for b in range(j + 1, a + 1):
            target[a, b] = fma(multiplier, source[b, j], source[a, b])


@kernel
def sweep(
    matrices: Annotated[InOut, "depth, q, q"],
    program: Annotated[Plain, "step, 2", np.int64],
    completed: Annotated[Plain, "step, 4, 2", np.int64],
    rss: Annotated[Out, "size"],
    numbers: Annotated[Out, "size"],
) -> None:
    """For each size, the smallest rss among the candidates with so many columns, and the number of that candidate.

    matrices[0] is the Gram matrix, the response y last. A step holds a depth and a column, which it eliminates from the
    matrix above into the one at that depth. That leaves the rss in the last entry. Only later columns are updated, so
    that the 2^q subsets cost a few operations each.

    The last two columns u and v need no steps. `completed` has the size and number, or -1, of the candidates that are
    a step's columns alone, with u, with u and v, and with v.
    """
    y = matrices.shape[1] - 1
    u, v = max(y - 2, 0), max(y - 1, 0)
    for size in range(len(rss)):
        rss[size] = like(rss, math.inf)
    for step in range(len(program)):
        depth, ends = program[step, 0], completed[step]
        m = matrices[depth]
        if depth > 0:
            _eliminate(matrices[depth - 1], program[step, 1], m)
        over_u = -1.0 / m[u, u]
        y_on_u, v_on_u = m[y, u] * over_u, m[v, u] * over_u
        with_u, yv, vv = fma(y_on_u, m[y, u], m[y, y]), fma(y_on_u, m[v, u], m[y, v]), fma(v_on_u, m[v, u], m[v, v])
        with_both, with_v = fma(-yv / vv, yv, with_u), fma(-m[y, v] / m[v, v], m[y, v], m[y, y])
        _offer(rss, numbers, ends[0, 0], ends[0, 1], m[y, y])
        _offer(rss, numbers, ends[1, 0], ends[1, 1], with_u)
        _offer(rss, numbers, ends[2, 0], ends[2, 1], with_both)
        _offer(rss, numbers, ends[3, 0], ends[3, 1], with_v)


@kernel
def held_out(losses: Annotated[In, "n"], status: Annotated[In, 1], turn: Turn, out: Annotated[Out, 1]) -> None:
    """The loss of this turn's rows, if the fit without them has a supremum."""
    out[0] = where(has_supremum(status[0]), losses[turn[0]], math.nan)


@kernel
def chosen_and_least(values: Annotated[In, "candidate"], chosen: Annotated[In, 1], out: Annotated[Out, 2]) -> None:
    """out[0] = the chosen candidate's value, and out[1] = the smallest value."""
    out[0] = out[1] = like(out, math.nan)
    for c in range(len(values)):
        out[0] = where(chosen[0] == float(c), values[c], out[0])
        out[1] = where(values[c] == values[c], smaller(out[1], values[c]), out[1])
