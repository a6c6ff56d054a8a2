"""The same measures, for per-replicate results that any other program made."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa

from coverlab import __version__
from coverlab.api.results import Results, load
from coverlab.data.tables import Table
from coverlab.data.tables.cells import Labels
from coverlab.errors import InputError, unknown
from coverlab.experiment.document import option
from coverlab.experiment.grid import NAME_COLUMN
from coverlab.inference.wald import critical_values
from coverlab.measures import in_groups
from coverlab.measures.definition import Group
from coverlab.reporting.layout import names
from coverlab.store import disk, outside
from coverlab.store import folder as files
from coverlab.store.records import SCHEMA, dictionary
from coverlab.store.records import TRUTH as TRUTH_COLUMN
from coverlab.store.results import StoredResults
from coverlab.store.summary import COLUMNS, encoded, tables
from coverlab.studies.intervals import POINT, USUAL
from coverlab.studies.medians import Medians
from coverlab.studies.plan import Cell, Row, estimate_sums, mean_estimates
from coverlab.studies.running_sums import Standards, median_sums, named_sums, ranked_values, running_sums, status_counts
from coverlab.studies.sample_truths import TRUTH, scored_estimates
from coverlab.studies.summary import Measures, cell_by_cell, interval_rows, own_measures
from coverlab_kernels.statistics import status
from coverlab_kernels.statistics.intervals import ESTIMATE, FIELDS, LOWER, SE, STATUS, UPPER

_SCENARIO_COLUMNS = ("scenario", NAME_COLUMN)
_FOUND_BY_NAME = ("method", "target", "replicate", *_SCENARIO_COLUMNS)
"""The keys of coverlab's own records. Rows that differ in one are never pooled unasked."""


class _Choices(TypedDict):
    """All that a summary needs beside the records. A folder's manifest keeps it."""

    methods: list[str]
    targets: list[str]
    grid: list[dict[str, Any]]
    """By scenario."""
    truths: list[float]
    """For each of the `_groups`, if there is a truth."""
    level: float
    hypothesis: float
    compare_to: str | None
    has_errors: bool
    has_limits: bool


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

    `se`, `method`, `target` and `replicate` default to the columns of those names, and "" says that there is none.
    Without `lower` and `upper`, limits come from `se` and a normal or t(`df`) reference. `truth` and `df` are numbers
    or columns, and `truth="sample(column)"` gives each row its own. With `out`, a result folder is written too.
    Given such a folder as `data`, it makes the folder's summary again from its records.
    """
    if isinstance(data, str | os.PathLike) and outside.is_a_result_folder(disk.expanded(data)):
        return _healed(disk.expanded(data))
    table, level, by = Table.of(data), option(level, "level").number(0, 1), names(by)
    of_sample = re.fullmatch(r"sample\((.+)\)", truth) if isinstance(truth, str) and truth not in table else None
    truth = of_sample[1].strip() if of_sample else truth
    given = (estimate, se, truth, method, lower, upper, df, target, replicate, *by)
    spoken_for = {name.casefold() for name in given if isinstance(name, str)}
    unclaimed = {name for name in _FOUND_BY_NAME if name in table and name not in spoken_for}
    se = "se" if se is None and "se" in table else se
    method = "method" if method is None and "method" in unclaimed else method
    target = "target" if target is None and "target" in unclaimed else target
    if replicate is None and "replicate" in unclaimed and _numbers_replicates(table):
        replicate = "replicate"
    by += [name for name in _SCENARIO_COLUMNS if name in unclaimed and _splits_further(table, by, name)][:1]
    _check_level(table, level, bool(lower))
    keys = _Keys(table, by, method, target, replicate, estimate)
    values, truths = _records(table, estimate, se, lower, upper, df, level), _per_row(table, truth, "truth")
    _spare_point_estimators(values, keys)
    if of_sample:
        values, truths = _with_sample_truths(values, truths), np.zeros(len(table))
    if compare_to is not None and str(compare_to) not in keys.methods:
        raise unknown("method", str(compare_to), keys.methods)
    group_truths: list[float] = []
    for _, members in _groups(keys.frame) if truth is not None else ():
        _check_truth(table, truths, members)
        group_truths.append(float(truths[members[0]]))
    choices = _Choices(
        methods=keys.methods,
        targets=keys.targets,
        grid=list(keys.grid.values()),
        truths=group_truths,
        level=level,
        hypothesis=float(hypothesis),
        compare_to=None if compare_to is None else str(compare_to),
        has_errors=bool(se),
        has_limits=bool(se or lower),
    )
    rows, sizes = _summary(keys.frame, values, choices, keys.numbered)
    manifest = {
        "format_version": files.FORMAT_VERSION,
        "name": Path(table.source).stem,
        "study": "coverage",
        "finished": True,
        "truth": dict.fromkeys(keys.targets if truth is not None else (), "sample" if of_sample else "supplied"),
        "replicates": {"least": min(sizes), "most": max(sizes)},
        "versions": {"coverlab": __version__},
        "summarized": choices,
    }
    kept = keys.with_values(values, level)
    if out is not None:
        outside.write_folder(disk.expanded(out), manifest, encoded(keys.grid, rows), kept)
        return load(out)
    summary, scenarios = tables(keys.grid, rows)
    return Results(summary.to_pandas(), scenarios.to_pandas(), manifest, None, kept)


def _groups(keys: pd.DataFrame) -> list[tuple[tuple[int, int], np.ndarray]]:
    """The rows of each scenario and target."""
    return sorted(keys.groupby(["scenario", "target"]).indices.items())


def _summary(
    keys: pd.DataFrame, values: np.ndarray, choices: _Choices, numbered: bool = True
) -> tuple[dict[int, list[Row]], list[int]]:
    """Its rows by scenario, and each cell's count. `keys` is as in `_Keys`, and `values` is [field, row]."""
    wanted = _measures(choices["has_errors"], choices["has_limits"], has_truth=bool(choices["truths"]))
    truths = iter(choices["truths"])
    rows: dict[int, list[Row]] = {scenario: [] for scenario in range(len(choices["grid"]))}
    sizes: list[int] = []
    for (scenario, t), members in _groups(keys):
        comparison = _Comparison.of(keys, members, choices["targets"][t], choices, numbered)
        rows[scenario] += comparison.summary(wanted, values, next(truths, np.nan), choices["hypothesis"])
        sizes += comparison.sizes
    return rows, sizes


