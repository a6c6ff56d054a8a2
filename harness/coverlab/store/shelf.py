"""The parts that a folder has. Each says what it holds, so the files are their own index."""

import os
import uuid
from collections import defaultdict, deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coverlab.store import bundles, disk, parts
from coverlab.store import folder as files
from coverlab.store.bundles import Member
from coverlab.store.parts import About, Footer, Part
from coverlab.store.records import file_name
from coverlab.studies.plan import Plan

_BUNDLE_RECORDS = 2**16
_REMOTE = "remote-"
_FLUSHERS = 4  # the system gives flushes that wait together one trip to the disk


class File(NamedTuple):
    """A part's, or a bundle of them."""

    name: str
    checksum: str
    parts: Mapping[str, About]
    """By name. A bundled part has the name that its own file would have."""


class Shelf:
    gathers = False
    """Whether it takes the records of a whole short scenario, to write them with others'."""

    def __init__(self, folder: Path) -> None:
        self.directory = folder / files.REPLICATES
        self.drafts = self.directory.absolute() / ".coverlab-drafts"
        """Among the parts, since their folder may be a link to another disk. Readers of Parquet pass over it."""
        self.parts: dict[int, dict[str, About]] = defaultdict(dict)
        """The sound ones, by scenario and name."""
        self.checksums: dict[str, str] = {}
        """By file."""
        self._bundles: dict[str, File] = {}
        """By the names of their parts."""
        self._last_bundle: tuple[str, dict[int, tuple[pa.Table, Footer]]] = "", {}
        self._damaged: list[str] = []
        self._promised: dict[str, About] = {}
        self._key_lists: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._flushers = ThreadPoolExecutor(_FLUSHERS)
        self._flushing: deque[Future[None]] = deque()

    def survey(self) -> None:
        """Read every part, and change nothing. A file that repeats a part of an earlier one counts as damaged."""
        for name in files.part_names(self.directory):
            place, content = files.place_of_part(name), disk.contents(self.directory / name)
            if place.is_a_bundle:
                own = {file_name(one.scenario, one.start, one.keys): one for one in bundles.about(content)}
            else:
                own = {name: about} if (about := parts.about(content)) else {}
            is_in_place = all(one.scenario in place.scenarios and one.start == place.start for one in own.values())
            if own and is_in_place and not any(part in self.parts.get(one.scenario, ()) for part, one in own.items()):
                self._enter(File(name, disk.seal_in(content), own))
            else:
                self._damaged.append(name)

    @property
    def has_damage(self) -> bool:
        return bool(self._damaged)

    def file_of(self, name: str) -> str:
        """That which has the part."""
        return self._bundles[name].name if name in self._bundles else name

    def _enter(self, file: File) -> None:
        self.checksums[file.name] = file.checksum
        for name, about in file.parts.items():
            shared_keys = self._key_lists.setdefault(about.keys, about.keys)
            self.parts[about.scenario][name] = about if shared_keys is about.keys else replace(about, keys=shared_keys)
            if name != file.name:
                self._bundles[name] = file

    def _enter_alone(self, name: str, about: About) -> None:
        self._enter(File(name, disk.seal_on(self.directory / name), {name: about}))

    def open(self) -> None:
        """Make ready to write, and remove what is damaged or half written."""
        self.directory.resolve().mkdir(parents=True, exist_ok=True)
        self._remove_drafts()
        self.drafts.mkdir(exist_ok=True)
        while self._damaged:
            disk.remove(self.directory / self._damaged.pop())

    @cached_property
    def marker(self) -> str:
        """The path of a file among the drafts. A cluster's worker that can see it shares this disk."""
        (path := self.drafts / _remote_name()).touch()
        return str(path)

    def promise(self, part: Part, plan: Plan) -> None:
        """Say what a draft will hold."""
        self._promised[part.name] = part.about(plan)

    def add(self, name: str, draft: str) -> None:
        """Take in a draft. One that a crash catches before it is flushed fails its checksum, and is made again."""
        disk.move(self.drafts / draft, path := self.directory / name)
        self._enter_alone(name, self._promised.pop(name))
        self.flush_soon(path)

    def gather(self, member: Member) -> None:
        """In place of `add`, if it `gathers`."""
        raise NotImplementedError

    def take_over(self, draft: File) -> None:
        """From a `DraftShelf`."""
        disk.move(self.drafts / draft.name, self.directory / draft.name)
        self._enter(draft)

    def flush_soon(self, path: Path) -> None:
        while self._flushing and self._flushing[0].done():
            self._flushing.popleft().result()
        self._flushing.append(self._flushers.submit(disk.flush, path))

    def read(self, name: str, about: About, plan: Plan) -> tuple[np.ndarray, list[str]]:
        if name in self._bundles:
            return parts.decode(*self._opened(self._bundles[name])[about.scenario], len(about.keys), plan)
        return parts.decode(*parts.opened(self._content(name)), len(about.keys), plan)

    def _content(self, file: str) -> bytes:
        content = disk.contents(self.directory / file)
        if not disk.is_sealed(content):
            raise OSError(f"{file} was damaged or removed during the run")
        return content

    def _opened(self, bundle: File) -> dict[int, tuple[pa.Table, Footer]]:
        if self._last_bundle[0] != bundle.name:
            self._last_bundle = bundle.name, bundles.opened(self._content(bundle.name))
        return self._last_bundle[1]

    def _unbundle(self, name: str) -> None:
        """Give all in its bundle files of their own. The bundle goes first, so that no record is there twice."""
        if not (bundle := self._bundles.get(name)):
            return
        for part, about in bundle.parts.items():
            parts.write_table(*self._opened(bundle)[about.scenario], self.drafts / part)
        disk.flush_all([self.drafts / part for part in bundle.parts])
        disk.remove(self.directory / bundle.name)
        del self.checksums[bundle.name]
        for part, about in bundle.parts.items():
            del self._bundles[part]
            disk.move(self.drafts / part, self.directory / part)
            self._enter_alone(part, about)

    def rewrite(self, part: Part, plan: Plan) -> None:
        """With some of its cells, or other labels. It keeps its name, so a crash leaves the old part or the new."""
        self._unbundle(part.name)
        old = self.parts[part.scenario][part.name]
        records, messages = self.read(part.name, old, plan)
        position = {key: k for k, key in enumerate(old.keys)}
        parts.write(part, plan, records[:, [position[key] for key in part.keys]], messages, self.drafts / part.name)
        disk.flush(self.drafts / part.name)
        disk.move(self.drafts / part.name, self.directory / part.name)
        self._enter_alone(part.name, part.about(plan))

    def remove(self, scenario: int, name: str) -> None:
        self._unbundle(name)
        disk.remove(self.directory / name)
        del self.parts[scenario][name], self.checksums[name]

    def clear(self) -> None:
        for name in files.part_names(self.directory):
            disk.remove(self.directory / name)
        disk.flush_names(self.directory)
        self.parts.clear()
        self.checksums.clear()
        self._bundles.clear()

    def flush(self) -> None:
        """Wait until every part is on the disk."""
        while self._flushing:
            self._flushing.popleft().result()
        disk.flush_names(self.directory)

    def _remove_drafts(self) -> None:
        for name in [*files.part_names(self.drafts), *(path.name for path in self.drafts.glob(f"{_REMOTE}*"))]:
            disk.remove(self.drafts / name)
        disk.remove_if_empty(self.drafts)

    def close(self) -> None:
        self._flushers.shutdown(cancel_futures=True)
        self._remove_drafts()


