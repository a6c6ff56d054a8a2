"""What a replay shows of the analyst's work, beside the data."""

from coverlab.experiment.analyst import AnalystScope
from coverlab.experiment.document import Field
from coverlab.experiment.steps import WrittenModel
from coverlab.expressions.graph import Node


def step_columns(steps: Field | None, scope: AnalystScope) -> dict[str, Node]:
    """In their order: each step that is a column or a number, and each regression's fitted values."""
    columns = {}
    for name in steps.mapping() if steps else ():
        fit = scope.fits.get(name)
        if fit is None:
            columns[name] = scope.variables[name]
        elif isinstance(fit, WrittenModel) and fit.model.family.is_regression and not fit.model.family.censored:
            columns[f"fitted({name})"] = fit.fitted()
    return columns
