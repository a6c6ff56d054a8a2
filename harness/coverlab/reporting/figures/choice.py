"""Which figures suit a set of results, and which one a user has asked for."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from coverlab.errors import InputError, unknown
from coverlab.reporting.defaults import drawn_measures, main_measure
from coverlab.reporting.figures import of_the_records, of_the_summary
from coverlab.reporting.figures.arrangement import OF_A_MEASURE, Wishes
from coverlab.reporting.figures.canvas import Canvas
from coverlab.reporting.figures.facets import Sides
from coverlab.reporting.figures.view import Picture, View
from coverlab.reporting.layout import names
from coverlab.reporting.narrowing import Narrowed, conditions_of
from coverlab.store.results import StoredResults

_OF_THE_STUDY: dict[str, Callable[[View, Wishes], Picture]] = {
    "selection": of_the_summary.selection,
    "power": of_the_summary.power,
    "p_values": of_the_records.p_values,
    "curve": of_the_records.curve,
    "zip": of_the_records.zipped,
    "distribution": of_the_records.distribution,
    "densities": of_the_summary.densities,
}
KINDS = (*OF_A_MEASURE, *_OF_THE_STUDY)
_OPTIONS = ("rows", "columns", "where", "labels", "notes")
"""Beside `measure` and `x`. A grid name of the same spelling comes first."""


def pictures(view: View) -> Iterator[Picture]:
    """All that these results have what it takes for, with the main one first."""
    main, is_of_selection = main_measure(view.results), view.results.manifest["study"] == "selection"
    makers: list[Callable[[Wishes], Picture]] = [partial(of_the_summary.leading, view)] if main != "selected" else []
    drawn = [name for name in drawn_measures(view.results, view.summary) if name != "selected"]
    makers += [partial(of_the_summary.of_measures, view, [name]) for name in drawn]
    if is_of_selection:
        leads = main == "selected" or (main != "optimism" and len(view.results.scenarios) <= 2)
        makers.insert(0 if leads else 1, partial(of_the_summary.selection, view))
    else:
        makers += [partial(make, view) for kind, make in _OF_THE_STUDY.items() if kind != "power"]
    for name in view.solutions["target"].unique() if view.solutions["scenario"].nunique() > 1 else ():
        is_the_question = view.results.manifest["solved"][name]["measure"]
        makers.insert(0 if is_the_question else len(makers), partial(of_the_summary.solution, view, name))
    made = set()
    for make in makers:
        with suppress(InputError):
            if (picture := make(Wishes())).name not in made:
                made.add(picture.name)
                yield picture


def figure(results: StoredResults, kind: str | None, choices: Mapping[str, Any]) -> Canvas:
    """`choices` are options, or else names with the values to keep."""
    dimensions = [*results.grid, *results.solved, "scenario", "method", "target", "level"]
    options = {name: value for name, value in choices.items() if name in ("measure", "x") or name not in dimensions}
    for name in options.keys() - {"measure", "x", *_OPTIONS}:
        raise Narrowed(results).labels.unknown("choice", name, ["measure", "x", *_OPTIONS, *dimensions])
    if kind is not None and kind not in KINDS:
        raise unknown("figure", kind, KINDS)
    where = conditions_of(options.get("where")) | {name: choices[name] for name in choices if name not in options}
    view, measures = View(Narrowed(results, where, options.get("labels"))), names(options.get("measure"))
    wishes = Wishes(kind, options.get("x"), Sides(names(options.get("rows")), names(options.get("columns"))))
    picture = None
    if kind in _OF_THE_STUDY:
        picture = _OF_THE_STUDY[kind](view, wishes)
    elif not (measures or kind or wishes.x or wishes.sides.down or wishes.sides.across):
        picture = next(pictures(view), None)
    picture = picture or of_the_summary.of_measures(view, measures or [main_measure(view.results)], wishes)
    return picture.drawn(options.get("notes", True))
