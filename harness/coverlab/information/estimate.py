"""Monte Carlo estimates of KL and its relatives: the mean of a function of draws from p."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy import special

from coverlab import limits
from coverlab.errors import InputError
from coverlab.estimators.families import Y
from coverlab.experiment.document import option
from coverlab.expressions.calculus import stabilise
from coverlab.expressions.graph import Node, evaluate
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import fill
from coverlab.information import quadrature
from coverlab.information.exact import between
from coverlab.information.laws import Law, read_pair, univariate
from coverlab_kernels.numerics import linalg
from coverlab_kernels.random import streams
from coverlab_kernels.runtime.control import repeat
from coverlab_kernels.runtime.tape import Tape, Tile

# In log p, log q and d = log q - log p. Hellinger's distance is the square root of its mean.
TERMS = {
    "kl": "-d",
    "entropy": "-p",
    "cross_entropy": "-q",
    "hellinger": "-expm1(d / 2)",
    "total_variation": "max(0, -expm1(d))",
    "jensen_shannon": "log(2) - (softplus(d) + where(d > 40, 1, where(d < -700, 0, exp(d) * softplus(-d)))) / 2",
}
METHODS = ("monte_carlo", "control_variate")
_SKEW = 0.015  # squared skewness over n at which a 95% interval loses about 0.002
_STREAMS = 8  # that share the draws of one estimate, a lane each
_PANEL = 248  # rows drawn at a time: they stay in the first-level cache, however many draws there are


@dataclass(frozen=True)
class Control:
    """q / p - 1 between two limits and constant beyond them, so that its mean is known from the distribution functions.

    Over all of p's support that ratio's mean is not 1 unless q lies within it, and its variance may be infinite. The
    limits keep it bounded. The coefficient is fixed before any draw, so the estimator is exactly unbiased.
    """

    low: float = 0.0
    high: float = 0.0
    below: float = 0.0
    above: float = 0.0
    known: float = 0.0
    coefficient: float = 0.0


def _in_logs(text: str, p: Law, q: Law, y: Node, **more: float) -> Node:
    own, other = p.log_density(y, inside=True), q.log_density(y, inside=p.within(q))
    return fill(text, p=own, q=other, d=other - own, y=y, **more)


def term(target: str, p: Law, q: Law, y: Node, control: Control | None = None) -> Node:
    value = _in_logs(TERMS[target], p, q, y)
    if control:
        text = "coefficient * (where(y <= low, below, where(y <= high, expm1(d), above)) - known)"
        value = value - _in_logs(text, p, q, y, **asdict(control))
    return stabilise(value)


def control_for(target: str, p: Law, q: Law, n: int) -> Control:
    nodes = [term(target, p, q, Y), term("kl", p, q, Y)]
    found = quadrature.nodes([p], lambda given: np.array([v + 0 * given[Y] for v in evaluate(nodes, given)]))
    order = np.argsort(found.given[Y])
    order = order[np.isfinite(found.values).all(0)[order] & (found.weights[order] > 0)]
    y, w, (values, ratio) = found.given[Y][order], found.weights[order], found.values[:, order]
    # The bulk of p, and its tails as far as the ratio stays small; but nowhere a ratio that would swamp the rest.
    below, ratio = np.cumsum(w), np.exp(np.minimum(-ratio, 700))
    usable = np.where(
        (below > 0.005) & (below - w < 0.995), ratio < 50, (ratio < 4) & (below > 1e-12) & (below - w < 1 - 1e-12)
    )
    for end in [] if p.discrete else np.ravel(p.support):  # draws that round to an end cannot be told apart
        usable &= ~(abs(y - end) < 1e-280 + 1e-9 * abs(end))
    runs = np.flatnonzero(np.diff(usable, prepend=False, append=False)).reshape(-1, 2)
    if not len(runs):
        return Control()
    first, last = max(runs, key=lambda run: w[run[0] : run[1]].sum())
    low, high = (math.ceil(y[first]) - 1.0, float(math.floor(y[last - 1]))) if p.discrete else (y[first], y[last - 1])
    spans = np.clip([(a - p.discrete, b) for a, b in p.support], low, high).T
    mean = float(np.sum(np.diff(q.cdf(spans) - p.cdf(spans), axis=0)))
    left, right = ratio[first] - 1, ratio[last - 1] - 1
    mean += float(left * p.cdf(low) + right * (1 - p.cdf(high)))
    centred, values = np.where(y <= low, left, np.where(y <= high, ratio - 1, right)) - mean, values - w @ values
    if not w @ centred**2 > 0 or not w @ values**2 > 0:
        return Control()
    # What the best coefficient leaves can be so skewed that a normal interval fails, so a small sample takes less of
    # it.
    coefficients = np.linspace(0, 1, 41) * (w @ (centred * values)) / (w @ centred**2)
    rest = values - coefficients[:, None] * centred
    skew = (rest**3 @ w) ** 2 / np.maximum((rest**2 @ w) ** 3, 1e-300)
    chosen = np.flatnonzero(np.append(True, skew[1:] <= max(skew[0], _SKEW * n)))[-1]
    return Control(float(low), float(high), float(left), float(right), mean, float(coefficients[chosen]))


def sums(tape: Tape, stream: Tile, n: int, terms: Sequence[Node], draw: Node) -> Tile:
    """[2 terms]: the sums of each term and of its square, over n draws."""
    totals, turn = tape.values(2 * len(terms)), np.zeros(1, np.int64)
    nodes = [Node("sum", (node,)) for value in terms for node in (value, value * value)]
    whole, rest = divmod(n, _PANEL)
    for size, times, at_start in ((_PANEL, whole, True), (rest, 1, not whole)):
        if size and times:
            body, own = tape.body(), tape.values(len(nodes))
            Program(body, size, stream=stream).write([(node, own[k:][:1]) for k, node in enumerate(nodes)], [draw])
            body.call(linalg.accumulate, own, turn if at_start else np.ones(1, np.int64), totals)
            tape.call(repeat, body, times, turn)
    return totals


def draws(tape: Tape, stream: Tile, n: int, draw: Node) -> np.ndarray:
    """The values that `sums` sees, on an eager tape of one lane."""
    parts = []
    for size, times in ((_PANEL, n // _PANEL), (n % _PANEL, 1)):
        if size and times:
            body, column = tape.body(), tape.columns(size)
            Program(body, size, stream=stream).write([(draw, column)], [draw])
            for _ in range(times):
                body.play()
                parts.append(np.array(column)[:, 0])
    return np.concatenate(parts)


@dataclass(frozen=True)
class Estimate:
    estimate: float
    se: float
    lower: float
    upper: float
    draws: int


def kl_monte_carlo(
    p: Any,
    q: Any,
    draws: float = 100_000,
    sample: Any = None,
    method: str = "monte_carlo",
    level: float = 0.95,
    seed: int = 1,
) -> Estimate:
    """KL(p, q) from fresh draws, in constant memory, or from your own `sample` of p."""
    p, q = map(univariate, read_pair(p, q))
    exact, z = between(p, q, ["kl"])["kl"], special.ndtri((1 + option(level, "level").number(0, 1)) / 2)
    controlled = option(method, "method").word(METHODS) == "control_variate" and math.isfinite(exact)
    n = option(draws, "draws").integer(2, limits.REPLICATES) if sample is None else np.size(sample)
    control = control_for("kl", p, q, n) if controlled else None
    if sample is not None:
        values = _on_sample(sample, p, q, lambda y: term("kl", p, q, y, control))
        finite = np.isfinite(values).all()
        mean, variance = (values.mean(), values.var(ddof=1)) if finite else (math.inf, math.nan)
    elif math.isinf(exact):  # draws might never meet the region that makes it so
        mean, variance = math.inf, math.nan
    else:
        tape, draw = Tape(_STREAMS, eager=True), p.draw()
        stream, lanes = tape.values(streams.STATE, dtype=np.uint64), tape.values(1, dtype=np.uint64)
        lanes[0] = range(tape.width)
        tape.call(streams.seed, stream, streams.stream_key(option(seed, "seed").integer(0, 2**64 - 1), "kl"), lanes)
        each, rest = divmod(n, tape.width)
        terms = [term("kl", p, q, draw, control) - exact]
        total, squares = np.array(sums(tape, stream, each, terms, draw)).sum(1) + np.array(
            sums(tape, stream, 1, terms, draw)
        )[:, :rest].sum(1)
        mean, variance = exact + total / n, max(0, squares - total * total / n) / (n - 1)
    se = math.sqrt(variance / n)
    return Estimate(float(mean), se, float(mean - z * se), float(mean + z * se), n)


def _on_sample(sample: Any, p: Law, q: Law, of: Callable[[Node], Node]) -> np.ndarray:
    try:
        y = np.asarray(sample, float)
    except (TypeError, ValueError):
        raise InputError("the sample must be numbers") from None
    if y.ndim != 1 or len(y) < 2:
        raise InputError("the sample must be one row of at least two numbers")
    if not (possible := np.isfinite(own := p.log_density_at(y))).all():
        raise InputError(f"p cannot have given the sample's value {y[np.argmin(possible)]:g}")
    if p.discrete != q.discrete:
        return np.full(len(y), np.inf)
    values = evaluate([of(Y)], {Y: y})[0] + 0 * y
    return np.where(np.isnan(values), own - q.log_density_at(y), values)
