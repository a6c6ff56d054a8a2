"""What the report says of a study's design, in the order of ADEMP: aims, data, estimands and methods."""

from contextlib import suppress
from dataclasses import dataclass

from coverlab.errors import InputError
from coverlab.experiment.document import Field, read_yaml
from coverlab.experiment.method_lists import listed_methods
from coverlab.measures.of_design import POPULATION
from coverlab.reporting.layout import CANDIDATES, label
from coverlab.store import disk
from coverlab.store import folder as files
from coverlab.store.results import StoredResults
from coverlab.text import decode

Pairs = list[tuple[str, str]]
"""Names, each with its description."""
_AIMS = {
    "coverage": "To measure how estimates, standard errors and intervals behave against a known truth.",
    "selection": "To measure which model each criterion chooses, and what the choice costs.",
    "divergence": "To measure how Monte Carlo estimates of a divergence behave against its exact value.",
}
_OF_DATA = ("p", "q", "n", "cluster_size", "burn_in", "covariates", "subset")
_OF_THE_FIT = ("model", "family", "weights", "penalty", "reml", "working", "ties")
_OF_ESTIMANDS = (*_OF_THE_FIT, "targets", "curve", "predict", "truth", "hypothesis", "candidates", "true_model")


@dataclass(frozen=True)
class Design:
    aim: str
    data: Pairs
    grid: Pairs
    estimands: Pairs
    steps: Pairs
    methods: Pairs
    options: Pairs
    source: str
    """The experiment file. Another program's results have none."""


def in_words(value: object) -> str:
    """A part of an experiment or a manifest, on one line."""
    if isinstance(value, dict):
        parts = {
            key: f"({in_words(item)})" if isinstance(item, dict) else in_words(item) for key, item in value.items()
        }
        return "; ".join(f"{key}: {part}" for key, part in parts.items())
    if isinstance(value, list):
        return ", ".join(f"[{in_words(item)}]" if isinstance(item, list | dict) else in_words(item) for item in value)
    return str(value)


def design_of(results: StoredResults) -> Design:
    source = _source(results)
    fields: dict[str, Field] = {}
    if source:
        fields = read_yaml(source, files.EXPERIMENT, refuse_tags=False).value  # any stored file must open
    keys = {name: field.plain() for name, field in fields.items()}

    def given(*names: str) -> Pairs:
        return [(name, in_words(keys[name])) for name in names if name in keys]

    return Design(
        aim=keys.get("description") or _AIMS[results.manifest["study"]],
        data=[(name, in_words(line)) for name, line in keys.get("data", {}).items()] + given(*_OF_DATA),
        grid=[(name, _grid_values(results, name)) for name in results.grid]
        + given("exclude", "common_draws")
        + [(name, f"solved; {in_words(entry)}") for name, entry in keys.get("solve", {}).items()],
        estimands=given(*_OF_ESTIMANDS),
        steps=[(name, in_words(step)) for name, step in (keys.get("steps") or {}).items()],
        methods=_methods(results, fields.get("methods")),
        options=given("level", "compare_to"),
        source=decode(source),
    )


def _source(results: StoredResults) -> bytes:
    request = results.manifest.get("request", {})
    source = request.get("source", "").encode()
    if results.path and request and not source:  # format 1 has it only as a file
        return disk.contents(results.path / files.EXPERIMENT)
    return source


def _grid_values(results: StoredResults, name: str) -> str:
    values = [label(value) for value in results.scenarios[name].unique()]
    return ", ".join(values if len(values) <= 30 else [*values[:20], "...", values[-1]])


def _methods(results: StoredResults, given: Field | None) -> Pairs:
    """The manifest has their options without spaces, so a coverage study's expressions are taken from its file."""
    stored = results.manifest.get("request", {}).get("methods", {})
    options = {method: dict(pairs) for method, pairs in stored.items() if isinstance(pairs, list)}
    if given and results.manifest["study"] == "coverage":
        with suppress(InputError):  # any stored file must open
            options |= {one.label: Field(dict(one.options), "").plain() for one in listed_methods(given)}
    return [
        (method, in_words({key: value for key, value in options.get(method, {}).items() if key != "name"}))
        for method in results.summary["method"].unique()
        if method not in (CANDIDATES, POPULATION)
    ]
