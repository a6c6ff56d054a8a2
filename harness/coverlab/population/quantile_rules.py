"""Quadrature rules for a continuous response: each branch's values at some quantiles of its draw.

The quantiles are placed by their normal scores. A seam is a score at which the integrand may have a jump or a kink, so
that a rule must not run across it.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from coverlab.data.distributions import NORMAL
from coverlab.errors import InputError
from coverlab.expressions.calculus import derivative, jumps_in
from coverlab.expressions.graph import ONE, ZERO, Node, apply, constant, rewrite, substitute, table, total, walk
from coverlab.expressions.resolve import fill
from coverlab.population.branches import Branch, Responses, density_at
from coverlab.population.solving import affine, solutions

_REACH = 8.2  # any further out, a probability rounds to 1


class Scores(NamedTuple):
    """A rule for a standard normal, in rising order."""

    size: int
    z: Node
    weight: Node


def draw_of(branch: Branch) -> Node:
    assert branch.draw
    return branch.draw


def plain_scores(branch: Branch) -> Scores:
    """Gauss-Hermite for a `normal` draw.

    Other shapes may have a kink at the median or long tails, so each half has its own Gauss-Legendre rule.
    """
    if draw_of(branch).value.distribution is NORMAL:
        z, w = special.roots_hermitenorm(16)
    else:
        t, w = special.roots_legendre(22)
        z, w = _REACH / 2 * np.concatenate([t - 1, t + 1]), np.tile(w, 2)
        w = w * np.exp(-z * z / 2)
    return Scores(len(z), table(z), table(w / w.sum()))


def scores_between(edges: Sequence[Node], order: int) -> Scores:
    """Gauss-Legendre in each piece. The nodes are drawn towards the edges, where the density may be 0 or infinite."""
    t, w = special.roots_legendre(order)
    pieces = len(edges) - 1
    shares, weights = np.tile(0.5 + t * (3 - t * t) / 4, pieces), np.tile(0.75 * (1 - t * t) * w, pieces)
    in_piece = [table(np.repeat(np.arange(pieces) == k, order)) for k in range(pieces)]
    low, high = (
        total(here * edge for here, edge in zip(in_piece, ends, strict=True)) for ends in (edges[:-1], edges[1:])
    )
    z = low + (high - low) * table(shares)
    text = "where(width > 1e-9, width * w * exp(-z^2 / 2) / sqrt(2 * pi), 0)"
    return Scores(pieces * order, z, fill(text, width=high - low, w=table(weights), z=z))


def score_at(seam: Node, draw: Node) -> Node:
    """The normal score of that value of the draw."""
    law = draw.value.distribution
    below = law.formula(law.distribution_function, draw.args, y=seam)
    return fill("min(max(qnorm(p), -reach), reach)", p=below, reach=_REACH)


def edges_at(scores: Iterable[Node]) -> list[Node]:
    """The scores of the median, these, and those of the two ends, in rising order in every row."""
    edges = [ZERO]
    for score in dict.fromkeys(scores):
        for k, edge in enumerate(edges):
            edges[k], score = apply("min", edge, score), apply("max", edge, score)
        edges.append(score)
    return list(dict.fromkeys([constant(-_REACH), *edges, constant(_REACH)]))


def own_seams(branch: Branch) -> list[Node]:
    """The values of its draw at which it jumps, which must all be found, and those that can be found of its kinks."""
    draw, seams = draw_of(branch), []
    jumps = jumps_in([branch.value])
    for node in walk([branch.value], lambda node: node.op == "seam"):
        if node.op == "equal" or draw not in walk([node]):  # an equality turns only where something inside it jumps
            continue
        found = []
        if node.op in ("less", "less_equal", "min", "max"):
            found = solutions(node.args[0] - node.args[1], draw, ZERO)
        elif node.op in ("abs", "sign"):
            found = solutions(node.args[0], draw, ZERO)
        if node in jumps and not found:
            raise InputError(
                "'risk' needs to know where the response jumps with its draw: compare the draw with a threshold, "
                "as in where(e > 1, a, b), and do not round it or take a remainder"
            )
        seams += found
    return seams


def seams_from_others(branch: Branch, branches: Sequence[Branch]) -> list[Node]:
    """The values of its draw at which it meets another branch's median, or an end of that branch's range."""
    seams = []
    for other in branches:
        if other is branch:
            continue
        draw = draw_of(other)
        ends = map(constant, draw.value.distribution.support(*draw.args))
        for landmark in filter(_may_be_finite, [_quantile(draw, ZERO), *ends]):
            if _may_be_finite(y := substitute([other.value], {draw: landmark})[0]):
                seams += solutions(branch.value, draw_of(branch), y)
    return seams


def _may_be_finite(node: Node) -> bool:
    return node.op != "constant" or math.isfinite(node.value)


def responses_at(branches: Sequence[Branch], scores: Sequence[Scores]) -> Responses:
    """Each branch has some of the responses: its value at its own scores."""
    branch_of = np.repeat(np.arange(len(branches)), [own.size for own in scores])
    in_mixture = len(branches) > 1
    y, weight = ZERO, ZERO
    for j, (branch, own) in enumerate(zip(branches, scores, strict=True)):
        draw, own = draw_of(branch), _padded(own, before=int((branch_of < j).sum()), after=int((branch_of > j).sum()))
        quantile = _quantile(draw, own.z)
        value, slope = substitute([branch.value, derivative(branch.value, draw)], {draw: quantile})
        here = table(branch_of == j) if in_mixture else ONE
        y = apply("where", here, value, y)
        weight = apply("where", here, branch.probability * own.weight * _is_inside(quantile, draw), weight)
    if in_mixture:
        log_density = apply("log", total(_part_of_mixture(branch, y) for branch in branches))
    else:  # by a change of variable
        law = draw.value.distribution
        log_density = law.formula(law.logpdf, draw.args, y=quantile) - apply("log", apply("abs", slope))
    return Responses(len(branch_of), y, weight, log_density)


def _is_inside(quantile: Node, draw: Node) -> Node:
    """One that rounds to an end of the draw's range has no density to work with."""
    law = draw.value.distribution
    if law is NORMAL:
        return ONE
    low, high = law.support(*draw.args)
    return fill("(low < q) * (q < high)", low=low, high=high, q=quantile)


