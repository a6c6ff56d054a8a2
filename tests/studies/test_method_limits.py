"""Under a wrong model, each method's asymptotic measures are what it does in a large sample."""

import numpy as np
import pytest
from scipy import stats

from coverlab import studies
from helpers import rows, value


def bootstrap(scheme, **options):
    return {"bootstrap": scheme, "resamples": 199, **options}


def studentized(scheme, *errors):
    return bootstrap(scheme, interval="studentized", se=list(errors))


SHARED = "per_cluster(uniform(-2, 2))"
STUDIES = {
    "gaussian": (
        {"x": f"uniform(-1, 1) + {SHARED}", "y": f"x + x * (uniform(-1, 1) + {SHARED})"},
        [
            *("fisher", "hc3", "jackknife", "cr2", "cr3", {"posterior": "gaussian"}, {"se": "observed", "sigma": 3}),
            *map(bootstrap, ("pairs", "cluster", "parametric", "residual", "wild", "wild_cluster")),
            bootstrap("bayesian", concentration=3),
            *(studentized(scheme, "fisher", "hc0") for scheme in ("pairs", "cluster")),
            *(studentized(scheme, "fisher", "cr1") for scheme in ("residual", "wild", "wild_cluster")),
        ],
    ),
    "gamma": (
        {"x": "uniform(-2, 2)", "y": "gamma(5, 5) * (0.1 + x^2) * per_cluster(gamma(5, 5))"},
        [
            *("fisher", "observed", "sandwich", "hc0", "cr1", "cr3", {"se": ["fisher", "observed"], "sigma": 3}),
            *map(bootstrap, ("pairs", "cluster", "parametric")),
            studentized("parametric", "fisher"),
        ],
    ),
}


@pytest.mark.parametrize("family", STUDIES)
def test_errors_and_widths_tend_to_their_limits(run, family):
    data, methods = STUDIES[family]
    study = {"n": 1500, "cluster_size": 5, "replicates": 24, "level": 0.8, "model": "y ~ x", "targets": ["x"]}
    study |= {"data": data, "family": family, "methods": methods}
    results, (plan,) = run(study), studies.plans(studies.read(study))
    estimator, theory = plan.spec.estimator, next(iter(plan.theories.values())).in_fact
    limits = rows(results, "asymptotic_model_se").dropna(subset="value")
    assert set(results.summary.method) - set(limits.method) <= {"parametric resamples=199"}
    for method, limit in zip(limits.method, limits.value, strict=True):
        assert value(results, "model_se", method=method) == pytest.approx(limit, rel=0.06), method
        variance = plan.methods[method].inference.asymptotic_interval_variance(theory.asymptotics, estimator)
        width = 2 * stats.norm.ppf(0.9) * np.sqrt(variance.mean() / 1500)
        assert value(results, "width", method=method) == pytest.approx(width, rel=0.07), method
