"""Reads `steps`, and the keys of a fit wherever they stand."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from coverlab.data.distributions import REAL, Domain
from coverlab.data.scope import DataScope
from coverlab.data.summaries import narrowed, summary
from coverlab.errors import InputError, at, unknown
from coverlab.estimators.dependence import known
from coverlab.estimators.equations import EquationColumns, Equations, has_unknowns
from coverlab.estimators.equations import unknown as unknown_parameter
from coverlab.estimators.estimator import Gives
from coverlab.estimators.families import ETA
from coverlab.estimators.families.survival import require_a_mean
from coverlab.estimators.model import Model
from coverlab.estimators.model_step import Hatvalues, Loglik
from coverlab.estimators.readings import parameter
from coverlab.estimators.targets import Parameters, Targets
from coverlab.experiment.analyst import AnalystScope, NamedFit
from coverlab.experiment.document import Field, Shape
from coverlab.experiment.exchangeable import check_reml
from coverlab.experiment.families import DOMAINS
from coverlab.experiment.grid import GridScope
from coverlab.experiment.models import ModelReader, read_formula
from coverlab.experiment.process import words_in
from coverlab.expressions.calculus import gradient
from coverlab.expressions.graph import FREQUENCY, NAN, ONE, ZERO, Node, apply, evaluate, substitute, total, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.program import OwnStream
from coverlab.expressions.resolve import Scope, fill
from coverlab.expressions.series import where_lags_are
from coverlab.expressions.syntax import Syntax, parse
from coverlab.formulas.columns import is_survival
from coverlab.formulas.locations import equal_but_apart
from coverlab.inference import standard_errors
from coverlab.inference.base import Setting
from coverlab.inference.standard_errors import STANDARD_ERRORS
from coverlab.inference.variances import Variance
from coverlab.inference.written_errors import ErrorOfAModel, ErrorOfEquations

FIT_KEYS = ("model", "family", "subset", "weights", "penalty", "reml", "working", "ties")
_OF_A_MODEL = ("family", "penalty", "reml", "working", "ties")
MODEL_STEP = Shape((*FIT_KEYS, "equations"), ("model",))
EQUATIONS_STEP = Shape(("equations", "parameters", "start", "subset", "weights"), ("parameters",))
Keys = Mapping[str, Field]


def expression(given: Field, scope: Scope) -> Node:
    with at(given.place):
        return scope.resolve(given.syntax())


def condition(given: Field, scope: Scope) -> Node:
    """Of a `subset`."""
    return _leaving_rows(expression(given, scope), given)


def _leaving_rows(node: Node, given: Field) -> Node:
    node = where_lags_are(node)
    if not node.random and not np.any(evaluate([node])[0]):
        raise given.error("'subset' leaves no row")
    return node


def observed_rows(given: Field, data: DataScope, steps: Field | None) -> Node:
    """From the top level's `subset`."""
    for name in steps_behind([given], steps, {}):
        raise given.error(f"the top level's 'subset' comes before every step, so it cannot use '{name}'")
    with at(given.place):
        return narrowed(ONE, _leaving_rows(data.apart(OwnStream("(subset)"), given.syntax()), given))


@dataclass(frozen=True)
class _Written(NamedFit):
    """`keys` are its own and those that it inherits, but for the subset, which is that of `scope`."""

    keys: Keys
    scope: AnalystScope
    models: ModelReader

    @cached_property
    def weight(self) -> Node:
        if "weights" not in self.keys:
            return ONE
        if (node := expression(self.keys["weights"], self.scope)).op == "constant" and not node.value > 0:
            raise self.keys["weights"].error("'weights' must be positive in some rows")
        return node

    def _variance(self, kind: str, setting: Setting) -> Variance:
        if kind not in STANDARD_ERRORS:
            raise unknown("standard error", kind, STANDARD_ERRORS)
        return standard_errors.settled(STANDARD_ERRORS[kind], setting)

    def _count(self, subset: Node, weight: Node) -> Node:
        return summary("count", FREQUENCY, narrowed(subset, weight), [])


