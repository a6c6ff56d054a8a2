"""Survival models in studies: replicates against the definitions, and limits against quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import coverlab
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.statistics import risk_sets
from hazards import Hazards, keys_of
from helpers import assert_near, records, rows, value

long = pytest.mark.long
DATA = {
    "x": "bernoulli(0.5)",
    "z": "normal(0, 1)",
    "t": "weibull(1.5, (0.1 * exp(-0.5 * x))^(-1 / 1.5))",
    "time": "min(t, 5)",
    "event": "t < 5",
}
STUDY = {"n": 300, "replicates": 2000, "data": DATA, "model": "Surv(time, event) ~ x", "targets": ["x"]}


@long
def test_the_order_of_rows_is_exact_in_every_lane():
    rng, tape, n = np.random.default_rng(1), Tape(), 203
    time, event, ordered, order = tape.columns(4, n)
    event[:] = rng.random((n, 8)) < 0.6
    for last_lane in (rng.random(n), 1 + 2.0**-52 * rng.integers(40, size=n)):
        time[:] = np.column_stack([rng.exponential(size=(n, 4)), rng.integers(5, size=(n, 3)), last_lane])
        tape.now().call(risk_sets.order_rows, time=time, event=event, ordered_time=ordered, order=order)
        expected = np.lexsort((1 - np.asarray(event), np.asarray(time)), axis=0)[::-1]
        assert (order == expected).all() and (ordered == np.take_along_axis(np.asarray(time), expected, 0)).all()


@long
@pytest.mark.parametrize("kind", ["efron", "breslow", "exponential", "weibull"])
def test_replicates_are_their_own_data_fitted(kind, tmp_path):
    """Some replicates of a tile have ties and some have none."""
    data = DATA | {"time": "ceil(where(mean(z) > 0, 2, 1e9) * min(t, 5)) / where(mean(z) > 0, 2, 1e9)", "w": "1 + x"}
    keys = {"model": "Surv(time, event) ~ x + z", "weights": "w", "subset": "z < 1", "truth": -0.5, **keys_of(kind)}
    study = STUDY | keys | {"n": 41, "replicates": 8, "data": data, "methods": ["observed", "sandwich"]}
    ours = records(coverlab.run(study, tmp_path / "run", threads=1))
    for r, own in ours.groupby("replicate"):
        replayed = coverlab.replay(tmp_path / "run", 0, r)
        table = replayed.data.query("z < 1")
        model = Hazards.of(kind, table, weights=table["w"])
        theta, j = model.estimate(), model.position(0)
        variances = np.linalg.inv(model.information(theta))[j, j], (model.influences()[j] ** 2).sum()
        assert_allclose([own["estimate"], own["se"]], [[theta[j]] * 2, np.sqrt(variances)], rtol=1e-6)


@long
def test_times_that_differ_by_rounding_are_tied(run):
    data = DATA | {"entry": "uniform(0, 50)", "tenths": "ceil(10 * time)", "spell": "(entry + tenths / 10) - entry"}
    methods = [{"name": time, "model": f"Surv({time}, event) ~ x", "se": "sandwich"} for time in ("tenths", "spell")]
    keys = {"data": data, "family": "cox", "ties": "breslow", "truth": 0, "methods": methods}
    ours = records(run(STUDY, 1, replicates=16, **keys))
    assert_allclose(*(ours[ours["method"] == time][["estimate", "se"]] for time in ("tenths", "spell")), rtol=1e-9)


@long
def test_only_survival_models_inherit_the_rule_for_ties(run):
    cox = {"model": "Surv(ceil(time), event) ~ x"}
    logistic = {"name": "logistic", "model": "event ~ x", "family": "logistic"}
    methods = [{"name": "inherited", **cox}, {"name": "own", "ties": "breslow", **cox}, logistic]
    keys = {"family": "cox", "ties": "breslow", "truth": 0, "replicates": 8}
    results = run(STUDY, 1, methods=methods, **keys)
    assert value(results, "mean", method="inherited") == value(results, "mean", method="own")
    assert value(results, "mean", method="logistic") < 0
    with pytest.raises(coverlab.InputError, match="'ties' is for a Cox model"):
        run(STUDY, methods=[logistic | {"ties": "efron"}], **keys)


@long
def test_bic_counts_each_replicates_events(run):
    """Each replicate's choice is that of the same criterion written in Python."""

    def by_events(loglik, k, data):
        return k * np.log(np.sum(data["event"])) - 2 * loglik

    study = {"study": "selection", "n": 300, "replicates": 200, "data": DATA | {"event": "t < 1.5"}, "family": "cox"}
    by_rows = {"name": "rows", "value": "k * log(n) - 2 * loglik"}
    keys = {"candidates": {"subsets": "Surv(time, event) ~ x + z"}, "true_model": STUDY["model"]}
    results = run(study, 1, criteria=["bic", {"name": "events", "python": by_events}, by_rows], **keys)
    bic, events, by_rows = (value(results, "correct", method=name) for name in ("bic", "events", "rows"))
    assert bic == events > by_rows


