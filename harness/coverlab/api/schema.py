"""A JSON Schema of experiment files, for editors.

Which keys and words are allowed comes from the tables that the readers check a file against. This adds the form of a
value. It passes every file that they do, if a method's keys are in lower case; an expression is only text to it.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from coverlab import studies
from coverlab.api.key_meanings import MEANINGS, MEANINGS_WITHIN
from coverlab.data.distributions import DISTRIBUTIONS
from coverlab.estimators.criteria import CRITERIA
from coverlab.estimators.families.regression import REGRESSIONS
from coverlab.estimators.families.survival import SURVIVAL, TIES
from coverlab.experiment import inferences, method_lists, testing
from coverlab.experiment.covariates import COVARIATES, SAMPLES
from coverlab.experiment.coverage import JOINT
from coverlab.experiment.criteria import CRITERION, DELETE_D
from coverlab.experiment.description import KEEPS, PRECISION, SHARED_KEYS
from coverlab.experiment.document import FLAGS, Shape
from coverlab.experiment.exchangeable import WORKING_CORRELATIONS
from coverlab.experiment.families import OWN_FAMILY
from coverlab.experiment.grid import RANGE
from coverlab.experiment.methods import EARLIER
from coverlab.experiment.models import CANDIDATE, PENALTIES
from coverlab.experiment.process import GENERATOR
from coverlab.experiment.selection import OWN_CRITERION
from coverlab.experiment.solving import UNKNOWN
from coverlab.experiment.steps import EQUATIONS_STEP, MODEL_STEP
from coverlab.inference.schemes import SCHEMES
from coverlab.inference.standard_errors import STANDARD_ERRORS
from coverlab.inference.testing.base import TAILS
from coverlab.inference.wald import REFERENCES
from coverlab.information.study_tables import METHODS, TARGETS
from coverlab.measures import MEASURES

Schema = dict[str, Any]
_SINGLE: Schema = {"type": ["string", "number", "boolean"]}
_NUMBER_AS_TEXT: Schema = {"type": "string", "pattern": r"^\s*[-+]?[0-9.][-+0-9_.eE]*\s*$"}
"""Editors read 10_000 as text."""

_CHOICES: dict[str, Iterable[str]] = {
    "bootstrap": SCHEMES,
    "interval": inferences.BOOTSTRAP_INTERVALS,
    "band": inferences.BANDS,
    "posterior": inferences.POSTERIORS,
    "scale": inferences.INTERVAL_SCALES,
    "test": testing.TESTS_OF_TERMS,
    "tails": TAILS,
    "earlier": EARLIER,
    "penalty": PENALTIES,
    "working": WORKING_CORRELATIONS,
    "ties": TIES,
    "family": [*REGRESSIONS, *SURVIVAL, *(name for name, law in DISTRIBUTIONS.items() if law.fitting)],
}
"""The keys of methods and fits whose value, if it is one word, is one of these or names a grid entry."""


def experiment_schema() -> Schema:
    kinds = studies.keys_by_kind()
    default, *others = kinds

    def study(kind: str) -> Schema:
        return _mapping(Shape((*SHARED_KEYS, *kinds[kind])), {**_values(), **_values_in(kind), "study": _word(kinds)})

    options = {key: {"description": MEANINGS[key], **value} for key, value in _options().items()}
    chosen = study(default)
    for kind in others:
        is_named = {"required": ["study"], "properties": {"study": _word([kind])}}
        chosen = {"if": is_named, "then": study(kind), "else": chosen}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "coverlab experiment",
        "type": "object",
        "allOf": [chosen, _words_are_spelt_right()],
        "definitions": {"a_method": _method(), **options},
    }


def _values() -> dict[str, Schema]:
    """Of the top level's keys."""
    points = _names_to(_if_a_mapping({"if": _has(RANGE.allowed), "then": _mapping(RANGE)}, {}))
    step = {"if": _has(["equations"]), "then": _mapping(EQUATIONS_STEP), "else": _fit(MODEL_STEP)}
    level = _number(exclusiveMinimum=0, exclusiveMaximum=1)
    precision = _mapping(PRECISION, {"measure": _suggested(MEASURES)})
    return {
        **dict.fromkeys(("name", "n", "burn_in", "model", "compare_to"), _SINGLE),
        **{key: _defined(key) for key in _CHOICES},
        "labels": _names_to(_SINGLE),
        "seed": _number(minimum=0, multipleOf=1),
        "replicates": _if_a_mapping(precision, _number(minimum=1, multipleOf=1)),
        "keep": {"anyOf": [_word(KEEPS), _number(minimum=0, multipleOf=1)]},
        "grid": points,
        "curve": points,
        "predict": points,
        "scenarios": _if_a_mapping(_names_to({"type": "object"}), {"type": "array", "items": {"type": "object"}}),
        "solve": _names_to(_mapping(UNKNOWN, within="solve")),
        "data": {"type": "object", "if": _has(["python"]), "then": _mapping(GENERATOR), "else": _names_to(_SINGLE)},
        "covariates": _mapping(COVARIATES, {"sample": _word(SAMPLES)}),
        "steps": _names_to(_if_a_mapping(step, _SINGLE)),
        "methods": _methods([*STANDARD_ERRORS, *method_lists.WORDS]),
        "level": _one_or_more(level),
        "joint": _if_a_mapping(_mapping(JOINT, {"dispersion": _flag()}), _flag()),
        "risk": _flag(),
        "true_model": _if_a_mapping(_fit(CANDIDATE), _SINGLE),
        "candidates": _if_a_mapping(_names_to(_if_a_mapping(_fit(CANDIDATE), _SINGLE)), {}),
        "criteria": _one_or_more(_if_a_mapping(_criterion(), _word(CRITERIA))),
    }