def _remote_name() -> str:
    return _REMOTE + uuid.uuid4().hex


def draft_beside(marker: str) -> Path | None:
    """Where a cluster's worker may write a part, if it shares the run's disk and is the same user.

    The name is new each time, since a cluster may run a task twice, and the second must not touch what the first wrote.
    """
    with suppress(OSError):
        owner = os.stat(marker).st_uid
        if not hasattr(os, "geteuid") or owner == os.geteuid():
            return Path(marker).with_name(_remote_name())
    return None


class DraftShelf(Shelf):
    """A worker's. Its parts stay among the drafts, since only the run that has the folder's lock may add any."""

    gathers = True

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.directory = self.drafts
        self._files: list[File] = []
        self._gathered: list[Member] = []
        self._gathered_records = 0

    def _enter(self, file: File) -> None:
        super()._enter(file)
        self._files.append(file)

    def add(self, name: str, draft: str) -> None:
        assert draft == name
        self._enter_alone(name, self._promised.pop(name))

    def gather(self, member: Member) -> None:
        self._gathered.append(member)
        self._gathered_records += member.records[0].size
        if self._gathered_records >= _BUNDLE_RECORDS:
            self.write_bundles()

    def write_bundles(self) -> None:
        for name, members in bundles.write(self._gathered, self.drafts):
            own = {member.part.name: self._promised.pop(member.part.name) for member in members}
            self._enter(File(name, disk.seal_on(self.drafts / name), own))
        self._gathered, self._gathered_records = [], 0

    def flushed_files(self) -> list[File]:
        disk.flush_all([self.drafts / file.name for file in self._files])
        return self._files
