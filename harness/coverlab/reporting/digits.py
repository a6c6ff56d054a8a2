"""How many decimals a table's numbers have. Those of one measure have the same, so that their points line up."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from coverlab.errors import InputError, unknown
from coverlab.measures import MEASURES, stored_measure
from coverlab.measures.definition import Basis, Group
from coverlab.reporting.entry import WRITTEN_OUT, Entry, places_for
from coverlab.reporting.labels import NO_LEVEL

Digits = int | Mapping[str, int] | None
"""Decimals for every measure, or for some by name."""
_CELL = ["scenario", "method", "target", "level"]
_SET_BESIDE = {one.theory: name for name, one in MEASURES.items() if one.theory} | dict.fromkeys(
    ["truth", "asymptotic_bias"], "mean"
)
"""For a measure that is computed: the simulated one that a reader holds it against."""
_APART = 3
"""A number that needs so many more or fewer decimals than the rest is of another scale, and keeps its own."""
_MOST, _ROUNDING = 15, 1e-14
_DEVIATIONS = ("bias", "median_bias", "empirical_se", "rmse", "median_absolute_error")
"""Of the estimates, and in their unit."""


def by_measure(digits: Digits) -> dict[str | None, int]:
    """None stands for every measure."""
    if digits is None:
        return {}
    asked: dict[str | None, int] = {}
    for name, places in digits.items() if isinstance(digits, Mapping) else [(None, digits)]:
        if name is not None and name not in MEASURES:
            raise unknown("measure", str(name), MEASURES)
        if isinstance(places, bool) or places not in range(_MOST + 1):
            raise InputError(f"'digits' must be a whole number from 0 to {_MOST}, not {places!r}")
        asked[name] = int(places)
    return asked


def with_places(
    entries: Sequence[Entry], rows: pd.DataFrame, summary: pd.DataFrame, asked: Mapping[str | None, int]
) -> list[Entry]:
    """`rows` are the entries' own, of the summary."""
    others = summary[summary["measure"].isin({*_SET_BESIDE.values()})]
    keys = zip(_cells(others), others["measure"].tolist(), strict=True)
    simulated = dict(zip(keys, map(Entry, others["value"].tolist(), others["mcse"].tolist()), strict=True))
    settled, cells = list(entries), _cells(rows)
    solved = rows["target"].where(rows["measure"] == "solution", "")  # each name has a scale of its own
    for (name, _), positions in rows.groupby([rows["measure"], solved]).indices.items():
        measure, own = stored_measure(name), [entries[k] for k in positions]
        if measure.basis is Basis.THEORY:
            beside = [simulated.get((cells[k], _SET_BESIDE.get(name))) for k in positions]
            own = _of_computed(own, beside, asked.get(name, asked.get(None)))
        else:
            scales = [1.0 if Group.PAIRED in measure.groups else 0.0] * len(own)
            if name in _DEVIATIONS:
                scales = [abs(simulated.get((cells[k], "mean"), Entry(0, 0)).value) for k in positions]
            own = _of_simulated(list(map(_without_rounding, own, scales)), asked.get(name, asked.get(None)))
        for k, entry in zip(positions, own, strict=True):
            settled[k] = entry
    return settled


def _cells(rows: pd.DataFrame) -> list[tuple[object, ...]]:
    return list(zip(*(rows[name].fillna(NO_LEVEL).tolist() for name in _CELL), strict=True))


def _without_rounding(entry: Entry, scale: float) -> Entry:
    """An exact 0 that the arithmetic has missed, such as the distance between two methods that are the same."""
    is_zero = abs(entry.value) < _ROUNDING * scale and not entry.mcse > _ROUNDING * scale and entry.used > 1
    return replace(entry, value=0.0, mcse=0.0) if is_zero else entry


def _significant(value: float, digits: int) -> int:
    """The decimals that show so many of its digits."""
    return digits - 1 - math.floor(math.log10(abs(value)))


def _of_simulated(entries: Sequence[Entry], asked: int | None) -> list[Entry]:
    """The decimals that the middle error calls for, or one more if that saves an error from printing as 0."""
    if asked is not None:
        return [replace(entry, places=asked) for entry in entries]
    if not (errors := [entry.mcse for entry in entries if entry.has_error]):
        return _of_computed(entries, [None] * len(entries), None)
    common = statistics.median_high(map(places_for, errors))
    if any(0.5 <= error * 10.0 ** (common + 1) < 5 for error in errors if common in WRITTEN_OUT):
        common += 1

    def is_apart(entry: Entry) -> bool:
        if not entry.has_error:
            return False
        own = places_for(entry.mcse)
        would_vanish = 3 * entry.mcse < abs(entry.value) < 10.0 ** (1 - common) and own < WRITTEN_OUT.stop
        return own <= common - _APART or (own >= common + _APART - 1 and would_vanish)

    return [
        entry if common not in WRITTEN_OUT or is_apart(entry) else replace(entry, places=common) for entry in entries
    ]


def _of_computed(entries: Sequence[Entry], beside: Sequence[Entry | None], asked: int | None) -> list[Entry]:
    """No finer than the simulation that they stand beside. A numerical error shows only if it is not 0 there."""
    entries = [
        replace(entry, value=0.0, mcse=0.0) if _is_zero(entry, other) else entry
        for entry, other in zip(entries, beside, strict=True)
    ]
    needed = [_needed(entry, other) for entry, other in zip(entries, beside, strict=True)]
    known = [places for places in needed if places is not None] or [0]
    middle = statistics.median_high(known)
    common = max(places for places in known if places < middle + _APART) if asked is None else asked

    def settled(entry: Entry, own: int | None) -> Entry:
        places = own if asked is None and own is not None and own > common else common
        if asked is None and (places not in WRITTEN_OUT or abs(entry.value) >= 1e12):
            return entry
        return replace(entry, places=places, shows_error=entry.shows_error and entry.mcse * 10.0**places >= 0.5)

    return list(map(settled, entries, needed))


def _is_zero(entry: Entry, beside: Entry | None) -> bool:
    """A value that is lost in its own numerical error, where the simulation could not see it either."""
    if beside is None or not beside.has_error:
        return abs(entry.value) < 5 * entry.mcse < 1e-6
    return abs(entry.value) < min(5 * entry.mcse, beside.mcse / 10) or abs(entry.value) < 1e-6 * beside.mcse


def _needed(entry: Entry, beside: Entry | None) -> int | None:
    """Its decimals, without zeros at the end. None if any would do."""
    if not (math.isfinite(entry.value) and entry.value):
        return None
    if beside is not None and beside.has_error:
        places = places_for(beside.mcse)
        places = max(places, min(_significant(entry.value, 3), places + 2))
    elif beside is not None and beside.value in (0, 1):  # a share that no replicate has moved
        places = 3
    else:
        places = max(0, _significant(entry.value, 4))
    if entry.has_error and places_for(entry.mcse) <= places:
        return places_for(entry.mcse)
    while places > 0 and round(entry.value, places - 1) == round(entry.value, places):
        places -= 1
    return places
