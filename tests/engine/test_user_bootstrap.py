"""A Python function under a bootstrap or a jackknife."""

import _thread
import ctypes
import signal

import numpy as np
import pytest
from scipy import stats

import coverlab
from coverlab.data.callbacks import Callbacks
from coverlab.errors import InputError
from coverlab_kernels.runtime.control import call_back, repeat
from coverlab_kernels.runtime.tape import Tape

SKEWED = {"n": 12, "replicates": 11, "data": {"y": "exponential(1)"}, "targets": ["m"], "truth": 1}
PAIRS = {"bootstrap": "pairs", "resamples": 49}
TABLE = {"y": np.arange(12.0) ** 2, "g": np.repeat([0, 1, 2, 3], [2, 3, 3, 4])}


def mean(data):
    return data["y"].mean()


def with_its_error(data):
    return data["y"].mean(), data["y"].std(ddof=1) / np.sqrt(len(data["y"]))


def values(results, method):
    records = results.replicates().query("method == @method").sort_values("replicate")
    return records[["estimate", "se", "lower", "upper"]].to_numpy()


def test_it_gives_what_the_same_estimate_as_an_expression_gives(run):
    studentized = {**PAIRS, "interval": "studentized"}
    options = {
        "percentile": PAIRS,
        "bca": {**PAIRS, "interval": "bca"},
        "limits": {**PAIRS, "lower": "quantile(draws, 0.1)"},
        "jackknife": {"se": "jackknife"},
    }
    written = {**options, "t": {**studentized, "scale": "log", "se": "sd(y) / sqrt(12) / mean(y)"}}
    called = {**options, "t": {**studentized, "scale": "log"}}
    methods = [{"name": name, "estimate": "mean(y)", **keys} for name, keys in written.items()]
    methods += [{"name": f"python {name}", "python": with_its_error, **keys} for name, keys in called.items()]
    results = run(SKEWED, 1, methods=methods)
    for name in written:
        assert not np.isnan(values(results, name)).any()
        np.testing.assert_allclose(values(results, f"python {name}"), values(results, name), rtol=1e-10)


def test_earlier_steps_are_repeated_unless_they_are_known(run):
    def off_centre(data, centre):
        return data["y"].mean() - centre

    method = {"python": off_centre, "with": {"centre": "centre"}, **PAIRS}
    methods = [{"name": "repeated", **method}, {"name": "known", **method, "earlier": "known"}]
    results = run(SKEWED, 1, steps={"centre": "mean(y)"}, methods=[*methods, {"python": mean, **PAIRS}])
    assert (values(results, "repeated")[:, 1] < 1e-14).all()
    np.testing.assert_allclose(values(results, "known")[:, 1], values(results, "mean pairs resamples=49")[:, 1])


def test_on_a_table_whole_clusters_are_drawn_and_each_copy_has_its_own_label():
    seen = []

    def keep(data):
        seen.append([tuple(data["y"][data["cluster"] == g]) for g in (1, 2, 3, 4)])
        assert sum(map(len, seen[-1])) == len(data["y"]) and (np.diff(data["cluster"]) >= 0).all()
        return data["y"].mean()

    fit = coverlab.fit("y ~ 1", TABLE, cluster="g")
    interval = fit.interval(keep, **PAIRS)
    sample, *resamples = seen
    assert sample == [tuple(TABLE["y"][TABLE["g"] == g]) for g in range(4)] and len(resamples) == 49
    assert all(set(one) <= set(sample) for one in resamples) and any(len(set(one)) < 4 for one in resamples)
    np.testing.assert_allclose(interval.draws.iloc[:, 0], [np.concatenate(one).mean() for one in resamples])
    np.testing.assert_allclose(interval, fit.interval(**PAIRS))


