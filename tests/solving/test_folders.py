"""Solutions in a result folder: they are found once, and then never move."""

import shutil

import numpy as np
import pytest

import coverlab
from coverlab import InputError
from coverlab.engine import searching
from coverlab.engine.publisher import Publisher
from folders import assert_same, contents
from helpers import rows
from sample_sizes import FOR_POWER, T_TEST, simulations, trials

STUDY = T_TEST | {"replicates": 500, "grid": {"effect": [0.8, 1.2]}}
OF_FISHER = {"n": FOR_POWER | {"method": "fisher"}}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return coverlab.run(STUDY, tmp_path_factory.mktemp("solved") / "out", threads=1)


@pytest.fixture
def again(finished, tmp_path):
    """Run in a copy of the finished folder, with some keys changed. Gives the results and the trials."""
    shutil.copytree(finished.path, tmp_path / "out")

    def again(keys=(), **options):
        with simulations() as seen:
            results = coverlab.run(STUDY | dict(keys), tmp_path / "out", threads=1, **options)
        return results, trials(seen)

    return again


def solutions(results):
    return rows(results, "solution").set_index("effect")[["n", "value", "mcse", "used"]]


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({"replicates": 3000}, {}),
        ({"replicates": {"mcse": 0.01, "measure": "rejection"}}, {}),
        ({"methods": ["hc3", "fisher"], "solve": OF_FISHER}, {}),
        ({"methods": [{"name": "t", "se": "fisher"}]}, {}),
        ({"level": [0.9, 0.95], "solve": {"n": FOR_POWER | {"level": 0.95}}}, {}),
        ({"replicates": 600}, {"redo": "fisher"}),
    ],
    ids=["replicates", "precision", "method", "renamed", "level", "redo"],
)
def test_extending_searches_for_nothing(finished, again, keys, options):
    results, searched = again(keys, **options)
    assert not searched and solutions(results).equals(solutions(finished))


def test_a_new_scenario_alone_is_solved(again, run):
    grid = {"grid": {"effect": [1, 0.8, 1.2]}}
    results, searched = again(grid)
    assert_same(results, run(STUDY | grid))
    assert all('"effect": 1,' in plan.process.key[1] for plan, _ in searched)


@pytest.mark.parametrize(
    "lost", [["replicates"], ["summary.parquet", "state"], ["manifest.json"], ["manifest.json", "state"]], ids=" ".join
)
def test_healing_keeps_solutions_that_a_search_would_not_repeat(again, tmp_path, lost):
    extended, _ = again({"replicates": 900})
    before = extended.summary, extended.replicates()
    for path in (tmp_path / "out" / name for name in lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    healed, searched = again({"replicates": 900})
    assert not searched and healed.summary.equals(before[0]) and healed.replicates().equals(before[1])


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ({"solve": {"n": FOR_POWER | {"so_that": "rejection == 0.9"}}}, {}, "another experiment: 'solve' has changed"),
        ({"solve": {"n": FOR_POWER | {"step": 4}}}, {}, "'solve' has changed"),
        ({"seed": 2, "grid": {"effect": [0.8, 1.2, 2]}}, {}, "'seed' has changed"),
        ({"common_draws": ["effect"]}, {}, "'common_draws' has changed"),
        ({"methods": [{"name": "fisher", "se": "hc3"}]}, {"redo": "fisher"}, "that 'n' was solved for has changed"),
        ({"methods": ["fisher", "hc3"], "solve": {"n": FOR_POWER | {"method": "hc3"}}}, {}, "solved for has changed"),
        ({"level": 0.9}, {}, "solved for has changed"),
        ({"methods": ["fisher", "hc3"], "solve": OF_FISHER}, {"drop": "fisher"}, "so it cannot be dropped"),
        ({"methods": ["hc3"]}, {"drop": "fisher"}, "solved for has changed"),
    ],
)
def test_what_would_move_a_solution_is_refused_before_any_search(finished, again, tmp_path, keys, options, message):
    with pytest.raises(InputError, match=message):
        again(keys, **options)
    assert contents(tmp_path / "out") == contents(finished.path)


def test_overwriting_searches_afresh(again, run):
    results, searched = again({"replicates": 2000}, overwrite=True)
    assert searched
    assert_same(results, run(STUDY, replicates=2000))


def test_an_interrupted_search_carries_on(finished, tmp_path, monkeypatch):
    add, left = searching.Trials.add, iter(range(14, -1, -1))

    def add_until_stopped(self, key, outcome):
        add(self, key, outcome)
        if not next(left):
            raise KeyboardInterrupt

    with simulations() as first, monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(searching.Trials, "add", add_until_stopped)
        coverlab.run(STUDY, tmp_path, threads=1)
    with pytest.raises(InputError, match="the search of 'solve' has not ended"):
        coverlab.load(tmp_path)
    with (tmp_path / ".trials").open("ab") as file:
        file.write(b'\n0badc0de ["cut sh')
    with simulations() as second:
        results = coverlab.run(STUDY, tmp_path, threads=1)
    assert_same(results, finished)
    assert sum(count for _, count in trials(first + second)) == rows(results, "solution")["used"].sum()
    assert not (tmp_path / ".trials").exists()


