"""The same measures, for per-replicate results that any other program made."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from coverlab import __version__
from coverlab.errors import InputError, unknown
from coverlab.experiment.document import option
from coverlab.methods.wald import critical_values
from coverlab.results import folder as files
from coverlab.results import parts
from coverlab.results.layout import label, names
from coverlab.results.store import Results, load
from coverlab.results.summary import COLUMNS, tables, write_tables
from coverlab.studies import measures
from coverlab.studies.plan import Cell, Row, failure_rows
from coverlab.tables import Table
from coverlab_kernels import status
from coverlab_kernels.intervals import ESTIMATE, FIELDS, LOWER, SE, STATUS, UPPER

_NEED_A_TRUTH = ("truth", "bias", "mse", "rmse", "coverage", "miss_below", "miss_above", "coverage_difference")


def summarize(data: Any, *columns: Any, **choices: Any) -> pd.DataFrame:
    """The summary table of `from_records`, which has the arguments."""
    return from_records(data, *columns, **choices).summary


def from_records(
    data: Any,
    estimate: str = "estimate",
    se: str | None = None,
    truth: float | str | None = None,
    method: str | None = None,
    by: str | Sequence[str] = (),
    lower: str | None = None,
    upper: str | None = None,
    df: float | str | None = None,
    level: float = 0.95,
    hypothesis: float = 0.0,
    target: str | None = None,
    replicate: str | None = None,
    compare_to: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Results:
    """Results from a table with a row for each replicate and method. The text arguments name its columns.

    Without `lower` and `upper`, limits come from `se` and a normal or t(`df`) reference. With `se`, `rejection` is that
    Wald test's either way. `truth` and `df` are numbers or columns. With `out`, a result folder is written too.
    """
    table, level = Table.of(data), option(level, "level").number(0, 1)
    se, method = (given or (name if name in table else None) for given, name in ((se, "se"), (method, "method")))
    _check_level(table, level, bool(lower))
    keys = _Keys(table, names(by), method, target or "", replicate, estimate)
    values, truths = _records(table, estimate, se, lower, upper, df, level), _per_row(table, truth, "truth")
    wald = _records(table, estimate, se, None, None, df, level) if se and lower else values
    if compare_to is not None and str(compare_to) not in keys.methods:
        raise unknown("method", str(compare_to), keys.methods)
    wanted = [*measures.OF_ESTIMATES, *measures.OF_ERRORS * bool(se)]
    wanted += (*measures.OF_INTERVALS, *measures.OF_TESTS, *measures.PAIRED) * bool(se or lower)
    wanted = [name for name in wanted if truth is not None or name not in _NEED_A_TRUTH]
    rows: dict[int, list[Row]] = {scenario: [] for scenario in keys.grid}
    for (scenario, t), members in sorted(keys.frame.groupby(["scenario", "target"]).indices.items()):
        if truth is not None and (other := truths[members] != truths[members[0]]).any():
            problem = "the truth is missing, or differs within a scenario; is a column missing from 'by'?"
            raise InputError(problem, table.place(members[np.argmax(other)]))
        group = _Group.of(keys, members, keys.targets[t], level, None if compare_to is None else str(compare_to))
        found, counts = group.measures(values, truths[members[0]], hypothesis)
        found["rejection"] = group.measures(wald, 0, hypothesis)[0]["rejection"] if lower else found["rejection"]
        for k, cell in enumerate(group.cells):
            own = [name for name in wanted if group.reference not in (None, k) or name not in measures.PAIRED]
            rows[scenario] += [(*cell, name, *(float(part[k]) for part in found[name])) for name in own]
            rows[scenario] += failure_rows(cell, counts[k], int(np.count_nonzero(group.cell == k)))
    sizes = keys.frame.groupby(["scenario", "target", "method"]).size()
    manifest = {
        "format_version": files.FORMAT_VERSION,
        "name": Path(table.source).stem,
        "study": "coverage",
        "finished": True,
        "truth": dict.fromkeys(keys.targets if truth is not None else (), "supplied"),
        "replicates": {"least": int(sizes.min()), "most": int(sizes.max())},
        "versions": {"coverlab": __version__},
    }
    kept = keys.with_values(values, level)
    if out is not None:
        return _save(Path(out), manifest, keys.grid, rows, kept)
    summary, scenarios = tables(keys.grid, rows)
    return Results(summary.to_pandas(), scenarios.to_pandas(), manifest, None, kept)


def _check_level(table: Table, level: float, with_limits: bool) -> None:
    """A `level` column, as coverlab's own records have, must not be pooled over or contradicted."""
    levels = pd.to_numeric(table.series("level"), errors="coerce") if "level" in table else pd.Series(dtype=float)
    other = (levels.between(0, 1, "neither") & (abs(levels - level) > 1e-9)).to_numpy()
    if other.any() and (with_limits or levels.nunique() > 1):
        problem = f"this row's level is not {level:g}: summarize one level at a time, and give it as 'level'"
        raise InputError(problem, table.place(np.argmax(other)))


