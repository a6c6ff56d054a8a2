"""The reference workloads, at any size."""

from collections.abc import Callable
from typing import Any

Study = dict[str, Any]


def _terms(k: int) -> str:
    return " + ".join(f"x{j}" for j in range(1, k + 1))


def ols(n: int = 100, k: int = 4) -> Study:
    data = {f"x1..x{k}": "normal(0, 1)", "y": f"normal(1 + 0.5 * ({_terms(k)}), exp(0.5 * x1))"}
    return {
        "replicates": 4_000_000,
        "n": n,
        "data": data,
        "model": f"y ~ {_terms(k)}",
        "targets": ["x1"],
        "methods": ["fisher", "hc0", "hc3"],
    }


def logistic(n: int = 200, k: int = 3) -> Study:
    data = {f"x1..x{k}": "normal(0, 1)", "y": "normal(0, 1) < 0.5 * x1 - 0.3 * x2"}
    return ols(n, k) | {"replicates": 1_500_000, "data": data, "family": "logistic", "methods": ["fisher", "hc0"]}


def subsets(n: int = 60, k: int = 8) -> Study:
    data = {f"x1..x{k}": "normal(0, 1)", "y": f"normal(1 + 0.5 * ({_terms(3)}), 1)"}
    choice = {
        "candidates": {"subsets": f"y ~ {_terms(k)}"},
        "true_model": f"y ~ {_terms(3)}",
        "criteria": ["aic", "bic"],
    }
    return {"study": "selection", "replicates": 4_000_000, "n": n, "data": data, **choice}


def bootstrap(n: int = 50, resamples: int = 999) -> Study:
    methods = [
        {"name": name, "bootstrap": "pairs", "interval": name, "resamples": resamples} for name in ("percentile", "bca")
    ]
    return {"replicates": 150_000, "n": n, "data": {"y": "exponential(1)"}, "targets": ["mean(y)"], "methods": methods}


def bands(n: int = 50, resamples: int = 499) -> Study:
    data, curve = {"x": "linspace(0, 3)", "y": "normal(sin(2 * x), 0.5)"}, {"x": {"from": 0, "to": 3, "points": 25}}
    methods = ["fisher", *({"name": name, "bootstrap": name, "resamples": resamples} for name in ("pairs", "bayesian"))]
    return {
        "replicates": 20_000,
        "n": n,
        "data": data,
        "model": "y ~ 0 + bs(x, df=7)",
        "curve": curve,
        "methods": methods,
    }


def kl(n: int = 10_000) -> Study:
    return {
        "study": "divergence",
        "replicates": 150_000,
        "n": n,
        "p": "gamma(4, 1)",
        "q": "normal(4, 2)",
        "methods": ["monte_carlo"],
    }


def ipw(n: int = 500, k: int = 3) -> Study:
    data = {
        f"x1..x{k}": "normal(0, 1)",
        "z": "bernoulli(expit(0.5 * x1 - 0.3 * x2))",
        "y": "normal(z + x1 + 0.5 * x2, 1)",
    }
    steps = {
        "ps": {"model": f"z ~ {_terms(k)}", "family": "logistic"},
        "w": "z / fitted(ps) + (1 - z) / (1 - fitted(ps))",
    }
    estimator = {"steps": steps, "model": "y ~ z", "weights": "w", "targets": ["z"], "truth": 1}
    return {"replicates": 500_000, "n": n, "data": data, **estimator, "methods": ["sandwich"]}


def permutation(n: int = 50, resamples: int = 999) -> Study:
    statistic = "mean(y, subset=z == 1) - mean(y, subset=z == 0)"
    method = {"statistic": statistic, "permute": "z", "resamples": resamples, "tails": "both"}
    data = {"z": "row <= n / 2", "y": "exponential(1) + 0.5 * z"}
    return {"replicates": 150_000, "n": n, "data": data, "methods": [method]}


def double_bootstrap(n: int = 20, resamples: int = 999, inner: int = 199) -> Study:
    method = {"bootstrap": "pairs", "interval": "calibrated", "resamples": resamples, "inner": inner}
    return bootstrap(n) | {"replicates": 2000, "methods": [method]}


def random_intercept(clusters: int = 20, size: int = 10) -> Study:
    data = {"z": "per_cluster(bernoulli(0.5))", "x": "normal(0, 1)"}
    data["y"] = "0.5 * z + x + per_cluster(normal(0, 0.5)) + normal(0, 1)"
    model = {"model": "y ~ z + x + (1 | cluster)", "targets": ["z"], "truth": 0.5}
    design = {"replicates": 500_000, "n": clusters * size, "cluster_size": size}
    return {**design, "data": data, **model, "methods": ["fisher"]}


def gee(clusters: int = 20, size: int = 10) -> Study:
    study = random_intercept(clusters, size)
    data = study["data"] | {"y": "bernoulli(expit(0.5 * z + x + per_cluster(normal(0, 0.5))))"}
    model = {"model": "y ~ z + x", "family": "logistic", "working": "exchangeable"}
    return study | {"data": data, **model, "methods": ["cr0"]}


WORKLOADS: dict[str, Callable[..., Study]] = {
    make.__name__: make for make in (ols, logistic, subsets, bootstrap, bands, kl, ipw, permutation, double_bootstrap)
}
