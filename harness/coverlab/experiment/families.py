"""Reads `family`: a regression's name, a distribution with any known parameters, or the user's own log density."""

import re
from collections.abc import Mapping

from coverlab.data.distributions import DISTRIBUTIONS, POSITIVE, PROBABILITY, REAL
from coverlab.errors import InputError, at, unknown
from coverlab.estimators.families import ETA, Family, Y, raw
from coverlab.estimators.families.custom import custom
from coverlab.estimators.families.iid import iid
from coverlab.estimators.families.regression import REGRESSIONS, regression
from coverlab.experiment.document import Field
from coverlab.expressions.calculus import stabilise
from coverlab.expressions.graph import ONE, Node, walk
from coverlab.expressions.resolve import Scope, arguments, fill
from coverlab.expressions.syntax import Syntax
from coverlab.formulas.terms import Formula

_DOMAINS = {"real": REAL, "positive": POSITIVE, "probability": PROBABILITY}


def read_family(given: Field | None, formula: Formula, scope: Scope) -> Family:
    if given is None:
        return iid(DISTRIBUTIONS["normal"]) if formula.iid else regression("gaussian")
    if isinstance(given.value, dict):
        return _custom(given.mapping(("logpdf", "parameters", "predictor", "start"), ["logpdf"]), formula, scope)
    with at(given.place):
        return _iid(given.syntax(), scope) if formula.iid else _regression(given.syntax())


def _regression(tree: Syntax) -> Family:
    spelling = re.sub(r"[\s\"']", "", tree.source.lower())
    for name, definition in REGRESSIONS.items():
        if spelling in (name, definition.in_r):
            return regression(name)
    if spelling == "normal":
        return regression("gaussian")
    if (word := tree.word.lower()) in ("binomial", "bernoulli", "logit"):
        raise InputError(f"a regression of a 0/1 response has the family 'logistic' or 'probit', not '{word}'")
    raise unknown("regression family", tree.source, REGRESSIONS)


def _iid(tree: Syntax, scope: Scope) -> Family:
    name = "normal" if tree.word.lower() == "gaussian" else tree.word.lower()
    if name not in DISTRIBUTIONS:
        raise unknown("distribution", tree.source, [name for name, law in DISTRIBUTIONS.items() if law.fitting])
    law = DISTRIBUTIONS[name]
    if not law.fitting:
        raise InputError(f"the {name} likelihood is not regular, so it has no information to give errors from")
    held = {key: scope.number(arg) for key, arg in arguments(tree, list(law.parameters), 0).items()}
    for key, value in held.items():
        if fill(law.parameters[key].test, a=value) is not ONE:
            raise InputError(f"{key} must be {law.parameters[key].words}")
    for count in law.counts:
        if count not in held:
            raise InputError(f"a {name} fit needs its number of {count}: family: {name}({count}=10)")
    if len(held) == len(law.parameters):
        raise InputError(f"'{tree.source}' leaves no parameter to fit")
    return iid(law, tuple(held.items()))


def _custom(given: Mapping[str, Field], formula: Formula, scope: Scope) -> Family:
    """In a regression the linear predictor is `eta`, or stands in for one parameter through its link."""
    declared = given["parameters"].mapping() if "parameters" in given else {}
    domains = {name: _DOMAINS[kind.word(_DOMAINS, "kind of parameter")] for name, kind in declared.items()}
    parameters: dict[str, Node] = {}
    link = None
    if not formula.iid:
        predictor = _predictor(given, list(domains))
        link = domains.pop(predictor, REAL)
        parameters[predictor] = fill(link.link, a=ETA)
    elif "predictor" in given:
        raise given["predictor"].error("'predictor' needs a regression, such as y ~ x")
    parameters |= {name: fill(domain.link, a=raw(k)) for k, (name, domain) in enumerate(domains.items())}
    loglik = _log_density(given["logpdf"], parameters, formula.response, scope)
    starts = {}
    for name, start in (given["start"].mapping(domains) if "start" in given else {}).items():
        with at(start.place):
            starts[name] = scope.number(start.syntax())
    return custom(loglik, domains, link, starts)


def _predictor(given: Mapping[str, Field], parameters: list[str]) -> str:
    if "predictor" not in given:
        return "eta" if "eta" in given["logpdf"].syntax().names() or not parameters else parameters[0]
    if (name := given["predictor"].text()) not in [*parameters, "eta"]:
        raise unknown("parameter", name, parameters, given["predictor"].place)
    return name


def _log_density(given: Field, parameters: Mapping[str, Node], response: Syntax, scope: Scope) -> Node:
    names = {"y": Y, response.word: Y} if response.kind == "name" else {"y": Y}
    with at(given.place):
        loglik = stabilise(Scope({**names, **parameters}, scope).resolve(given.syntax()))
    parts = walk([loglik])
    inputs = {part for part in parts if part.op == "input"}
    for name, node in [*parameters.items(), (response.source, Y)]:
        if inputs.isdisjoint(walk([node])):
            raise given.error(f"'logpdf' does not use '{name}'")
    if not parameters or any(part.op in ("draw", "table", "table_row") for part in parts):
        raise given.error("'logpdf' may use the response, its parameters and the grid; covariates go in 'model'")
    return loglik
