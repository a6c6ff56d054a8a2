"""Each entry of coverlab's tables as a study and as a call on a table, with its peer. `ROWS` are those of the docs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import statsmodels.api as sm
from scipy import optimize, special, stats

import coverlab
from everyday import twins
from everyday.fits import COVARIATES, FAMILIES, gram
from everyday.twins import RESAMPLES, SUBSETS

TERMS = " + ".join(COVARIATES)
MODEL = f"y ~ {TERMS}"
PLAIN, RESAMPLED, REFITTED = (100, 2000, 100, 100_000), (100, 1000, 100, 20_000), (100, 400, 100, 600)
ITERATED, SLOW = (100, 2000, 100, 20_000), (100, 1000, 100, 2000)
BY_CHANCE = 0.15
"""How far two bootstraps of so few resamples may differ, in their mean width."""


@dataclass(frozen=True)
class Case:
    study: dict
    """Without its n."""
    call: Callable | None
    """From a DataFrame."""
    peer: Callable
    """From `Data`. From a `Table` it gives what the call does."""
    family: str = "gaussian"
    """Of the data."""
    sizes: tuple[int, int, int, int] = PLAIN
    """A small and a large n in a study, and then on a table."""
    batched: bool = True
    """Whether the peer takes many replicates at once."""
    work: int = 1
    """The columns that it then holds for each, roughly."""
    tolerance: float = 1e-4


def study(family, /, **keys):
    return {"data": {"x1..x4": "normal(0, 1)", "y": FAMILIES[family].response}, **keys}


def of_a_model(method, read, peer, family="gaussian", clustered=False, model=MODEL, keys=None, **options):
    """`read` takes what is compared from the intervals. Without it, the call is for the standard errors."""
    keys = {"family": family} | (keys or {})

    def call(frame):
        fit = coverlab.fit(model, frame, cluster="id" if clustered else None, **keys)
        return read(fit.interval(method)) if read else fit.se(method)

    clusters = {"cluster_size": 10} if clustered else {}
    own = study(family, model=model.replace("| id", "| cluster"), methods=[method], truth=0, **keys, **clusters)
    return Case(own, call, peer, family, **options)


def width(intervals):
    limits = intervals.to_numpy()
    return limits[:, 3] - limits[:, 2]


def error(name, family="gaussian", variance=None, options=None, **more):
    method = {"se": name} | options if options else name
    variance = variance or twins.VARIANCES[name]
    return of_a_model(method, None, lambda data: np.sqrt(variance(data.fit())), family, **more)


def cluster_error(name, family="gaussian", **more):
    variance = twins.CLUSTER_VARIANCES[name]
    return of_a_model(name, None, lambda data: np.sqrt(variance(data.fit(), data)), family, clustered=True, **more)


def bootstrap(scheme="pairs", interval="percentile", family="gaussian", **more):
    method = {"bootstrap": scheme, "interval": interval, "resamples": RESAMPLES}
    if scheme == "block":
        method["length"] = twins.BLOCK
    if interval == "calibrated":
        method["inner"] = twins.INNER

    def peer(data):
        fit = data.fit()
        if scheme == "pairs":
            return twins.WIDTHS[interval](fit, twins.pairs(fit, data.rng), data.rng).mean(-1)
        return twins.width(twins.DRAWS[scheme](fit, data.rng)).mean(-1)

    more = {"sizes": RESAMPLED, "work": RESAMPLES, "tolerance": BY_CHANCE} | more
    return of_a_model(method, lambda found: width(found).mean(), peer, family, "cluster" in scheme, **more)


def with_restarts(family):
    def peer(data):
        return np.sqrt(twins.model_based(twins.highest_maximum(data)))

    return of_a_model("fisher", None, peer, family, sizes=ITERATED, work=12)


def with_bell_mccaffrey(data):
    fit = data.fit()
    return 2 * special.stdtrit(twins.bell_mccaffrey(fit), 0.975) * np.sqrt(twins.VARIANCES["hc2"](fit))


def gaussian_profile(data):
    fit = data.fit()
    return 2 * np.sqrt(twins.model_based(fit) * (fit.n - fit.p) * np.expm1(special.chdtri(1, 0.05) / fit.n))


def after_selection(data):
    """The error of the intercept."""
    fits = [data.fit(columns) for columns in SUBSETS]
    chosen = np.argmin([twins.CRITERIA["aic"](fit, None) for fit in fits], axis=0)
    return np.sqrt(np.choose(chosen, [twins.model_based(fit)[..., 0] for fit in fits]))


POINTS = {"x1": np.linspace(-2, 2, 25).tolist(), "x2": [0], "x3": [0], "x4": [0]}
AT_POINTS = np.column_stack([np.ones(25), POINTS["x1"], np.zeros((25, 3))])


def band(data):
    fit, draws = data.fit(), 49_999 if data.on_a_table else 999
    root = AT_POINTS @ np.linalg.cholesky(fit.bread * fit.dispersion[..., None, None])
    se = np.linalg.norm(root, axis=-1)
    z = (root / se[..., None]) @ data.rng.standard_normal((*fit.beta.shape, draws))
    t = abs(z).max(-2) / np.sqrt(data.rng.chisquare(fit.n - fit.p, z[..., 0, :].shape) / (fit.n - fit.p))
    return 2 * se * np.quantile(t, 0.95, axis=-1)[..., None]


def plug_in(data):
    mean = np.exp(data.fit().beta @ AT_POINTS.T)
    return stats.poisson.ppf(0.975, mean) - stats.poisson.ppf(0.025, mean)


def on_a_curve(key, method, peer, family="gaussian", **more):
    def call(frame):
        fit = coverlab.fit(MODEL, frame, family)
        return width((fit.band if key == "curve" else fit.predict)(POINTS, method))

    return Case(
        study(family, model=MODEL, family=family, methods=[method], **{key: POINTS}), call, peer, family, **more
    )


def selection(criterion, value, family="gaussian", **more):
    """`value` is from the data and the candidates' fits."""

    def call(frame):
        return coverlab.select({"subsets": MODEL}, frame, family, [criterion]).iloc[:, 4].min()

    def peer(data):
        return np.min(value(data, [data.fit(columns) for columns in SUBSETS]), axis=0)

    own = study(family, study="selection", family=family, candidates={"subsets": MODEL}, criteria=[criterion])
    return Case(own, call, peer, family, **{"sizes": ITERATED} | more)


