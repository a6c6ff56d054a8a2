"""Quantiles in gaps, knots at computed quantiles, and columns that are standardised in the sample."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from coverlab import InputError, studies
from helpers import assert_honest, records, theory

N = "normal(0, 1)"


@pytest.mark.parametrize(
    ("y", "expected"),
    [("poisson(gamma(2, 1))", 1), ("binomial(5, beta(2, 2))", 2), (f"2 + 3 * ({N} + {N} > 0)", 2)],
)
def test_a_median_in_a_gap_is_the_lower_value(y, expected):
    found = theory({"y": y}, targets=["median(y)"])
    assert found.truth.tolist() == [expected] and not found.error.any()


def test_a_continuous_quantile_is_not_taken_for_a_gap():
    found = theory({"y": f"{N} + {N}"}, targets=["quantile(y, 0.01)", "quantile(y, 0.3)"])
    assert_honest(found, stats.norm(0, 2**0.5).ppf([0.01, 0.3]), 2e-3)


def test_a_monotone_function_of_one_draw_has_exact_quantiles():
    found = theory({"y": "1 - log(gamma(3, 1)) / 2"}, targets=["quantile(y, 0.2)"])
    assert_honest(found, 1 - np.log(stats.gamma(3).ppf(0.8)) / 2, 0)


@pytest.mark.parametrize(
    ("x", "knot"),
    [
        ("3 * beta(2, 2)", "1.5"),
        ("3 * sqrt(uniform(0, 1))", "3 * sqrt(0.5)"),
        ("uniform(0, 1.5) + uniform(0, 1.5)", "1.5"),
        ("uniform(0, 130) + uniform(0, 130)", "130"),
    ],
)
def test_a_knot_at_the_median_is_the_knot_written_out(x, knot):
    study = {
        "study": "selection",
        "n": 50,
        "data": {"x": x, "y": N},
        "candidates": ["y ~ x", "y ~ bs(x, df=3, degree=1)", "y ~ bs(x, df=5, degree=1)"],
        "true_model": f"y ~ x + I(max(x - {knot}, 0))",
    }
    verdicts = studies.plans(studies.read(study))[0].verdicts
    assert [verdicts[name].tolist().index(True) for name in ("underfit", "correct", "overfit")] == [0, 1, 2]


STANDARDISED = {"x": "normal(1, 1)", "z": "(x - mean(x)) / sd(x)", "y": "normal(5 * x, 1)"}


@pytest.mark.parametrize(
    ("model", "candidate"), [("y ~ x", "y ~ z"), ("y ~ z", "y ~ x"), ("y ~ x + I(x^2)", "y ~ poly(z, 2)")]
)
def test_a_standardised_candidate_gives_the_models_own_interval(run, model, candidate):
    methods = ["fisher", {"select": "aic", "candidates": ["y ~ 1", candidate], "name": "selected"}]
    frame = records(run({"n": 30, "replicates": 16, "data": STANDARDISED, "model": model, "methods": methods}))
    own, selected = (frame[frame["method"] == name][["estimate", "lower", "upper"]] for name in ("fisher", "selected"))
    assert_allclose(selected, own, atol=1e-9)


def test_a_restriction_that_changes_with_the_sample_is_refused():
    with pytest.raises(InputError, match=r"the candidate 'y ~ 0 \+ z' restricts"):
        theory(STANDARDISED, model="y ~ x", methods=[{"select": "aic", "candidates": ["y ~ 1", "y ~ 0 + z"]}])


def test_a_column_centred_in_the_sample_is_not_the_column_itself():
    data = {"x": "2 * bernoulli(0.5) - 1", "z": "x - mean(x)", "y": N}
    study = {"study": "selection", "n": 50, "data": data, "true_model": "y ~ 0 + x"}
    (plan,) = studies.plans(studies.read(study | {"candidates": ["y ~ 0 + z", "y ~ z"]}))
    assert plan.verdicts["underfit"].tolist() == [True, False]
