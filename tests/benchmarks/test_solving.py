"""The n for 80% power in a two-sample t test, against one run at the answer."""

import itertools

import pytest

import coverlab
from sample_sizes import T_TEST, power, rows_simulated, sample_size, simulations

REPLICATES = 40_000
"""0.005 is then 2.5 errors of a power of 0.8."""


@pytest.mark.parametrize("effect", [0.1, 0.2, 0.5])
def test_solving_for_n(table, seconds, tmp_path, effect):
    study, folders = T_TEST | {"replicates": REPLICATES, "grid": {"effect": [effect]}}, itertools.count()

    def run(study):
        return coverlab.run(study, tmp_path / str(next(folders)))

    with simulations() as seen:
        n = run(study).scenarios["n"].item()
    at_the_answer = {key: value for key, value in study.items() if key != "solve"} | {"n": n}
    solving, one_run = seconds(lambda: run(study)), seconds(lambda: run(at_the_answer))
    in_rows = rows_simulated(seen) / (n * REPLICATES)
    table(
        "solving",
        effect=effect,
        n=str(n),
        noncentral_t=str(sample_size(effect)),
        exact_power=f"{power(n, effect):.4f}",
        seconds=solving,
        runs_by_time=solving / one_run,
        runs_by_rows=in_rows,
    )
    assert abs(power(n, effect) - 0.8) <= 0.005 or n == sample_size(effect)
    assert in_rows <= 5 and solving <= 5 * one_run
