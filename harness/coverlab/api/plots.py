"""Figures of distributions and of bases that a user gives."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from coverlab.api.dataset import Dataset
from coverlab.api.laws import read
from coverlab.api.projections import kl_curve
from coverlab.errors import InputError
from coverlab.experiment.document import option
from coverlab.expressions.calculus import jumps_in
from coverlab.formulas.locations import Locations
from coverlab.information.laws import Law, Multinormal
from coverlab.reporting.figures import fits, information

_POINTS = 1001


def plot_densities(p: Any, q: Any = None, *more: Any, labels: Sequence[str] | None = None) -> Figure:
    """Any number of distributions. Below exactly two is p log(p / q), whose signed area is KL(p, q).

    Bivariate normals are drawn by their contours.
    """
    given = [p, *([] if q is None else [q]), *more]
    names = ["p", "q"] if len(given) == 2 else [f"distribution {k + 1}" for k in range(len(given))]
    laws = [read(one, name=name) for one, name in zip(given, names, strict=True)]
    if labels is not None and (isinstance(labels, str) or len(labels) != len(laws)):
        raise InputError(f"'labels' is a list with one for each of the {len(laws)} distributions")
    if len(univariate := [law for law in laws if isinstance(law, Law)]) == len(laws):
        return information.plot_densities(univariate, labels)
    if len(pairs := [law for law in laws if isinstance(law, Multinormal) and len(law.mean) == 2]) < len(laws):
        raise InputError("the distributions of a figure are all of one variable, or are all bivariate normals")
    written = [one if isinstance(one, str) else name for one, name in zip(given, names, strict=True)]
    return information.plot_bivariate(pairs, written if labels is None else labels)


def plot_kl_curve(p: Any, parameter: str, values: Iterable[float]) -> Figure:
    return information.plot_kl_curve(kl_curve(p, parameter, values))


def plot_basis(term: str, data: Any, missing: str = "refuse") -> Figure:
    """The columns of a term in one variable, such as "bs(x, df=7)", as a fit to this table would have them."""
    if not isinstance(term, str) or "~" in term:
        raise InputError("the term comes first, as text and with no response: plot_basis('bs(x, df=7)', data)")
    names = list(dict.fromkeys(option(term, "term").syntax().names()))
    dataset = Dataset(data, names, missing=missing)
    if len(names := [name for name in names if name in dataset.table]) != 1:
        raise InputError(f"'{term}' must be in exactly one of the table's columns: {', '.join(dataset.names())}")
    (name,) = names
    if dataset.table.column(name, False).levels:
        raise InputError(f"a basis is drawn along numbers, and '{name}' holds text")
    model = dataset.models().model(option(f"`{name}` ~ 0 + {term}", "term"))
    dataset.check_model(model)
    observed = model.response.value.values
    x = pd.Series(np.linspace(observed.min(), observed.max(), _POINTS), name=name)
    locations, columns = Locations({name: x.tolist()}, dataset), model.matrix.columns
    # A knot is where some condition in the columns changes.
    conditions = locations.values([*columns, *jumps_in(columns)])[len(columns) :]
    changes = np.flatnonzero(np.diff(np.reshape(conditions, (-1, _POINTS))).any(0))
    return fits.basis(term, x, locations.values(columns), x.to_numpy()[changes + 1], observed)
