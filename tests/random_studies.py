"""Random small experiments from the whole language. Each part has its text and an independent NumPy twin."""

import os
from dataclasses import dataclass, field

import numpy as np
import statsmodels.api as sm
from scipy import special
from scipy.interpolate import BSpline

import coverlab

# Text, and a function of a generator and a number of rows.
CONTINUOUS = {
    "normal(0.5, 1.2)": lambda g, n: g.normal(0.5, 1.2, n),
    "uniform(-1, 2)": lambda g, n: g.uniform(-1, 2, n),
    "exponential(scale=0.7)": lambda g, n: g.exponential(0.7, n),
    "gamma(0.8, 2)": lambda g, n: g.gamma(0.8, 0.5, n),
    "beta(0.7, 2)": lambda g, n: g.beta(0.7, 2, n),
    "lognormal(0, 0.4)": lambda g, n: g.lognormal(0, 0.4, n),
    "weibull(1.5, 1)": lambda g, n: g.weibull(1.5, n),
    "chisq(3) / 3": lambda g, n: g.chisquare(3, n) / 3,
    "laplace(0, 0.6)": lambda g, n: g.laplace(0, 0.6, n),
    "logistic(0, 0.5)": lambda g, n: g.logistic(0, 0.5, n),
    "student_t(12)": lambda g, n: g.standard_t(12, n),
    "mixture([0.8, 0.2], [normal(0, 1), normal(2, 0.5)])": lambda g, n: np.where(
        g.random(n) < 0.8, g.normal(0, 1, n), g.normal(2, 0.5, n)
    ),
}
DISCRETE = {
    "bernoulli(0.4)": lambda g, n: g.binomial(1, 0.4, n),
    "binomial(2, 0.5)": lambda g, n: g.binomial(2, 0.5, n),
    "categorical([0.3, 0.3, 0.4])": lambda g, n: g.choice(3, n, p=[0.3, 0.3, 0.4]),
    "min(poisson(1), 2)": lambda g, n: np.minimum(g.poisson(1, n), 2),
    "min(negative_binomial(1, 2), 2)": lambda g, n: np.minimum(g.negative_binomial(2, 2 / 3, n), 2),
    "floor(uniform(0, 3))": lambda g, n: g.integers(3, size=n),
}
# Parts of the true mean, in the variables x, z and g.
EFFECTS = {
    "0.5 * x": lambda d: 0.5 * d["x"],
    "0.4 * z": lambda d: 0.4 * d["z"],
    "0.3 * g": lambda d: 0.3 * d["g"],
    "0.1 * x^2": lambda d: 0.1 * d["x"] ** 2,
    "0.2 * x * g": lambda d: 0.2 * d["x"] * d["g"],
    "sin(x + z)": lambda d: np.sin(d["x"] + d["z"]),
    "0.5 * (x > 0.4)": lambda d: 0.5 * (d["x"] > 0.4),
    "(x > z and g != 1)": lambda d: 1.0 * ((d["x"] > d["z"]) & (d["g"] != 1)),
    "20 * (abs(z - 0.6) < 0.002)": lambda d: 20.0 * (abs(d["z"] - 0.6) < 0.002),
    "log1p(abs(z))": lambda d: np.log1p(abs(d["z"])),
    "where(g == 0, tanh(x), -0.3)": lambda d: np.where(d["g"] == 0, np.tanh(d["x"]), -0.3),
    "max(x, z) / (2 + x^2)": lambda d: np.maximum(d["x"], d["z"]) / (2 + d["x"] ** 2),
    "0.3 * (x - mean(x)) / sd(x)": lambda d: 0.3 * (d["x"] - d["x"].mean()) / d["x"].std(),
}
# By the family that is fitted: responses in the true mean m.
_BINARY = {
    "bernoulli(expit(m - 0.5))": lambda g, m: g.binomial(1, special.expit(m - 0.5)),
    "normal(0, 1.5) < m - 0.5": lambda g, m: g.normal(0, 1.5, len(m)) < m - 0.5,
}
_COUNTS = {
    "negative_binomial(exp(1 + tanh(m)), 2)": lambda g, m: g.negative_binomial(2, 2 / (2 + np.exp(1 + np.tanh(m)))),
    "poisson(exp(1 + tanh(m)) * gamma(2, 2))": lambda g, m: g.poisson(np.exp(1 + np.tanh(m)) * g.gamma(2, 0.5, len(m))),
}
RESPONSES = {
    "gaussian": {
        "normal(m, 1)": lambda g, m: g.normal(m, 1),
        "m + exp(tanh(m)) * student_t(9)": lambda g, m: m + np.exp(np.tanh(m)) * g.standard_t(9, len(m)),
        "abs(m + laplace(0, 1))": lambda g, m: abs(m + g.laplace(0, 1, len(m))),
        "binomial(5, expit(m))": lambda g, m: g.binomial(5, special.expit(m)),
    },
    "logistic": _BINARY,
    "probit": _BINARY,
    "poisson": _COUNTS,
    "negative_binomial": _COUNTS,
    "gamma": {
        "gamma(3, 3 / exp(tanh(m)))": lambda g, m: g.gamma(3, np.exp(np.tanh(m)) / 3),
        "lognormal(tanh(m), 0.5)": lambda g, m: g.lognormal(np.tanh(m), 0.5),
    },
    "cloglog": _BINARY,
    "gaussian_log": {"normal(exp(1 + tanh(m)), 1)": lambda g, m: g.normal(np.exp(1 + np.tanh(m)), 1)},
}
FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "cloglog": sm.families.Binomial(sm.families.links.CLogLog()),
    "gaussian_log": sm.families.Gaussian(sm.families.links.Log()),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}
