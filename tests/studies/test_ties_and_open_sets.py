"""What counts as covering: limits that tie with a value, infinite limits, and two half-lines."""

import io

import numpy as np
import pandas as pd
import pytest

import coverlab
from coverlab.measures import in_groups
from coverlab.measures.definition import Group
from coverlab.reporting.figures.records import Subject, zip_plot
from coverlab.reporting.figures.style import Looks
from coverlab.reporting.labels import Labels
from coverlab.studies.plan import estimate_sums, mean_estimates
from coverlab.studies.running_sums import Standards, named_sums, running_sums
from helpers import value

INF, NAN = np.inf, np.nan
OF_CELLS = Group.ESTIMATES | Group.SPREAD | Group.ERRORS | Group.INTERVALS | Group.CONFIDENCE_SETS | Group.UNBOUNDED
OF_SETS = OF_CELLS | Group.PAIRED | Group.EXTRA | Group.BAND | Group.REGION


def scored(*cells, truth=0.0, error=0.0, extra=None):
    """The measures of cells given as lists of (estimate, lower, upper). The first is the others' reference."""
    estimate, lower, upper = np.array(cells, float).transpose(2, 0, 1)
    fields = [estimate, np.ones_like(estimate), lower, upper, np.zeros_like(estimate)]
    records = np.array(fields if extra is None else [*fields, np.broadcast_to(extra, estimate.shape)])
    truths, errors = np.full(len(cells), truth, float), np.full(len(cells), error)
    reference, band = np.zeros(len(cells), int), np.arange(len(cells))[None]
    centres = mean_estimates(estimate_sums(estimate))
    count, standards = estimate.shape[1], Standards(truths, errors, truths, np.zeros(len(cells)), reference, band)
    sums = running_sums(records, centres, count, standards)
    named = named_sums(sums.sum(0), centres, np.full(len(cells), count), standards)
    with np.errstate(all="ignore"):
        return {measure.name: measure.formula(named) for measure in in_groups(OF_SETS)}


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (0.1, 0), (1 / 3, 0), (1e-30, 0), (7e20, 0), (0.1, 1e9)])
def test_no_measure_depends_on_the_unit(unit, origin):
    rng = np.random.default_rng(0)
    estimate = rng.permuted(np.tile([1, 2, 3, 4, 5], (2, 60)), axis=1)
    quantiles = estimate[..., None] + rng.integers(0, 3, (2, 300, 2)) * [1, -1]
    extra = rng.integers(0, 2, 300)

    def basic(unit, origin):
        centre, ends = origin + unit * estimate[..., None], origin + unit * quantiles
        return scored(*np.concatenate([centre, 2 * centre - ends], axis=2), truth=origin + unit * 3, extra=extra)

    found, whole = basic(unit, origin), basic(1, 0)
    assert whole["coverage"][0][0] == np.mean(
        abs(estimate[0] - 3) <= np.where(estimate[0] > 3, *abs(quantiles[0].T - estimate[0]))
    )
    for name in (
        *("coverage", "miss_below", "miss_above", "rejection", "bias_eliminated_coverage", "coverage_difference"),
        *("simultaneous_coverage", "coverage_if_selected", "endpoint_distance", "overlap"),
    ):
        np.testing.assert_allclose(found[name][0], whole[name][0], atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("record", "truth"),
    [((1e9 + 1, 1e9 + 1e-4, 1e9 + 2), 1e9), ((1, 1e-10, 2), 0), ((1e3, 2, 1e20), 1.5), ((2e-20, 1e-20, 3e-20), 0)],
)
def test_a_near_miss_is_a_miss(record, truth):
    assert scored([record], truth=truth)["miss_above"][0] == 1


