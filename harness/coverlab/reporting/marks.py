"""What a reader must know about a row of a summary before trusting it. Tables and figures share these."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from coverlab.measures import MEASURES
from coverlab.measures.definition import Basis
from coverlab.measures.heavy_tails import Reported, rest_on_few
from coverlab.store.results import StoredResults

OFF_NOMINAL, PARTIAL, HEAVY = "*", "\N{DAGGER}", "\N{DOUBLE DAGGER}"
SHARE, IS_HEAVY, IS_OFF, NULL, NOMINAL, REACH = (
    f"({name})" for name in ("share used", "heavy tails", "off nominal", "null holds", "nominal", "reach")
)
"""The columns of `of`, with names that no grid name can have."""
NEARLY_ALL = 0.99
"""A greater share is not written beside its dagger."""
_CELL = ["scenario", "method", "target", "level"]
_OF_COVERAGE = [name for name, measure in MEASURES.items() if measure.is_nominal]
_FROM_THEORY = [name for name, measure in MEASURES.items() if measure.basis is Basis.THEORY]
_CONDITIONAL = [name for name, measure in MEASURES.items() if measure.basis is Basis.SOME_REPLICATES]
"""These are of some replicates by definition, so only failures make them partial."""
_MEDIANS = {name: [one.name for one in MEASURES.values() if one.median_of == name] for name in MEASURES}
"""By the mean whose share they have, since a median leaves out the later replicates without their having failed."""


def of(results: StoredResults) -> pd.DataFrame:
    """A row for each of the summary's."""
    summary, null = results.summary, null_holds(results)
    nominal = summary["level"].where(summary["measure"].isin(_OF_COVERAGE), (1 - summary["level"]).where(null == 1))
    columns = {SHARE: share_used(summary), IS_HEAVY: heavy_tailed(summary), NULL: null, NOMINAL: nominal}
    return pd.DataFrame(columns | {REACH: _reach(summary, nominal), IS_OFF: off_nominal(summary, nominal)})


def off_nominal(summary: pd.DataFrame, nominal: pd.Series) -> pd.Series:
    return (summary["value"] - nominal).abs() > _reach(summary, nominal)


def _reach(summary: pd.DataFrame, nominal: pd.Series) -> pd.Series:
    """How far a share may lie from its nominal value before a two-sided test at 5% tells them apart.

    The binomial variance is that at the nominal value. What the reported error has beyond a binomial one, from a
    computed truth or the mean estimate, is added to it.
    """
    value, used = summary["value"], summary["used"].clip(lower=1)
    beyond = (summary["mcse"] ** 2 - value * (1 - value) / used).clip(lower=0)
    return 1.959964 * (nominal * (1 - nominal) / used + beyond) ** 0.5


def null_holds(results: StoredResults) -> pd.Series:
    """For a row of `rejection`: 1 where it is a size, and 0 where it is a power. NaN if that is not known.

    `null_when` says which. Without it, the null holds where the truth is the hypothesis, to within its own error.
    """
    summary, manifest = results.summary, results.manifest
    rejections = summary[summary["measure"] == "rejection"]
    if "null_when" in manifest:
        return rejections["scenario"].isin(manifest["null_when"]["scenarios"]).astype(float).reindex(summary.index)
    truths = summary[summary["measure"] == "truth"]
    hypotheses, usual = _hypotheses(manifest), manifest.get("summarized", {}).get("hypothesis", math.nan)
    holds = {}
    for *cell, truth, error in zip(*(truths[name].tolist() for name in (*_CELL, "value", "mcse")), strict=True):
        scenario, _, target, _ = cell
        hypothesis = hypotheses.get((scenario, target), usual)
        if not math.isnan(truth - hypothesis) and manifest.get("truth", {}).get(target) != "sample":
            holds[tuple(cell)] = abs(truth - hypothesis) <= 4 * np.nan_to_num(error) + 1e-9 * abs(hypothesis)
    cells = zip(*(rejections[name].tolist() for name in _CELL), strict=True)
    return pd.Series([holds.get(cell, math.nan) for cell in cells], rejections.index, float).reindex(summary.index)


def _hypotheses(manifest: Mapping[str, Any]) -> dict[tuple[int, str], float]:
    """By scenario and target. Results of format 1 do not have them."""
    return {
        (entry["number"], target): hypothesis
        for entry in manifest.get("request", {}).get("scenarios", {}).values()
        for target, (_, _, hypothesis, *_) in entry["standards"].items()
    }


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


def percent(share: float, rounding: Callable[[float], int] = lambda x: math.floor(x + 0.5)) -> str:
    """It has the decimals that keep it from reading as all or none, unless it is. A bound is to be rounded outwards."""
    nearer = min(share, 1 - share)
    decimals = -math.floor(math.log10(100 * nearer) + 1e-9) if 0 < nearer < 0.01 - 1e-12 else 0
    return f"{rounding(round(100 * share * 10**decimals, 6)) / 10**decimals:.{decimals}f}%"
