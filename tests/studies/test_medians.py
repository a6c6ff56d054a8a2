"""Medians are exact, however the replicates are cut, kept or spread."""

import numpy as np
import pytest
from scipy import stats

import coverlab
from coverlab import studies
from coverlab.engine import agenda
from coverlab.engine.simulator import Simulator
from coverlab.studies.heads import head_of
from coverlab.studies.medians import Medians, room_for
from folders import assert_same
from helpers import LINE, records, rows, value

HEAD = 65_536


def series(count):
    """[series, value], with ties, gaps, and infinite values."""
    rng = np.random.default_rng(count)
    normal, coin = rng.normal(size=count), rng.random(count)
    return np.array(
        [
            *(normal, rng.standard_cauchy(count), rng.poisson(2, count), coin < 0.5, np.full(count, 0.1)),
            *(np.where(coin < 0.9, np.nan, normal), np.where(coin < 0.3, np.inf, normal)),
            *(np.where(coin < 0.7, np.inf, normal), np.where(coin < 0.49, 0, normal**2), normal.round(2)),
        ]
    )


def measured(values, room, chunk):
    medians = Medians(len(values), room)
    for start in range(0, values.shape[1], chunk):
        medians.add(values[:, start : start + chunk].copy())
    return medians.measured()


@pytest.mark.parametrize("count", [40, 41, 1000, 20_001, HEAD])
def test_a_window_gives_what_all_the_values_give(count):
    values = series(count)
    whole = measured(values, count + 1, count)
    np.testing.assert_array_equal(whole.value, np.nanmedian(values, axis=1))
    np.testing.assert_array_equal(whole.used, (~np.isnan(values)).sum(1))
    for chunk in (777, count):
        np.testing.assert_array_equal(measured(values, room_for(count), chunk), whole)


def test_too_few_values_have_no_median_or_no_error():
    found = measured(np.array([[np.nan, np.nan], [np.nan, 3.0], [1.0, 2.0]]), 3, 2)
    np.testing.assert_array_equal([found.value, found.mcse], [[np.nan, 3, 1.5], [np.nan, np.nan, 0.5]])


@pytest.mark.parametrize("count", [500, 5000])
def test_the_error_of_a_normal_median(count):
    found = measured(np.random.default_rng(0).normal(size=(200, count)), room_for(count), count)
    assert np.mean(found.mcse**2) ** 0.5 == pytest.approx((np.pi / 2 / count) ** 0.5, rel=0.05)


@pytest.mark.parametrize("distance", [0, 1, 2, 3])
def test_the_error_of_a_median_near_a_gap(distance):
    """The median of coins is a coin. Their share of heads is so many of its standard errors below a half."""
    count = 401
    share = 0.5 - distance / 2 / count**0.5
    heads = stats.binom.sf(count // 2, count, share)
    found = measured(1.0 * (np.random.default_rng(0).random((4000, count)) < share), count + 1, count)
    assert 0.7 < found.mcse.mean() / (heads * (1 - heads)) ** 0.5 < 1.4


def test_a_long_run_has_the_medians_of_its_head(run, tmp_path, monkeypatch):
    study = LINE | {"n": 10, "methods": ["hc3"], "truth": {"x": 0.5}, "replicates": 70_000}
    kept = run(study, threads=1)
    head = records(kept).head(HEAD)
    assert value(kept, "median_bias") == (head["estimate"] - 0.5).median()
    assert value(kept, "median_absolute_error") == (head["estimate"] - 0.5).abs().median()
    assert value(kept, "median_width") == (head["upper"] - head["lower"]).median()
    assert rows(kept, "median_bias")["used"].item() == HEAD
    assert "\N{DAGGER}" not in kept.table("median_bias, median_width")

    for replicates in (3000, 66_000, 70_000):
        extended = coverlab.run(study | {"keep": "none", "replicates": replicates}, tmp_path / "extended", 2)
    assert extended.summary.equals(kept.summary)
    monkeypatch.setattr(agenda, "HEAD_BYTES", 0)
    assert_same(run(study, threads=2), kept)


@pytest.mark.parametrize("targets", [["x"], []])
def test_a_long_curve_has_none_until_it_is_shortened(run, tmp_path, targets):
    study = {key: item for key, item in (LINE | {"targets": targets}).items() if item}
    long = coverlab.run(study | {"curve": {"x": list(range(101))}}, tmp_path / "out")
    assert set(long.summary.query("measure == 'median_width'")["target"]) == set(targets)
    short = run(study, curve={"x": [0, 1]})
    for target in targets:
        assert (
            rows(long, "median_width")["value"].tolist() == rows(short, "median_width", target=target)["value"].tolist()
        )
    assert_same(coverlab.run(study | {"curve": {"x": [0, 1]}}, tmp_path / "out"), short)


def test_a_precision_for_a_median_ends_with_the_head(run):
    wanted = {"mcse": 1e-6, "measure": "median_bias"}
    assert rows(run(LINE, n=10, keep="none", replicates=wanted), "bias")["used"].max() == HEAD


def test_a_median_of_part_of_the_replicates_is_marked():
    estimates = np.sort(np.random.default_rng(0).normal(size=80_000))  # another program's rows may have any order
    estimates[::4] = np.nan
    results = coverlab.from_records({"estimate": estimates}, truth=1)
    assert value(results, "median_bias") == np.nanmedian(estimates - 1)
    assert "\N{DAGGER}75%" in results.table("median_bias")


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_that_share_a_head_give_the_bits_of_one(threads):
    (plan,) = studies.plans(studies.read(LINE | {"level": [0.8, 0.9, 0.95], "compare_to": "hc3"}))
    records = Simulator(plan, 60_000).run(0, 60_000)[0]
    for shared, alone in zip(head_of(plan, records, threads), head_of(plan, records), strict=True):
        np.testing.assert_array_equal(shared, alone)
