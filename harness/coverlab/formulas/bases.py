"""`bs`, `ns` and `scale`: columns whose knots, centre or scale the population settles, once and as plain numbers.

Those of something estimated are settled afresh in each replicate, from the fit's own rows.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from coverlab import limits
from coverlab.data.summaries import narrowed
from coverlab.errors import InputError, shorten
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import ONE, ZERO, Node, apply, constant, substitute, total, variable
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
    ends = _ends(call, given.get("boundary"), x, scope, population)
    return b_splines(x, _breaks(call, given, x, ends, degree + 1, scope, population), degree)


def read_ns(call: Syntax, scope: Scope, population: Population) -> list[Node]:
    given = arguments(call, ["x", "df"], 1, ["knots", "boundary"])
    x = scope.resolve(given["x"])
    ends = _ends(call, given.get("boundary"), x, scope, population)
    if "boundary" in given and "df" in given:
        population = _inside(call, x, ends, population)
    return natural_splines(x, _breaks(call, given, x, ends, 1, scope, population))


def _inside(call: Syntax, x: Node, ends: Sequence[Node], population: Population) -> Population:
    """The rows whose x is within the boundary. As in R, only these place the knots of `ns`."""
    low, high = ends
    inside = Population(
        population.process, narrowed(population.subset, fill("(a <= x) * (x <= b)", x=x, a=low, b=high))
    )
    if x.estimated:
        return inside
    least, greatest = population.range(x)
    if low.value <= least and greatest <= high.value:
        return population  # whose quantiles may be exact
    least, greatest = inside.range(x)
    if not (least <= high.value and low.value <= greatest):
        raise InputError(f"'{call.source}' has no value inside its boundary")
    return inside


def _breaks(
    call: Syntax,
    given: Mapping[str, Syntax],
    x: Node,
    ends: Sequence[Node],
    least_df: int,
    scope: Scope,
    population: Population,
) -> list[Node]:
    """The knots, between the two ends. With no knots the basis has `least_df` columns."""
    if "knots" in given and "df" in given:
        raise InputError(f"'{call.source}' takes df or knots, not both")
    if "knots" in given:
        knots = [constant(knot) for knot in sorted(scope.number(item) for item in scope.items(given["knots"]))]
        check_size(len(knots) + least_df)
    else:
        df = whole_number(given["df"], scope, least_df, limits.COEFFICIENTS) if "df" in given else least_df
        pieces = df - least_df + 1
        probabilities = np.arange(1, pieces) / pieces
        if x.estimated:
            knots = [population.of_the_sample("quantile", x, p) for p in probabilities.tolist()]
        else:
            knots = [constant(knot) for knot in population.knots(x, probabilities)]
    breaks = [ends[0], *knots, ends[1]]
    numbers = [node.value for node in breaks if not node.random]
    if not all(a < b for a, b in itertools.pairwise(numbers)):
        listed = ", ".join(f"{knot.value:.6g}" for knot in knots)
        span = "its range" if ends[0].random else f"[{ends[0].value:.6g}, {ends[1].value:.6g}]"
        raise InputError(
            f"the knots of '{call.source}' ({listed}) are tied, or not strictly inside {span}; "
            "give knots=[...] or a smaller df"
        )
    return breaks


def _ends(call: Syntax, boundary: Syntax | None, x: Node, scope: Scope, population: Population) -> list[Node]:
    if boundary is None and x.estimated:
        return [population.of_the_sample("quantile", x, p) for p in (0.0, 1.0)]
    ends = population.range(x) if boundary is None else [scope.number(item) for item in scope.items(boundary)]
    if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
        raise InputError(f"'{call.source}' needs boundary=[low, high]: its variable has no finite range of its own")
    return [constant(end) for end in ends]


def b_splines(x: Node, breaks: Sequence[Node], degree: int) -> list[Node]:
    """Cox and de Boor's recursion. The end pieces include the boundary, and carry on beyond it as polynomials."""
    t = [*[breaks[0]] * degree, *breaks, *[breaks[-1]] * degree]
    beyond_knots = [apply("less_equal", knot, x) for knot in breaks[1:-1]]
    if x.estimated:  # the pieces join, so a derivative in x is right
        beyond_knots = [apply("seam", beyond) for beyond in beyond_knots]
    past = [ONE, *beyond_knots, ZERO]
    basis = [*[ZERO] * degree, *(a - b for a, b in itertools.pairwise(past)), *[ZERO] * degree]
    for d in range(1, degree + 1):
        basis = [
            (ZERO if left is ZERO else (x - t[k]) * (1 / (t[k + d] - t[k])) * left)
            + (ZERO if right is ZERO else (t[k + d + 1] - x) * (1 / (t[k + d + 1] - t[k + 1])) * right)
            for k, (left, right) in enumerate(itertools.pairwise(basis))
        ]
    return basis


def natural_splines(x: Node, breaks: Sequence[Node]) -> list[Node]:
    """R's basis: the combinations of the cubic B-splines but the first that have no curvature at either end.

    Each is 0 at the lower end, and goes on beyond both ends as a straight line.
    """
    low, high = breaks[0], breaks[-1]
    cubics = b_splines(fill("min(max(x, low), high)", x=x, low=low, high=high), breaks, 3)[1:]
    beyond = [apply("min", 0, x - low), apply("max", 0, x - high)]
    x = variable("argument of ns", per_row=True)
    slopes = [derivative(spline, x) for spline in b_splines(x, breaks, 3)[1:]]
    for slopes_there, distance in zip((substitute(slopes, {x: end}) for end in (low, high)), beyond, strict=True):
        cubics = [_plus(cubic, slope, distance) for cubic, slope in zip(cubics, slopes_there, strict=True)]
    # As in a QR decomposition: two reflections gather the ends' curvatures in the first two functions.
    curvatures = [derivative(slope, x) for slope in slopes]
    at_low, at_high = (substitute(curvatures, {x: end}) for end in (low, high))
    cubics, at_high = _reflected(cubics, at_low)[1:], _reflected(at_high, at_low)[1:]
    return _reflected(cubics, at_high)[1:]


def _plus(start: Node, weight: Node, term: Node) -> Node:
    return start if weight.op == "constant" and weight.value == 0 else start + weight * term


def _reflected(vector: Sequence[Node], direction: Sequence[Node]) -> list[Node]:
    """By Householder's reflection that turns the direction onto the first axis."""
    length = apply("sqrt", total(entry * entry for entry in direction))
    normal = [fill("a + where(seam(a < 0), -length, length)", a=direction[0], length=length), *direction[1:]]
    product = ZERO
    for weight, entry in zip(normal, vector, strict=True):
        product = _plus(product, weight, entry)
    step = product * (-2 / total(entry * entry for entry in normal))
    return [_plus(entry, weight, step) for entry, weight in zip(vector, normal, strict=True)]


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
    if x.estimated:
        centred = x - (population.of_the_sample("mean", x) if centre is None else centre)
        squares, count = (population.of_the_sample("sum", term) for term in (centred * centred, ONE))
        return centred / (apply("sqrt", squares / (count - 1)) if spread is None else spread)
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
