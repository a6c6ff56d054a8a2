"""Where a replicate's time goes."""

import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from coverlab.engine.simulator import Simulator, batch_size
from coverlab.store import parts
from coverlab.studies.plan import Plan
from coverlab_kernels.runtime import clock
from coverlab_kernels.runtime.step import Step
from coverlab_kernels.runtime.tape import Tape

STAGES = ("drawing", "fitting", "intervals", "writing")
_BY_MODULE = {
    **dict.fromkeys(("streams", "samplers", "counts", "resampling", "rows", "permutations"), "drawing"),
    **dict.fromkeys(("design", "least_squares", "newton", "selection", "posterior"), "fitting"),
    **dict.fromkeys(
        ("sandwich", "clusters", "serial", "intervals", "profile", "bootstrap", "sorting", "hypotheses"), "intervals"
    ),
}


def profile(plan: Plan, keep: bool) -> list[tuple[str, str, float]]:
    """The stage, name and seconds a replicate of each kind of step, on one core."""
    inner, steps = np.zeros(1, np.int64), list[tuple[str, str, np.ndarray]]()

    class Timed(Tape):
        stage = "fitting"

        def add(self, step: Step) -> None:
            """A generated kernel, or plain linear algebra, belongs to the stage of the step before it."""
            if self.eager or step.signature.kernel is clock.timed:
                return super().add(step)
            module = step.signature.module
            name = "expression" if module == "generated" else step.signature.name
            self.stage = _BY_MODULE.get(module, self.stage)
            steps.append((self.stage, name, np.zeros(2, np.int64)))
            self.call(clock.timed, (step,), inner, steps[-1][2])

    idle, empty = np.zeros(2, np.int64), Tape()
    empty.call(clock.timed, Tape(), inner, idle)
    empty.play(1000)
    count, ticks = batch_size(plan), Counter[tuple[str, str]]()
    timed = Simulator(plan, count, Timed)
    for _ in range(2):  # the first turn pays for fresh memory
        for *_, counters in steps:
            counters[:] = 0
        timed.run(0, count)
    for stage, name, (spent, calls) in steps:
        ticks[stage, name] += max(0, spent - calls * idle[0] / idle[1])
    simulator, seconds = Simulator(plan, count), dict[str, float]()
    part = parts.Part("", 0, plan.published_cells, 0, count)
    with tempfile.TemporaryDirectory() as folder:
        for turn in range(3):
            times = [time.perf_counter()]
            records, messages = simulator.run(0, count)
            times.append(time.perf_counter())
            plan.tally(records, np.zeros(records.shape[1]), count)
            times.append(time.perf_counter())
            if keep:
                parts.encode(part, plan, records, 0, messages, Path(folder, str(turn)))
            seconds = dict(
                zip(("tape", "tally", "parquet"), np.diff([*times, time.perf_counter()]) / count, strict=True)
            )
    stages = [(stage, name, seconds["tape"] * spent / (ticks.total() or 1)) for (stage, name), spent in ticks.items()]
    return [*stages, ("intervals", "tally", seconds["tally"]), ("writing", "parquet", seconds["parquet"])]
