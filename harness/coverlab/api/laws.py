"""Reads what a user gives as a distribution: text, a probability vector, a pandas Series, or one from scipy.stats.

The arguments are `Any`, and are told apart by their attributes, so that pandas and scipy.stats need not be imported.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from coverlab.data.distributions import DISTRIBUTIONS
from coverlab.errors import InputError, unknown
from coverlab.information.laws import Law, Multinormal, of_masses, of_member
from coverlab.information.notation import from_text

if TYPE_CHECKING:
    from pandas import Series

_MOST_OUTCOMES = 10**7


def read(given: Any, normalize: bool = False, name: str = "p") -> Law | Multinormal:
    """`normalize` rescales probabilities that do not sum to 1. An error calls the distribution `name`."""
    if isinstance(given, Law | Multinormal):
        return given
    if isinstance(given, str):
        return from_text(given, normalize, name)
    if type(given).__name__ == "multivariate_normal_frozen":
        return Multinormal(given.mean, given.cov)
    if hasattr(given, "dist"):
        return _from_frozen(given)
    if type(given).__module__.startswith("scipy.stats"):
        return _from_random_variable(given)
    return _vector(given, normalize, name)


def read_alone(p: Any, normalize: bool = False) -> Law | Multinormal:
    """Where only the probabilities matter, and not which outcomes have them."""
    return read(p.to_numpy() if _is_series(p) else p, normalize)


def read_outcomes(given: Any, normalize: bool = False, name: str = "p") -> Law | Multinormal:
    """Where it matters which numbers have the probabilities."""
    if _is_series(given) and _outcomes(given) is None:
        raise InputError(
            f"the labels of {name} are not numbers, so it can be compared only with another Series, or in order with "
            "a list"
        )
    return read(given, normalize, name)


def read_pair(p: Any, q: Any, normalize: bool = False) -> tuple[Law | Multinormal, Law | Multinormal]:
    """Two pandas Series are matched by label."""
    if _is_series(p) and _is_series(q):
        p, q = _on_the_same_labels(p, q)
        if not _are_counts(_outcomes(p)):  # only the matching matters, and for Kolmogorov's distance the order
            p, q = _in_order(p).to_numpy(), _in_order(q).to_numpy()
    if any(isinstance(one, list | tuple | np.ndarray) for one in (p, q)):
        return read(p, normalize), read(q, normalize, "q")
    return read_outcomes(p, normalize), read_outcomes(q, normalize, "q")


def _vector(given: Any, normalize: bool, name: str) -> Law:
    if _is_series(given) and (outcomes := _outcomes(given)) is not None:
        if not _are_counts(outcomes):
            raise InputError(
                f"the labels of {name} are its outcomes, so they must be whole numbers from 0 to {_MOST_OUTCOMES:,}; "
                "to take the probabilities in order as those of 0, 1, 2, ..., give its .to_numpy()"
            )
        given = given.set_axis(outcomes.astype(int)).reindex(range(int(outcomes.max()) + 1), fill_value=0)
    try:
        masses = np.array(given, float)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be text such as 'normal(0, 1)', a probability vector, or from scipy.stats"
        ) from None
    return of_masses(masses, normalize, name)


def _is_series(given: Any) -> bool:
    if not (hasattr(given, "reindex") and given.ndim == 1):
        return False
    if not given.index.is_unique:
        raise InputError("a Series of probabilities has a label twice")
    return True


def _with_plain_labels(series: "Series") -> "Series":
    """A DataFrame's value_counts() has a tuple for each label, even of one column."""
    return series.set_axis(series.index.get_level_values(0)) if series.index.nlevels == 1 else series


def _on_the_same_labels(p: "Series", q: "Series") -> tuple["Series", "Series"]:
    """A label that one of them lacks has probability 0 there."""
    p, q = _with_plain_labels(p), _with_plain_labels(q)
    p_outcomes, q_outcomes = _outcomes(p), _outcomes(q)
    if p_outcomes is not None and q_outcomes is not None:
        p, q = p.set_axis(p_outcomes), q.set_axis(q_outcomes)
    labels = p.index.union(q.index, sort=False)
    return p.reindex(labels, fill_value=0), q.reindex(labels, fill_value=0)


