"""With a coefficient for each of many small groups, the truth is the limit with more groups of the same sizes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from coverlab import InputError
from coverlab.truth import fixed_effects
from helpers import assert_honest, theory

N, U = "normal(0, 1)", "per_cluster(normal(0, 1))"
PAIRS = {"g": "floor((row - 1) / 2)", "t": "row - 2 * g - 1", "x": f"t + {N}", "y": f"x + t + {N}"}
CONFOUNDED = {"u": U, "x": f"u + {N}", "y": f"x + u + {N}"}


@pytest.mark.long
@pytest.mark.parametrize(
    ("data", "keys", "expected"),
    [
        # In a pair the trend has a sum of squares of 1/2, and the noise of m - 1 = 1.
        (PAIRS, {"model": "y ~ x + C(g)"}, 4 / 3),
        (PAIRS, {"model": "y ~ 0 + C(g) + x", "n": 8}, 4 / 3),
        (PAIRS | {"a": "floor(g / 5)", "b": "g - 5 * a"}, {"model": "y ~ x + C(a) * C(b)"}, 4 / 3),
        (PAIRS | {"x": f"t + {U} + {N}"}, {"model": "y ~ x + C(cluster)", "cluster_size": 2}, 4 / 3),
        (
            CONFOUNDED | {"y": f"(1 + 2 * (cluster - 2 * floor(cluster / 2))) * x + u + {N}"},
            {"model": "y ~ x + C(cluster)", "cluster_size": [2, 20], "n": 110},
            (3 * 1 + 1 * 19) / 20,
        ),
        (
            CONFOUNDED | {"region": "floor((row - 1) / 20)"},
            {"model": "y ~ x + C(region)", "cluster_size": 10, "n": 100},
            1 + 10 / 29,
        ),
        *[
            (
                {
                    "t": "row - 3 * cluster",
                    "d": "(cluster > 10) * (t > -2)",
                    "x": f"2 * d + {N}",
                    "y": f"x + 2 * d + {U}",
                },
                {"model": model, "cluster_size": 3, "n": 60},
                expected,
            )
            # The periods' three dummies are common, unless the clusters' dummies need them for a baseline.
            for model, expected in [
                ("y ~ x + C(cluster) + C(t)", 1.25),
                ("y ~ 0 + C(t) + C(cluster) + x", 1 + 1 / 3.85),
            ]
        ],
    ],
)
def test_random_variation_in_a_group_weighs_one_row_less(data, keys, expected):
    found = theory(data, targets=["x"], **{"n": 40, **keys})
    assert_honest(found, expected, 1e-3)
    assert np.isnan(found.variance).all()


def test_crossed_factors_and_slopes_against_a_projection(tmp_path):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"a": np.arange(72) % 12, "b": rng.permutation(72) % 11, "w": rng.normal(size=72)})
    table["v"] = rng.normal(size=72) + table["a"] / 4
    table.to_csv(tmp_path / "rows.csv", index=False)
    a, b = (pd.get_dummies(table[name]).to_numpy(float) for name in "ab")
    fixed, v = np.hstack([a, b, a * table[["w"]].to_numpy()]), table["v"].to_numpy()
    residual_maker = np.eye(72) - fixed @ np.linalg.pinv(fixed)
    between = v @ residual_maker @ v
    found = theory(
        {"x": f"v + {N}", "y": f"x + 2 * v + {N}"},
        n=72,
        covariates={"file": str(tmp_path / "rows.csv"), "sample": "fixed"},
        model="y ~ x + C(a) * w + C(b)",
        targets=["x"],
    )
    assert_honest(found, 1 + 2 * between / (between + np.trace(residual_maker)), 1e-3)


def test_a_wrong_poisson_mean_against_the_conditional_likelihood():
    z, w = special.roots_hermitenorm(40)
    first, second, weights = z[:, None], 1 + z[None], np.outer(w, w)
    means = [2 + np.sin(x) for x in (first, second)]

    def score(b):
        return (weights * (second - first) * (means[1] - sum(means) * special.expit(b * (second - first)))).sum()

    found = theory(PAIRS | {"y": "poisson(2 + sin(x))"}, n=40, model="y ~ x + C(g)", family="poisson", targets=["x"])
    assert_honest(found, optimize.brentq(score, -1, 1), 1e-3)


@pytest.mark.long
@pytest.mark.parametrize(
    ("y", "family", "expected"),
    [
        (f"u + {N}", "gaussian", [0, 0]),
        (f"x + u + {N}", "gaussian", [1, 0]),
        ("poisson(exp(1 + u))", "poisson", [0, 0]),
        ("bernoulli(expit(x + u))", "logistic", [1, 0]),
    ],
)
def test_a_right_model_has_exactly_its_coefficients(y, family, expected):
    data = CONFOUNDED | {"d": "bernoulli(expit(u))", "y": y}
    found = theory(data, n=60, cluster_size=5, model="y ~ x + d + C(cluster)", family=family, targets=["x", "d"])
    assert found.truth.tolist() == expected and not found.error.any()


def test_groups_that_absorb_no_draw_have_their_own_truths():
    found = theory(PAIRS | {"y": f"2 * x + g + {N}"}, n=20, model="y ~ C(g) + x")
    assert found.truth.tolist() == [*range(10), 2]


def test_a_few_large_groups_keep_the_ordinary_truth_and_theory():
    data = PAIRS | {"h": "floor((row - 1) / 50)"}
    found = theory(data, n=200, model="y ~ x + C(h)", targets=["x"])
    assert_honest(found, 1 + 0.25 / 1.25, 1e-4)
    assert np.isfinite(found.variance).all()


def test_fixed_columns_in_many_groups_have_a_truth_and_no_theory():
    data = {"region": "floor((cluster - 1) / 2)", "a": "cluster - 2 * floor(cluster / 2)", "y": f"a + {U} + {N}"}
    found = theory(data, n=60, cluster_size=5, model="y ~ a + C(region)", targets=["a"])
    assert found.truth.tolist() == [1] and np.isnan(found.variance).all()


@pytest.mark.parametrize(
    ("y", "model", "message"),
    [("1 / x", "y ~ x + C(cluster)", "moments are not finite"), (N, "y ~ x + u + C(cluster)", "rank_deficient")],
)
def test_a_truth_that_does_not_exist_within_groups_is_refused(y, model, message):
    with pytest.raises(InputError, match=message):
        theory(CONFOUNDED | {"y": y}, n=40, cluster_size=5, model=model, targets=["x"])


@pytest.mark.parametrize("shift", [0, 0.5])
def test_a_logistic_truth_within_groups_is_checked_by_the_real_fitter(monkeypatch, shift):
    within_groups = fixed_effects.within_groups

    def shifted(*args):
        found = within_groups(*args)
        return replace(found, truth=found.truth + shift)

    monkeypatch.setattr(fixed_effects, "within_groups", shifted)
    data = {"u": "per_cluster(normal(0, 0.5))", "x": f"u + {N}", "y": "bernoulli(expit(0.5 * x + u))"}
    keys = {"n": 40, "cluster_size": 2, "model": "y ~ x + C(cluster)", "family": "logistic", "targets": ["x"]}
    if shift:
        with pytest.raises(InputError, match="disagree"):
            theory(data, **keys)
    else:
        assert theory(data, **keys).truth.tolist() == [0.5]


def test_a_random_factor_has_the_ordinary_truth():
    """Its levels belong to the population, so more rows mean larger groups."""
    data = {"g": "floor(uniform(0, 12))", "x": f"g / 10 + {N}", "y": f"x * g / 10 + {N}"}
    found = theory(data, n=100, model="y ~ x + C(g)", targets=["x"])
    assert_honest(found, 0.55, 1e-3)
    assert np.isfinite(found.variance).all()
