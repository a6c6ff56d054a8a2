"""Studies and calls near the limits of docs/experiments.md. Times are processor times."""

import itertools
import os
import resource
import time
from functools import partial

import numpy as np
import pandas as pd
import pytest

import coverlab
import large_studies
from coverlab.experiment import document
from helpers import command, measured

LARGE = {
    large_studies.omitted_variables: 300,
    large_studies.terms_of_an_expression: 300,
    large_studies.mixture_components: 100,
    large_studies.function_targets: 100,
    large_studies.covariates: 499,
    large_studies.cluster_dummies: 499,
    large_studies.levels_of_a_factor: 300,
}
USUAL = {
    large_studies.covariates: 30,
    large_studies.cluster_dummies: 30,
    large_studies.levels_of_a_factor: 30,
    large_studies.omitted_variables: 90,
    large_studies.correlated_variables: 90,
    large_studies.terms_of_an_expression: 200,
    large_studies.mixture_components: 100,
    large_studies.function_targets: 100,
    large_studies.statistics: 100,
    large_studies.curve_points: 500,
    large_studies.scenarios: 100,
}


def name_of(study):
    return study.__name__.replace("_", " ")


def warm_seconds(function):
    function()
    started = time.process_time()
    function()
    return time.process_time() - started


def seconds_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@pytest.mark.parametrize("study", LARGE, ids=name_of)
def test_a_first_run(study, table, tmp_path):
    path = tmp_path / "study.yaml"
    path.write_bytes(document.to_yaml(document.from_python(study(LARGE[study]))))
    before = seconds_of_children()
    _, megabytes = measured(
        command("run", path, "--out", tmp_path / "out"), COVERLAB_CACHE=os.fspath(tmp_path / "cache")
    )
    seconds = seconds_of_children() - before
    table("first runs", study=f"{LARGE[study]} {name_of(study)}", seconds=seconds, peak_MB=megabytes)


@pytest.mark.parametrize("study", USUAL, ids=name_of)
def test_ten_times_the_size(study, table, tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())
    size = USUAL[study]
    usual, large = (warm_seconds(lambda n=n: coverlab.run(study(n), next(folders))) for n in (size, 10 * size))
    table("growth", study=f"{size} {name_of(study)}", seconds=usual, at_ten_times=large, ratio=large / usual)


@pytest.mark.parametrize("family", ["gaussian", "logistic", "probit", "poisson", "gamma", "negative_binomial"])
def test_a_band_of_10000_points(family, table):
    generator = np.random.default_rng(1)
    x = generator.normal(size=200)
    counts = generator.negative_binomial(2, 2 / (2 + np.exp(x / 2)))
    y = {"logistic": counts > 0, "probit": counts > 0, "gamma": counts + 0.5}.get(family, counts)
    band = partial(coverlab.fit("y ~ x", {"x": x, "y": 1.0 * y}, family=family).band, {"x": np.linspace(-2, 2, 10_000)})
    table("large calls", call=f"a band of 10,000 points, {family}", seconds=warm_seconds(band))
    if family == "poisson":
        seconds = warm_seconds(partial(band, "likelihood_ratio"))
        table("large calls", call=f"a band of 10,000 points, {family}, likelihood_ratio", seconds=seconds)


@pytest.mark.parametrize("method", ["fisher", "hc3", "cr1", "cr2"])
def test_the_covariance_of_200_coefficients(method, table):
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(1000, 200))).add_prefix("x")
    formula, clustered = "x0 ~ " + " + ".join(frame.columns[1:]), frame.assign(g=np.arange(1000) // 20)
    fits = [coverlab.fit(formula, clustered, cluster="g") for _ in range(2)]  # a fit keeps the work that it has done
    seconds = warm_seconds(lambda: fits.pop().cov(method))
    table("large calls", call=f"cov of 200 coefficients, 1,000 rows in 50 clusters, {method}", seconds=seconds)


@pytest.mark.parametrize("case", ["200,001 values", "999 covariates and no truth"])
def test_a_refusal(case, table, tmp_path):
    path = tmp_path / "study.yaml"
    if case == "200,001 values":
        path.write_text(f"grid: {{a: [{'1,' * 200_000}1]}}")
    else:
        path.write_bytes(document.to_yaml(document.from_python(large_studies.covariates(999))))
    refuse = partial(pytest.raises, coverlab.InputError, coverlab.run, path, tmp_path / "out")
    table("large calls", call=f"refusing {case}", seconds=warm_seconds(refuse))
