"""What the report says of a study's design, in the order of ADEMP: aims, data, estimands and methods."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from coverlab.errors import InputError
from coverlab.experiment.document import Field, read_yaml
from coverlab.experiment.method_lists import listed_methods
from coverlab.measures.of_design import POPULATION
from coverlab.reporting import glossary, marks, method_words, notes
from coverlab.reporting.defaults import main_measure, uses_levels
from coverlab.reporting.labels import CANDIDATES, Labels, in_a_list, label, significance
from coverlab.reporting.method_words import in_words
from coverlab.store import disk
from coverlab.store import folder as files
from coverlab.store.results import StoredResults
from coverlab.text import decode

Pairs = list[tuple[str, str]]
"""Names, each with its description."""
_AIMS = {
    "selection": "To measure which model each criterion chooses, and what the choice costs.",
    "divergence": "To measure how Monte Carlo estimates of a divergence behave against its exact value.",
}
_SUBJECTS = {"mean": "estimates", "model_se": "standard errors", "width": "intervals"}
"""By a measure that they have."""
_OF_DATA = ("p", "q", "n", "cluster_size", "burn_in", "covariates", "subset")
_OF_THE_FIT = ("model", "family", "weights", "penalty", "reml", "working", "ties")
_OF_ESTIMANDS = (*_OF_THE_FIT, "targets", "curve", "predict", "truth", "hypothesis", "candidates", "true_model")


@dataclass(frozen=True)
class Design:
    aim: str
    data: Pairs
    grid: Pairs
    estimands: Pairs
    null: str
    """Where the null hypothesis holds, if that is known."""
    steps: Pairs
    methods: Pairs
    options: Pairs
    symbols: str
    """What those mean that the methods' descriptions use."""
    source: str
    """The experiment file. Another program's results have none."""


def design_of(results: StoredResults, labels: Labels) -> Design:
    source = _source(results)
    fields: dict[str, Field] = {}
    if source:
        fields = read_yaml(source, files.EXPERIMENT, refuse_tags=False).value  # any stored file must open
    keys = {name: field.plain() for name, field in fields.items()}

    def given(*names: str) -> Pairs:
        return [(name, in_words(keys[name])) for name in names if name in keys]

    methods, null = _methods(results, fields, labels), marks.null_holds(results)
    return Design(
        aim=keys.get("description") or _AIMS.get(results.manifest["study"]) or _aim(results, null),
        data=[(name, in_words(line)) for name, line in keys.get("data", {}).items()] + given(*_OF_DATA),
        grid=[(_with_label(name, labels.dimension(name)), _grid_values(results, name, labels)) for name in results.grid]
        + given("exclude", "common_draws")
        + [(name, f"solved; {in_words(entry)}") for name, entry in keys.get("solve", {}).items()],
        estimands=given(*_OF_ESTIMANDS),
        null=_null(results, null, labels),
        steps=[(name, method_words.of_a_step(step)) for name, step in (keys.get("steps") or {}).items()],
        methods=methods,
        options=_levels(results) + given("compare_to"),
        symbols="" if results.manifest["study"] == "divergence" else _symbols(methods, keys),
        source=decode(source),
    )


def _aim(results: StoredResults, null: pd.Series) -> str:
    """Of a study of estimators, intervals or tests. `null` is as in `marks.null_holds`."""
    measured, aims = set(results.summary["measure"][results.summary["value"].notna()]), []
    if subjects := [subject for measure, subject in _SUBJECTS.items() if measure in measured]:
        against = " against a known truth" if measured & {"bias", "coverage"} else ""
        aims.append(f"how {in_a_list(subjects)} behave{against}")
    if "rejection" in measured and (not subjects or main_measure(results) == "rejection"):
        rates = [name for holds, name in ((1, "size"), (0, "power")) if (null == holds).any()]
        aims.append(f"the {in_a_list(rates)} of tests" if rates else "how often tests reject")
    return f"To measure {', and '.join(aims) or 'how the methods behave'}."


