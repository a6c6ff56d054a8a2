"""Arranges a summary as a table of entries, for any format to write."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import pandas as pd

from coverlab.errors import InputError, unknown
from coverlab.reporting import marks
from coverlab.reporting.defaults import measures_at_a_glance, troubles, uses_levels, usual_measures
from coverlab.reporting.entry import Entry
from coverlab.reporting.notes import ERRORS_NOTE, kinds_of_truth, mark_notes, run_notes, title
from coverlab.store.results import StoredResults

Names = Sequence[str] | str | None
Key = tuple[Hashable, ...]
"""A row's or a column's value of each dimension on that side of the table."""
CANDIDATES = "(candidates)"
"""The method under which a selection study describes each candidate."""
_ROWS_AT_A_GLANCE, _METHODS_AS_COLUMNS = 24, 8
_NO_LEVEL, _NO_TARGET = -1, "(all)"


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
    """Whether a partial entry gives its share, as it does unless the table has `failed` itself."""

    def headings(self) -> list[str]:
        return [", ".join(map(_heading, self.column_names, column)) or "value" for column in self.columns]

    def labels(self, repeat: bool) -> list[list[str]]:
        """Without `repeat`, a label is left out where it and all before it are as in the row above."""
        return [
            [label(value) if repeat or row[: k + 1] != above[: k + 1] else "" for k, value in enumerate(row)]
            for row, above in zip(self.rows, [(), *self.rows], strict=False)
        ]

    def body(self) -> list[list[Entry | None]]:
        return [[self.entries.get((row, column)) for column in self.columns] for row in self.rows]


def _heading(dimension: str, value: object) -> str:
    return label(value) if dimension in ("method", "measure", "target") else f"{dimension} = {label(value)}"


def label(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def names(given: Names) -> list[str]:
    listed = [given] if isinstance(given, str) else given or []
    return [name.strip() for item in listed for name in item.split(",") if name.strip()]


def layout(
    results: StoredResults, measures: Names = None, rows: Names = None, columns: Names = None, glance: bool = False
) -> Layout:
    """With `glance`, a long default table becomes the main measure alone, with a column for each method."""
    summary, rows, columns = results.summary, names(rows), names(columns)
    chosen = _chosen_measures(results, names(measures))
    dimensions = [*results.grid, "target", "level", "method", "measure"]
    _check_sides(rows + columns, [*dimensions, *results.solved])
    shown, notes = summary[summary["measure"].isin(chosen)].fillna({"level": _NO_LEVEL}), run_notes(results)
    if not (measures or rows or columns):
        of_candidates = shown["method"] == CANDIDATES
        shown = shown[of_candidates if "optimism" in chosen else ~of_candidates]
        is_long = glance and len(shown[["scenario", "target", "level", "method"]].drop_duplicates()) > _ROWS_AT_A_GLANCE
        if (is_long or chosen[0] == "selected") and shown["method"].nunique() <= _METHODS_AS_COLUMNS:
            shown, columns = shown[shown["measure"].isin(measures_at_a_glance(results))], ["method"]
            notes += _notes_on_the_rest(summary, is_long)
    rows, columns = _sides(shown, dimensions, results.grid, rows, columns)
    if "solution" not in chosen:
        rows, dimensions = _with_solved(results, rows, columns), [*results.solved, *dimensions]
    row_keys, column_keys, entries = _keys(shown, rows), _keys(shown, columns), _entries(summary, shown.index)
    with_shares = not (shown["measure"] == "failed").any()
    constant = [name for name in dimensions if name not in rows + columns and (name != "level" or uses_levels(summary))]
    return Layout(
        title=title(results) + _constants(shown, constant),
        row_names=rows,
        column_names=columns,
        rows=_in_order(row_keys, rows, shown, chosen),
        columns=_in_order(column_keys, columns, shown, chosen),
        entries=dict(zip(zip(row_keys, column_keys, strict=True), entries, strict=True)),
        notes=[ERRORS_NOTE, *mark_notes(entries, with_shares), *notes],
        truth=kinds_of_truth(results),
        with_shares=with_shares,
    )


def _chosen_measures(results: StoredResults, asked: list[str]) -> list[str]:
    available = list(results.summary["measure"].unique())
    if asked == ["all"]:
        return available
    for name in asked:
        if available and name not in (*available, "all"):
            raise unknown("measure", name, available)
    return asked or usual_measures(results)


def _check_sides(asked: list[str], dimensions: list[str]) -> None:
    for name in asked:
        if name not in dimensions:
            raise unknown("row or column", name, dimensions)
        if asked.count(name) > 1:
            raise InputError(f"'{name}' can be a row or a column, once")


def _notes_on_the_rest(summary: pd.DataFrame, is_long: bool) -> list[str]:
    """For a table of the main measure alone."""
    notes = []
    if is_long and (summary["measure"] == "width").any():
        notes.append("Other measures: coverlab show DIR --measures bias,width (or all)")
    elif is_long and (summary["measure"] == "rmse").any():
        notes.append("Other measures: coverlab show DIR --measures rmse (or all)")
    if hidden := [name for name in troubles(summary) if name != "failed"]:
        notes.append(f"Not 0, and not in this table: {', '.join(hidden)}.")
    return notes


def _sides(
    shown: pd.DataFrame, dimensions: list[str], grid: Sequence[str], rows: list[str], columns: list[str]
) -> tuple[list[str], list[str]]:
    """The dimensions of the rows and of the columns. Whatever varies and was not asked for goes on the other side."""
    varying = [name for name in dimensions if name == "method" or shown[name].nunique() > 1]
    if "scenario_name" in varying and not (rows or columns):
        by_name = shown.groupby("scenario_name")
        told_by_the_name = [name for name in grid if name != "scenario_name" and by_name[name].nunique().max() <= 1]
        varying = [name for name in varying if name not in told_by_the_name]
    if rows and not columns:
        columns = [name for name in varying if name not in rows]
    if not columns and "measure" not in rows:
        columns = ["measure"]
    return rows + [name for name in varying if name not in rows + columns], columns


def _with_solved(results: StoredResults, rows: list[str], columns: list[str]) -> list[str]:
    """Solved values stand beside the grid's, wherever a row is of one scenario. They add no rows."""
    if not {*results.grid, *results.solved}.isdisjoint(columns):
        return rows
    place = max((k + 1 for k, name in enumerate(rows) if name in results.grid), default=0)
    return [*rows[:place], *(name for name in results.solved if name not in rows), *rows[place:]]


def _constants(shown: pd.DataFrame, dimensions: list[str]) -> str:
    """The end of a title: the one value that each of these has."""
    values = {name: shown[name].iloc[0] for name in dimensions if shown[name].nunique() == 1}
    parts = [f"{name} {label(value)}" for name, value in values.items() if value not in (_NO_LEVEL, _NO_TARGET)]
    return f"; {', '.join(parts)}" if parts else ""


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


def _entries(summary: pd.DataFrame, shown: pd.Index) -> list[Entry]:
    """The marks of the rows that are shown depend on other rows too."""
    fields = [summary["value"], summary["mcse"], marks.off_nominal(summary), summary["used"]]
    fields += [marks.share_used(summary), marks.heavy_tailed(summary)]
    return list(map(Entry, *(field.loc[shown].tolist() for field in fields)))
