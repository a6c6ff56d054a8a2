"""What a study found, in words: where each method is best and worst, and which factors move the measure."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from coverlab.measures import stored_measure
from coverlab.reporting import digits, marks, notes
from coverlab.reporting.defaults import are_of_tests, depends_on_level, leading_measures
from coverlab.reporting.entry import Entry, rounded
from coverlab.reporting.labels import CANDIDATES, Labels, at_level, capitalised, in_a_list
from coverlab.reporting.layout import entries_of
from coverlab.reporting.narrowing import Narrowed, as_rivals, at_one_level, varying

_HIGH_IS_GOOD = ("adjusted_power", "correct", "closest")
_LOW_IS_GOOD = ("empirical_se", "median_absolute_error")
_DOUBT = 0.01
"""A factor is said to move a measure if chance would do as much this seldom."""
_MOST_FACTORS = 4
_ENTRY, _FAULT = "(entry)", "(fault)"


class Extreme(NamedTuple):
    entry: Entry
    place: str
    row: Hashable
    """Its index in the summary."""


class OfAMethod(NamedTuple):
    method: str
    best: Extreme
    worst: Extreme
    nominal: str
    """In how many settings it cannot be told from the nominal rate, if it has one."""
    movers: list[str]


@dataclass(frozen=True)
class Finding:
    """About one measure."""

    title: str
    lead: str
    extremes: tuple[str, str]
    """What its best and its worst are called."""
    methods: list[OfAMethod]
    varies: bool
    """There are several settings, and `movers` were looked for."""


def findings(view: Narrowed) -> list[Finding]:
    """For each of the leading measures, at the level nearest 0.95."""
    found, summary = [], at_one_level(view.marked)
    for measure in leading_measures(view.results):
        rows = as_rivals(summary[(summary["measure"] == measure) & summary["value"].notna()])
        if measure == "selected":
            found += [_most_chosen(view, rows)] if len(rows) else []
        else:
            found += [_finding(view, question) for question in _questions(rows, view.labels)]
    return found


class _Question(NamedTuple):
    name: str
    rows: pd.DataFrame
    faults: pd.Series | None = None
    """How bad each value is, if that can be said."""
    ends: tuple[str, str] = ("highest", "lowest")
    """What the least and the greatest fault are, in words."""


def _questions(rows: pd.DataFrame, labels: Labels) -> list[_Question]:
    """Rejections are sizes, or powers, or not known to be either."""
    if rows.empty:
        return []
    measure, value = stored_measure(rows["measure"].iloc[0]), rows["value"]
    name, of_a_rate = labels.measure(measure.name), ("nearest the nominal rate", "farthest from it")
    if measure.name == "rejection":
        null = rows[marks.NULL]
        size = _Question("size", rows[null == 1], (value - (1 - rows["level"])).abs(), of_a_rate)
        parts = [size, _Question("power", rows[null == 0], -value), _Question(name, rows[null.isna()])]
        return [question for question in parts if len(question.rows)]
    if measure.ideal:
        ideal = rows["level"].map(measure.ideal)
        ends = of_a_rate if measure.counts_events else (f"nearest {ideal.iloc[0]:g}", "farthest from it")
        return [_Question(name, rows, (value - ideal).abs(), ends)]
    if measure.name in _LOW_IS_GOOD:
        return [_Question(name, rows, value, ("lowest", "highest"))]
    return [_Question(name, rows, -value if measure.name in _HIGH_IS_GOOD else None)]


def _with_entries(view: Narrowed, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(**{_ENTRY: digits.with_places(entries_of(rows), rows, view.whole.summary, {})})


def _finding(view: Narrowed, question: _Question) -> Finding:
    name, rows, fault, _ = question
    rows = _with_entries(view, rows).assign(**{_FAULT: -rows["value"] if fault is None else fault})
    factors, labels = varying(rows, [*view.results.grid, "target"]), view.labels
    methods = []
    for method, own in rows.groupby("method", sort=False):
        best, worst = (own.loc[place] for place in (own[_FAULT].idxmin(), own[_FAULT].idxmax()))
        extremes = [Extreme(row[_ENTRY], labels.place(row, factors), row.name) for row in (best, worst)]
        nominal = f"{(~own[marks.IS_OFF]).sum():,} of {len(own):,}" if own[marks.NOMINAL].notna().all() else ""
        methods.append(
            OfAMethod(labels.method(method), extremes[0], extremes[1], nominal, _movers(own, factors, labels))
        )
    level = rows["level"].iloc[0]
    has_a_level = depends_on_level(rows["measure"].iloc[0]) and not np.isnan(level)
    return Finding(
        title=capitalised(name) + (f", {at_level(level, are_of_tests(rows['measure']))}" if has_a_level else ""),
        lead=" ".join([_lead(rows, question, bool(factors), labels), _oversized(view, name)]).strip(),
        extremes=("highest", "lowest") if fault is None else ("best", "worst"),
        methods=methods,
        varies=bool(factors),
    )


def _most_chosen(view: Narrowed, rows: pd.DataFrame) -> Finding:
    """With no true model and no risk, a criterion is known only by what it chooses."""
    most = rows.loc[rows.groupby(["scenario", "method"], sort=False)["value"].idxmax()]
    most, methods = _with_entries(view, most), []
    factors = ["target", *varying(most, view.results.grid)]
    for method, own in most.groupby("method", sort=False):
        highest, lowest = (own.loc[place] for place in (own["value"].idxmax(), own["value"].idxmin()))
        extremes = [Extreme(row[_ENTRY], view.labels.place(row, factors), row.name) for row in (highest, lowest)]
        methods.append(OfAMethod(view.labels.method(method), extremes[0], extremes[1], "", []))
    return Finding("The share that choose the most chosen candidate", "", ("highest", "lowest"), methods, False)


def _oversized(view: Narrowed, name: str) -> str:
    """A test that rejects true nulls too often has more power for that reason alone."""
    rows = at_one_level(view.marked)
    too_often = rows[(rows[marks.NULL] == 1) & (rows["value"] > rows[marks.NOMINAL] + 1.5 * rows[marks.REACH])]
    if name != "power" or too_often.empty:
        return ""
    methods = view.labels.methods(too_often["method"].unique())
    return f"The size is in places too large for {methods}, which flatters the power."


def _lead(rows: pd.DataFrame, question: _Question, varies: bool, labels: Labels) -> str:
    """Methods are ranked by their mean fault, where they all have a value. Those within its error of the first tie."""
    by_setting = rows.pivot(index=["scenario", "target"], columns="method", values=[_FAULT, "mcse"])
    faults = by_setting[_FAULT].dropna()
    if question.faults is None or faults.empty or faults.shape[1] < 2 or not np.isfinite(faults).all().all():
        return ""
    means = faults.mean()[rows["method"].unique()]
    # A scenario's targets may share their errors, and scenarios do not.
    errors = by_setting["mcse"].loc[faults.index].fillna(0).groupby("scenario").sum().pow(2).sum() ** 0.5 / len(faults)

    def tied_with(method: str) -> list[str]:
        return [
            one for one in means.index if abs(means[one] - means[method]) <= 2 * np.hypot(errors[one], errors[method])
        ]

    best, worst = tied_with(means.idxmin()), tied_with(means.idxmax())
    start = "On average over the settings, " if varies else ""
    if len(best) == len(means):
        return capitalised(f"{start}the methods do equally well in {question.name}, to within Monte Carlo error.")
    first, last = labels.methods(best), labels.methods(method for method in worst if method not in best)
    return capitalised(
        f"{start}the {question.name} is {question.ends[0]} for {first}, and {question.ends[1]} for {last}."
    )


def _movers(rows: pd.DataFrame, factors: Sequence[str], labels: Labels) -> list[str]:
    """The factors that move one method's values, the strongest first."""
    rows = rows[np.isfinite(rows["value"])]
    effects = filter(None, (_effect(rows, factor, factors, labels) for factor in factors if len(rows)))
    return [words for _, words in sorted(effects, key=lambda effect: -effect[0])[:_MOST_FACTORS]]


