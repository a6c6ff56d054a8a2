"""Figures of a summary's measures. Bars are 1.96 Monte Carlo errors."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from coverlab.measures import stored_measure
from coverlab.reporting.figures.style import COLOURS, GREY, GUIDE, SERIES, legend, panels, plain, series
from coverlab.reporting.layout import label
from coverlab.reporting.marks import SHARE, percent

SPREAD = "(spread)"
"""A column that rows may have: the estimates' standard deviation, which is drawn to either side of the value."""
_BROAD: dict[str, Any] = {"linewidth": 5, "alpha": 0.2}
_LINE_POINT = ["scenario", "target", "method"]
_HOLLOW: dict[str, Any] = {"linestyle": "", "markerfacecolor": "white", "markersize": 4.5, "zorder": 3}


def varying(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Those that tell rows apart, leaving out any that the others determine."""
    kept: list[str] = []
    combinations = 1
    for name in sorted(names, key=lambda name: name != "scenario_name"):
        if (with_it := len(frame[[*kept, name]].drop_duplicates())) > combinations:
            kept.append(name)
            combinations = with_it
    return kept


def _guide(rows: pd.DataFrame) -> float | None:
    ideal = stored_measure(rows["measure"].iloc[0]).ideal
    return ideal(rows["level"].iloc[0]) if ideal else None


def _name(rows: pd.DataFrame) -> str:
    measure = rows["measure"].iloc[0]
    return plain(rows["target"].iloc[0] if measure == "solution" else stored_measure(measure).title)


def panel_title(name: str, value: object) -> str:
    return label(value) if name in ("target", "scenario_name") else f"{name} = {label(value)}"


def _groups(frame: pd.DataFrame, names: Sequence[str]) -> list[tuple[str, pd.DataFrame]]:
    """Each panel's title and rows."""
    if not names:
        return [("", frame)]
    return [(", ".join(map(panel_title, names, key)), rows) for key, rows in frame.groupby(list(names), sort=False)]


def _pages(methods: list[str], most: int) -> list[list[str]]:
    """The methods in equal parts of at most so many, each with panels of its own."""
    size = math.ceil(len(methods) / math.ceil(len(methods) / most))
    return [methods[k : k + size] for k in range(0, len(methods), size)]


def _handles(methods: Sequence[str]) -> list[Line2D]:
    return [Line2D([], [], **series(k)) for k in range(len(methods))]


def _finite(rows: pd.DataFrame) -> pd.Series:
    return rows["value"].where(np.isfinite(rows["value"]))


def _half_bars(rows: pd.DataFrame) -> pd.Series:
    return 1.96 * rows["mcse"].fillna(0)


def _spread(rows: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    return _finite(rows) - rows[SPREAD], _finite(rows) + rows[SPREAD]


def _shading(k: int) -> dict[str, Any]:
    """With edges, by which one method's is told from another's where they overlap."""
    return {"facecolor": (COLOURS[k], 0.07), "edgecolor": COLOURS[k], "linewidth": 0.4}


def _mark(axes: Axes, rows: pd.DataFrame, at: ArrayLike, style: dict[str, Any], sideways: bool = False) -> None:
    """Draw hollow the values that rest on part of the replicates, and infinite ones as arrows at the far edge.

    `at` holds the rows' places along x, or along y if the figure is `sideways`.
    """
    at, value = np.asarray(at, float), rows["value"].to_numpy()
    partial, infinite = (rows[SHARE] < 1).to_numpy(), value == np.inf
    if (hollow := partial & np.isfinite(value)).any():
        x, y = (value, at) if sideways else (at, value)
        axes.plot(x[hollow], y[hollow], **style | _HOLLOW)
    if infinite.any():
        edge = np.ones(len(at))
        x, y = (edge, at) if sideways else (at, edge)
        transform = axes.get_yaxis_transform() if sideways else axes.get_xaxis_transform()
        axes.plot(x[infinite], y[infinite], **style | _arrow(sideways), transform=transform, clip_on=False)


def _arrow(sideways: bool) -> dict[str, Any]:
    return {"marker": r"$\rightarrow$" if sideways else r"$\uparrow$", "markersize": 7, "linestyle": ""}


def _legend(figure: Figure, rows: pd.DataFrame, entries: list[tuple[str, Line2D]], sideways: bool = False) -> None:
    """With an entry for each of `_mark`'s marks that the rows have."""
    if (least := rows[SHARE][np.isfinite(rows["value"])].min()) < 1:
        text = f"hollow: rests on part of the replicates ({percent(least)} at the least); the others failed"
        entries = [*entries, (text, Line2D([], [], color=GREY, marker="o", **_HOLLOW))]
    if SPREAD in rows:
        entries = [*entries, ("\N{PLUS-MINUS SIGN} empirical SE", Line2D([], [], color=GREY, **_BROAD))]
    if (rows["value"] == np.inf).any():
        entries = [*entries, ("infinite", Line2D([], [], color=GREY, **_arrow(sideways)))]
    if entries:
        legend(figure, [handle for _, handle in entries], [text for text, _ in entries])


def _scale(axes: Axes, x: np.ndarray) -> None:
    """A logarithmic axis for sorted values that grow like a geometric series."""
    if x.min() > 0 and x.max() >= 8 * x.min() and np.median(x) < 0.4 * x.max():
        axes.set_xscale("log")
        if len(x) <= 7:
            axes.set_xticks(x, [f"{value:g}" for value in x])
            axes.minorticks_off()


def against_grid(rows: pd.DataFrame, theory: pd.DataFrame, x: str, facets: Sequence[str]) -> Figure:
    """A line for each method, over a broad one for what `theory` predicts."""
    methods = list(rows["method"].unique())
    pages, groups, guide = _pages(methods, SERIES), _groups(rows, facets), _guide(rows)
    figure, grid = panels(len(groups) * len(pages), sharex=True, sharey=True)
    x_values = rows[x].unique()
    is_numeric = x_values.dtype.kind in "iuf" and np.isfinite(x_values).all()
    places = {value: value if is_numeric else k for k, value in enumerate(x_values)}
    predicted = theory.set_index(_LINE_POINT)["value"].dropna()
    for axes, (page, (title, panel)) in zip(grid, itertools.product(pages, groups), strict=True):
        for k, method in enumerate(page):
            line = panel[panel["method"] == method]
            _line(axes, line.assign(at=line[x].map(places)).sort_values("at"), predicted, k)
        if guide is not None:
            axes.axhline(guide, **GUIDE, zorder=0)
        if is_numeric:
            _scale(axes, np.sort(x_values))
        else:
            axes.set_xticks(range(len(places)), [plain(value, 12) for value in places])
        axes.set_title(plain(title, 36))
        if len(pages) > 1:
            axes.legend(_handles(page), [plain(method, 24) for method in page], fontsize=6, handlelength=2.8)
    entries = list(zip(methods, _handles(methods), strict=True)) if len(pages) == 1 else []
    if entries and len(predicted):
        entries.append(("theory", Line2D([], [], color=GREY, linewidth=3, alpha=0.4)))
    _legend(figure, rows, entries)
    figure.supxlabel(plain(x), fontsize=8)
    figure.supylabel(_name(rows), fontsize=8)
    return figure


def _line(axes: Axes, line: pd.DataFrame, predicted: pd.Series, k: int) -> None:
    axes.errorbar(line["at"], _finite(line), _half_bars(line), elinewidth=0.7, **series(k))
    _mark(axes, line, line["at"], series(k))
    if SPREAD in line:
        axes.fill_between(line["at"], *_spread(line), **_shading(k))
    theory = predicted.reindex(pd.MultiIndex.from_frame(line[_LINE_POINT])).to_numpy()
    axes.plot(line["at"], theory, color=COLOURS[k], linewidth=3, alpha=0.25, zorder=1)


def lollipop(rows: pd.DataFrame, facets: Sequence[str]) -> Figure:
    groups, methods, guide = _groups(rows, facets), list(rows["method"].unique()), _guide(rows)
    figure, grid = panels(len(groups), 0.45 + 0.17 * len(methods), sharex=True, sharey=True)
    for axes, (title, panel) in zip(grid, groups, strict=True):
        y = panel["method"].map(methods.index)
        axes.hlines(y, guide or 0, _finite(panel), color=GREY, linewidth=0.7)
        axes.errorbar(_finite(panel), y, xerr=_half_bars(panel), fmt="o", color=COLOURS[2], capsize=2)
        if SPREAD in panel:
            axes.hlines(y, *_spread(panel), color=COLOURS[2], **_BROAD)
        _mark(axes, panel, y, {"marker": "o", "color": COLOURS[2]}, sideways=True)
        axes.axvline(guide or 0, **GUIDE)
        axes.set(title=plain(title, 32), ylim=(len(methods) - 0.4, -0.6))
        axes.set_yticks(range(len(methods)), [plain(method, 30) for method in methods])
        axes.locator_params(axis="x", nbins=4)
    _legend(figure, rows, [], sideways=True)
    figure.supxlabel(_name(rows), fontsize=8)
    return figure


def nested_loop(rows: pd.DataFrame, factors: Sequence[str]) -> Figure:
    """Every scenario in a row, the first factor changing slowest; the steps beneath say which is which."""
    keys = ["scenario", "target"]
    settings = rows[[*keys, *(name for name in factors if name != "target")]].drop_duplicates(keys)
    levels = {name: pd.factorize(settings[name]) for name in factors}
    order = np.lexsort([codes for codes, _ in levels.values()][::-1]) if factors else np.arange(len(settings))
    index, edges = pd.MultiIndex.from_frame(settings[keys].iloc[order]), np.arange(len(settings) + 1) + 0.5
    pages, guide = _pages(list(rows["method"].unique()), 4), _guide(rows)
    heights = [*[1.6] * len(pages), 0.1 + 0.36 * len(factors)]
    figure, (*grid, key_axes) = panels(
        len(heights), sum(heights) / len(heights), across=1, wide=True, sharex=True, height_ratios=heights
    )
    for axes, page in zip(grid, pages, strict=True):
        lines = [
            _steps(axes, rows[rows["method"] == method].set_index(keys).reindex(index), edges, k)
            for k, method in enumerate(page)
        ]
        if guide is not None:
            axes.axhline(guide, **GUIDE)
        names = [plain(method, 24) for method in page]
        axes.legend(lines, names, loc="lower center", bbox_to_anchor=(0.5, 0.98), ncols=4, handlelength=3)
        axes.set_ylabel(_name(rows))
        if axes is not grid[0]:
            axes.sharey(grid[0])
    grid[0].autoscale()
    for k, (name, (codes, values)) in enumerate(levels.items()):
        key_axes.stairs(-k + 0.45 * codes[order] / max(1, len(values) - 1), edges, baseline=None, color=GREY)
        shown = [*values[:6], "...", values[-1]] if len(values) > 8 else values
        key_axes.text(0.5, -k + 0.52, plain(f"{name}: {', '.join(map(label, shown))}"[:110], 120), fontsize=7)
    key_axes.set(xlim=edges[[0, -1]], ylim=(0.85 - max(1, len(factors)), 0.95), yticks=[])
    key_axes.set_xlabel("scenarios, in the order of the steps")
    key_axes.spines["left"].set_visible(False)
    _legend(figure, rows, [])
    return figure


def _steps(axes: Axes, rows: pd.DataFrame, edges: np.ndarray, k: int) -> Line2D:
    """One method's values, each level from one edge to the next."""
    x = np.repeat(edges, 2)[1:-1]
    value, error = np.repeat(_finite(rows).to_numpy(), 2), np.repeat(_half_bars(rows).to_numpy(), 2)
    (line,) = axes.plot(x, value, linewidth=0.8, **series(k, marked=False))
    _mark(axes, rows, edges[1:] - 0.5, series(k))
    axes.fill_between(x, value - error, value + error, color=COLOURS[k], alpha=0.15, linewidth=0)
    if SPREAD in rows:
        axes.fill_between(x, *np.repeat(_spread(rows), 2, axis=1), **_shading(k))
    return line


def selection_rates(rows: pd.DataFrame, facets: Sequence[str]) -> Figure:
    """For the candidates that are chosen most."""
    methods = list(rows["method"].unique())
    top = set(rows.groupby("target")["value"].max().nlargest(8).index)
    shown, groups = [name for name in rows["target"].unique() if name in top], _groups(rows, facets)
    height = 0.4 + len(shown) * max(0.2, 0.07 * len(methods))
    figure, grid = panels(len(groups), height, wide=max(map(len, shown)) > 18, sharex=True, sharey=True)
    for axes, (title, panel) in zip(grid, groups, strict=True):
        for k, method in enumerate(methods):
            line = panel[(panel["method"] == method) & panel["target"].isin(top)]
            y = line["target"].map(shown.index) + 0.75 * ((k + 0.5) / len(methods) - 0.5)
            axes.hlines(y, 0, line["value"], color=COLOURS[k % SERIES], linewidth=0.6)
            axes.errorbar(line["value"], y, xerr=_half_bars(line), **_dot(k))
            _mark(axes, line, y, _dot(k), sideways=True)
        axes.set(title=plain(title, 32), ylim=(len(shown) - 0.45, -0.55), xlim=(-0.02, None))
        axes.set_yticks(range(len(shown)), [plain(name, 32) for name in shown])
    grid[0].set_xlim(-0.02, 1.08 * np.nanmax([0.1, *rows["value"]]))
    _legend(figure, rows, [(method, Line2D([], [], **_dot(k))) for k, method in enumerate(methods)])
    figure.supxlabel("share of replicates in which it is chosen", fontsize=8)
    return figure


def _dot(k: int) -> dict[str, Any]:
    """Once the colours are used up they come again with other markers."""
    return series(k) | {"linestyle": "", "marker": series(k + k // SERIES)["marker"]}
