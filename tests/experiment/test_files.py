import contextlib
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coverlab
from coverlab import InputError, studies
from coverlab.errors import unknown
from coverlab.experiment.document import read_yaml
from coverlab.experiment.grid import scenarios
from coverlab.expressions.resolve import Scope
from coverlab.expressions.syntax import parse
from coverlab.formulas.terms import formula
from helpers import LINE, records, value

CLEAN = """\
replicates: 40
grid:
  n: [20, 50]
data:
  x: normal(0, 1)
  y: normal(x, 1)
model: y ~ x
family: gaussian
methods: [fisher, hc3]
"""


def plans(tmp_path, text):
    (path := tmp_path / "study.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return studies.plans(studies.read(path))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2^2", -4), ("2^3^2", 512), ("2**-1", 0.5), ("1 - 2 - 3", -4), ("8 / 4 / 2", 1), ("2 * -3 + 1", -5),
        ("(1 < 2) + (2 <= 2) + (1 == 2) + (1 != 2)", 3), ("1 + 1 > 1", 1), ("where(0, 1, 2)", 2), ("max(1, 3, 2)", 3),
        ("floor(-0.5) + abs(-2)", 1), ("logit(expit(0.3))", 0.3), ("pnorm(0) + cos(pi)", -0.5), ("1e-3", 0.001),
        ("1 < 2 and not 3 < 2", 1), ("0 or 0", 0), ("2^-1*4", 2), ("lambda * gamma", 6),
    ],
)  # fmt: skip
def test_expressions(text, expected):
    scope = Scope({"lambda": Scope().resolve(parse("2")), "gamma": Scope().resolve(parse("3"))})
    assert scope.number(parse(text)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ a * b - 1", "y ~ 0 + a + b + a:b"),
        ("y ~ (a + b + c)^2 - a:b", "y ~ a + b + c + a:c + b:c"),
        ("y ~ a:b + b:a + offset(log(t))", "y ~ a:b + offset(log(t))"),
        ("log(y) ~ -1 + I(x^2)", "log(y) ~ 0 + I(x^2)"),
    ],
)
def test_formulas(text, expected):
    assert str(formula(parse(text))) == expected


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("replicates:", "replicats:", 1, "Did you mean 'replicates'"),
        ("normal(x, 1)", "nromal(x, 1)", 6, "Did you mean 'normal'"),
        ("normal(x, 1)", "normal(xx, 1)", 6, "Did you mean 'x'"),
        ("normal(x, 1)", "normal(x, -1)", 6, "must be zero or more"),
        ("normal(x, 1)", "normal(x, sigma=1)", 6, "argument of normal"),
        ("normal(x, 1)", "__import__('os').system('true')", 6, "cannot read"),
        ("normal(x, 1)", "fixed(x)", 6, "not fixed itself"),
        ("normal(x, 1)", "per_cluster(1)", 6, "cluster_size"),
        ("normal(x, 1)", "(" * 500 + "1" + ")" * 500, 6, "nested"),
        ("normal(x, 1)", "x + cauchy(0, 1)", 7, "no finite mean"),
        ("hc3", "hc7", 9, "Did you mean"),
        ("hc3", "cr1", 9, "cluster_size"),
        ("hc3", "fisher", 9, "two methods"),
        ("hc3", "{se: fisher, reference: bell_mccaffrey}", 9, "is for a sandwich"),
        ("hc3", "{bootstrap: pairs, resample: 9}", 9, "Did you mean 'resamples'"),
        ("y ~ x", "y ~ x^2", 7, r"I\(x\^2\)"),
        ("y ~ x", "y ~ bs(x, df=5)", 7, "boundary="),
        ("y ~ x", "y ~ x + I(2 * x)", 7, "collinear"),
        ("gaussian", "poisson", 7, "zero or more"),
        ("  n: [20, 50]", "  n: [20, 50]\n  n: [100]", 4, "'n' is given twice"),
        ("[20, 50]", "[20, 50.5]", 3, "whole number"),
        ("[20, 50]", "[20, 1e11]", 3, "GiB of memory"),
        ("[20, 50]", "{from: 20, to: 1e9, by: 1}", 3, "more than 100,000"),
        ("[20, 50]", "{from: 20, to: 50, by: 20}", 3, "do not reach"),
        ("[20, 50]", "[20]\n  e: [normal(0, 1), 2]", 4, r'put it in quotes: "normal\(0, 1\)"'),
        ("[20, 50]", "[a]\n  a: [n]", 3, "defined by itself"),
        ("  x:", "\tx:", 5, "tab"),
        ("family: gaussian", "criteria: [aic]", 8, "study: selection"),
        ("x: normal(0, 1)", "x: ! seen", 5, "tags are not allowed"),
        ("[fisher, hc3]", "!!set [fisher, hc3]", 9, "tags are not allowed"),
        ("replicates: 40", "replicates: 4_0", 1, "whole number"),
        ("family: gaussian", "level: 95", 8, "between 0 and 1"),
    ],
)
def test_bad_input_is_named_with_its_line(tmp_path, old, new, line, message):
    with pytest.raises(InputError, match=rf"study.yaml, line {line}: .*{message}"):
        plans(tmp_path, CLEAN.replace(old, new, 1))


