"""The risk of a response that is a monotone function of its draw, against the same response written directly."""

import pytest

from coverlab import InputError
from helpers import rows

STUDY = {"study": "selection", "n": 30, "replicates": 16, "criteria": "aic", "risk": True}


def measures(run, y, response):
    candidates = [f"{response} ~ 1", f"{response} ~ x"]
    results = run(STUDY, data={"x": "normal(0, 1)", "y": y}, candidates=candidates)
    return [*rows(results, "kl_risk")["value"], *rows(results, "trace")["value"]]


@pytest.mark.long
@pytest.mark.parametrize(
    ("y", "response", "directly"),
    [
        ("lognormal(0.5 * x, 1)", "log(y)", "normal(0.5 * x, 1)"),
        ("exp(0.5 * x + normal(0, 1))", "log(y)", "0.5 * x + normal(0, 1)"),
        ("exp(x + student_t(5))", "log(y)", "x + student_t(5)"),
        ("lognormal(x, 0.5)", "sqrt(y)", "lognormal(x / 2, 0.25)"),
        ("lognormal(0.2 * x, 0.3)", "I(1 / y^-1)", "lognormal(0.2 * x, 0.3)"),
        (
            "mixture([0.7, 0.3], [lognormal(x, 1), lognormal(2, 0.5)])",
            "log(y)",
            "mixture([0.7, 0.3], [normal(x, 1), normal(2, 0.5)])",
        ),
        (
            "mixture([0.7, 0.3], [normal(x, 1), exp(normal(0, 0.5))])",
            "y",
            "mixture([0.7, 0.3], [normal(x, 1), lognormal(0, 0.5)])",
        ),
    ],
)
def test_a_transformed_response_has_the_risk_of_its_distribution(run, y, response, directly):
    assert measures(run, y, response) == pytest.approx(measures(run, directly, "y"), rel=2e-3)


def test_a_function_that_turns_is_refused(run):
    with pytest.raises(InputError, match="rise or fall steadily"):
        measures(run, "normal(x, 1)", "I(y^2)")
