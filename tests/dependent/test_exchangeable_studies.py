"""Random intercepts and GEE in studies: replicates against dense matrices, and measures against exact theory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import coverlab
from dense_clusters import LogisticGee, RandomIntercept
from helpers import ROOT, assert_honest, assert_near, records, rows, theory, value

pytestmark = pytest.mark.long
MIXED = "y ~ x + z + (1 | cluster)"


def test_replicates_with_random_sizes_and_empty_clusters(run, tmp_path):
    data = {
        "size": "per_cluster(poisson(3))",
        "z": "cluster % 2",
        "x": "normal(0, 1)",
        "u": "per_cluster(normal(0, 1))",
    }
    data |= {
        "y": "where(position <= size, x + u / 3 + normal(0, 1), log(-size - 1))",
        "b": "bernoulli(expit(x / 2 + u))",
    }
    gee = {"model": "b ~ x + z", "family": "logistic", "working": "exchangeable"}
    methods = [
        {"name": "fisher", "model": MIXED, "se": "fisher"},
        {"name": "cr2", "model": MIXED, "se": "cr2", "reference": "satterthwaite", "reml": False},
        {"name": "cr3", "model": MIXED, "se": "cr3"},
        {"name": "gee", **gee, "se": "cr0"},
    ]
    study = {"n": 200, "cluster_size": 8, "data": data, "subset": "position <= size", "targets": ["z"], "truth": 0}
    results = run(study, methods=methods, replicates=12)
    found, statuses = records(results).set_index(["replicate", "method"]), set()
    for replicate in range(12):
        table = coverlab.replay(tmp_path / "run0", 0, replicate).data.query("y == y")
        x, ids = np.column_stack([np.ones(len(table)), table["x"], table["z"]]), table.index.to_numpy() // 8
        y, clusters = table["y"].to_numpy(), np.unique(ids)
        reml, ml, gee = (
            RandomIntercept(x, y, ids),
            RandomIntercept(x, y, ids, False),
            LogisticGee(x, table["b"].to_numpy(), ids),
        )
        expected = {
            "fisher": (reml.coef[2], reml.cov[2, 2], reml.satterthwaite(np.eye(3)[2])),
            "cr2": (ml.coef[2], ml.cr2()[0][2, 2], ml.cr2()[1][2]),
            "gee": (gee.coef[2], gee.cr2(0)[0][2, 2], len(clusters) - 1),
        }
        if replicate == 0:
            changes = [
                RandomIntercept(x[ids != g], y[ids != g], ids[ids != g]).coef[2] - reml.coef[2] for g in clusters
            ]
            expected["cr3"] = reml.coef[2], np.mean(np.square(changes)) * (len(clusters) - 1), len(clusters) - 1
        for method, (estimate, variance, df) in expected.items():
            limits = found.loc[(replicate, method), ["lower", "upper"]].astype(float)
            assert_allclose(limits, stats.t.interval(0.95, df, estimate, variance**0.5), rtol=1e-6, err_msg=method)
        statuses.add(status := found.loc[(replicate, "fisher"), "status"])
        assert status == ("ok" if reml.ratio else "boundary")
    assert statuses == {"ok", "boundary"}


def test_a_balanced_trial_is_the_analysis_of_variance(run):
    """REML's variances are the mean squares', pooled where the clusters' is the smaller."""
    data = {"z": "cluster % 2", "y": "per_cluster(normal(0, 0.5)) + normal(0, 1)"}
    study = {"n": 32, "cluster_size": 4, "data": data, "model": "y ~ z + (1 | cluster)", "replicates": 20_000}
    methods = [{"name": "z", "estimate": {"z": "z"}, "se": "fisher"}, {"name": "icc", "estimate": {"icc": "icc"}}]
    results = run(study, targets=["z", "icc"], truth={"z": 0, "icc": 0.2}, methods=methods)
    ratio, draws = stats.f(6, 24, scale=2), records(results)
    assert_near(results, "mean", ratio.expect(lambda f: (f - 1) / (f + 3), lb=1), method="icc")
    assert_near(results, "empirical_se", 0.5, method="z")
    boundary = (draws.query("method == 'z'")["status"] == "boundary").mean()
    assert boundary == pytest.approx(ratio.cdf(1), abs=4 * 0.5 / 20_000**0.5)


