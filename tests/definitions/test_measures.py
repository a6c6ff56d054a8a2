"""Every measure against NumPy on the same records, and its error against the jackknife. A new one needs an oracle.

The records are made up, so that they hold failures, unbounded sets and skewed estimates. An oracle is given one cell's
records, with a row for each replicate.
"""

from functools import cache

import numpy as np
import pytest
from scipy import stats

import coverlab
from coverlab import studies
from coverlab.measures import MEASURES, stored_measure
from coverlab.measures.definition import Group
from coverlab.studies import selection_sums
from coverlab.studies.heads import head_of
from coverlab_kernels.statistics import selection, status
from helpers import LINE, ROOT, rows

COUNT, TRUTH, HYPOTHESIS = 1000, 0.5, 0.1
CANDIDATES = ["y ~ 1", "y ~ x", "y ~ x + z"]
DATA = {"x": "normal(0, 1)", "z": "normal(0, 1)", "y": "normal(1 + 0.5 * x, exp(0.5 * x))"}


def covers(r, value=TRUTH, of=""):
    return (r[of + "lower"] <= value) & (value <= r[of + "upper"])


def width(r, of=""):
    return r[of + "upper"] - r[of + "lower"]


def estimates(r):
    return r["estimate"][~np.isnan(r["estimate"])]


def sets(r):
    return r[~np.isnan(r["lower"])]


def pairs(r):
    return r[~np.isnan(r["lower"] + r["other_lower"])]


def both_estimates(r):
    """[2, replicate]."""
    both = np.array([r["estimate"], r["other_estimate"]])
    return both[:, ~np.isnan(both.sum(0))]


def effective_number(terms):
    return len(terms) / stats.kurtosis(terms, fisher=False)


def distances(r):
    return (abs(r["lower"] - r["other_lower"]) + abs(r["upper"] - r["other_upper"])) / 2 / width(r, "other_")


def overlaps(r):
    shared = np.maximum(0, np.minimum(r["upper"], r["other_upper"]) - np.maximum(r["lower"], r["other_lower"]))
    return shared / (width(r) + width(r, "other_") - shared)


def choosing(*candidates):
    return lambda r: np.isin(r["chosen"][~np.isnan(r["chosen"])], candidates).mean()


