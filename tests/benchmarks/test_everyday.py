"""Distributions' fits and draws, and very large tables, beside scipy.stats and statsmodels."""

import sys
import warnings
from functools import partial

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import coverlab
import peers
from coverlab.api.bench import runner
from coverlab.api.bench.workloads import logistic

LAWS = {
    "normal(1, 2)": (stats.norm(1, 2), {}),
    "lognormal(0, 0.5)": (stats.lognorm(0.5), {"floc": 0}),
    "exponential(2)": (stats.expon(scale=0.5), {"floc": 0}),
    "gamma(3, 1)": (stats.gamma(3), {"floc": 0}),
    "chisq(5)": (stats.chi2(5), {"floc": 0, "fscale": 1}),
    "beta(2, 5)": (stats.beta(2, 5), {"floc": 0, "fscale": 1}),
    "weibull(1.5, 2)": (stats.weibull_min(1.5, scale=2), {"floc": 0}),
    "logistic(0, 1)": (stats.logistic(), {}),
    "student_t(4)": (stats.t(4), {}),
    "cauchy(0, 1)": (stats.cauchy(), {}),
    "uniform(0, 1)": (stats.uniform(), None),
    "laplace(0, 1)": (stats.laplace(), None),
    "bernoulli(0.3)": (stats.bernoulli(0.3), None),
    "binomial(20, 0.3)": (stats.binom(20, 0.3), None),
    "binomial(500, 0.3)": (stats.binom(500, 0.3), None),
    "poisson(3)": (stats.poisson(3), None),
    "poisson(100)": (stats.poisson(100), None),
    "negative_binomial(6, 2)": (stats.nbinom(2, 0.25), None),
}


def looped(once):
    def loop(rng, count):
        with warnings.catch_warnings(action="ignore"):
            for _ in range(count):
                once(rng)

    return lambda: loop


def against(table, case, study, once, name="everyday", replicates=None):
    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # worker processes cannot import a test
    theirs = peers.seconds_a_replicate(looped(once), seconds=0.3)
    ours = runner.seconds_a_replicate(study, replicates=replicates or int(40 / theirs))
    table(name, case=case, microseconds=1e6 * ours, theirs=1e6 * theirs, ratio=theirs / ours)


@pytest.mark.parametrize("text", [text for text, (_, held) in LAWS.items() if held is not None])
def test_iid_families(table, text):
    (law, held), family = LAWS[text], text.split("(")[0]
    study = {"n": 100, "data": {"y": text}, "model": "y", "family": family, "methods": ["fisher"]}
    against(table, f"iid {family}", study, lambda rng: law.dist.fit(law.rvs(100, random_state=rng), **held))


def test_your_own_family(table):
    own = {"logpdf": "y * log(p) + (1 - y) * log(1 - p)", "parameters": {"p": "probability"}}
    built_in, written = (
        runner.seconds_a_replicate(logistic() | {"family": f, "methods": ["observed"]}, replicates=3e5)
        for f in ("logistic", own)
    )
    table(
        "engine",
        case="logistic as your own family, over the built-in one",
        measured=f"{written / built_in:.2f} times the time",
    )


@pytest.mark.parametrize("text", LAWS)
def test_monte_carlo_kl(table, text):
    p = LAWS[text][0]
    discrete = hasattr(p, "pmf")
    q, other = ("poisson(5)", stats.poisson(5)) if discrete else ("cauchy(0, 2)", stats.cauchy(0, 2))

    def once(rng):
        # SciPy's own formulas without its argument checks, as one would write them in NumPy.
        y = p.rvs(50_000, random_state=rng)
        logs = [
            (d.dist._logpmf if discrete else d.dist._logpdf)(y if discrete else y / 2, *d.args[: d.dist.numargs])
            for d in (p, other)
        ]
        return np.mean(terms := logs[0] - logs[1]), terms.std()

    theirs = peers.seconds_a_replicate(looped(once), seconds=0.2)
    ours = runner.seconds_a_replicate(
        {"study": "divergence", "n": 50_000, "p": text, "q": q}, replicates=int(2 / theirs)
    )
    table("divergence", p=text, nanoseconds_a_draw=ours * 2e4, NumPy=theirs * 2e4, ratio=theirs / ours)


def test_exact_divergences(table, seconds):
    times = {(p, q): seconds(partial(coverlab.kl, p, q), 0) for p in LAWS for q in LAWS}
    for function in (coverlab.hellinger, coverlab.total_variation, coverlab.jensen_shannon, coverlab.kolmogorov):
        times |= {
            (function.__name__, p, q): seconds(partial(function, p, q), 0) for p in LAWS for q in list(LAWS)[3::4]
        }
    slowest = max(times, key=times.get)
    measured = (
        f"median {1e3 * np.median(list(times.values())):.1f} ms, "
        f"slowest {1e3 * times[slowest]:.0f} ms ({', '.join(slowest)})"
    )
    table("engine", case=f"{len(times)} exact divergences", measured=measured)


def frame(n):
    return pd.DataFrame(np.random.default_rng(1).normal(size=(n, 5)), columns=["y", "x", "a", "b", "c"])


@pytest.mark.parametrize("n", [100, 1_000_000])
def test_fit(table, seconds, n):
    data, formula = frame(n), "y ~ x + a + b + c"
    ours = seconds(lambda: coverlab.fit(formula, data).se("hc3"))
    for words, model in (
        ("formula", lambda: smf.ols(formula, data)),
        ("arrays", lambda: sm.OLS(data.y, sm.add_constant(data.iloc[:, 1:]))),
    ):
        theirs = seconds(lambda model=model: model().fit(cov_type="HC3").bse)
        table(
            "tables",
            case=f"fit with hc3, {n:,} rows, against statsmodels with {words}",
            milliseconds=1e3 * ours,
            theirs=1e3 * theirs,
            ratio=theirs / ours,
        )


@pytest.mark.parametrize(
    ("n", "resamples", "interval"), [(30, 9999, "bca"), (1000, 9999, "bca"), (100_000, 299, "percentile")]
)
@pytest.mark.parametrize("statistic", ["mean(y)", "median(y)", "cor(x, y)"])
def test_bootstrap(table, seconds, statistic, n, resamples, interval):
    data = frame(n)
    function = {
        "mean": np.mean,
        "medi": np.median,
        "cor(": lambda x, y, axis: stats.pearsonr(x, y, axis=axis).statistic,
    }[statistic[:4]]
    columns = (data.x.to_numpy(), data.y.to_numpy())[statistic[0] != "c" :]
    ours = seconds(lambda: coverlab.bootstrap(statistic, data, interval, resamples))
    theirs = seconds(
        lambda: stats.bootstrap(
            columns, function, n_resamples=resamples, method=interval, paired=True, batch=10**7 // n
        )
    )
    case = f"bootstrap {statistic}, {n:,} rows, {resamples:,} resamples, {interval}"
    table("tables", case=case, milliseconds=1e3 * ours, theirs=1e3 * theirs, ratio=theirs / ours)
