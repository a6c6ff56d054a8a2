"""A factor's levels, their order and their dummies: `C(g)`, `factor(g)`, `relevel(g, "b")`, or a text column."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from coverlab.errors import InputError, shorten, unknown
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import ONE, Node, apply, total
from coverlab.expressions.resolve import Scope, arguments, levels_of
from coverlab.expressions.syntax import Syntax
from coverlab.population.marginals import Population, fixed_values
from coverlab.text import as_decimal

FACTOR_CALLS = ("c", "factor", "as.factor", "relevel")


@dataclass(frozen=True)
class Factor:
    variable: Node
    levels: Mapping[str, float]
    """Each level's label and the variable's value there. The first is the baseline."""
    listed: bool
    """The levels are the user's list, or those that a subset was seen to have, so the data might hold another."""
    subset: Node = ONE

    def dummies(self) -> tuple[list[Node], Node]:
        """A column for each level, and a node that is 1 where the value is one of them."""
        x, values = self.variable, list(self.levels.values())
        if x.random and not all(value.is_integer() for value in values):
            # The levels were found by NumPy, and a kernel's exp or log may differ from it in the last digit.
            rounding = min(1e-13 * max(map(abs, values)), np.diff(sorted(values)).min() / 4)
            dummies = [apply("less_equal", apply("abs", x - value), rounding) for value in values]
        else:
            dummies = [apply("equal", x, value) for value in values]
        known = total(dummies)
        if self.listed:
            dummies = [apply("where", known, dummy, math.nan) for dummy in dummies]
        return dummies, known

    def positions(self) -> np.ndarray:
        """[row]: the position among the levels, of a variable that is not random."""
        return pd.Index(list(self.levels.values())).get_indexer(fixed_values(self.variable, self.subset))


def read_factor(tree: Syntax, name: str, scope: Scope, population: Population) -> Factor:
    """`tree` is one of the `FACTOR_CALLS`, or else the variable itself."""
    call = tree.word.lower() if tree.kind == "call" else ""
    if call == "relevel":
        return _relevelled(tree, name, scope, population)
    if call == "c":
        given = arguments(tree, ["x", "contrast"], 1, ["levels"])
    else:
        given = arguments(tree, ["x", "levels"], 1) if call in FACTOR_CALLS else {"x": tree}
    if "contrast" in given and "levels" not in given and _is_list(given["contrast"], scope):
        given["levels"] = given.pop("contrast")
    x = scope.column(given["x"], factor=call in FACTOR_CALLS)
    if "levels" in given:
        values = [_value(item, x, name, scope) for item in scope.items(given["levels"])]
        _check_list(values, x, name, population)
    else:
        values = _values_taken(x, name, population)
    if len(values) < 2:
        raise InputError(f"'{name}' has only one level")
    listed = "levels" in given or not population.is_exact(x)
    factor = Factor(x, dict(zip(_labels(values, x), values, strict=True)), listed, population.subset)
    if "contrast" in given and (reference := _reference(given["contrast"])):
        return _with_baseline(factor, _value(reference, x, name, scope), name)
    return factor


def _with_baseline(factor: Factor, baseline: float, name: str) -> Factor:
    if baseline not in factor.levels.values():
        raise _not_a_level(baseline, list(factor.levels.values()), factor.variable, name)
    return replace(factor, levels=dict(sorted(factor.levels.items(), key=lambda level: level[1] != baseline)))


def _relevelled(call: Syntax, name: str, scope: Scope, population: Population) -> Factor:
    """R takes a bare number for a position among the levels, so one is refused unless that is the same level."""
    given = arguments(call, ["x", "ref"], 2)
    inner, reference = given["x"], given["ref"]
    if inner.kind != "call" or inner.word.lower() not in FACTOR_CALLS:
        inner = Syntax("call", "factor", (inner,), inner.source)
    factor = read_factor(inner, name, scope, population)
    labels = list(factor.levels)
    is_named = reference.kind == "name" and reference.word not in scope.names()
    if not is_named and scope.expand(reference).kind != "text":
        number = scope.number(reference)
        if number not in range(1, len(labels) + 1) or as_decimal(labels[int(number) - 1]) != number:
            raise InputError(
                f"in '{shorten(call.source)}' put the level in quotes, since to R a number is a position among the "
                f"levels. They are {shorten(', '.join(labels), 400)}"
            )
        return _with_baseline(factor, factor.levels[labels[int(number) - 1]], name)
    return _with_baseline(factor, _value(reference, factor.variable, name, scope), name)


