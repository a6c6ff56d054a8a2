"""Each mistake is reported with its line and its cause, by `check`, before anything is simulated."""

import pytest

import coverlab
from coverlab import InputError

FILE = """\
solve:
  {}
data:
  z: row > n / 2
  y: normal(effect * z, 1)
model: y ~ z
methods: [fisher, hc3]
{}
"""
GRID, FIXED = "grid: {effect: [1]}", "n: 20"
POWER = "so_that: rejection == 0.8, method: hc3, target: z"


@pytest.mark.parametrize(
    ("entry", "rest", "line", "message"),
    [
        ("n: 3", GRID, 2, "'n' must be a mapping"),
        (f"n: {{{POWER}}}", GRID, 2, "'n' needs 'between'"),
        (f"n: {{{POWER}, betwen: [8, 80]}}", GRID, 2, "Did you mean 'between'"),
        (f"n: {{{POWER}, between: [80, 8]}}", GRID, 2, "two numbers, the smaller first"),
        (f"n: {{{POWER}, between: 80}}", GRID, 2, "two numbers"),
        (f"n: {{{POWER}, between: [0, 80]}}", GRID, 2, "a whole number from 1"),
        (f"n: {{{POWER}, between: [8, 80], step: 50}}", GRID, 2, "at least two multiples"),
        (f"n: {{{POWER}, between: [8, 80], level: 0.9}}", GRID, 2, "0.9 is not a level"),
        (f"n: {{{POWER}, between: [8, 80]}}", f"{GRID}\nlevel: [0.9, 0.95]", 2, "needs 'level'"),
        (f"n: {{{POWER}, between: [8, 80]}}", f"{GRID}\nn: 20", 2, "both solved for and given"),
        (f"n: {{{POWER}, between: [8, 80]}}", f"{GRID}\nexclude: n > 5", 9, "'exclude' cannot use 'n'"),
        (f"n: {{{POWER}, between: [8, 80]}}", f"{GRID}\ncluster_size: n / 4", 2, "needs a 'step'"),
        (f"n: {{{POWER}, between: [8, 80]}}", f"{GRID}\ncommon_draws: [efect]", 9, "Did you mean 'effect'"),
        (f"effect: {{{POWER}, between: [0, 3]}}", f"{GRID}\nn: 20", 2, "both solved for and given"),
        (f"effect: {{{POWER}, between: [0, 3], step: 0}}", FIXED, 2, "a number above 0"),
        (f"effect: {{{POWER}, between: [0, inf]}}", FIXED, 2, "must be a number"),
        (f"effect: {{{POWER}, between: [0, 3]}}\n  n: {{{POWER}, between: [8, 80]}}", "", 2, "depends on 'n'"),
        (f"n: {{{POWER}, between: [8, 80]}}\n  effect: {{{POWER}, between: [0, 3]}}", "", 2, "depends on 'effect'"),
        (f"other: {{{POWER}, between: [0, 3]}}", f"{GRID}\nn: 20", 2, "nothing uses 'other'"),
        (f"level: {{{POWER}, between: [0, 3]}}", FIXED, 2, "the results have a column of that name"),
        ("n: {so_that: rejection > 0.8, between: [8, 80]}", GRID, 2, "must be an equation"),
        ("n: {so_that: rejection == 0.8, between: [8, 80]}", GRID, 2, "needs 'method', since .* fisher, hc3"),
        ("n: {so_that: rejection == 0.8, between: [8, 80], method: hc2}", GRID, 2, "unknown method 'hc2'"),
        ("n: {so_that: rejection == 0.8, between: [8, 80], method: hc3}", GRID, 2, "needs 'target'"),
        ("n: {so_that: rejection == 0.8, between: [8, 80], method: hc3, target: x}", GRID, 2, "unknown target 'x'"),
        ("n: {so_that: rejection == 80, between: [8, 80], method: hc3}", GRID, 2, "between 0 and 1, and it is 80"),
        ("n: {so_that: power == 0.8, between: [8, 80], method: hc3}", GRID, 2, "unknown measure 'power'"),
        ("n: {so_that: power == 0.8, between: [8, 80]}", GRID, 2, "unknown name 'power'"),
        ("n: {so_that: overlap == 0.8, between: [8, 80], method: hc3}", GRID, 2, "no measure 'overlap' here"),
        ("n: {so_that: asymptotic_se == 0.1, between: [8, 80]}", GRID, 2, "not estimated from replicates"),
        ("effect: {so_that: y == 1, between: [0, 3]}", FIXED, 2, "'y' is a column"),
        ("effect: {so_that: sample(mean(y)) == 1, between: [0, 3]}", FIXED, 2, "needs population values"),
        ("effect: {so_that: mean(w) == 1, between: [0, 3]}", FIXED, 2, "unknown name 'w'"),
    ],
)
def test_a_mistake(tmp_path, entry, rest, line, message):
    (path := tmp_path / "study.yaml").write_text(FILE.format(entry, rest))
    with pytest.raises(InputError, match=rf"study\.yaml, line {line}: .*{message}"):
        coverlab.check(path)


def test_code_that_always_raises_is_reported(run):
    def broken(data):
        raise KeyError("weight")

    study = {"data": {"y": "normal(1, 1)"}, "targets": ["mean(y)"], "methods": [broken], "replicates": 100}
    with pytest.raises(InputError, match=r"'broken' has no rejection .*KeyError"):
        run(study, threads=1, solve={"n": {"so_that": "rejection == 0.8", "between": [4, 50]}})
