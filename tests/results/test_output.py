import csv
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

import coverlab
from coverlab import InputError
from coverlab.reporting.entry import Entry
from helpers import LINE, ROOT, cli, rows, value
from papers import needs_tex, overfull_boxes

NASTY = ["<b>a_b & 5%$</b>", "=1+1", r"$x^2$ \input{f} | γ ~ #", "[1]*"]  # noqa: RUF001


@pytest.fixture(scope="module")
def nasty(tmp_path_factory):
    methods = [{"name": name, "se": kind} for name, kind in zip(NASTY, ["fisher", "hc0", "hc1", "hc3"], strict=True)]
    study = LINE | {
        "name": NASTY[0],
        "description": "<script>alert(1)</script>",
        "methods": methods,
        "replicates": 2000,
    }
    return coverlab.run(study | {"grid": {"a": [1, 2], "b": ["=2+2", "$a$_"]}}, tmp_path_factory.mktemp("nasty"))


@pytest.mark.parametrize(
    ("entry", "text"),
    [
        (Entry(0.94812, 0.00071), "0.9481 (0.0007)"),
        (Entry(0.85101, 0.00018, True), "0.85101 (0.00018)*"),
        (Entry(12345.6, 72), "12350 (70)"),
        (Entry(-0.00001, 0.004), "0.000 (0.004)"),
        (Entry(0.5, 0), "0.5"),
        (Entry(3.21e-12, 4e-14), "3.21e-12 (4.0e-14)"),
        (Entry(np.nan, np.nan), "n/a"),
    ],
)
def test_digits_follow_the_error(entry, text):
    assert str(entry) == text


def test_rows_columns_and_marks(nasty):
    found = pd.read_csv(io.StringIO(nasty.table("coverage", ["a", "b"], "method", "csv")))
    assert found.shape == (4, 11) and found[NASTY[0]].tolist() == pytest.approx(
        rows(nasty, "coverage", method=NASTY[0])["value"].tolist()
    )
    lines = nasty.table(["coverage", "width"]).splitlines()
    assert all(")*" in line for line in lines if "<b>a_b" in line and "replicates" not in line)
    with pytest.raises(InputError, match="Did you mean 'coverage'"):
        nasty.table("coverge")


def test_labels_stay_text(nasty):
    cells = [cell for row in csv.reader(io.StringIO(nasty.table(format="csv"))) for cell in row]
    assert "'=1+1" in cells and not any(cell.startswith("=") for cell in cells)
    page = nasty.report().read_text()
    for text in (page, nasty._repr_html_(), nasty.table(format="markdown")):
        assert "<b>" not in text and "<script" not in text and "&lt;b&gt;a_b &amp; 5%" in text
    assert r"\textless{}b\textgreater{}a\_b \& 5\%\$" in nasty.table(format="latex")
    assert "http" not in page.replace("base64", " ").split("base64")[0][:2000] and "No failures" in page
    assert [page.index(f"<h3>{name}") for name in ("Aims", "Data", "Estimands", "Methods", "Performance")] == sorted(
        page.index(f"<h3>{name}") for name in ("Aims", "Data", "Estimands", "Methods", "Performance")
    )
    assert {"coverage.pdf", "coverage.png", "zip.pdf"} <= {
        path.name for path in (nasty.path / "report/figures").iterdir()
    }


@needs_tex
def test_the_latex_compiles(nasty, tmp_path):
    assert not overfull_boxes(nasty.table(format="latex") + nasty.table("coverage", "method", format="latex"), tmp_path)


def test_figures_show_the_summarys_numbers(nasty):
    line = nasty.plot("measure", measure="width", x="a", b="=2+2").axes[0].lines[0]
    assert list(line.get_ydata()) == rows(nasty, "width", method=NASTY[0], b="=2+2")["value"].tolist()
    for kind in ("lollipop", "nested_loop", "zip", "distribution"):
        figure = nasty.plot(kind)
        figure.savefig(io.BytesIO())
        assert figure.axes[0].has_data()
    with pytest.raises(InputError, match="needs a 'curve'"):
        nasty.plot("curve")


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "figure"), [("seven-splines", "curve"), ("nested-linear", "selection"), ("poisson-asymmetry", "densities")]
)
def test_the_report_picks_its_figures(tmp_path, name, figure):
    page = coverlab.run(ROOT / f"experiments/{name}.yaml", tmp_path, replicates=50).report()
    assert (page.parent / f"figures/{figure}.pdf").exists() and f"figures/{figure}.pdf" in page.read_text()


