"""What is printed for a method, a grid name or value, a target or a measure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from coverlab.errors import InputError, unknown
from coverlab.measures import stored_measure

CANDIDATES = "(candidates)"
"""The method under which a selection study describes each candidate."""
TEST, NO_TARGET, NO_LEVEL = "(test)", "(all)", -1
SCENARIO_NAME = "scenario_name"
_SPEAK_FOR_THEMSELVES = ("method", "measure", "target", SCENARIO_NAME)
_ABBREVIATIONS = {"se": "SE", "mse": "MSE", "rmse": "RMSE", "kl": "KL"}
_SHARES = ("correct", "overfit", "underfit", "closest", "selected")


def label(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def in_a_list(items: Sequence[str], most: int = 6, last: str = "and") -> str:
    """As in "a, b and c". Of more than `most`, the rest are counted."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def one_line(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def capitalised(text: str) -> str:
    """A Greek letter would become another symbol."""
    return text[:1].upper() + text[1:] if text[:1] < "\N{GREEK CAPITAL LETTER ALPHA}" else text


def significance(level: float) -> str:
    """That of the tests which go with intervals at this level."""
    return f"{100 * (1 - level):.6g}%"


def at_level(level: float, of_tests: bool) -> str:
    return f"at the {significance(level)} level" if of_tests else f"at level {label(level)}"


@dataclass(frozen=True)
class Labels:
    """A dimension is a column of the summary that tells its rows apart, such as `method` or `n`."""

    given: Mapping[str, str] = field(default_factory=dict)
    """The user's own, which come first."""
    in_words: bool = True
    """Otherwise a name stays as it is typed: `empirical_se`, and not "empirical SE"."""
    solved: Sequence[str] = ()
    """The dimensions whose values were searched for, and so have more digits than mean anything."""
    of_tests: bool = False
    """A level in words is then one of significance."""

    def unknown(self, what: str, word: str, known: Iterable[str]) -> InputError:
        """For an option, which takes names and not their labels."""
        known = list(known)
        if meant := [name for name in known if self.given.get(name, "").casefold() == word.casefold() != ""]:
            return InputError(f"unknown {what} '{word}'. It is the label of '{meant[0]}': give that name")
        return unknown(what, word, known)

    def dimension(self, name: str) -> str:
        return self.given.get(name, "scenario" if name == SCENARIO_NAME and self.in_words else name)

    def measure(self, name: str) -> str:
        words = " ".join(_ABBREVIATIONS.get(word, word) for word in stored_measure(name).title.split())
        words = f"share {words}" if name in _SHARES else words
        return self.given.get(name, words if self.in_words else name)

    def value(self, dimension: str, value: object) -> str:
        if dimension == "measure":
            return self.measure(str(value))
        if (dimension, value) == ("level", NO_LEVEL):
            return ""
        if dimension == "level" and self.of_tests and self.in_words and isinstance(value, float):
            return significance(value)
        if dimension in self.solved and isinstance(value, float) and not value.is_integer():
            return f"{value:#.4g}" if abs(value) < 1000 else f"{value:.0f}"
        return self.given.get(value, value) if isinstance(value, str) else label(value)

    def method(self, name: str) -> str:
        return self.value("method", name)

    def methods(self, names: Iterable[str], most: int = 6) -> str:
        return in_a_list([self.method(name) for name in names], most)

    def setting(self, dimension: str, value: object) -> str:
        """As in "n = 100"."""
        shown = self.value(dimension, value)
        return shown if dimension in _SPEAK_FOR_THEMSELVES else f"{self.dimension(dimension)} = {shown}"

    def place(self, row: Any, dimensions: Iterable[str]) -> str:
        """The settings of a row of the summary."""
        return ", ".join(self.setting(name, row[name]) for name in dimensions)
