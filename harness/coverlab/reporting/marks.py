"""What a reader must know about a row of a summary before trusting it. Tables and figures share these."""

import math

import numpy as np
import pandas as pd

from coverlab.measures import MEASURES
from coverlab.measures.definition import Basis
from coverlab.measures.heavy_tails import Reported, rest_on_few

OFF_NOMINAL, PARTIAL, HEAVY = "*", "\N{DAGGER}", "\N{DOUBLE DAGGER}"
SHARE = "(share used)"
"""A column for `share_used`, with a name that no grid name can have."""
_CELL = ["scenario", "method", "target", "level"]
_NOMINAL = [name for name, measure in MEASURES.items() if measure.is_nominal]
_FROM_THEORY = [name for name, measure in MEASURES.items() if measure.basis is Basis.THEORY]
_CONDITIONAL = [name for name, measure in MEASURES.items() if measure.basis is Basis.SOME_REPLICATES]
"""These are of some replicates by definition, so only failures make them partial."""
_MEDIANS = {name: [one.name for one in MEASURES.values() if one.median_of == name] for name in MEASURES}
"""By the mean whose share they have, since a median leaves out the later replicates without their having failed."""


def off_nominal(summary: pd.DataFrame) -> pd.Series:
    """Coverage that a two-sided test at 5% would tell from its level.

    The binomial variance is that at the level. What the reported error has beyond a binomial one, from a computed
    truth or the mean estimate, is added to it.
    """
    level, value, used = summary["level"], summary["value"], summary["used"].clip(lower=1)
    beyond = (summary["mcse"] ** 2 - value * (1 - value) / used).clip(lower=0)
    error = (level * (1 - level) / used + beyond) ** 0.5
    return summary["measure"].isin(_NOMINAL) & ((value - level).abs() > 1.959964 * error)


def share_used(summary: pd.DataFrame) -> pd.Series:
    """The share of its cell's replicates that each row rests on; 1 for a row that is not from replicates."""
    measure, used = summary["measure"], summary["used"].astype(float)
    for mean, medians in _MEDIANS.items():
        if measure.isin(medians).any():
            of_mean = used.where(measure == mean).groupby([summary[key] for key in _CELL], dropna=False)
            used = used.mask(measure.isin(medians), of_mean.transform("max"))
    failed = summary[["used", "value"]].where(measure == "failed")

    def within(keys: list[str]) -> pd.DataFrame:
        return failed.groupby([summary[key] for key in keys], dropna=False).transform("max")

    # A band, a candidate's `selected` and the model average have no `failed` row of their own.
    cell = within(_CELL).fillna(within(_CELL[:2])).fillna(within(_CELL[:1]))
    attempted, share_failed = cell["used"], cell["value"]
    share = (used / attempted).where(~measure.isin(_CONDITIONAL), 1 - share_failed)
    never_defined = (used == 0) & ~(share_failed > 0)
    return share.mask(measure.isin(_FROM_THEORY) | never_defined).fillna(1.0)


def heavy_tailed(summary: pd.DataFrame) -> pd.Series:
    comparisons = summary.groupby(["scenario", "target", "level"], dropna=False).ngroup()
    columns = (summary[name].tolist() for name in ("method", "measure", "value", "mcse", "used"))
    return pd.Series(np.array(rest_on_few(map(Reported, comparisons.tolist(), *columns)), bool), summary.index)


def percent(share: float) -> str:
    """A share below 1, which never reads as all or none unless it is."""
    if share > 0.99:
        return ">99%"
    return "<1%" if 0 < share < 0.01 else f"{math.floor(100 * share + 0.5)}%"
