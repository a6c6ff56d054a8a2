import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import interpolate, optimize, special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import coverlab
from coverlab import InputError

RNG = np.random.default_rng(3)
N = 121
DATA = pd.DataFrame(
    {"x": RNG.normal(size=N), "z": RNG.uniform(1, 3, N), "g": RNG.choice(list("cab"), N), "id": RNG.integers(0, 12, N)}
)
ETA = 0.3 + 0.5 * DATA.x - 0.4 * (DATA.g == "b")
DATA = DATA.assign(
    gaussian=ETA + RNG.normal(size=N) * DATA.z,
    logistic=RNG.binomial(1, special.expit(ETA)),
    probit=RNG.binomial(1, special.ndtr(ETA)),
    poisson=RNG.poisson(np.exp(ETA) * DATA.z),
    gamma=RNG.gamma(3, np.exp(ETA) / 3),
    negative_binomial=RNG.negative_binomial(2, 2 / (2 + 4 * np.exp(ETA))),
)
FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}
X = np.c_[np.ones(N), DATA.x, DATA.g == "b", DATA.g == "c"]
OFFSET = np.log(DATA.z.to_numpy())


def glm(family, rows=slice(None), x=X, offset=OFFSET):
    return sm.GLM(DATA[family].to_numpy()[rows], x[rows], FAMILIES[family], offset=offset[rows]).fit(
        tol=1e-14, maxiter=200
    )


def ours(family, **more):
    return coverlab.fit(f"{family} ~ x + g + offset(log(z))", DATA, family, **more)


@pytest.mark.parametrize("family", FAMILIES)
def test_regressions_match_statsmodels(family):
    fit, theirs = ours(family, cluster="id"), glm(family)
    assert fit.status == "ok" and list(fit.coef.index) == ["Intercept", "x", "g[T.b]", "g[T.c]"]
    assert_allclose(fit.coef, theirs.params, rtol=1e-6)
    assert_allclose(fit.se("fisher"), theirs.bse, rtol=1e-6)
    scores, bread = theirs.model.score_obs(theirs.params, scale=1), theirs.normalized_cov_params
    observed = np.linalg.inv(-theirs.model.hessian(theirs.params, scale=1, observed=True))
    h = theirs.get_hat_matrix_diag(observed=False)
    weights = {
        "hc0": 1,
        "hc1": N / (N - 4),
        "hc2": 1 / (1 - h),
        "hc3": (1 - h) ** -2,
        "hc4": (1 - h) ** -np.minimum(4, N * h / 4),
    }
    for name, weight in weights.items():
        assert_allclose(fit.se(name) ** 2, (weight * (scores @ bread).T ** 2).sum(1), rtol=1e-6)
    assert_allclose(fit.cov("sandwich"), observed @ scores.T @ scores @ observed, rtol=1e-5)
    assert_allclose(fit.se("observed") ** 2, theirs.scale * observed.diagonal(), rtol=1e-6)
    cr0 = np.square(pd.DataFrame(scores @ bread).groupby(DATA.id).sum()).sum()
    assert_allclose(fit.se("cr0") ** 2, cr0, rtol=1e-6)
    assert_allclose(fit.se("cr1") ** 2, cr0 * 12 / 11 * (N - 1) / (N - 4), rtol=1e-6)
    changes = np.array([glm(family, (DATA.id != k).to_numpy()).params - theirs.params for k in range(12)])
    assert_allclose(fit.se("cr3") ** 2, 11 / 12 * np.square(changes).sum(0), rtol=1e-5)
    if family != "gamma":
        assert fit.loglik == pytest.approx(
            sm.OLS(DATA.gaussian - OFFSET, X).fit().llf if family == "gaussian" else theirs.llf
        )
    assert fit.aic == pytest.approx(-2 * fit.loglik + 2 * (4 + (family in ("gaussian", "gamma"))))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_jackknife_deletes_each_row(family):
    estimates = np.array([glm(family, np.arange(N) != i).params for i in range(N)])
    assert_allclose(ours(family).se("jackknife") ** 2, (N - 1) * estimates.var(0), rtol=1e-6)


