"""A table as LaTeX that fits an article's page, with booktabs and no other package.

It is set in the best of the `_SETTINGS`: one that a float has room for, in the fewest parts. If it is too wide, its
columns are shared among several tabulars. If no float has room for it, it says so, and its rows are shared too.
Each tabular has its headings, and a page may break between them.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from coverlab.reporting import tex
from coverlab.reporting.entry import Cell
from coverlab.reporting.labels import one_line
from coverlab.reporting.layout import Layout
from coverlab.reporting.marks import HEAVY, OFF_NOMINAL, PARTIAL


class _Font(NamedTuple):
    command: str
    room: float
    """The width of an article's text at 10, 11 or 12 points, whichever is least, in this font's ems."""
    line: float
    """The height of a line in an article of 12 points, in points."""


class _Setting(NamedTuple):
    font: _Font
    is_stacked: bool
    """Errors are under their values."""


TOO_LONG = r"This table is too long for a float: \input it outside \begin{table}, or show less of it."
_SMALL, _SMALLER = _Font(r"\small", 35.4, 13.6), _Font(r"\footnotesize", 38.4, 12.0)
_SMALLEST = _Font(r"\scriptsize", 42.3, 9.5)
"""Only to bring a table within a float, or to keep it in one part there."""
_SETTINGS = [_Setting(font, is_stacked) for is_stacked in (False, True) for font in (_SMALL, _SMALLER, _SMALLEST)]
_PAGE, _CAPTION, _RULES, _RULE, _SPACE, _BETWEEN = 541.0, 39.0, 14.0, 5.5, 6.0, 14.0
"""Heights in points: of a page's text, a caption of two lines, a tabular's three rules, the rule under a shared
heading, the space before a group of rows, and that between tabulars."""
_GAP, _NARROWEST_NOTES, _LONGEST_WORD, _SHORT_HEADING = 0.9, 24.0, 11.0, 5.0
"""In ems."""
_MARK_SIZE = 0.85
"""Of a superscript, over the text's."""


class _Column(NamedTuple):
    side: str
    width: float
    """With the gap after it."""
    heading: list[str]
    cells: list[list[str]]
    """[row][line]."""
    above: tuple[str, ...] = ()
    """The headings that it shares with its neighbours, from the top."""
    gap: float = _GAP


class _Arrangement(NamedTuple):
    setting: _Setting
    panels: list[list[_Column]]

    @property
    def width(self) -> float:
        """Of the notes."""
        return min(max(_NARROWEST_NOTES, *map(_width, self.panels)), self.setting.font.room)

    @property
    def font_of_notes(self) -> _Font:
        return min(self.setting.font, _SMALLER, key=lambda font: font.line)


def latex(table: Layout) -> str:
    cells = table.cells()
    choices = [_Arrangement(setting, _panels(table, cells, setting)) for setting in _SETTINGS]
    chosen = min(choices, key=lambda choice: _faults(table, choice))
    font, fits = chosen.setting.font, _fits_a_float(table, chosen)
    width = max(map(_width, chosen.panels)) if len(chosen.panels) > 1 else None
    room = math.inf if fits else (_PAGE - _CAPTION - 2 * _RULES) / font.line
    tabulars = ["\n".join(lines) for panel in chosen.panels for lines in _tabulars(table, panel, room, width)]
    caption = tex.escaped(" ".join(tex.wrapped(one_line(table.caption()), _NARROWEST_NOTES)))
    for mark in map(tex.escaped, (OFF_NOMINAL, PARTIAL, HEAVY)):  # no line ends between a mark and its note
        caption = caption.replace(f". {mark} ", f". {mark}~")
    lines = [
        *([] if fits else [f"% {TOO_LONG}"]),
        r"% Needs \usepackage{booktabs}",
        rf"\par\begingroup\centering{font.command}\frenchspacing\setlength{{\tabcolsep}}{{{_GAP / 2}em}}",
        "\n\\par\\bigskip\n".join(tabulars),
        r"\par\nobreak\smallskip",
        rf"\parbox{{{chosen.width:.1f}em}}{{{chosen.font_of_notes.command}\raggedright {caption}}}",
        r"\par\endgroup",
    ]
    return "\n".join(lines) + "\n"


