"""Figures of individual replicates, and of curves."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from coverlab.reporting.figures.canvas import Canvas
from coverlab.reporting.figures.style import GREY, GUIDE, PALE, Handle, Looks, legend, packed, panels, plain, tint
from coverlab.reporting.marks import PARTIAL, percent
from coverlab.studies.running_sums import covers

DRAWS = 15
"""How many other fits are drawn behind a band."""
_HISTOGRAM = "#D0D0D0"


class Subject(NamedTuple):
    name: str
    """Of what is along x."""
    place: str = ""
    """The scenario."""

    def label(self, figure: Canvas, pattern: str = "{}") -> None:
        width = int(14 * figure.get_figwidth())
        figure.supxlabel("\n".join(plain(line, width) for line in (pattern.format(self.name), self.place) if line))


def zip_plot(records: pd.DataFrame, truth: float, subject: Subject, looks: Looks) -> Canvas:
    """Intervals ranked by how near they come to missing, so that the misses gather at the top."""
    intervals = records.dropna(subset=["lower", "upper"])
    methods = looks.in_order(intervals["method"])
    figure, grid = panels(len(methods), 2.0, across=4, sharex=True, sharey=True)
    low, high = _view(records[["lower", "upper"]].to_numpy(), truth)
    for axes, method in zip(grid, methods, strict=True):
        sets = intervals[intervals["method"] == method]
        missed = _zip(axes, sets, truth, low, high, looks.colour(method))
        title = f"{looks.name(method, 22)}\n{1 - missed.mean():.1%} of {len(missed):,} cover"
        if absent := int((records["method"] == method).sum()) - len(sets):
            title += f"\n{PARTIAL} {absent:,} more have no interval"
        axes.set(title=title, xlim=(low, high), ylim=(0, 101))
    subject.label(figure, "intervals for {}; dark ones miss")
    figure.supylabel("centile of distance from the truth")
    return figure


def _zip(axes: Axes, sets: pd.DataFrame, truth: float, low: float, high: float, colour: str) -> np.ndarray:
    """Draw one method's sets for a view from low to high, and say which of them miss."""
    estimate, lower, upper = sets[["estimate", "lower", "upper"]].to_numpy().T
    missed, split = ~covers(estimate, lower, upper, truth), _half_lines(sets)
    left, right = 2 * low - high, 2 * high - low  # out of view
    lower, upper = lower.clip(left, right), upper.clip(left, right)
    # From the middle to the truth, in widths. Two half-lines come nearer to missing as their gap's distance shrinks.
    distance = abs((lower + upper) / 2 - truth) / np.maximum(abs(upper - lower), 1e-12 * (high - low))
    order = np.lexsort([np.where(split, 0.25 / np.maximum(distance, 1e-12), distance), missed])
    centiles = 100 * (np.argsort(order) + 0.5) / len(order)
    colours = np.where(missed, colour, tint(colour, 0.25))
    axes.hlines(
        np.append(centiles, centiles[split]),
        np.append(lower, np.full(split.sum(), left)),
        np.append(np.where(split, right, upper), upper[split]),
        colors=np.append(colours, colours[split]).tolist(),
        linewidth=0.5,
    )
    axes.axvline(truth, color="black", linewidth=0.8)
    axes.axhline(100 * sets["level"].iloc[0], color="black", linewidth=0.8, linestyle=":")
    return missed


def _half_lines(records: pd.DataFrame) -> np.ndarray:
    """Which records are two half-lines. Only they hold infinity with a finite upper limit."""
    estimate, lower, upper = records[["estimate", "lower", "upper"]].to_numpy().T
    return covers(estimate, lower, upper, np.inf) & (lower > upper)


def _view(limits: np.ndarray, truth: float) -> tuple[float, float]:
    """A range with the truth and nearly all finite limits, but not the far ones of nearly unbounded sets."""
    finite = np.append(limits[np.isfinite(limits)], truth)
    least, lower, upper, most = np.quantile(finite, [0.002, 0.25, 0.75, 0.998])
    if upper > lower:
        least, most = max(least, lower - 5 * (upper - lower)), min(most, upper + 5 * (upper - lower))
    low, high = min(least, truth), max(most, truth)
    margin = 0.01 * (high - low) if high - low > 1e-13 * abs(truth) else 1e-9 * abs(truth) or 1e-9
    return low - margin, high + margin


class Estimator(NamedTuple):
    """Methods that have the same estimates."""

    methods: list[str]
    estimates: np.ndarray
    errors: Mapping[str, float]
    """Each method's typical standard error."""


