"""Reads which coefficients a test is of, and the values that its hypothesis gives them."""

from collections.abc import Sequence

import numpy as np

from coverlab.errors import InputError, at, unknown
from coverlab.experiment.document import Field
from coverlab.experiment.estimators import by_target, squeezed
from coverlab.experiment.models import read_formula
from coverlab.experiment.steps import Written, WrittenModel
from coverlab.expressions.resolve import Scope
from coverlab.expressions.syntax import Syntax, parse
from coverlab.formulas.factors import FACTOR_CALLS
from coverlab.formulas.terms import Term, label, terms_of


def tested_labels(fit: Written, given: Field | None) -> list[str]:
    """By default, all the coefficients but the intercept."""
    columns = _columns_by_term(fit)
    if given is None:
        if not (labels := [one for own in columns.values() for one in own]):
            raise InputError("this fit has no terms beside an intercept, so say in 'terms' what is tested")
        return labels
    if fit.has_parameter(text := given.text().strip("`")):
        return [text]
    labels = []
    for term in _terms(given):
        if same := _matching(term, list(columns)):
            labels += columns[same]
        elif fit.has_parameter(name := label(term).strip("`")):
            labels.append(name)
        else:
            raise unknown("term", label(term), [*map(label, columns)] or fit.labels, given.place)
    return list(dict.fromkeys(labels))


def _columns_by_term(fit: Written) -> dict[Term, list[str]]:
    if not isinstance(fit, WrittenModel):
        return {}
    terms, matrix = (
        read_formula(fit.models.scenario.choose(fit.keys["model"]), fit.models.columns).terms,
        fit.model.matrix,
    )
    return {
        term: [one for one, own in zip(matrix.labels, matrix.terms, strict=True) if own == t]
        for t, term in enumerate(terms)
    }


def _terms(given: Field) -> list[Term]:
    """As on the right of a formula, where 1 is the intercept."""
    with at(given.place):
        right = parse(f"terms ~ {given.expression()}").args[1]
        terms: list[Term] = []
        for part in right.args if right.kind == "sum" else [right]:
            if part.kind in ("minus", "neg"):
                raise InputError(
                    "'terms' lists terms, and has no minus. To test a difference, write a 'statistic', or make it a "
                    "coefficient: in y ~ a + I(a + b) that of a is the difference"
                )
            is_one = part.kind == "number" and float(part.word) == 1
            terms += [(Syntax("name", "Intercept", source="Intercept"),)] if is_one else terms_of(part)
    return terms


def _matching(term: Term, terms: Sequence[Term]) -> Term | None:
    """The same factors in any order; or failing that the same variables, since g may stand for C(g)."""
    for key in (frozenset, _variables):
        if len(found := [other for other in terms if key(other) == key(term)]) == 1:
            return found[0]
    return None


def _variables(term: Term) -> frozenset[Syntax]:
    def bare(factor: Syntax) -> Syntax:
        return bare(factor.args[0]) if factor.kind == "call" and factor.word.lower() in FACTOR_CALLS else factor

    return frozenset(map(bare, term))


def hypothesis_for(labels: Sequence[str], own: Field | None, top: Field | None, scope: Scope) -> tuple[float, ...]:
    """From the method's `hypothesis`, or else the top level's, which may name other targets too. It is 0 by default."""
    entries = by_target(own, labels) if own else {}
    if top and not own:
        mine = entries_for(labels, top)
        entries = by_target(mine, labels) if mine else {}
    values = dict.fromkeys(labels, 0.0)
    for name, field in entries.items():
        with at(field.place):
            values[name] = Scope(outer=scope).number(field.syntax())
        if not np.isfinite(values[name]):
            raise field.error(f"the hypothesis of '{name}' must be finite")
    return tuple(values.values())


def entries_for(labels: Sequence[str], given: Field, wanted: bool = True) -> Field | None:
    """A mapping by target with just these labels; or, if they are not `wanted`, without them. None if it is empty."""
    if not isinstance(given.value, dict):
        return given
    spellings = set(map(squeezed, labels))
    kept = {key: field for key, field in given.value.items() if (squeezed(key) in spellings) == wanted}
    return Field(kept, given.place, given.key) if kept else None