def _faults(table: Layout, choice: _Arrangement) -> tuple[int, ...]:
    """The gravest first."""
    (font, is_stacked), panels = choice
    heading = max((len(column.heading) for panel in panels for column in panel), default=0)
    fits = _fits_a_float(table, choice)
    return not fits, fits and len(panels) > 1, font == _SMALLEST, len(panels), is_stacked, max(2, heading)


def _fits_a_float(table: Layout, choice: _Arrangement) -> bool:
    """With its notes and a caption, on one page."""
    notes = len(tex.wrapped(one_line(table.caption()), choice.width))
    height = _CAPTION + notes * choice.font_of_notes.line + _BETWEEN * (len(choice.panels) - 1) + _SPACE
    for panel in choice.panels:
        (lines,) = _tabulars(table, panel, math.inf, None)
        height += _RULES + choice.setting.font.line * sum(line.endswith(r"\\") for line in lines)
        height += _SPACE * lines.count(r"\addlinespace") + _RULE * sum(line.startswith(r"\cmid") for line in lines)
    return height <= _PAGE


def _width(columns: Sequence[_Column]) -> float:
    return sum(column.width for column in columns) - _GAP / 2


def _panels(table: Layout, cells: Sequence[Sequence[Cell]], setting: _Setting) -> list[list[_Column]]:
    """The columns of each, with the labels first. They are as few as will fit. Room to spare goes to the headings."""
    room, tiers = setting.font.room, table.tiers()
    roomy, closer, narrowest = (
        [_of_numbers(own, parts, setting, most_lines) for own, parts in zip(cells, tiers, strict=True)]
        for most_lines in (2, 3, None)
    )
    labels = _of_labels(table, max(room - _width(_under_headings(narrowest)) - _GAP, 0.4 * room))
    if _width(labels + _under_headings(narrowest)) > room:  # broken labels would not save a panel
        labels = _of_labels(table, 0.5 * room)
    group = sum(parts[:-1] == tiers[0][:-1] for parts in tiers) if tiers and len(tiers[0]) > 1 else 1
    for count in range(1, len(tiers) + 1):
        even = math.ceil(len(tiers) / count)
        for size, numbers in itertools.product([group * math.ceil(even / group), even], [roomy, closer, narrowest]):
            panels = [labels + _under_headings(numbers[k : k + size]) for k in range(0, len(numbers), size)]
            if (size == 1 and numbers is narrowest) or all(_width(panel) <= room for panel in panels):
                return panels
    return [labels]


def _under_headings(columns: Sequence[_Column]) -> list[_Column]:
    """Where a shared heading has a word that is wider than its columns together, TeX widens the last of them."""
    widened = list(columns)
    for depth in range(max((len(column.above) for column in columns), default=0), 0, -1):
        end = 0
        for above, neighbours in itertools.groupby(column.above[:depth] for column in columns):
            start, end = end, end + len(list(neighbours))
            lack = _longest_word(above[-1:]) + _GAP / 2 - _width(widened[start:end])
            widened[end - 1] = widened[end - 1]._replace(width=widened[end - 1].width + max(0, lack + 1e-9))
    return widened


def _lines(text: str, room: float) -> tuple[list[str], float]:
    """And the width of the widest."""
    lines = tex.wrapped(one_line(text), room)
    return [tex.escaped(line) for line in lines], max(map(tex.width, lines))


def _longest_word(texts: Sequence[str]) -> float:
    return min(_LONGEST_WORD, max((tex.width(word) for text in texts for word in text.split()), default=0))


