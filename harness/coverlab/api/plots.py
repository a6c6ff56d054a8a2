"""Figures of distributions that a user gives."""

from collections.abc import Iterable
from typing import Any

from matplotlib.figure import Figure

from coverlab.api.laws import read
from coverlab.api.projections import kl_curve
from coverlab.information.laws import univariate
from coverlab.reporting.figures import information


def plot_densities(p: Any, q: Any) -> Figure:
    """Above, p and q. Below, p log(p / q), whose signed area is KL(p, q)."""
    return information.plot_densities(univariate(read(p)), univariate(read(q, name="q")))


def plot_kl_curve(p: Any, parameter: str, values: Iterable[float]) -> Figure:
    return information.plot_kl_curve(kl_curve(p, parameter, values))
