"""Reads `family`: a regression's name, a distribution with any known parameters, or the user's own log density."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from coverlab.data.distributions import DISTRIBUTIONS, POSITIVE, PROBABILITY, REAL
from coverlab.errors import InputError, at, unknown
from coverlab.estimators.families import ETA, Family, Y, covariate, raw
from coverlab.estimators.families.custom import custom
from coverlab.estimators.families.iid import iid
from coverlab.estimators.families.regression import REGRESSIONS, regression
from coverlab.estimators.families.survival import SURVIVAL
from coverlab.experiment.document import Field, Shape
from coverlab.expressions.calculus import stabilise
from coverlab.expressions.graph import ONE, Node, substitute, walk
from coverlab.expressions.resolve import Scope, arguments, fill
from coverlab.expressions.syntax import Syntax
from coverlab.formulas.columns import is_survival
from coverlab.formulas.terms import Formula

DOMAINS = {"real": REAL, "positive": POSITIVE, "probability": PROBABILITY}
OWN_FAMILY = Shape(("logpdf", "parameters", "predictor", "start"), ("logpdf",))


class ReadFamily(NamedTuple):
    family: Family
    covariates: tuple[Node, ...] = ()
    """The other columns that a user's log density reads."""


def read_family(given: Field | None, formula: Formula, scope: Scope) -> ReadFamily:
    if is_survival(formula):
        return ReadFamily(_survival(given, formula))
    if given is None:
        return ReadFamily(iid(DISTRIBUTIONS["normal"]) if formula.iid else regression("gaussian"))
    if isinstance(given.value, dict):
        return _custom(given.mapping(*OWN_FAMILY), formula, scope)
    with at(given.place):
        return ReadFamily(_iid(given.syntax(), scope) if formula.iid else _regression(given.syntax()))


def _survival(given: Field | None, formula: Formula) -> Family:
    if formula.iid:
        raise InputError(f"a survival model is a regression: write {formula.response.source} ~ 1, or ~ x")
    if given is None or isinstance(given.value, dict):
        raise InputError("a Surv() response needs the family cox, exponential or weibull")
    return SURVIVAL[given.word(SURVIVAL, "family for a Surv() response")]


def _regression(tree: Syntax) -> Family:
    spelling = re.sub(r"[\s\"']", "", tree.source.lower())
    for name, definition in REGRESSIONS.items():
        if spelling in (name, definition.in_r):
            return regression(name)
    if spelling == "normal":
        return regression("gaussian")
    if spelling in SURVIVAL:
        raise InputError(
            f"'{spelling}' regression needs the response Surv(time, event), or Surv(time) with no censoring"
        )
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


def _custom(given: Mapping[str, Field], formula: Formula, scope: Scope) -> ReadFamily:
    """In a regression the linear predictor is `eta`, or stands in for one parameter through its link."""
    declared = given["parameters"].mapping() if "parameters" in given else {}
    domains = {name: DOMAINS[kind.word(DOMAINS, "kind of parameter")] for name, kind in declared.items()}
    parameters: dict[str, Node] = {}
    link = None
    if not formula.iid:
        predictor = _predictor(given, list(domains))
        link = domains.pop(predictor, REAL)
        parameters[predictor] = fill(link.link, a=ETA)
    elif "predictor" in given:
        raise given["predictor"].error("'predictor' needs a regression, such as y ~ x")
    parameters |= {name: fill(domain.link, a=raw(k)) for k, (name, domain) in enumerate(domains.items())}
    loglik, covariates = _log_density(given["logpdf"], parameters, formula.response, scope)
    starts = {}
    for name, start in (given["start"].mapping(domains) if "start" in given else {}).items():
        with at(start.place):
            starts[name] = scope.number(start.syntax())
    return ReadFamily(custom(loglik, domains, link, starts), covariates)


def _predictor(given: Mapping[str, Field], parameters: list[str]) -> str:
    if "predictor" not in given:
        return "eta" if "eta" in given["logpdf"].syntax().names() or not parameters else parameters[0]
    if (name := given["predictor"].text()) not in [*parameters, "eta"]:
        raise unknown("parameter", name, parameters, given["predictor"].place)
    return name


class _DensityScope(Scope):
    def column(self, tree: Syntax, factor: bool = False) -> Node:
        """A table reads its own columns."""
        assert self.outer
        tree = self.expand(tree)
        is_outside = tree.kind == "name" and tree.word not in self.variables and self.find(tree.word) is not None
        return self.outer.column(tree, factor) if is_outside else super().column(tree, factor)


def _log_density(
    given: Field, parameters: Mapping[str, Node], response: Syntax, scope: Scope
) -> tuple[Node, tuple[Node, ...]]:
    """With `covariate(k)` for each largest part that holds neither the response nor a parameter, and those parts."""
    names = {"y": Y, response.word: Y} if response.kind == "name" else {"y": Y}
    with at(given.place):
        loglik = _DensityScope({**names, **parameters}, scope).resolve(given.syntax())
    parts, own = walk([loglik]), {part for part in walk([Y, *parameters.values()]) if part.op == "input"}
    for name, node in [*parameters.items(), (response.source, Y)]:
        if own.intersection(walk([node])).isdisjoint(parts):
            raise given.error(f"'logpdf' does not use '{name}'")
    if not parameters:
        raise given.error("'logpdf' needs 'parameters', or a model with terms")
    for part in parts:
        if not own.isdisjoint(part.args):
            own.add(part)
    others = [
        part for part in walk([loglik], lambda part: part not in own) if part not in own and part.op != "constant"
    ]
    (loglik,) = substitute([loglik], {part: covariate(k) for k, part in enumerate(others)})
    return stabilise(loglik), tuple(others)
