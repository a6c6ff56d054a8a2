"""Columns of text, from a file or in memory: which cells are missing, which are numbers, and which are one label."""

import re
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coverlab.data.tables.cells import EXACT, Cells, Labels, factor_of
from coverlab.data.tables.notation import (
    FIRST_FEW,
    QUOTED,
    Notation,
    could_be_thousands,
    matches,
    only_numbers,
    parse_numbers,
)
from coverlab.data.tables.spellings import EqualNumbers, Twins, whole_numbers_bare, word_twins
from coverlab.errors import InputError, shorten
from coverlab.expressions.graph import Column
from coverlab.text import composed

_NO_VALUE = ["", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"]
"""A blank and a spreadsheet's errors, which are missing in a table of any kind."""
_MISSING = [*_NO_VALUE, "NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "."]
_LIKE_A_NUMBER = r"(?s)[-+\x{2212}(<>'$€£ ]*[.,]?\p{Nd}.*"


class _Text(Cells):
    """A column that is judged by its cells' text."""

    @property
    @abstractmethod
    def _distinct(self) -> tuple[np.ndarray, pa.Array]:
        """Each row's position among the distinct texts, -1 if it is missing; and those texts."""

    def _spelled(self, texts: pa.Array) -> pa.Array:
        """As `parse_numbers` should see them."""
        return pc.utf8_trim_whitespace(texts)

    def _parse(self, texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        return parse_numbers(self._spelled(texts))

    def _quick_numbers(self) -> np.ndarray | None:
        """[row], if a pass that does not look for distinct texts finds only numbers."""
        return None

    @cached_property
    def _parsed(self) -> tuple[np.ndarray, np.ndarray]:
        """[row]: the numbers, and which cells are words instead."""
        if (values := self._quick_numbers()) is not None:
            return values, np.zeros(len(values), bool)
        codes, texts = self._distinct
        values, words = self._parse(texts)
        if matches(texts, "(?i)true|false").all():
            values, words = matches(texts, "(?i)true").astype(float), np.zeros(len(texts), bool)
        return np.append(values, np.nan)[codes], np.append(words, False)[codes]  # the code -1 takes what is appended

    @property
    def floats(self) -> np.ndarray:
        return self._parsed[0]

    @property
    def _all_numbers(self) -> bool:
        return not self._parsed[1].any()

    @cached_property
    def missing(self) -> np.ndarray:
        return np.isnan(self.floats) if self._all_numbers else self._distinct[0] < 0

    def numbers(self, advice: str = "") -> np.ndarray:
        values, words = self._parsed
        if words.any():
            raise self._not_a_number(words, advice)
        return values

    def _not_a_number(self, rows: np.ndarray, advice: str) -> InputError:
        codes, texts = self._distinct
        text = texts.slice(codes[np.argmax(rows)], 1)
        if could_be_thousands(text, ".,")[0]:
            advice = "; its separator could mark thousands or decimals, so save the column with a decimal point alone"
        elif matches(text, r"-?\d{1,3}([.,'\pZ]\d{3})+([.,]\d+)?")[0]:
            advice = "; save the column without thousands separators"
        elif matches(text, r"-?\d+,\d+")[0]:
            advice += "; if this is a decimal comma, save the column with decimal points"
        return self._error(f"has '{shorten(text[0].as_py())}', which is not a plain number{advice}", rows)

    def column(self, factor: bool, shared: bool) -> Column:
        self._require_all()
        if self._all_numbers:
            if not factor or self._floats_keep_labels():
                return self._finite_column(shared)
        elif not factor and self._holds_damaged_numbers():
            return self._finite_column(shared)
        return self._sorted_factor(shared)

    def _sorted_factor(self, shared: bool) -> Column:
        """Levels in numeric order if they are all numbers, and else in alphabetical order."""
        self.check_levels()
        codes, texts = self._levels()
        if self._all_numbers:
            values = self._parse(pa.array(texts))[0]
            order = sorted(range(len(texts)), key=lambda k: (values[k], len(texts[k]), texts[k]))
        else:
            order = sorted(range(len(texts)), key=lambda k: (texts[k].casefold(), texts[k]))
        return factor_of(codes, texts, order, shared)

    def _floats_keep_labels(self) -> bool:
        """Not so for 1.1 and 1.10, for 007 and 7, or for ids with more digits than a float has."""
        texts = self._spelled(self._distinct[1])
        values, words = parse_numbers(texts)
        if words.any():  # truth values
            return True
        if (abs(values) >= EXACT).any() and matches(texts, r"[-+]?\d{16,}").any():
            return False
        count = len(pd.unique(values))
        return count == len(texts) or count == len(set(self._keys()))

    def _holds_damaged_numbers(self) -> bool:
        """Most cells start like a number; or measurements stand among a few words, such as ND, however frequent."""
        codes, texts = self._distinct
        if matches(texts, _LIKE_A_NUMBER)[codes].mean() >= 0.5:
            return True
        values, words = self._parse(texts)
        numbers = values[np.isfinite(values)]
        if (numbers % 1).any():  # fractions are seldom labels
            return bool(len(numbers) >= words.sum() // 2 + 1)
        return bool(len(numbers) >= max(2, words.sum()))

    @cached_property
    def _equal_numbers(self) -> EqualNumbers:
        """In the spellings of `_spelled`. A categorical's labels are taken as they are."""
        texts = self._spelled(self._distinct[1])
        values = parse_numbers(texts)[0]
        if isinstance(self.series.dtype, pd.CategoricalDtype) or pd.Index(values).dropna().is_unique:
            return EqualNumbers({})
        equal = EqualNumbers.among(texts.to_pylist())
        self._refuse_equal_numbers(equal.in_doubt)
        return equal

    def check_levels(self) -> None:
        self._refuse_equal_numbers(self._equal_numbers.in_doubt_as_levels)

    def _refuse_equal_numbers(self, twins: Twins | None) -> None:
        if twins:
            codes, texts = self._distinct
            raise self._error(
                f"has both '{twins.first}' and '{twins.second}'; if they are one number, spell them alike, and if "
                "they are two labels, put a letter before each",
                codes == self._spelled(texts).to_pylist().index(twins.second),
            )

    def _keys(self) -> list[str]:
        """For each distinct text, the one spelling of its label."""
        texts = self._distinct[1]
        keys = [composed(text) for text in texts.to_pylist()]
        if merged := self._equal_numbers.merged:
            keys = [merged.get(text, key) for text, key in zip(self._spelled(texts).to_pylist(), keys, strict=True)]
        return [whole_numbers_bare(key) for key in keys] if self._all_numbers else keys

    def _levels(self) -> tuple[np.ndarray, list[str]]:
        """[row] positions, and the distinct labels."""
        codes, distinct = _merged(self._distinct[0], pa.array(self._keys(), pa.large_string()))
        texts = distinct.to_pylist()
        if not isinstance(self.series.dtype, pd.CategoricalDtype):
            if twins := word_twins(texts):
                problem = f"has both '{twins.first}' and '{twins.second}'; spell them alike, or make them differ"
                raise self._error(problem, codes == texts.index(twins.second))
            if '"' in texts:
                raise self._error("has a ditto mark; write the value out", codes == texts.index('"'))
        return codes, texts


def _merged(codes: np.ndarray, texts: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Positions among `texts` as positions among their distinct values. -1 stays, and a null becomes -1."""
    encoded = texts.dictionary_encode()
    if len(encoded.dictionary) == len(texts):
        return codes, texts
    return np.append(encoded.indices.fill_null(-1), -1)[codes], encoded.dictionary


class Objects(_Text):
    """A DataFrame's column of text, categories, dates or other objects."""

    @cached_property
    def _factorized(self) -> tuple[np.ndarray, pd.Index]:
        return pd.factorize(self.series)

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, pa.Array]:
        codes, values = self._factorized
        texts = pa.array(_as_texts(values), pa.large_string())
        return _merged(codes, pc.if_else(pc.is_in(pc.utf8_trim_whitespace(texts), pa.array(_NO_VALUE)), None, texts))

    @cached_property
    def missing(self) -> np.ndarray:
        return self._distinct[0] < 0

    @cached_property
    def _has_digits(self) -> bool:
        """If not, the column is a factor without more ado, even of the words true and false."""
        return re.search(r"\d", "".join(self._distinct[1].to_pylist())) is not None

    @property
    def _all_numbers(self) -> bool:
        return self._has_digits and super()._all_numbers

    @cached_property
    def labels(self) -> Labels:
        self._require_all()
        codes, values = self._factorized
        if all(isinstance(value, int | float | np.number) for value in values):
            return Labels(codes, values.tolist())
        return Labels(*self._levels())

    def column(self, factor: bool, shared: bool) -> Column:
        self._require_all()
        if isinstance(self.series.dtype, pd.CategoricalDtype):
            codes, texts = self._levels()
            own = self.series.cat.codes.to_numpy()[np.unique(codes, return_index=True)[1]]
            return factor_of(codes, texts, np.argsort(own), shared)
        return super().column(factor, shared) if self._has_digits else self._sorted_factor(shared)


def _as_texts(values: pd.Index) -> list[str]:
    """Dates leave out a time of day that none of them has."""
    if isinstance(values, pd.DatetimeIndex):
        return values.astype(str).tolist()
    return [str(value) for value in (values.to_numpy() if np.asarray(values).dtype == np.float32 else values)]


@dataclass
class Written(_Text):
    """A column of a text file or a workbook. `series` is all of it, since texts are slower to reorder than numbers."""

    rows: np.ndarray | None
    notation: Notation

    @cached_property
    def _raw(self) -> pa.ChunkedArray:
        return pa.chunked_array(pa.array(self.series))

    def _kept(self, values: np.ndarray) -> np.ndarray:
        return values if self.rows is None else values[self.rows]

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, pa.Array]:
        encoded = self._raw.dictionary_encode().combine_chunks()
        codes, texts = np.asarray(encoded.indices, int), encoded.dictionary
        if self.rows is not None:
            codes, present = pd.factorize(codes[self.rows])
            texts = texts.take(present)
        cleaned, quoted = _cleaned(texts), pc.ends_with(texts, QUOTED)
        if pc.any(quoted).as_py() and not 0 < np.isfinite(self._parse(cleaned)[0]).sum() == len(cleaned.drop_null()):
            cleaned = pc.if_else(quoted, pc.utf8_trim_whitespace(texts), cleaned)  # among words, "null" is a word
        return _merged(codes, cleaned)

    def _quick_numbers(self) -> np.ndarray | None:
        if only_numbers(self._spelled(_cleaned(self._raw[:FIRST_FEW]))) is None:
            return None
        values = only_numbers(self._raw)
        if values is None:
            values = only_numbers(self._spelled(_cleaned(self._raw)))
        return None if values is None else self._kept(values)

    def _spelled(self, texts: pa.Array) -> pa.Array:
        return self.notation.with_points(texts)

    def numbers(self, advice: str = "") -> np.ndarray:
        values = super().numbers(advice)
        if (doubtful := self._kept(self.notation.doubtful(self._raw))).any():
            raise self._not_a_number(doubtful, advice)
        return values

    @cached_property
    def labels(self) -> Labels:
        self._require_all()
        if self._all_numbers and self._floats_keep_labels():
            codes, values = pd.factorize(self.floats)
            return Labels(codes, values.tolist())
        return Labels(*self._levels())

    def _floats_keep_labels(self) -> bool:
        return super()._floats_keep_labels() and not self.notation.doubtful(self._distinct[1]).any()


def _cleaned(texts: pa.Array) -> pa.Array:
    """Without the spaces around them, and null where they say that a value is missing."""
    texts = pc.utf8_trim_whitespace(texts)
    absent = pc.is_in(texts, pa.array(_MISSING))
    return pc.if_else(absent, None, texts) if pc.any(absent).as_py() else texts
