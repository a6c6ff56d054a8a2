import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from coverlab.data.distributions import DISTRIBUTIONS
from coverlab.estimators.statistic_estimates import sort_columns
from coverlab_kernels.numerics import sorting
from coverlab_kernels.random import samplers, signs, streams
from coverlab_kernels.runtime.tape import Tape
from laws import LAWS, draw


def test_every_distribution_is_tested():
    assert {text.split("(")[0] for text in LAWS} >= DISTRIBUTIONS.keys()


@pytest.mark.parametrize("text", LAWS)
def test_fit_and_tails(text):
    y, law = draw(text).ravel(), LAWS[text]
    # A count is spread evenly over its own probability, which makes it uniform too.
    u = law.cdf(y) - (np.random.default_rng(0).random(len(y)) * law.pmf(y) if hasattr(law, "pmf") else 0)
    assert stats.kstest(u, "uniform").pvalue > 1e-4
    for count in (np.sum(u < 1e-4), np.sum(u > 1 - 1e-4)):
        assert stats.binomtest(int(count), len(u), 1e-4).pvalue > 1e-4
    assert abs(np.corrcoef(u[:-32], u[32:])[0, 1]) < 4.5 / np.sqrt(len(u))


def test_a_tiny_beta_is_never_nan():
    y = draw("beta(1e-4, 3e-4)").ravel()
    assert y.mean() == pytest.approx(0.25, abs=4 * np.sqrt(0.1875 / len(y)))


def test_parameters_vary_by_row_and_an_invalid_one_gives_nan():
    y = draw("poisson(where(row <= 20000, 2, 200))", 40_000)[0]
    assert y[:20_000].mean() == pytest.approx(2, abs=0.015) and y[20_000:].var() == pytest.approx(200, abs=3)
    for text in (
        "normal(0, normal(0, 1))",
        "gamma(normal(0, 1), 1)",
        "poisson(normal(0, 1))",
        "bernoulli(uniform(0, 2))",
    ):
        assert np.isnan(draw(text, 4000)).mean() == pytest.approx(0.5, abs=0.012)


@pytest.mark.parametrize(
    ("cov", "expected"),
    [
        ("exchangeable(-0.3)", 1.3 * np.eye(3) - 0.3),
        ("ar1(0.6, sd=2)", 4 * 0.6 ** abs(np.subtract.outer(range(3), range(3)))),
        ("[[2, 1, 0], [1, 2, -1], [0, -1, 3]]", [[2, 1, 0], [1, 2, -1], [0, -1, 3]]),
    ],
)
def test_multivariate_normal(cov, expected):
    x = draw(f"mvnormal([1, 2, 3], {cov})", names=("a", "b", "c")).reshape(3, -1)
    np.testing.assert_allclose(x.mean(1), [1, 2, 3], atol=0.015)
    np.testing.assert_allclose(np.cov(x), expected, atol=0.04)


@pytest.mark.parametrize("text", ["gamma(1, 1) + poisson(40) + normal(0, 1)", "binomial(100, 0.4) * exponential(1)"])
def test_a_replicate_does_not_depend_on_its_neighbours_or_the_width(text):
    together = draw(text, 1001)
    np.testing.assert_array_equal(draw(text, 1001, first=3)[..., :5], together[..., 3:])
    np.testing.assert_array_equal(draw(text, 1001, width=1, first=6)[..., 0], together[..., 6])


def test_the_generator_is_numpys_sfc64():
    tape = Tape(eager=True)
    stream, replicate, column = tape.values(16, dtype=np.uint64), tape.values(1, dtype=np.uint64), tape.columns(400)
    replicate[0] = range(8)
    tape.call(streams.seed, stream, streams.stream_key(7), replicate)
    generator = np.random.SFC64()
    generator.state = generator.state | {"state": {"state": np.array(stream[2::4, 5])}}
    tape.call(samplers.uniform, stream, column)
    np.testing.assert_array_equal(column[2::4, 5], ((generator.random_raw(100) >> 12) + 0.5) / 2**52)


def test_signs_are_fair_and_independent():
    tape, n = Tape(eager=True), 50_001
    stream, replicate, column = tape.values(16, dtype=np.uint64), tape.values(1, dtype=np.uint64), tape.columns(n)
    replicate[0] = range(8)
    tape.call(streams.seed, stream, streams.stream_key(7), replicate)
    tape.call(signs.rademacher, stream, column)
    y = np.array(column)
    assert (abs(y) == 1).all()
    for products in (y, y[:, 1:] * y[:, :-1], *(y[lag:] * y[:-lag] for lag in range(1, 260))):
        assert abs(products.sum()) < 4.5 * np.sqrt(products.size)


def test_keys_are_not_padded():
    assert len({streams.stream_key(*parts).tobytes() for parts in ((7,), (7, 0), (7, 0, 0))}) == 3


@given(st.integers(1, 2100))
def test_the_network_sorts_any_length(n):
    tape, rng = Tape(), np.random.default_rng(n)
    values = tape.columns(1, n)
    values[:] = np.where(rng.random((n, 8)) < 0.05, np.nan, rng.integers(-n, n, (n, 8)))
    ordered, counts = sort_columns(tape, values)
    tape.play()
    np.testing.assert_array_equal(ordered[0, :n], np.sort(np.nan_to_num(values[0], nan=np.inf), axis=0))
    np.testing.assert_array_equal(counts[0], np.isfinite(values[0]).sum(0))


@given(st.integers(2, 700), st.sampled_from([8, 16, 32, 64]), st.sampled_from([0, 0.02, 0.9]))
def test_the_tails_alone(n, k, missing):
    tape, rng = Tape(eager=True), np.random.default_rng(n)
    values, (low, high), counts = tape.columns(1, n), tape.values(2, 1, k), tape.values(1)
    values[:] = np.where(rng.random((n, 8)) < missing, np.nan, rng.integers(-n, n, (n, 8)))
    tape.call(sorting.sort_tails, values=values, lowest=low, highest=high, counts=counts)
    for found, sign in ((low, 1), (high, -1)):
        np.testing.assert_array_equal(found[0, :n], np.sort(np.nan_to_num(sign * values[0], nan=np.inf), axis=0)[:k])
