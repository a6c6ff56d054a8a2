"""Reads a method's `lower` and `upper`."""

import math
from collections.abc import Mapping, Sequence

from coverlab.data.summaries import SUMMARIES, read_summary
from coverlab.errors import InputError, shorten
from coverlab.experiment.analyst import AnalystScope
from coverlab.experiment.document import Field
from coverlab.experiment.estimators import by_target, number
from coverlab.expressions.graph import ONE, Node, constant, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.resolve import Scope, arguments
from coverlab.expressions.syntax import Syntax
from coverlab.inference.written_limits import DRAWS, ESTIMATE, HAS_DRAW, SE, Limits, quantile_of_draws

_NO_LIMIT = {"lower": -math.inf, "upper": math.inf}


def read_limits(
    side: str, options: Mapping[str, Field], labels: Sequence[str], levels: Sequence[float], scope: AnalystScope
) -> Limits:
    """One that is not given is infinite."""
    entries = by_target(options[side], labels) if side in options else {}
    return tuple(
        tuple(
            number(entries[label], _LimitScope(scope, level)) if label in entries else constant(_NO_LIMIT[side])
            for level in levels
        )
        for label in labels
    )


class _LimitScope(Scope):
    """It keeps what mentions the draws, and hands the rest to the method's scope."""

    def __init__(self, method: AnalystScope, level: float) -> None:
        self._method = method.with_names({"estimate": ESTIMATE, "se": SE, "level": constant(level)})
        super().__init__({"draws": DRAWS}, self._method)

    def resolve(self, tree: Syntax) -> Node:
        tree = self.expand(tree)
        return super().resolve(tree) if "draws" in tree.names() else self._method.resolve(tree)

    def call(self, name: str, tree: Syntax) -> Node:
        if name not in SUMMARIES:
            return super().call(name, tree)
        if name in ("quantile", "median"):
            return self._quantile(name, tree)
        if SUMMARIES[name].per_row:
            raise InputError(f"{name}() is not for the draws")
        node = read_summary(name, tree, self, ONE, HAS_DRAW, lambda: ONE)
        parts = walk(node.args, lambda part: not part.per_row)
        columns = {part for part in parts if part.per_row and part.op not in OPERATIONS}
        if node.per_row or not columns <= {DRAWS, HAS_DRAW}:
            raise InputError(f"'{shorten(tree.source)}' mixes the draws with the data's rows")
        return node

    def _quantile(self, name: str, tree: Syntax) -> Node:
        given = arguments(tree, ["x", "p"] if name == "quantile" else ["x"], 2 if name == "quantile" else 1)
        p = self.resolve(given["p"]) if "p" in given else constant(0.5)
        if self.resolve(given["x"]) is not DRAWS or p.per_row:
            raise InputError(f"'{shorten(tree.source)}' must be of the draws themselves, at one probability")
        if p.op == "constant" and not 0 <= p.value <= 1:
            raise InputError(f"the probability in '{shorten(tree.source)}' must be from 0 to 1, not {p.value:g}")
        return quantile_of_draws(p)
