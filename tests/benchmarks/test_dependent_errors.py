"""Errors for dependent rows: beside a loop in R, and as a table grows."""

import shutil
import subprocess
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import coverlab
from coverlab.api.bench import runner

NEWEY_WEST = {
    "replicates": 2_000_000,
    "n": 200,
    "data": {"x": "0.5 * lag(x, start=0) + normal(0, 1)", "e": "0.5 * lag(e, start=0) + normal(0, 1)", "y": "x + e"},
    "model": "y ~ x",
    "targets": ["x"],
    "truth": 1,
    "methods": [{"se": "hac", "lags": 4}],
}
R_LOOP = """
series <- function() as.numeric(filter(rnorm(200), 0.5, "recursive"))
once <- function() {
  x <- series()
  d <- data.frame(x = x, y = x + series())
  sandwich::NeweyWest(lm(y ~ x, d), lag = 4, prewhite = FALSE)[2, 2]
}
cat(min(replicate(5, system.time(for (r in 1:300) once())[["elapsed"]])) / 300)
"""
ON_A_TABLE = {
    "hac, Andrews' bandwidth": {"se": "hac"},
    "hac, quadratic spectral": {"se": "hac", "kernel": "qs"},
    "ewc": {"se": "ewc"},
    "two-way cr1": {"se": "cr1", "cluster": "firm + year"},
}


def test_beside_r(table):
    """The run also samples a long series once, for the asymptotic measures."""
    if not shutil.which("Rscript"):
        pytest.skip("it needs R, with the sandwich package")
    theirs = float(subprocess.run(["Rscript", "-e", R_LOOP], capture_output=True, text=True, check=True).stdout)
    ours = runner.seconds_a_replicate(NEWEY_WEST, threads=1)
    words = f"{1e6 * ours:.2f} microseconds, against {1e6 * theirs:,.0f}: {theirs / ours:.0f} times"
    case = "Newey-West, n = 200, 2 million replicates on one core, beside lm and NeweyWest in R"
    table("dependent-errors", case=case, measured=words)
    assert theirs / ours >= 500


@pytest.mark.parametrize("name", ON_A_TABLE)
def test_on_a_table(table, seconds, name):
    words = []
    for rows in (100_000, 1_000_000):
        rng = np.random.default_rng(1)
        x, e = signal.lfilter([1], [1, -0.9], rng.normal(size=(2, rows)))
        frame = pd.DataFrame({"x": x, "y": x + e, "firm": rng.integers(rows // 50, size=rows)})
        frame["year"] = rng.integers(50, size=rows)
        errors = partial(lambda frame: coverlab.fit("y ~ x", frame).se(ON_A_TABLE[name]), frame)
        spent = seconds(errors)
        tracemalloc.start()
        errors()
        words.append(f"{1e3 * spent:,.0f} ms and {tracemalloc.get_traced_memory()[1] / 2**20:,.0f} MiB")
        tracemalloc.stop()
    table("dependent-errors", case=f"A fit and its {name}: 100,000 rows; 1,000,000", measured="; ".join(words))
