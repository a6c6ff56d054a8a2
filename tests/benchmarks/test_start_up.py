"""Whole processes, with an empty compile cache and then with a full one."""

import itertools
import sys

import pytest

from coverlab.api import templates
from coverlab.api.bench.workloads import ols
from coverlab.experiment import document
from helpers import ROOT, command, measured

TABLE = """
import coverlab, numpy, pandas
rng = numpy.random.default_rng(1)
frame = pandas.DataFrame({"x": rng.normal(size=200), "y": rng.normal(size=200), "z": rng.integers(2, size=200)})
"""
CALLS = {
    "coverlab.estimate, a mean": "coverlab.estimate('mean(y)', frame)",
    "coverlab.estimate, ipw": "coverlab.estimate('mean(z * y / e)', frame, {'fit': {'model': 'z ~ x', 'family': "
    "'logistic'}, 'e': 'fitted(fit)'})",
    "coverlab.fit with hc3": "coverlab.fit('y ~ x + z', frame).se('hc3')",
    "coverlab.bootstrap, bca": "coverlab.bootstrap('cor(x, y)', frame, interval='bca', seed=1)",
    "coverlab.select": "coverlab.select({'subsets': 'y ~ x + z'}, frame)",
}


@pytest.fixture
def seconds_of(tmp_path):
    """A command's, with the cache of that name."""
    return lambda args, cache="cache": measured(args, COVERLAB_CACHE=str(tmp_path / cache))[0]


@pytest.fixture
def running(tmp_path):
    """The command that runs a file into a new folder."""
    numbers = itertools.count()
    return lambda file, *more: command("run", file, "--out", tmp_path / str(next(numbers)), *more)


def add(table, case, first, again):
    table("start-up", case=case, first_run=f"{first:.1f}", again=f"{again:.1f}")


def test_help(table, seconds_of):
    add(table, "coverlab --help", seconds_of(command("--help")), seconds_of(command("--help")))


def test_a_small_study(table, seconds_of, running, tmp_path):
    small, file = ols(50, 1) | {"replicates": 1000}, tmp_path / "study.yaml"
    edited = small | {"data": {"x1": "normal(0, 1)", "y": "x1 + sin(x1) + student_t(5)"}}
    for case, study in (("a small study", small), ("the same, after an edit to its data", edited)):
        file.write_bytes(document.to_yaml(document.from_python(study)))
        first, again = (min(seconds_of(running(file), cache) for cache in "abc") for _ in range(2))
        add(table, case, first, again)


@pytest.mark.parametrize("case", CALLS)
def test_a_call_on_a_table(table, seconds_of, case):
    script = [sys.executable, "-c", TABLE + CALLS[case]]
    add(table, case, seconds_of(script), seconds_of(script))


def test_the_shipped_experiments(table, seconds_of, running):
    def timed(name):
        return seconds_of(running(ROOT / f"experiments/{name}.yaml", "--replicates", 8), cache=name)

    times = sorted((timed(name), name) for name in templates.templates())
    for words, (first, name) in (("median", times[len(times) // 2]), ("slowest", times[-1])):
        add(table, f"the {words} shipped experiment: {name}", first, timed(name))
