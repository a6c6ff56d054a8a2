import tracemalloc
from types import SimpleNamespace

import psutil
import pytest

from coverlab import InputError, studies
from coverlab.engine import memory
from coverlab.engine.simulator import Simulator
from helpers import LINE

LARGE = {
    "rows": LINE | {"n": 500_000},
    "columns": LINE
    | {"n": 20_000, "data": {"x1..x40": "normal(0, 1)", "y": "normal(x1, 1)"}, "targets": ["x1"], "truth": {"x1": 1}}
    | {"model": "y ~ " + " + ".join(f"x{k}" for k in range(1, 41))},
    "resamples": LINE | {"methods": [{"bootstrap": "pairs", "resamples": 299_999}]},
    "python": LINE | {"n": 500_000, "methods": [{"python": lambda data, rng: (data["y"][0], 1.0)}]},
}


def plans_of(study):
    return studies.plans(studies.read(study))


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Give this process a control group, on a machine with memory to spare."""
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=2**40, available=2**40))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=memory.Budget([]).needed(1)))

    def limit(size, line="0::/jobs/one", file="jobs/memory.max"):
        (tmp_path / "cgroup").write_text(f"3:cpu:/other\n{line}\n")
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(f"{size}\n")

    return limit


@pytest.mark.parametrize("name", LARGE)
def test_the_estimate_is_what_numpy_allocates(name):
    (plan,) = plans_of(LARGE[name])
    Simulator(plan, 1)  # compiles
    tracemalloc.start()
    Simulator(plan, 1).run(0, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.95 < (memory.Budget([plan], 1).needed(1) - memory.Budget([]).needed(1)) / peak < 1.6


@pytest.mark.parametrize(("replicates", "largest"), [(10**4, 10**6), (10**9, 10)], ids=["by its rows", "by its chunks"])
def test_the_largest_scenario_decides(replicates, largest):
    study = {key: item for key, item in LINE.items() if key != "n"}
    grids = [largest], [1000, 10**6, 10]
    alone, among = (memory.Budget(plans_of(study | {"grid": {"n": n}}), replicates).needed(4) for n in grids)
    assert among == pytest.approx(alone, rel=1e-3)


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/jobs/one", "jobs/memory.max"),
        ("0::/", "memory.max"),
        ("4:memory:/docker/abc", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_container_has_its_own_limit(container, line, file):
    container(10**9, line, file)
    assert memory.capacity() == 10**9
    container("max", line, file)
    assert memory.capacity() == 2**40


def test_threads_are_cut_to_fit_and_a_run_that_cannot_is_refused(container):
    plans = plans_of(LINE | {"n": 500_000})
    one, three = memory.Budget(plans).least, memory.Budget(plans).needed(3)
    container(three)
    assert [memory.Budget(plans).admit(threads) for threads in (1, 2, 3, 64)] == [1, 2, 3, 3]
    container(one)
    assert memory.Budget(plans).admit(8) == 1 and one > memory.Budget([]).least + 3 * 8 * 500_000
    container(one - 1)
    with pytest.raises(InputError, match=r"even on one thread .* GB of memory"):
        memory.Budget(plans).admit(8)


def test_an_estimate_runs_none_of_the_users_code(tmp_path):
    (tmp_path / "own.py").write_text("raise RuntimeError")
    study = LINE | {"methods": ["hc3", {"python": f"{tmp_path}/own.py:f"}]}
    assert memory.Budget(plans_of(study)).needed(2) > memory.Budget(plans_of(LINE)).needed(2)
