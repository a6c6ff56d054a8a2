"""A figure that keeps coverlab's settings wherever it is saved or shown."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.text import Text

_EMBEDDED: Any = {"pdf.fonttype": 42, "ps.fonttype": 42}
"""As TrueType. Journals refuse matplotlib's default, Type 3."""
_SETTINGS: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "figure.labelsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.0,
    "lines.markersize": 3.5,
    "text.usetex": False,
}
_NOTE_SIZE, _NOTE_LINE, _LABEL_LINE = 6.5, 0.115, 0.15
"""In points, and the heights of lines in inches."""
_NOTE_CHARACTERS = 19
"""In an inch."""


@contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # `Canvas.draw` says so once
        yield


class Canvas(Figure):
    caption = ""
    """What it shows, for the paper."""

    def savefig(self, fname: Any, **options: Any) -> None:
        """`PdfPages` embeds its fonts later, when it is closed, and their type must not change meanwhile."""
        if mpl.rcParams["savefig.dpi"] == "figure":
            options.setdefault("dpi", 300)
        with styled(), mpl.rc_context({} if isinstance(fname, PdfPages) else _EMBEDDED):
            super().savefig(fname, **options)

    def draw(self, renderer: RendererBase) -> None:
        for text in self.findobj(Text):
            if not text.get_text().isascii():
                _give_fonts(text)
        super().draw(renderer)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """For a notebook, which knows of matplotlib's own figures only once pyplot has been used."""
        self.savefig(stream := io.BytesIO(), format="png", dpi=220)
        return stream.getvalue(), {"width": round(110 * self.get_figwidth())}

    def add_notes(self, notes: Sequence[str]) -> None:
        """In small print at the foot. The figure grows by their height."""
        lines = [line for note in notes for line in textwrap.wrap(note, int(_NOTE_CHARACTERS * self.get_figwidth()))]
        if not lines:
            return
        room, label = _NOTE_LINE * len(lines) + 0.06, self.get_supxlabel()
        self.set_figheight(height := self.get_figheight() + room)
        self.text(0.01, 0.04 / height, "\n".join(lines), fontsize=_NOTE_SIZE, color="#444444", parse_math=False)
        if label:  # the layout leaves room for it only at the very foot
            self.supxlabel(label, y=(room + 0.03) / height)
            room += _LABEL_LINE * (1 + label.count("\n")) + 0.03
        self.set_layout_engine("constrained", rect=(0, room / height, 1, 1 - room / height))


def _give_fonts(text: Text) -> None:
    """After its own, installed fonts that have the characters which that lacks, such as Chinese ones."""
    families, own = list(text.get_fontfamily()), font_manager.findfont(text.get_fontproperties())
    lacking = [c for c in text.get_text() if not (c.isspace() or _has(own, c))]
    found = {c: _family_with(c) for c in lacking}
    text.set_fontfamily(list(dict.fromkeys([*families, *filter(None, found.values())])))
    if missing := "".join(c for c, family in found.items() if not family):
        warnings.warn(f"no installed font has '{missing}', so the figure shows boxes; install one", stacklevel=1)


def _has(path: str, character: str) -> bool:
    return font_manager.get_font(path).get_char_index(ord(character)) != 0


@cache
def _families() -> dict[str, str]:
    """With a file of each, those without serifs first. Matplotlib's list lacks fonts that were installed after it."""
    manager = font_manager.fontManager
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, NotImplementedError):  # it is not a font that matplotlib can draw
            manager.addfont(path)
    upright = [font for font in manager.ttflist if font.style == "normal" and "Last Resort" not in font.name]
    upright.sort(key=lambda font: ("Sans" not in font.name, "Mono" in font.name, font.name))
    return {font.name: font.fname for font in upright}


@cache
def _family_with(character: str) -> str | None:
    for name, path in _families().items():
        with suppress(OSError, RuntimeError):  # it has been removed, or is damaged
            if _has(path, character):
                return name
    return None
