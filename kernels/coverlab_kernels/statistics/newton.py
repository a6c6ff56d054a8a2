"""The one fitter for likelihoods: Newton's method, with a line search and a modified Hessian.

A lane that has finished keeps its parameters, so evaluating it again gives the same bits and its neighbours cannot
affect it.

Towards a finite maximum the Newton decrement falls quadratically. Where the likelihood only levels off as parameters
run to infinity (separation, an all-zero group, a Poisson limit) it falls by a steady factor while the steps stay long.
That tells the two apart without any bound on the estimates or the fitted values.
"""

import math
from typing import Annotated

from coverlab_kernels.numerics.linalg import copy, dot, factor, solve
from coverlab_kernels.runtime.control import play
from coverlab_kernels.simd.blocks import blocks, fold, in_sample
from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, smaller, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Plain, Scratch, Steps
from coverlab_kernels.statistics.least_squares import project
from coverlab_kernels.statistics.status import BOUNDARY, INVALID_DATA, NO_MAXIMUM, NOT_CONVERGED, OK, flag

_CONVERGED = 1e-16  # the decrement is the squared distance from the maximum, in standard errors
_RESOLVED = 1e-13  # a smaller relative pivot has under three digits, and so would the standard errors
_LEVEL = 1e-11
_QUADRATIC = 1e-4  # from here a full step is safe, and its gain may be lost in the log-likelihood's rounding


@inline
def _escape(theta: In, step: In, design: In, codes: Plain) -> Lanes:
    """The code of the parameters that are still moving, or OK."""
    size = like(theta, 1.0)
    for j in range(len(design)):
        size = larger(size, abs(theta[j]) * sqrt(design[j, j] / design[0, 0]))
    state = like(theta, OK)
    for j in range(len(theta)):
        moved = abs(step[j]) / (size / sqrt(design[j, j] / design[0, 0]) if j < len(design) else 1.0 + abs(theta[j]))
        state = where(moved > 1e-6, larger(state, codes[j]), state)
    return state


@kernel
def check_responses(invalid: Annotated[In, 1], design_status: Annotated[In, 1], status: Annotated[Out, 1]) -> None:
    """The status before a fit, from the design's and a count of responses that the family cannot have."""
    status[0] = where(invalid[0] == 0.0, design_status[0], INVALID_DATA)


@kernel
def first_guess(
    columns: Annotated[In, "p, n"],
    root: Annotated[In, "p, p"],
    working_response: Annotated[In, "n"],
    weights: Annotated[In, "n"] | None,
    binary: bool,
    theta: Annotated[Out, "p"],
) -> None:
    """theta [p] by least squares on a working response [n].

    For a binary one, the slopes are then divided by 1 - R^2, as in discriminant analysis. That saves an iteration.
    """
    explained = project(columns, root, working_response, weights, theta)
    if not binary or weights is not None:
        return
    x, z, n = blocks(columns)[0], blocks(working_response), len(working_response)
    total = squares = others = like(z, 0.0)
    for i in range(len(z)):
        total, squares = total + z[i], fma(z[i], z[i], squares)
        others = others + where(in_sample(working_response, i), abs(x[i] - 1.0), 0.0)
    mean = fold(total) / n
    share = (explained - n * mean * mean) / (fold(squares) - n * mean * mean)
    stretch = where((fold(others) == 0.0) & (share > 0.0), 1.0 / (1.0 - smaller(share, 0.5)), 1.0)
    for j in range(len(theta)):
        theta[j] *= stretch
    theta[0] -= (stretch - 1.0) * 0.5 * mean


@kernel
def zero_if_better(
    evaluate: Steps, theta: Annotated[InOut, "P"], loglik: Annotated[In, 1], guess: Annotated[Scratch, "P"]
) -> None:
    """For a family of which nothing is known: start at zero where the guess in theta is worse than that."""
    play(evaluate)
    guessed = loglik[0]
    for j in range(len(theta)):
        guess[j], theta[j] = theta[j], like(theta, 0.0)
    play(evaluate)
    for j in range(len(theta)):
        theta[j] = where((guessed >= loglik[0]) | (loglik[0] != loglik[0]), guess[j], 0.0)


