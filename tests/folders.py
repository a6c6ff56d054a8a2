"""For tests of result folders."""

import pandas as pd

from coverlab.experiment import document

MEANS = {
    "seed": 7,
    "replicates": 64,
    "n": 5,
    "grid": {"m": [0, 1, 2]},
    "data": {"y": "normal(m, 1)"},
    "targets": ["mean(y)"],
    "methods": ["fisher"],
}
BOOTSTRAP = {"name": "boot", "bootstrap": "pairs", "resamples": 19}


def assert_same(first, second):
    order = [*first.grid, "method", "target", "level", "measure"]
    summaries = [r.summary.drop(columns="scenario").sort_values(order, ignore_index=True) for r in (first, second)]
    pd.testing.assert_frame_equal(*summaries, check_exact=True)
    pd.testing.assert_frame_equal(_in_order(first), _in_order(second), check_exact=True)


def _in_order(results):
    """The records, with grid values for scenario numbers. Labels stay categorical, since text is slow to sort."""
    frame = results.replicates()
    for name in ("method", "target", "status"):
        frame[name] = frame[name].cat.set_categories(sorted(frame[name].unique()))
    order = [*results.grid, "replicate", "method", "target", "level"]
    return frame.merge(results.scenarios).drop(columns="scenario").sort_values(order, ignore_index=True)


def write(path, study):
    path.write_bytes(document.to_yaml(document.from_python(study)))
    return path


def contents(folder):
    """Every file but the lock, by its path in the folder."""
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