@dataclass(frozen=True)
class WrittenModel(_Written):
    @cached_property
    def model(self) -> Model:
        """With every coefficient as a target."""
        return self.read_in(self.scope)

    @property
    def node(self) -> Node:
        return self.model.node

    def read_in(self, scope: Scope) -> Model:
        family, penalty = self.keys.get("family"), self.keys.get("penalty")
        reader = replace(self.models, scope=scope, family=family, penalty=penalty, ties=self.keys.get("ties"))
        reader = replace(reader, reml=self.keys.get("reml"), working=self.keys.get("working"))
        return replace(reader, subset=self.scope.subset, weight=self.weight).model(self.keys["model"])

    def parameters(self) -> Parameters:
        return Parameters(self.model.matrix, self.model.family, GridScope(self.models.scenario))

    @cached_property
    def _parameters(self) -> Parameters:
        return self.parameters()

    @property
    def labels(self) -> list[str]:
        return [label for label, _ in self._parameters.all]

    def has_parameter(self, text: str) -> bool:
        return self._parameters.has(text)

    def _target(self, text: str) -> Targets:
        parameters = self._parameters
        return Targets.of([(text, parameters.target(text))], parameters.forms)

    def coef(self, target: str) -> Node:
        return self.model.in_parameters(self._target(target))[0]

    def se(self, target: str, kind: str) -> Node:
        setting = Setting(self.model.with_targets(self._target(target)), self.models.process, ())
        variance = self._variance(kind or standard_errors.model_based(setting).name, setting)
        return ErrorOfAModel(variance, self._target(target)).of(self.model.node)

    def nobs(self) -> Node:
        return self._count(self.model.subset, self.model.weight)

    def loglik(self) -> Node:
        Setting(self.model, self.models.process, ()).require("", "loglik()", [Gives.LIKELIHOOD])
        return Loglik().of(self.model.node)

    def predict(self, changes: Mapping[str, Callable[[Node], Node]]) -> Node:
        """NaN in a row with a level that the fit has not seen."""
        family, fit = self.model.family, self.model.node
        require_a_mean(family, "fitted(), resid() or predict()")
        if family.mean is None:
            raise InputError("a fitted value needs a regression, such as y ~ x, or y ~ 1 for a mean")
        offset, has_levels, *columns = self._columns_with(changes)
        eta = apply("kept", offset + total(parameter(fit, j) * column for j, column in enumerate(columns)))
        return apply("kept", apply("where", has_levels, substitute([family.mean], {ETA: eta})[0], NAN))

    def _columns_with(self, changes: Mapping[str, Callable[[Node], Node]]) -> list[Node]:
        """The offset, whether the factors' levels are known, and the columns. A basis keeps its knots."""
        variables = {name: self.scope.column(Syntax("name", name, source=name)) for name in changes}
        apart = {name: equal_but_apart(name, node) for name, node in variables.items()}
        matrix = self.read_in(self.scope.with_names(apart)).matrix if changes else self.model.matrix
        has_levels = ONE
        for _, has_level in matrix.factors:
            has_levels = has_levels * has_level
        nodes = [matrix.offset, has_levels, *matrix.columns]
        for name in changes:
            if apart[name] not in walk(nodes):
                raise InputError(f"predict() changes '{name}', which the right-hand side of the fit does not use")
        across_rows = [part for part in walk(nodes, _is_not_elementwise) if part.op in ("summary", "reading")]
        as_fitted = substitute(across_rows, {apart[name]: node for name, node in variables.items()})
        changed = {apart[name]: change(variables[name]) for name, change in changes.items()}
        return substitute(nodes, changed | dict(zip(across_rows, as_fitted, strict=True)))

    def resid(self) -> Node:
        return self.model.response - self.fitted()

    def hatvalues(self) -> Node:
        Setting(self.model, self.models.process, ()).require("", "hatvalues()", [Gives.LEVERAGES])
        return Hatvalues().of(self.model.node)


def _is_not_elementwise(node: Node) -> bool:
    return node.op not in OPERATIONS


