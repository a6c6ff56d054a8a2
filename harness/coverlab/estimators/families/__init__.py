"""Families: the likelihoods that can be fitted. They are regressions, iid distributions, and users' own."""

from coverlab.data.distributions import Role
from coverlab.estimators.families.base import ETA, PRECISION, Family, Responses, Scalar, Y, covariate, raw

__all__ = ["ETA", "PRECISION", "Family", "Responses", "Role", "Scalar", "Y", "covariate", "raw"]
