"""The words around a table: its title, and what its reader must be told."""

from collections.abc import Sequence

from coverlab.reporting.entry import Entry
from coverlab.reporting.marks import HEAVY, OFF_NOMINAL, PARTIAL, percent
from coverlab.store.results import StoredResults

ERRORS_NOTE = "Monte Carlo standard errors in brackets."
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
    counts, scenarios = results.manifest.get("replicates", {"least": 0, "most": 0}), len(results.scenarios)
    size = f"{counts['least']:,}"
    if counts["most"] > counts["least"]:
        size += f" to {counts['most']:,}"
    if scenarios > 1:
        size = f"{scenarios:,} scenarios of {size}"
    if not results.finished:
        size = f"UNFINISHED, so far {size}"
    return f"{results.manifest['name']}: {size} replicates"


def _first_few(items: Sequence[str], most: int, separator: str) -> str:
    return separator.join([*items[:most], "..."] if len(items) > most else items)


def kinds_of_truth(results: StoredResults) -> str:
    """With the targets of each, if there are several kinds. Empty if there is no truth."""
    targets_by_kind: dict[str, list[str]] = {}
    for target, kind in results.manifest.get("truth", {}).items():
        targets_by_kind.setdefault(_TRUTHS.get(kind, kind), []).append(target)
    if len(targets_by_kind) == 1:
        return next(iter(targets_by_kind))
    return "; ".join(f"for {_first_few(targets, 4, ', ')}, {kind}" for kind, targets in targets_by_kind.items())


def truth_note(results: StoredResults) -> str:
    kinds = kinds_of_truth(results)
    return f"Truth: {kinds}." if kinds else ""


def run_notes(results: StoredResults) -> list[str]:
    """Those that hold for any table of these results."""
    notes = [
        *_solution_notes(results),
        truth_note(results),
        _failure_note(results),
        *results.manifest.get("messages", [])[:3],
    ]
    if not results.finished:
        notes.append("The run is unfinished; the same command carries on with it.")
    return [note for note in notes if note]


def _solution_notes(results: StoredResults) -> list[str]:
    notes, solutions = [], results.summary[results.summary["measure"] == "solution"]
    for name, rows in solutions.groupby("target", sort=False):
        asked = results.manifest["solved"][name]
        note = f"{name} is solved so that {asked['so_that']}"
        if asked["measure"]:
            errors = dict.fromkeys(f"{float(f'{error:.2g}'):g}" for error in rows["mcse"].agg(["min", "max"]))
            note += f" for {rows['method'].iloc[0]}, with a Monte Carlo error of {' to '.join(errors)}"
        notes.append(f"{note}.")
    return notes


def _failure_note(results: StoredResults) -> str:
    """A replicate counts once, however many of a method's cells it fails in."""
    by_scenario = results.failures.groupby(["scenario", "method", "reason"], sort=False)["count"].max()
    totals = by_scenario.groupby(level=["method", "reason"], sort=False).sum()
    counted = [f"{method} {count:,} {reason}" for (method, reason), count in totals.items()]
    return f"Failed replicates, left out of the measures they lack: {_first_few(counted, 12, '; ')}." if counted else ""


def mark_notes(entries: Sequence[Entry], with_shares: bool) -> list[str]:
    """One for each mark that the entries have."""
    notes = []
    if any(entry.off_nominal for entry in entries):
        notes.append(f"{OFF_NOMINAL} Differs from the nominal level by more than 1.96 Monte Carlo errors.")
    if (least := min((entry.share for entry in entries), default=1)) < 1:
        how_many = "the share shown" if with_shares else f"{percent(least)} at the least"
        notes.append(f"{PARTIAL} Rests on part of the replicates ({how_many}): the others failed to give it.")
    if any(entry.heavy_tailed for entry in entries):
        notes.append(f"{HEAVY} Heavy tails: a few replicates decide this value or its error, so both may be far out.")
    return notes
