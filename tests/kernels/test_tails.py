"""`cdf` and `inverse_cdf` on lanes and on arrays, against mpmath and SciPy."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from coverlab.data.distributions import DISTRIBUTIONS
from coverlab.data.probabilities import cdf, inverse_cdf
from coverlab.expressions.calculus import complement, derivative, jumps_in
from coverlab.expressions.graph import apply, constant, evaluate, variable, walk
from coverlab.expressions.one_operation import call_on_arrays
from coverlab.expressions.operations import OPERATIONS
from definitions.test_distributions import ORACLES

X = variable("x", per_row=True)
SHAPES = [1e-3, 0.05, 0.5, 1, 2.5, 30, 1000]


def on_lanes(root, given):
    """Each tail function by its kernel. The other kernels have their own tests, and need not be compiled here."""
    values = dict(given)
    for node in walk([root]):
        if node.op in OPERATIONS and ".tails." in OPERATIONS[node.op].kernel:
            values[node] = call_on_arrays(OPERATIONS[node.op].kernel, *evaluate(node.args, values))
    return evaluate([root], values)[0]


def on_arrays(root, given):
    return evaluate([root], given)[0]


def kernel(name, *args):
    return call_on_arrays(f"numerics.tails.{name}", *args)


@np.vectorize
@mp.workdps(60)
def exact_cdf(z, a, b):
    z, a, b = map(mp.mpf, (z, a, b))
    if b == mp.inf:
        return float(mp.gammainc(a, 0, a * mp.exp(z), regularized=True))
    if a == mp.inf:
        return float(mp.gammainc(b, b * mp.exp(-z), mp.inf, regularized=True))
    odds = mp.exp(z) * a / b
    if odds > 1e20:
        return float(1 - mp.betainc(b, a, 0, 1 / (1 + odds), regularized=True))
    return float(mp.betainc(a, b, 0, odds / (1 + odds), regularized=True))


def test_the_tails_and_their_inverse_against_mpmath():
    p, a, b = np.meshgrid([1e-280, 1e-30, 1e-6, 0.02, 0.3, 0.5, 0.8, 0.999], [*SHAPES, np.inf], [*SHAPES, np.inf])
    p, a, b = (values[np.minimum(a, b) < np.inf] for values in (p, a, b))
    z = kernel("log_f_quantile", p, 1 - p, a, b)
    exact = exact_cdf(z, a, b)
    assert_allclose(exact, p, rtol=2e-11)
    assert_allclose(kernel("log_f_cdf", z, a, b), exact, rtol=1e-11)
    ordinary = (np.minimum(a, b) >= 0.5) & (p >= 1e-6)
    assert_allclose(kernel("log_f_cdf", z, a, b)[ordinary], exact[ordinary], rtol=1e-13)


@pytest.mark.parametrize("df", [0.3, 1, 2, 7.3, 200, 1e6, 1e13, np.inf])
def test_students_t(df):
    p = np.array([1e-30, 1e-8, 0.025, 0.3, 0.499, 0.5, 0.6, 0.975, 1 - 1e-9])
    t = kernel("t_quantile", p, df)
    assert_allclose(special.stdtr(df, t), p, rtol=1e-12)
    assert_allclose(np.array([apply("t_quantile", u, df).value for u in p]), t, rtol=1e-11)
    assert_allclose(kernel("t_cdf", t, df), p, rtol=1e-12)
    assert_array_equal(kernel("t_quantile", [0, 0.5, 1, 2, np.nan], df), [-np.inf, 0, np.inf, np.nan, np.nan])


def test_huge_shapes_are_nearly_normal():
    score, shape = np.array([-20, -3, 0.1, 2]), 1e12
    z = score * np.sqrt(2 / shape)  # with equal shapes it is symmetric, and its excess kurtosis is 1 / shape
    assert_allclose(kernel("log_f_cdf", z, shape, shape), special.ndtr(score), rtol=1e-7)
    assert_allclose(kernel("log_f_quantile", special.ndtr(score), special.ndtr(-score), shape, shape), z, rtol=1e-8)


def test_a_lane_does_not_depend_on_its_neighbours():
    p, a = np.random.default_rng(0).random(12), np.array([1e-3, 3, 1e5] * 4)
    alone = [kernel("log_f_quantile", u, 1 - u, shape, 2.0) for u, shape in zip(p, a, strict=True)]
    assert_array_equal(kernel("log_f_quantile", p, 1 - p, a, 2.0), alone)


def case(name):
    oracle, distribution = ORACLES[name], DISTRIBUTIONS[name]
    slots = [variable(key) for key in distribution.parameters]
    return (
        distribution,
        slots,
        dict(zip(slots, map(float, oracle.parameters), strict=True)),
        oracle.law(*oracle.parameters),
    )


@pytest.mark.parametrize("compute", [on_lanes, on_arrays])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_every_distribution(name, compute):
    distribution, slots, given, law = case(name)
    p = np.array([1e-12, 1e-4, 0.1, 0.45, 0.5, 0.93, 1 - 1e-6])
    y = np.concatenate([law.ppf(p), law.ppf(p) + 0.25, [-np.inf, -100, 0, 1, 40, np.inf]])
    below, quantile = cdf(distribution, slots, X), inverse_cdf(distribution, slots, X)
    with np.errstate(all="ignore"):
        assert_allclose(compute(below, given | {X: y}), law.cdf(y), rtol=1e-10, atol=1e-300)
        assert_allclose(compute(complement(below), given | {X: y}), law.sf(y), rtol=1e-9, atol=1e-300)
    assert_allclose(compute(quantile, given | {X: p}), law.ppf(p), rtol=1e-9)
    edges = np.array([0, 1, -0.1, 1.1, np.nan])
    assert_array_equal(compute(quantile, given | {X: edges}), [*law.support(), np.nan, np.nan, np.nan])
    assert np.isnan(compute(below, given | {X: np.nan}))
    for root in (below, quantile):
        assert np.isnan(compute(root, given | {X: 0.5, slots[-1]: -5.0}))
        assert bool(jumps_in([root])) == distribution.discrete
    if distribution.discrete:
        counts = np.arange(law.ppf(1 - 1e-9) + 1)
        assert_array_equal(compute(quantile, given | {X: law.cdf(counts)}), counts)


@pytest.mark.parametrize("compute", [on_lanes, on_arrays])
def test_counts_whose_parameters_differ_by_row(compute):
    rng, m = np.random.default_rng(2), variable("m", per_row=True)
    p, mean = rng.random(200), 10 ** rng.uniform(-3, 7, 200)
    for name, parameters, law in [
        ("poisson", [m], stats.poisson(mean)),
        ("binomial", [constant(10**7), m / 10**7], stats.binom(10**7, mean / 10**7)),
        ("negative_binomial", [m, constant(0.7)], stats.nbinom(0.7, 0.7 / (0.7 + mean))),
    ]:
        assert_array_equal(compute(inverse_cdf(DISTRIBUTIONS[name], parameters, X), {X: p, m: mean}), law.ppf(p))


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_first_and_second_derivatives(name):
    distribution, slots, given, law = case(name)
    by = [slot for slot in slots if slot.name not in distribution.counts]
    p = np.array([0.003, 0.3, 0.5, 0.98])
    roots = [(cdf(distribution, slots, X), law.ppf(p))]
    if not distribution.discrete:
        by, roots = [*by, X], [*roots, (inverse_cdf(distribution, slots, X), p)]

    def check(root, slot, at, tolerance):
        step = 1e-6 * at[slot]
        up, down = (on_arrays(root, at | {slot: at[slot] + side * step}) for side in (1, -1))
        assert_allclose(on_arrays(derivative(root, slot), at), (up - down) / (2 * step), tolerance, tolerance / 100)

    for root, x in roots:
        at = given | {X: np.delete(x, 2) if name == "laplace" else x}  # its density has a kink at the median
        for first in by:
            check(root, first, at, 1e-5)
            for second in by:
                check(derivative(root, first), second, at, 1e-4)


@pytest.mark.parametrize("compute", [on_lanes, on_arrays])
@pytest.mark.parametrize("shape", [1e-4, 1, 1e6])
@mp.workdps(400)
def test_the_inverse_gaussians_far_tails(shape, compute):
    def exact(y):
        root = mp.sqrt(shape / mp.mpf(y))
        return mp.ncdf(root * (mp.mpf(y) - 1)) + mp.exp(2 * mp.mpf(shape)) * mp.ncdf(-root * (mp.mpf(y) + 1))

    p = np.array([1e-200, 1e-9, 0.3, 0.5])
    distribution, parameters = DISTRIBUTIONS["inverse_gaussian"], [constant(1), constant(shape)]
    low, high = (compute(inverse_cdf(distribution, parameters, tail), {X: p}) for tail in (X, 1 - X))
    assert_allclose([float(exact(y)) for y in low], p, rtol=1e-8)
    assert_allclose([float(1 - exact(y)) for y in high], p, rtol=1e-8)
    assert_allclose(compute(complement(cdf(distribution, parameters, X)), {X: high}), p, rtol=1e-8)
