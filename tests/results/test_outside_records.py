"""`summarize` keeps apart the rows that differ in a key."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import coverlab
from coverlab import InputError
from folders import contents
from helpers import LINE

RECORDS = pd.DataFrame({"estimate": [3.1, 0.4, 2.9, 0.5, 3.0, 0.6], "se": 0.1})


def values(summary, measure):
    return summary.loc[summary["measure"] == measure, "value"].tolist()


def test_a_studys_own_records_give_its_summary_unaided(run):
    results = run(LINE, grid={"n": [8, 30]}, n="n", targets=["Intercept", "x"], compare_to="fisher")
    records = results.replicates().sample(frac=1, random_state=1)
    found = coverlab.summarize(records, lower="lower", upper="upper", compare_to="fisher")
    found = found.drop(columns="scenario").rename(columns={"scenario_given": "scenario"})
    both = found.merge(results.summary, on=["scenario", "target", "method", "measure"])
    assert len(both) == len(found) and {"rejection", "se_ratio", "overlap"} <= set(both["measure"])
    assert_allclose(both["value_x"], both["value_y"], rtol=1e-8)


def test_rejection_follows_the_limits():
    wide = RECORDS.assign(lower=RECORDS.estimate - 1, upper=RECORDS.estimate + 1)
    summary = coverlab.summarize(wide, truth=0, lower="lower", upper="upper")
    assert values(summary, "rejection") == values(summary, "coverage") == [0.5]


@pytest.mark.parametrize("name", ["target", "Target", "scenario", "scenario_name", "method"])
def test_a_key_is_found_by_name(name):
    assert_allclose(values(coverlab.summarize(RECORDS.assign(**{name: ["a", "b"] * 3})), "mean"), [3, 0.5])


def test_a_column_named_target_may_have_another_use():
    assert_allclose(values(coverlab.summarize(RECORDS.assign(target=1.0), truth="target"), "bias"), [0.75])
    assert_allclose(values(coverlab.summarize(RECORDS.assign(target=["a", "b"] * 3), target=""), "mean"), [1.75])


@pytest.mark.parametrize("labels", [["1.1", "1.10"], ["007", "7"], ["1_12", "11_2"], [f"{10**20}", f"{10**20 + 1}"]])
def test_keys_in_a_file_go_by_value(tmp_path, labels):
    path = tmp_path / "t.csv"
    RECORDS.assign(key=labels * 3, pair=np.repeat([1, 2, 3], 2)).to_csv(path, index=False)
    for role, column in (("by", "key"), ("method", "method"), ("target", "target")):
        summary = coverlab.summarize(path, **{role: "key"})
        assert summary[column].unique().tolist() == labels
        assert_allclose(values(summary, "mean"), [3, 0.5])
    assert_allclose(values(coverlab.summarize(path, by="pair", replicate="key"), "mean"), [1.75, 1.7, 1.8])


@pytest.mark.parametrize(
    ("columns", "choices", "message"),
    [
        ({"method": ["OLS", *["ols"] * 5]}, {}, "row 1: .*both 'OLS' and 'ols'"),
        ({"n": [5, 5, None, 9, 9, 9]}, {"by": "n"}, "row 2: column 'n' is blank .* belongs to no group"),
        ({"t": [1, 1, 2, 3, 4, 5]}, {"truth": "t"}, "row 2: the truth is 2.0 here.*subtract it"),
        ({"t": [1, 1, None, 1, 1, 1]}, {"truth": "t"}, "row 2: the truth is missing"),
        ({"replicate": [1, 1, 2, 2, 3, 3]}, {}, "row 1: this replicate appears twice"),
    ],
)
def test_rows_that_cannot_be_pooled_are_refused(columns, choices, message):
    with pytest.raises(InputError, match=message):
        coverlab.summarize(RECORDS.assign(**columns), **choices)


THEIRS = pd.concat([RECORDS.assign(n=n, t=n / 10) for n in (9, 5)]).assign(method=["b", "a"] * 6)
THEIRS.iloc[2, 0] = np.nan


@pytest.mark.parametrize("truth", [None, "t", "sample(t)"])
def test_a_folders_summary_is_made_again_from_its_records(tmp_path, truth):
    coverlab.summarize(THEIRS, truth=truth, by="n", df=4, hypothesis=3, compare_to="b", out=tmp_path)
    before = contents(tmp_path)
    (tmp_path / "summary.parquet").write_bytes(before["summary.parquet"][:-9])
    (tmp_path / "scenarios.parquet").unlink()
    with pytest.raises(InputError, match=r"summary.parquet.*Summarize the folder itself"):
        coverlab.load(tmp_path)
    coverlab.summarize(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("lost", ["manifest.json", "replicates/s000001*"])
def test_the_same_command_makes_the_rest_again(tmp_path, lost):
    coverlab.summarize(THEIRS, by="n", out=tmp_path)
    before = contents(tmp_path)
    (path := min(tmp_path.glob(lost))).unlink()
    with pytest.raises(InputError, match=f"{path.name}: it is missing.*'summarize' command again"):
        coverlab.summarize(tmp_path)
    with pytest.raises(InputError, match="already holds results"):
        coverlab.summarize(THEIRS, truth=1, by="n", out=tmp_path)
    coverlab.summarize(THEIRS, by="n", out=tmp_path)
    assert contents(tmp_path) == before


def test_the_records_alone_show_that_it_is_the_same_folder(tmp_path):
    coverlab.summarize(THEIRS, by="n", out=tmp_path)
    before = contents(tmp_path)
    (tmp_path / "manifest.json").unlink()
    (tmp_path / "summary.parquet").write_bytes(b"")
    with pytest.raises(InputError, match="already holds results"):
        coverlab.summarize(THEIRS, by="n", level=0.9, out=tmp_path)
    coverlab.summarize(THEIRS, by="n", out=tmp_path)
    assert contents(tmp_path) == before
