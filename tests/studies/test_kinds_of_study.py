"""What the kinds of study share, and what they keep to themselves."""

import subprocess
import sys

import pytest

from helpers import ROOT, records


def modules_after(code):
    script = f"import sys, coverlab; {code}; print(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


@pytest.mark.long
def test_a_coverage_study_imports_no_other_kind():
    loaded = modules_after(f"from coverlab import studies; studies.read(r'{ROOT}/experiments/sandwich.yaml')")
    assert "coverlab.studies.coverage" in loaded
    assert loaded.isdisjoint({"coverlab.information", "mpmath", "coverlab.studies.selection"})


def test_showing_stored_results_does_not_load_the_kernels():
    loaded = modules_after(f"coverlab.load(r'{ROOT}/tests/results/format-1/coverage').table()")
    assert "coverlab.measures" in loaded and loaded.isdisjoint({"numba", "scipy"})


def akaike(loglik, k):
    return -2 * loglik + 2 * k


def test_your_criterion_fails_as_a_built_in_one_does(run):
    study = {"study": "selection", "n": 6, "replicates": 61, "data": {"x": "bernoulli(0.2)", "y": "normal(x, 1)"}}
    table = records(run(study, 1, candidates=["y ~ x", "y ~ 0 + x"], criteria=["aic", akaike]))
    built_in, yours = (table[table["method"] == name][["target", "status"]] for name in ("aic", "akaike"))
    assert built_in.to_numpy().tolist() == yours.to_numpy().tolist()
    assert set(yours["status"]) == {"ok", "rank_deficient"}
