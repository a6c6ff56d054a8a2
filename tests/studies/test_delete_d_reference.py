"""The figures that `delete-d` is held to come from this simulation in NumPy. Run as a script, it prints them."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from helpers import ROOT

N, ROW = 40, np.arange(1, 41)
SIZE = np.exp(stats.norm.ppf((ROW - 0.5) / N))
FACTORS = [(1 + a * ROW % b) / c for a, b, c in [(7, 11, 20), (5, 13, 20), (3, 7, 10), (11, 17, 30)]]
X = np.column_stack([np.ones(N), *(SIZE * factor for factor in FACTORS)])
COEFFICIENTS = np.array([[2, 0, 0, 4, 0], [2, 9, 0, 4, 8]])
SUBSETS = [[0, *rest] for size in range(5) for rest in itertools.combinations(range(1, 5), size)]


def held_out_errors(x, y, orders, d):
    """[scenario]. Each order is a split, whose first d rows are held out."""
    held, kept = orders[:, :d], orders[:, d:]
    transposed = x[kept].swapaxes(1, 2)
    return ((y[held] - x[held] @ np.linalg.solve(transposed @ x[kept], transposed @ y[kept])) ** 2).mean((0, 1))


def one_replicate(rng):
    """[measure, criterion, scenario]."""
    means = X @ COEFFICIENTS.T
    y, order = means + rng.normal(size=means.shape), rng.permutation(N)
    folds, splits = np.array([np.roll(order, 4 * k) for k in range(10)]), rng.random((80, N)).argsort(1)
    values, errors = [], []
    for subset in SUBSETS:
        x = X[:, subset]
        hat = x @ np.linalg.solve(x.T @ x, x.T)
        residuals = y - hat @ y
        deviance, loocv = N * np.log((residuals**2).sum(0)), ((residuals.T / (1 - hat.diagonal())) ** 2).mean(1)
        penalised = [deviance + penalty * len(subset) for penalty in (2, np.log(N))]
        values.append([*penalised, loocv, held_out_errors(x, y, folds, 4), held_out_errors(x, y, splits, 25)])
        errors.append(((hat @ y - means) ** 2).sum(0))
    chosen, true = np.argmin(values, axis=0), [SUBSETS.index(np.flatnonzero(b).tolist()) for b in COEFFICIENTS]
    return [chosen == true, np.array(errors)[chosen, [0, 1]]]


def simulated(replicates, seed):
    rng = np.random.default_rng(seed)
    outcomes = np.array([one_replicate(rng) for _ in range(replicates)]).reshape(replicates, -1)
    keys = [["correct", "model_error"], ["aic", "bic", "loocv", "10-fold", "leave out 25"], [0, 1]]
    index = pd.MultiIndex.from_product(keys, names=["measure", "method", "scenario"])
    return pd.DataFrame({"value": outcomes.mean(0), "mcse": stats.sem(outcomes)}, index).reset_index()


@pytest.mark.long
def test_the_reference_figures_are_this_simulations():
    published = pd.read_csv(ROOT / "experiments/published.csv").query("experiment == 'delete-d'").dropna(axis=1)
    both = published.merge(simulated(1000, 2))
    assert len(both) == 20
    assert (abs(both["value"] - both["published"]) <= 4 * both["error"] * np.sqrt(1 + 10_000 / 1000)).all(), both


if __name__ == "__main__":
    print(simulated(10_000, 1).round(4).to_csv(index=False))
