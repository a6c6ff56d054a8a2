"""What a divergence study can estimate and how, one definition each."""

from collections.abc import Callable
from dataclasses import dataclass

from coverlab.information import exact, fisher
from coverlab.information.divergences import DIVERGENCES
from coverlab.information.estimate import Control, control_for
from coverlab.information.laws import Law


@dataclass(frozen=True)
class Target:
    """`estimate.TERMS` has its term under the same name."""

    exact: Callable[[Law, Law], float]
    is_root: bool = False
    """It is the square root of the term's mean."""


def _divergence(name: str) -> Target:
    power = DIVERGENCES[name].power
    assert power in (1, 0.5), f"a study has no interval for the power {power} of a mean"
    return Target(lambda p, q: exact.between(p, q, [name])[name], is_root=power == 0.5)


TARGETS = {
    **{name: _divergence(name) for name in DIVERGENCES},
    "entropy": Target(lambda p, q: exact.entropy(p)),
    "cross_entropy": Target(exact.cross_entropy),
}


@dataclass(frozen=True)
class MonteCarlo:
    """The mean of each target's term over draws from p."""

    control: Callable[[str, Law, Law, int], Control | None]
    """For a target, p, q and n."""


@dataclass(frozen=True)
class Approximation:
    """A number that takes no draws."""

    target: str
    value: Callable[[Law, Law], float]


METHODS: dict[str, MonteCarlo | Approximation] = {
    "monte_carlo": MonteCarlo(lambda target, p, q, n: None),
    "control_variate": MonteCarlo(control_for),
    "quadratic": Approximation("kl", fisher.quadratic),
}
