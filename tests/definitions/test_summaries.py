"""Every summary against pandas or SciPy, whole and by group, with a subset, in a study and in a resample.

A new one needs an entry in `ORACLES`.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import coverlab
from coverlab import studies
from coverlab.data.summaries import SUMMARIES, summary
from coverlab.expressions.graph import FREQUENCY, ONE, variable, walk

ORACLES = {
    "mean(x": lambda rows: rows.x.mean(),
    "sum(x": lambda rows: rows.x.sum(),
    "count(": len,
    "var(x": lambda rows: rows.x.var(),
    "sd(x": lambda rows: rows.x.std(),
    "cov(x, y": lambda rows: rows.x.cov(rows.y),
    "cor(x, y": lambda rows: rows.x.corr(rows.y),
    "median(x": lambda rows: rows.x.median(),
    "quantile(x, 0.3": lambda rows: rows.x.quantile(0.3),
    "trimmed_mean(x, 0.2": lambda rows: stats.trim_mean(rows.x, 0.2),
    "rank(x": lambda rows: rows.x.rank(),
}
DATA = {
    "g": "categorical([0.3, 0.3, 0.4])",
    "seen": "bernoulli(0.8)",
    "x": "where(seen, poisson(4) / 10, 0 / 0)",  # with ties, and not a number outside the subset
    "y": "normal(0, 1)",
}


def call(start, **keywords):
    arguments = ", ".join(f"{key}={value}" for key, value in keywords.items())
    return f"{start}{', ' * (not start.endswith('('))}{arguments})"


def replicate(data, number=0, n=60, **keys):
    study = {"n": n, "data": data, "targets": ["t"], "truth": "none", "methods": [{"python": lambda data: 0}], **keys}
    (plan,) = studies.plans(studies.read(study))
    return pd.DataFrame(plan.data(number))


def by_group(rows, oracle):
    values = pd.Series(np.nan, rows.index)
    for level, group in rows.groupby("g"):
        values[rows.g == level] = oracle(group[group.seen == 1])
    return values


def test_every_summary_has_an_oracle():
    assert {start.partition("(")[0] for start in ORACLES} | {"shuffle"} == set(SUMMARIES)


@pytest.mark.parametrize("name", SUMMARIES)
def test_a_summary_that_sorts_its_rows_says_so(name):
    """Without `by_order` it would be given a sandwich error, and a wrong one."""
    definition = SUMMARIES[name]
    columns = [variable(k, per_row=True) for k in range(len(definition.columns) + definition.draws)]
    node = summary(name, FREQUENCY, ONE, columns, *([0.2] if definition.share else []))
    sorts = any(one.op == "position" for one in walk([node.value.expand(node.args, 60)]))
    assert sorts == definition.by_order


def test_in_data():
    whole = {f"whole{k}": call(start, subset="seen") for k, start in enumerate(ORACLES)}
    grouped = {f"grouped{k}": call(start, subset="seen", by="g") for k, start in enumerate(ORACLES)}
    rows = replicate(DATA | whole | grouped)
    for k, (start, oracle) in enumerate(ORACLES.items()):
        expected = pd.Series(oracle(rows[rows.seen == 1]), rows.index)
        np.testing.assert_allclose(rows[f"whole{k}"], expected, rtol=1e-12, err_msg=start)
        np.testing.assert_allclose(rows[f"grouped{k}"], by_group(rows, oracle), rtol=1e-12, err_msg=start)


@pytest.mark.parametrize("start", ORACLES)
def test_on_a_table(start):
    rows = replicate(DATA)
    found = coverlab.estimate(f"sum(y * {call(start, subset='seen', by='g')}, subset=seen)", rows)
    assert found.estimate == pytest.approx((rows.y * by_group(rows, ORACLES[start]))[rows.seen == 1].sum(), rel=1e-12)


def test_a_median_of_tied_values_is_exactly_one_of_them():
    rows = pd.DataFrame({"x": [0.1] * 7 + [0.7] * 2, "g": 1})
    assert coverlab.estimate("sum(x == quantile(x, 0.3, by=g))", rows).estimate == 7


@pytest.mark.parametrize("estimate", ["trimmed_mean(x, 0.3)", "mean(median(x, by=g))", "mean(y, by=x) * 0"])
def test_a_value_that_is_not_a_number_is_not_passed_over(estimate):
    rows = replicate(DATA)
    with pytest.raises(coverlab.InputError, match="missing"):
        coverlab.estimate(f"mean({estimate})", rows)


def test_shuffles_keep_their_totals_and_are_uniform():
    data = {
        "half": "shuffle(row <= n / 2)",
        "within": "shuffle(position == 1, by=cluster)",
        "whole": "per_cluster(shuffle(cluster <= G / 2))",
        "some": "shuffle(row, subset=row > 9)",
    }
    (plan,) = studies.plans(
        studies.read(
            {"n": 12, "cluster_size": 3, "data": data, "targets": ["mean(half)"], "truth": 0.5, "methods": ["hc0"]}
        )
    )
    drawn = [plan.data(r) for r in range(400)]
    half, within, whole, some = (np.array([one[name] for one in drawn]) for name in data)
    assert (half.sum(1) == 6).all() and (within.reshape(-1, 3).sum(1) == 1).all()
    assert (whole.sum(1) == 6).all() and (np.ptp(whole.reshape(-1, 3), axis=1) == 0).all()
    assert (some[:, :9] == np.arange(1, 10)).all() and (np.sort(some[:, 9:]) == [10, 11, 12]).all()
    for values, share in ((half, 1 / 2), (within, 1 / 3), (whole, 1 / 2), (some[:, 9:] == 10, 1 / 3)):
        assert abs(values.mean(0) - share).max() < 4 * np.sqrt(share * (1 - share) / 400)
