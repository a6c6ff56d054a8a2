"""The permutation test: the statistic, and every step behind it, again with one column shuffled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from coverlab.data.evaluation import Evaluation
from coverlab.estimators.dependence import known
from coverlab.estimators.estimates import repeated
from coverlab.estimators.estimator import Estimator
from coverlab.expressions.graph import ONE, Node, apply, substitute, variable, walk
from coverlab.expressions.program import Program, column_in, number_in
from coverlab.expressions.resolve import fill
from coverlab.inference.base import Analysis, Records, Setting
from coverlab.inference.testing import linear_statistics
from coverlab.inference.testing.base import AgainstDraws
from coverlab.inference.testing.shuffling import ClusterShuffler, Shuffler
from coverlab.inference.testing.statistics import Written
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import status

_SHUFFLED = variable("shuffled", per_row=True)


@dataclass(frozen=True)
class Permutation(AgainstDraws):
    column: Node
    """As the analyst's expressions have it. The data's other variables are made from an equal node, not this one."""
    among: Node
    """1 in the rows that exchange their values."""

    def work(self, setting: Setting) -> float:
        return super().work(setting) + self.resamples / 2

    def attach(self, analysis: Analysis) -> Records:
        estimator, sample, evaluation = analysis.estimator, analysis.sample, analysis.evaluation
        assert estimator
        computed, variables = self.statistic.of(estimator, sample.frame), self._to_repeat(estimator.variables)
        stream, clusters = sample.stream("permutation", self.resamples), sample.process.clusters
        column, among = evaluation.in_tiles([self.column, self.among])
        if isinstance(self.statistic, Written) and not clusters:
            linear = linear_statistics.found_in(variables[0], _SHUFFLED, self.column, evaluation)
            if linear:
                return self.among_draws(analysis, computed, *linear.permuted(column, among, stream, self.resamples))
        if clusters:
            shuffler: Shuffler | ClusterShuffler = ClusterShuffler(sample.tape, clusters, column, among)
        else:
            shuffler = Shuffler(sample.tape, sample.n, column, among)

        def draw(body: Tape, turn: np.ndarray) -> Tile:
            shuffled = Program(body, sample.n).column(shuffler.draw(body, stream))
            return self._again(estimator, variables, shuffled, evaluation, body)

        return self.among_draws(analysis, computed, repeated(sample.tape, self.resamples, draw))

    def _to_repeat(self, variables: Sequence[Node]) -> list[Node]:
        """In terms of the shuffled column. What does not depend on that is computed once, on the sample."""
        kept = {node: node for node in walk(variables) if node.op == "known"}
        kept |= {} if self.among is ONE else {self.among: self.among}
        variables = substitute(variables, kept | {self.column: _SHUFFLED})
        moving = linear_statistics.depending_on(_SHUFFLED, variables)

        def once(node: Node) -> bool:
            return node not in moving and node.op in ("summary", "reading", "step")

        return substitute(variables, {node: known(node) for node in walk(variables, once) if once(node)})

    def _again(
        self, estimator: Estimator, variables: Sequence[Node], shuffled: Tile, sample: Evaluation, body: Tape
    ) -> Tile:
        """[1]: NaN where a step has failed."""
        estimator = estimator.on(substitute(variables, {_SHUFFLED: apply("redrawn", column_in(shuffled))}))
        value, state = self.statistic.of(estimator, Evaluation.of(replace(sample.frame, tape=body)).frame)
        if not any(node.op == "fit" for node in walk(estimator.nodes)) and isinstance(self.statistic, Written):
            return value
        usable = fill(
            "where(state <= last, value, nan)", state=number_in(state), last=status.BOUNDARY, value=number_in(value)
        )
        return Program(body, 1).numbers([usable])
