"""Searches by simulation, against exact theory."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

import coverlab
from coverlab import InputError, studies
from coverlab.experiment.solving import Between
from coverlab.solving.by_simulation import Outcome, Search
from coverlab.solving.curves import Scales
from coverlab.studies import truths
from folders import assert_same
from helpers import ROOT, assert_near, rows, value
from sample_sizes import FOR_POWER, T_TEST, power, rows_simulated, sample_size, simulations, trials

MEAN = {"replicates": 2000, "data": {"y": "normal(0, 1)"}, "targets": ["mean(y)"], "methods": ["fisher"]}


def test_n_to_a_power_within_half_a_percent_costs_at_most_five_runs(run):
    with simulations() as seen:
        results = run(T_TEST, threads=1, replicates=40_000, keep="none", grid={"effect": [0.3]})
    n = results.scenarios["n"].item()
    assert abs(power(n, 0.3) - 0.8) <= 0.005 and rows_simulated(seen) <= 5 * n * 40_000
    assert value(results, "solution") == n and max(plan.process.n for plan, _ in seen) <= 16 * n
    assert rows(results, "solution")["used"].item() == sum(count for _, count in trials(seen))


def test_the_shipped_sample_sizes_are_the_noncentral_ts(tmp_path):
    results = coverlab.run(ROOT / "experiments/sample-size.yaml", tmp_path, threads=1)
    effects, sizes = results.scenarios["effect"], results.scenarios["n"]
    assert_near(results, "solution", [sample_size(effect) for effect in effects])
    assert_near(results, "rejection", list(map(power, sizes, effects)))


def z_power(shift):
    return special.ndtr(shift - 1.96) + special.ndtr(-shift - 1.96)


@pytest.mark.parametrize(
    ("curve", "between", "scales"),
    [
        (lambda n: z_power(0.15 * n**0.5), Between(8, 1e5, 1), Scales(0.8, True, 0.5)),
        (lambda n: z_power(0.15 * n**0.5), Between(8, 1e5, 1), Scales(0.99, True, 0.5)),
        (lambda sd: z_power(3 / sd), Between(0.01, 100), Scales(0.8, True, 1)),
        (lambda effect: z_power(3.5 * effect), Between(0, 0.85), Scales(0.8, True, 1)),
        (lambda n: 0.95 - 3 / n, Between(4, 1e5, 1), Scales(0.9, True, 0)),
        (lambda n: 3.92 / n**0.5, Between(4, 1e5, 1), Scales(0.05, False, 0)),
    ],
    ids=["power", "high power", "falling", "near an end", "levelling off", "width"],
)
def test_the_error_is_calibrated_and_is_that_of_one_run(curve, between, scales):
    """The trials are draws about a known curve, so that there can be many searches."""
    rng, full, count = np.random.default_rng(1), 10_000, 200
    (unknown,) = studies.read(T_TEST).unknowns

    def trial(x, size):
        if scales.is_a_share:
            share = rng.binomial(size, curve(x)) / size
            return Outcome(share, math.sqrt(share * (1 - share) / size), size, size, full)
        return Outcome(rng.normal(curve(x), curve(x) / size**0.5), curve(x) / size**0.5, size, size, full)

    def simulate(requests):
        return [[trial(*request)] for request in requests]

    root = optimize.brentq(lambda x: curve(x) - scales.wanted, *between[:2])
    values, errors, used = np.array(
        [Search(unknown, between, scales, simulate, full).solution() for _ in range(count)]
    ).T
    z = (values - (math.ceil(root) if between.step else root)) / errors
    assert abs(np.sqrt(np.mean(z**2)) - 1) < 4 / math.sqrt(2 * count) and abs(z.mean()) < 4 / math.sqrt(count)
    one_run = math.sqrt(scales.wanted * (1 - scales.wanted) if scales.is_a_share else scales.wanted**2) / full**0.5
    assert np.std([curve(x) for x in values]) < 1.2 * one_run and used.mean() + full <= 5 * full


@pytest.mark.long
def test_real_searches_are_calibrated(run):
    """The scenarios differ only in their random numbers."""
    solve, count = {"effect": {"so_that": "rejection == 0.8", "between": [0, 3]}}, 100
    results = run(T_TEST, threads=1, n=20, keep="none", replicates=4000, grid={"copy": list(range(count))}, solve=solve)
    found = rows(results, "solution")
    z = (found["value"] - optimize.brentq(lambda effect: power(20, effect) - 0.8, 0, 3)) / found["mcse"]
    assert abs(z.std() - 1) < 4 / math.sqrt(2 * count) and abs(z.mean()) < 4 / math.sqrt(count)


def test_a_falling_width_and_its_median(run):
    def width(n, sd):
        return 2 * stats.t.ppf(0.975, n - 1) * sd / math.sqrt(n)

    sds = {
        "width": lambda n: stats.chi.mean(n - 1) / math.sqrt(n - 1),
        "median_width": lambda n: stats.chi.median(n - 1) / math.sqrt(n - 1),
    }
    for measure, sd in sds.items():
        results = run(MEAN, solve={"n": {"so_that": f"0.5 == {measure}", "between": [1, 10**9]}})
        assert_near(results, "solution", next(n for n in range(3, 100) if width(n, sd(n)) <= 0.5))
        assert measure in results.table()


def test_the_coverage_of_one_of_several_cells(run):
    """An interval that takes the t ratio for normal, at 0.9, covers as often as the t says."""
    normal = {"name": "normal", "se": "fisher", "reference": "normal"}
    asked = {"so_that": "coverage == 0.85", "between": [2, 1000], "method": "normal", "target": "mean(y)", "level": 0.9}
    study = MEAN | {"methods": ["jackknife", normal], "targets": ["mean(y^2)", "mean(y)"], "level": [0.95, 0.9]}
    with simulations() as seen:
        results = run(study, replicates=40_000, keep="none", solve={"n": asked})
    exact = next(n for n in range(2, 100) if 2 * stats.t.cdf(stats.norm.ppf(0.95), n - 1) - 1 >= 0.85)
    assert_near(results, "solution", exact, method="normal", target="n", level=0.9)
    assert {label for plan, _ in trials(seen) for label in plan.methods} == {"normal"}


def test_a_search_for_power_computes_no_truth_or_theory(run, monkeypatch):
    sizes, computed = [], truths.computed
    monkeypatch.setattr(truths, "computed", lambda *args: sizes.append(args[1].n) or computed(*args))
    results = run(T_TEST)
    assert sizes == results.scenarios["n"].tolist()


def test_the_last_run_is_afresh_and_is_that_of_the_value_written_out(run):
    with simulations() as seen:
        results = run(T_TEST)
    streams = [plan.process.key for plan in dict.fromkeys(plan for plan, _ in seen)]
    assert len(set(streams)) == len(streams)
    written = run({key: T_TEST[key] for key in T_TEST.keys() - {"solve"}}, n=results.scenarios["n"].item())
    assert results.replicates().equals(written.replicates())


def test_the_bits_do_not_depend_on_the_threads(run):
    study = T_TEST | {"n": 400, "replicates": 20_000, "keep": 64, "grid": {"wanted": [0.9]}}
    study["solve"] = {"effect": {"so_that": "rejection == wanted", "between": [0, 1]}}
    assert_same(results := run(study, threads=1), run(study, threads=3))
    assert_near(results, "solution", optimize.brentq(lambda effect: power(400, effect) - 0.9, 0, 1))


def test_n_keeps_to_whole_clusters(run):
    """With equal clusters and a mean, cr1 is the t test on the clusters' means."""
    data = {"y": "0.5 + per_cluster(normal(0, 0.6)) + normal(0, 0.8)"}
    solve = {"n": {"so_that": "rejection == 0.8", "between": [3, 10_000]}}
    results = run(MEAN, data=data, methods=["cr1"], grid={"size": [4, 7]}, cluster_size="size", solve=solve)

    def clusters(size):
        shift = 0.5 / math.sqrt(0.36 + 0.64 / size)
        return next(g for g in range(3, 99) if stats.nct.sf(stats.t.ppf(0.975, g - 1), g - 1, shift * g**0.5) >= 0.8)

    assert (results.scenarios["n"] % results.scenarios["size"] == 0).all()
    assert_near(results, "solution", [size * clusters(size) for size in (4, 7)])


