"""The part of some results that a table or figure is asked to show, with its marks and its printed names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from coverlab.errors import InputError, unknown
from coverlab.measures import MEASURES
from coverlab.reporting import marks
from coverlab.reporting.labels import CANDIDATES, NO_TARGET, SCENARIO_NAME, TEST, Labels, label
from coverlab.store.results import StoredResults
from coverlab.text import as_decimal

Where = Mapping[str, object] | Sequence[str] | str | None
"""For each name a value or a list of them; or the same as text, such as "n=25,100"."""
GivenLabels = Mapping[str, str] | Sequence[str] | None
"""By name; or as texts such as "hc3=HC3"."""


class Narrowed:
    def __init__(self, whole: StoredResults, where: Where = None, labels: GivenLabels = None) -> None:
        self.whole = self.results = whole
        self.labels = Labels(whole.manifest.get("labels", {}) | _labels(whole, labels), solved=whole.solved)
        if conditions := conditions_of(where):
            summary = _matching(whole, conditions, self.labels)
            scenarios = whole.scenarios[whole.scenarios["scenario"].isin(summary["scenario"])]
            self.results = replace(whole, summary=summary, scenarios=scenarios)

    @cached_property
    def marked(self) -> pd.DataFrame:
        """Its summary with the columns of `marks`, which depend on the rows that are left out too."""
        return self.results.summary.join(marks.of(self.whole))


def varying(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Those that tell rows apart, leaving out any that the others determine."""
    kept: list[str] = []
    combinations = 1
    for name in sorted(names, key=lambda name: name != SCENARIO_NAME):
        if (with_it := len(frame[[*kept, name]].drop_duplicates())) > combinations:
            kept.append(name)
            combinations = with_it
    return kept


def determine(frame: pd.DataFrame, names: Sequence[str], other: str) -> bool:
    """Whether the other has one value for each combination of theirs."""
    return bool(names) and not frame[[*names, other]].drop_duplicates().duplicated(list(names)).any()


def set_by_the_name(frame: pd.DataFrame, grid: Sequence[str]) -> list[str]:
    """The grid names that differ between named scenarios, and within none."""
    others = [name for name in grid if name != SCENARIO_NAME] if SCENARIO_NAME in grid else []
    return [name for name in others if frame[name].nunique() > 1 and determine(frame, [SCENARIO_NAME], name)]


def at_one_level(rows: pd.DataFrame) -> pd.DataFrame:
    """The one nearest 0.95."""
    if not len(levels := rows["level"].dropna().unique()):
        return rows
    return rows[rows["level"].isna() | (rows["level"] == min(levels, key=lambda level: abs(level - 0.95)))]


def as_rivals(rows: pd.DataFrame) -> pd.DataFrame:
    """One measure's rows, with whatever is to be compared as their methods.

    Where only the candidates have the measure, they are. Tests join the intervals, if those have just one target.
    """
    if (of_candidates := rows["method"] == CANDIDATES).all():
        return rows.assign(method=rows["target"], target=NO_TARGET)
    targets = set(rows["target"]) - {TEST}
    return rows[~of_candidates].assign(target=targets.pop()) if len(targets) == 1 else rows[~of_candidates]


def conditions_of(where: Where) -> dict[str, list[object]]:
    if isinstance(where, Mapping):
        return {
            name: list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
            for name, wanted in where.items()
        }
    conditions: dict[str, list[object]] = {}
    for text in [where] if isinstance(where, str) else where or ():
        name, _, wanted = str(text).partition("=")
        if not wanted.strip():
            raise InputError(f"'where' takes a name and its values, as in n=100 or n=25,100, and not '{text}'")
        conditions.setdefault(name.strip(), []).append(wanted.strip())
    return conditions


def _matching(results: StoredResults, conditions: Mapping[str, Sequence[object]], labels: Labels) -> pd.DataFrame:
    summary, dimensions = results.summary, [*results.grid, *results.solved, "scenario", "method", "target", "level"]
    for name, wanted in conditions.items():
        if name not in dimensions:
            raise labels.unknown("choice", name, dimensions)
        known = results.summary[name].dropna().unique().tolist()
        is_wanted = summary[name].isin([value for one in wanted for value in _values_meant(name, one, known, labels)])
        summary = summary[is_wanted | summary[name].isna()]
    if summary.empty:
        raise InputError(f"there are no results with those values of {' and '.join(conditions)} together")
    return summary


def _values_meant(name: str, wanted: object, known: Sequence[object], labels: Labels) -> list[object]:
    """Text is one value if it can be, as in "normal(0, 1)", and otherwise several with commas between them."""
    text = label(wanted).strip()
    if same := [value for value in known if label(value) == text]:
        return same
    if (number := as_decimal(text)) is not None:
        numbers = [value for value in known if isinstance(value, int | float)]
        if near := [value for value in numbers if np.isclose(value, float(number), rtol=1e-9, atol=0)]:
            return [*near]
    elif "," in text and text.count("(") == text.count(")"):
        parts = _outside_brackets(text)
        if len(parts) > 1:
            return [value for part in parts for value in _values_meant(name, part, known, labels)]
    raise labels.unknown(f"value of {name}", text, map(label, known))


def _outside_brackets(text: str) -> list[str]:
    """Its parts between the commas that are in no brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def _labels(results: StoredResults, given: GivenLabels) -> dict[str, str]:
    if not given:
        return {}
    summary, dimensions = results.summary, [*results.grid, *results.solved, "method", "target", "level", "measure"]
    values = (value for name in dimensions for value in summary[name].unique() if isinstance(value, str))
    known = [*dimensions, *values, *MEASURES]
    if not isinstance(given, Mapping):
        given = dict(_name_and_label(text, known) for text in ([given] if isinstance(given, str) else given))
    for name in given:
        if name not in known:
            raise unknown("name to label", str(name), known)
    return {name: str(text) for name, text in given.items()}


def _name_and_label(text: str, known: Iterable[str]) -> tuple[str, str]:
    """Either may have an = of its own."""
    if "=" not in text:
        raise InputError(f"a label is given as NAME=TEXT, as in hc3=HC3, and not '{text}'")
    name = max((name for name in known if text.startswith(f"{name}=")), key=len, default=text.partition("=")[0])
    return name, text[len(name) + 1 :]
