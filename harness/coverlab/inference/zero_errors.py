"""Errors that are truly 0, because a discrete response happens to be the same in all the rows that bear on a target.

Rounding leaves such an error a little above 0, where it is set aside as no estimate. But it is the method's answer,
and to drop the replicate would flatter the method. A row of leverage 1 is different: it can never have a residual.
"""

from dataclasses import replace

from coverlab.data.evaluation import fits_behind
from coverlab.estimators.derived import Derived
from coverlab.estimators.estimates import Bread, Estimates
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.model import Model
from coverlab.expressions.graph import Node, walk
from coverlab_kernels.runtime.control import play_if
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import intervals

_KEEP_A_DENSITY = ("add", "subtract", "negative", "exp", "log", "sqrt", "abs")


def _has_a_density(response: Node) -> bool:
    """Where that is plain to see."""
    continuous: set[Node] = set()
    for node in walk([response]):
        inherits = [arg in continuous for arg in node.args]
        if node.op == "draw":
            has_one = not node.value.distribution.discrete
        elif node.op in ("multiply", "divide"):
            has_one = any(inherits) and all(arg in continuous or not arg.random for arg in node.args)
        else:
            has_one = node.op in _KEEP_A_DENSITY and any(inherits)
        if has_one:
            continuous.add(node)
    return response in continuous


def _may_have_no_error(estimator: Estimator | None) -> bool:
    if isinstance(estimator, Derived):
        return Gives.INFLUENCES in estimator.gives and not fits_behind(estimator.targets)
    if not isinstance(estimator, Model) or Gives.LEVERAGES not in estimator.gives:
        return False
    # Binary rows that agree are separated.
    return not (estimator.family.is_binary or _has_a_density(estimator.response))


def restore_zero_errors(estimator: Estimator | None, estimates: Estimates, cells: Tile) -> None:
    """In cells [FIELDS, target, level] of a method whose error comes from the residuals of the rows themselves."""
    if not _may_have_no_error(estimator):
        return
    if estimates.tape.eager:  # on a table nothing is scored, and the status is a useful warning
        return
    # Few replicates need this, so their fit is repeated on a tape that is played just for them.
    body, is_needed = estimates.tape.body(), estimates.tape.values(1)
    again = estimates.on(replace(estimates.frame, tape=body))
    body.call(
        intervals.restore_zeros,
        squared_influences=again.squared_influences(Bread.EXPECTED, again.rows.frequencies),
        noise=again.rounding().noise,
        leverage_status=again.leverages.status if isinstance(estimator, Model) else body.values(1),
        estimate_status=estimates.status,
        cells=cells,
    )
    estimates.tape.call(intervals.lacks_an_error, estimates.status, cells, is_needed)
    estimates.tape.call(play_if, is_needed, 1.0, body)