@pytest.mark.parametrize("p", [0.62, 0.65, 0.7])
def test_the_first_tooth_of_a_discrete_tests_power(run, p):
    """The t test that a coin is fair rejects for some numbers of heads, whose chances are binomial."""

    def exact_power(n):
        heads = np.arange(1, n)
        t = (heads / n - 0.5) / np.sqrt(heads * (n - heads) / n**2 / (n - 1))
        return stats.binom.pmf(heads, n, p)[abs(t) > stats.t.ppf(0.975, n - 1)].sum()

    solve = {"n": {"so_that": "rejection == 0.8", "between": [20, 5000]}}
    results = run(MEAN, data={"y": f"bernoulli({p})"}, hypothesis=0.5, replicates=40_000, keep="none", solve=solve)
    n, error = results.scenarios["n"].item(), math.sqrt(0.8 * 0.2 / 40_000)
    assert exact_power(n) > 0.8 - 4 * error and max(map(exact_power, range(20, n))) < 0.8 + 4 * error


def test_a_name_that_n_is_made_from_is_searched_from_its_cheap_end(run):
    with simulations() as seen:
        results = run(T_TEST, n="2 * each", solve={"each": FOR_POWER | {"step": 1, "between": [2, 10**6]}})
    assert_near(results, "solution", sample_size(0.8) / 2)
    assert max(plan.process.n for plan, _ in seen) < 1000