def _of_labels(table: Layout, room: float) -> list[_Column]:
    """The longest are broken into lines until they fit. Too many to stand side by side become one."""
    by_column = list(zip(table.stub(), *table.labels(repeat=True), strict=True))
    least = [_longest_word(texts) for texts in by_column]
    if sum(least) + _GAP * len(least) > max(room, 0.6 * _SMALLER.room):
        settings = [", ".join(map(table.names.setting, table.row_names, row)) for row in table.rows]
        by_column, least = [("", *settings)], [room]
    natural = [max(tex.width(text) for text in texts[1:] or [""]) for texts in by_column]
    for most in range(math.ceil(room), -1, -1):
        widths = [max(word, min(whole, most)) for word, whole in zip(least, natural, strict=True)]
        if sum(widths) + _GAP * (len(widths) - 1) <= room:
            break
    columns = []
    for texts, width in zip(by_column, widths, strict=True):
        broken = {text: _lines(text, width) for text in texts}
        heading, *cells = (broken[text][0] for text in texts)
        columns.append(_Column("l", max(used for _, used in broken.values()) + _GAP, heading, cells))
    return columns


def _of_numbers(cells: Sequence[Cell], parts: tuple[str, ...], setting: _Setting, most_lines: int | None) -> _Column:
    """Marks hang in the gap after the column, so that the digits line up. `most_lines` are those of its heading."""
    widest_error = max((cell.error for cell in cells), key=tex.number_width, default="")
    of_values = max((tex.number_width(cell.value + cell.padding) for cell in cells), default=0)
    of_marks = _MARK_SIZE * max((tex.width(cell.marks) for cell in cells), default=0)
    if setting.is_stacked:
        width = max([of_values, *(tex.number_width(cell.error[:-1] + cell.padding) for cell in cells)])
        lines = [[_value(cell, _marks(cell)), *_error_beneath(cell)] for cell in cells]
    else:
        width = of_values + (tex.number_width(f" {widest_error}") if widest_error else 0)
        lines = [
            [_value(cell, "" if cell.error else _marks(cell)) + _error_beside(cell, widest_error)] for cell in cells
        ]
    heading, of_heading = _lines(parts[-1], max(width, _room_for(parts[-1], most_lines)))
    gap = max(_GAP, of_marks + 0.45)
    return _Column("r", max(width, of_heading) + gap, heading, lines, parts[:-1], gap)


def _room_for(heading: str, most_lines: int | None) -> float:
    """The least in which it has no more lines, and a short one is not broken. For None, that of its longest word."""
    room = _longest_word([heading])
    if most_lines is None:
        return room
    room = max(room, _SHORT_HEADING)
    while len(tex.wrapped(heading, room)) > most_lines and room < _NARROWEST_NOTES:
        room += 0.25
    return room


def _unseen(text: str) -> str:
    return rf"\phantom{{{text}}}" if text else ""


def _value(cell: Cell, marks: str) -> str:
    return tex.number(cell.value) + marks + _unseen(cell.padding)


def _marks(cell: Cell) -> str:
    return rf"\rlap{{\textsuperscript{{{tex.escaped(cell.marks)}}}}}" if cell.marks else ""


def _error_beside(cell: Cell, widest: str) -> str:
    """With the marks after it."""
    if not (widest and cell.value):
        return ""
    own = f"({tex.number(cell.error[1:-1])}){_marks(cell)}" if cell.error else ""
    return f" {own}" if len(cell.error) == len(widest) else rf" \makebox[{tex.number_width(widest):.2f}em][l]{{{own}}}"


def _error_beneath(cell: Cell) -> list[str]:
    return [rf"({tex.number(cell.error[1:-1])}\rlap{{)}}{_unseen(cell.padding)}"] if cell.error else []


def _side_by_side(cells: Sequence[Sequence[str]]) -> list[str]:
    """The lines of one row."""
    return [" & ".join(line) + r" \\" for line in itertools.zip_longest(*cells, fillvalue="")]


