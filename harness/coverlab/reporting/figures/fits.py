"""Figures of a fit to the user's table: a band over its data, a region, and a basis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from coverlab.data.tables.observations import Observations
from coverlab.reporting.figures.canvas import Canvas, styled
from coverlab.reporting.figures.records import draw_band
from coverlab.reporting.figures.style import COLOURS, GREY, GUIDE, PALE, legend, panels, plain
from coverlab.reporting.labels import label

_MOST_PANELS = 12
_FEW_VALUES = 10
"""A variable with no more sorts the data into groups."""
_MANY_ROWS = 300
"""More are drawn fainter, and as pixels."""


def fitted_band(
    points: pd.DataFrame, band: pd.DataFrame, draws: pd.DataFrame | None, observations: Observations | None
) -> Canvas:
    """Along the first variable that has the most values, with a panel for each combination of the others."""
    along = str(points.nunique().idxmax())
    others = [name for name in points.columns if name != along]
    groups = list(points.groupby(others, sort=False).indices.values()) if others else []
    if not 0 < len(groups) <= min(_MOST_PANELS, len(points) / 2):  # they are scattered points, and not a grid
        others, groups = [], [np.arange(len(points))]
    fits = np.empty((0, len(points))) if draws is None else draws.dropna().to_numpy()
    with styled():
        figure, grid = panels(len(groups), 2.3 if len(groups) == 1 else 1.9, sharex=True, sharey=True)
        for axes, members in zip(grid, groups, strict=True):
            members = members[np.argsort(points[along].to_numpy()[members])]
            handles = draw_band(axes, points[along].to_numpy()[members], band.iloc[members], fits[:, members])
            labels, fixed = ["fit", "band", "draws"][: len(handles)], dict(points[others].iloc[members[0]])
            axes.set_title(plain(", ".join(f"{name} = {label(value)}" for name, value in fixed.items())))
            if observations:
                rows = _rows_like(fixed, observations) & pd.notna(observations.variables[along])
                handles += axes.plot(
                    list(observations.variables[along][rows]), observations.y[rows], **_dots(rows.sum())
                )
                labels.append("data")
        figure.supxlabel(plain(along))
        if observations:
            figure.supylabel(plain(observations.response))
        legend(figure, handles, labels)
    return figure


def _rows_like(fixed: Mapping[str, object], observations: Observations) -> np.ndarray:
    """Those of the panel's group. A variable that takes many values, or never the panel's, leaves them all in."""
    rows = np.ones(len(observations.y), bool)
    for name, value in fixed.items():
        values = observations.variables[name]
        is_a_group = values.dtype == object or len(np.unique(values)) <= _FEW_VALUES
        if is_a_group and (is_equal := values == value).any():
            rows &= is_equal
    return rows


def _dots(count: int) -> dict[str, Any]:
    many = count > _MANY_ROWS
    size, alpha = (1.5, max(0.1, (_MANY_ROWS / count) ** 0.5)) if many else (2.5, 0.9)
    style = {"marker": "o", "linestyle": "", "markeredgewidth": 0, "color": COLOURS[1], "zorder": 1.5}
    return style | {"markersize": size, "alpha": alpha, "rasterized": many}


def region(boundary: pd.DataFrame, estimate: pd.Series, level: float) -> Canvas:
    """A region that has no end in some direction is left open, and is not shaded."""
    x, y = np.vstack([boundary, boundary.iloc[:1]]).T
    with styled():
        figure, (axes,) = panels(1, 2.5)
        (edge,) = axes.plot(x, y, color=COLOURS[2])
        if is_closed := np.isfinite(x).all():
            axes.fill(x, y, color=PALE, linewidth=0)
        (centre,) = axes.plot(*estimate, "+", color="black", markersize=6)
        axes.set(xlabel=plain(estimate.index[0]), ylabel=plain(estimate.index[1]))
        for set_scale, values in ((axes.set_xscale, x), (axes.set_yscale, y)):
            if 0 < 100 * np.fmin.reduce(values) < np.fmax.reduce(values):
                set_scale("log")
        name = f"{100 * level:g}% likelihood-ratio region{'' if is_closed else ', open'}"
        legend(figure, [edge, centre], [name, "estimate"])
    return figure


def basis(term: str, x: pd.Series, columns: Sequence[np.ndarray], knots: np.ndarray, observed: np.ndarray) -> Canvas:
    """Each column along x, with the knots, and the data's values as a rug."""
    with styled():
        figure, (axes,) = panels(1, 2.1)
        for k, column in enumerate(columns):
            axes.plot(x, column, color=COLOURS[k % len(COLOURS)])
        lines = [axes.axvline(knot, **GUIDE) for knot in knots]
        rug = np.unique(observed)[:: max(1, len(observed) // 1000)]
        ticks = axes.plot(rug, 0 * rug, marker=2, linestyle="", color=GREY, transform=axes.get_xaxis_transform())
        ticks[0].set_markeredgewidth(0.5)
        axes.set(xlabel=plain(x.name), ylabel=plain(term))
        axes.margins(y=0.08)
        legend(figure, [*ticks, *lines[:1]], ["data", "knots"][: 1 + len(lines[:1])])
    return figure