SLOPE, BOOTSTRAP, OPEN, SELECT = (("hc3", "x"), ("pairs", "x"), ("hc0", "x"), ("select", "x"))
WILD = ("hc1", "x")
AIC, SECOND = ("aic", "(all)"), ("(candidates)", "y ~ x")
FROM_RECORDS = {
    "mean": (SLOPE, lambda r: estimates(r).mean()),
    "bias": (SLOPE, lambda r: estimates(r).mean() - TRUTH),
    "relative_bias": (SLOPE, lambda r: estimates(r).mean() / TRUTH - 1),
    "empirical_se": (SLOPE, lambda r: estimates(r).std(ddof=1)),
    "mse": (SLOPE, lambda r: np.mean((estimates(r) - TRUTH) ** 2)),
    "rmse": (SLOPE, lambda r: np.mean((estimates(r) - TRUTH) ** 2) ** 0.5),
    "median_bias": (SLOPE, lambda r: np.median(estimates(r)) - TRUTH),
    "median_absolute_error": (SLOPE, lambda r: np.median(abs(estimates(r) - TRUTH))),
    "median_width": (OPEN, lambda r: np.median(width(sets(r)))),
    "relative_precision": (SLOPE, lambda r: np.divide(*both_estimates(r).var(1)[::-1])),
    "mse_ratio": (SLOPE, lambda r: np.divide(*((both_estimates(r) - TRUTH) ** 2).mean(1))),
    "coverage_all": (SLOPE, lambda r: covers(r).mean()),
    "rejection_difference": (
        SLOPE,
        lambda r: covers(pairs(r), HYPOTHESIS, "other_").mean() - covers(pairs(r), HYPOTHESIS).mean(),
    ),
    "effective_estimates": (WILD, lambda r: effective_number((estimates(r) - estimates(r).mean()) ** 2)),
    "effective_errors": (WILD, lambda r: effective_number(sets(r)["se"] ** 2)),
    "effective_widths": (WILD, lambda r: effective_number(width(sets(r)))),
    "model_se": (SLOPE, lambda r: np.nanmean(r["se"] ** 2) ** 0.5),
    "se_ratio": (SLOPE, lambda r: np.nanmean(r["se"] ** 2) ** 0.5 / estimates(r).std(ddof=1)),
    "coverage": (SLOPE, lambda r: covers(sets(r)).mean()),
    "miss_below": (SLOPE, lambda r: np.mean(sets(r)["upper"] < TRUTH)),
    "miss_above": (SLOPE, lambda r: np.mean(sets(r)["lower"] > TRUTH)),
    "width": (SLOPE, lambda r: width(sets(r)).mean()),
    "rejection": (SLOPE, lambda r: 1 - covers(sets(r), HYPOTHESIS).mean()),
    "bias_eliminated_coverage": (SLOPE, lambda r: covers(sets(r), estimates(r).mean()).mean()),
    "coverage_difference": (SLOPE, lambda r: covers(pairs(r)).mean() - covers(pairs(r), of="other_").mean()),
    "width_ratio": (SLOPE, lambda r: width(pairs(r)).mean() / width(pairs(r), "other_").mean()),
    "endpoint_distance": (SLOPE, lambda r: distances(pairs(r)).mean()),
    "overlap": (SLOPE, lambda r: overlaps(pairs(r)).mean()),
    "unbounded": (OPEN, lambda r: np.isinf(width(sets(r))).mean()),
    "bounded_width": (OPEN, lambda r: width(r)[np.isfinite(width(r))].mean()),
    "simultaneous_coverage": (("hc3", "(band)"), lambda r: (covers(pairs(r)) & covers(pairs(r), of="other_")).mean()),
    "joint_coverage": (("hc3", "(joint)"), lambda r: covers(sets(r), 0).mean()),
    "failed_resamples": (BOOTSTRAP, lambda r: r["extra"][~np.isnan(r["estimate"])].mean()),
    "coverage_if_selected": (SELECT, lambda r: covers(sets(r[r["extra"] == 1])).mean()),
    "failed": (SLOPE, lambda r: np.isnan(r["lower"]).mean()),
    "boundary": (SLOPE, lambda r: np.mean(r["status"] == status.BOUNDARY)),
    "selected": (("aic", "y ~ x + z"), choosing(2)),
    "correct": (AIC, choosing(1)),
    "overfit": (AIC, choosing(2)),
    "underfit": (AIC, choosing(0)),
    "closest": (AIC, choosing(1)),
    "kl_risk": (AIC, lambda r: np.nanmean(r["loss"])),
    "model_error": (AIC, lambda r: np.nanmean(r["model_error"])),
    "efficiency": (AIC, lambda r: np.nanmean(r["least"]) / np.nanmean(r["loss"])),
    "failed_candidates": (AIC, lambda r: r["barred"].mean()),
    "separated_candidates": (AIC, lambda r: r["separations"].mean()),
    "optimism": (SECOND, lambda r: np.nanmean(r["gain"] + r["shortfall"])),
    "optimism_gain": (SECOND, lambda r: np.nanmean(r["gain"])),
    "optimism_loss": (SECOND, lambda r: np.nanmean(r["shortfall"])),
    "separated": (SECOND, lambda r: np.mean(r["status"] == status.SEPARATED)),
}
ALSO = [
    ("selected", SELECT, lambda r: r["extra"][~np.isnan(r["estimate"])].mean()),
    ("kl_risk", SECOND, lambda r: np.nanmean(r["own_loss"])),
    ("failed_rank_deficient", SLOPE, lambda r: np.mean(r["status"] == status.RANK_DEFICIENT)),
]
NOT_SMOOTH = {"bias_eliminated_coverage", "median_bias", "median_absolute_error", "median_width"}
"""The jackknife does not apply. test_monte_carlo_errors.py compares the error with the spread over runs."""
HAVE_NO_ERROR = {"effective_estimates", "effective_errors", "effective_widths"}

# The residual's variance is exp(x), and E exp(x) = sqrt(e), E x^2 exp(x) = 2 sqrt(e).
FROM_THEORY = {
    "truth": (SLOPE, TRUTH),
    "asymptotic_bias": (("fisher", "mu(x=0, z=0)"), 1 - TRUTH),
    "asymptotic_se": (("fisher", "x"), (2 * np.e**0.5 / 50) ** 0.5),
    "asymptotic_model_se": (("fisher", "x"), (np.e**0.5 / 50) ** 0.5),
    "asymptotic_coverage": (("fisher", "x"), 2 * stats.norm.cdf(stats.norm.ppf(0.975) / 2**0.5) - 1),
    "k": (SECOND, 3),
    "trace": (SECOND, 3),
}


def summarised(plan, records):
    head = head_of(plan, records)
    return plan.summary(head.medians + head.spans.sum(0), head.centres, COUNT)


