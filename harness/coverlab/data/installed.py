"""Tells installed packages, which are known by name alone, from the user's own code."""

import site
import sys
import sysconfig
from functools import cache
from pathlib import Path

OURS = ("coverlab", "coverlab_kernels")


@cache
def _library_folders() -> tuple[Path, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    return tuple(Path(folder).resolve() for folder in (*folders, *site.getsitepackages(), site.getusersitepackages()))


@cache
def is_installed_file(file: str | Path) -> bool:
    path = Path(file).resolve()
    return "site-packages" in path.parts or any(map(path.is_relative_to, _library_folders()))


def is_installed(module_name: str | None) -> bool:
    """A module with no file, such as a notebook's, is the user's own unless it is built into Python."""
    name = module_name or ""
    if name.partition(".")[0] in (*OURS, *sys.builtin_module_names):
        return True
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return file is not None and name != "__main__" and is_installed_file(file)
