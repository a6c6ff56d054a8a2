"""The share of p-values at or below each nominal level. Where the null holds, an exact test lies on the diagonal."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from coverlab.reporting.figures.style import GUIDE, legend, panels, plain, series
from coverlab.reporting.marks import PARTIAL, percent

_TICKS = (0.001, 0.01, 0.05, 0.2, 1)


def p_value_plot(records_by_title: Mapping[str, pd.DataFrame]) -> Figure:
    """A panel for each scenario's records, and a line for each method and target that has p-values."""
    figure, grid = panels(len(records_by_title), 2.3, sharex=True, sharey=True)
    nominal, names = np.geomspace(_TICKS[0], 1, 301), list[str]()
    for axes, (title, records) in zip(grid, records_by_title.items(), strict=True):
        several = records["target"].nunique() > 1
        shares = []
        for (method, target), own in records.groupby(["method", "target"], sort=False, observed=True):
            if len(p_values := np.sort(own["p_value"].dropna())):
                name = f"{method}, {target}" if several else str(method)
                names += [] if name in names else [name]
                rejected = np.searchsorted(p_values, nominal + 1e-14, "right") / len(p_values)
                axes.plot(nominal, np.where(rejected > 0, rejected, np.nan), **series(names.index(name), marked=False))
                shares.append(len(p_values) / len(own))
        reach = 1.96 * np.sqrt(nominal * (1 - nominal) / records["replicate"].nunique())
        axes.fill_between(nominal, np.maximum(nominal - reach, 1e-9), nominal + reach, color="#E0E0E0", linewidth=0)
        axes.plot(nominal, nominal, **GUIDE)
        axes.set(xscale="log", yscale="log", xlim=(_TICKS[0], 1), ylim=(_TICKS[0] / 2, 1.1))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(_TICKS, [f"{tick:g}" for tick in _TICKS])
        axes.minorticks_off()
        partial = (
            f"\n{PARTIAL} {percent(min(shares))} have a p-value, at the least" if min(shares, default=1) < 1 else ""
        )
        axes.set_title(plain(title, 36) + partial)
    legend(figure, [Line2D([], [], **series(k, marked=False)) for k in range(len(names))], names)
    figure.supxlabel("nominal level", fontsize=8)
    figure.supylabel("share of p-values at or below it", fontsize=8)
    return figure
