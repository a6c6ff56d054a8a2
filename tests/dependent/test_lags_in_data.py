"""lag(), burn_in and per() in `data`, against loops in Python and the processes' known moments."""

import numpy as np
import pytest
from scipy import signal, stats

from coverlab import studies
from coverlab.data.batch import Batch
from coverlab.data.sample import Sample
from coverlab.errors import InputError
from coverlab.experiment import process as processes
from coverlab_kernels.runtime.tape import Tape

AR = "0.8 * lag(y, start=0) + normal(0, 1)"


def drawn(data, n=30, count=8, width=8, fuses=True, names=None, **keys):
    """By variable: [replicate, row]."""
    experiment = studies.read({"n": n, "data": data, "targets": ["mean(y)"], "methods": ["sandwich"], **keys})
    process, _ = processes.build(experiment, experiment.scenarios[0])
    names = names or list(process.variables)
    sample = Sample(process, Tape(width), -(-count // width), fuses)
    collected = sample.collect(sample.columns([process.variables[name] for name in names]))
    sample.play(sample.finish(), batch := Batch(0, count))
    return dict(zip(names, collected(batch).swapaxes(1, 2).copy(), strict=True))


def assert_mean(values, expected):
    """Of independent replicates."""
    assert abs(values.mean() - expected) < 4 * stats.sem(values)


def test_an_arma_is_scipys_filter_of_its_innovations_in_each_cluster():
    arma = "0.5 * lag(y, start=0) - 0.2 * lag(y, 2, start=0) + e + 0.4 * lag(e, start=0)"
    found = drawn({"e": "normal(0, 1)", "y": arma}, cluster_size=[1, 9, 20])
    for rows in (slice(0, 1), slice(1, 10), slice(10, 30)):
        expected = signal.lfilter([1, 0.4], [1, -0.5, 0.2], found["e"][:, rows])
        np.testing.assert_allclose(found["y"][:, rows], expected, atol=1e-13)


def test_a_garch_lags_a_later_variable_and_starts_from_an_expression():
    data = {"z": "normal(0, 1)", "h": "0.1 + 0.2 * lag(y^2, start=z^2) + 0.7 * lag(h, start=1)", "y": "sqrt(h) * z"}
    found = drawn(data)
    z = found["z"].T
    h, square = 1.0, z[0] ** 2
    for t in range(30):
        h = 0.1 + 0.2 * square + 0.7 * h
        square = h * z[t] ** 2
        np.testing.assert_allclose(found["y"][:, t], np.sqrt(h) * z[t], rtol=1e-13)


def test_a_later_variable_may_be_lagged_without_any_loop():
    found = drawn({"w": "lag(y, 3, start=-1)", "m": "median(lag(t, start=0))", "y": "normal(0, 1)", "t": "row"})
    assert (found["w"][:, :3] == -1).all()
    np.testing.assert_array_equal(found["w"][:, 3:], found["y"][:, :-3])
    assert (found["m"] == 14.5).all()


def test_a_recursion_that_draws_nothing_is_a_fixed_column():
    found = drawn({"f": "lag(f, start=1) + lag(f, 2, start=0)", "y": "per(f > 2, normal(0, 1))"}, n=8)
    assert (found["f"] == [1, 1, 2, 3, 5, 8, 13, 21]).all()


@pytest.mark.long
def test_a_vector_autoregression_has_its_coefficients_and_covariance():
    means = "[0.5 * lag(y1, start=0) + 0.3 * lag(y2, start=0), -0.4 * lag(y1, start=0)]"
    found = drawn({"y1..y2": f"mvnormal({means}, [[1, 0.6], [0.6, 2]])", "y": "y1"}, n=2, count=20000)
    y1, y2 = found["y1"].T, found["y2"].T
    u, v = y1[1] - 0.5 * y1[0] - 0.3 * y2[0], y2[1] + 0.4 * y1[0]
    for product, expected in ((u * u, 1), (u * v, 0.6), (v * v, 2), (u * y2[0], 0), (v * y1[0], 0)):
        assert_mean(product, expected)


COUNTS = {
    "kept": "binomial(lag(y, start=0), 0.6)",
    "y": "kept + poisson(2)",
    "c": "poisson(1 + 0.5 * lag(c, start=0))",
    "g": "gamma(1 + 0.5 * lag(g, start=0), 1)",
}


@pytest.mark.long
def test_counts_whose_parameters_use_a_lag_have_their_stationary_laws():
    found = drawn(COUNTS, n=2, count=20000, burn_in=40)
    y, c = found["y"].T, found["c"].T
    observed = np.bincount(np.minimum(y[0], 12).astype(int))  # an INAR(1) is Poisson(2 / 0.4)
    chances = np.append(stats.poisson.pmf(range(12), 5), stats.poisson.sf(11, 5))
    assert stats.chisquare(observed, 20000 * chances).pvalue > 1e-3
    assert_mean((y[0] - 5) * (y[1] - 5), 0.6 * 5)
    assert_mean((c[0] - 2) ** 2, 2 / 0.75)
    assert_mean((found["g"][:, 0] - 2) ** 2, 2 / 0.75)


@pytest.mark.long
def test_the_bits_are_the_same_at_any_width_fused_or_not_whichever_columns_are_wanted():
    data = {**COUNTS, "m": "exp(lag(c, start=0) / 9) + normal(0, 1)", "w": "tanh(lag(w, start=0)) + m"}
    keys = {"cluster_size": [7, 8], "burn_in": 5}
    whole = drawn(data, **keys)
    for other in (drawn(data, width=1, fuses=False, **keys), drawn(data, names=["w"], **keys)):
        for name, values in other.items():
            np.testing.assert_array_equal(values, whole[name])


def test_a_burn_in_is_so_many_rows_with_the_clusters_own_effect():
    data = {
        "a": "per_cluster(normal(0, 1))",
        "e": "normal(0, 1)",
        "y": "a + 0.5 * lag(y, start=0) + e",
        "y2": "lag(y, 2, start=0)",
        "y1": "lag(y, start=0)",
    }
    found = drawn(data, n=6, cluster_size=3, burn_in=2, count=8000)
    np.testing.assert_allclose(found["y"], found["a"] + 0.5 * found["y1"] + found["e"], atol=1e-13)
    np.testing.assert_array_equal(found["y2"][:, [1, 4]], found["y1"][:, [0, 3]])
    for row in (0, 3):
        noise = found["y"][:, row] - 1.75 * found["a"][:, row]
        assert_mean(noise**2, 1 + 1 / 4 + 1 / 16)
        assert_mean(noise * found["a"][:, row], 0)
    assert_mean(found["y1"][:, 0] * found["y1"][:, 3], 0)


@pytest.mark.long
@pytest.mark.parametrize("summary", ["sum(x)", "mean(x)", "sd(x)", "median(x)", "mean(x, by=cluster)"])
def test_a_summary_has_the_samples_value_in_the_burn_in(summary):
    data = {"x": "normal(5, 1)", "s": f"{summary} + 0 * row", "y": f"lag(y, start=0) + {summary}"}
    found = drawn(data, n=6, cluster_size=3, burn_in=4)
    np.testing.assert_allclose(found["y"], found["s"] * np.tile([5, 6, 7], 2))


def test_clusters_share_a_common_factor_in_the_burn_in_too():
    data = {"y": "0.8 * lag(y, start=0) + per(position, normal(0, 1))"}
    y = drawn(data, n=6, cluster_size=3, burn_in=60, count=4000)["y"]
    np.testing.assert_array_equal(y[:, :3], y[:, 3:])
    assert_mean(y[:, 0] ** 2, 1 / 0.36)


def test_per_draws_once_for_each_label():
    data = {"g": "row % 3", "a": "per(g, normal(g, 1))", "y": "per(g, a^2)", "z": "per(g, shuffle(g))"}
    found = drawn(data, n=9, count=2000)
    np.testing.assert_array_equal(found["a"], np.tile(found["a"][:, :3], 3))
    np.testing.assert_array_equal(found["y"], found["a"] ** 2)
    assert (np.sort(found["z"][:, :3]) == [0, 1, 2]).all()
    assert_mean(found["a"][:, 0] * found["a"][:, 1], 2)
    assert_mean(found["z"][:, 0], 1)


def test_per_on_the_clusters_is_per_cluster():
    first, second = (drawn({"y": y}, cluster_size=5)["y"] for y in ("per(cluster, normal())", "per_cluster(normal())"))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        ({"y": "0.5 * lag(y) + normal()"}, {}, "needs a value for the first rows"),
        ({"y": "0.5 * y + lag(y, start=0)"}, {}, "unknown name 'y'"),
        ({"y": "lag(y, start=y)"}, {}, "unknown name 'y'"),
        ({"y": "lag(y, 0, start=0)"}, {}, "whole number of rows"),
        ({"y": "lag(y, 1.5, start=0)"}, {}, "whole number of rows"),
        ({"y": "normal() + mean(lag(y, start=0))"}, {}, "through a summary"),
        ({"y": f"fixed({AR})"}, {}, "not fixed itself"),
        ({"y": f"per(row % 2, {AR})"}, {}, "must stand outside per"),
        ({"y": "per(bernoulli(0.5), normal())"}, {}, "same in every replicate"),
        ({"x": "per(row % 3, normal())", "y": "per(row % 2, x)"}, {}, "changes within a level of row % 2"),
        ({"y": AR, "x": "per_cluster(y)"}, {"cluster_size": 5}, "changes within a cluster"),
        ({"y": "normal()"}, {"burn_in": 10}, "would do nothing"),
        ({"y": "lag(y, 3, start=0) + normal()"}, {"burn_in": 2}, "further back"),
        ({"y": f"{AR} + per(row % 7, normal())"}, {"burn_in": 10}, "no label"),
        ({"y": AR}, {"burn_in": 10**7, "cluster_size": 1}, "GiB"),
    ],
)
def test_mistakes_are_named(data, keys, message):
    with pytest.raises(InputError, match=message):
        drawn(data, **keys)
