"""The two-sample t test, whose power the noncentral t gives, for tests and benchmarks of `solve`."""

import math
from contextlib import contextmanager
from unittest import mock

from scipy import stats

from coverlab.engine.simulator import Simulator

FOR_POWER = {"so_that": "rejection == 0.8", "between": [8, 100_000], "step": 2}
T_TEST = {
    "replicates": 1000,
    "grid": {"effect": [0.8]},
    "solve": {"n": FOR_POWER},
    "data": {"z": "row > n / 2", "y": "normal(effect * z, 1)"},
    "model": "y ~ z",
    "targets": ["z"],
    "methods": ["fisher"],
}


def power(n, effect, level=0.95):
    critical, shift = stats.t.ppf((1 + level) / 2, n - 2), effect * math.sqrt(n) / 2
    return stats.nct.sf(critical, n - 2, shift) + stats.nct.sf(critical, n - 2, -shift)


def sample_size(effect, wanted=0.8, level=0.95):
    """The smallest even one."""
    return next(n for n in range(4, 10**4, 2) if power(n, effect, level) >= wanted)


@contextmanager
def simulations():
    """Gives a list of all that this process simulates: the plan and the number of replicates."""
    seen, plans, start, play = [], {}, Simulator.__init__, Simulator.run

    def remember(self, plan, *more):
        plans[self] = plan
        start(self, plan, *more)

    def count(self, first, stop):
        seen.append((plans[self], stop - first))
        return play(self, first, stop)

    with mock.patch.object(Simulator, "__init__", remember), mock.patch.object(Simulator, "run", count):
        yield seen


def rows_simulated(seen):
    return sum(plan.process.n * count for plan, count in seen)


def trials(seen):
    return [(plan, count) for plan, count in seen if "solve" in plan.process.key]
