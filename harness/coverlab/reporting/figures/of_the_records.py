"""The pictures that need replicates' records. Most are of one scenario."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd

from coverlab.errors import InputError
from coverlab.reporting.figures import records
from coverlab.reporting.figures.arrangement import FEW_PANELS, Wishes
from coverlab.reporting.figures.facets import sides_for
from coverlab.reporting.figures.p_values import p_value_plot
from coverlab.reporting.figures.view import Picture, View
from coverlab.reporting.marks import NULL, SHARE
from coverlab.reporting.narrowing import varying

_MOST_METHODS = 20
_CELL = ["scenario", "method", "target"]


class _Focus:
    """The scenario and target whose coverage is farthest from its level; without intervals, the first."""

    def __init__(self, view: View) -> None:
        self.view, measures = view, set(view.summary["measure"])
        if not {"coverage", "mean"} & measures:
            raise InputError("this figure needs a study of estimates or intervals")
        rows = view.rows("coverage" if "coverage" in measures else "mean")
        distances = (rows["value"] - rows["level"]).abs().where(rows["measure"] == "coverage").fillna(0)
        self.row = rows.iloc[int(np.argmax(distances))]
        self.place = view.labels.place(self.row, varying(view.whole, [*view.results.grid, *view.results.solved]))
        self.methods = view.looks.in_order(view.summary["method"])
        self._scenarios, self._targets = rows["scenario"].nunique(), rows["target"].nunique()

    @property
    def in_a_caption(self) -> str:
        return f" in the scenario {self.place}" if self.place else ""

    def notes(self, of_one_target: bool = True) -> list[str]:
        notes, several = self.view.level_notes(), []
        if self._scenarios > 1:
            several.append(f"{self._scenarios:,} scenarios")
        if self._targets > 1 and of_one_target:
            several.append(f"{self._targets:,} targets")
        if several:
            which = "that where coverage is worst" if self.row["measure"] == "coverage" else "the first"
            notes.append(f"Of {' and '.join(several)}, {which}.")
        if len(self.methods) > _MOST_METHODS:
            notes.append(f"The first {_MOST_METHODS} of {len(self.methods):,} methods.")
        return notes

    def lacking(self, methods: Iterable[object], what: str) -> list[str]:
        return self.view.lacking([*methods, *self.methods[_MOST_METHODS:]], what)

    def rows(self, measure: str) -> pd.DataFrame:
        summary = self.view.summary
        return summary[(summary["measure"] == measure) & (summary["scenario"] == self.row["scenario"])]

    def records(self, first: int, targets: Iterable[str]) -> pd.DataFrame:
        kept = self.view.results.replicates(int(self.row["scenario"]), first, list(targets))
        kept = kept[(kept["level"] == self.row["level"]) & kept["method"].isin(self.methods[:_MOST_METHODS])]
        if kept["estimate"].isna().all():
            raise InputError("this figure needs replicates' records, and none with an estimate were kept")
        return kept.astype({"method": str})

    def with_one_truth(self, first: int) -> tuple[pd.DataFrame, str, float]:
        """The first records of its target, its name, and its truth or NaN. With several, each is less its own."""
        target, truths = self.row["target"], self.rows("truth")
        kept, truths = self.records(first, [target]), truths[truths["target"] == target].dropna(subset="value")
        name = self.view.labels.value("target", target)
        if truths.empty:
            return kept, name, math.nan
        own = kept["method"].map(truths.set_index("method")["value"])
        own = kept["truth"].fillna(own) if "truth" in kept else own
        if own.nunique() <= 1:
            return kept, name, float(truths["value"].iloc[0])
        differences = {field: kept[field] - own for field in ("estimate", "lower", "upper")}
        return kept.assign(**differences), f"{name}, less its truth", 0.0


def zipped(view: View, wishes: Wishes) -> Picture:
    focus = _Focus(view)
    kept, name, truth = focus.with_one_truth(1000)
    if math.isnan(truth):
        raise InputError("this figure needs a target with a truth")
    kept = kept[kept["method"].isin(view.rows("coverage")["method"])]
    if not (methods := set(kept.dropna(subset=["lower", "upper"])["method"])):
        raise InputError("this figure needs replicates' records, and none with an interval were kept")
    caption = f"The first intervals for {name}{focus.in_a_caption}. The dotted line is the nominal level."
    draw = partial(records.zip_plot, kept, truth, records.Subject(name, focus.place), view.looks)
    return Picture("zip", caption, draw, [*focus.notes(), *focus.lacking(methods, "interval")])


def distribution(view: View, wishes: Wishes) -> Picture:
    focus = _Focus(view)
    kept, name, truth = focus.with_one_truth(20_000)
    estimators = _estimators(focus, kept)
    methods = [method for estimator in estimators for method in estimator.methods]
    caption, notes = f"Estimates of {name}{focus.in_a_caption}", [*focus.notes(), *focus.lacking(methods, "estimate")]
    if with_errors := {method for estimator in estimators for method in estimator.errors}:
        centre = "the median estimate" if math.isnan(truth) else "the truth"
        notes.insert(0, f"Each curve is a normal centred on {centre}, with that method's typical standard error.")
        if without := [method for method in methods if method not in with_errors]:
            notes.append(f"No standard error, and so no curve, for {view.labels.methods(without)}.")
    if (beyond := records.share_out_of_view(estimators, truth)) >= 0.01:
        notes.append(f"Up to {beyond:.0%} of a panel's estimates lie beyond its histogram.")
    caption += "." if math.isnan(truth) else ". The dotted line is the truth."
    draw = partial(records.distributions, estimators, truth, records.Subject(name, focus.place), view.looks)
    return Picture("distribution", caption, draw, notes)


def _agree(estimates: pd.Series, others: pd.Series) -> bool:
    both = estimates.notna() & others.notna()
    return bool(both.any()) and np.allclose(estimates[both], others[both], rtol=1e-6, atol=0)


def _estimators(focus: _Focus, kept: pd.DataFrame) -> list[records.Estimator]:
    """Methods whose estimates agree wherever both have one are one estimator, with several standard errors."""
    errors = focus.rows("model_se")
    errors = errors[(errors["target"] == focus.row["target"]) & errors["value"].between(0, np.inf, "neither")]
    by_method = kept.pivot(index="replicate", columns="method", values="estimate")
    groups: dict[str, list[str]] = {}
    for method in focus.methods:
        if method in by_method and np.isfinite(by_method[method]).any():
            first = next((other for other in groups if _agree(by_method[other], by_method[method])), method)
            groups.setdefault(first, []).append(method)
    typical = errors.set_index("method")["value"]
    return [
        records.Estimator(
            methods, by_method[first].to_numpy(), {one: typical[one] for one in methods if one in typical}
        )
        for first, methods in groups.items()
    ]


def curve(view: View, wishes: Wishes) -> Picture:
    """Along the first number that varies between the points, with any others at their first values."""
    points = view.points
    numeric = [name for name, column in points.items() if column.dtype.kind in "iuf" and column.nunique() > 1]
    if not numeric or not view.summary["target"].isin(points.index).any():
        raise InputError("this figure needs a 'curve' or 'predict' with several points")
    focus, others = _Focus(view), points.drop(columns=numeric[0])
    x = points[numeric[0]][(others == others.iloc[0]).all(axis=1)].sort_values()
    kept, widths = focus.records(records.DRAWS + 1, x.index), focus.rows("width")
    shares = widths[widths["target"].isin(x.index)].groupby("method")[SHARE].min().to_dict()
    truths = focus.rows("truth").groupby("target", sort=False)["value"]
    notes = [*focus.notes(of_one_target=False), *focus.lacking(set(kept["method"]), "curve")]
    if len(x) < len(points):
        notes.append(f"Of the {len(points):,} points, those at {view.labels.place(others.iloc[0], others)}.")
    subject = records.Subject(view.labels.dimension(numeric[0]), focus.place)
    draw = partial(records.curves, kept, x, truths.first()[truths.nunique() == 1], shares, subject, view.looks)
    return Picture("curve", f"Fitted curves and their bands{focus.in_a_caption}.", draw, notes)


def p_values(view: View, wishes: Wishes) -> Picture:
    rows, notes = view.rows("rejection"), []
    if 0 < (rows[NULL] == 1).sum() < len(rows):
        rows = rows[rows[NULL] == 1]
        notes.append("Scenarios where the null hypothesis is false are left out.")
    if len(scenarios := rows["scenario"].unique()) > FEW_PANELS:
        notes.append(f"The first {FEW_PANELS} of {len(scenarios):,} scenarios.")
    kept, has_them = {}, set()
    for scenario in scenarios[:FEW_PANELS].tolist():
        own = view.results.replicates(scenario, 50_000, list(rows["target"].unique()))
        if "p_value" not in own:
            break
        kept[scenario] = own = own[own["level"] == rows["level"].iloc[0]]
        has_them |= set(own.dropna(subset="p_value")[_CELL].drop_duplicates().itertuples(index=False, name=None))
    rows = rows[[cell in has_them for cell in rows[_CELL].itertuples(index=False, name=None)]]
    if rows.empty:
        raise InputError("this figure needs replicates' records, and none with a p-value were kept")
    sides = sides_for(rows, varying(rows, [*view.results.grid, "target"]), wishes.sides, most_across=4)
    caption = (
        "The share of p-values at or below each nominal level. At any one level, uniform p-values fall in the shade in"
        " 95% of runs. Those of a discrete test lie below it."
    )
    notes += view.lacking(list(rows["method"]), "p-value")
    return Picture("p_values", caption, partial(p_value_plot, rows, kept, sides, view.looks), notes)
