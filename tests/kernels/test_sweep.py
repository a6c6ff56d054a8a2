"""The best candidate of each size from one Gram matrix, beside a fit of each by NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coverlab.estimators.sweep import Sweep
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.statistics import selection

N = 30


@st.composite
def sweeps(draw):
    size, has_intercept = draw(st.integers(1, 7)), draw(st.booleans())
    subsets = draw(st.lists(st.sets(st.integers(0, size - 1)), min_size=1, max_size=40))
    return Sweep([tuple(sorted(subset | {0} if has_intercept else subset)) for subset in subsets], size, has_intercept)


def swept(sweep, data):
    tape, q = Tape(eager=True), len(data)
    columns, centred, matrices = tape.columns(q, N), tape.columns(q, N), tape.values(q, q, q)
    poor, (rss, numbers) = tape.values(1), tape.values(2, len(sweep.examples))
    columns[:] = data
    tape.call(selection.prepare_sweep, columns, sweep.has_intercept, centred, matrix=matrices[0], poor=poor)
    tape.call(selection.sweep, matrices, **sweep.to_the_best._asdict(), rss=rss, numbers=numbers)
    assert not poor.any()
    return rss, numbers


@given(sweeps(), st.integers(0, 100))
def test_any_list_of_candidates(sweep, seed):
    data = np.random.default_rng(seed).normal(size=(sweep.pool_size + 1, N, 8))
    shifted = data.copy()
    if sweep.has_intercept:
        data[0] = shifted[0] = 1
        shifted[1:, :, 5] += 1e5  # one lane needs centring, and must not move the others
    rss, numbers = swept(sweep, shifted)
    np.testing.assert_array_equal(rss[:, :5], swept(sweep, data)[0][:, :5])

    sizes = np.array([len(columns) for columns in sweep.members])
    for lane in (0, 5):
        y, designs = data[-1, :, lane], [data[list(columns), :, lane].T for columns in sweep.members]
        each = np.array([np.sum((y - x @ np.linalg.lstsq(x, y)[0]) ** 2) for x in designs])
        best = [np.argmin(np.where(sizes == size, each, np.inf)) for size in np.unique(sizes)]
        np.testing.assert_array_equal(numbers[:, lane], best)
        np.testing.assert_allclose(rss[:, lane], each[best], rtol=1e-9)