def _padded(scores: Scores, before: int, after: int) -> Scores:
    """With room in its tables for the other branches' responses."""

    def longer(node: Node) -> Node:
        return table(np.pad(node.value.values, (before, after), "edge")) if node.op == "table" else node

    return Scores(before + scores.size + after, *rewrite([scores.z, scores.weight], longer))


def _quantile(draw: Node, z: Node) -> Node:
    """At a normal score. It is a standard quantile, which the row's parameters move and stretch."""
    law, shapes = draw.value.distribution, []
    for name, parameter in zip(law.parameters, draw.args, strict=True):
        if name not in law.defaults and parameter.op != "constant":
            raise InputError(
                f"'risk' needs the shape of the response's {law.name} distribution to be the same in every row"
            )
        shapes.append(law.defaults.get(name, parameter.value))
    standard = z if law is NORMAL else law.formula(law.quantile, shapes, u=apply("pnorm", z), v=apply("pnorm", -z))
    return law.formula(law.from_standard, draw.args, q=standard)


def _part_of_mixture(branch: Branch, y: Node) -> Node:
    """Its probability times its density at y: f(x) / |h'(x)|, where its value is h(draw) and h(x) = y."""
    value, draw = branch.value, draw_of(branch)
    at_y = solutions(value, draw, y)
    if not at_y:
        raise InputError("'risk' needs each part of a mixture to be a function of its draw that can be inverted")
    slopes = [substitute([derivative(value, draw)], {draw: x})[0] for x in at_y]
    part = total(
        branch.probability * density_at(branch, x) / apply("abs", h) for x, h in zip(at_y, slopes, strict=True)
    )
    if affine(value, draw):
        return part
    reached = substitute([value], {draw: at_y[-1]})[0]  # if y is out of its range, this is the nearest end
    return fill("where(abs(a - y) <= 1e-9 * (abs(y) + 1e-6), part, 0)", a=reached, y=y, part=part)
