"""Densities, the divergence of two, and KL beside its quadratic approximation."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from coverlab.errors import InputError
from coverlab.information import exact, quadrature
from coverlab.information.laws import Law, Multinormal, univariate
from coverlab.information.notation import from_text
from coverlab.reporting.figures.canvas import Canvas, styled
from coverlab.reporting.figures.style import COLOURS, GREY, PALE, legend, panels, series

_SHARES = np.array([0.5, 0.9, 0.99])


def _bulk(law: Law) -> np.ndarray:
    rule = quadrature.rule([law])
    weights = np.maximum(rule.weights, 0)
    low, lower, upper, high = np.quantile(rule.y, [0.001, 0.25, 0.75, 0.999], weights=weights, method="inverted_cdf")
    return np.array([max(low, lower - 5 * (upper - lower) - 1), min(high, upper + 5 * (upper - lower) + 1)])


def plot_written_densities(p: str, q: str) -> Canvas:
    return plot_densities([univariate(from_text(p)), univariate(from_text(q, name="q"))])


def plot_densities(laws: Sequence[Law], labels: Sequence[str] | None = None) -> Canvas:
    """Exactly two are p and q, and have a second panel for their divergence."""
    discrete, is_a_pair = laws[0].discrete, len(laws) == 2
    if any(law.discrete != discrete for law in laws):
        raise InputError("one of the distributions is discrete and another is not, so they have no common scale")
    # Each has points of its own, or a narrow one would fall between those of a wide one.
    lows, highs = np.transpose([_bulk(law) for law in laws])
    y = np.linspace([*lows, lows.min()], [*highs, highs.max()], 400)
    y = np.unique(np.round(y) if discrete else y)
    logs, handles, texts = [law.log_density_at(y) for law in laws], [], list(map(str, labels or laws))
    with styled(), np.errstate(all="ignore"):
        figure, grid = panels(2, 1.35, 1, sharex=True, height_ratios=[3, 2]) if is_a_pair else panels(1, 2.2)
        for k, values in enumerate(logs):
            handles += grid[0].plot(y, np.exp(values), **series(k, marked=discrete and len(y) < 80))
        grid[0].set(ylabel="probability" if discrete else "density", ylim=(0, None))
        grid[-1].set_xlabel("y")
        if is_a_pair:
            _divergence(grid[1], laws[0], laws[1], y, logs)
            texts = [f"p: {texts[0]}", f"q: {texts[1]}"]
        legend(figure, handles, texts)
    return figure


def _divergence(axes: Axes, p: Law, q: Law, y: np.ndarray, logs: Sequence[np.ndarray]) -> None:
    """p log(p / q), whose signed area is KL(p, q)."""
    terms = np.nan_to_num(np.exp(logs[0]) * (logs[0] - logs[1]), posinf=np.nan)
    axes.fill_between(y, terms, color=PALE, edgecolor=COLOURS[2], linewidth=0.6, step="mid" if p.discrete else None)
    axes.axhline(0, color=GREY, linewidth=0.6)
    axes.set(ylabel="p log(p / q)", title=f"KL(p, q) = {exact.kl(p, q):.4g}    KL(q, p) = {exact.kl(q, p):.4g}")


def plot_bivariate(laws: Sequence[Multinormal], labels: Sequence[str]) -> Canvas:
    """The contours that hold the `_SHARES` of each one's probability. One alone has its density shaded behind them."""
    angles, handles = np.linspace(0, 2 * np.pi, 201), []
    circles = np.sqrt(-2 * np.log1p(-_SHARES))[:, None, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    with styled():
        figure, (axes,) = panels(1, 2.7)
        for k, law in enumerate(laws):
            ellipses = law.mean + circles @ _root(law).T
            handles += axes.plot(ellipses[..., 0].T, ellipses[..., 1].T, **series(k, marked=False))[:1]
            axes.plot(*law.mean, "+", color=series(k)["color"])
        shares = ", ".join(f"{share:.0%}" for share in _SHARES)
        axes.set(xlabel="$y_1$", ylabel="$y_2$", title=f"the contours hold {shares}")
        if len(laws) == 1:
            _shade(figure, axes, laws[0])
        legend(figure, handles, labels)
    return figure


def _root(law: Multinormal) -> np.ndarray:
    try:
        return np.linalg.cholesky(law.cov)
    except np.linalg.LinAlgError:
        raise InputError("a bivariate normal with a singular covariance has no density") from None


def _shade(figure: Canvas, axes: Axes, law: Multinormal) -> None:
    x, y = np.meshgrid(np.linspace(*axes.get_xlim(), 201), np.linspace(*axes.get_ylim(), 201))
    root = _root(law)
    standard = (np.dstack([x, y]) - law.mean) @ np.linalg.inv(root).T
    density = np.exp(-(standard**2).sum(-1) / 2) / (2 * np.pi * root.diagonal().prod())
    colours = LinearSegmentedColormap.from_list("density", ["white", COLOURS[2]])
    shading = axes.pcolormesh(x, y, density, cmap=colours, vmin=0, rasterized=True, zorder=0)
    figure.colorbar(shading, label="density").ax.tick_params(labelsize=7)


def plot_kl_curve(curve: pd.DataFrame) -> Canvas:
    """The first column is the parameter that moves."""
    parameter = curve.columns[0]
    with styled():
        figure, (axes,) = panels(1, 2.2)
        lines = [
            axes.plot(curve[parameter], curve[name], **series(k, marked=False))[0]
            for k, name in enumerate(curve.columns[1:])
        ]
        axes.set(xlabel=f"{parameter} of q", ylabel="KL(p, q)")
        legend(figure, lines, list(curve.columns[1:]))
    return figure
