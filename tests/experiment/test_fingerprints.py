"""An edit to anything that a user's function reaches must be noticed, and nothing else."""

import functools
import importlib
import subprocess
import sys

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, stats

import coverlab
from coverlab import InputError
from coverlab.experiment.fingerprint import fingerprint

HELPER = """
import functools
SCALE = {scale}
def _inner(y): return y.std() * {inner}
def se(y): return _inner(y) * SCALE
@functools.cache
def cached(n): return n * {cached}
class Rule:
    @staticmethod
    def width(y): return {width}
    @property
    def factor(self): return {factor}
"""
USUAL = {"scale": 1, "inner": 1, "cached": 1, "width": 1, "factor": 1}


@pytest.fixture
def helper(tmp_path, monkeypatch):
    """Writes the module with some numbers changed, and gives it freshly imported."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(**changes):
        (tmp_path / "own_helper.py").write_text(HELPER.format(**USUAL | changes))
        sys.modules.pop("own_helper", None)
        return importlib.import_module("own_helper")

    yield write
    sys.modules.pop("own_helper", None)


def importing(data):
    import own_helper

    return own_helper.se(data["y"])


@pytest.mark.parametrize(
    ("make", "edit"),
    [
        (lambda module: lambda data: module.se(data), "inner"),
        (lambda module: lambda data: module.se(data), "scale"),
        (lambda module: lambda data, se=module.se: se(data), "inner"),
        (lambda module: lambda data: getattr(module, data)(), "cached"),
        (lambda module: lambda data: module.cached(data), "cached"),
        (lambda module: lambda data: module.Rule.width(data), "width"),
        (lambda module: lambda data, rule=module.Rule(): rule.factor, "factor"),  # noqa: B008
        (lambda module: functools.partial(np.vectorize(module.se), 1), "inner"),
        (lambda module: np.errstate(all="ignore")(module.se), "inner"),
        (lambda module: numba.njit(module.se), "scale"),
        (lambda module: importing, "inner"),
    ],
)
def test_an_edit_in_another_module_is_noticed(helper, make, edit):
    assert fingerprint(make(helper())) == fingerprint(make(helper())) != fingerprint(make(helper(**{edit: 2})))


def test_edited_code_is_not_mixed_with_old_results(helper, tmp_path):
    def study(module):
        def method(data):
            return data["y"].mean(), module.se(data["y"])

        return {"n": 5, "data": {"y": "normal(0, 1)"}, "targets": ["mean(y)"], "methods": [method]}

    coverlab.run(study(helper()), tmp_path / "out", 1, replicates=10)
    assert len(coverlab.run(study(helper(width=2)), tmp_path / "out", 1, replicates=20).replicates()) == 20
    with pytest.raises(InputError, match="changed"):
        coverlab.run(study(helper(inner=2)), tmp_path / "out", 1, replicates=30)


def test_a_list_counts_unless_it_is_only_added_to():
    def make(log, settings):
        return lambda data: (log.append(data), settings[0])

    assert fingerprint(make([], [1])) == fingerprint(make([5], [1])) != fingerprint(make([], [2]))


@pytest.mark.parametrize(
    "make",
    [
        lambda a: interpolate.CubicSpline([0, 1, 2], [0, a, 1]),
        lambda a: pd.Series([1, 2], [0, a]),
        lambda a: (stats.norm if a == 1 else stats.logistic)(0, 1),
        lambda a: np.sin if a == 1 else np.cos,
        lambda a: np.mean if a == 1 else np.median,
        lambda a: range(a),
        lambda a: [stats.norm(a).cdf],
    ],
)
def test_what_a_librarys_object_holds_counts(make):
    def holding(value):
        return lambda data: value

    assert fingerprint(holding(make(1))) == fingerprint(holding(make(1))) != fingerprint(holding(make(2)))


@pytest.mark.long
def test_it_is_the_same_in_another_process_and_after_use():
    script = """
import numpy as np, pandas as pd, statsmodels.api as sm
from scipy import stats
from coverlab.experiment.fingerprint import fingerprint
LAW, TABLE = stats.t(5), pd.DataFrame({"a": ["x", "y"]})
def method(data):
    return LAW.ppf(0.9), LAW.rvs(), stats.norm.cdf(1), TABLE["a"], sm.OLS, np.log(2), {"p", "q"}
before = fingerprint(method)
method(None)
print(before == fingerprint(method), before.hex())
"""
    first, second = (subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2))
    assert first == second and first.startswith("True")
