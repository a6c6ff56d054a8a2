"""`coverlab.estimate`: an expression of summaries and fits, on the user's table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from coverlab.api.dataset import Dataset
from coverlab.api.intervals import apply_method, one_data_set
from coverlab.errors import InputError
from coverlab.experiment.document import Field, option
from coverlab.experiment.estimators import Aims, EstimatorReader
from coverlab.experiment.process import words_in
from coverlab.experiment.steps import read_steps

_EXPRESSIONS = ("model", "subset", "weights", "se", "df", "lower", "upper", "equations", "start", "logpdf")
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
    **method: Any,
) -> Estimated:
    """`expression` is a method's `estimate`, such as "coef(weighted, z)", and the keywords are its other keys.

    `steps` is as in an experiment. A missing value is an error where it would reach the result, unless `missing` is
    "drop", which leaves out each row that lacks a column that is named anywhere.
    """
    if not isinstance(expression, str) or option(expression, "estimate").syntax().kind == "~":
        raise InputError("the estimate comes first, as an expression such as 'mean(y)'; for a formula use fit()")
    written_steps = option(steps, "steps") if steps else None
    fields = [
        option(expression, "estimate"),
        *_expressions(option(method, "method")),
        *_expressions(written_steps, True),
    ]
    names = [name for name in words_in(Field(fields, "")) if name not in (steps or ())]
    dataset = Dataset(data, names, cluster, missing, gaps=True)
    sample = one_data_set(dataset.process, seed)
    scope, models = dataset.analyst(seed), dataset.models()
    read_steps(written_steps, scope, models)
    estimators = EstimatorReader({}, scope, models, Aims([Field(expression, "estimate", "estimate")]))
    applied = apply_method({"estimate": expression}, method, estimators, models, sample, level)
    if applied.statuses[0] in ("invalid_data", "not_estimable", "no_limit"):
        dataset.refuse_gaps()
    value, se, lower, upper = applied.values[:, 0].tolist()
    failed = None if applied.failed is None else int(applied.failed[0])
    draws = None if applied.draws is None else applied.draws[0]
    return Estimated(value, se, lower, upper, applied.statuses[0], dataset.dropped, failed, draws)


def _expressions(given: Field | None, are_steps: bool = False) -> list[Field]:
    """Those that stand in a method, or in steps."""
    fields = []
    for key, inner in given.mapping().items() if given else ():
        if isinstance(inner.value, dict) and (are_steps or key == "family"):
            fields += _expressions(inner)
        elif are_steps or key in _EXPRESSIONS:
            fields.append(inner)
    return fields
