"""Which figures suit a set of results, and which of its rows each one shows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from coverlab.errors import InputError, unknown
from coverlab.measures import stored_measure
from coverlab.reporting.defaults import drawn_measures, main_measure
from coverlab.reporting.figures import measures, records
from coverlab.reporting.figures.style import SERIES, styled
from coverlab.reporting.layout import label
from coverlab.reporting.marks import PARTIAL, SHARE, percent, share_used
from coverlab.store.results import StoredResults

KINDS = ("measure", "lollipop", "nested_loop", "selection", "zip", "distribution", "curve", "densities")
_MOST_PANELS = 12
_BARS = "Bars and shading are 1.96 Monte Carlo errors."


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    draw: Callable[[], Figure]


class View:
    """The results, narrowed by `where`: values of grid names, scenario, method, target or level."""

    def __init__(self, results: StoredResults, **where: Any) -> None:
        self.results, summary = results, results.summary.assign(**{SHARE: share_used(results.summary)})
        for name, wanted in where.items():
            if name not in ("scenario", "method", "target", "level", *results.grid):
                raise unknown("choice", name, ["measure", "x", "scenario", "method", "target", "level", *results.grid])
            summary = summary[summary[name].isin(wanted if isinstance(wanted, list | tuple) else [wanted])]
        if summary.empty:
            raise InputError("there are no such results to draw")
        if summary["level"].notna().any():
            summary = summary[
                summary["level"] == min(summary["level"].dropna().unique(), key=lambda level: abs(level - 0.95))
            ]
        self.summary, self.points = summary, pd.DataFrame(results.manifest.get("points", {})).T.infer_objects()
        self.on_curve = summary["target"].isin(self.points.index)

    def rows(self, measure: str) -> pd.DataFrame:
        if measure not in set(self.summary["measure"]):
            raise unknown("measure", measure, self.summary["measure"].unique())
        return self.summary[self.summary["measure"] == measure]

    def measure(self, kind: str | None, measure: str, x: str | None = None) -> Picture:
        """Lines where a number varies and the panels are few, lollipops where nothing does, else a nested loop."""
        rows, grid = self.rows(measure), list(self.results.grid)
        theory = self.summary[self.summary["measure"] == stored_measure(measure).theory]
        if rows["target"].isin(self.points.index).all() and not set(self.points) & set(rows):
            rows, grid = rows.join(self.points, on="target"), [*self.points, *grid]
        if x is not None and x not in grid:
            raise unknown("grid name", x, grid)
        factors = measures.varying(rows, [*grid, "target"])
        within = rows.groupby("scenario_name") if "scenario_name" in rows else rows
        numeric = [name for name in grid if rows[name].dtype.kind in "iuf" and np.max(within[name].nunique()) > 1]
        few = len(rows[["scenario", "target"]].drop_duplicates()) <= _MOST_PANELS
        numeric = [name for name in numeric if rows[name].nunique() > 2 or not few or kind == "measure"]
        x = x or max(numeric, key=lambda name: (rows[name].nunique(), name == "n"), default=None)
        # A facet is whatever still varies where x is the same.
        facets = (
            [
                name
                for name in measures.varying(
                    rows, [x, *(n for n in (*grid, "target") if n not in (x, "scenario_name"))]
                )
                if name != x
            ]
            if x
            else factors
        )
        count, methods = len(rows[facets].drop_duplicates()) if facets else 1, rows["method"].nunique()
        if kind is None:
            kind = (
                "measure"
                if x and count * -(-methods // SERIES) <= _MOST_PANELS
                else "nested_loop"
                if x or count > _MOST_PANELS
                else "lollipop"
            )
        if kind == "measure" and not (x or factors):
            raise InputError("nothing varies, so there is no grid value to draw against; try the lollipop")
        shown = len(rows[factors].drop_duplicates()) if kind == "lollipop" and factors else count
        if kind != "nested_loop" and shown > 3 * _MOST_PANELS:
            raise InputError(
                f"that would be {shown} panels; narrow it with a keyword such as n=100, or try the nested_loop"
            )
        draw = {
            "measure": lambda: measures.against_grid(rows, theory, x or factors[0], facets if x else factors[1:]),
            "lollipop": lambda: measures.lollipop(rows, factors),
            "nested_loop": lambda: measures.nested_loop(rows, factors),
        }[kind]
        level = rows["level"].iloc[0]
        return Picture(
            measure,
            f"{stored_measure(measure).title.capitalize()}{f' at level {level:g}' * bool(level == level)}. {_BARS}",
            draw,
        )

    def selection(self) -> Picture:
        rows = self.rows("selected")
        scenarios = rows["scenario"].unique()
        rows = rows[
            rows["scenario"].isin(scenarios[np.unique(np.linspace(0, len(scenarios) - 1, 6).round().astype(int))])
        ]
        caption = f"The candidates chosen most often{', in six of the scenarios' * (len(scenarios) > 6)}. {_BARS}"
        return Picture(
            "selection", caption, partial(measures.selection_rates, rows, measures.varying(rows, self.results.grid))
        )

    @cached_property
    def focus(self) -> pd.Series:
        """The row whose coverage is farthest from its level."""
        if not {"coverage", "mean"} & set(self.summary["measure"]):
            raise InputError("this figure needs a study of estimates or intervals")
        rows = self.rows("coverage" if "coverage" in set(self.summary["measure"]) else "mean")
        return rows.iloc[int(np.argmax((rows["value"] - rows["level"]).abs().fillna(0)))]

    @property
    def _place(self) -> str:
        values = ", ".join(f"{name} = {label(self.focus[name])}" for name in self.results.grid)
        return f" in the scenario {values}" if values else ""

    def _values(self, measure: str, by: str, column: str = "value", **fixed: Any) -> pd.Series:
        rows = self.summary[(self.summary["measure"] == measure) & (self.summary["scenario"] == self.focus["scenario"])]
        for name, value in fixed.items():
            rows = rows[rows[name] == value]
        return rows.groupby(by, sort=False)[column].first().dropna()

    def _records(self, first: int, targets: Any) -> pd.DataFrame:
        found = self.results.replicates(int(self.focus["scenario"]), first, list(targets))
        found = found[
            (found["level"] == self.focus["level"]) & found["method"].isin(self.summary["method"].unique()[:20])
        ]
        if found["estimate"].isna().all():
            raise InputError("this figure needs replicates' records, and none with an estimate were kept")
        return found

    def _truth(self) -> float:
        if (truth := self._values("truth", "target").get(self.focus["target"])) is None:
            raise InputError("this figure needs a target with a truth")
        return float(truth)

    def zip(self) -> Picture:
        found = self._records(1000, [self.focus["target"]])
        caption = f"The first intervals for {self.focus['target']}{self._place}. The dotted line is the nominal level."
        return Picture(
            "zip",
            caption,
            partial(records.zip_plot, found[found["method"].isin(self.rows("coverage")["method"])], self._truth()),
        )

    def distribution(self) -> Picture:
        target = self.focus["target"]
        found, errors = self._records(20_000, [target]), self._values("model_se", "method", target=target)
        first = found.dropna(subset="estimate")["method"].iloc[0]
        estimates = found["estimate"][found["method"] == first].to_numpy()
        caption = f"Estimates of {target}{self._place}, against the normals that the methods' standard errors imply."
        shares = self._values("model_se", "method", SHARE, target=target)
        normals = {
            f"{method} {PARTIAL} of {percent(shares[method])} of the replicates" if shares[method] < 1 else method: se
            for method, se in errors[(errors > 0) & (errors < np.inf)].iloc[:4].items()
        }
        return Picture(
            "distribution", caption, partial(records.distribution, estimates, target, self._truth(), normals)
        )

    def curve(self) -> Picture:
        numeric = [
            name for name in self.points if self.points[name].dtype.kind in "iuf" and self.points[name].nunique() > 1
        ]
        if not numeric or not self.on_curve.any():
            raise InputError("this figure needs a 'curve' or 'predict' with several points")
        others = self.points.drop(columns=numeric[0])
        x = self.points[numeric[0]][(others == others.iloc[0]).all(axis=1)].sort_values()
        shown = self.summary[
            (self.summary["scenario"] == self.focus["scenario"]) & (self.summary["measure"] == "width")
        ]
        shares = shown[shown["target"].isin(x.index)].groupby("method")[SHARE].min().to_dict()
        found = self._records(records.DRAWS + 1, x.index)
        draw = partial(records.curves, found, x, self._values("truth", "target"), shares)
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
            makers.insert(int(main != "selected" and len(self.results.scenarios) > 2), self.selection)
        else:
            makers += [self.curve, self.zip, self.distribution, self.densities]
        found = []
        for make in makers:
            try:
                found.append(make())
            except InputError:  # these results lack what it needs
                continue
        return found


def figure(
    results: StoredResults, kind: str | None = None, measure: str | None = None, x: str | None = None, **where: Any
) -> Figure:
    view = View(results, **where)
    if kind is not None and kind not in KINDS:
        raise unknown("figure", kind, KINDS)
    if kind in KINDS[3:]:
        picture = getattr(view, kind or "")()
    elif kind or measure or x or not (pictures := view.pictures()):
        picture = view.measure(kind, measure or main_measure(results), x)
    else:
        picture = pictures[0]
    with styled():
        return picture.draw()
