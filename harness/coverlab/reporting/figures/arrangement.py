"""How to draw one measure: against what, in how many panels, and as which kind of figure."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from coverlab.errors import InputError, unknown
from coverlab.reporting.figures import measures
from coverlab.reporting.figures.style import SERIES

LINES, LOLLIPOP, NESTED_LOOP = OF_A_MEASURE = ("measure", "lollipop", "nested_loop")
_FEW_PANELS, _MOST_PANELS = 12, 36


def arranged(
    rows: pd.DataFrame, theory: pd.DataFrame, grid: list[str], kind: str | None, x: str | None
) -> Callable[[], Figure]:
    """What draws these rows of a summary. `grid` names their columns that may vary, besides the target."""
    if x is not None and x not in grid:
        raise unknown("grid name", x, grid)
    factors = measures.varying(rows, [*grid, "target"])
    x = x or _best_x(rows, grid, needs_one=kind == LINES)
    facets = _facets(rows, grid, x) if x else factors
    kind = kind or _best_kind(rows, x, _count(rows, facets))
    if kind == NESTED_LOOP:
        return partial(measures.nested_loop, rows, factors)
    if kind == LOLLIPOP:
        _check_panels(_count(rows, factors))
        return partial(measures.lollipop, rows, factors)
    if not (x or factors):
        raise InputError("nothing varies, so there is no grid value to draw against; try the lollipop")
    _check_panels(_count(rows, facets))
    if not x:
        x, *facets = factors
    return partial(measures.against_grid, rows, theory, x, facets)


def _count(rows: pd.DataFrame, names: Sequence[str]) -> int:
    """Of the combinations of these columns."""
    return len(rows[list(names)].drop_duplicates()) if names else 1


def _best_x(rows: pd.DataFrame, grid: list[str], needs_one: bool) -> str | None:
    """The number with the most values, and n among equals. Two values make no line where a panel each would do."""
    within = rows.groupby("scenario_name") if "scenario_name" in rows else rows
    numeric = [name for name in grid if rows[name].dtype.kind in "iuf" and np.max(within[name].nunique()) > 1]
    if not needs_one and _count(rows, ["scenario", "target"]) <= _FEW_PANELS:
        numeric = [name for name in numeric if rows[name].nunique() > 2]
    return max(numeric, key=lambda name: (rows[name].nunique(), name == "n"), default=None)


def _facets(rows: pd.DataFrame, grid: list[str], x: str) -> list[str]:
    """Whatever still varies where x is the same."""
    others = [name for name in (*grid, "target") if name not in (x, "scenario_name")]
    return [name for name in measures.varying(rows, [x, *others]) if name != x]


def _best_kind(rows: pd.DataFrame, x: str | None, panels: int) -> str:
    """Lines where a number varies, and lollipops where none does, as long as the panels are few."""
    if x:
        pages = math.ceil(rows["method"].nunique() / SERIES)
        return LINES if panels * pages <= _FEW_PANELS else NESTED_LOOP
    return LOLLIPOP if panels <= _FEW_PANELS else NESTED_LOOP


def _check_panels(panels: int) -> None:
    if panels > _MOST_PANELS:
        problem = f"that would be {panels} panels; narrow it with a keyword such as n=100, or try the nested_loop"
        raise InputError(problem)
