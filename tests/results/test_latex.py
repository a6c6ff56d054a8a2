"""Tables fit an article's page, as pdfLaTeX itself judges it."""

import re

import numpy as np
import pytest

import coverlab
from coverlab.api.templates import templates
from coverlab.studies import read
from papers import DESIGN, made, needs_tex, overfull_boxes

pytestmark = needs_tex
LONG = "Weighted least squares with a Huber-White sandwich and Bell-McCaffrey degrees of freedom"


@pytest.fixture(scope="module")
def wide():
    return made(DESIGN, replicates=50)


@pytest.mark.parametrize("points", [10, 12])
def test_any_layout_fits(wide, tmp_path, points):
    few = {"clusters": 8, "size": 10}
    layouts = [
        {},
        {"columns": "measure"},
        {"measures": "all", "where": few},
        {"measures": "coverage,width", "columns": "measure,method"},
        {"measures": "coverage", "rows": "method"},
        {"measures": "bias,coverage,width", "rows": "measure,method", "where": few, "digits": 9},
        {
            "where": few,
            "labels": {"narrow": LONG, "icc": LONG, "wide": "W" * 90, "bias": LONG, "right": "最大似然估计量"},
        },
        {"columns": "method", "measures": "coverage", "labels": {"narrow": LONG, "wide": "W" * 90}},
    ]
    assert not overfull_boxes("".join(wide.table(format="latex", **one) for one in layouts), tmp_path, points)


def test_many_factors_fit(tmp_path):
    grid = {f"factor_number_{k}": [1, 2] for k in range(7)}
    assert not overfull_boxes(made(grid, {"only": 1}, replicates=5).table(format="latex"), tmp_path)


def test_a_short_table_goes_in_a_float(wide, tmp_path):
    table = wide.table(format="latex", where={"size": 10})
    assert table.count(r"\begin{tabular}") == 1
    assert not overfull_boxes(rf"\begin{{table}}\caption{{Coverage}}{table}\end{{table}}", tmp_path)


def test_a_table_in_parts_has_every_number_and_its_headings(wide):
    table = wide.table("coverage,bias,width,rmse,model_se,se_ratio", format="latex", digits=7, errors=False)
    wanted = wide.summary.query("measure in ['coverage', 'bias', 'width', 'rmse', 'model_se', 'se_ratio']")["value"]
    assert sorted(re.findall(r"\d\.\d{7}", table)) == sorted(f"{abs(number):.7f}" for number in wanted)
    parts = table.split(r"\begin{tabular}")[1:]
    assert len(parts) > 3 and all("clusters & size" in part and re.search(r"midrule\n\d+ & \d", part) for part in parts)


@pytest.mark.long
@pytest.mark.parametrize("name", templates())
def test_a_shipped_experiments_table_fits(name, tmp_path):
    """Also with the errors of its full size, which call for more digits."""
    results = coverlab.run(templates()[name], tmp_path / "results", replicates=100)
    finer = results.summary["mcse"] * np.sqrt(100 / read(templates()[name]).replicates.most)
    at_full_size = coverlab.Results(results.summary.assign(mcse=finer), results.scenarios, results.manifest)
    assert not overfull_boxes(results.table(format="latex") + at_full_size.table(format="latex"), tmp_path)
