"""A table as text, Markdown, LaTeX, CSV or HTML. In each, users' labels stay text."""

import csv
import html
import io
import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from coverlab.errors import unknown
from coverlab.reporting.entry import Cell, Entry, rounded
from coverlab.reporting.labels import one_line
from coverlab.reporting.latex import latex
from coverlab.reporting.layout import Asked, Layout, Purpose, layout
from coverlab.reporting.marks import OFF_NOMINAL
from coverlab.reporting.narrowing import Narrowed


def _in_fixed_width(cells: Sequence[Cell], escape: Callable[[str], str]) -> list[str]:
    """They are to be set to the right."""
    ends = [
        f"{' ' * len(cell.padding)} {cell.error}{escape(cell.marks)}" if cell.error else escape(cell.marks)
        for cell in cells
    ]
    room = max([0, *(len(end) - len(cell.padding) for cell, end in zip(cells, ends, strict=True))])
    return [cell.value + end.ljust(len(cell.padding) + room) for cell, end in zip(cells, ends, strict=True)]


def _aligned(table: Layout, escape: Callable[[str], str]) -> list[tuple[str, ...]]:
    """The headings and then each row, with labels to the left and numbers to the right."""
    columns = []
    for column in zip(table.stub(), *table.labels(repeat=False), strict=True):
        texts = [escape(one_line(text)) for text in column]
        width = max(map(cell_len, texts))
        columns.append([text + " " * (width - cell_len(text)) for text in texts])
    for heading, cells in zip(table.headings(), table.cells(), strict=True):
        texts = [escape(one_line(heading)), *_in_fixed_width(cells, escape)]
        width = max(map(cell_len, texts))
        columns.append([" " * (width - cell_len(text)) + text for text in texts])
    return list(zip(*columns, strict=True)) or [()]


def text(table: Layout) -> str:
    head, *rows = ("  ".join(row).rstrip() for row in _aligned(table, str))
    lines = [one_line(table.title), "", head, "-" * cell_len(head), *rows, "", *map(one_line, table.notes)]
    return "\n".join(lines) + "\n"


def _markdown(label: str) -> str:
    return re.sub(r"([\\`*\[\]|$~#]|(?<!\w)_|_(?!\w))", r"\\\1", html.escape(label, quote=False))


def markdown(table: Layout) -> str:
    head, *rows = _aligned(table, _markdown)
    labels, numbers = head[: len(table.row_names)], head[len(table.row_names) :]
    rule = ["-" * max(3, len(cell)) for cell in labels] + ["-" * max(2, len(cell) - 1) + ":" for cell in numbers]
    lines = [f"| {' | '.join(row)} |" for row in (head, rule, *rows)]
    return "\n".join([*lines, "", _markdown(one_line(table.caption()))]) + "\n"


def as_text(label: object) -> object:
    """For CSV: a spreadsheet would run a label that starts like a formula."""
    if not isinstance(label, str) or not label.lstrip().startswith(("=", "+", "-", "@")):
        return label
    is_a_number = re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?|-inf", label)
    return label if is_a_number else f"'{label}"


def _csv_field(entry: Entry | None, field: str) -> object:
    if entry is None or math.isnan(number := getattr(entry, field)):
        return ""
    is_rounded = entry.places is not None and field in ("value", "mcse") and math.isfinite(number)
    return rounded(number, entry.places or 0) if is_rounded else number


def comma_separated(table: Layout) -> str:
    """Every digit, with each error in a column of its own. So is each kind of dagger that the table has."""
    fields = {"": "value", "_mcse": "mcse"} if table.with_errors else {"": "value"}
    if any(entry.share < 1 for entry in table.entries.values()):
        fields |= {"_used": "used", "_share_used": "share"}
    if any(entry.heavy_tailed for entry in table.entries.values()):
        fields["_heavy_tailed"] = "heavy_tailed"
    writer = csv.writer(stream := io.StringIO(), lineterminator="\n")
    head = [*table.stub(), *(name + ending for name in table.headings() for ending in fields)]
    truth = {"truth_is": table.truth.rstrip(".")} if table.truth else {}
    writer.writerow(map(as_text, [*head, *truth]))
    for labels, row in zip(table.labels(repeat=True), table.body(), strict=True):
        numbers = [_csv_field(entry, field) for entry in row for field in fields.values()]
        writer.writerow([*map(as_text, labels), *numbers, *truth.values()])
    return stream.getvalue()


