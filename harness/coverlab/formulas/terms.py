"""Model formulas, as in R: the algebra of terms, without any data."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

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
    taken_as_one: tuple[tuple[Syntax, Syntax], ...] = ()
    """Names in two letter cases, as in x + z - Z. Only the data can say whether they are one column."""
    group: str = ""
    """What has a random intercept, as in (1 | cluster)."""

    def __str__(self) -> str:
        if self.iid:
            return self.response.source
        parts = [*map(label, self.terms), *(f"offset({offset.source})" for offset in self.offsets)]
        return f"{self.response.source} ~ {' + '.join(parts if self.intercept else ['0', *parts]) or '1'}"

    def variables(self) -> list[str]:
        parts = [*(factor for term in self.terms for factor in term), *self.offsets]
        return list(dict.fromkeys(name for part in parts for name in part.names()))


def label(term: Term) -> str:
    return ":".join(factor.source for factor in term)


def formula(tree: Syntax, columns: Sequence[str] | None = None) -> Formula:
    """`columns` are a table's, for a dot to stand for."""
    if tree.kind != "~":
        if tree.kind not in ("name", "call"):
            raise InputError(f"'{shorten(tree.source)}' is not a formula: write y ~ x, or y alone for an iid fit")
        return Formula(tree, iid=True)
    response, right = tree.args
    if response.kind == "~":
        raise InputError("a formula has one ~; instruments, as in y ~ x | d ~ z, are not fitted")
    if _is_bar(response):
        raise InputError(
            f"the bar in '{shorten(response.source)}' would add weights or trials to the response, and these are not "
            "fitted; for a logical or, write the word 'or'"
        )
    group = group_of(tree)
    right = _without_dots(right, response, columns and [name for name in columns if name != group])
    intercept, collected = True, _Terms()
    for part in right.args if right.kind == "sum" else [right]:
        removed = part.kind in ("minus", "neg")
        part = part.args[0] if removed else part
        if _is_a_random_intercept(part) and not removed:
            continue
        if part.kind == "number" and float(part.word) in (0, 1):
            intercept = bool(float(part.word)) != removed
        elif removed:
            collected.subtract(part)
        else:
            collected.add(terms_of(part))
    offsets = [term[0] for term in collected.listed() if len(term) == 1 and _is_offset(term[0])]
    collected.remove((offset,) for offset in offsets)
    terms = collected.listed()
    if any(_is_offset(factor) for term in terms for factor in term) or any(len(o.args) != 1 for o in offsets):
        raise InputError("an offset is a term of its own, with one argument: offset(log(t))")
    if (response,) in terms:
        raise InputError(f"the response '{response.source}' is also on the right of the formula")
    if not terms and not intercept:
        raise InputError(f"'{shorten(tree.source)}' has no coefficients")
    return Formula(
        response,
        tuple(terms),
        intercept,
        tuple(offset.args[0] for offset in offsets),
        False,
        tuple(collected.respelled),
        group,
    )


def group_of(tree: Syntax) -> str:
    """The name after the bar of a formula's random intercept, if it has one."""
    right = tree.args[1] if tree.kind == "~" else tree
    terms = list(filter(_is_a_random_intercept, right.args if right.kind == "sum" else [right]))
    if len(terms) > 1:
        raise InputError("a model may have one random intercept; nested and crossed ones are not fitted")
    return terms[0].args[0].args[1].word if terms else ""


def _is_a_random_intercept(term: Syntax) -> bool:
    if term.kind != "group" or not _is_bar(term.args[0]):
        return False
    effect, group = term.args[0].args
    return effect.kind == "number" and float(effect.word) == 1 and group.kind == "name"


def _without_dots(tree: Syntax, response: Syntax, columns: Sequence[str] | None) -> Syntax:
    """A dot becomes a range of all the columns that the response does not use."""
    if tree.kind == "call":
        return tree
    if tree.kind != "dot":
        return replace(tree, args=tuple(_without_dots(arg, response, columns) for arg in tree.args))
    if columns is None:
        raise InputError("a dot stands for a table's other columns; in a study name the terms, as in x1..x4 + z")
    used = response.names()
    in_another_case = {name.casefold() for name in used if name not in columns}
    others = [name for name in columns if name and name not in used and name.casefold() not in in_another_case]
    if not others:
        raise InputError("a dot stands for the table's other columns, and it has none")
    names = (Syntax("name", name, source=name if name.isidentifier() else f"`{name}`") for name in others)
    return Syntax("range", args=tuple(names), source=tree.source)


def _is_offset(factor: Syntax) -> bool:
    return factor.kind == "call" and factor.word == "offset"


