"""The source of this package, read once when it is imported.

Every module is then imported from that copy. So the hash that names compiled code describes just the code that was
compiled, even if an upgrade replaces the files under a live process.
"""

import hashlib
import zlib
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, str(path))
        self.source = path.read_bytes()

    def get_data(self, path: str) -> bytes:
        return self.source if path == self.path else super().get_data(path)

    def path_stats(self, path: str) -> dict[str, int]:
        """Python takes saved bytecode to be current if these match. A checksum is surer than a time."""
        return {"mtime": zlib.crc32(self.source), "size": len(self.source)}


class Snapshot:
    """A finder for `sys.meta_path`. `digest` is a hash of all the modules, and does not depend on where they lie."""

    def __init__(self, package: Path) -> None:
        self.modules: dict[str, _Loader] = {}
        for path in package.rglob("*.py"):
            parts = path.relative_to(package.parent).with_suffix("").parts
            if all(part.isidentifier() for part in parts):
                name = ".".join(parts).removesuffix(".__init__")
                self.modules[name] = _Loader(name, path)
        digests = [(name, hashlib.sha256(loader.source).digest()) for name, loader in self.modules.items()]
        self.digest = hashlib.sha256(repr(sorted(digests)).encode()).hexdigest()
        self._prefix = f"{package.name}."

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(self._prefix):
            return None
        if name not in self.modules:
            raise ModuleNotFoundError(f"No module named '{name}' when this process started", name=name)
        return spec_from_file_location(name, self.modules[name].path, loader=self.modules[name])


SNAPSHOT = Snapshot(Path(__file__).parent.parent)
