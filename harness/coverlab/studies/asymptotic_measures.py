"""What large-sample theory says that a method's standard error and coverage will be."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from coverlab.inference.base import Method
from coverlab.inference.wald import critical_values
from coverlab.population.scores import with_error
from coverlab.truth.estimand import Truth
from coverlab.truth.theory import Theory


@np.errstate(all="ignore")
def asymptotic_measures(
    method: Method, theory: Theory, truths: Sequence[Truth], n: int, levels: Sequence[float]
) -> dict[str, np.ndarray]:
    """Those that the method has, each [level, target, scrambling]. `theory` is its estimator's."""
    assert method.estimator
    if method.inference.is_test:
        return {}
    measures, se = {}, np.sqrt(np.maximum(theory.variance, 0) / n)
    if (variance := method.inference.asymptotic_variance(theory.asymptotics, method.estimator)) is not None:
        measures["asymptotic_model_se"] = np.sqrt(variance / n)
    if (variance := method.inference.asymptotic_interval_variance(theory.asymptotics, method.estimator)) is not None:
        half_width = critical_values(levels)[:, None, None] * np.sqrt(variance / n)
        error = np.where([truth.is_supplied for truth in truths], theory.error, 0)
        bias = with_error(theory.truth - [truth.value for truth in truths], error)
        below, above = (special.ndtr((side * half_width - bias) / se) for side in (-1, 1))
        measures["asymptotic_coverage"] = above - below
    if measures:
        measures = {"asymptotic_se": se, **measures}
    return {name: np.broadcast_to(value, (len(levels), *se.shape)) for name, value in measures.items()}
