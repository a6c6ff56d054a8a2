"""Simulation studies of intervals, model selection and divergence.

The functions are imported on first use, so that the command line starts quickly. Type checkers read `__init__.pyi`.
"""

import importlib
from typing import Any

from coverlab.errors import InputError

__version__ = "0.1.0"
_HOMES = {
    "api.bootstrap": ("bootstrap", "Bootstrapped"),
    "api.commands": ("run", "check", "replay", "Checked", "Replay"),
    "api.dataset": ("Intervals",),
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
        "Estimate",
    ),
    "api.estimate": ("estimate", "Estimated"),
    "api.fit": ("fit", "Fitted"),
    "api.plots": ("plot_densities", "plot_kl_curve", "plot_basis"),
    "api.projections": ("closest", "fisher_information", "kl_curve", "Projection"),
    "api.region": ("Region",),
    "api.results": ("load", "Results"),
    "api.select": ("select",),
    "api.summarize": ("summarize", "from_records"),
    "api.testing": ("test", "Tested"),
}
__all__ = ["InputError", *(name for names in _HOMES.values() for name in names)]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"coverlab.{home}"), name)
    raise AttributeError(f"module 'coverlab' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
