"""Figures of a summary's marked rows. Bars are 1.96 Monte Carlo errors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy
from numpy.typing import ArrayLike

from coverlab.measures import stored_measure
from coverlab.reporting.figures import ticks
from coverlab.reporting.figures.canvas import Canvas
from coverlab.reporting.figures.facets import Panel, Sides, count, has_tick_labels, laid_out
from coverlab.reporting.figures.style import CHARACTERS, GREY, GUIDE, Handle, Looks, legend, panels, plain, tint
from coverlab.reporting.labels import Labels
from coverlab.reporting.marks import NULL, SHARE, percent

THEORY = "(theory)"
"""A column that rows may have: what large-sample theory predicts for the value."""
IN_A_STRIP = 4
"""The most methods in one panel of a nested loop."""
_AT = "(place)"
_HOLLOW: dict[str, Any] = {"linestyle": "", "markerfacecolor": "white", "markersize": 4.5, "zorder": 3}
_DODGE = 1.3
"""Points between neighbouring methods' marks, so that none hides another."""


def axis_name(rows: pd.DataFrame, labels: Labels) -> str:
    """That of the rows' measure. A rejection is a size or a power if they all are."""
    measure = rows["measure"].iloc[0]
    if measure == "solution":
        return labels.dimension(rows["target"].iloc[0])
    if measure == "rejection" and measure not in labels.given:
        return "size" if (rows[NULL] == 1).all() else "power" if (rows[NULL] == 0).all() else "rejection rate"
    return labels.measure(measure)


def _guide(rows: pd.DataFrame) -> float | None:
    ideal = stored_measure(rows["measure"].iloc[0]).ideal
    return ideal(rows["level"].iloc[0]) if ideal and not (rows[NULL] == 0).all() else None


def parts(rows: pd.DataFrame, looks: Looks, most: int) -> pd.Series:
    """For each row, which of some equal parts of at most so many methods it is in."""
    methods = looks.in_order(rows["method"])
    size = math.ceil(len(methods) / math.ceil(len(methods) / most))
    return rows["method"].map(methods.index) // size


def _finite(rows: pd.DataFrame) -> pd.Series:
    return rows["value"].where(np.isfinite(rows["value"]))


def _half_bars(rows: pd.DataFrame) -> pd.Series:
    return 1.96 * rows["mcse"].where(np.isfinite(rows["mcse"]), 0)


def _mark(axes: Axes, rows: pd.DataFrame, at: ArrayLike, style: dict[str, Any], sideways: bool = False) -> list[Line2D]:
    """Draw hollow the values that rest on part of the replicates, and infinite ones as arrows at the far edge.

    `at` holds the rows' places along x, or along y if the figure is `sideways`. It gives the hollow marks.
    """
    at, value = np.asarray(at, float), rows["value"].to_numpy()
    if (infinite := value == np.inf).any():
        edge = np.ones(len(at))
        x, y = (edge, at) if sideways else (at, edge)
        transform = axes.get_yaxis_transform() if sideways else axes.get_xaxis_transform()
        axes.plot(x[infinite], y[infinite], **style | _arrow(sideways), transform=transform, clip_on=False)
    x, y = (value, at) if sideways else (at, value)
    hollow = (rows[SHARE] < 1).to_numpy() & np.isfinite(value)
    return axes.plot(x[hollow], y[hollow], **style | _HOLLOW) if hollow.any() else []


def _arrow(sideways: bool) -> dict[str, Any]:
    return {"marker": r"$\rightarrow$" if sideways else r"$\uparrow$", "markersize": 7, "linestyle": ""}


def _legend(figure: Canvas, rows: pd.DataFrame, entries: list[tuple[str, Handle]], sideways: bool = False) -> None:
    """With an entry for each of `_mark`'s marks that the rows have."""
    if (least := rows[SHARE][np.isfinite(rows["value"])].min()) < 1:
        text = f"hollow: {'up to ' if least <= 0.99 else ''}{percent(1 - least, math.ceil)} failed"
        entries = [*entries, (text, Line2D([], [], color=GREY, marker="o", **_HOLLOW))]
    if (rows["value"] == np.inf).any():
        entries = [*entries, ("infinite", Line2D([], [], color=GREY, **_arrow(sideways)))]
    if entries:
        legend(figure, [handle for _, handle in entries], [text for text, _ in entries])


def _method_entries(rows: pd.DataFrame, looks: Looks, **changes: Any) -> list[tuple[str, Handle]]:
    methods = looks.in_order(rows["method"])
    return [(looks.labels.method(method), Line2D([], [], **looks.of(method) | changes)) for method in methods]


