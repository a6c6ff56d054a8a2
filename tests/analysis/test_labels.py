"""Labels are told apart by their values, and never by floats made from them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import coverlab
from coverlab import InputError
from coverlab.experiment.document import option
from coverlab.experiment.grid import points
from coverlab.expressions.graph import Column, Node, table
from coverlab.expressions.resolve import Scope

FRAME = pd.DataFrame({"x": np.arange(1.0, 9), "y": [2, 3, 1, 2, 7, 9, 6, 8.0], "g": [0, 1, 0, 1, 2, 2, 3, 3]})
MEANS = FRAME.groupby("g")["y"].mean().to_numpy()
CONTRASTS = [MEANS[0], *(MEANS[1:] - MEANS[0])]
CR1 = smf.ols("y ~ x", FRAME).fit(cov_type="cluster", cov_kwds={"groups": FRAME.g}).bse
LABELS = [
    ["11_2", "1_12", "2_1", "2_2"],
    [str(900000000000000000 + k) for k in (1, 2, 300, 700)],
    ["1.1", "1.10", "1.2", "10.1"],
    ["7", "007", "8", "10"],
    ["18-29", "30-44", "45-64", "65+"],
    ["2024-01-31", "2024-02-29", "2024-03-31", "2024-04-30"],
]


@pytest.fixture
def saved(tmp_path):
    def save(frame):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: labels[1])
def test_labels_as_clusters_and_levels(saved, labels):
    frame = FRAME.assign(g=np.array(labels)[FRAME.g])
    for data in (frame, saved(frame)):
        assert_allclose(coverlab.fit("y ~ x", data, cluster="g").se("cr1"), CR1)
        fit = coverlab.fit("y ~ C(g)", data)
        assert fit.coef.index[1:].tolist() == [f"C(g)[T.{label}]" for label in labels[1:]]
        assert_allclose(fit.coef, CONTRASTS)
        compared = coverlab.select(["y ~ C(g)", f'y ~ I(g == "{labels[1]}")'], data)
        expected = [smf.ols(formula, FRAME).fit().llf for formula in ("y ~ C(g)", "y ~ I(g == 1)")]
        assert_allclose(compared["loglik"], expected)


def test_dates_and_long_whole_numbers_in_a_frame():
    for labels in (pd.to_datetime(LABELS[5]), np.array(LABELS[1], np.int64)):
        data = FRAME.assign(g=labels[FRAME.g])
        assert_allclose(coverlab.fit("y ~ C(g)", data).coef, CONTRASTS)
        assert_allclose(coverlab.fit("y ~ x", data, cluster=data.g.tolist()).se("cr1"), CR1)


def test_plain_numbers_stay_numbers(saved):
    fit = coverlab.fit("y ~ C(g)", saved(FRAME.assign(g=["2", "10", "2.0", "10", "11.50", "11.50", "1e2", "1e2"])))
    assert fit.coef.index[1:].tolist() == ["C(g)[T.10]", "C(g)[T.11.5]", "C(g)[T.100]"]
    assert_allclose(fit.coef, CONTRASTS)


@pytest.mark.parametrize("formula", ['y ~ g + I(g == "1.10")', 'y ~ I(g == "1.10") + g'])
def test_a_column_as_both_numbers_and_labels(saved, formula):
    labels = np.array(LABELS[2])[FRAME.g]
    coef = coverlab.fit(formula, saved(FRAME.assign(g=labels))).coef
    expected = np.linalg.lstsq(np.c_[np.ones(8), labels.astype(float), labels == "1.10"], FRAME.y)[0]
    assert_allclose(coef[["Intercept", "g", 'I(g == "1.10")']], expected)


def test_a_word_among_numbers_is_refused_even_after_a_use_as_a_label():
    with pytest.raises(InputError, match="'ND', which is not a plain number"):
        coverlab.fit('y ~ I(x == "ND") + x', FRAME.assign(x=["ND", *"2345678"]))


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: labels[1])
def test_a_band_at_levels_that_start_with_a_digit(labels):
    fit = coverlab.fit("y ~ C(g)", FRAME.assign(g=np.array(labels)[FRAME.g]))
    assert_allclose(fit.band({"g": labels}).estimate, MEANS)


def test_points_keep_the_spelling_of_levels():
    scope = Scope({"g": Node("table", (), Column([0, 1], ("1.1", "1.10"))), "x": table([0, 1])})
    given = option({"g": ["1.10", "1.1"], "x": ["1.10"]}, "points").mapping()
    assert points(given, scope) == {"g": ["1.10", "1.1"], "x": [1.1]}


def test_a_series_of_clusters_goes_by_its_index(saved):
    shuffled = FRAME.sample(frac=1, random_state=1)
    for data, cluster in ((shuffled, FRAME.g), (FRAME, shuffled.g), (saved(FRAME), shuffled.g)):
        assert_allclose(coverlab.fit("y ~ x", data, cluster=cluster).se("cr1"), CR1)
    assert_allclose(coverlab.fit("y ~ x", shuffled.to_dict("list"), cluster=shuffled.g).se("cr1"), CR1)
    part = coverlab.fit("y ~ x", shuffled[1:], cluster=FRAME.g)
    assert_allclose(part.se("cr1"), coverlab.fit("y ~ x", shuffled[1:], cluster="g").se("cr1"))
    with pytest.raises(InputError, match="its index"):
        coverlab.fit("y ~ x", FRAME, cluster=FRAME.g.set_axis(range(1, 9)))


def test_a_message_names_the_line_after_rows_are_dropped_and_sorted(saved):
    data = saved(FRAME.assign(x=[None, 1, 2, -1, 3, 4, 5, 6]))
    with pytest.raises(InputError, match="line 5: 'log"):
        coverlab.fit("y ~ log(x)", data, cluster="g", missing="drop")
