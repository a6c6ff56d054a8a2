"""How to draw some measures: against what, in which panels, and as which kind of figure."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from coverlab.errors import InputError
from coverlab.reporting.figures import measures
from coverlab.reporting.figures.canvas import Canvas
from coverlab.reporting.figures.facets import PART, Sides, count, sides_for
from coverlab.reporting.figures.style import SERIES, Looks
from coverlab.reporting.labels import SCENARIO_NAME
from coverlab.reporting.narrowing import varying

LINES, LOLLIPOP, NESTED_LOOP = OF_A_MEASURE = ("measure", "lollipop", "nested_loop")
FEW_PANELS, _MOST_PANELS = 12, 36


class Wishes(NamedTuple):
    """What the user has asked for."""

    kind: str | None = None
    x: str | None = None
    sides: Sides = Sides()


class Arranged(NamedTuple):
    kind: str
    panels: int
    """A nested loop's strip counts as three."""
    draw: Callable[[], Canvas]


def arranged(rows: pd.DataFrame, grid: list[str], looks: Looks, wishes: Wishes) -> Arranged:
    """For these marked rows of a summary. `grid` names their columns that may vary, besides the target."""
    kind, x, sides = wishes
    on_sides = [*sides.down, *sides.across]
    if x is not None and x not in grid:
        raise looks.labels.unknown("grid name", x, grid)
    for name in on_sides:
        if name not in (*grid, "target", "measure"):
            raise looks.labels.unknown("row or column", name, [*grid, "target", "measure"])
        if on_sides.count(name) > 1 or name == x:
            raise InputError(f"'{name}' can be along x, in rows or in columns, once")
    factors, of_measures = varying(rows, [*on_sides, *grid, "target"]), rows["measure"].nunique()
    factors = [name for name in factors if name != "measure"]
    x = x or _best_x(rows, [name for name in grid if name not in on_sides], needs_one=kind == LINES)
    facets = _facets(rows, grid, x, on_sides) if x else factors
    kind = kind or _best_kind(rows, x, count(rows, facets), bool(on_sides))
    if kind == NESTED_LOOP:
        strips = of_measures * math.ceil(rows["method"].nunique() / measures.IN_A_STRIP)
        return Arranged(kind, 3 * strips, partial(measures.nested_loop, rows, factors, looks))
    if kind == LOLLIPOP:
        if of_measures > 1 and "measure" not in on_sides:
            sides = Sides(sides.down, [*sides.across, "measure"])
        panels = _checked(count(rows, factors) * of_measures)
        return Arranged(kind, panels, partial(measures.lollipop, rows, sides_for(rows, factors, sides), looks))
    if not x:
        if not (free := [name for name in factors if name not in on_sides]):
            raise InputError("nothing varies, so there is no grid value to draw against; try the lollipop")
        x, facets = free[0], [name for name in factors if name != free[0]]
    rows = rows.assign(**{PART: measures.parts(rows, looks, SERIES)})
    others = [name for name in ("measure", PART) if rows[name].nunique() > 1 and name not in on_sides]
    if facets:
        sides, others = Sides([*others, *sides.down], sides.across), []
    sides = sides_for(rows, [*others[::-1], *facets], sides)
    panels = _checked(count(rows, [*sides.down, *sides.across]))
    return Arranged(kind, panels, partial(measures.against_grid, rows, x, sides, looks))


def _best_x(rows: pd.DataFrame, grid: list[str], needs_one: bool) -> str | None:
    """The number with the most values, and n among equals. Two values make no line where a panel each would do."""
    within = rows.groupby(SCENARIO_NAME) if SCENARIO_NAME in rows else rows
    numeric = [name for name in grid if rows[name].dtype.kind in "iuf" and np.max(within[name].nunique()) > 1]
    if not needs_one and count(rows, ["scenario", "target"]) <= FEW_PANELS:
        numeric = [name for name in numeric if rows[name].nunique() > 2]
    return max(numeric, key=lambda name: (rows[name].nunique(), name == "n"), default=None)


def _facets(rows: pd.DataFrame, grid: list[str], x: str, first: Sequence[str]) -> list[str]:
    """Whatever still varies where x is the same."""
    others = [name for name in (*first, *grid, "target") if name not in (x, "measure")]
    if SCENARIO_NAME in others and rows.groupby(SCENARIO_NAME)[x].nunique().max() == 1:
        others = [name for name in others if name != SCENARIO_NAME]  # the names stand for the values of x
    return [name for name in varying(rows, [x, *others]) if name != x]


def _best_kind(rows: pd.DataFrame, x: str | None, panels: int, has_sides: bool) -> str:
    """Lines where a number varies, and lollipops where none does, as long as the panels are few."""
    parts = math.ceil(rows["method"].nunique() / SERIES) if x else 1
    if panels * parts > FEW_PANELS and not has_sides:
        return NESTED_LOOP
    return LINES if x else LOLLIPOP


def _checked(panels: int) -> int:
    if panels > _MOST_PANELS:
        problem = f"that would be {panels} panels; narrow it with a keyword such as n=100, or try the nested_loop"
        raise InputError(problem)
    return panels