def _name_the_values(figure: Canvas, grid: Sequence[Panel], rows: pd.DataFrame, labels: Labels, side: str) -> None:
    """Once for one measure, and else beside each scale. That is on the left or at the bottom."""
    names = {measure: axis_name(own, labels) for measure, own in rows.groupby("measure")}
    if len(names) == 1:
        (figure.supylabel if side == "left" else figure.supxlabel)(plain(next(iter(names.values()))))
        return
    for axes, own, _ in grid:
        if has_tick_labels(axes, side):
            (axes.set_ylabel if side == "left" else axes.set_xlabel)(plain(names[own["measure"].iloc[0]], 26))


def _spans_magnitudes(rows: pd.DataFrame) -> bool:
    """Whether it is a size of error or the like, and so uneven that it needs a logarithmic scale."""
    measure, lower = stored_measure(rows["measure"].iloc[0]), (_finite(rows) - _half_bars(rows)).dropna()
    is_a_size = not (measure.ideal or measure.counts_events or measure.name in ("mean", "truth"))
    return is_a_size and len(lower) > 0 and 0 < 15 * lower.min() < lower.max()


def against_grid(rows: pd.DataFrame, x: str, sides: Sides, looks: Looks) -> Canvas:
    """A line for each method, over a broad one for what theory predicts."""
    figure, grid = laid_out(rows, sides, looks.labels, 2.1 if count(rows, sides.down) == 1 else 1.6)
    values = rows[x].unique()
    is_numeric = values.dtype.kind in "iuf" and np.isfinite(values).all()
    values = np.sort(values) if is_numeric else values
    texts = [looks.labels.value(x, value) for value in values.tolist()]
    places, by_measure = {value: value if is_numeric else k for k, value in enumerate(values)}, rows.groupby("measure")
    for axes, panel, inches in grid:
        methods, of_its_measure = looks.in_order(panel["method"]), by_measure.get_group(panel["measure"].iloc[0])
        for k, method in enumerate(methods):
            line = panel[panel["method"] == method]
            line = line.assign(**{_AT: line[x].map(places)}).sort_values(_AT)
            _line(
                axes,
                line,
                looks.of(method),
                shift=min(_DODGE, 36 * inches / len(values) / len(methods)) * (k - (len(methods) - 1) / 2),
            )
        if (guide := _guide(of_its_measure)) is not None:
            axes.axhline(guide, **GUIDE, zorder=0)
        if _spans_magnitudes(of_its_measure):
            ticks.in_magnitudes(axes)
        if is_numeric:
            ticks.at_values(axes, values, texts, inches)
        else:
            width = max(6, int(CHARACTERS * inches / len(texts)))
            axes.set_xticks(range(len(texts)), [plain(text, width) for text in texts])
    entries = [] if (rows["measure"] == "solution").all() else _method_entries(rows, looks)
    if THEORY in rows and (predicted := looks.in_order(rows["method"][rows[THEORY].notna()])):
        broad = tuple(Line2D([], [], **_broad(looks.colour(method))) for method in predicted)
        entries.append(("large-sample theory", broad))
    _legend(figure, rows, entries)
    figure.supxlabel(plain(looks.labels.dimension(x)))
    _name_the_values(figure, grid, rows, looks.labels, "left")
    return figure


def _broad(colour: str) -> dict[str, Any]:
    return {"color": tint(colour, 0.25), "linewidth": 3, "solid_capstyle": "butt"}


def _line(axes: Axes, line: pd.DataFrame, style: dict[str, Any], shift: float) -> None:
    """It is moved so many points to the right."""
    bars = axes.errorbar(line[_AT], _finite(line), _half_bars(line), elinewidth=0.7, **style)
    axes.update_datalim(np.column_stack([line[_AT], line[_AT]]), updatey=False)  # even if no value is finite
    for artist in [*bars.get_children(), *_mark(axes, line, line[_AT], style)]:
        artist.set_transform(offset_copy(axes.transData, axes.get_figure(), x=shift, units="points"))  # type: ignore[arg-type]
    if THEORY in line and line[THEORY].notna().any():
        axes.plot(line[_AT], line[THEORY], zorder=0.5, **_broad(style["color"]))


def lollipop(rows: pd.DataFrame, sides: Sides, looks: Looks) -> Canvas:
    methods, by_measure = looks.in_order(rows["method"]), rows.groupby("measure")
    names = [looks.name(method, 30) for method in methods]
    lines = 1 + max(name.count("\n") for name in names)
    figure, grid = laid_out(rows, sides, looks.labels, 0.45 + (0.05 + 0.12 * lines) * len(methods), sideways=True)
    for axes, panel, inches in grid:
        guide, y = _guide(by_measure.get_group(panel["measure"].iloc[0])), panel["method"].map(methods.index)
        axes.hlines(y, guide or 0, _finite(panel), color=GREY, linewidth=0.5)
        for method in looks.in_order(panel["method"]):
            own, style = panel["method"] == method, looks.dot(method)
            axes.errorbar(_finite(panel[own]), y[own], xerr=_half_bars(panel[own]), capsize=2, **style)
            _mark(axes, panel[own], y[own], style, sideways=True)
        axes.axvline(guide or 0, **GUIDE)
        axes.set_ylim(len(methods) - 0.4, -0.6)
        axes.set_yticks(range(len(methods)), names)
        axes.locator_params(axis="x", nbins=4 if inches > 1.6 else 3)
    _legend(figure, rows, [], sideways=True)
    _name_the_values(figure, grid, rows, looks.labels, "bottom")
    return figure


