"""Before any work: what the folder holds, what is asked of it, and whether the one can follow from the other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from coverlab import studies
from coverlab.digests import digest
from coverlab.errors import InputError, unknown
from coverlab.experiment.description import Experiment
from coverlab.store import changes, disk, format_one, inputs, request
from coverlab.store import folder as files
from coverlab.store.ledger import Ledger
from coverlab.store.request import Request
from coverlab.studies.plan import Plan

_AFRESH = "To start afresh, use another --out, or --overwrite"


@dataclass(frozen=True)
class Orders:
    """What the user allows a run to discard."""

    overwrite: bool = False
    redo: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()

    @property
    def discards(self) -> bool:
        """Whether results are to be computed again even if nothing has changed."""
        return self.overwrite or bool(self.redo)


@dataclass(frozen=True)
class Opening:
    plans: list[Plan]
    request: Request
    earlier: files.Manifest | None
    """The manifest that it carries on from. None to start afresh."""
    newcomers: list[str]
    """The methods to compute from their first replicate."""
    redo: tuple[str, ...]
    command: str
    """A digest of all that was asked, by which a run that discards results knows that it has already done so."""
    supersedes: bool = False
    """The folder has this experiment's results from a release with other arithmetic, which cannot be added to."""


def origin_of(described: Request, scenario: str) -> str:
    return f"{described['origin']} {scenario}"


def is_answered(folder: Path, experiment: Experiment, asked: str, orders: Orders) -> bool:
    """Whether the folder is the finished, undamaged run of just what is asked. It need not be writable."""
    manifest = files.sound_manifest(folder)
    if manifest is None:
        return False
    if manifest["format_version"] == 1:
        return not orders.drop and format_one.is_answered(folder, manifest, experiment)
    return is_same_run(manifest, experiment, asked) and files.is_intact(folder, manifest)


def is_same_run(manifest: files.Manifest, experiment: Experiment, asked: str) -> bool:
    if not manifest["finished"] or manifest.get("asked") != asked or manifest["request"]["streams"] != request.VERSION:
        return False
    return inputs.are_unchanged(manifest["request"]["files"], experiment.folder)


def open_run(
    experiment: Experiment,
    folder: Path,
    manifest: files.Manifest | None,
    ledger: Ledger,
    orders: Orders,
    asked: str,
    plans: list[Plan] | None,
) -> Opening:
    """`plans` may have been made already, as for a new folder. Nothing is changed."""
    allowed = Orders(drop=orders.drop) if _is_repeat(manifest, experiment, orders, asked) else orders
    old = None if allowed.overwrite else _old_request(folder, manifest, ledger)
    is_current = old is not None and old["arithmetic"] == request.ARITHMETIC
    if old or plans is None:
        frozen = {name: entry["frozen"] for name, entry in old["scenarios"].items()} if old and is_current else {}
        plans = studies.plans(experiment, frozen)
    plans = _without(orders, plans, [*(old["methods"] if old else ()), *(manifest or {}).get("dropped", ())])
    new = request.describe(experiment, plans)
    opening = Opening(plans, new, None, list(new["methods"]), (), _command(asked, new, orders))
    if old is None:
        if manifest is None and not allowed.overwrite and files.holds_results(folder):
            return replace(opening, earlier=_adopted(folder, experiment, new, ledger))
        return opening
    assert manifest
    edits = format_one.take_code_from(new, old) if manifest["format_version"] == 1 else []
    _refuse_changes(folder, edits + changes.design_changes(old, new, experiment, plans))
    _refuse_losses(folder, changes.lost_methods(old, new), allowed, new)
    request.inherit(new, old)
    if not is_current:
        return replace(opening, supersedes=True)
    if manifest.get("clearing"):
        return opening
    _refuse_fewer_records(folder, experiment.keep, ledger)
    newcomers = list(dict.fromkeys([*changes.newcomers(old, new), *allowed.redo]))
    return replace(opening, earlier=manifest, newcomers=newcomers, redo=allowed.redo)


def _command(asked: str, described: Request, orders: Orders) -> str:
    return digest(asked, described["files"], orders.overwrite, orders.redo)


