"""Each shipped experiment gives the records and the summary that it gave before.

The other tests say that these are right. This one says that a change which should move nothing has moved nothing.
After a change that should, run this file as a script, with the names of the experiments to pin again.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import coverlab
from coverlab.engine import lanes

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).parent / "pinned"
EXPERIMENTS = sorted(path.stem for path in (ROOT / "experiments").glob("*.yaml"))
REPLICATES = 40
ROWS_PINNED = 150
KEYS = ["scenario", "replicate", "method", "target", "level", "measure"]


def in_order(table):
    table = table.astype({name: str for name in table if not pd.api.types.is_numeric_dtype(table[name])})
    return table.sort_values([key for key in KEYS if key in table], ignore_index=True)


def some_rows(table):
    return in_order(table).sample(min(ROWS_PINNED, len(table)), random_state=0).sort_index()


def run(name, folder):
    return coverlab.run(ROOT / f"experiments/{name}.yaml", folder, replicates=REPLICATES)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_a_shipped_experiment_is_unchanged(name, tmp_path):
    results = run(name, tmp_path)
    assert results.finished and results.summary.query("measure == 'failed'")["value"].max() < 0.2

    pinned = pd.read_parquet(PINNED / f"{name}-records.parquet")
    pd.testing.assert_frame_equal(some_rows(results.replicates())[pinned.columns], pinned, rtol=1e-9, atol=1e-11)

    pinned = pd.read_parquet(PINNED / f"{name}-summary.parquet")
    keys = [key for key in KEYS if key in pinned]
    summary = pinned[keys].merge(results.summary.astype(pinned[keys].dtypes), how="left")  # new measures may come
    np.testing.assert_allclose(summary["value"], pinned["value"], rtol=1e-6, atol=1e-9)
    # An error is the root of a variance, so that of a constant is the root of some rounding.
    np.testing.assert_allclose(summary["mcse"] ** 2, pinned["mcse"] ** 2, rtol=2e-6, atol=1e-15)


@pytest.mark.long
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_it_is_the_same_in_two_lanes(name, tmp_path, monkeypatch):
    wide = in_order(run(name, tmp_path / "wide").replicates())
    monkeypatch.setattr(lanes, "_LARGEST_TILES", {2: 2**28})
    pd.testing.assert_frame_equal(in_order(run(name, tmp_path / "narrow").replicates()), wide, check_exact=True)


def pin(name):
    with tempfile.TemporaryDirectory() as folder:
        results = run(name, folder)
        some_rows(results.replicates()).to_parquet(PINNED / f"{name}-records.parquet", compression="zstd")
        summary = some_rows(results.summary)
        columns = [column for column in [*KEYS, "value", "mcse"] if column in summary]
        summary[columns].to_parquet(PINNED / f"{name}-summary.parquet", compression="zstd", index=False)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        pin(name)
