"""The table of measures. Studies, tables, figures and the report learn all that they know of a measure from it.

To add one, write its formula under `@measure` in the file for its kind. Showing stored results needs this package, so
it imports neither the kernels nor the rest of coverlab.
"""

from functools import cache
from typing import Any

from coverlab.measures import (
    asymptotic,
    failures,
    of_design,
    of_estimates,
    of_intervals,
    of_power,
    of_selection,
    of_tails,
)
from coverlab.measures.definition import Group, Measure

MEASURES: dict[str, Measure[Any]] = {
    entry.name: entry
    for module in (of_estimates, of_intervals, of_power, of_tails, of_selection, asymptotic, failures, of_design)
    for entry in vars(module).values()
    if isinstance(entry, Measure)
}


@cache
def in_groups(groups: Group) -> tuple[Measure[Any], ...]:
    """The measures in any of these, in the order of a summary's rows."""
    return tuple(entry for entry in MEASURES.values() if entry.groups & groups)


def stored_measure(name: str) -> Measure[Any]:
    """The record for a name in stored results. One that the table lacks is printed plainly, and has no formula."""
    return MEASURES.get(name) or Measure(name, None, Group(0), "")
