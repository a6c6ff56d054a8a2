"""The kinds of study. Each reads a scenario into a spec, and makes a plan of that."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

from coverlab.errors import InputError, unknown
from coverlab.experiment import description
from coverlab.experiment.description import Experiment, Source, Stored
from coverlab.experiment.designs import designs, populations
from coverlab.experiment.grid import Scenario
from coverlab.experiment.process import stream_identity
from coverlab.measures import MEASURES
from coverlab.measures.failures import failed
from coverlab.studies.plan import Frozen, Memory, Plan, apart
from coverlab_kernels.runtime.processor import PROCESSOR
from coverlab_kernels.runtime.signature import Kernel
from coverlab_kernels.runtime.tape import WIDTH

Spec = TypeVar("Spec")


class _Study(NamedTuple, Generic[Spec]):
    keys: Sequence[str]
    read: Callable[[Experiment, Scenario], Spec]
    plan: Callable[[Spec, Memory, Frozen], Plan]
    summing_kernels: Sequence[Kernel] = ()


# A study's modules are imported when it is first used, so that no other kind of study waits for them.
@cache
def _coverage() -> _Study:
    from coverlab.experiment import coverage
    from coverlab.studies.coverage import CoveragePlan
    from coverlab.studies.running_sums import USUAL_KERNELS

    return _Study(coverage.KEYS, coverage.read, CoveragePlan, USUAL_KERNELS)


@cache
def _selection() -> _Study:
    from coverlab.experiment import selection
    from coverlab.studies.selection import SelectionPlan

    return _Study(selection.KEYS, selection.read, SelectionPlan)


@cache
def _divergence() -> _Study:
    from coverlab.experiment import divergence
    from coverlab.studies.divergence import DivergencePlan

    return _Study(divergence.KEYS, divergence.read, DivergencePlan)


_STUDIES = {"coverage": _coverage, "selection": _selection, "divergence": _divergence}


def read(source: Source | Stored, replicates: float | None = None) -> Experiment:
    return description.read(source, list(_STUDIES), lambda study: _STUDIES[study]().keys, replicates)


def keys_by_kind() -> dict[str, Sequence[str]]:
    """Each kind of study's own keys."""
    return {kind: study().keys for kind, study in _STUDIES.items()}


def foresee(experiment: Experiment) -> None:
    """The truths' kernels are compiled one by one, which leaves a core free for those that a run needs last."""
    PROCESSOR.foresee(_STUDIES[experiment.study]().summing_kernels, WIDTH)


class Unplanned(NamedTuple):
    scenario: Scenario
    frozen: Frozen
    design: Hashable
    population: Hashable


def plans(experiment: Experiment, frozen: Mapping[str, Frozen] | None = None) -> list[Plan]:
    """One for each scenario, all checked. `frozen` is what an earlier run computed, by the scenario's identity."""
    made = planned(experiment, unplanned(experiment, frozen or {}))
    check_labels(experiment, made)
    return made


def unplanned(experiment: Experiment, frozen: Mapping[str, Frozen]) -> list[Unplanned]:
    earlier = [frozen.get(scenario.identity, Frozen()) for scenario in experiment.scenarios]
    return list(map(Unplanned, experiment.scenarios, earlier, designs(experiment), populations(experiment)))


def planned(experiment: Experiment, scenarios: Sequence[Unplanned]) -> list[Plan]:
    """A truth is found for the first scenario that needs it, and shared only within its population.

    So each population has the same plans, whichever others are planned in the same process.
    """
    made: list[Plan] = []
    originals: dict[Hashable, Plan] = {}
    for scenario, earlier, design, population in scenarios:
        original = originals.get(key := (design, repr(earlier)))
        if original and original.can_be_repeated and not experiment.has_code:
            made.append(original.repeated(stream_identity(experiment, scenario, original.process.n)))
            continue
        memory = apart(experiment.shared, population)
        with in_scenario(experiment, scenario):
            originals[key] = _STUDIES[experiment.study]().plan(spec(experiment, scenario), memory, earlier)
        made.append(originals[key])
    if wanted := experiment.replicates.measure:
        for one in originals.values():
            if wanted not in (names := {measure.name for measure in (failed, *one.measures())}):
                raise unknown("measure", wanted, sorted(names), experiment.keys["replicates"].place)
    return made


def check_labels(experiment: Experiment, made: Sequence[Plan]) -> None:
    """A misspelt name would be printed as it is, with nothing to say why."""
    if not (labels := experiment.labels()):
        return
    names = ["method", "target", "level", "measure", "scenario_name"]
    names += [name for one in made for name in (*one.methods, *one.target_names)]
    for values in (scenario.values for scenario in experiment.scenarios):
        names += [*values, *(value for value in values.values() if isinstance(value, str))]
    for name in labels:
        if name not in names and name not in MEASURES:
            raise unknown("name to label", name, [*names, *MEASURES], experiment.keys["labels"].mapping()[name].place)


def spec(experiment: Experiment, scenario: Scenario) -> Any:
    return _STUDIES[experiment.study]().read(experiment, scenario)


def plan_of(experiment: Experiment, spec: Any, frozen: Frozen) -> Plan:
    return _STUDIES[experiment.study]().plan(spec, experiment.shared, frozen)


def plan(experiment: Experiment, scenario: Scenario, frozen: Frozen) -> Plan:
    with in_scenario(experiment, scenario):
        return plan_of(experiment, spec(experiment, scenario), frozen)


@contextmanager
def in_scenario(experiment: Experiment, scenario: Scenario) -> Iterator[None]:
    """Say which scenario an error is about."""
    try:
        yield
    except InputError as error:
        where = f" (in the scenario {scenario.describe()})" if len(experiment.scenarios) > 1 else ""
        raise InputError(error.message + where, error.place or experiment.root.place) from None
