"""Simulation studies of intervals, model selection and divergence.

The functions are imported on first use, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

from coverlab.errors import InputError

if TYPE_CHECKING:
    from coverlab.api.bootstrap import bootstrap as bootstrap
    from coverlab.api.commands import run as run
    from coverlab.api.estimate import estimate as estimate
    from coverlab.api.fit import fit as fit
    from coverlab.api.results import load as load
    from coverlab.api.select import select as select
    from coverlab.api.testing import test as test

__version__ = "0.1.0"
_HOMES = {
    "api.commands": ("run", "check", "replay"),
    "api.results": ("load", "Results"),
    "api.summarize": ("summarize", "from_records"),
    "api.fit": ("fit",),
    "api.estimate": ("estimate",),
    "api.testing": ("test",),
    "api.bootstrap": ("bootstrap",),
    "api.select": ("select",),
    "api.distances": (
        "kl",
        "entropy",
        "cross_entropy",
        "surprise",
        "jensen_shannon",
        "hellinger",
        "total_variation",
        "kolmogorov",
        "distances",
        "kl_monte_carlo",
    ),
    "api.projections": ("closest", "fisher_information", "kl_curve"),
    "api.plots": ("plot_densities", "plot_kl_curve", "plot_basis"),
}
__all__ = ["InputError", *(name for names in _HOMES.values() for name in names)]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"coverlab.{home}"), name)
    raise AttributeError(f"module 'coverlab' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
