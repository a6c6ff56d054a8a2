"""The standard errors by name, one definition each."""

from coverlab.estimators.derived import Derived
from coverlab.estimators.estimates import Bread
from coverlab.estimators.estimator import Gives
from coverlab.inference.base import Setting
from coverlab.inference.cluster_variances import AdjustedSandwich, ClusterJackknife, ClusterSandwich
from coverlab.inference.options import named
from coverlab.inference.serial_variances import Cosines, Hac
from coverlab.inference.variances import Jackknife, ModelBased, Sandwich, Variance

FISHER = ModelBased(bread=Bread.EXPECTED, of_means=Sandwich(omega="n / (n - 1)", student=True))

STANDARD_ERRORS: dict[str, Variance] = named(
    {
        "fisher": FISHER,
        "observed": ModelBased(bread=Bread.OBSERVED),
        "sandwich": Sandwich(omega="1", bread=Bread.OBSERVED),
        "hc0": Sandwich(omega="1"),
        "hc1": Sandwich(omega="n / (n - p)"),
        "hc2": Sandwich(omega="1 / (1 - h)"),
        "hc3": Sandwich(omega="1 / (1 - h)^2"),
        "hc4": Sandwich(omega="(1 - h)^-min(4, h / h_mean)"),
        "hc4m": Sandwich(omega="(1 - h)^-(min(1, h / h_mean) + min(1.5, h / h_mean))"),
        "hc5": Sandwich(omega="(1 - h)^-(min(h / h_mean, max(4, 0.7 * h_max / h_mean)) / 2)"),
        "jackknife": Jackknife(),
        "cr0": ClusterSandwich(),
        "cr1": ClusterSandwich(factor="G / (G - 1) * (n - 1) / (n - p)"),
        "cr2": AdjustedSandwich(),
        "cr3": ClusterJackknife(),
        "hac": Hac(),
        "ewc": Cosines(),
    }
)


def settled(asked: Variance, setting: Setting) -> Variance:
    """As it applies in that setting. Where it does not, the refusal names those that do."""
    variance = asked.suited_to(setting)
    if variance.takes_rows_as_independent and setting.estimator:
        setting.require("se", f"'{asked.name}'", [Gives.INDEPENDENT_ROWS])
    if not setting.gives.issuperset(variance.needs):
        setting.require("se", f"'{asked.name}'", variance.needs, _advice(variance, setting))
    return variance


def _advice(refused: Variance, setting: Setting) -> str:
    if not {Gives.CLUSTERS, Gives.SPARE_ROWS}.isdisjoint(set(refused.needs) - setting.gives):
        return ""
    if isinstance(setting.estimator, Derived) or Gives.INDEPENDENT_ROWS not in setting.gives:
        return ""  # its reasons come with their advice
    if Gives.INFLUENCES not in setting.gives:
        return "; use the bootstrap"
    formulas = [one for one in STANDARD_ERRORS.values() if not (one.leaves_out or one.by_cluster or one.over_time)]
    *defined, last = [other.name for other in formulas if setting.gives >= {*other.suited_to(setting).needs}] or [""]
    return f"; use {', '.join(defined)} or {last}" if defined else ""


def model_based(setting: Setting) -> Variance:
    """Fisher's, where the expected information is known."""
    is_known = Gives.EXPECTED_INFORMATION in setting.gives or Gives.INDEPENDENT_ROWS not in setting.gives
    return STANDARD_ERRORS["fisher" if is_known else "observed"]
