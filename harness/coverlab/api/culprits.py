"""Which of a model's columns are to blame for a fit that has no estimate. x is [row, column]."""

import numpy as np

from coverlab.estimators.fitting import Fit

_DEPENDENT = 1e-6
_SECONDS = 5.0


def _standardised(x: np.ndarray) -> np.ndarray:
    """Of root mean square 1, and centred if the first column is an intercept: units and origins do not count."""
    if (x[:, 0] == 1).all():
        x = np.column_stack([x[:, 0], x[:, 1:] - x[:1, 1:]])  # this leaves a constant column exactly 0
        x[:, 1:] -= x[:, 1:].mean(0)
    size = np.sqrt((x * x).mean(0))
    return x / np.where(size > 0, size, 1)


def collinear(x: np.ndarray) -> list[int]:
    """The columns that are linear combinations of those before them."""
    dependent, basis = [], np.empty((len(x), 0))
    for j, column in enumerate(_standardised(x).T / np.sqrt(len(x))):
        for _ in range(2):  # Gram and Schmidt's projection needs a second pass to be accurate
            column = column - basis @ (basis.T @ column)
        if (length := np.linalg.norm(column)) < _DEPENDENT:
            dependent.append(j)
        else:
            basis = np.column_stack([basis, column / length])
    return dependent


def without_information(fit: Fit, x: np.ndarray) -> list[int]:
    """The columns whose coefficients' errors, where the search stopped, are enormous for the columns' spread."""
    root, basis = (np.array(tile)[..., 0] for tile in (fit.root, fit.design.basis))
    errors = np.hypot.reduce(root @ basis, axis=0) * x.std(0)
    return np.flatnonzero(errors > max(100, 1e-3 * errors.max())).tolist()


def separating(x: np.ndarray, side: np.ndarray) -> list[int]:
    """The columns of directions b along which the likelihood rises for ever.

    side [row] is -1 where a row gains as its linear predictor falls without bound (a zero), 1 where it gains as that
    rises (a one, in a binary family), and otherwise 0. So b has side x b >= 0, and x b = 0 where the side is 0. A
    linear program finds the b of least absolute sum, which uses few columns; then again for the rows that it leaves.
    """
    from scipy.optimize import linprog

    has_intercept, unbounded = (x[:, 0] == 1).all(), set[int]()
    cost = np.ones(x.shape[1])
    cost[0] = 1e-3 if has_intercept else 1
    rows = np.unique(np.column_stack([_standardised(x), side]), axis=0)
    signed = np.hstack([rows[:, :-1], -rows[:, :-1]])  # b is its positive part less its negative part
    gains, held = (rows[:, -1:] * signed)[rows[:, -1] != 0], signed[rows[:, -1] == 0]
    while len(gains):
        bounds = np.append(np.zeros(len(gains)), -len(gains))
        constraints = -np.vstack([gains, gains.sum(0)]), bounds, held, np.zeros(len(held))
        solution = linprog(np.tile(cost, 2), *constraints, options={"time_limit": _SECONDS})
        if not solution.success:
            break
        size = solution.x.reshape(2, -1).sum(0)
        unbounded.update(np.flatnonzero(size > _DEPENDENT * size.max()).tolist())
        gains = gains[gains @ solution.x < _DEPENDENT]
    return sorted(unbounded - {0} or unbounded) if has_intercept else sorted(unbounded)
