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
from coverlab_kernels.simd.jit import inline, kernel, unrolled
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, smaller, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Plain, Scratch, Steps
from coverlab_kernels.statistics.least_squares import project
from coverlab_kernels.statistics.status import BOUNDARY, INVALID_DATA, NO_MAXIMUM, NOT_CONVERGED, OK, flag

_CONVERGED = 1e-16  # the decrement is the squared distance from the maximum, in standard errors
_RESOLVED = 1e-13  # a smaller relative pivot has under three digits, and so would the standard errors
_PLATEAU = 1e-11  # a decrement below this that still falls slowly shows a likelihood that only levels off
_END = 750.0  # exp(-_END) is exactly 0, and yet 0 times _END is a number
_QUADRATIC = 1e-4  # from here a full step is safe, and its gain may be lost in the log-likelihood's rounding
_NEAR = 1e-8  # from a decrement below this, one more step is likely to end below `_CONVERGED`
_STILL = 1e-6  # of a step's squared changes in the linear predictors. On a plateau even a cloglog's are larger


@inline
def diagonal_form(information: In, vector: In) -> Lanes:
    """The sum of |I_jj| v_j^2: a squared length in standard errors, were the parameters uncorrelated."""
    total = like(vector, 0.0)
    for j in range(len(information)):
        total = fma(abs(information[j, j]), vector[j] * vector[j], total)
    return total


@inline
def _escape(theta: In, step: In, gram: In, escape_status: Plain) -> Lanes:
    """The status for the parameters that are still moving, or OK.

    A coefficient's step is measured by its effect on the linear predictor, beside the largest term in that.
    """
    largest_term = like(theta, 1.0)
    for j in range(len(gram)):
        largest_term = larger(largest_term, abs(theta[j]) * sqrt(gram[j, j] / gram[0, 0]))
    status = like(theta, OK)
    for j in range(len(theta)):
        unit = largest_term / sqrt(gram[j, j] / gram[0, 0]) if j < len(gram) else 1.0 + abs(theta[j])
        status = where(abs(step[j]) / unit > 1e-6, larger(status, escape_status[j]), status)
    return status


@inline
def _ends_at_the_maximum(decrement: Lanes, previous: Lanes, length: Lanes) -> Lanes:
    """Whether a step will converge: the decrement is small, and is C times the square of the `previous` for a small C.

    Far along a plateau it is small too. There the rows' curvature has vanished, so the step's squared `length` in the
    linear predictors is large beside it.
    """
    quadratic = decrement * decrement * decrement < _CONVERGED * previous * previous
    return (decrement < _NEAR) & quadratic & (previous < math.inf) & (length < smaller(1e4 * decrement, _STILL))


@kernel
def check_responses(invalid: Annotated[In, 1], design_status: Annotated[In, 1], status: Annotated[Out, 1]) -> None:
    """The status before a fit, from the design's and a count of responses that the family cannot have."""
    status[0] = where(invalid[0] == 0.0, design_status[0], INVALID_DATA)


@unrolled("p")
def first_guess(
    columns: Annotated[In, "p, n"],
    root: Annotated[In, "p, p"],
    working_response: Annotated[In, "n"],
    weights: Annotated[In, "n"] | None,
    binary: bool,
    theta: Annotated[Out, "p"],
) -> None:
    """The coefficients by least squares on a working response.

    For a binary one, in a model with an intercept, the slopes are then divided by 1 - R^2, as in discriminant analysis.
    That saves an iteration.
    """
    explained = project(columns, root, working_response, weights, theta)
    if not binary or weights is not None:
        return
    first_column, z, n = blocks(columns)[0], blocks(working_response), len(working_response)
    total = squares = distance_from_ones = like(z, 0.0)
    for i in range(len(z)):
        total += z[i]
        squares = fma(z[i], z[i], squares)
        distance_from_ones += where(in_sample(working_response, i), abs(first_column[i] - 1.0), 0.0)
    has_intercept = fold(distance_from_ones) == 0.0
    mean = fold(total) / n
    r_squared = (explained - n * mean * mean) / (fold(squares) - n * mean * mean)
    stretch = where(has_intercept & (r_squared > 0.0), 1.0 / (1.0 - smaller(r_squared, 0.5)), 1.0)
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


