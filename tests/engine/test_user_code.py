import sys
from types import SimpleNamespace

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import coverlab
from coverlab import InputError
from coverlab.experiment.fingerprint import fingerprint
from folders import write
from helpers import LINE, assert_near, records, value
from waiting import exit_code

CODE = """
import numba
import numpy as np

def slope(data, rng):
    x, y = data["x"] - data["x"].mean(), data["y"] - data["y"].mean()
    if data["x"][0] > 1.5:
        raise ValueError("too <far>")
    b = (x * y).sum() / (x * x).sum()
    return b, np.sqrt(((x * (y - b * x)) ** 2).sum()) / (x * x).sum()

def noise(data, rng, level):
    z = rng.normal()
    return z, z - level, z + level

compiled_slope, compiled_noise = numba.njit(slope), numba.njit(noise)
"""


@pytest.mark.parametrize(("prefix", "threads"), [("", 1), ("", 2), ("compiled_", 2)])
def test_your_method_sees_the_same_data_and_its_exceptions_are_statuses(run, tmp_path, prefix, threads):
    (tmp_path / "own.py").write_text(CODE)
    methods = [{"name": name, "python": f"{tmp_path}/own.py:{prefix}{name}"} for name in ("slope", "noise")]
    results = run(
        LINE,
        threads,
        replicates=1500,
        level=[0.5, 0.9],
        methods=[{"name": "hc0", "se": "hc0", "reference": "normal"}, *methods],
    )
    own, built_in, noise = (
        records(results).query("method == @name").reset_index(drop=True) for name in ("slope", "hc0", "noise")
    )
    fine = own["status"] == "ok"
    assert set(own["status"]) == {"ok", "error: ValueError: too <far>"} and "too <far>" in results.table()
    np.testing.assert_allclose(own[fine].iloc[:, 5:9], built_in[fine].iloc[:, 5:9], rtol=1e-9)
    assert_near(results, "failed_error", 0.0668, method="slope")
    assert_near(results, "empirical_se", 1, method="noise")
    np.testing.assert_allclose(noise["upper"] - noise["estimate"], noise["level"])
    assert (
        noise["estimate"].nunique() == 1500
        and coverlab.replay(results.path, 0, 1499).fits["estimate"].iloc[-1] == noise["estimate"].iloc[-1]
    )


def test_a_callable_with_grid_values_and_named_targets(run):
    def shifted(data, rng, a):
        return {"estimate": pd.Series({"second": a, "first": data["y"].mean()}), "se": [0.2, 1]}

    study = {
        "n": 25,
        "replicates": 300,
        "grid": {"a": [3]},
        "data": {"y": "normal(0, 1)"},
        "targets": ["first", "second"],
    }
    one, two = (run(study, threads, truth={"first": 0, "second": 2}, methods=[shifted]) for threads in (1, 2))
    assert one.summary.equals(two.summary) and value(one, "bias", target="second") == 1
    assert_near(one, "coverage", 0.95, target="first")
    with pytest.raises(InputError, match=r"must return \(estimate, se\)"):
        run(LINE, 1, methods=[lambda data, rng: "oops"])


def test_a_generator_follows_an_edit_and_a_changed_one_is_not_resumed(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "replicates: 500\nn: 20\ndata: {python: make.py:make, columns: "
        "[y]}\nmodel: y ~ 1\ntruth: 0\nmethods: [fisher]\n"
    )
    (tmp_path / "make.py").write_text(
        "from shift import SHIFT\ndef make(n, rng):\n    return {'y': rng.normal(SHIFT, 1, n)}\n"
    )
    (tmp_path / "shift.py").write_text("SHIFT = 0\n")
    assert_near(coverlab.run(tmp_path / "s.yaml", tmp_path / "a", 1), "coverage", 0.95)
    (tmp_path / "shift.py").write_text("SHIFT = 9\n")
    with pytest.raises(InputError, match=r"shift\.py has changed"):
        coverlab.run(tmp_path / "s.yaml", tmp_path / "a", 1)
    assert coverlab.replay(tmp_path / "a", 0, 0).data["y"].abs().max() < 5
    assert_near(coverlab.run(tmp_path / "s.yaml", tmp_path / "a", 1, overwrite=True), "mean", 9)


