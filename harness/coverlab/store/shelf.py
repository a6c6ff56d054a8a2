"""The parts that a folder has. Each says what it holds, so the files are their own index."""

from collections import defaultdict, deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from coverlab.store import disk, parts
from coverlab.store import folder as files
from coverlab.store.parts import About, Part
from coverlab.studies.plan import Plan

_FLUSHERS = 4  # the system gives flushes that wait together one trip to the disk


class Shelf:
    def __init__(self, folder: Path) -> None:
        self.directory = folder / files.REPLICATES
        self.drafts = self.directory / ".coverlab-drafts"
        """Among the parts, since their folder may be a link to another disk. Readers of Parquet pass over it."""
        self.parts: dict[int, dict[str, About]] = defaultdict(dict)
        """The sound ones, by scenario and name."""
        self.checksums: dict[str, str] = {}
        self._damaged: list[str] = []
        self._promised: dict[str, About] = {}
        self._key_lists: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._flushers = ThreadPoolExecutor(_FLUSHERS)
        self._flushing: deque[Future[None]] = deque()

    def survey(self) -> None:
        """Read every part, and change nothing."""
        for name in files.part_names(self.directory):
            about = parts.about(disk.contents(self.directory / name))
            if about and files.place_of_part(name) == (about.scenario, about.start):
                self._enter(name, about)
            else:
                self._damaged.append(name)

    @property
    def has_damage(self) -> bool:
        return bool(self._damaged)

    def _enter(self, name: str, about: About) -> None:
        shared_keys = self._key_lists.setdefault(about.keys, about.keys)
        self.parts[about.scenario][name] = replace(about, keys=shared_keys)
        self.checksums[name] = disk.seal_on(self.directory / name)

    def open(self) -> None:
        """Make ready to write, and remove what is damaged or half written."""
        self.directory.resolve().mkdir(parents=True, exist_ok=True)
        self._remove_drafts()
        self.drafts.mkdir(exist_ok=True)
        while self._damaged:
            disk.remove(self.directory / self._damaged.pop())

    def promise(self, part: Part, plan: Plan) -> None:
        """Say what a draft will hold."""
        self._promised[part.name] = part.about(plan)

    def add(self, name: str) -> None:
        """Take in a draft. One that a crash catches before it is flushed fails its checksum, and is made again."""
        disk.move(self.drafts / name, path := self.directory / name)
        self._enter(name, self._promised.pop(name))
        self.flush_soon(path)

    def flush_soon(self, path: Path) -> None:
        while self._flushing and self._flushing[0].done():
            self._flushing.popleft().result()
        self._flushing.append(self._flushers.submit(disk.flush, path))

    def read(self, name: str, about: About, plan: Plan) -> tuple[np.ndarray, list[str]]:
        content = disk.contents(self.directory / name)
        if not disk.is_sealed(content):
            raise OSError(f"{name} was damaged or removed during the run")
        return parts.decode(content, len(about.keys), plan)

    def rewrite(self, part: Part, plan: Plan) -> None:
        """With some of its cells, or other labels. It keeps its name, so a crash leaves the old part or the new."""
        old = self.parts[part.scenario][part.name]
        records, messages = self.read(part.name, old, plan)
        position = {key: k for k, key in enumerate(old.keys)}
        parts.write(part, plan, records[:, [position[key] for key in part.keys]], messages, self.drafts / part.name)
        disk.flush(self.drafts / part.name)
        disk.move(self.drafts / part.name, self.directory / part.name)
        self._enter(part.name, part.about(plan))

    def remove(self, scenario: int, name: str) -> None:
        disk.remove(self.directory / name)
        del self.parts[scenario][name], self.checksums[name]

    def clear(self) -> None:
        for name in files.part_names(self.directory):
            disk.remove(self.directory / name)
        disk.flush_names(self.directory)
        self.parts.clear()
        self.checksums.clear()

    def flush(self) -> None:
        """Wait until every part is on the disk."""
        while self._flushing:
            self._flushing.popleft().result()
        disk.flush_names(self.directory)

    def _remove_drafts(self) -> None:
        for name in files.part_names(self.drafts):
            disk.remove(self.drafts / name)
        disk.remove_if_empty(self.drafts)

    def close(self) -> None:
        self._flushers.shutdown(cancel_futures=True)
        self._remove_drafts()
