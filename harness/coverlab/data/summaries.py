"""Summaries over rows, such as `mean` and `median`, with `subset=` and `by=`: one definition each.

A summary's node has the arguments (frequency, subset, by, *columns). The frequency is 1 in `data`, which nothing
repeats, and `FREQUENCY` for the analyst, whose rows may be resampled. `Summary.expand` writes it out in sums.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from coverlab.errors import InputError, shorten
from coverlab.expressions.across_rows import is_first_at, position, sum_of, total_at, total_before
from coverlab.expressions.graph import NAN, ONE, ZERO, Node, apply, mean, table
from coverlab.expressions.operations import COMPARING
from coverlab.expressions.resolve import Scope, arguments, fill
from coverlab.expressions.series import where_lags_are
from coverlab.expressions.syntax import Syntax


def narrowed(subset: Node, condition: Node) -> Node:
    """1 where both hold. Outside the subset the condition does not matter, even if it is NaN."""
    if condition is ONE or condition is subset:
        return subset
    is_0_or_1 = condition.op in COMPARING or (condition.op == "where" and condition.args[1:] == (ONE, ZERO))
    return apply("where", subset, condition if is_0_or_1 else apply("where", condition, 1, 0), 0)


def whole(count: Node) -> Node:
    """A sum of frequencies that should be a whole number, without its rounding error."""
    return apply("held", fill("floor(m * 2^20 + 0.5) / 2^20", m=count))


class Over:
    """The rows that a summary is taken over. With `by`, each result is a column with the value of the row's group."""

    def __init__(self, n: int, frequency: Node, subset: Node, by: Node, fractional: bool = False) -> None:
        """`fractional` frequencies are scaled to add up to the number of rows, which a divisor such as m - 1 needs."""
        self.n, self.subset, self.by = n, subset, by
        self.in_data = frequency is ONE and not by.per_row
        """Then its sums are written as means, which a computed truth knows how to integrate."""
        self.mass = apply("where", frequency, frequency * subset, 0)
        """How often each row counts."""
        if by.per_row:
            self.mass = self._weighted(apply("held", apply("equal", by, by)))  # NaN where the group is
        if fractional:
            rows = apply("where", subset, 1, 0)
            self.mass = self._weighted(apply("held", self._add_up(rows) / self.count()))

    @cached_property
    def groups(self) -> Node:
        return position(self.by, self.n)

    def _weighted(self, term: Node) -> Node:
        return apply("where", self.mass, self.mass * term, 0)

    def _add_up(self, term: Node) -> Node:
        if self.by.per_row:
            return total_at(term, self.groups, self.groups, self.n)
        return self.n * mean(term) if self.in_data else sum_of(term, self.n)

    def sum(self, x: Node) -> Node:
        return self._add_up(self._weighted(x))

    def count(self) -> Node:
        return self.sum(ONE)

    def mean(self, x: Node) -> Node:
        if self.in_data and self.subset is ONE:
            return mean(x)
        return self.sum(x) / self.count()

    def cov(self, x: Node, y: Node) -> Node:
        mean_product, m = self.mean((x - self.mean(x)) * (y - self.mean(y))), apply("held", self.count())
        corrected = mean_product * m / (m - 1)
        return apply("in_sample", corrected, mean_product) if self.in_data and mean_product.random else corrected

    def var(self, x: Node) -> Node:
        return self.cov(x, x)

    def sd(self, x: Node) -> Node:
        return apply("sqrt", self.cov(x, x))

    def cor(self, x: Node, y: Node) -> Node:
        dx, dy = self._centred(x), self._centred(y)
        return self.mean(dx * dy) / apply("sqrt", self.mean(dx * dx) * self.mean(dy * dy))

    def _centred(self, x: Node) -> Node:
        """Twice, so that equal values give exactly 0, and no correlation."""
        once = x - self.mean(x)
        return once - apply("held", self.mean(once))

    def _within_groups(self, positions: Node) -> Node:
        """Positions in the order of the groups, and then of these."""
        return position(self.groups * self.n + positions, self.n) if self.by.per_row else positions

    def _order(self, x: Node) -> tuple[Node, Node, Node]:
        """Each row's position, how much of its group lies below it, and how much is tied with it."""
        positions = self._within_groups(position(x, self.n))
        below = total_before(self.mass, positions, self.n)
        if self.by.per_row:
            below = below - total_before(self.mass, self.groups, self.n)
        return positions, below, total_at(self.mass, positions, positions, self.n)

    def _count_of(self, x: Node) -> Node:
        """NaN if one of the values is."""
        return self.sum(apply("equal", x, x))

    def _mean_between(self, x: Node, start: Node, length: Node) -> Node:
        """The mean of the ordered values, as a step function, from `start` to so much further."""
        positions, below, tied = self._order(x)
        inside = "min(max(below + tied - start, 0), length) - min(max(below - start, 0), length)"
        share = is_first_at(positions, self.n) * fill(inside, below=below, tied=tied, start=start, length=length)
        return self._add_up(apply("where", share, share * x, 0)) / self._add_up(share)

    def quantile(self, x: Node, p: float) -> Node:
        """R's default."""
        return self._mean_between(x, (self._count_of(x) - 1) * p, ONE)

    def trimmed_mean(self, x: Node, p: float) -> Node:
        count = self._count_of(x)
        cut = apply("floor", p * whole(count))
        return self._mean_between(x, cut, count - 2 * cut)

    def rank(self, x: Node) -> Node:
        _, below, tied = self._order(x)
        # The minima matter only to fractional frequencies, under which a rank could pass the count.
        rank = fill("min(below + (tied + min(tied, 1)) / 2, count)", below=below, tied=tied, count=whole(self.count()))
        return apply("where", self.subset, rank * apply("equal", x, x), NAN)

    def shuffle(self, x: Node, uniform: Node) -> Node:
        """Rows outside the subset keep their values."""
        if self.subset is not ONE:
            groups = 2 * self.groups if self.by.per_row else ZERO
            inside_and_outside = Over(self.n, ONE, ONE, groups + self.subset)
            return apply("where", self.subset, inside_and_outside.shuffle(x, uniform), x)
        homes = self._within_groups(table(np.arange(self.n)))
        return total_at(x, homes, self._within_groups(position(uniform, self.n)), self.n)


