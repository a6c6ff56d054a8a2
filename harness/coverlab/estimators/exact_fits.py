"""A fit with no residuals has errors of 0, so rounding in a coefficient would count as certain evidence.

The common case is a discrete response that happens not to vary. Its slopes are 0, and come out near 1e-17.
"""

import numpy as np

from coverlab.estimators.design import Design
from coverlab.expressions.graph import Node, apply, total, total_over_rows
from coverlab.expressions.program import Program, column_in, number_in
from coverlab.expressions.resolve import fill
from coverlab_kernels.runtime.control import play_if
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows
from coverlab_kernels.statistics import chain_rule

_ROUNDING = 1e-15
"""A term's size beside that of the sum which it is in."""


def clear_rounding(tape: Tape, design: Design, rss: Tile, theta: Tile) -> None:
    """Where rss [1] is 0, set to 0 those of theta [p] whose columns add only rounding to the fit."""
    if tape.eager and rss.all():  # to record the steps would cost half as much as a small fit
        return
    body, p = tape.body(), design.p
    positions, (coefficients, lengths) = np.arange(p), tape.columns(2, p)
    body.call(rows.take, theta, positions, coefficients)
    body.call(rows.take, design.gram.reshape(p * p, -1), positions * (p + 1), lengths)
    b = column_in(coefficients)
    square = b * b * column_in(lengths)
    least = _ROUNDING**2 * total_over_rows(square)
    cleared = fill("where(rss == 0 and square < least, 0, b)", rss=number_in(rss), square=square, least=least, b=b)
    body.call(chain_rule.place, Program(body, p).column(cleared), positions, theta)
    tape.call(play_if, rss, 0.0, body)


def without_rounding(root: Tile, jacobian: Tile) -> list[Node]:
    """The root [k] of some equations, with 0 for a parameter that adds only rounding to each of them."""
    parameters = [number_in(root, k) for k in range(len(root))]
    terms = [[apply("abs", value * number_in(row, k)) for k, value in enumerate(parameters)] for row in jacobian]
    least = [_ROUNDING * total(row) for row in terms]
    matters = [
        total(1 - apply("less_equal", row[k], small) for row, small in zip(terms, least, strict=True))
        for k in range(len(root))
    ]
    return [apply("where", kept, value, 0) for kept, value in zip(matters, parameters, strict=True)]