def survival(t, x):
    return np.exp(-0.1 * np.exp(-0.5 * x) * t**1.5)


@long
def test_an_exponential_model_of_weibull_times_has_its_pseudo_true_value(run):
    """It is the logarithm of a ratio of events over time at risk."""
    events = np.array([1 - survival(5, x) for x in (0, 1)])
    rates = events / [integrate.quad(survival, 0, 5, (x,))[0] for x in (0, 1)]
    results = run(STUDY, 1, family="exponential", methods=["observed", "sandwich"])
    assert_near(results, "truth", np.log(rates[1] / rates[0]))
    assert (rows(results, "truth")["mcse"] < 0.002).all()
    assert_near(results, "asymptotic_model_se", np.sqrt((2 / events).sum() / 300), 1e-4, method="observed")
    assert_near(results, "empirical_se", value(results, "asymptotic_se", method="sandwich"), 0.001)
    assert_near(results, "coverage", value(results, "asymptotic_coverage", method="observed"), 0.002, method="observed")


@long
def test_the_limit_of_cox_under_hazards_that_are_not_proportional(run):
    """It solves Struthers and Kalbfleisch's equation."""
    laws = stats.expon(), stats.weibull_min(3)

    def score(b):
        def term(t):
            share = np.exp(b) * laws[1].sf(t) / (laws[0].sf(t) + np.exp(b) * laws[1].sf(t))
            return laws[1].pdf(t) - share * (laws[0].pdf(t) + laws[1].pdf(t))

        return integrate.quad(term, 0, 1.2)[0]

    data = DATA | {"t": "weibull(1 + 2 * x, 1)", "time": "min(t, 1.2)", "event": "t < 1.2"}
    results = run(STUDY, 1, data=data, family="cox", methods=["observed", "sandwich"], replicates=8000)
    assert_near(results, "truth", optimize.brentq(score, -2, 2))
    assert (rows(results, "truth")["mcse"] < 0.002).all()
    assert_near(results, "empirical_se", value(results, "asymptotic_se", method="sandwich"), 0.001)
    for method in ("observed", "sandwich"):
        assert_near(results, "model_se", value(results, "asymptotic_model_se", method=method), 5e-4, method=method)


@long
def test_a_shared_frailty_needs_the_cluster_errors(run):
    data = DATA | {"x": "per_cluster(bernoulli(0.5))", "t": "exponential(0.3 * exp(per_cluster(normal(0, 1))))"}
    results = run(STUDY, 1, data=data, n=600, cluster_size=6, family="cox", methods=["sandwich", "cr1"])
    assert_near(results, "truth", 0)
    assert_near(results, "coverage", 0.95, 0.003, method="cr1")
    assert value(results, "coverage", method="sandwich") < 0.8
    for method in ("sandwich", "cr1"):
        assert_near(results, "coverage", value(results, "asymptotic_coverage", method=method), 0.005, method=method)


@long
@pytest.mark.parametrize("family", ["cox", "exponential", "weibull"])
def test_intervals_and_joint_regions_cover_under_a_right_model(run, family):
    data = DATA | {"t": "exponential(0.2 * exp(0.3 * z - 0.5 * x))"}
    methods = ["observed", {"name": "profile", "likelihood_ratio": True}]
    keys = {"model": "Surv(time, event) ~ x + z", "family": family, "joint": True, "data": data, "methods": methods}
    results = run({key: one for key, one in STUDY.items() if key != "targets"}, 1, **keys)
    assert len(rows(results, "joint_coverage")) == 2
    for measure in ("coverage", "joint_coverage"):
        assert_near(results, measure, 0.95, 0.002)
    assert_near(results, "truth", -0.5, target="x")


