"""Interactions of fixed factors in which some combinations of levels have no rows, as with classes within schools."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from coverlab.formulas.spans import Span


def occupied(positions: Sequence[np.ndarray]) -> np.ndarray:
    """From each factor's level [row], the combinations [cell, factor] that occur, the first factor varying slowest."""
    cell = np.zeros(len(positions[0]), int)
    for levels in positions:
        cell, distinct = pd.factorize(cell * (levels.max() + 1) + levels, sort=True)
    a_row_of_each = np.empty(len(distinct), int)
    a_row_of_each[cell] = np.arange(len(cell))
    return np.column_stack([levels[a_row_of_each] for levels in positions])


def aliased(cells: np.ndarray, kept: np.ndarray, margins: Sequence[Sequence[int]]) -> np.ndarray:
    """[cell]: which of the `kept` cells' dummies follow from the margins' dummies and the kept ones before them.

    A margin lists the factors of a table of effects that other terms span. Those effects are identified by the cells
    that have no dummy. So those cells come first, and then each kept cell from the last back gives up its dummy if it
    identifies another effect. These are the coefficients that R's lm reports as NA.
    """
    dummies = []
    for margin in margins:
        codes = np.unique(cells[:, list(margin)], axis=0, return_inverse=True)[1].ravel()
        dummies.append(np.arange(codes.max() + 1)[:, None] == codes)
    order = np.concatenate([np.flatnonzero(~kept), np.flatnonzero(kept)[::-1]])
    rows = np.vstack(dummies)[:, order] / np.sqrt(len(margins))
    adds = np.empty(len(cells), bool)
    adds[order] = np.diag(Span(rows).express(rows)) != 0
    return adds & kept
