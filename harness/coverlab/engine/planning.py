"""Makes a grid's plans, in several processes if that would take long. Finding a truth is mostly Python's work."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from coverlab import studies
from coverlab.engine import workers
from coverlab.engine.parcels import Parcels, pack, unpack
from coverlab.engine.processes import START_SECONDS
from coverlab.experiment.description import Experiment
from coverlab.studies import Unplanned
from coverlab.studies.heads import positions_of
from coverlab.studies.plan import Frozen, Plan

_TIMED = 5
"""The first populations show how long one takes. Some may have had to compile."""
_TASK_SECONDS = 0.2


def plans(experiment: Experiment, frozen: Mapping[str, Frozen], processes: Callable[[], int]) -> list[Plan]:
    """Those of `studies.plans`. `processes` says how many of those there may be."""
    unplanned = studies.unplanned(experiment, frozen)
    positions = positions_of(one.population for one in unplanned)
    populations = [[unplanned[k] for k in own] for own in positions]
    made, times = list[Plan](), list[float]()
    for population in populations[:_TIMED]:
        started = time.perf_counter()
        made += studies.planned(experiment, population)
        times.append(time.perf_counter() - started)
    rest, each = populations[_TIMED:], statistics.median(times)
    # Only this process has the user's files and code, and what a search has found.
    can_travel = not (experiment.has_code or experiment.unknowns or "covariates" in experiment.keys)
    if can_travel and each * len(rest) > 2 * START_SECONDS and (count := processes()) > 1:
        made += _elsewhere(experiment, rest, max(1, int(_TASK_SECONDS / each)), count)
    else:
        made += studies.planned(experiment, [one for population in rest for one in population])
    studies.check_labels(experiment, made)
    by_position = dict(zip((k for own in positions for k in own), made, strict=True))
    return [by_position[k] for k in range(len(made))]


def _elsewhere(experiment: Experiment, populations: Sequence[list[Unplanned]], size: int, count: int) -> list[Plan]:
    """So many populations at a time."""
    bare = replace(
        experiment, scenarios=experiment.scenarios[:2], null_twins={}, shared={}
    )  # messages ask if there are several
    batches = [populations[start : start + size] for start in range(0, len(populations), size)]
    with workers.local(count, in_python=True) as pool:
        tasks = [pool.submit(_planned, bare, [one for population in batch for one in population]) for batch in batches]
        return [plan for task in tasks for plan in unpack(pool.outcomes(task))]


@workers.few_collections()
def _planned(experiment: Experiment, unplanned: Sequence[Unplanned]) -> Parcels:
    return list(map(bytes, pack(studies.planned(experiment, unplanned))))
