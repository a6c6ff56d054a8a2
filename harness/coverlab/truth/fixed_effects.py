"""The truth of a model that has a coefficient for each cluster, where the clusters have draws of their own.

The coefficients absorb those draws. So the truth is the fit to many clusters, each large and with an intercept of its
own: for least squares, what the within estimator tends to. The absorbed coefficients differ in every replicate, and
have no truth.
"""

import math
from dataclasses import replace

import numpy as np

from coverlab.data.draws import Clusters
from coverlab.estimators.estimates import ModelEstimates
from coverlab.estimators.families import ETA
from coverlab.estimators.fitting import Fit
from coverlab.estimators.model import Model
from coverlab.experiment.process import Process
from coverlab.expressions.graph import ONE, Node, evaluate, variable
from coverlab.formulas.columns import Matrix
from coverlab.population.points import Points, without_overflow
from coverlab.population.scores import Sources, is_clustered, mean_and_error
from coverlab.population.sobol import SCRAMBLINGS, sobol_scores
from coverlab.truth.estimand import LIMITS, NoTruthError, Theory
from coverlab.truth.large_sample import with_rows
from coverlab.truth.quadrature import rounding
from coverlab_kernels.statistics import status

_CLUSTERS, _POINTS = 512, 2**16
_TURNS = 60
_ABSORBED = "changes with the clusters' own draws, which its coefficients absorb; leave it out of 'targets'"


def _clusters_reached(column: Node, clusters: Clusters) -> int:
    """In how many clusters a column can be other than 0, judging by its fixed factors."""
    if not column.random:
        values = np.broadcast_to(evaluate([column])[0], clusters.n)
        return len(np.unique(clusters.labels[values != 0]))
    if column.op == "multiply":
        return min(_clusters_reached(factor, clusters) for factor in column.args)
    return len(clusters)


def _is_constant_in_clusters(column: Node, clusters: Clusters) -> bool:
    if column.random:
        return False
    values = np.broadcast_to(evaluate([column])[0], clusters.n)
    return bool((values == values[clusters.first_rows]).all())


def grows_with_the_clusters(model: Model, process: Process) -> bool:
    """Whether most clusters have a coefficient of their own, so that H and J do not describe the fit."""
    if not (clusters := process.clusters) or len(model.matrix.columns) < len(clusters) / 2:
        return False
    local = sum(_clusters_reached(column, clusters) == 1 for column in model.matrix.columns)
    between = sum(_is_constant_in_clusters(column, clusters) for column in model.matrix.columns)
    return local >= max(2, len(clusters) / 2) or between >= len(clusters) > 1


def absorbs_draws(model: Model) -> bool:
    """For such a model: whether the truth depends on the clusters' own draws."""
    mean, variance, *given = model.population_nodes(clustered=True)
    nodes = [mean, *given] if model.family.by_mean else [mean, variance, *given]
    return any(map(is_clustered, Sources.of(nodes).draws))


def within_clusters(model: Model, process: Process) -> Theory:
    clusters, columns = process.clusters, model.matrix.columns
    assert clusters
    absorbed = [j for j, column in enumerate(columns) if _is_constant_in_clusters(column, clusters)]
    local = [j for j, column in enumerate(columns) if j not in absorbed and _clusters_reached(column, clusters) == 1]
    if len(absorbed) != len(clusters):
        raise NoTruthError(
            "the model has coefficients for single clusters, but not one intercept for each, so it has no clear limit"
        )
    kept = [j for j in range(model.size) if j not in absorbed]
    rows = np.array(model.targets.rows)
    reduced = replace(
        model,
        matrix=Matrix(columns=(ONE, *(columns[j] for j in kept if j < len(columns))), offset=model.matrix.offset),
        targets=replace(model.targets, rows=tuple((0.0, *row) for row in rows[:, kept].tolist())),
    )
    with np.errstate(all="ignore"):
        values = _fit_with_intercepts(reduced, clusters, repeatable=not local)
    truth, error = mean_and_error(values)
    truth[model.targets.uses([*absorbed, *local]) > 0] = np.nan
    size, missing = np.zeros(len(truth)), np.full((len(truth), SCRAMBLINGS), np.nan)
    error = np.where(error > 100 * rounding(truth, size), error, 0.0)
    return Theory(truth, error, missing, dict.fromkeys(LIMITS, missing), size, size, _ABSORBED)


