"""Reads a selection criterion: a word, a cross-validation, or an expression."""

from coverlab import limits
from coverlab.errors import at
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.criteria import CRITERIA, SLOTS, Criterion
from coverlab.estimators.cross_validation import Splits
from coverlab.experiment.document import Field, Shape
from coverlab.experiment.grid import GridScope
from coverlab.experiment.models import ModelReader
from coverlab.expressions.graph import Node, constant, substitute
from coverlab.expressions.resolve import Scope

_KINDS = ("cv", "value")
CRITERION = Shape(("name", *_KINDS))
DELETE_D = Shape(("leave_out", "splits"), ("leave_out", "splits"))


def read_criterion(given: Field, candidates: Candidates, models: ModelReader) -> Criterion:
    if not isinstance(given.value, dict):
        criterion = CRITERIA[given.word(CRITERIA, "criterion")]
    elif "cv" in _options(given):
        criterion = Criterion.cross_validation(_splits(given.value["cv"], models), criterion_label(given))
    else:
        criterion = Criterion.written(_value(given.value["value"], candidates, models), criterion_label(given))
    if criterion.needs_least_squares and not candidates.gaussian:
        raise given.error(f"'{criterion.name}' needs every candidate to be a gaussian regression")
    if "held_out" in criterion.uses and candidates.families[0].is_partial:
        raise given.error(f"'{criterion.name}' is not defined for Cox models, where a row has no likelihood of its own")
    return criterion


def criterion_label(given: Field) -> str:
    """Its name, or else what it is. A grid entry in it stands as written, so every scenario has the same label."""
    if not isinstance(given.value, dict):
        return given.text().lower()
    options = _options(given)
    if "name" in options or "value" in options:
        return (options.get("name") or options["value"]).text()
    if isinstance(splits := options["cv"].plain(), dict):
        return " ".join(["cv", *(f"{key}={value}" for key, value in splits.items())])
    return f"cv {splits}"


def _options(given: Field) -> dict[str, Field]:
    options = given.mapping(*CRITERION)
    if sum(kind in options for kind in _KINDS) != 1:
        raise given.error("a criterion is a word such as aic, or has one of the keys 'cv' and 'value'")
    return options


def _splits(given: Field, models: ModelReader) -> Splits:
    scenario, n = models.scenario, models.process.n

    def whole_number(field: Field, low: int, high: int) -> int:
        """It may be an expression in n."""
        with at(field.place):
            value = _numbers(models).number(field.syntax())
        return Field(f"{value:.15g}", field.place, field.key).integer(low, high)

    given = scenario.choose(given)
    if not isinstance(given.value, dict):
        return Splits(whole_number(given, 2, n))
    options = given.mapping(*DELETE_D)
    return Splits(whole_number(options["splits"], 1, limits.SPLITS), whole_number(options["leave_out"], 1, n - 1))


def _numbers(models: ModelReader) -> Scope:
    return Scope({"n": constant(models.process.n)}, GridScope(models.scenario))


def _value(given: Field, candidates: Candidates, models: ModelReader) -> Node:
    """A candidate's k or p is meant, even if the grid has one. A grid entry wins over a criterion's name.

    The n that the user writes counts rows, also where that of `bic` counts events.
    """
    numbers, n = _numbers(models), constant(models.process.n)
    names = {name: criterion.node for name, criterion in CRITERIA.items() if name not in models.scenario.entries}
    names |= {name: slot for name, slot in SLOTS.items() if name not in ("held_out", "n")}
    with at(given.place):
        value = Scope(names, numbers).resolve(given.syntax())
    if not candidates.families[0].is_partial:
        (value,) = substitute([value], {SLOTS["n"]: n})
    if not value.random:
        raise given.error("'value' is the same for every candidate; write it in loglik, k and the like")
    return value