def _effect(rows: pd.DataFrame, factor: str, factors: Sequence[str], labels: Labels) -> tuple[float, str] | None:
    """The mean range of the values among settings that differ only in this factor, if it is more than chance.

    So a design with some combinations left out confounds nothing. The test is Cochran's Q, summed over those sets.
    """
    sets = [rows[name] for name in factors if name != factor] or [rows["measure"]]
    value, is_a_share = rows["value"], stored_measure(rows["measure"].iloc[0]).counts_events
    least = 1 / rows["used"].clip(lower=1) if is_a_share else 1e-9 * value.abs().max() + 1e-150
    weight = np.maximum(rows["mcse"].fillna(0), least) ** -2
    centre = (weight * value).groupby(sets).transform("sum") / weight.groupby(sets).transform("sum")
    by_set = value.groupby(sets)
    df = len(rows) - by_set.ngroups
    if not df or not chdtrc(df, (weight * (value - centre) ** 2).sum()) < _DOUBT:
        return None
    size = (by_set.max() - by_set.min())[by_set.size() > 1].mean()
    way = ""
    if rows[factor].dtype.kind in "iuf":
        steps = rows.sort_values(factor)["value"].groupby(sets).diff().dropna()
        if abs(steps.sum()) > 0.8 * steps.abs().sum():
            way = "up " if steps.sum() > 0 else "down "
    return size, f"{labels.dimension(factor)}: {way}by {rounded(size, 1 - int(np.floor(np.log10(size))))}"


