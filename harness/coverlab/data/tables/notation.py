"""How numbers are written in text, and when that is in doubt."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_PLAIN = r"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)"
_FRACTION = r"[-+\x{{2212}}]?\d*[{}]\d+([eE][-+]?\d+)?"
_THOUSANDS = r"[-+\x{{2212}}]?[1-9]\d{{0,2}}([{}]\d{{3}})+"
QUOTED = "\N{MEDIUM MATHEMATICAL SPACE}"
"""Put after a word such as NA that stood in quotes, since the parser does not say so. It is trimmed like any space."""
FIRST_FEW = 64
"""A look at this many cells mostly saves a pass over a long column."""


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Which texts are, in whole, that pattern."""
    return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$").fill_null(False))


def could_be_thousands(texts: pa.Array, marks: str) -> np.ndarray:
    return matches(texts, _THOUSANDS.format(marks))


def _shows_decimals(texts: pa.Array, mark: str) -> bool:
    """Whether some number, such as 0,5 or 1,25, can only have a decimal mark there."""
    parts = (texts[:FIRST_FEW], texts)
    return any((matches(part, _FRACTION.format(mark)) & ~could_be_thousands(part, mark)).any() for part in parts)


def only_numbers(texts: pa.Array) -> np.ndarray | None:
    """The nearest floats, NaN for a null; or None unless every text is a plain number."""
    if matches(texts[:FIRST_FEW].drop_null(), _PLAIN).all():
        with suppress(pa.ArrowInvalid):
            return np.asarray(texts.cast(pa.float64()))
    return None


def parse_numbers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The nearest floats, NaN where there is none; and which texts are there but are not plain numbers."""
    if (values := only_numbers(texts)) is not None:
        return values, np.zeros(len(texts), bool)
    plain = matches(texts, _PLAIN)
    return np.asarray(pc.if_else(plain, texts, None).cast(pa.float64())), ~plain & np.asarray(texts.is_valid())


def _contains(texts: pa.Array, character: str) -> bool:
    return any(pc.any(pc.match_substring(part, character)).as_py() for part in (texts[:FIRST_FEW], texts))


@dataclass(frozen=True)
class Notation:
    """A file's way with points and commas. Its other columns are consulted only when a column leaves a doubt."""

    delimiter: str
    body: pd.DataFrame

    def with_points(self, texts: pa.Array) -> pa.Array:
        """With - for the minus sign, and a point for a decimal comma that is beyond doubt."""
        if not pc.all(pc.string_is_ascii(texts)).as_py():
            texts = pc.replace_substring(texts, "\N{MINUS SIGN}", "-")
        if self.delimiter == "," or not _contains(texts, ","):
            return texts
        return pc.replace_substring(texts, ",", ".") if _shows_decimals(texts, ",") or self._commas else texts

    def doubtful(self, texts: pa.Array) -> np.ndarray:
        """Of a column of numbers, those such as 1.200 whose point may mark thousands."""
        none = np.zeros(len(texts), bool)
        if not _contains(texts, "."):
            return none
        if self.delimiter != "," and _contains(texts, ","):  # both marks in one column
            return could_be_thousands(pc.utf8_trim_whitespace(texts), ".")
        if _shows_decimals(texts[:FIRST_FEW], "."):
            return none
        texts = pc.utf8_trim_whitespace(texts)
        grouped = could_be_thousands(texts, ".")
        if not grouped.any() or _shows_decimals(texts, "."):
            return none
        if self.delimiter != "," and self._commas:
            return grouped
        # Semicolons come from countries with a decimal comma. Elsewhere the sign is 950 beside 1.200.
        suspect = self.delimiter == ";" or matches(texts, r"-?[1-9]\d\d").any()
        if self.delimiter == ",":
            suspect = suspect and matches(texts, r".*\.\d\d0").any()
        return grouped if suspect and not self._points else none

    @cached_property
    def _commas(self) -> bool:
        return self._anywhere(",")

    @cached_property
    def _points(self) -> bool:
        return self._anywhere(".")

    def _anywhere(self, mark: str) -> bool:
        return any(_shows_decimals(pc.utf8_trim_whitespace(pa.array(self.body[k])), mark) for k in self.body)
