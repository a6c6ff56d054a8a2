"""How one cell's records in a coverage study depend on the study's other targets.

Most do not, and so adding or removing a target leaves them as they are. These are the exceptions.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from coverlab.digests import digest
from coverlab.estimators.model import Model
from coverlab.inference.identity import has_shortcut
from coverlab.studies.intervals import JOINT

if TYPE_CHECKING:
    from coverlab.studies.coverage import CoveragePlan


def order_of(labels: Sequence[str], earlier: Sequence[str]) -> list[str]:
    """The targets for which the user's methods returned their values. Removing some does not move the others'."""
    return list(earlier if [label for label in earlier if label in labels] == list(labels) else labels)


def circumstances(plan: "CoveragePlan", label: str) -> list[object]:
    method, model = plan.methods[label], plan.estimand
    shared: list[object] = []
    if plan.outcome is not None:  # the new observations are drawn together
        shared.append(digest([aim.label for aim in plan.aims]))
    if isinstance(model, Model) and model.family.least_squares and has_shortcut(method):
        shared.append(model.targets.linear)
    # The user's function may return its values by position.
    positions = {target: k for k, target in enumerate(plan.frozen["order"])} if method.user else {}
    found: list[object] = []
    for aim in plan.aims_of(label):
        if aim.label == JOINT and plan.whole:
            own: object = plan.whole[1].tolist()  # its record is a statistic at the truth
        elif method.only:
            own = aim.hypothesis  # a test may resample under it
        else:
            own = positions.get(aim.label)
        found += [[shared, own] for _ in plan.levels]
    return found
