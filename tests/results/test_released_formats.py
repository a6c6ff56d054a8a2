"""Result folders written by released versions must open whole. The fixtures are never made again."""

import shutil

import pandas as pd
import pytest

import coverlab
from helpers import ROOT, value

FORMAT_1 = ROOT / "tests/results/format-1"
RECORDS = {
    "another-program": 40,
    "coverage": 1056,
    "divergence": 72,
    "failures": 80,
    "prediction": 96,
    "selection": 48,
    "unfinished": 16,
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", RECORDS)
def test_a_folder_of_format_1_opens_whole(name, tmp_path):
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    before = contents(folder)
    results = coverlab.load(folder)
    pd.testing.assert_frame_equal(results.summary, pd.read_parquet(folder / "summary.parquet"))
    pd.testing.assert_frame_equal(results.replicates(), pd.read_parquet(folder / "replicates"))
    assert len(results.replicates()) == RECORDS[name]
    assert results.finished == (name != "unfinished")
    for kind in ("text", "markdown", "latex", "csv", "html"):
        assert results.summary["method"].iloc[0][:3] in results.table("all", format=kind)
    assert results.plot().axes
    assert contents(folder) == before


def test_its_numbers_are_those_of_its_records(tmp_path):
    results = coverlab.load(shutil.copytree(FORMAT_1 / "coverage", tmp_path / "coverage"))
    own = results.replicates().query("scenario == 1 and method == 'hc3' and target == 'x' and level == 0.9")
    covered = ((own["lower"] <= 0.5) & (own["upper"] >= 0.5)).mean()
    assert value(results, "coverage", scenario=1, method="hc3", target="x", level=0.9) == covered
    assert "hc3" in results.report().read_text()
