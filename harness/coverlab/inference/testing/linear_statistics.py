"""A quick way to the permutations of a statistic that is made of sums, where the shuffled column has two values.

Any term of a sum is then T0 in a row with the lower value and T1 in one with the higher. So the sum is that of T0,
plus that of T1 - T0 over the rows that a permutation chooses, and no shuffled column need be made.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coverlab.data.evaluation import Evaluation
from coverlab.estimators.cancellation import with_exact_ties
from coverlab.expressions.across_rows import sum_of, total_before
from coverlab.expressions.graph import NAN, ONE, ZERO, Node, apply, constant, evaluate, substitute, table, walk
from coverlab.expressions.operations import COMPARING, OPERATIONS
from coverlab.expressions.program import Program, column_in, number_in
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import permutations


def depending_on(column: Node, nodes: Sequence[Node]) -> set[Node]:
    found = {column}
    for node in walk(nodes):
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def _two_values(column: Node) -> tuple[float, ...]:
    """Empty unless it is plain to see that it has no others."""
    if not column.random:
        values = np.unique(evaluate([column])[0])
        return tuple(values.tolist()) if len(values) == 2 and np.isfinite(values).all() else ()
    match column.op, column.args:
        case "multiply", (inner, factor) if factor is ONE:
            return _two_values(inner)
        case "summary", (_, _, _, shuffled, _) if column.value.definition.draws:
            return _two_values(shuffled)
        case "draw", _ if column.value.distribution.name == "bernoulli":
            return 0.0, 1.0
    return (0.0, 1.0) if column.op in COMPARING else ()


@dataclass(frozen=True)
class LinearStatistic:
    evaluation: Evaluation
    statistic: Node
    sums: list[Node]
    """Those of its sums whose terms have `shuffled`."""
    shuffled: Node
    values: tuple[float, ...]

    def permuted(self, column: Node, among: Node, stream: Tile, count: int) -> tuple[Tile, Tile]:
        """Its draws [1, count], and its observed value [1] by the same arithmetic."""
        evaluation, tape, n = self.evaluation, self.evaluation.tape, self.evaluation.n
        low, high = (self._terms(constant(value)) for value in self.values)
        rest = [apply("where", among, first, own) for first, own in zip(low, self._terms(column), strict=True)]
        gains = [apply("where", among, second - first, 0) for first, second in zip(low, high, strict=True)]
        is_high = apply("where", among, apply("equal", column, self.values[1]), 0)
        # A sum whose gain is the same in every row, as a group's count is, does not move.
        starts = [
            sum_of(term if gain.per_row else term + gain * is_high, n) for term, gain in zip(rest, gains, strict=True)
        ]
        moving = list(dict.fromkeys(gain for gain in gains if gain.per_row))
        left = apply("where", among, sum_of(among, n) - total_before(among, table(np.arange(n)), n), NAN)

        columns = tape.columns(len(moving) + 2, n + n % 2)
        for values, padded in zip(evaluation.columns([*moving, left, is_high]), columns, strict=True):
            tape.call(linalg.copy, values, padded[:n])
        observed, drawn = tape.columns(len(moving), 1), tape.columns(len(moving), count)
        tape.call(
            permutations.chosen_sums,
            stream=stream,
            columns=columns[:-2],
            left=columns[-2],
            actual=columns[-1],
            observed=observed,
            out=drawn,
        )
        statistic = self._in_tiles(starts, gains)
        draws = self._at(statistic, dict(zip(moving, drawn, strict=True)), count)
        return draws, self._at(statistic, dict(zip(moving, observed, strict=True)), 1)[0]

    def _terms(self, column: Node) -> list[Node]:
        return substitute([total.args[0] for total in self.sums], {self.shuffled: column})

    def _in_tiles(self, starts: Sequence[Node], gains: Sequence[Node]) -> Node:
        """The statistic, where each gain stands for its sum over the chosen rows."""
        moving = depending_on(self.shuffled, [self.statistic])
        parts = walk([self.statistic], lambda node: node not in moving or node in self.sums)
        fixed = [node for node in parts if node not in moving and node.op != "constant"]
        numbers = [number_in(tile) for tile in self.evaluation.numbers([*starts, *fixed])[:, None]]
        totals = [start + (gain if gain.per_row else ZERO) for start, gain in zip(numbers, gains, strict=False)]
        given = dict(zip([*self.sums, *fixed], [*totals, *numbers[len(totals) :]], strict=True))
        return substitute([self.statistic], given)[0]

    def _at(self, statistic: Node, sums: dict[Node, Tile], count: int) -> Tile:
        nodes = substitute([statistic], {gain: column_in(tile) for gain, tile in sums.items()})
        return Program(self.evaluation.tape, count, budget=self.evaluation.budget).columns(nodes)


def found_in(statistic: Node, shuffled: Node, column: Node, evaluation: Evaluation) -> LinearStatistic | None:
    """None unless `shuffled`, which stands for the column, enters the statistic only row by row within sums."""
    if not (values := _two_values(column)):
        return None
    (statistic,) = evaluation.expanded([with_exact_ties(statistic, evaluation.n)])
    moving = depending_on(shuffled, [statistic])
    parts = [node for node in walk([statistic]) if node in moving and node is not shuffled]
    sums = [node for node in parts if node.op == "sum"]
    within_terms = (node for node in walk(total.args[0] for total in sums) if node in moving)
    if any(node.op not in (*OPERATIONS, "sum") for node in parts) or not all(node.per_row for node in within_terms):
        return None
    return LinearStatistic(evaluation, statistic, sums, shuffled, values)
