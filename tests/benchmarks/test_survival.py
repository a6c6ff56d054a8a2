"""Cox regression: beside a loop in R, and on tables of growing size."""

import shutil
import subprocess

import pytest

import coverlab
from coverlab.api.bench import runner
from hazards import patients

STUDY = {
    "replicates": 300_000,
    "n": 300,
    "data": {"x": "bernoulli(0.5)", "t": "weibull(1.5, (0.1 * exp(-0.5 * x))^(-1 / 1.5))"},
    "model": "Surv(min(t, 5), t < 5) ~ x",
    "family": "cox",
    "truth": -0.5,
    "methods": ["observed"],
}
R_LOOP = """
library(survival)
once <- function() {
  x <- rbinom(300, 1, 0.5)
  t <- rweibull(300, 1.5, (0.1 * exp(-0.5 * x))^(-1 / 1.5))
  sqrt(vcov(coxph(Surv(time, event) ~ x, data.frame(x, time = pmin(t, 5), event = t < 5))))
}
cat(min(replicate(5, system.time(for (r in 1:200) once())[["elapsed"]])) / 200)
"""


def test_beside_r(table):
    if not shutil.which("Rscript"):
        pytest.skip("it needs R, with the survival package")
    theirs = float(subprocess.run(["Rscript", "-e", R_LOOP], capture_output=True, text=True, check=True).stdout)
    ours = runner.seconds_a_replicate(STUDY, threads=1)
    words = f"{1e6 * ours:.1f} microseconds, against {1e6 * theirs:,.0f}: {theirs / ours:.0f} times"
    table("survival", case="Cox at n = 300 on one core, beside coxph in R", measured=words)


@pytest.mark.parametrize("rows", [10_000, 100_000, 1_000_000])
def test_on_a_table(table, seconds, rows):
    frame = patients(rows)
    spent = seconds(lambda: coverlab.fit("Surv(time, event) ~ x + z", frame, "cox").se("sandwich"))
    table("survival", case=f"Cox and its sandwich, 2 columns, {rows:,} rows", measured=f"{1e3 * spent:,.1f} ms")
