"""The kinds of study. Each turns a scenario into a plan."""

import importlib
from collections.abc import Mapping
from typing import Any

from coverlab.errors import InputError, unknown
from coverlab.experiment import description
from coverlab.experiment.description import Experiment, Source, Stored
from coverlab.experiment.grid import Scenario
from coverlab.studies.plan import Plan

# The module of each kind has its `KEYS` and its plan, and is imported only when it is needed.
_PLANS = {"coverage": "CoveragePlan", "selection": "SelectionPlan", "divergence": "DivergencePlan"}


def _module(study: str) -> Any:
    return importlib.import_module(f"coverlab.studies.{study}")


def read(source: Source | Stored, replicates: float | None = None) -> Experiment:
    return description.read(source, list(_PLANS), lambda study: _module(study).KEYS, replicates)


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
        return getattr(_module(experiment.study), _PLANS[experiment.study])(experiment, scenario, frozen)
    except InputError as error:
        where = f" (in the scenario {scenario.describe()})" if len(experiment.scenarios) > 1 else ""
        raise InputError(error.message + where, error.place or experiment.root.place) from None
