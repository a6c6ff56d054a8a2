"""The `satterthwaite` reference, for a random intercept."""

from coverlab.estimators.estimates import Estimates
from coverlab.estimators.estimator import Gives
from coverlab.estimators.exchangeable import ExchangeableEstimates
from coverlab.inference.base import Setting
from coverlab.inference.options import OptionError
from coverlab.inference.variances import ModelBased, Variance
from coverlab_kernels.runtime.tape import Tile

SATTERTHWAITE = "satterthwaite"


def takes_satterthwaite(reference: str, se: Variance, setting: Setting) -> bool:
    """It is the default for the model's own errors. Bell and McCaffrey's is its name for a sandwich's."""
    if Gives.RANDOM_INTERCEPT not in setting.gives:
        return False
    if isinstance(se, ModelBased):
        return not reference and setting.goes_with_t
    return reference == "bell_mccaffrey"


def check_satterthwaite(setting: Setting, se: Variance) -> None:
    if se.leaves_out or not (isinstance(se, ModelBased) or se.has_satterthwaite):
        raise OptionError("reference", f"the satterthwaite reference is for fisher and cr0 to cr2, not {se.name}")


def satterthwaite_df(estimates: Estimates, se: Variance, jointly: bool = False) -> Tile:
    """[t], or `jointly` the denominator's [1] for an F test of all the targets."""
    assert isinstance(estimates, ExchangeableEstimates)
    return estimates.satterthwaite(jointly) if isinstance(se, ModelBased) else se.satterthwaite(estimates)
