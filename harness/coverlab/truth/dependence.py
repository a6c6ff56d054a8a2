"""What fixed rows take from the variance of a replicate's total score, and what clusters add to it.

Let u be a row's score in units of H, and v that of a `Partner`. To tr(J inv(H)) for independent rows this adds

    - E(u'v)  for the same fixed row in another replicate, and for each other row of its cluster
    + E(u'v)  for that neighbour,
    - E(u'v)  for that neighbour if they shared no draw, which is 0 unless there are fixed rows.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from coverlab.data.process import Process
from coverlab.estimators.families import ETA, Y, raw
from coverlab.estimators.fitting import Fit
from coverlab.estimators.model import Model
from coverlab.expressions.graph import Node, evaluate
from coverlab.population.density import Rule
from coverlab.population.points import Partner, Points, without_overflow
from coverlab.population.scores import Sources, is_clustered
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.truth.of_models import unconditioned

_ROWS = 2**15  # of points times the responses at each, that are taken at a time

_Values = dict[Node, np.ndarray]
"""Each [point, scrambling]."""


class _Pairs(NamedTuple):
    at_points: _Values
    at_partners: list[_Values]
    weights: list[np.ndarray]
    """For each kind of partner, with its sign and how many of them a row has."""


class Dependence:
    def __init__(self, process: Process, rule: Rule, columns: Sequence[Node], size: int) -> None:
        """`columns` are those of all the candidates, with their offsets. It takes about `size` points."""
        self._process, self._rule, self._size = process, rule, size
        self._nodes = [*rule.given.values(), *columns]
        sources = Sources.of(self._nodes)
        clustered = any(map(is_clustered, sources.draws))
        self._signs: dict[Partner, int] = {}
        if sources.fixed:
            self._signs[Partner.REPEAT] = -1
        if clustered:
            self._signs[Partner.NEIGHBOUR] = 1
        if clustered and sources.fixed:
            self._signs[Partner.STRANGER] = -1

    @cached_property
    def _pairs(self) -> _Pairs:
        points = Points(self._process, self._nodes, self._size, partners=True)
        pairs = {partner: points.pairs(self._nodes, partner) for partner in self._signs}
        sets = [points.values(self._nodes), *(pair.values for pair in pairs.values())]
        sets, kept = without_overflow(sets, points.weights)
        weights = []
        for partner, pair in pairs.items():
            count = 1 if partner is Partner.REPEAT else points.neighbours
            weights.append(np.where(kept > 0, self._signs[partner] * count * pair.weights, 0))
        at_points, *at_partners = (
            {node: np.broadcast_to(value, kept.shape) for node, value in zip(self._nodes, values, strict=True)}
            for values in sets
        )
        return _Pairs(at_points, at_partners, weights)

    def correction(self, model: Model, fit: Fit) -> np.ndarray:
        """[scrambling]."""
        correction = np.zeros(SCRAMBLINGS)
        if not self._signs:
            return correction
        pairs, step = self._pairs, _ROWS // self._rule.size
        for start in range(0, len(pairs.weights[0]), step):  # in pieces, since every point has a rule of its own
            piece = slice(start, start + step)
            u = self._mean_scores(model, fit, pairs.at_points, piece)
            for weights, at_partner in zip(pairs.weights, pairs.at_partners, strict=True):
                v = self._mean_scores(model, fit, at_partner, piece)
                correction += (weights[piece] * u * v).sum((0, 1))
        return correction

    def _mean_scores(self, model: Model, fit: Fit, values: _Values, piece: slice) -> np.ndarray:
        """u [parameter, point, scrambling], averaged over the response."""
        values = {node: value[piece] for node, value in values.items()}
        theta, offset = unconditioned(fit, fit.estimate), values[model.matrix.offset]
        y, chances = self._rule.at(values, offset.shape)
        x = np.array([values[column] for column in model.matrix.columns]).reshape(-1, *offset.shape)
        given = {Y: y, ETA: np.einsum("jil,jl->il", x, theta[: fit.p]) + offset}
        given |= {raw(k): scalar for k, scalar in enumerate(theta[fit.p :])}
        scores = np.array([(chances * score).sum(0) for score in evaluate(fit.family.scores, given)])
        if fit.p:  # the first is the score for ETA, and a coefficient's is that times its conditioned column
            conditioned = np.einsum("jkl,kil->jil", fit.design.basis, x)
            scores = np.concatenate([conditioned * scores[0], scores[1:]])
        root = np.tril(np.moveaxis(np.asarray(fit.root), -1, 0))
        return np.sqrt(fit.n) * np.einsum("ljk,kil->jil", root, scores)
