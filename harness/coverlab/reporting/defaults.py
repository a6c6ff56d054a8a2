"""Which measures tables and figures show when none are asked for."""

import pandas as pd

from coverlab.measures import MEASURES
from coverlab.measures.definition import Table
from coverlab.store.results import StoredResults


def _names(summary: pd.DataFrame, where: pd.Series) -> set[str]:
    return set(summary["measure"][where])


def _columns(tables: Table) -> list[str]:
    places = {name: measure.column for name, measure in MEASURES.items() if tables & measure.tables}
    return sorted(places, key=places.__getitem__)


def has_point_estimators(summary: pd.DataFrame) -> bool:
    """Whether some method has estimates that vary, and no interval."""
    methods, measures = summary["method"], summary["measure"]
    return not set(methods[measures == "empirical_se"]) <= set(methods[measures == "width"])


def main_measure(results: StoredResults) -> str:
    """The one that the study is about: a test's rejection, a lone candidate's optimism, or the first `headline`."""
    summary = results.summary
    measured = _names(summary, summary["used"] > 0)
    if "rejection" in measured and "hypothesis" in results.manifest.get("request", {}).get("keys", {}):
        return "rejection"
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
        if "bias" not in shown:  # there is no truth
            columns.insert(0, "mean")
    return [name for name in columns if name in shown] + troubles(summary) or ["failed"]


def measures_at_a_glance(results: StoredResults) -> list[str]:
    """Those that are left of a long table. Estimates alone are judged by where they lie and by their spread."""
    main = main_measure(results)
    return [main, "empirical_se"] if main in ("bias", "mean") else [main]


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
    if results.manifest["study"] == "divergence":  # an approximation has no interval, and no error but its bias
        places["mean" if "quadratic" in set(rows["method"]) else "rmse"] = -0.5
    elif has_point_estimators(rows):
        places |= {"empirical_se": 0.1, "rmse": 0.2}
    known = _names(rows, rows["value"].notna())
    return sorted(known & places.keys(), key=places.__getitem__)
