"""Arranges a summary as a table of entries, for any format to write."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd

from coverlab.errors import InputError
from coverlab.reporting import digits, marks, notes
from coverlab.reporting.defaults import (
    are_of_tests,
    depends_on_level,
    leading_measures,
    troubles,
    uses_levels,
    usual_measures,
)
from coverlab.reporting.digits import Digits
from coverlab.reporting.entry import Cell, Entry, lined_up
from coverlab.reporting.labels import (
    CANDIDATES,
    NO_LEVEL,
    NO_TARGET,
    SCENARIO_NAME,
    TEST,
    Labels,
    at_level,
    capitalised,
    in_a_list,
    significance,
)
from coverlab.reporting.narrowing import Narrowed, determine, set_by_the_name
from coverlab.store.results import StoredResults

Names = Sequence[str] | str | None
Key = tuple[Hashable, ...]
"""A row's or a column's value of each dimension on that side of the table."""
_SHORT, _MOST_COLUMNS = 24, 8
"""A table with more rows is long, and a dimension with more values does not go across it unasked."""
_FEW_COLUMNS = 3
_LESSER = ("asymptotic_coverage", "endpoint_distance", "model_error")


class Asked(NamedTuple):
    """The options of a table, beside those that narrow it."""

    measures: Names = None
    rows: Names = None
    columns: Names = None
    digits: Digits = None
    errors: bool = True


class Purpose(NamedTuple):
    """What a format is for."""

    is_read: bool = True
    """By a person, and not a program. A long table is then cut to its leading measures, and numbers are rounded."""
    is_printed: bool = True
    """In a paper. Otherwise names stay as they are typed, and the notes may say what to type."""
    is_narrow: bool = False
    """It has a page's width, so the default table does without its lesser columns."""


@dataclass(frozen=True)
class Layout:
    title: str
    row_names: list[str]
    column_names: list[str]
    rows: list[Key]
    columns: list[Key]
    entries: dict[tuple[Key, Key], Entry]
    notes: list[str]
    truth: str
    """What kind of truth the measures use, if any."""
    with_shares: bool
    """Whether a partial entry gives its share, as it does unless the table has `failed` itself or lacks the room."""
    with_errors: bool
    names: Labels

    def stub(self) -> list[str]:
        """The headings of the rows' labels."""
        return [self.names.dimension(name) for name in self.row_names]

    def tiers(self) -> list[tuple[str, ...]]:
        """Each column's heading, in a part for each of their dimensions."""
        return [tuple(map(self.names.setting, self.column_names, column)) or ("value",) for column in self.columns]

    def headings(self) -> list[str]:
        return [", ".join(parts) for parts in self.tiers()]

    def labels(self, repeat: bool) -> list[list[str]]:
        """Without `repeat`, a label is left out where it and all before it are as in the row above."""
        return [
            [
                self.names.value(name, value) if repeat or row[: k + 1] != above[: k + 1] else ""
                for k, (name, value) in enumerate(zip(self.row_names, row, strict=True))
            ]
            for row, above in zip(self.rows, [(), *self.rows], strict=False)
        ]

    def body(self) -> list[list[Entry | None]]:
        return [[self.entries.get((row, column)) for column in self.columns] for row in self.rows]

    def cells(self) -> list[list[Cell]]:
        """[column][row]."""
        by_column = ([self.entries.get((row, column)) for row in self.rows] for column in self.columns)
        return [lined_up(entries, self.with_shares) for entries in by_column]

    def caption(self) -> str:
        return " ".join([f"{self.title}.", *self.notes])


def names(given: Names) -> list[str]:
    listed = [given] if isinstance(given, str) else given or []
    return [name.strip() for item in listed for name in item.split(",") if name.strip()]