def criterion(name, family="gaussian"):
    return selection(name, lambda data, fits: [twins.CRITERIA[name](fit, fits[-1]) for fit in fits], family)


def cross_validated(data, fits):
    folds = twins.random_folds(data)
    return [twins.held_out(fit, folds) for fit in fits]


def hypothesis(keys, peer, family="gaussian", **more):
    keys = {"terms": "x3 + x4"} | keys
    own = study(family, model=MODEL, family=family, methods=[keys])
    return Case(
        own, lambda frame: coverlab.test(frame, model=MODEL, family=family, **keys).statistic, peer, family, **more
    )


def chi_square(statistic):
    """With the work of its p-value."""
    special.chdtrc(2, statistic)
    return statistic


def robust_wald(data):
    fit = data.fit()
    statistic = twins.wald(fit, fit.bread @ gram(fit.x, (fit.residuals / (1 - fit.h)) ** 2) @ fit.bread) / 2
    special.fdtrc(2, fit.n - fit.p, statistic)
    return statistic


def f_test(data):
    special.fdtrc(2, data.n - 5, statistic := twins.f_statistic(data.fit()))
    return statistic


def of_a_statistic(keys, peer, **more):
    return Case(study("gaussian", methods=[keys]), lambda frame: coverlab.test(frame, **keys).statistic, peer, **more)


def correlation(x, y, axis=-1):
    return stats.pearsonr(x, y, axis=axis).statistic