def logical(tree: Syntax, scope: Scope) -> bool | None:
    """True or false in any letter case, unless a variable has that name."""
    if tree.kind == "name" and tree.word not in scope.names() and tree.word.lower() in ("true", "false"):
        return tree.word.lower() == "true"
    return None


def _is_list(tree: Syntax, scope: Scope) -> bool:
    """Written out, or the name of one in the grid."""
    return (scope.expand(tree) if tree.kind == "name" and tree.word in scope.names() else tree).kind == "list"


def _reference(contrast: Syntax) -> Syntax | None:
    if contrast.kind not in ("name", "call") or contrast.word.lower() != "treatment":
        raise InputError(
            f"a factor cannot be coded by '{shorten(contrast.source)}': each level is compared with a baseline, "
            'which Treatment("level") or the first of levels=[...] sets'
        )
    return arguments(contrast, ["reference"], 0).get("reference")


def _values_taken(x: Node, name: str, population: Population) -> list[float]:
    """A text column holds each level's position."""
    has_them_all = levels_of(x) and population.subset is ONE
    values = range(len(levels_of(x))) if has_them_all else population.levels(x, name)
    return [float(value) for value in values]


def _value(level: Syntax, x: Node, name: str, scope: Scope) -> float:
    """The value of x at a level that the user wrote."""
    texts = levels_of(x)
    if not texts:
        if (truth := logical(level, scope)) is not None:
            return float(truth)
        quoted = scope.expand(level)
        if quoted.kind == "text" and (number := as_decimal(quoted.word)) is not None:
            return float(number)
        return scope.number(level)
    if level.kind == "name" and level.word not in scope.names():
        raise InputError(f"a level of '{name}' needs quotes: \"{level.word}\"")
    level = scope.expand(level)
    text = level.word if level.kind == "text" else level.source
    if text not in texts:
        raise unknown(f"level of {name}", text, texts)
    return float(texts.index(text))


def _labels(values: Sequence[float], x: Node) -> list[str]:
    """Numbers have 15 digits, which hides rounding, unless it takes more to tell them apart."""
    if texts := levels_of(x):
        return [texts[int(value)] for value in values]
    short = [str(int(value)) if value.is_integer() and abs(value) < 1e20 else f"{value:.15g}" for value in values]
    return short if len(set(short)) == len(set(values)) else [repr(value).removesuffix(".0") for value in values]


def _not_a_level(value: float, levels: Sequence[float], x: Node, name: str) -> InputError:
    label, *choices = _labels([value, *levels], x)
    return InputError(f"'{label}' is not a level of '{name}', whose levels are {shorten(', '.join(choices), 400)}")


def _check_list(listed: Sequence[float], x: Node, name: str, population: Population) -> None:
    """It must hold each value that x takes, once, and no other."""
    if len(set(listed)) < len(listed):
        raise InputError(f"'{name}' lists a level twice")
    if x.random and population.process.generator:
        return
    low, high = bounds(x)
    if x.random and not levels_of(x):
        (values,), weights = population.sample([x], 1024)
        outside = np.where(np.isin(values, listed), 0, weights)
        if outside.sum(0).mean() > 1e-9:
            raise _not_listed(float(values.flat[np.argmax(outside)]), listed, x, name)
        if not math.isfinite(high - low):  # values too rare to matter go unlisted
            return
    taken = _values_taken(x, name, population)
    if never_taken := set(listed) - set(taken):
        raise _not_a_level(min(never_taken), taken, x, name)
    if (levels_of(x) or not x.random) and (unlisted := set(taken) - set(listed)):
        raise _not_listed(min(unlisted), listed, x, name)


def _not_listed(value: float, listed: Sequence[float], x: Node, name: str) -> InputError:
    label = _labels([value, *listed], x)[0]
    advice = "list it" if levels_of(x) else "list it, or pool levels as in C(min(g, 3))"
    return InputError(f"'{name}' also takes the value {label}; {advice}")