def test_on_a_table_the_estimate_is_the_functions_and_exceptions_are_failures():
    def needs_the_largest(data):
        if data["y"].max() < 121:
            raise ValueError("it is not there")
        return np.median(data["y"])

    fit = coverlab.fit("y ~ 1", TABLE)
    interval = fit.interval(needs_the_largest, bootstrap="pairs", resamples=299)
    assert interval["estimate"].item() == 30.5
    assert stats.binomtest(interval.failed_resamples.item(), 299, (11 / 12) ** 12).pvalue > 0.01
    assert fit.interval(lambda data: 1 / 0, **PAIRS).status.item() == "error: ZeroDivisionError: division by zero"
    assert fit.se(mean, se="jackknife").item() == pytest.approx(stats.sem(TABLE["y"]))


def test_on_a_table_covariances_come_from_the_draws_or_are_refused():
    def means(data):
        return np.array([data["y"].mean(), data["g"].mean()])

    fit = coverlab.fit("y ~ g", TABLE)
    np.testing.assert_allclose(fit.cov(means, **PAIRS), fit.interval(means, **PAIRS).draws.cov())
    with pytest.raises(InputError, match="only from a bootstrap's draws"):
        fit.cov(means, se="jackknife")


@pytest.mark.long
def test_random_numbers_and_statuses_are_the_same_in_worker_processes(run):
    def noisy(data, rng):
        if data["y"][0] > 1:
            raise ValueError("too large")
        return rng.normal()

    methods = [{"name": "alone", "python": noisy}, {"name": "resampled", "python": noisy, **PAIRS}]
    one, two = (run(SKEWED, threads, replicates=70, methods=methods) for threads in (1, 2))
    alone, resampled = values(one, "alone"), values(one, "resampled")
    np.testing.assert_array_equal(resampled, values(two, "resampled"))
    np.testing.assert_array_equal(resampled[:, 0], alone[:, 0])
    assert np.nanmean(resampled[:, 1]) == pytest.approx(1, abs=0.07)
    assert set(two.replicates()["status"]) == {"ok", "error: ValueError: too large"}


@pytest.mark.parametrize(
    ("method", "problem"),
    [
        ({"bootstrap": "bayesian"}, "the bayesian bootstrap gives the rows fractional weights"),
        ({"bootstrap": "wild", "weights": "webb"}, "the wild bootstrap needs a model"),
        ({"bootstrap": "cluster"}, "at least two clusters"),
        ({"se": "hc0"}, "'hc0' is not defined for a Python function"),
        ({**PAIRS, "interval": "studentized"}, "must return an se"),
        ({**PAIRS, "python": lambda data: "oops"}, "must return"),
        ({**PAIRS, "python": lambda data: {"p_value": 0.5}}, "must return an estimate"),
        ({**PAIRS, "python": lambda data: data["absent"]}, r"(?s)each of the first 11 replicates.*KeyError"),
    ],
)
def test_slips_are_refused(run, method, problem):
    with pytest.raises(InputError, match=problem):
        run(SKEWED, 1, methods=[{"python": mean, **method}])


def test_ctrl_c_in_the_function_stops_the_resampling():
    calls = []

    def interrupted(data):
        calls.append(1)
        if len(calls) == 5:
            _thread.interrupt_main()
        return data["y"].mean()

    with pytest.raises(KeyboardInterrupt):
        coverlab.fit("y ~ 1", TABLE).interval(interrupted, **PAIRS)
    assert len(calls) == 5


def test_ctrl_c_in_a_kernel_is_not_lost_at_the_next_callback():
    tape, callbacks, calls = Tape(1), Callbacks(), []
    body = tape.body()
    interrupt = ctypes.cast(ctypes.pythonapi.PyErr_SetInterrupt, ctypes.c_void_p).value
    body.call(call_back, np.array([interrupt], np.int64))
    callbacks.add(body, lambda: calls.append(1))
    tape.call(repeat, body, 1, np.zeros(1, np.int64))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    tape.play()
    with pytest.raises(KeyboardInterrupt):
        callbacks.check()
    assert not calls
