"""The pictures that need only a summary."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from coverlab.errors import InputError
from coverlab.measures import stored_measure
from coverlab.measures.definition import Group
from coverlab.reporting.defaults import are_of_tests, depends_on_level, leading_measures, main_measure
from coverlab.reporting.figures import measures
from coverlab.reporting.figures.arrangement import FEW_PANELS, LINES, NESTED_LOOP, Arranged, Wishes, arranged
from coverlab.reporting.figures.facets import count, sides_for
from coverlab.reporting.figures.view import Picture, View
from coverlab.reporting.labels import CANDIDATES, at_level, capitalised, in_a_list
from coverlab.reporting.marks import IS_HEAVY
from coverlab.reporting.narrowing import as_rivals, varying
from coverlab.reporting.notes import aim_of

_CELL = ["scenario", "method", "target"]
_BARS = "Bars are 1.96 Monte Carlo errors."
_MOST_SCENARIOS, _MOST_CANDIDATES = 6, 8


def of_measures(view: View, names: Sequence[str], wishes: Wishes) -> Picture:
    if list(names) == ["solution"] and len(view.solutions):
        return solution(view, view.solutions["target"].iloc[-1], wishes)
    rows = [_rows_of(view, name) for name in dict.fromkeys(names)]
    drawing = _arranged(view, drawn := pd.concat(rows), wishes)
    subject = in_a_list([measures.axis_name(own, view.labels) for own in rows])
    level = drawn["level"].max()
    if any(map(depends_on_level, names)) and not math.isnan(level):
        subject += f" {at_level(level, are_of_tests(names))}"
    bars = "Shading is 1.96 Monte Carlo errors." if drawing.kind == NESTED_LOOP else _BARS
    notes = view.level_notes(are_of_tests(names)) if any(map(depends_on_level, names)) else []
    notes += _without_them(view, rows)
    notes += [note for own in rows for note in _left_out(view, own)]
    if heavy := view.looks.in_order(drawn["method"][drawn[IS_HEAVY]]):
        notes.append(f"Heavy tails: some values have not settled for {view.labels.methods(heavy)}.")
    caption = f"{capitalised(subject)}{view.narrowing()}. {bars}"
    return Picture("-".join(names), caption, drawing.draw, list(dict.fromkeys(notes)))


def leading(view: View, wishes: Wishes) -> Picture:
    """Of the measures that answer the study's question; or of the main one alone, where the panels would be many."""
    names = [name for name in leading_measures(view.results) if name in set(view.summary["measure"])]
    if len(names) > 1:
        together = pd.concat([_rows_of(view, name) for name in names])
        if _arranged(view, together, Wishes()).panels <= FEW_PANELS:
            return of_measures(view, names, wishes)
    return of_measures(view, [main_measure(view.results)], wishes)


def _rows_of(view: View, name: str) -> pd.DataFrame:
    """With their theory."""
    rows = view.rows(name)
    theory = view.summary[view.summary["measure"] == stored_measure(name).theory]
    return as_rivals(rows.join(theory.set_index(_CELL)["value"].rename(measures.THEORY), on=_CELL))


def _without_them(view: View, by_measure: Sequence[pd.DataFrame]) -> list[str]:
    """Notes on the methods that lack some of the measures."""
    notes, titles_by_methods = [], dict[frozenset[str], list[str]]()
    for rows in by_measure:
        name, absent = rows["measure"].iloc[0], set(view.summary["method"]) - set(rows["method"])
        if Group.PAIRED in stored_measure(name).groups and len(absent) == 1:
            notes.append(f"The reference is {view.labels.method(*absent)}.")
        elif not (view.rows(name)["method"] == CANDIDATES).all():
            titles_by_methods.setdefault(frozenset(rows["method"]), []).append(view.labels.measure(name))
    for methods, titles in titles_by_methods.items():
        notes += view.lacking([*methods], in_a_list(titles, last="or"))
    return notes


def _left_out(view: View, rows: pd.DataFrame) -> list[str]:
    """Notes on what else is missing from one measure's rows."""
    name, notes = rows["measure"].iloc[0], list[str]()
    title, of_candidates = view.labels.measure(name), view.rows(name)["method"] == CANDIDATES
    if of_candidates.all():
        return []
    if of_candidates.any():
        notes.append(f"Each candidate's own {title} is not shown.")
    if not stored_measure(name).groups & (Group.BAND | Group.REGION | Group.EACH_CHOICE):
        stated = view.results.manifest.get("truth", {})
        targets = [one for one in view.summary["target"].unique() if one in stated and one not in set(rows["target"])]
        if without := [view.labels.value("target", target) for target in targets]:
            notes.append(f"Not shown, having no {title}: the target {in_a_list(without)}.")
    if undefined := view.looks.in_order(rows["method"][rows["value"].isna()]):
        notes.append(f"Undefined values are left out for {view.labels.methods(undefined)}.")
    return notes


