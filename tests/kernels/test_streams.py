"""What a seed gives. If a pinned number moves, raise `streams.VERSION` with it and say so in the changelog."""

import ast

import numpy as np
import pytest
from scipy import stats

from coverlab.data.distributions import DISTRIBUTIONS
from coverlab_kernels.random import signs, streams
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.simd.blocks import ROWS
from coverlab_kernels.statistics import cross_validation, permutations, resampling
from helpers import ROOT
from laws import LAWS, draw

VERSION = 2


def started(tape, first=0):
    stream, replicate = tape.values(streams.STATE, dtype=np.uint64), tape.values(1, dtype=np.uint64)
    replicate[0] = first + np.arange(8)
    tape.call(streams.seed, stream, streams.stream_key("pinned"), replicate)
    return stream


def column_of(tape, values):
    column = tape.columns(len(values))
    column[:] = np.asarray(values, float)[:, None]
    return column


def multinomial(tape, n, first=0):
    tape.call(resampling.multinomial, started(tape, first), counts=(counts := tape.values(ROWS * n)))
    return counts


def resampled_sums(tape, n, resamples=8):
    columns, out = column_of(tape, np.arange(n))[None], tape.columns(1, resamples)
    tape.call(resampling.resampled_sums, started(tape), columns, np.array([[0, -1]]), out=out)
    return out


def resampled_quantiles(tape, n):
    rows, out = column_of(tape, np.arange(n)), tape.columns(2, 8)
    tape.call(resampling.resampled_quantiles, started(tape), rows, rows, probabilities=np.array([0.3, 0.6]), out=out)
    return out


def redraw(tape, n):
    tape.call(resampling.redraw, started(tape), column_of(tape, np.arange(n)), out := tape.columns(n))
    return out


def rademacher(tape, n):
    tape.call(signs.rademacher, started(tape), out := tape.columns(n))
    return out


