"""Welch's degrees of freedom, for the hc2 errors of a model of two groups."""

from coverlab.estimators.estimates import Bread
from coverlab.estimators.model import Model
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.expressions.graph import NAN, apply, mean, total_over_rows
from coverlab.expressions.program import Program, column_in
from coverlab.expressions.resolve import fill
from coverlab.inference.base import Setting
from coverlab.inference.options import OptionError
from coverlab.inference.variances import Variance
from coverlab.population.marginals import Population
from coverlab_kernels.runtime.tape import Tile


def check_welch(setting: Setting, se: Variance) -> None:
    if se.name != "hc2":
        raise OptionError("reference", f"the welch reference goes with hc2, not {se.name}")
    model = setting.model
    population = Population(setting.process, model.subset)
    if model.size != 2 or not all(population.may_have_two_values(column) for column in model.matrix.columns):
        problem = "the welch reference needs a model of two groups, such as y ~ g; for any other use bell_mccaffrey"
        raise OptionError("reference", problem)


def welch_df(model: Model, estimates: ModelEstimates) -> Tile:
    """[t]: (k0 + k1)^2 / (k0^2 / (n0 - 1) + k1^2 / (n1 - 1)), where k is a group's part of the variance.

    It is NaN unless each row's leverage is 1 over its group's size, as it is in a model of two groups.
    """
    rows, h = estimates.rows, estimates.leverages.h
    x = column_in(estimates.frame.columns([model.matrix.columns[-1]])[0])
    upper = apply("less", mean(x), x)
    n1, n0 = total_over_rows(upper), total_over_rows(1 - upper)
    misfit = total_over_rows(apply("abs", h * apply("where", upper, n1, n0) - 1))
    df = []
    for influence in map(column_in, estimates.influence_columns(Bread.EXPECTED)):
        term = influence * influence / (1 - h)
        k1, k0 = total_over_rows(upper * term), total_over_rows((1 - upper) * term)
        share = apply("where", k0 + k1, k1 / (k0 + k1), 0.5)  # an error of 0 has a point for its interval anyway
        welch = fill("1 / ((1 - share)^2 / (n0 - 1) + share^2 / (n1 - 1))", share=share, n0=n0, n1=n1)
        df.append(apply("where", apply("less", misfit, 1e-6 * rows.n), welch, NAN))
    return Program(estimates.tape, rows.n).numbers(rows.restrict(df))