def _outcomes(series: "Series") -> np.ndarray | None:
    """The labels if they are all numbers, of whatever type; text such as "3" is one too."""
    try:
        numbers = np.array([float(label) for label in _with_plain_labels(series).index])
    except (TypeError, ValueError):
        return None
    return numbers if len(np.unique(numbers)) == len(numbers) else None  # long ids, or 1.1 beside 1.10, are only labels


def _are_counts(outcomes: np.ndarray | None) -> bool:
    if outcomes is None or not len(outcomes):
        return False
    return bool(((outcomes >= 0) & (outcomes <= _MOST_OUTCOMES) & (outcomes == np.floor(outcomes))).all())


def _in_order(series: "Series") -> "Series":
    try:
        return series.sort_index()
    except TypeError:  # labels of several kinds have no order
        return series


class _Counterpart(NamedTuple):
    """Of a family of scipy.stats."""

    name: str
    parameters: Callable[..., Sequence[float]]
    """Ours, from SciPy's."""


_FROZEN = {
    "norm": _Counterpart("normal", lambda loc=0, scale=1: (loc, scale)),
    "lognorm": _Counterpart("lognormal", lambda s, scale=1: (math.log(scale), s)),
    "uniform": _Counterpart("uniform", lambda loc=0, scale=1: (loc, loc + scale)),
    "expon": _Counterpart("exponential", lambda scale=1: (1 / scale,)),
    "gamma": _Counterpart("gamma", lambda a, scale=1: (a, 1 / scale)),
    "chi2": _Counterpart("gamma", lambda df, scale=1: (df / 2, 0.5 / scale)),
    "f": _Counterpart("f", lambda dfn, dfd: (dfn, dfd)),
    "beta": _Counterpart("beta", lambda a, b: (a, b)),
    "invgauss": _Counterpart("inverse_gaussian", lambda mu, scale=1: (mu * scale, scale)),
    "weibull_min": _Counterpart("weibull", lambda c, scale=1: (c, scale)),
    "t": _Counterpart("student_t", lambda df, loc=0, scale=1: (df, loc, scale)),
    **{name: _Counterpart(name, lambda loc=0, scale=1: (loc, scale)) for name in ("laplace", "logistic", "cauchy")},
    "bernoulli": _Counterpart("bernoulli", lambda p: (p,)),
    "binom": _Counterpart("binomial", lambda n, p: (n, p)),
    "poisson": _Counterpart("poisson", lambda mu: (mu,)),
    "nbinom": _Counterpart("negative_binomial", lambda n, p: (n * (1 - p) / p, n)),
}
"""A shift or scale that a function does not take is refused."""
_SCIPY_DEFAULTS = {"loc": 0, "scale": 1}


def _from_frozen(frozen: Any) -> Law:
    """From such as stats.gamma(4)."""
    family = frozen.dist.name
    if family not in _FROZEN:
        raise unknown("scipy.stats family", family, _FROZEN)
    ours = _FROZEN[family]
    names = [*(frozen.dist.shapes or "").replace(",", " ").split(), *_SCIPY_DEFAULTS]
    given = dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    try:
        changed = {name: float(value) for name, value in given.items() if float(value) != _SCIPY_DEFAULTS.get(name)}
        parameters = ours.parameters(**changed)
    except (TypeError, ValueError, ZeroDivisionError):
        raise InputError(
            f"this scipy.stats.{family} is shifted, scaled or out of range in a way that {ours.name} is not"
        ) from None
    return of_member(DISTRIBUTIONS[ours.name], *parameters)


_NORMAL = _Counterpart("normal", lambda variable: (variable.mu, variable.sigma))
_RANDOM_VARIABLES = {
    "Normal": _NORMAL,
    "StandardNormal": _NORMAL,
    "Uniform": _Counterpart("uniform", lambda variable: (variable.a, variable.b)),
    "Binomial": _Counterpart("binomial", lambda variable: (variable.n, variable.p)),
}


def _from_random_variable(variable: Any) -> Law:
    """From such as stats.Normal()."""
    kind = type(variable).__name__
    if kind not in _RANDOM_VARIABLES or any(np.ndim(end) for end in variable.support()):
        raise InputError(
            f"of SciPy's distribution classes one Normal, Uniform or Binomial can be read, but not this {kind}; "
            "give a frozen distribution such as stats.gamma(4), or text"
        )
    ours = _RANDOM_VARIABLES[kind]
    return of_member(DISTRIBUTIONS[ours.name], *ours.parameters(variable))
