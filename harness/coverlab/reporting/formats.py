"""A table as text, Markdown, LaTeX, CSV or HTML. In each, users' labels stay text."""

import csv
import html
import io
import re
import unicodedata
from collections.abc import Callable
from typing import Any

from coverlab.errors import unknown
from coverlab.reporting.layout import Entry, Layout, Names, layout
from coverlab.reporting.marks import HEAVY, PARTIAL
from coverlab.store.results import StoredResults


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def _cells(
    table: Layout, text: Callable[[str], str], entry: Callable[[Entry], str], repeat: bool = False
) -> list[list[str]]:
    head = [text(_one_line(name)) for name in (*table.row_names, *table.headings())]
    rows = zip(table.labels(repeat), table.body(), strict=True)
    return [
        head,
        *(
            [*(text(_one_line(label)) for label in labels), *(entry(e) if e else "" for e in row)]
            for labels, row in rows
        ),
    ]


def _aligned(cells: list[list[str]], labels: int) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        [c.ljust(w) if k < labels else c.rjust(w) for k, (c, w) in enumerate(zip(row, widths, strict=True))]
        for row in cells
    ]


def text(table: Layout) -> str:
    room = max((len(entry.marks(table.with_shares)) for entry in table.entries.values()), default=0)
    entries = _cells(table, str, lambda e: e.unmarked() + e.marks(table.with_shares).ljust(room))
    cells = _aligned(entries, len(table.row_names))
    head, *rows = ("  ".join(row).rstrip() for row in cells)
    return (
        "\n".join([_one_line(table.title), "", head, "-" * len(head), *rows, "", *map(_one_line, table.notes)]) + "\n"
    )


def _markdown(label: str) -> str:
    return re.sub(r"([\\`*\[\]|$~#]|(?<!\w)_|_(?!\w))", r"\\\1", html.escape(label, quote=False))


def markdown(table: Layout) -> str:
    cells = _cells(table, _markdown, lambda e: _markdown(e.unmarked() + e.marks(table.with_shares)))
    head, *rows = _aligned(cells, len(table.row_names))
    rule = [
        "-" * max(3, len(c)) if k < len(table.row_names) else "-" * max(2, len(c) - 1) + ":" for k, c in enumerate(head)
    ]
    lines = [f"| {' | '.join(row)} |" for row in (head, rule, *rows)]
    return "\n".join([*lines, "", _markdown(_one_line(" ".join([f"{table.title}.", *table.notes])))]) + "\n"


_TEX = (
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}"}
)
_TEX |= {
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "`": r"\`{}",
}
_TEX |= {
    "\N{LESS-THAN OR EQUAL TO}": r"$\le$",
    "\N{GREATER-THAN OR EQUAL TO}": r"$\ge$",
    "\N{MINUS SIGN}": "$-$",
    "\N{EN DASH}": "--",
    PARTIAL: r"\ensuremath{\dagger}",
    HEAVY: r"\ensuremath{\ddagger}",
}
_CAPITALS = ("GAMMA", "DELTA", "THETA", "LAMDA", "XI", "PI", "SIGMA", "UPSILON", "PHI", "PSI", "OMEGA")


def _tex_character(c: str) -> str:
    """pdfLaTeX knows Latin letters. Greek ones become mathematics, and the rest their code points."""
    if c in _TEX or ord(c) < 0x100 or (ord(c) < 0x180 and c not in "ĦħĸĿŀŉŦŧſĐđŊŋĄąĘęĮįŲų"):
        return _TEX.get(c, c if c not in "«»ÐðÞþ" else f"U+{ord(c):04X}")
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(c, ""))
    if greek and (greek[2] in _CAPITALS or (greek[1] == "SMALL" and greek[2] != "OMICRON")):
        name = greek[2].replace("LAMDA", "LAMBDA")
        return f"$\\{name.lower() if greek[1] == 'SMALL' else name.title()}$"
    return f"U+{ord(c):04X}"


def _tex(label: str) -> str:
    return "".join(map(_tex_character, label))