_SPLINE = BSpline([-1] * 3 + [0.4] + [1] * 3, np.eye(4), 2)


def _dummies(d):
    return [d["g"] == level for level in d["levels"][1:]]


# Terms beside x: their columns, in order.
TERMS = {
    "z": lambda d: [d["z"]],
    "g": lambda d: [d["g"]],
    "I(x^2)": lambda d: [d["x"] ** 2],
    "x:z": lambda d: [d["x"] * d["z"]],
    "I(z > 0.5)": lambda d: [d["z"] > 0.5],
    "poly(z, 2)": lambda d: [d["z"], d["z"] ** 2],
    "C(g)": _dummies,
    "C(g) + x:C(g)": lambda d: [*_dummies(d), *(d["x"] * dummy for dummy in _dummies(d))],
    "bs(sin(3 * z), knots=[0.4], degree=2, boundary=[-1, 1])": lambda d: list(_SPLINE(np.sin(3 * d["z"])).T[1:]),
}
_OVERLAPPING = ({"z", "poly(z, 2)"}, {"g", "C(g)", "C(g) + x:C(g)"})
STATISTICS = {
    "mean(y)": lambda d: d["y"].mean(),
    "var(y)": lambda d: d["y"].var(ddof=1),
    "cor(x, y)": lambda d: np.corrcoef(d["x"], d["y"])[0, 1],
    "cov(z, y) / sd(z)": lambda d: np.cov(d["z"], d["y"])[0, 1] / d["z"].std(ddof=1),
    "quantile(y + x, 0.8)": lambda d: np.quantile(d["y"] + d["x"], 0.8),
    "log(mean(y^2)) - mean(g)": lambda d: np.log(np.mean(d["y"] ** 2)) - d["g"].mean(),
}


