"""Reads one scenario of `study: divergence`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from coverlab.data.process import Process
from coverlab.errors import at
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.grid import GridScope, Scenario
from coverlab.experiment.method_lists import read_reference
from coverlab.experiment.process import stream_identity
from coverlab.expressions.graph import constant
from coverlab.expressions.resolve import Scope
from coverlab.information import notation
from coverlab.information.laws import Law, univariate
from coverlab.information.study_tables import METHODS, TARGETS, Approximation

KEYS = ("p", "q", "methods", "targets", "level", "compare_to")


@dataclass(frozen=True)
class DivergenceSpec:
    process: Process
    """It has no variables: the draws are p's."""
    p: Law
    q: Law
    targets: tuple[str, ...]
    """Keys of `TARGETS`."""
    methods: tuple[str, ...]
    """Keys of `METHODS`."""
    levels: tuple[float, ...]
    reference: str
    """The method that the others are compared with, if any."""
    scenario: str
    """Its grid values, by which a figure finds its p and q."""
    places: Mapping[str, str]
    """Where q and each method are written, for messages."""


def read(experiment: Experiment, scenario: Scenario) -> DivergenceSpec:
    keys, n = experiment.keys, experiment.rows(scenario)
    if n < 2:
        raise (keys.get("n") or scenario.entries["n"]).error("a standard error needs n to be at least 2")
    p, q = _law(experiment.need("p"), scenario, n), _law(experiment.need("q"), scenario, n)
    if p.discrete != q.discrete:
        problem = "one of p and q is discrete and the other is not, so KL is infinite and there is nothing to estimate"
        raise keys["q"].error(problem)
    targets: tuple[str, ...] = ("kl",)
    if "targets" in keys:
        targets = tuple(dict.fromkeys(item.word(TARGETS, "target") for item in keys["targets"].items()))
    methods = _methods(keys.get("methods") or Field("monte_carlo", ""), targets)
    return DivergenceSpec(
        process=Process(n, {}, key=stream_identity(experiment, scenario, n)),
        p=p,
        q=q,
        targets=targets,
        methods=tuple(methods),
        levels=experiment.levels(),
        reference=read_reference(keys.get("compare_to"), list(methods)),
        scenario="; ".join(f"{name} = {value}" for name, value in scenario.values.items()),
        places={"q": keys["q"].place, **methods},
    )


def _law(given: Field, scenario: Scenario, n: int) -> Law:
    scope = Scope({"n": constant(n)}, GridScope(scenario))
    with at(given.place):
        return univariate(notation.from_syntax(given.syntax(), scope, name=given.key))


def _methods(given: Field, targets: Sequence[str]) -> dict[str, str]:
    """Each one's name, and where it is written."""
    places = {}
    for item in given.items():
        name = item.word(METHODS, "method")
        if name in places:
            raise item.error(f"'{name}' is given twice")
        if isinstance(method := METHODS[name], Approximation) and list(targets) != [method.target]:
            raise item.error(f"'{name}' approximates {method.target} alone")
        places[name] = item.place
    return places
