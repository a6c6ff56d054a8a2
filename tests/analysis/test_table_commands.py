"""`coverlab bootstrap` and `coverlab select`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from typer.testing import CliRunner

import coverlab
from coverlab.api.cli import app


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(size=60), "z": rng.normal(size=60), "site": np.arange(60) // 5})
    frame["y"] = rng.poisson(np.exp(frame["x"] / 2))
    frame["gappy"], frame["same"] = frame["z"].mask(frame.index < 3), 1
    frame.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def invoke(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"interval": "bca", "resamples": 499, "level": 0.9, "seed": 3, "cluster": "site"},
        {"bootstrap": "block", "length": 7},
    ],
)
def test_bootstrap_prints_what_the_function_gives(table, options):
    done = invoke("bootstrap", table, "cor(x, y)", *(f"--{key}={value}" for key, value in options.items()))
    shown = dict(line.split() for line in done.stdout.split("\n\n")[1].splitlines())
    found, frame = coverlab.bootstrap("cor(x, y)", table, **options), pd.read_csv(table)
    assert done.exit_code == 0 and float(shown["estimate"]) == pytest.approx(frame["x"].corr(frame["y"]), rel=1e-5)
    assert shown == {name: f"{getattr(found, name):.6g}" for name in ("estimate", "se", "lower", "upper")}


def test_bootstrap_says_what_it_dropped_and_fails_without_limits(table):
    with pytest.raises(coverlab.InputError, match="gappy"):
        invoke("bootstrap", table, "mean(gappy)")
    assert "3 rows with missing values" in invoke("bootstrap", table, "mean(gappy)", "--missing=drop").stdout
    done = invoke("bootstrap", table, "mean(same)", "--interval=bca")
    assert done.exit_code == 1 and "Status: degenerate" in done.stdout


@pytest.mark.parametrize(
    ("words", "count"), [(["y ~ x + z", "--subsets"], 4), (["y ~ x + z", "--nested"], 2), (["y ~ x", "y ~ x + z"], 2)]
)
def test_select_has_statsmodels_criteria(table, words, count):
    done = invoke("select", table, *words, "--family=poisson")
    expected = smf.poisson("y ~ x + z", pd.read_csv(table)).fit(disp=False)
    heading, *rows = done.stdout.splitlines()
    last = dict(zip(heading.split()[::-1], rows[-1].split()[::-1], strict=False))
    assert len(rows) == count and (last["aic"], last["bic"]) == (f"{expected.aic:.3f}", f"{expected.bic:.3f}")


def test_select_takes_criteria_and_says_what_went_wrong(table):
    done = invoke("select", table, "y ~ x", "y ~ gappy", "--criteria=aicc, cp", "--cv=5", "--missing=drop")
    assert all(text in done.stdout for text in ("3 rows with", "weight_aicc", "delta_cp", "cv 5"))
    assert invoke("select", table, "y ~ same", "y ~ x + same").exit_code == 1
    for words in (["y ~ x"], ["y ~ x", "y ~ z", "--subsets"], ["y ~ x", "--subsets", "--nested"]):
        with pytest.raises(coverlab.InputError, match="several formulas"):
            invoke("select", table, *words)
