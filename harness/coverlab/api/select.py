"""`coverlab.select`: candidate models compared on the user's table."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from coverlab.api.dataset import Dataset
from coverlab.api.intervals import one_data_set
from coverlab.errors import InputError
from coverlab.estimators.contest import Contest, has_supremum
from coverlab.estimators.criteria import CRITERIA
from coverlab.experiment.criteria import read_criterion
from coverlab.experiment.document import Field, option
from coverlab.experiment.process import words_in
from coverlab.expressions.syntax import Syntax, parse
from coverlab_kernels.statistics import status


def select(
    candidates: Any,
    data: Any,
    family: Any = None,
    criteria: Any = None,
    missing: str = "refuse",
    seed: int = 1,
    ties: str | None = None,
) -> pd.DataFrame:
    """A row for each candidate: its status, n, k and log-likelihood, and each criterion with its difference and weight.

    All are fitted to the same rows. With `missing="drop"`, a row that any of them lacks is dropped from all.
    A model that is listed twice has its weight in its first row, which a column `same_as` then names.
    `criteria` are as in a selection study, and `seed` gives the splits of a cross-validation.
    """
    given = option(candidates, "candidates")
    dataset = Dataset(data, words_in(given), missing=missing, fit=_formulas_in(given))
    reader = replace(dataset.models(family), ties=None if ties is None else option(ties, "ties"))
    models = reader.candidates(given)
    for events in models.covariates:
        dataset.check_events(events)
    dataset.check_finite(["the response", *models.names], [models.response, *models.pool])
    offsets = list(dict.fromkeys(models.offsets))
    dataset.check_finite(["the offset"] * len(offsets), offsets)
    if criteria is None:
        criteria = [name for name, one in CRITERIA.items() if one.usual and (one.is_deviance or models.gaussian)]
    asked = [read_criterion(item, models, reader) for item in option(criteria, "criteria").items()]
    asked = list({(criterion.name, criterion.identity): criterion for criterion in asked}.values())
    contest = Contest(one_data_set(dataset.process, seed).frame, models, asked)
    codes, loglik = (np.array(contest.quantities[name])[:, 0] for name in ("status", "loglik"))
    fitted = has_supremum(codes)
    codes[np.isposinf(loglik) & fitted] = status.NO_MAXIMUM  # a perfect fit
    columns: dict[str, Any] = {
        "status": [status.NAMES[int(code)] for code in codes],
        "n": dataset.process.n,
        "k": models.k,
    }
    columns["loglik"] = np.where(fitted, loglik, np.nan)
    for criterion in asked:
        if (name := criterion.name) in columns:
            raise InputError(f"the table already has a column '{name}'; give the criterion another name", "criteria")
        columns[name] = values = np.where(fitted, np.array(contest.values[name])[models.originals, 0], np.nan)
        columns[f"delta_{name}"] = delta = _differences(values, models.k)
        if criterion.is_deviance:
            weights = np.nan_to_num(np.exp(-delta / 2))
            weights[list(models.repeats)] = 0
            columns[f"weight_{name}"] = weights / (weights.sum() or np.nan)
    if models.repeats:
        columns["same_as"] = [
            models.labels[models.repeats[c]] if c in models.repeats else "" for c in range(len(models))
        ]
    frame = pd.DataFrame(columns, pd.Index(models.labels, name="candidate"))
    frame.attrs["dropped"] = dataset.dropped
    return frame


def _formulas_in(candidates: Field) -> list[Syntax]:
    """A text that is no formula is a family or a mistake, and is left to their reader."""
    formulas = []
    for text in candidates.texts():
        with suppress(InputError):
            formulas.append(parse(text))
    return formulas


def _differences(values: np.ndarray, k: np.ndarray) -> np.ndarray:
    """From the smallest value. Perfect fits are at minus infinity, and the smallest of them leave the rest behind."""
    if (perfect := np.isneginf(values)).any():
        return np.where(perfect & (k == k[perfect].min()), 0, np.where(np.isnan(values), np.nan, np.inf))
    least = np.fmin.reduce(values)
    return values - least if least < np.inf else np.full(len(values), np.nan)