@unrolled("P")
def newton(
    evaluate: Steps,
    first: Steps,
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
    theta_alone: bool,
    status_before: Annotated[In, 1],
    status: Annotated[Out, 1],
) -> None:
    """Maximise from theta. `evaluate` fills loglik, its gradient g and the lower triangle of the information I there.

    The Newton step is inv(I) g, and the decrement is g' inv(I) g. A step that does not climb is cut to a quarter. A
    concave function needs no loglik, which is much of the work; a step then also stands if it halves the decrement.

    `gram` belongs to the columns of the first p parameters. No parameter's step is longer than its `reach`, and one
    that runs off gives its `escape_status`. `root` ends as the `factor` of the information.

    If there are `first` steps, they stand in for the first evaluation. They give the gradient, and an information that
    need only be near. With `theta_alone`, a last step that will converge is taken without evaluating its end, so theta
    is within about 1e-8 standard errors of the maximum, and all else is of the point before.
    """
    base, base_step, step = work[0], work[1], work[2]  # the best point so far, the step from it, and that from theta
    active = status_before[0] <= BOUNDARY
    state = where(active, OK, status_before[0])
    base_height, base_decrement = like(state, -math.inf), like(state, math.inf)
    share = like(state, 1.0)  # of `base_step`, that is being tried
    guesses, landing = min(len(first), 1), active & ~active
    for turn in range(iterations):
        play(first if turn < guesses else evaluate)
        pivot = factor(information, root)
        copy(gradient, step)
        decrement = solve(root, step)

        # Is theta better than the base?
        if loglik is None:  # on a concave function, a step that ends uphill has climbed
            height = -decrement
            climbed = (height >= 0.5 * base_height) | (dot(gradient, base_step) >= 0.0)
        else:
            height = loglik[0]
            climbed = height >= base_height
        finite = (abs(height) < math.inf) & (decrement < math.inf)
        if turn == 0:
            finite &= dot(theta, theta) < math.inf
            state = flag(state, ~finite, NO_MAXIMUM)
            active &= finite
        better = active & finite & (climbed | (base_decrement < _QUADRATIC))

        allowed = like(state, math.inf)  # the multiple of the step that is within reach
        for j in range(len(theta)):
            if reach[j] < math.inf:
                allowed = smaller(allowed, reach[j] / abs(step[j]))

        # Is it a maximum, as nearly as the rounding of theta allows? Or a plateau?
        tolerance = fma(1e-31, diagonal_form(information, theta), _CONVERGED)
        resolved = better & (pivot > _RESOLVED) & (like(state, turn) >= guesses)
        converged = resolved & (decrement < tolerance)
        if theta_alone:
            # A refit may start so far along a plateau that only its step shows it.
            length = diagonal_form(gram, step)
            landing |= resolved & _ends_at_the_maximum(decrement, base_decrement, length)
            converged = (converged & (length < _STILL)) | (landing & active)
        flat = decrement < _PLATEAU * larger(1.0, diagonal_form(information, step))
        plateau = better & ~converged & flat & (decrement > 0.05 * base_decrement) & (like(state, turn) > guesses)
        # Far along a plateau the decrement is as small as at a maximum, but a logarithm's step stays long.
        plateau |= converged & (allowed < 20.0)
        if any_lane(plateau):
            escape = _escape(theta, step, gram, escape_status)
            unresolved = (escape == OK) & ~(pivot > _RESOLVED)
            state = where(plateau, where(unresolved, NOT_CONVERGED, larger(escape, state)), state)

        # Step from the new base, or less far from the old one.
        share = where(better, smaller(allowed, 1.0), 0.25 * share)
        stuck = active & (share < 1e-40)
        state = flag(state, stuck, NOT_CONVERGED)
        active &= ~(converged | plateau | stuck)
        base_height = where(better, larger(height, base_height), base_height)
        trusted = (pivot > 0.0) | (decrement < 1e-8)  # an indefinite information's decrement says little
        base_decrement = where(better, where(trusted, decrement, math.inf), base_decrement)
        for j in range(len(theta)):
            base[j] = where(better, theta[j], base[j])
            base_step[j] = where(better, step[j], base_step[j])
            theta[j] = where(active, fma(share, base_step[j], base[j]), theta[j])
        if not any_lane(active):
            break
    status[0] = flag(state, active, NOT_CONVERGED)
    for j in range(len(theta)):  # the last step is too short to need another evaluation
        theta[j] = where(landing | (base_decrement < _CONVERGED), theta[j] + base_step[j], theta[j])


@kernel
def close_range(theta: Annotated[InOut, 1], scores: Annotated[InOut, "n"], status: Annotated[InOut, 1]) -> None:
    """Where the one parameter has run off, it ends at that end of its range, and the status is BOUNDARY."""
    ran_off = (status[0] == NO_MAXIMUM) & (theta[0] == theta[0])
    if any_lane(ran_off):
        theta[0] = where(ran_off, where(theta[0] < 0.0, -_END, _END), theta[0])
        status[0] = where(ran_off, BOUNDARY, status[0])
        for i in range(len(scores)):
            scores[i] = where(ran_off, 0.0, scores[i])
