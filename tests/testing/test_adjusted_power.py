"""Size-adjusted power, against the exact power of the test that has the right size."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import coverlab
from coverlab.measures.of_power import adjusted_power
from coverlab.measures.sums import Evidence
from coverlab.studies.evidence import counted
from helpers import assert_near, rows

STUDY = {
    "replicates": 20_000,
    "grid": {"n": [6, 12], "effect": [0, 0.5, 1]},
    "null_when": {"effect": 0},
    "data": {"y": "normal(effect, 1)"},
    "model": "y ~ 1",
    "methods": [
        {"name": "z", "se": "hc0", "reference": "normal"},
        {"name": "lr", "test": "lr", "terms": 1},
        {"name": "profile", "likelihood_ratio": True},
        {"name": "written", "statistic": "3 * mean(y) / sd(y)", "reference": "normal(0, 1)", "tails": "both"},
    ],
}


def power_of_t(n, effect, level):
    return stats.ncf.sf(stats.f.ppf(level, 1, n - 1), 1, n - 1, n * effect**2)


def test_tests_that_are_functions_of_t_have_its_power(run):
    results = run(STUDY, level=[0.95, 0.8], keep="none")
    found = rows(results, "adjusted_power")
    assert len(found) == 4 * 4 * 2 and (found["effect"] > 0).all()
    for (n, effect, level), _ in found.groupby(["n", "effect", "level"]):
        assert_near(results, "adjusted_power", power_of_t(n, effect, level), n=n, effect=effect, level=level)
    assert "adjusted_power" in results.table()


def test_it_is_the_share_beyond_the_twins_critical_value(run):
    """On the log scale, which ranks the replicates in another order."""
    method = {"se": "sandwich", "scale": "log"}
    study = {"n": 10, "replicates": 20_000, "grid": {"mu": [1.5, 1]}, "data": {"y": "exponential(1 / mu)"}}
    results = run(study, targets=["mean(y)"], hypothesis=1, null_when={"mu": 1}, methods=[method])
    kept = results.replicates()
    ratios = (abs(np.log(kept["estimate"])) * kept["estimate"] / kept["se"]).groupby(kept["scenario"])
    expected = np.mean(ratios.get_group(0) > ratios.get_group(1).quantile(0.95))
    found = rows(results, "adjusted_power").iloc[0]
    assert abs(found["value"] - expected) < found["mcse"] / 4


def test_its_error_is_calibrated():
    rng, runs = np.random.default_rng(0), 400
    null, own = (counted(abs(rng.normal(mean, 1, (runs, 2000)))).sum(0) for mean in (0, 2))
    power, error, _ = adjusted_power.formula(Evidence(null, own, np.full(runs, 0.05)))
    assert power.std() == pytest.approx(np.sqrt(np.mean(error**2)), rel=4 / np.sqrt(2 * runs))
    assert abs(power.mean() - stats.ncx2.sf(stats.chi2.ppf(0.95, 1), 1, 4)) < 4 * power.std() / np.sqrt(runs)


def test_adding_it_to_a_folder_and_extending_that_give_one_runs_bits(tmp_path):
    study = STUDY | {"replicates": 3000, "methods": STUDY["methods"][:2]}
    coverlab.run({key: value for key, value in study.items() if key != "null_when"}, tmp_path / "a", replicates=1000)
    coverlab.run(study, tmp_path / "a", replicates=1000)
    pd.testing.assert_frame_equal(
        coverlab.run(study, tmp_path / "a").summary, coverlab.run(study, tmp_path / "b").summary
    )


def test_the_figures(run):
    results = run(STUDY, replicates=500)
    assert results.plot().get_supxlabel() == results.plot("power").get_supxlabel() == "effect"
    axes = results.plot("p_values").axes
    assert [one.get_title() for one in axes] == ["n = 6", "n = 12"]
    nominal, share = axes[0].lines[0].get_data()
    at = np.argmin(abs(nominal - 0.05))
    p_values = results.replicates(0).query("method == 'lr'")["p_value"]
    assert share[at] == np.mean(p_values <= nominal[at])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"null_when": {"effect": 2}}, "needs one null twin.*none"),
        ({"null_when": {"effect": [0, 0.5]}}, "it has 2"),
        ({"null_when": {"size": 0}}, "unknown key 'size'"),
        ({"exclude": "n == 6 and effect == 0"}, "n = 6, effect = 0.5 needs one null twin"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(coverlab.InputError, match=message):
        coverlab.check(STUDY | changes)
