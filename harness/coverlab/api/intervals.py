"""One method's intervals on one data set."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coverlab.data.sample import Batch, Sample
from coverlab.errors import InputError
from coverlab.estimators.estimates import Estimates
from coverlab.experiment.document import option
from coverlab.inference import read_methods
from coverlab.inference.base import Analysis, Setting
from coverlab.inference.variances import StandardError
from coverlab.inference.wald import Wald
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.statistics import intervals, status


@dataclass(frozen=True)
class Found:
    method: str
    """Its label, as a study would give it."""
    values: np.ndarray
    """[estimate se lower upper, target]."""
    statuses: list[str]
    draws: np.ndarray | None
    """[target, draw]."""
    failed: np.ndarray | None
    error: StandardError | None
    """What made the standard errors of a Wald interval."""


def one_data_set(setting: Setting, seed: int = 1) -> Sample:
    return Sample(replace(setting.process, key=(seed,)), Tape(1, eager=True))


def apply_method(
    method: Any,
    options: Mapping[str, Any],
    setting: Setting,
    level: float,
    seed: int,
    estimates: Estimates | None = None,
) -> Found:
    """`method` is a word or a mapping, as in an experiment, and `options` adds to it."""
    if options and not isinstance(method, Mapping):
        method = {
            "python" if callable(method) else method if method in ("plug_in", "likelihood_ratio") else "se": method
        }
    methods = read_methods(option({**method, **options} if options else method, "method"), setting)
    label, chosen = next(iter(methods.items()))
    if len(methods) > 1 or chosen.only:
        raise InputError(
            "give one method that makes an interval; lists of options and tests with 'impose_null' are for studies"
        )
    assert setting.estimand
    labels, sample = setting.estimand.labels, one_data_set(setting, option(seed, "seed").integer(0, 2**64 - 1))
    levels = (option(level, "level").number(0, 1),)
    analysis = Analysis(
        sample, setting.estimand, labels, levels, np.zeros(len(labels)), setting.predicting, wants_draws=True
    )
    if estimates:
        analysis.estimates = estimates
    limits, batch = chosen.attach(analysis), Batch(0, 1)
    cells = np.array(limits.cells)
    if limits.finish:
        limits.finish(batch, cells)
    draws = None if limits.draws is None else np.array(limits.draws)[..., 0]
    failed = None
    if draws is not None and limits.extra is not None:
        failed = np.round(np.nan_to_num(np.asarray(limits.extra)[:, 0, 0], nan=1) * draws.shape[1]).astype(int)
    names = (*status.NAMES, *batch.messages)
    statuses = [names[int(code)] for code in cells[intervals.STATUS, :, 0, 0]]
    error = chosen.se if isinstance(chosen, Wald) else None
    return Found(label, cells[: intervals.STATUS, :, 0, 0], statuses, draws, failed, error)