def test_a_later_name_may_use_a_simulated_one(run):
    solve = {"n": FOR_POWER, "total": {"so_that": "total == 10 * n", "between": [0, "100 * n"]}}
    scenarios = run(T_TEST, solve=solve).scenarios
    assert scenarios["total"].item() == pytest.approx(10 * scenarios["n"].item(), rel=1e-8)


@pytest.mark.parametrize("measure", ["rejection", "coverage"])
def test_to_a_precision(run, measure):
    """Either share's precision is taken as the power's, so the solution's error is 0.005 over the slope."""
    solve = {"effect": {"so_that": "rejection == 0.8", "between": [0, 3]}}
    results = run(T_TEST, n=20, grid={"a": [1]}, solve=solve, replicates={"mcse": 0.005, "measure": measure})
    root = optimize.brentq(lambda effect: power(20, effect) - 0.8, 0, 3)
    slope = (power(20, root + 1e-4) - 0.8) / 1e-4
    assert_near(results, "solution", root)
    assert rows(results, "solution")["mcse"].item() == pytest.approx(0.005 / slope, rel=0.4)


def z_test(data, known_sd):
    return data["y"].mean(), known_sd / np.sqrt(len(data["y"]))


def test_a_python_method_with_a_solved_argument(run):
    method = {"name": "z", "python": z_test, "with": {"known_sd": "assumed"}}
    solve = {"assumed": {"so_that": "coverage == 0.9", "between": [0.1, 3]}}
    results = run(MEAN, threads=1, n=5, replicates=1000, methods=[method], solve=solve)
    assert_near(results, "solution", stats.norm.ppf(0.95) / stats.norm.ppf(0.975))


def test_a_measure_with_no_noise_is_solved_exactly(run):
    method = {"name": "z", "estimate": "mean(y)", "se": "1 / sqrt(n)"}
    results = run(MEAN, methods=[method], truth=0, solve={"n": {"so_that": "width == 0.3", "between": [2, 10**5]}})
    assert value(results, "solution") == math.ceil((2 * stats.norm.ppf(0.975) / 0.3) ** 2)


def test_in_a_selection_study(run):
    """AIC takes the slope where the F statistic is over (n - 2) (exp(2 / n) - 1)."""
    study = {
        "study": "selection",
        "n": 20,
        "replicates": 2000,
        "candidates": ["y ~ 1", "y ~ z"],
        "data": T_TEST["data"],
    }
    asked = {"so_that": "selected == 0.7", "between": [0, 5], "method": "aic", "target": "y ~ z"}
    exact = optimize.brentq(lambda effect: stats.ncf.sf(18 * math.expm1(0.1), 1, 18, 5 * effect**2) - 0.7, 0.1, 3)
    assert_near(run(study, solve={"effect": asked}), "solution", exact)


def test_in_a_divergence_study(run):
    """The log ratio of two unit normals one apart has a standard deviation of 1."""
    study = {"study": "divergence", "p": "normal(0, 1)", "q": "normal(1, 1)", "replicates": 2000}
    assert_near(run(study, solve={"n": {"so_that": "rmse == 0.099", "between": [2, 10**5]}}), "solution", 103)


def test_no_root_is_reported_with_both_ends(run):
    with pytest.raises(InputError, match=r"no 'n' between 8 and 20 .* n = 8, rejection is 0\.[012].* n = 20, rej"):
        run(T_TEST, solve={"n": FOR_POWER | {"between": [8, 20]}})
    with pytest.raises(InputError, match=r"n = 200, rejection is 1.* n = 400, rejection is 1"):
        run(T_TEST, solve={"n": FOR_POWER | {"between": [200, 400]}})


def test_a_jump_or_a_level_stretch_is_not_taken_for_a_root(run):
    solve = {"a": {"so_that": "rejection == 0.5", "between": [0, 1]}}
    with pytest.raises(InputError, match=r"a jump at a = 0\.3"):
        run(MEAN, n=10, data={"y": "normal(5 * (a > 0.3), 1)"}, solve=solve)
    with pytest.raises(InputError, match="no 'n' between 5 and 100"):
        run(MEAN, solve={"n": {"so_that": "coverage == 0.95", "between": [5, 100]}})