def test_yaml_means_what_it_says(tmp_path):
    (path := tmp_path / "s.yaml").write_text("replicates: 1e4\nseed: 010\ngrid: {concentration: [1e-3, 0.01], y: [no]}")
    experiment = studies.read(path)
    assert (experiment.replicates.most, experiment.seed) == (10_000, 10)
    assert experiment.scenarios[0].values == {"concentration": 0.001, "y": "no"}


def test_underscores_make_a_number_only_between_thousands(tmp_path):
    (path := tmp_path / "s.yaml").write_text('replicates: 10_000\ngrid: {a: ["1_1", 1_2, "1_000", 11, 2_000]}')
    experiment = studies.read(path)
    assert experiment.replicates.most == 10_000
    assert [scenario.values["a"] for scenario in experiment.scenarios] == ["1_1", "1_2", "1_000", 11, 2000]


@pytest.mark.parametrize(
    "name", ["lag", "atanh", "asin", "sinh", "qnorm", "dnorm", "rnorm", "log10", "log2", "sign", "rgamma", "mad"]
)
def test_another_function_is_not_taken_for_a_slip(name):
    choices = ["log", "log1p", "tanh", "sin", "pnorm", "normal", "gamma", "max"]
    assert "Did you mean" not in str(unknown("function", name, choices))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("lgo", "log"), ("sqrtt", "sqrt"), ("poison", "poisson"), ("ormal", "normal"), ("bernouili", "bernoulli"),
     ("negbinomial", None), ("nan", None), ("z", None), ("N", "n")],
)  # fmt: skip
def test_a_slip_of_the_keyboard_gets_a_hint(typed, meant):
    message = str(unknown("name", typed, ["n", "log", "sqrt", "poisson", "normal", "bernoulli", "binomial"]))
    assert f"Did you mean '{meant}'" in message if meant else "Did you mean" not in message


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_windows_file_is_legible_in_its_report(tmp_path, encoding):
    (path := tmp_path / "study.yaml").write_bytes(f"# Größe\ndescription: Étude\n{CLEAN}".encode(encoding))
    with mock.patch("coverlab.reporting.report.pictures"):
        page = coverlab.run(path, tmp_path / "out").report().read_text(encoding="utf-8")
    assert "# Größe\ndescription: Étude" in page


def test_limits_are_refused(tmp_path):
    bomb = "a0: &a0 [1, 1]\n" + "".join(f"a{k}: &a{k} [*a{k - 1}, *a{k - 1}]\n" for k in range(1, 40))
    wide = CLEAN.replace("grid:", "grid:\n" + "".join(f"  g{k}: [1, 2, 3]\n" for k in range(30)))
    cases = (
        (bomb, "aliases"),
        ("a: &a [*a]", "aliases"),
        ("#" * 2_000_000, "bytes"),
        ("a: " + "[" * 9000, "nested"),
        (wide, "scenarios"),
    )
    for text, message in cases:
        with pytest.raises(InputError, match=message):
            plans(tmp_path, text)