@pytest.mark.parametrize(("method", "groups"), [("hc2", np.arange(N)), ("cr2", DATA.id.to_numpy())])
def test_bell_mccaffrey_by_its_definition(method, groups):
    rest = np.eye(N) - X @ np.linalg.pinv(X)
    columns = []
    for rows in (groups == k for k in np.unique(groups)):
        values, vectors = np.linalg.eigh(rest[rows][:, rows])
        columns.append(rest[:, rows] @ vectors @ (vectors.T @ np.linalg.pinv(X)[1, rows] / np.sqrt(values)))
    spectrum = np.linalg.eigvalsh(np.array(columns) @ np.transpose(columns))
    se = np.linalg.norm(np.array(columns) @ (DATA.gaussian - OFFSET))
    found = ours("gaussian", cluster="id").interval(method, reference="bell_mccaffrey").loc["x"]
    assert found.se == pytest.approx(se, rel=1e-9)
    assert found.upper - found.estimate == pytest.approx(
        se * stats.t.ppf(0.975, spectrum.sum() ** 2 / np.sum(spectrum**2)), rel=1e-9
    )


@pytest.mark.parametrize("family", [*FAMILIES, "negative_binomial"])
def test_profile_limits_drop_the_likelihood_by_the_critical_value(family):
    fit = ours(family)
    interval = fit.interval("likelihood_ratio", 0.9, ["x", "exp(x)"])
    assert_allclose(
        np.exp(interval.loc["x", ["lower", "upper"]]), interval.loc["exp(x)", ["lower", "upper"]], rtol=1e-8
    )
    for end in interval.loc["x", ["lower", "upper"]]:
        held = coverlab.fit(f"{family} ~ g + offset(held)", DATA.assign(held=OFFSET + end * DATA.x), family)
        assert 2 * (fit.loglik - held.loglik) == pytest.approx(stats.chi2.ppf(0.9, 1), abs=1e-7)


def test_negative_binomial_and_its_poisson_limit():
    fit = ours("negative_binomial")
    theirs = sm.NegativeBinomial(DATA.negative_binomial, X, offset=OFFSET).fit(
        disp=0, method="newton", start_params=[1, 0, 0, 0, 0.6]
    )
    assert_allclose(fit.parameters, [*theirs.params[:4], 1 / theirs.params.iloc[4]], rtol=1e-7)
    assert_allclose([fit.loglik, *fit.se("observed")], [theirs.llf, *theirs.bse[:4]], rtol=1e-6)
    tight = DATA.assign(y=RNG.binomial(6, special.expit(ETA)))
    limit, poisson = (coverlab.fit("y ~ x", tight, family) for family in ("negative_binomial", "poisson"))
    assert limit.status == "boundary" and limit.parameters["size"] == np.inf
    for method in ("fisher", "sandwich", "hc3", "likelihood_ratio"):
        assert_allclose(limit.interval(method), poisson.interval(method), rtol=1e-7)
    assert limit.loglik == pytest.approx(poisson.loglik, rel=1e-10)


IID = {
    "normal": (lambda m, s: stats.norm(m, s), (3, 2)),
    "lognormal": (lambda m, s: stats.lognorm(s, scale=np.exp(m)), (1, 0.5)),
    "exponential": (lambda r: stats.expon(scale=1 / r), (2,)),
    "gamma": (lambda a, r: stats.gamma(a, scale=1 / r), (0.7, 2)),
    "chisq": (stats.chi2, (5,)),
    "beta": (stats.beta, (2, 5)),
    "weibull": (lambda k, s: stats.weibull_min(k, scale=s), (1.5, 3)),
    "logistic": (stats.logistic, (1, 2)),
    "student_t": (stats.t, (3, 10, 2)),
    "cauchy": (stats.cauchy, (50, 2)),
    "bernoulli": (stats.bernoulli, (0.3,)),
    "binomial(trials=9)": (lambda p: stats.binom(9, p), (0.3,)),
    "poisson": (stats.poisson, (4,)),
    "negative_binomial": (lambda m, k: stats.nbinom(k, k / (k + m)), (6, 2)),
}