@kernel
def newton(
    evaluate: Steps,
    theta: Annotated[InOut, "P"],
    loglik: Annotated[In, 1] | None,
    gradient: Annotated[In, "P"],
    information: Annotated[In, "P, P"],
    root: Annotated[Out, "P, P"],
    gram: Annotated[In, "p, p"],
    reach: Annotated[Plain, "P"],
    escape_status: Annotated[Plain, "P"],
    work: Annotated[Scratch, "3, P"],
    iterations: int,
    status_before: Annotated[In, 1],
    status: Annotated[Out, 1],
) -> None:
    """Maximise from theta [P]. `evaluate` fills loglik [1], gradient [P] and the lower triangle of information [P, P].

    A concave function needs no loglik, which is much of the work; a step then also stands if it halves the decrement.
    gram [p, p] is the Gram matrix of the first p parameters' columns. No step is longer than reach [P], and
    escape_status [P] gives the status for a parameter that runs off. root ends as the `factor` of the information.
    """
    base, direction, step = work[0], work[1], work[2]
    active = status_before[0] <= BOUNDARY
    state = where(active, OK, status_before[0])
    best, last, length = like(state, -math.inf), like(state, math.inf), like(state, 1.0)
    for turn in range(iterations):
        play(evaluate)
        pivot = factor(information, root)
        definite = pivot > 0.0
        copy(gradient, step)
        decrement = solve(root, step)
        if loglik is None:  # on a concave function, a step that ends uphill has climbed
            height = -decrement
            climbed = (height >= 0.5 * best) | (dot(gradient, direction) >= 0.0)
        else:
            height = loglik[0]
            climbed = height >= best
        finite = (abs(height) < math.inf) & (decrement < math.inf)
        if turn == 0:
            finite &= dot(theta, theta) < math.inf
            state, active = flag(state, ~finite, NO_MAXIMUM), active & finite
        better = active & finite & (climbed | (last < _QUADRATIC))
        curvature = noise = like(state, 0.0)
        shrink = like(state, math.inf)
        for j in range(len(theta)):
            curvature = fma(abs(information[j, j]), step[j] * step[j], curvature)
            noise = fma(abs(information[j, j]), theta[j] * theta[j], noise)
            shrink = smaller(shrink, reach[j] / abs(step[j])) if reach[j] < math.inf else shrink
        converged = better & (pivot > _RESOLVED) & (decrement < fma(1e-31, noise, _CONVERGED))
        level = better & ~converged & (decrement < _LEVEL * larger(1.0, curvature)) & (decrement > 0.05 * last)
        # Far along a plateau the decrement is as small as at a maximum, but a logarithm's step stays long.
        level |= converged & (shrink < 20.0)
        if any_lane(level):
            escape = _escape(theta, step, gram, escape_status)
            unresolved = (escape == OK) & ~(pivot > _RESOLVED)
            state = where(level, where(unresolved, NOT_CONVERGED, larger(escape, state)), state)
        length = where(better, smaller(shrink, 1.0), 0.25 * length)
        stuck = active & (length < 1e-40)
        state = flag(state, stuck, NOT_CONVERGED)
        active = active & ~(converged | level | stuck)
        best = where(better, larger(height, best), best)
        last = where(better, where(definite | (decrement < 1e-8), decrement, math.inf), last)
        for j in range(len(theta)):
            base[j], direction[j] = where(better, theta[j], base[j]), where(better, step[j], direction[j])
            theta[j] = where(active, fma(length, direction[j], base[j]), theta[j])
        if not any_lane(active):
            break
    status[0] = flag(state, active, NOT_CONVERGED)
    for j in range(len(theta)):
        theta[j] = where(last < _CONVERGED, theta[j] + direction[j], theta[j])
