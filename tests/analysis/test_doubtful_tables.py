"""Tables that could be misread without a sound: each gives the right numbers, or a message with the cause."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pyarrow import feather, parquet
from typer.testing import CliRunner

import coverlab
from coverlab import InputError
from coverlab.api.cli import app
from coverlab.data.tables import Table

FRAME = pd.DataFrame({"id": list("abcdefgh"), "x": np.arange(1, 9), "y": [2, 3, 1, 2, 7, 9, 6, 8]})
CSV = FRAME.to_csv(index=False)
LINE = np.polyfit(FRAME.x, FRAME.y, 1)[::-1]
CR1 = smf.ols("y ~ x", FRAME).fit(cov_type="cluster", cov_kwds={"groups": np.arange(8) // 2}).bse
Y6 = [1, 3, 4, 6, 10, 12]
"""In pairs, the means are 2, 5 and 11."""
IDS = [900000000000000000 + k for k in (1, 1, 2, 2, 300, 300, 700, 700)]


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "t.txt").write_text(text, encoding="utf-8")
        return tmp_path / "t.txt"

    return write


@pytest.fixture
def stata(tmp_path):
    def write(frame, **labels):
        frame.to_stata(tmp_path / "t.dta", write_index=False, value_labels=labels)
        return tmp_path / "t.dta"

    return write


def levels(*labels):
    return "g,estimate\n" + "".join(f"{label},{y}\n" for label, y in zip(labels, Y6, strict=True))


def test_the_grid_hides_a_covariate_of_its_name(tmp_path):
    FRAME.assign(b=[0, 1] * 4, n=[1, 2] * 4).to_csv(tmp_path / "x.csv")
    study = {
        "replicates": 8,
        "covariates": {"file": str(tmp_path / "x.csv"), "sample": "fixed"},
        "data": {"y": "normal(b * x / n, 1)"},
        "model": "y ~ x",
        "targets": ["x"],
        "methods": ["fisher"],
    }
    results = coverlab.run(study | {"grid": {"b": [0, 4], "n": [8]}}, tmp_path / "out", threads=1, progress=False)
    assert_allclose(results.summary.query("measure == 'truth'").value, [0, 0.5], atol=1e-12)
    with pytest.raises(InputError, match="the number of rows or the table's column n"):
        coverlab.check(study)


@pytest.mark.parametrize("labels", [{1: "poor", 3: "fair", 5: "good"}, {8: "8 or more"}, {1: "none"}])
def test_a_stata_variable_with_some_labels_is_its_numbers(stata, labels):
    assert_allclose(coverlab.fit("y ~ x", stata(FRAME, x=labels)).coef, LINE)


def test_a_stata_response_with_one_label_keeps_its_sign(stata):
    data = FRAME.assign(b=[0, 0, 1, 0, 1, 0, 0, 1])
    expected = smf.logit("b ~ x", data).fit(disp=0).params
    assert_allclose(coverlab.fit("b ~ x", stata(data, b={0: "no"}), "logistic").coef, expected)


@pytest.mark.parametrize(("code", "label"), [(8, "Don't know"), (99, "keine Angabe"), (-9, "sans objet")])
def test_a_stata_code_for_no_answer_is_not_a_number(stata, code, label):
    with pytest.raises(InputError, match=f"row 7: column 'x' has '{code} = {label}'"):
        coverlab.fit("y ~ x", stata(FRAME.assign(x=[1, 2, 3, 4, 5, 6, 7, code]), x={code: label}))


def test_stata_values_with_one_label_stay_apart(stata):
    data = pd.DataFrame({"g": [1, 1, 8, 8, 9, 9], "y": Y6})
    coef = coverlab.fit("y ~ g", stata(data, g={1: "yes", 8: "other", 9: "other"})).coef
    assert coef.to_dict() == pytest.approx({"Intercept": 2, "g[T.other (8)]": 3, "g[T.other (9)]": 9})


def test_long_ids_beside_a_null(tmp_path):
    columns = {"x": [*FRAME.x, 1], "y": [*FRAME.y, 1], "g": [*IDS, None]}
    parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
    feather.write_feather(pa.table(columns), tmp_path / "t.feather")
    for data in (columns, tmp_path / "t.parquet", tmp_path / "t.feather"):
        assert_allclose(coverlab.fit("y ~ x", data, cluster="g", missing="drop").se(), CR1)
        assert len(coverlab.fit("y ~ C(g)", data, missing="drop").coef) == 4
        formula = f"y ~ 0 + I(g == {IDS[0]}) + I(g == {IDS[2]})"
        assert_allclose(coverlab.fit(formula, data, missing="drop").coef, [2.5, 1.5])


@pytest.mark.parametrize("ids", [np.float64(IDS), np.float32(123456789 + np.arange(8))])
def test_ids_that_came_as_floats_are_refused(ids):
    with pytest.raises(InputError, match="loses their last digits"):
        coverlab.fit("y ~ x", FRAME.assign(g=ids), cluster="g")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (CSV + "Total,36,38\nMean,4.5,4.75\n", 11),
        (CSV + "N,8,8\nMean,4.5,4.75\nSD,2.449,3.105\n", 11),
        (CSV + "All,36,38\n", 10),
        (CSV + "Overall,4.5,4.8\n", 10),
        (CSV + "World,36,38\n", 10),
        (CSV + ",36,38\n", 10),
        (CSV + ",4.5,4.75\n", 10),
        (CSV + "Total,36,38\n\nSource: a survey,,\n", 10),
        (CSV.replace("y\n", "y\nEngland,36,38\n"), 2),
        (FRAME[["x", "y", "id"]].to_csv(index=False) + "36,38,Total\n", 10),
        (FRAME[["x", "y"]].to_csv(index=False) + "36,38\n", 10),
        ((FRAME[["x", "y"]] / 4).to_csv(index=False, sep=";", decimal=",") + "9;9,5\n", 10),
        pytest.param("x,y\n" + "1,2\n3,5\n" * 2000 + "8000,14000\n", 4002, id="long"),
    ],
)
def test_a_row_of_totals_is_refused(written, text, line):
    with pytest.raises(InputError, match=f"line {line}: .*remove it"):
        coverlab.fit("y ~ x", written(text), missing="drop")


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,2\n2,4\n3,6\n",
        "x,y\n" + "".join(f"{2**k},{3 * 2**k}\n" for k in (0, 0, *range(1, 12))),
        "x,z,y\n100,20,5\n200,20,7\n100,60,6\n200,60,10\n150,40,7\n",
        "firm,y\nShell,4\nTotal,7\nToyota,3\n",
        "effect,y\ndirect,1.5\nindirect,0.25\ntotal,1.75\ndirect,1.25\nindirect,0.5\ntotal,1.75\n",
        CSV + "all,3,7\n",
    ],
)
def test_rows_of_data_are_not_taken_for_totals(written, text):
    assert len(Table.of(written(text))) == text.count("\n") - 1


def test_small_random_tables_are_not_taken_for_totals(written):
    rng = np.random.default_rng(1)
    for n in rng.integers(3, 30, 60):
        frame = pd.DataFrame({"a": rng.poisson(1, n), "b": rng.integers(1, 6, n), "c": rng.lognormal(size=n).round(1)})
        assert len(Table.of(written(frame.mask(rng.random((n, 3)) < [0.1, 0, 0]).to_csv(index=False)))) == n


@pytest.mark.parametrize("separator", "\t; ")
@pytest.mark.parametrize("text", ["x,y\n10,1,5\n25,3,4\n30,4,9\n", "id,x,y\n1,7,5,a\n2,3,4,b\n3,4,9,c\n"])
def test_an_unnamed_last_column_is_not_taken_for_row_names(written, text, separator):
    with pytest.raises(InputError, match=r"line 1: .*name the first column or the last"):
        coverlab.fit("y ~ x", written(text.replace(",", separator)))


@pytest.mark.parametrize(
    "labels",
    [
        ["0.5", "0.50", "1.5", "1.50", "2", "2.0"],
        ["1e-04", "0.0001", "1e+05", "100000", "2e+05", "2e+05"],
        ["-1.5", "-1.50", ".5", "0.5", "+3", "3"],
        ["1.1", "1.1", "1.2", "1.2", "1.10", "1.10"],
        ["1e+05", "100000", "all", "all", "none", "none"],
    ],
)
def test_a_number_is_one_level_however_it_is_written(written, labels):
    path = written(levels(*labels))
    assert_allclose(sorted(coverlab.fit("estimate ~ 0 + C(g)", path).coef), [2, 5, 11])
    assert_allclose(coverlab.summarize(path, by="g").query("measure == 'mean'").value, [2, 5, 11])


@pytest.mark.parametrize("twins", [("0.5", "0.50"), ("1.5", "1.50"), ("1000", "1e3")])
def test_spellings_that_may_be_one_number_are_refused(written, twins):
    path = written(levels(*twins, 3, 3, 4, 4))
    with pytest.raises(InputError, match="if they are one number"):
        coverlab.fit("estimate ~ C(g)", path)
    with pytest.raises(InputError, match="if they are one number"):
        coverlab.summarize(path, by="g")


def test_a_float32_equals_the_constant_that_was_typed(stata):
    data = pd.DataFrame({"g": np.float32([0.1, 0.1, 0.2, 0.2, 0.3, 0.3]), "y": Y6})
    for given in (data, data.astype({"g": "Float32"}), data.astype({"g": "float[pyarrow]"}), stata(data)):
        assert_allclose(coverlab.fit("y ~ I(g > 0.2)", given).coef, [3.5, 7.5])
        fit = coverlab.fit("y ~ C(g, Treatment(0.2))", given)
        assert_allclose(fit.coef, [5, -3, 6])
        assert_allclose(fit.band(data).estimate, [2, 2, 5, 5, 11, 11])


@pytest.mark.parametrize(
    "g",
    [
        pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-04"]),
        pd.to_datetime(["2020-01-01 00:00", "2020-01-01 12:30", "2020-01-02 00:00"], utc=True),
        np.array(IDS[1:6:2]),
        pd.Categorical([0.3, 0.1 + 0.2, 1e-5]),
    ],
)
def test_a_band_at_the_fits_own_rows(g):
    data = pd.DataFrame({"g": g.repeat(2), "y": Y6})
    fit = coverlab.fit("y ~ C(g)", data)
    assert_allclose(fit.band(data).estimate, [2, 2, 5, 5, 11, 11])
    assert_allclose(fit.band(data[:1]).estimate, [2])


def test_a_removed_term():
    data = FRAME.assign(z=[3, 1, 4, 1, 5, 9, 2, 6])
    assert_allclose(coverlab.fit("y ~ x * z - Z - x:Z", data).coef, LINE)
    for formula, columns in (("y ~ x - z", data), ("y ~ x + z - zz", data), ("y ~ x + z - Z", data.assign(Z=1))):
        with pytest.raises(InputError, match="removes nothing"):
            coverlab.fit(formula, columns)


def test_a_frames_value_counts_go_by_label():
    shares = pd.DataFrame({"a": [1, 1, 1, 0]}).value_counts(normalize=True)
    for q in ([0.25, 0.75], "bernoulli(0.75)", pd.Series([0.25, 0.75])):
        assert coverlab.kl(shares, q) == pytest.approx(0, abs=1e-15)


@pytest.mark.parametrize("cell", ["#DIV/0!", "#VALUE!", "", " "])
def test_a_blank_or_a_spreadsheets_error_is_no_label(written, cell):
    data = pd.concat([FRAME.assign(g=list("aabbccdd")), FRAME[:2].assign(g=cell)], ignore_index=True)
    for given in (data, written(data.to_csv(index=False))):
        assert_allclose(coverlab.fit("y ~ x", given, cluster="g", missing="drop").se(), CR1)
        with pytest.raises(InputError, match="missing value"):
            coverlab.fit("y ~ g", given)


@pytest.mark.parametrize("rows", [(1, 3), (2,), (0, 7)])
def test_ditto_marks_between_tabs(written, rows):
    notes = ['"\t"' if k in rows else "p\tq" for k in range(8)]
    path = written("x\tu\tv\ty\n" + "".join(map("{}\t{}\t{}\n".format, FRAME.x, notes, FRAME.y)))
    assert_allclose(coverlab.fit("y ~ x", path).coef, LINE)
    with pytest.raises(InputError, match=f"line {rows[0] + 2}: column 'u' has a ditto mark"):
        coverlab.fit("y ~ u", path)


def test_a_stray_quote_does_not_swallow_rows(written):
    with pytest.raises(InputError, match="line 3: a quote opens here and takes in the next rows"):
        Table.of(written(CSV.replace("b,", '"b,').replace("e,", 'e",')))
    assert len(Table.of(written(CSV.replace("b,", '"b,\nor 2",')))) == 8


def test_a_quoted_word_is_a_label_where_a_bare_one_is_missing(written):
    path = written(levels('"NA"', '"NA"', '"null"', '"null"', '"z"', '"z"') + 'NA,7\n"z","NA"\n')
    fit = coverlab.fit("estimate ~ 0 + g", path, missing="drop")
    assert fit.coef.to_dict() == pytest.approx({"g[NA]": 2, "g[null]": 5, "g[z]": 11})


def test_a_named_index_is_a_column(tmp_path):
    FRAME.set_index("x").to_parquet(tmp_path / "t.parquet")
    for data in (tmp_path / "t.parquet", FRAME.set_index(["id", "x"])):
        assert_allclose(coverlab.fit("y ~ x", data).coef, LINE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit t.csv y --cluster a --cluster=b", "--cluster takes one value"),
        ("summarize t.csv --level 0.9 --level 0.8", "--level takes one value"),
        ("summarize t.csv --hypothesis 1_1", "'1_1' is not a number"),
        ("replay out --scenario 1_1", "'1_1' is not a number"),
        ("replay out --scenario 1.5", "--scenario"),
    ],
)
def test_a_doubtful_option_is_refused(arguments, message):
    result = CliRunner().invoke(app, arguments.split())
    assert result.exit_code == 2
    assert message in result.output
