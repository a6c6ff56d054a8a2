"""Rounding, remainders, entries of lists, `cdf` and `inverse_cdf`, as a user meets them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import coverlab
from coverlab import InputError
from coverlab.data.probabilities import OutermostScope
from coverlab.experiment.document import read_yaml
from coverlab.expressions.calculus import derivative, jumps_in
from coverlab.expressions.graph import evaluate, variable
from coverlab.expressions.one_operation import call_on_arrays
from coverlab.expressions.syntax import parse
from coverlab_kernels.runtime import native

X = variable("x", per_row=True)


def node(text):
    return OutermostScope({"x": X}).resolve(parse(text))


def study(out, data, **keys):
    return coverlab.run({"n": 12, "replicates": 8, "data": data, "methods": ["sandwich"], **keys}, out)


def truths(results):
    table = results.summary
    return table[table.measure == "truth"].value.to_numpy()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-1 % 3", 2),
        ("1 %% -3", -2),
        ("1 + 2 * 7 % 4", 3),
        ("round(2.5) + round(-3.5) + ceil(-0.5) + sign(-4)", -3),
        ("log10(1000) + log2(8) + atanh(0) + qnorm(0.5)", 6),
        ("[[1, 2], [3, 4]][1][0]^2", 9),
        ("inverse_cdf(student_t(7.5), 0.975)", stats.t.ppf(0.975, 7.5)),
        ("inverse_cdf(binomial(2, 0.5), 0.25)", 0),
        ("inverse_cdf(f(3, 10), 0.95)", stats.f.ppf(0.95, 3, 10)),
        ("cdf(gamma(2, scale=3), 1)", stats.gamma.cdf(1, 2, scale=3)),
    ],
)
def test_constants_fold_with_nothing_compiled(text, value, monkeypatch):
    monkeypatch.delattr(native, "_addresses")
    assert node(text).value == pytest.approx(value, rel=1e-13)


def test_powers_of_the_base_have_whole_logarithms():
    k = np.arange(-22.0, 300)
    assert_array_equal(call_on_arrays("numerics.elementary.log10", [float(f"1e{j:.0f}") for j in k]), k)
    assert_array_equal(call_on_arrays("numerics.elementary.log2", 2**k), k)


@pytest.mark.parametrize(
    "text", ["qnorm(x)", "atanh(x)", "log2(x)", "log10(x)", "x^2 % 0.1", "2 % x", "[x, x^2][x > 0.5]"]
)
def test_derivatives(text):
    x, root = np.array([0.13, 0.71]), node(text)
    up, down = (evaluate([root], {X: x + step})[0] for step in (1e-6, -1e-6))
    assert_allclose(evaluate([derivative(root, X)], {X: x})[0], (up - down) / 2e-6, rtol=1e-7)


def test_which_functions_jump():
    for text in (
        "x < 1",
        "x != 1",
        "floor(x)",
        "ceil(x)",
        "round(x)",
        "sign(x)",
        "x % 2",
        "[1, 2][x]",
        "cdf(poisson(2), x)",
    ):
        assert jumps_in([node(text)]), text
    for text in ("abs(x)", "min(x, 1)", "max(x, 1)", "cdf(poisson(x), 2)", "inverse_cdf(gamma(x, 1), x)"):
        assert not jumps_in([node(text)]), text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1, 2][2]", "from 0 to 1, not 2"),
        ("[1, 2][-1]", "from 0 to 1, not -1"),
        ("[1, 2][0.5]", "whole number"),
        ("x[0]", "needs a list"),
        ("cdf(x, 1)", "expected a distribution"),
        ("cdf(mixture([1], [x]), 1)", "unknown distribution"),
        ("cdf(gamma(-1), x)", "must be positive"),
        ("inverse_cdf(normal(), 95)", "from 0 to 1"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        node(text)


def test_a_random_index_outside_the_list_gives_no_number():
    found = evaluate([node("[5, 6][x]")], {X: np.array([0, 1, 2, -1, 0.5, np.nan])})[0]
    assert_array_equal(found, [5, 6, *[np.nan] * 4])


@pytest.mark.parametrize("line", ["subset: ! seen", "subset: !seen", "subset: !!str seen", "subset: [! seen]"])
def test_a_yaml_tag_is_refused(line):
    with pytest.raises(InputError, match=r"a\.yaml, line 2: .*write 'not'"):
        read_yaml(f"n: 5\n{line}\n".encode(), "a.yaml")


@pytest.mark.long
def test_truths_through_jumps_and_copulas(tmp_path):
    k = np.arange(-40, 41)
    masses = np.diff(stats.norm.cdf(np.append(k, 41) - 0.5, 0.3))
    data = {
        "x": "normal(0.3, 1)",
        "round": "round(x)",
        "sign": "sign(x)",
        "rest": "x % 2",
        "f": "inverse_cdf(gamma(2, 4), pnorm(x - 0.3))",
        "count": "inverse_cdf(poisson(3), cdf(normal(0.3, 1), x))",
        "y": "sds[round % 2]",
    }
    expected = {
        "round": k @ masses,
        "sign": 2 * stats.norm.cdf(0.3) - 1,
        "rest": 0.3 - 2 * k @ np.diff(stats.norm.cdf(2 * np.append(k, 41), 0.3)),
        "f": 0.5,
        "count": 3,
        "y": np.where(k % 2, 5, 1) @ masses,
    }
    results = study(
        tmp_path, data, grid={"sds": [[1, 5]]}, targets=[f"mean({name})" for name in expected], cluster_size="sds"
    )
    assert_allclose(truths(results), list(expected.values()), rtol=1e-5)
    drawn = coverlab.replay(tmp_path, 0, 0).data
    assert_allclose(drawn.f, stats.gamma.ppf(stats.norm.cdf(drawn.x - 0.3), 2, scale=0.25), rtol=1e-12)
    assert_array_equal(drawn["count"], stats.poisson.ppf(stats.norm.cdf(drawn.x - 0.3), 3))
    assert_array_equal(drawn.y, np.where(np.rint(drawn.x) % 2, 5, 1))


@pytest.mark.long
def test_a_censored_likelihood():
    y = np.minimum(stats.gamma.rvs(2.5, size=80, random_state=3), 3.5)
    logpdf = "where(y < 3.5, a * log(r * y) - r * y - lgamma(a) - log(y), log(1 - cdf(gamma(a, r), y)))"
    family = {"logpdf": logpdf, "parameters": {"a": "positive", "r": "positive"}}
    fit = coverlab.fit("y", pd.DataFrame({"y": y}), family=family)

    def minus_loglik(theta):
        law = stats.gamma(theta[0], scale=1 / theta[1])
        return -np.where(y < 3.5, law.logpdf(y), law.logsf(y)).sum()

    best = optimize.minimize(minus_loglik, [2, 1], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12})
    assert_allclose(fit.parameters, best.x, rtol=1e-6)


def test_in_targets(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["f", "y"])
    fit = coverlab.fit("y ~ f", table)
    found = fit.interval("hc0", targets=["cdf(student_t(4), f)"]).iloc[0]
    law, slope = stats.t(4), fit.coef["f"]
    assert_allclose([found.estimate, found.se], [law.cdf(slope), law.pdf(slope) * fit.se("hc0")["f"]], rtol=1e-10)
    data = {"x": "normal()", "y": "normal(2 * x, 1)"}
    results = study(tmp_path, data, grid={"units": [[1, 10]]}, model="y ~ x", targets=["x * units[1]"])
    assert_allclose(truths(results), [20])
