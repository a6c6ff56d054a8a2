"""A CSV of a million rows, beside pandas.read_csv.

Reading is what a call on the file takes beyond the same call on a DataFrame. Times are processor times, since pandas
may parse on several cores.
"""

import time
from functools import partial

import numpy as np
import pandas as pd
import pytest

import coverlab

ROWS = 10**6
CALLS = {
    "fit": partial(coverlab.fit, "estimate ~ se + method"),
    "fit with clusters": partial(coverlab.fit, "estimate ~ se + method", cluster="n"),
    "summarize": partial(coverlab.summarize, truth=0, by="n"),
}


@pytest.fixture(scope="module", params=[4, 17], ids="{} decimals".format)
def path(request, tmp_path_factory):
    rng = np.random.default_rng(1)
    columns = {"method": rng.choice(["ols", "hc3"], ROWS), "n": rng.choice([20, 50, 100], ROWS)}
    frame = pd.DataFrame(columns | {"estimate": rng.normal(size=ROWS), "se": rng.uniform(size=ROWS)})
    path = tmp_path_factory.mktemp("reading") / f"{request.param} decimals.csv"
    frame.round(request.param).to_csv(path)
    return path


def processor_seconds(function, argument):
    times = []
    for _ in range(6):
        started = time.process_time()
        function(argument)
        times.append(time.process_time() - started)
    return min(times)


@pytest.mark.parametrize("name", CALLS)
def test_reading_a_million_rows(path, name, table):
    peer, whole = processor_seconds(pd.read_csv, path), processor_seconds(CALLS[name], path)
    reading = whole - processor_seconds(CALLS[name], pd.read_csv(path))
    table("reading", call=name, file=path.stem, whole_s=whole, reading_s=reading, pandas_s=peer, ratio=reading / peer)
