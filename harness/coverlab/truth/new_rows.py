"""What the new rows that a fitted candidate is judged on share with the replicate that it was fitted to.

A fit predicts from a standardised column with its own replicate's mean() and sd(). If a candidate has coefficients for
single clusters, or for small sets of them, it predicts for those clusters, so their draws are shared too.
"""

from dataclasses import replace

import numpy as np

from coverlab.data.process import Process
from coverlab.estimators.candidates import Candidates
from coverlab.expressions.graph import Node, constant, evaluate, rewrite, substitute, table, walk
from coverlab.formulas.columns import Matrix
from coverlab.population.points import Points
from coverlab.population.scores import Sources, at_score, has_a_sample_mean, is_clustered
from coverlab.truth.groupings import small_groups


def _variables(candidates: Candidates) -> list[Node]:
    return [candidates.response, *candidates.pool, *dict.fromkeys(candidates.offsets)]


def absorbs_cluster_draws(candidates: Candidates, process: Process) -> bool:
    if not process.clusters or not any(map(is_clustered, Sources.of(_variables(candidates)).draws)):
        return False
    groupings = small_groups(Matrix(candidates.names, candidates.pool), process)
    return any(one.size == 1 or round(one.size * one.count) == len(process.clusters) for one in groupings)


def shared_with_new_rows(candidates: Candidates, process: Process) -> list[Node]:
    kinds = ("mean", "per_cluster") if absorbs_cluster_draws(candidates, process) else ("mean",)
    parts = walk(_variables(candidates), lambda node: node.op in kinds or not node.random)
    return [node for node in parts if node.op in kinds and node.random]


def has_one_pseudo_true_value(candidates: Candidates, process: Process) -> bool:
    """Not if the response depends on something that is shared: then each replicate has its own."""
    return not (has_a_sample_mean([candidates.response]) or absorbs_cluster_draws(candidates, process))


def pseudo_true_pool(candidates: Candidates, process: Process) -> list[Node]:
    """The columns that the pseudo-true coefficients go with: those with each mean() at its population value."""
    if not has_a_sample_mean(candidates.pool) or has_a_sample_mean([candidates.response]):
        return list(candidates.pool)
    points = Points(process, candidates.pool, 2**13)
    points.values(candidates.pool)
    return substitute(candidates.pool, {node: constant(values.mean()) for node, values in points.means.items()})


def given_cluster_draws(candidates: Candidates, process: Process, seed: int) -> tuple[Candidates, Process]:
    """With those draws made once and held, as `fixed` would."""
    clusters, generator = process.clusters, np.random.default_rng(seed)
    assert clusters

    def realised(node: Node) -> Node:
        if not is_clustered(node) or any(arg.random for arg in node.args):
            return node
        return table(at_score(node, generator.standard_normal(len(clusters))[clusters.labels], evaluate(node.args)))

    nodes = [*process.variables.values(), *_variables(candidates)]
    new = dict(zip(nodes, rewrite(nodes, realised), strict=True))
    pool, offsets = tuple(new[column] for column in candidates.pool), [new[offset] for offset in candidates.offsets]
    return (
        replace(candidates, response=new[candidates.response], pool=pool, offsets=offsets),
        replace(process, variables={name: new[node] for name, node in process.variables.items()}),
    )
