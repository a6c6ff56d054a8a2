"""How few replicates a Monte Carlo error rests on, in the cells where that is too few.

The error of a mean of n terms is made of their squared distances from it. It rests on Kish's effective number of
those, which is n over the terms' kurtosis. Where the terms have no finite variance, that stays small as n grows.
"""

import numpy as np

from coverlab.measures.definition import Basis, Group, measure
from coverlab.measures.monte_carlo import Measured, Powers, shifted
from coverlab.measures.sums import IntervalSums

_ORDINARY_KURTOSIS = 500
"""The squares of normal estimates have 15, and the variances of a sandwich in a small sample about 100."""
_ENOUGH = 50
_NEARLY_CONSTANT = 1e-6
"""With a smaller variance over the mean square, rounding could pass for kurtosis."""


def _effective_number(terms: Powers) -> Measured:
    """It describes this run and estimates nothing, so it has no error and counts no replicates as used."""
    n, _, squares, _, fourth_powers = shifted(np.array(terms), -terms.total / terms.used)
    kurtosis = n * (fourth_powers / squares) / squares
    is_heavy = (kurtosis > _ORDINARY_KURTOSIS + n / _ENOUGH) & (squares > _NEARLY_CONSTANT * terms.squares)
    return Measured(np.where(is_heavy, n / kurtosis, np.nan), mcse=np.full(n.shape, np.nan), used=np.zeros(n.shape))


def any_are_heavy(sums: IntervalSums) -> bool:
    """Whether some cell has one of these measures. Few studies do, and this is quicker than the three formulas."""
    if sums.attempted.max() <= _ORDINARY_KURTOSIS:  # no kurtosis exceeds the number of terms
        return False
    terms = np.concatenate([sums.squared_deviations, sums.model_variances, sums.bounded_widths], axis=1)
    return bool(np.isfinite(_effective_number(Powers(*terms)).value).any())


@measure(
    Group.TAILS,
    "how many replicates the error of the estimates' spread rests on",
    goes_with="empirical_se",
    basis=Basis.SOME_REPLICATES,
)
def effective_estimates(sums: IntervalSums) -> Measured:
    return _effective_number(sums.squared_deviations)


@measure(
    Group.TAILS,
    "how many replicates the error of the model standard error rests on",
    goes_with="model_se",
    basis=Basis.SOME_REPLICATES,
)
def effective_errors(sums: IntervalSums) -> Measured:
    return _effective_number(sums.model_variances)


@measure(
    Group.TAILS,
    "how many replicates the error of the mean width rests on",
    goes_with="width",
    basis=Basis.SOME_REPLICATES,
)
def effective_widths(sums: IntervalSums) -> Measured:
    return _effective_number(sums.bounded_widths)
