"""What a user's type checker sees of the installed package."""

import ast
import importlib
import os
import subprocess
import sys
import zipfile

import pytest

import coverlab
from helpers import ROOT

SCRIPT = """\
import coverlab

results: coverlab.Results = coverlab.run("study.yaml", threads=2)
text: str = results.table("coverage", where={"n": [25]}, digits=3)
fit: coverlab.Fitted = coverlab.fit("y ~ x", {"x": [1.0], "y": [2.0]})
numbers: list[float] = [fit.aic, coverlab.kl([1.0], [1.0]), coverlab.bootstrap("mean(y)", "table.csv").lower]
coverlab.run("study.yaml", threads="two")  # wrong
coverlab.summarise("table.csv")  # wrong
coverlab.test("table.csv", model="y ~ x").pvalue  # wrong
word: str = coverlab.entropy("poisson(3)")  # wrong
coverlab.check("study.yaml").seconds.upper()  # wrong
"""


def test_the_stub_has_the_names_that_are_imported_on_use():
    stub = ast.parse((ROOT / "harness/coverlab/__init__.pyi").read_text())
    homes = {name.name: line.module for line in stub.body if isinstance(line, ast.ImportFrom) for name in line.names}
    assert homes.keys() == set(coverlab.__all__)
    for name, home in homes.items():
        assert getattr(coverlab, name) is getattr(importlib.import_module(home), name)


@pytest.mark.long
def test_mypy_finds_the_mistakes_in_a_users_script_and_no_others(tmp_path):
    pytest.importorskip("mypy")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "installed"), "MYPY_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "mypy", "--strict", "script.py"]
    printed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    found = [int(line.split(":")[1]) for line in printed.splitlines() if ": error:" in line]
    assert found == [k for k, line in enumerate(SCRIPT.splitlines(), 1) if line.endswith("# wrong")], printed
