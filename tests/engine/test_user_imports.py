"""An edit in any module that the user's code imports is followed, and is never mixed with earlier results."""

import collections
import functools
import sys

import numpy as np
import pytest

import coverlab
from coverlab import InputError
from coverlab.experiment.fingerprint import fingerprint

METHOD = "\ndef f(data, rng):\n    return {}, 1.0\n"
OS_PATH = "import os, sys\nsys.path.insert(0, os.path.join(os.path.dirname(__file__), {}))\n"
PATHLIB = (
    "import sys\nfrom pathlib import Path\nTOP = Path(__file__).resolve().parents[1]\nsys.path += [str(TOP / 'lib')]\n"
)
LAYOUTS = {
    "subfolder": ("study/lib/shared.py", OS_PATH.format("'lib'") + "import shared", "shared.K"),
    "sibling": ("lib/shared.py", OS_PATH.format("'..', 'lib'") + "from shared import K", "K"),
    "pathlib": ("lib/pack/shared.py", PATHLIB + "from pack import shared", "shared.K"),
    "by name": ("study/shared.py", "from importlib import import_module", "import_module('shared').K"),
    "search path": ("elsewhere/box/shared.py", "import box.shared", "box.shared.K"),
}


@pytest.fixture(autouse=True)
def own_imports(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    yield
    for name in ("shared", "pack", "pack.shared", "box", "box.shared"):
        sys.modules.pop(name, None)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def study(tmp_path, code):
    write(tmp_path / "study/own.py", code)
    method = {"name": "own", "python": f"{tmp_path}/study/own.py:f"}
    return {"n": 5, "replicates": 8, "data": {"y": "normal(0, 1)"}, "targets": ["mean(y)"], "methods": [method]}


def run(experiment, out, **more):
    return set(coverlab.run(experiment, out, threads=1, progress=False, **more).replicates().estimate)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edited_helper_is_seen_wherever_it_is(tmp_path, layout):
    helper, head, value = LAYOUTS[layout]
    experiment, out = study(tmp_path, head + METHOD.format(value)), tmp_path / "out"
    write(tmp_path / helper, "K = 1")
    assert run(experiment, out) == run(experiment, out, replicates=16) == {1}
    write(tmp_path / helper, "K = 2")
    with pytest.raises(InputError, match=r"shared\.py has changed"):
        run(experiment, out, replicates=16)
    assert set(coverlab.replay(out, 0, 0).fits.estimate) == {1}
    assert run(experiment, out, replicates=16, redo=["own"]) == {2}


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ("import importlib\nshared = importlib.import_module('sha' + 'red')", "line 2: cannot tell which module"),
        ("import runpy\nshared = runpy.run_path('lib/shared.py')", "line 2: cannot tell which module"),
        (OS_PATH.format("'LIB'.lower()") + "import shared", "line 2: cannot tell which folder"),
        (OS_PATH.format("'lib'") + "import twice", "'twice' is in both"),
        ("from sys import path\npath.append(__file__[:-6] + 'lib')\nimport shared", r"shared\.py is imported in a way"),
    ],
)
def test_an_import_that_cannot_be_followed_is_refused(tmp_path, head, message):
    for name in ("lib/shared.py", "lib/twice.py", "twice.py"):
        write(tmp_path / "study" / name, "K = 1")
    with pytest.raises(InputError, match=message):
        run(study(tmp_path, head + METHOD.format(1)), tmp_path / "out")


def test_a_function_from_python_is_known_by_what_its_imports_import(tmp_path):
    def method(data, rng):
        return __import__("first").K, 1.0

    write(tmp_path / "elsewhere/first.py", "from shared import K")
    write(tmp_path / "elsewhere/shared.py", "K = 1")
    before = fingerprint(method)
    assert fingerprint(method) == before
    write(tmp_path / "elsewhere/shared.py", "K = 2")
    assert fingerprint(method) != before


def test_two_projects_in_one_process_each_run_and_keep_their_own_helper(tmp_path):
    for k in (1, 2):
        write(tmp_path / f"{k}/study/lib/shared.py", f"K = {k}")
        experiment = study(tmp_path / str(k), LAYOUTS["subfolder"][1] + METHOD.format("shared.K"))
        assert run(experiment, tmp_path / f"out{k}") == {k}
        assert [path.read_text() for path in tmp_path.glob(f"out{k}/inputs/*/shared.py")] == [f"K = {k}"]


def scaled(k):
    class Scaled(dict):
        def __missing__(self, key):
            return k

    return Scaled()


def decorated(k):
    class Shifted:
        def __init__(self, function):
            functools.update_wrapper(self, function)
            self.shift = k

    return Shifted(abs)


@pytest.mark.parametrize(
    "holder",
    [
        lambda k: collections.defaultdict(lambda: k),
        lambda k: np.frompyfunc(lambda x: x + k, 1, 1),
        lambda k: collections.deque([lambda: k]),
        lambda k: {"f": lambda: k}.get,
        lambda k: frozenset([lambda: k]),
        scaled,
        decorated,
    ],
    ids=["defaultdict", "frompyfunc", "deque", "bound method", "set", "subclass", "decorator"],
)
def test_code_inside_an_object_counts(holder):
    assert fingerprint(holder(1)) == fingerprint(holder(1)) != fingerprint(holder(2))