def solved(view: Narrowed) -> list[str]:
    """A sentence for each name that was searched for."""
    sentences, labels = [], view.labels
    solutions = view.marked[view.marked["measure"] == "solution"]
    for name, rows in _with_entries(view, solutions).groupby("target", sort=False):
        factors = varying(rows, view.results.grid)
        ends = rows.loc[list(dict.fromkeys([rows["value"].idxmin(), rows["value"].idxmax()]))]
        values = [
            str(row[_ENTRY]) + (f" at {labels.place(row, factors)}" if factors else "") for _, row in ends.iterrows()
        ]
        whose = (
            f" for {labels.method(rows['method'].iloc[0])}" if view.results.manifest["solved"][name]["measure"] else ""
        )
        reach = f"runs from {values[0]} to {values[1]}" if len(values) > 1 else f"is {values[0]}"
        sentences.append(
            f"The {labels.dimension(name)} at which {notes.aim_of(view.results, name, labels)}{whose} {reach}."
        )
    return sentences


class Caution(NamedTuple):
    opening: str
    items: list[str]


def cautions(view: Narrowed, measures: Sequence[str]) -> list[Caution]:
    """What a reader must know before trusting these measures."""
    summary = view.marked[view.marked["method"] != CANDIDATES]
    failed = summary[(summary["measure"] == "failed") & (summary["value"] > 0)]
    heavy = summary[summary[marks.IS_HEAVY] & summary["measure"].isin(measures)]
    unsettled = (
        "Some measures have not settled, because the tails are heavy. A few replicates decide their values and their "
        "errors, and more replicates may not help."
    )
    if (summary["measure"] == "median_bias").any():
        unsettled += " Read the medians instead."
    both = [
        Caution(
            "Some replicates failed, and the measures are of those that are left.", _by_method(view, failed, _failures)
        ),
        Caution(unsettled, _by_method(view, heavy, _unsettled)),
    ]
    return [caution for caution in both if caution.items]


def _by_method(view: Narrowed, rows: pd.DataFrame, describe: Callable[[Narrowed, pd.DataFrame], str]) -> list[str]:
    """Methods of which the same is said are together."""
    methods_by_words: dict[str, list[str]] = {}
    for method, own in rows.groupby("method", sort=False):
        methods_by_words.setdefault(describe(view, own), []).append(method)
    return [f"{view.labels.methods(methods, 12)}: {words}." for words, methods in methods_by_words.items()]


def _in_scenarios(view: Narrowed, rows: pd.DataFrame) -> str:
    total = len(view.results.scenarios)
    return f", in {rows['scenario'].nunique():,} of {total:,} scenarios" if total > 1 else ""


def _failures(view: Narrowed, rows: pd.DataFrame) -> str:
    worst, where = rows.loc[rows["value"].idxmax()], _in_scenarios(view, rows)
    share = "all" if worst["value"] == 1 else marks.percent(worst["value"])
    if not where or (rows["value"] == 1).all():
        return f"{share} failed{where}"
    return (
        f"some failed{where}; at worst {share}, at {view.labels.place(worst, varying(view.marked, view.results.grid))}"
    )


def _unsettled(view: Narrowed, rows: pd.DataFrame) -> str:
    return in_a_list([view.labels.measure(name) for name in rows["measure"].unique()], 8) + _in_scenarios(view, rows)


def marks_explained(view: Narrowed, found: Sequence[Finding]) -> list[str]:
    """Those that their entries have."""
    shown = [extreme.row for finding in found for one in finding.methods for extreme in (one.best, one.worst)]
    return notes.mark_notes(view.marked[view.marked.index.isin(shown)], with_shares=False)
