"""Random intercepts and exchangeable GEE on a table, against dense matrices and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import coverlab
from coverlab import studies
from coverlab.errors import InputError
from coverlab.inference.schemes import SCHEMES
from coverlab.inference.standard_errors import STANDARD_ERRORS
from dense_clusters import LogisticGee, RandomIntercept
from helpers import cli, records

RNG = np.random.default_rng(18)
ids = np.repeat(np.arange(12), [1, 9, 4, 2, 12, 7, 3, 5, 8, 6, 2, 11])
N = len(ids)
x, z, effect, w = RNG.normal(size=N), ids % 2.0, RNG.normal(size=12)[ids], RNG.uniform(0.3, 3, N)
y, b = (
    x + z + effect + RNG.normal(size=N),
    1.0 * (RNG.random(N) < special.expit(x / 2 + np.tile([1.3, 1.3, -1.3, -1.3], 3)[ids])),
)
X = np.column_stack([np.ones(N), x, z])
TABLE = pd.DataFrame({"site": [f"s{g:02}" for g in ids], "x": x, "z": z, "w": w, "y": y, "b": b})
TABLE["count"], TABLE["size"] = RNG.poisson(np.exp(1 + y / 2)), np.exp(y / 3)
MIXED = "y ~ x + z + (1 | site)"
GEE = {"family": "logistic", "working": "exchangeable"}
KINDS = {"mixed": {"model": MIXED}, "gee": {"model": "b ~ x + z", **GEE}}
TERMS = ("Intercept", "x", "z")


def fitted(kind, table=TABLE, **keys):
    keys = KINDS[kind] | keys
    return coverlab.fit(keys.pop("model"), table, cluster="site", **keys)


def dense(kind, rows=slice(None), labels=None, **keys):
    oracle, response = (RandomIntercept, y) if kind == "mixed" else (LogisticGee, b)
    return oracle(X[rows], response[rows], ids[rows] if labels is None else labels, **keys)


def degrees(model=MIXED, table=TABLE, terms=TERMS, **keys):
    return [coverlab.test(table, model=model, terms=term, **keys).df[1] for term in terms]


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("weights", [None, pytest.param("w", marks=pytest.mark.long)])
def test_a_random_intercept(reml, weights):
    fit = coverlab.fit(MIXED, TABLE.sample(frac=1, random_state=1), reml=reml, weights=weights)
    exact = dense("mixed", reml=reml, weights=w if weights else 1.0)
    assert_allclose(fit.coef, exact.coef, rtol=1e-9)
    assert_allclose(fit.parameters.iloc[3:], [*exact.sds, exact.ratio / (1 + exact.ratio)], rtol=1e-9)
    assert_allclose([fit.loglik, fit.aic], [exact.loglik, 10 - 2 * exact.loglik], rtol=1e-11)
    assert_allclose(fit.cov(), exact.cov, rtol=1e-9)
    df, se = [exact.satterthwaite(contrast) for contrast in np.eye(3)], np.sqrt(np.diag(exact.cov))
    assert_allclose(fit.interval()["upper"], exact.coef + stats.t.ppf(0.975, df) * se, rtol=1e-9)


@pytest.mark.long
@pytest.mark.parametrize("reml", [True, False])
def test_the_likelihood_is_that_of_statsmodels(reml):
    theirs, ours = sm.MixedLM(y, X, ids).fit(reml=reml), fitted("mixed", reml=reml)
    assert_allclose(ours.coef, theirs.fe_params, atol=1e-5)
    assert 0 <= ours.loglik - theirs.llf + 1e-10 < 1e-5


def test_a_variance_of_zero_is_the_boundary():
    table = TABLE.assign(y=x + w - TABLE.groupby("site")["w"].transform("mean"))
    fit, plain = coverlab.fit(MIXED, table), coverlab.fit("y ~ x + z", table)
    assert (fit.status, fit.parameters["sd_cluster"]) == ("boundary", 0) and "estimated as 0" in fit.describe(
        ["fisher"]
    )
    assert_allclose(fit.interval(), plain.interval(), rtol=1e-9)


def test_the_highest_of_several_maxima_is_found():
    """Two large clusters that agree favour a small variance, and small ones that do not favour a large one."""
    rng, groups, winners = np.random.default_rng(3), np.repeat(np.arange(5), [20, 20, 1, 1, 1]), []
    for spread in np.linspace(0.8, 2.4, 17):
        noise = rng.normal(size=len(groups))
        response = (
            noise - pd.Series(noise).groupby(groups).transform("mean") + np.array([0, 0, -1, 1, 1.2])[groups] * spread
        )
        exact = RandomIntercept(np.ones((len(groups), 1)), response.to_numpy(), groups, reml=False)
        fit = coverlab.fit("y ~ (1 | g)", {"y": response, "g": groups}, reml=False)
        assert_allclose([fit.loglik, fit.parameters["sd_cluster"]], [exact.loglik, exact.sds[0]], rtol=1e-8)
        winners += [exact.maxima.index(exact.ratio)] if len(exact.maxima) > 1 else []
    assert set(winners) == {0, 1}


def test_a_maximum_far_beyond_the_first_is_found():
    """The slope within the clusters is exact, and is not the one between them."""
    rng, groups = np.random.default_rng(5), np.arange(30) // 3
    level, within = rng.normal(size=10)[groups], rng.normal(size=30) / 10
    table = {"x": level + within, "y": level - within + rng.normal(size=30) / 60, "g": groups}
    exact = RandomIntercept(np.column_stack([np.ones(30), table["x"]]), table["y"], groups)
    assert len(exact.maxima) == 2 and exact.ratio > 1000
    assert_allclose(coverlab.fit("y ~ x + (1 | g)", table).coef, exact.coef, rtol=1e-7)


@pytest.mark.parametrize(
    ("formula", "status"),
    [
        ("y ~ x + (1 | row)", "not_estimable"),
        ("y ~ x + C(site) + (1 | site)", "not_estimable"),
        ("effect ~ x + (1 | site)", "no_maximum"),
        ("I(2 * x) ~ x + (1 | site)", "no_maximum"),
        ("y ~ x + I(2 * x) + (1 | site)", "rank_deficient"),
    ],
)
def test_what_has_no_estimate_has_a_status(formula, status):
    fit = coverlab.fit(formula, TABLE.assign(row=np.arange(N), effect=effect))
    assert fit.status == status and fit.coef.isna().all()


@pytest.mark.long
@pytest.mark.parametrize("kind", ["mixed", "gaussian GEE"])
def test_the_data_may_have_any_origin_and_unit(kind):
    keys = {"formula": MIXED} if kind == "mixed" else {"formula": "y ~ x + z", "working": "exchangeable"}
    usual, moved = (
        coverlab.fit(data=table, cluster="site", **keys)
        for table in (TABLE, TABLE.assign(x=x + 1e6, y=(y + 1e6) * 1e-30))
    )
    assert_allclose(moved.table().iloc[1:] * 1e30, usual.table().iloc[1:], rtol=1e-7)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "response", "family"),
    [
        ("gaussian", "y", sm.families.Gaussian()),
        ("gaussian_log", "size", sm.families.Gaussian(sm.families.links.Log())),
        ("logistic", "b", sm.families.Binomial()),
        ("probit", "b", sm.families.Binomial(sm.families.links.Probit())),
        ("cloglog", "b", sm.families.Binomial(sm.families.links.CLogLog())),
        ("poisson", "count", sm.families.Poisson()),
        ("gamma", "size", sm.families.Gamma(sm.families.links.Log())),
        ("inverse_gaussian", "size", sm.families.InverseGaussian(sm.families.links.Log())),
        ("negative_binomial", "count", None),
    ],
)
@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
def test_gee_is_that_of_statsmodels(name, response, family):
    keys = {"formula": f"{response} ~ x + z + offset(w / 9)", "data": TABLE, "family": name, "cluster": "site"}
    ours = coverlab.fit(**keys, working="exchangeable")
    family = family or sm.families.NegativeBinomial(alpha=1 / coverlab.fit(**keys).parameters["size"])
    model = sm.GEE(TABLE[response], X, ids, family=family, cov_struct=sm.cov_struct.Exchangeable(), offset=w / 9)
    theirs = model.fit(maxiter=500, ctol=1e-11, ddof_scale=0, scale="X2")
    assert_allclose(ours.coef, theirs.params, rtol=1e-7)
    assert_allclose(ours.cov("cr0"), theirs.cov_robust, rtol=1e-7)
    assert_allclose(ours.cov("fisher"), theirs.cov_naive, rtol=1e-7)
    assert_allclose(
        ours.parameters[["correlation", "dispersion"]], [model.cov_struct.dep_params, theirs.scale], rtol=1e-7
    )


def test_a_logistic_gee():
    fit, exact = fitted("gee"), dense("gee")
    assert_allclose(fit.parameters, [*exact.coef, exact.correlation, exact.dispersion], rtol=1e-7)
    assert_allclose(fit.cov("fisher"), exact.cov, rtol=1e-7)
    assert_allclose(fit.cov("cr0"), exact.cr2(0)[0], rtol=1e-7)


@pytest.mark.long
def test_grouped_responses_are_weighted_shares():
    trials = 1 + np.arange(N) % 4
    successes = np.random.default_rng(1).binomial(trials, special.expit(x + effect))
    fit = fitted("gee", TABLE.assign(s=successes, m=trials), model="cbind(s, m - s) ~ x + z")
    assert_allclose(fit.cov("cr0"), LogisticGee(X, successes / trials, ids, trials).cr2(0)[0], rtol=1e-7)


@pytest.mark.long
def test_a_gee_with_no_estimate_has_a_status():
    groups = np.repeat(np.arange(21), [1] * 20 + [5])
    table = {"y": groups == 20, "g": groups}  # the moment estimate of the correlation is above 1
    assert coverlab.fit("y ~ 1", table, cluster="g", working="exchangeable").status == "not_estimable"
    assert fitted("gee", TABLE.assign(b=x > 0)).status == "separated"


def independent_rows(seed):
    """In 8 clusters, whose correlation's estimate is often near its lower bound."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(8), 1 + rng.poisson(9, 8))
    u = rng.normal(size=len(groups))
    return {"site": groups, "x": u, "z": groups % 2, "b": 1.0 * (rng.random(len(u)) < special.expit(u / 2))}


