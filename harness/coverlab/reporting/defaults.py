"""Which measures tables and figures show when none are asked for."""

from collections.abc import Iterable

import pandas as pd

from coverlab.measures import MEASURES, stored_measure
from coverlab.measures.definition import Group, Table
from coverlab.reporting.labels import CANDIDATES
from coverlab.reporting.marks import heavy_tailed
from coverlab.store.results import StoredResults

_STAND_INS = (["coverage"], ["rejection"], ["bias", "empirical_se"], ["mean", "empirical_se"])
"""The measures for a method that has none of the leading ones."""
_AT_ANY_LEVEL = ("failed", "boundary", "failed_resamples", "solution")
"""These go with tests and with intervals alike."""
_OFTEN = 0.25
"""Where heavy tails upset this share of the biases, the medians lead in their place."""


def _names(summary: pd.DataFrame, where: pd.Series) -> set[str]:
    return set(summary["measure"][where])


def _columns(tables: Table) -> list[str]:
    places = {name: measure.column for name, measure in MEASURES.items() if tables & measure.tables}
    return sorted(places, key=places.__getitem__)


def uses_levels(summary: pd.DataFrame) -> bool:
    """Whether some method has an interval or a test."""
    return bool(summary["measure"].isin(["width", "rejection", "coverage"]).any())


def depends_on_level(measure: str) -> bool:
    return not stored_measure(measure).groups & (Group.ESTIMATES | Group.SPREAD | Group.ERRORS)


def are_of_tests(measures: Iterable[str]) -> bool:
    """Whether their level is that of tests, and of no interval."""
    levelled = {name for name in measures if depends_on_level(name) and name not in _AT_ANY_LEVEL}
    return bool(levelled) and levelled <= {"rejection", "rejection_difference", "adjusted_power"}


def has_point_estimators(summary: pd.DataFrame) -> bool:
    """Whether some method has estimates that vary, and no interval."""
    methods, measures = summary["method"], summary["measure"]
    return not set(methods[measures == "empirical_se"]) <= set(methods[measures == "width"])


def _lacks_a_truth(summary: pd.DataFrame) -> bool:
    """Whether some target's estimates can be judged only by their mean."""
    targets, measures = summary["target"][summary["value"].notna()], summary["measure"]
    return not set(targets[measures == "mean"]) <= set(targets[measures == "bias"])


def _share_heavy(summary: pd.DataFrame) -> float:
    """Of the biases, that heavy tails upset."""
    of_estimates = summary[summary["measure"].isin(["bias", "empirical_se", "effective_estimates"])]
    marked = heavy_tailed(of_estimates)[of_estimates["measure"] == "bias"]
    return marked.mean() if len(marked) else 0.0


def _medians_wanted(summary: pd.DataFrame) -> dict[str, str]:
    """The median that goes beside each mean, where the estimates' tails are heavy and so the means may not exist."""
    if not _share_heavy(summary):
        return {}
    return {"bias": "median_bias", "rmse": "median_absolute_error", "width": "median_width"}


def _has_tests(summary: pd.DataFrame) -> bool:
    """Whether some method rejects a hypothesis with no interval, and so would have an empty row."""
    methods, measures = summary["method"], summary["measure"]
    return not set(methods[measures == "rejection"]) <= set(methods[measures == "width"])


def searched_measures(results: StoredResults) -> list[str]:
    """Those that `solve` is about."""
    return [one["measure"] for one in results.manifest.get("solved", {}).values() if one["measure"]]


def _has_simultaneous_bands(results: StoredResults) -> bool:
    methods = results.manifest.get("request", {}).get("methods", {}).values()
    return any(["band", "simultaneous"] in method for method in methods if isinstance(method, list))


def main_measure(results: StoredResults) -> str:
    """The one that the study is about: a test's rejection, a lone candidate's optimism, or the first `headline`."""
    summary = results.summary
    measured = _names(summary, summary["used"] > 0)
    is_of_tests = results.manifest.get("request", {}).get("keys", {}).keys() & {"hypothesis", "null_when"}
    if "rejection" in measured and (is_of_tests or "rejection" in searched_measures(results)):
        return "rejection"
    if "simultaneous_coverage" in measured and _has_simultaneous_bands(results):
        return "simultaneous_coverage"
    if "optimism" in measured and summary["target"][summary["measure"] == "optimism"].nunique() == 1:
        return "optimism"
    ranks = {name: rank for name, one in MEASURES.items() if name in measured and (rank := one.headline) is not None}
    return min(ranks, key=ranks.__getitem__, default="failed")