def _null(results: StoredResults, null: pd.Series, labels: Labels) -> str:
    if null.isna().all() or ("null_when" not in results.manifest and main_measure(results) != "rejection"):
        return ""
    if null.nunique() == 1:
        return f"It is {'true' if null.max() else 'false'} in every scenario."
    return f"It is true where {notes.where_null(results, results.summary[null == 1], labels)}, and false elsewhere."


def _levels(results: StoredResults) -> Pairs:
    if not uses_levels(results.summary):
        return []
    levels = results.summary["level"].dropna().unique().tolist()
    if "width" in set(results.summary["measure"]):
        return [("level", ", ".join(map(label, levels)))]
    return [("significance level", ", ".join(map(significance, levels)))]


def _texts(written: object) -> Iterator[str]:
    if isinstance(written, dict | list):
        for item in written.values() if isinstance(written, dict) else written:
            yield from _texts(item)
    elif isinstance(written, str):
        yield written


def _symbols(methods: Pairs, keys: Mapping[str, Any]) -> str:
    """The letters in the user's own expressions are not among them."""
    words = " ".join(description for _, description in methods)
    for text in sorted({text for text in _texts(dict(keys)) if len(text) > 1}, key=lambda text: (-len(text), text)):
        words = re.sub(rf"(?<!\w){re.escape(text)}(?!\w)", "", words)
    used = set(re.findall(r"\b(\w)[12]?\b(?!-\w)", words))
    meanings = [f"{symbol} is {meaning}" for symbol, meaning in glossary.SYMBOLS.items() if symbol in used]
    return f"Here {in_a_list(meanings)}." if meanings else ""


def _source(results: StoredResults) -> bytes:
    request = results.manifest.get("request", {})
    source = request.get("source", "").encode()
    if results.path and request and not source:  # format 1 has it only as a file
        return disk.contents(results.path / files.EXPERIMENT)
    return source


def _with_label(name: str, printed: str) -> str:
    return printed if name in (printed, "scenario_name") else f"{printed} ({name})"


def _grid_values(results: StoredResults, name: str, labels: Labels) -> str:
    values = [labels.value(name, value) for value in results.scenarios[name].unique().tolist()]
    return ", ".join(values if len(values) <= 30 else [*values[:20], "...", values[-1]])


def _methods(results: StoredResults, fields: Mapping[str, Field], labels: Labels) -> Pairs:
    """Results that an earlier release stored do not have the defaults, so their options are given as written."""
    written, settled = _as_written(results, fields.get("methods")), results.manifest.get("settled", {})
    keys, pairs = {name: field.plain() for name, field in fields.items()}, []
    for method in results.summary["method"].unique():
        options = written.get(method, {})
        if method in (CANDIDATES, POPULATION):
            continue
        if results.manifest["study"] == "selection":
            words = method_words.of_a_criterion(options)
        elif isinstance(options, str):
            words = glossary.WHOLE_METHODS.get(options, options)
        elif method in settled:
            words = method_words.of_a_method(options, settled[method], keys)
        else:
            words = in_words({key: value for key, value in options.items() if key != "name"})
        pairs.append((labels.method(method), words))
    return pairs


def _as_written(results: StoredResults, given: Field | None) -> dict[str, Any]:
    """By label. The manifest has their options without spaces, so expressions are taken from the file."""
    stored = results.manifest.get("request", {}).get("methods", {})
    written = {method: _as_a_mapping(options) for method, options in stored.items()}
    if given:
        items = [item for item in given.items() if str(item.plain()).lower() not in glossary.WHOLE_METHODS]
        with suppress(InputError):  # any stored file must open
            listed = listed_methods(replace(given, value=items))
            written |= {one.label: Field(dict(one.options), "").plain() for one in listed}
    return written


def _as_a_mapping(stored: Any) -> Any:
    """A manifest has a mapping as a list of pairs."""
    if isinstance(stored, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in stored):
        return {key: _as_a_mapping(value) for key, value in stored}
    return stored