def _values_in(kind: str) -> dict[str, Schema]:
    if kind != "divergence":
        return {}
    return {
        "methods": _methods(METHODS),
        "targets": _one_or_more(_word(TARGETS)),
    }


def _methods(words: Collection[str]) -> Schema:
    """The keys that start a method are offered before the editor can tell that the entry is a mapping."""
    starts = ["name", "estimate", *(kind for kind in method_lists.KINDS if kind not in (*words, method_lists.POINT))]
    offered = {"properties": {key: {"description": MEANINGS[key]} for key in starts}}
    return _one_or_more(_if_a_mapping(_defined("a_method"), _word(words)) | offered)


def _method() -> Schema:
    """The first key that names a kind of method says which others it may have."""

    def with_keys(keys: Iterable[str]) -> Schema:
        return _fit(Shape(tuple(keys)))

    function = with_keys(method_lists.keys_of_a_function("python"))
    for kind in reversed(method_lists.OVER_A_FUNCTION):
        function = {"if": _has([kind]), "then": with_keys(method_lists.keys_of_a_function(kind)), "else": function}
    named = [kind for kind in method_lists.KINDS if kind not in ("python", method_lists.POINT)]
    method = with_keys([*named, "python", *method_lists.keys_of(method_lists.POINT)])  # those, for completion
    for kind in reversed(named):
        method = {"if": _has([kind]), "then": with_keys(method_lists.keys_of(kind)), "else": method}
    return {"if": _has(["python"]), "then": function, "else": method}


def _fit(shape: Shape) -> Schema:
    """A mapping whose keys are a method's, such as a step or a candidate."""
    options = _options()
    return _mapping(shape, {key: _defined(key) for key in shape.allowed if key in options})


def _defined(key: str) -> Schema:
    return {"$ref": f"#/definitions/{key}"}


def _options() -> dict[str, Schema]:
    """The values of a method's keys. Any may be a grid entry's name, so the words are only suggested."""
    words = {
        **_CHOICES,
        "se": STANDARD_ERRORS,
        "reference": [*REFERENCES, *testing.WALD_REFERENCES],
        "select": CRITERIA,
    }
    for entry in (*SCHEMES.values(), *STANDARD_ERRORS.values()):
        words |= {key: option.words for key, option in entry.options.items() if option.words}
    options = {key: _suggested(choices) for key, choices in words.items()}
    options["family"] |= _one_or_more(_if_a_mapping(_mapping(OWN_FAMILY), {}))
    options["select"] |= _one_or_more(_if_a_mapping(_criterion(), {}))
    return options


def _criterion() -> Schema:
    written = _mapping(CRITERION, {"cv": _if_a_mapping(_mapping(DELETE_D), _SINGLE)})
    return {"if": _has(["python"]), "then": _mapping(OWN_CRITERION), "else": written}


def _words_are_spelt_right() -> Schema:
    """Where the grid has only numbers, a word cannot be the name of an entry that stands for one of the choices."""
    numbers = _if_a_mapping(_has(RANGE.allowed), _one_or_more(_number()))
    is_a_word = {"type": "string", "pattern": r"^\w+$"}
    fit = {key: _one_or_more({"if": is_a_word, "then": _word(choices)}) for key, choices in _CHOICES.items()}
    inner = {"methods": _one_or_more(_unoffered(fit)), "steps": {"additionalProperties": _unoffered(fit)}}
    return {
        "if": {"properties": {"grid": _names_to(numbers)}, "not": _has(["scenarios"])},
        "then": _unoffered(fit | inner),
    }


def _unoffered(values: Mapping[str, Schema]) -> Schema:
    """It checks these keys where they are given. As `properties`, an editor would offer them where they may not be."""
    return {"patternProperties": {f"^{key}$": value for key, value in values.items()}}


def _mapping(shape: Shape, values: Mapping[str, Schema] | None = None, within: str = "") -> Schema:
    """`within` names the mapping, if some of its keys mean something else there."""
    meanings, values = MEANINGS | MEANINGS_WITHIN.get(within, {}), values or {}
    properties = {key: {"description": meanings[key], **values.get(key, {})} for key in shape.allowed}
    return {"type": "object", "properties": properties, "required": [*shape.required], "additionalProperties": False}


def _names_to(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": value}


def _has(keys: Iterable[str]) -> Schema:
    return {"anyOf": [{"required": [key]} for key in keys]}


def _if_a_mapping(mapping: Schema, other: Schema) -> Schema:
    """With `if`, an editor names the mistake in the form that was meant. With `anyOf` it would have to guess."""
    return {"if": {"type": "object"}, "then": mapping, "else": other}


def _one_or_more(value: Schema) -> Schema:
    return {"if": {"type": "array"}, "then": {"items": value, "minItems": 1}, "else": value}


def _word(choices: Iterable[str]) -> Schema:
    """In any letter case, for which JSON Schema's patterns have no flag."""
    words = list(dict.fromkeys(choices))
    pattern = re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(words))
    return {"anyOf": [{"enum": words}, {"type": "string", "pattern": f"^({pattern})$"}]}


def _suggested(choices: Iterable[str]) -> Schema:
    """An editor offers them, and any other value passes."""
    return {"examples": list(dict.fromkeys(choices))}


def _number(**limits: float) -> Schema:
    return {"anyOf": [{"type": "number", **limits}, _NUMBER_AS_TEXT]}


def _flag() -> Schema:
    return {"anyOf": [{"type": "boolean"}, _word(FLAGS)]}