def covariance(x, y, axis=-1):
    return ((x - x.mean(axis, keepdims=True)) * y).sum(axis) / (x.shape[axis] - 1)


def permuted_covariance(data):
    x, y = data.covariate(4), data.y
    options = {"permutation_type": "pairings", "n_resamples": RESAMPLES, "axis": -1, "rng": data.rng}
    return stats.permutation_test(
        (x,), lambda x, axis: covariance(x, y[..., None, :] if x.ndim > y.ndim else y), **options
    ).statistic


STATISTICS = {
    "mean": ("mean(y)", np.mean),
    "sum": ("sum(y)", np.sum),
    "count": ("count(subset=y > 0)", lambda y, axis: (y > 0).sum(axis, float)),
    "var": ("var(y)", np.var),
    "sd": ("sd(y)", np.std),
    "cov": ("cov(x1, y)", covariance),
    "cor": ("cor(x1, y)", correlation),
    "median": ("median(y)", np.median),
    "quantile": ("quantile(y, 0.4)", lambda y, axis: np.quantile(y, 0.4, axis)),
    "trimmed_mean": ("trimmed_mean(y, 0.1)", lambda y, axis: stats.trim_mean(y, 0.1, axis)),
    "rank": ("cor(x1, rank(y))", lambda x, y, axis: correlation(x, stats.rankdata(y, axis=axis), axis)),
}


def statistic(name):
    """Its pairs bootstrap."""
    text, function = STATISTICS[name]

    def call(frame):
        return coverlab.bootstrap(text, frame, resamples=999).se

    def peer(data):
        columns = (data.covariate(1), data.y) if "x1" in text else (data.y,)
        options = {"paired": True, "axis": -1, "method": "percentile", "rng": data.rng}
        return stats.bootstrap(columns, function, n_resamples=999, **options).standard_error

    method = {"estimate": text, "bootstrap": "pairs", "resamples": 999}
    own = study("gaussian", targets=["value"], truth=0, methods=[method])
    return Case(own, call, peer, sizes=(100, 1000, 100, 5000), work=200, tolerance=BY_CHANCE)


def shuffled(data):
    return covariance(data.rng.permuted(data.covariate(1), axis=-1), data.y) + 10


def estimated(text, peer, family="gaussian", steps=None, read="se", se=None, **more):
    keys = {"se": se} if se else {}
    own = study(
        family, targets=["value"], truth=0, methods=[{"estimate": text, **keys}], **({"steps": steps} if steps else {})
    )
    return Case(own, lambda frame: getattr(coverlab.estimate(text, frame, steps, **keys), read), peer, family, **more)


IPW = {
    "score": {"model": MODEL, "family": "logistic"},
    "w": "y / fitted(score) + (1 - y) / (1 - fitted(score))",
    "weighted": {"model": "I(x3 + y) ~ y", "family": "gaussian", "weights": "w"},
}
INSTRUMENTED = {
    "iv": {"parameters": ["a", "b"], "equations": ["y - a - b * (x1 + x2)", "x1 * (y - a - b * (x1 + x2))"]}
}


def instrumental(data):
    """A batch has the closed form. A table's equations are solved, as coverlab's are."""
    z, x, y = data.covariate(1), data.covariate(1) + data.covariate(2), data.y
    if not data.on_a_table:
        z, x, y = (column - column.mean(-1, keepdims=True) for column in (z, x, y))
        slope = (z * y).sum(-1, keepdims=True) / (first := (z * x).sum(-1, keepdims=True))
        return np.linalg.norm(z * (y - slope * x) / first, axis=-1)

    def equations(theta):
        residuals = y - theta[0] - theta[1] * x
        return np.array([residuals, z * residuals])

    def sums(theta):
        return equations(theta).sum(1)

    theta = optimize.root(sums, np.zeros(2)).x
    return np.linalg.norm(np.linalg.inv(optimize.approx_fprime(theta, sums))[1] @ equations(theta))


