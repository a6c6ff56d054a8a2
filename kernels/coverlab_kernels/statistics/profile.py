"""The ends of a profile-likelihood set: the values that a target takes where the log-likelihood is above a cutoff.

Each step works with the local quadratic model, in which that region is an ellipsoid, so no inner maximisation is
needed. With the log-likelihood's gradient g and information I, and the target's slope s:

    excess = 2 (loglik - cutoff)    ascent = inv(I) g    decrement = g' inv(I) g    drift = s' inv(I) g
                                    along = inv(I) s     variance = s' inv(I) s

The ellipsoid's centre is at the step `ascent`, and its squared radius is excess + decrement.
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
def _local_model(
    information: In, gradient: In, slope: In, root: Out, ascent: Out, along: Out
) -> tuple[Lanes, Lanes, Lanes]:
    """Fill in `ascent` and `along`. Returns the decrement, the variance and the drift."""
    factor(information, root)
    copy(gradient, ascent)
    copy(slope, along)
    decrement, variance = solve(root, ascent), solve(root, along)
    return decrement, variance, dot(slope, ascent)


@inline
def _rounding(cutoff: Lanes, gradient: In, theta: In) -> Lanes:
    """How much rounding can change the log-likelihood."""
    total = abs(cutoff)
    for j in range(len(theta)):
        total = fma(abs(gradient[j]), abs(theta[j]), total)
    return 1e-14 * total


@inline
def _within_reach(step: In, reach: In) -> Lanes:
    """The share of the step that may be taken."""
    share = like(step, 1.0)
    for j in range(len(step)):
        share = smaller(reach[j] / abs(step[j]), share)
    return share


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
    """A linear target's limit on the side of the sign, or NaN, by Venzon and Moolgavkar's iteration.

    The cutoff is half the critical value below the maximum. The search starts from there, at the estimate, and ends at
    the cutoff where the gradient is parallel to the slope. `evaluate` fills what `newton` needs at theta, and also
    target[0] and its slope. The search starts no higher than the ceiling, because it could not find its way down from
    a plateau.
    """
    base, base_step, step, along = work[0], work[1], work[2], work[3]
    sign = math.copysign(1.0, signed_critical)
    copy(estimate, theta)
    play(evaluate)
    cutoff, centre = loglik[0] - 0.5 * abs(signed_critical), target[0]
    lowered = False
    for j in range(len(theta)):
        lowered |= any_lane(theta[j] > ceiling[j])
        theta[j] = smaller(theta[j], ceiling[j])

    active = status[0] <= BOUNDARY
    out[0] = standard_error = like(out, math.nan)
    base_distance, share = like(out, math.inf), like(out, 1.0)
    for turn in range(_ITERATIONS):
        if turn > 0 or lowered:
            play(evaluate)
        decrement, variance, drift = _local_model(information, gradient, slope, root, step, along)
        if turn == 0:
            standard_error = sqrt(variance)
        excess = 2.0 * (loglik[0] - cutoff)

        # The target's extreme on the ellipsoid is at the step ascent + rate * along.
        rate = sign * sqrt(larger(0.0, excess + decrement) / variance)
        squared_step = larger(0.0, fma(rate, fma(rate, variance, 2.0 * drift), decrement))
        for j in range(len(theta)):
            step[j] = fma(rate, along[j], step[j])

        # How far from the solution: the miss in height, and the part of the gradient that is not along the slope.
        distance = abs(excess) + larger(0.0, decrement - drift * drift / variance)
        finite = (distance < math.inf) & (variance > 0.0) & (abs(target[0]) < math.inf)
        better = active & finite & ((distance < base_distance) | ((excess > 0.0) & (share < 0.1)))
        arrived = better & (distance < 1e-9 + _rounding(cutoff, gradient, theta)) & (squared_step < 1e-6)
        end = target[0] + fma(rate, variance, drift)
        out[0] = where(arrived, where(sign * (end - centre) < 0.0, centre, end), out[0])

        # Still above the cutoff where a parameter is as good as infinite, and the target grows with it: an open end.
        endless = sign * (target[0] - centre) > _HUGE * standard_error
        for j in range(len(theta)):
            moved = theta[j] - smaller(estimate[j], ceiling[j])
            endless |= (reach[j] < math.inf) & (abs(moved) > _FAR) & (sign * slope[j] * moved > 0.0)
        endless &= better & (excess > 0.0)
        out[0] = where(endless, sign * math.inf, out[0])

        # Step from the new base, or half as far from the old one.
        share = where(better, _within_reach(step, reach), 0.5 * share)
        base_distance = where(better, distance, base_distance)
        active &= ~(arrived | endless) & (share > 1e-30) & (finite | (base_distance < math.inf))
        for j in range(len(theta)):
            base[j] = where(better, theta[j], base[j])
            base_step[j] = where(better, step[j], base_step[j])
            theta[j] = where(active, fma(share, base_step[j], base[j]), theta[j])
        if not any_lane(active):
            break


@inline
def _projected_step(excess: Lanes, decrement: Lanes, variance: Lanes, drift: Lanes, rate: Lanes) -> tuple[Lanes, Lanes]:
    """The weights of `ascent` and `along` in a step of `rate` times `along`, drawn back into the ellipsoid."""
    from_centre = fma(rate, fma(rate, variance, -2.0 * drift), decrement)
    kept = smaller(sqrt(larger(0.0, excess + decrement) / from_centre), 1.0)
    return 1.0 - kept, kept * rate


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

    It climbs the signed target by projected gradient steps, and keeps a point as its base only if it is above the
    cutoff. target[1] is the sign of the target's denominator. Where that changes the climb goes through infinity and
    comes back from the other side. `crossings` counts those; 2 means that it has passed every value.
    """
    ascent, along, step, probe = work[0], work[1], work[2], work[3]
    base, base_ascent, base_along, base_slope = work[4], work[5], work[6], work[7]
    sign, radius = math.copysign(1.0, signed_critical), math.sqrt(abs(signed_critical))
    zero = like(out, 0.0)

    # At the estimate: the cutoff, the target's usual size, and the `probe`, which is the step to Wald's limit.
    copy(estimate, theta)
    play(evaluate)
    cutoff = loglik[0] - 0.5 * abs(signed_critical)
    centre, side = sign * target[0], target[1]
    _, variance, _ = _local_model(information, gradient, slope, root, ascent, probe)
    standard_error = sqrt(variance)
    usual = fma(radius, standard_error, abs(centre))
    for j in range(len(theta)):
        theta[j] = smaller(theta[j], ceiling[j])
        probe[j] *= radius / standard_error
    probe_share = _within_reach(probe, reach)

    active = (status[0] <= BOUNDARY) & (usual < math.inf)
    probing = active & ~active  # nowhere, at first
    best, length = like(out, -math.inf), like(out, _LONGEST)
    squared_step = corrections = probes = crossed = zero
    base_excess = base_decrement = base_variance = base_drift = zero
    out[0] = like(out, math.nan)
    for _turn in range(_CURVED_ITERATIONS):
        if not any_lane(active):
            break
        play(evaluate)
        decrement, variance, drift = _local_model(information, gradient, slope, root, ascent, along)
        value, excess = sign * target[0], 2.0 * (loglik[0] - cutoff)

        # Is theta outside the region, or inside it and better than the base?
        started = best > -math.inf
        usable = active & (abs(excess) + decrement < math.inf) & (abs(value) + variance < math.inf)
        inside = excess >= -1e-11 - _rounding(cutoff, gradient, theta)
        correcting = usable & ~inside & (corrections < where(started, _CORRECTIONS, 5.0 * _CORRECTIONS))
        flipped = started & (target[1] != side)
        better = usable & inside & (where(flipped, best - value, value - best) > 0.0)

        # After a gain, the next length is Barzilai and Borwein's where the target bends down.
        bend = zero
        for j in range(len(theta)):
            bend = fma(theta[j] - base[j], sign * (base_slope[j] - slope[j]), bend)
        longer = where((bend > 0.0) & ~flipped, squared_step / bend * sqrt(variance), 4.0 * length)
        longer = where(probing | ~started, _LONGEST, smaller(longer, _LONGEST))
        shorter = where(correcting | probing, length, smaller(sqrt(squared_step), 0.25 * length))
        length = where(better, longer, shorter)

        # A better point becomes the base.
        best = where(better, value, best)
        side = where(better, target[1], side)
        crossed += where(better & flipped, 1.0, 0.0)
        base_excess = where(better, excess, base_excess)
        base_decrement = where(better, decrement, base_decrement)
        base_variance = where(better, variance, base_variance)
        base_drift = where(better, sign * drift, base_drift)
        for j in range(len(theta)):
            base[j] = where(better, theta[j], base[j])
            base_slope[j] = where(better, slope[j], base_slope[j])
            base_ascent[j] = where(better, ascent[j], base_ascent[j])
            base_along[j] = where(better, sign * along[j], base_along[j])

        # A point outside is brought back to the cutoff. From any other, the next step is a * ascent + b * along at the
        # base.
        back, _ = _projected_step(excess, decrement, variance, drift, zero)
        a, b = _projected_step(base_excess, base_decrement, base_variance, base_drift, length / sqrt(base_variance))
        for j in range(len(theta)):
            step[j] = where(correcting, back * ascent[j], fma(a, base_ascent[j], b * base_along[j]))
        share = _within_reach(step, reach)
        squared_whole_step = fma(a * a, base_decrement, b * fma(2.0 * a, base_drift, b * base_variance))
        squared_step = where(correcting, squared_step, share * share * larger(0.0, squared_whole_step))
        interior = base_excess > 1e-6
        expected_gain = fma(a, base_drift, b * base_variance)
        negligible = fma(1e-15, abs(best), where(interior, 1e-15 * usual, 1e-11 * sqrt(base_variance)))
        settled = ~correcting & ~(expected_gain > negligible)

        # The climb may have found a lesser turning point, so it also looks at both ends of Wald's interval.
        probing = (probing & correcting) | settled
        probes += where(settled, 1.0, 0.0)
        corrections = where(correcting, corrections + 1.0, 0.0)
        for j in range(len(theta)):
            probed = fma(where(probes == 1.0, probe_share, -probe_share), probe[j], estimate[j])
            stepped = fma(share, step[j], where(correcting, theta[j], base[j]))
            theta[j] = where(active, where(settled, probed, stepped), theta[j])

        everything = (crossed > 1.0) | ((crossed == 1.0) & (best >= centre))
        endless = everything | (interior & (best > _HUGE * usual))
        done = active & (endless | (probes > 2.0))
        # A turning point is found only to rounding, and one at 0 must hold a truth of 0.
        end = where(endless, math.inf, where(interior & (abs(best) < 1e-11 * usual), 0.0, best))
        limit = sign * where(crossed > 0.0, end, larger(centre, end)) + 0.0  # adding 0 turns -0 into 0
        out[0] = where(done & (best > -math.inf), limit, out[0])
        crossed = where(everything, 2.0, crossed)
        active &= ~done
    crossings[0] = crossed


@kernel
def join_ends(crossings: Annotated[In, 2], ends: Annotated[InOut, 2]) -> None:
    """Make the ends, the lower and the upper, the whole line if their climbs have met beyond a pole."""
    crossed = crossings[0] + crossings[1]
    met = (crossed > 1.0) | ((crossed == 1.0) & (ends[0] <= ends[1]))
    ends[0], ends[1] = where(met, -math.inf, ends[0]), where(met, math.inf, ends[1])