def _healed(folder: Path) -> Results:
    manifest = files.read_manifest(folder)
    if "summarized" not in manifest:
        raise InputError("this is a folder of results; give a table of records, or use 'show'", str(folder))
    choices: _Choices = manifest["summarized"]
    records = StoredResults(pd.DataFrame(), pd.DataFrame(), manifest, folder).replicates()
    for name, labels in (("method", choices["methods"]), ("target", choices["targets"]), ("status", status.NAMES)):
        records[name] = records[name].cat.set_categories(labels).cat.codes.astype(int)
    values = records[list(FIELDS)].to_numpy(float).T
    if TRUTH_COLUMN.name in records:
        values = _with_sample_truths(values, records[TRUTH_COLUMN.name].to_numpy())
    rows, _ = _summary(records, values, choices)
    outside.replace_tables(folder, manifest, encoded(dict(enumerate(choices["grid"])), rows))
    return load(folder)


def _with_sample_truths(values: np.ndarray, truths: np.ndarray) -> np.ndarray:
    return np.vstack([values, np.full((TRUTH - len(values), len(truths)), np.nan), truths])


def _measures(has_errors: bool, has_limits: bool, has_truth: bool) -> Measures:
    groups = USUAL if has_limits else POINT
    return own_measures(in_groups(groups | Group.ERRORS if has_errors else groups), has_truth)


def _spare_point_estimators(values: np.ndarray, keys: "_Keys") -> None:
    """A method that has no limit for a target in any row has not failed. `values` is [FIELDS, row]."""
    if (lacking := values[STATUS] == status.NOT_ESTIMABLE).any():
        cell = (keys.frame["method"] * len(keys.targets) + keys.frame["target"]).to_numpy()
        has_limits = np.bincount(cell, ~np.isnan(values[LOWER:STATUS]).all(0)) > 0
        values[STATUS, lacking & ~has_limits[cell]] = status.OK


def _numbers_replicates(table: Table) -> bool:
    """A `replicate` column that has gaps, or only counts the rows, cannot pair the methods."""
    cells = table.cells("replicate")
    return not cells.missing.any() and len(_labels(table, "replicate").values) < len(table)


