"""The shipped experiments."""

from pathlib import Path

from coverlab.errors import unknown

_HERE = Path(__file__).parent.parent
FOLDER = _HERE / "experiments" if (_HERE / "experiments").is_dir() else _HERE.parent.parent / "experiments"
"""A wheel carries them inside the package; a checkout has them at its top."""
SUBJECTS = {
    "Standard errors when the model is wrong": (
        "sandwich overdispersed-counts logistic-for-probit wrong-normal unequal-groups mackinnon own-family"
    ),
    "Comparing estimators": "location ipw propensity-variables weak-instrument deletion fisher-z survival",
    "Tests, power and sample size": "welch one-way-anova equal-variances pretest mediation power sample-size",
    "Clusters, panels and time series": "few-clusters cluster-trial clustered-covariances firms-and-years newey-west",
    "Bootstrap and Bayesian intervals": "skewed-mean double-bootstrap dirichlet-weights one-observation prediction",
    "Bands around a curve": "seven-splines simultaneous-band parametric-band posterior-band",
    "Model selection": (
        "aic-vs-bic aicc aic-limit delete-d nested-linear nested-logistic optimism exact-risk after-selection"
    ),
    "Entropy and divergence": "monte-carlo-kl three-kl-estimators quadratic-kl poisson-asymmetry beta-asymmetry",
}
"""Every shipped experiment, under one heading, with the plainest first."""


def templates() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.yaml"))}


def template(name: str) -> str:
    shipped = templates()
    if (key := name.lower().removesuffix(".yaml")) not in shipped:
        raise unknown("template", name, shipped)
    return shipped[key].read_text(encoding="utf-8")


def headline(name: str) -> str:
    return template(name).splitlines()[0].removeprefix("# ")
