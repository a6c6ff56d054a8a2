"""Code that stops working, a grid value that is taken back and a stopped command cost no finished results."""

import shutil

import pytest

import coverlab
from coverlab import InputError
from coverlab.engine.tally import Tally
from folders import MEANS, assert_same, contents, write

GETSIZE = "from os.path import getsize\n"
OPENS = "def own(data, m):\n    return data['y'].mean(), getsize(f'{__file__}.{m}')\n" + GETSIZE
GENERATES = "def own(n, rng, m):\n    return {'y': rng.normal(size=n) + getsize(f'{__file__}.{m}')}\n" + GETSIZE
PLAIN = "def own(data):\n    return data['y'].mean(), 1.0\ndef other(data):\n    return data['y'][0], 1.0\n"


def study_of(tmp_path, code):
    (tmp_path / "own.py").write_text(code)
    for m in range(3):
        (tmp_path / f"own.py.{m}").write_text("1")
    if code == GENERATES:
        return MEANS | {"data": {"python": f"{tmp_path}/own.py:own", "columns": ["y"]}, "truth": 1}
    return MEANS | {"methods": ["hc1", {"name": "own", "python": f"{tmp_path}/own.py:own"}]}


def assert_refused(study, out, message, **orders):
    before = contents(out)
    with pytest.raises(InputError, match=message):
        coverlab.run(study, out, 1, **orders)
    assert contents(out) == before


@pytest.fixture
def interrupt(monkeypatch):
    """Run until a scenario is reached."""

    def run(study, out, scenario, **orders):
        absorb = Tally.absorb

        def interrupted(job, start, *more):
            if job.account.number == scenario and start:
                raise KeyboardInterrupt
            absorb(job, start, *more)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Tally, "absorb", interrupted)
            coverlab.run(study, out, 1, **orders)

    return run


@pytest.mark.parametrize("code", [OPENS, GENERATES], ids=["method", "generator"])
@pytest.mark.parametrize("edit", [{}, {"replicates": 80}, {"level": 0.9}], ids=["heal", "extend", "level"])
def test_code_that_now_raises_in_one_scenario_changes_nothing(run, tmp_path, code, edit):
    study = study_of(tmp_path, code)
    out = coverlab.run(study, tmp_path / "out", 1).path
    if not edit:
        next((out / "replicates").glob("s000001*")).unlink()
    (tmp_path / "own.py.1").unlink()
    assert_refused(study | edit, out, r"(?s)'own' raised an exception at m = 1.*line 2, in own.*FileNotFoundError")
    (tmp_path / "own.py.1").write_text("1")
    assert_same(coverlab.run(study | edit, out, 1), run(study | edit, 1))


def test_code_that_is_not_needed_is_not_tried(tmp_path, computed):
    study = study_of(tmp_path, OPENS)
    out = coverlab.run(study, tmp_path / "out", 1).path
    computed.clear()
    for edit in ({"compare_to": "own"}, {"compare_to": "own", "description": "again"}):
        assert coverlab.run(study | edit, out, 1).finished and not computed
    coverlab.run(study | {"methods": [*study["methods"], "hc0"]}, out, 1)
    assert computed.keys() == {"hc0"}


def test_code_that_always_raised_in_a_scenario_may_go_on_doing_so(run, tmp_path):
    study = study_of(tmp_path, OPENS)
    (tmp_path / "own.py.1").unlink()
    coverlab.run(study, tmp_path / "out", 1)
    longer = study | {"replicates": 80, "grid": {"m": [0, 1, 2, 3]}}
    assert_same(coverlab.run(longer, tmp_path / "out", 1), run(longer, 1))


@pytest.mark.parametrize(
    ("body", "edit", "message"),
    [
        ("0.0, {0.95: 1.0}[level]", {"level": [0.95, 0.9]}, "KeyError: 0.9"),
        ("0.0, [1.0, 1.0, 1.0][m]", {"grid": {"m": [0, 1, 2, 3]}}, r"(?s)at m = 3.*IndexError.*--redo own"),
        ("(0.0, 1.0) if m < 3 else 'oops'", {"grid": {"m": [0, 1, 2, 3]}}, "must return"),
        ("0.0, 1.0", {"targets": ["mean(y)", "var(y)"]}, "must return"),
    ],
    ids=["level", "scenario", "shape in a scenario", "target"],
)
def test_an_edit_that_the_code_cannot_serve_changes_nothing(tmp_path, body, edit, message):
    study = study_of(tmp_path, f"def own(data, m, level):\n    return {body}\n")
    out = coverlab.run(study, tmp_path / "out", 1).path
    assert_refused(study | edit, out, message)
    if "redo" in message:
        assert coverlab.run(study | edit, out, 1, redo="own").failures["count"].sum() == 64


