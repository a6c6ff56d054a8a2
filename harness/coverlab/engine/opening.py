"""Before any work: what the folder holds, what is asked of it, and whether the one can follow from the other."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypedDict

from coverlab.engine import lost_manifest
from coverlab.errors import InputError, unknown
from coverlab.experiment.description import Experiment, Replicates
from coverlab.measures.of_design import solution
from coverlab.solving import aims
from coverlab.solving.scenarios import Solutions
from coverlab.store import changes, disk, earlier_summary, format_one, inputs, request
from coverlab.store import folder as files
from coverlab.store.folder import HOW_TO_START_AFRESH
from coverlab.store.ledger import Ledger
from coverlab.store.request import Request
from coverlab.studies.plan import Frozen, Plan

Planner = Callable[[Mapping[str, Frozen]], list[Plan]]
"""Gives the experiment's plans, from what an earlier run computed."""


class _RefusedError(InputError):
    """What is asked cannot follow from what the folder holds."""


class Discarded(TypedDict):
    """In an unfinished run's manifest: its orders have been carried out, so what the folder holds is that run's own."""

    overwrite: bool
    redo: list[str]
    mcse: float | None
    measure: str


@dataclass(frozen=True)
class Orders:
    """What the user allows a run to discard."""

    overwrite: bool = False
    redo: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    stale: tuple[str, ...] = ()
    """The methods that give other records than they did in a stopped run of these orders, which cannot carry on."""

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
    """Those whose results are still to be discarded."""
    expected: Mapping[str, set[str]] = field(default_factory=dict)
    """By scenario, the methods that the user's code is known to work for."""
    supersedes: bool = False
    """The folder has this experiment's results from a release with other arithmetic, which cannot be added to."""


def is_answered(folder: Path, experiment: Experiment, asked: str, orders: Orders) -> bool:
    """Whether the folder is the finished, undamaged run of just what is asked. It need not be writable."""
    manifest = files.sound_manifest(folder)
    if manifest is None:
        return False
    if manifest["format_version"] == 1:
        return not orders.drop and format_one.is_answered(folder, manifest, experiment)
    return is_same_run(manifest, experiment, asked) and files.is_intact(folder, manifest)


def is_same_run(manifest: files.Manifest, experiment: Experiment, asked: str) -> bool:
    if not manifest["finished"] or manifest.get("asked") != asked:
        return False
    return inputs.are_unchanged(manifest["request"]["files"], experiment.folder)


def discarded_by(orders: Orders, wanted: Replicates) -> Discarded:
    return Discarded(overwrite=orders.overwrite, redo=list(orders.redo), mcse=wanted.mcse, measure=wanted.measure)


def frozen_solutions(
    experiment: Experiment, folder: Path, manifest: files.Manifest | None, ledger: Ledger, orders: Orders
) -> Solutions:
    """Those that the folder has. Without a manifest, its summary may show them."""
    if orders.overwrite:
        return {}
    if manifest is None:
        rows = earlier_summary.rows_of(folder).values()
        if disk.contents(folder / files.EXPERIMENT) != experiment.content or len(rows) != len(experiment.scenarios):
            return {}
        return {
            scenario.identity: {
                row.target: (row.value, row.mcse, row.used) for row in own if row.measure == solution.name
            }
            for scenario, own in zip(experiment.scenarios, rows, strict=True)
        }
    old = _old_request(folder, manifest, ledger)
    if old is None or not request.is_current(old):
        return {}
    if old["keys"].get("solve") != request.keys_of(experiment)["solve"]:
        _refuse_changes(folder, ["'solve' has changed"])
    return {identity: entry["solved"] for identity, entry in old["scenarios"].items()}


def open_run(
    experiment: Experiment,
    folder: Path,
    manifest: files.Manifest | None,
    ledger: Ledger,
    orders: Orders,
    plan: Planner,
) -> Opening:
    """Nothing is changed."""
    if orders.overwrite and manifest and not orders.stale and _is_a_beginning(manifest, ledger, experiment.replicates):
        with suppress(_RefusedError):
            opening = _open(experiment, folder, manifest, ledger, replace(orders, overwrite=False), plan)
            if not opening.supersedes:
                return replace(opening, expected={})
    return _open(experiment, folder, manifest, ledger, orders, plan)


def _is_a_beginning(manifest: files.Manifest, ledger: Ledger, wanted: Replicates) -> bool:
    """Whether the folder is of a stopped overwrite, and has no replicates that a fresh run would not reach."""
    discarded: Discarded | None = manifest.get("discarded")
    if not discarded or not discarded["overwrite"]:
        return False
    reached = [entry["replicates"] for entry in manifest["request"]["scenarios"].values()]
    reached += [int(progress.counts.max()) for progress in ledger.progress.values()]
    reached += [about.stop for own in ledger.shelf.parts.values() for about in own.values()]
    if wanted.mcse and (wanted.measure != discarded["measure"] or wanted.mcse > (discarded["mcse"] or 0)):
        return False
    return max(reached) <= wanted.most