def _is_repeat(manifest: files.Manifest | None, experiment: Experiment, orders: Orders, asked: str) -> bool:
    """Whether this very command was stopped. It has then discarded what it was to, and what is there is its own."""
    if manifest is None or manifest["finished"] or "command" not in manifest:
        return False
    is_same = manifest["command"] == _command(asked, manifest["request"], orders)
    return is_same and inputs.are_unchanged(manifest["request"]["files"], experiment.folder)


def _old_request(folder: Path, manifest: files.Manifest | None, ledger: Ledger) -> Request | None:
    """None if there is nothing to protect, as after a run that stopped before its first chunk."""
    if manifest is None:
        return None
    if "request" not in manifest:
        raise InputError(f"it holds the results of another program. {_AFRESH}", str(folder))
    if manifest["format_version"] == 1:
        return format_one.request_of(folder, manifest)
    old: Request = manifest["request"]
    has_counted = any(entry["replicates"] for entry in old["scenarios"].values())
    return old if has_counted or not (ledger.is_empty or manifest.get("clearing")) else None


def _without(orders: Orders, plans: list[Plan], old_labels: Sequence[str]) -> list[Plan]:
    """A dropped method is left out even if the experiment still lists it."""
    labels = list(plans[0].methods)
    for label in orders.drop:
        if label not in (*labels, *old_labels):
            raise unknown("method", label, [*old_labels, *labels], "--drop")
        if label in plans[0].references:
            raise InputError(f"the other methods are compared with '{label}'; change 'compare_to' first", "--drop")
    kept = [label for label in labels if label not in orders.drop]
    for label in orders.redo:
        if label not in kept:
            raise unknown("method", label, kept, "--redo")
    if not kept:
        raise InputError("that would leave no method", "--drop")
    return [plan.only(kept) for plan in plans] if orders.drop else plans


def _adopted(folder: Path, experiment: Experiment, new: Request, ledger: Ledger) -> files.Manifest:
    """With neither the manifest nor its copy, the parts must show that they are this experiment's."""
    numbers_by_origin = {about.origin: number for number, own in ledger.shelf.parts.items() for about in own.values()}
    numbers = {
        name: numbers_by_origin[origin]
        for name in new["scenarios"]
        if (origin := origin_of(new, name)) in numbers_by_origin
    }
    is_same_text = disk.contents(folder / files.EXPERIMENT) == experiment.content
    if len(numbers) < len(numbers_by_origin) or not is_same_text or (ledger.shelf.has_damage and not numbers_by_origin):
        raise InputError(
            f"its manifest is lost, and nothing shows that it holds this experiment. {_AFRESH}", str(folder)
        )
    spare = (number for number in range(len(new["scenarios"])) if number not in numbers.values())
    for name, entry in new["scenarios"].items():
        entry["number"] = numbers[name] if name in numbers else next(spare)
    return {"finished": False, "runs": []}


def _refuse_changes(folder: Path, differences: Sequence[str]) -> None:
    if differences:
        said = "; ".join(dict.fromkeys(differences))
        raise InputError(f"it holds the results of another experiment: {said}. {_AFRESH}", str(folder))


def _refuse_losses(folder: Path, lost: dict[str, str], orders: Orders, new: Request) -> None:
    lost = {label: fate for label, fate in lost.items() if label not in (*orders.redo, *orders.drop)}
    if lost:
        said = "; ".join(f"the method '{label}' {fate}" for label, fate in lost.items())
        flags = " ".join(f"--{'redo' if label in new['methods'] else 'drop'} {_quoted(label)}" for label in lost)
        raise InputError(f"{said}. To keep the other methods' results, add {flags}. {_AFRESH}", str(folder))


def _quoted(label: str) -> str:
    return label if label.isidentifier() else f'"{label}"'


def _refuse_fewer_records(folder: Path, keep: int, ledger: Ledger) -> None:
    if any(about.stop > keep for own in ledger.shelf.parts.values() for about in own.values()):
        advice = f"To give up the records but not the summary, first delete the parts in {files.REPLICATES}/"
        raise InputError(f"'keep' has changed, and more records than that are stored. {advice}. {_AFRESH}", str(folder))
