"""Where results may go, and whose files may be touched."""

import os
import sys

import pandas as pd
import pytest

import coverlab
from coverlab import InputError
from folders import MEANS, assert_same, contents, write

RECORDS = pd.DataFrame({"g": [1, 2, 1, 2, 3, 3], "estimate": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6], "se": 1.0})


def test_the_users_files_outlast_every_kind_of_run(tmp_path):
    out = coverlab.run(MEANS, tmp_path / "out").report().parent.parent
    names = ["notes.txt", "replicates/mine.parquet", "replicates/sub/a", "state/a", "inputs/a", "report/figures/a.pdf"]
    mine = dict.fromkeys([*names, "report/tables/summary.tex"], b"mine")
    for name, content in mine.items():
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_bytes(content)
    for orders in ({}, {"replicates": 99}, {"redo": "fisher"}, {"overwrite": True}):
        results = coverlab.run(MEANS, out, **orders)
        assert mine.items() <= contents(out).items()
    assert len(results.replicates()) == 3 * 64


@pytest.mark.long
def test_a_report_in_the_folder_of_a_paper(run, tmp_path):
    results, paper = run(MEANS), tmp_path / "paper"
    (paper / "figures").mkdir(parents=True)
    (paper / "figures/mine.pdf").write_text("mine")
    results.report(paper)
    (paper / "tables/summary.tex").write_text("edited")
    before = contents(paper)
    with pytest.raises(InputError, match=r"summary\.tex.*would replace"):
        results.report(paper)
    assert contents(paper) == before and before["figures/mine.pdf"] == b"mine"


@pytest.mark.parametrize("manifest", ['{"name": "app"}', '{"format_version": 1}', "[]", ""])
@pytest.mark.parametrize("overwrite", [False, True])
def test_another_programs_folder_is_left_alone(tmp_path, manifest, overwrite):
    (tmp_path / "report").mkdir()
    (tmp_path / "report/index.html").write_text("theirs")
    (tmp_path / "manifest.json").write_text(manifest)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="other files"):
        coverlab.run(MEANS, tmp_path, overwrite=overwrite)
    with pytest.raises(InputError, match="not coverlab's"):
        coverlab.load(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.skipif(sys.platform == "win32", reason="makes a link")
def test_the_records_may_be_on_another_disk(run, tmp_path):
    for name in ("out", "scratch"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/replicates").symlink_to(tmp_path / "scratch")
    coverlab.run(MEANS, tmp_path / "out")
    assert_same(coverlab.run(MEANS | {"seed": 8}, tmp_path / "out", overwrite=True), run(MEANS, seed=8))
    assert (tmp_path / "out/replicates").is_symlink() and len(contents(tmp_path / "scratch")) == 3


@pytest.mark.skipif(sys.platform == "win32", reason="has a colon in a name")
@pytest.mark.parametrize(("out", "place"), [("~/res", "home/res"), ("run-15:08", "run-15:08")])
def test_a_tilde_and_a_colon(tmp_path, monkeypatch, out, place):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert coverlab.run(MEANS, out).path == tmp_path / place
    assert len(coverlab.load(out).replicates()) == 192 and len(coverlab.replay(out, 0, 0).data) == 5
    assert coverlab.from_records(RECORDS, out=f"{out}-2").path == tmp_path / f"{place}-2"
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize("name", [".DS_Store", "Thumbs.db"])
def test_what_a_file_browser_leaves_does_not_fill_a_folder(tmp_path, name):
    (tmp_path / name).write_text("icons")
    assert coverlab.run(MEANS, tmp_path).finished and (tmp_path / name).exists()


def test_a_reader_that_holds_a_file_as_on_windows(run, tmp_path, monkeypatch):
    clean, replace, refused = run(MEANS), os.replace, set()

    def busy_at_first(source, target):
        if target not in refused:
            refused.add(target)
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", busy_at_first)
    assert_same(coverlab.run(MEANS, tmp_path / "out"), clean)
    assert tmp_path / "out/summary.parquet" in refused


def test_results_on_another_drive_as_on_windows(tmp_path, monkeypatch):
    def across_drives(*paths):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    (tmp_path / "own.py").write_text("def own(data):\n    return data['y'][0], 1.0\n")
    path = write(tmp_path / "s.yaml", MEANS | {"methods": [{"python": "own.py:own"}]})
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", across_drives)
        results = coverlab.run(path, tmp_path / "out", 1)
    assert coverlab.replay(results.path, 0, 0).fits["estimate"][0] == results.replicates()["estimate"][0]


def test_another_programs_records_are_filed_by_scenario_and_checked(tmp_path):
    results = coverlab.from_records(RECORDS, by="g", out=tmp_path)
    assert [results.replicates(k)["estimate"].tolist() for k in range(3)] == [[0.1, 0.3], [0.2, 0.4], [0.5, 0.6]]
    with pytest.raises(InputError, match="already holds results"):
        coverlab.from_records(RECORDS, out=tmp_path)
    with pytest.raises(InputError, match="another program"):
        coverlab.run(MEANS, tmp_path)
    next((tmp_path / "replicates").iterdir()).unlink()
    with pytest.raises(InputError, match="missing or damaged"):
        results.replicates()