def test_only_a_scenario_that_never_finished_may_be_withdrawn(run, tmp_path, interrupt):
    study = study_of(tmp_path, PLAIN)
    out = coverlab.run(study, tmp_path / "out", 1).path
    interrupt(study | {"grid": {"m": [0, 1, 2, 3, 4]}}, out, scenario=4)
    assert_refused(study, out, "no longer has the scenario m = 3")
    mended = study | {"grid": {"m": [0, 1, 2, 3, 5]}}
    results = coverlab.run(mended, out, 1)
    assert_same(results, run(mended, 1))
    assert results.scenarios["scenario"].tolist() == [0, 1, 2, 3, 4]
    interrupt(study | {"grid": {"m": [0, 1, 2, 3, 5, 6]}}, out, scenario=5)
    assert_same(coverlab.run(mended, out, 1), results)


@pytest.mark.parametrize("orders", [{"overwrite": True}, {"redo": "own"}], ids=["overwrite", "redo"])
def test_a_stopped_discarding_command_carries_on_after_an_edit(run, tmp_path, interrupt, computed, orders):
    study = study_of(tmp_path, PLAIN)
    out = coverlab.run(study, tmp_path / "out", 1).path
    interrupt(study, out, scenario=2, **orders)
    path = write(tmp_path / "s.yaml", study | {"description": "new", "replicates": 70})
    path.write_text(path.read_text() + "# a note\n")
    fresh = run(study, 1, replicates=70)
    computed.clear()
    assert_same(coverlab.run(path, out, 1, **orders), fresh)
    assert computed["own"] <= 70 + 2 * 6 + 3 * (1 + 8)  # one scenario, the others' new ones, trials and witnesses


@pytest.mark.parametrize("edit", [{"seed": 8}, {"replicates": 32}, {"methods": ["hc0"]}])
def test_a_stopped_overwrite_starts_again_where_it_must(run, tmp_path, interrupt, edit):
    study = study_of(tmp_path, PLAIN)
    interrupt(study, tmp_path / "out", scenario=2, overwrite=True)
    assert_same(coverlab.run(study | edit, tmp_path / "out", 1, overwrite=True), run(study | edit, 1))


def test_a_method_may_take_the_name_of_a_dropped_one(run, tmp_path, computed):
    out = coverlab.run(MEANS | {"methods": ["fisher", "hc3"]}, tmp_path / "out").path
    renamed = MEANS | {"methods": [{"name": "fisher", "se": "hc3"}]}
    fresh = run(renamed)
    computed.clear()
    for edit in ({}, {"description": "once more"}):
        assert_same(coverlab.run(renamed | edit, out, drop="fisher"), fresh)
    assert not computed


def test_slow_records_outlast_their_parts(run, tmp_path, computed):
    study = study_of(tmp_path, PLAIN)
    out = coverlab.run(study, tmp_path / "out", 1).path
    shutil.rmtree(out / "replicates")
    coverlab.run(study | {"keep": 4}, out, 1)
    longer = study | {"keep": 4, "replicates": 70}
    fresh = run(longer, 1)
    computed.clear()
    assert_same(coverlab.run(longer, out, 1), fresh)
    assert computed["own"] == 3 * (6 + 1 + 8)  # the new ones, a trial and a witness


def test_a_lost_manifest_says_what_heals_it(tmp_path):
    coverlab.run(MEANS, tmp_path)
    (tmp_path / "manifest.json").unlink()
    shutil.rmtree(tmp_path / "state")
    assert_refused(MEANS | {"replicates": 80}, tmp_path, "unchanged file.*heals")
    assert coverlab.run(MEANS, tmp_path).finished