@pytest.mark.long
@pytest.mark.parametrize("seed", [6, 20, 71, 25, 208, 219])
def test_a_gee_near_the_least_correlation_has_its_root_or_none(seed):
    """Plain scoring runs away from these. A root is where the fit at a known correlation gives that correlation."""
    table = independent_rows(seed)
    groups, columns = table["site"], np.column_stack([np.ones_like(table["x"]), table["x"], table["z"]])
    sizes, fit = np.bincount(groups), fitted("gee", table)

    def excess(correlation):
        e = LogisticGee(columns, table["b"], groups, correlation=correlation).e
        return (np.sum(np.bincount(groups, e) ** 2) - e @ e) / (np.mean(e**2) * sizes @ (sizes - 1)) - correlation

    near_the_bound = -0.9999 / (sizes.max() - 1)
    if max(map(excess, np.linspace(near_the_bound, 0, 20))) < 0:
        assert fit.status == "not_estimable"
    else:
        root = optimize.brentq(excess, near_the_bound, 0, xtol=1e-14)
        assert fit.parameters["correlation"] == pytest.approx(root, rel=1e-7)
        assert_allclose(fit.coef, LogisticGee(columns, table["b"], groups, correlation=root).coef, atol=1e-6)


def test_an_interval_on_less_than_one_degree_of_freedom():
    keep = np.isin(ids, [0, 1, 8])
    fit, exact = fitted("mixed", TABLE[keep]), dense("mixed", keep)
    df = exact.satterthwaite(np.eye(3)[2])
    assert df < 1
    limits = stats.t.interval(0.95, df, exact.coef[2], exact.cov[2, 2] ** 0.5)
    assert_allclose(fit.interval().loc["z", ["lower", "upper"]], limits, rtol=1e-7)


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weights", [None, "w"])
def test_cluster_errors(kind, weights):
    def oracle(rows=slice(None)):
        return dense(kind, rows, weights=w[rows] if weights else 1.0)

    fit, exact = fitted(kind, weights=weights), oracle()
    changes = np.array([oracle(ids != g).coef - exact.coef for g in range(12)])
    cr0 = exact.cr2(0)[0]
    expected = {"cr0": cr0, "cr1": cr0 * 12 / 11 * (N - 1) / (N - 3), "cr2": exact.cr2()[0]}
    for se, covariances in (expected | {"cr3": changes.T @ changes * 11 / 12}).items():
        assert_allclose(fit.cov(se), covariances, rtol=1e-6, err_msg=se)
    if kind == "mixed":
        assert_allclose(
            degrees(se="cr2", reference="bell_mccaffrey", weights=weights or "1"), exact.cr2()[1], rtol=1e-8
        )
        assert_allclose(
            degrees(se="cr0", reference="satterthwaite", weights=weights or "1"), exact.cr2(0)[1], rtol=1e-8
        )


