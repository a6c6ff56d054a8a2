"""Users' tables: a DataFrame, Parquet, or CSV as spreadsheets save it."""

import csv
import io
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverlab.errors import InputError, shorten, unknown
from coverlab.expressions.graph import Column

_MISSING = ["", "NA", "N/A", "n/a", "na", "NaN", "nan", "#N/A", "NULL", "null", "."]
_DECIMAL_COMMA = r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?"
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:{}\d{{3}})+"
_LIKE_A_NUMBER = r"[-+(<>'$€£ ]*[.,]?\d"


class Table:
    """`frame`'s index says where each row is: its line in a CSV file, or its label."""

    def __init__(self, frame: pd.DataFrame, source: str = "the table", unit: str = "row") -> None:
        self.frame, self.source, self.unit = frame, source, unit
        self._labels, self._series = frame.columns.tolist(), dict[str, pd.Series]()
        self.names = [str(name).strip() for name in self._labels]
        if len(frame) == 0:
            raise InputError("there are no rows", source)

    @staticmethod
    def of(data: Any) -> "Table":
        if isinstance(data, pd.DataFrame):
            return Table(data)
        if isinstance(data, Mapping):
            try:
                return Table(pd.DataFrame(data))
            except ValueError as error:
                raise InputError(f"the columns do not make a table: {error}") from None
        if not isinstance(data, str | os.PathLike):
            raise InputError(f"a table is a DataFrame, a dict of columns or a file's path, not {type(data).__name__}")
        path = Path(data)
        try:
            if path.suffix.lower() in (".parquet", ".pq") or path.is_dir():
                return Table(pd.read_parquet(path), str(path))
            return Table(_read_csv(path.read_text(encoding="utf-8-sig"), str(path)), str(path), "line")
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror or error}", str(path)) from None
        except UnicodeDecodeError as error:
            line = error.object[: error.start].count(b"\n") + 1
            raise InputError("not UTF-8 text; save it as 'CSV UTF-8'", f"{path}, line {line}") from None
        except InputError:
            raise
        except (ValueError, csv.Error) as error:
            raise InputError(f"cannot read it as a table: {str(error).strip()}", str(path)) from None

    def _positions(self, name: str) -> list[int]:
        """Of the columns with that name; if none has it, in any letter case."""
        exact = [k for k, own in enumerate(self.names) if own == name]
        return exact or [k for k, own in enumerate(self.names) if own.casefold() == str(name).casefold()]

    def __contains__(self, name: str) -> bool:
        return bool(self._positions(name))

    def series(self, name: str) -> pd.Series:
        if name not in self._series:
            if not (found := self._positions(name)):
                raise unknown("column", name, self.names, self.source)
            if len(found) > 1:
                raise InputError(f"two columns are named '{name}'", self.source)
            self._series[name] = self.frame[self._labels[found[0]]]
        return self._series[name]

    def place(self, position: Any) -> str:
        return f"{self.source}, {self.unit} {self.frame.index[position]}"

    def complete(self, names: Iterable[str]) -> "Table":
        """Without the rows that lack one of these columns."""
        missing = np.any([self.series(name).isna().to_numpy() for name in names], axis=0)
        return Table(self.frame[~missing], self.source, self.unit) if missing.any() else self

    def labels(self, name: str) -> np.ndarray:
        """A number from 0 for each distinct value."""
        codes = pd.factorize(self.series(name))[0]
        self._require(name, codes >= 0)
        return codes

    def numbers(self, name: str) -> np.ndarray:
        """A numeric column, with NaN where a value is missing."""
        series = self.series(name)
        if series.dtype.kind in "biuf":
            return (
                series.to_numpy(float, na_value=np.nan)
                if not isinstance(series.dtype, np.dtype)
                else series.to_numpy(float)
            )
        values = pd.to_numeric(series.astype(object), errors="coerce").to_numpy(float)
        if (bad := np.isnan(values) & series.notna().to_numpy()).any():
            self._not_a_number(name, bad, "")
        return values

    def column(self, name: str, factor: bool = False, shared: bool = False) -> Column:
        """Numbers, or text as a factor.

        A missing value is refused. Text that looks like damaged numbers needs `factor`.
        """
        series = self.series(name)
        if series.dtype.kind not in "biuf":
            codes, found = pd.factorize(series, sort=isinstance(series.dtype, pd.CategoricalDtype))
            self._require(name, codes >= 0)
            texts = [str(level) for level in found]
            numeric = np.array([bool(re.match(_LIKE_A_NUMBER, text)) for text in texts])[codes]
            if factor or isinstance(series.dtype, pd.CategoricalDtype) or numeric.mean() < 0.5:
                return self._factor(name, codes, texts, isinstance(series.dtype, pd.CategoricalDtype), shared)
            if pd.to_numeric(pd.Series(texts), errors="coerce").isna().any():
                bad = pd.to_numeric(series.astype(str), errors="coerce").isna().to_numpy()
                self._not_a_number(name, bad, f"; if the column holds categories, write C({name})")
        values = self.numbers(name)
        self._require(name, np.isfinite(values))
        return Column(values, shared=shared)

    def _factor(self, name: str, codes: np.ndarray, texts: list[str], ordered: bool, shared: bool) -> Column:
        folded: dict[str, str] = {}
        for code, text in enumerate(texts):
            if (twin := folded.setdefault(text.casefold(), text)) != text and len(text) > 2 and not ordered:
                message = f"column '{name}' has both '{twin}' and '{text}'; spell them alike, or make them differ"
                raise InputError(message, self.place(np.argmax(codes == code)))
        levels = texts if ordered else sorted(set(texts), key=lambda text: (text.casefold(), text))
        position = {level: k for k, level in enumerate(levels)}
        return Column(np.array([position[text] for text in texts])[codes], tuple(levels), shared)

    def _require(self, name: str, present: np.ndarray) -> None:
        if not present.all():
            first = int(np.argmin(present))
            if not pd.isna(self.series(name).iloc[first]):
                raise InputError(f"column '{name}' is infinite here", self.place(first))
            raise InputError(
                f"column '{name}' has a missing value ({np.count_nonzero(~present)} in all); remove those rows, "
                "or when fitting a table ask for that with missing='drop' (--missing drop)",
                self.place(first),
            )

    def _not_a_number(self, name: str, bad: np.ndarray, advice: str) -> None:
        first = int(np.argmax(bad))
        value = shorten(str(self.series(name).iloc[first]))
        if re.fullmatch(_GROUPED.format("[.,]"), value):
            advice = "; its separator could mark thousands or decimals, so save the column with a decimal point alone"
        raise InputError(f"column '{name}' has '{value}', which is not a plain number{advice}", self.place(first))