@pytest.mark.parametrize("family", IID)
def test_iid_fits(family):
    make, truth = IID[family]
    y = make(*truth).rvs(200, random_state=1)
    fit = coverlab.fit("y", {"y": y}, family)

    def each(theta, y=y):
        return getattr(make(*theta), "logpmf" if hasattr(make(*theta), "pmf") else "logpdf")(y)

    theta = fit.coef.to_numpy()
    best = optimize.minimize(
        lambda t: -each(t).sum(), truth, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-12}
    )
    assert_allclose([*theta, fit.loglik], [*best.x, -best.fun], rtol=1e-5)
    bread, scores = (
        np.linalg.inv(-approx_hess(theta, lambda t: each(t).sum())),
        approx_fprime(theta, each, centered=True),
    )
    assert_allclose(fit.se("observed") ** 2, bread.diagonal(), rtol=1e-3)
    assert_allclose(fit.se("sandwich") ** 2, np.square(scores.reshape(200, -1) @ bread).sum(0), rtol=1e-3)
    grid = make(*theta).ppf((np.arange(200_000) + 0.5) / 200_000)
    scores = approx_fprime(theta, lambda t: each(t, grid), centered=True).reshape(len(grid), -1)
    assert_allclose(fit.se("fisher") ** 2, np.linalg.inv(scores.T @ scores / 1000).diagonal(), rtol=5e-3)


@pytest.mark.parametrize(
    ("family", "own"),
    [
        ("logistic", {"logpdf": "y * log(p) + (1 - y) * log(1 - p)", "parameters": {"p": "probability"}}),
        ("poisson", {"logpdf": "y * eta - exp(eta) - lgamma(y + 1)"}),
        (
            "gamma",
            {
                "logpdf": "k * log(k * y / m) - k * y / m - log(y) - lgamma(k)",
                "parameters": {"k": "positive", "m": "positive"},
                "predictor": "m",
            },
        ),
    ],
)
def test_your_own_family_matches_the_built_in_one(family, own):
    fit, built_in = coverlab.fit(f"{family} ~ x + g + offset(log(z))", DATA, own), ours(family)
    assert fit.loglik == pytest.approx(built_in.loglik, rel=1e-12)
    for method in ("sandwich", "likelihood_ratio"):
        assert_allclose(fit.interval(method), built_in.interval(method), rtol=1e-7)
    with pytest.raises(InputError, match="use observed or sandwich"):
        fit.se("hc3")


def test_your_own_family_far_from_its_start():
    y = 5000 + 300 * DATA.x
    own = {"logpdf": "-0.5 * ((y - m) / s)^2 - log(s)", "parameters": {"m": "real", "s": "positive"}}
    assert_allclose(coverlab.fit("y", {"y": y}, own).coef, [y.mean(), y.std(ddof=0)], rtol=1e-9)


@pytest.mark.parametrize(
    ("family", "x", "y", "status"),
    [
        ("logistic", [0] * 6 + [1] * 4, [0, 1, 0, 0, 1, 0, 1, 1, 1, 1], "separated"),
        ("probit", [0] * 6 + [1] * 4, [0, 1, 0, 0, 1, 0, 1, 1, 1, 1], "separated"),
        ("logistic", [1, 2, 3, 4], [0, 0, 1, 1], "separated"),
        ("logistic", [1, 2, 3, 4], [1, 1, 1, 1], "separated"),
        ("poisson", [0] * 4 + [1] * 4, [3, 1, 4, 2, 0, 0, 0, 0], "separated"),
        ("poisson", [1] * 4 + [0] * 4, [3e6, 1e6, 4e6, 2e6, 0, 0, 0, 0], "separated"),
        ("negative_binomial", [0] * 4 + [1] * 4, [13, 1, 24, 2, 0, 0, 0, 0], "separated"),
        ("gaussian", [0.1] * 4, [1, 2, 3, 4], "rank_deficient"),
    ],
)
def test_an_estimate_that_does_not_exist_is_a_status(family, x, y, status):
    fit = coverlab.fit("y ~ x", {"x": x, "y": y}, family)
    assert fit.status == status and fit.coef.isna().all() and fit.se("fisher").isna().all() and np.isnan(fit.loglik)


@given(st.integers(0, 10**6), st.sampled_from(["logistic", "probit"]))
def test_separation_agrees_with_linear_programming(seed, family):
    rng = np.random.default_rng(seed)
    x = np.c_[np.ones(14), rng.normal(size=14) * 10.0 ** rng.integers(-3, 4), rng.integers(0, 2, 14)]
    y = rng.random(14) < special.expit(2 * x[:, 1] / x[:, 1].std() + x[:, 2])
    signed = np.where(y, 1, -1)[:, None] * x / abs(x).max(0).clip(1e-9)
    margin = optimize.linprog(-signed.sum(0), -signed, np.zeros(14), bounds=(-1, 1)).fun
    expected = "rank_deficient" if x[:, 2].std() == 0 else "separated" if margin < -1e-7 else "ok"
    assert coverlab.fit("y ~ a + b", {"y": y, "a": x[:, 1], "b": x[:, 2]}, family).status == expected


