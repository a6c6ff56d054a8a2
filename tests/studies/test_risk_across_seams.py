"""The true density of a response with jumps, kinks or several parts, against SciPy's quadrature and exact theory."""

import itertools

import numpy as np
import pytest
from scipy import integrate, special, stats

from coverlab import InputError
from coverlab.expressions.graph import evaluate
from coverlab.population import density
from coverlab.studies import selection
from helpers import rows

STUDY = {"study": "selection", "n": 30, "replicates": 8, "criteria": "aic", "risk": True}
DRAWS = {"x": "normal(0, 1)", "e": "normal(0, 1)", "u": "uniform(0, 1)"}
X = 0.7
TAILS = [(-np.inf, -30), (30, np.inf)]


class _FoundError(Exception):
    """Carries a rule out of a study before anything is compiled."""


@pytest.fixture
def by_rule(run, monkeypatch):
    """The entropy, mean and variance of y where x is X, as a study's rule has them."""

    def stop(response, covariates, process, _rows):
        raise _FoundError(density.rule(response, covariates, process, 1), process.variables["x"])

    def summary(y):
        with pytest.raises(_FoundError) as found:
            run(STUDY, data=DRAWS | {"y": y}, candidates=["y ~ 1", "y ~ x"])
        rule, x = found.value.args
        given = dict(zip(rule.given, evaluate(rule.given.values(), {x: X}), strict=True))
        values, weights, log_density = evaluate([rule.y, rule.weight, rule.log_density], given)
        mean = weights @ values
        return -weights @ np.where(weights > 0, log_density, 0), mean, weights @ (values - mean) ** 2

    monkeypatch.setattr(selection, "rule", stop)
    return summary


def by_quad(function, seams):
    return sum(integrate.quad(function, *ends, limit=200)[0] for ends in itertools.pairwise([-30, *seams, 30]))


@pytest.mark.parametrize(
    ("y", "value", "slope", "seams"),
    [
        ("where(abs(e) > 2, 3 * e, e)", lambda e: e * (1 + 2 * (abs(e) > 2)), lambda e: 1 + 2 * (abs(e) > 2), [-2, 2]),
        ("where(e > 1, 1 + 3 * (e - 1), e)", lambda e: max(e, 3 * e - 2), lambda e: 1 + 2 * (e > 1), [1]),
        ("where(e > 5, 1000 * e, e)", lambda e: e * (1 + 999 * (e > 5)), lambda e: 1 + 999 * (e > 5), [5]),
        ("e + 2 * (e > 1)", lambda e: e + 2 * (e > 1), lambda e: 1, [1]),
        ("-e - sign(e - x)", lambda e: -e - np.sign(e - X), lambda e: 1, [X]),
        ("max(e, 2 * e - x)", lambda e: max(e, 2 * e - X), lambda e: 1 + (e > X), [X]),
        ("e + (e > x) + (e > 1)", lambda e: e + (e > X) + (e > 1), lambda e: 1, [X, 1]),
        ("e + abs(e - 1) / 2", lambda e: e + abs(e - 1) / 2, lambda e: 0.5 + (e > 1), [1]),
        ("e^3", lambda e: e**3, lambda e: 3 * e * e, [-0.5, 0, 0.5]),
        ("e + tanh(9 * e)", lambda e: e + np.tanh(9 * e), lambda e: 1 + 9 / np.cosh(9 * e) ** 2, [0]),
    ],
)
def test_a_monotone_function_with_seams(by_rule, y, value, slope, seams):
    def mean_of(function):
        return by_quad(lambda e: np.exp(-e * e / 2) / np.sqrt(2 * np.pi) * function(e), seams)

    entropy, mean = stats.norm.entropy() + mean_of(lambda e: np.log(slope(e))), mean_of(value)
    expected = entropy, mean, mean_of(lambda e: (value(e) - mean) ** 2)
    assert by_rule(y) == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(
    ("other", "law"),
    [
        ("normal(0, 0.1)", stats.norm(0, 0.1)),
        ("uniform(-1, 1)", stats.uniform(-1, 2)),
        ("exponential(1)", stats.expon()),
        ("laplace(1, 1)", stats.laplace(1)),
    ],
)
def test_a_mixture_with_a_narrow_part_or_an_edge(by_rule, other, law):
    entropy = by_quad(lambda y: special.entr(0.6 * stats.norm.pdf(y, X) + 0.4 * law.pdf(y)), [-1, 0, 1])
    mean = 0.6 * X + 0.4 * law.mean()
    expected = entropy, mean, 0.6 * (1 + X**2) + 0.4 * law.moment(2) - mean**2
    assert by_rule(f"mixture([0.6, 0.4], [normal(x, 1), {other}])") == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("centre", ["x", "0"])
