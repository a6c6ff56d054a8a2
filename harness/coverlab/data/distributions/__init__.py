"""The table of distributions. A new one is one entry in `continuous` or in `counts`."""

import copyreg

from coverlab.data.distributions.base import POSITIVE, PROBABILITY, REAL, Distribution, Domain, Quantiles, Role
from coverlab.data.distributions.continuous import CONTINUOUS
from coverlab.data.distributions.counts import COUNTS

__all__ = [
    "BERNOULLI",
    "DISTRIBUTIONS",
    "NORMAL",
    "POSITIVE",
    "PROBABILITY",
    "REAL",
    "UNIFORM",
    "Distribution",
    "Domain",
    "Quantiles",
    "Role",
]

DISTRIBUTIONS = {distribution.name: distribution for distribution in (*CONTINUOUS, *COUNTS)}
NORMAL, UNIFORM, BERNOULLI = DISTRIBUTIONS["normal"], DISTRIBUTIONS["uniform"], DISTRIBUTIONS["bernoulli"]


def _named(name: str) -> Distribution:
    return DISTRIBUTIONS[name]


# Distributions are compared by identity, so one goes to another process as its name.
copyreg.pickle(Distribution, lambda distribution: (_named, (distribution.name,)))
