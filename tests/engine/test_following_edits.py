"""A finished folder follows edits to its experiment, and computes only what it must."""

import shutil

import pytest

import coverlab
from coverlab import InputError
from coverlab.store.journal import Journal
from coverlab.store.ledger import Ledger
from folders import BOOTSTRAP, MEANS, assert_same, contents, write
from helpers import LINE, cli
from waiting import exit_code

STUDY = LINE | {"grid": {"a": [1, 2]}, "methods": ["fisher", "hc3", BOOTSTRAP]}
EVERY = {"fisher": 400, "hc3": 400, "boot": 400}
GOOD = "def own(data):\n    return data['y'].mean(), 1.0\n"


def with_own(tmp_path, code, study=STUDY):
    (tmp_path / "own.py").write_text(code)
    return study | {"methods": [*study["methods"], {"name": "own", "python": f"{tmp_path}/own.py:own"}]}


@pytest.mark.parametrize(
    ("edit", "work", "work_to_undo"),
    [
        ({"targets": ["Intercept", "x"]}, EVERY, {}),
        ({"level": [0.9, 0.95]}, EVERY, {}),
        ({"compare_to": "fisher"}, {}, {}),
        ({"methods": ["fisher", {"name": "robust", "se": "hc3"}, BOOTSTRAP | {"name": "pairs"}]}, {}, {}),
        ({"methods": [BOOTSTRAP, "hc3", "fisher"]}, {}, {}),
        ({"methods": [{"se": "fisher", "reference": "t"}, "hc3", BOOTSTRAP | {"interval": "percentile"}]}, {}, {}),
        ({"level": 0.95, "family": "gaussian", "seed": 1, "keep": "all", "model": "y ~ 1 + x"}, {}, {}),
    ],
    ids=["target", "level", "compare_to", "rename", "reorder", "method's defaults", "defaults"],
)
def test_an_edit_and_its_undoing(run, tmp_path, computed, edit, work, work_to_undo):
    coverlab.run(STUDY, tmp_path / "out", 1)
    for study, expected in ((STUDY | edit, work), (STUDY, work_to_undo)):
        fresh = run(study)
        computed.clear()
        assert_same(coverlab.run(study, tmp_path / "out", 1), fresh)
        assert computed == expected


def test_the_bootstrap_of_a_mean_with_and_without_another_statistic(run, tmp_path):
    study = MEANS | {"n": 20, "methods": [BOOTSTRAP]}
    for targets in (["mean(y)"], ["mean(y)", "sd(y)"], ["mean(y)"]):
        assert_same(coverlab.run(study | {"targets": targets}, tmp_path / "out"), run(study, targets=targets))


def test_edits_where_no_records_are_kept(run, tmp_path):
    study = STUDY | {"keep": "none", "replicates": 67_000, "methods": ["fisher", "hc3"]}
    for edit in ({}, {"compare_to": "hc3"}, {"targets": ["x", "Intercept"]}, {"targets": ["Intercept"]}, {"keep": 99}):
        study |= edit
        assert_same(coverlab.run(study, tmp_path / "out"), run(study))


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ("def own(data):\n    return data['why'].mean(), 1.0\n", r"(?s)Traceback.*own\.py\", line 2.*KeyError: 'why'"),
        ("def own(data):\n    return 1, 2, 3, 4, 5\n", "must return"),
        ("def own(data:\n", r"own\.py"),
    ],
)
def test_a_slip_in_an_added_method_stores_nothing(run, tmp_path, slip, message):
    out = coverlab.run(STUDY, tmp_path / "out").path
    before = contents(out)
    with pytest.raises(InputError, match=message):
        coverlab.run(with_own(tmp_path, slip), out, 1)
    assert contents(out) == before
    mended = with_own(tmp_path, GOOD)
    assert_same(coverlab.run(mended, out, 1), run(mended, 1))


