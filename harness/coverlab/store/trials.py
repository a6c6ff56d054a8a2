"""The finished trials of a search, kept until its run is finished so that an interrupted search carries on.

Each line is filed under a digest of all that it depends on, and has its own checksum. One that is lost is run again.
"""

import json
from pathlib import Path

from coverlab.solving.by_simulation import Outcome
from coverlab.store import disk
from coverlab.store import folder as files


class Trials:
    def __init__(self, folder: Path) -> None:
        self._path = folder / files.TRIALS
        self.outcomes: dict[str, Outcome] = {}
        for line in disk.contents(self._path).splitlines():
            checksum, _, content = line.partition(b" ")
            if content and checksum == disk.crc(content).encode():
                key, *fields = json.loads(content)
                self.outcomes[key] = Outcome(*fields)

    def add(self, key: str, outcome: Outcome) -> None:
        """One that gave no value is not filed, since its cause may be put right."""
        self.outcomes[key] = outcome
        if outcome.problem:
            return
        content = json.dumps([key, *outcome]).encode()
        with self._path.open("ab") as file:  # the line break comes first, in case the last line was cut short
            file.write(b"\n" + disk.crc(content).encode() + b" " + content)
