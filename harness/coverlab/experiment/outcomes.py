"""Reads the variable whose outcomes a Dirichlet `prior` is on, and what those are."""

from collections.abc import Collection

import numpy as np

from coverlab import limits
from coverlab.data.evaluation import is_data
from coverlab.data.process import Process
from coverlab.data.summaries import summary
from coverlab.errors import InputError
from coverlab.estimators.estimator import Estimator
from coverlab.experiment.document import Field
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import FREQUENCY, ONE, Node, constant, evaluate, substitute, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.resolve import levels_of
from coverlab.formulas.factors import Factor
from coverlab.inference.dirichlet_posterior import Outcomes
from coverlab.population.marginals import Population


def read_outcomes(estimator: Estimator, process: Process, mentioned: Collection[str], listed: Field | None) -> Outcomes:
    """`mentioned` are the names that the method writes. They decide where one variable is a function of another."""
    columns = substitute(estimator.variables, {process.observed: ONE})
    names = [name for name, node in process.variables.items() if node.per_row and _are_functions_of(node, columns)]
    if not names:
        raise InputError("a 'prior' is on the outcomes of one variable, so the estimate may use no other")
    name = next((name for name in names if name in mentioned), names[-1])
    variable = process.variables[name]
    values = _listed(listed, variable) if listed else _possible(name, variable, process)
    if len(values) < 2:
        raise InputError(f"'{name}' has only one outcome here, so list the possible ones, as in 'outcomes: [0, 1]'")
    return Outcomes(variable, tuple(values), _counts(name, variable, values, process))


def _are_functions_of(variable: Node, columns: list[Node]) -> bool:
    parts = walk(columns, lambda node: node is variable or (is_data(node) and node.op not in OPERATIONS))
    others = [node for node in parts if is_data(node) and node.op not in (*OPERATIONS, "constant")]
    return variable in parts and all(node is variable for node in others)


def _listed(given: Field, variable: Node) -> list[float]:
    """A text column holds each level's position, and a level that it lacks comes after them."""
    if levels := levels_of(variable):
        texts = [item.text() for item in given.items()]
        values = [float(list(dict.fromkeys([*levels, *texts])).index(text)) for text in texts]
    else:
        values = [item.number() for item in given.items()]
    if len(set(values)) < len(values):
        raise given.error("an outcome is listed twice")
    return sorted(values)


def _possible(name: str, variable: Node, process: Process) -> list[float]:
    low, high = bounds(variable)
    is_a_count = variable.op == "draw" and variable.value.distribution.discrete
    if is_a_count and high - low < limits.COEFFICIENTS and variable not in walk([process.observed]):
        return np.arange(low, high + 1.0).tolist()
    try:
        return list(map(float, Population(process, process.observed).levels(variable, name)))
    except InputError:
        problem = f"a 'prior' needs '{name}' to have at most {limits.COEFFICIENTS:,} possible outcomes"
        raise InputError(f"{problem}; pool the high ones under 'data', as in min(poisson(2), 6)") from None


def _counts(name: str, variable: Node, values: list[float], process: Process) -> tuple[Node, ...]:
    """They are NaN in a replicate with a value that is none of the outcomes."""
    observed = process.observed
    if not (variable.random or observed.random):
        taken, is_there = np.broadcast_arrays(*evaluate([variable, observed]))
        if not np.isin(taken := taken[is_there != 0], values).all():
            raise InputError(f"'{name}' has a value that is missing, or is not among the 'outcomes'")
        return tuple(map(constant, np.bincount(np.searchsorted(values, taken), minlength=len(values)).tolist()))
    dummies, _ = Factor(variable, {repr(value): value for value in values}, listed=True).dummies()
    return tuple(summary("sum", FREQUENCY, observed, [dummy]) for dummy in dummies)