@pytest.mark.long
def test_summarizing_failed_replicates(tmp_path):
    frame = pd.DataFrame(
        {"b": [0.9, 1.1, 1.3, 0.7, 1.5, None, 1.1, None], "se": [0.1, 0.1, 0.1, 0.2, None, None, 0.1, None]}
    )
    found = coverlab.summarize(frame, estimate="b", se="se", truth=1).set_index("measure")[["value", "mcse", "used"]]
    np.testing.assert_allclose(found.loc[["bias", "coverage"]], [[0.1, 0.1154700538, 6], [0.8, 0.1788854382, 5]])
    results = coverlab.from_records(frame, estimate="b", truth=1, out=tmp_path / "a")
    assert results.replicates()["status"].value_counts()[["ok", "missing", "not_estimable"]].tolist() == [5, 2, 1]
    assert value(results, "failed") == 3 / 8 and "not_estimable" in results.report().read_text()


def test_summarizing_a_studys_records_gives_its_summary(run):
    results = run(LINE, grid={"a": [1, 2]}, compare_to="fisher")
    frame = results.replicates().merge(results.scenarios).sample(frac=1, random_state=1)
    found = coverlab.summarize(
        frame, truth=0.5, df=28, by="a", target="target", replicate="replicate", compare_to="fisher"
    )
    both = found.merge(results.summary, on=["a", "method", "measure"])
    assert len(both) == len(found) == 94
    np.testing.assert_allclose(both[["value_x", "mcse_x"]], both[["value_y", "mcse_y"]], rtol=1e-8)


def test_a_later_format_is_refused(run):
    path = run(LINE).path / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="upgrade"):
        coverlab.load(path.parent)


@pytest.mark.long
def test_the_command_line(tmp_path):
    (tmp_path / "study.yaml").write_text(cli("new").stdout)
    assert "20 scenarios" in cli("check", "study.yaml", cwd=tmp_path).stdout
    done = cli("run", "study.yaml", "--replicates", "100", cwd=tmp_path)
    assert "hc2-bm" in done.stdout and "100%" in done.stderr
    assert cli("show", "results/sandwich-vs-fisher", cwd=tmp_path).stdout == done.stdout
    (tmp_path / "data.csv").write_text(
        cli("replay", "results/sandwich-vs-fisher", "--scenario", "3", "--replicate", "5", cwd=tmp_path).stdout
    )
    kept = (
        coverlab.load(tmp_path / "results/sandwich-vs-fisher").replicates(3).query("replicate == 5 and method == 'hc3'")
    )
    assert f"{kept['se'].item():.6g}" in cli("fit", "data.csv", "y ~ x", cwd=tmp_path).stdout
    assert "0.55412811883" in cli("kl", "poisson(3)", "poisson(5)").stdout
    for args in (
        ["run", "none.yaml"],
        ["show", "."],
        ["fit", "data.csv", "y ~ z"],
        ["kl", "nromal(0, 1)", "[1]"],
        ["new", "x"],
    ):
        failed = cli(*args, cwd=tmp_path)
        assert failed.returncode == 2 and failed.stderr.startswith("error: ") and not failed.stdout


def test_a_wheel_carries_the_templates_and_the_report(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {
            "coverlab/experiments/sandwich.yaml",
            "coverlab/reporting/report.html",
            "coverlab_kernels/runtime/tape.py",
        } <= set(wheel.namelist())


def test_records_of_several_levels_are_not_pooled():
    records = pd.DataFrame({"estimate": [1, 2, 1, 2], "se": 1, "level": [0.95, 0.95, 0.8, 0.8]})
    with pytest.raises(InputError, match="one level at a time"):
        coverlab.summarize(records, truth=1)
