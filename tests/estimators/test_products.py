"""The gradient and information that are written out for a few columns."""

from types import SimpleNamespace

import numpy as np
import pytest

from coverlab.estimators.products import add_products
from coverlab_kernels.runtime.tape import Tape


def products(width, x, scores, frequencies, curvatures):
    tape, p = Tape(width, eager=True), len(x)

    def tile(values):
        column = tape.columns(*values.shape)
        column[...] = values[..., None]
        return column

    gradient, information = tape.values(p), tape.values(p, p)
    weights = None if frequencies is None else tile(frequencies)
    design = SimpleNamespace(x=tile(x), p=p, starts_with_ones=bool((x[0] == 1).all()))
    add_products(tape, design, tile(scores), weights, tile(curvatures), gradient, information)
    return np.asarray(gradient)[:, -1], np.tril(np.asarray(information)[..., -1])


@pytest.mark.parametrize(("p", "weighted"), [(1, False), (2, True), (4, False), (6, False), (7, False)])
@pytest.mark.parametrize("n", [1, 30, 1168, 1169, 5000])
def test_a_wide_tile_has_the_bits_of_one_lane_and_both_are_right(p, weighted, n):
    rng = np.random.default_rng(n)
    x, scores, curvatures = rng.normal(size=(p, n)), rng.normal(size=n), rng.random(n)
    if p in (2, 4):
        x[0] = 1
    frequencies = rng.poisson(1, n).astype(float) if weighted else None
    wide, *narrower = (products(width, x, scores, frequencies, curvatures) for width in (8, 2, 1))
    for narrow in narrower:
        np.testing.assert_equal(narrow, wide)
    np.testing.assert_allclose(wide[0], x @ (scores * (frequencies if weighted else 1)), atol=1e-10)
    np.testing.assert_allclose(wide[1], np.tril(x * curvatures @ x.T), atol=1e-10)
