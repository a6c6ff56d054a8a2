"""Point estimators, and truths that are missing, a method's own, or different in each replicate.

The plan is made by hand, so that its records are simple functions of a sample that the tests can score themselves.
"""

import warnings
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import coverlab
from coverlab import studies
from coverlab.engine import agenda
from coverlab.expressions.program import Program, number_in
from coverlab.expressions.resolve import fill
from coverlab.inference.base import Records
from coverlab.measures import in_groups
from coverlab.measures.definition import Group
from coverlab.studies.intervals import NO_TRUTH, SAMPLE_TRUTH, USUAL, IntervalPlan, Scored
from coverlab.truth.estimand import Estimand, Supplied, Truth
from folders import assert_same
from helpers import records, rows, value

STUDY = {"n": 3, "data": {"y": "normal(0, 1)"}, "targets": ["mean(y)"], "methods": ["fisher"], "replicates": 1500}
HYPOTHESIS = 99.0
OF_SETS = {measure.name for measure in in_groups(Group.INTERVALS | Group.CONFIDENCE_SETS)}


class Formulas(NamedTuple):
    """A method: its estimate, se, lower and upper in the sample's three values a, b and c."""

    formulas: tuple[str, ...]
    settled = MappingProxyType({})
    user: None = None

    @property
    def identity(self):
        return " ".join(self.formulas)

    written = identity


METHODS = {
    "wide": Formulas(("100 + 2 * a + b", "1 + c^2 / 9", "98 + 2 * a + b", "102 + 2 * a + b + c^2")),
    "narrow": Formulas(("100.2 + 2 * a + c / 2", "0.5", "99.5 + 2 * a + c / 2", "101 + 2 * a + c / 2")),
    "point": Formulas(("100 + 2 * a + (b + c) / 2",)),
    "with_se": Formulas(("100 + 2 * a + b", "1")),
}


class ByHand(IntervalPlan):
    nanoseconds = 100.0

    def __init__(self, process, truths, sample_truth):
        """`truths` is by method, and then by the targets that it has."""
        self.truths, self.frozen = truths, {}
        sample_truths = {"effect": sample_truth} if sample_truth else None
        super().__init__(process, METHODS, self.scored_by("wide"), (0.95,), "wide", sample_truths)

    def scored_by(self, label):
        return [Scored(Estimand(name, Supplied(0), HYPOTHESIS), truth) for name, truth in self.truths[label].items()]

    def measures_of(self, label, is_region):
        return in_groups(USUAL | Group.ERRORS)

    def attach(self, sample, records):
        tape, (y,) = sample.tape, sample.columns(list(self.process.variables.values()))
        values = {name: number_in(y, k) for k, name in enumerate("abc")}
        for label, span in self.spans().items():
            cells = tape.values(5, span.stop - span.start, 1)
            cells[:4] = np.nan
            for field, formula in enumerate(self.methods[label].formulas):
                Program(tape, 1).write([(fill(formula, **values), cell) for cell in cells[field]])
            self.record(sample, Records(cells), records[:, span])
        if self.sample_truths:
            truth = Program(tape, 1).numbers([fill(self.sample_truths["effect"], **values)])
            self.record_truths(sample, {"effect": truth}, records)
        return []


@pytest.fixture
def by_hand(monkeypatch):
    """Make every study a `ByHand`, with these truths for all its methods but any that are named."""
    (real,) = studies.plans(studies.read(STUDY))

    def use(truths, sample_truth="", **of_methods):
        plan = ByHand(real.process, dict.fromkeys(METHODS, truths) | of_methods, sample_truth)
        monkeypatch.setattr(studies, "planned", lambda _, scenarios: [plan] * len(scenarios))

    return use


def measures(results, **where):
    return set(results.summary.loc[(results.summary[list(where)] == pd.Series(where)).all(axis=1), "measure"])


def test_a_point_estimator_has_not_failed_and_has_no_interval_measure(run, by_hand):
    by_hand({"effect": Truth(100.0)})
    results = run(STUDY)
    of_estimates = {measure.name for measure in in_groups(Group.ESTIMATES | Group.SPREAD)}
    assert measures(results, method="point") == of_estimates | {"relative_precision", "mse_ratio", "failed"}
    assert measures(results, method="with_se") - measures(results, method="point") == {"model_se", "se_ratio"}
    assert measures(results, method="narrow") >= OF_SETS and not rows(results, "failed")["value"].any()
    precision = rows(results, "relative_precision", method="point").iloc[0]
    assert abs(precision["value"] - 5 / 4.5) < 3 * precision["mcse"]

    again = coverlab.summarize(
        records(results), lower="lower", upper="upper", truth=100, compare_to="wide", hypothesis=HYPOTHESIS
    )
    keys = ["method", "measure"]
    found, expected = (one.set_index(keys).sort_index()[["value", "mcse", "used"]] for one in (again, results.summary))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9)


def test_each_method_may_have_its_own_truth_and_targets(run, by_hand):
    by_hand({"effect": Truth(100.0, "own")}, narrow={"effect": Truth(101.0, "own"), "other": Truth(99.0, "own")})
    results = run(STUDY)
    wide, narrow = (records(results).query(f"method == '{one}' and target == 'effect'") for one in ("wide", "narrow"))
    covering = [
        ((one["lower"] <= truth) & (truth <= one["upper"])).mean() for one, truth in ((wide, 100), (narrow, 101))
    ]
    squares = [((one["estimate"] - truth) ** 2).mean() for one, truth in ((wide, 100), (narrow, 101))]
    where = {"method": "narrow", "target": "effect"}
    assert value(results, "coverage_difference", **where) == pytest.approx(covering[1] - covering[0])
    assert value(results, "mse_ratio", **where) == pytest.approx(squares[1] / squares[0])
    assert not measures(results, target="other") & {measure.name for measure in in_groups(Group.PAIRED)}
    assert set(results.summary.query("target == 'other'")["method"]) == {"narrow"}
    assert "less its truth" in results.plot("zip", target="effect").get_supxlabel()