def mixed(y, x, clusters):
    return sm.MixedLM(y, x, clusters).fit()


def gee(y, x, clusters):
    return sm.GEE(y, x, clusters, family=sm.families.Binomial(), cov_struct=sm.cov_struct.Exchangeable()).fit(
        ddof_scale=0
    )


def without_each_cluster(fit):
    def peer(data):
        (y, x), clusters = data.arrays(), data.clusters
        whole, count = fit(y, x, clusters).params[:5], clusters[-1] + 1
        changes = [
            fit(y[clusters != g], x[clusters != g], clusters[clusters != g]).params[:5] - whole for g in range(count)
        ]
        return np.sqrt(np.square(changes).sum(0) * (count - 1) / count)

    return peer


def exchangeable(name, kind, peer, sizes):
    options = {"clustered": True, "batched": False, "sizes": sizes, "tolerance": 0.01}
    if kind is gee:
        return of_a_model(name, None, peer, "logistic", keys={"working": "exchangeable"}, **options)
    return of_a_model(
        name, None, peer, "clustered", model=f"{MODEL} + (1 | id)", keys={"family": "gaussian"}, **options
    )


def survival(family):
    """The time is exp(y), censored at 3."""

    def peer(data):
        time, event = np.minimum(np.exp(data.y), 3), 1.0 * (np.exp(data.y) < 3)
        if family == "cox":
            return sm.PHReg(time, data.x[:, 1:], event, ties="efron").fit().bse
        if family == "exponential":
            return sm.Poisson(event, data.arrays()[1], exposure=time).fit(disp=0).bse
        return weibull_errors(np.column_stack([data.x, np.log(time)]), event)

    case = of_a_model(
        "observed", None, peer, model=f"Surv(min(exp(y), 3), exp(y) < 3) ~ {TERMS}", keys={"family": family}
    )
    return replace(case, batched=False, sizes=(100, 2000, 100, 5000 if family == "cox" else 100_000), tolerance=0.01)


def weibull_errors(z, event):
    """The last parameter is the shape, and the last column of z the log time."""
    last, events = np.eye(z.shape[1])[-1], event.sum()

    def information(theta):
        return gram(z, np.exp(z @ theta)) + np.diag(last) * events / theta[-1] ** 2

    def score(theta):
        return (event - np.exp(z @ theta)) @ z + last * events / theta[-1]

    theta = optimize.root(score, last, jac=lambda theta: -information(theta)).x
    return np.sqrt(np.diag(np.linalg.inv(information(theta))))[:-1]


def errors(*names):
    return {name: error(name) for name in names}


def schemes(*names):
    return {f"bootstrap {name}": bootstrap(name) for name in names}


def intervals(*names):
    return {f"interval {name}": bootstrap(interval=name) for name in names}


def regressions(*names):
    return {f"family {name}": error("fisher", name) for name in names}


def criteria(*names):
    return {f"criterion {name}": criterion(name) for name in names}


def statistics(*names):
    return {f"summary {name}": statistic(name) for name in names}


LOGISTIC = {"family": "logistic"}
OWN_FAMILY = {"logpdf": "y * log(p) + (1 - y) * log(1 - p)", "parameters": {"p": "probability"}}
PERMUTED = {"sizes": RESAMPLED, "work": RESAMPLES}
TWO_WAY = replace(
    of_a_model("cr1", None, lambda data: np.sqrt(twins.two_way(data.fit(), data))),
    study=study(
        "gaussian", model=MODEL, truth=0, cluster_size=10, methods=[{"se": "cr1", "cluster": "cluster + position"}]
    ),
    call=lambda frame: coverlab.fit(MODEL, frame, cluster="id + place").se("cr1"),
)

