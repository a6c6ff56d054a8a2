"""Solves estimating equations, which need not be the gradient of anything: Newton's method with damped steps.

As in `newton`, a lane that has finished keeps its parameters, so its neighbours cannot affect it.
"""

import math
from typing import Annotated

from coverlab_kernels.numerics.linalg import dot
from coverlab_kernels.runtime.control import play
from coverlab_kernels.simd.jit import inline, kernel, routine
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Scratch, Steps
from coverlab_kernels.statistics.status import INVALID_DATA, NO_MAXIMUM, NOT_CONVERGED, OK, RANK_DEFICIENT, flag

_ITERATIONS = 400
_SOLVED = 1e-10  # a sum this small beside its standard deviation is zero
_SINGULAR = 1e-13  # a pivot this small beside the terms that cancelled in it is their rounding error
_STEADY_STEPS = 10
"""Near a root the steps shrink fast. So many that hardly shrink show sums that vanish only as a parameter runs off."""


@inline
def _swap_rows(matrix: InOut, j: int, k: int, swapped: Lanes) -> None:
    for m in range(matrix.shape[1]):
        upper, lower = matrix[j, m], matrix[k, m]
        matrix[j, m], matrix[k, m] = where(swapped, lower, upper), where(swapped, upper, lower)


@routine
def _invert(matrix: In, reduced: Scratch, terms: Scratch, inverse: Out) -> Lanes:
    """By Gauss and Jordan's elimination, with rows scaled and pivoted. Returns whether the matrix is regular."""
    p = len(matrix)
    for j in range(p):
        largest = like(inverse, 1e-300)
        for k in range(p):
            largest = larger(largest, abs(matrix[j, k]))
        for k in range(p):
            reduced[j, k] = matrix[j, k] / largest
            terms[j, k] = abs(reduced[j, k])
            inverse[j, k] = (1.0 if j == k else 0.0) / largest
    regular = like(inverse, 0.0) == 0.0
    for j in range(p):
        for k in range(j + 1, p):
            swapped = abs(reduced[k, j]) > abs(reduced[j, j])
            _swap_rows(reduced, j, k, swapped)
            _swap_rows(terms, j, k, swapped)
            _swap_rows(inverse, j, k, swapped)
        pivot = reduced[j, j]
        regular &= abs(pivot) > _SINGULAR * terms[j, j]
        for m in range(p):
            reduced[j, m] /= pivot
            inverse[j, m] /= pivot
        for k in range(p):
            if k != j:
                multiplier = reduced[k, j]
                for m in range(p):
                    terms[k, m] += abs(multiplier * reduced[j, m])
                    reduced[k, m] = fma(-multiplier, reduced[j, m], reduced[k, m])
                    inverse[k, m] = fma(-multiplier, inverse[j, m], inverse[k, m])
    return regular


@inline
def _length(inverse: In, sums: In) -> Lanes:
    """Of the Newton step that this inverse makes of the sums."""
    total = like(sums, 0.0)
    for j in range(len(sums)):
        entry = dot(inverse[j], sums)
        total = fma(entry, entry, total)
    return sqrt(total)


@inline
def _are_zero(theta: In, sums: In, squares: In, jacobian: In) -> Lanes:
    """As nearly as the rounding of theta allows."""
    zero = like(sums, 0.0) == 0.0
    for j in range(len(sums)):
        tolerance = _SOLVED * sqrt(squares[j])
        for k in range(len(theta)):
            tolerance = fma(4e-15, abs(jacobian[j, k] * theta[k]), tolerance)
        zero &= abs(sums[j]) <= tolerance
    return zero


@kernel
def find_root(
    evaluate: Steps,
    theta: Annotated[InOut, "P"],
    second_start: Annotated[In, "P"],
    sums: Annotated[In, "P"],
    squares: Annotated[In, "P"],
    jacobian: Annotated[In, "P, P"],
    inverse: Annotated[Out, "P, P"],
    matrices: Annotated[Scratch, "3, P, P"],
    vectors: Annotated[Scratch, "2, P"],
    status: Annotated[Out, 1],
) -> None:
    """Search from theta, or from `second_start` where no step can be taken from there.

    `evaluate` fills the equations' sums at theta, their terms' sums of squares, and the sums' Jacobian
    [equation, parameter], whose `inverse` is left at the root. A step is halved until it ends where the Newton step,
    with the Jacobian that it started from, is shorter.
    """
    base_inverse, base, base_step = matrices[2], vectors[0], vectors[1]  # at the best point so far
    play(evaluate)
    usable = _invert(jacobian, matrices[0], matrices[1], inverse) & (_length(inverse, sums) < math.inf)
    for j in range(len(theta)):
        theta[j] = where(usable, theta[j], second_start[j])

    state = like(status, OK)
    active = state == OK
    base_length, share, steady = like(state, math.inf), like(state, 1.0), like(state, 0.0)
    for turn in range(_ITERATIONS):
        if turn > 0 or any_lane(~usable):
            play(evaluate)
        regular = _invert(jacobian, matrices[0], matrices[1], inverse)
        length = _length(inverse, sums)
        if turn == 0:
            state = flag(state, ~(dot(sums, sums) < math.inf), INVALID_DATA)
            state = flag(state, ~(regular & (length < math.inf)), RANK_DEFICIENT)
            active = better = state == OK
        else:
            better = active & (_length(base_inverse, sums) < base_length)
        solved = active & regular & (length < math.inf) & _are_zero(theta, sums, squares, jacobian)
        better = (better & regular & (length < math.inf)) | solved
        state = flag(state, solved & (steady >= _STEADY_STEPS), NO_MAXIMUM)

        steady = where(better, where(length > 0.3 * base_length, steady + 1.0, 0.0), steady)
        share = where(better, 1.0, 0.5 * share)
        stuck = active & (share < 1e-30)
        state = flag(state, stuck, NOT_CONVERGED)
        active &= ~(solved | stuck)
        base_length = where(better, length, base_length)
        for j in range(len(theta)):
            base[j] = where(better, theta[j], base[j])
            base_step[j] = where(better, -dot(inverse[j], sums), base_step[j])
            for k in range(len(theta)):
                base_inverse[j, k] = where(better, inverse[j, k], base_inverse[j, k])
        for j in range(len(theta)):
            theta[j] = where(active, fma(share, base_step[j], base[j]), theta[j])
        if not any_lane(active):
            break
    status[0] = flag(state, active, NOT_CONVERGED)
    for j in range(len(theta)):  # the last step is too short to need another evaluation
        theta[j] = where(status[0] == OK, theta[j] + base_step[j], math.nan)
