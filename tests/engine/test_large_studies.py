"""Cost that must not grow with the size of a study."""

import gc
import tracemalloc

import pytest

import coverlab
from coverlab import studies
from coverlab.engine import agenda, schedule
from coverlab.engine.tally import Forecast
from folders import BOOTSTRAP, MEANS, assert_same, contents
from helpers import LINE


@pytest.mark.parametrize("keep", ["none", 1500, "all"])
@pytest.mark.parametrize("steps", [[2500, 66_000, 67_001], [{"mcse": 0.004}]])
def test_a_head_that_is_not_held_gives_the_same_bits(run, tmp_path, monkeypatch, keep, steps):
    data = {"x": "bernoulli(0.2)", "y": "normal(x, 1)"}  # some replicates have no estimate
    for replicates in steps:
        study = LINE | {"n": 10, "data": data, "keep": keep, "compare_to": "hc3", "replicates": replicates}
        held = run(study)
        with monkeypatch.context() as patch:
            patch.setattr(agenda, "HEAD_BYTES", 0)
            assert_same(coverlab.run(study, tmp_path / "out"), held)


def test_the_first_pass_needs_one_method_and_is_checked_by_the_second(run, monkeypatch, computed):
    study = LINE | {"keep": 1500, "replicates": 70_000}
    held, absorb = run(study), Forecast.absorb
    monkeypatch.setattr(agenda, "HEAD_BYTES", 0)
    computed.clear()
    assert_same(run(study), held)
    assert computed == {"fisher": 65_536 + 70_000, "hc3": 70_000}

    def mistaken(job, start, stop, outcome):
        outcome.estimate_sums[:, 0] += 1e-9
        absorb(job, start, stop, outcome)

    monkeypatch.setattr(Forecast, "absorb", mistaken)
    assert_same(run(study), held)


def test_memory_does_not_grow_with_replicates_times_cells(run, monkeypatch, request):
    # Otherwise a peak depends on how far the worker runs ahead, and on when the collector comes.
    monkeypatch.setattr(schedule, "tasks_in_flight", lambda workers: 1)
    request.addfinalizer(gc.enable)
    gc.disable()
    monkeypatch.setattr(agenda, "HEAD_BYTES", 2**20)
    study = LINE | {"keep": "none", "curve": {"x": {"from": 0, "to": 3, "points": 50}}}
    run(study)  # compiles
    peaks = []
    for replicates in (16_384, 65_536):
        tracemalloc.start()
        run(study, 1, replicates=replicates)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    whole_head = 8 * 5 * 102 * 65_536
    assert peaks[1] < 1.25 * peaks[0] and peaks[1] < whole_head / 2


def test_check_reports_the_memory():
    small, large = (coverlab.check(LINE | {"n": n}) for n in (30, 1_000_000))
    assert large.memory_bytes > small.memory_bytes + 2 * 8 * 1_000_000 and "Memory: about" in repr(large)


def test_a_finished_study_is_not_planned_again(tmp_path, monkeypatch):
    first = coverlab.run(MEANS, tmp_path)
    monkeypatch.delattr(studies, "plans")
    assert_same(coverlab.run(MEANS, tmp_path), first)


@pytest.mark.parametrize("keep", ["all", "none"])
@pytest.mark.parametrize("method", ["hc3", BOOTSTRAP | {"resamples": 199}, lambda data: (data["y"][0], 1.0)])
def test_check_reports_the_disk_with_the_records_that_are_held(run, method, keep):
    study = MEANS | {"n": 60, "replicates": 3000, "level": [0.8, 0.9, 0.95], "methods": [method], "keep": keep}
    taken = sum(map(len, contents(run(study, 1).path).values()))
    assert coverlab.check(study).disk_bytes == pytest.approx(taken, rel=0.2, abs=100_000)
