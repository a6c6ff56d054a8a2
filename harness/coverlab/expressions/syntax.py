"""The parser for expressions and formulas. It builds a tree and runs nothing."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from coverlab import limits
from coverlab.errors import InputError, shorten
from coverlab.text import composed

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<range>[^\W\d]\w*(?<=[0-9])\s*\.\.\s*\w+)
    |(?P<name>[^\W\d][\w\u0300-\u036f]*(?:\.[\w\u0300-\u036f]+)*|`[^`]+`)
    |(?P<symbol>\*\*|<=|>=|==|!=|&&?|\|\|?|%%?|[-+*/^<>()\[\],=~:.])
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<other>\S))""",
    re.VERBOSE,
)
_RANGE = re.compile(r"(\w*?)([0-9]{1,9})\s*\.\.\s*(\w*?)([0-9]{1,9})")
EVERY_COLUMN = "."
"""Among an expression's `names`, the dot of y ~ ."""
_SPELLINGS = {"**": "^", "%%": "%", "&": "and", "&&": "and", "|": "or", "||": "or"}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_BINDING = {
    "~": 1,
    "or": 2,
    "and": 3,
    **dict.fromkeys(COMPARISONS, 5),
    "+": 6,
    "-": 6,
    "*": 7,
    "/": 7,
    "%": 7,
    ":": 8,
    "^": 10,
}
_NOT, _SIGN = 4, 9


@dataclass(frozen=True)
class Syntax:
    """`kind` is number, name, text, call, keyword, list, index, group, neg, not, sum, minus, or a binary operator.

    A sum holds all its terms, the subtracted ones wrapped in `minus`. Equality ignores spacing. Formulas also have a
    dot, and a range such as x1..x4, which holds its names.
    """

    kind: str
    word: str = ""
    args: tuple["Syntax", ...] = ()
    source: str = field(default="", compare=False)
    depth: int = field(default=0, compare=False)

    def walk(self) -> Iterator["Syntax"]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    def names(self) -> list[str]:
        return list(dict.fromkeys(part.word for part in self.walk() if part.kind in ("name", "dot")))


def names_in_range(text: str) -> list[str]:
    """x1..x3 is x1, x2 and x3, and x08..x10 keeps its zeros. Anything else has none."""
    match = _RANGE.fullmatch(text)
    if not match or match[1] != match[3] or not match[1].isidentifier():
        return []
    numbers = range(int(match[2]), int(match[4]) + 1)
    return [f"{match[1]}{k:0{len(match[2])}}" for k in numbers] if len(numbers) <= limits.VARIABLES else []


@lru_cache(maxsize=4096)
def parse(text: str) -> Syntax:
    parser = _Parser(text)
    tree = parser.expression(0, 0)
    if parser.peek() != "end":
        raise parser.error("an operator")
    return tree


class _Token(NamedTuple):
    kind: str
    word: str
    start: int
    end: int


