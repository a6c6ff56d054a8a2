"""The share of p-values at or below each nominal level. Where the null holds, an exact test lies on the diagonal."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from coverlab.reporting.figures.canvas import Canvas
from coverlab.reporting.figures.facets import Sides, laid_out
from coverlab.reporting.figures.style import GUIDE, Looks, legend
from coverlab.reporting.marks import PARTIAL, percent

_TICKS = (0.001, 0.01, 0.05, 0.2, 1)
_SHADE = "#E0E0E0"


def p_value_plot(rows: pd.DataFrame, records: Mapping[int, pd.DataFrame], sides: Sides, looks: Looks) -> Canvas:
    """A panel for each scenario and target of the rows, with a line for each method. `records` are by scenario."""
    figure, grid = laid_out(rows, sides, looks.labels, 2.3 if not sides.down else 1.9)
    nominal, least = np.geomspace(_TICKS[0], 1, 301), 1.0
    for axes, panel, _ in grid:
        kept = records[panel["scenario"].iloc[0]]
        for method, target in zip(panel["method"], panel["target"], strict=True):
            own = kept["p_value"][(kept["method"] == method) & (kept["target"] == target)]
            p_values = np.sort(own.dropna())
            rejected = np.searchsorted(p_values, nominal + 1e-14, "right") / len(p_values)
            axes.plot(nominal, np.where(rejected > 0, rejected, np.nan), **looks.of(method, marked=False))
            least = min(least, len(p_values) / len(own))
        reach = 1.96 * np.sqrt(nominal * (1 - nominal) / kept["replicate"].nunique())
        axes.fill_between(nominal, np.maximum(nominal - reach, 1e-9), nominal + reach, color=_SHADE, linewidth=0)
        axes.plot(nominal, nominal, **GUIDE)
        axes.set(xscale="log", yscale="log", xlim=(_TICKS[0], 1), ylim=(_TICKS[0] / 2, 1.1))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(_TICKS, [f"{tick:g}" for tick in _TICKS])
        axes.minorticks_off()
    methods = looks.in_order(rows["method"])
    handles = [Line2D([], [], **looks.of(method, marked=False)) for method in methods]
    legend(figure, [*handles, Patch(color=_SHADE)], [*map(looks.labels.method, methods), "95% range for an exact test"])
    partial = f"\n{PARTIAL} At least {percent(least)} of the replicates have a p-value" if least < 1 else ""
    figure.supxlabel(f"nominal level{partial}")
    figure.supylabel("share of p-values at or below it")
    return figure