def layout(view: Narrowed, asked: Asked, purpose: Purpose) -> Layout:
    results, rows, columns = view.results, names(asked.rows), names(asked.columns)
    labels = replace(view.labels, in_words=purpose.is_printed, solved=view.labels.solved if purpose.is_read else ())
    places, chosen = digits.by_measure(asked.digits), _chosen_measures(results, names(asked.measures), labels)
    dimensions = [*results.grid, "target", "level", "method", "measure"]
    _check_sides(rows + columns, [*dimensions, *results.solved], labels)
    shown, on_the_rest = view.marked.fillna({"level": NO_LEVEL}), []
    if not (asked.measures or rows or columns):
        of_candidates = shown["method"] == CANDIDATES
        shown = shown[of_candidates if "optimism" in chosen or of_candidates.all() else ~of_candidates]
    is_long = purpose.is_read and len(_distinct(shown, chosen)) > _SHORT and not (rows or columns)
    is_cut = not (asked.measures or rows or columns) and (is_long or chosen[0] == "selected")
    if is_cut:
        chosen, on_the_rest = leading_measures(results), _notes_on_the_rest(results, labels, purpose)
    elif purpose.is_narrow and not asked.measures:
        chosen, on_the_rest = _for_a_page(view, chosen)
    shown = shown[shown["measure"].isin(chosen)]
    labels = replace(labels, of_tests=are_of_tests(shown["measure"].unique()))
    if is_cut and purpose.is_read and shown["level"].nunique() > 1:
        shown = _once_for_all_levels(shown)
    if len(shown) and (shown["method"] == CANDIDATES).all() and "method" not in rows + columns:
        dimensions.remove("method")
    if purpose.is_read and results.manifest["study"] == "selection":
        labels = replace(labels, given={"target": "candidate", **labels.given})
    if is_cut or (is_long and len(chosen) == 1):
        rows, columns = _compact_sides(shown, dimensions, results.grid, purpose)
    else:
        rows, columns = _sides(shown, dimensions, results.grid, rows, columns)
    if "solution" not in chosen:
        rows, dimensions = _with_solved(results, rows, columns), [*results.solved, *dimensions]

    entries = entries_of(shown, asked.errors)
    if purpose.is_read:
        entries = digits.with_places(entries, shown, view.whole.summary, places)
    else:
        by_row = (places.get(name, places.get(None)) for name in shown["measure"].tolist())
        entries = [replace(entry, places=own) for entry, own in zip(entries, by_row, strict=True)]
    row_keys, column_keys = _keys(shown, rows), _keys(shown, columns)
    with_shares = "failed" not in chosen and not (purpose.is_narrow and len(set(column_keys)) > _FEW_COLUMNS)
    is_named = SCENARIO_NAME in results.grid and (
        SCENARIO_NAME in rows + columns or shown[SCENARIO_NAME].nunique() == 1
    )
    told = rows + columns + (set_by_the_name(view.whole.summary, results.grid) if is_named else [])
    constant = [name for name in dimensions if name not in told]
    constant = [name for name in constant if name != "level" or uses_levels(results.summary)]
    return Layout(
        title=(_title_in_words if purpose.is_printed else _title)(results, _constants(shown, constant), labels),
        row_names=rows,
        column_names=columns,
        rows=_in_order(row_keys, rows, shown, chosen),
        columns=_in_order(column_keys, columns, shown, chosen),
        entries=dict(zip(zip(row_keys, column_keys, strict=True), entries, strict=True)),
        notes=[
            *([notes.ERRORS_NOTE] if asked.errors else []),
            *_note_on_the_determined(shown, results.grid, rows + columns, labels),
            *notes.null_note(results, shown, labels),
            *notes.mark_notes(shown, with_shares),
            *notes.run_notes(results, labels),
            *on_the_rest,
        ],
        truth=notes.kinds_of_truth(results, labels),
        with_shares=with_shares,
        with_errors=asked.errors,
        names=labels,
    )