def test_a_slip_that_shows_late_is_taken_out_again(run, tmp_path):
    before = run(STUDY)
    late = "def own(data):\n    return (0.0, 1.0) if data['x'][0] < 2 else 'oops'\n"
    out = coverlab.run(STUDY, tmp_path / "out").path
    with pytest.raises(InputError, match="must return"):
        coverlab.run(with_own(tmp_path, late), out, 1)
    assert coverlab.load(out).finished
    assert_same(coverlab.load(out), before)
    mended = with_own(tmp_path, GOOD)
    assert_same(coverlab.run(mended, out, 1), run(mended, 1))


def test_a_changed_method_is_redone_and_a_removed_one_dropped(run, tmp_path, computed):
    out = coverlab.run(with_own(tmp_path, GOOD), tmp_path / "out", 1).path
    changed = with_own(tmp_path, GOOD.replace("1.0", "2.0"))
    with pytest.raises(InputError, match=r"'own' has changed .*own\.py has changed.*--redo own"):
        coverlab.run(changed, out, 1)
    fresh = run(changed, 1)
    computed.clear()
    assert_same(coverlab.run(changed, out, 1, redo="own"), fresh)
    assert computed.keys() == {"own"}
    with pytest.raises(InputError, match=r"'own' is gone.*--drop own"):
        coverlab.run(STUDY, out)
    with pytest.raises(InputError, match="onw"):
        coverlab.run(STUDY, out, drop="onw")
    fresh = run(STUDY)
    computed.clear()
    assert_same(coverlab.run(STUDY, out, drop="own"), fresh)
    assert not computed and not (out / "inputs").exists()


def test_redoing_the_reference_pairs_the_others_with_its_new_records(run, tmp_path):
    """No digest shows a change in a file that the code opens."""
    code = (
        f"import numpy\ndef own(data):\n    return data['y'].mean(), float(numpy.loadtxt({str(tmp_path / 'se')!r}))\n"
    )
    study = with_own(tmp_path, code) | {"compare_to": "own"}
    (tmp_path / "se").write_text("1")
    coverlab.run(study, tmp_path / "out", 1)
    (tmp_path / "se").write_text("2")
    assert_same(coverlab.run(study, tmp_path / "out", 1, redo=["own"]), run(study, 1))


@pytest.mark.long
def test_the_command_line_fails_redoes_and_drops(tmp_path):
    path, out = tmp_path / "s.yaml", tmp_path / "out"
    coverlab.run(STUDY, out)
    done = cli("run", write(path, with_own(tmp_path, "def own(data):\n    1 / 0\n")), "--out", out, "--threads", 1)
    assert done.returncode == 2 and "line 2, in own" in done.stderr and "user_code" not in done.stderr
    assert exit_code("run", write(path, STUDY), "--out", out, "--redo", "hc3", "--drop", "boot") == 0
    assert set(coverlab.load(out).replicates()["method"]) == {"fisher", "hc3"}


@pytest.mark.parametrize(
    ("edited", "is_noticed"),
    [
        ("# a note\nimport math\nSE = 1.0\ndef other():\n    pass\ndef own(data):\n    return (0.0,   SE)\n", False),
        ("SE = 2.0\ndef own(data):\n    return 0.0, SE\n", True),
        ("SE = 1.0\nSE += 1\ndef own(data):\n    return 0.0, SE\n", True),
    ],
)
def test_only_the_code_that_a_function_reaches_counts(tmp_path, computed, edited, is_noticed):
    out = coverlab.run(with_own(tmp_path, "SE = 1.0\ndef own(data):\n    return 0.0, SE\n"), tmp_path / "out", 1).path
    computed.clear()
    if is_noticed:
        with pytest.raises(InputError, match="'own' has changed"):
            coverlab.run(with_own(tmp_path, edited), out, 1)
    else:
        assert coverlab.run(with_own(tmp_path, edited), out, 1).finished
    assert not computed