@dataclass(frozen=True)
class WrittenEquations(_Written):
    @cached_property
    def _domains(self) -> dict[str, Domain]:
        """By the parameters' names. Those of a plain list are real."""
        given = self.keys["parameters"]
        if isinstance(given.value, dict):
            return {name: DOMAINS[kind.word(DOMAINS, "kind of parameter")] for name, kind in given.value.items()}
        domains = dict.fromkeys((item.text() for item in given.items()), REAL)
        if len(domains) < len(given.items()):
            raise given.error("a parameter is given twice")
        return domains

    @cached_property
    def _natural(self) -> dict[str, Node]:
        """Each parameter on its own scale, in the unknowns."""
        return {name: fill(self._domains[name].link, a=unknown_parameter(k)) for k, name in enumerate(self._domains)}

    @cached_property
    def node(self) -> Node:
        items, size = self.keys["equations"].items(), len(self._domains)
        if len(items) != size:
            raise self.keys["equations"].error(f"there are {len(items)} equations for {size} parameters")
        for name in self._domains:
            check_name(name, self.keys["parameters"], self.scope, self.models, "a parameter")
        functions = self._functions
        unknowns = [unknown_parameter(k) for k in range(size)]
        moved = {part for function in functions for part in gradient(function, unknowns)}
        for name, part in zip(self._domains, unknowns, strict=True):
            if part not in moved:
                raise self.keys["equations"].error(f"no equation is a smooth function of '{name}'")
        starts = self.keys["start"].mapping(self._domains) if "start" in self.keys else {}
        is_linear = not has_unknowns([slope for one in functions for slope in gradient(one, unknowns).values()])
        centred = {} if is_linear else _centred_columns(functions)
        first, second = (
            tuple(self._start(name, starts, centred, centre, usual) for name in self._domains)
            for centre, usual in (("median", ZERO), ("mean", ONE))
        )
        return Equations(size).node(EquationColumns(self._subset, self.weight, functions, first, second))

    @cached_property
    def _functions(self) -> tuple[Node, ...]:
        return tuple(self._function(item) for item in self.keys["equations"].items())

    @cached_property
    def _subset(self) -> Node:
        return where_lags_are(self.scope.subset, self.weight, *self._functions)

    def _function(self, given: Field) -> Node:
        function = expression(given, self.scope.with_names(self._natural))
        for part in walk([function], _is_not_elementwise):
            if part.op == "summary" and has_unknowns([part]):
                raise given.error("an equation is one row's, so it cannot summarise its parameters; leave out the sum")
        return function

    def _start(self, name: str, starts: Keys, centred: Mapping[Node, Node], centre: str, usual: Node) -> Node:
        """A location starts at its column's `centre`. Far from there a bounded function has no slope."""
        if name not in starts:
            if (column := centred.get(self._natural[name])) is None:
                return usual
            return known(summary(centre, FREQUENCY, narrowed(self._subset, self.weight), [column]))
        if (start := expression(starts[name], self.scope)).per_row:
            raise starts[name].error(f"the start of '{name}' must be one number")
        return fill(self._domains[name].unlink, a=start)

    @property
    def labels(self) -> list[str]:
        return list(self._domains)

    def has_parameter(self, text: str) -> bool:
        return text in self._domains

    def _target(self, text: str) -> Node:
        node = self._natural.get(text) or Scope(self._natural, GridScope(self.models.scenario)).resolve(parse(text))
        if not node.random:
            raise InputError(f"the target '{text}' does not depend on the equations' parameters")
        return node

    def coef(self, target: str) -> Node:
        found = {unknown_parameter(k): parameter(self.node, k) for k in range(len(self._domains))}
        return substitute([self._target(target)], found)[0]

    def se(self, target: str, kind: str) -> Node:
        error = ErrorOfEquations(STANDARD_ERRORS["sandwich"], self._target(target))
        variance = self._variance(kind or "sandwich", Setting(error.estimator(self.node), self.models.process, ()))
        return replace(error, variance=variance).of(self.node)

    def nobs(self) -> Node:
        return self._count(self._subset, self.weight)

    def _needs_a_model(self) -> Node:
        raise InputError("equations have only coef(), se() and nobs(); the rest needs a model")

    loglik = resid = hatvalues = _needs_a_model

    def predict(self, changes: Mapping[str, Callable[[Node], Node]]) -> Node:
        return self._needs_a_model()


