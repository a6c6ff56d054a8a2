"""Gives each scenario its solved entries, from top to bottom."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from coverlab import studies
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.grid import Scenario, Solution
from coverlab.experiment.process import words_in
from coverlab.experiment.solving import Between, Unknown
from coverlab.solving import aims, on_population
from coverlab.solving.brackets import nearest
from coverlab.solving.by_simulation import Outcome, Search
from coverlab.solving.curves import Scales

Solutions = Mapping[str, Mapping[str, Sequence[float]]]
"""The fields of each `Solution`, by the scenario's identity and the name."""
RunTrials = Callable[[Unknown, Sequence[tuple[Scenario, int]]], list[list[Outcome]]]
"""For each scenario, at least so many replicates."""


def restored(experiment: Experiment, scenario: Scenario, solutions: Mapping[str, Sequence[float]]) -> Scenario:
    for unknown in experiment.unknowns:
        value, mcse, used = solutions[unknown.name]
        scenario = scenario.with_solution(unknown.name, Solution(value, mcse, int(used)), unknown.so_that.place)
    return scenario


def is_solved(experiment: Experiment) -> bool:
    return all(len(scenario.solutions) == len(experiment.unknowns) for scenario in experiment.scenarios)


def solved(experiment: Experiment, known: Solutions, run_trials: RunTrials | None = None) -> Experiment:
    """Without `run_trials`, a name that needs simulation, and any after it, gets only a stand-in."""
    if not experiment.unknowns:
        return experiment
    scenarios = []
    for scenario in experiment.scenarios:
        with studies.in_scenario(experiment, scenario):
            if scenario.identity in known:
                scenarios.append(restored(experiment, scenario, known[scenario.identity]))
            else:
                scenarios.append(_solved(experiment, scenario, run_trials))
    return replace(experiment, scenarios=scenarios)


def _solved(experiment: Experiment, scenario: Scenario, run_trials: RunTrials | None) -> Scenario:
    done = scenario.solutions
    entries = {name: field for name, field in scenario.entries.items() if name in done or name not in scenario.solved}
    scenario = replace(scenario, entries=entries, solved=done)
    for position in range(len(done), len(experiment.unknowns)):
        question = _Question(experiment, scenario, position)
        unknown = question.unknown
        if not unknown.measure:
            solution = question.on_the_population()
        elif run_trials:
            solution = question.by_simulation(run_trials)
        else:
            question.check()
            return _with_stand_ins(experiment, scenario, experiment.unknowns[position:])
        scenario = scenario.with_solution(unknown.name, solution, unknown.so_that.place)
    return scenario


def _between(experiment: Experiment, scenario: Scenario, unknown: Unknown) -> Between:
    return unknown.between(scenario, experiment.keys.get("cluster_size"))


def _with_stand_ins(
    experiment: Experiment, scenario: Scenario, unknowns: Sequence[Unknown], other: str = ""
) -> Scenario:
    """Each is near the middle of its range, but the `other` one is a little higher."""
    for unknown in unknowns:
        between = _between(experiment, scenario, unknown)
        (low, high, step), share = between, 0.618 if unknown.name == other else 0.447
        if unknown.name == "n":  # a larger one would only be slow
            high = min(high, max(4 * low, 10_000))
        x = low * (high / low) ** share if low > 0 else low + share * (high - low)
        if step and low <= (round_number := 12 * step * round(x / step / 12)) <= high and high - low > 100 * step:
            x = round_number  # so that it splits into equal groups
        elif step and unknown.name == other:
            x += step
        scenario = scenario.with_stand_in(unknown.name, nearest(x, between), unknown.so_that.place)
    return scenario


