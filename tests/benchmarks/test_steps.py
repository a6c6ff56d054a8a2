"""Studies with steps: beside a loop in R, after an edit, and on a table."""

import shutil
import subprocess
from functools import partial

import numpy as np
import pandas as pd
import pytest

import coverlab
from coverlab.api.bench import runner
from coverlab.api.bench.workloads import ipw
from coverlab.experiment import document
from helpers import command, measured

R_LOOP = """
once <- function() {
  d <- data.frame(x1 = rnorm(500), x2 = rnorm(500), x3 = rnorm(500))
  d$z <- rbinom(500, 1, plogis(0.5 * d$x1 - 0.3 * d$x2))
  d$y <- d$z + d$x1 + 0.5 * d$x2 + rnorm(500)
  e <- fitted(glm(z ~ x1 + x2 + x3, binomial, d))
  sandwich::sandwich(lm(y ~ z, d, weights = z / e + (1 - z) / (1 - e)))[2, 2]
}
cat(min(replicate(5, system.time(for (r in 1:200) once())[["elapsed"]])) / 200)
"""


def test_beside_r(table):
    """R's error takes the weights as known, which is less work."""
    if not shutil.which("Rscript"):
        pytest.skip("it needs R, with the sandwich package")
    theirs = float(subprocess.run(["Rscript", "-e", R_LOOP], capture_output=True, text=True, check=True).stdout)
    ours = runner.seconds_a_replicate(ipw(), threads=1)
    words = f"{1e6 * ours:.1f} microseconds, against {1e6 * theirs:,.0f}: {theirs / ours:.0f} times"
    table("steps", case="ipw on one core, beside glm, lm and sandwich in R", measured=words)


def test_an_edit_to_an_estimate(table, tmp_path):
    def run(estimate, *more):
        method = {"name": "mine", "estimate": estimate, "se": "sandwich"}
        study = ipw() | {"replicates": 1000, "methods": ["sandwich", method]}
        (tmp_path / "study.yaml").write_bytes(document.to_yaml(document.from_python(study)))
        arguments = command("run", tmp_path / "study.yaml", "--out", tmp_path / "out", *more)
        return measured(arguments, COVERLAB_CACHE=str(tmp_path / "cache"))[0]

    table("steps", case="ipw with one more estimate, first run", measured=f"{run('mean((2 * z - 1) * w * y)'):.1f} s")
    edits = ("sum(z * w * y) / sum(z * w) - mean(y, subset=z == 0)", "log(mean(z * w * exp(y)))")
    slowest = max(run(edit, "--redo", "mine") for edit in edits)
    table("steps", case="the whole command after an edit to that estimate", measured=f"{slowest:.1f} s")


@pytest.mark.parametrize("rows", [500, 1_000_000])
def test_on_a_table(table, seconds, rows):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["x1", "x2", "x3", "y"]).assign(
        z=rng.integers(2, size=rows)
    )
    steps = ipw()["steps"] | {"weighted": {"model": "y ~ z", "weights": "w"}}
    spent = seconds(partial(coverlab.estimate, "coef(weighted, z)", frame, steps, se="sandwich"))
    table("steps", case=f"coverlab.estimate of ipw, {rows:,} rows", measured=f"{1e3 * spent:,.1f} ms")
