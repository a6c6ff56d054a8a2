"""The ends of a profile-likelihood set: the values that a target takes where the log-likelihood is above a floor.

Each step works with the local quadratic model, in which that region is an ellipsoid, so no inner maximisation is
needed.
"""

import math
from typing import Annotated

from coverlab_kernels.numerics.linalg import copy, dot, factor, solve
from coverlab_kernels.runtime.control import play
from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, smaller, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Scratch, Steps
from coverlab_kernels.statistics.status import BOUNDARY

_ITERATIONS = 200
_CURVED_ITERATIONS = 3000
_CORRECTIONS = 8
_LONGEST = 30.0  # in standard errors, before the step is drawn back into the ellipsoid
_FAR = 25.0  # a change in a logarithm that is as good as infinite
_HUGE = 1e10  # likewise, a multiple of a target's usual size


@inline
def _solve_both(
    information: In, gradient: In, slope: In, root: Out, ascent: Out, along: Out
) -> tuple[Lanes, Lanes, Lanes]:
    """ascent and along = the inverse information times gradient and slope. Returns their three products with those."""
    factor(information, root)
    copy(gradient, ascent)
    copy(slope, along)
    decrement, variance = solve(root, ascent), solve(root, along)
    return decrement, variance, dot(slope, ascent)


@inline
def _noise(floor: Lanes, gradient: In, theta: In) -> Lanes:
    """How much rounding can change the log-likelihood."""
    total = abs(floor)
    for j in range(len(theta)):
        total = fma(abs(gradient[j]), abs(theta[j]), total)
    return 1e-14 * total


@kernel
def linear_limit(
    evaluate: Steps,
    theta: Annotated[Out, "P"],
    loglik: Annotated[In, 1],
    gradient: Annotated[In, "P"],
    information: Annotated[In, "P, P"],
    target: Annotated[In, 2],
    slope: Annotated[In, "P"],
    estimate: Annotated[In, "P"],
    signed_critical: float,
    reach: Annotated[In, "P"],
    ceiling: Annotated[In, "P"],
    root: Annotated[Scratch, "P, P"],
    work: Annotated[Scratch, "4, P"],
    status: Annotated[In, 1],
    out: Annotated[Out, 1],
) -> None:
    """out [1] = a linear target's limit on the side of the sign, or NaN, by Venzon and Moolgavkar's iteration.

    It starts from the maximum, estimate [P], and ends on the floor where the gradient is parallel to the target's.
    `evaluate` fills what `newton` needs at theta [P], and also the target [1] and its slope [P]. work is [4, P].
    The search starts no higher than ceiling [P], because it could not find its way down from a plateau.
    """
    base, direction, ascent, along = work[0], work[1], work[2], work[3]
    copy(estimate, theta)
    active = status[0] <= BOUNDARY
    out[0] = floor = like(out, math.nan)
    sign, centre, usual = math.copysign(1.0, signed_critical), floor, floor
    last, length = like(out, math.inf), like(out, 1.0)
    for turn in range(_ITERATIONS):
        play(evaluate)
        if turn == 0:
            floor, centre, lowered = loglik[0] - 0.5 * abs(signed_critical), target[0], False
            for j in range(len(theta)):
                lowered |= any_lane(theta[j] > ceiling[j])
                theta[j] = smaller(theta[j], ceiling[j])
            if lowered:
                play(evaluate)
        decrement, variance, drift = _solve_both(information, gradient, slope, root, ascent, along)
        usual = sqrt(variance) if turn == 0 else usual
        excess = 2.0 * (loglik[0] - floor)
        move = sign * sqrt(larger(0.0, excess + decrement) / variance)
        # How far from the solution: the miss in height, and the part of the gradient that is not along the slope.
        distance = abs(excess) + larger(0.0, decrement - drift * drift / variance)
        size = larger(0.0, fma(move, fma(move, variance, 2.0 * drift), decrement))
        finite = (distance < math.inf) & (variance > 0.0) & (abs(target[0]) < math.inf)
        better = active & finite & ((distance < last) | ((excess > 0.0) & (length < 0.1)))
        done = better & (distance < 1e-9 + _noise(floor, gradient, theta)) & (size < 1e-6)
        end = target[0] + fma(move, variance, drift)
        out[0] = where(done, where(sign * (end - centre) < 0.0, centre, end), out[0])
        # Still above the floor where a parameter is as good as infinite, and the target grows with it: an open end.
        endless = sign * (target[0] - centre) > _HUGE * usual
        for j in range(len(theta)):
            moved = theta[j] - smaller(estimate[j], ceiling[j])
            endless |= (reach[j] < math.inf) & (abs(moved) > _FAR) & (sign * slope[j] * moved > 0.0)
        endless &= better & (excess > 0.0)
        out[0] = where(endless, sign * math.inf, out[0])
        done |= endless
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