@pytest.mark.long
def test_cr2_leaves_out_what_a_cluster_fits_exactly():
    own = x * (ids == 4)
    exact = RandomIntercept(np.column_stack([X, own]), y, ids)
    found = coverlab.fit("y ~ x + z + own + (1 | site)", TABLE.assign(own=own)).se("cr2")
    assert_allclose(found, np.sqrt(np.diag(exact.cr2()[0])), rtol=1e-7)


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_a_cluster_that_is_drawn_twice_counts_as_two(kind):
    """The same seed gives the same resamples to any estimator, so a regression on dummies shows them."""
    boot = {"bootstrap": "cluster", "resamples": 6, "cluster": "site", "seed": 4}
    counts = np.array([coverlab.estimate(f'sum(site == "s{g:02}")', TABLE, **boot).draws for g in range(12)]).T
    counts = np.round(counts / np.bincount(ids)).astype(int)
    name = "sd_cluster" if kind == "mixed" else "correlation"
    slopes, components = (coverlab.estimate(term, TABLE, **KINDS[kind], **boot).draws for term in ("x", name))
    assert counts.max() > 1
    for drawn, slope, component in zip(counts, slopes, components, strict=True):
        parts = [np.flatnonzero(ids == g) for g in np.repeat(np.arange(12), drawn)]
        exact = dense(kind, np.concatenate(parts), np.repeat(np.arange(12), list(map(len, parts))))
        assert_allclose(
            [slope, component], [exact.coef[1], exact.sds[0] if kind == "mixed" else exact.correlation], 1e-6
        )


