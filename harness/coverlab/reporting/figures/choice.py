"""Which figures suit a set of results, and which of its rows each one shows."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from coverlab.errors import InputError, unknown
from coverlab.measures import stored_measure
from coverlab.measures.definition import Group, Measure
from coverlab.reporting.defaults import drawn_measures, has_point_estimators, main_measure
from coverlab.reporting.figures import measures, records
from coverlab.reporting.figures.arrangement import LINES, OF_A_MEASURE, arranged
from coverlab.reporting.figures.p_values import p_value_plot
from coverlab.reporting.figures.style import styled
from coverlab.reporting.marks import PARTIAL, SHARE, heavy_tailed, percent, share_used
from coverlab.store.results import StoredResults

_MOST_SCENARIOS, _MOST_ESTIMATORS, _MOST_NORMALS = 6, 8, 4
_HEAVY = "(heavy tails)"
"""A column for `heavy_tailed`."""
_CELL = ["scenario", "method", "target"]
_BARS = "Bars and shading are 1.96 Monte Carlo errors."
_BARS_AND_SPREAD = "Bars are 1.96 Monte Carlo errors, and broad shading is one empirical standard error."
_ABBREVIATIONS = {"se": "SE", "mse": "MSE", "rmse": "RMSE", "kl": "KL"}


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    draw: Callable[[], Figure]


def _caption(measure: Measure[Any], rows: pd.DataFrame) -> str:
    subject = " ".join(_ABBREVIATIONS.get(word, word) for word in measure.title.split())
    level = rows["level"].iloc[0]
    if not (math.isnan(level) or measure.groups & (Group.ESTIMATES | Group.SPREAD | Group.ERRORS)):
        subject += f" at level {level:g}"
    caption = f"{subject[0].upper()}{subject[1:]}. {_BARS_AND_SPREAD if measures.SPREAD in rows else _BARS}"
    if len(heavy := rows["method"][rows[_HEAVY]].unique()):
        caption += f" Heavy tails may put some values and bars far out, for {', '.join(heavy)}."
    return caption


def _agree(estimates: pd.Series, others: pd.Series) -> bool:
    both = estimates.notna() & others.notna()
    return bool(both.any()) and np.allclose(estimates[both], others[both], rtol=1e-6, atol=0)


class View:
    """The results, narrowed by `where`: values of grid names, scenario, method, target or level."""

    def __init__(self, results: StoredResults, **where: object) -> None:
        summary = results.summary.assign(**{SHARE: share_used(results.summary), _HEAVY: heavy_tailed(results.summary)})
        dimensions = ["scenario", "method", "target", "level", *results.grid, *results.solved]
        for name, wanted in where.items():
            if name not in dimensions:
                raise unknown("choice", name, ["measure", "x", *dimensions])
            summary = summary[summary[name].isin(wanted if isinstance(wanted, list | tuple) else [wanted])]
        if summary.empty:
            raise InputError("there are no such results to draw")
        is_a_solution = summary["measure"] == "solution"
        self.solutions, summary = summary[is_a_solution], summary[~is_a_solution]
        if len(levels := summary["level"].dropna().unique()):
            summary = summary[summary["level"] == min(levels, key=lambda level: abs(level - 0.95))]
        self.results, self.summary = results, summary
        self.points = pd.DataFrame(results.manifest.get("points", {})).T.infer_objects()
        """Those of a curve, with a row for each of its targets."""

    def rows(self, measure: str) -> pd.DataFrame:
        if measure not in set(self.summary["measure"]):
            raise unknown("measure", measure, self.summary["measure"].unique())
        return self.summary[self.summary["measure"] == measure]

    def measure(self, kind: str | None, measure: str, x: str | None = None) -> Picture:
        if measure == "solution" and len(self.solutions):
            return self.solution(self.solutions["target"].iloc[-1], kind, x)
        rows, grid, record = self.rows(measure), list(self.results.grid), stored_measure(measure)
        if measure in ("rejection", "adjusted_power") and kind in (None, LINES):
            x = x or self._effect(rows)
        if x in self.results.solved:
            grid.append(x)
        if rows["target"].isin(self.points.index).all() and not set(self.points) & set(rows):
            rows, grid = rows.join(self.points, on="target"), [*self.points, *grid]
        if measure in ("bias", "mean") and has_point_estimators(self.summary):
            spreads = self.rows("empirical_se").set_index(_CELL)["value"]
            rows = rows.join(spreads.rename(measures.SPREAD), on=_CELL)
        theory = self.summary[self.summary["measure"] == record.theory]
        return Picture(measure, _caption(record, rows), arranged(rows, theory, grid, kind, x))

    def _effect(self, rows: pd.DataFrame) -> str | None:
        """The number along which power rises from the null, if the lines would have few enough panels."""
        names = [name for name in self.results.manifest.get("null_when", {}).get("names", ()) if name in rows]
        name = next((name for name in names if rows[name].dtype.kind in "iuf" and rows[name].nunique() > 1), None)
        return (
            name if name and len(rows[["scenario", "target"]].drop_duplicates()) <= 12 * rows[name].nunique() else None
        )

    def power(self) -> Picture:
        return self.measure(LINES, "rejection")

    def p_values(self) -> Picture:
        rows, nulls = self.rows("rejection"), self.results.manifest.get("null_when", {}).get("scenarios", ())
        if rows["scenario"].isin(nulls).any():
            rows = rows[rows["scenario"].isin(nulls)]
        scenarios = rows.drop_duplicates("scenario").head(_MOST_SCENARIOS)
        names, by_title = measures.varying(self.summary, self.results.grid), {}
        for _, row in scenarios.iterrows():
            kept = self.results.replicates(int(row["scenario"]), 50_000, list(rows["target"].unique()))
            kept = kept[(kept["level"] == row["level"]) & kept["method"].isin(rows["method"])]
            if "p_value" in kept and kept["p_value"].notna().any():
                by_title[", ".join(measures.panel_title(name, row[name]) for name in names)] = kept
        if not by_title:
            raise InputError("this figure needs replicates' records, and none with a p-value were kept")
        caption = (
            "The share of p-values at or below each nominal level. An exact test of a true null stays in the shade."
        )
        return Picture("p_values", caption, partial(p_value_plot, by_title))

    def solution(self, name: str, kind: str | None = None, x: str | None = None) -> Picture:
        rows = self.solutions[self.solutions["target"] == name]
        caption = f"The {name} at which {self.results.manifest['solved'][name]['so_that']}. {_BARS}"
        return Picture(f"solution-{name}", caption, arranged(rows, rows[:0], self.results.grid, kind, x))

    def selection(self) -> Picture:
        rows, subject = self.rows("selected"), "The candidates chosen most often"
        if len(scenarios := rows["scenario"].unique()) > _MOST_SCENARIOS:
            spread = np.linspace(0, len(scenarios) - 1, _MOST_SCENARIOS).round().astype(int)
            rows = rows[rows["scenario"].isin(scenarios[spread])]
            subject += ", in six of the scenarios"
        draw = partial(measures.selection_rates, rows, measures.varying(rows, self.results.grid))
        return Picture("selection", f"{subject}. {_BARS}", draw)

    @cached_property
    def focus(self) -> pd.Series:
        """The row whose coverage is farthest from its level."""
        if not {"coverage", "mean"} & set(self.summary["measure"]):
            raise InputError("this figure needs a study of estimates or intervals")
        rows = self.rows("coverage" if "coverage" in set(self.summary["measure"]) else "mean")
        return rows.iloc[int(np.argmax((rows["value"] - rows["level"]).abs().fillna(0)))]

    @property
    def _place(self) -> str:
        names = [*self.results.grid, *self.results.solved]
        values = ", ".join(measures.panel_title(name, self.focus[name]) for name in names)
        return f" in the scenario {values}" if values else ""

    def _in_focus(self, measure: str) -> pd.DataFrame:
        """Its rows in the scenario of the `focus`."""
        return self.summary[(self.summary["measure"] == measure) & (self.summary["scenario"] == self.focus["scenario"])]

    def _truths(self) -> pd.Series:
        """By target, where the methods share one."""
        truths = self._in_focus("truth").groupby("target", sort=False)["value"]
        return truths.first()[truths.nunique() == 1]

    def _records(self, first: int, targets: Iterable[str]) -> pd.DataFrame:
        kept = self.results.replicates(int(self.focus["scenario"]), first, list(targets))
        kept = kept[(kept["level"] == self.focus["level"]) & kept["method"].isin(self.summary["method"].unique()[:20])]
        if kept["estimate"].isna().all():
            raise InputError("this figure needs replicates' records, and none with an estimate were kept")
        return kept

    def _with_one_truth(self, first: int) -> tuple[pd.DataFrame, float]:
        """The first records of the target in focus, and its truth or NaN. With several, each is less its own."""
        target, truths = self.focus["target"], self._in_focus("truth")
        kept, truths = self._records(first, [target]), truths[truths["target"] == target].dropna(subset="value")
        if truths.empty:
            return kept, math.nan
        own = kept["method"].astype(str).map(truths.set_index("method")["value"])
        own = kept["truth"].fillna(own) if "truth" in kept else own
        if own.nunique() <= 1:
            return kept, float(truths["value"].iloc[0])
        differences = {name: kept[name] - own for name in ("estimate", "lower", "upper")}
        return kept.assign(target=f"{target}, less its truth", **differences), 0.0

    def zip(self) -> Picture:
        kept, truth = self._with_one_truth(1000)
        if math.isnan(truth):
            raise InputError("this figure needs a target with a truth")
        with_intervals = kept[kept["method"].isin(self.rows("coverage")["method"])]
        caption = (
            f"The first intervals for {kept['target'].iloc[0]}{self._place}. The dotted line is the nominal level."
        )
        return Picture("zip", caption, partial(records.zip_plot, with_intervals, truth))

    def distribution(self) -> Picture:
        kept, truth = self._with_one_truth(20_000)
        name, estimators = kept["target"].iloc[0], self._estimators(kept)[:_MOST_ESTIMATORS]
        caption = f"Estimates of {name}{self._place}"
        if any(estimator.errors for estimator in estimators):
            caption += ", against the normals that the methods' standard errors imply"
        caption += "." if math.isnan(truth) else ". The dotted line is the truth."
        return Picture("distribution", caption, partial(records.distributions, estimators, name, truth))

    def _estimators(self, kept: pd.DataFrame) -> list[records.Estimator]:
        """Methods whose estimates agree wherever both have one are one estimator, with several standard errors."""
        errors = self._in_focus("model_se")
        errors = errors[(errors["target"] == self.focus["target"]) & errors["value"].between(0, np.inf, "neither")]
        by_method = kept.astype({"method": str}).pivot(index="replicate", columns="method", values="estimate")
        groups: dict[str, list[str]] = {}
        for method in self.summary["method"].unique():
            if method in by_method and by_method[method].notna().any():
                first = next((other for other in groups if _agree(by_method[other], by_method[method])), method)
                groups.setdefault(first, []).append(method)
        estimators = []
        for first, methods in groups.items():
            own = errors[errors["method"].isin(methods)].head(_MOST_NORMALS)
            normals = {}
            for method, se, share in own[["method", "value", SHARE]].itertuples(index=False):
                normals[f"{method} {PARTIAL} of {percent(share)} of the replicates" if share < 1 else method] = se
            estimators.append(records.Estimator(methods, by_method[first].to_numpy(), normals))
        return estimators

    def curve(self) -> Picture:
        """Along the first number that varies between the points, with any others at their first values."""
        numeric = [name for name, column in self.points.items() if column.dtype.kind in "iuf" and column.nunique() > 1]
        if not numeric or not self.summary["target"].isin(self.points.index).any():
            raise InputError("this figure needs a 'curve' or 'predict' with several points")
        others = self.points.drop(columns=numeric[0])
        x = self.points[numeric[0]][(others == others.iloc[0]).all(axis=1)].sort_values()
        widths = self._in_focus("width")
        shares = widths[widths["target"].isin(x.index)].groupby("method")[SHARE].min().to_dict()
        draw = partial(records.curves, self._records(records.DRAWS + 1, x.index), x, self._truths(), shares)
        return Picture("curve", f"Fitted curves and their pointwise bands{self._place}.", draw)

    def densities(self) -> Picture:
        from coverlab.reporting.figures.information import plot_written_densities

        pairs = list(self.results.manifest.get("pairs", {}).items())
        wanted = {f"{name} = {value}" for name, value in self.summary[self.results.grid].iloc[0].items()}
        if not pairs:
            raise InputError("this figure belongs to a divergence study")
        p, q = next((pair for key, pair in pairs if wanted <= set(key.split("; "))), pairs[0][1])
        return Picture(
            "densities", f"p = {p} and q = {q}, and the integrand of KL(p, q).", partial(plot_written_densities, p, q)
        )

    def pictures(self) -> list[Picture]:
        """The main figure first."""
        main, study = main_measure(self.results), self.results.manifest["study"]
        drawn = [name for name in drawn_measures(self.results, self.summary) if name != "selected"]
        makers: list[Callable[[], Picture]] = [partial(self.measure, None, name) for name in drawn]
        if study == "selection":
            leads = main == "selected" or len(self.results.scenarios) <= 2
            makers.insert(0 if leads else 1, self.selection)
        else:
            makers += [self.p_values, self.curve, self.zip, self.distribution, self.densities]
        for name in self.solutions["target"].unique() if self.solutions["scenario"].nunique() > 1 else ():
            is_the_question = self.results.manifest["solved"][name]["measure"]
            makers.insert(0 if is_the_question else len(makers), partial(self.solution, name))
        pictures = []
        for make in makers:
            with suppress(InputError):  # these results lack what it needs
                pictures.append(make())
        return pictures


_OF_THE_STUDY: dict[str, Callable[[View], Picture]] = {
    "selection": View.selection,
    "power": View.power,
    "p_values": View.p_values,
    "zip": View.zip,
    "distribution": View.distribution,
    "curve": View.curve,
    "densities": View.densities,
}
KINDS = (*OF_A_MEASURE, *_OF_THE_STUDY)


def figure(
    results: StoredResults, kind: str | None = None, measure: str | None = None, x: str | None = None, **where: object
) -> Figure:
    view = View(results, **where)
    if kind is not None and kind not in KINDS:
        raise unknown("figure", kind, KINDS)
    if kind in _OF_THE_STUDY:
        picture = _OF_THE_STUDY[kind](view)
    elif not (kind or measure or x) and (pictures := view.pictures()):
        picture = pictures[0]
    else:
        picture = view.measure(kind, measure or main_measure(results), x)
    with styled():
        return picture.draw()
