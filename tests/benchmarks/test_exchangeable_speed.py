"""A random intercept and GEE: beside a loop in R, and on tables of growing size."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import coverlab
from coverlab.api.bench import runner
from coverlab.api.bench.workloads import gee, random_intercept

R_LOOP = """
once <- function() {
  d <- data.frame(id = rep(1:20, each = 10), z = rep(rbinom(20, 1, 0.5), each = 10), x = rnorm(200))
  eta <- 0.5 * d$z + d$x + rep(rnorm(20, 0, 0.5), each = 10)
  FIT
}
cat(min(replicate(5, system.time(for (r in 1:40) suppressMessages(once()))[["elapsed"]])) / 40)
"""
IN_R = {
    "a random intercept with Satterthwaite's df, beside lmerTest": (
        random_intercept,
        "d$y <- eta + rnorm(200); coef(summary(lmerTest::lmer(y ~ z + x + (1 | id), d)))[2, ]",
    ),
    "logistic GEE, beside geepack": (
        gee,
        "d$y <- rbinom(200, 1, plogis(eta))\n"
        "coef(summary(geepack::geeglm(y ~ z + x, binomial, d, id = id, corstr = 'exchangeable')))[2, ]",
    ),
}


@pytest.mark.parametrize("case", IN_R)
def test_beside_r(table, case):
    if not shutil.which("Rscript"):
        pytest.skip("it needs R, with the lmerTest and geepack packages")
    study, fit = IN_R[case]
    loop = subprocess.run(["Rscript", "-e", R_LOOP.replace("FIT", fit)], capture_output=True, text=True, check=True)
    theirs, ours = float(loop.stdout), runner.seconds_a_replicate(study(), threads=1)
    words = f"{1e6 * ours:.1f} microseconds, against {1e6 * theirs:,.0f}: {theirs / ours:,.0f} times"
    table("exchangeable", case=f"20 clusters of 10 on one core: {case}", measured=words)


@pytest.mark.parametrize("size", [5, 2000])
@pytest.mark.parametrize("kind", ["a random intercept", "logistic GEE"])
def test_on_a_table(table, seconds, kind, size):
    def spent(rows):
        rng = np.random.default_rng(1)
        site, x = rng.integers(rows // size, size=rows), rng.normal(size=rows)
        frame = pd.DataFrame({"site": site, "x": x, "y": x + rng.normal(size=rows)[site] + rng.normal(size=rows)})
        if kind == "a random intercept":
            return seconds(lambda: coverlab.fit("y ~ x + (1 | site)", frame).table())
        return seconds(lambda: coverlab.fit("I(y > 0) ~ x", frame, "logistic", "site", working="exchangeable").table())

    words = "; ".join(f"{rows:,} rows, {1e3 * spent(rows):,.0f} ms" for rows in (10**4, 10**5, 10**6))
    table(
        "exchangeable", case=f"{kind} on a table, with its usual errors, in clusters of about {size:,}", measured=words
    )
