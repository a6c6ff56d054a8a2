"""Truths that differ in each replicate. Records keep them in a field, and are scored as differences from them."""

import numpy as np

from coverlab_kernels.statistics import status
from coverlab_kernels.statistics.confidence_sets import ROUNDING
from coverlab_kernels.statistics.intervals import ESTIMATE, FIELDS, LOWER, STATUS, UPPER

TRUTH = len(FIELDS) + 1
"""The field after an inference's extra one. Only a study with such a truth has it."""


def offsets(records: np.ndarray, has_sample_truth: np.ndarray) -> np.ndarray:
    """[cell, replicate]: each replicate's truth, NaN if that is not finite, and 0 in a cell whose truth is fixed."""
    truths = np.where(np.isfinite(records[TRUTH]), records[TRUTH], np.nan)
    return np.where(has_sample_truth[:, None], truths, 0.0)


def scored_estimates(records: np.ndarray, has_sample_truth: np.ndarray | None) -> np.ndarray:
    """[cell, replicate]."""
    return records[ESTIMATE] if has_sample_truth is None else records[ESTIMATE] - offsets(records, has_sample_truth)


def differences(records: np.ndarray, has_sample_truth: np.ndarray) -> np.ndarray:
    """The records with their estimates and limits less their `offsets`. A replicate that has no truth has failed."""
    truths, moved = offsets(records, has_sample_truth), records[:TRUTH].copy()
    moved[ESTIMATE] -= truths
    for limit in (moved[LOWER], moved[UPPER]):
        limit -= truths
        limit[abs(limit) < ROUNDING * abs(truths)] = 0.0  # a tie, which the difference alone would not show
    is_lacking = np.isnan(truths)
    moved[:STATUS, is_lacking] = np.nan
    moved[STATUS, is_lacking & (moved[STATUS] <= status.BOUNDARY)] = status.NOT_ESTIMABLE
    return moved
