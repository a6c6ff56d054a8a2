"""The disk that a run's records need."""

import shutil
from pathlib import Path

from coverlab.errors import InputError
from coverlab.store import folder as files
from coverlab.store.records import ROW_BYTES
from coverlab.studies.plan import Plan


def needed(plan: Plan, replicates: int) -> int:
    return ROW_BYTES * replicates * len(plan.published_cells)


def require(size: int, folder: Path) -> None:
    """The parts that are there count as room: they are among those needed, or are about to go."""
    parts = (folder / files.REPLICATES).resolve()
    room = shutil.disk_usage(next(path for path in (parts, *parts.parents) if path.exists())).free
    if size > room:
        room += sum((parts / name).stat().st_size for name in files.part_names(parts))
    if size > room:
        raise InputError(
            f"the records need about {size / 1e9:,.1f} GB of disk, and there is room for {room / 1e9:,.1f} GB. "
            "Set 'keep: none', or 'keep: 10000' for the first so many; the summary uses every replicate either way",
            str(folder),
        )