def _unseen(text: str) -> str:
    return f'<span style="visibility:hidden">{html.escape(text)}</span>' if text else ""


def _html_column(cells: Sequence[Cell]) -> list[str]:
    """What follows the values has the same room in every row."""
    room = max((0.85 * len(cell.error) + 0.8 * len(cell.marks) for cell in cells), default=0)
    style = f"display:inline-block;text-align:left;width:{room:.1f}ch;margin-left:.3ch"
    shown = []
    for cell in cells:
        value = f"<strong>{cell.value}</strong>" if OFF_NOMINAL in cell.marks else cell.value
        end = f'<span style="opacity:.6">{cell.error}</span>' if cell.error else ""
        end += f'<span style="font-size:.8em">{html.escape(cell.marks)}</span>' if cell.marks else ""
        end, padding = f'<span style="{style}">{end}</span>' if room else "", _unseen(cell.padding)
        shown.append(value + (padding + end if cell.error else end + padding))
    return shown


def _html_cell(tag: str, content: str, side: str, span: int = 1) -> str:
    spanning = f' colspan="{span}"' if span > 1 else ""
    return f'<{tag}{spanning} style="text-align:{side};white-space:nowrap">{content}</{tag}>'


def _html_headings(table: Layout) -> str:
    """A row for each dimension of the columns."""
    rows, tiers = [], table.tiers()
    for depth in range(1, deepest := max(map(len, tiers), default=1)):
        runs = [(parts[-1], len(list(run))) for parts, run in itertools.groupby(one[:depth] for one in tiers)]
        spanning = [_html_cell("th", html.escape(text), "center", span) for text, span in runs]
        rows.append(["<th></th>"] * len(table.row_names) + spanning)
    stub = [_html_cell("th", html.escape(name), "left") for name in table.stub()]
    rows.append(stub + [_html_cell("th", html.escape(parts[deepest - 1]), "center") for parts in tiers])
    return "".join(f"<tr>{''.join(row)}</tr>" for row in rows)


def html_table(table: Layout) -> str:
    body = []
    for labels, *cells in zip(table.labels(repeat=False), *map(_html_column, table.cells()), strict=True):
        row = [_html_cell("td", html.escape(one_line(label)), "left") for label in labels]
        body.append(f"<tr>{''.join(row + [_html_cell('td', cell, 'right') for cell in cells])}</tr>\n")
    return (
        f'<table style="font-variant-numeric:tabular-nums">\n<thead>{_html_headings(table)}</thead>\n'
        f"<tbody>\n{''.join(body)}</tbody>\n</table>\n"
    )


def hypertext(table: Layout) -> str:
    return f"{html_table(table)}<p><small>{html.escape(table.caption())}</small></p>\n"


class Format(NamedTuple):
    write: Callable[[Layout], str]
    purpose: Purpose = Purpose()


FORMATS = {
    "text": Format(text, Purpose(is_printed=False)),
    "markdown": Format(markdown, Purpose(is_narrow=True)),
    "latex": Format(latex, Purpose(is_narrow=True)),
    "csv": Format(comma_separated, Purpose(is_read=False, is_printed=False)),
    "html": Format(hypertext),
}


def render(view: Narrowed, asked: Asked, kind: str) -> str:
    if kind.lower() not in FORMATS:
        raise unknown("format", kind, FORMATS)
    write, purpose = FORMATS[kind.lower()]
    return write(layout(view, asked, purpose))
