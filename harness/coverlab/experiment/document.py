"""An experiment as a tree of values that know where they came from.

Every scalar stays text until the key that holds it says what it should be, so YAML's guesses (010 as 8, 1e4 as text,
`n` as false) never apply.
"""

import io
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, ScalarNode

from coverlab import limits
from coverlab.errors import InputError, at, shorten, unknown
from coverlab.expressions.syntax import Syntax, parse
from coverlab.text import as_decimal, decode

FLAGS = ("true", "false", "yes", "no")
_NOTHING = ("", "~", "null")
_ITEM_WITH_PARTS = re.compile(r"- +(?=- |[^\s:]+:\s)")  # a list's item that is itself a list or a mapping
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}(_[0-9]{3})+")


class Shape(NamedTuple):
    """The keys of a mapping, for `Field.mapping` and for the schema that editors read."""

    allowed: tuple[str, ...]
    required: tuple[str, ...] = ()


@dataclass(frozen=True)
class Field:
    value: Any
    """Text, a list or dict of fields, or a Python function."""
    place: str
    key: str = ""

    def error(self, message: str) -> InputError:
        return InputError(message, self.place)

    def _expected(self, what: str) -> InputError:
        kinds: dict[type, str] = {list: "a list", dict: "a mapping", str: f"'{shorten(str(self.value))}'"}
        instead = "nothing" if self.value in _NOTHING else kinds.get(type(self.value), "a function")
        return self.error(f"'{self.key or 'the experiment'}' must be {what}, not {instead}")

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value.strip():
            raise self._expected("text")
        return self.value.strip()

    def word(self, choices: Iterable[str], what: str = "") -> str:
        """One of the choices, in any letter case."""
        word = self.text().lower()
        if word not in choices:
            raise unknown(what or self.key, self.text(), choices, self.place)
        return word

    def flag(self) -> bool:
        return self.word(FLAGS, f"value of {self.key}") in ("true", "yes")

    def decimal(self) -> Decimal | None:
        """The value, if it is written as a number."""
        return as_decimal(self.value) if isinstance(self.value, str) else None

    def number(self, low: float = -math.inf, high: float = math.inf) -> float:
        """A number strictly between the limits."""
        number = self.decimal()
        if number is None or not low < float(number) < high:
            span = f" between {low:g} and {high:g}" if high < math.inf else f" above {low:g}" if low > -math.inf else ""
            raise self._expected(f"a number{span}")
        return float(number)

    def integer(self, low: int, high: int) -> int:
        number = self.decimal()
        if number is None or not low <= number <= high or number != int(number):
            raise self._expected(f"a whole number from {low:,} to {high:,}")
        return int(number)

    def syntax(self) -> Syntax:
        with at(self.place):
            return parse(self.expression())

    def expression(self) -> str:
        if isinstance(self.value, list):
            return f"[{', '.join(item.expression() for item in self.value)}]"
        if not isinstance(self.value, str) or self.value in _NOTHING:
            raise self._expected("a number or an expression")
        return self.value

    def items(self) -> list["Field"]:
        """A list; a single value counts as a list of one."""
        if self.value == [] or self.value in _NOTHING:
            raise self.error(f"'{self.key}' is empty")
        return self.value if isinstance(self.value, list) else [self]

    def mapping(self, allowed: Iterable[str] | None = None, required: Iterable[str] = ()) -> dict[str, "Field"]:
        if not isinstance(self.value, dict):
            raise self._expected("a mapping of keys to values")
        for key, field in self.value.items():
            if allowed is not None and key not in allowed:
                raise unknown("key", key, allowed, field.place)
        for key in required:
            if key not in self.value:
                raise self.error(f"{f'{self.key!r}' if self.key else 'the experiment'} needs '{key}'")
        return self.value

    def texts(self) -> list[str]:
        """Every text value in it, at any depth."""
        if isinstance(self.value, str):
            return [self.value]
        children = list(self.value.values()) if isinstance(self.value, dict) else self.value
        return [text for child in children for text in child.texts()] if isinstance(children, list) else []

    def plain(self) -> Any:
        """Without the places. Numbers become numbers, and a function becomes its name."""
        if isinstance(self.value, dict):
            return {key: field.plain() for key, field in self.value.items()}
        if isinstance(self.value, list):
            return [field.plain() for field in self.value]
        if not isinstance(self.value, str):
            return str(getattr(self.value, "__name__", type(self.value).__name__))
        return _plain(self.value)


@lru_cache(maxsize=1024)
def _plain(text: str) -> str | int | float:
    """A grid's scenarios have the same few values again and again."""
    number = as_decimal(text)
    if number is None or not number.is_finite():
        return text.strip()
    return int(number) if abs(number) < 2**64 and number == int(number) else float(number)


def read_file(path: Path) -> tuple[Field, bytes]:
    try:
        with path.open("rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", str(path)) from None
    if len(content) > limits.FILE_BYTES:
        raise InputError(f"an experiment file may have at most {limits.FILE_BYTES:,} bytes", str(path))
    return read_yaml(content, str(path)), content