def of_intervals(rng):
    methods = [
        "fisher",
        "hc3",
        "hc0",
        "hc1",
        {"name": "pairs", "bootstrap": "pairs"},
        {"name": "select", "select": "aic"},
    ]
    study = {"n": 50, "data": DATA, "model": "y ~ x + z", "targets": ["x"], "curve": {"x": [0, 1], "z": 0}}
    study |= {"methods": methods, "candidates": CANDIDATES, "compare_to": "fisher", "joint": True}
    (plan,) = studies.plans(studies.read(study | {"truth": {"x": TRUTH, "mu": TRUTH}, "hypothesis": {"x": HYPOTHESIS}}))
    cells = [(cell.method, cell.target) for cell in plan.cells]
    shape = len(cells), COUNT
    estimate = rng.gamma(4, 0.1, COUNT) + rng.normal(0.15, 0.1, shape)
    se = 0.15 * estimate.clip(0.2) + rng.uniform(0.02, 0.1, shape)
    estimate[cells.index(WILD), :3], se[cells.index(WILD), :3] = [12, 6, -5], [9, 4, 3]
    lower, upper, extra = estimate - 2 * se, estimate + 2.5 * se, rng.binomial(1, 0.6, shape).astype(float)
    upper[cells.index(OPEN), ::9] = np.inf
    extra[cells.index(BOOTSTRAP)] = rng.beta(1, 9, COUNT)
    outcomes = [status.OK, status.BOUNDARY, status.LEVERAGE_ONE, status.RANK_DEFICIENT]
    statuses = rng.choice(outcomes, shape, p=[0.85, 0.05, 0.05, 0.05])
    statuses[cells.index(WILD), :3] = status.OK
    records = np.array([estimate, se, lower, upper, statuses, extra])
    records[1:4, statuses > status.BOUNDARY] = np.nan
    records[0, statuses == status.RANK_DEFICIENT] = np.nan

    def beside(cell, other):
        columns = [*records[:, cells.index(cell)], *records[[0, 2, 3], cells.index(other)]]
        return np.rec.fromarrays(
            columns, names="estimate,se,lower,upper,status,extra,other_estimate,other_lower,other_upper"
        )

    tables = {cell: beside(cell, ("fisher", cell[1])) for cell in cells}
    tables["hc3", "(band)"] = beside(*(cell for cell in cells if cell[0] == "hc3" and cell[1].startswith("mu")))
    return summarised(plan, records), tables


def of_selection(rng):
    study = {"study": "selection", "n": 50, "data": DATA | {"y": "normal(x, 1)"}, "candidates": CANDIDATES}
    (plan,) = studies.plans(studies.read(study | {"criteria": "aic", "true_model": "y ~ x", "risk": True}))
    cells = [(cell.method, cell.target) for cell in plan.cells]
    records = rng.gamma(3, 1, (plan.fields, len(cells), COUNT))
    records[selection_sums.LOSS] += records[selection_sums.LEAST_LOSS]
    records[selection.CHOSEN] = rng.choice(3, (len(cells), COUNT), p=[0.2, 0.5, 0.3])
    records[[selection.BARRED, selection.SEPARATIONS]] = rng.poisson(0.5, (2, len(cells), COUNT))
    records[selection.STATE] = rng.choice([status.OK, status.OK, status.SEPARATED], (len(cells), COUNT))
    records[selection.STATE, :, ::11] = status.RANK_DEFICIENT
    records[[selection.VALUE, selection.CHOSEN, selection_sums.LOSS, selection_sums.LEAST_LOSS], :, ::11] = np.nan
    choices = np.rec.fromarrays(records[:, 0], names="value,chosen,barred,separations,status,loss,least,model_error")
    second = records[[selection.VALUE, selection.STATE, selection_sums.GAIN, selection_sums.SHORTFALL]]
    fits = np.rec.fromarrays(second[:, cells.index(SECOND)], names="own_loss,status,gain,shortfall")
    return summarised(plan, records), {AIC: choices, ("aic", "y ~ x + z"): choices, SECOND: fits}


@cache
def made_up():
    """The summary's rows by method, target and measure, and the records by method and target."""
    summary, records = {}, {}
    for make in (of_intervals, of_selection):
        its_rows, its_records = make(np.random.default_rng(3))
        summary |= {(row.method, row.target, row.measure): row for row in its_rows}
        records |= {cell: np.asarray(table) for cell, table in its_records.items()}
    return summary, records


