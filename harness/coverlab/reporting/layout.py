"""Arranges a summary as a table of formatted entries, for any format to write."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from coverlab.errors import InputError, unknown
from coverlab.reporting import marks
from coverlab.reporting.defaults import main_measure, troubles, usual_measures
from coverlab.store.results import StoredResults

Names = Sequence[str] | str | None
_AT_A_GLANCE = 24


@dataclass(frozen=True)
class Entry:
    value: float
    mcse: float
    off_nominal: bool = False
    used: int = 0
    share: float = 1.0
    """Of the replicates, that the value rests on."""
    heavy_tailed: bool = False

    def numbers(self) -> tuple[str, str]:
        """The value to the last digit that its error leaves meaningful, and that error; an exact value has none."""
        if not math.isfinite(self.value):
            return "n/a" if math.isnan(self.value) else str(self.value), ""
        if not 1e-6 * abs(self.value) < self.mcse < math.inf and not (self.mcse > 0 and abs(self.value) > 1e5):
            return f"{self.value:.{6 if abs(self.value) < 1e6 else 12}g}", ""
        places = -math.floor(math.log10(self.mcse / 3))  # the error keeps one digit, or two if it starts with 1 or 2
        if not -6 < places < 10:
            digits = max(0, math.floor(math.log10(max(abs(self.value), self.mcse))) + places)
            return f"{self.value:.{digits}e}", f"{self.mcse:.1e}"
        return tuple(f"{round(x, places) + 0.0:.{max(0, places)}f}" for x in (self.value, self.mcse))  # type: ignore[return-value]

    def marks(self, with_share: bool = False) -> str:
        signs = {"*": self.off_nominal, marks.HEAVY: self.heavy_tailed, marks.PARTIAL: self.share < 1}
        shown = "".join(sign for sign, applies in signs.items() if applies)
        return shown + marks.percent(self.share) if with_share and self.share < 1 else shown

    def unmarked(self) -> str:
        value, error = self.numbers()
        return f"{value} ({error})" if error else value

    def __str__(self) -> str:
        return self.unmarked() + self.marks()


@dataclass(frozen=True)
class Layout:
    title: str
    row_names: list[str]
    column_names: list[str]
    rows: list[tuple[Any, ...]]
    columns: list[tuple[Any, ...]]
    entries: dict[tuple[tuple[Any, ...], tuple[Any, ...]], Entry]
    notes: list[str]
    with_shares: bool = False
    """Whether a partial entry gives its share, as it does unless the table has `failed` itself."""

    def headings(self) -> list[str]:
        named = [name not in ("method", "measure", "target") for name in self.column_names]
        parts = [zip(self.column_names, named, column, strict=True) for column in self.columns]
        return [
            ", ".join(f"{name} = {label(v)}" if show else label(v) for name, show, v in part) or "value"
            for part in parts
        ]

    def labels(self, repeat: bool) -> list[list[str]]:
        """Without `repeat`, a label is left out where it and all before it are as in the row above."""
        pairs = zip(self.rows, [(), *self.rows], strict=False)
        return [
            ["" if not repeat and row[: k + 1] == above[: k + 1] else label(v) for k, v in enumerate(row)]
            for row, above in pairs
        ]

    def body(self) -> list[list[Entry | None]]:
        return [[self.entries.get((row, column)) for column in self.columns] for row in self.rows]


def label(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def names(given: Names) -> list[str]:
    listed = [given] if isinstance(given, str) else given or []
    return [name.strip() for item in listed for name in item.split(",") if name.strip()]


def layout(
    results: StoredResults, measures: Names = None, rows: Names = None, columns: Names = None, glance: bool = False
) -> Layout:
    """With `glance`, a long default table becomes the main measure alone, with a column for each method."""
    summary, rows, columns = results.summary, names(rows), names(columns)
    available = list(dict.fromkeys(summary["measure"]))
    chosen = available if names(measures) == ["all"] else names(measures) or usual_measures(results)
    for name in names(measures):
        if name not in (*available, "all") and available:
            raise unknown("measure", name, available)
    dimensions = [*results.grid, "target", "level", "method", "measure"]
    for name in (*rows, *columns):
        if name not in dimensions:
            raise unknown("row or column", name, dimensions)
        if (rows + columns).count(name) > 1:
            raise InputError(f"'{name}' can be a row or a column, once")
    frame, notes = summary[summary["measure"].isin(chosen)].fillna({"level": -1}), _notes(results)
    if not (measures or rows or columns):
        frame = frame[(frame["method"] == "(candidates)") == ("optimism" in chosen)]
        long = glance and len(frame[["scenario", "target", "level", "method"]].drop_duplicates()) > _AT_A_GLANCE
        if (long or chosen[0] == "selected") and frame["method"].nunique() <= 8:
            frame, columns = frame[frame["measure"] == main_measure(results)], ["method"]
            notes += ["Other measures: coverlab show DIR --measures bias,width (or all)"] * (
                long and "width" in available
            )
            if hidden := [name for name in troubles(summary) if name != "failed"]:
                notes.append(f"Not 0, and not in this table: {', '.join(hidden)}.")
    varying = [name for name in dimensions if frame[name].nunique() > 1 or name == "method"]
    if "scenario_name" in varying and not (rows or columns):
        varying = [
            n
            for n in varying
            if n == "scenario_name" or frame.groupby("scenario_name")[n].nunique().max() > 1 or n not in results.grid
        ]
    columns = (
        columns
        or ([name for name in varying if name not in rows] if rows else [])
        or ["measure"] * ("measure" not in rows)
    )
    rows += [name for name in varying if name not in (*rows, *columns)]
    fixed = [name for name in dimensions if name not in (*rows, *columns) and frame[name].nunique() == 1]
    said = [f"{name} {label(value)}" for name in fixed if (value := frame[name].iloc[0]) not in (-1, "(all)")]
    order = {
        name: {value: k for k, value in enumerate(chosen if name == "measure" else frame[name].unique().tolist())}
        for name in dimensions
    }
    keys = [
        list(zip(*(frame[name].tolist() for name in side), strict=True)) if side else [()] * len(frame)
        for side in (rows, columns)
    ]
    entries = _entries(summary, frame.index)
    cells = dict(zip(zip(*keys, strict=True), entries, strict=True))
    ordered = [
        sorted(set(found), key=lambda key: [order[n][v] for n, v in zip(side, key, strict=True)])
        for found, side in zip(keys, (rows, columns), strict=True)
    ]
    with_shares = not (frame["measure"] == "failed").any()
    notes[1:1] = _mark_notes(entries, with_shares)
    heading = f"{title(results)}; {', '.join(said)}" if said else title(results)
    return Layout(heading, rows, columns, ordered[0], ordered[1], cells, notes, with_shares)


def _entries(summary: pd.DataFrame, shown: pd.Index) -> list[Entry]:
    """The marks of the rows that are shown depend on other rows too."""
    fields = [summary["value"], summary["mcse"], marks.off_nominal(summary), summary["used"]]
    fields += [marks.share_used(summary), marks.heavy_tailed(summary)]
    return list(map(Entry, *(field.loc[shown].tolist() for field in fields)))


def _mark_notes(entries: Sequence[Entry], with_shares: bool) -> list[str]:
    notes = []
    if any(entry.off_nominal for entry in entries):
        notes.append("* Differs from the nominal level by more than 1.96 Monte Carlo errors.")
    if (least := min((entry.share for entry in entries), default=1)) < 1:
        how_many = "the share shown" if with_shares else f"{marks.percent(least)} at the least"
        notes.append(f"{marks.PARTIAL} Rests on part of the replicates ({how_many}): the others failed to give it.")
    if any(entry.heavy_tailed for entry in entries):
        notes.append(
            f"{marks.HEAVY} Heavy tails: a few replicates decide this value or its error, so both may be far out."
        )
    return notes


def title(results: StoredResults) -> str:
    counts, scenarios = results.manifest.get("replicates", {"least": 0, "most": 0}), len(results.scenarios)
    span = f"{counts['least']:,}" + f" to {counts['most']:,}" * (counts["most"] > counts["least"])
    each = f"{scenarios:,} scenarios of " * (scenarios > 1)
    return f"{results.manifest['name']}: {'' if results.finished else 'UNFINISHED, so far '}{each}{span} replicates"


_TRUTHS = {
    "pseudo-true": (
        "pseudo-true (computed: the model's parameter closest to the data in KL, so not a causal or structural one)"
    ),
    "population": "the population value (computed)",
    "supplied": "as supplied",
    "exact": "the exact value",
}


def truth_note(results: StoredResults) -> str:
    kinds: dict[str, list[str]] = {}
    for target, kind in results.manifest.get("truth", {}).items():
        kinds.setdefault(_TRUTHS.get(kind, kind), []).append(target)
    parts = [
        kind + f" for {', '.join(targets[:4])}{', ...' * (len(targets) > 4)}" * (len(kinds) > 1)
        for kind, targets in kinds.items()
    ]
    return f"Truth: {'; '.join(parts)}." if parts else ""


def _notes(results: StoredResults) -> list[str]:
    notes = ["Monte Carlo standard errors in brackets.", truth_note(results)]
    failures = results.failures.groupby(["scenario", "method", "reason"], sort=False)["count"].max()
    counted = [
        f"{method} {count:,} {reason}"
        for (method, reason), count in failures.groupby(level=[1, 2], sort=False).sum().items()
    ]
    notes += [
        "Failed replicates, left out of the measures they lack: "
        f"{'; '.join(counted[:12])}{'; ...' * (len(counted) > 12)}."
    ] * bool(counted)
    notes += results.manifest.get("messages", [])[:3]
    notes += ["The run is unfinished; the same command carries on with it."] * (not results.finished)
    return [note for note in notes if note]
