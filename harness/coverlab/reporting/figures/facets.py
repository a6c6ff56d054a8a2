"""Panels laid out by the factors, so that a row of them has one value of some, and a column one value of the rest."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes

from coverlab.errors import unknown
from coverlab.reporting.figures.canvas import Canvas
from coverlab.reporting.figures.style import CHARACTERS, canvas, packed, panels
from coverlab.reporting.labels import Labels

PART = "(part)"
"""A factor that shares many methods among panels."""
_UNTITLED = (PART, "measure")
"""The legend and the axes' labels name these."""
_MOST_ACROSS = 5


class Sides(NamedTuple):
    down: Sequence[str] = ()
    across: Sequence[str] = ()
    wrapped_at: int = 0
    """If no factor is few enough to go across, all go there, in rows of so many panels."""


class Panel(NamedTuple):
    axes: Axes
    rows: pd.DataFrame
    inches: float
    """Roughly, its width."""


def count(rows: pd.DataFrame, names: Sequence[str]) -> int:
    """Of the combinations of these columns."""
    return len(rows[list(names)].drop_duplicates()) if names else 1


def sides_for(rows: pd.DataFrame, factors: Sequence[str], asked: Sides, most_across: int = _MOST_ACROSS) -> Sides:
    """As many panels go across as fit, and of several factors one at least goes down."""
    on_sides = [*asked.down, *asked.across]
    for name in on_sides:
        if name not in rows:
            raise unknown("row or column", name, factors)
    free = [name for name in factors if name not in on_sides]
    if asked.across:
        return Sides([*asked.down, *free], asked.across)
    most = len(free) if asked.down or len(free) <= 1 else len(free) - 1
    subsets = [subset for size in range(most + 1) for subset in itertools.combinations(free[::-1], size)]
    fitting = [subset for subset in subsets if count(rows, subset) <= most_across]
    across = max(fitting, key=lambda subset: count(rows, subset))
    if free and not (across or asked.down):
        return Sides((), free, min(4, most_across))
    return Sides([*asked.down, *(name for name in free if name not in across)], across[::-1])


def _keys(rows: pd.DataFrame, names: Sequence[str]) -> list[tuple[object, ...]]:
    """Each combination once, with each factor's values in the order in which the rows have them."""
    keys = set(zip(*(rows[name].tolist() for name in names), strict=True)) if names else {()}
    orders = [rows[name].unique().tolist() for name in names]
    return sorted(keys, key=lambda key: [order.index(value) for order, value in zip(orders, key, strict=True)])


def _title(names: Sequence[str], key: Sequence[object], labels: Labels, inches: float) -> str:
    parts = [labels.setting(name, value) for name, value in zip(names, key, strict=True) if name not in _UNTITLED]
    return packed(parts, max(12, int(CHARACTERS * inches)))


def laid_out(
    rows: pd.DataFrame, sides: Sides, labels: Labels, height: float, sideways: bool = False, wide: bool = False
) -> tuple[Canvas, list[Panel]]:
    """Panels of one measure share their scale, which is along x if they are `sideways`. All share the other axis.

    A combination that the design lacks is left blank.
    """
    down, across, names = _keys(rows, sides.down), _keys(rows, sides.across), [*sides.down, *sides.across]
    if sides.wrapped_at:
        figure, grid = panels(len(across), height, sides.wrapped_at)
    else:
        figure = canvas(len(down), len(across), height, wide)
        grid = list(figure.subplots(len(down), len(across), squeeze=False).flat)
    groups = dict(iter(rows.groupby(names, sort=False))) if names else {(): rows}
    columns = next(iter(grid)).get_gridspec().ncols  # type: ignore[union-attr]
    inches, found = (figure.get_figwidth() - (1.3 if sideways else 0.6)) / columns - 0.1, {}
    for k, (axes, (row, column)) in enumerate(zip(grid, itertools.product(down, across), strict=True)):
        if row == down[0]:
            axes.set_title(_title(sides.across, column, labels, inches))
        if column == across[-1] and (title := _title(sides.down, row, labels, height)):
            place = {"xycoords": "axes fraction", "textcoords": "offset points", "xytext": (5, 0)}
            axes.annotate(title, (1, 0.5), rotation=-90, ha="left", va="center", ma="center", **place)  # type: ignore[arg-type]
        if (own := groups.get(row + column)) is None:
            axes.set_axis_off()
        else:
            found[divmod(k, columns)] = Panel(axes, own, inches)
    _share(found, sideways)
    return figure, list(found.values())


def _share(found: dict[tuple[int, int], Panel], sideways: bool) -> None:
    """A panel has no tick labels where its neighbour's serve."""
    measure = {place: panel.rows["measure"].iloc[0] for place, panel in found.items()}
    first, first_of = next(iter(found.values())).axes, dict[str, Axes]()
    for (row, column), (axes, _, _) in found.items():
        own = measure[row, column]
        with_x, with_y = first, first_of.setdefault(own, axes)
        if sideways:
            with_x, with_y = with_y, with_x
        if with_x is not axes:
            axes.sharex(with_x)
        if with_y is not axes:
            axes.sharey(with_y)
        left, below = measure.get((row, column - 1)), measure.get((row + 1, column))
        has_left, has_below = (left is not None, below == own) if sideways else (left == own, below is not None)
        axes.tick_params(labelsize=7, labelleft=not has_left, labelbottom=not has_below)


def has_tick_labels(axes: Axes, side: str) -> bool:
    """On the left or at the bottom."""
    ticks = (axes.yaxis if side == "left" else axes.xaxis).get_major_ticks()
    return bool(ticks) and ticks[0].label1.get_visible()
