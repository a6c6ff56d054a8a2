"""Whole runs on an emulated card, and what happens when there is none or it goes wrong."""

import json
import os
import subprocess
import sys
import threading
from importlib import metadata

import numpy as np
import pytest

import coverlab
from coverlab.engine import agenda, gpu
from coverlab.errors import InputError
from coverlab_kernels.gpu import ptx
from coverlab_kernels.statistics.tally import HEAD, SPAN
from devices import STUDIES, assert_same, assert_same_on_both
from helpers import ROOT, cli

LINE = {
    "n": 6,
    "data": {"x": "normal(0, 1)", "y": "normal(x, 1)"},
    "model": "y ~ x",
    "targets": ["x"],
    "truth": 1,
    "methods": ["fisher"],
}
SUMS_ONLY = LINE | {"keep": "none"}
REAL_ASSEMBLER = ptx.Assembler
RESULTS = 5
"""The place of the records, or of the sums, among a launch's arguments."""


def test_records_are_the_processors(card, tmp_path):
    assert_same_on_both(LINE, tmp_path, 301)
    (launch,) = card.launches
    assert launch["turns"] == 38 > 2 * launch["warps"]
    assert json.loads((tmp_path / "cuda/manifest.json").read_text())["runs"][0]["on"] == "cuda"


def test_a_run_goes_from_one_device_to_the_other_and_back(card, tmp_path):
    study = LINE | {"keep": 150}
    for replicates, device in ((100, "cuda"), (200, "cpu"), (300, "cuda")):
        found = coverlab.run(study, tmp_path / "both", replicates=replicates, device=device)
    assert len(card.launches) == 2
    assert_same(found, coverlab.run(study, tmp_path / "cpu", replicates=300))


def test_after_the_head_only_sums_come_back(card, tmp_path):
    assert_same_on_both(SUMS_ONLY, tmp_path, HEAD + 6 * SPAN + 5, begun=HEAD)
    assert card.launches[0]["turns"] == 6 * SPAN // 8 + 1
    assert {launch["turns"] for launch in card.launches[1:]} == {6}
    assert card.fetched_bytes < 0.3 * 6 * SPAN * 5 * 8


def test_a_run_to_a_precision_stops_where_the_processors_does(card, tmp_path):
    assert_same_on_both(SUMS_ONLY | {"replicates": {"mcse": 0.004, "measure": "coverage"}}, tmp_path, None)
    assert len(card.launches) > 1


def test_a_head_that_is_too_large_to_hold_is_played_twice(card, tmp_path, monkeypatch):
    monkeypatch.setattr(agenda, "HEAD_BYTES", 1000)
    assert_same_on_both(SUMS_ONLY, tmp_path, 100)
    assert len(card.launches) == 2


def test_scenarios_of_one_design_share_a_tape_and_not_their_streams(card, tmp_path):
    study = LINE | {"grid": {"copy": [1, 2, 3]}}
    found = coverlab.run(study, tmp_path / "cuda", threads=1, replicates=20, device="cuda")
    assert_same(found, coverlab.run(study, tmp_path / "cpu", replicates=20))
    assert len(card.launches) == 3 and found.replicates()["estimate"].nunique() == 60


def test_compiled_code_serves_any_seed_and_number_of_replicates(card, tmp_path, monkeypatch):
    coverlab.run(LINE, tmp_path / "first", replicates=9, device="cuda")
    monkeypatch.setattr(ptx, "optimised", None)
    assert_same_on_both(LINE | {"seed": 5}, tmp_path, 50)


def test_the_next_scenario_is_compiled_while_this_one_runs(card, tmp_path, monkeypatch):
    compiled, compile_for, waits = threading.Event(), gpu.compile_for, []

    def compile_and_tell(*arguments):
        compile_for(*arguments)
        compiled.set()

    monkeypatch.setattr(gpu, "compile_for", compile_and_tell)
    card.after_launch = lambda arguments: waits.append(compiled.wait(120) and len(card.modules))
    coverlab.run(LINE | {"n": "size", "grid": {"size": [6, 7]}}, tmp_path / "out", 1, 20, device="cuda")
    assert waits == [2, 2]


@pytest.mark.parametrize(("replicate", "named"), [(3, "0 to 15"), (99, "92 to 99")])
def test_a_wrong_record_stops_the_run(card, tmp_path, replicate, named):
    def change_a_last_bit(arguments):
        card.bytes_at(arguments[RESULTS]).view(np.uint64)[replicate] ^= 1

    card.after_launch = change_a_last_bit
    with pytest.raises(OSError, match=f"emulated card and the processor gave different records of replicates {named}"):
        coverlab.run(LINE, tmp_path / "out", replicates=100, device="cuda")
    assert not list((tmp_path / "out").glob("replicates/*.parquet"))
    assert_same(
        coverlab.run(LINE, tmp_path / "out", replicates=100), coverlab.run(LINE, tmp_path / "cpu", replicates=100)
    )


