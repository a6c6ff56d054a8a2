"""Reads `model`, `targets` and `candidates` into estimators."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from coverlab import limits
from coverlab.data.process import Process
from coverlab.errors import InputError, at
from coverlab.estimators import listing, nesting
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.estimator import Gives
from coverlab.estimators.families.survival import TIES, with_ties
from coverlab.estimators.families.variants import with_firths_penalty
from coverlab.estimators.model import Model
from coverlab.estimators.targets import Parameters
from coverlab.experiment.document import Field, Shape
from coverlab.experiment.exchangeable import with_a_random_intercept, with_a_working_correlation
from coverlab.experiment.families import read_family
from coverlab.experiment.grid import Scenario
from coverlab.expressions.graph import ONE, Node
from coverlab.expressions.resolve import Scope
from coverlab.expressions.series import where_lags_are
from coverlab.formulas.terms import Formula, formula

CANDIDATE = Shape(("model", "family"), ("model",))
PENALTIES = ("firth", "none")


def read_formula(given: Field, columns: Sequence[str] | None = None) -> Formula:
    with at(given.place):
        if re.search(r"~.*%in%", given.expression()):
            raise InputError("in a formula 'b %in% a' means nesting; for that write a:b, usually as a + a:b")
        return formula(given.syntax(), columns)


def read_targets(given: Field, parameters: Parameters) -> list[tuple[str, Node]]:
    targets = []
    for item in given.items():
        with at(item.place):
            targets.append((item.text(), parameters.target(item.text())))
    return targets


@dataclass(frozen=True)
class ModelReader:
    """For one scenario or table. `scope` has its variables, and `family` is what a model has unless it names one."""

    process: Process
    scope: Scope
    scenario: Scenario
    family: Field | None = None
    columns: Sequence[str] | None = None
    """Of a table."""
    subset: Node = ONE
    weight: Node = ONE
    penalty: Field | None = None
    ties: Field | None = None
    reml: Field | None = None
    working: Field | None = None
    cluster: str = "cluster"
    """What the clusters are called."""

    def in_scope(self, scope: Scope) -> "ModelReader":
        return replace(self, scope=scope)

    def model(self, given: Field) -> Model:
        given = self.scenario.choose(given)
        if not (model := self._model(read_formula(given, self.columns), given.place)).size:
            raise given.error("a Cox model has no intercept, so this one has no coefficients")
        return model

    def _model(self, formula: Formula, place: str) -> Model:
        with at(place):
            family, covariates = read_family(self.family and self.scenario.choose(self.family), formula, self.scope)
            model = Model.of(formula, family, self.scope, self.process, self.subset, self.weight, covariates)
        model = replace(model, subset=where_lags_are(model.subset, *model.variables))
        if self.ties:
            with at(self.ties.place):
                model = replace(model, family=with_ties(model.family, self.scenario.choose(self.ties).word(TIES)))
        if self.penalty and self.scenario.choose(self.penalty).word(PENALTIES, "penalty") == "firth":
            with at(self.penalty.place):
                model = replace(model, family=with_firths_penalty(model.family))
        if formula.group:
            with at(place):
                reml = self.reml and self.scenario.choose(self.reml)
                model = with_a_random_intercept(model, formula.group, self.cluster, self.process, reml)
        if self.working:
            model = with_a_working_correlation(model, self.scenario.choose(self.working), self.process)
        return model

    def _as_a_candidate(self, formula: Formula, place: str) -> Model:
        if formula.group:
            raise InputError("a candidate cannot have a random intercept; compare such steps by loglik()", place)
        model = self._model(formula, place)
        if self.subset is ONE and model.subset is not ONE:
            problem = (
                "candidates must share their rows, so a lag needs a 'start'; or define it in 'data', after a burn_in"
            )
            raise InputError(problem, place)
        if not model.takes_the_whole_sample:
            raise InputError(f"a candidate cannot be compared: {Gives.WHOLE_SAMPLE.value}", place)
        return model

    def candidate(self, given: Field) -> Model:
        """A formula, or a mapping with a `model` and its own `family`."""
        parts = given.mapping(*CANDIDATE) if isinstance(given.value, dict) else {"model": given}
        model, reader = self.scenario.choose(parts["model"]), replace(self, family=parts.get("family", self.family))
        return reader._as_a_candidate(read_formula(model, self.columns), model.place)

    def candidates(self, given: Field) -> Candidates:
        """Of candidates that are one model, `subsets` keeps the first; those that the user listed stay, as repeats."""
        given = self.scenario.choose(given)
        listed = self.as_listed(given)
        with at(given.place):
            repeats = nesting.repeats(listed, self.process)
        if not repeats:
            return listed
        if isinstance(given.value, dict) and "subsets" in given.value:
            return listed.only([c for c in range(len(listed)) if c not in repeats])
        return replace(listed, repeats=repeats)

    def as_listed(self, given: Field) -> Candidates:
        """Without looking for repeats."""
        given = self.scenario.choose(given)
        entries = given.value if isinstance(given.value, dict) else {item.text(): item for item in given.items()}
        if not entries:
            raise given.error("'candidates' is empty")
        for kind in listing.KINDS:
            if kind in entries:
                return self._of_one_formula(kind, self.scenario.choose(given.mapping([kind])[kind]))
        if len(entries) > limits.CANDIDATES:
            raise given.error(f"there may be at most {limits.CANDIDATES:,} candidates")
        named = [(name, self.candidate(entry)) for name, entry in entries.items()]
        with at(given.place):
            return listing.pooled(named)

    def _of_one_formula(self, kind: str, given: Field) -> Candidates:
        formula = read_formula(given, self.columns)
        if not formula.terms:
            raise given.error(f"'{kind}' needs a formula with terms")
        with at(given.place):
            whole = self._as_a_candidate(formula, given.place)
            return listing.of_one_formula(kind, formula, whole, self.scope, self.process)
