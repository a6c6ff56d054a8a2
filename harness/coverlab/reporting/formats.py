"""A table as text, Markdown, LaTeX, CSV or HTML. In each, users' labels stay text."""

import csv
import html
import io
import math
import re
from collections.abc import Callable

from coverlab.errors import unknown
from coverlab.reporting import tex
from coverlab.reporting.entry import Entry
from coverlab.reporting.layout import Layout, Names, layout
from coverlab.reporting.marks import OFF_NOMINAL
from coverlab.store.results import StoredResults


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def _caption(table: Layout) -> str:
    return " ".join([f"{table.title}.", *table.notes])


def _cells(table: Layout, escape: Callable[[str], str], write: Callable[[Entry], str]) -> list[list[str]]:
    """The headings, and then each row."""
    cells = [[escape(_one_line(name)) for name in (*table.row_names, *table.headings())]]
    for labels, entries in zip(table.labels(repeat=False), table.body(), strict=True):
        cells.append([escape(_one_line(label)) for label in labels] + [write(e) if e else "" for e in entries])
    return cells


def _aligned(cells: list[list[str]], labels: int) -> list[list[str]]:
    """The first so many columns go to the left, and the numbers to the right."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        [cell.ljust(widths[k]) if k < labels else cell.rjust(widths[k]) for k, cell in enumerate(row)] for row in cells
    ]


def text(table: Layout) -> str:
    room = max((len(entry.marks(table.with_shares)) for entry in table.entries.values()), default=0)
    cells = _cells(table, str, lambda entry: entry.unmarked() + entry.marks(table.with_shares).ljust(room))
    head, *rows = ("  ".join(row).rstrip() for row in _aligned(cells, len(table.row_names)))
    lines = [_one_line(table.title), "", head, "-" * len(head), *rows, "", *map(_one_line, table.notes)]
    return "\n".join(lines) + "\n"


def _markdown(label: str) -> str:
    return re.sub(r"([\\`*\[\]|$~#]|(?<!\w)_|_(?!\w))", r"\\\1", html.escape(label, quote=False))


def markdown(table: Layout) -> str:
    cells = _cells(table, _markdown, lambda e: _markdown(e.unmarked() + e.marks(table.with_shares)))
    head, *rows = _aligned(cells, len(table.row_names))
    labels, numbers = head[: len(table.row_names)], head[len(table.row_names) :]
    rule = ["-" * max(3, len(cell)) for cell in labels] + ["-" * max(2, len(cell) - 1) + ":" for cell in numbers]
    lines = [f"| {' | '.join(row)} |" for row in (head, rule, *rows)]
    return "\n".join([*lines, "", _markdown(_one_line(_caption(table)))]) + "\n"


def _tex_entry(entry: Entry, with_share: bool) -> str:
    value, error = map(tex.number, entry.numbers())
    shown, marks = f"{value} ({error})" if error else value, entry.marks(with_share)
    if marks == OFF_NOMINAL:  # it hangs in the margin, so that the digits line up
        return shown + r"\rlap{$^{*}$}"
    return rf"{shown}\textsuperscript{{{tex.escaped(marks)}}}" if marks else shown


def latex(table: Layout) -> str:
    cells = _cells(table, tex.escaped, lambda entry: _tex_entry(entry, table.with_shares))
    head, *rows = (f"{' & '.join(row)} \\\\" for row in _aligned(cells, len(table.row_names)))
    columns = "l" * len(table.row_names) + "r" * max(1, len(table.columns))
    lines = [
        r"% Needs \usepackage{booktabs}",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        head,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        "",
        rf"\smallskip\noindent{{\footnotesize {tex.escaped(_one_line(_caption(table)))}\par}}",
    ]
    return "\n".join(lines) + "\n"


def as_text(label: object) -> object:
    """For CSV: a spreadsheet would run a label that starts like a formula."""
    if not isinstance(label, str) or not label.lstrip().startswith(("=", "+", "-", "@")):
        return label
    is_a_number = re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?|-inf", label)
    return label if is_a_number else f"'{label}"


def comma_separated(table: Layout) -> str:
    """Every digit, with each error in a column of its own. So is each kind of dagger that the table has."""
    fields = {"": "value", "_mcse": "mcse"}
    if any(entry.share < 1 for entry in table.entries.values()):
        fields |= {"_used": "used", "_share_used": "share"}
    if any(entry.heavy_tailed for entry in table.entries.values()):
        fields["_heavy_tailed"] = "heavy_tailed"
    writer = csv.writer(stream := io.StringIO(), lineterminator="\n")
    head = [*table.row_names, *(name + ending for name in table.headings() for ending in fields)]
    truth = {"truth_is": table.truth.rstrip(".")} if table.truth else {}
    writer.writerow(map(as_text, [*head, *truth]))
    for labels, row in zip(table.labels(repeat=True), table.body(), strict=True):
        numbers = [getattr(entry, field) if entry else math.nan for entry in row for field in fields.values()]
        writer.writerow([*map(as_text, labels), *("" if math.isnan(x) else x for x in numbers), *truth.values()])
    return stream.getvalue()


def _html_entry(entry: Entry, with_share: bool) -> str:
    value, error = entry.numbers()
    shown = f"<strong>{value}{OFF_NOMINAL}</strong>" if entry.off_nominal else value
    if error:
        shown += f' <span style="opacity:.6">({error})</span>'
    return shown + html.escape(entry.marks(with_share).removeprefix(OFF_NOMINAL))


def _html_row(row: list[str], tag: str, labels: int) -> str:
    sides = ["left" if k < labels else "right" for k in range(len(row))]
    cells = [f'<{tag} style="text-align:{side}">{cell}</{tag}>' for side, cell in zip(sides, row, strict=True)]
    return f"<tr>{''.join(cells)}</tr>"


def hypertext(table: Layout) -> str:
    head, *rows = _cells(table, html.escape, lambda entry: _html_entry(entry, table.with_shares))
    labels = len(table.row_names)
    body = "\n".join(_html_row(row, "td", labels) for row in rows)
    return (
        f"<table>\n<thead>{_html_row(head, 'th', labels)}</thead>\n<tbody>\n{body}\n</tbody>\n"
        f"</table>\n<p><small>{html.escape(_caption(table))}</small></p>\n"
    )


FORMATS = {"text": text, "markdown": markdown, "latex": latex, "csv": comma_separated, "html": hypertext}


def render(results: StoredResults, measures: Names, rows: Names, columns: Names, kind: str) -> str:
    if kind.lower() not in FORMATS:
        raise unknown("format", kind, FORMATS)
    return FORMATS[kind.lower()](layout(results, measures, rows, columns, glance=kind.lower() in ("text", "html")))
