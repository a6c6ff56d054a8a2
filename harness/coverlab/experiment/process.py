"""Reads `data`, `covariates`, `cluster_size` and `burn_in` into a scenario's process."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from coverlab import limits
from coverlab.data.clusters import Clusters
from coverlab.data.lags import check_burn_in
from coverlab.data.process import Process, check_size
from coverlab.data.scope import DataScope
from coverlab.errors import InputError, at
from coverlab.experiment.covariates import Covariates
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field, Shape
from coverlab.experiment.grid import NAME_COLUMN, GridScope, Scenario
from coverlab.experiment.user_code import user_function
from coverlab.expressions.graph import constant, evaluate, variable
from coverlab.expressions.resolve import Scope
from coverlab.expressions.syntax import Syntax, names_in_range, parse

KEYS = ("data", "covariates", "cluster_size", "burn_in")
GENERATOR = Shape(("python", "columns"), ("columns",))


def stream_identity(experiment: Experiment, scenario: Scenario, n: int) -> tuple[object, ...]:
    """With `common_draws`, solved values and an n at the top are left out as well, since they follow from the grid."""
    if common := experiment.common_draws:
        entries = {key: scenario.entries[key] for key in scenario.grid_values.keys() - {NAME_COLUMN, *common}}
    else:
        entries = {**scenario.entries, "n": Field(str(n), "")}
    return experiment.seed, Scenario(entries, "" if NAME_COLUMN in common else scenario.name).identity, *scenario.trial


def build(experiment: Experiment, scenario: Scenario) -> tuple[Process, Scope]:
    """The process, and a scope with its variables and the grid."""
    keys, data = experiment.keys, experiment.need("data")
    covariates = _covariates(experiment) if "covariates" in keys else None
    sized = "n" in keys or "n" in scenario.entries
    n = len(covariates.table) if covariates and not sized else experiment.rows(scenario)
    groups = _groups(data)
    size_place = (scenario.entries.get("n") or keys.get("n") or data).place
    check_size(n * (sum(map(len, groups.values())) + 4), size_place)
    _check_parts(data, groups, GridScope(scenario))
    clusters = _clusters(keys["cluster_size"], scenario, n) if "cluster_size" in keys else None
    scope = DataScope(Scope({"n": constant(n)}, GridScope(scenario)), n, experiment.seed, clusters)
    if covariates:
        covariates.add_to(scope, defined={*scenario.entries, *(name for names in groups.values() for name in names)})
    burn_in = scenario.number(scenario.choose(keys["burn_in"])).integer(0, limits.BURN_IN) if "burn_in" in keys else 0
    scope.expect((name for names in groups.values() for name in names), burn_in)
    generator = None
    for group, names in groups.items():
        field = data.value[group]
        for name in names:
            if name in scope.variables or name in scenario.entries or name == "n":
                raise field.error(f"'{name}' is defined twice: it is also a variable, a covariate or a grid entry")
        if group == "python":
            generator = user_function(field, experiment, scenario)
            scope.variables.update({name: variable(("generated", name), per_row=True) for name in names})
            continue
        with at(field.place):
            scope.define(group, names, field.syntax())
    for group, names in groups.items():
        for name in names:
            node = scope.variables[name]
            if not node.random and not np.isfinite(evaluate([node])[0]).all():
                raise data.value[group].error(f"'{name}' is not a finite number in every row")
    process = Process(
        n, scope.variables, clusters, stream_identity(experiment, scenario, n), generator, burn_in=burn_in
    )
    if burn_in:
        with at(keys["burn_in"].place):
            check_burn_in(scope.variables.values(), scope.series)
    check_size(n * (process.columns + 4), size_place)
    return process, Scope(outer=scope)


def _check_parts(data: Field, groups: Mapping[str, list[str]], grid: Scope) -> None:
    """Before any graph is built, since a short line such as x1..x1000 may stand for a great deal."""
    count = 0
    for group in () if "python" in groups else groups:
        field = data.value[group]
        with at(field.place):
            for copies in _copies(field.syntax(), len(groups[group]), grid):
                if (count := count + copies) > limits.DATA_PARTS:
                    raise InputError(
                        f"'data' may have at most {limits.DATA_PARTS:,} parts in all, with its ranges of variables "
                        "and the grid's entries written out"
                    )


def _copies(tree: Syntax, columns: int, grid: Scope) -> Iterator[int]:
    """How often each part is read: once for each column, except in an mvnormal, which the columns share."""
    stack = [(tree, columns)]
    while stack:
        part, copies = stack.pop()
        part = grid.expand(part)
        yield copies
        shared = part.kind == "call" and part.word.lower() == "mvnormal"
        stack += [(arg, 1 if shared else copies) for arg in part.args]


def _groups(data: Field) -> dict[str, list[str]]:
    """The variables that each key defines."""
    fields = data.mapping()
    if "python" in fields:
        columns = data.mapping(*GENERATOR)["columns"]
        groups = {"python": [name for item in columns.items() for name in _names(item.text(), item)]}
    else:
        groups = {group: _names(group, field) for group, field in fields.items()}
    if not 0 < sum(map(len, groups.values())) <= limits.VARIABLES:
        raise data.error(f"'data' must define from 1 to {limits.VARIABLES:,} variables")
    return groups


def _names(group: str, field: Field) -> list[str]:
    if names := names_in_range(group):
        return names
    if not group.isidentifier():
        raise field.error(
            f"'{group}' cannot name a variable: write x, or x1..x4 for up to {limits.VARIABLES:,} of them"
        )
    return [group]


def _clusters(field: Field, scenario: Scenario, n: int) -> Clusters:
    clusters = Clusters(tuple(scenario.count(item, n) for item in scenario.choose(field).items()), n)
    if clusters.starts[-1] != n:
        raise field.error(f"n = {n} rows do not fill whole clusters: the last one ends at row {clusters.starts[-1]}")
    return clusters


def words_in(field: Field) -> list[str]:
    """The names that a field's texts mention. In an expression, functions, keywords and quoted levels are not names."""
    words = []
    for text in field.texts():
        try:
            words += parse(text).names()
        except InputError:
            words += [quoted or word for quoted, word in re.findall(r"`([^`]+)`|(\w+(?:\.\w+)*)", text)]
    return words


def _covariates(experiment: Experiment) -> Covariates:
    if "covariates" not in experiment.shared:
        fields = [field for key, field in experiment.keys.items() if key != "covariates"]  # a path names no column
        experiment.shared["covariates"] = Covariates(experiment, words_in(Field(fields, "")))
    return experiment.shared["covariates"]
