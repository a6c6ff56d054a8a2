"""Figures of a summary's measures. Bars are 1.96 Monte Carlo errors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from coverlab.measures import stored_measure
from coverlab.reporting.figures.style import COLOURS, GREY, SERIES, legend, panels, plain, series
from coverlab.reporting.layout import label
from coverlab.reporting.marks import SHARE, percent

_HOLLOW: dict[str, Any] = {"linestyle": "", "markerfacecolor": "white", "markersize": 4.5, "zorder": 3}


def varying(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Those that tell rows apart, leaving out any that the others determine."""
    found: list[str] = []
    for name in sorted(names, key=lambda name: name != "scenario_name"):
        if len(frame[[*found, name]].drop_duplicates()) > (len(frame[found].drop_duplicates()) if found else 1):
            found.append(name)
    return found


def _guide(rows: pd.DataFrame) -> float | None:
    ideal = stored_measure(rows["measure"].iloc[0]).ideal
    return ideal(rows["level"].iloc[0]) if ideal else None


def _name(rows: pd.DataFrame) -> str:
    return plain(stored_measure(rows["measure"].iloc[0]).title)


def _groups(frame: pd.DataFrame, names: Sequence[str]) -> list[tuple[str, pd.DataFrame]]:
    if not names:
        return [("", frame)]
    found = frame.groupby(list(names), sort=False)
    return [
        (
            ", ".join(
                label(v) if n in ("target", "scenario_name") else f"{n} = {label(v)}"
                for n, v in zip(names, key, strict=True)
            ),
            rows,
        )
        for key, rows in found
    ]


def _pages(methods: list[str], most: int) -> list[list[str]]:
    size = math.ceil(len(methods) / math.ceil(len(methods) / most))
    return [methods[k : k + size] for k in range(0, len(methods), size)]


def _handles(methods: Sequence[str]) -> list[Line2D]:
    return [Line2D([], [], **series(k)) for k in range(len(methods))]


def _finite(rows: pd.DataFrame) -> pd.Series:
    return rows["value"].where(np.isfinite(rows["value"]))


def _mark(axes: Axes, rows: pd.DataFrame, at: Any, style: dict[str, Any], sideways: bool = False) -> None:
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


def _legend(figure: Figure, rows: pd.DataFrame, entries: list[tuple[Any, Line2D]], sideways: bool = False) -> None:
    """With an entry for each of `_mark`'s marks that the rows have."""
    if (least := rows[SHARE][np.isfinite(rows["value"])].min()) < 1:
        text = f"hollow: rests on part of the replicates ({percent(least)} at the least); the others failed"
        entries = [*entries, (text, Line2D([], [], color=GREY, marker="o", **_HOLLOW))]
    if (rows["value"] == np.inf).any():
        entries = [*entries, ("infinite", Line2D([], [], color=GREY, **_arrow(sideways)))]
    if entries:
        legend(figure, [handle for _, handle in entries], [text for text, _ in entries])


def _scale(axes: Axes, x: np.ndarray) -> None:
    if (
        x.dtype.kind in "iuf"
        and np.isfinite(x).all()
        and x.min() > 0
        and x.max() >= 8 * x.min()
        and np.median(x) < 0.4 * x.max()
    ):
        axes.set_xscale("log")
        if len(x) <= 7:
            axes.set_xticks(x, [f"{value:g}" for value in x])
            axes.minorticks_off()


def against_grid(rows: pd.DataFrame, theory: pd.DataFrame, x: str, facets: Sequence[str]) -> Figure:
    methods = list(rows["method"].unique())
    pages, groups, guide = _pages(methods, SERIES), _groups(rows, facets), _guide(rows)
    figure, grid = panels(len(groups) * len(pages), sharex=True, sharey=True)
    positions = rows[x].unique()
    numeric = positions.dtype.kind in "iuf" and np.isfinite(positions).all()
    place = {value: value if numeric else k for k, value in enumerate(positions)}
    limits = theory.set_index(["scenario", "target", "method"])["value"].dropna()
    for axes, (page, (title, own)) in zip(grid, ((page, group) for page in pages for group in groups), strict=True):
        for k, method in enumerate(page):
            line = own[own["method"] == method].assign(at=lambda f: f[x].map(place)).sort_values("at")
            axes.errorbar(line["at"], _finite(line), 1.96 * line["mcse"].fillna(0), elinewidth=0.7, **series(k))
            _mark(axes, line, line["at"], series(k))
            tends = limits.reindex(pd.MultiIndex.from_frame(line[["scenario", "target", "method"]])).to_numpy()
            axes.plot(line["at"], tends, color=COLOURS[k], linewidth=3, alpha=0.25, zorder=1)
        if guide is not None:
            axes.axhline(guide, color=GREY, linewidth=0.8, linestyle=":", zorder=0)
        _scale(axes, np.sort(positions)) if numeric else axes.set_xticks(
            range(len(place)), [plain(v, 12) for v in place]
        )
        axes.set_title(plain(title, 36))
        if len(pages) > 1:
            axes.legend(_handles(page), [plain(method, 24) for method in page], fontsize=6, handlelength=2.8)
    entries = list(zip(methods, _handles(methods), strict=True)) if len(pages) == 1 else []
    if entries and len(limits):
        entries.append(("theory", Line2D([], [], color=GREY, linewidth=3, alpha=0.4)))
    _legend(figure, rows, entries)
    figure.supxlabel(plain(x), fontsize=8)
    figure.supylabel(_name(rows), fontsize=8)
    return figure


