"""Axes: ticks at the values that were simulated, and logarithmic scales."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from coverlab.reporting.figures.style import CHARACTERS

_MOST_TICKS = 40


def at_values(axes: Axes, values: np.ndarray, texts: Sequence[str], inches: float) -> None:
    """`values` are sorted. The axis is logarithmic if they grow like a geometric series.

    Each has a tick, and as many have their text as there is room for.
    """
    is_geometric = values[0] > 0 and values[-1] >= 8 * values[0] and np.median(values) < 0.4 * values[-1]
    if is_geometric:
        axes.set_xscale("log")
    along = np.log(values) if is_geometric else values.astype(float)
    places = 0.9 * inches * CHARACTERS * (along - along[0]) / (np.ptp(along) or 1)
    named = _with_room(places, [len(text) for text in texts])
    axes.set_xticks(values[named], [texts[k] for k in named])
    unnamed = values if len(values) <= _MOST_TICKS else values[:0]
    axes.set_xticks(unnamed, [""] * len(unnamed), minor=True)


def in_magnitudes(axes: Axes) -> None:
    """A logarithmic y axis, with plain numbers."""
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if high < 100 * low else (1, 3) if high < 3000 * low else (1,))
    )
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


def _with_room(places: np.ndarray, lengths: Sequence[int]) -> list[int]:
    """Which texts to write, where both are in characters: every so many if that reaches the last, or else what fits."""

    def are_apart(first: int, second: int) -> bool:
        return places[second] - places[first] >= (lengths[first] + lengths[second]) / 2 + 0.3

    last = len(places) - 1
    for step in range(1, last // 2 + 1):
        if last % step == 0 and last // step <= 12 and all(are_apart(k, k + step) for k in range(0, last, step)):
            return list(range(0, last + 1, step))
    named = [0]
    for k in range(1, last + 1):
        if (
            are_apart(named[-1], k)
            and places[k] - places[named[-1]] >= places[last] / 12
            and (k == last or are_apart(k, last))
        ):
            named.append(k)
    return named
