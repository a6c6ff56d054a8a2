"""Which row of a summary a search by simulation is about, and the least plan that gives it."""

import math
from dataclasses import replace
from typing import Any

from coverlab import studies
from coverlab.digests import digest
from coverlab.errors import unknown as not_among
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.estimators import squeezed
from coverlab.experiment.grid import Scenario
from coverlab.experiment.method_lists import read_reference
from coverlab.experiment.solving import Unknown
from coverlab.measures import MEASURES
from coverlab.measures.definition import Group, Measure
from coverlab.measures.failures import failed
from coverlab.measures.of_design import POPULATION, solution
from coverlab.studies.intervals import BAND, JOINT
from coverlab.studies.plan import Cell, Frozen, Plan, Row
from coverlab.truth.estimand import InSample, NewObservation, NoTruth, Supplied

_OF_ESTIMATES = Group.ESTIMATES | Group.SPREAD | Group.ERRORS
"""These are the same at every level."""
_OF_RISK = Group.RISK | Group.CLOSEST | Group.CANDIDATES | Group.HALVES


def method_of(unknown: Unknown, labels: list[str]) -> str:
    return (
        read_reference(unknown.keys["method"], labels) if "method" in unknown.keys else _only(unknown, "method", labels)
    )


def cell_of(unknown: Unknown, plan: Plan) -> Cell:
    measure, keys, label = MEASURES[unknown.measure], unknown.keys, method_of(unknown, list(plan.methods))
    cells = plan.cells_of(label)
    if measure not in (own := (failed, *plan.only([label]).measures())):
        choices = ", ".join(sorted({one.name for one in own}))
        raise unknown.so_that.error(f"the method '{label}' has no measure '{measure.name}' here. It has {choices}")
    targets = plan.targets_of(label, measure) or [cell.target for cell in cells if cell.target != JOINT]
    if measure.groups & (Group.BAND | Group.REGION):
        targets = [BAND if measure.groups & Group.BAND else JOINT]
    levels = list(dict.fromkeys(cell.level for cell in cells))
    if "target" in keys:
        spellings = {squeezed(target): target for target in targets}
        if (target := spellings.get(squeezed(keys["target"].text()))) is None:
            raise not_among("target", keys["target"].text(), targets, keys["target"].place)
    else:
        target = _only(unknown, "target", list(dict.fromkeys(targets)))
    if "level" in keys:
        if (level := keys["level"].number(0, 1)) not in levels:
            raise keys["level"].error(f"{level:g} is not a level of the experiment")
    elif measure.groups & _OF_ESTIMATES or math.isnan(levels[0]):
        level = levels[0]
    else:
        level = float(_only(unknown, "level", list(map(str, levels))))
    return Cell(label, target, level)


def _only(unknown: Unknown, key: str, choices: list[str]) -> str:
    if len(choices) > 1:
        listed = ", ".join([*choices[:8], "..."] if len(choices) > 8 else choices)
        raise unknown.so_that.error(f"'{unknown.name}' needs '{key}', since there are several: {listed}")
    return choices[0]


def basis(unknown: Unknown, plan: Plan) -> str:
    """A digest of what a solution is the solution for, beyond the design."""
    if not unknown.measure:
        return ""
    cell, groups = cell_of(unknown, plan), MEASURES[unknown.measure].groups
    labels = [cell.method, *plan.references] if groups & Group.PAIRED else [cell.method]
    level = None if groups & _OF_ESTIMATES else cell.level
    return digest([plan.methods[label].identity for label in labels], cell.target, level)


def solution_rows(experiment: Experiment, scenario: Scenario, plan: Plan) -> list[Row]:
    rows = []
    for unknown in experiment.unknowns:
        method, _, level = cell_of(unknown, plan) if unknown.measure else plan.cells[0]._replace(method=POPULATION)
        rows.append(Row(method, unknown.name, level, solution.name, *scenario.solutions[unknown.name]))
    return rows


def measure_of_precision(experiment: Experiment, unknown: Unknown) -> Measure[Any]:
    """The one whose error says how many replicates a full run has. Any share's is taken for any other's."""
    named = MEASURES.get(experiment.replicates.measure)
    return MEASURES[unknown.measure] if named is None or (named.counts_events and unknown.is_a_share) else named


def trial_plan(experiment: Experiment, scenario: Scenario, unknown: Unknown) -> Plan:
    """With the searched method alone, and no truth, theory or risk that the search has no use for."""
    spec, measures = studies.spec(experiment, scenario), [MEASURES[unknown.measure]]
    measures.append(measure_of_precision(experiment, unknown))
    groups = measures[0].groups | measures[1].groups
    if experiment.study == "selection":
        has_risk = spec.risk and bool(groups & _OF_RISK)
        plan = studies.plan_of(experiment, replace(spec, risk=has_risk), Frozen())
        return plan.only([method_of(unknown, list(plan.methods))])
    label, reference = method_of(unknown, list(spec.methods)), spec.reference if groups & Group.PAIRED else ""
    if experiment.study == "divergence":
        methods = tuple(name for name in spec.methods if name in (label, reference))
        own = {name: method for name, method in spec.own.items() if name in methods}
        return studies.plan_of(experiment, replace(spec, methods=methods, own=own, reference=reference), Frozen())
    needs_truth = any(measure.needs_truth for measure in measures)
    named: Field | None = None if groups & (Group.BAND | Group.REGION) else unknown.keys.get("target")
    estimands = [
        estimand
        if isinstance(estimand.source, Supplied | InSample | NewObservation)
        or (needs_truth and (named is None or squeezed(named.text()) == squeezed(estimand.label)))
        else replace(estimand, source=NoTruth())
        for estimand in spec.estimands
    ]
    narrowed = replace(
        spec,
        methods={name: method for name, method in spec.methods.items() if name in (label, reference)},
        estimands=tuple(estimands),
        reference=reference,
        joint=spec.joint and bool(groups & Group.REGION),
    )
    return studies.plan_of(experiment, narrowed, Frozen(records_only=True))
