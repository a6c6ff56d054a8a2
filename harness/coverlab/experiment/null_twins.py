"""Reads `null_when`: which scenarios the null holds in, and which of them each other scenario is to be set beside."""

from collections.abc import Mapping, Sequence

from coverlab.experiment.document import Field
from coverlab.experiment.grid import NAME_COLUMN, Scenario, holds
from coverlab.experiment.solving import Unknown


def null_names(given: Field) -> list[str]:
    """The grid names that say where the null holds. There are none if it always does."""
    if isinstance(given.value, str):
        given.word(["always"], "value of null_when")
        return []
    if not given.mapping():
        raise given.error("'null_when' is empty")
    return list(given.mapping())


def null_twins(keys: Mapping[str, Field], scenarios: Sequence[Scenario], unknowns: Sequence[Unknown]) -> dict[int, int]:
    """For each scenario in which the null does not hold, the one that differs only in that it does; by position."""
    if "null_when" not in keys or not null_names(keys["null_when"]):
        return {}
    given = keys["null_when"]
    names = given.mapping(scenarios[0].grid_values)
    if searched := next((one.name for one in unknowns if one.measure), ""):
        raise given.error(f"'{searched}' is solved for each scenario apart, so none has a null twin")
    # Where the null is a named scenario, all that those set may differ.
    of_the_grid = keys["grid"].mapping() if "grid" in keys else {}
    rest = [name for name in (of_the_grid if NAME_COLUMN in names else scenarios[0].entries) if name not in names]

    def others(scenario: Scenario) -> str:
        return Scenario({name: scenario.entries[name] for name in rest}).identity

    nulls: dict[str, list[int]] = {}
    is_null = [holds(given, scenario) for scenario in scenarios]
    for position, scenario in enumerate(scenarios):
        if is_null[position]:
            nulls.setdefault(others(scenario), []).append(position)
    twins = {}
    for position, scenario in enumerate(scenarios):
        if not is_null[position]:
            if len(found := nulls.get(others(scenario), [])) != 1:
                raise given.error(
                    f"the scenario {scenario.describe()} needs one null twin, which differs from it only in "
                    f"{' and '.join(names)}, and it has {len(found) or 'none'}"
                )
            twins[position] = found[0]
    return twins