def lollipop(rows: pd.DataFrame, facets: Sequence[str]) -> Figure:
    groups, methods, guide = _groups(rows, facets), list(rows["method"].unique()), _guide(rows)
    figure, grid = panels(len(groups), 0.45 + 0.17 * len(methods), sharex=True, sharey=True)
    for axes, (title, own) in zip(grid, groups, strict=True):
        y = own["method"].map(methods.index)
        axes.hlines(y, guide or 0, _finite(own), color=GREY, linewidth=0.7)
        axes.errorbar(_finite(own), y, xerr=1.96 * own["mcse"].fillna(0), fmt="o", color=COLOURS[2], capsize=2)
        _mark(axes, own, y, {"marker": "o", "color": COLOURS[2]}, sideways=True)
        axes.axvline(guide or 0, color=GREY, linewidth=0.8, linestyle=":")
        axes.set(title=plain(title, 32), ylim=(len(methods) - 0.4, -0.6))
        axes.set_yticks(range(len(methods)), [plain(method, 30) for method in methods])
        axes.locator_params(axis="x", nbins=4)
    _legend(figure, rows, [], sideways=True)
    figure.supxlabel(_name(rows), fontsize=8)
    return figure


def nested_loop(rows: pd.DataFrame, factors: Sequence[str]) -> Figure:
    """Every scenario in a row, the first factor changing slowest; the steps beneath say which is which."""
    order = rows[["scenario", "target", *(name for name in factors if name != "target")]].drop_duplicates(
        ["scenario", "target"]
    )
    codes = {name: pd.factorize(order[name]) for name in factors}
    sort = np.lexsort([code for code, _ in codes.values()][::-1]) if factors else np.arange(len(order))
    index, edges = pd.MultiIndex.from_frame(order[["scenario", "target"]].iloc[sort]), np.arange(len(order) + 1) + 0.5
    pages, guide = _pages(list(rows["method"].unique()), 4), _guide(rows)
    heights = [*[1.6] * len(pages), 0.1 + 0.36 * len(factors)]
    figure, grid = panels(len(heights), sum(heights) / len(heights), 1, True, sharex=True, height_ratios=heights)
    for axes, page in zip(grid, pages, strict=False):
        lines = []
        for k, method in enumerate(page):
            own = rows[rows["method"] == method].set_index(["scenario", "target"]).reindex(index)
            value, error, style = (
                _finite(own).to_numpy(),
                1.96 * own["mcse"].fillna(0).to_numpy(),
                series(k, marked=False),
            )
            lines += axes.plot(np.repeat(edges, 2)[1:-1], np.repeat(value, 2), linewidth=0.8, **style)
            _mark(axes, own, edges[1:] - 0.5, series(k))
            axes.fill_between(
                np.repeat(edges, 2)[1:-1],
                np.repeat(value - error, 2),
                np.repeat(value + error, 2),
                color=COLOURS[k],
                alpha=0.15,
                linewidth=0,
            )
        if guide is not None:
            axes.axhline(guide, color=GREY, linewidth=0.8, linestyle=":")
        axes.legend(
            lines,
            [plain(m, 24) for m in page],
            loc="lower center",
            bbox_to_anchor=(0.5, 0.98),
            ncols=4,
            handlelength=3,
        )
        axes.set_ylabel(_name(rows))
        if axes is not grid[0]:
            axes.sharey(grid[0])
    grid[0].autoscale()
    for k, (name, (code, values)) in enumerate(codes.items()):
        grid[-1].stairs(-k + 0.45 * code[sort] / max(1, len(values) - 1), edges, baseline=None, color=GREY)
        shown = [*values[:6], "...", values[-1]] if len(values) > 8 else values
        grid[-1].text(0.5, -k + 0.52, plain(f"{name}: {', '.join(map(label, shown))}"[:110], 120), fontsize=7)
    grid[-1].set(
        ylim=(0.85 - max(1, len(factors)), 0.95),
        yticks=[],
        xlabel="scenarios, in the order of the steps",
        xlim=edges[[0, -1]],
    )
    grid[-1].spines["left"].set_visible(False)
    _legend(figure, rows, [])
    return figure


def selection_rates(rows: pd.DataFrame, facets: Sequence[str]) -> Figure:
    """For the candidates that are chosen most."""
    methods: list[Any] = list(rows["method"].unique())
    top = set(rows.groupby("target")["value"].max().nlargest(8).index)
    shown, groups = [name for name in rows["target"].unique() if name in top], _groups(rows, facets)
    figure, grid = panels(
        len(groups),
        0.4 + len(shown) * max(0.2, 0.07 * len(methods)),
        wide=max(map(len, shown)) > 18,
        sharex=True,
        sharey=True,
    )
    for axes, (title, own) in zip(grid, groups, strict=True):
        for k, method in enumerate(methods):
            line = own[(own["method"] == method) & own["target"].isin(top)]
            y = line["target"].map(shown.index) + 0.75 * ((k + 0.5) / len(methods) - 0.5)
            axes.hlines(y, 0, line["value"], color=COLOURS[k % SERIES], linewidth=0.6)
            axes.errorbar(line["value"], y, xerr=1.96 * line["mcse"].fillna(0), **_dot(k))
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
