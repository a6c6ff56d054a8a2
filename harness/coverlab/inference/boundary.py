"""Targets at a family's limit, where a negative binomial's size or a Student t's df is infinite."""

import math

from coverlab.estimators.estimates import Estimates, ModelEstimates
from coverlab.estimators.targets import form
from coverlab.expressions.graph import constant, substitute
from coverlab.expressions.program import Program
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import intervals

_FAR_OUT = 300.0  # the logarithm of a size that is as good as infinite, and can still be squared


def with_limits(estimates: Estimates) -> tuple[Tile, Tile]:
    """The values [t] and statuses [t], where at the boundary 1 / size is 0 and size is infinite."""
    if not isinstance(estimates, ModelEstimates):
        return estimates.values, estimates.status
    tape, fit, targets = estimates.tape, estimates.fit, estimates.targets
    unbounded = [fit.p + k for k, scalar in enumerate(fit.family.scalars) if scalar.unbounded]
    infinite = [form(j) for j, row in enumerate(targets.rows) if any(row[k] for k in unbounded)]
    if not infinite:
        return estimates.values, estimates.status

    def build() -> tuple[Tile, Tile]:
        arguments = tape.values(len(estimates.forms))
        tape.call(linalg.multiply, fit.theta[None], estimates.forms, arguments[None])
        program = Program(tape, 1, {form(j): arguments[j:][:1] for j in range(len(arguments))})
        at_infinity, far_out, values, status = tape.values(4, len(targets.nodes))
        for place, tile in ((math.inf, at_infinity), (_FAR_OUT, far_out)):
            nodes = substitute(targets.nodes, dict.fromkeys(infinite, constant(place)))
            program.write([(node, tile[t:][:1]) for t, node in enumerate(nodes)])
        tape.call(
            intervals.take_boundary_values,
            estimates=estimates.values,
            estimate_status=estimates.status,
            fit_status=fit.status,
            at_infinity=at_infinity,
            far_out=far_out,
            out=values,
            status=status,
        )
        return values, status

    return estimates.once("with limits", build)
