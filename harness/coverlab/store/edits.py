"""A folder's copies of the experiment and of code look like the user's own files, and so are sometimes edited."""

from collections.abc import Mapping
from pathlib import Path

from coverlab.store import disk
from coverlab.store import folder as files
from coverlab.text import decode


def set_aside(folder: Path, manifest: files.Manifest | None, wanted: Mapping[str, bytes]) -> dict[Path, Path]:
    """Rename the copies that are neither as `manifest` left them nor as they are `wanted`. Gives their new paths."""
    checksums, source = (manifest or {}).get("copy_checksums", {}), (manifest or {}).get("request", {}).get("source")
    moved = {}
    for name in (files.EXPERIMENT, *(name for name in checksums if name.endswith(".py"))):
        content = disk.contents(path := folder / name)
        if wanted.get(name, b"").startswith(content):  # one that is only cut short has nothing to keep
            continue
        is_ours = disk.checksum(content) == checksums[name] if name in checksums else decode(content) == source
        if not is_ours:
            moved[path] = disk.unused(path.with_stem(f"{path.stem}-edited"))
            disk.move(path, moved[path])
    return moved
