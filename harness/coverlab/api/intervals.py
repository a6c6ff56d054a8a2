"""One method's intervals on one data set."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coverlab.api.dataset import Dataset
from coverlab.data.process import Process
from coverlab.data.sample import Sample
from coverlab.errors import InputError
from coverlab.estimators.estimates import Estimates
from coverlab.experiment.analyst import AnalystScope
from coverlab.experiment.document import Field, option
from coverlab.experiment.estimators import Estimation
from coverlab.experiment.method_lists import WORDS, Options
from coverlab.experiment.methods import Estimators, MethodReader
from coverlab.experiment.models import ModelReader
from coverlab.inference.base import Analysis, Inference, Records, Setting
from coverlab.inference.standard_errors import STANDARD_ERRORS
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.statistics import intervals, status
from coverlab_kernels.statistics.hypotheses import P_VALUE


@dataclass(frozen=True)
class Applied:
    """What a method made of the table."""

    method: str
    """Its label, as a study would give it."""
    values: np.ndarray
    """[estimate se lower upper, target]."""
    statuses: list[str]
    draws: np.ndarray | None
    """[target, draw]."""
    failed: np.ndarray | None
    """[target]: how many resamples had no estimate."""
    inference: Inference
    analysis: Analysis
    p_value: float = math.nan
    df: tuple[float, ...] = ()
    """Of a test's reference distribution."""


@dataclass(frozen=True)
class OneEstimator:
    """The `Estimators` of a call that has said what is estimated, so that its method may not."""

    estimation: Estimation

    @property
    def scope(self) -> AnalystScope:
        return self.estimation.scope

    @property
    def labels(self) -> tuple[str, ...]:
        return self.estimation.estimator.labels

    def read(self, own: Options) -> Estimation:
        for key, field in own.items():
            raise field.error(f"'{key}' would change what is estimated; give it to fit(), or use estimate()")
        return self.estimation


def one_data_set(process: Process, seed: int = 1) -> Sample:
    return Sample(replace(process, key=(option(seed, "seed").integer(0, 2**64 - 1),)), Tape(1, eager=True))


def apply_method(
    method: Any,
    options: Mapping[str, Any],
    estimators: Estimators,
    models: ModelReader,
    sample: Sample,
    level: float,
    predicting: bool = False,
    estimates: Estimates | None = None,
    curve: tuple[str, ...] = (),
    steps: Field | None = None,
    testing: bool = False,
) -> Applied:
    """`method` is a word or a mapping, as in an experiment, and `options` adds to it.

    `estimates` are the estimator's on the sample, if they are at hand. `curve` names the targets that are
    a curve's points. A permutation reads the `steps` again.
    """
    levels = (option(level, "level").number(0, 1),)
    setting = Setting(None, sample.process, levels, predicting, on_a_table=True, curve=curve)
    method = _merged(method, options)
    if isinstance(models.scope, Dataset) and (cluster := _cluster_for(method, models.scope)):
        method = _merged(method, {"cluster": cluster})
    methods = MethodReader(setting, models, estimators, steps).methods(option(method, "method"))
    label, one = next(iter(methods.items()))
    inference, labels = one.inference, one.labels
    if len(methods) > 1:
        raise InputError("give one method; lists of options are for studies")
    if inference.is_test and not testing:
        raise InputError("this is a test; use coverlab.test(), or with 'impose_null' add interval='inverted'")
    sample = sample.clustered_by(one.clusters)
    analysis = Analysis(sample, one.estimator, labels, levels, np.zeros(len(labels)), predicting, wants_draws=True)
    if estimates and not (one.user or one.clusters):
        analysis.estimates = estimates
    records = inference.attach(analysis)
    sample.callbacks.check()
    return _read(label, inference, records, analysis)


def _merged(method: Any, options: Mapping[str, Any]) -> Any:
    if not options:
        return method
    if isinstance(method, Mapping):
        return {**method, **options}
    if callable(method):
        return {"python": method, **options}
    return {method if method in WORDS else "se": method, **options}


def _cluster_for(method: Any, dataset: Dataset) -> str:
    """The table's `cluster` where the method must have it as its own: two ways, or the periods that blocks are of."""
    keys = {str(key).lower(): value for key, value in method.items()} if isinstance(method, Mapping) else {"se": method}
    if "cluster" in keys:
        return ""
    if dataset.one_way and str(keys.get("bootstrap")).strip().lower() == "block":
        return f"`{dataset.one_way}`"
    return dataset.two_way if _takes_clusters(keys) else ""


def _takes_clusters(keys: Mapping[str, Any]) -> bool:
    if keys.keys() & {"bootstrap", "permute"} or ("test" in keys and "se" not in keys):
        return True
    se = STANDARD_ERRORS.get(str(keys.get("se")).strip().lower())
    return se is not None and (se.by_cluster or se.over_time)


def _read(label: str, inference: Inference, records: Records, analysis: Analysis) -> Applied:
    cells, batch = np.array(records.cells), analysis.sample.batch
    if records.finish:
        records.finish(batch, cells)
    draws = failed = None
    if records.draws is not None:
        draws = np.array(records.draws)[..., 0]
        if records.extra is not None:
            failed = np.round(np.nan_to_num(np.asarray(records.extra)[:, 0, 0], nan=1) * draws.shape[1]).astype(int)
    names = (*status.NAMES, *batch.messages)
    statuses = [names[int(code)] for code in cells[intervals.STATUS, :, 0, 0]]
    p_value = float(cells[P_VALUE, 0, 0, 0]) if inference.is_test else math.nan
    df = () if records.df is None else tuple(np.asarray(records.df)[:, 0].tolist())
    return Applied(label, cells[: intervals.STATUS, :, 0, 0], statuses, draws, failed, inference, analysis, p_value, df)