def _read_csv(text: str, source: str) -> pd.DataFrame:
    head = list(itertools.islice(io.StringIO(text), 200))
    delimiter, skip, names = max((_header(head, delimiter) for delimiter in ",;\t|"), key=lambda found: len(found[2]))
    if not names:
        raise InputError("the file is empty", source)
    if all(re.fullmatch(r"[-+.,\d eE]*\d", name) for name in names):
        raise InputError("the first row holds numbers; it should name the columns", f"{source}, line {skip}")
    body = pd.read_csv(
        io.StringIO("\n" * skip + "".join(itertools.islice(io.StringIO(text), skip, None))),
        sep=delimiter,
        header=None,
        names=range(2 + max(len(row) for row in csv.reader(head, delimiter=delimiter))),
        skiprows=skip,
        skip_blank_lines=False,
        skipinitialspace=True,
        dtype=str,
        na_filter=False,
    )
    body = body.fillna("").apply(lambda column: column.str.strip()).set_axis(body.index + skip + 1)
    filled = (body != "").to_numpy()
    if (beyond := filled[:, len(names) :].any(axis=1)).any():
        line = body.index[np.argmax(beyond)]
        raise InputError(
            f"more values than the {len(names)} named columns (a decimal comma?)", f"{source}, line {line}"
        )
    used = filled.any(axis=1)
    # In a table of one column, an empty line between values is a missing value.
    used = used if len(names) > 1 else np.maximum.accumulate(used) & np.maximum.accumulate(used[::-1])[::-1]
    body = body.iloc[used, : len(names)]
    totals = body[0].str.fullmatch(r"(?i)(grand )?total:?|sum:?|average:?|mean:?")
    if len(body) > 1 and totals.iloc[-1] and totals.sum() == 1:
        raise InputError(
            f"the last row is a '{body[0].iloc[-1]}', not data; remove it", f"{source}, line {body.index[-1]}"
        )
    body = body.where(~body.isin(_MISSING))
    commas = delimiter != "," and any(_has_decimal_commas(body[k].dropna()) for k in body)
    return pd.DataFrame({k: _typed(body[k], commas) for k in body}).set_axis(names, axis=1)


def _header(lines: list[str], delimiter: str) -> tuple[str, int, list[str]]:
    """The delimiter, the lines up to and including the header, and the names.

    Titles above the header are passed over.
    """
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    rows = [(line, row) for line, row in rows if any(row) and not re.match("#( |$)|sep=", row[0])]
    widths = Counter(max(k + 1 for k, cell in enumerate(row) if cell) for _, row in rows)
    if not rows:
        return delimiter, 0, []
    usual = max(widths, key=lambda width: (widths[width], width))
    for line, row in rows[:20]:
        named = sum(map(bool, row))
        if named >= usual or (named == usual - 1 and not row[0] and (named > 1 or len(row) == usual)):
            if line == rows[0][0] or not any(re.fullmatch(r"[-+.\d eE]*\d", cell) for cell in row):
                return delimiter, line, row[: max(k + 1 for k, cell in enumerate(row) if cell)]
            break
    return delimiter, *rows[0]


def _has_decimal_commas(texts: pd.Series) -> bool:
    return bool((texts.str.fullmatch(_DECIMAL_COMMA) & ~texts.str.fullmatch(_GROUPED.format(","))).any())


def _typed(texts: pd.Series, commas: bool) -> pd.Series:
    """Numbers where every value is one without doubt; otherwise the text, for `Table.column` to judge."""
    plain = texts.str.replace("\N{MINUS SIGN}", "-")
    if commas:
        if plain.str.fullmatch(_GROUPED.format(r"\.")).any():
            return texts.str.replace(r"^([-+]?\d+\.\d{3})$", r"\1 (in a file with decimal commas)", regex=True)
        plain = plain.str.replace(",", ".")
    if (
        len(words := plain.dropna())
        and words.iloc[0].lower() in ("true", "false")
        and words.str.lower().isin(["true", "false"]).all()
    ):
        return (plain.str.lower() == "true").astype(float).where(plain.notna())
    try:
        return plain.astype(float)
    except ValueError:
        return texts
