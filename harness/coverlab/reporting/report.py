"""One self-contained page: the design, the results, the failures and the provenance."""

import base64
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jinja2

from coverlab.measures import MEASURES
from coverlab.reporting import formats, notes
from coverlab.reporting.defaults import usual_measures
from coverlab.reporting.design import design_of, in_words
from coverlab.reporting.figures import style
from coverlab.reporting.figures.choice import Picture, View
from coverlab.reporting.layout import Layout, label, layout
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
    pictures = View(results).pictures() if len(results.summary) else []
    figures = [_saved(picture, folder / "figures") for picture in pictures]
    full, glance = layout(results), layout(results, glance=True)
    for kind, suffix in _SUFFIXES.items():
        (folder / "tables" / f"summary.{suffix}").write_text(formats.FORMATS[kind](full), encoding="utf-8")
    failures, manifest = results.failures.drop(columns="level").drop_duplicates(), results.manifest
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("report.html").render(
        manifest=manifest,
        title=notes.title(results),
        design=design_of(results),
        truth=notes.truth_note(results),
        measures=[(name, MEASURES[name].meaning) for name in usual_measures(results)],
        figures=figures,
        glance=_table(glance),
        full=_table(full) if full.columns != glance.columns else "",
        failures=failures.head(_SHOWN_ROWS).map(label).to_dict("split"),
        provenance=[(key.replace("_", " "), in_words(manifest[key])) for key in _PROVENANCE if key in manifest],
    )
    (folder / report_files.PAGE).write_bytes(page.encode())


def _saved(picture: Picture, folder: Path) -> _Embedded:
    with style.styled():
        figure = picture.draw()
    style.save(figure, stem := folder / picture.name)
    image = base64.b64encode(stem.with_suffix(".png").read_bytes()).decode()
    return _Embedded(picture.name, picture.caption, image, figure.get_figwidth())


def _table(table: Layout) -> str:
    if len(table.rows) <= _SHOWN_ROWS:
        return formats.hypertext(table)
    note = f"The first {_SHOWN_ROWS} of {len(table.rows):,} rows; the files under tables/ have them all."
    return formats.hypertext(replace(table, rows=table.rows[:_SHOWN_ROWS], notes=[note, *table.notes]))