def _headings(columns: Sequence[_Column]) -> list[str]:
    """Those that columns share stand above a rule."""
    lines = []
    for depth in range(1, max((len(column.above) for column in columns), default=0) + 1):
        cells, rules, start = [], "", 1
        for above, neighbours in itertools.groupby(column.above[:depth] for column in columns):
            span = len(list(neighbours))
            texts = _lines(above[-1], _width(columns[start - 1 :][:span]) - _GAP / 2)[0] if above else []
            cells.append((span, texts))
            rules += rf"\cmidrule(lr){{{start}-{start + span - 1}}}" if above else ""
            start += span
        height = max(len(texts) for _, texts in cells)
        spanning = [
            [rf"\multicolumn{{{span}}}{{c}}{{{text}}}" for text in [""] * (height - len(texts)) + texts]
            for span, texts in cells
        ]
        lines += [*_side_by_side(spanning), rules]
    height = max((len(column.heading) for column in columns), default=0)
    return lines + _side_by_side([[""] * (height - len(column.heading)) + column.heading for column in columns])


def _tabulars(table: Layout, columns: Sequence[_Column], room: float, width: float | None) -> Iterator[list[str]]:
    """The lines of each. A label is left out where it is as in the row above, but for the first row.

    `room` is a page's, in lines. With a `width`, the columns are spread over it.
    """
    kind, start = (
        ("tabular*", rf"{{{width + 0.05:.1f}em}}{{@{{\extracolsep{{\fill}}}}") if width else ("tabular", "{@{}")
    )
    headings, labels = _headings(columns), sum(column.side == "l" for column in columns)
    depth = len(table.row_names) if labels == len(table.row_names) else 0
    heights = [max(len(column.cells[k]) for column in columns) for k in range(len(table.rows))]
    outer = 1 if depth > 1 else 0
    groups = [list(run) for _, run in itertools.groupby(range(len(heights)), lambda k: table.rows[k][:outer])]
    is_spaced = 1 < len(groups) < len(heights)
    for page in _pages(groups, heights, room - len(headings)):
        lines = [rf"\begin{{{kind}}}{start}{_specs(columns)}}}", r"\toprule", *headings, r"\midrule"]
        for k in page:
            same = 0 if k == page[0] else _in_common(table.rows[k - 1][:depth], table.rows[k][:depth])
            lines += [r"\addlinespace"] if is_spaced and k != page[0] and not same else []
            lines += _side_by_side([[""] if j < same else column.cells[k] for j, column in enumerate(columns)])
        yield [*lines, r"\bottomrule", rf"\end{{{kind}}}"]


def _specs(columns: Sequence[_Column]) -> str:
    """The last has half a gap less, as in `_width`."""
    specs = ""
    for k, column in enumerate(columns, 1):
        gap = column.gap - (_GAP / 2 if k == len(columns) else 0)
        specs += column.side + ("" if column.gap == _GAP else rf"@{{\hspace{{{gap:.2f}em}}}}")
    return specs or "l"


def _in_common(first: Sequence[object], second: Sequence[object]) -> int:
    """How many of their first labels are the same."""
    return next((k for k, (one, other) in enumerate(zip(first, second, strict=True)) if one != other), len(first))


def _pages(groups: Sequence[Sequence[int]], heights: Sequence[int], room: float) -> list[list[int]]:
    """The rows of each. A group of rows is kept together if it fits on a page. The space before one is half a line."""
    pages: list[list[int]] = [[]]
    used = 0.0
    for group in groups:
        whole = sum(heights[k] for k in group)
        for part in [group] if whole + 0.5 <= room else [[k] for k in group]:
            height = sum(heights[k] for k in part) + (0.5 if part[0] == group[0] else 0)
            if pages[-1] and used + height > room:
                pages.append([])
                used = 0
            pages[-1] += part
            used += height
    return pages
