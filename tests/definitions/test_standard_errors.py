"""Every standard error against its textbook formula, on all the rows and on a subset with weights.

A new one needs an entry in `ORACLES`.
"""

from functools import cached_property

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import coverlab
from coverlab.inference.standard_errors import STANDARD_ERRORS
from coverlab.inference.wald import REFERENCES
from serial_oracles import andrews, cosine_meat, kernel_meat, usual_cosines

RNG = np.random.default_rng(8)
N = 61
TABLE = pd.DataFrame({"x": RNG.lognormal(0, 0.8, N), "z": RNG.normal(size=N), "id": np.arange(N) * 9 // N})
TABLE["y"] = RNG.gamma(3, np.exp(0.2 * TABLE["x"]) / 3)
TABLE["w"] = RNG.uniform(0.2, 3, N) * (RNG.random(N) < 0.9)
# One cluster is left out whole, and another loses its first row.
TABLE["seen"] = 1.0 * ((TABLE["id"] != 4) & (RNG.random(N) < 0.8) & (np.arange(N) != 0))
GLMS = {"gaussian": sm.families.Gaussian(), "gamma": sm.families.Gamma(sm.families.links.Log())}


class Textbook:
    """From statsmodels' fit to just the rows that are used."""

    def __init__(self, table, family):
        self.table, self.family, self.clusters = table, family, table["id"].to_numpy()
        self.x, self.fit = self.refit(table)
        (self.n, self.p), self.G = self.x.shape, len(set(self.clusters))
        glm, b = self.fit.model, self.fit.params
        self.scores, self.weights = glm.score_obs(b, scale=1), glm.hessian_factor(b, 1, observed=False)
        self.bread = np.linalg.inv(self.x.T * self.weights @ self.x)
        self.observed = np.linalg.inv(-glm.hessian(b, scale=1, observed=True))
        self.h = self.weights * np.einsum("ij,jk,ik->i", self.x, self.bread, self.x)
        self.ratio = self.h / self.h.mean()

    def refit(self, table):
        x = sm.add_constant(table[["x", "z"]].to_numpy())
        glm = sm.GLM(table["y"].to_numpy(), x, GLMS[self.family], var_weights=table["w"].to_numpy())
        return x, glm.fit(tol=1e-13, tol_criterion="params")

    def hc(self, omega, bread=None):
        influences = self.scores @ (self.bread if bread is None else bread)
        return influences.T * omega @ influences

    def cr(self, power):
        """Pearson residuals times (I - H_gg)^-power."""
        rooted = self.x * np.sqrt(self.weights)[:, None]
        residuals, sums = self.scores[:, 0] / np.sqrt(self.weights), []
        for rows in (self.clusters == g for g in set(self.clusters)):
            values, vectors = np.linalg.eigh(np.eye(rows.sum()) - rooted[rows] @ self.bread @ rooted[rows].T)
            sums.append(self.bread @ rooted[rows].T @ (vectors * values**-power) @ vectors.T @ residuals[rows])
        return np.transpose(sums) @ sums

    @cached_property
    def hac(self):
        """Within clusters, with Andrews' bandwidth."""
        bandwidth = andrews(self.scores[:, 1:], "bartlett", self.clusters)
        return kernel_meat(self.scores @ self.bread, "bartlett", bandwidth, self.clusters)

    def without(self, units):
        return np.array([self.refit(self.table[units != unit])[1].params for unit in set(units)])

    @cached_property
    def cr3(self):
        changes = self.without(self.clusters) - self.fit.params
        return changes.T @ changes * (self.G - 1) / self.G


ORACLES = {
    "fisher": lambda t: t.bread * t.fit.scale,
    "observed": lambda t: t.observed * t.fit.scale,
    "sandwich": lambda t: t.hc(1, t.observed),
    "hc0": lambda t: t.hc(1),
    "hc1": lambda t: t.hc(t.n / (t.n - t.p)),
    "hc2": lambda t: t.hc(1 / (1 - t.h)),
    "hc3": lambda t: t.hc(1 / (1 - t.h) ** 2),
    "hc4": lambda t: t.hc(1 / (1 - t.h) ** np.minimum(4, t.ratio)),
    "hc4m": lambda t: t.hc(1 / (1 - t.h) ** (np.minimum(1, t.ratio) + np.minimum(1.5, t.ratio))),
    "hc5": lambda t: t.hc(1 / np.sqrt((1 - t.h) ** np.minimum(t.ratio, max(4, 0.7 * t.ratio.max())))),
    "jackknife": lambda t: np.cov(t.without(np.arange(t.n)).T, ddof=0) * (t.n - 1),
    "cr0": lambda t: t.cr(0),
    "cr1": lambda t: t.cr(0) * t.G / (t.G - 1) * (t.n - 1) / (t.n - t.p),
    "cr2": lambda t: t.cr(0.5),
    "cr3": lambda t: t.cr3,
    "hac": lambda t: t.hac,
    "ewc": lambda t: cosine_meat(t.scores @ t.bread),
}
every_error = pytest.mark.parametrize("name", STANDARD_ERRORS)


def test_every_standard_error_has_an_oracle():
    assert ORACLES.keys() == STANDARD_ERRORS.keys()
    # The last three are in analysis/test_fit.py, estimators/test_fits.py and estimators/test_exchangeable.py.
    assert REFERENCES.keys() == {"normal", "t", "bell_mccaffrey", "welch", "satterthwaite"}


@every_error
@pytest.mark.parametrize("family", GLMS)
def test_on_all_the_rows(family, name):
    textbook = Textbook(TABLE.assign(w=1.0), family)
    assert 0.7 * textbook.ratio.max() > 4  # so that hc5's own cap is in force
    fit = coverlab.fit("y ~ x + z", TABLE, family=family, cluster="id")
    np.testing.assert_allclose(fit.cov(name), ORACLES[name](textbook), rtol=1e-7)


TERMS = ["Intercept", "x", "z"]


def on_some_rows(estimates, **keys):
    """[estimate se lower upper, estimate]. Outside the subset the data are not numbers."""
    table = TABLE.assign(**{name: TABLE[name].where(TABLE["seen"] > 0) for name in "xyzw"})
    found = [coverlab.estimate(one, table, cluster="id", level=0.9, subset="seen", **keys) for one in estimates]
    return np.array([[one.estimate, one.se, one.lower, one.upper] for one in found]).T


@every_error
@pytest.mark.parametrize("family", GLMS)
def test_on_a_subset_with_weights(family, name):
    textbook = Textbook(TABLE.query("seen > 0 and w > 0"), family)
    estimate, se, _, upper = on_some_rows(TERMS, model="y ~ x + z", family=family, weights="w", se=name)
    np.testing.assert_allclose(estimate, textbook.fit.params, rtol=1e-8)
    np.testing.assert_allclose(se, np.sqrt(np.diag(ORACLES[name](textbook))), rtol=1e-7)
    df = textbook.G - 1 if name.startswith("cr") else textbook.n - textbook.p if family == "gaussian" else np.inf
    df = usual_cosines(textbook.n) if name == "ewc" else df
    np.testing.assert_allclose((upper - estimate) / se, stats.t.ppf(0.95, df), rtol=1e-9)


@pytest.mark.parametrize("name", ["fisher", "hc3", "jackknife", "cr1", "cr3", "hac", "ewc"])
def test_a_mean_of_a_subset_is_that_of_its_rows(name):
    found = on_some_rows(["mean(y)"], se=name)
    expected = coverlab.fit("y ~ 1", TABLE.query("seen > 0"), cluster="id").interval(name, level=0.9)
    np.testing.assert_allclose(found[:2].T, expected[["estimate", "se"]], rtol=1e-9)


@pytest.mark.parametrize("method", [{"likelihood_ratio": True}, {"posterior": "gaussian"}])
def test_other_intervals_of_a_subset_are_those_of_its_rows(method):
    found = on_some_rows(TERMS, model="y ~ x + z", **method)
    expected = coverlab.fit("y ~ x + z", TABLE.query("seen > 0")).interval(method, level=0.9)
    np.testing.assert_allclose(found.T, expected, rtol=1e-7)