class _Keys:
    """Each row's scenario, target, method and replicate, as numbers."""

    def __init__(
        self, table: Table, by: list[str], method: str | None, target: str, replicate: str | None, default: str
    ):
        if clash := set(by) & set(COLUMNS) - {"scenario"}:
            raise InputError(f"'{clash.pop()}' cannot be in 'by': the summary has a column of that name")
        codes = pd.DataFrame({k: table.labels(name) for k, name in enumerate(by)} or {0: np.zeros(len(table.frame))})
        self.frame = pd.DataFrame({"scenario": codes.groupby(list(codes)).ngroup()})
        self.frame["target"], self.targets = _labels(table, target, default)
        self.frame["method"], self.methods = _labels(table, method, "estimator")
        self.numbered = replicate is not None
        numbers = table.labels(replicate) if replicate else self.frame.groupby(list(self.frame)).cumcount()
        self.frame["replicate"] = numbers
        if (twice := self.frame.duplicated().to_numpy()).any():
            raise InputError(
                "this replicate appears twice; is a column missing from 'by'?", table.place(np.argmax(twice))
            )
        self.grid = {
            k: {f"{name}_given" if name == "scenario" else name: _plain(table.series(name).iloc[row]) for name in by}
            for k, row in enumerate(np.unique(self.frame["scenario"], return_index=True)[1])
        }

    def with_values(self, values: np.ndarray, level: float) -> pa.Table:
        scenario, target, method, replicate = (self.frame[name].to_numpy() for name in self.frame)
        labels = parts.labels(method, self.methods), parts.labels(target, self.targets), np.full(len(method), level)
        columns = [scenario, replicate, *labels, *values[:STATUS], parts.labels(values[STATUS], status.NAMES)]
        return pa.Table.from_arrays(columns, schema=parts.SCHEMA)


@dataclass(frozen=True)
class _Group:
    """The rows of one scenario and target, with the cell and the position of each."""

    members: np.ndarray
    cell: np.ndarray
    position: np.ndarray
    cells: list[Cell]
    reference: int | None

    @staticmethod
    def of(keys: _Keys, members: np.ndarray, target: str, level: float, compare_to: str | None) -> "_Group":
        present, cell = np.unique(keys.frame["method"].to_numpy()[members], return_inverse=True)
        if compare_to is not None and not keys.numbered and len(set(np.bincount(cell))) > 1:
            raise InputError("the methods have different numbers of rows, so pairing them needs the 'replicate' column")
        position = np.unique(keys.frame["replicate"].to_numpy()[members], return_inverse=True)[1]
        cells = [Cell(keys.methods[m], target, level) for m in present]
        return _Group(
            members, cell, position, cells, next((k for k, c in enumerate(cells) if c.method == compare_to), None)
        )

    def measures(self, values: np.ndarray, truth: float, null: float) -> tuple[dict[str, measures.Measure], np.ndarray]:
        """Also the counts of statuses."""
        records, each = (
            np.full((len(FIELDS), len(self.cells), self.position.max() + 1), np.nan),
            np.ones(len(self.cells)),
        )
        records[:, self.cell, self.position] = values[:, self.members]
        centres, paired = (
            measures.centres_of(records),
            None if self.reference is None else np.full(len(each), self.reference),
        )
        sums = measures.running_sums(records, truth * each, null * each, centres, paired).sum(0)
        return dict(measures.measures(sums, centres, truth * each, 0 * each)), measures.status_counts(sums)


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) in (int, float) else str(value)


def _labels(table: Table, name: str | None, default: str) -> tuple[np.ndarray, list[str]]:
    if not name:
        return np.zeros(len(table.frame), int), [default]
    codes = table.labels(name)
    return codes, [label(_plain(value)) for value in table.series(name).iloc[np.unique(codes, return_index=True)[1]]]


def _per_row(table: Table, given: float | str | None, key: str) -> np.ndarray:
    if isinstance(given, str) and (given in table or option(given, key).decimal() is None):
        return table.numbers(given)
    return np.full(len(table.frame), np.nan if given is None else option(given, key).number())


def _records(
    table: Table,
    estimate: str,
    se: str | None,
    lower: str | None,
    upper: str | None,
    df: float | str | None,
    level: float,
) -> np.ndarray:
    """[FIELDS, row]. A row without an estimate, or without limits, is a failure."""
    if (lower is None) != (upper is None):
        raise InputError("give both 'lower' and 'upper', or neither")
    values = np.full((len(FIELDS), len(table.frame)), np.nan)
    for field, name in ((ESTIMATE, estimate), (SE, se), (LOWER, lower), (UPPER, upper)):
        values[field] = table.numbers(name) if name else np.nan
    if (bad := (values[SE] < 0) | (values[LOWER] > values[UPPER])).any():
        raise InputError("the standard error is negative, or the limits are reversed", table.place(np.argmax(bad)))
    values[:LOWER][np.isinf(values[:LOWER])] = np.nan
    if lower is None:
        half = values[SE] * critical_values([level], np.inf if df is None else _per_row(table, df, "df"))
        values[LOWER], values[UPPER] = values[ESTIMATE] - half, values[ESTIMATE] + half
    absent, lacking = np.isnan(values[ESTIMATE]), np.isnan(values[LOWER:STATUS]).any(0) & bool(se or lower)
    values[STATUS] = np.select([absent, lacking], [status.MISSING, status.NOT_ESTIMABLE], status.OK)
    values[SE:STATUS, absent] = np.nan
    return values


def _save(
    folder: Path, manifest: dict[str, Any], grid: dict[int, Any], rows: dict[int, list[Row]], kept: pa.Table
) -> Results:
    files.check_usable(folder)
    if (folder / files.MANIFEST).exists():
        raise InputError("it already holds results; choose another folder", str(folder))
    (folder / files.REPLICATES).mkdir(parents=True)
    for number in grid:
        own = kept.filter(pq.filters_to_expression([("scenario", "==", number)]))
        pq.write_table(own, folder / files.REPLICATES / parts.file_name(number, 0, ()))
    write_tables(folder, grid, rows)
    files.write_manifest(folder, manifest)
    return load(folder)
