"""What every figure shares."""

import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coverlab.errors import shorten
from coverlab.reporting.layout import label

COLUMN, PAGE = 3.5, 7.0
"""A journal's widths, in inches."""
COLOURS = ("#000000", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00")  # Okabe and Ito's
SERIES = len(COLOURS)
GREY, PALE = "#777777", "#9CCBEA"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":"}
"""A line at the value that a reader compares with."""
_MARKERS = "os^Dvp"
_DASHES = ("-", (0, (5, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (2.5, 1)), (0, (8, 1.5)), (0, (4, 1, 1, 1, 1, 1)))
_SETTINGS: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.linewidth": 1.0,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "text.usetex": False,
}


@contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def series(k: int, marked: bool = True) -> dict[str, Any]:
    k %= SERIES
    return {"color": COLOURS[k], "marker": _MARKERS[k] if marked else "", "linestyle": _DASHES[k]}


def plain(value: object, width: int = 44) -> str:
    """A label that matplotlib will not read as mathematics."""
    text = "".join(c if c.isprintable() else " " for c in shorten(label(value), 3 * width))
    return textwrap.fill(text, width).replace("$", r"\$")


def panels(
    count: int, height: float = 2.1, across: int = 3, wide: bool = False, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """At most so many `across`, each of that `height` in inches. `shared` goes to `subplots`."""
    columns = 2 if count == 4 and across == 3 else min(count, across)
    rows = math.ceil(count / columns)
    figure = Figure((PAGE if wide or columns > 1 else COLUMN, height * rows + 0.6), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for k, axes in enumerate(grid):
        axes.tick_params(labelsize=7, labelbottom=k + columns >= count or not shared.get("sharex"))
        if k >= count:
            axes.remove()
    return figure, grid[:count]


def legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[object]) -> None:
    texts = [plain(text) for text in labels]
    longest = max(len(line) for text in texts for line in text.split("\n"))
    room = int(figure.get_figwidth() * 15 / (7 + longest))  # 15 characters an inch, and 7 for a handle
    columns = max(1, min(len(texts), room))
    # The figure has room for one line; more must not come out of the panels.
    lines = math.ceil(len(texts) / columns) + max(text.count("\n") for text in texts)
    figure.set_figheight(figure.get_figheight() + 0.17 * (lines - 1))
    figure.legend(handles, texts, loc="outside upper center", ncols=columns, handlelength=2.8, columnspacing=1.2)


def save(figure: Figure, stem: Path, kinds: Sequence[str] = ("pdf", "png"), dpi: int = 200) -> None:
    with styled():
        for kind in kinds:
            figure.savefig(
                stem.with_name(f"{stem.name}.{kind}"),
                dpi=dpi,
                metadata={"CreationDate": None} if kind == "pdf" else None,
            )
            figure.set_layout_engine("none")  # it is laid out now, and doing so again takes as long as drawing
