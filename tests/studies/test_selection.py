import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import coverlab
from coverlab import InputError
from helpers import records, rows, value

SUBSETS = {
    "study": "selection",
    "replicates": 300,
    "n": 25,
    "data": {"x1..x3": "normal(0, 1)", "g": "categorical([0.3, 0.3, 0.4])", "y": "normal(1 + 0.5 * x1 + 0.3 * g, 1)"},
    "candidates": {"subsets": "y ~ x1 + C(g) + x2 + poly(x3, 2)"},
    "true_model": "y ~ C(g) + x1",
    "criteria": ["aic", "aicc", "bic", "hq", "cp", "tic", "loocv"],
}


def test_criteria_on_a_table_are_their_definitions():
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(30, 3)), columns=["y", "a", "b"]).assign(
        c=lambda f: 1 * (f.y + rng.normal(size=30) > 0)
    )
    found, fit = coverlab.select({"subsets": "y ~ a + b"}, data), smf.ols("y ~ a", data).fit()
    e, variance, h = fit.resid, fit.ssr / 30, fit.get_influence().hat_matrix_diag
    expected = {
        "k": 3,
        "aic": fit.aic + 2,
        "aicc": fit.aic + 2 + 24 / 26,
        "bic": fit.bic + np.log(30),
        "hq": -2 * fit.llf + 6 * np.log(np.log(30)),
        "tic": -2 * fit.llf + 2 * (h @ e**2 / variance + (np.mean(e**4) / variance**2 - 1) / 2),
        "cp": fit.ssr / smf.ols("y ~ a + b", data).fit().scale - 30 + 4,
        "loocv": np.mean((e / (1 - h)) ** 2),
    }
    assert list(found.index) == ["y ~ 1", "y ~ a", "y ~ b", "y ~ a + b"]
    assert dict(found.loc["y ~ a", list(expected)]) == pytest.approx(expected, rel=1e-10)
    assert_allclose(found["weight_aic"], special.softmax(-found["aic"] / 2))
    held = [smf.logit("c ~ a", data.drop(i)).fit(disp=0).predict(data.loc[[i]]).item() for i in range(30)]
    logistic = coverlab.select(["c ~ a"], data, "logistic", "loocv")
    assert logistic["loocv"].item() == pytest.approx(-stats.bernoulli.logpmf(data.c, held).mean())


def test_aicc_with_too_few_rows_cannot_win():
    data = {"x": range(1, 7), "y": [1.1, 2.3, 2.8, 4.4, 4.9, 6.2]}
    found = coverlab.select(["y ~ 1", *(f"y ~ poly(x, {degree})" for degree in range(1, 5))], data)
    assert_allclose(
        found.iloc[1][["k", "loglik", "aic", "bic"]].astype(float), [3, 0.8098206651, 4.380358670, 3.755637078]
    )
    assert_allclose(found["aicc"], [31.50734934, 16.38035867, 46.31340266, np.nan, np.nan])
    assert found["weight_aicc"].argmax() == 1


def test_candidates_use_the_same_rows():
    data = {
        "x": range(1, 11),
        "y": [14, 17, 35, 36, 58, 55, 76, 73, 95, 98],
        "z": [2, 7, None, 1, 4, None, 5, None, 3, 2],
    }
    with pytest.raises(InputError, match="'z' has a missing value"):
        coverlab.select({"nested": "y ~ x + z"}, data)
    found = coverlab.select({"nested": "y ~ x + z"}, data, missing="drop")
    assert_allclose(found[["n", "aic"]], [[7, 46.81402417], [7, 48.62677172]])


def test_a_separated_candidate_competes_at_its_supremum():
    data = {"x": [0] * 6 + [1] * 4, "y": [0, 1, 0, 0, 1, 0, 1, 1, 1, 1]}
    found = coverlab.select({"subsets": "y ~ x"}, data, "logistic").loc["y ~ x"]
    assert (found["status"], found["delta_aic"]) == ("separated", 0)
    assert found["loglik"] == pytest.approx(2 * np.log(1 / 3) + 4 * np.log(2 / 3), abs=1e-9)


NAMED = {name: {"model": "y", "family": name} for name in ("gamma", "lognormal", "weibull")}


@pytest.mark.long
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"n": 7, "criteria": ["aic", "aicc", "bic"]},
        {"data": SUBSETS["data"] | {"y": "1e9 + 1e4 * x1 + normal(g, 1)"}},
        {"candidates": {"nested": "y ~ 0 + x1 + x2 + x3"}, "true_model": "y ~ 0 + x1"},
        {
            "data": SUBSETS["data"] | {"y": "bernoulli(expit(2 * x1))"},
            "family": "logistic",
            "criteria": ["aic", "bic", "tic"],
        },
        {"data": {"y": "gamma(3, 1)"}, "candidates": NAMED, "true_model": "gamma", "criteria": ["aic", "tic", "loocv"]},
    ],
)
def test_a_study_chooses_what_separate_fits_of_its_data_do(run, changes):
    study = SUBSETS | changes
    results = run(study)
    frame = records(results).set_index(["replicate", "method"])
    for replicate in range(12):
        data = coverlab.replay(results.path, 0, replicate).data
        if "g" not in data or data["g"].nunique() == 3:
            table = coverlab.select(study["candidates"], data, study.get("family"), study["criteria"])
            for name in study["criteria"]:
                assert table.loc[frame.loc[(replicate, name), "target"], f"delta_{name}"] < 1e-8
                assert frame.loc[(replicate, name), "estimate"] == pytest.approx(table[name].min(), rel=1e-7, abs=1e-7)
    shares = rows(results, "selected", method="aic").set_index("target")["value"]
    assert dict(shares[shares > 0]) == pytest.approx(
        dict(frame.xs("aic", level=1)["target"].value_counts(normalize=True))
    )
    assert sum(value(results, name, method="aic") for name in ("correct", "overfit", "underfit")) == pytest.approx(1)


