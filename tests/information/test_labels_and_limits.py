import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import coverlab
from coverlab import InputError

SHARES = pd.Series([0.5, 0.2, 0.3], [3, 0, 5])


@pytest.mark.parametrize("kind", [float, "Int64", "Float64", "category", object, str])
def test_numeric_labels_are_outcomes_whatever_their_type(kind):
    shares = SHARES.set_axis(SHARES.index.astype(kind))
    expected = special.rel_entr(SHARES, stats.poisson(3).pmf(SHARES.index)).sum()
    assert coverlab.kl(shares, "poisson(3)") == pytest.approx(expected, rel=1e-9)
    assert coverlab.kl(shares, SHARES.sort_index()) == 0
    assert coverlab.surprise(shares, 3) == pytest.approx(np.log(2))


@pytest.mark.parametrize("labels", [[-1, 0, 1], [0.5, 1, 2], [0, 1, np.nan], ["b", "c", "a"]])
def test_other_labels_are_matched_but_never_taken_for_counts(labels):
    p, q = SHARES.set_axis(labels), pd.Series([0.1, 0.1, 0.8], labels)
    assert coverlab.kl(p, q[::-1]) == pytest.approx(stats.entropy(p, q))
    assert coverlab.cross_entropy(p, q[::-1]) == pytest.approx(stats.entropy(p, q) + stats.entropy(p))
    with pytest.raises(InputError, match="labels of p"):
        coverlab.kl(p, "poisson(3)")


def test_scipys_distribution_classes():
    assert coverlab.kl(stats.Normal(), stats.Normal(mu=1, sigma=1)) == pytest.approx(0.5)
    assert coverlab.entropy(stats.Uniform(a=1, b=3)) == pytest.approx(np.log(2))
    with pytest.raises(InputError, match="not this"):
        coverlab.entropy(stats.exp(stats.Normal()))


def test_a_negative_binomial_at_its_poisson_limit():
    y, normal = np.arange(60), stats.norm(5, 2)
    expected = max(abs(stats.poisson(5).cdf(y - k) - normal.cdf(y)).max() for k in (0, 1))
    assert coverlab.kolmogorov("negative_binomial(5, 1e17)", "normal(5, 2)") == pytest.approx(expected, rel=1e-8)
    with pytest.raises(InputError, match="positive and finite"):
        coverlab.entropy("negative_binomial(5, inf)")
