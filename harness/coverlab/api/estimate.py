"""`coverlab.estimate`: an expression of summaries and fits, on the user's table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from coverlab.api.dataset import Dataset, named_cluster
from coverlab.api.intervals import apply_method, one_data_set
from coverlab.data.sample import Sample
from coverlab.errors import InputError
from coverlab.experiment.analyst import AnalystScope
from coverlab.experiment.document import Field, option
from coverlab.experiment.estimators import Aims, EstimatorReader
from coverlab.experiment.models import ModelReader
from coverlab.experiment.process import words_in
from coverlab.experiment.steps import read_steps

_EXPRESSIONS = (
    *("model", "subset", "weights", "equations", "start", "logpdf"),
    *("estimate", "se", "df", "lower", "upper", "statistic", "reference", "permute", "cluster", "lags", "bandwidth"),
)
"""The keys of a step or a method whose text may name columns."""


@dataclass(frozen=True)
class Estimated:
    estimate: float
    se: float
    """NaN, like the limits, if no inference was asked for or there is none."""
    lower: float
    upper: float
    status: str
    """"ok", "boundary", or why there is no result."""
    dropped: int
    """Rows with missing values."""
    failed_resamples: int | None = None
    draws: np.ndarray | None = field(default=None, repr=False)
    """A bootstrap's."""


def estimate(
    expression: str,
    data: Any,
    steps: Mapping[str, Any] | None = None,
    level: float = 0.95,
    seed: int = 1,
    cluster: Any = None,
    missing: str = "refuse",
    periods: str | None = None,
    **method: Any,
) -> Estimated:
    """`expression` is a method's `estimate`, such as "coef(weighted, z)", and the keywords are its other keys.

    `steps` is as in an experiment. A missing value is an error where it would reach the result, unless `missing` is
    "drop", which leaves out each row that lacks a column that is named anywhere. `cluster` is the table's, as for
    `fit`, so the method's own is given as `periods`.
    """
    if not isinstance(expression, str) or option(expression, "estimate").syntax().kind == "~":
        raise InputError("the estimate comes first, as an expression such as 'mean(y)'; for a formula use fit()")
    method = with_periods(method, periods)
    analysis = analysis_of(data, {**method, "estimate": expression}, steps, seed, cluster, missing)
    aims, dataset = Aims([Field(expression, "estimate", "estimate")]), analysis.dataset
    estimators = EstimatorReader({}, analysis.scope, analysis.models, aims)
    applied = apply_method({"estimate": expression}, method, estimators, analysis.models, analysis.sample, level)
    if applied.statuses[0] in ("invalid_data", "not_estimable", "no_limit"):
        dataset.refuse_gaps()
    value, se, lower, upper = applied.values[:, 0].tolist()
    failed = None if applied.failed is None else int(applied.failed[0])
    draws = None if applied.draws is None else applied.draws[0]
    return Estimated(value, se, lower, upper, applied.statuses[0], dataset.dropped, failed, draws)


def with_periods(method: Mapping[str, Any], periods: str | None) -> dict[str, Any]:
    return dict(method) if periods is None else {**method, "cluster": periods}


class TableAnalysis(NamedTuple):
    """A table with the analyst's steps, ready for a method."""

    dataset: Dataset
    sample: Sample
    scope: AnalystScope
    models: ModelReader
    steps: Field | None


def analysis_of(
    data: Any, method: Mapping[str, Any], steps: Mapping[str, Any] | None, seed: int, cluster: Any, missing: str
) -> TableAnalysis:
    written_steps = option(steps, "steps") if steps else None
    fields = [*_expressions(option(method, "method")), *_expressions(written_steps, True)]
    names = [name for name in words_in(Field(fields, "")) if name not in (steps or ())]
    cluster = named_cluster(cluster, [one for one in fields if one.key == "model"])
    dataset = Dataset(data, names, cluster, missing, gaps=True)
    sample = one_data_set(dataset.process, seed)
    scope, models = dataset.analyst(seed), dataset.models()
    read_steps(written_steps, scope, models)
    return TableAnalysis(dataset, sample, scope, models, written_steps)


def _expressions(given: Field | None, are_steps: bool = False) -> list[Field]:
    """Those that stand in a method, or in steps."""
    fields = []
    for key, inner in given.mapping().items() if given else ():
        if isinstance(inner.value, dict) and (are_steps or key == "family"):
            fields += _expressions(inner)
        elif are_steps or key in _EXPRESSIONS:
            fields.append(inner)
    return fields
