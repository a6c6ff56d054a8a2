"""A fit's model error: the sum over a replicate's rows of (its fitted mean - the true mean)^2."""

import numpy as np

from coverlab.data.sample import Sample
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.families import Family
from coverlab.estimators.fitting import Fit
from coverlab.expressions.graph import NAN, Node, apply, total_over_rows
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab.expressions.resolve import fill
from coverlab.population.branches import Branch, branches_of
from coverlab.population.solving import affine
from coverlab_kernels.runtime.tape import Tile


class ModelErrors:
    """Of each candidate as it goes by, and of the weighted average of their means. NaN where there is no mean."""

    def __init__(self, sample: Sample, candidates: Candidates, true_mean: Node) -> None:
        """`true_mean` [n] is by quadrature."""
        self._tape, self._n = tape, n = sample.tape, sample.n
        branches = branches_of(candidates.response, [*candidates.pool, *candidates.offsets], sample.process)
        self._true_mean = NAN if any(map(_lacks_a_mean, branches)) else true_mean
        self._average = tape.columns(n)
        Program(tape, n).write([(NAN, self._average)])

    def of(self, fit: Fit, share: Node) -> Node:
        """The fit's. It joins the average, with that share of all the weight so far."""
        means = fit.tape.columns(self._n)
        fit.write(fit.tape, [(_mean_of(fit.family.full), means)], fit.estimate)
        names = {"old": column_in(self._average), "new": column_in(means), "share": share}
        average = fill("where(share == 1, new, where(share > 0, old + share * (new - old), old))", **names)
        error = fit.tape.values(1)
        Program(fit.tape, self._n).write([(average, self._average), (self._error(means), error)])
        return number_in(error)

    def averaged(self) -> Tile:
        """[1], once every candidate has gone by."""
        return number(self._tape, self._error(self._average), self._n)

    def _error(self, means: Tile) -> Node:
        return total_over_rows(apply("power", column_in(means) - self._true_mean, 2))


def _lacks_a_mean(branch: Branch) -> bool:
    """As with Cauchy noise, for which quadrature would still give a number."""
    if branch.draw is None or not affine(branch.value, branch.draw):
        return False
    distribution = branch.draw.value.distribution
    mean = distribution.formula(distribution.mean, branch.draw.args)
    return any(part.op == "constant" and np.isnan(part.value) for part in (mean, *mean.args))


def _mean_of(family: Family) -> Node:
    """The user's own family does not say what its mean is."""
    if family.mean is not None and (family.law or family.by_mean):
        return family.mean
    if law := family.law:
        return law.distribution.formula(law.distribution.mean, law.parameters)
    return NAN