def _centred_columns(functions: Iterable[Node]) -> dict[Node, Node]:
    """For each unknown that is a location, as mu is in `y - mu`, the column that it is taken from."""

    def may_hide_gaps(node: Node) -> bool:
        return _is_not_elementwise(node) or (node.op == "where" and not has_unknowns(node.args[:1]))

    differences = [part.args for part in walk(functions, may_hide_gaps) if part.op == "subtract"]
    return {
        location: column
        for column, location in reversed(differences)
        if location.op == "unknown" and column.per_row and not has_unknowns([column])
    }


Written = WrittenModel | WrittenEquations


def written_fit(own: Keys, inherited: Keys, scope: AnalystScope, models: ModelReader) -> Written | None:
    """None if there is no model. One that names a step inherits from that step instead."""
    keys = {**inherited, **own}
    if "model" in keys and (step := _step_named(models.scenario.choose(keys["model"]), scope)):
        if "model" in own:
            keys = dict(own)
        if keys.keys() == {"model"}:
            return step
        if isinstance(step, WrittenEquations) and (key := next((k for k in _OF_A_MODEL if k in keys), "")):
            raise keys[key].error(f"'{key}' needs a model, and this step has equations")
        keys = {**step.keys, **{key: field for key, field in keys.items() if key != "model"}}
        scope = scope.narrowed(step.scope.subset) if step.scope.subset is not scope.subset else scope
    elif "model" in own and "ties" not in own and not _is_a_survival_model(own["model"], models):
        keys.pop("ties", None)  # only a survival model inherits it
    if subset := keys.pop("subset", None):
        scope = scope.narrowed(condition(subset, scope))
    if "equations" in keys:
        return WrittenEquations(keys, scope, models)
    fit = WrittenModel(keys, scope, models) if "model" in keys else None
    if "reml" in own:
        check_reml(fit.model if fit else None, own["reml"])
    return fit


def _is_a_survival_model(given: Field, models: ModelReader) -> bool:
    return is_survival(read_formula(models.scenario.choose(given), models.columns))


def _step_named(given: Field, scope: AnalystScope) -> Written | None:
    step = scope.fits.get(given.text())
    assert step is None or isinstance(step, Written)
    return step


def check_name(name: str, given: Field, scope: AnalystScope, models: ModelReader, what: str) -> None:
    if not name.isidentifier():
        raise given.error(f"'{name}' cannot name {what}: use letters, digits and _")
    taken = {
        *scope.variables,
        *scope.fits,
        *models.process.variables,
        *models.scenario.entries,
        *(models.columns or ["n"]),
    }
    if name in taken:
        raise given.error(f"'{name}' cannot name {what}: it is also a variable, a grid entry or a step")


def read_steps(given: Field | None, scope: AnalystScope, models: ModelReader) -> None:
    """Add them to the scope, from top to bottom."""
    for name, field in (given.mapping() if given else {}).items():
        check_name(name, field, scope, models, "a step")
        with at(field.place):
            field = models.scenario.choose(field)
            if isinstance(field.value, dict):
                scope.fits = scope.fits | {name: _fit_step(field, scope, models)}
            else:
                scope.variables = scope.variables | {name: scope.as_defined(name, field.syntax())}


def _fit_step(given: Field, scope: AnalystScope, models: ModelReader) -> Written:
    keys = given.mapping(*(EQUATIONS_STEP if "equations" in given.value else MODEL_STEP))
    fit = written_fit(keys, {}, scope.narrowed(ONE), models)
    assert fit is not None
    assert fit.node.op == "fit"  # it is read now, so that a mistake in it is found even if no method uses it
    return fit


def steps_behind(fields: Iterable[Field], steps: Field | None, entries: Keys) -> dict[str, object]:
    """As they are written: the steps that the fields name, directly or through other steps and the grid."""
    defined, reached, waiting = steps.mapping() if steps else {}, set[str](), list(fields)
    while defined and waiting:
        for name in set(words_in(waiting.pop())) - reached:
            reached.add(name)
            waiting += [table[name] for table in (defined, entries) if name in table]
    return {name: field.plain() for name, field in defined.items() if name in reached}
