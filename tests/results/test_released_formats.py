"""Result folders written by released versions must open whole. The fixtures are never made again."""

import shutil

import pandas as pd
import pytest

import coverlab
from coverlab.expressions import program
from folders import assert_same, contents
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


@pytest.mark.parametrize("name", ["coverage", "divergence", "failures", "prediction", "selection"])
def test_running_its_own_experiment_leaves_it_untouched(name, tmp_path):
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    assert coverlab.run(folder / "experiment.yaml", folder).manifest["format_version"] == 1
    assert contents(folder) == contents(FORMAT_1 / name)


@pytest.mark.parametrize(
    ("name", "replicates", "lost"),
    [
        ("coverage", 30, None),
        ("selection", 30, None),
        ("unfinished", None, None),
        ("prediction", None, "summary.parquet"),
        ("prediction", None, "replicates/s000000-r0000000000000-m49002b9e.parquet"),
    ],
)
def test_carrying_it_on_computes_it_afresh_and_keeps_the_old_results(name, replicates, lost, tmp_path):
    folder, source = shutil.copytree(FORMAT_1 / name, tmp_path / name), FORMAT_1 / name / "experiment.yaml"
    if lost:
        (folder / lost).unlink()
    before = contents(folder)
    found = coverlab.run(source, folder, replicates=replicates)
    assert_same(found, coverlab.run(source, tmp_path / "fresh", replicates=replicates))
    assert contents(folder / "superseded") == before


def test_another_experiment_is_refused_there(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "failures", tmp_path / "failures")
    (tmp_path / "s.yaml").write_text((folder / "experiment.yaml").read_text().replace("3 * x", "2 * x"))
    with pytest.raises(coverlab.InputError, match="'data' has changed"):
        coverlab.run(tmp_path / "s.yaml", folder)
    assert contents(folder) == contents(FORMAT_1 / "failures")


@pytest.mark.parametrize("name", ["coverage", "divergence", "failures", "prediction", "selection", "unfinished"])
def test_a_replicate_is_made_again_as_it_was(name, tmp_path):
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    stored = coverlab.load(folder).replicates(0).query("replicate == 7")
    again = coverlab.replay(folder, 0, 7).fits.merge(stored[["method", "target", "level"]])
    assert again["estimate"].tolist() == pytest.approx(list(stored["estimate"]), nan_ok=True)


def test_it_is_not_replayed_from_other_draws(tmp_path, monkeypatch):
    monkeypatch.setitem(program._SAMPLERS, "normal", program._SAMPLERS["uniform"])
    with pytest.raises(coverlab.InputError, match="Replay them with that release"):
        coverlab.replay(shutil.copytree(FORMAT_1 / "coverage", tmp_path / "coverage"), 0, 7)