class _Parser:
    """By precedence climbing: `_BINDING` says how tightly each operator holds its operands."""

    def __init__(self, text: str) -> None:
        self.text = text = text.replace("\N{MINUS SIGN}", "-").strip()
        self.tokens: list[_Token] = []
        self.next = parts = 0
        for match in _TOKEN.finditer(text):
            kind = match.lastgroup or ""
            word = match[kind]
            span = match.span(kind)
            if kind == "other":
                name = unicodedata.name(word, "a control character").lower()
                problem = f"{word!r} ({name}) has no meaning here; backticks quote a name that holds one"
                raise InputError(f"cannot read '{shorten(text)}': {problem}")
            if kind == "symbol" or word in ("and", "or", "not"):
                kind = _SPELLINGS.get(word, word)
            self.tokens.append(_Token(kind, word, *span))
            parts += len(names_in_range(word)) if kind == "range" else 1
            if parts > limits.EXPRESSION_TOKENS:
                raise InputError(f"an expression may have at most {limits.EXPRESSION_TOKENS:,} parts")
        self.tokens.append(_Token("end", "", len(text), len(text)))

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.next + ahead].kind

    def take(self, kind: str) -> bool:
        """Step over the next token, if it is of this kind."""
        if self.peek() != kind:
            return False
        self.next += 1
        return True

    def error(self, expected: str) -> InputError:
        kind, word, start, _ = self.tokens[self.next]
        seen = "the end" if kind == "end" else f"'{shorten(word)}' at character {start + 1}"
        hint = {"=": " (equality is ==)", ",": " (decimals take a point)"}.get(kind, "")
        if kind in ("name", "number", "("):
            hint = " (a product needs *, and backticks quote a name that has spaces, as in `body weight`)"
        elif self.next and self.tokens[self.next - 1].kind == "%":
            hint = " (% is a remainder, and backticks quote a name that has one, as in `fat%`)"
        return InputError(f"cannot read '{shorten(self.text)}': expected {expected}, found {seen}{hint}")

    def make(self, first: int, kind: str, word: str = "", *args: Syntax) -> Syntax:
        depth = _checked(1 + max((arg.depth for arg in args), default=0))
        return Syntax(kind, word, args, self.text[self.tokens[first].start : self.tokens[self.next - 1].end], depth)

    def expression(self, floor: int, depth: int) -> Syntax:
        first = self.next
        left = self.operand(_checked(depth + 1))
        while _BINDING.get(kind := self.peek(), 0) > floor:
            if kind in "+-":
                left = self.sum(first, left, depth + 1)
                continue
            if kind in COMPARISONS and left.kind in COMPARISONS:
                raise InputError(f"cannot read '{shorten(self.text)}': write a < b < c as (a < b) * (b < c)")
            self.next += 1
            right = self.expression(_SIGN if kind == "^" else _BINDING[kind], depth + 1)
            left = self.make(first, kind, "", left, right)
        return left

    def sum(self, first: int, head: Syntax, depth: int) -> Syntax:
        terms = [head]
        while (sign := self.peek()) in ("+", "-"):
            start = self.next
            self.next += 1
            term = self.expression(_BINDING["+"], depth)
            terms.append(term if sign == "+" else self.make(start, "minus", "", term))
        return self.make(first, "sum", "", *terms)

    def operand(self, depth: int) -> Syntax:
        first = self.next
        word = self.tokens[first].word
        if self.take("number"):
            is_a_long_id = word.isdecimal() and float(word) >= 2**53  # a float would merge it with its neighbours
            return self.make(first, "number", word if is_a_long_id else repr(float(word)))
        if self.take("text"):
            return self.make(first, "text", composed(word[1:-1]))
        if self.take("range"):
            if not (names := names_in_range(word)):
                raise InputError(
                    f"'{shorten(word)}' is not a range: write x1..x4, for up to {limits.VARIABLES:,} variables"
                )
            return self.make(first, "range", "", *(Syntax("name", name, source=name) for name in names))
        if self.take("."):
            return self.make(first, "dot", EVERY_COLUMN)
        if self.take("name"):
            if self.take("("):
                return self.make(first, "call", word, *self.items(")", depth))
            return self.indexed(first, self.make(first, "name", word.strip("`")), depth)
        if self.take("["):
            return self.indexed(first, self.make(first, "list", "", *self.items("]", depth)), depth)
        if self.take("("):
            inner = self.expression(0, depth)
            if not self.take(")"):
                raise self.error("')'")
            return self.make(first, "group", "", inner)
        if self.take("-"):
            return self.make(first, "neg", "", self.expression(_SIGN, depth))
        if self.take("not"):
            return self.make(first, "not", "", self.expression(_NOT, depth))
        if self.take("+"):
            return self.expression(_SIGN, depth)
        raise self.error("a number, a name or '('")

    def indexed(self, first: int, tree: Syntax, depth: int) -> Syntax:
        """With any indices that follow it, as in sds[g]."""
        while self.take("["):
            index = self.expression(0, depth)
            if not self.take("]"):
                raise self.error("']'")
            tree = self.make(first, "index", "", tree, index)
        return tree

    def items(self, closer: str, depth: int) -> list[Syntax]:
        items = []
        while not self.take(closer):
            first = self.next
            if closer == ")" and self.peek() == "name" and self.peek(1) == "=":
                self.next += 2
                items.append(self.make(first, "keyword", self.tokens[first].word, self.expression(0, depth)))
            else:
                items.append(self.expression(0, depth))
            if not self.take(",") and self.peek() != closer:
                raise self.error(f"',' or '{closer}'")
        return items


def _checked(depth: int) -> int:
    if depth > limits.DEPTH:
        raise InputError(f"an expression may be nested at most {limits.DEPTH} deep")
    return depth
