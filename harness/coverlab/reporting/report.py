"""One self-contained page: the findings, the design, the results, the failures and the provenance."""

import base64
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jinja2

from coverlab.measures import stored_measure
from coverlab.reporting import findings, formats, notes
from coverlab.reporting.defaults import leading_measures, usual_measures
from coverlab.reporting.design import design_of
from coverlab.reporting.figures import style
from coverlab.reporting.figures.choice import pictures
from coverlab.reporting.figures.view import Picture, View
from coverlab.reporting.labels import Labels
from coverlab.reporting.layout import Asked, Layout, Purpose, layout
from coverlab.reporting.marks import percent
from coverlab.reporting.method_words import in_words
from coverlab.reporting.narrowing import Narrowed, varying
from coverlab.store import report_files
from coverlab.store.results import StoredResults

_SHOWN_ROWS = 300
_SUFFIXES = {"latex": "tex", "markdown": "md", "csv": "csv"}
_PROVENANCE = ("seed", "format_version", "versions", "machine", "runs")


class _Embedded(NamedTuple):
    name: str
    caption: str
    image: str
    """A PNG, in base 64."""
    inches: float


def write_report(results: StoredResults, folder: Path) -> Path:
    """It is made elsewhere first, since only then are the names of its files known."""
    with tempfile.TemporaryDirectory() as name:
        _render(results, scratch := Path(name))
        made = [path for path in sorted(scratch.rglob("*")) if path.is_file()]
        report_files.put(folder, {path.relative_to(scratch).as_posix(): path.read_bytes() for path in made})
    return folder / report_files.PAGE


def _render(results: StoredResults, folder: Path) -> None:
    for name in ("figures", "tables"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    view, manifest = Narrowed(results), results.manifest
    labels, has_results = view.labels, len(results.summary) > 0
    figures = [_saved(picture, folder / "figures") for picture in pictures(View(view))] if has_results else []
    for kind, suffix in _SUFFIXES.items():
        (folder / "tables" / f"summary.{suffix}").write_text(formats.render(view, Asked(), kind), encoding="utf-8")
    measures = list(dict.fromkeys([*usual_measures(results), *leading_measures(results)]))
    glance, full = layout(view, Asked(), Purpose()), layout(view, Asked(columns="measure"), Purpose())
    found = findings.findings(view)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("report.html").render(
        manifest=manifest,
        size=notes.size(results),
        solved=findings.solved(view),
        cautions=findings.cautions(view, measures),
        marks=findings.marks_explained(view, found),
        findings=found,
        design=design_of(results, labels),
        truth=notes.truth_note(results, labels),
        measures=[(labels.measure(name), stored_measure(name).meaning) for name in measures],
        figures=figures,
        glance=_table(glance),
        full=_table(full) if glance.column_names != ["measure"] or len(glance.columns) < len(measures) else "",
        failures=_failures(results, labels),
        provenance=[(key.replace("_", " "), in_words(manifest[key])) for key in _PROVENANCE if key in manifest],
    )
    (folder / report_files.PAGE).write_bytes(page.encode())


def _saved(picture: Picture, folder: Path) -> _Embedded:
    style.save(figure := picture.drawn(), stem := folder / picture.name)
    image = base64.b64encode(stem.with_suffix(".png").read_bytes()).decode()
    return _Embedded(picture.name, picture.caption, image, figure.get_figwidth())


class _Failures(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    """The most frequent, if there are too many."""
    left_out: int


def _failures(results: StoredResults, labels: Labels) -> _Failures:
    failures = results.failures.drop(columns="level").drop_duplicates()
    dimensions = [*varying(results.summary, results.grid), "method", *varying(results.summary, ["target"])]
    shown = failures.loc[(failures["count"] / failures["attempted"]).nlargest(_SHOWN_ROWS).index.sort_values()]
    rows = [
        [
            *(labels.value(name, row[name]) for name in dimensions),
            f"{row['count']:,} of {row['attempted']:,}",
            "100%" if row["count"] == row["attempted"] else percent(row["count"] / row["attempted"]),
            f"{notes.REASONS.get(row['reason'], '')} ({row['reason']})",
        ]
        for row in shown.to_dict("records")
    ]
    headings = [*map(labels.dimension, dimensions), "failed", "share", "with"]
    return _Failures(headings, rows, len(failures) - len(shown))


class _Table(NamedTuple):
    table: str
    """As HTML."""
    caption: str


def _table(table: Layout) -> _Table:
    if len(table.rows) > _SHOWN_ROWS:
        note = f"The first {_SHOWN_ROWS} of {len(table.rows):,} rows; tables/summary.csv has them all."
        table = replace(table, rows=table.rows[:_SHOWN_ROWS], notes=[note, *table.notes])
    return _Table(formats.html_table(table), table.caption())