class _Question:
    """One name in one scenario, which has the names above it."""

    def __init__(self, experiment: Experiment, scenario: Scenario, position: int) -> None:
        self.experiment, self.scenario = experiment, scenario
        self.unknown, *self.later = experiment.unknowns[position:]
        self.between = _between(experiment, scenario, self.unknown)
        if not self.unknown.measure and "data" not in experiment.keys:
            raise self.unknown.so_that.error("without 'data' there is no population; 'so_that' needs a measure")

    def _at(self, x: float, other: str = "") -> Scenario:
        scenario = self.scenario.with_solution(self.unknown.name, Solution(x), self.unknown.so_that.place)
        return _with_stand_ins(self.experiment, scenario, self.later, other)

    def _out_of_order(self, later: Unknown) -> InputError:
        name, advice = self.unknown.name, "Names are solved from top to bottom, so neither may depend on the other"
        return self.unknown.so_that.error(f"'{name}' depends on '{later.name}', which is solved after it. {advice}")

    def on_the_population(self) -> Solution:
        experiment, unknown = self.experiment, self.unknown
        found = on_population.solve(
            unknown, self.between, lambda x: on_population.sides(experiment, self._at(x), unknown)
        )
        for later in self.later:
            here, there = self._at(found.value), self._at(found.value, later.name)
            if on_population.depends_on(later.name, experiment, here, there, unknown):
                raise self._out_of_order(later)
        return found

    def check(self) -> None:
        """All that can be known to be wrong before a trial."""
        experiment, unknown = self.experiment, self.unknown
        unknown.wanted(self.scenario)
        if unknown.name not in self._names_behind(self._written()) and not self._has_code():
            raise unknown.so_that.error(f"nothing uses '{unknown.name}', so '{unknown.measure}' cannot depend on it")
        scenario = _with_stand_ins(experiment, self.scenario, [unknown, *self.later])
        plan = aims.trial_plan(experiment, scenario, unknown)
        aims.cell_of(unknown, plan)
        methods = Field(str([method.written for method in plan.methods.values()]), "")
        used = self._names_behind([*self._written(but=("methods", "criteria")), methods])
        for later in self.later:
            if later.name in used:
                raise self._out_of_order(later)

    def _written(self, but: Sequence[str] = ()) -> list[Field]:
        """The parts of the experiment that a replicate may depend on, with n itself."""
        idle = ("name", "description", "grid", "scenarios", "exclude", "solve", "common_draws", *but)
        return [Field("n", ""), *(field for key, field in self.experiment.keys.items() if key not in idle)]

    def _has_code(self) -> bool:
        """A Python function may take any entry as an argument."""
        scenario = _with_stand_ins(self.experiment, self.scenario, [self.unknown, *self.later])
        return bool(aims.trial_plan(self.experiment, scenario, self.unknown).user_functions)

    def _names_behind(self, fields: list[Field]) -> set[str]:
        """Those that they mention, directly or through the grid."""
        names = set[str]()
        while new := set(words_in(Field(fields, ""))) - names:
            names |= new
            fields = [self.scenario.entries[name] for name in new & self.scenario.entries.keys()]
        return names

    def by_simulation(self, run_trials: RunTrials) -> Solution:
        experiment, unknown, begun = self.experiment, self.unknown, 0
        self.check()

        def simulate(requests: Sequence[tuple[float, int]]) -> list[list[Outcome]]:
            nonlocal begun
            first, begun = begun, begun + len(requests)
            numbered = [
                (replace(self._at(x), trial=("solve", unknown.name, first + k)), count)
                for k, (x, count) in enumerate(requests)
            ]
            return run_trials(unknown, numbered)

        power = 1.0
        sizes = [field for key, field in experiment.keys.items() if key == "n"]
        if self.between.low > 0 and unknown.name in self._names_behind([Field("n", ""), *sizes]):
            power = 0.5 if unknown.measure == "rejection" else 0.0
        scales, wanted = Scales(unknown.wanted(self.scenario), unknown.is_a_share, power), experiment.replicates
        guess = min(wanted.most, 10_000) if wanted.mcse else wanted.most
        return Search(unknown, self.between, scales, simulate, guess).solution()