def _tex_entry(entry: Entry, with_share: bool) -> str:
    numbers = [
        re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", part).replace("inf", r"\infty") for part in entry.numbers()
    ]
    value, error = (
        part if part in ("", "n/a") else f"${part}$" if re.search(r"[-\\]", part) else part for part in numbers
    )
    shown, marks = f"{value} ({error})" if error else value, entry.marks(with_share)
    if marks == "*":  # it hangs in the margin, so that the digits line up
        return shown + r"\rlap{$^{*}$}"
    return rf"{shown}\textsuperscript{{{_tex(marks)}}}" if marks else shown


def latex(table: Layout) -> str:
    cells = _cells(table, _tex, lambda e: _tex_entry(e, table.with_shares))
    head, *rows = (f"{' & '.join(row)} \\\\" for row in _aligned(cells, len(table.row_names)))
    columns = "l" * len(table.row_names) + "r" * max(1, len(table.columns))
    notes = " ".join(_tex(_one_line(note)) for note in [f"{table.title}.", *table.notes])
    lines = [
        r"% Needs \usepackage{booktabs}",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        head,
        r"\midrule",
        *rows,
    ]
    return (
        "\n".join([*lines, r"\bottomrule", r"\end{tabular}", "", rf"\smallskip\noindent{{\footnotesize {notes}\par}}"])
        + "\n"
    )


def as_text(label: Any) -> Any:
    """For CSV: a spreadsheet would run a label that starts like a formula."""
    if (
        isinstance(label, str)
        and label.lstrip()[:1] in tuple("=+-@")
        and not re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?|-inf", label)
    ):
        return f"'{label}"
    return label


def comma_separated(table: Layout) -> str:
    """Every digit, with each error in a column of its own. So is each kind of dagger that the table has."""
    fields = {"": "value", "_mcse": "mcse"}
    if any(entry.share < 1 for entry in table.entries.values()):
        fields |= {"_used": "used", "_share_used": "share"}
    if any(entry.heavy_tailed for entry in table.entries.values()):
        fields["_heavy_tailed"] = "heavy_tailed"
    writer = csv.writer(stream := io.StringIO(), lineterminator="\n")
    truths = [note.removeprefix("Truth: ").rstrip(".") for note in table.notes if note.startswith("Truth: ")]
    head = [
        *table.row_names,
        *(name + end for name in table.headings() for end in fields),
        *["truth_is"] * len(truths),
    ]
    writer.writerow(map(as_text, head))
    for labels, row in zip(table.labels(repeat=True), table.body(), strict=True):
        numbers = [getattr(entry, field) if entry else "" for entry in row for field in fields.values()]
        writer.writerow([*map(as_text, labels), *(x if x == x else "" for x in numbers), *truths])
    return stream.getvalue()


def hypertext(table: Layout) -> str:
    def entry(e: Entry) -> str:
        value, error = e.numbers()
        shown = f"<strong>{value}*</strong>" if e.off_nominal else value
        if error:
            shown += f' <span style="opacity:.6">({error})</span>'
        return shown + html.escape(e.marks(table.with_shares).removeprefix("*"))

    def line(row: list[str], tag: str) -> str:
        sides = ("left" if k < len(table.row_names) else "right" for k in range(len(row)))
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:{side}">{cell}</{tag}>' for side, cell in zip(sides, row, strict=True))
            + "</tr>"
        )

    head, *rows = _cells(table, html.escape, entry)
    body = "\n".join(line(row, "td") for row in rows)
    notes = html.escape(" ".join([f"{table.title}.", *table.notes]))
    return (
        f"<table>\n<thead>{line(head, 'th')}</thead>\n<tbody>\n{body}\n</tbody>\n"
        f"</table>\n<p><small>{notes}</small></p>\n"
    )


FORMATS = {"text": text, "markdown": markdown, "latex": latex, "csv": comma_separated, "html": hypertext}


def render(results: StoredResults, measures: Names, rows: Names, columns: Names, kind: str) -> str:
    if kind.lower() not in FORMATS:
        raise unknown("format", kind, FORMATS)
    return FORMATS[kind.lower()](layout(results, measures, rows, columns, glance=kind.lower() in ("text", "html")))
