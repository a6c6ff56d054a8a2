"""Compiling beside threads, forks and other processes, and what LLVM is told to do."""

import gc
import io
import itertools
import os
import platform
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import njit

from coverlab.engine.bar import Bar, showing_compiling
from coverlab_kernels.runtime import native
from coverlab_kernels.runtime.processor import PROCESSOR
from coverlab_kernels.runtime.tape import WIDTH, Tape
from coverlab_kernels.simd.compiling import machine_code
from helpers import ROOT
from waiting import wait_for_the_queue

HEAD = """
from typing import Annotated
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.types import Counter, In, Out, PlainOut
@kernel
"""
FILL = HEAD + "def step(out: Counter):\n    out[0] = {}\n"
SUM = """def step(x: Annotated[In, "n"], out: Annotated[Out, 1]):
    total = x[0]
    for i in range(1, {}):
        total = total * 0.5 + x[i]
    out[0] = total
"""
SCRIPT = f"""
import os, threading, numpy as np
from coverlab_kernels.runtime import native
from coverlab_kernels.runtime.tape import Tape
def filled(numbers):
    tape, out = Tape(), np.zeros((len(numbers), 1), np.int64)
    for number, entry in zip(numbers, out):
        tape.call({FILL!r}.format(number), entry)
    tape.play()
    return out[:, 0].tolist()
def compile_in_the_background(numbers):
    begun, compile = threading.Event(), native._compile
    native._compile = lambda *variant: (begun.set(), compile(*variant))[1]
    threading.Thread(target=filled, args=[numbers], daemon=True).start()
    begun.wait()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Nothing is compiled yet."""
    wait_for_the_queue()
    monkeypatch.setenv("COVERLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(native, "_addresses", {})
    return tmp_path / "cache"


def filled(numbers):
    tape, out = Tape(), np.zeros((len(numbers), 1), np.int64)
    for number, entry in zip(numbers, out, strict=True):
        tape.call(FILL.format(number), entry)
    tape.play()
    return out[:, 0].tolist()


def started(script, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "kernels")} | environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", SCRIPT + script], env=environment, text=True, **pipes)


def output(process):
    printed, errors = process.communicate()
    assert process.returncode == 0 and "Traceback" not in errors, errors
    return printed.strip()


def test_threads_that_want_the_same_steps_compile_each_once(monkeypatch):
    compiled, compile = [], native._compile
    monkeypatch.setattr(native, "_compile", lambda *variant: (compiled.append(variant), compile(*variant))[1])
    orders = [np.random.default_rng(seed).permutation(6).tolist() for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(filled, orders)) == orders
    assert len(compiled) == len(set(compiled)) == 7  # with the kernel that plays a tape


def test_a_step_is_optimised_while_the_next_is_translated(monkeypatch):
    meeting, emitted = threading.Barrier(2, timeout=200), machine_code.emitted
    filled([])
    monkeypatch.setattr(machine_code, "emitted", lambda *args: (meeting.wait(), emitted(*args))[1])
    assert filled([1, 2]) == [1, 2]


@pytest.mark.long
def test_a_users_function_compiles_meanwhile():
    with ThreadPoolExecutor(1) as pool:
        ours = pool.submit(filled, range(8))
        assert njit(lambda x: np.sort(x)[0] + min(x[0], 1.0))(np.array([3.0, 2.0])) == 3
    assert ours.result() == list(range(8))


def test_a_step_that_cannot_be_compiled_spoils_no_other():
    with pytest.raises(Exception, match="undefined"):
        filled([1, "undefined", 2])
    assert filled([1, 2, 3]) == [1, 2, 3]


def test_garbage_is_collected_again_afterwards():
    filled([1])
    wait_for_the_queue()
    assert gc.isenabled()


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_fork_and_an_exit_in_the_middle_of_compiling():
    script = """
compile_in_the_background(range(4))
if (child := os.fork()) == 0:
    os._exit(filled([3, 4]) != [3, 4])
print(os.waitpid(child, 0)[1], filled([5]))
compile_in_the_background(range(6, 1000))
"""
    with started(script) as process:
        printed, _ = process.communicate()
    assert (process.returncode, printed.strip()) == (0, "0 [5]")


