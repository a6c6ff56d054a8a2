"""The cheapest rule for a continuous response that agrees with a much finer one, at some rows of the population."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from coverlab.data.distributions import NORMAL
from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.expressions.graph import ONE, Node, constant, evaluate
from coverlab.population.branches import MOST_RESPONSES, Branch, Responses
from coverlab.population.points import Points
from coverlab.population.quantile_rules import (
    Scores,
    draw_of,
    edges_at,
    own_seams,
    plain_scores,
    responses_at,
    score_at,
    scores_between,
    seams_from_others,
)
from coverlab.population.solving import affine

_ORDERS = (16, 24, 32, 48, 64, 96, 128, 192, 256)  # responses in each piece
_FINEST_ORDER = 384
_FINEST_SIZE = 4096
_ITERATED = 100  # the cost of a response whose quantile is found by iteration in each row, beside one from a table
_ROWS = 256
_GOAL = 2e-5  # for the error in a row's loss
_TOLERANCE = 1e-4  # of the best rule, where none meets the goal
_FAR = 6.0  # one draw in 500 million has a score beyond this
_HEAVY = 0.02  # of a variance, from beyond that: such a response is fitted only by families that do not need it


class _Rows(NamedTuple):
    """Some rows of the population."""

    given: dict[Node, np.ndarray]
    """Each [row, 1]."""
    weights: np.ndarray

    def values(self, nodes: Sequence[Node], size: int) -> list[np.ndarray]:
        """Each [row, response]."""
        return [np.broadcast_to(value, (len(self.weights), size)) for value in evaluate(nodes, self.given)]

    def fixed(self, score: Node) -> Node:
        """As a number if it is the same in all these rows, so that the quantiles are worked out only once."""
        (values,) = self.values([score], 1)
        is_fixed = values.size and np.ptp(special.ndtr(values)) < 1e-12
        return constant(np.median(values).round(12) + 0.0) if is_fixed else score

    def only(self, kept: np.ndarray) -> "_Rows":
        return _Rows({slot: value[kept] for slot, value in self.given.items()}, self.weights[kept])


@np.errstate(all="ignore")
def accurate_responses(branches: Sequence[Branch], process: Process, given: Mapping[Node, Node]) -> Responses:
    """`given` says what each input of the branches stands for."""
    own = [own_seams(branch) for branch in branches]
    plain = responses_at(branches, list(map(plain_scores, branches)))
    first = draw_of(branches[0])
    if len(branches) == 1 and first.value.distribution is NORMAL and affine(branches[0].value, first):
        return plain
    rows = _some_rows(process, given)
    # A row with invalid parameters fails its replicate, and has no part in a risk.
    rows = rows.only(~np.isnan(rows.values([plain.y + plain.log_density], plain.size)[0]).all(1))

    own_edges, all_edges = [], []
    for branch, seams in zip(branches, own, strict=True):
        own_scores = [score_at(seam, draw_of(branch)) for seam in seams]
        others = [rows.fixed(score_at(seam, draw_of(branch))) for seam in seams_from_others(branch, branches)]
        own_edges.append(edges_at(own_scores))
        all_edges.append(edges_at(own_scores + others))
        if not affine(branch.value, draw_of(branch)):
            _require_monotone(branch, own_edges[-1], rows)
    finest = int(np.clip(_FINEST_SIZE // _pieces(all_edges), 64, _FINEST_ORDER))
    reference = _Reference(branches, [scores_between(edges, finest) for edges in all_edges], rows)
    best, least_error = plain, reference.error_of(plain)
    for scores in _ever_dearer(branches, [own_edges] if own_edges == all_edges else [own_edges, all_edges], finest):
        if least_error <= _GOAL:
            break
        responses = responses_at(branches, scores)
        if (error := reference.error_of(responses)) < least_error:
            best, least_error = responses, error
    if least_error <= _TOLERANCE:
        return best
    raise InputError(
        f"the response's density changes too sharply for 'risk' to integrate it in {MOST_RESPONSES:,} values"
    )


def _some_rows(process: Process, given: Mapping[Node, Node]) -> _Rows:
    if not given:
        return _Rows({}, np.ones(1))
    points = Points(process, given.values(), 64)
    likely = np.flatnonzero(points.weights > 1e-10)
    chosen = np.random.default_rng(0).permutation(likely)[:_ROWS]
    values = [np.broadcast_to(value, points.weights.shape).flat[chosen] for value in points.values(points.nodes)]
    return _Rows({slot: value[:, None] for slot, value in zip(given, values, strict=True)}, points.weights.flat[chosen])


def _require_monotone(branch: Branch, edges: Sequence[Node], rows: _Rows) -> None:
    """In every row. The scores lie close on both sides of each seam, so even a small jump the wrong way shows."""
    scores = scores_between(edges, _FINEST_ORDER)
    responses = responses_at([replace(branch, probability=ONE)], [scores])
    z, weight, y, log_density = rows.values([scores.z, scores.weight, responses.y, responses.log_density], scores.size)
    y = np.where(abs(z) < _FAR, y, np.nan)
    rounding = 1e-12 * (abs(y) + _total(weight * (abs(z) < 2), abs(y)))
    falls, rises = (np.fmax.accumulate(signed, axis=1) - signed > rounding for signed in (y, -y))
    flat = np.isposinf(log_density) & (weight > 0) & (abs(z) < _FAR)
    failing = (falls.any(1) & rises.any(1)) | flat.any(1)
    if rows.weights[failing].sum() > 1e-7 * rows.weights.sum():
        raise InputError("'risk' needs the response to rise or fall steadily with its draw")


def _pieces(edges: Sequence[Sequence[Node]]) -> int:
    return sum(len(of_branch) - 1 for of_branch in edges)


def _ever_dearer(
    branches: Sequence[Branch], divisions: Sequence[Sequence[Sequence[Node]]], finest: int
) -> Iterator[list[Scores]]:
    """Scores for each branch. A division is the edges of every branch."""

    def cost(branch: Branch, edges: Sequence[Node]) -> int:
        is_iterated = draw_of(branch).value.distribution.smooth_scale and any(edge.random for edge in edges)
        return (len(edges) - 1) * (_ITERATED if is_iterated else 1)

    choices = [(edges, order) for edges in divisions for order in _ORDERS if 1.5 * order <= finest]
    for edges, order in sorted(choices, key=lambda choice: sum(map(cost, branches, choice[0])) * choice[1]):
        if _pieces(edges) * order <= MOST_RESPONSES:
            yield [scores_between(of_branch, order) for of_branch in edges]


class _Reference:
    """What a loss is made of, by the finest rule: the total probability, the entropy, and a location and a spread.

    Those two are taken on a logarithmic scale, and also as moments unless the tails are heavy.
    """

    def __init__(self, branches: Sequence[Branch], scores: Sequence[Scores], rows: _Rows) -> None:
        self._rows, responses = rows, responses_at(branches, scores)
        z = np.hstack([rows.values([own.z], own.size)[0] for own in scores])
        y, weight, log_density = self._values(responses)
        weight = np.where((abs(z) > _FAR) & ~np.isfinite(y + log_density), 0, weight)  # where it overflows or rounds

        body = np.where(abs(z) < 2, weight, 0)
        self._centre = _total(body, y) / _total(body, 1)
        squares = (y - self._centre) ** 2
        self._spread = np.sqrt(_total(body, squares) / _total(body, 1))
        variance = _total(weight, squares)
        self._sd = np.where(_total(weight * (abs(z) > _FAR), squares) < _HEAVY * variance, np.sqrt(variance), np.inf)
        self._means = self._means_at(y, weight, log_density)
        self._means[0] = 1  # the total probability, which the finest rule too may fall short of

    def _values(self, responses: Responses) -> list[np.ndarray]:
        return self._rows.values([responses.y, responses.weight, responses.log_density], responses.size)

    def _means_at(self, y: np.ndarray, weight: np.ndarray, log_density: np.ndarray) -> np.ndarray:
        """[integrand, row, 1]."""
        scaled, standard = (y - self._centre) / (2 * self._spread), (y - self._centre) / self._sd
        integrands = [np.ones(1), log_density + np.log(self._spread), np.arcsinh(scaled), np.log(np.hypot(1, scaled))]
        return np.array([_total(weight, integrand) for integrand in (*integrands, standard, standard**2 / 2)])

    def error_of(self, responses: Responses) -> float:
        """On average over the rows. A row where either gives no number counts as far out."""
        errors = abs(self._means_at(*self._values(responses)) - self._means).max((0, 2))
        weights = self._rows.weights
        return float(weights @ np.fmin(errors, 1e3) / weights.sum())


def _total(weight: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    """[row, 1]."""
    return np.where(weight == 0, 0, weight * values).sum(1, keepdims=True)
