"""Reads `(1 | cluster)`, `reml` and `working`."""

from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.estimators.exchangeable import ExchangeableModel
from coverlab.estimators.exchangeable_fits import RandomIntercept, WorkingCorrelation
from coverlab.estimators.model import Model
from coverlab.experiment.document import Field

_NEEDS_CLUSTERS = "needs at least two clusters: 'cluster_size' in a study, one column as 'cluster' for a table"
WORKING_CORRELATIONS = ("exchangeable", "independence")


def with_a_random_intercept(model: Model, group: str, cluster: str, process: Process, reml: Field | None) -> Model:
    """`group` follows the bar, and `cluster` is what the process's clusters are called."""
    if len(process.clusters or ()) < 2:
        raise InputError(f"a random intercept {_NEEDS_CLUSTERS}")
    if group != cluster:
        raise InputError(f"a random intercept is for the clusters, so it is written (1 | {cluster}), not (1 | {group})")
    if model.family.censored:
        raise InputError("a survival model has no random intercept, or frailty; leave it out, and use a cluster error")
    if not model.family.least_squares:
        raise InputError(
            f"a random intercept is for a gaussian regression; for {model.family.name} leave it out, and say "
            "'working: exchangeable'"
        )
    return ExchangeableModel.around(model, RandomIntercept(reml is None or reml.flag()))


def with_a_working_correlation(model: Model, working: Field, process: Process) -> Model:
    if working.word(WORKING_CORRELATIONS, "working correlation") == "independence":
        return model
    if isinstance(model, ExchangeableModel):
        raise working.error("a model has a random intercept or a working correlation, not both")
    if len(process.clusters or ()) < 2:
        raise working.error(f"'working: exchangeable' {_NEEDS_CLUSTERS}")
    if model.family.working_weight is None or model.family.penalised:
        raise working.error("'working: exchangeable' is for a regression family, such as logistic, with no penalty")
    return ExchangeableModel.around(model, WorkingCorrelation())


def check_reml(model: Model | None, reml: Field) -> None:
    if not (isinstance(model, ExchangeableModel) and model.has_a_random_intercept):
        raise reml.error("'reml' would do nothing: the model has no random intercept, (1 | cluster)")
