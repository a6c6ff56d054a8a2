"""What holds for every entry of the tables, with no oracle of its own."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from coverlab.data.distributions import DISTRIBUTIONS
from coverlab.data.summaries import SUMMARIES
from coverlab.estimators.criteria import CRITERIA
from coverlab.estimators.families.regression import REGRESSIONS
from coverlab.inference.draws import INTERVALS
from coverlab.inference.schemes import SCHEMES
from coverlab.inference.standard_errors import STANDARD_ERRORS

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("table", "page"),
    [
        (REGRESSIONS, "experiments.md"),
        (SUMMARIES, "experiments.md"),
        (DISTRIBUTIONS, "experiments.md"),
        (STANDARD_ERRORS, "methods.md"),
        (SCHEMES, "methods.md"),
        (INTERVALS, "methods.md"),
        (CRITERIA, "selection.md"),
    ],
)
def test_the_manual_names_it(table, page):
    code = " ".join(re.findall(r"`([^`\n]+)`", (DOCS / page).read_text()))
    assert not table.keys() - set(re.findall(r"\w+", code))


def test_its_large_sample_theory_is_what_it_does_in_a_large_sample(run):
    """The data's model-based, robust and cluster-robust errors are far apart."""
    data = {"x": "per_cluster(uniform(-1, 1))", "y": "x^2 * (per_cluster(normal(0, 1)) + normal(0, 1))"}
    methods = [{"name": name, "se": name} for name in STANDARD_ERRORS]
    methods += [{"name": name, "bootstrap": name} for name in SCHEMES]
    methods += [{"name": name, "bootstrap": "wild", "interval": name} for name in INTERVALS if name != "calibrated"]
    study = {"n": 1600, "cluster_size": 4, "replicates": 16, "data": data, "model": "y ~ x", "targets": ["x"]}
    results = run(study, methods=methods)
    measures = results.summary.pivot(index="method", columns="measure", values="value")
    known = measures.dropna(subset="asymptotic_coverage")
    assert {"fisher", "hc3", "cr1", "pairs", "wild_cluster", "bca"} <= set(known.index)
    width = 2 * stats.norm.ppf(0.5 + known["asymptotic_coverage"] / 2) * known["asymptotic_se"]
    # Each is a mean of 16 that vary by about 7%.
    for simulated, theory in (known["model_se"], known["asymptotic_model_se"]), (known["width"], width):
        assert np.allclose(simulated, theory, rtol=0.07), simulated / theory