@pytest.mark.long
def test_tests_of_a_random_intercept():
    exact, whole = dense("mixed"), dense("mixed", reml=False)
    found, (variances, vectors) = coverlab.test(TABLE, model=MIXED, test="F"), np.linalg.eigh(exact.cov[1:, 1:])
    df = np.array([exact.satterthwaite(np.append(0, vector)) for vector in vectors.T])
    mean, statistic = (df / (df - 2)).sum(), np.mean((exact.coef[1:] @ vectors) ** 2 / variances)
    assert_allclose([found.statistic, *found.df], [statistic, 2, 2 * mean / (mean - 2)], rtol=1e-8)
    found = coverlab.test(TABLE, model=MIXED, test="lr", terms="z", hypothesis=0.5)
    restricted = RandomIntercept(X[:, :2], y - z / 2, ids, reml=False)
    assert_allclose(found.p_value, stats.chi2.sf(2 * (whole.loglik - restricted.loglik), 1), rtol=1e-8)
    found = coverlab.test(TABLE, model="y ~ (1 | site)", test="lr", terms="1")
    with_mean, without = (RandomIntercept(X[:, :p], y, ids, reml=False).loglik for p in (1, 0))
    assert_allclose(found.statistic, 2 * (with_mean - without), rtol=1e-8)


