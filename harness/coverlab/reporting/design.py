"""What the report says of a study's design, in the order of ADEMP: aims, data, estimands and methods."""

from collections.abc import Mapping
from dataclasses import dataclass

from coverlab.experiment.document import read_yaml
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
_OF_DATA = ("p", "q", "n", "cluster_size", "covariates")
_OF_ESTIMANDS = ("model", "family", "targets", "curve", "predict", "truth", "hypothesis", "candidates", "true_model")


@dataclass(frozen=True)
class Design:
    aim: str
    data: Pairs
    grid: Pairs
    estimands: Pairs
    methods: Pairs
    options: Pairs
    source: str
    """The experiment file. Another program's results have none."""


def in_words(value: object) -> str:
    """A part of an experiment or a manifest, on one line."""
    if isinstance(value, dict):
        return "; ".join(f"{key}: {in_words(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(f"[{in_words(item)}]" if isinstance(item, list | dict) else in_words(item) for item in value)
    return str(value)


def design_of(results: StoredResults) -> Design:
    source = _source(results)
    keys = {}
    if source:
        keys = read_yaml(source, files.EXPERIMENT, refuse_tags=False).plain()  # any stored file must open

    def given(*names: str) -> Pairs:
        return [(name, in_words(keys[name])) for name in names if name in keys]

    return Design(
        aim=keys.get("description") or _AIMS[results.manifest["study"]],
        data=[(name, in_words(line)) for name, line in keys.get("data", {}).items()] + given(*_OF_DATA),
        grid=[(name, _grid_values(results, name)) for name in results.grid] + given("exclude"),
        estimands=given(*_OF_ESTIMANDS),
        methods=_methods(results),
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


def _methods(results: StoredResults) -> Pairs:
    written: Mapping[str, object] = results.manifest.get("request", {}).get("methods", {})
    methods = []
    for method in results.summary["method"].unique():
        pairs = written.get(method)
        options = {key: value for key, value in pairs if key != "name"} if isinstance(pairs, list) else {}
        if method != CANDIDATES:
            methods.append((method, in_words(options)))
    return methods
