"""The wild bootstrap's test, and the interval that inverts it."""

import itertools

import numpy as np
import pandas as pd
import pytest

import coverlab
from helpers import assert_near, records, value

RNG = np.random.default_rng(2)
SIZES = [2, 3, 9, 4, 2, 6, 3, 5]
TABLE = pd.DataFrame({"id": np.repeat(np.arange(8), SIZES), "x": RNG.normal(size=34), "u": RNG.normal(size=34)})
TABLE["y"] = TABLE["x"] + RNG.normal(size=8)[TABLE["id"]] + RNG.normal(size=34)
WILD = {"bootstrap": "wild_cluster", "impose_null": True}


def wald(y, tested, hypothesis):
    """The t ratio or the F, with cr1."""
    x = np.column_stack([np.ones(34), TABLE[["x", "u"]]])
    bread = np.linalg.inv(x.T @ x)
    b = bread @ x.T @ y
    scores = np.add.reduceat(x * (y - x @ b)[:, None], np.cumsum([0, *SIZES[:-1]]))
    v, e = (8 / 7 * 33 / 31 * bread @ scores.T @ scores @ bread)[np.ix_(tested, tested)], b[tested] - hypothesis
    return e[0] / np.sqrt(v[0, 0]) if len(tested) == 1 else e @ np.linalg.solve(v, e) / len(tested)


@pytest.mark.parametrize(("terms", "tested", "rest"), [("x", [1], ["u"]), ("x + u", [1, 2], [])])
def test_against_every_set_of_signs(terms, tested, rest):
    y, x = TABLE["y"].to_numpy(), np.column_stack([np.ones(34), TABLE[rest]])
    held = 0.5 * TABLE[terms.split(" + ")].sum(axis=1).to_numpy()
    residuals = (y - held) - x @ np.linalg.lstsq(x, y - held)[0]
    signs = np.array(list(itertools.product([-1, 1], repeat=8)))[:, TABLE["id"]]
    observed, draws = wald(y, tested, 0.5), np.array([wald(y + (one - 1) * residuals, tested, 0.5) for one in signs])
    exact = np.mean(abs(draws) >= abs(observed) - 1e-9)
    keys = {"model": "y ~ x + u", "terms": terms, "hypothesis": 0.5, "cluster": "id", "resamples": 99_999}
    found = coverlab.test(TABLE, **keys, **WILD)
    assert found.statistic == pytest.approx(observed)
    assert abs(found.p_value - exact) < 4 * np.sqrt(2 * exact / 99_999)


@pytest.mark.parametrize(
    ("model", "more"),
    [
        ("y ~ x + u", {"weights": "webb"}),
        ("y ~ x + offset(u)", {"se": "cr3"}),
        ("I(y + 1e6 * x) ~ x", {"bootstrap": "wild", "se": "hc3", "weights": "mammen"}),
    ],
)
def test_the_interval_is_the_hull_of_what_the_test_keeps(model, more):
    method = WILD | {"resamples": 199} | more
    interval = coverlab.fit(model, TABLE, cluster="id").interval(method, level=0.9, targets="x", interval="inverted")
    _, se, lower, upper = interval.loc["x"]

    def is_kept(hypothesis):
        keys = {"model": model, "terms": "x", "hypothesis": float(hypothesis), "cluster": "id"}
        return coverlab.test(TABLE, **keys, **method).p_value > 0.1 + 1e-12

    assert is_kept(lower + 1e-5 * se) and is_kept(upper - 1e-5 * se)
    for distance in se * np.geomspace(1e-5, 100, 12):
        assert not is_kept(lower - distance) and not is_kept(upper + distance)


def test_five_clusters_can_reject_nothing():
    """One resample in 32 is the sample itself."""
    fit = coverlab.fit("y ~ x", TABLE[TABLE["id"] < 5], cluster="id")
    interval = fit.interval(WILD, interval="inverted", resamples=9999)
    assert interval.loc["x", ["lower", "upper"]].tolist() == [-np.inf, np.inf]


def test_in_a_study_the_three_forms_agree(run):
    data = {"x": "per_cluster(normal(0, 1)) + normal(0, 1)", "y": "x + per_cluster(normal(0, 1)) + normal(0, 1)"}
    method = WILD | {"resamples": 199}
    methods = [method | {"name": "limits"}, method | {"name": "inverted", "interval": "inverted"}]
    methods.append(method | {"name": "test", "test": "wald", "terms": "x"})
    study = {"n": 60, "cluster_size": 5, "replicates": 2000, "data": data, "model": "y ~ x", "targets": ["x"]}
    results = run(study, methods=methods, hypothesis=1)
    assert_near(results, "coverage", 0.95, slack=0.003, method="inverted")
    assert value(results, "rejection", method="test") == value(results, "rejection", method="limits")
    kept = records(results)
    inverted, p_values = kept.query("method == 'inverted'"), kept.query("method == 'test'")["p_value"].to_numpy()
    is_outside = ((inverted["lower"] > 1) | (inverted["upper"] < 1)).to_numpy()
    assert (p_values[is_outside] <= 0.05).all() and (p_values[~is_outside] <= 0.05).sum() <= 2


def test_a_table_is_told_where_the_test_is():
    with pytest.raises(coverlab.InputError, match=r"coverlab\.test"):
        coverlab.fit("y ~ x", TABLE, cluster="id").interval(WILD)
    with pytest.raises(coverlab.InputError, match="impose_null"):
        coverlab.fit("y ~ x", TABLE).interval(bootstrap="wild", interval="inverted")
