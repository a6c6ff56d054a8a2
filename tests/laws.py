"""Each distribution beside SciPy's."""

import numpy as np
from scipy import stats

from coverlab.data.batch import Batch
from coverlab.data.process import Process
from coverlab.data.sample import Sample
from coverlab.data.scope import DataScope
from coverlab.expressions.resolve import Scope
from coverlab.expressions.syntax import parse
from coverlab_kernels.runtime.tape import Tape


def draw(text, n=50_000, width=8, first=0, names=("y",)):
    """[variable, row, lane]."""
    scope = DataScope(Scope(), n, 1, None)
    scope.define("y", names, parse(text))
    sample = Sample(Process(n, scope.variables, key=(text,)), Tape(width))
    columns = sample.columns(list(scope.variables.values()))
    sample.play(sample.finish(), Batch(first, width))
    return np.array(columns)


LAWS = {
    "normal(2, 3)": stats.norm(2, 3),
    "normal(1e9, 1e-3)": stats.norm(1e9, 1e-3),
    "lognormal(1, 2)": stats.lognorm(2, scale=np.e),
    "uniform(-1, 4)": stats.uniform(-1, 5),
    "exponential(1e-9)": stats.expon(scale=1e9),
    **{f"gamma({a}, 2)": stats.gamma(a, scale=0.5) for a in (0.03, 0.5, 1, 1.5, 2, 4, 9, 10, 11, 1e6, 1e14)},
    "gamma(3, scale=2)": stats.gamma(3, scale=2),
    **{f"beta({a}, {b})": stats.beta(a, b) for a, b in ((2, 5), (0.5, 0.5), (0.03, 4), (1e5, 3e5))},
    **{f"weibull({k}, 2)": stats.weibull_min(k, scale=2) for k in (0.1, 1.5, 200)},
    "laplace(1, 2)": stats.laplace(1, 2),
    "logistic(1, 2)": stats.logistic(1, 2),
    **{f"student_t({df}, 1, 2)": stats.t(df, 1, 2) for df in (0.3, 3, 1e9)},
    "cauchy(1, 2)": stats.cauchy(1, 2),
    **{f"chisq({df})": stats.chi2(df) for df in (1, 7)},
    **{f"f({a}, {b})": stats.f(a, b) for a, b in ((1, 0.5), (4, 30))},
    **{f"inverse_gaussian(2, {k})": stats.invgauss(2 / k, scale=k) for k in (1e-6, 3, 1e6)},
    **{f"bernoulli({p})": stats.bernoulli(p) for p in (0.3, 1e-4)},
    **{f"poisson({m})": stats.poisson(m) for m in (1e-3, 3, 29.9, 30, 500, 1e12)},
    **{
        f"binomial({n}, {p})": stats.binom(n, p)
        for n, p in ((10, 0.3), (59, 0.5), (200, 0.8), (10**9, 1e-8), (10**8, 0.4))
    },
    **{f"negative_binomial({m}, {k})": stats.nbinom(k, k / (k + m)) for m, k in ((5, 2), (100, 0.05), (3, 1e7))},
    "categorical([0.2, 0, 0.5, 0.3])": stats.rv_discrete(values=([0, 2, 3], [0.2, 0.5, 0.3])),
    "mixture([0.2, 0.3, 0.5], [uniform(0, 0.2), uniform(0.2, 0.5), uniform(0.5, 1)])": stats.uniform(),
}