def test_a_fitted_probability_of_one_is_not_separation():
    fit = coverlab.fit("y ~ x", {"x": [1, 2, 3, 4, 5, 6, 7, 60], "y": [0, 0, 1, 0, 1, 1, 1, 1]}, "logistic")
    assert_allclose(
        [*fit.coef, *fit.se("fisher"), fit.loglik], [-4.361418024, 1.250678884, 3.329879169, 0.8834025048, -2.491159531]
    )


@pytest.mark.parametrize(("family", "exact"), [("logistic", special.log_expit), ("probit", special.log_ndtr)])
def test_log_likelihoods_are_exact_far_in_the_tails(family, exact):
    data = pd.DataFrame({"y": [1, 0] * 200 + [1, 0], "o": [0] * 400 + [-900, 50]})
    fit = coverlab.fit("y ~ offset(o)", data, family)
    assert fit.loglik == pytest.approx(exact((2 * data.y - 1) * (data.o + fit.coef.iloc[0])).sum(), rel=1e-13)


def test_large_offsets():
    y = np.array([1, 3, 2, 5, 4, 7, 6, 9])
    fit = coverlab.fit("y ~ x", {"x": 1e9 + np.arange(8), "y": y})
    assert_allclose(
        [*fit.coef, fit.se("fisher").x, fit.se("hc3").x],
        [-1011904760.82, 85 / 84, 0.1651003497, 0.1812860304],
        rtol=1e-9,
    )
    assert_allclose(coverlab.fit("y", {"y": 1e9 + y}).coef ** [1, 2], [1000000004.625, 6.234375], rtol=1e-12)


def test_an_ill_conditioned_polynomial_is_as_accurate_as_qr():
    x = np.linspace(-9, -3, 60)
    powers, y = np.cumprod(np.c_[np.ones(60), np.tile(x[:, None], 9)], 1), np.sin(x) + 0.01 * np.cos(37 * x)
    with mp.workdps(80):
        exact = np.array(mp.lu_solve(mp.matrix(powers), mp.matrix(y)).tolist(), float)[:, 0]
    q, r = np.linalg.qr(powers)
    allowed = np.abs(np.linalg.solve(r, q.T @ y) / exact - 1).max()
    assert_allclose(coverlab.fit("y ~ poly(x, 9)", {"x": x, "y": y}).coef, exact, rtol=10 * allowed)