def test_every_measure_has_an_oracle_and_is_in_the_manual():
    elsewhere = {"solution", "adjusted_power"}  # in tests/solving and tests/testing
    assert FROM_RECORDS.keys() | FROM_THEORY.keys() | elsewhere == MEASURES.keys()
    tables = [line for page in ("results", "selection") for line in (ROOT / f"docs/{page}.md").read_text().split("\n")]
    named = " ".join(line.split("|")[1] for line in tables if line.startswith("| `")).replace("`", " ").split()
    assert MEASURES.keys() <= set(named)


def test_the_measures_that_a_record_names_exist():
    for measure in MEASURES.values():
        assert {measure.theory, *(witness.measure for witness in measure.heavy_tails)} <= {"", *MEASURES}
        assert {measure.goes_with, measure.median_of} <= {"", *MEASURES}
        assert bool(measure.goes_with) == bool(measure.groups & (Group.PAIRED | Group.TAILS))
        assert bool(measure.tables) == bool(measure.column)


@pytest.mark.parametrize(
    ("name", "cell", "oracle"),
    [*((name, *entry) for name, entry in FROM_RECORDS.items()), *ALSO],
    ids=[*FROM_RECORDS, *(f"{name} of {cell[0]}" for name, cell, _ in ALSO)],
)
def test_from_the_records(name, cell, oracle):
    summary, records = made_up()
    row, table = summary[(*cell, name)], records[cell]
    assert row.value == pytest.approx(oracle(table), rel=1e-10) and row.value != 0
    if name in HAVE_NO_ERROR:
        assert np.isnan(row.mcse)
    elif name not in NOT_SMOOTH:
        without_each = [oracle(np.delete(table, r)) for r in range(COUNT)]
        assert row.mcse == pytest.approx(np.std(without_each) * (COUNT - 1) ** 0.5, rel=0.02)


@pytest.mark.parametrize("name", FROM_THEORY)
def test_from_theory(name):
    cell, expected = FROM_THEORY[name]
    row = made_up()[0][(*cell, name)]
    assert abs(row.value - expected) <= 5 * row.mcse + 1e-9 and row.mcse < 0.01 * expected


def test_a_measure_needs_a_truth_if_moving_the_truth_moves_it():
    rng = np.random.default_rng(0)
    table = {"estimate": rng.normal(size=200), "se": rng.uniform(0.3, 1, 200), "method": ["a", "b"] * 100}
    low, high, without = (coverlab.summarize(table, truth=truth, compare_to="a") for truth in (0.2, 0.9, None))
    moved = set(low["measure"][low["value"] != high["value"]])
    assert moved == set(low["measure"]) - set(without["measure"])
    assert moved == {name for name in low["measure"] if MEASURES[name].needs_truth}


def test_the_relative_bias_has_the_error_of_a_computed_truth(run):
    data = {"u": "uniform(0, 1)", "v": "normal(0, 1)", "w": "normal(0, 1)", "y": "-abs(u + v * w)"}
    results = run({"n": 20, "data": data, "targets": ["mean(y)"], "methods": ["fisher"], "replicates": 50})
    (truth, truth_error), (mean, mean_error), (value, mcse) = (
        rows(results, name)[["value", "mcse"]].to_numpy()[0] for name in ("truth", "mean", "relative_bias")
    )
    from_the_truth = (mean / (truth + truth_error / 100) - mean / (truth - truth_error / 100)) * 50
    assert truth < 0 < truth_error and value == pytest.approx(mean / truth - 1)
    assert mcse**2 - (mean_error / truth) ** 2 == pytest.approx(from_the_truth**2, rel=1e-3, abs=0)


def test_the_relative_bias_is_missing_where_the_truth_is_zero(run):
    study = LINE | {"data": DATA, "model": "y ~ x + z", "targets": ["x", "z"]}
    results = run(study, replicates={"mcse": 0.05, "measure": "relative_bias", "max": 5000})
    assert rows(results, "relative_bias", target="z")[["value", "mcse"]].isna().all(axis=None)
    assert (rows(results, "relative_bias", target="x")["used"] == 1024).all()  # no run waits for the missing one
    assert "n/a" in results.table("relative_bias") and results.plot(measure="relative_bias").axes


def test_a_measure_that_the_table_lacks_still_prints(run):
    results = run(LINE)
    results.summary["measure"] = results.summary["measure"].replace("mse", "from_elsewhere")
    assert stored_measure("from_elsewhere").title == "from elsewhere"
    assert "from_elsewhere" in results.table("all") and results.plot(measure="from_elsewhere").axes