def test_grids_scenarios_and_exclusions():
    text = """
    scenarios: {light: {error: "normal(0, 1)"}, heavy: {error: student_t(3)}}
    grid: {g: {from: 0, to: 0.3, by: 0.1}}
    exclude: ['g > 0.15 and error == "student_t(3)"', {g: 0, scenario_name: light}]
    """
    found = [(s.name, s.values["g"]) for s in scenarios(read_yaml(text.encode(), "f").value)]
    assert found == [("light", 0.1), ("light", 0.2), ("light", 0.3), ("heavy", 0), ("heavy", 0.1)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_windows_file_with_other_letter_case_gives_the_same_results(tmp_path, encoding):
    typed = CLEAN.replace("gaussian", "Gaussian").replace("fisher, hc3", "Fisher, HC3").replace("\n", " \r\n")
    (tmp_path / "a.yaml").write_text(CLEAN)
    (tmp_path / "b.yaml").write_bytes(typed.encode(encoding))
    clean, other = (coverlab.run(tmp_path / f"{name}.yaml", tmp_path / name) for name in "ab")
    pd.testing.assert_frame_equal(clean.summary, other.summary, check_exact=True)
    assert coverlab.run(tmp_path / "b.yaml", tmp_path / "a").finished


def test_the_forms_of_data(run):
    data = {
        "z1..z2": "fixed(normal(0, 1))",
        "t": "linspace(0, 3) + row",
        "u": "per_cluster(normal(0, 1))",
        "e": "error",
        "y": "(e - mean(e)) / sd(e)",
    }
    grid = {"error": ["normal(5, 2)", "gamma(2, 1)"], "pairs": 4}
    results = run(LINE, grid=grid, n="pairs * 5", cluster_size=[2, 3], data=data, model="y ~ z1", targets=["z1"])
    first, second, other = (coverlab.replay(results.path, *place).data for place in ((0, 0), (0, 1), (1, 0)))
    assert first["z1"].equals(second["z1"]) and first["z1"].equals(other["z1"]) and not first["z1"].equals(first["z2"])
    np.testing.assert_allclose(first["t"], np.linspace(0, 3, 20) + np.arange(1, 21))
    assert first.groupby("cluster")["u"].agg(["size", "nunique"]).values.tolist() == [[2, 1], [3, 1]] * 4
    assert first["u"].nunique() == 8 and other["e"].min() > 0
    assert (first["y"].mean(), first["y"].std()) == pytest.approx((0, 1))


def test_the_model_family_and_options_may_name_grid_entries(run):
    grid = {"fitted": ["y ~ x", "y ~ x + I(x^2)"], "kind": ["poisson", "gaussian"], "errors": ["hc0"]}
    data = {"x": "normal(0, 1)", "y": "poisson(exp(0.5 * x))"}
    results = run(LINE, grid=grid, data=data, model="fitted", family="kind", methods=[{"name": "m", "se": "errors"}])
    assert value(results, "truth", fitted="y ~ x", kind="poisson") == 0.5
    assert value(results, "truth", fitted="y ~ x", kind="gaussian") == pytest.approx(0.5 * np.exp(0.125))
    assert len(records(results)) == 800


def test_covariates_from_a_table(run, tmp_path):
    table = pd.DataFrame({"x": np.arange(12.0) ** 2, "g": list("abc") * 4, "unused": np.nan})
    table.to_csv(tmp_path / "x.csv", index=False)
    study = {key: item for key, item in LINE.items() if key != "n"} | {"model": "y ~ x + g", "targets": ["x", "g[T.c]"]}
    study["data"] = {"y": 'normal(sqrt(x) + (g == "c"), 1)'}
    best = np.linalg.lstsq(
        np.c_[np.ones(12), table.x, table.g == "b", table.g == "c"], table.x**0.5 + (table.g == "c")
    )[0]
    for sample, more in (("fixed", {}), ("resample", {"n": 200})):
        results = run(study, covariates={"file": str(tmp_path / "x.csv"), "sample": sample}, **more)
        assert [value(results, "truth", method="hc3", target=t) for t in study["targets"]] == pytest.approx(
            best[[1, 3]]
        )
        drawn = coverlab.replay(results.path, 0, 3).data
        assert set(zip(drawn.x, drawn.g, strict=True)) == set(zip(table.x, table.g, strict=True))


def test_covariates_in_any_letter_case_and_as_labels(run, tmp_path):
    table = pd.DataFrame({"Dose": np.arange(12.0), "Age": ["18-29", "45+"] * 6, "lot": ["1.1"] * 5 + ["1.10"] * 7})
    table.assign(Normal=np.nan, PI=np.nan, Y=np.nan).to_csv(tmp_path / "x.csv", index=False)
    study = {
        "covariates": {"file": str(tmp_path / "x.csv")},
        "data": {"y": 'normal(pi * dose + 2 * (age == "45+") + 3 * (lot == "1.10"), 1)'},
        "model": "y ~ dose + C(age) + C(lot)",
        "methods": ["fisher"],
        "replicates": 8,
    }
    results = run(study)
    truths = [value(results, "truth", target=target) for target in ("dose", "C(age)[T.45+]", "C(lot)[T.1.10]")]
    assert truths == pytest.approx([np.pi, 2, 3])
    assert coverlab.replay(results.path, 0, 0).data["lot"].tolist() == table["lot"].tolist()
    with pytest.raises(InputError, match=r"unknown name 'weight'.*lot.*Dose, Age, Normal"):
        run(study, model="y ~ weight")
    with pytest.raises(InputError, match="'lot' is used both as labels and as numbers"):
        run(study, model="y ~ lot")


WORDS = [
    *"xyn()[]{},:~^*+-/<=.'\"#&!|\n ",
    "1",
    "0",
    "1e999",
    "inf",
    "normal",
    "mixture",
    "fixed",
    "mvnormal",
    "bs",
    "poly",
    "C",
]
WORDS += ["where", "mean", "sd", "linspace", "row", "..", "- ", ": ", "\n  ", "é", "\x00", "true", "null"]


@settings(max_examples=400)
@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.lists(st.sampled_from(WORDS), max_size=8))
def test_any_damage_to_a_file_gives_a_study_or_a_clear_error(tmp_path_factory, start, length, words):
    with contextlib.suppress(InputError):
        assert plans(tmp_path_factory.getbasetemp(), CLEAN[:start] + "".join(words) + CLEAN[start + length :])