def status_by_linear_programs(family, x, time, event):
    """The likelihood has no maximum if there is a direction in which no term falls and some rises."""
    failed = event == 1
    if family == "cox":
        later = [x[time >= t] - own for t, own in zip(time[failed], x[failed], strict=True)]
        at_most_zero, zero = np.vstack([np.zeros(x.shape[1]), *later]), np.zeros((1, x.shape[1]))
    else:
        columns = np.column_stack([np.ones(len(x)), x, np.log(time)])
        at_most_zero, zero = np.vstack([columns[~failed], -np.eye(4)[3]]), np.vstack([columns[failed], np.eye(4)[3]])
        if family == "weibull" and failed.any():
            zero = zero[:-1]
            if optimize.linprog(
                np.zeros(4), at_most_zero, -1.0 * (at_most_zero[:, 0] == 0), zero, 0 * zero[:, 0], (None, None)
            ).success:
                return "unbounded"
    rising = np.vstack([at_most_zero, at_most_zero.sum(0)]), np.append(0 * at_most_zero[:, 0], -1)
    return "monotone" if optimize.linprog(0 * zero[0], *rising, zero, 0 * zero[:, 0], (None, None)).success else "ok"


@long
@pytest.mark.parametrize("family", ["cox", "exponential", "weibull"])
@pytest.mark.parametrize("n", [5, 12])
def test_small_samples_have_an_estimate_just_where_there_is_a_maximum(run, family, n):
    samples = []

    def keep(data):
        samples.append({name: np.array(data[name]) for name in DATA})
        return data["z"][0]

    data = DATA | {"x": "bernoulli(0.3)", "t": "weibull(2, exp(z + x))", "time": "min(t, 1.5)", "event": "t < 1.5"}
    methods = [{"name": "fit", "se": "observed"}, {"name": "first", "python": keep}]
    keys = {"model": "Surv(time, event) ~ x + z", "family": family, "truth": 0, "methods": methods}
    ours = records(run(STUDY, 1, n=n, replicates=1000, data=data, **keys))
    by_first = {sample["z"][0]: sample for sample in samples}
    for (_, first), (_, fit) in zip(
        *(ours[ours["method"] == name].iterrows() for name in ("first", "fit")), strict=True
    ):
        sample = by_first[first["estimate"]]
        if fit["status"] != "rank_deficient":
            x = np.column_stack([sample["x"], sample["z"]])
            expected = status_by_linear_programs(family, x, sample["time"], sample["event"])
            if not sample["event"].any():
                assert fit["status"] in ("separated", "no_maximum")
            else:
                assert fit["status"] == {"monotone": "separated", "unbounded": "no_maximum"}.get(expected, "ok"), sample
    assert {"ok", "separated"} <= set(ours.query("method == 'fit'")["status"])


@long
def test_selection(run):
    """AIC keeps a superfluous parameter when a chi-square exceeds 2."""
    study = {"study": "selection", "n": 1500, "replicates": 2000, "criteria": ["aic"]}
    keys = {"family": "cox", "candidates": {"subsets": "Surv(time, event) ~ x + z"}, "true_model": STUDY["model"]}
    results = run(study, 1, data=DATA, **keys)
    assert_near(results, "correct", stats.chi2.cdf(2, 1))
    assert_near(results, "overfit", stats.chi2.sf(2, 1))
    both = {family: {"model": STUDY["model"], "family": family} for family in ("exponential", "weibull")}
    results = run(study, 1, data=DATA | {"t": "exponential(0.2)"}, candidates=both, true_model="exponential")
    assert_near(results, "overfit", stats.chi2.sf(2, 1))
    with pytest.raises(coverlab.InputError, match="'risk' is not defined for survival models"):
        run(study, data=DATA, **keys, risk=True)


@long
def test_invalid_events_and_times_are_a_status(run):
    for change in ({"event": "where(row == 3, 2, t < 5)"}, {"time": "t - 1"}):
        results = run(STUDY, 1, data=DATA | change, family="cox", truth=0, methods=["observed"], replicates=8)
        assert set(results.replicates()["status"]) == {"invalid_data"}


@pytest.mark.parametrize("key", ["curve", "predict"])
def test_curves_are_refused(run, key):
    study = {name: one for name, one in STUDY.items() if name != "targets"}
    with pytest.raises(coverlab.InputError, match="not defined for a survival model"):
        run(study, family="cox", methods=["observed"], **{key: {"x": [0, 1]}})
