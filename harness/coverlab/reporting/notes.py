"""The words around a table: its title, and what its reader must be told."""

import math
import re
from collections.abc import Sequence

import pandas as pd

from coverlab.reporting import marks
from coverlab.reporting.entry import places_for
from coverlab.reporting.labels import Labels, in_a_list
from coverlab.reporting.marks import HEAVY, OFF_NOMINAL, PARTIAL, percent
from coverlab.store.results import StoredResults

ERRORS_NOTE = "Monte Carlo standard errors in brackets."
REASONS = {
    "invalid_data": "data that the method cannot take",
    "rank_deficient": "collinear columns",
    "separated": "separation",
    "no_maximum": "a likelihood with no maximum",
    "not_converged": "a fit that did not converge",
    "leverage_one": "a leverage of 1",
    "not_estimable": "an undefined estimate or standard error",
    "no_limit": "an undefined limit",
    "degenerate": "degenerate resamples",
    "missing": "no estimate",
    "error": "an error in the method's code",
}
"""What a replicate with each status had."""
_TRUTHS = {
    "pseudo-true": (
        "pseudo-true (computed: the model's parameter closest to the data in KL, so not a causal or structural one)"
    ),
    "population": "the population value (computed)",
    "supplied": "as supplied",
    "exact": "the exact value",
    "sample": "each replicate's own, so the truth shown is a mean and the measures are of differences from it",
    "each method's own limit": "each method's own large-sample limit (computed), so confounding shows no bias",
    "none": "none, so there is no bias or coverage",
}


def title(results: StoredResults) -> str:
    return f"{results.manifest['name']}: {size(results)}"


def size(results: StoredResults) -> str:
    counts, scenarios = results.manifest.get("replicates", {"least": 0, "most": 0}), len(results.scenarios)
    words = f"{counts['least']:,}"
    if counts["most"] > counts["least"]:
        words += f" to {counts['most']:,}"
    if scenarios > 1:
        words = f"{scenarios:,} scenarios of {words}"
    return f"{words} replicates" if results.finished else f"UNFINISHED, so far {words} replicates"


def kinds_of_truth(results: StoredResults, labels: Labels) -> str:
    """With the targets of each, if there are several kinds. Empty if there is no truth."""
    targets_by_kind: dict[str, list[str]] = {}
    targets = set(results.summary["target"].unique())
    for target, kind in results.manifest.get("truth", {}).items():
        if target in targets or not targets:
            targets_by_kind.setdefault(_TRUTHS.get(kind, kind), []).append(labels.value("target", target))
    if len(targets_by_kind) == 1:
        return next(iter(targets_by_kind))
    return "; ".join(f"for {in_a_list(targets, 4)}, {kind}" for kind, targets in targets_by_kind.items())


def truth_note(results: StoredResults, labels: Labels) -> str:
    kinds = kinds_of_truth(results, labels)
    return f"Truth: {kinds}." if kinds else ""


def run_notes(results: StoredResults, labels: Labels) -> list[str]:
    """Those that hold for any table of these results."""
    notes = [*solution_notes(results, labels), truth_note(results, labels)]
    if failed := _failure_note(results, labels):
        notes += [failed, *results.manifest.get("messages", [])[:3]]
    if not results.finished:
        notes.append("The run is unfinished; the same command carries on with it.")
    return [note for note in notes if note]


def aim_of(results: StoredResults, name: str, labels: Labels) -> str:
    """What a solved name is to bring about."""
    asked = results.manifest["solved"][name]
    if not labels.in_words:
        return asked["so_that"]
    aim = re.sub(r"\s*==\s*", " = ", asked["so_that"])
    return aim.replace(asked["measure"], labels.measure(asked["measure"]), 1) if asked["measure"] else aim


def solution_notes(results: StoredResults, labels: Labels) -> list[str]:
    notes, solutions = [], results.summary[results.summary["measure"] == "solution"]
    for name, rows in solutions.groupby("target", sort=False):
        note = f"{labels.dimension(name)} is solved so that {aim_of(results, name, labels)}"
        if results.manifest["solved"][name]["measure"]:
            errors = dict.fromkeys(f"{float(f'{error:.2g}'):g}" for error in rows["mcse"].agg(["min", "max"]))
            note += f" for {labels.method(rows['method'].iloc[0])}, with a Monte Carlo error of {' to '.join(errors)}"
        notes.append(f"{note}.")
    return notes