@pytest.mark.long
def test_a_permutation_fits_the_model_again():
    rows, assignments = ids < 5, np.array([np.isin(ids, [a, b]) for a in range(5) for b in range(a)])
    possible = [
        RandomIntercept(np.column_stack([X[:, :2], one])[rows], y[rows], ids[rows]).coef[2] for one in assignments
    ]
    keys = {"statistic": "coef(fit, z)", "permute": "z", "tails": "both", "resamples": 99}
    draws = coverlab.test(TABLE[rows], {"fit": {"model": MIXED}}, **keys).draws
    distances = abs(draws[:, None] - possible)
    assert distances.min(1).max() < 1e-8 and len(set(distances.argmin(1))) == 10


@pytest.mark.long
def test_what_later_steps_read():
    exact, steps = dense("mixed"), {"fit": {"model": MIXED}}
    expected = {
        "coef(fit, sd_cluster)": exact.sds[0],
        "se(fit, z)": exact.cov[2, 2] ** 0.5,
        "se(fit, z, cr2)": exact.cr2()[0][2, 2] ** 0.5,
        "loglik(fit)": exact.loglik,
        "mean(w * fitted(fit))": np.mean(w * (X @ exact.coef)),
        "sum(resid(fit)^2) / nobs(fit)": np.mean((y - X @ exact.coef) ** 2),
    }
    assert {text: coverlab.estimate(text, TABLE, steps).estimate for text in expected} == pytest.approx(expected)
    band, at = coverlab.fit(MIXED, TABLE).band({"x": [2], "z": [1]}), np.array([1, 2, 1])
    reach = stats.t.ppf(0.975, exact.satterthwaite(at)) * np.sqrt(at @ exact.cov @ at)
    assert_allclose(band["upper"], at @ exact.coef + reach, rtol=1e-9)


@pytest.mark.long
@pytest.mark.parametrize("se", ["fisher", "cr2"])
def test_a_simultaneous_band(se):
    exact, at = dense("mixed"), np.array([[1, -3, 0], [1, 3, 0]])
    covariances = at @ (exact.cov if se == "fisher" else exact.cr2()[0]) @ at.T
    band = fitted("mixed").band({"x": [-3, 3], "z": [0]}, se, reference="normal", band="simultaneous")
    reach = (band["upper"] - band["estimate"]).to_numpy()
    coverage = stats.multivariate_normal(cov=covariances).cdf(reach, lower_limit=-reach)
    assert coverage == pytest.approx(0.95, abs=0.004)  # four errors of 49,999 draws


def test_a_method_may_name_the_datas_clusters():
    fit = coverlab.fit(MIXED, TABLE.assign(reversed=-ids))
    assert fit.se("cr1", cluster="reversed").tolist() == fit.se("cr1").tolist()


@pytest.mark.long
@pytest.mark.parametrize("keys", [{"bootstrap": "bayesian"}, {"bootstrap": "block"}, {"se": "hac", "lags": 1}])
def test_naming_the_datas_clusters_makes_them_the_units(run, keys):
    """In balanced clusters the fitted values are those of least squares, so what follows them is the same too."""
    data = {"z": "cluster % 2", "y": "per_cluster(normal(0, 1)) + normal(0, 1)"}
    steps = {"mixed": {"model": "y ~ z + (1 | cluster)"}, "ols": {"model": "y ~ z"}}
    steps |= {"of_mixed": "fitted(mixed)", "of_ols": "fitted(ols)"}
    keys = keys | {"cluster": "cluster", "earlier": "known"}
    methods = [{"name": name, "estimate": f"mean(y - of_{name} / 2)", **keys} for name in ("mixed", "ols")]
    study = {"n": 60, "cluster_size": 5, "data": data, "steps": steps, "targets": ["half"], "truth": 0}
    errors = records(run(study, methods=methods, replicates=200)).groupby("method")["se"].mean()
    assert errors["mixed"] == pytest.approx(errors["ols"], rel=0.02)  # the methods may draw other resamples


