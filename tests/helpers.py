import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from coverlab import studies

ROOT = Path(__file__).parent.parent
LINE = {
    "replicates": 200,
    "n": 30,
    "data": {"x": "normal(0, 1)", "y": "normal(1 + 0.5 * x, exp(0.5 * x))"},
    "model": "y ~ x",
    "targets": ["x"],
    "methods": ["fisher", "hc3"],
}


def rows(results, measure, **where):
    found = results.summary[results.summary["measure"] == measure]
    for name, wanted in where.items():
        found = found[found[name] == wanted]
    assert len(found), f"no {measure} with {where}"
    return found


def value(results, measure, **where):
    (one,) = rows(results, measure, **where)["value"]
    return one


def assert_near(results, measure, expected, slack=0.0, **where):
    """Within four Monte Carlo errors, where `slack` is the expected value's own error."""
    found = rows(results, measure, **where)
    allowed = 4 * np.hypot(found["mcse"], slack)
    assert (abs(found["value"] - expected) <= allowed).all(), f"{found} against {expected}"


def theory(data, **keys):
    (plan,) = studies.plans(studies.read({"n": 200, "data": data, "methods": ["jackknife"], **keys}))
    return next((theories.in_fact for theories in plan.theories.values()), None)


def assert_honest(found, expected, precision):
    """Within its stated error, which is at most so large."""
    assert (abs(found.truth - expected) <= 5 * found.error + 1e-9 * np.abs(expected)).all(), found
    assert (found.error <= precision).all()


def records(results):
    frame = results.replicates().astype({"method": str, "target": str, "status": str})
    return frame.sort_values(["scenario", "replicate", "method", "target", "level"], ignore_index=True)


def command(*args):
    return [sys.executable, "-m", "coverlab", *map(str, args)]


def cli(*args, cwd=None):
    return subprocess.run(command(*args), capture_output=True, text=True, cwd=cwd, timeout=300)


def measured(args, **environment):
    """Seconds and peak megabytes."""
    started = time.perf_counter()
    with subprocess.Popen(
        args, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=os.environ | environment
    ) as child:
        peak = 0
        while child.poll() is None:  # a child's own count, unlike ru_maxrss, leaves out the memory of this process
            with open(f"/proc/{child.pid}/status") as status:
                peak = max([peak, *(int(line.split()[1]) for line in status if line.startswith("VmHWM"))])
            time.sleep(0.005)
    assert child.returncode == 0
    return time.perf_counter() - started, peak / 1024
