"""What is printed for a method, a grid name or value, a target or a measure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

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
    return text[:1].upper() + text[1:]


@dataclass(frozen=True)
class Labels:
    """A dimension is a column of the summary that tells its rows apart, such as `method` or `n`."""

    given: Mapping[str, str] = field(default_factory=dict)
    """The user's own, which come first."""
    in_words: bool = True
    """Otherwise a name stays as it is typed: `empirical_se`, and not "empirical SE"."""
    solved: Sequence[str] = ()
    """The dimensions whose values were searched for, and so have more digits than mean anything."""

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
