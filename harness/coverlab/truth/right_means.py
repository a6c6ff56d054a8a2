"""The truth of a log-linear model whose mean is right, read from the expressions.

With a heavy-tailed covariate the counts overflow, and no fit to the population can be made. None is needed.
"""

import numpy as np

from coverlab.data.process import Process
from coverlab.estimators.families import ETA
from coverlab.estimators.model import Model
from coverlab.expressions.graph import ZERO, apply, evaluate
from coverlab.formulas.spans import Space
from coverlab.population.conditional import moments, without_clusters
from coverlab.truth.theory import Theory


def if_the_log_mean_is_spanned(model: Model, process: Process) -> Theory | None:
    family, p = model.family, len(model.matrix.columns)
    if family.mean is not apply("exp", ETA) or not family.full.law:
        return None
    response, offset, *columns = without_clusters(model.variables)
    mean = moments(response, [offset, *columns]).mean
    if mean.op != "exp":
        return None
    space = Space(process, [*columns, mean.args[0] - offset])
    span = space.span(range(p))
    if span.dimension < p or not space.holds(span, [p]).all():
        return None
    coefficients = space.express([p], range(p))[:, 0]
    # The scalars are known only if the response is drawn from the family itself.
    scalars, (distribution, parameters, _) = [np.nan] * len(family.scalars), family.full.law
    if response.op == "draw" and response.value.distribution is distribution:
        drawn_with = dict(zip(parameters, response.args, strict=True))
        values = [drawn_with.get(family.natural(k), ZERO) for k in range(len(scalars))]
        if drawn_with.get(family.mean) is mean and all(one.op == "constant" and one is not ZERO for one in values):
            scalars = evaluate(family.unconstrained(values))
    truth = model.targets.at(np.array([*coefficients, *scalars])[:, None])[:, 0]
    return Theory.of_truths(truth, np.zeros(len(truth)), scale=abs(np.nan_to_num(truth)))
