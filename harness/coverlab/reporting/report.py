"""One self-contained page: the design in ADEMP order, the results, the failures and the provenance."""

import base64
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2

from coverlab.experiment.document import read_yaml
from coverlab.measures import MEASURES
from coverlab.reporting import formats, layout
from coverlab.reporting.defaults import usual_measures
from coverlab.reporting.figures import style
from coverlab.reporting.figures.choice import View
from coverlab.store import disk, report_files
from coverlab.store import folder as files
from coverlab.store.results import StoredResults
from coverlab.text import decode

_SHOWN_ROWS = 300
_SUFFIXES = {"latex": "tex", "markdown": "md", "csv": "csv"}
_AIMS = {
    "coverage": "To measure how estimates, standard errors and intervals behave against a known truth.",
    "selection": "To measure which model each criterion chooses, and what the choice costs.",
    "divergence": "To measure how Monte Carlo estimates of a divergence behave against its exact value.",
}


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_text(item)}" for key, item in value.items())
    return (
        ", ".join(f"[{_text(v)}]" if isinstance(v, list | dict) else _text(v) for v in value)
        if isinstance(value, list)
        else str(value)
    )


def _design(results: StoredResults) -> dict[str, Any]:
    request = results.manifest.get("request", {})
    content = request.get("source", "").encode()
    if results.path and request and not content:  # format 1 has it only as a file
        content = disk.contents(results.path / files.EXPERIMENT)
    keys = (
        read_yaml(content, files.EXPERIMENT, refuse_tags=False).plain() if content else {}
    )  # any stored file must open

    def listed(*names: str) -> list[tuple[str, str]]:
        return [(name, _text(keys[name])) for name in names if name in keys]

    values = {name: [layout.label(value) for value in results.scenarios[name].unique()] for name in results.grid}
    specs = {label: dict(spec) if isinstance(spec, list) else {} for label, spec in request.get("methods", {}).items()}
    return {
        "aim": keys.get("description") or _AIMS[results.manifest["study"]],
        "data": [
            *((name, _text(item)) for name, item in keys.get("data", {}).items()),
            *listed("p", "q", "n", "cluster_size", "covariates"),
        ],
        "grid": [
            (name, ", ".join(found if len(found) <= 30 else [*found[:20], "...", found[-1]]))
            for name, found in values.items()
        ]
        + listed("exclude"),
        "estimands": listed(
            "model", "family", "targets", "curve", "predict", "truth", "hypothesis", "candidates", "true_model"
        ),
        "methods": [
            (m, _text({k: v for k, v in specs.get(m, {}).items() if k != "name"}))
            for m in results.summary["method"].unique()
            if m != "(candidates)"
        ],
        "options": listed("level", "compare_to"),
        "source": decode(content),
    }


def _table(table: layout.Layout) -> str:
    if len(table.rows) <= _SHOWN_ROWS:
        return formats.hypertext(table)
    note = f"The first {_SHOWN_ROWS} of {len(table.rows):,} rows; the files under tables/ have them all."
    return formats.hypertext(replace(table, rows=table.rows[:_SHOWN_ROWS], notes=[note, *table.notes]))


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
    figures = []
    for picture in View(results).pictures() if len(results.summary) else []:
        with style.styled():
            figure = picture.draw()
        style.save(figure, stem := folder / "figures" / picture.name)
        image = base64.b64encode(stem.with_suffix(".png").read_bytes()).decode()
        figures.append(
            {"caption": picture.caption, "image": image, "inches": figure.get_figwidth(), "name": picture.name}
        )
    whole, glance = layout.layout(results), layout.layout(results, glance=True)
    for kind, suffix in _SUFFIXES.items():
        (folder / "tables" / f"summary.{suffix}").write_text(formats.FORMATS[kind](whole), encoding="utf-8")
    failures, measures = results.failures.drop(columns="level"), usual_measures(results)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("report.html").render(
        manifest=results.manifest,
        title=layout.title(results),
        design=_design(results),
        truth=layout.truth_note(results),
        measures=[(name, MEASURES[name].meaning) for name in measures],
        figures=figures,
        glance=_table(glance),
        whole=_table(whole) if whole.columns != glance.columns else "",
        failures=failures.drop_duplicates().head(_SHOWN_ROWS).map(layout.label).to_dict("split"),
        provenance=[
            (key.replace("_", " "), _text(results.manifest[key]))
            for key in ("seed", "format_version", "versions", "machine", "runs")
            if key in results.manifest
        ],
    )
    (folder / report_files.PAGE).write_bytes(page.encode())