def test_a_moved_folder_replays_from_its_copies(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "shift.py").write_text("SHIFT = 3\n")
    (project / "own.py").write_text("from shift import SHIFT\ndef own(data):\n    return data['y'][0] + SHIFT, 1.0\n")
    (project / "x.csv").write_text("x,secret\n" + "".join(f"{k},{k}77\n" for k in range(30)))
    study = LINE | {
        "data": {"y": "normal(x, 1)"},
        "covariates": {"file": "x.csv"},
        "methods": [{"python": "own.py:own"}],
    }
    kept = coverlab.run(write(project / "s.yaml", study), project / "out", 1).replicates()
    moved = shutil.move(project / "out", tmp_path / "moved")
    shutil.rmtree(project)
    assert coverlab.replay(moved, 0, 17).fits["estimate"][0] == kept["estimate"][17]
    assert not any(b"secret" in content for content in contents(moved).values())


@pytest.mark.long
def test_a_report_does_not_outlive_its_results(tmp_path):
    page = coverlab.run(LINE, tmp_path).report()
    (tmp_path / "report/figures/mine.pdf").write_text("mine")
    coverlab.run(LINE, tmp_path)
    assert page.exists()
    coverlab.run(LINE, tmp_path, replicates=300)
    assert contents(tmp_path / "report") == {"figures/mine.pdf": b"mine"}


@pytest.mark.parametrize(("absent", "work"), [("", 1024), ("covers alone at 0", 1024), ("deviation^4", 67 * 1024)])
def test_sums_are_found_by_name_and_only_a_needed_one_is_computed_again(run, tmp_path, computed, absent, work):
    """The ledger is made over as another release might have left it: in another order, and with one sum fewer."""
    study = LINE | {"keep": "none", "replicates": 66 * 1024, "methods": ["hc3"]}
    ledger = Ledger(out := coverlab.run(study, tmp_path / "out").path)
    ledger.read()
    names = tuple(name for name in reversed(ledger.progress[0].names) if name != absent)
    ledger.progress[0] = ledger.progress[0].for_sums((*names, "retired"), {"retired"})
    ledger.save(0)
    ledger.close()
    assert any(b"retired" in content for _, content in Journal(out / "state/ledger.sqlite").entries())
    fresh = run(study, replicates=67 * 1024)
    computed.clear()
    assert_same(coverlab.run(study, out, replicates=67 * 1024), fresh)
    assert computed == {"hc3": work}


@pytest.mark.parametrize(
    ("signature", "keys"),
    [
        (
            "n, rng",
            {"data": {"python": "own.py:own", "columns": ["y"]}, "model": "y ~ 1", "truth": 0, "methods": "hc0"},
        ),
        ("loglik, k", {"study": "selection", "candidates": ["y ~ 1", "y ~ x"], "criteria": [{"python": "own.py:own"}]}),
    ],
    ids=["generator", "criterion"],
)
def test_other_code_that_always_raises_stores_nothing(tmp_path, signature, keys):
    (tmp_path / "own.py").write_text(f"def own({signature}):\n    return 1 / 0\n")
    path = write(tmp_path / "s.yaml", {"n": 9, "replicates": 20, "data": LINE["data"]} | keys)
    with pytest.raises(InputError, match=r"(?s)line 2, in own.*ZeroDivisionError"):
        coverlab.run(path, tmp_path / "out", 1)
    assert not contents(tmp_path / "out")


def test_a_target_comes_and_goes_with_its_entry_in_an_estimate(run, tmp_path):
    def study(targets, estimate):
        return MEANS | {"targets": targets, "truth": 0, "methods": [{"name": "own", "estimate": estimate}]}

    one, two = study(["a"], "mean(y)"), study(["a", "b"], {"a": "mean(y)", "b": "var(y)"})
    for edited in (one, two, one):
        assert_same(coverlab.run(edited, tmp_path / "out", 1), run(edited, 1))
    with pytest.raises(InputError, match="'own' has changed"):
        coverlab.run(study(["a", "b"], {"a": "median(y)", "b": "var(y)"}), tmp_path / "out", 1)