def usual_measures(results: StoredResults) -> list[str]:
    """The columns of the default table."""
    summary, main = results.summary, main_measure(results)
    shown = _names(summary, summary["value"].notna())
    if len(results.manifest.get("points", ())) < 2:
        shown.discard("simultaneous_coverage")
    if main == "optimism":
        columns, shown = _columns(Table.CANDIDATES), set(summary["measure"])
    elif results.manifest["study"] == "selection":
        columns = [main] if main == "selected" else _columns(Table.CRITERIA)
    else:
        tables = Table.TESTS if main == "rejection" else Table.INTERVALS
        columns = _columns(tables | Table.ESTIMATES if has_point_estimators(summary) else tables)
        if _lacks_a_truth(summary):
            columns.insert(columns.index("bias"), "mean")
        for mean, median in _medians_wanted(summary).items():
            if mean in columns:
                columns.insert(columns.index(mean) + 1, median)
        if main != "rejection" and _has_tests(summary):
            columns.append("rejection")
    columns += searched_measures(results)
    return list(dict.fromkeys([name for name in columns if name in shown] + troubles(summary))) or ["failed"]


def estimators_differ(summary: pd.DataFrame) -> bool:
    """Whether the methods differ in their estimates, and not only in their intervals."""
    means = summary[summary["measure"] == "mean"].groupby(["scenario", "target"])
    lowest, highest = means["value"].min(), means["value"].max()
    return bool((highest - lowest > 0.01 * means["mcse"].max() + 1e-9 * highest.abs()).any())


def leading_measures(results: StoredResults) -> list[str]:
    """Those that answer the study's question. Every method that has a usual measure has one of them.

    They are size and power for tests, coverage for intervals, and bias and precision wherever estimators differ.
    """
    summary, main, usual = results.summary, main_measure(results), usual_measures(results)
    leading, is_a_curve = [main], len(results.manifest.get("points", ())) > 2
    if main == "rejection":
        leading.append("adjusted_power")
    elif main in ("bias", "mean") or (main == "coverage" and not is_a_curve and estimators_differ(summary)):
        by_medians = _share_heavy(summary) >= _OFTEN
        of_estimates = ["median_bias", "median_absolute_error"] if by_medians else ["bias", "empirical_se"]
        leading = ["mean", "empirical_se"] if main == "mean" else of_estimates
        leading += [main] if main == "coverage" else []
    known = summary[summary["value"].notna() & (summary["method"] != CANDIDATES)]
    has = known.groupby("method", sort=False)["measure"].agg(set)
    leading = [name for name in leading if name == main or any(name in own for own in has)]
    for own in has:
        if own.isdisjoint(leading):
            leading += next((names for names in _STAND_INS if names[0] in own and names[0] in usual), [])
    return list(dict.fromkeys(name for name in leading if name in set(summary["measure"]))) or [main]


def troubles(summary: pd.DataFrame) -> list[str]:
    occurred = _names(summary, summary["value"] > 0)
    return [name for name in _columns(Table.TROUBLES) if name in occurred]


def drawn_measures(results: StoredResults, rows: pd.DataFrame) -> list[str]:
    """Those that a report draws, in order, of these rows of the summary."""
    occurred = _names(rows, rows["value"] > 0)
    places: dict[str, float] = {
        name: measure.figure
        for name, measure in MEASURES.items()
        if measure.figure is not None and (measure.drawn_if_zero or name in occurred)
    }
    main = main_measure(results)
    places[main] = 0
    if has_point_estimators(rows) or estimators_differ(rows):
        places |= {"bias": 0.1, "empirical_se": 0.2, "rmse": 0.3}
    if "quadratic" in set(rows["method"]):  # an approximation is best seen beside the value
        places["mean"] = 0.05
    if _lacks_a_truth(rows):
        places.setdefault("mean", 0.05)
    places |= {median: places[mean] + 0.01 for mean, median in _medians_wanted(rows).items() if mean in places}
    known = _names(rows, rows["value"].notna())
    return sorted(known & places.keys(), key=places.__getitem__)
