"""Monte Carlo estimates of KL and its relatives: the mean of a term over draws from p."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from coverlab.errors import InputError
from coverlab.estimators.families import Y
from coverlab.expressions.calculus import stabilise
from coverlab.expressions.graph import Node, total_over_rows
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import fill
from coverlab.information import quadrature
from coverlab.information.divergences import DIVERGENCES
from coverlab.information.laws import Law, runs, values_at
from coverlab_kernels.numerics import linalg
from coverlab_kernels.random import streams
from coverlab_kernels.runtime.control import repeat
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import intervals

TERMS = {name: divergence.term for name, divergence in DIVERGENCES.items()} | {"entropy": "-p", "cross_entropy": "-q"}
"""In the log densities p and q, and d = q - p."""
METHODS = ("monte_carlo", "control_variate")
_SKEW = 0.015  # squared skewness over n at which a 95% interval loses about 0.002
_STREAMS = 8  # that share the draws of one estimate, a lane each
_PANEL = 248  # rows drawn at a time: they stay in the first-level cache, however many draws there are


@dataclass(frozen=True)
class Control:
    """A control variate: q / p - 1 from `low` to `high`, and the constants `below` and `above` beyond them.

    Over all of p's support the ratio's mean is not 1 unless q lies within it, and its variance may be infinite. Cut off
    like this it is bounded, and its mean is `known` from the distribution functions. The coefficient is fixed before
    any draw, so the estimator is exactly unbiased.
    """

    low: float = 0.0
    high: float = 0.0
    below: float = 0.0
    above: float = 0.0
    known: float = 0.0
    coefficient: float = 0.0


_CONTROL = "coefficient * (where(y <= low, below, where(y <= high, expm1(d), above)) - known)"


def log_densities(p: Law, q: Law, y: Node) -> tuple[Node, Node]:
    """At a draw y from p."""
    return p.log_density(y, inside=True), q.log_density(y, inside=p.within(q))


def term(target: str, p: Law, q: Law, y: Node, control: Control | None = None) -> Node:
    """The function of a draw y whose mean under p is the target's integral."""
    log_p, log_q = log_densities(p, q, y)
    names = {"y": y, "p": log_p, "q": log_q, "d": log_q - log_p}
    value = fill(TERMS[target], **names)
    if control:
        value = value - fill(_CONTROL, **names, **asdict(control))
    return stabilise(value)


def control_for(target: str, p: Law, q: Law, n: int) -> Control:
    """The control for n draws, from quadrature. Its coefficient is 0 where none would help."""
    formulas = [term(target, p, q, Y), term("kl", p, q, Y)]
    rule = quadrature.rule([p], lambda abscissas: values_at(formulas, abscissas))
    finite = np.isfinite(rule.y) & np.isfinite(rule.values).all(0) & (rule.weights > 0)
    order = np.argsort(rule.y)
    order = order[finite[order]]
    y, weights = rule.y[order], rule.weights[order]
    terms, log_p_over_q = rule.values[:, order]
    ratio = np.exp(np.minimum(-log_p_over_q, 700))

    stretches = runs(_is_tame(p, y, weights, ratio))
    if not len(stretches):
        return Control()
    start, stop = max(stretches, key=lambda run: weights[run[0] : run[1]].sum())
    low, high = float(y[start]), float(y[stop - 1])
    if p.discrete:  # low itself is left out
        low, high = math.ceil(low) - 1.0, float(math.floor(high))
    below, above = float(ratio[start] - 1), float(ratio[stop - 1] - 1)
    known = _q_less_p(p, q, low, high) + float(below * p.cdf(low) + above * (1 - p.cdf(high)))

    control = np.where(y <= low, below, np.where(y <= high, ratio - 1, above)) - known
    terms = terms - weights @ terms
    if not weights @ control**2 > 0 or not weights @ terms**2 > 0:
        return Control()
    return Control(low, high, below, above, known, _coefficient(terms, control, weights, n))


