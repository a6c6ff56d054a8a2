"""Ratios are collected as the benchmarks run, printed, and with --write-docs put into docs/performance.md."""

import os
import re
import time
from collections import defaultdict
from unittest import mock

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest

from helpers import ROOT

TABLES = defaultdict(list)


def pytest_addoption(parser):
    parser.addoption("--write-docs", action="store_true", help="rewrite the tables of docs/performance.md")


@pytest.fixture(autouse=True)
def same_environment():
    """Dask leaves MALLOC_TRIM_THRESHOLD_ behind, which would slow every later NumPy peer up to five times."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def table():
    """Add a row to one of the tables."""
    return lambda name, **row: TABLES[name].append({key.replace("_", " "): cell for key, cell in row.items()})


@pytest.fixture
def seconds():
    """The best time of a call, after one that warms it."""

    def best(function, budget=0.5):
        function()
        times, stop = [], time.perf_counter() + budget
        while len(times) < 2 or time.perf_counter() < stop:
            started = time.perf_counter()
            function()
            times.append(time.perf_counter() - started)
        return min(times)

    return best


def markdown(rows):
    def text(cell):
        return cell if isinstance(cell, str) else f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"

    lines = [list(rows[0]), ["---"] * len(rows[0]), *([text(cell) for cell in row.values()] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def pytest_terminal_summary(terminalreporter, config):
    page = ROOT / "docs/performance.md"
    for name, rows in TABLES.items():
        terminalreporter.write(f"\n{name}\n{markdown(rows)}")
        if config.getoption("--write-docs"):
            pattern = rf"(<!-- {name} -->\n\n)(\|.*\n)*"
            page.write_text(re.sub(pattern, lambda found, rows=rows: found[1] + markdown(rows), page.read_text()))
