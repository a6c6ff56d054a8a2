"""`coverlab.select`: candidate models compared on the user's table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from coverlab.api.dataset import Dataset
from coverlab.data.sample import Sample
from coverlab.estimators.criteria import Contest, has_supremum, read_criterion
from coverlab.estimators.listing import read_candidates
from coverlab.experiment.document import option
from coverlab.experiment.grid import Scenario
from coverlab.experiment.process import words_in
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.statistics import status

_ON_THE_LIKELIHOOD_SCALE = ("aic", "aicc", "bic", "hq", "tic")


def select(
    candidates: Any, data: Any, family: Any = None, criteria: str | Sequence[str] | None = None, missing: str = "refuse"
) -> pd.DataFrame:
    """A row for each candidate: its status, n, k and log-likelihood, and each criterion with its difference and weight.

    All are fitted to the same rows. With `missing="drop"`, a row that any of them lacks is dropped from all.
    A model that is listed twice has its weight in its first row, which a column `same_as` then names.
    """
    given = option(candidates, "candidates")
    dataset = Dataset(data, words_in(given), missing=missing)
    found = read_candidates(
        given, None if family is None else option(family, "family"), dataset, dataset.process, Scenario({})
    )
    dataset.check_finite(["the response", *found.names], [found.response, *found.pool])
    offsets = list(dict.fromkeys(found.offsets))
    dataset.check_finite(["the offset"] * len(offsets), offsets)
    usual = [*_ON_THE_LIKELIHOOD_SCALE, *["cp", "loocv"] * found.gaussian]
    names = [
        read_criterion(item, found) for item in option(usual if criteria is None else criteria, "criteria").items()
    ]
    contest = Contest(Sample(dataset.process, Tape(1, eager=True)), found, names)
    codes, loglik = (np.array(contest.found[name])[:, 0] for name in ("status", "loglik"))
    fitted = has_supremum(codes)
    codes[np.isposinf(loglik) & fitted] = status.NO_MAXIMUM  # a perfect fit
    columns: dict[str, Any] = {
        "status": [status.NAMES[int(code)] for code in codes],
        "n": dataset.process.n,
        "k": found.k,
    }
    columns["loglik"] = np.where(fitted, loglik, np.nan)
    for name in names:
        columns[name] = values = np.where(fitted, np.array(contest.values[name])[found.originals, 0], np.nan)
        columns[f"delta_{name}"] = delta = _differences(values, found.k)
        if name in _ON_THE_LIKELIHOOD_SCALE:
            weights = np.nan_to_num(np.exp(-delta / 2))
            weights[list(found.repeats)] = 0
            columns[f"weight_{name}"] = weights / (weights.sum() or np.nan)
    if found.repeats:
        columns["same_as"] = [found.labels[found.repeats[c]] if c in found.repeats else "" for c in range(len(found))]
    frame = pd.DataFrame(columns, pd.Index(found.labels, name="candidate"))
    frame.attrs["dropped"] = dataset.dropped
    return frame


def _differences(values: np.ndarray, k: np.ndarray) -> np.ndarray:
    """From the smallest value. Perfect fits are at minus infinity, and the smallest of them leave the rest behind."""
    if (perfect := np.isneginf(values)).any():
        return np.where(perfect & (k == k[perfect].min()), 0, np.where(np.isnan(values), np.nan, np.inf))
    least = np.fmin.reduce(values)
    return values - least if least < np.inf else np.full(len(values), np.nan)