@pytest.mark.long
def test_the_sandwich_is_stacked_through_estimated_weights():
    """With the ratio held, a cluster's weight in the sums can be nudged."""

    def weights(f):
        return np.exp(x * np.average(w, weights=f) / 3)

    def slope(f, ratio):
        shared = (ids == ids[:, None]) * ratio
        weighted = X.T @ np.linalg.inv(np.diag(1 / weights(f)) + shared) * f
        return np.linalg.solve(weighted @ X, weighted @ y)[2]

    ratio, nudges = dense("mixed", weights=weights(np.ones(N))).ratio, 1e-5 * (ids == np.arange(12)[:, None])
    influences = np.array([slope(1 + nudge, ratio) - slope(1 - nudge, ratio) for nudge in nudges]) / 2e-5
    found = coverlab.estimate("z", TABLE, model=MIXED, weights="exp(x * mean(w) / 3)", se="cr0")
    assert_allclose(found.se, np.sqrt(influences @ influences), rtol=1e-6)


@pytest.mark.long
def test_the_sandwich_of_a_standardised_risk():
    exact, steps = dense("gee"), {"fit": KINDS["gee"]}
    treated = np.column_stack([X[:, :2], np.ones(N)])
    risk = special.expit(treated @ exact.coef)
    gradient = risk * (1 - risk) @ treated / N
    through_the_fit = exact.columns @ exact.cov @ gradient * np.linalg.solve(exact.v, exact.e)
    influences = np.bincount(ids, (risk - risk.mean()) / N + through_the_fit)
    found = coverlab.estimate("mean(predict(fit, z=1))", TABLE, steps, se="cr0", cluster="site")
    assert_allclose([found.estimate, found.se], [risk.mean(), np.sqrt(influences @ influences)], rtol=1e-7)


ALLOWED = {"fisher", "cr0", "cr1", "cr2", "cr3", "cluster"}
BY_ROWS = [
    *({"se": name} for name in STANDARD_ERRORS if name not in ALLOWED),
    *({"bootstrap": name} for name in SCHEMES if name not in ALLOWED),
]
STUDY = {
    "n": 40,
    "cluster_size": 4,
    "data": {"x": "normal(0, 1)", "y": "x + normal(0, 1)"},
    "targets": ["x"],
    "truth": 1,
}
IN_A_STUDY = [{"model": "y ~ x + (1 | cluster)"}, {"model": "y ~ x", "working": "exchangeable"}]


def read(**keys):
    experiment = studies.read(STUDY | keys)
    return studies.spec(experiment, experiment.scenarios[0])


