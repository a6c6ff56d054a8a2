"""What large-sample theory says that a method's standard error and coverage will be.

A formula gives its value for each scrambling of the quadrature's points, whose spread is its error. It gives None
where the method has no such limit.
"""

import numpy as np

from coverlab.measures.definition import Basis, Group, Table, measure
from coverlab.measures.sums import LargeSample


@measure(Group.ASYMPTOTIC, "the estimator's limit less the truth", needs_truth=True, basis=Basis.THEORY)
def asymptotic_bias(theory: LargeSample) -> np.ndarray:
    return theory.bias


@measure(Group.ASYMPTOTIC, "the estimator's standard error in large samples", basis=Basis.THEORY)
def asymptotic_se(theory: LargeSample) -> np.ndarray:
    return theory.se


@measure(Group.ASYMPTOTIC, "what the reported standard error tends to", basis=Basis.THEORY)
def asymptotic_model_se(theory: LargeSample) -> np.ndarray | None:
    return theory.model_se


@measure(
    Group.ASYMPTOTIC,
    "what large-sample theory predicts for the coverage",
    needs_truth=True,
    basis=Basis.THEORY,
    tables=Table.INTERVALS,
    column=8,
)
def asymptotic_coverage(theory: LargeSample) -> np.ndarray | None:
    """The chance that a normal estimate lies within half a width of the truth.

    It is curved in the bias, so the scramblings' mean would be too low. They give its error alone.
    """
    from scipy.special import ndtr  # showing stored results starts sooner without SciPy

    if theory.half_width is None:
        return None

    def chance(half_width: np.ndarray, bias: np.ndarray, se: np.ndarray) -> np.ndarray:
        return ndtr((half_width - bias) / se) - ndtr((-half_width - bias) / se)

    by_scrambling = chance(theory.half_width, theory.bias, theory.se)
    at_the_mean = chance(theory.half_width, theory.bias.mean(-1, keepdims=True), theory.se)
    return by_scrambling + (at_the_mean - by_scrambling).mean(-1, keepdims=True)
