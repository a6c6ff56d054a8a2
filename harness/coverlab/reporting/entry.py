"""One number of a table, with its Monte Carlo error and its marks."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from coverlab.reporting.marks import HEAVY, NEARLY_ALL, OFF_NOMINAL, PARTIAL, percent

WRITTEN_OUT = range(-5, 10)
"""With other decimals a number has an exponent."""


@dataclass(frozen=True)
class Entry:
    value: float
    mcse: float
    off_nominal: bool = False
    used: int = 0
    share: float = 1.0
    """Of the replicates, that the value rests on."""
    heavy_tailed: bool = False
    places: int | None = None
    """Its decimals, if not those that its own error calls for."""
    shows_error: bool = True

    @property
    def has_error(self) -> bool:
        """One that is more than rounding."""
        size = abs(self.value)
        return math.isfinite(size) and (1e-6 * size < self.mcse < math.inf or (self.mcse > 0 and size > 1e5))

    def numbers(self) -> tuple[str, str]:
        """The value and its error. An exact value has none."""
        value, error = self._numbers()
        return value, error if self.shows_error and self.has_error else ""

    def _numbers(self) -> tuple[str, str]:
        value, size = self.value, abs(self.value)
        if not math.isfinite(value):
            return "n/a" if math.isnan(value) else str(value), ""
        if self.places is not None:
            return rounded(value, self.places), rounded(self.mcse, self.places) if self.has_error else ""
        if not self.has_error:
            return f"{value:.{6 if size < 1e6 else 12}g}", ""
        if (places := places_for(self.mcse)) in WRITTEN_OUT:
            return rounded(value, places), rounded(self.mcse, places)
        digits = max(0, math.floor(math.log10(max(size, self.mcse))) + places)
        return f"{value:.{digits}e}", f"{self.mcse:.1e}"

    def marks(self, with_share: bool = False) -> str:
        signs = {OFF_NOMINAL: self.off_nominal, HEAVY: self.heavy_tailed, PARTIAL: self.share < 1}
        shown = "".join(sign for sign, applies in signs.items() if applies)
        return shown + percent(self.share) if with_share and self.share <= NEARLY_ALL else shown

    def __str__(self) -> str:
        value, error = self.numbers()
        return (f"{value} ({error})" if error else value) + self.marks()


class Cell(NamedTuple):
    """An entry as it is printed in a column."""

    value: str = ""
    padding: str = ""
    """The room to leave after the value, so that its point is under the others'. It is as wide as these characters."""
    error: str = ""
    """With its brackets."""
    marks: str = ""


def lined_up(column: Sequence[Entry | None], with_shares: bool) -> list[Cell]:
    numbers = [entry.numbers() if entry else ("", "") for entry in column]
    fractions = [re.fullmatch(r"-?\d+((\.\d+)?)", value) for value, _ in numbers]
    longest = max((match[1] for match in fractions if match), key=len, default="")
    room = re.sub(r"\d", "0", longest)
    return [
        Cell(value, room[len(match[1]) :] if match else "", f"({error})" if error else "", entry.marks(with_shares))
        if entry
        else Cell()
        for entry, (value, error), match in zip(column, numbers, fractions, strict=True)
    ]


def places_for(error: float) -> int:
    """The decimals at which it keeps one digit, or two if it starts with 1 or 2."""
    return -math.floor(math.log10(error / 3))


def rounded(number: float, places: int) -> str:
    return f"{round(number, places) + 0.0:.{max(0, places)}f}"  # adding 0.0 turns -0.0 into 0.0