def _arranged(view: View, rows: pd.DataFrame, wishes: Wishes) -> Arranged:
    grid = list(view.results.grid)
    if rows["measure"].isin(["rejection", "adjusted_power"]).all() and wishes.kind in (None, LINES):
        wishes = wishes._replace(x=wishes.x or _effect(view, rows, [*wishes.sides.down, *wishes.sides.across]))
    if wishes.x in view.results.solved:
        grid.append(wishes.x)
    if rows["target"].isin(view.points.index).all() and not set(view.points) & set(rows):
        rows, grid = rows.join(view.points, on="target"), [*view.points, *grid]
    return arranged(rows, grid, view.looks, wishes)


def _effect(view: View, rows: pd.DataFrame, taken: Sequence[str]) -> str | None:
    """The number along which power rises from the null, if the lines would have few enough panels."""
    for name in view.results.manifest.get("null_when", {}).get("names", ()):
        if name in rows and name not in taken and rows[name].dtype.kind in "iuf" and rows[name].nunique() > 1:
            return name if count(rows, ["scenario", "target"]) <= FEW_PANELS * rows[name].nunique() else None
    return None


def power(view: View, wishes: Wishes) -> Picture:
    return of_measures(view, ["rejection"], wishes._replace(kind=LINES))


def solution(view: View, name: str, wishes: Wishes) -> Picture:
    rows, labels = view.solutions[view.solutions["target"] == name], view.labels
    whose = f" for {labels.method(rows['method'].iloc[0])}" if view.results.manifest["solved"][name]["measure"] else ""
    caption = f"The {labels.dimension(name)} at which {aim_of(view.results, name, labels)}{whose}. {_BARS}"
    return Picture(f"solution-{name}", caption, arranged(rows, view.results.grid, view.looks, wishes).draw)


def selection(view: View, wishes: Wishes) -> Picture:
    if view.results.manifest["study"] != "selection":
        raise InputError("this figure belongs to a selection study")
    rows, notes = view.rows("selected"), []
    if len(scenarios := rows["scenario"].unique()) > _MOST_SCENARIOS:
        spread = np.linspace(0, len(scenarios) - 1, _MOST_SCENARIOS).round().astype(int)
        rows = rows[rows["scenario"].isin(scenarios[spread])]
        notes.append(f"{_MOST_SCENARIOS} of the {len(scenarios):,} scenarios.")
    if len(most := rows.groupby("target")["value"].max().sort_values(ascending=False)) > _MOST_CANDIDATES:
        rows = rows[rows["target"].isin(most.index[:_MOST_CANDIDATES])]
        percent = math.ceil(100 * most.iloc[_MOST_CANDIDATES])
        others = f"no other is chosen in more than {percent}%" if percent else "no other is ever chosen"
        notes.append(f"The {_MOST_CANDIDATES} most chosen of {len(most):,} candidates; {others}.")
    sides = sides_for(rows, varying(rows, view.results.grid), wishes.sides, most_across=3)
    caption = f"How often each candidate is chosen{view.narrowing()}. {_BARS}"
    return Picture("selection", caption, partial(measures.selection_rates, rows, sides, view.looks), notes)


def densities(view: View, wishes: Wishes) -> Picture:
    from coverlab.reporting.figures.information import plot_written_densities

    if not (pairs := list(view.results.manifest.get("pairs", {}).items())):
        raise InputError("this figure belongs to a divergence study")
    wanted = {f"{name} = {value}" for name, value in view.summary[view.results.grid].iloc[0].items()}
    p, q = next((pair for key, pair in pairs if wanted <= set(key.split("; "))), pairs[0][1])
    others = len({tuple(pair) for _, pair in pairs}) - 1
    notes = (
        [
            f"Other scenarios have {others:,} more pairs of p and q."
            if others > 1
            else "Another scenario has another p and q."
        ]
        if others
        else []
    )
    caption = f"p = {p} and q = {q}, and the integrand of KL(p, q)."
    return Picture("densities", caption, partial(plot_written_densities, p, q), notes)
