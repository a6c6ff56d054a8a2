"""Reads one scenario of `study: divergence`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from coverlab import limits
from coverlab.data.process import Process
from coverlab.data.scope import DataScope
from coverlab.errors import at
from coverlab.experiment.analyst import AnalystScope
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.estimators import Aims, EstimatorReader
from coverlab.experiment.grid import GridScope, Scenario
from coverlab.experiment.method_lists import read_reference
from coverlab.experiment.methods import MethodReader
from coverlab.experiment.models import ModelReader
from coverlab.experiment.process import stream_identity
from coverlab.expressions.graph import constant, variable
from coverlab.expressions.resolve import Scope
from coverlab.inference.base import Method, Setting
from coverlab.information import notation
from coverlab.information.laws import Law, univariate
from coverlab.information.study_tables import METHODS, TARGETS, Approximation

KEYS = ("p", "q", "methods", "targets", "level", "compare_to")
VARIABLES = {name: variable(("drawn", name), per_row=True) for name in ("y", "logp", "logq")}
"""The draws from p, and the two log densities at them."""


@dataclass(frozen=True)
class DivergenceSpec:
    process: Process
    """Its `VARIABLES` are inputs, which the plan supplies."""
    p: Law
    q: Law
    targets: tuple[str, ...]
    """Keys of `TARGETS`."""
    methods: tuple[str, ...]
    """The labels: keys of `METHODS`, or of `own`."""
    own: Mapping[str, Method]
    """The user's estimators, as in a coverage study."""
    levels: tuple[float, ...]
    reference: str
    """The method that the others are compared with, if any."""
    scenario: str
    """Its grid values, by which a figure finds its p and q."""
    places: Mapping[str, str]
    """Where q and each method are written, for messages."""


def read(experiment: Experiment, scenario: Scenario) -> DivergenceSpec:
    keys, n = experiment.keys, experiment.rows(scenario)
    p, q = _law(experiment.need("p"), scenario, n), _law(experiment.need("q"), scenario, n)
    if p.discrete != q.discrete:
        problem = "one of p and q is discrete and the other is not, so KL is infinite and there is nothing to estimate"
        raise keys["q"].error(problem)
    targets: tuple[str, ...] = ("kl",)
    if "targets" in keys:
        targets = tuple(dict.fromkeys(item.word(TARGETS, "target") for item in keys["targets"].items()))
    process = Process(n, VARIABLES, key=stream_identity(experiment, scenario, n))
    reader = _method_reader(experiment, scenario, process, targets)
    methods, own = _methods(keys.get("methods") or Field("monte_carlo", ""), reader, targets)
    if n < 2 and len(own) < len(methods):
        raise (keys.get("n") or scenario.entries["n"]).error("a standard error needs n to be at least 2")
    return DivergenceSpec(
        process=process,
        p=p,
        q=q,
        targets=targets,
        methods=tuple(methods),
        own=own,
        levels=experiment.levels(),
        reference=read_reference(keys.get("compare_to"), list(methods)),
        scenario="; ".join(f"{name} = {value}" for name, value in scenario.grid_values.items()),
        places={"q": keys["q"].place, **{label: item.place for label, item in methods.items()}},
    )


def _law(given: Field, scenario: Scenario, n: int) -> Law:
    scope = Scope({"n": constant(n)}, GridScope(scenario))
    with at(given.place):
        return univariate(notation.from_syntax(given.syntax(), scope, name=given.key))


def _methods(given: Field, reader: MethodReader, targets: Sequence[str]) -> tuple[dict[str, Field], dict[str, Method]]:
    """Where each method is written, by label; and the user's own among them."""
    items, own = dict[str, Field](), dict[str, Method]()
    for item in given.items():
        if isinstance(item.value, dict) or callable(item.value):
            _check_own(item)
            labels = list(methods := reader.methods(item))
            own |= methods
        else:
            labels = [name := item.word(METHODS, "method")]
            if isinstance(method := METHODS[name], Approximation) and list(targets) != [method.target]:
                raise item.error(f"'{name}' approximates {method.target} alone")
        for label in labels:
            if label in items:
                raise item.error(f"'{label}' is given twice")
            items[label] = item
    if len(items) * len(targets) * len(reader.setting.levels) > limits.RECORDS_A_REPLICATE:
        raise given.error(f"methods times targets times levels may be at most {limits.RECORDS_A_REPLICATE:,}")
    return items, own


def _check_own(item: Field) -> None:
    if callable(item.value):
        return
    options = {key.lower(): field for key, field in item.value.items()}
    if not options.keys() & {"estimate", "python"}:
        raise item.error(f"a method here is one of {', '.join(METHODS)}, or has an 'estimate' or a 'python' function")
    if "model" in options:
        raise options["model"].error("a divergence study fits no 'model'; write the estimate in y, logp and logq")


def _method_reader(
    experiment: Experiment, scenario: Scenario, process: Process, targets: Sequence[str]
) -> MethodReader:
    data = DataScope(Scope({"n": constant(process.n)}, GridScope(scenario)), process.n, experiment.seed, None)
    data.variables.update(process.variables)
    models = ModelReader(process, Scope(outer=data), scenario)
    aims = Aims([Field(target, experiment.root.place, "targets") for target in targets])
    estimators = EstimatorReader({}, AnalystScope(data, process, experiment.seed), models, aims)
    return MethodReader(Setting(None, process, experiment.levels()), models, estimators, experiment=experiment)