class Share(NamedTuple):
    """A summary's number p, which lies between 0 and `below`."""

    meaning: str
    below: float
    may_be_zero: bool = False


@dataclass(frozen=True)
class Definition:
    formula: Callable[..., Node]
    """From `Over`, the columns and any share."""
    columns: tuple[str, ...] = ("x",)
    share: Share | None = None
    by_order: bool = False
    """It depends on the values' order, so it moves in jumps."""
    per_row: bool = False
    grows_with_n: bool = False
    draws: bool = False
    """It takes a uniform draw for each row, after its columns."""
    has_divisor: bool = False
    """It divides by one less than the count."""

    @property
    def counts_rows(self) -> bool:
        return self.by_order or self.has_divisor


SUMMARIES = {
    "mean": Definition(Over.mean),
    "sum": Definition(Over.sum, grows_with_n=True),
    "count": Definition(Over.count, columns=(), grows_with_n=True),
    "var": Definition(Over.var, has_divisor=True),
    "sd": Definition(Over.sd, has_divisor=True),
    "cov": Definition(Over.cov, columns=("x", "y"), has_divisor=True),
    "cor": Definition(Over.cor, columns=("x", "y")),
    "median": Definition(lambda over, x: over.quantile(x, 0.5), by_order=True),
    "quantile": Definition(Over.quantile, share=Share("the probability of a quantile", 1), by_order=True),
    "trimmed_mean": Definition(
        Over.trimmed_mean, share=Share("the share cut from each end", 0.5, may_be_zero=True), by_order=True
    ),
    "rank": Definition(Over.rank, by_order=True, per_row=True, grows_with_n=True),
    "shuffle": Definition(Over.shuffle, by_order=True, per_row=True, draws=True),
}


class Summary(NamedTuple):
    """The `value` of a summary's node."""

    name: str
    per_row: bool
    shares: tuple[float, ...] = ()

    @property
    def definition(self) -> Definition:
        return SUMMARIES[self.name]

    def expand(self, args: Sequence[Node], n: int, fractional: bool = False) -> Node:
        frequency, subset, by, *columns = args
        over = Over(n, frequency, subset, by, fractional and self.definition.counts_rows and frequency is not ONE)
        return self.definition.formula(over, *columns, *self.shares)


class Arguments(NamedTuple):
    """Of a summary's node."""

    frequency: Node
    subset: Node
    by: Node
    columns: tuple[Node, ...]

    @staticmethod
    def of(node: Node) -> "Arguments":
        frequency, subset, by, *columns = node.args
        return Arguments(frequency, subset, by, tuple(columns))

    def summarised(self, name: str, *shares: float) -> Node:
        per_row = self.by.per_row or SUMMARIES[name].per_row
        return Node("summary", (self.frequency, self.subset, self.by, *self.columns), Summary(name, per_row, shares))


def summary(name: str, frequency: Node, subset: Node, columns: Sequence[Node], *shares: float) -> Node:
    """Of all the subset's rows together."""
    return Arguments(frequency, subset, ZERO, tuple(columns)).summarised(name, *shares)


def read_summary(
    name: str, call: Syntax, scope: Scope, frequency: Node, subset: Node, uniform: Callable[[], Node]
) -> Node:
    """The call's own `subset=` narrows `subset`. `uniform` makes a new draw."""
    definition = SUMMARIES[name]
    names = [*definition.columns, *(["p"] if definition.share else [])]
    if name == "count" and any(arg.kind != "keyword" for arg in call.args):
        raise InputError(f"'{shorten(call.source)}' takes no column: write count(subset=...), or sum(...)")
    given = arguments(call, names, len(names), ["subset", "by"])
    columns = [scope.resolve(given[column]) for column in definition.columns]
    if "subset" in given:
        subset = narrowed(subset, scope.resolve(given["subset"]))
    by = scope.column(given["by"], factor=True) if "by" in given else ZERO
    subset = where_lags_are(subset, by, *columns)
    shares = [_share(definition.share, scope.number(given["p"]))] if definition.share else []
    if definition.draws:  # the permutation is made once, and a resampled row keeps what it was given
        frequency, columns = ONE, [*columns, uniform()]
    return Arguments(frequency, subset, by if by.per_row else ZERO, tuple(columns)).summarised(name, *shares)


def _share(share: Share, p: float) -> float:
    if not (0 < p < share.below or (p == 0 and share.may_be_zero)):
        raise InputError(f"{share.meaning} must be between 0 and {share.below:g}, not {p:g}")
    return p


def settled_in_data(node: Node, n: int) -> Node:
    """A summary of `data`, written out at once if it is fixed or is made of means."""
    by_means = not (node.value.per_row or node.value.definition.by_order)
    if by_means or not node.random:
        return node.value.expand(node.args, n)
    return node
