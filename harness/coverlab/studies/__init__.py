"""The kinds of study. Each turns a scenario into a plan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from coverlab.errors import InputError, unknown
from coverlab.experiment import coverage as coverage_file
from coverlab.experiment import description
from coverlab.experiment.description import Experiment, Source, Stored
from coverlab.experiment.grid import Scenario
from coverlab.studies import divergence, selection
from coverlab.studies.coverage import CoveragePlan
from coverlab.studies.plan import Plan


@dataclass(frozen=True)
class _Study:
    keys: Sequence[str]
    plan: Callable[[Experiment, Scenario, Any], Plan]
    """From what an earlier run froze, if anything."""


def _coverage(experiment: Experiment, scenario: Scenario, frozen: Any) -> Plan:
    return CoveragePlan(coverage_file.read(experiment, scenario), experiment.shared, frozen)


_STUDIES = {
    "coverage": _Study(coverage_file.KEYS, _coverage),
    "selection": _Study(selection.KEYS, selection.SelectionPlan),
    "divergence": _Study(divergence.KEYS, divergence.DivergencePlan),
}


def read(source: Source | Stored, replicates: float | None = None) -> Experiment:
    return description.read(source, list(_STUDIES), lambda study: _STUDIES[study].keys, replicates)


def plans(experiment: Experiment, frozen: Mapping[str, Any] | None = None) -> list[Plan]:
    """One for each scenario, all checked. `frozen` is what an earlier run computed, by the scenario's identity."""
    found = [plan(experiment, scenario, (frozen or {}).get(scenario.identity)) for scenario in experiment.scenarios]
    if (measure := experiment.replicates.measure) and not all(measure in one.measures() for one in found):
        raise unknown(
            "measure", measure, sorted(set(found[0].measures()) - {measure}), experiment.keys["replicates"].place
        )
    return found


def plan(experiment: Experiment, scenario: Scenario, frozen: Any) -> Plan:
    try:
        return _STUDIES[experiment.study].plan(experiment, scenario, frozen)
    except InputError as error:
        where = f" (in the scenario {scenario.describe()})" if len(experiment.scenarios) > 1 else ""
        raise InputError(error.message + where, error.place or experiment.root.place) from None