def _splits_further(table: Table, by: list[str], name: str) -> bool:
    return bool(_scenarios(table, [*by, name]).max() > _scenarios(table, by).max())


def _check_level(table: Table, level: float, with_limits: bool) -> None:
    """A `level` column, as coverlab's own records have, must not be pooled over or contradicted."""
    if "level" not in table:
        return
    levels = table.cells("level").floats
    other = (levels > 0) & (levels < 1) & (abs(levels - level) > 1e-9)
    if other.any() and (with_limits or np.nanmin(levels) < np.nanmax(levels)):
        problem = f"this row's level is not {level:g}: summarize one level at a time, and give it as 'level'"
        raise InputError(problem, table.place(np.argmax(other)))


def _check_truth(table: Table, truths: np.ndarray, members: np.ndarray) -> None:
    """`members` are the rows of one scenario and target."""
    first = truths[members[0]]
    if len(missing := members[np.isnan(truths[members])]):
        raise InputError("the truth is missing here; every row needs it", table.place(missing[0]))
    if len(others := members[truths[members] != first]):
        raise InputError(
            f"the truth is {truths[others[0]]} here, and {first} earlier in the same scenario. If these are two "
            "scenarios or targets, name the column that tells them apart in 'by' or 'target'. If each replicate has a "
            "truth of its own, or each method has, give truth='sample(COLUMN)' to subtract it",
            table.place(others[0]),
        )


class _Keys:
    """Each row's scenario, target, method and replicate, as numbers."""

    def __init__(
        self, table: Table, by: list[str], method: str | None, target: str | None, replicate: str | None, default: str
    ):
        if clash := set(by) & set(COLUMNS) - {"scenario"}:
            raise InputError(f"'{clash.pop()}' cannot be in 'by': the summary has a column of that name")
        self.frame = pd.DataFrame({"scenario": _scenarios(table, by)})
        self.frame["target"], self.targets = _named(table, target, default)
        self.frame["method"], self.methods = _named(table, method, "estimator")
        self.numbered = bool(replicate)
        numbers = _labels(table, replicate).codes if replicate else self.frame.groupby(list(self.frame)).cumcount()
        self.frame["replicate"] = numbers
        if replicate and (twice := self.frame.duplicated().to_numpy()).any():
            raise InputError(
                f"this replicate appears twice; is a column missing from 'by'? If '{replicate}' does not number the "
                "replicates of a scenario, give replicate=''",
                table.place(np.argmax(twice)),
            )
        columns = {f"{name}_given" if name == "scenario" else name: _labels(table, name) for name in by}
        self.grid = {
            scenario: {name: _plain(labels.values[labels.codes[row]]) for name, labels in columns.items()}
            for row, scenario in self.frame["scenario"].drop_duplicates().sort_values().items()
        }

    def with_values(self, values: np.ndarray, level: float) -> pa.Table:
        scenario, target, method, replicate = (self.frame[name].to_numpy() for name in self.frame)
        labels = dictionary(method, self.methods), dictionary(target, self.targets), np.full(len(method), level)
        columns = [scenario, replicate, *labels, *values[:STATUS], dictionary(values[STATUS], status.NAMES)]
        rows = pa.Table.from_arrays(columns, schema=SCHEMA)
        return rows.append_column(TRUTH_COLUMN, pa.array(values[TRUTH])) if len(values) > TRUTH else rows


