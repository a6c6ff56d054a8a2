"""A table as LaTeX that fits an article's page, with booktabs and no other package.

It is set in the first of the `_SETTINGS` that is narrow enough. If none is, its columns are shared among several
tabulars, and so are the rows of a long one. Each has its headings, and a page may break between them.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from coverlab.reporting import tex
from coverlab.reporting.entry import Cell
from coverlab.reporting.labels import one_line
from coverlab.reporting.layout import Layout


class _Font(NamedTuple):
    command: str
    room: float
    """The width of an article's text at 10, 11 or 12 points, whichever is least, in this font's ems."""
    lines: int
    """That a page has room for, beside a caption."""


class _Setting(NamedTuple):
    font: _Font
    is_stacked: bool
    """Errors are under their values."""


_SMALL, _SMALLER = _Font(r"\small", 35.4, 35), _Font(r"\footnotesize", 38.4, 39)
_SETTINGS = [_Setting(font, is_stacked) for is_stacked in (False, True) for font in (_SMALL, _SMALLER)]
_GAP, _NARROWEST_NOTES, _LONGEST_WORD = 0.9, 24.0, 11.0
"""In ems."""
_MARK_SIZE = 0.85
"""Of a superscript, over the text's."""


class _Column(NamedTuple):
    spec: str
    width: float
    """With the gap after it."""
    heading: list[str]
    cells: list[list[str]]
    """[row][line]."""
    above: tuple[str, ...] = ()
    """The headings that it shares with its neighbours, from the top."""


def latex(table: Layout) -> str:
    cells = table.cells()
    choices = [(setting, _panels(table, cells, setting)) for setting in _SETTINGS]
    setting, panels = min(choices, key=lambda choice: len(choice[1]))
    tabulars = ["\n".join(lines) for panel in panels for lines in _tabulars(table, panel, setting)]
    width = min(max(_NARROWEST_NOTES, *(_width(panel) for panel in panels)), setting.font.room)
    caption = tex.escaped(" ".join(tex.wrapped(one_line(table.caption()), _NARROWEST_NOTES)))
    lines = [
        r"% Needs \usepackage{booktabs}",
        rf"\par\begingroup\centering{setting.font.command}\frenchspacing\setlength{{\tabcolsep}}{{{_GAP / 2}em}}",
        "\n\\par\\bigskip\n".join(tabulars),
        r"\par\nobreak\smallskip",
        rf"\parbox{{{width:.1f}em}}{{\footnotesize\raggedright {caption}}}",
        r"\par\endgroup",
    ]
    return "\n".join(lines) + "\n"


def _width(columns: Sequence[_Column]) -> float:
    return sum(column.width for column in columns) - _GAP / 2


def _panels(table: Layout, cells: Sequence[Sequence[Cell]], setting: _Setting) -> list[list[_Column]]:
    """The columns of each, with the labels first. They are as few as will fit, and about equally wide."""
    room = setting.font.room
    numbers = [_of_numbers(own, parts, setting) for own, parts in zip(cells, table.tiers(), strict=True)]
    labels = _of_labels(table, max(room - _width(numbers) - _GAP, 0.4 * room))
    if _width(labels + numbers) > room:  # broken labels would not save a panel
        labels = _of_labels(table, 0.5 * room)
    for count in range(1, len(numbers) + 1):
        size = math.ceil(len(numbers) / count)
        panels = [labels + numbers[k : k + size] for k in range(0, len(numbers), size)]
        if size == 1 or all(_width(panel) <= room for panel in panels):
            return panels
    return [labels]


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


def _of_numbers(cells: Sequence[Cell], parts: tuple[str, ...], setting: _Setting) -> _Column:
    """Marks hang in the gap after the column, so that the digits line up."""
    widest_error = max((cell.error for cell in cells), key=tex.number_width, default="")
    of_values = max((tex.number_width(cell.value + cell.padding) for cell in cells), default=0)
    of_marks = _MARK_SIZE * max((tex.width(cell.marks) for cell in cells), default=0)
    if setting.is_stacked:
        width = max([of_values, *(tex.number_width(cell.error[:-1] + cell.padding) for cell in cells)])
        lines = [[_value(cell) + _marks(cell), *_error_beneath(cell)] for cell in cells]
    else:
        width = of_values + (tex.number_width(f" {widest_error}") if widest_error else 0)
        lines = [[_value(cell) + _error_beside(cell, widest_error) + _marks(cell)] for cell in cells]
    heading, of_heading = _lines(parts[-1], max(width, _longest_word(parts)))
    gap = max(_GAP, of_marks + 0.7)
    spec = "r" if gap == _GAP else rf"r@{{\hspace{{{gap:.2f}em}}}}"
    return _Column(spec, max(width, of_heading, _longest_word(parts)) + gap, heading, lines, parts[:-1])


def _unseen(text: str) -> str:
    return rf"\phantom{{{text}}}" if text else ""


def _value(cell: Cell) -> str:
    return tex.number(cell.value) + _unseen(cell.padding)


def _marks(cell: Cell) -> str:
    return rf"\rlap{{\textsuperscript{{{tex.escaped(cell.marks)}}}}}" if cell.marks else ""


def _error_beside(cell: Cell, widest: str) -> str:
    if not (widest and cell.value):
        return ""
    if len(cell.error) == len(widest):
        return f" ({tex.number(cell.error[1:-1])})"
    own = f"({tex.number(cell.error[1:-1])})" if cell.error else ""
    return rf" \makebox[{tex.number_width(widest):.2f}em][l]{{{own}}}"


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


def _tabulars(table: Layout, columns: Sequence[_Column], setting: _Setting) -> Iterator[list[str]]:
    """The lines of each. A label is left out where it is as in the row above, but for the first row."""
    headings, labels = _headings(columns), sum(column.spec == "l" for column in columns)
    depth = len(table.row_names) if labels == len(table.row_names) else 0
    heights = [max(len(column.cells[k]) for column in columns) for k in range(len(table.rows))]
    outer = 1 if depth > 1 else 0
    groups = [list(run) for _, run in itertools.groupby(range(len(heights)), lambda k: table.rows[k][:outer])]
    is_spaced = 1 < len(groups) < len(heights)
    for page in _pages(groups, heights, setting.font.lines - len(headings)):
        lines = [rf"\begin{{tabular}}{{@{{}}{_specs(columns)}}}", r"\toprule", *headings, r"\midrule"]
        for k in page:
            same = 0 if k == page[0] else _in_common(table.rows[k - 1][:depth], table.rows[k][:depth])
            lines += [r"\addlinespace"] if is_spaced and k != page[0] and not same else []
            lines += _side_by_side([[""] if j < same else column.cells[k] for j, column in enumerate(columns)])
        yield [*lines, r"\bottomrule", r"\end{tabular}"]


def _specs(columns: Sequence[_Column]) -> str:
    return "".join(column.spec for column in columns) or "l"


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