@pytest.mark.long
@pytest.mark.skipif(platform.machine() != "x86_64", reason="asks for AVX2")
def test_processes_share_a_cache_but_processors_do_not(folder):
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi2"}
    script = f"""
tape = Tape(eager=True)
tape.call({HEAD + SUM.format("len(x)")!r}, tape.constant([4.0, 2.0, 1.0]), out := tape.values(1))
print(filled([1, 2]), set(out.ravel().tolist()))
"""
    processes = [started(script), started(script), started(script, **avx2)]
    assert [output(process) for process in processes] == ["[1, 2] {3.0}"] * 3
    assert len(list(folder.iterdir())) == 2 * 4


@pytest.mark.parametrize(("stop", "additions"), [("len(x)", 1), (4, 3)])
def test_a_loop_is_unrolled_only_if_its_length_is_known(monkeypatch, stop, additions):
    texts, emitted = [], machine_code.emitted
    monkeypatch.setattr(machine_code, "emitted", lambda *args: (texts.append(str(args[1])), emitted(*args))[1])
    tape = Tape(eager=True)
    tape.call(HEAD + SUM.format(stop), tape.constant([8.0, 4.0, 2.0, 1.0]), out := tape.values(1))
    assert (out == 4).all()
    assert texts[0].count("fadd") == additions


def test_foreseen_kernels_are_the_ones_that_are_called(monkeypatch):
    compiled, compile = [], native._compile
    monkeypatch.setattr(native, "_compile", lambda *variant: (compiled.append(variant), compile(*variant))[1])
    source = HEAD + (
        'def step(x: Annotated[In, "n, m"], out: Counter, factor: float, is_on: bool, shift: int):\n'
        "    out[0] = factor * len(x) + is_on + shift"
    )
    PROCESSOR.foresee([FILL.format("undefined"), source, FILL.format(1)], WIDTH)
    wait_for_the_queue()
    assert len(compiled) == 3
    tape, out = Tape(eager=True), np.zeros(1, np.int64)
    tape.call(source, tape.values(3, 2), out, factor=2, is_on=True, shift=10)
    assert out[0] == 17 and len(compiled) == 3


def test_ranges_are_pythons():
    source = """def step(out: Annotated[PlainOut, 2, np.int64], start: int, stop: int, by: int):
    out[0] = out[1] = 0
    for i in range(start, stop, by):
        out[0] += 1
        out[1] += i
"""
    source, out = "import numpy as np" + HEAD + source, np.zeros(2, np.int64)
    for start, stop, by in itertools.product(range(-7, 8), range(-7, 8), range(-4, 5)):
        Tape(eager=True).call(source, out, start=start, stop=stop, by=by)
        expected = range(start, stop, by) if by else []
        assert out.tolist() == [len(expected), sum(expected)]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "visible"), [(io.StringIO, True), (Terminal, False), (Terminal, True)])
def test_a_terminal_shows_the_compiling_and_then_clears_it(monkeypatch, stream, visible):
    monkeypatch.setattr(sys, "stderr", stream())
    with showing_compiling(visible):
        filled([1, 2])
        cold = sys.stderr.getvalue()
        filled([1, 2])
    assert sys.stderr.getvalue() == cold
    if stream is Terminal and visible:
        *_, line, blanks, last = filter(None, [*cold.split("\r"), "end"])
        assert re.fullmatch(r"Compiling.* \d+ of \d+", line) and blanks == " " * len(line) and last == "end"
    else:
        assert not cold


def test_a_bar_shows_the_compiling_in_place_of_its_name(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with showing_compiling(True), Bar("study", True) as bar:
        shown = []
        monkeypatch.setattr(bar.live, "update", lambda task, description: shown.append(description))
        filled([1, 2])
    assert shown[0].startswith("Compiling") and shown[-1] == "study"
    assert "Compiling" not in sys.stderr.getvalue()