class _Terms:
    """Each term once, as it was first written: a:b is also b:a."""

    def __init__(self) -> None:
        self._by_factors: dict[frozenset[Syntax], Term] = {}
        self.respelled: list[tuple[Syntax, Syntax]] = []

    def add(self, terms: Iterable[Term]) -> None:
        for term in terms:
            self._by_factors.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
            if len(self._by_factors) > limits.COEFFICIENTS:
                raise InputError(f"a model may have at most {limits.COEFFICIENTS:,} coefficients")

    def remove(self, terms: Iterable[Term]) -> None:
        for term in terms:
            self._by_factors.pop(frozenset(term), None)

    def subtract(self, tree: Syntax, respell: bool = True) -> None:
        """One that removes nothing is a slip, or was meant as arithmetic."""
        terms, before = terms_of(tree), len(self._by_factors)
        if respell:
            terms = [tuple(map(self._as_written, term)) for term in terms]
        self.remove(terms)
        if len(self._by_factors) == before:
            raise InputError(
                f"'- {shorten(tree.source)}' removes nothing: the terms before it are "
                f"{shorten(', '.join(map(label, self.listed())), 400) or 'none'}. For a difference write I(a - b)"
            )

    def _as_written(self, factor: Syntax) -> Syntax:
        factors = dict.fromkeys(earlier for term in self.listed() for earlier in term)
        if factor in factors or factor.kind != "name":
            return factor
        written = next(
            (
                earlier
                for earlier in factors
                if earlier.kind == "name" and earlier.word.casefold() == factor.word.casefold()
            ),
            None,
        )
        if written is None:
            return factor
        self.respelled.append((factor, written))
        return written

    def listed(self) -> list[Term]:
        return list(self._by_factors.values())


def _unique(terms: Iterable[Term]) -> list[Term]:
    collected = _Terms()
    collected.add(terms)
    return collected.listed()


def _cross(left: list[Term], right: list[Term]) -> list[Term]:
    return _unique(a + b for a, b in itertools.product(left, right))


def terms_of(tree: Syntax) -> list[Term]:
    match tree.kind:
        case "name" | "call":
            return [(tree,)]
        case "range":
            return _unique((name,) for name in tree.args)
        case "group":
            return terms_of(tree.args[0])
        case "sum":
            collected = _Terms()
            for part in tree.args:
                if part.kind == "minus":
                    collected.subtract(part.args[0], respell=False)
                else:
                    collected.add(terms_of(part))
            return collected.listed()
        case ":":
            return _cross(*map(terms_of, tree.args))
        case "*" if all(arg.kind != "number" for arg in tree.args):
            left, right = map(terms_of, tree.args)
            return sorted(_unique(left + right + _cross(left, right)), key=len)
        case "^" if len(terms := terms_of(tree.args[0])) > 1 and _is_order(tree.args[1]):
            crossed = terms
            for _ in range(min(int(float(tree.args[1].word)), len(terms)) - 1):
                crossed = _unique(crossed + _cross(crossed, terms))
            return sorted(crossed, key=len)
    raise InputError(_advice(tree))


def _is_order(power: Syntax) -> bool:
    return power.kind == "number" and float(power.word) >= 1 and float(power.word).is_integer()


def _is_bar(tree: Syntax) -> bool:
    """The parser reads | as 'or', which is not what it means between terms."""
    return tree.kind == "or" and tree.source[len(tree.args[0].source) :].lstrip().startswith("|")


def _advice(tree: Syntax) -> str:
    """For what is not a term. Where other programs give it a meaning, I(...) alone would fit another model."""
    text = shorten(tree.source)
    if _is_bar(tree):
        group = tree.args[1]
        dummies = " + ".join(f"C({shorten(part.source)})" for part in (group.args if group.kind == "sum" else [group]))
        return (
            f"the bar in '{text}' means fixed effects, or in brackets random effects. For fixed effects add the terms "
            f"{dummies}. The one random effect that is fitted is an intercept, as in y ~ x + (1 | cluster)"
        )
    if tree.kind == "/" and all(arg.kind != "number" for arg in tree.args):
        outer, inner = (shorten(arg.source) for arg in tree.args)
        within = ":".join(shorten(part.source) for part in dict.fromkeys(_factors(tree.args[0])))
        return (
            f"in a formula '{text}' means nesting; for that write {outer} + {within}:{inner}, and for a ratio I({text})"
        )
    if tree.kind == "number":
        return f"'{text}' is not a term; 0 + or - 1 removes the intercept, outside any brackets"
    return f"in a formula '{text}' is not arithmetic; for that write I({text})"


def _factors(tree: Syntax) -> list[Syntax]:
    return [tree] if tree.kind in ("name", "call") else [factor for arg in tree.args for factor in _factors(arg)]
