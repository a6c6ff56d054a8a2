"""What a method's options resolve to, so that a result folder knows it under any name and any spelling.

An option that is not resolved here counts as it is written.
"""

from collections.abc import Callable, Mapping
from typing import Any

from coverlab.digests import digest
from coverlab.experiment.document import Field
from coverlab.inference.after_selection import AfterSelection
from coverlab.inference.base import Method
from coverlab.inference.bootstrap import Bootstrap
from coverlab.inference.likelihood_ratio import LikelihoodRatio
from coverlab.inference.own import Own
from coverlab.inference.plug_in import PlugIn
from coverlab.inference.posterior import Posterior
from coverlab.inference.wald import Wald

Options = dict[str, object]


def _wald(method: Wald) -> Options:
    dispersion = method.se.dispersion
    return {"se": method.se.kind, "reference": method.reference, "variance": dispersion, "sigma": dispersion}


def _bootstrap(method: Bootstrap) -> Options:
    return {
        "bootstrap": method.scheme.name,
        "resamples": method.scheme.count,
        "interval": method.interval,
        "se": method.se.kind if method.se else None,
        "impose_null": method.null_imposed,
        **dict.fromkeys(("weights", "concentration", "sigma"), method.scheme.detail),
    }


def _posterior(method: Posterior) -> Options:
    return {
        "posterior": "gaussian",
        "tau": method.tau,
        "prior_covariance": [f"{entry + 0.0:.12g}" for entry in method.precision.flat],  # the last digits are LAPACK's
        "sigma": [method.se.dispersion, float(method.df)],
        "draws": None if method.exact else method.count,
    }


def _after_selection(method: AfterSelection) -> Options:
    candidates = method.candidates
    listed = [list(candidates.labels), candidates.names, [list(map(int, own)) for own in candidates.members]]
    return _wald(method.walds[0]) | {"select": method.criterion, "candidates": listed}


_RESOLVED: dict[type[Method], Callable[[Any], Options]] = {
    Wald: _wald,
    Bootstrap: _bootstrap,
    Posterior: _posterior,
    AfterSelection: _after_selection,
    Own: lambda method: {"python": method.user.code},
    LikelihoodRatio: lambda method: {"likelihood_ratio": True},
    PlugIn: lambda method: {"plug_in": True},
}


def identity(method: Method, options: Mapping[str, Field]) -> str:
    written = {name: field.plain() for name, field in options.items() if name != "name"}
    resolve = _RESOLVED.get(type(method))
    return digest(written | resolve(method) if resolve else written)


def has_shortcut(method: Method) -> bool:
    """Whether it is computed in another way when every target is linear, so that its records depend on them all."""
    if isinstance(method, AfterSelection):
        return has_shortcut(method.walds[0])
    if isinstance(method, Wald):
        return method.se.kind in ("jackknife", "cr3")
    return not isinstance(method, Own)
