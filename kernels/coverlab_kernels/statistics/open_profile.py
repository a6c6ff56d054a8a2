"""A likelihood-ratio limit where the likelihood has a supremum and no maximum, as with separation or no events.

It also serves where the likelihood has a maximum and levels off above the cutoff, which defeats the usual search.

The set where the log-likelihood is above the cutoff is then unbounded, and no quadratic model describes it. So its
extreme in a linear target is found by the barrier method: maximise target / mu + log(loglik - cutoff), for smaller and
smaller mu. That maximum lies mu short of the limit, to first order.
"""

import math
from typing import Annotated

from coverlab_kernels.numerics.elementary import log
from coverlab_kernels.numerics.linalg import copy, factor, solve
from coverlab_kernels.runtime.control import play
from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, smaller, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Scratch, Steps
from coverlab_kernels.statistics.status import BOUNDARY, NO_MAXIMUM, SEPARATED

_ITERATIONS = 1000
_FAR = 30.0  # a logarithm or logit that is as good as infinite
_ENDLESS = 100.0  # times the length of the estimate: a target that gets so far has no limit
_LAST_MU = 1e-5  # in units of the target


@inline
def has_no_maximum(status: Lanes) -> Lanes:
    return (status == SEPARATED) | (status == NO_MAXIMUM)


@inline
def _metric(gram: In, rows: float, j: int, k: int) -> Lanes:
    """An entry of the matrix that measures a step by the root sum of squares of its effects on the rows."""
    if j < len(gram):
        return gram[j, k]
    return like(gram, rows if j == k else 0.0)


@kernel
def limit(
    evaluate: Steps,
    theta: Annotated[Out, "P"],
    loglik: Annotated[In, 1],
    gradient: Annotated[In, "P"],
    information: Annotated[In, "P, P"],
    target: Annotated[In, 2],
    slope: Annotated[In, "P"],
    estimate: Annotated[In, "P"],
    signed_critical: float,
    gram: Annotated[In, "p, p"],
    rows: float,
    matrices: Annotated[Scratch, "3, P, P"],
    vectors: Annotated[Scratch, "3, P"],
    fit_status: Annotated[In, 1],
    out: Annotated[InOut, 1],
) -> None:
    """As `profile.linear_limit`, where that has left `out` NaN.

    A fit with no maximum has its estimate where Newton's method stopped.

    The steps are damped Newton steps. `ridge` keeps them short where the likelihood is flat, and falls as they succeed.
    """
    active = (has_no_maximum(fit_status[0]) | (fit_status[0] <= BOUNDARY)) & (out[0] != out[0])
    if not any_lane(active):
        return
    base_information, curvature, root = matrices[0], matrices[1], matrices[2]
    base, base_gradient, step = vectors[0], vectors[1], vectors[2]
    sign, squared_length = math.copysign(1.0, signed_critical), like(out, rows)
    for j in range(len(theta)):
        theta[j] = estimate[j] if j < len(gram) else smaller(larger(estimate[j], -_FAR), _FAR)
        squared_length = fma(_metric(gram, rows, j, j), theta[j] * theta[j], squared_length)
        for k in range(j + 1):
            curvature[j, k] = _metric(gram, rows, j, k)
    play(evaluate)
    cutoff, start = loglik[0] - 0.5 * abs(signed_critical), sign * target[0]
    factor(curvature, root)
    copy(slope, step)
    mu = unit = sqrt(solve(root, step))  # what the target gains by a step of length 1
    ridge = 100.0 / squared_length
    base_value, base_slack, decrement = like(out, -math.inf), like(out, 1.0), like(out, math.inf)
    active &= abs(cutoff) + unit < math.inf
    for _ in range(_ITERATIONS):
        # Is theta a better point than the base? Close to the barrier's maximum, the gain is lost in rounding.
        value, slack = sign * target[0], loglik[0] - cutoff
        gain = (value - base_value) / mu + log(slack / base_slack)
        better = active & (slack > 0.0) & ((gain >= 0.0) | (decrement < 1e-4))
        base_value, base_slack = where(better, value, base_value), where(better, slack, base_slack)
        for j in range(len(theta)):
            base[j], base_gradient[j] = where(better, theta[j], base[j]), where(better, gradient[j], base_gradient[j])
            for k in range(j + 1):
                base_information[j, k] = where(better, information[j, k], base_information[j, k])
        ridge = where(better, larger(0.25 * ridge, 1e-6 / squared_length), 8.0 * ridge)

        centred = better & (decrement < 1e-7) & (ridge * squared_length < 1.0)
        arrived = centred & (mu < _LAST_MU * unit)
        endless = better & (value - start > _ENDLESS * sqrt(squared_length) * unit)
        out[0] = where(endless, sign * math.inf, where(arrived, sign * (value + mu), out[0]))
        active &= ~(arrived | endless)
        if not any_lane(active):
            break
        mu = where(centred, 0.05 * mu, mu)

        for j in range(len(theta)):
            pull = base_gradient[j] / base_slack
            step[j] = sign * slope[j] / mu + pull
            for k in range(j + 1):
                barrier = (base_information[j, k] + pull * base_gradient[k]) / base_slack
                curvature[j, k] = fma(ridge, _metric(gram, rows, j, k), barrier)
        factor(curvature, root)
        decrement = solve(root, step)
        for j in range(len(theta)):
            theta[j] = where(active, base[j] + step[j] / (1.0 + sqrt(decrement)), theta[j])
        play(evaluate)


@kernel
def admit(
    fit_status: Annotated[In, 1],
    is_linear: Annotated[In, "t"],
    estimate_status: Annotated[In, "t"],
    out: Annotated[Out, "t"],
) -> None:
    """The targets' statuses, where those that `limit` serves have a set without an estimate."""
    for t in range(len(out)):
        out[t] = where(has_no_maximum(fit_status[0]) & (is_linear[t] != 0.0), BOUNDARY, estimate_status[t])