def _failure_note(results: StoredResults, labels: Labels) -> str:
    """A replicate counts once, however many of a method's cells it fails in. Methods that fail alike are together."""
    by_scenario = results.failures.groupby(["scenario", "method", "reason"], sort=False)["count"].max()
    methods_by_failure: dict[str, list[str]] = {}
    for (method, reason), count in by_scenario.groupby(level=["method", "reason"], sort=False).sum().items():
        methods_by_failure.setdefault(f"{count:,} with {REASONS.get(reason, reason)}", []).append(method)
    counted = [f"{failure} ({labels.methods(methods)})" for failure, methods in methods_by_failure.items()]
    if len(counted) > 12:
        counted[11:] = [f"and {len(counted) - 11:,} other kinds"]
    return f"Failed replicates, left out of the measures they lack: {'; '.join(counted)}." if counted else ""


def null_note(results: StoredResults, rows: pd.DataFrame, labels: Labels) -> list[str]:
    """Says which of these marked rows are sizes, and which are powers."""
    rows, rejection = rows[rows[marks.NULL].notna()], labels.measure("rejection")
    sizes = rows[rows[marks.NULL] == 1]
    if rows.empty:
        return []
    if sizes.empty:
        return [f"The null is false, so {rejection} is the power."]
    if len(sizes) == len(rows):
        return [f"The null is true, so {rejection} is the size."]
    return [f"Where {where_null(results, sizes, labels)}, {rejection} is the size; elsewhere it is the power."]


def where_null(results: StoredResults, sizes: pd.DataFrame, labels: Labels) -> str:
    """What these rows, at which the null holds, have in common."""
    if not (names := results.manifest.get("null_when", {}).get("names")):
        return "the truth is the hypothesis"
    places = sizes[names].drop_duplicates().to_dict("records")
    where = in_a_list([labels.place(place, names) for place in places], 4, "or")
    return f"the scenario is {where}" if names == ["scenario_name"] else where


def mark_notes(rows: pd.DataFrame, with_shares: bool) -> list[str]:
    """One for each mark that these marked rows have."""
    notes = []
    if rows[marks.IS_OFF].any():
        notes.append(_off_nominal_note(rows[rows[marks.REACH].notna()]))
    if len(shares := rows[marks.SHARE][rows[marks.SHARE] < 1]):
        unwritten = shares[shares > marks.NEARLY_ALL] if with_shares else shares
        ways = ["the share shown"] if len(unwritten) < len(shares) else []
        if len(unwritten):
            ways.append(f"at least {percent(unwritten.min(), math.floor)}")
        how_many = ", or else ".join(ways)
        notes.append(f"{PARTIAL} Rests on part of the replicates ({how_many}): the others failed to give it.")
    if rows[marks.IS_HEAVY].any():
        notes.append(
            f"{HEAVY} Heavy tails: a few replicates decide this value or its error. It has not settled, and may not."
        )
    return notes


def _off_nominal_note(rows: pd.DataFrame) -> str:
    """With the range itself where the rows share one, since it does not follow from the errors that they print."""
    ranges: Sequence[str] = [
        f"{max(0, nominal - reach):.{places}f} to {min(1, nominal + reach):.{places}f}"
        for nominal, reach in set(zip(rows[marks.NOMINAL].tolist(), rows[marks.REACH].tolist(), strict=True))
        for places in [places_for(reach) + 1]
    ]
    if len(set(ranges)) == 1:
        nominal = f"{rows[marks.NOMINAL].iloc[0]:.10g}"
        return f"{OFF_NOMINAL} Outside {ranges[0]}, where 95% of such runs fall if the rate is the nominal {nominal}."
    return f"{OFF_NOMINAL} Outside the range where 95% of such runs fall if the rate is the nominal one."
