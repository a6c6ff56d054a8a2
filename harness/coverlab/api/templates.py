"""The shipped experiments."""

from pathlib import Path

from coverlab.errors import unknown

_HERE = Path(__file__).parent.parent
FOLDER = _HERE / "experiments" if (_HERE / "experiments").is_dir() else _HERE.parent.parent / "experiments"
"""A wheel carries them inside the package; a checkout has them at its top."""


def templates() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.yaml"))}


def template(name: str) -> str:
    shipped = templates()
    if (key := name.lower().removesuffix(".yaml")) not in shipped:
        raise unknown("template", name, shipped)
    return shipped[key].read_text(encoding="utf-8")
