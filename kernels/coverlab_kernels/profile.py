"""One end of a profile-likelihood interval, by Venzon and Moolgavkar's iteration.

The end is where the log-likelihood has dropped by half the critical value and its gradient is parallel to the target's.
Each step solves that problem for the local quadratic model, so no inner maximisation is needed.
"""

import math

from coverlab_kernels.jit import Array, Steps, kernel
from coverlab_kernels.lanes import any_lane, fma, larger, like, smaller, sqrt, where
from coverlab_kernels.linalg import copy, dot, factor, solve
from coverlab_kernels.status import BOUNDARY
from coverlab_kernels.tape import play

_ITERATIONS = 200


@kernel
def profile_limit(
    evaluate: Steps,
    theta: Array,
    loglik: Array,
    gradient: Array,
    information: Array,
    target: Array,
    slope: Array,
    estimate: Array,
    signed_critical: float,
    reach: Array,
    ceiling: Array,
    root: Array,
    work: Array,
    status: Array,
    out: Array,
) -> None:
    """out [1] = the limit on the side of the sign, or NaN. Starts from the maximum, estimate [P].

    `evaluate` fills what `newton` needs at theta [P], and also the target [1] and its slope [P]. work is [4, P].
    The search starts no higher than ceiling [P], because it could not find its way down from a plateau.
    """
    base, direction, ascent, along = work[0], work[1], work[2], work[3]
    copy(estimate, theta)
    active = status[0] <= BOUNDARY
    out[0] = floor = like(out, math.nan)
    reached = floor
    last, length = like(out, math.inf), like(out, 1.0)
    for turn in range(_ITERATIONS):
        play(evaluate)
        if turn == 0:
            floor, lowered = loglik[0] - 0.5 * abs(signed_critical), False
            for j in range(len(theta)):
                lowered |= any_lane(theta[j] > ceiling[j])
                theta[j] = smaller(theta[j], ceiling[j])
            if lowered:
                play(evaluate)
        factor(information, root)
        copy(gradient, ascent)
        copy(slope, along)
        decrement, variance = solve(root, ascent), solve(root, along)
        drift = dot(slope, ascent)
        excess = 2.0 * (loglik[0] - floor)
        move = math.copysign(1.0, signed_critical) * sqrt(larger(0.0, excess + decrement) / variance)
        # How far from the solution: the miss in height, and the part of the gradient that is not along the slope.
        distance = abs(excess) + larger(0.0, decrement - drift * drift / variance)
        size = larger(0.0, fma(move, fma(move, variance, 2.0 * drift), decrement))
        finite = (distance < math.inf) & (variance > 0.0) & (abs(target[0]) < math.inf)
        better = active & finite & ((distance < last) | ((excess > 0.0) & (length < 0.1)))
        noise = abs(floor)
        for j in range(len(theta)):
            noise = fma(abs(gradient[j]), abs(theta[j]), noise)
        done = better & (distance < fma(1e-14, noise, 1e-9)) & (size < 1e-6)
        out[0] = where(done, target[0] + fma(move, variance, drift), out[0])
        # Still above the floor where a parameter is as good as infinite, and the target grows with it: an open end.
        beyond = like(out, -math.inf)
        for j in range(len(theta)):
            beyond = larger(theta[j] - ceiling[j], beyond)
        endless = better & (excess > 0.0) & (beyond > 25.0) & (target[0] / reached > 2.0) & (abs(reached) > 1.0)
        out[0] = where(endless, math.copysign(math.inf, signed_critical), out[0])
        done, reached = done | endless, where(better, target[0], reached)
        shrink = like(out, 1.0)
        for j in range(len(theta)):
            ascent[j] = fma(move, along[j], ascent[j])
            shrink = smaller(reach[j] / abs(ascent[j]), shrink)
        length, last = where(better, shrink, 0.5 * length), where(better, distance, last)
        active = active & ~done & (length > 1e-30) & (finite | (last < math.inf))
        for j in range(len(theta)):
            base[j], direction[j] = where(better, theta[j], base[j]), where(better, ascent[j], direction[j])
            theta[j] = where(active, fma(length, direction[j], base[j]), theta[j])
        if not any_lane(active):
            break
