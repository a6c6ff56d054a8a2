"""Two densities with their divergence, and KL beside its quadratic approximation."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from coverlab.errors import InputError
from coverlab.information import exact, quadrature
from coverlab.information.laws import Law, univariate
from coverlab.information.notation import from_text
from coverlab.reporting.figures.style import GREY, legend, panels, series, styled


def _bulk(law: Law) -> np.ndarray:
    rule = quadrature.rule([law])
    weights = np.maximum(rule.weights, 0)
    low, lower, upper, high = np.quantile(rule.y, [0.001, 0.25, 0.75, 0.999], weights=weights, method="inverted_cdf")
    return np.array([max(low, lower - 5 * (upper - lower) - 1), min(high, upper + 5 * (upper - lower) + 1)])


def plot_written_densities(p: str, q: str) -> Figure:
    return plot_densities(univariate(from_text(p)), univariate(from_text(q, name="q")))


def plot_densities(p: Law, q: Law) -> Figure:
    """Above, p and q. Below, p log(p / q), whose signed area is KL(p, q)."""
    if p.discrete != q.discrete:
        raise InputError("one of p and q is discrete and the other is not, so they have no common scale")
    ends = np.concatenate([_bulk(p), _bulk(q)])
    y = np.linspace(ends.min(), ends.max(), 500)
    y = np.unique(np.round(y)) if p.discrete else y
    logs, handles = [p.log_density_at(y), q.log_density_at(y)], []
    with styled(), np.errstate(all="ignore"):
        figure, (top, bottom) = panels(2, 1.35, 1, sharex=True, height_ratios=[3, 2])
        for k, values in enumerate(logs):
            handles += top.plot(y, np.exp(values), **series(k, marked=p.discrete and len(y) < 80))
        terms = np.nan_to_num(np.exp(logs[0]) * (logs[0] - logs[1]), posinf=np.nan)
        bottom.fill_between(
            y, terms, color="#9CCBEA", edgecolor="#0072B2", linewidth=0.6, step="mid" if p.discrete else None
        )
        bottom.axhline(0, color=GREY, linewidth=0.6)
        top.set(ylabel="probability" if p.discrete else "density", ylim=(0, None))
        bottom.set(
            xlabel="y",
            ylabel="p log(p / q)",
            title=f"KL(p, q) = {exact.kl(p, q):.4g}    KL(q, p) = {exact.kl(q, p):.4g}",
        )
        legend(figure, handles, [f"p: {p}", f"q: {q}"])
    return figure


def plot_kl_curve(curve: pd.DataFrame) -> Figure:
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