FUNCTIONS = [
    "normal",
    "gamma",
    "poisson",
    "binomial",
    "uniform",
    "mixture",
    "categorical",
    "mvnormal",
    "fixed",
    "mean",
    "sd",
]
FUNCTIONS += ["linspace", "where", "log", "exp", "min", "ar1", "bs", "C", "poly", "quantile", "beta", "student_t"]
EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "n", "row", "0", "1", "0.5", "-1", "1e308", "inf", "[0.5, 0.5]", "'a'"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from([*"+-*/^<:~", "=="]), inner)
        | st.builds(
            lambda name, args: f"{name}({', '.join(args)})", st.sampled_from(FUNCTIONS), st.lists(inner, max_size=3)
        )
    ),
    max_leaves=5,
)


@pytest.mark.long
@settings(max_examples=500)
@given(EXPRESSIONS, st.sampled_from(["data", "model", "targets", "n", "statistic"]))
def test_any_expression_gives_a_study_or_a_clear_error(text, key):
    changed = {"data": {"x": "normal(0, 1)", "y": text}, "model": f"y ~ {text}", "targets": [text], "n": text}
    study = LINE | {"targets": ["Intercept"], key: changed[key]} if key in changed else None
    with contextlib.suppress(InputError):
        assert studies.plans(
            studies.read(study or {"n": 9, "data": LINE["data"], "targets": [text], "methods": ["jackknife"]})
        )


@given(st.binary(max_size=60) | st.text(max_size=60).map(lambda text: text.encode(errors="replace")))
def test_any_bytes_give_a_clear_error(tmp_path_factory, content):
    with pytest.raises(InputError, match=r"study\.yaml"):
        plans(tmp_path_factory.getbasetemp(), content)
