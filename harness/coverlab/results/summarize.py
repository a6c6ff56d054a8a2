"""The same measures, for per-replicate results that any other program made."""

import os
from collections.abc import Sequence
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


def summarize(data: Any, **choices: Any) -> pd.DataFrame:
    """The summary table of `from_records`, which has the arguments."""
    return from_records(data, **choices).summary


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

    Without `lower` and `upper`, limits come from `se` and a normal or t(`df`) reference. `truth` and `df` are numbers or
    columns. With `out`, a result folder is written too.
    """
    table, level, by = Table.of(data), option(level, "level").number(0, 1), names(by)
    if clash := set(by) & set(COLUMNS) - {"scenario"}:
        raise InputError(f"'{clash.pop()}' cannot be in 'by': the summary has a column of that name")
    se = se or ("se" if "se" in table.names else None)
    method = method or ("method" if "method" in table.names else None)
    values, truths = _records(table, estimate, se, lower, upper, df, level), _per_row(table, truth, "truth")
    codes = [table.labels(name) for name in by]
    scenarios = np.unique(codes, axis=1, return_inverse=True)[1] if by else np.zeros(len(truths), int)
    (method_codes, methods), (target_codes, targets) = (
        _labels(table, method, "estimator"),
        _labels(table, target, estimate),
    )
    if compare_to is not None and str(compare_to) not in methods:
        raise unknown("method", str(compare_to), methods)
    frame = pd.DataFrame({"scenario": scenarios, "target": target_codes, "method": method_codes})
    numbers = table.labels(replicate) if replicate else frame.groupby(list(frame)).cumcount().to_numpy()
    if (twice := frame.assign(replicate=numbers).duplicated().to_numpy()).any():
        raise InputError("this replicate appears twice; is a column missing from 'by'?", table.place(np.argmax(twice)))
    grid, rows = dict[int, dict[str, Any]](), dict[int, list[Row]]()
    reference = None if compare_to is None else methods.index(str(compare_to))
    for (scenario, t), members in sorted(frame.groupby(["scenario", "target"]).indices.items()):
        grid[scenario] = {
            f"{name}_given" if name == "scenario" else name: _plain(table.series(name).iloc[members[0]]) for name in by
        }
        if truth is not None and (other := truths[members] != truths[members[0]]).any():
            raise InputError(
                "the truth is missing, or differs within a scenario; is a column missing from 'by'?",
                table.place(members[np.argmax(other)]),
            )
        present, cell = np.unique(method_codes[members], return_inverse=True)
        counts, position = np.bincount(cell), np.unique(numbers[members], return_inverse=True)[1]
        if reference is not None and not replicate and len(set(counts)) > 1:
            raise InputError("the methods have different numbers of rows, so pairing them needs the 'replicate' column")
        records = np.full((len(FIELDS), len(present), position.max() + 1), np.nan)
        records[:, cell, position] = values[:, members]
        cells = [Cell(methods[m], targets[t], level) for m in present]
        paired = present.tolist().index(reference) if reference in present else None
        rows.setdefault(scenario, []).extend(
            _measured(records, cells, counts, truths[members[0]], float(hypothesis), paired, (se, se or lower))
        )
    manifest = {
        "format_version": files.FORMAT_VERSION,
        "name": Path(table.source).stem,
        "study": "coverage",
        "finished": True,
        "truth": dict.fromkeys(targets if truth is not None else (), "supplied"),
        "replicates": {"least": int((sizes := frame.groupby(list(frame)).size()).min()), "most": int(sizes.max())},
        "versions": {"coverlab": __version__},
    }
    labelled = [
        parts.labels(*pair)
        for pair in ((method_codes, methods), (target_codes, targets), (values[STATUS], status.NAMES))
    ]
    columns = [scenarios, numbers, *labelled[:2], np.full(len(numbers), level), *values[:STATUS], labelled[2]]
    kept = pa.Table.from_arrays(columns, schema=parts.SCHEMA)
    if out is None:
        return Results(*(part.to_pandas() for part in tables(grid, rows)), manifest, None, kept)  # type: ignore[call-arg]
    _save(Path(out), manifest, grid, rows, kept)
    return load(out)


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return (
        int(value)
        if isinstance(value, float) and value.is_integer()
        else value
        if type(value) in (int, float)
        else str(value)
    )


def _labels(table: Table, name: str | None, default: str) -> tuple[np.ndarray, list[str]]:
    if name is None:
        return np.zeros(len(table.frame), int), [default]
    codes = table.labels(name)
    return codes, [label(_plain(value)) for value in table.series(name).iloc[np.unique(codes, return_index=True)[1]]]


def _per_row(table: Table, given: float | str | None, key: str) -> np.ndarray:
    if isinstance(given, str) and (given in table.names or option(given, key).decimal() is None):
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
    for bad, problem in (
        (values[SE] < 0, "a standard error is negative"),
        (values[LOWER] > values[UPPER], "the limits are reversed"),
    ):
        if bad.any():
            raise InputError(problem, table.place(np.argmax(bad)))
    values[:LOWER][np.isinf(values[:LOWER])] = np.nan
    if lower is None:
        half = values[SE] * critical_values([level], np.inf if df is None else _per_row(table, df, "df"))
        values[LOWER], values[UPPER] = values[ESTIMATE] - half, values[ESTIMATE] + half
    lacking = np.isnan(values[LOWER:STATUS]).any(0) if se or lower else False
    values[STATUS] = np.where(
        np.isnan(values[ESTIMATE]), status.MISSING, np.where(lacking, status.NOT_ESTIMABLE, status.OK)
    )
    values[SE:STATUS, np.isnan(values[ESTIMATE])] = np.nan
    return values


def _measured(
    records: np.ndarray,
    cells: list[Cell],
    counts: np.ndarray,
    truth: float,
    null: float,
    paired: int | None,
    has: tuple[Any, Any],
) -> list[Row]:
    """`has` says whether there are standard errors, and whether there are limits."""
    each, centres = np.ones(len(cells)), measures.centres_of(records)
    sums = measures.running_sums(
        records, truth * each, null * each, centres, None if paired is None else np.full(len(cells), paired)
    ).sum(0)
    found, rows = measures.measures(sums, centres, truth * each, 0 * each), []
    wanted = [
        *measures.OF_ESTIMATES,
        *(measures.OF_ERRORS if has[0] else ()),
        *((*measures.OF_INTERVALS, *measures.OF_TESTS) if has[1] else ()),
    ]
    without = (
        ("truth", "bias", "mse", "rmse", "coverage", "miss_below", "miss_above", "coverage_difference")
        if np.isnan(truth)
        else ()
    )
    for k, cell in enumerate(cells):
        own = [*wanted, *(measures.PAIRED if paired not in (None, k) and has[1] else ())]
        rows += [(*cell, name, *(float(part[k]) for part in found[name])) for name in own if name not in without]
        rows += failure_rows(cell, measures.status_counts(sums)[k], int(counts[k]))
    return rows


def _save(
    folder: Path, manifest: dict[str, Any], grid: dict[int, Any], rows: dict[int, list[Row]], kept: pa.Table
) -> None:
    files.check_usable(folder)
    if (folder / files.MANIFEST).exists():
        raise InputError("it already holds results; choose another folder", str(folder))
    (folder / files.REPLICATES).mkdir(parents=True)
    for number in grid:
        own = kept.filter(pq.filters_to_expression([("scenario", "==", number)]))
        pq.write_table(own, folder / files.REPLICATES / parts.file_name(number, 0, ()))
    write_tables(folder, grid, rows)
    files.write_manifest(folder, manifest)