def test_the_limit_of_a_random_intercept_that_is_confounded():
    """The slope is 1 within clusters of 4 and 2 between them. The limit weighs the two by the fitted variances."""
    data = {"u": "per_cluster(normal(0, 1))", "x": "u + normal(0, 1)", "y": "x + 1.25 * u + normal(0, 1)"}

    def variances(slope):
        """Of a contrast within a cluster, and of its mean times 2."""
        return 1 + (slope - 1) ** 2, 1 + 4 * 1.25**2 - 5 + 5 * (slope - 2) ** 2

    slope = optimize.minimize_scalar(lambda b: np.log(variances(b)) @ [3, 1], bounds=(1, 2), options={"xatol": 1e-9}).x
    within, between = variances(slope)
    keys = {"cluster_size": 4, "model": "y ~ x + (1 | cluster)", "targets": ["x", "sd_cluster", "sd_residual"]}
    found = theory(data, **keys, methods=["cr3"])
    assert_honest(found, [slope, np.sqrt((between - within) / 4), np.sqrt(within)], 0.005)


@pytest.mark.parametrize("sd", [0, 0.03])
def test_the_limit_of_an_icc_at_or_near_zero(sd):
    """Even large samples often estimate it as 0, so their average is too high."""
    data = {"y": f"{sd} * per_cluster(normal(0, 1)) + normal(0, 1)"}
    found = theory(data, cluster_size=5, model="y ~ (1 | cluster)", targets=["icc"], methods=["cr3"])
    assert_honest(found, sd**2 / (1 + sd**2), 0.0003)
    assert (found.truth[0] == 0) == (sd == 0)


def test_the_limit_of_a_gee_is_the_marginal_slope(run):
    data = {"z": "per_cluster(bernoulli(0.5))", "y": "bernoulli(pnorm(z + per_cluster(normal(0, 1))))"}
    study = {"n": 400, "cluster_size": 4, "data": data, "model": "y ~ z", "family": "probit", "working": "exchangeable"}
    results = run(study, targets=["z"], methods=["fisher", "cr0", "cr3"], replicates=400)
    assert_near(results, "truth", 0.5**0.5)
    assert_near(results, "coverage", 0.95, 0.003)

    def variance(eta):
        """Of an arm's probit, from 50 clusters whose latent responses are correlated at a half."""
        risk, both = special.ndtr(eta), stats.multivariate_normal(cov=[[1, 0.5], [0.5, 1]]).cdf([eta, eta])
        return (risk + 3 * both - 4 * risk**2) / (4 * 50 * stats.norm.pdf(eta) ** 2)

    se = np.sqrt(variance(0) + variance(0.5**0.5))
    assert_near(results, "asymptotic_se", se, 0.002)
    assert_near(results, "asymptotic_model_se", se, method="cr0")


def test_the_cluster_trial(tmp_path):
    """The clusters' means are independent, and their variance is the icc plus the rest over the size."""
    results = coverlab.run(ROOT / "experiments/cluster-trial.yaml", tmp_path, replicates=4000)
    icc, inverse_size = np.array([0.02, 0.1, 0.4]), (1 - np.exp(-5)) / 5
    assert_near(results, "empirical_se", np.sqrt((icc + (1 - icc) * inverse_size) / 5), method="cluster means")
    assert_near(results, "coverage", 0.95, 0.002)
    assert_near(results, "bias", 0)
    assert value(results, "relative_precision", method="cluster means", icc=0.02) < 0.9
    assert value(results, "relative_precision", method="cr2", icc=0.4) < 0.95


def test_a_pretest_and_a_posttest_with_attrition(run):
    """Half of the treated leave, those with the lower pretests. The change score then regresses to the mean."""
    data = {"pre": "normal(0, 1)", "z": "bernoulli(0.5)", "post": "0.3 * z + 0.6 * pre + normal(0, 0.8)"}
    methods = [
        {"name": "change score", "model": "I(post - pre) ~ z", "se": "hc2"},
        {"name": "ancova", "model": "post ~ z + pre", "se": "fisher"},
    ]
    study = {"n": 200, "data": data, "subset": "z == 0 or pre > 0", "targets": ["z"], "truth": 0.3}
    results = run(study, methods=methods, replicates=4000)
    assert rows(results, "bias")["method"].tolist() == ["change score", "ancova"]
    assert_near(results, "bias", [-0.4 * np.sqrt(2 / np.pi), 0])
    assert_near(results, "coverage", 0.95, method="ancova")