def _chosen_measures(results: StoredResults, asked: list[str], labels: Labels) -> list[str]:
    available = list(results.summary["measure"].unique())
    if asked == ["all"]:
        return available
    for name in asked:
        if available and name not in (*available, "all"):
            raise labels.unknown("measure", name, available)
    return asked or usual_measures(results)


def _distinct(shown: pd.DataFrame, measures: Sequence[str]) -> pd.DataFrame:
    """The rows that a table would have with a column for each of these."""
    return shown.loc[shown["measure"].isin(measures), ["scenario", "target", "level", "method"]].drop_duplicates()


def _once_for_all_levels(shown: pd.DataFrame) -> pd.DataFrame:
    """A measure such as the bias is the same at each."""
    levels = shown["level"].where(shown["measure"].map(depends_on_level), NO_LEVEL)
    return shown.assign(level=levels).drop_duplicates(["scenario", "method", "target", "level", "measure"])


def _check_sides(asked: list[str], dimensions: list[str], labels: Labels) -> None:
    for name in asked:
        if name not in dimensions:
            raise labels.unknown("row or column", name, dimensions)
        if asked.count(name) > 1:
            raise InputError(f"'{name}' can be a row or a column, once")


def _notes_on_the_rest(results: StoredResults, labels: Labels, purpose: Purpose) -> list[str]:
    """For a table of the leading measures alone."""
    said, leading, trouble = [], leading_measures(results), troubles(results.summary)
    if not purpose.is_printed and (rest := [name for name in usual_measures(results) if name not in leading + trouble]):
        said.append(f"Other measures: coverlab show DIR --measures {','.join(rest)} (or all)")
    if hidden := [labels.measure(name) for name in trouble if name != "failed"]:
        said.append(f"Not 0, and not in this table: {in_a_list(hidden)}.")
    return said


def _for_a_page(view: Narrowed, usual: list[str]) -> tuple[list[str], list[str]]:
    """The measures and a note. A truth that is the same in every row goes in the note."""
    kept = [name for name in usual if name not in _LESSER]
    if "truth" not in kept or len(kept) == 1:
        return kept, []
    rows = view.marked[view.marked["measure"] == "truth"]
    truths = set(map(str, digits.with_places(entries_of(rows), rows, view.whole.summary, {})))
    if len(truths) > 1:
        return kept, []
    return [name for name in kept if name != "truth"], [f"The true value is {truths.pop()}."]


def _varying(shown: pd.DataFrame, dimensions: list[str]) -> list[str]:
    return [name for name in dimensions if name == "method" or shown[name].nunique() > 1]


def _without_those_determined(
    shown: pd.DataFrame, varying: list[str], grid: Sequence[str], asked: Sequence[str] = ()
) -> list[str]:
    """The grid names that were asked for stand for those that they determine, and so does a scenario's name."""
    given = [name for name in asked if name in grid]
    kept = [name for name in varying if name in asked or name not in grid or not determine(shown, given, name)]
    if SCENARIO_NAME not in kept:
        return kept
    return [name for name in kept if name in asked or name not in set_by_the_name(shown, grid)]


def _note_on_the_determined(shown: pd.DataFrame, grid: Sequence[str], sides: list[str], labels: Labels) -> list[str]:
    """Names what varies and is on neither side, unless it is a scenario's name or the name shown stands for it."""
    told = [*sides, SCENARIO_NAME, *(set_by_the_name(shown, grid) if SCENARIO_NAME in sides else [])]
    hidden = [labels.dimension(name) for name in grid if name not in told and shown[name].nunique() > 1]
    return [f"Also varying, with the factors shown: {in_a_list(hidden)}."] if hidden else []


def _sides(
    shown: pd.DataFrame, dimensions: list[str], grid: Sequence[str], rows: list[str], columns: list[str]
) -> tuple[list[str], list[str]]:
    """The dimensions of the rows and of the columns. Whatever varies and was not asked for goes on the other side."""
    varying = _without_those_determined(shown, _varying(shown, dimensions), grid, rows + columns)
    if rows and not columns:
        columns = [name for name in varying if name not in rows]
    if not columns and "measure" not in rows:
        columns = ["measure"]
    return rows + [name for name in varying if name not in rows + columns], columns