def distributions(estimators: Sequence[Estimator], truth: float, subject: Subject, looks: Looks) -> Canvas:
    """A panel for each, with the normal around the truth that each typical error implies. The truth may be NaN."""
    is_alone = len(estimators) == 1
    figure, grid = panels(len(estimators), 2.3 if is_alone else 1.9, across=4, sharex=True)
    ranges = np.array([_range(estimator, truth) for estimator in estimators])
    x = np.linspace(ranges.min(), ranges.max() + 1e-12 * (1 + abs(ranges.max())), 600)
    for axes, estimator, (low, high) in zip(grid, estimators, ranges, strict=True):
        known = np.isfinite(estimator.estimates)
        edges = np.linspace(low, high + 1e-12 * (1 + abs(high)), 61)
        density = np.histogram(estimator.estimates[known], edges)[0] / (known.sum() * np.diff(edges))
        axes.stairs(density, edges, fill=True, color=_HISTOGRAM)
        centre = _centre(estimator, truth)
        for method, se in estimator.errors.items():
            normal = np.exp(-(((x - centre) / se) ** 2) / 2) / (se * np.sqrt(2 * np.pi))
            axes.plot(x, normal, **looks.of(method, marked=False))
        if not np.isnan(truth):
            axes.axvline(truth, **GUIDE)
        title = [] if is_alone else [packed(map(looks.labels.method, estimator.methods), 26)]
        title += [] if known.all() else [f"{PARTIAL} {percent(known.mean())} have an estimate"]
        axes.set_title("\n".join(title))
    if methods := looks.in_order(method for estimator in estimators for method in estimator.errors):
        handles = [Patch(color=_HISTOGRAM), *(Line2D([], [], **looks.of(method, marked=False)) for method in methods)]
        legend(figure, handles, ["simulated", *map(looks.labels.method, methods)])
    subject.label(figure, "estimate of {}")
    figure.supylabel("density")
    return figure


def share_out_of_view(estimators: Sequence[Estimator], truth: float) -> float:
    """The largest share of an estimator's estimates that its histogram leaves out."""
    ranges = [_range(estimator, truth) for estimator in estimators]
    pairs = zip((estimator.estimates for estimator in estimators), ranges, strict=True)
    return max(float(np.mean((values < low) | (values > high))) for values, (low, high) in pairs)


def _centre(estimator: Estimator, truth: float) -> float:
    return float(np.median(estimator.estimates[np.isfinite(estimator.estimates)])) if np.isnan(truth) else truth


def _range(estimator: Estimator, truth: float) -> tuple[float, float]:
    """That of the estimates and the normals, but for the far ones of heavy tails."""
    centre = _centre(estimator, truth)
    low, high = _view(estimator.estimates, centre)
    reaches = [3.2 * se for se in estimator.errors.values() if se < high - low]
    reach = max(reaches, default=0)
    return min(low, centre - reach), max(high, centre + reach)


def draw_band(
    axes: Axes, x: np.ndarray, band: pd.DataFrame, draws: np.ndarray, colour: str = "black", pale: str = PALE
) -> list[Artist]:
    """Where the band is unbounded, bars run past its finite limits."""
    lower, upper, split = band["lower"].to_numpy(), band["upper"].to_numpy(), _half_lines(band)
    shade = axes.fill_between(x, np.where(split, np.nan, lower), upper, color=pale, linewidth=0)
    if (unbounded := split | np.isinf(lower) | np.isinf(upper)).any():
        bottom, top = _view(band[["estimate", "lower", "upper"]].to_numpy(), band["estimate"].median())
        bottom, top = bottom - (top - bottom) / 4, top + (top - bottom) / 4
        lower, upper = lower.clip(bottom, top), upper.clip(bottom, top)
        style: dict[str, Any] = {"color": pale, "linewidth": 3, "zorder": 0}
        axes.vlines(x[unbounded], lower[unbounded], np.where(split, top, upper)[unbounded], **style)
        axes.vlines(x[split], bottom, upper[split], **style)
    thin = axes.plot(x, draws[:DRAWS].T, color=GREY, linewidth=0.4, alpha=0.7)[:1] if len(draws) else []
    return [*axes.plot(x, band["estimate"], color=colour, linewidth=1.3), shade, *thin]


def curves(
    records: pd.DataFrame, x: pd.Series, truth: pd.Series, shares: Mapping[str, float], subject: Subject, looks: Looks
) -> Canvas:
    """Each method's first band, with the fits of the next replicates. `x` and `truth` are by target.

    `shares` are of the replicates in which each method has a band.
    """
    methods = looks.in_order(records["method"])
    figure, grid = panels(len(methods), 1.9, sharex=True, sharey=True)
    of_the_truth: dict[str, Any] = {"color": "black", "linestyle": (0, (3, 1.5)), "linewidth": 1.1}
    for axes, method in zip(grid, methods, strict=True):
        fits, colour = records[records["method"] == method].astype({"target": str}), looks.colour(method)
        if len(with_a_band := fits["replicate"][fits["lower"].notna()]):
            fits = fits[fits["replicate"] >= with_a_band.min()]
        first = fits[fits["replicate"] == fits["replicate"].min()].set_index("target").reindex(x.index)
        estimates = fits.pivot(index="replicate", columns="target", values="estimate").reindex(columns=x.index)
        handles = draw_band(axes, x.to_numpy(), first, estimates.to_numpy()[1:], colour, tint(colour, 0.25))
        if len(truth):
            axes.plot(x, truth.reindex(x.index), **of_the_truth)
        title = looks.name(method, 30)
        if shares.get(method, 1) < 1:
            title += f"\n{PARTIAL} {percent(shares[method])} of the replicates have a band"
        axes.set_title(title)
    colours = [looks.colour(method) for method in methods]
    entries: dict[str, Handle] = {
        "one replicate's fit": tuple(Line2D([], [], color=colour, linewidth=1.3) for colour in colours),
        "its band": tuple(Patch(color=tint(colour, 0.25)) for colour in colours),
    }
    entries |= {"other replicates' fits": handles[2]} if len(handles) > 2 else {}
    entries |= {"truth": Line2D([], [], **of_the_truth)} if len(truth) else {}
    legend(figure, list(entries.values()), list(entries))
    subject.label(figure)
    return figure
