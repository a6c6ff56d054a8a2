"""How an entry of a table declares the options that an experiment may give it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, TypeVar

from coverlab.errors import InputError


class OptionError(InputError):
    """The fault is in the option `key`, whose place the reader of the experiment knows."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@dataclass(frozen=True)
class Option:
    words: tuple[str, ...] = ()
    """Its choices. Without any it is a positive number."""
    is_an_expression: bool = False
    """Then its words stand for the default."""


def one_of(words: Iterable[str], default: str | None) -> Any:
    """A field that is an option of the same name."""
    return field(default=default, metadata={Option: Option(tuple(words))})


def positive(default: float | None) -> Any:
    return field(default=default, metadata={Option: Option()})


def written(default_word: str = "") -> Any:
    """An expression of one number, or None."""
    return field(default=None, metadata={Option: Option((default_word,) if default_word else (), True)})


@dataclass(frozen=True, kw_only=True)
class Entry:
    name: str = ""
    """Its key in the table."""

    @cached_property
    def options(self) -> dict[str, Option]:
        return {one.name: one.metadata[Option] for one in fields(self) if Option in one.metadata}

    @property
    def choices(self) -> dict[str, object]:
        """What its options are set to. The method's definition has the expressions."""
        return {key: getattr(self, key) for key, option in self.options.items() if not option.is_an_expression}


E = TypeVar("E", bound=Entry)


def named(table: Mapping[str, E]) -> dict[str, E]:
    return {name: replace(entry, name=name) for name, entry in table.items()}