def nested_loop(rows: pd.DataFrame, factors: Sequence[str], looks: Looks) -> Canvas:
    """Every scenario in a row, the first factor changing slowest; the steps beneath say which is which."""
    keys, labels = ["scenario", "target"], looks.labels
    settings = rows[[*keys, *(name for name in factors if name != "target")]].drop_duplicates(keys)
    levels = {name: pd.factorize(settings[name]) for name in factors}
    order = np.lexsort([codes for codes, _ in levels.values()][::-1]) if factors else np.arange(len(settings))
    index, edges = pd.MultiIndex.from_frame(settings[keys].iloc[order]), np.arange(len(settings) + 1) + 0.5
    groups = list(rows.groupby([rows["measure"], parts(rows, looks, IN_A_STRIP)], sort=False))
    heights = [*[1.6] * len(groups), 0.1 + 0.36 * len(factors)]
    figure, (*grid, key_axes) = panels(
        len(heights), sum(heights) / len(heights), across=1, wide=True, sharex=True, height_ratios=heights
    )
    first_of: dict[str, Axes] = {}
    for axes, ((measure, _), panel) in zip(grid, groups, strict=True):
        if first_of.setdefault(measure, axes) is not axes:
            axes.sharey(first_of[measure])
        for method in looks.in_order(panel["method"]):
            _steps(axes, panel[panel["method"] == method].set_index(keys).reindex(index), edges, looks.of(method))
        if (guide := _guide(panel)) is not None:
            axes.axhline(guide, **GUIDE)
        axes.set_ylabel(plain(axis_name(rows[rows["measure"] == measure], labels), 26))
    for k, (name, (codes, values)) in enumerate(levels.items()):
        key_axes.stairs(-k + 0.45 * codes[order] / max(1, len(values) - 1), edges, baseline=None, color=GREY)
        texts = [labels.value(name, value) for value in values.tolist()]
        shown = [*texts[:6], "...", texts[-1]] if len(texts) > 8 else texts
        key_axes.text(0.5, -k + 0.52, plain(f"{labels.dimension(name)}: {', '.join(shown)}"[:110], 120), fontsize=7)
    key_axes.set(xlim=edges[[0, -1]], ylim=(0.85 - max(1, len(factors)), 0.95), xticks=[], yticks=[])
    key_axes.set_xlabel(f"{len(settings):,} settings, in the order of the steps")
    key_axes.spines["left"].set_visible(False)
    _legend(figure, rows, _method_entries(rows, looks, marker=""))
    return figure


def _steps(axes: Axes, rows: pd.DataFrame, edges: np.ndarray, style: dict[str, Any]) -> None:
    """One method's values, each level from one edge to the next."""
    x = np.repeat(edges, 2)[1:-1]
    value, error = np.repeat(_finite(rows).to_numpy(), 2), np.repeat(_half_bars(rows).to_numpy(), 2)
    axes.plot(x, value, linewidth=0.8, color=style["color"], linestyle=style["linestyle"])
    _mark(axes, rows, edges[1:] - 0.5, style)
    axes.fill_between(x, value - error, value + error, color=style["color"], alpha=0.15, linewidth=0)


def selection_rates(rows: pd.DataFrame, sides: Sides, looks: Looks) -> Canvas:
    """A row for each candidate."""
    methods, candidates = looks.in_order(rows["method"]), list(rows["target"].unique())
    names = [plain(looks.labels.value("target", name), 42) for name in candidates]
    height = 0.4 + len(candidates) * max(0.3 if any("\n" in name for name in names) else 0.2, 0.07 * len(methods))
    figure, grid = laid_out(rows, sides, looks.labels, height, sideways=True, wide=max(map(len, names)) > 18)
    for axes, panel, _ in grid:
        for k, method in enumerate(methods):
            line, style = panel[panel["method"] == method], looks.dot(method)
            y = line["target"].map(candidates.index) + 0.75 * ((k + 0.5) / len(methods) - 0.5)
            axes.hlines(y, 0, line["value"], color=style["color"], linewidth=0.6)
            axes.errorbar(line["value"], y, xerr=_half_bars(line), **style)
            _mark(axes, line, y, style, sideways=True)
        axes.set(ylim=(len(candidates) - 0.45, -0.55), xlim=(-0.02, 1.08 * np.nanmax([0.1, *rows["value"]])))
        axes.set_yticks(range(len(candidates)), names)
    _legend(figure, rows, _method_entries(rows, looks, linestyle=""))
    figure.supxlabel("share of replicates in which it is chosen")
    return figure
