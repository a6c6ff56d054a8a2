"""A folder that has lost its manifest, and has no copy of it."""

import shutil

import pytest

import coverlab
from coverlab import InputError
from folders import MEANS, assert_same, contents
from helpers import ROOT

FORMAT_1 = ROOT / "tests/results/format-1"


def without_its_manifest(name, tmp_path):
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    (folder / "manifest.json").unlink()
    return folder, shutil.copy(folder / "experiment.yaml", tmp_path / "s.yaml")


def but_the_manifest(folder):
    return {name: content for name, content in contents(folder).items() if name != "manifest.json"}


@pytest.mark.parametrize("name", ["coverage", "divergence", "failures", "prediction", "selection"])
def test_format_1_gets_it_back_and_nothing_is_computed(name, tmp_path, computed):
    (folder, source), whole = without_its_manifest(name, tmp_path), coverlab.load(FORMAT_1 / name)
    with pytest.raises(InputError, match=r"manifest\.json: it is missing.*'run'"):
        coverlab.load(folder)
    healed = coverlab.run(source, folder)
    assert healed.finished and not computed and but_the_manifest(folder) == but_the_manifest(whole.path)
    assert healed.table("all") == whole.table("all")
    for key in ("name", "seed", "replicates", "points", "pairs"):
        assert healed.manifest.get(key) == whole.manifest.get(key)


def test_format_1_with_an_empty_manifest_and_no_ledger(tmp_path):
    folder, source = without_its_manifest("failures", tmp_path)
    (folder / "manifest.json").touch()
    shutil.rmtree(folder / "state")
    assert_same(coverlab.run(source, folder), coverlab.load(FORMAT_1 / "failures"))
    assert len(coverlab.replay(folder, 0, 7).fits)


@pytest.mark.parametrize(
    ("name", "replicates", "lost"),
    [("unfinished", None, None), ("failures", 99, None), ("failures", None, "summary.parquet")],
)
def test_format_1_that_lacks_more_is_computed_afresh_and_kept(name, replicates, lost, tmp_path):
    folder, source = without_its_manifest(name, tmp_path)
    if lost:
        (folder / lost).unlink()
    before = contents(folder)
    assert_same(coverlab.run(source, folder, 1, replicates), coverlab.run(source, tmp_path / "fresh", 1, replicates))
    assert but_the_manifest(folder / "superseded") == before


def test_format_1_cannot_vouch_for_files_that_the_experiment_reads(tmp_path):
    folder, source = without_its_manifest("failures", tmp_path)
    (tmp_path / "table.csv").write_text("z\n" + "1\n2\n" * 20)
    for path in (source, folder / "experiment.yaml"):
        path.write_text(path.read_text() + "covariates: {file: table.csv, sample: resample}\n")
    assert coverlab.run(source, folder).manifest["format_version"] == 2 and (folder / "superseded").exists()


def test_format_1_is_not_taken_for_another_experiments(tmp_path):
    folder, source = without_its_manifest("failures", tmp_path)
    source.write_text(source.read_text().replace("3 * x", "2 * x"))
    before = contents(folder)
    with pytest.raises(InputError, match=r"manifest is lost.*unchanged file"):
        coverlab.run(source, folder)
    assert contents(folder) == before


def test_the_summary_shows_the_numbers_and_replicates_where_no_part_does(tmp_path):
    study = MEANS | {"keep": "none"}
    coverlab.run(study | {"grid": {"m": [2]}}, tmp_path)
    longer = coverlab.run(study, tmp_path, replicates=90)
    (tmp_path / "manifest.json").unlink()
    shutil.rmtree(tmp_path / "state")
    assert coverlab.run(study, tmp_path).summary.equals(longer.summary)
