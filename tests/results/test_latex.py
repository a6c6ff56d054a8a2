"""Tables fit an article's page, as pdfLaTeX itself judges it."""

import re

import numpy as np
import pytest

import coverlab
from coverlab.api.templates import templates
from coverlab.reporting import tex
from coverlab.reporting.latex import TOO_LONG
from coverlab.studies import read
from helpers import cli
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


@pytest.fixture(scope="module")
def four_methods(tmp_path_factory):
    grid, folder = {"n": [50, 200, 800, 3200], "reliability": [0.5, 0.7, 0.9]}, tmp_path_factory.mktemp("four")
    return made(grid, {"a": 0.6, "b": 0.8, "c": 1, "d": 1.5}, 4000, out=folder / "results")


@pytest.mark.parametrize("points", [10, 11, 12])
def test_a_table_fits_a_float_or_says_that_it_does_not(four_methods, tmp_path, points):
    options = {"columns": "method", "format": "latex", "labels": {"d": "IV (Durbin & Wald)", "n": "Sample size"}}
    tables = {
        (measures, count): four_methods.table(measures, where={"scenario": range(count)}, **options)
        for measures in ("bias,rmse,coverage", "coverage,width")
        for count in range(4, 13)
    }
    assert TOO_LONG not in tables["bias,rmse,coverage", 6] and TOO_LONG in tables["bias,rmse,coverage", 12]
    assert r"IV (Durbin \\" in tables["bias,rmse,coverage", 6] and r"\& Wald) \\" in tables["bias,rmse,coverage", 6]
    in_a_float = r"\begin{table}\caption{" + "A caption. " * 9 + r"}%s\end{table}\clearpage "
    body = "".join(table if TOO_LONG in table else in_a_float % table for table in tables.values())
    assert not overfull_boxes(body, tmp_path, points)


def test_the_command_says_when_a_table_is_too_long_for_a_float(four_methods):
    done = cli("show", four_methods.path, "--measures", "all", "--columns", "method", "--format", "latex")
    assert done.stderr == f"{TOO_LONG}\n" and done.stdout.startswith(f"% {TOO_LONG}\n")


def test_a_shared_heading_does_not_widen_each_of_its_columns(four_methods, tmp_path):
    options = {"columns": "measure,method", "format": "latex", "digits": 3, "errors": False}
    one, two = (four_methods.table(names, **options) for names in ("bias,coverage", "bias,coverage,width"))
    assert one.count(r"\begin{tabular") == 1 and not overfull_boxes(one + two, tmp_path)
    widths = re.findall(r"\\begin\{tabular\*\}\{(.*?)\}", two)
    assert len(widths) == 2 and widths[0] == widths[1]


@pytest.mark.parametrize(
    ("text", "typeset"),
    [
        ("β₁₂", r"$\beta$\textsubscript{12}"),
        ("10⁻³", r"10\textsuperscript{$-$3}"),
        ("Xᵢᵀ", r"X\textsubscript{i}\textsuperscript{T}"),
        ("β\u0302 x\u0304 ȳ", r"$\hat{\beta}$ $\bar{x}$ $\bar{y}$"),
        ("n→∞", r"n$\to$$\infty$"),
        ("$x_1$ 最", r"\$x\_1\$ U+6700"),
    ],
)
def test_signs_are_typeset_and_text_stays_text(text, typeset):
    assert tex.escaped(text) == typeset


def test_every_character_compiles_and_is_no_wider_than_is_thought(tmp_path):
    codes = [*range(0x370, 0x400), *range(0x1D2C, 0x1D6B), *range(0x1E00, 0x1E20), *range(0x2010, 0x2330), 0x27E8]
    texts = [c for c in map(chr, codes) if c.isprintable()] + [f"{c}\u0302" for c in "%\\ é₁β"]
    boxes = (rf"\hbox to {tex.width(text) + 0.1}em{{{tex.escaped(text)}\hfil}}" for text in texts)
    assert not overfull_boxes("\n".join(boxes), tmp_path)


def test_a_table_in_parts_has_every_number_and_its_headings(wide):
    table = wide.table("coverage,bias,width,rmse,model_se,se_ratio", format="latex", digits=7, errors=False)
    wanted = wide.summary.query("measure in ['coverage', 'bias', 'width', 'rmse', 'model_se', 'se_ratio']")["value"]
    assert sorted(re.findall(r"\d\.\d{7}", table)) == sorted(f"{abs(number):.7f}" for number in wanted)
    parts = table.split(r"\begin{tabular")[1:]
    assert len(parts) > 3 and all("clusters & size" in part and re.search(r"midrule\n\d+ & \d", part) for part in parts)


@pytest.mark.long
@pytest.mark.parametrize("name", templates())
def test_a_shipped_experiments_table_fits(name, tmp_path):
    """Also with the errors of its full size, which call for more digits."""
    results = coverlab.run(templates()[name], tmp_path / "results", replicates=100)
    finer = results.summary["mcse"] * np.sqrt(100 / read(templates()[name]).replicates.most)
    at_full_size = coverlab.Results(results.summary.assign(mcse=finer), results.scenarios, results.manifest)
    assert not overfull_boxes(results.table(format="latex") + at_full_size.table(format="latex"), tmp_path)
