"""Which of a folder's records and sums are to be audited, and when they can be trusted again.

A finished manifest is the authority. A file may be whole and still not be the one that it lists, as when it has been
brought back from an older backup.
"""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from coverlab.engine import agenda, audit
from coverlab.engine.account import Account
from coverlab.engine.job import Job, Refill
from coverlab.errors import InputError
from coverlab.experiment.description import Replicates
from coverlab.store import changes, disk, earlier_summary
from coverlab.store import folder as files
from coverlab.store.ledger import Progress
from coverlab.studies.plan import Row


class LostSumsError(InputError):
    """The folder must be healed as it was before it can follow an edit."""


class Doubts:
    def __init__(self, folder: Path, earlier: files.Manifest | None) -> None:
        """Before anything in the folder is changed."""
        self.folder = folder
        self._checksums: Mapping[str, str] = (earlier or {}).get("checksums", {})
        self._lists_parts = files.LEDGER in self._checksums  # the ledger's copy of a manifest does not
        self._ledger_differs = self._lists_parts and not self._is_as_listed(files.LEDGER)
        self._rows: dict[int, list[Row]] | None = None
        self._unrepeatable: Collection[str] = ()

    def _is_as_listed(self, name: str) -> bool:
        return disk.checksum_of_file(self.folder / name) == self._checksums.get(name)

    def _summary_of(self, account: Account) -> list[Row]:
        if self._rows is None:
            self._rows = earlier_summary.rows_of(self.folder) if self._is_as_listed(files.SUMMARY) else {}
        return self._rows.get(account.number, [])

    def about_parts(self, account: Account) -> None:
        """One that has taken a listed part's place is removed, and one that is not listed is audited."""
        if not self._lists_parts or account.number in account.ledger.doubts:
            return
        shelf, strangers = account.ledger.shelf, {}
        for name, about in list(shelf.parts[account.number].items()):
            listed = self._checksums.get(f"{files.REPLICATES}/{shelf.file_of(name)}")
            if listed is None:
                strangers[name] = about.keys
            elif listed != shelf.checksums[shelf.file_of(name)]:
                shelf.remove(account.number, name)
        account.distrust(records=[key for keys in strangers.values() for key in keys], parts=strangers)

    def about_sums(self, account: Account, wanted: Replicates) -> None:
        """In a finished run that is only being healed. Those that the parts alone give back need no audit."""
        counts = account.progress.counts
        is_unchecked = self._ledger_differs and not account.doubt.sums
        if is_unchecked and (others := self._unlike_the_summary(account, account.progress)):
            account.forget_sums(account.cells_of(others).tolist())
        if (behind := counts < account.least).any():
            if not (counts[behind].any() or account.ledger.held[account.number]):
                simulated = agenda.to_simulate(account, wanted, ())
                behind &= [cell.method in simulated for cell in account.cells]
            account.distrust(sums=account.keys_of(behind.nonzero()[0]))

    def _unlike_the_summary(self, account: Account, progress: Progress) -> list[str]:
        """Among the methods whose sums are whole."""
        spans = account.plan.spans()
        whole = {label for label, span in spans.items() if (progress.counts[span] == account.least).all()}
        rows = [row for row in account.summary_of(progress) if row.method in whole]
        findings = audit.compared(account.number, self._summary_of(account), rows)
        return [finding.method for finding in findings if not audit.agree([finding])]

    def _with_lost_sums(self, accounts: Sequence[Account]) -> list[str]:
        """The methods of a finished run whose sums the records cannot give back."""
        labels: list[str] = []
        for account in accounts if self._ledger_differs else ():
            progress, plan = account.aligned(), account.plan
            labels += account.labels_of(account.cells_with(account.doubt.sums))
            labels += self._unlike_the_summary(account, progress)
            for label, span in plan.spans().items():
                is_behind = progress.counts[span].min() < account.least
                if is_behind and account.recallable(account.cells_of([label]), 0) < account.least:
                    labels.append(label)
        return labels

    def refuse_to_build_on(self, accounts: Sequence[Account], newcomers: Collection[str]) -> None:
        """After an edit there is no summary to compare new sums with."""
        if lost := [label for label in self._with_lost_sums(accounts) if label not in newcomers]:
            raise LostSumsError(
                f"{files.STATE}/ is damaged or missing, and sums that are simulated again cannot be checked after this "
                f"change. First run the experiment and its code as they were, or add {changes.redo_flags(lost)}",
                str(self.folder),
            )

    def excuse(self, labels: Collection[str], accounts: Sequence[Account]) -> None:
        """These methods do not repeat themselves. Their records may be written again, but their summary must stay."""
        self._unrepeatable = labels
        lost = self._with_lost_sums(accounts) if labels else []
        if any(label in labels for label in lost):
            raise InputError(
                f"{files.STATE}/ is damaged or missing, and your code cannot give the same sums again. The summary is "
                f"kept. To replace it, add {changes.redo_flags(lost)}",
                str(self.folder),
            )

    def before(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if isinstance(job, Refill):
                tallied = job.cells[job.account.progress.counts[job.cells] > 0]
                job.account.distrust(records=job.account.keys_of(tallied))

    def after(self, jobs: Sequence[Job], accounts: Sequence[Account]) -> None:
        findings = []
        for job in jobs:
            if isinstance(job, audit.Audit):
                own = [finding for finding in job.findings() if finding.method not in self._unrepeatable]
                findings += own
                if audit.agree(own):
                    job.account.trust(records=job.account.keys_of(job.cells))
        audit.conclude(findings, accounts, self.folder)

    def at_the_end(self, accounts: Sequence[Account], summaries: Mapping[int, list[Row]]) -> None:
        findings = []
        for account in accounts:
            if labels := account.labels_of(account.cells_with(account.doubt.sums)):
                rows = [row for row in self._summary_of(account) if row.method in labels]
                findings += (own := audit.compared(account.number, rows, summaries[account.number]))
                if audit.agree(own):
                    account.trust(sums=account.doubt.sums)
        audit.conclude(findings, accounts, self.folder)
