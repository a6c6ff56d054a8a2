"""The rows that figures are drawn from, and what a figure must say about those that it leaves out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from coverlab.errors import InputError
from coverlab.reporting.figures.canvas import Canvas, styled
from coverlab.reporting.figures.style import Looks
from coverlab.reporting.labels import CANDIDATES, SCENARIO_NAME, at_level, capitalised, in_a_list, label, significance
from coverlab.reporting.narrowing import Narrowed, at_one_level, set_by_the_name


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    draw: Callable[[], Canvas]
    notes: Sequence[str] = ()
    """What it leaves out."""

    def drawn(self, with_notes: bool = True) -> Canvas:
        with styled():
            figure = self.draw()
            figure.add_notes(self.notes if with_notes else ())
        figure.caption = " ".join([self.caption, *self.notes])
        return figure


class View:
    """Narrowed results at one level."""

    def __init__(self, narrowed: Narrowed) -> None:
        self.results, self.labels, marked = narrowed.results, narrowed.labels, narrowed.marked
        if marked.empty:
            raise InputError("there are no such results to draw")
        is_a_solution = marked["measure"] == "solution"
        self.solutions, self.summary = marked[is_a_solution], at_one_level(marked[~is_a_solution])
        self.points = pd.DataFrame(self.results.manifest.get("points", {})).T.infer_objects()
        """Those of a curve, with a row for each of its targets."""
        self.whole = whole = narrowed.whole.summary
        of_candidates = whole["method"] == CANDIDATES
        self.looks = Looks(list(whole["method"].mask(of_candidates, whole["target"]).unique()), self.labels)

    def rows(self, measure: str) -> pd.DataFrame:
        if measure not in set(self.summary["measure"]):
            raise self.labels.unknown("measure", measure, self.summary["measure"].unique())
        return self.summary[self.summary["measure"] == measure]

    def level_notes(self, of_tests: bool = False) -> list[str]:
        drawn, in_words = self.summary["level"].dropna().unique(), significance if of_tests else label
        others = [in_words(level) for level in self.results.summary["level"].dropna().unique() if level not in drawn]
        return [f"{capitalised(at_level(drawn[0], of_tests))}; not shown: {in_a_list(others)}."] if others else []

    def lacking(self, methods: Sequence[object], what: str) -> list[str]:
        """A note on the methods other than these."""
        absent = self.looks.in_order(set(self.summary["method"]) - set(methods))
        return [f"Not shown, having no {what}: {self.labels.methods(absent)}."] if absent else []

    def narrowing(self) -> str:
        """For a caption: the values that it has been narrowed to, if any."""
        dimensions = [name for name in (*self.results.grid, "target") if self.whole[name].nunique() > 1]
        named = set_by_the_name(self.whole, self.results.grid)
        fixed = [name for name in dimensions if self.summary[name].nunique() == 1]
        fixed = [name for name in fixed if not (SCENARIO_NAME in fixed and name in named)]
        return f", for {self.labels.place(self.summary.iloc[0], fixed)}" if fixed else ""
