"""Model formulas, as in R: the algebra of terms, without any data."""

import itertools
from dataclasses import dataclass

from coverlab import limits
from coverlab.errors import InputError, shorten
from coverlab.expressions.syntax import Syntax

Term = tuple[Syntax, ...]
"""The factors of an interaction; one for a main effect."""


@dataclass(frozen=True)
class Formula:
    response: Syntax
    terms: tuple[Term, ...] = ()
    intercept: bool = False
    offsets: tuple[Syntax, ...] = ()
    iid: bool = False

    def __str__(self) -> str:
        if self.iid:
            return self.response.source
        parts = [*map(label, self.terms), *(f"offset({offset.source})" for offset in self.offsets)]
        return f"{self.response.source} ~ {' + '.join(parts if self.intercept else ['0', *parts]) or '1'}"

    def contents(self) -> frozenset[frozenset[Syntax]]:
        """Its terms, whatever their order; the intercept is the empty one."""
        return frozenset(map(frozenset, [*self.terms, *[()] * self.intercept]))

    def variables(self) -> list[str]:
        parts = [*(factor for term in self.terms for factor in term), *self.offsets]
        return list(dict.fromkeys(name for part in parts for name in part.names()))


def label(term: Term) -> str:
    return ":".join(factor.source for factor in term)


def formula(tree: Syntax) -> Formula:
    if tree.kind != "~":
        if tree.kind not in ("name", "call"):
            raise InputError(f"'{shorten(tree.source)}' is not a formula: write y ~ x, or y alone for an iid fit")
        return Formula(tree, iid=True)
    response, right = tree.args
    intercept, terms = True, list[Term]()
    for part in right.args if right.kind == "sum" else [right]:
        removed = part.kind in ("minus", "neg")
        part = part.args[0] if removed else part
        if part.kind == "number" and float(part.word) in (0, 1):
            intercept = bool(float(part.word)) != removed
        else:
            terms = _without(terms, _expand(part)) if removed else _unique([*terms, *_expand(part)])
    offsets = [term[0] for term in terms if len(term) == 1 and _is_offset(term[0])]
    terms = [term for term in terms if term not in [(offset,) for offset in offsets]]
    if any(_is_offset(factor) for term in terms for factor in term) or any(len(o.args) != 1 for o in offsets):
        raise InputError("an offset is a term of its own, with one argument: offset(log(t))")
    if (response,) in terms:
        raise InputError(f"the response '{response.source}' is also on the right of the formula")
    if not terms and not intercept:
        raise InputError(f"'{shorten(tree.source)}' has no coefficients")
    return Formula(response, tuple(terms), intercept, tuple(offset.args[0] for offset in offsets))


def _is_offset(factor: Syntax) -> bool:
    return factor.kind == "call" and factor.word == "offset"


def _unique(terms: list[Term]) -> list[Term]:
    found: dict[frozenset[Syntax], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
    if len(found) > limits.COEFFICIENTS:
        raise InputError(f"a model may have at most {limits.COEFFICIENTS:,} coefficients")
    return list(found.values())


def _without(terms: list[Term], removed: list[Term]) -> list[Term]:
    gone = set(map(frozenset, removed))
    return [term for term in terms if frozenset(term) not in gone]


def _cross(left: list[Term], right: list[Term]) -> list[Term]:
    return _unique([a + b for a, b in itertools.product(left, right)])


def _expand(tree: Syntax) -> list[Term]:
    match tree.kind:
        case "name" | "call":
            return [(tree,)]
        case "group":
            return _expand(tree.args[0])
        case "sum":
            terms: list[Term] = []
            for part in tree.args:
                terms = (
                    _without(terms, _expand(part.args[0])) if part.kind == "minus" else _unique(terms + _expand(part))
                )
            return terms
        case ":":
            return _cross(*map(_expand, tree.args))
        case "*" if all(arg.kind != "number" for arg in tree.args):
            left, right = map(_expand, tree.args)
            return sorted(_unique(left + right + _cross(left, right)), key=len)
        case "^" if len(terms := _expand(tree.args[0])) > 1 and tree.args[1].word in ("2.0", "3.0", "4.0"):
            crossed = terms
            for _ in range(int(float(tree.args[1].word)) - 1):
                crossed = _unique(crossed + _cross(crossed, terms))
            return sorted(crossed, key=len)
    raise InputError(
        f"in a formula '{shorten(tree.source)}' is not arithmetic; for that write I({shorten(tree.source)})"
    )
