"""What every figure shares: its sizes, and how each method looks."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.legend_handler import HandlerTuple

from coverlab.errors import shorten
from coverlab.reporting.figures.canvas import Canvas
from coverlab.reporting.labels import Labels, label, one_line

COLUMN, PAGE = 3.5, 7.0
"""A journal's widths, in inches."""
COLOURS = ("#000000", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # Okabe and Ito's
SERIES = len(COLOURS)
GREY, PALE = "#777777", "#9CCBEA"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":"}
"""A line at the value that a reader compares with."""
CHARACTERS = 15
"""In an inch."""
_MARKERS = "os^DvpXP"
"""One more than the colours, so that a colour comes round again with another marker."""
_DASHES = ("-", (0, (5, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (2.5, 1)), (0, (8, 1.5)), (0, (4, 1, 1, 1, 1, 1)))
_UNBROKEN = "\N{NO-BREAK SPACE}"

Handle = Any
"""Of a legend: an artist, or a tuple of them to draw side by side."""


def series(k: int, marked: bool = True) -> dict[str, Any]:
    marker = _MARKERS[k % len(_MARKERS)] if marked else ""
    return {"color": COLOURS[k % SERIES], "marker": marker, "linestyle": _DASHES[k % len(_DASHES)]}


def tint(colour: str, strength: float) -> str:
    """Mixed with white. It is not transparent, which EPS lacks."""
    return to_hex(tuple(1 - strength * (1 - np.array(to_rgb(colour)))))


@dataclass(frozen=True)
class Looks:
    """A method's colour, marker and place follow from its position in the whole results, however they are narrowed."""

    methods: Sequence[str]
    labels: Labels

    def of(self, method: str, marked: bool = True) -> dict[str, Any]:
        return series(self.methods.index(method), marked)

    def dot(self, method: str) -> dict[str, Any]:
        return self.of(method) | {"linestyle": ""}

    def colour(self, method: str) -> str:
        return self.of(method)["color"]

    def in_order(self, methods: Iterable[object]) -> list[str]:
        present = set(methods)
        return [method for method in self.methods if method in present]

    def name(self, method: str, width: int = 44) -> str:
        return plain(self.labels.method(method), width)


def plain(value: object, width: int = 44) -> str:
    """A label that matplotlib will not read as mathematics. No line of it breaks at an =."""
    text = one_line(shorten(label(value), 4 * width)).replace(" = ", f"{_UNBROKEN}={_UNBROKEN}")
    return textwrap.fill(text, width).replace(_UNBROKEN, " ").replace("$", r"\$")


def packed(parts: Iterable[str], width: int) -> str:
    """With commas between them, and lines broken at those where that is enough."""
    lines: list[str] = []
    for part in parts:
        if lines and len(lines[-1]) + 2 + len(part) <= width:
            lines[-1] += f", {part}"
        else:
            lines.append(part)
    return "\n".join(plain(line, width) for line in lines)


def canvas(rows: int, columns: int, height: float, wide: bool = False) -> Canvas:
    """For panels of that `height` in inches."""
    return Canvas((PAGE if wide or columns > 1 else COLUMN, height * rows + 0.6), layout="constrained")


def panels(
    count: int, height: float = 2.1, across: int = 3, wide: bool = False, **shared: Any
) -> tuple[Canvas, list[Axes]]:
    """At most so many `across`, in rows that are about equally full. `shared` goes to `subplots`."""
    rows = math.ceil(count / across)
    columns = math.ceil(count / rows)
    figure = canvas(rows, columns, height, wide)
    grid = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for k, axes in enumerate(grid):
        axes.tick_params(labelsize=7, labelbottom=k + columns >= count or not shared.get("sharex"))
        if k >= count:
            axes.remove()
    return figure, grid[:count]


def legend(figure: Figure, handles: Sequence[Handle], labels: Sequence[object]) -> None:
    """Above the panels, in as few rows as fit, to be read along those."""
    texts = [plain(text, 44 if figure.get_figwidth() > COLUMN else 36) for text in labels]
    for columns in sorted({math.ceil(len(texts) / lines) for lines in range(1, len(texts) + 1)}, reverse=True):
        order = [k for column in range(columns) for k in range(column, len(texts), columns)]
        made = figure.legend(
            [handles[k] for k in order],
            [texts[k] for k in order],
            loc="outside upper center",
            ncols=columns,
            handlelength=2.8,
            columnspacing=1.2,
            handler_map={tuple: HandlerTuple(ndivide=None, pad=0)},
        )
        box = made.get_window_extent()
        if columns == 1 or box.width <= figure.bbox.width:
            break
        made.remove()
    # The figure has room for one line; more must not come out of the panels.
    figure.set_figheight(figure.get_figheight() + max(0, box.height / figure.dpi - 0.2))


def save(figure: Figure, stem: Path, kinds: Sequence[str] = ("pdf", "png"), dpi: int = 200) -> None:
    for kind in kinds:
        metadata = {"CreationDate": None} if kind == "pdf" else None
        figure.savefig(stem.with_name(f"{stem.name}.{kind}"), dpi=dpi, metadata=metadata)
        figure.set_layout_engine("none")  # it is laid out now, and doing so again takes as long as drawing