@pytest.mark.parametrize("fit", IN_A_STUDY)
def test_what_takes_the_rows_as_independent_is_refused(fit):
    for method in [*BY_ROWS, {"likelihood_ratio": True}, {"posterior": "gaussian"}, {"test": "score"}]:
        with pytest.raises(InputError, match=r"takes the rows as independent|has no likelihood"):
            read(**fit, methods=[method])
    for method in BY_ROWS:
        with pytest.raises(InputError, match=r"takes the rows as independent|needs a 'model'"):
            read(steps={"fit": fit}, methods=[{"estimate": "mean(fitted(fit))", **method}])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "y ~ x + (1 | x)"}, r"written \(1 \| cluster\)"),
        ({"model": "y ~ x + (1 | cluster) + (1 | row)"}, "one random intercept"),
        ({"family": "poisson"}, "is for a gaussian regression"),
        ({"working": "exchangeable"}, "not both"),
        ({"model": "y ~ x", "working": "ar1"}, "unknown working correlation"),
        ({"model": "y ~ x", "working": "exchangeable", "family": "logistic", "penalty": "firth"}, "no penalty"),
        ({"methods": [{"model": "y ~ x", "reml": False}]}, "'reml' would do nothing"),
        ({"methods": [{"model": "y ~ x", "se": "fisher", "reference": "satterthwaite"}]}, "needs a random intercept"),
        ({"methods": [{"se": "cr3", "reference": "satterthwaite"}]}, "not cr3"),
        ({"targets": ["icc"]}, "variance component has no formula"),
        ({"targets": ["icc"], "methods": [{"estimate": "icc * mean(y)", "se": "cr0"}]}, "variance component"),
        ({"methods": [{"se": "cr1", "cluster": "position"}]}, "fitted on the data's clusters"),
        (
            {
                "steps": {"fit": IN_A_STUDY[0]},
                "methods": [{"estimate": "mean(y)", "se": "se(fit, x)", "cluster": "position"}],
            },
            "fitted on the data's clusters",
        ),
        (
            {"data": {"y": "bernoulli(0.5)"}, "model": "y ~ (1 | cluster)", "targets": ["Intercept"]}
            | {"methods": [{"bootstrap": "bayesian", "prior": 1}]},
            "'prior'",
        ),
        (
            {"steps": {"fit": IN_A_STUDY[0]}, "methods": [{"estimate": "mean(fitted(fit))", "se": "fisher"}]},
            "Use cr0, cr1, cr3 or the cluster bootstrap;",
        ),
        ({"joint": True}, "'joint' needs"),
        ({"steps": {"fit": IN_A_STUDY[1], "a": "loglik(fit)"}}, "has no likelihood"),
        ({"steps": {"fit": IN_A_STUDY[0], "a": "hatvalues(fit)"}}, "hatvalues"),
        ({"methods": [{"select": "aic"}], "candidates": ["y ~ x", "y ~ 1"]}, "'select' is not defined"),
        ({"methods": [{"test": "lr", **IN_A_STUDY[1]}]}, "has no likelihood"),
        ({"methods": [{"bootstrap": "wild_cluster", "impose_null": True}]}, "is not defined for a model with a random"),
    ],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(InputError, match=message):
        read(**IN_A_STUDY[0] | {"methods": ["fisher"]} | keys)


def test_what_a_table_refuses():
    fit = coverlab.fit(MIXED, TABLE)
    for call in (lambda: fit.H, fit.region, lambda: fit.se("hc3"), lambda: fit.predict({"x": [0], "z": [0]}, "fisher")):
        with pytest.raises(InputError, match="not defined for a model with a random intercept"):
            call()
    with pytest.raises(InputError, match=r"written \(1 \| z\)"):
        coverlab.fit(MIXED, TABLE, cluster="z")
    with pytest.raises(InputError, match="needs at least two clusters"):
        coverlab.fit("b ~ x", TABLE, **GEE)
    with pytest.raises(InputError, match="cannot have a random intercept"):
        coverlab.select([MIXED, "y ~ x"], TABLE)


@pytest.mark.long
def test_the_command(tmp_path):
    TABLE[["site", "x", "z", "y"]].to_csv(path := tmp_path / "trial.csv", index=False)
    printed = cli("fit", path, "y ~ . + (1 | site)", "--ml").stdout
    assert f"log-likelihood {dense('mixed', reml=False).loglik:.8g}" in printed
    TABLE.to_csv(path, index=False)
    printed = cli(
        "fit", path, "b ~ x + z", "--family", "logistic", "--cluster", "site", "--working", "exchangeable"
    ).stdout
    assert f"correlation {dense('gee').correlation:.6g}" in printed and "AIC" not in printed
