"""Every family of kernels through a small study, and the arithmetic floor of six workloads."""

import json
import os
import subprocess
import sys
from typing import Annotated

import numpy as np
import pytest

from coverlab.api.bench import runner
from coverlab.api.bench.workloads import WORKLOADS
from coverlab.engine.workers import cores
from coverlab.expressions.graph import variable
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import fill
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.simd.blocks import blocks
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.lanes import fma
from coverlab_kernels.simd.types import InOut
from helpers import ROOT


def expression_tape(text, n=256):
    tape, x = Tape(), variable("x", per_row=True)
    column = tape.columns(n)
    column[:] = np.random.default_rng(1).random(column.shape)
    Program(tape, n, {x: column}).write([(fill(text, x=x), tape.columns(n))])
    return tape


@pytest.mark.benchmark(max_time=0.1)
@pytest.mark.parametrize(
    "text", ["exp(x)", "log(x)", "log1p(x)", "sin(x)", "tanh(x)", "expit(x)", "pnorm(x)", "x^x", "lgamma(x)"]
)
def test_function(benchmark, text):
    benchmark(expression_tape(text).play, 1000)


# Operations a replicate, of any kind. A random word takes 8, a uniform 3 more, a normal draw 29, exp 20 and log 22.
OPERATIONS = {
    "ols": 500 * 29 + 100 * (27 + 15 + 11 + 20 + 20),  # draws; then a row's data, Gram, fit, leverage, sandwiches
    "logistic": 800 * 29 + 200 * (20 + 4 * 52 + 7),  # draws; a row's start, four Newton steps, sandwich
    "subsets": 540 * 29 + 60 * (6 + 55) + 256 * 7,  # draws; a row's data and Gram; the sweep
    "bootstrap": 999 * 50 * 6 + 1024 * 55,  # a quarter of a word, an index and a sum for each drawn row; the sort
    "bands": 499 * 50 * (6 + 33) + 998 * (875 + 150 + 175 + 25 * 24),  # weights; a resample's sums, solve, curve, tails
    "kl": 10_000 * (2 * 8 + 4 * 4 + 22 + 36),  # two words, a product of four uniforms, its log, and the log ratio
}


@kernel
def multiply_adds(values: Annotated[InOut, 12], times: int):
    a, b, c = blocks(values)[0], blocks(values)[1], blocks(values)[2]
    for _ in range(times):
        a, b, c = fma(a, 0.5, 1.0), fma(b, 0.5, 1.0), fma(c, 0.5, 1.0)
    blocks(values)[0] = a + b + c


def test_floors(table, seconds):
    tape = Tape(eager=True)
    values = tape.values(12)
    rate = cores() * values.size * 10**7 / seconds(lambda: tape.call(multiply_adds, values, 10**7))
    for name, count in OPERATIONS.items():
        spent = runner.seconds_a_replicate(WORKLOADS[name]() | {"keep": "none"})
        floor = {"billions_a_second": rate / 1e9, "floor": 1e6 * count / rate, "measured": 1e6 * spent}
        table("floors", workload=name, operations=count, **floor, over_the_floor=spent * rate / count)


@pytest.mark.parametrize("name", OPERATIONS)
def test_avx2(table, name):
    narrow = os.environ | {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi2",
        "NPY_DISABLE_CPU_FEATURES": "X86_V4",
    }
    printed = subprocess.check_output([sys.executable, "-m", "peers", name], env=narrow, cwd=ROOT / "tests")
    table("avx2", workload=name, **json.loads(printed))
