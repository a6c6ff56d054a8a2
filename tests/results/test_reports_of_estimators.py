"""Tables, figures and reports where methods differ in their estimates, their targets and their kinds of truth."""

import numpy as np
import pandas as pd
import pytest

import coverlab
from coverlab.reporting.design import design_of
from coverlab.reporting.figures.choice import pictures
from coverlab.reporting.figures.view import View
from coverlab.reporting.labels import Labels
from coverlab.reporting.narrowing import Narrowed
from helpers import records

STUDY = {
    "replicates": 200,
    "n": 30,
    "data": {"x": "normal(0, 1)", "y": "1 + x + normal(0, 1)"},
    "subset": "x < 1 and x > -3",
    "steps": {"line": {"model": "y ~ x"}},
    "targets": ["shared", "limit", "drawn", "loss"],
    "truth": {"shared": "mean(y)", "limit": "own", "drawn": "sample(mean(y))", "loss": "none"},
    "methods": [
        {"name": "mean", "estimate": dict.fromkeys(["shared", "limit", "drawn"], "mean(y)"), "se": ["hc0", "hc1"]},
        {"name": "line", "estimate": {"shared": "coef(line, Intercept)", "loss": "coef(line, Intercept)"}},
    ],
}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return coverlab.run(STUDY, tmp_path_factory.mktemp("mixed") / "run")


def test_the_table_says_which_truth_each_target_has(mixed):
    table = mixed.table()
    for words in ("shared, the population", "limit, each method's own large", "drawn, each replicate's", "loss, none"):
        assert f"for {words}" in table
    loss = mixed.summary.query("target == 'loss' and measure == 'mean'")["value"].item()
    assert f"{loss:.3f}" in next(line for line in table.splitlines() if line.startswith("loss"))


def test_the_design_is_given_as_it_was_written(mixed):
    design = design_of(mixed, Labels())
    assert dict(design.data)["subset"] == "x < 1 and x > -3"
    assert design.steps == [("line", "Linear regression, y ~ x, by least squares.")]
    assert dict(design.methods)["line"] == (
        "The estimate is coef(line, Intercept) for shared and coef(line, Intercept) for loss. It has no interval."
    )


def test_each_estimator_has_its_own_histogram(mixed):
    panels = mixed.plot("distribution", target="shared").axes
    assert [axes.get_title() for axes in panels] == ["mean hc0, mean hc1", "line"]
    means = records(mixed).query("target == 'shared'").groupby("method").estimate.mean()
    for axes, method in zip(panels, ["mean hc0", "line"], strict=True):
        density, edges, _ = axes.patches[0].get_data()
        assert np.average((edges[1:] + edges[:-1]) / 2, weights=density) == pytest.approx(means[method], abs=0.01)
    assert [len(axes.lines) for axes in panels] == [3, 1]  # the normals, and the truth
    assert not mixed.plot("distribution", target="loss").axes[0].lines


def test_captions_give_the_level_where_it_matters(mixed):
    captions = {picture.name: picture.caption for picture in pictures(View(Narrowed(mixed)))}
    assert "level" not in captions["bias"] and "level 0.95" in captions["coverage"] and "mean" in captions


@pytest.mark.parametrize(("df", "is_heavy"), [(1, True), (30, False)])
def test_medians_come_with_heavy_tails(df, is_heavy):
    estimates = pd.DataFrame({"estimate": np.random.default_rng(1).standard_t(df, 2000)})
    results = coverlab.from_records(estimates, truth=0)
    assert ("median_bias" in results.table()) == is_heavy and "level" not in results.table()
    assert ("median_absolute_error" in [picture.name for picture in pictures(View(Narrowed(results)))]) == is_heavy
    assert np.ptp(results.plot("distribution").axes[0].get_xlim()) < 30