def _many_clusters(model: Model, clusters: Clusters, repeatable: bool) -> tuple[Points, np.ndarray]:
    """Points in which each cluster has its own draws, and the first point of each cluster."""
    nodes = model.population_nodes(clustered=True)
    if Sources.of(nodes).fixed:
        times = -(-_CLUSTERS // len(clusters)) if repeatable else 1
        nodes = with_rows(nodes, np.tile(np.arange(clusters.n), times))
        clusters = Clusters(tuple(np.diff(clusters.starts).tolist()), clusters.n * times)
    else:  # rows are alike, and clusters too
        clusters = Clusters((1,), _CLUSTERS)
    draws = [draw for draw in Sources.of(nodes).draws if is_clustered(draw)]
    scores = sobol_scores(len(draws), math.ceil(math.log2(len(clusters))))
    # A cluster's points are one run of a Sobol sequence. In the same order, its draws would be tied to that run.
    order = np.random.default_rng(0).permutation(len(clusters))[clusters.labels]
    held = {draw: own[order] for draw, own in zip(draws, scores, strict=True)}
    points = Points(Process(clusters.n, {}, clusters), nodes, _POINTS * 4 // max(4, len(nodes)), held=held)
    return points, np.searchsorted(points.rows, clusters.starts[:-1])


def _fit_with_intercepts(model: Model, clusters: Clusters, repeatable: bool) -> np.ndarray:
    """The targets [target, scrambling].

    It alternates between the coefficients, with the clusters' intercepts as an offset, and a Newton step for each
    intercept. Columns are centred in each cluster, so the two hardly interfere; in least squares, not at all.
    """
    points, starts = _many_clusters(model, clusters, repeatable)
    (values,), weights = without_overflow([points.values(points.nodes)], points.weights)
    first, second, offset, _, *rest = (np.broadcast_to(value, weights.shape) for value in values)
    sizes, p = np.diff(starts, append=len(weights)), len(model.matrix.columns) - 1

    def cluster_sums(terms: np.ndarray) -> np.ndarray:
        return np.repeat(np.add.reduceat(terms, starts), sizes, axis=0)

    centred = [column - cluster_sums(weights * column) / cluster_sums(weights) for column in rest[:p]]
    for column, before in zip(centred, rest, strict=False):
        column[abs(column) <= 1e-12 * abs(before)] = 0  # so that one which is constant in clusters shows as collinear
    model = replace(model, matrix=replace(model.matrix, offset=variable("intercepts")))
    intercepts, last = np.zeros(weights.shape), np.full((len(model.labels), SCRAMBLINGS), np.inf)
    for turn in range(_TURNS):
        fit, _ = model.fit_population([[first, second, offset + intercepts, np.ones(()), *centred, *rest[p:]]], weights)
        if (worst := fit.status.max()) > status.BOUNDARY:
            raise NoTruthError(f"within clusters the fit to the population fails ({status.NAMES[int(worst)]})")
        targets = np.array(ModelEstimates(fit, model.targets).values)
        score, curvature = (cluster_sums(terms) for terms in _weighted_derivatives(fit, weights.shape))
        step = np.nan_to_num(score / abs(curvature), posinf=0, neginf=0)
        change, error = abs(targets - last).max(1), mean_and_error(targets)[1]
        if turn and not (change > 1e-3 * error + 1e-14 * abs(targets).max(1)).any():
            break
        intercepts += step if model.family.mean is ETA else np.clip(step, -2, 2)
        last = targets
    else:
        raise NoTruthError("within clusters the fit to the population does not settle")
    return targets


def _weighted_derivatives(fit: Fit, shape: tuple[int, ...]) -> np.ndarray:
    """The score and the curvature in the linear predictor, times the points' weights: [2, point, scrambling]."""
    both = fit.tape.columns(2, fit.n)
    fit.write(fit.tape, [(fit.family.scores[0], both[0]), (fit.family.curvatures[0][0], both[1])], fit.theta)
    return (np.asarray(both) * np.asarray(fit.weights)).reshape(2, -1, *shape).sum(1)
