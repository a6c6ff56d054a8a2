"""Code that takes random numbers from elsewhere than `rng` cannot be checked, and still loses no finished work."""

import random

import numba
import numpy as np
import pytest

import coverlab
from coverlab import InputError
from coverlab.engine import agenda
from coverlab.engine.tally import Tally
from folders import MEANS
from helpers import rows

CODE = """
import random

def always(data):
    return data["y"].mean() + random.random(), 1.0

def seldom(data):
    return data["y"].mean() + (random.random() < 0.05), 1.0

def opens(data):
    with open(__file__ + ".se") as file:
        return data["y"].mean(), float(file.read())

def draw(n):
    return {"y": [random.random() for _ in range(n)]}
"""


@pytest.fixture
def study(tmp_path):
    def with_methods(*names):
        return MEANS | {"methods": ["fisher", *({"python": f"{tmp_path}/own.py:{name}"} for name in names)]}

    random.seed(1)
    (tmp_path / "own.py").write_text(CODE)
    (tmp_path / "own.py.se").write_text("1")
    return with_methods


def kept(results, first=64):
    records = results.replicates(first=first)
    return records.sort_values(["scenario", "replicate", "method"])["estimate"].tolist()


@pytest.mark.parametrize("name", ["always", "seldom", "draw"])
def test_it_is_extended(study, tmp_path, capsys, name):
    generated = {"data": {"python": f"{tmp_path}/own.py:draw", "columns": ["y"]}, "truth": 0.5}
    own = study() | generated if name == "draw" else study(name)
    before = kept(coverlab.run(own, tmp_path / "out", 1))
    for replicates in (128, 200):
        results = coverlab.run(own, tmp_path / "out", 1, replicates=replicates)
        assert kept(results) == before and set(rows(results, "mean")["used"]) == {replicates}
        assert "differ each time" in capsys.readouterr().err


def test_it_is_resumed(study, tmp_path, monkeypatch):
    absorb, own = Tally.absorb, study("always") | {"grid": {"m": [0]}}

    def interrupted(job, start, stop, outcome):
        absorb(job, start, stop, outcome)
        if stop >= 32:
            job.snapshot()
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Tally, "absorb", interrupted)
        coverlab.run(own, tmp_path / "out", 1)
    before = kept(coverlab.load(tmp_path / "out"), 32)
    results = coverlab.run(own, tmp_path / "out", 1)
    assert len(before) == 64 and kept(results, 32) == before
    estimates = results.replicates().query("method == 'always'")["estimate"]
    assert rows(results, "mean", method="always")["value"].item() == pytest.approx(estimates.mean())


def test_the_methods_beside_it_are_still_checked(study, tmp_path):
    coverlab.run(study("always", "opens"), tmp_path / "out", 1)
    (tmp_path / "own.py.se").write_text("2")
    with pytest.raises(InputError, match=r"add --redo opens$"):
        coverlab.run(study("always", "opens"), tmp_path / "out", 1, replicates=128)


def test_healing_never_replaces_its_summary(study, tmp_path):
    own, out = study("always") | {"keep": 8}, tmp_path / "out"
    summary = coverlab.run(own, out, 1).summary
    min(out.glob("replicates/*")).unlink()
    healed = coverlab.run(own, out, 1)
    assert healed.summary.equals(summary) and len(healed.replicates()) == 3 * 2 * 8
    (out / "state/ledger.sqlite").unlink()
    with pytest.raises(InputError, match=r"cannot give the same sums again.*--redo fisher --redo always$"):
        coverlab.run(own, out, 1)
    assert coverlab.load(out).summary.equals(summary)
    assert coverlab.run(own, out, 1, redo=["fisher", "always"]).finished


@numba.njit
def uniform(data):
    return np.random.random(), 1.0


@pytest.mark.long
def test_a_head_that_is_not_held_takes_three_passes_at_most(run, monkeypatch, computed):
    monkeypatch.setattr(agenda, "HEAD_BYTES", 0)
    monkeypatch.setattr(agenda.Centring, "saves_work", False)
    results = run(MEANS | {"grid": {"m": [0]}, "keep": "none", "methods": [{"python": uniform}]}, 1)
    assert rows(results, "mean")["used"].item() == 64 and computed["uniform"] < 4 * 64