@dataclass(frozen=True)
class _Comparison:
    """The rows of one scenario and target, with the cell and the position of each."""

    members: np.ndarray
    cell: np.ndarray
    position: np.ndarray
    cells: list[Cell]
    sizes: list[int]
    """How many rows each cell has."""
    reference: int | None

    @staticmethod
    def of(keys: pd.DataFrame, members: np.ndarray, target: str, choices: _Choices, numbered: bool) -> "_Comparison":
        cell, present = _ranks(keys["method"].to_numpy()[members])
        sizes, compare_to = np.bincount(cell).tolist(), choices["compare_to"]
        if compare_to is not None and not numbered and len(set(sizes)) > 1:
            raise InputError("the methods have different numbers of rows, so pairing them needs the 'replicate' column")
        position = _ranks(keys["replicate"].to_numpy()[members])[0]
        cells = [Cell(choices["methods"][m], target, choices["level"]) for m in present]
        reference = next((k for k, one in enumerate(cells) if one.method == compare_to), None)
        return _Comparison(members, cell, position, cells, sizes, reference)

    def summary(self, wanted: Measures, values: np.ndarray, truth: float, hypothesis: float) -> list[Row]:
        """`values` is [field, row], for the whole table."""
        count = len(self.cells)
        records = np.full((len(values), count, self.position.max() + 1), np.nan)
        places = np.ravel_multi_index((self.cell, self.position), records.shape[1:])
        for field, given in zip(records, values, strict=True):
            field.put(places, given[self.members])
        standards = Standards(
            truth=np.full(count, truth, float),
            truth_error=np.zeros(count),
            hypothesis=np.full(count, hypothesis, float),
            slack=np.zeros(count),
            reference=None if self.reference is None else np.full(count, self.reference),
            has_sample_truth=np.ones(count, bool) if len(values) > TRUTH else None,
        )
        centres = mean_estimates(estimate_sums(scored_estimates(records, standards.has_sample_truth)))
        ranked = ranked_values(records, centres, standards)
        medians = Medians(len(ranked), room=records.shape[2] + 1)  # another program's rows may be sorted
        medians.add(ranked)
        sums = running_sums(records, centres, records.shape[2], standards).sum(0) + median_sums(medians)
        named = named_sums(sums, centres, np.array(self.sizes), standards)
        reference = [-1 if self.reference is None else self.reference] * count
        return cell_by_cell(interval_rows(self.cells, [wanted] * count, named, status_counts(sums), reference))


def _ranks(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each code's position among those that occur, and those codes in order. It counts, where np.unique would sort."""
    lowest = codes.min()
    occurs = np.bincount(codes - lowest) > 0
    return (np.cumsum(occurs) - 1)[codes - lowest], lowest + np.flatnonzero(occurs)


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        return int(value)
    return value if type(value) is float or (type(value) is int and abs(value) < 2**63) else str(value)


def _labels(table: Table, name: str) -> Labels:
    cells = table.cells(name)
    if cells.missing.any():
        problem = f"column '{name}' is blank or NA here, so the row belongs to no group; write a label, such as none"
        raise InputError(problem, table.place(np.argmax(cells.missing)))
    cells.check_levels()
    return cells.labels


def _scenarios(table: Table, by: list[str]) -> np.ndarray:
    """[row]: a number from 0 for each combination of the columns, the first of which varies slowest."""
    numbers = np.zeros(len(table), int)
    for name in by:
        labels = _labels(table, name)
        numbers = pd.factorize(numbers * len(labels.values) + labels.codes, sort=True)[0]
    return numbers


def _named(table: Table, name: str | None, default: str) -> tuple[np.ndarray, list[str]]:
    if not name:
        return np.zeros(len(table), int), [default]
    codes, values = _labels(table, name)
    return codes, [str(_plain(value)) for value in values]


def _per_row(table: Table, given: float | str | None, key: str) -> np.ndarray:
    if isinstance(given, str) and (given in table or option(given, key).decimal() is None):
        return table.numbers(given)
    return np.full(len(table), np.nan if given is None else option(given, key).number())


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
    values = np.full((len(FIELDS), len(table)), np.nan)
    for field, name in ((ESTIMATE, estimate), (SE, se), (LOWER, lower), (UPPER, upper)):
        values[field] = table.numbers(name) if name else np.nan
    # Reversed limits are two half-lines if one of them holds the estimate, and else a mistake.
    in_a_half_line = (values[ESTIMATE] > values[LOWER]) | (values[ESTIMATE] < values[UPPER])
    if (bad := (values[SE] < 0) | ((values[LOWER] > values[UPPER]) & ~in_a_half_line)).any():
        raise InputError("the standard error is negative, or the limits are reversed", table.place(np.argmax(bad)))
    values[:LOWER][np.isinf(values[:LOWER])] = np.nan
    if lower is None:
        half = values[SE] * critical_values([level], np.inf if df is None else _per_row(table, df, "df"))
        values[LOWER], values[UPPER] = values[ESTIMATE] - half, values[ESTIMATE] + half
    absent, lacking = np.isnan(values[ESTIMATE]), np.isnan(values[LOWER:STATUS]).any(0) & bool(se or lower)
    values[STATUS] = np.select([absent, lacking], [status.MISSING, status.NOT_ESTIMABLE], status.OK)
    values[SE:STATUS, absent] = np.nan
    return values
