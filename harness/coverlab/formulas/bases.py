"""`bs`, `ns` and `scale`: columns whose knots, centre or scale the population settles, once and as plain numbers."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from coverlab import limits
from coverlab.errors import InputError, shorten
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import ONE, ZERO, Node, apply, evaluate, total, variable
from coverlab.expressions.resolve import Scope, arguments, fill
from coverlab.expressions.syntax import Syntax
from coverlab.formulas.factors import logical
from coverlab.population.marginals import Population


def whole_number(tree: Syntax, scope: Scope, low: int, high: int) -> int:
    value = scope.number(tree)
    if not low <= value <= high or value != int(value):
        raise InputError(f"'{tree.source}' must be a whole number from {low} to {high}")
    return int(value)


def check_size(coefficients: int) -> None:
    if coefficients > limits.COEFFICIENTS:
        raise InputError(f"a model may have at most {limits.COEFFICIENTS:,} coefficients")


def read_bs(call: Syntax, scope: Scope, population: Population) -> list[Node]:
    given = arguments(call, ["x", "df"], 1, ["knots", "degree", "boundary"])
    x = scope.resolve(given["x"])
    degree = whole_number(given["degree"], scope, 1, 5) if "degree" in given else 3
    return b_splines(x, _breaks(call, given, x, degree + 1, scope, population), degree)


def read_ns(call: Syntax, scope: Scope, population: Population) -> list[Node]:
    given = arguments(call, ["x", "df"], 1, ["knots", "boundary"])
    x = scope.resolve(given["x"])
    return natural_splines(x, _breaks(call, given, x, 1, scope, population))


def _breaks(
    call: Syntax, given: Mapping[str, Syntax], x: Node, least_df: int, scope: Scope, population: Population
) -> list[float]:
    """The knots, between the two ends. With no knots the basis has `least_df` columns."""
    ends = (
        [scope.number(item) for item in scope.items(given["boundary"])] if "boundary" in given else population.range(x)
    )
    if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
        raise InputError(f"'{call.source}' needs boundary=[low, high]: its variable has no finite range of its own")
    if "knots" in given and "df" in given:
        raise InputError(f"'{call.source}' takes df or knots, not both")
    if "knots" in given:
        knots = sorted(scope.number(item) for item in scope.items(given["knots"]))
        check_size(len(knots) + least_df)
    else:
        df = whole_number(given["df"], scope, least_df, limits.COEFFICIENTS) if "df" in given else least_df
        pieces = df - least_df + 1
        knots = population.knots(x, np.arange(1, pieces) / pieces)
    breaks = [ends[0], *knots, ends[1]]
    if not all(a < b for a, b in itertools.pairwise(breaks)):
        raise InputError(
            f"the knots of '{call.source}' ({', '.join(f'{k:.6g}' for k in knots)}) are tied, or not strictly inside "
            f"[{ends[0]:.6g}, {ends[1]:.6g}]; give knots=[...] or a smaller df"
        )
    return breaks


def b_splines(x: Node, breaks: Sequence[float], degree: int) -> list[Node]:
    """Cox and de Boor's recursion. The end pieces include the boundary, and carry on beyond it as polynomials."""
    t = [*[breaks[0]] * degree, *breaks, *[breaks[-1]] * degree]
    past = [ONE, *(apply("less_equal", knot, x) for knot in breaks[1:-1]), ZERO]
    basis = [*[ZERO] * degree, *(a - b for a, b in itertools.pairwise(past)), *[ZERO] * degree]
    for d in range(1, degree + 1):
        basis = [
            (ZERO if left is ZERO else (x - t[k]) * (1 / (t[k + d] - t[k])) * left)
            + (ZERO if right is ZERO else (t[k + d + 1] - x) * (1 / (t[k + d + 1] - t[k + 1])) * right)
            for k, (left, right) in enumerate(itertools.pairwise(basis))
        ]
    return basis


def natural_splines(x: Node, breaks: Sequence[float]) -> list[Node]:
    """R's basis: the combinations of the cubic B-splines but the first that have no curvature at either end.

    Each is 0 at the lower end, and goes on beyond both ends as a straight line.
    """
    low, high = breaks[0], breaks[-1]
    cubics = b_splines(fill("min(max(x, low), high)", x=x, low=low, high=high), breaks, 3)[1:]
    beyond = [apply("min", 0, x - low), apply("max", 0, x - high)]
    slopes, curvatures = _at_the_ends(breaks)
    weights = np.linalg.qr(curvatures + 0.0, mode="complete").Q[:, 2:]  # a pivot of -0 would reflect the other way
    weights = np.vstack([weights, slopes.T @ weights])
    return [
        total(weight * part for weight, part in zip(column, [*cubics, *beyond], strict=True) if weight)
        for column in weights.T.tolist()
    ]


def _at_the_ends(breaks: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The first and second derivatives [spline, end] of the cubic B-splines but the first."""
    x = variable("x", per_row=True)
    slopes = [derivative(spline, x) for spline in b_splines(x, breaks, 3)[1:]]
    curvatures = [derivative(slope, x) for slope in slopes]
    ends = {x: np.array([breaks[0], breaks[-1]])}
    return np.array(evaluate(slopes, ends)), np.array(evaluate(curvatures, ends))


def read_scale(call: Syntax, scope: Scope, population: Population) -> Node:
    """As in R, `center` and `scale` are each true, false or a number, and the scale is taken about the centre."""
    given = arguments(call, ["x", "center", "scale"], 1)
    x = scope.resolve(given["x"])

    def chosen(name: str, if_false: float) -> float | None:
        """None if it is left to the population."""
        if name not in given or logical(given[name], scope):
            return None
        return if_false if logical(given[name], scope) is not None else scope.number(given[name])

    centre, spread = chosen("center", 0.0), chosen("scale", 1.0)
    if centre is None:
        centre = population.mean(x)
    if spread is None:
        spread = population.spread(x, centre)
    if not (math.isfinite(centre) and 0 < spread < math.inf):
        raise InputError(
            f"'{shorten(call.source)}' needs a variable that varies and has a finite mean and standard deviation, "
            "or else a number for center= and a positive one for scale="
        )
    return (x - centre) / spread