def _open(
    experiment: Experiment,
    folder: Path,
    manifest: files.Manifest | None,
    ledger: Ledger,
    orders: Orders,
    plan: Planner,
) -> Opening:
    old = None if orders.overwrite else _old_request(folder, manifest, ledger)
    is_current = old is not None and request.is_current(old)
    plans = plan({name: entry["frozen"] for name, entry in old["scenarios"].items()} if old and is_current else {})
    for one in experiment.unknowns:
        if one.measure and (label := aims.method_of(one, list(plans[0].methods))) in orders.drop:
            raise InputError(f"'{one.name}' is solved for the method '{label}', so it cannot be dropped", "--drop")
    plans = _without(orders, plans, old, (manifest or {}).get("dropped", ()))
    new = request.describe(experiment, plans)
    opening = Opening(plans, new, None, list(new["methods"]), ())
    if old is None:
        if manifest is None and not orders.overwrite and files.holds_results(folder):
            return replace(opening, earlier=lost_manifest.adopt(folder, experiment, new, ledger))
        return opening
    assert manifest
    edits = format_one.take_code_from(new, old) if manifest["format_version"] == 1 else []
    _refuse_changes(folder, edits + changes.design_changes(old, new, experiment, plans))
    _refuse_losses(folder, changes.lost_methods(old, new), orders, new)
    request.inherit(new, old)
    if not is_current:
        return replace(opening, supersedes=True)
    if manifest.get("clearing"):
        return opening
    _refuse_fewer_records(folder, experiment.keep, ledger)
    # A method that a stopped run was doing again carries on. If it has changed since, it is a newcomer.
    begun = set(manifest.get("discarded", {}).get("redo", ())).difference(orders.stale)
    redo = tuple(label for label in orders.redo if label not in begun)
    newcomers = list(dict.fromkeys([*changes.newcomers(old, new), *redo]))
    expected = {name: labels.difference(orders.redo) for name, labels in changes.expected_to_work(old, new).items()}
    return replace(opening, earlier=manifest, newcomers=newcomers, redo=redo, expected=expected)


def _old_request(folder: Path, manifest: files.Manifest | None, ledger: Ledger) -> Request | None:
    """None if there is nothing to protect, as after a run that stopped before its first chunk."""
    if manifest is None:
        return None
    if "request" not in manifest:
        raise InputError(f"it holds the results of another program. {HOW_TO_START_AFRESH}", str(folder))
    if manifest["format_version"] == 1:
        return format_one.request_of(folder, manifest)
    old: Request = manifest["request"]
    has_counted = any(entry["replicates"] for entry in old["scenarios"].values())
    return old if has_counted or not (ledger.is_empty or manifest.get("clearing")) else None


def _without(orders: Orders, plans: list[Plan], old: Request | None, dropped: Sequence[str]) -> list[Plan]:
    """A dropped method is left out even if the experiment still lists it, unless another has taken its name.

    `dropped` are those of the folder's last run.
    """
    labels, old_labels = list(plans[0].methods), list(old["methods"]) if old else []
    kept = list(labels)
    for label in dict.fromkeys(orders.drop):
        if label not in (*labels, *old_labels, *dropped):
            raise unknown("method", label, [*old_labels, *labels], "--drop")
        has_an_heir = old and label in old_labels and (label in dropped or changes.renamed_to(label, old, plans[0]))
        if label in labels and not has_an_heir:
            if label in plans[0].references:
                raise InputError(f"the other methods are compared with '{label}'; change 'compare_to' first", "--drop")
            kept.remove(label)
    for label in orders.redo:
        if label not in kept:
            raise unknown("method", label, kept, "--redo")
    if not kept:
        raise InputError("that would leave no method", "--drop")
    return [plan.only(kept) for plan in plans] if orders.drop else plans


def _refuse_changes(folder: Path, differences: Sequence[str]) -> None:
    if differences:
        said = "; ".join(dict.fromkeys(differences))
        raise _RefusedError(f"it holds the results of another experiment: {said}. {HOW_TO_START_AFRESH}", str(folder))


def _refuse_losses(folder: Path, lost: dict[str, str], orders: Orders, new: Request) -> None:
    lost = {label: fate for label, fate in lost.items() if label not in (*orders.redo, *orders.drop)}
    if lost:
        said = "; ".join(f"the method '{label}' {fate}" for label, fate in lost.items())
        flags = " ".join(f"--{'redo' if label in new['methods'] else 'drop'} {changes.quoted(label)}" for label in lost)
        raise _RefusedError(
            f"{said}. To keep the other methods' results, add {flags}. {HOW_TO_START_AFRESH}", str(folder)
        )


def _refuse_fewer_records(folder: Path, keep: int, ledger: Ledger) -> None:
    if any(about.stop > keep for own in ledger.shelf.parts.values() for about in own.values()):
        advice = f"To give up the records but not the summary, first delete the parts in {files.REPLICATES}/"
        raise _RefusedError(
            f"'keep' has changed, and more records than that are stored. {advice}. {HOW_TO_START_AFRESH}", str(folder)
        )
