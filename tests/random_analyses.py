"""What the analyst of a random study may do: subsets, weights, an earlier step and grouped data, each with its twin."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from random_studies import RandomStudy, random_study

# Text, and a function of the data. The draw u is uniform, and c is uniform for a whole cluster.
OBSERVED = {
    "u < 0.8": lambda d: d["u"] < 0.8,
    "u < expit(1.5 + tanh(x))": lambda d: d["u"] < special.expit(1.5 + np.tanh(d["x"])),
    "c < 0.75": lambda d: d["c"] < 0.75,
    "u < 0.9 and (c < 0.7 or z > 1)": lambda d: (d["u"] < 0.9) & ((d["c"] < 0.7) | (d["z"] > 1)),
}
SUBSETS = {
    "u > 0.15": lambda d: d["u"] > 0.15,
    "c > 0.2": lambda d: d["c"] > 0.2,
    "abs(x - z) < 1.5 or c > 0.4": lambda d: (abs(d["x"] - d["z"]) < 1.5) | (d["c"] > 0.4),
}
WEIGHTS = {
    "1 / (1 + x^2)": lambda d: 1 / (1 + d["x"] ** 2),
    "floor(4 * c + u) + 0 * y": lambda d: np.floor(4 * d["c"] + d["u"]),
    "(sin(40 * u) > -0.8) * (1 + g)": lambda d: (np.sin(40 * d["u"]) > -0.8) * (1 + d["g"]),
}
TREATMENT = "bernoulli(expit(0.8 * tanh(x) - 0.3))"
SCORE = {"model": "a ~ tanh(x)", "family": "logistic"}
# How the score e, which is the earlier step, enters the fit.
AS_WEIGHT = "(a / fitted(score) + (1 - a) / (1 - fitted(score)))"
AS_COLUMN = "resid(score)"


@dataclass(frozen=True)
class RandomAnalysis:
    study: RandomStudy
    observed: str
    """The top level's subset, outside which y is NaN. Like the next three, it is empty if there is none."""
    subset: str
    weights: str
    earlier: str
    grouped: bool
    """The response is cbind(y, 3 - y)."""

    def keys(self):
        """All but the methods. They are to be given `subset`."""
        formula = self.study.formula([*self.study.terms, *([AS_COLUMN] if self.earlier == AS_COLUMN else [])])
        factors = [f"({self.weights})"] if self.weights else []
        if self.earlier == AS_WEIGHT:
            factors.append(AS_WEIGHT)
        keys = {
            "model": formula.replace("y", "cbind(y, 3 - y)", 1) if self.grouped else formula,
            "family": self.study.family,
            "subset": self.observed,
            "weights": " * ".join(factors),
            "steps": {"score": SCORE} if self.earlier else None,
        }
        return self.study.keys() | {key: value for key, value in keys.items() if value}

    def rows(self, data):
        """Those that the analyst has."""
        return OBSERVED[self.observed](data) if self.observed else np.ones(len(data["x"]), bool)

    def fit(self, data, e):
        """The response, columns, offset and weights of the fit, given the score. A row it does not use has weight 0."""
        columns, offset = self.study.design(data, self.study.terms)
        weights = self.rows(data) * (3.0 if self.grouped else 1.0)
        if self.subset:
            weights = weights * SUBSETS[self.subset](data)
        if self.weights:
            weights = weights * WEIGHTS[self.weights](data)
        if self.earlier == AS_WEIGHT:
            weights = weights * (data["a"] / e + (1 - data["a"]) / (1 - e))
        if self.earlier == AS_COLUMN:
            columns = np.column_stack([columns, data["a"] - e])
        return np.where(weights > 0, data["y"] / (3 if self.grouped else 1), 1), columns, offset, weights


def random_analysis(seed):
    study, chooser = random_study(seed), np.random.default_rng([seed, 1])

    def perhaps(options):
        return list(options)[chooser.integers(len(options))] if chooser.random() < 0.6 else ""

    if study.family == "negative_binomial":  # statsmodels has no weights for it
        study = replace(study, family="poisson")
    grouped = study.family in ("logistic", "probit", "cloglog") and chooser.random() < 0.5
    observed, subset, weights, earlier = map(perhaps, (OBSERVED, SUBSETS, WEIGHTS, [AS_WEIGHT, AS_COLUMN]))
    size, response, twin = study.cluster_size, study.data.pop("y"), study.twins["y"]
    if grouped:
        response, twin = "binomial(3, expit(m - 0.5))", lambda r, n, d: r.binomial(3, special.expit(d["m"] - 0.5))
    study.data |= {"u": "uniform(0, 1)", "c": "per_cluster(uniform(0, 1))" if size > 1 else "uniform(0, 1)"}
    study.data |= {"a": TREATMENT, "y": f"where({observed}, {response}, 0 / 0)" if observed else response}
    study.twins |= {
        "u": lambda r, n, d: r.random(n),
        "c": lambda r, n, d: np.repeat(r.random(n // size), size),
        "a": lambda r, n, d: r.binomial(1, special.expit(0.8 * np.tanh(d["x"]) - 0.3)),
        "y": twin,
    }
    return RandomAnalysis(study, observed, subset, weights, earlier, grouped)