class Contaminated:
    def __init__(self, x):
        self.x = x

    def pdf(self, y):
        return 0.8 * stats.norm.pdf(y, self.x, 1) + 0.2 * stats.laplace.pdf(y, self.x + 1, 2)


@pytest.mark.long
@pytest.mark.parametrize(
    ("y", "family", "truth"),
    [
        ("x + 2 * student_t(5)", "gaussian", lambda x: stats.t(5, x, 2)),
        ("exp(normal(x / 4, 0.3))", "gaussian", lambda x: stats.lognorm(0.3, scale=np.exp(x / 4))),
        ("x + mixture([0.8, 0.2], [normal(0, 1), laplace(1, 2)])", "gaussian", Contaminated),
        ("negative_binomial(exp(1 + x / 2), 3)", "poisson", lambda x: stats.nbinom(3, 3 / (3 + np.exp(1 + x / 2)))),
        ("normal(0, 1) < x / 2", "logistic", lambda x: stats.bernoulli(special.ndtr(x / 2))),
    ],
)
def test_a_replicates_losses_by_direct_integration(run, y, family, truth):
    study = {
        "study": "selection",
        "n": 21,  # not a whole number of blocks
        "replicates": 1,
        "data": {"x": "normal(0, 1)", "y": y},
        "family": family,
        "risk": True,
    }
    results = run(study, candidates={"subsets": "y ~ x"}, criteria="aic")
    data = coverlab.replay(results.path, 0, 0).data
    kind = {"gaussian": sm.families.Gaussian, "poisson": sm.families.Poisson, "logistic": sm.families.Binomial}[
        family
    ]()
    fits = [smf.glm(formula, data, family=kind).fit(tol=1e-13) for formula in ("y ~ 1", "y ~ x")]
    weights, law = special.softmax([-fit.aic / 2 for fit in fits]), truth(data.x.to_numpy())

    def terms(at):
        if family == "gaussian":
            own, logs = law.pdf(at), [stats.norm.logpdf(at, f.mu, np.sqrt(f.deviance / 21)) for f in fits]
        else:
            own, logs = (
                law.pmf(at),
                [(stats.poisson if family == "poisson" else stats.bernoulli).logpmf(at, f.mu) for f in fits],
            )
        logs.append(special.logsumexp(logs, 0, weights[:, None]))
        return np.sum(special.xlogy(own, own) - own * np.array(logs), 1)

    if family == "gaussian":
        expected = integrate.quad_vec(terms, -np.inf, np.inf, epsrel=1e-6)[0]
    else:
        expected = sum(map(terms, range(300 if family == "poisson" else 2)))
    found = [
        *rows(results, "kl_risk", method="(candidates)")["value"],
        value(results, "kl_risk", method="akaike_weights"),
    ]
    assert_allclose(found, expected, rtol=2e-3 if "mixture" in y else 1e-4)
    assert value(results, "efficiency", method="aic") == pytest.approx(min(found[:2]) / found[np.argmax(weights)])


@pytest.mark.long
def test_the_closest_of_several_wrong_models(run):
    study = {
        "study": "selection",
        "n": 50,
        "replicates": 500,
        "data": {"y": "lognormal(0, 0.5)"},
        "risk": True,
        "criteria": "aic",
    }
    results = run(study, candidates={name: NAMED[name] for name in ("weibull", "gamma")})
    assert value(results, "closest") == value(results, "selected", target="gamma") > 0.8
    nested = run(SUBSETS, risk=True, criteria="aic")
    assert value(nested, "closest") == value(nested, "correct")


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        ({"subsets": "y ~ " + " + ".join(f"I(x1^{k})" for k in range(1, 41))}, "at most 65,536 candidates"),
        ({"a": {"model": "g ~ x1", "family": "poisson"}, "b": "g ~ x1"}, "mix discrete and continuous"),
        (["y ~ x1", "exp(y) ~ x1"], "different responses"),
    ],
)
def test_candidates_that_cannot_be_compared_are_refused(candidates, message):
    with pytest.raises(InputError, match=message):
        coverlab.check(SUBSETS | {"candidates": candidates})


def test_heavy_tails_give_no_trace_and_heavier_ones_no_risk(tmp_path):
    def trace(df):
        study = {"study": "selection", "n": 20, "replicates": 20, "candidates": ["y ~ 1"], "risk": True}
        summary = coverlab.run(study | {"data": {"y": f"student_t({df})"}}, tmp_path / str(df)).summary
        return summary.value[summary.measure == "trace"].item()

    assert trace(6) == pytest.approx(1 + (6 - 1) / 2, rel=1e-4)  # 1 + (kurtosis - 1) / 2
    assert np.isnan([trace(4), trace(3)]).all()
    with pytest.raises(InputError, match="too heavy"):
        trace(2.2)