def _compact_sides(
    shown: pd.DataFrame, dimensions: list[str], grid: Sequence[str], purpose: Purpose
) -> tuple[list[str], list[str]]:
    """The methods go across, or if they are many a grid name does. Each measure has a block of rows."""
    varying = _without_those_determined(shown, _varying(shown, dimensions), grid)
    few = [name for name in varying if name in ("method", *grid) and 1 < shown[name].nunique() <= _MOST_COLUMNS]
    if not purpose.is_read:
        few = ["method"] if "method" in varying and shown["method"].nunique() <= _MOST_COLUMNS else []
    across = few[-1] if few else "measure"
    return sorted((name for name in varying if name != across), key=lambda name: name != "measure"), [across]


def _with_solved(results: StoredResults, rows: list[str], columns: list[str]) -> list[str]:
    """Solved values stand beside the grid's, wherever a row is of one scenario. They add no rows."""
    if not {*results.grid, *results.solved}.isdisjoint(columns):
        return rows
    place = max((k + 1 for k, name in enumerate(rows) if name in results.grid), default=0)
    return [*rows[:place], *(name for name in results.solved if name not in rows), *rows[place:]]


def _constants(shown: pd.DataFrame, dimensions: list[str]) -> dict[str, Any]:
    """The one value that each of these has."""
    values = {name: shown[name].iloc[0] for name in dimensions if shown[name].nunique() == 1}
    nothing = (("level", NO_LEVEL), ("target", NO_TARGET), ("target", TEST))
    return {name: value for name, value in values.items() if (name, value) not in nothing}


def _title(results: StoredResults, constants: dict[str, Any], labels: Labels) -> str:
    parts = [
        f"{significance(value)} level"
        if name == "level" and labels.of_tests
        else f"{labels.dimension(name)} {labels.value(name, value)}"
        for name, value in constants.items()
    ]
    return notes.title(results) + (f"; {', '.join(parts)}" if parts else "")


def _title_in_words(results: StoredResults, constants: dict[str, Any], labels: Labels) -> str:
    """As in "Coverage at level 0.95, for n = 50; 3 scenarios of 2,000 replicates". A paper has no use for its name."""
    subject = labels.measure(constants["measure"]) if "measure" in constants else "results"
    if "level" in constants:
        subject += f" {at_level(constants['level'], labels.of_tests)}"
    settings = [
        f"target {labels.value(name, value)}" if name == "target" else labels.setting(name, value)
        for name, value in constants.items()
        if name not in ("measure", "level")
    ]
    return capitalised(subject) + (f", for {', '.join(settings)}" if settings else "") + f"; {notes.size(results)}"


def _keys(shown: pd.DataFrame, side: list[str]) -> list[Key]:
    """One for each row of the summary that is shown."""
    if not side:
        return [()] * len(shown)
    return list(zip(*(shown[name].tolist() for name in side), strict=True))


def _in_order(keys: list[Key], side: list[str], shown: pd.DataFrame, measures: list[str]) -> list[Key]:
    """Each key once. Measures come as they were asked for, and other values as the summary has them."""
    orders = [measures if name == "measure" else shown[name].unique().tolist() for name in side]
    positions = [{value: k for k, value in enumerate(order)} for order in orders]
    return sorted(set(keys), key=lambda key: [position[value] for position, value in zip(positions, key, strict=True)])


def entries_of(shown: pd.DataFrame, with_errors: bool = True) -> list[Entry]:
    fields = (shown[name].tolist() for name in ("value", "mcse", marks.IS_OFF, "used", marks.SHARE, marks.IS_HEAVY))
    return [
        Entry(value, mcse, off, used, share, heavy, None, with_errors)
        for value, mcse, off, used, share, heavy in zip(*fields, strict=True)
    ]