def draw_split(tape, n):
    rows = {name: tape.columns(n) for name in ("available", "kept", "held")}
    start, stream, turn = started(tape), started(tape), np.zeros(1, np.int64)
    tape.call(cross_validation.draw_split, start, stream, np.array([n // 3]), disjoint=True, turn=turn, **rows)
    return rows["held"]


def chosen_sums(tape, n):
    rows, out = np.arange(n), tape.columns(1, 8)
    columns, left, actual = (column_of(tape, values) for values in (rows, n - rows, rows % 2))
    tape.call(
        permutations.chosen_sums, started(tape), columns[None], left, actual=actual, observed=tape.values(1, 1), out=out
    )
    return out


def mark(values):
    """One number that any change or reordering moves."""
    values = np.ravel(values)
    return float(stats.rankdata(values) @ np.cos(np.arange(len(values))) + np.median(values))


RESAMPLERS = {
    multinomial: [1850.869981, -135214.826436],
    resampled_sums: [1234.030954, 44654.346673],
    resampled_quantiles: [-78.868492, 376.757517],
    redraw: [1653.103013, -14112.478652],
    rademacher: [156.032287, -9367.144739],
    draw_split: [-136.569669, 3826.01098],
    chosen_sums: [765.997914, 22433.742791],
}
"""The marks of 50 rows and of 300."""
DRAWS = {
    "normal(2, 3)": 38421.042248,
    "normal(1e9, 1e-3)": 999969942.844648,
    "lognormal(1, 2)": -19750.552095,
    "uniform(-1, 4)": -7989.865269,
    "exponential(1e-9)": 677576607.792608,
    "gamma(0.03, 2)": -15262.144501,
    "gamma(0.5, 2)": 63883.214038,
    "gamma(1, 2)": -35656.949254,
    "gamma(1.5, 2)": -5090.446772,
    "gamma(2, 2)": 43993.991094,
    "gamma(4, 2)": 36640.351791,
    "gamma(9, 2)": 53639.377743,
    "gamma(10, 2)": 6348.995355,
    "gamma(11, 2)": -2190.077657,
    "gamma(1000000.0, 2)": 504833.210424,
    "gamma(100000000000000.0, 2)": 49999999949375.7,
    "gamma(3, scale=2)": 20032.143654,
    "beta(2, 5)": 13742.57439,
    "beta(0.5, 0.5)": -6958.508187,
    "beta(0.03, 4)": 26532.242463,
    "beta(100000.0, 300000.0)": -17069.001419,
    "weibull(0.1, 2)": 66991.262914,
    "weibull(1.5, 2)": -29862.162249,
    "weibull(200, 2)": -6315.072035,
    "laplace(1, 2)": -20680.947804,
    "logistic(1, 2)": -12320.728125,
    "student_t(0.3, 1, 2)": -19460.13671,
    "student_t(3, 1, 2)": -2461.984592,
    "student_t(1000000000.0, 1, 2)": -45854.388573,
    "cauchy(1, 2)": 5278.808066,
    "chisq(1)": -33600.891833,
    "chisq(7)": 15303.900926,
    "f(1, 0.5)": 11965.35333,
    "f(4, 30)": 29559.828882,
    "inverse_gaussian(2, 1e-06)": 26909.087938,
    "inverse_gaussian(2, 3)": 36165.727665,
    "inverse_gaussian(2, 1000000.0)": 24539.364516,
    "bernoulli(0.3)": -14109.981353,
    "bernoulli(0.0001)": -183.879271,
    "poisson(0.001)": 1861.269292,
    "poisson(3)": -38214.650227,
    "poisson(29.9)": 3193.2749,
    "poisson(30)": 322.496636,
    "poisson(500)": 13083.627732,
    "poisson(1000000000000.0)": 1000000011815.7596,
    "binomial(10, 0.3)": -7440.502238,
    "binomial(59, 0.5)": -17499.84633,
    "binomial(200, 0.8)": -8331.427195,
    "binomial(1000000000, 1e-08)": -8986.058416,
    "binomial(100000000, 0.4)": 39994927.732811,
    "negative_binomial(5, 2)": 46675.560605,
    "negative_binomial(100, 0.05)": 42266.317414,
    "negative_binomial(3, 10000000.0)": -6516.437576,
    "categorical([0.2, 0, 0.5, 0.3])": -9882.269574,
    "mixture([0.2, 0.3, 0.5], [uniform(0, 0.2), uniform(0.2, 0.5), uniform(0.5, 1)])": 36237.134125,
}


def test_the_marks_are_of_this_version():
    assert streams.VERSION == VERSION


@pytest.mark.parametrize("resampler", RESAMPLERS)
def test_resamples(resampler):
    found = [mark(resampler(Tape(eager=True), n)) for n in (50, 300)]
    assert found == pytest.approx(RESAMPLERS[resampler], abs=1e-5)


@pytest.mark.parametrize("text", LAWS)
def test_draws(text):
    assert mark(draw(text, 300)) == pytest.approx(DRAWS[text], rel=1e-12, abs=1e-5)


def test_every_kernel_that_draws_is_pinned():
    """The samplers and counts are reached through the distributions."""
    drawing = {
        function.name
        for path in (ROOT / "kernels").rglob("*.py")
        if path.stem not in ("streams", "samplers", "counts")
        for function in ast.walk(ast.parse(path.read_text()))
        if isinstance(function, ast.FunctionDef) and ": Stream" in ast.unparse(function.args)
    }
    assert drawing == {resampler.__name__ for resampler in RESAMPLERS}
    assert {text.split("(")[0] for text in DRAWS} >= DISTRIBUTIONS.keys()


@pytest.mark.parametrize("n", [2, 7, 50, 255, 256, 257])
def test_rows_that_share_a_word_are_uniform_and_independent(n):
    tape = Tape(eager=True)
    counts = np.hstack([multinomial(tape, n, 8 * k).reshape(n, -1) for k in range(200)])
    assert (counts.sum(0) == n).all()
    assert stats.chisquare(counts.sum(1)).pvalue > 1e-4
    repeats = (counts * (counts - 1)).sum(0)  # ordered pairs of draws that are equal
    assert stats.ttest_1samp(repeats, n - 1).pvalue > 1e-4
    # The variance of a resample's sum would show a correlation between draws.
    squares = (resampled_sums(tape, n, 20_000).ravel() - n * (n - 1) / 2) ** 2
    assert stats.ttest_1samp(squares, n * (n**2 - 1) / 12).pvalue > 1e-4
