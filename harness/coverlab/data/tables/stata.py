"""Stata's files. A variable holds numbers, and some or all of its values may have labels."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

_NO_ANSWER = re.compile(
    r"(?i)refus|declin|missing|unknown|\bdk\b|\bn/?a\b|\bniu\b|(n't|not) know|inapplicable|no (answer|response)"
    r"|not (applicable|answered|asked|stated|available|in universe)"
)


def read_stata(path: Path) -> pd.DataFrame:
    with pd.read_stata(path, iterator=True, convert_categoricals=False) as reader:
        frame, label_sets = reader.read(), reader.value_labels()
        # pandas has no public way to ask which set is a variable's, and its own conversion refuses a repeated label.
        set_names = reader._lbllist
    for (name, column), set_name in zip(frame.items(), set_names, strict=True):
        if column.dtype.kind in "iuf" and set_name in label_sets:
            frame[name] = _with_labels(column, label_sets[set_name])
    return frame


def _with_labels(column: pd.Series, labels: Mapping[float, str]) -> pd.Series:
    """A factor if every value has a label, and else the numbers. A code such as 99 for "refused" is neither."""
    codes = column.dropna().drop_duplicates().sort_values().tolist()
    if plain := [code for code in codes if code not in labels]:
        doubtful = {
            code: f"{code:g} = {labels[code]}"
            for code in codes
            if code in labels and _may_mean_missing(code, labels[code], plain[0], plain[-1])
        }
        return column.astype(object).replace(doubtful) if doubtful else column
    uses = Counter(labels[code] for code in codes)
    levels = [labels[code] if uses[labels[code]] == 1 else f"{labels[code]} ({code:g})" for code in codes]
    return pd.Series(pd.Categorical(column, codes).rename_categories(levels), column.index)


def _may_mean_missing(code: float, label: str, low: float, high: float) -> bool:
    """By its label; or in any language, as a -9 or a 99 that lies apart from the values without labels."""
    if _NO_ANSWER.search(label):
        return True
    if f"{code:g}" in label:  # a top code, "99 or more"
        return False
    return code < 0 <= low if code < low - 1 else code > high + 1 and re.fullmatch(r"9*[789]", f"{code:g}") is not None