@dataclass
class RandomStudy:
    n: int
    cluster_size: int
    family: str
    data: dict = field(default_factory=dict)
    twins: dict = field(default_factory=dict)
    """For each variable that is not fixed, a function of a generator, the rows and the earlier variables."""
    terms: list = field(default_factory=list)
    offset: bool = False

    def formula(self, terms):
        return " + ".join(["y ~ x", *terms, *(["offset(z / 10)"] if self.offset else [])])

    def design(self, data, terms):
        """The columns and the offset."""
        data = {**data, "levels": [0, 1] if "bernoulli" in self.data["g"] else [0, 1, 2]}
        own = [column for term in terms for column in TERMS[term](data)]
        columns = np.column_stack([np.ones(len(data["x"])), data["x"], *own]).astype(float)
        return columns, data["z"] / 10 * self.offset

    def keys(self):
        clusters = {"cluster_size": self.cluster_size} if self.cluster_size > 1 else {}
        return {"n": self.n, "replicates": 3, "data": self.data, **clusters}

    def large_sample(self, generator, replayed, copies):
        """That many copies of the design. Fixed variables come from a replayed replicate."""
        found = {}
        for name in self.data:
            twin = self.twins.get(name)
            column = twin(generator, self.n * copies, found) if twin else np.tile(replayed[name], copies)
            found[name] = np.asarray(column, float)
        return found


def seeds(usual):
    """Or the range that COVERLAB_SEEDS gives, as in 0:300."""
    asked = os.environ.get("COVERLAB_SEEDS")
    return range(*map(int, asked.split(":"))) if asked else usual


def replays(results):
    for replicate in range(3):
        again = coverlab.replay(results.path, 0, replicate)
        yield {name: column.to_numpy(float) for name, column in again.data.items()}, again.fits


def random_study(seed):
    chooser = np.random.default_rng(seed)

    def pick(options):
        return list(options)[chooser.integers(len(options))]

    size = pick([1, 1, 4])
    study = RandomStudy(pick([120, 200]), size, pick(["gaussian", *RESPONSES]), offset=chooser.random() < 0.2)

    def define(name, text, twin=None):
        study.data[name] = text
        if twin:
            study.twins[name] = twin

    # With a t covariate, exp(eta) has no mean, and so a family whose score holds it has no pseudo-true value.
    has_any_tails = study.family in ("gaussian", "logistic", "probit")
    covariates = [text for text in CONTINUOUS if has_any_tails or not text.startswith("student_t")]
    x, z, g = pick(covariates), pick(covariates), pick(DISCRETE)
    match pick(["drawn", "drawn", "fixed", "linspace", "clustered" if size > 1 else "drawn"]):
        case "drawn":
            define("x", x, lambda r, n, d: CONTINUOUS[x](r, n))
        case "fixed":
            define("x", f"fixed({x})")
        case "linspace":
            define("x", "linspace(-1, 2)")
        case "clustered":
            define("x", f"per_cluster({x})", lambda r, n, d: np.repeat(CONTINUOUS[x](r, n // size), size))
    link = pick([0, 0.5])
    define("z", f"{link} * x + {z}", lambda r, n, d: link * d["x"] + CONTINUOUS[z](r, n))
    match pick(["plain", "plain", "depends"]):
        case "plain":
            define("g", g, lambda r, n, d: DISCRETE[g](r, n))
        case "depends":
            define("g", "bernoulli(expit(x - z))", lambda r, n, d: r.binomial(1, special.expit(d["x"] - d["z"])))
    effects = list(dict.fromkeys(pick(EFFECTS) for _ in range(3)))
    shared = pick([0, 0.5]) if size > 1 else 0

    def mean(r, n, d):
        return sum(EFFECTS[effect](d) for effect in effects) + np.repeat(r.normal(0, shared, n // size), size)

    define("m", " + ".join(effects + ([f"per_cluster(normal(0, {shared}))"] if shared else [])), mean)
    y = pick(RESPONSES[study.family])
    define("y", y, lambda r, n, d: RESPONSES[study.family][y](r, d["m"]))
    for term in (pick(TERMS) for _ in range(chooser.integers(3))):
        if term not in study.terms and not any(term in group and group & set(study.terms) for group in _OVERLAPPING):
            study.terms.append(term)
    return study