def _is_tame(p: Law, y: np.ndarray, weights: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """The bulk of p, and its tails as far as q / p stays small; but nowhere a ratio that would swamp the rest."""
    up_to = np.cumsum(weights)

    def inside(tail: float) -> np.ndarray:
        return (up_to > tail) & (up_to - weights < 1 - tail)

    tame = np.where(inside(0.005), ratio < 50, inside(1e-12) & (ratio < 4))
    if not p.discrete:
        for end in np.ravel(p.support):  # draws that round to an end cannot be told apart
            tame &= ~(abs(y - end) < 1e-280 + 1e-9 * abs(end))
    return tame


def _q_less_p(p: Law, q: Law, low: float, high: float) -> float:
    """Q(A) - P(A), where A is p's support above low and up to high. It is the mean of q / p - 1 over A."""
    step = 1 if p.discrete else 0
    ends = np.clip([(span.low - step, span.high) for span in p.support], low, high).T
    return float(np.sum(np.diff(q.cdf(ends) - p.cdf(ends), axis=0)))


def _coefficient(terms: np.ndarray, control: np.ndarray, weights: np.ndarray, n: int) -> float:
    """The regression coefficient of the terms on the control, both centred, or a part of it.

    What the full coefficient leaves can be so skewed that a normal interval fails, so a small sample takes less.
    """
    coefficients = np.linspace(0, 1, 41) * (weights @ (control * terms)) / (weights @ control**2)
    residuals = terms - coefficients[:, None] * control
    squared_skewness = (residuals**3 @ weights) ** 2 / np.maximum((residuals**2 @ weights) ** 3, 1e-300)
    allowed = squared_skewness <= max(squared_skewness[0], _SKEW * n)
    allowed[0] = True
    return float(coefficients[allowed][-1])


class _Panels(NamedTuple):
    rows: int
    times: int


def _panels(n: int) -> list[_Panels]:
    """n draws as full panels, and then a shorter one."""
    full, rest = divmod(n, _PANEL)
    return [panels for panels in (_Panels(_PANEL, full), _Panels(rest, 1)) if panels.rows and panels.times]


def sums(tape: Tape, stream: Tile, n: int, terms: Sequence[Node], draw: Node) -> Tile:
    """[2 terms]: the sums of each term and of its square, over n draws."""
    totals, turn = tape.values(2 * len(terms)), np.zeros(1, np.int64)
    nodes = [total_over_rows(node) for value in terms for node in (value, value * value)]
    for position, panels in enumerate(_panels(n)):
        body, of_panel = tape.body(), tape.values(len(nodes))
        outputs = [(node, of_panel[k : k + 1]) for k, node in enumerate(nodes)]
        Program(body, panels.rows, stream=stream).write(outputs, [draw])
        # The totals start afresh on turn 0, which only the first panel of all may see.
        body.call(linalg.accumulate, of_panel, turn if position == 0 else np.ones(1, np.int64), totals)
        tape.call(repeat, body, panels.times, turn)
    return totals


def columns(tape: Tape, stream: Tile, n: int, nodes: Sequence[Node], draw: Node) -> Tile:
    """[node, n]: their values at the draws that `sums` sees."""
    whole, start, turn = tape.columns(len(nodes), n), 0, np.zeros(1, np.int64)
    for rows, times in _panels(n):
        body, panel = tape.body(), tape.columns(len(nodes), rows)
        Program(body, rows, stream=stream).write(list(zip(nodes, panel, strict=True)), [draw])
        by_panel = whole[:, start : start + rows * times].reshape(len(nodes), times, rows, tape.width)
        body.call(intervals.record, panel, turn, by_panel.swapaxes(1, 2))
        tape.call(repeat, body, times, turn)
        start += rows * times
    return whole


class Moments(NamedTuple):
    """The sample mean and variance of the terms."""

    mean: float
    variance: float


INFINITE = Moments(math.inf, math.nan)


def kl_from_draws(p: Law, q: Law, control: Control | None, n: int, seed: int, centre: float) -> Moments:
    """In constant memory. Sums are taken about `centre`, so that the variance loses no digits."""
    tape, draw = Tape(_STREAMS, eager=True), p.draw()
    stream, lanes = tape.values(streams.STATE, dtype=np.uint64), tape.values(1, dtype=np.uint64)
    lanes[0] = range(tape.width)
    tape.call(streams.seed, stream, streams.stream_key(seed, "kl"), lanes)
    terms = [term("kl", p, q, draw, control) - centre]
    each, rest = divmod(n, tape.width)
    of_all_lanes = np.array(sums(tape, stream, each, terms, draw)).sum(1)
    of_one_more = np.array(sums(tape, stream, 1, terms, draw))[:, :rest].sum(1)
    total, squares = of_all_lanes + of_one_more
    return Moments(centre + total / n, max(0, squares - total * total / n) / (n - 1))


def kl_from_sample(p: Law, q: Law, control: Control | None, y: np.ndarray) -> Moments:
    log_p = p.log_density_at(y)
    if not np.isfinite(log_p).all():
        raise InputError(f"p cannot have given the sample's value {y[~np.isfinite(log_p)][0]:g}")
    if p.discrete != q.discrete:
        return INFINITE
    (terms,) = values_at([term("kl", p, q, Y, control)], {Y: y})
    terms = np.where(np.isnan(terms), log_p - q.log_density_at(y), terms)  # at an end of a support
    return Moments(terms.mean(), terms.var(ddof=1)) if np.isfinite(terms).all() else INFINITE