def test_a_stopped_overwrite_keeps_the_old_results_until_its_search_ends(finished, again, run, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    for stage in (searching.Trials, "add"), (Publisher, "finish"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(*stage, stop)
            again({"seed": 2}, overwrite=True)
        assert coverlab.load(tmp_path / "out").summary.equals(finished.summary) == (stage[1] == "add")
    assert "UNFINISHED" in coverlab.load(tmp_path / "out").table()
    results, searched = again({"seed": 2}, overwrite=True)
    assert not searched
    assert_same(results, run(STUDY, seed=2))


def test_a_replay_is_at_the_solution(finished):
    with simulations() as seen:
        replay = coverlab.replay(finished.path, 1, 7)
    assert not trials(seen) and len(replay.data) == finished.scenarios["n"][1]
    assert replay.fits["estimate"].item() == finished.replicates(1)["estimate"][7]


def test_named_and_excluded_scenarios_with_no_records(run):
    named = {"usual": {"wanted": 0.8}, "high": {"wanted": 0.9}}
    solve = {"n": FOR_POWER | {"so_that": "rejection == wanted"}}
    results = run(STUDY, scenarios=named, exclude="wanted > 0.85 and effect > 1", keep="none", solve=solve)
    assert list(results.scenarios) == ["scenario", "scenario_name", "wanted", "effect", "n"]
    usual, larger_effect, high = results.scenarios["n"]
    assert larger_effect < usual < high
    assert results.table().splitlines()[2].split()[:4] == ["scenario_name", "effect", "n", "method"]


def test_tables_and_figures_do_not_take_it_for_a_factor(finished, tmp_path):
    lines = finished.table().splitlines()
    assert [line.split()[:2] for line in lines[4:6]] == finished.scenarios[["effect", "n"]].astype(str).values.tolist()
    assert "rejection" in lines[2] and "n is solved so that rejection == 0.8 for fisher" in "".join(lines)
    assert finished.table("rejection", columns="effect", format="csv").count("\n") == 2
    assert finished.plot(measure="width", x="n").get_supxlabel() == "n"
    figure = finished.plot("measure", measure="solution")
    assert (figure.get_supxlabel(), figure.get_supylabel()) == ("effect", "n")
    assert list(figure.axes[0].lines[0].get_ydata()) == finished.scenarios["n"].tolist()


@pytest.mark.long
def test_processes_and_dask_find_the_same_bits(tmp_path):
    from distributed import LocalCluster

    def z_test(data):
        treated = data["z"] == 1
        return data["y"][treated].mean() - data["y"][~treated].mean(), 2 / np.sqrt(len(treated))

    study = STUDY | {"methods": [z_test], "truth": "effect", "grid": {"effect": [1]}}
    alone = coverlab.run(study, tmp_path / "alone", threads=1)
    assert_same(alone, coverlab.run(study, tmp_path / "processes", threads=2))
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 100}
    with LocalCluster(n_workers=2, processes=False, protocol="tcp", **options) as cluster:
        assert_same(alone, coverlab.run(study, tmp_path / "dask", client=cluster))


@pytest.mark.parametrize("edit", [{"so_that": "0.80 == rejection"}, {"step": 1}], ids=str)
def test_solve_may_be_written_another_way(tmp_path, edit):
    search = {"so_that": "rejection == 0.8", "between": [8, 1000]}
    before = solutions(coverlab.run(T_TEST | {"solve": {"n": search}}, tmp_path, 1))
    assert solutions(coverlab.run(T_TEST | {"solve": {"n": search | edit}}, tmp_path, 1)).equals(before)


def test_trials_of_code_that_gave_something_else_are_not_used(run, tmp_path):
    code = "def own(data):\n    return data['y'].mean(), numpy.loadtxt(__file__ + '.sd') / len(data['y']) ** 0.5\n"
    (tmp_path / "own.py").write_text("import numpy\n" + code)
    study = {
        "replicates": 100,
        "grid": {"effect": [0.5]},
        "solve": {"n": {"so_that": "rejection == 0.5", "between": [4, 200]}},
        "data": {"y": "normal(effect, 1)"},
        "targets": ["mean(y)"],
        "methods": [{"python": f"{tmp_path}/own.py:own"}],
    }
    wider, out = study | {"grid": {"effect": [0.5, 0.7]}}, tmp_path / "out"
    with pytest.raises(InputError, match="FileNotFoundError"):
        coverlab.run(study, out, 1)
    (tmp_path / "own.py.sd").write_text("1")
    coverlab.run(study, out, 1)
    (tmp_path / "own.py.sd").write_text("2")
    with pytest.raises(InputError, match="first records of 'own' are not"):
        coverlab.run(wider, out, 1)
    (tmp_path / "own.py.sd").write_text("1")
    assert_same(coverlab.run(wider, out, 1), run(wider, 1))
