"""A folder that has neither its manifest nor a copy of it. What is left must show that it is this experiment's."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from coverlab import studies
from coverlab.engine import agenda
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment
from coverlab.store import disk, earlier_summary, format_one, request
from coverlab.store import folder as files
from coverlab.store.ledger import Ledger
from coverlab.store.request import Request, origin_of
from coverlab.studies.plan import Row

_PROBLEM = "its manifest is lost, and nothing shows that it holds this experiment"


def adopt(folder: Path, experiment: Experiment, new: Request, ledger: Ledger) -> files.Manifest:
    """Give the scenarios of `new` the numbers that they have there, and the replicates that they have reached."""
    numbers_by_origin = {about.origin: number for number, own in ledger.shelf.parts.items() for about in own.values()}
    numbers = {
        name: numbers_by_origin[origin]
        for name in new["scenarios"]
        if (origin := origin_of(new, name)) in numbers_by_origin
    }
    if ledger.shelf.has_damage and not numbers_by_origin:
        raise InputError(f"{_PROBLEM}. {files.HOW_TO_START_AFRESH}", str(folder))
    if len(numbers) < len(numbers_by_origin) or disk.contents(folder / files.EXPERIMENT) != experiment.content:
        raise _refusal(folder)
    rows = earlier_summary.rows_of(folder)
    in_the_summary = dict(zip(new["scenarios"], rows, strict=False))  # which is in the grid's order
    if len(rows) == len(new["scenarios"]) and numbers.items() <= in_the_summary.items():
        numbers = in_the_summary
    spare = (number for number in range(len(new["scenarios"])) if number not in numbers.values())
    for name, entry in new["scenarios"].items():
        if name in numbers:
            entry["number"] = numbers[name]
            entry["replicates"] = max(_counts(rows.get(numbers[name], ())).values(), default=0)
        else:
            entry["number"] = next(spare)
    return {"finished": False, "runs": []}


def restore_format_one(folder: Path, experiment: Experiment) -> None:
    """Write its manifest again, without the timings and versions, which nothing else shows."""
    if disk.contents(folder / files.EXPERIMENT) != experiment.content:
        raise _refusal(folder)
    plans = studies.plans(experiment)
    described, rows = request.describe(experiment, plans), earlier_summary.rows_of(folder, sealed=False)
    labels = list(filter(plans[0].is_published, plans[0].methods))
    least = [min(counts.get(label, 0) for label in labels) for counts in map(_counts, rows.values())]
    is_finished = len(rows) == len(plans) and all(
        agenda.has_enough(count, experiment.replicates, own.copy)
        for count, own in zip(least, rows.values(), strict=True)
    )
    least += [0] * (len(plans) - len(rows))
    manifest = {
        "format_version": 1,
        "name": experiment.name,
        "study": experiment.study,
        "finished": is_finished,
        "request": format_one.as_it_was_asked(described),
        "seed": experiment.seed,
        "replicates": {"least": min(least), "most": max(least), "total": sum(least)},
        **request.facts(plans),
    }
    files.write_manifest(folder, manifest)


def _counts(rows: Sequence[Row]) -> Mapping[str, int]:
    """The replicates of each method."""
    return {row.method: int(row.used) for row in rows if row.measure == "failed"}


def _refusal(folder: Path) -> InputError:
    advice = f"Running the unchanged file, of which {files.EXPERIMENT} is a copy, heals the folder; edit it after"
    return InputError(f"{_PROBLEM}. {advice}. {files.HOW_TO_START_AFRESH}", str(folder))