def test_your_criterion(run):
    def akaike(loglik, k):
        return 2 * k - 2 * loglik

    study = {
        "study": "selection",
        "n": 20,
        "replicates": 200,
        "data": LINE["data"],
        "candidates": {"subsets": "y ~ x + I(x^2)"},
    }
    results = run(study, 1, criteria=["aic", akaike, {"name": "compiled", "python": numba.njit(akaike)}], risk=True)
    assert records(results).pivot(index="replicate", columns="method", values="target").nunique(axis=1).max() == 1
    assert value(results, "kl_risk", method="akaike") == pytest.approx(value(results, "kl_risk", method="aic"))


@pytest.mark.long
def test_only_run_and_replay_import_your_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text("open('imported', 'w').close()\n" + CODE)
    write(tmp_path / "s.yaml", LINE | {"replicates": 20, "methods": ["hc3", {"python": "own.py:slope"}]})
    assert exit_code("run", "s.yaml", "--out", "a", "--threads", 1) == 0
    (tmp_path / "imported").unlink()
    for args in (["check", "s.yaml"], ["show", "a"], ["report", "a"]):
        assert exit_code(*args) == 0 and not (tmp_path / "imported").exists()


def _study(method):
    return {"n": 5, "replicates": 20, "data": {"y": "normal(0, 1)"}, "model": "y", "methods": [method]}


@pytest.mark.long
@pytest.mark.parametrize("init", [True, False])
def test_an_edit_in_a_subpackage_is_followed_and_not_resumed(tmp_path, init):
    (tmp_path / "lib").mkdir()
    if init:
        (tmp_path / "lib/__init__.py").write_text("")
    (tmp_path / "lib/util.py").write_text("from .deep import SHIFT")
    (tmp_path / "own.py").write_text("from lib import util\ndef f(data, rng, n):\n    return util.SHIFT + n, 1.0")
    study = _study({"python": f"{tmp_path}/own.py:f"}) | {"targets": ["mean"]}
    for shift in (1, 2):
        (tmp_path / "lib/deep.py").write_text(f"SHIFT = {shift}")
        assert (coverlab.run(study, tmp_path / f"out{shift}").replicates().estimate == shift + 5).all()
    with pytest.raises(InputError, match=r"deep\.py has changed"):
        coverlab.run(study, tmp_path / "out1", replicates=40)


class _Constant:
    def __init__(self, value):
        self.value = value

    def __call__(self, data):
        return self.value, 1.0


def _closure(held):
    return lambda data: (held, 1.0)


@pytest.mark.parametrize(
    "make",
    [
        _Constant,
        lambda a: _Constant(a).__call__,
        lambda a: _closure({"a": [a]}),
        lambda a: _closure(SimpleNamespace(a=a)),
        lambda a: _closure(pd.DataFrame({"a": [a], "b": ["text"]})),
        lambda a: _closure(stats.norm(a)),
    ],
)
def test_a_callable_is_known_by_the_values_it_holds(make):
    assert fingerprint(make(1.0)) == fingerprint(make(1.0)) != fingerprint(make(5.0))


@pytest.mark.long
def test_an_exit_in_a_method_is_a_failed_replicate(tmp_path):
    study = _study(lambda data: sys.exit(0) if data["y"][0] > 0 else (0.0, 1.0)) | {"targets": ["mean"]}
    results = coverlab.run(study, tmp_path / "out")
    assert results.finished and set(results.replicates().status) == {"ok", "error: SystemExit: 0"}


def test_a_criterion_s_series_is_matched_by_label(tmp_path):
    def own(loglik, k, candidates):
        return pd.Series(2 * k - 2 * loglik, candidates).sort_values()

    study = {"study": "selection", "n": 30, "replicates": 50, "data": {"x": "normal(0, 1)", "y": "normal(x / 3, 1)"}}
    found = coverlab.run(study | {"candidates": {"subsets": "y ~ x"}, "criteria": ["aic", own]}, tmp_path / "out", 1)
    first, second = (list(rows.target) for _, rows in found.replicates().groupby("method", observed=True))
    assert first == second and len(set(first)) == 2