def test_a_mixture_with_a_student_t(by_rule, centre):
    """Its seams with the other parts are the same in every row, or else they move."""
    t = stats.t(5, X if centre == "x" else 0)

    def entropy_at(y):
        return special.entr(stats.norm.pdf(y, [X, X + 3], [1, 0.5]) @ [0.5, 0.3] + 0.2 * t.pdf(y))

    entropy = by_quad(entropy_at, [0, 3]) + sum(integrate.quad(entropy_at, *end)[0] for end in TAILS)
    y = f"mixture([0.5, 0.3, 0.2], [normal(x, 1), normal(x + 3, 0.5), {centre} + student_t(5)])"
    assert by_rule(y)[:2] == pytest.approx((entropy, 0.8 * X + 0.9 + 0.2 * t.mean()), abs=1e-4)


@pytest.mark.parametrize("shapes", [(0.5, 0.5), (2, 1)])
def test_a_draw_whose_far_quantiles_round_to_one(by_rule, shapes):
    law = stats.beta(*shapes)
    assert by_rule(f"beta{shapes}") == pytest.approx((law.entropy(), law.mean(), law.var()), abs=1e-4)


def test_a_mixture_that_needs_the_largest_rule(by_rule):
    means, sds = [X, 2, -2, 5, 0], [1, 0.3, 0.2, 1, 4]
    entropy = by_quad(lambda y: special.entr(stats.norm.pdf(y, means, sds).mean()), [-2, 2])
    parts = "normal(x, 1), normal(2, 0.3), normal(-2, 0.2), normal(5, 1), normal(0, 4)"
    assert by_rule(f"mixture([0.2, 0.2, 0.2, 0.2, 0.2], [{parts}])")[0] == pytest.approx(entropy, abs=1e-4)


@pytest.mark.parametrize(
    ("y", "law"),
    [
        ("inverse_cdf(lognormal(x, 0.7), u)", stats.lognorm(0.7, scale=np.exp(X))),
        ("exp(x) * inverse_cdf(gamma(2, 1), pnorm(e))", stats.gamma(2, scale=np.exp(X))),
        ("inverse_cdf(laplace(x, 1), pnorm(e))", stats.laplace(X)),
    ],
)
def test_a_response_written_through_its_quantiles(by_rule, y, law):
    assert by_rule(y) == pytest.approx((law.entropy(), law.mean(), law.var()), rel=1e-4)


@pytest.mark.parametrize(
    ("y", "problem"),
    [
        ("e - (e > 0)", "rise or fall steadily"),
        ("e - 0.0001 * (e > 1)", "rise or fall steadily"),
        ("where(abs(e) > 2, e / 2, e)", "rise or fall steadily"),
        ("where(e > x, 3 * e, e)", "rise or fall steadily"),  # it falls at the seam if x is negative
        ("max(e, 0)", "rise or fall steadily"),
        ("1 / e", "rise or fall steadily"),
        ("exponential(1) % 2", "where the response jumps"),
        ("log(lognormal(x, 0.7) % 5)", "where the response jumps"),
        ("e + floor(e)", "where the response jumps"),
        ("e + expit(10000 * (e - 1))", "changes too sharply"),
        ("beta(0.1, 0.1)", "changes too sharply"),  # one value in 80 rounds to 1
    ],
)
def test_what_has_no_accurate_rule_is_refused(run, y, problem):
    with pytest.raises(InputError, match=problem):
        run(STUDY, data=DRAWS | {"y": y}, candidates=["y ~ 1", "y ~ x"])


@pytest.mark.long
def test_a_study_whose_seam_moves_with_the_covariate(run):
    """The jump leaves the entropy that of e. y has mean 1, and E(y^2) = 1 + 4 E(e; e > x) + 2."""
    n, generator = STUDY["n"], np.random.default_rng(0)
    x, e = generator.normal(size=(2, 20_000, n))
    y, above = e + 2 * (e > x), stats.norm.sf(x)
    centre, variance = y.mean(1, keepdims=True), y.var(1, keepdims=True)
    squares = 1 + 4 * stats.norm.pdf(x) + 4 * above - 4 * above * centre + centre**2
    losses = (np.log(2 * np.pi * variance) / 2 + squares / (2 * variance) - stats.norm.entropy()).sum(1)

    results = run(STUDY, replicates=2000, data=DRAWS | {"y": "e + 2 * (e > x)"}, candidates=["y ~ 1", "y ~ x"])
    risks = rows(results, "kl_risk")
    ((value, error),) = risks.loc[risks["target"] == "y ~ 1", ["value", "mcse"]].to_numpy()
    assert abs(value - losses.mean()) < 4 * np.hypot(error, stats.sem(losses)) < 0.5
