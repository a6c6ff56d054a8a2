"""Reads what a Python method is called with, and checks what may resample it."""

from dataclasses import replace

from coverlab.data.user_function import UserFunction
from coverlab.data.user_inputs import Inputs
from coverlab.estimators.user_estimator import UserEstimator, UserFit
from coverlab.experiment.analyst import AnalystScope
from coverlab.experiment.document import Field
from coverlab.experiment.grid import Scenario
from coverlab.experiment.method_lists import Options
from coverlab.experiment.steps import expression
from coverlab.expressions.graph import Node
from coverlab.inference.base import Setting
from coverlab.inference.draws import INTERVALS
from coverlab.inference.options import OptionError
from coverlab.inference.schemes import SCHEMES, Multinomial

_OURS = ("data", "rng", "level")


def with_arguments(
    user: UserFunction, given: Field | None, scope: AnalystScope, scenario: Scenario
) -> tuple[UserFunction, dict[str, Node]]:
    """The function with the constants of `with` among its values, and the arguments that depend on the rows."""
    constants: dict[str, float] = {}
    arguments: dict[str, Node] = {}
    for name, field in (given.mapping() if given else {}).items():
        if name in _OURS or not name.isidentifier():
            reason = "coverlab gives that itself" if name in _OURS else "it is not the name of an argument"
            raise field.error(f"'with' cannot have '{name}': {reason}")
        if isinstance(number := scenario.choose(field).plain(), int | float):  # a whole number stays an int
            constants[name] = number
        elif (node := expression(field, scope)).op == "constant":
            constants[name] = node.value
        else:
            arguments[name] = node
    return replace(user, grid={**user.grid, **constants}, given=(*constants, *arguments)), arguments


def resampled(
    user: UserFunction, inputs: Inputs, labels: tuple[str, ...], options: Options, setting: Setting
) -> UserEstimator:
    """For a method with a `bootstrap` or an `se`."""
    fit = UserFit(user, labels, inputs.slots)
    if "bootstrap" in options:
        scheme = SCHEMES[options["bootstrap"].word(SCHEMES, "bootstrap")]
        if not isinstance(scheme, Multinomial):
            reason = "gives the rows fractional weights" if scheme.by_frequencies else "needs a model"
            reason = reason if scheme.has_independent_units else "does not keep its resamples in order"
            problem = f"the {scheme.name} bootstrap {reason}, so it cannot resample a Python function"
            raise OptionError("bootstrap", f"{problem}; use pairs or cluster")
        is_studentized = "interval" in options and INTERVALS[options["interval"].word(INTERVALS)].of_pivots
        by_cluster = scheme.suited_to(setting).by_cluster
        fit = replace(fit, by_cluster=by_cluster, needs_errors=is_studentized and "se" not in options)
    return UserEstimator.of(fit, inputs)
