import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

from coverlab.expressions.one_operation import call_on_arrays
from coverlab.expressions.operations import OPERATIONS

RNG = np.random.default_rng(1)


def magnitudes(low, high, signed=True):
    return 10 ** RNG.uniform(low, high, 500) * (RNG.choice([-1, 1], 500) if signed else 1)


def ulps(found, function, *args):
    with mp.workdps(60):
        exact = [function(*map(mp.mpf, point)) for point in zip(*args, strict=True)]
        return max(float(abs(f - e) / np.spacing(abs(float(e)))) for f, e in zip(found, exact, strict=True))


CASES = {
    "exp": (mp.exp, [RNG.uniform(-745, 709.7, 500), magnitudes(-20, 0.5)]),
    "expm1": (mp.expm1, [RNG.uniform(-40, 709.7, 500), magnitudes(-300, 0), RNG.uniform(-2, 2, 500)]),
    "log": (mp.log, [magnitudes(-323, 308, False), 1 + magnitudes(-15, -0.2)]),
    "log1p": (mp.log1p, [magnitudes(-320, 308, False), magnitudes(-17, -0.001), -1 + magnitudes(-15, -1, False)]),
    "log2": (lambda x: mp.log(x, 2), [magnitudes(-323, 308, False), 1 + magnitudes(-15, -0.2)]),
    "log10": (mp.log10, [magnitudes(-323, 308, False), 1 + magnitudes(-15, -0.2)]),
    "sin": (mp.sin, [magnitudes(-300, 300), RNG.uniform(-1e6, 1e6, 500), np.arange(1, 500) * 1001 * np.pi]),
    "cos": (mp.cos, [magnitudes(-300, 300), RNG.uniform(-10, 10, 500), np.arange(1, 500) * np.pi / 2]),
    "tanh": (mp.tanh, [magnitudes(-300, 3), RNG.uniform(-3, 3, 500)]),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), [RNG.uniform(-745, 50, 500), magnitudes(-20, 1)]),
    "logit": (
        lambda p: mp.log(p / (1 - p)),
        [magnitudes(-320, 0, False), 0.5 + magnitudes(-15, -0.4), RNG.random(500)],
    ),
    "pnorm": (mp.ncdf, [RNG.uniform(-38.4, 9, 1000), magnitudes(-20, 0.5)]),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), [RNG.uniform(-700, 700, 500), magnitudes(-5, 1)]),
    "atanh": (mp.atanh, [magnitudes(-300, -0.001), 1 - magnitudes(-15, -0.1, False)]),
}
SPECIAL = np.array([0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, -0.5, np.inf, -np.inf, np.nan, 710, -746, 1e308, -1e308])


@pytest.mark.parametrize("name", CASES)
def test_within_two_ulp(name):
    exact, parts = CASES[name]
    x = np.concatenate(parts)
    assert ulps(call_on_arrays(OPERATIONS[name].kernel, x), exact, x) <= 2


def test_power_within_two_ulp_up_to_overflow():
    x = np.concatenate([magnitudes(-300, 300, False), 1 + magnitudes(-10, -0.3), RNG.uniform(0.6, 1.5, 500)])
    y = RNG.uniform(-730, 708, len(x)) / np.log(x)
    assert ulps(call_on_arrays("numerics.elementary.power", x, y), mp.power, x, y) <= 2


@pytest.mark.parametrize(
    "name",
    [*CASES, "sqrt", "floor", "power", "min", "max", "less", "equal", "qnorm", "modulo", "ceil", "round", "sign"],
)
def test_special_values_are_numpys(name):
    operation = OPERATIONS[name]
    args = np.meshgrid(*[SPECIAL] * len(operation.partials))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            call_on_arrays(operation.kernel, *args), operation.numpy(*args), rtol=1e-14, atol=1e-300
        )


def test_the_gamma_functions_and_the_normal_tails():
    x, z = magnitudes(-8, 12, False), magnitudes(-3, 5)
    np.testing.assert_allclose(call_on_arrays("numerics.special.lgamma", x), special.gammaln(x), rtol=1e-14, atol=2e-14)
    np.testing.assert_allclose(
        call_on_arrays("numerics.special.digamma", x), special.digamma(x), rtol=1e-14, atol=1e-14
    )
    np.testing.assert_allclose(call_on_arrays("numerics.special.trigamma", x), special.polygamma(1, x), rtol=1e-13)
    np.testing.assert_allclose(
        call_on_arrays("numerics.special.log_pnorm", z), special.log_ndtr(z), rtol=1e-12, atol=1e-300
    )
    p = np.append(magnitudes(-300, 0, False), RNG.random(500))
    np.testing.assert_allclose(call_on_arrays("numerics.special.qnorm", p), special.ndtri(p), rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize(("mu", "size"), [(0.3, 0.2), (5, 2), (40, 0.7), (3, 300), (2000, 15)])
def test_a_negative_binomials_information_for_its_size(mu, size):
    y = np.arange(40_000)
    tails = stats.nbinom.sf(y, size, size / (size + mu))
    expected = np.sum(tails / (size + y) ** 2) - mu / (size * (size + mu))
    assert call_on_arrays("numerics.special.size_information", float(mu), float(size)) == pytest.approx(
        expected, rel=1e-8
    )