def read_yaml(content: bytes, name: str, refuse_tags: bool = True) -> Field:
    text = decode(content)
    # Each value comes after one of these, and counting them is instant where parsing takes seconds.
    if sum(map(text.count, "\n,[{")) + len(_ITEM_WITH_PARTS.findall(text)) > limits.DOCUMENT_VALUES:
        size = f"{limits.DOCUMENT_VALUES:,} values"
        raise InputError(f"too large: more than {size}, counting one for each line, comma and opening bracket", name)
    yaml = YAML(typ="base", pure=True)
    yaml.Composer = partial(_Composer, name, refuse_tags)  # type: ignore[assignment]
    try:
        root = yaml.compose(io.StringIO(text))
    except (YAMLError, AssertionError) as error:
        raise _yaml_error(error, text, name) from None
    if root is None:
        raise InputError("the file is empty", name)
    return _Builder(name).from_yaml(root, "", root, 0)


class _Composer(Composer):
    """Refuses tags and deep nesting as it meets them, before Python's recursion runs out."""

    def __init__(self, name: str, refuse_tags: bool, loader: Any) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False
        self._name, self._refuse_tags, self._depth = name, refuse_tags, 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        place = f"{self._name}, line {event.start_mark.line + 1}"
        if self._refuse_tags and getattr(event, "ctag", None) is not None:
            problem = "YAML takes ! for a tag, and tags are not allowed; write 'not', or put text in quotes"
            raise InputError(problem, place)
        if self._depth == limits.DEPTH and isinstance(event, CollectionStartEvent):
            raise InputError(f"nested more than {limits.DEPTH} deep", place)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


def _yaml_error(error: Any, text: str, name: str) -> InputError:
    if hasattr(error, "position"):
        line = text[: error.position].count("\n") + 1
        return InputError("it has a character that is not plain text; save the file as UTF-8", f"{name}, line {line}")
    mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", str(error))
    if "'\\t'" in problem:
        problem = "a tab, where YAML needs spaces"
    elif "mapping values are not allowed" in problem:
        problem += "; check the indentation, and put quotes around a value that contains ': '"
    elif start := getattr(error, "context_mark", None):
        problem += f" ({error.context} from line {start.line + 1}; quotes around a value keep its brackets and commas)"
    return InputError(f"not valid YAML: {problem}", f"{name}, line {mark.line + 1}" if mark else name)


def from_python(description: Mapping[str, Any]) -> Field:
    return _Builder("the experiment").from_python(description, "", "", 0)


def option(value: Any, key: str) -> Field:
    """An argument of a Python function, read like a value in a file."""
    return _Builder("").from_python(value, key, key, 0)


def to_yaml(field: Field) -> bytes:
    yaml, stream = YAML(), io.BytesIO()
    yaml.width = 10**6
    yaml.dump(field.plain(), stream)
    return stream.getvalue()


class _Builder:
    def __init__(self, name: str) -> None:
        self.name, self.left = name, limits.DOCUMENT_VALUES

    def count(self, place: str, depth: int) -> None:
        self.left -= 1
        if self.left < 0 or depth > limits.DEPTH:
            size = f"{limits.DOCUMENT_VALUES:,} values or {limits.DEPTH} levels"
            raise InputError(f"too large: more than {size}, with its aliases expanded", place)

    def from_python(self, value: Any, key: str, path: str, depth: int) -> Field:
        place = ", at ".join(filter(None, [self.name, path]))
        self.count(place, depth)
        if isinstance(value, Mapping):
            pairs = ((str(k), v) for k, v in value.items())
            return Field({k: self.from_python(v, k, f"{path}.{k}".strip("."), depth + 1) for k, v in pairs}, place, key)
        if isinstance(value, list | tuple | range) or getattr(value, "ndim", None):
            return Field([self.from_python(item, key, path, depth + 1) for item in value], place, key)
        return Field(value if callable(value) else "" if value is None else str(value), place, key)

    def from_yaml(self, node: Any, key: str, anchor: Any, depth: int) -> Field:
        """`anchor` is the node whose line is reported: a value's key."""
        place = f"{self.name}, line {anchor.start_mark.line + 1}"
        self.count(place, depth)
        if isinstance(node, ScalarNode):
            is_number = not node.style and _THOUSANDS.fullmatch(node.value)  # 10_000, without quotes
            return Field(node.value.replace("_", "") if is_number else node.value, place, key)
        is_mapping = isinstance(node, MappingNode)
        if node.flow_style:
            _check_commas([part for pair in node.value for part in pair] if is_mapping else node.value, place)
        if not is_mapping:
            return Field([self.from_yaml(item, key, item, depth + 1) for item in node.value], place, key)
        fields: dict[str, Field] = {}
        for name, value in node.value:
            if not isinstance(name, ScalarNode):
                raise InputError("a key must be plain text", f"{self.name}, line {name.start_mark.line + 1}")
            field = self.from_yaml(value, name.value, name, depth + 1)
            if name.value in fields:
                raise field.error(f"the key '{name.value}' is given twice (first at {fields[name.value].place})")
            fields[name.value] = field
        merged = [item.mapping() for item in fields.pop("<<").items()] if "<<" in fields else []
        return Field({k: v for mapping in [*merged[::-1], fields] for k, v in mapping.items()}, place, key)


def _check_commas(nodes: list[Any], place: str) -> None:
    """Inside [] or {}, YAML cuts normal(0, 1) in two at the comma."""
    pieces: list[str] = []
    unclosed = 0
    for node in nodes:
        if isinstance(node, ScalarNode) and not node.style and node.value:
            pieces.append(node.value)
            unclosed = max(0, unclosed + node.value.count("(") - node.value.count(")"))
            if not unclosed:
                if len(pieces) > 1:
                    whole = ", ".join(pieces)
                    raise InputError(f'YAML splits {whole} at its comma; put it in quotes: "{whole}"', place)
                pieces = []
