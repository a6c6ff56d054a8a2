"""An interaction with empty cells spans what its full set of dummies spans, with no column to spare."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import coverlab
from coverlab import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*(rank|ingular)")


def with_empty_cells(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({name: rng.choice(list("pqr"), 300) for name in "abc"} | {"x": rng.normal(size=300)})
    empty = rng.choice(["pp", "pq", "qp", "qq", "qr", "rr"], 2, replace=False)
    return data.assign(y=rng.normal(size=300))[~(data.a + data.b).isin(empty)]


def projection(formula, data):
    """The fitted values and the rank, by NumPy on patsy's columns."""
    x = smf.ols(formula, data).exog
    coef, _, rank, _ = np.linalg.lstsq(x, data.y, rcond=1e-10)
    return x @ coef, rank


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "terms", ["a * b", "0 + a:b", "a:b", "a + a:b", "a:b + b", "a * b * c", "a * b * x", "a:c + a:b", "a + a:b:c"]
)
def test_the_fit_is_the_projection(terms, seed):
    data = with_empty_cells(seed)
    fit, (fitted, rank) = coverlab.fit(f"y ~ {terms}", data), projection(f"y ~ {terms}", data)
    assert len(fit.coef) == rank
    assert_allclose(fit.band(data[:20]).estimate, fitted[:20], atol=1e-10)


@pytest.mark.parametrize("candidates", [{"subsets": "y ~ a * b"}, {"nested": "y ~ a + a:b + c"}])
def test_each_candidate_is_the_projection(candidates):
    data = with_empty_cells(0)
    for formula, row in coverlab.select(candidates, data).iterrows():
        fitted, rank = projection(formula, data)
        assert row.k == rank + 1
        assert row.loglik == pytest.approx(-len(data) / 2 * (np.log(2 * np.pi * np.var(data.y - fitted)) + 1))


def test_classes_within_schools():
    classes = np.arange(240) // 2
    data = pd.DataFrame({"school": classes // 4, "room": classes, "y": np.random.default_rng(1).normal(size=240)})
    fit = coverlab.fit("y ~ C(school) + C(school):C(room)", data)
    assert fit.loglik == pytest.approx(smf.ols("y ~ C(room)", data).fit().llf)
    with pytest.raises(InputError, match=r"school=0, room=7, 'C\(school\):C\(room\)' has a value that is not"):
        fit.band({"school": [0], "room": [7]})


def test_the_last_of_the_aliased_columns_goes():
    data = {"a": list("ppqqqq"), "b": list("uuvvww"), "y": [1, 3, 4, 6, 10, 12]}
    coef = coverlab.fit("y ~ a + a:b", data).coef
    assert_allclose(coef, [2, 9, -6])
    assert coverlab.fit("y ~ a + b", data).status == "rank_deficient"  # confounded main effects are not hidden