def test_a_wrong_sum_stops_the_run(card, tmp_path):
    coverlab.run(SUMS_ONLY, tmp_path / "out", replicates=HEAD)
    card.after_launch = lambda arguments: len(card.launches) == 3 and card.bytes_at(arguments[RESULTS], 64).fill(0)
    with pytest.raises(OSError, match="different sums of replicates 65,536 to 66,559"):
        coverlab.run(SUMS_ONLY, tmp_path / "out", replicates=HEAD + SPAN, device="cuda")


def test_a_fault_loses_no_finished_work(new_card, tmp_path):
    study, card = LINE | {"grid": {"copy": [1, 2]}, "replicates": 100}, new_card()
    card.after_launch = lambda arguments: setattr(card, "fault", 700 * (len(card.launches) == 2))
    with pytest.raises(OSError, match=r"illegal memory access .*the same command carries on"):
        coverlab.run(study, tmp_path / "out", threads=1, device="cuda")
    assert len(coverlab.load(tmp_path / "out").replicates()) == 100

    card = new_card()
    assert_same(coverlab.run(study, tmp_path / "out", device="cuda"), coverlab.run(study, tmp_path / "cpu"))
    assert len(card.launches) == 1


def test_a_small_card_is_given_fewer_warps_and_shorter_chunks(new_card, tmp_path):
    card = new_card(memory=12 * 5 * 8 * SPAN, shared=16_384, capability=(7, 5))
    study = LINE | {"n": 101, "keep": "none"}
    found = coverlab.run(study, tmp_path / "cuda", threads=1, replicates=SPAN + 9, device="cuda")
    assert_same(found, coverlab.run(study, tmp_path / "cpu", replicates=SPAN + 9))
    assert [launch["turns"] for launch in card.launches] == [SPAN // 8, 2] and card.launches[0]["warps"] < 4


def test_the_fits_that_come_back_count_towards_a_chunks_memory(new_card, tmp_path):
    card, held = new_card(memory=2**22), []
    card.after_launch = lambda arguments: held.extend(len(card.bytes_at(one)) for one in arguments[RESULTS:])
    assert_same_on_both(STUDIES["prediction"] | {"methods": ["plug_in"]}, tmp_path, 20)
    assert len(card.launches) == 1 < len(held) and sum(held) <= card.memory / 12


def own_method(data):
    return data["y"].mean(), 1.0


def assert_refused(study, folder, message, **options):
    with pytest.raises(InputError, match=message):
        coverlab.run(study, folder / "out", replicates=10, **{"device": "cuda"} | options)
    assert not (folder / "out").exists()


def test_what_cannot_run_there_is_refused_before_any_work(card, tmp_path):
    own = {"n": 6, "data": {"y": "normal(0, 1)"}, "targets": ["mean(y)"], "methods": [own_method]}
    assert_refused(own, tmp_path, "own_method' is Python, which cannot run on a GPU")
    assert_refused(LINE | {"n": 100_000}, tmp_path, "with n = 100,000, a replicate is too large for a GPU")
    assert_refused(LINE, tmp_path, "either on a GPU or on a cluster", client=object())
    assert_refused(LINE, tmp_path, "unknown .*'gpu'.*cpu, cuda", device="gpu")
    assert not card.launches


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"version": 12_040}, "driver is for CUDA 12.4, and must be for 13.0"),
        ({"capability": (7, 0)}, "has compute capability 7.0, and 7.5 is the least"),
        ({"memory": 2**16}, "too little memory"),
    ],
)
def test_an_unfit_card_is_refused(new_card, tmp_path, properties, message):
    new_card(**properties)
    assert_refused(LINE, tmp_path, message)


def test_a_missing_extra_is_named(card, tmp_path, monkeypatch):
    def files(package):
        raise metadata.PackageNotFoundError(package)

    monkeypatch.setattr(ptx, "Assembler", REAL_ASSEMBLER)
    monkeypatch.setattr(metadata, "files", files)
    assert_refused(LINE, tmp_path, "install coverlab with its 'cuda' extra")


def test_the_command_says_when_there_is_no_card(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = cli("run", ROOT / "experiments/sandwich.yaml", "--device", "cuda", "--out", tmp_path / "out")
    assert done.returncode and "the device cuda cannot be used" in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_run_on_the_processor_imports_nothing_for_the_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT / 'harness'}{os.pathsep}{ROOT / 'kernels'}")
    script = f"import sys, coverlab; coverlab.run({LINE}, sys.argv[1], replicates=10); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script, tmp_path / "out"], capture_output=True, text=True).stdout
    assert "coverlab.engine.run" in modules
    assert not [name for name in modules.split() if name.startswith("coverlab") and "gpu" in name]
