"""What coverlab did not write is kept, and a report is never of other results than those beside it."""

import shutil
import sqlite3
from contextlib import closing

import pytest

import coverlab
from coverlab import InputError
from coverlab.reporting import report
from coverlab.store import report_files
from folders import MEANS, contents

OLD_PAGE = '<h2 id="results"><h2 id="failures"><h2 id="provenance"><dt>format version</dt>'


@pytest.fixture
def quick_reports(monkeypatch):
    def write_report(results, folder):
        report_files.put(folder, {"index.html": results.table().encode(), "tables/summary.tex": b"new"})
        return folder / "index.html"

    monkeypatch.setattr(report, "write_report", write_report)


@pytest.mark.parametrize("orders", [{}, {"replicates": 80}, {"overwrite": True}])
def test_notes_in_the_folders_copies_are_kept(tmp_path, orders):
    (tmp_path / "own.py").write_text("def own(data):\n    return 0.0, 1.0\n")
    study = MEANS | {"methods": [{"python": f"{tmp_path}/own.py:own"}]}
    out = coverlab.run(study, tmp_path / "out", 1).path
    copies = [out / "experiment.yaml", *out.glob("inputs/*/own.py")]
    for notes in ("# first\n", "# second\n"):
        for path in copies:
            path.write_text(path.read_text() + notes)
        coverlab.run(study, out, 1, **orders)
    coverlab.run(study | {"description": "an edit of the user's own file needs no copy"}, out, 1, **orders)
    kept = {path.name: path.read_text().splitlines()[-1] for path in out.rglob("*-edited*")}
    assert kept == {
        **dict.fromkeys(["experiment-edited.yaml", "own-edited.py"], "# first"),
        **dict.fromkeys(["experiment-edited-2.yaml", "own-edited-2.py"], "# second"),
    }


def test_another_programs_ledger_is_left_alone(tmp_path):
    (tmp_path / "state").mkdir()
    with closing(sqlite3.connect(tmp_path / "state/ledger.sqlite")) as db:
        db.execute("create table entries (amount)")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="other files"):
        coverlab.run(MEANS, tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_report_that_has_no_list_is_moved_since_it_may_be_edited(tmp_path, quick_reports):
    out, paper = coverlab.run(MEANS, tmp_path / "out").path, tmp_path / "paper"
    (paper / "tables").mkdir(parents=True)
    (paper / "index.html").write_text(OLD_PAGE)
    (paper / "tables/summary.tex").write_text("edited")
    before = contents(shutil.copytree(paper, out / "report"))
    coverlab.run(MEANS, out, overwrite=True).report(paper)
    assert contents(out / "superseded-report") == contents(paper / "superseded-report") == before
    assert not (out / "report").exists() and (paper / "tables/summary.tex").read_text() == "new"


def test_a_report_is_of_the_folders_own_results(run, tmp_path, quick_reports):
    old = coverlab.run(MEANS, tmp_path / "out")
    new = coverlab.run(MEANS, old.path, replicates=80)
    with pytest.raises(InputError, match="load them again"):
        old.report()
    page = new.report()
    (old.path / "summary.parquet").unlink()
    coverlab.run(MEANS, old.path, replicates=80)
    assert page.exists() and new.report() == page
    run(MEANS, seed=8).report(page.parent)
    coverlab.run(MEANS, old.path, replicates=80)
    assert not page.parent.exists()


def test_a_folder_whose_name_looks_like_an_address(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        (tmp_path / "file:z").mkdir()
    except OSError:
        pytest.skip("this system has no such names")
    assert coverlab.run(MEANS, "file:z").finished