@pytest.mark.parametrize("order", [1, -1])
def test_leverage_one_is_flagged(order):
    data = pd.DataFrame({"y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 12], "x": range(1, 8), "d": [0] * 6 + [1]})[::order]
    fit = coverlab.fit("y ~ x + d", data)
    assert_allclose(fit.coef, [0.24, 0.9457142857, 5.14])
    for method in ("hc2", "hc3"):
        assert fit.se(method).isna().all() and fit.interval(method).status["d"] == "leverage_one"


def test_counting_clusters():
    data = {"x": range(1, 10), "y": [2, 1, 4, 3, None, 8, 6, 9, 7], "c": [30, -1, 7, 30, 99, 7, -1, 30, 7]}
    with pytest.raises(InputError, match="row 4: column 'y' has a missing value"):
        coverlab.fit("y ~ x", data, cluster="c")
    fit = coverlab.fit("y ~ x", data, cluster="c", missing="drop")
    assert_allclose([*fit.se("cr0"), *fit.se("cr1")], [0.8050303604, 0.1134524157, 1.064955066, 0.1500834387])
    assert fit.dropped == 1 and "1 rows with missing values were dropped" in repr(fit)
    two = coverlab.fit("y ~ x", {"y": [1, 2, 4, 3, 5, 6], "x": [0, 0, 0, 1, 1, 1]}, cluster="x")
    for method in ("cr0", "cr1", "cr2", "cr3"):
        assert set(two.interval(method).status) == {"not_estimable"}


@pytest.mark.parametrize("terms", ["g * x", "0 + g + x", "g:x", "C(id) + I(x**2)", "0 + g:x + np.log(z)"])
def test_formulas_span_what_statsmodels_does(terms):
    fit, theirs = (
        coverlab.fit(f"gaussian ~ {terms.replace('np.', '')}", DATA),
        smf.ols(f"gaussian ~ {terms}", DATA).fit(),
    )
    assert_allclose([*sorted(fit.coef), fit.loglik], [*sorted(theirs.params), theirs.llf], rtol=1e-9)


def test_splines_and_their_band():
    knots = np.r_[[DATA.z.min()] * 4, DATA.z.quantile([0.25, 0.5, 0.75]), [DATA.z.max()] * 4]
    basis, grid = interpolate.BSpline(knots, np.eye(7), 3), np.linspace(knots[0], knots[-1], 5)
    theirs = sm.OLS(DATA.gaussian, basis(DATA.z)).fit()
    fit = coverlab.fit("gaussian ~ 0 + bs(z, df=7)", DATA)
    assert_allclose(fit.coef, theirs.params, rtol=1e-9)
    expected = theirs.get_prediction(basis(grid)).summary_frame().to_numpy()
    assert_allclose(fit.band({"z": grid}, "fisher"), expected[:, :4], rtol=1e-9)
    assert_allclose(fit.predict({"z": grid})[["lower", "upper"]], expected[:, 4:], rtol=1e-9)
    assert_allclose(coverlab.fit("gaussian ~ bs(z, df=7)", DATA).band({"z": grid}), expected[:, :4], rtol=1e-9)
    with pytest.raises(InputError, match=r"\(3.75, 8, 8\) are tied"):
        coverlab.fit("y ~ bs(x, df=7)", {"x": [*range(7), *[8] * 9], "y": range(16)})


def test_the_delta_method_for_a_curve_and_a_ratio():
    fit, theirs = coverlab.fit("logistic ~ x", DATA, "logistic"), glm("logistic", x=X[:, :2], offset=0 * OFFSET)
    assert_allclose(
        fit.band({"x": [-1, 2]}).iloc[:, :2],
        theirs.get_prediction([[1, -1], [1, 2]]).summary_frame().iloc[:, :2],
        rtol=1e-6,
    )
    a, b = theirs.params
    gradient = np.array([-1 / b, a / b**2])
    assert fit.interval(targets="-Intercept / x").se.iloc[0] ** 2 == pytest.approx(
        gradient @ theirs.cov_params() @ gradient
    )


@pytest.mark.parametrize("terms", ["x:g + x:h", "x + g:h"])
def test_factors_that_overlap_keep_full_rank(terms):
    data = DATA.assign(h=np.where(DATA.z > 2, "u", "v"))
    assert coverlab.fit(f"gaussian ~ {terms}", data).loglik == pytest.approx(
        smf.ols(f"gaussian ~ {terms}", data).fit().llf
    )


def test_profile_limits_near_the_poisson_limit():
    for seed in range(40):
        data = DATA.assign(y=np.random.default_rng(seed).poisson(np.exp(1 + 0.2 * DATA.x)))
        fit = coverlab.fit("y ~ x", data, "negative_binomial")
        for end in fit.interval("likelihood_ratio").loc["x", ["lower", "upper"]]:
            held = coverlab.fit("y ~ offset(o)", data.assign(o=end * DATA.x), "negative_binomial")
            assert 2 * (fit.loglik - held.loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-6)


@pytest.mark.parametrize("family", ["normal", "logistic", "cauchy"])
def test_profile_limits_move_with_the_data(family):
    near, far = (coverlab.fit("y", {"y": shift + DATA.x}, family).interval("likelihood_ratio") for shift in (0, 1e7))
    assert_allclose(far[["lower", "upper"]] - np.array([[1e7], [0]]), near[["lower", "upper"]], atol=1e-6)


def test_a_profile_interval_may_be_open():
    y = stats.t.rvs(10, size=150, random_state=3)
    fit, normal = (coverlab.fit("y", {"y": y}, family) for family in ("student_t", "normal"))
    found = fit.interval("likelihood_ratio").loc["df"]
    assert fit.status == "ok" and 2 * (fit.loglik - normal.loglik) < 3.84 and found.upper == np.inf
    assert 2 * (fit.loglik - coverlab.fit("y", {"y": y}, f"student_t(df={found.lower})").loglik) == pytest.approx(
        3.841459
    )


def test_resamples_that_are_only_the_sample_itself_give_no_interval():
    fit = coverlab.fit("gaussian ~ x + C(c)", DATA.assign(c=DATA.id % 4), cluster="c")
    assert fit.interval(bootstrap="cluster").status["x"] == "degenerate"
    assert coverlab.fit("y", {"y": [0, 0, 0]}, "poisson").status == "no_maximum"
