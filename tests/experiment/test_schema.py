"""The schema for editors agrees with the readers, on good files and on slips."""

import json
import re

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML
from typer.testing import CliRunner

import coverlab
from coverlab import studies
from coverlab.api import templates
from coverlab.api.cli import app
from coverlab.api.key_meanings import MEANINGS
from coverlab.experiment.description import SHARED_KEYS
from helpers import LINE, ROOT


def printed(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(printed("schema"))
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def faults(validator, text):
    return [error.message for error in validator.iter_errors(YAML(typ="safe", pure=True).load(text))]


def test_every_shipped_experiment_is_valid_as_new_prints_it(validator):
    for name in templates.templates():
        text = printed("new", name)
        assert "$schema=coverlab.schema.json" in text and "coverlab schema > coverlab.schema.json" in text
        assert not faults(validator, text), name


def test_every_example_in_the_manual_is_valid(validator):
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    examples = [text for page in pages for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
    assert len(examples) > 20
    for text in examples:
        assert not faults(validator, text), text


SELECTION = {"study": "selection", "n": 30, "data": LINE["data"], "candidates": {"subsets": "y ~ x"}}
DIVERGENCE = {"study": "divergence", "n": 30, "p": "normal(0, 1)", "q": "normal(1, 1)"}


@pytest.mark.parametrize(
    "study",
    [
        LINE | {"methods": ["HC3", {"bootstrap": "Pairs", "interval": ["BCa", "basic"]}], "family": "Gaussian"},
        LINE | {"grid": {"scheme": ["pairs", "wild"]}, "methods": {"name": "boot", "bootstrap": "scheme"}},
        LINE | {"scenarios": [{"name": "one", "law": "gaussian"}], "family": "law"},
        LINE | {"methods": [{"test": "F"}], "level": [0.9, "0.95"], "keep": 10, "joint": "no", "description": None},
        LINE | {"model": "I(y > 1) ~ x", "family": "binomial(link = 'probit')", "replicates": {"mcse": 0.01}},
        SELECTION | {"criteria": ["AIC", {"cv": {"leave_out": 5, "splits": 9}}], "risk": True},
        DIVERGENCE | {"targets": "entropy"},
    ],
)
def test_unusual_files_pass_both(validator, study):
    validator.validate(study)
    experiment = studies.read(study)
    assert studies.spec(experiment, experiment.scenarios[0])


@pytest.mark.parametrize(
    "study",
    [
        LINE | {"replicate": 100},
        LINE | {"replicates": "many"},
        LINE | {"replicates": {"se": 0.01}},
        LINE | {"study": "power"},
        LINE | {"criteria": ["aic"]},
        LINE | {"level": 95},
        LINE | {"keep": "some"},
        LINE | {"family": "poison"},
        LINE | {"family": {"parameters": {"mu": "real"}}},
        LINE | {"data": ["x", "y"]},
        LINE | {"data": {"x": {"normal": [0, 1]}, "y": "x"}},
        LINE | {"grid": {"gamma": {"from": 0, "to": 1, "step": 0.5}}},
        LINE | {"solve": {"b": {"so_that": "mean(y) == b"}}},
        LINE | {"steps": {"first": {"formula": "y ~ x"}}},
        LINE | {"steps": {"first": {"model": "y ~ x", "family": "logit"}}},
        LINE | {"methods": ["hc33"]},
        LINE | {"methods": []},
        LINE | {"methods": [{"bootstrap": "pears"}]},
        LINE | {"grid": {"gamma": [0, 1]}, "methods": [{"bootstrap": "pairs", "interval": ["bca", "percentil"]}]},
        LINE | {"methods": [{"bootstrap": "pairs", "B": 99}]},
        LINE | {"methods": [{"se": "hc3", "resamples": 99}]},
        LINE | {"methods": [{"interval": "bca"}]},
        LINE | {"methods": [{"statistic": "mean(y)", "reference": "normal(0, 1)", "tails": "two"}]},
        LINE | {"methods": [{"python": "own.py:f", "interval": "bca"}]},
        SELECTION | {"methods": ["hc3"]},
        SELECTION | {"criteria": ["sic"]},
        SELECTION | {"criteria": [{"cv": {"leave_out": 5}}]},
        DIVERGENCE | {"methods": ["hc3"]},
        DIVERGENCE | {"targets": ["x"]},
    ],
)
def test_a_slip_fails_both(validator, study):
    assert not validator.is_valid(study)
    with pytest.raises(coverlab.InputError):
        coverlab.check(study)


def test_an_editor_is_offered_only_keys_that_the_top_level_takes(validator):
    def offered(schema):
        branches = [*schema.get("allOf", ()), *(schema[side] for side in ("then", "else") if side in schema)]
        return {*schema.get("properties", ()), *(key for branch in branches for key in offered(branch))}

    assert offered(validator.schema) == {*SHARED_KEYS}.union(*studies.keys_by_kind().values())


def test_no_meaning_is_of_a_key_that_has_gone(validator):
    text = json.dumps(validator.schema)
    assert not [key for key, meaning in MEANINGS.items() if json.dumps(meaning) not in text]


def test_the_list_has_each_shipped_experiment_under_one_subject():
    lines = printed("new", "--list").splitlines()
    assert sorted(line.split()[0] for line in lines if line.startswith(" ")) == sorted(templates.templates())
    assert lines.index("Model selection") + 1 == lines.index(f"  {'aic-vs-bic':23}AIC against BIC as n grows.")
