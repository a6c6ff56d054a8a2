"""Families: the likelihoods that can be fitted. They are regressions, iid distributions, and users' own."""

from coverlab.data.distributions import Role
from coverlab.estimators.families.base import ETA, Family, Responses, Scalar, Y, raw

__all__ = ["ETA", "Family", "Responses", "Role", "Scalar", "Y", "raw"]