def test_with_no_truth_the_mean_and_spread_are_left(run, by_hand):
    by_hand({"effect": NO_TRUTH})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        results = run(STUDY)
        table = results.table()
    assert measures(results, method="point") == {"mean", "empirical_se", "relative_precision", "failed"}
    assert measures(results, method="wide") >= {"mean", "model_se", "width", "median_width", "rejection"}
    assert results.summary["value"].notna().all() and "NaN" not in (results.path / "manifest.json").read_text()
    headings = table.splitlines()[2].split()
    assert "mean" in headings and "coverage" not in headings


def test_a_sample_truth_is_scored_by_differences(run, by_hand):
    by_hand({"effect": SAMPLE_TRUTH, "fixed": Truth(100.0)}, "100 + 2 * a")
    results = run(STUDY)
    kept = records(results)
    assert (kept.query("target == 'fixed'")["truth"] == 100).all()
    kept = kept.query("target == 'effect'")
    assert kept["truth"].std() == pytest.approx(2, rel=0.1)

    def summarized(table, truth):
        options = {"lower": "lower", "upper": "upper", "compare_to": "wide", "hypothesis": HYPOTHESIS}
        summary = coverlab.summarize(table, truth=truth, **options)
        return summary.set_index(["method", "measure"]).sort_index()[["value", "mcse"]]

    found = results.summary.query("target == 'effect'").set_index(["method", "measure"]).sort_index()[["value", "mcse"]]
    pd.testing.assert_frame_equal(found, summarized(kept, "sample(truth)"), rtol=1e-9)
    differences = kept.assign(**{name: kept[name] - kept["truth"] for name in ("estimate", "lower", "upper")})
    as_recorded, expected = summarized(kept, 100), summarized(differences, 0)
    unmoved = expected.index.isin(["mean", "rejection", "rejection_difference"], "measure")
    expected[unmoved] = as_recorded[unmoved]
    for method, own in kept.groupby("method"):
        truth, error = own["truth"], own["estimate"] - own["truth"]
        ratio = error.mean() / truth.mean()
        expected.loc[method, "truth"] = truth.mean(), truth.sem()
        expected.loc[method, "relative_bias"] = ratio, (error - ratio * truth).sem() / truth.mean()
    pd.testing.assert_frame_equal(found, expected, rtol=1e-7)

    by_hand({"fixed": Truth(100.0)})
    alone = run(STUDY)
    assert "truth" not in alone.replicates()
    assert np.allclose(results.summary.query("target == 'fixed'")[["value", "mcse"]], alone.summary[["value", "mcse"]])


def test_sums_are_taken_again_from_the_stored_truths(run, by_hand, tmp_path, monkeypatch):
    by_hand({"effect": SAMPLE_TRUTH}, "100 + 2 * a")
    whole = run(STUDY, replicates=3000)
    coverlab.run(STUDY, tmp_path / "out")
    (tmp_path / "out/state/ledger.sqlite").unlink()
    assert_same(coverlab.run(STUDY | {"replicates": 3000}, tmp_path / "out", 2), whole)
    monkeypatch.setattr(agenda, "HEAD_BYTES", 0)
    assert_same(run(STUDY, replicates=3000), whole)
    assert run(STUDY, replicates=3000, keep="none").summary.equals(whole.summary)

    by_hand({"effect": SAMPLE_TRUTH}, "100 + a")
    with pytest.raises(coverlab.InputError, match="'truth' has changed"):
        coverlab.run(STUDY | {"replicates": 4000}, tmp_path / "out")


def test_a_limit_ties_with_a_sample_truth_and_a_replicate_without_one_has_failed():
    limit = [0.1 + 0.2, 0.3, 0.4, 0.3]
    table = {"estimate": limit, "lower": limit, "upper": limit, "truth": [0.3, 0.1 + 0.2, 0.3, np.nan]}
    results = coverlab.from_records(table, lower="lower", upper="upper", truth="sample(truth)")
    found = [value(results, name) for name in ("coverage", "coverage_all", "rejection", "failed_not_estimable")]
    assert found == [2 / 3, 1 / 2, 1, 1 / 4]


@pytest.mark.parametrize("scenarios", [1, 40])
def test_point_estimators_are_shown_by_bias_and_precision(scenarios):
    n, method, replicate = np.indices((scenarios, 2, 30)).reshape(3, -1)
    estimate = np.random.default_rng(0).normal(method, 1 + method)
    table = {"n": n, "method": np.array(["a", "b"])[method], "estimate": estimate, "replicate": replicate}
    results = coverlab.from_records(table, truth=0, by="n", compare_to="a")
    header = results.table(format="csv").splitlines()[0]
    assert all(name in header for name in ("bias", "empirical_se", "rmse", "relative_precision"))
    assert "bias" in repr(results) and "empirical" in repr(results) and "coverage" not in header + repr(results)
    figure = results.plot()
    assert {"bias", "empirical SE"} <= {name for axes in figure.axes for name in (axes.get_xlabel(), axes.get_ylabel())}