def test_a_proportions_basic_interval_covers_as_in_whole_numbers(run):
    methods = [{"bootstrap": "pairs", "interval": "basic", "resamples": 199}]
    results = run({"n": 20, "replicates": 1000, "data": {"y": "bernoulli(0.3)"}}, targets=["mean(y)"], methods=methods)
    lower, upper = (20 * results.replicates()[["lower", "upper"]]).round(6).to_numpy().T
    right = np.mean((lower <= 6) & (upper >= 6))
    assert value(results, "coverage") == right > 0.9
    assert f"{right:.1%} of" in results.plot("zip").axes[0].get_title()
    again = coverlab.summarize(results.replicates(), truth=0.3, lower="lower", upper="upper")
    assert again.set_index("measure")["value"]["coverage"] == right


@pytest.mark.parametrize(
    ("p", "q", "method"),
    [
        ("[0.5, 0.5]", "[0.9, 0.1]", "control_variate"),
        ("[0.3, 0.7]", "[0.31, 0.69]", "control_variate"),
        ("uniform(0, 1)", "uniform(-1, 2)", "monte_carlo"),
    ],
)
def test_an_exact_estimator_covers(run, p, q, method):
    assert value(run({"study": "divergence", "n": 200, "replicates": 200}, p=p, q=q, methods=[method]), "coverage") == 1


OPEN = [(1, -1, 3), (5, 4, -2), (-5, 4, -2), (5, 4, 1), (1, -INF, INF), (2, 1, INF), (-2, -INF, -1), (1, NAN, -1)]


def test_half_lines_and_infinite_limits_are_scored():
    found = {name: measure[0][-1] for name, measure in scored([(0, -2, 2)] * 8, OPEN).items()}
    assert [found[name] for name in ("coverage", "miss_below", "miss_above")] == [3 / 7, 2 / 7, 2 / 7]
    assert found["rejection"] == 4 / 7 and found["coverage_difference"] == -4 / 7
    assert found["width"] == found["width_ratio"] == found["endpoint_distance"] == INF
    assert found["unbounded"] == 6 / 7 and found["bounded_width"] == 4
    assert found["overlap"] == pytest.approx(3 / 5 / 7)
    assert scored(OPEN, OPEN)["overlap"][0].tolist() == [1, 1]


def test_limits_reversed_by_rounding_are_a_point():
    found = scored([(0.3, 0.1 + 0.2, 0.3)], truth=1)
    assert found["coverage"][0] == found["width"][0] == 0


def test_the_zip_figure_draws_both_half_lines():
    records = pd.DataFrame(OPEN, columns=["estimate", "lower", "upper"]).assign(method="m", target="t", level=0.95)
    figure = zip_plot(records, 0.0, Subject("t"), Looks(["m"], Labels()))
    figure.savefig(io.BytesIO())
    assert "42.9% of 7 cover" in figure.axes[0].get_title()
    assert len(figure.axes[0].collections[0].get_segments()) == 7 + 3


def test_the_truths_error_is_in_every_coverages_error():
    estimates = np.random.default_rng(0).normal(size=4000)
    cells = [np.column_stack([estimates, estimates - half, estimates + half]) for half in (2, 1)]
    exact, rough = (scored(*cells, truth=1.0, error=error, extra=1) for error in (0.0, 0.3))
    for name in ("coverage", "miss_below", "coverage_difference", "simultaneous_coverage", "coverage_if_selected"):
        k = int(name == "coverage_difference")
        moved = [scored(*cells, truth=truth, extra=1)[name][0][k] - exact[name][0][k] for truth in (0.7, 1.3)]
        assert rough[name][0][k] == exact[name][0][k]
        assert rough[name][1][k] == pytest.approx(np.sqrt(exact[name][1][k] ** 2 + np.mean(np.square(moved))))
        assert rough[name][1][k] > 2 * exact[name][1][k]


def test_another_programs_half_lines_are_scored():
    records = pd.DataFrame(OPEN, columns=["estimate", "lower", "upper"])
    found = coverlab.summarize(records, truth=0, lower="lower", upper="upper").set_index("measure")["value"]
    assert found[["coverage", "unbounded", "bounded_width"]].tolist() == [3 / 7, 6 / 7, 4]
    with pytest.raises(coverlab.InputError, match="reversed"):
        coverlab.summarize(records[:1], truth=0, lower="upper", upper="lower")