ROWS = {
    "`fisher`, `observed`": errors("fisher", "observed"),
    "`sandwich`, `hc0` to `hc5`, `jackknife`": errors(
        "sandwich", "hc0", "hc1", "hc2", "hc3", "hc4", "hc4m", "hc5", "jackknife"
    ),
    "`cr0`, `cr1`, two-way": {"cr0": cluster_error("cr0"), "cr1": cluster_error("cr1"), "two-way": TWO_WAY},
    "`cr2`, `cr3`": {"cr2": cluster_error("cr2"), "cr3": cluster_error("cr3")},
    "`bell_mccaffrey`": {
        "bell_mccaffrey": of_a_model({"se": "hc2", "reference": "bell_mccaffrey"}, width, with_bell_mccaffrey)
    },
    "`hac`, `ewc`": {
        "hac": error("hac", options={"lags": twins.LAGS}),
        "hac qs": error(
            "hac", variance=twins.quadratic_spectral, options={"kernel": "qs", "bandwidth": twins.LAGS + 1}
        ),
        "ewc": error("ewc"),
    },
    "logistic `jackknife`, `cr3`": {
        "logistic jackknife": error("jackknife", **LOGISTIC, sizes=REFITTED, work=100),
        "logistic cr3": cluster_error("cr3", **LOGISTIC, sizes=SLOW, work=10),
    },
    "`likelihood_ratio`, gaussian and logistic": {
        "likelihood_ratio": of_a_model("likelihood_ratio", width, gaussian_profile),
        "logistic likelihood_ratio": of_a_model(
            "likelihood_ratio",
            width,
            lambda data: twins.profile_width(data.fit()),
            **LOGISTIC,
            work=10,
            sizes=ITERATED,
        ),
    },
    "`posterior`, `plug_in`, `select`, a simultaneous band": {
        "posterior": of_a_model(
            {"posterior": "gaussian", "tau": 1}, None, lambda data: twins.posterior_sd(data.fit())[1]
        ),
        "plug_in": on_a_curve("predict", "plug_in", plug_in, "poisson"),
        "select": of_a_model(
            {"select": "aic", "candidates": {"subsets": MODEL}},
            lambda found: found.iloc[0, 1],
            after_selection,
            sizes=ITERATED,
        ),
        "band": on_a_curve("curve", {"se": "fisher", "band": "simultaneous"}, band, work=20, tolerance=0.02),
    },
    "`pairs`, `cluster`, `bayesian`, `block` bootstraps": schemes("pairs", "cluster", "bayesian", "block"),
    "`parametric`, `residual` bootstraps": schemes("parametric", "residual"),
    "`wild`, `wild_cluster` bootstraps": schemes("wild", "wild_cluster"),
    "logistic `pairs` bootstrap": {"logistic pairs": bootstrap(**LOGISTIC, sizes=(100, 1000, 100, 2000))},
    "`percentile`, `basic`, `normal`, `bc`, `bca`": intervals("percentile", "basic", "normal", "bc", "bca"),
    "`studentized`, `symmetric`": intervals("studentized", "symmetric"),
    "`calibrated`": {"interval calibrated": bootstrap(interval="calibrated", sizes=(100, 200, 100, 200), work=50)},
    "bootstraps of means and moments": statistics("mean", "sum", "count", "var", "sd", "cov", "cor"),
    "bootstraps of quantiles and ranks": statistics("median", "quantile", "trimmed_mean", "rank"),
    "`estimate`: stacked steps, equations, a shuffle": {
        "ipw": estimated("coef(weighted, y)", twins.stacked_ipw, "logistic", IPW, se="sandwich"),
        "equations": estimated("coef(iv, b)", instrumental, steps=INSTRUMENTED, se="sandwich"),
        "summary shuffle": estimated(
            "cov(moved, y) + 10", shuffled, steps={"moved": "shuffle(x1)"}, read="estimate", tolerance=0.1
        ),
    },
    "`logistic`, `probit`, `cloglog`, `poisson`, `gamma`": regressions(
        "logistic", "probit", "cloglog", "poisson", "gamma"
    ),
    "`gaussian_log`, `inverse_gaussian`, beside 13 climbs": {
        f"family {name}": with_restarts(name) for name in ("gaussian_log", "inverse_gaussian")
    },
    "the same, beside one climb": {
        f"one climb {name}": error("fisher", name, sizes=ITERATED) for name in ("gaussian_log", "inverse_gaussian")
    },
    "`negative_binomial`": {
        "family negative_binomial": of_a_model(
            "observed",
            None,
            lambda data: np.asarray(data.statsmodels().bse)[:-1],
            "negative_binomial",
            batched=False,
            tolerance=0.01,
        )
    },
    "Firth's penalty, your own family": {
        "firth": of_a_model("fisher", None, twins.firth, **LOGISTIC, keys={"penalty": "firth"}),
        "own family": error("observed", **LOGISTIC, keys={"family": OWN_FAMILY}),
    },
    "`cox`, `exponential`, `weibull` survival": {
        f"survival {name}": survival(name) for name in ("cox", "exponential", "weibull")
    },
    "random intercept, GEE": {
        "mixed": exchangeable(
            "fisher", mixed, lambda data: mixed(*data.arrays(), data.clusters).bse_fe, (100, 1000, 100, 1000)
        ),
        "gee": exchangeable("cr0", gee, lambda data: gee(*data.arrays(), data.clusters).bse, SLOW),
    },
    "their `cr3`": {
        "mixed cr3": exchangeable("cr3", mixed, without_each_cluster(mixed), (60, 150, 60, 150)),
        "gee cr3": exchangeable("cr3", gee, without_each_cluster(gee), (100, 200, 100, 200)),
    },
    "`aic`, `aicc`, `bic`, `hq`, `cp`, `gcv`": criteria("aic", "aicc", "bic", "hq", "cp", "gcv"),
    "`tic`, `loocv`, `cv`": criteria("tic", "loocv")
    | {"cv": selection({"cv": 10}, cross_validated, work=10, tolerance=0.1)},
    "logistic `aic`, `cv`": {
        "logistic aic": criterion("aic", "logistic"),
        "logistic cv": selection({"cv": 10}, cross_validated, **LOGISTIC, work=10, tolerance=0.1, sizes=SLOW),
    },
    "`risk`": {"risk": Case(criterion("aic").study | {"risk": True}, None, twins.risk, work=4)},
    "`F`, `wald`, logistic `lr` and `score` tests": {
        "test f": hypothesis({"test": "F"}, f_test),
        "test wald": hypothesis({"test": "wald", "se": "hc3"}, robust_wald),
        "test lr": hypothesis(
            {"test": "lr"}, lambda data: chi_square(2 * (data.fit().loglik - data.fit((1, 2)).loglik)), **LOGISTIC
        ),
        "test score": hypothesis({"test": "score"}, lambda data: chi_square(twins.score_statistic(data)), **LOGISTIC),
    },
    "wild and permutation tests": {
        "wild test": hypothesis(
            {"test": "wald", "terms": "x4", "bootstrap": "wild", "impose_null": True, "resamples": RESAMPLES},
            lambda data: twins.wild_t(data)[0],
            **PERMUTED,
        ),
        "permuted F": hypothesis(
            {"test": "F", "terms": "x4", "permute": "x4", "resamples": RESAMPLES},
            lambda data: twins.permuted_f(data)[0],
            **PERMUTED,
        ),
        "permuted statistic": of_a_statistic(
            {"statistic": "cov(x4, y)", "permute": "x4", "tails": "both", "resamples": RESAMPLES},
            permuted_covariance,
            **PERMUTED,
        ),
    },
    "a `statistic` against its reference": {
        "statistic": of_a_statistic(
            {"statistic": "mean(y) / sd(y) * sqrt(n)", "reference": "student_t(n - 1)", "tails": "both"},
            lambda data: stats.ttest_1samp(data.y, 0, axis=-1).statistic,
        ),
    },
}
CASES = {name: case for row in ROWS.values() for name, case in row.items()}