@inline
def _projected_step(excess: Lanes, decrement: Lanes, variance: Lanes, drift: Lanes, rate: Lanes) -> tuple[Lanes, Lanes]:
    """The weights of `ascent` and `along` in a step of `rate` times `along`, drawn back into the ellipsoid."""
    from_centre = fma(rate, fma(rate, variance, -2.0 * drift), decrement)
    kept = smaller(sqrt(larger(0.0, excess + decrement) / from_centre), 1.0)
    return 1.0 - kept, kept * rate


@inline
def _within_reach(step: In, reach: In) -> Lanes:
    """The share of the step that may be taken."""
    share = like(step, 1.0)
    for j in range(len(step)):
        share = smaller(reach[j] / abs(step[j]), share)
    return share


@kernel
def curved_limit(
    evaluate: Steps,
    theta: Annotated[Out, "P"],
    loglik: Annotated[In, 1],
    gradient: Annotated[In, "P"],
    information: Annotated[In, "P, P"],
    target: Annotated[In, 2],
    slope: Annotated[In, "P"],
    estimate: Annotated[In, "P"],
    signed_critical: float,
    reach: Annotated[In, "P"],
    ceiling: Annotated[In, "P"],
    root: Annotated[Scratch, "P, P"],
    work: Annotated[Scratch, "8, P"],
    status: Annotated[In, 1],
    out: Annotated[Out, 1],
    crossings: Annotated[Out, 1],
) -> None:
    """As `linear_limit` for any smooth target, whose extreme may lie inside the region or beyond a pole.

    It climbs the target by projected gradient steps, and keeps a point only if it is above the floor. target [2] also
    holds the sign of the target's denominator. Where that changes the climb goes through infinity and comes back from
    the other side, and crossings [1] counts those; 2 means that it has passed every value. work is [8, P].
    """
    ascent, along, step, probe = work[0], work[1], work[2], work[3]
    base, base_ascent, base_along, base_slope = work[4], work[5], work[6], work[7]
    sign, radius, zero = math.copysign(1.0, signed_critical), math.sqrt(abs(signed_critical)), like(out, 0.0)
    copy(estimate, theta)
    play(evaluate)
    floor, centre, side = loglik[0] - 0.5 * abs(signed_critical), sign * target[0], target[1]
    error = sqrt(_solve_both(information, gradient, slope, root, ascent, probe)[1])
    usual = fma(radius, error, abs(centre))
    for j in range(len(theta)):
        theta[j], probe[j] = smaller(theta[j], ceiling[j]), probe[j] * (radius / error)
    probe_share = _within_reach(probe, reach)

    active = (status[0] <= BOUNDARY) & (usual < math.inf)
    probing = active & ~active
    best, length, size, corrections, probes, crossed = zero - math.inf, zero + _LONGEST, zero, zero, zero, zero
    base_excess = base_decrement = base_variance = base_drift = zero
    out[0] = zero + math.nan
    for _ in range(_CURVED_ITERATIONS):
        if not any_lane(active):
            break
        play(evaluate)
        decrement, variance, drift = _solve_both(information, gradient, slope, root, ascent, along)
        value, excess, started = sign * target[0], 2.0 * (loglik[0] - floor), best > -math.inf
        usable = active & (abs(excess) + decrement < math.inf) & (abs(value) + variance < math.inf)
        inside = excess >= -1e-11 - _noise(floor, gradient, theta)
        correcting = usable & ~inside & (corrections < where(started, _CORRECTIONS, 5.0 * _CORRECTIONS))
        flipped = started & (target[1] != side)
        better = usable & inside & (where(flipped, best - value, value - best) > 0.0)

        # After a gain, the next length is Barzilai and Borwein's where the target bends down.
        bend = zero
        for j in range(len(theta)):
            bend = fma(theta[j] - base[j], sign * (base_slope[j] - slope[j]), bend)
        longer = where((bend > 0.0) & ~flipped, size / bend * sqrt(variance), 4.0 * length)
        longer = where(probing | ~started, _LONGEST, smaller(longer, _LONGEST))
        length = where(better, longer, where(correcting | probing, length, smaller(sqrt(size), 0.25 * length)))
        best, side = where(better, value, best), where(better, target[1], side)
        crossed += where(better & flipped, 1.0, 0.0)
        base_excess, base_decrement = where(better, excess, base_excess), where(better, decrement, base_decrement)
        base_variance, base_drift = where(better, variance, base_variance), where(better, sign * drift, base_drift)
        for j in range(len(theta)):
            base[j], base_slope[j] = where(better, theta[j], base[j]), where(better, slope[j], base_slope[j])
            base_ascent[j] = where(better, ascent[j], base_ascent[j])
            base_along[j] = where(better, sign * along[j], base_along[j])

        # A point below the floor is brought back to it. From any other, the next step starts at the best so far.
        back = _projected_step(excess, decrement, variance, drift, zero)[0]
        a, b = _projected_step(base_excess, base_decrement, base_variance, base_drift, length / sqrt(base_variance))
        for j in range(len(theta)):
            step[j] = where(correcting, back * ascent[j], fma(a, base_ascent[j], b * base_along[j]))
        share = _within_reach(step, reach)
        squares = fma(a * a, base_decrement, b * fma(2.0 * a, base_drift, b * base_variance))
        size = where(correcting, size, share * share * larger(0.0, squares))
        interior = base_excess > 1e-6
        negligible = fma(1e-15, abs(best), where(interior, 1e-15 * usual, 1e-11 * sqrt(base_variance)))
        settled = ~correcting & ~(fma(a, base_drift, b * base_variance) > negligible)

        # The climb may have found a lesser turning point, so it also looks at both ends of the tangent's interval.
        probing = (probing & correcting) | settled
        probes, corrections = probes + where(settled, 1.0, 0.0), where(correcting, corrections + 1.0, 0.0)
        for j in range(len(theta)):
            probed = fma(where(probes == 1.0, probe_share, -probe_share), probe[j], estimate[j])
            stepped = fma(share, step[j], where(correcting, theta[j], base[j]))
            theta[j] = where(active, where(settled, probed, stepped), theta[j])

        everything = (crossed > 1.0) | ((crossed == 1.0) & (best >= centre))
        endless = everything | (interior & (best > _HUGE * usual))
        done = active & (endless | (probes > 2.0))
        # A turning point is found only to rounding, and one at 0 must hold a truth of 0.
        end = where(endless, math.inf, where(interior & (abs(best) < 1e-11 * usual), 0.0, best))
        out[0] = where(done & (best > -math.inf), sign * where(crossed > 0.0, end, larger(centre, end)) + 0.0, out[0])
        crossed = where(everything, 2.0, crossed)
        active &= ~done
    crossings[0] = crossed


@kernel
def join_ends(crossings: Annotated[In, 2], ends: Annotated[InOut, 2]) -> None:
    """Make ends [2], the lower and the upper, the whole line if their climbs have met beyond a pole."""
    crossed = crossings[0] + crossings[1]
    met = (crossed > 1.0) | ((crossed == 1.0) & (ends[0] <= ends[1]))
    ends[0], ends[1] = where(met, -math.inf, ends[0]), where(met, math.inf, ends[1])
