"""Any statistic against a reference, and against its own permutations."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import coverlab
from helpers import assert_near, records, rows

RNG = np.random.default_rng(8)
TABLE = pd.DataFrame({"z": [0, 1] * 3 + [0, 0, 1], "y": RNG.exponential(size=9).round(1), "x": RNG.normal(size=9)})
TABLE["y"] += 0.7 * TABLE["z"]
DIFFERENCE = "mean(y, subset=z == 1) - mean(y, subset=z == 0)"
B = 39_999


def test_each_tail_of_a_reference():
    a, b = (TABLE["y"][TABLE["z"] == z] for z in (1, 0))
    keys = {
        "statistic": "var(y, subset=z == 1) / var(y, subset=z == 0)",
        "reference": "f(sum(z) - 1, count(subset=z == 0) - 1)",
    }
    lower, upper = (tail(a.var() / b.var(), 3, 4) for tail in (stats.f.cdf, stats.f.sf))
    for tails, expected in {"lower": lower, "upper": upper, "both": 2 * min(lower, upper)}.items():
        found = coverlab.test(TABLE, tails=tails, **keys)
        assert found.p_value == pytest.approx(expected, rel=1e-10) and found.df == (3, 4)


def test_a_tiny_p_value_has_its_digits():
    found = coverlab.test(TABLE, statistic="30 + 0 * mean(y)", reference="normal(0, 1)", tails="upper")
    assert found.p_value == pytest.approx(stats.norm.sf(30), rel=1e-10, abs=0)


@pytest.mark.parametrize(("tails", "alternative"), [("upper", "greater"), ("lower", "less")])
def test_a_count_is_in_its_own_tail(tails, alternative):
    found = coverlab.test(TABLE, statistic="9 * mean(z)", reference="binomial(n, 0.3)", tails=tails)
    assert found.p_value == pytest.approx(stats.binomtest(4, 9, 0.3, alternative).pvalue, rel=1e-10)


def test_an_infinite_statistic_rejects():
    found = coverlab.test(TABLE, statistic="1 / var(z, subset=z == 1)", reference="chisq(1)", tails="upper")
    assert (found.status, found.p_value) == ("ok", 0)


def assert_p(found, draws, observed):
    """`draws` are the statistic in every permutation."""
    exact = np.mean(np.array(draws) >= observed - 1e-9)
    assert found.statistic == pytest.approx(observed)
    assert abs(found.p_value - exact) < 4 * np.sqrt(exact * (1 - exact) / B) + 1 / B


def assignments(z):
    return [np.isin(np.arange(len(z)), ones) * 1.0 for ones in itertools.combinations(range(len(z)), int(sum(z)))]


def slope(y, *columns, weights=1.0):
    root = np.sqrt(weights) * np.ones(len(y))
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]) * root[:, None], y * root)[0][1]


def weighted(z, y, x):
    line = np.polyval(np.polyfit(x, z, 1), x)
    return slope(y, z, weights=np.exp(line))


STEPS = {"ols": {"model": "y ~ z + x + z:x"}, "ps": {"model": "z ~ x"}, "w": "exp(fitted(ps))", "r": "rank(y)"}
STEPS["wls"] = {"model": "y ~ z", "weights": "w"}


@pytest.mark.parametrize(
    ("statistic", "formula"),
    [
        (DIFFERENCE, lambda z, y, x: y[z == 1].mean() - y[z == 0].mean()),
        ("sum(z * r) / sd(y)", lambda z, y, x: z @ stats.rankdata(y) / y.std(ddof=1)),
        ("cor(z, y)", lambda z, y, x: np.corrcoef(z, y)[0, 1]),
        ("median(y, subset=z == 1)", lambda z, y, x: np.median(y[z == 1])),
        ("coef(ols, z)", lambda z, y, x: slope(y, z, x, z * x)),
        ("coef(wls, z)", weighted),
    ],
)
def test_against_every_permutation(statistic, formula):
    z, y, x = TABLE.to_numpy().T
    found = coverlab.test(TABLE, STEPS, statistic=statistic, permute="z", resamples=B, tails="upper")
    assert_p(found, [formula(one, y, x) for one in assignments(z)], formula(z, y, x))


def test_earlier_steps_that_are_known_keep_their_values():
    z, y, x = TABLE.to_numpy().T
    weights = np.exp(np.polyval(np.polyfit(x, z, 1), x))
    found = coverlab.test(
        TABLE, STEPS, statistic="coef(wls, z)", permute="z", resamples=B, tails="upper", earlier="known"
    )
    assert_p(found, [slope(y, one, weights=weights) for one in assignments(z)], slope(y, z, weights=weights))


@pytest.mark.parametrize("statistic", [DIFFERENCE, "cor(z, y)"])
def test_only_the_subsets_rows_exchange_their_values(statistic):
    more = pd.concat([pd.DataFrame({"z": [1, 1], "y": [np.nan, 50], "x": 9}), TABLE]).sample(frac=1, random_state=1)
    found = coverlab.test(more, statistic=statistic, subset="x < 9", permute="z", resamples=B, tails="upper")
    z, y, _ = TABLE.to_numpy().T
    found = type(found)(**vars(found) | {"statistic": z @ y})
    assert_p(found, [one @ y for one in assignments(z)], z @ y)


def test_a_model_test_of_a_text_factor():
    table = TABLE[:7].assign(g=list("aabbccc"))
    y, orders = table["y"].to_numpy(), set(itertools.permutations(table["g"]))

    def f(g):
        return stats.f_oneway(*(y[np.array(g) == level] for level in "abc")).statistic

    found = coverlab.test(table, model="y ~ g", test="F", permute="g", resamples=B)
    assert_p(found, list(map(f, orders)), f(table["g"]))


def test_clusters_exchange_a_column_of_their_own_and_keep_any_other():
    table = TABLE.assign(id=[0, 0, 1, 1, 1, 2, 3, 3, 4], z=[1, 1, 0, 0, 0, 1, 0, 0, 0], v=[1, 0, 1, 0, 0, 1, 0, 1, 0])
    y, keys = table["y"].to_numpy(), {"cluster": "id", "resamples": B, "tails": "upper"}
    found = coverlab.test(table, statistic="sum(z * y)", permute="z", **keys)
    assert_p(found, [one[table["id"]] @ y for one in assignments([1, 1, 0, 0, 0])], table["z"] @ y)
    found = coverlab.test(table, statistic="sum(v * y)", permute="v", **keys)
    within = itertools.product(*(assignments(rows["v"]) for _, rows in table.groupby("id")))
    assert_p(found, [np.concatenate(one) @ y for one in within], table["v"] @ y)


@pytest.mark.parametrize(
    "design",
    [
        {"data": {"z": "row <= 14", "y": "1e6 + lognormal(0, 1)"}},
        {"data": {"z": "bernoulli(0.5)", "y": "lognormal(0, 1)", "seen": "bernoulli(0.8)"}, "subset": "seen"},
        {
            "data": {"z": "per_cluster(shuffle(cluster <= 15))", "y": "per_cluster(normal(0, 3)) + normal(0, 1)"},
            "n": 60,
            "cluster_size": [1, 3],
        },
    ],
)
def test_19_permutations_have_exact_size(run, design):
    methods = [{"name": "means", "statistic": DIFFERENCE, "permute": "z", "resamples": 19, "tails": ["upper", "both"]}]
    methods.append({"name": "slope", "statistic": "z", "permute": "z", "resamples": 19, "tails": "lower"})
    results = run({"n": 41, "replicates": 20_000, "model": "y ~ z", "level": [0.95, 0.9], "methods": methods} | design)
    assert_near(results, "rejection", 0.1, level=0.9)
    assert_near(results, "rejection", 0.05, level=0.95, method="means tails=upper")
    assert_near(results, "rejection", 0.05, level=0.95, method="slope")
    assert rows(results, "rejection", level=0.95, method="means tails=both")["value"].item() == 0


def test_a_response_made_from_the_column_stays_and_the_bits_do_not_depend_on_the_run(run):
    method = {"statistic": DIFFERENCE, "permute": "z", "resamples": 99, "tails": "upper"}
    study = {
        "n": 20,
        "replicates": 300,
        "data": {"z": "shuffle(row <= 10)", "y": "normal(10 * z, 1)", "x": "normal(0, 1)"},
    }
    other = method | {"name": "noise", "statistic": "cor(x, z)"}
    together = records(run(study, threads=2, methods=[method | {"name": "means"}, other]))
    assert together.query("method == 'means'")["p_value"].max() <= 0.02
    alone = records(run(study, threads=1, methods=[other], replicates=37))
    np.testing.assert_array_equal(together.query("method == 'noise'")["p_value"][:37], alone["p_value"])


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"statistic": "mean(y)", "reference": "normal(0, 1)"}, "needs 'tails'"),
        ({"statistic": "mean(y)", "tails": "both"}, "needs a 'reference'"),
        ({"statistic": "mean(y)", "tails": "both", "reference": "t"}, "expected a distribution"),
        ({"statistic": "mean(y)", "tails": "both", "reference": "chisq(x)"}, "one number"),
        ({"statistic": "mean(y)", "tails": "both", "reference": "chisq(n)", "subset": "x > 0"}, "write count"),
        ({"statistic": "y", "tails": "both", "reference": "chisq(1)"}, "is a column"),
        ({"statistic": "mean(y)", "tails": "both", "permute": "z"}, "does not use 'z'"),
        ({"statistic": "cor(y, z)", "tails": "both", "permute": "z", "reference": "chisq(1)"}, "would do nothing"),
        ({"statistic": "z", "model": "y ~ z + zx", "tails": "both", "permute": "z"}, "another regressor was made"),
        ({"statistic": "mean(noisy)", "tails": "both", "permute": "z"}, "draws or shuffles"),
        ({"statistic": "mean(noisy)", "tails": "both", "permute": "noisy"}, "is a step"),
    ],
)
def test_refusals(method, message):
    data = {"z": "bernoulli(0.5)", "x": "normal(0, 1)", "zx": "z * x", "y": "normal(z, 1)"}
    with pytest.raises(coverlab.InputError, match=message):
        coverlab.check({"n": 20, "data": data, "steps": {"noisy": "normal(z, 1)"}, "methods": [method]})
