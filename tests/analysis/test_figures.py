"""What the figures of densities, bases and bands draw."""

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, stats

import coverlab
from coverlab.errors import InputError

RNG = np.random.default_rng(1)
TABLE = pd.DataFrame({"x": RNG.uniform(0, 3, 40), "arm": ["a", "b"] * 20, "y": RNG.gamma(3, 1, 40), "w": np.arange(40)})


@pytest.mark.parametrize("count", [1, 2, 8])
def test_any_number_of_densities(count):
    figure = coverlab.plot_densities(*(f"normal({k}, {0.01 + k})" for k in range(count)))
    lines = figure.axes[0].lines
    assert (len(figure.axes), len(lines)) == (2 if count == 2 else 1, count)
    for k, line in enumerate(lines):
        np.testing.assert_allclose(line.get_ydata(), stats.norm.pdf(line.get_xdata(), k, 0.01 + k), atol=1e-12)
    assert lines[0].get_ydata().max() == pytest.approx(stats.norm.pdf(0, 0, 0.01), rel=1e-3)


def test_a_bivariate_density_and_its_contours():
    law = stats.multivariate_normal([1, 2], [[2, -0.8], [-0.8, 1]])
    axes = coverlab.plot_densities(law).axes[0]
    for line, share in zip(axes.lines, [0.5, 0.9, 0.99], strict=False):
        np.testing.assert_allclose(law.pdf(line.get_xydata()), (1 - share) * law.pdf(law.mean))
    assert axes.collections[0].get_array().max() == pytest.approx(law.pdf(law.mean))


def test_a_basis_with_its_knots():
    lines = coverlab.plot_basis("bs(x, df=7)", TABLE).axes[0].lines
    breaks, x = TABLE["x"].quantile([0, 0.25, 0.5, 0.75, 1]).to_numpy(), lines[0].get_xdata()
    expected = interpolate.BSpline.design_matrix(x, np.pad(breaks, 3, "edge"), 3).toarray()
    np.testing.assert_allclose(np.transpose([line.get_ydata() for line in lines[:7]]), expected, atol=1e-12)
    np.testing.assert_allclose([line.get_xdata()[0] for line in lines[7:-1]], breaks[1:-1], atol=0.003)


def test_a_band_is_over_the_rows_of_its_group_that_were_fitted():
    fit = coverlab.fit("log(y) ~ x + arm", TABLE, subset="w < 30", weights="w")
    band = fit.band({"arm": ["a", "b"], "x": [2, 0, 1]})
    for axes, (arm, rows) in zip(band.figure().axes, TABLE[1:30].groupby("arm"), strict=True):
        curve, dots = axes.lines
        np.testing.assert_allclose(dots.get_xydata(), np.column_stack([rows["x"], np.log(rows["y"])]))
        assert list(curve.get_ydata()) == [band["estimate"][f"mu(arm={arm}, x={x})"] for x in range(3)]
    assert len(band.figure(data=False).axes[0].lines) == 1


@pytest.mark.parametrize(("kind", "given"), [("category", [1, 2]), (int, ["1", "2"])])
def test_a_band_along_groups_has_only_their_rows(kind, given):
    table = TABLE.assign(g=TABLE["w"] % 3)
    _, dots = coverlab.fit("y ~ C(g)", table.astype({"g": kind})).band({"g": given}).figure().axes[0].lines
    rows = table[table["g"] > 0]
    assert list(map(int, dots.get_xdata())) == list(rows["g"]) and list(dots.get_ydata()) == list(rows["y"])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: coverlab.plot_densities(p="poisson(1)", q="normal(0, 1)"), "discrete"),
        (lambda: coverlab.plot_densities("mvnormal([0, 0], ar1(0.5))", "normal(0, 1)"), "all bivariate"),
        (lambda: coverlab.plot_densities("mvnormal([0, 0, 0], ar1(0.5))"), "all bivariate"),
        (lambda: coverlab.plot_densities("normal(0, 1)", labels=["a", "b"]), "one for each"),
        (lambda: coverlab.plot_basis("bs(x):w", TABLE), "exactly one"),
        (lambda: coverlab.plot_basis("C(arm)", TABLE), "numbers"),
        (lambda: coverlab.plot_basis("y ~ bs(x)", TABLE), "no response"),
    ],
)
def test_refusals(draw, message):
    with pytest.raises(InputError, match=message):
        draw()
