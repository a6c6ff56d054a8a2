import itertools
import os
import signal

import hypothesis
import pytest

import coverlab

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the tests that send one would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    """Worker processes are kept while the environment stays the same, and new ones take two seconds."""
    os.environ.pop("PYTEST_CURRENT_TEST", None)


@pytest.fixture
def run(tmp_path):
    """Run a study, given as a dict with any keys changed, in a folder of its own."""
    numbers = itertools.count()

    def run(study, threads=None, **keys):
        return coverlab.run({**study, **keys}, tmp_path / f"run{next(numbers)}", threads)

    return run
