"""Studies with many cells or many scenarios."""

import time

import numpy as np
import pandas as pd

import coverlab
from helpers import LINE


def spent(function, *arguments, **choices):
    started = time.process_time()
    function(*arguments, **choices)
    return time.process_time() - started


def test_many_cells(table, tmp_path):
    curve = {"x": {"from": 0, "to": 3, "points": 999}}
    study = LINE | {"n": 50, "keep": "none", "curve": curve, "methods": ["fisher", "hc0", "hc1", "hc2", "hc3"]}
    coverlab.run(study, tmp_path / "warm")
    seconds = spent(coverlab.run, study, tmp_path / "timed", replicates=70_000)
    table("engine", case="5,000 cells, 70,000 replicates", measured=f"{seconds:.0f} s of processor time")


def test_a_finished_study_of_many_scenarios(table, tmp_path):
    study = LINE | {"replicates": 8, "grid": {"a": list(range(100)), "b": list(range(100))}}
    coverlab.run(study, tmp_path)
    seconds = spent(coverlab.run, study, tmp_path)
    table("engine", case="10,000 finished scenarios, run again", measured=f"{seconds:.1f} s of processor time")


def test_another_programs_records_of_many_scenarios(table, tmp_path):
    each = {}
    for count in (10, 400, 4000):
        estimates = np.random.default_rng(1).normal(size=200 * count)
        records = pd.DataFrame({"g": np.repeat(np.arange(count), 200), "estimate": estimates, "se": 1.0})
        each[count] = 1e3 * spent(coverlab.from_records, records, truth=0, by="g", out=tmp_path / str(count)) / count
    table(
        "engine",
        case="from_records(out=), 400 and 4,000 scenarios",
        measured=f"{each[400]:.1f}, {each[4000]:.1f} ms each",
    )
