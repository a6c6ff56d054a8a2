import csv
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import coverlab
from coverlab import InputError
from coverlab.data.tables import Table
from coverlab.text import decode

CLEAN = "y,x,g\n1.5,0.25,a\n2.75,1.5,b\n2.5,2.25,a\n5.25,3.5,b\n4.5,4.75,a\n7.5,5.5,b\n"


def fit(tmp_path, text, **more):
    (path := tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return coverlab.fit("y ~ x + g", path, **more)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("y,x,g", "Y,X,G"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Trial results,,\n,,\n" + CLEAN + ",,\n\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n2.5,", "\n  \n2.5,"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("y,x,g", "y,x,g,Année").encode("cp1252"),
        CLEAN.replace(",", "   "),
        CLEAN.replace("\n", ",7\n").replace("g,7", "g,"),
        "# Made by a script\n# " + CLEAN,
        "# " + CLEAN.replace(",", " "),
        "".join(f"{k or '#'},{line}\n" for k, line in enumerate(CLEAN.splitlines())),
        CLEAN.replace(",", ";").replace(".", ",").replace("\n", ";1\n").replace("g;1", "g;Dose, mg, daily"),
        CLEAN.replace("\n", ",p;q\n").replace("g,p;q", "g,note"),
        "".join(f",{line}\n" for line in CLEAN.splitlines()),
        "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    ],
)
def test_a_spreadsheets_file_reads_as_the_clean_one(tmp_path, text):
    pd.testing.assert_series_equal(fit(tmp_path, text).coef, fit(tmp_path, CLEAN).coef, check_exact=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2.25", "2.2S"), "line 4: column 'x' has '2.2S'"),
        (CLEAN.replace("2.25", '"2,250"'), "line 4: .*thousands or decimals"),
        (CLEAN.replace("2.25", "2,25"), "line 4: more values"),
        (CLEAN.replace("2.25", ""), "line 4: column 'x' has a missing value"),
        (CLEAN.replace("2.25", "inf"), "line 4: .*infinite"),
        (CLEAN + "Total,17.75,\n", "line 8: the last row is a 'Total'"),
        (CLEAN.replace("y,x,g", "y,x,x"), "two columns are named 'x'"),
        (CLEAN.replace("y,x", "y,x1"), "Did you mean 'x1'"),
        (CLEAN.replace(",a", ",yes").replace("4.75,yes", "4.75,Yes"), "line 6: .*both 'yes' and 'Yes'"),
        (CLEAN.replace("4.75,a", "4.75,a."), "line 6: .*both 'a' and 'a.'"),
        (CLEAN.replace(",b", ",thé").encode() + "1,2,thé".encode("cp1252"), "line 8: .*both 'thÃ©' and 'thé'"),
        (CLEAN.replace("2.25", "2_25"), "line 4: column 'x' has '2_25'"),
        (CLEAN.replace("2.25", '"2,250.5"'), "line 4: .*without thousands separators"),
        (CLEAN.replace("0.25,a", '0.25,"a\nc"').replace("3.5", "?"), "line 6: column 'x' has '\\?'"),
        (CLEAN + ",Total,\n", "line 8: the last row is a 'Total'"),
        ("y,x,g\n1,0.5,a\n2,ND,b\n4,ND,a\n3,ND,b\n5,<LOD,a\n6,1.5,b\n7,ND,a\n", "line 3: column 'x' has 'ND'"),
        ("y;x;g\n1;950;a\n2;1.200;b\n4;1.351;a\n3;2.100;b\n", "line 3: .*'1.200'.*thousands or decimals"),
        ("y\tx\tg\n1\t950\ta\n2\t1.201\tb\n4\t1.351\ta\n", "line 3: .*'1.201'.*thousands or decimals"),
        ("y;x;g\n1,5;1.201;a\n2;1.202;b\n4;1.351;a\n", "line 2: .*'1.201'.*thousands or decimals"),
        ("y,x,g\n1,2,5,a\n2,3,5,b\n3,4,5,a\n", "line 2: more values"),
        (CLEAN.replace(",", " ").replace("2.25 ", ""), "line 4: a value is left out"),
        ("1.5,2\n2.5,3\n", "line 1: the first row holds numbers"),
        ("y,x,g\n", "no rows"),
        ('g,x,y\n"a",1,2,5\n"b",2,3,5\n"c",3,4,5\n', "line 2: more values"),
        ("y;x;g\n1;0.5;a\n2;0,25;b\n4;1.351;a\n", "line 4: .*thousands or decimals"),
        pytest.param(CLEAN + "1,2,a\n" * 300 + "1,5,2,5,a\n", "line 308: more values", id="late"),
        (CLEAN.replace("2.25,a", '2.25,"a'), "line 4: a quote opens"),
        (b"PK\x03\x04\x14\x00", "not text"),
        ("", "empty"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        fit(tmp_path, text)


def test_parquet_and_frames_agree_with_csv(tmp_path):
    expected, frame = fit(tmp_path, CLEAN).coef, pd.read_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    for data in (tmp_path / "t.parquet", frame.convert_dtypes(), frame.astype({"g": "category", "x": object})):
        assert_allclose(coverlab.fit("y ~ x + g", data).coef, expected)


FRAME = pd.DataFrame(
    {"y": [1.5, 2.75, 2.5, 5.25, 4.5, 1 / 3], "x": [0.25, 1.5, -2.25, 3.0, 1.234, 5.5], "g": ["Thé vert", "Café"] * 3}
)


def r_table(separator, quoting=csv.QUOTE_NONNUMERIC, **more):
    """As write.table: the row names have no name in the header."""
    named = FRAME.set_axis(list("123456"))
    return lambda path: named.to_csv(path, sep=separator, index_label=False, quoting=quoting, **more)


WRITERS = {
    "windows.csv": lambda path: FRAME.to_csv(path, sep=";", decimal=",", encoding="cp1252", lineterminator="\r\n"),
    "unicode.txt": lambda path: FRAME.to_csv(path, sep="\t", encoding="utf-16", index=False),
    "book.XLSX": lambda path: FRAME.to_excel(path, sheet_name="Data", startrow=2, startcol=1, engine="openpyxl"),
    "stata.dta": lambda path: FRAME.to_stata(path, version=118),
    "labelled.dta": lambda path: FRAME.astype({"g": "category"}).to_stata(path, version=118),
    "table.feather": FRAME.to_feather,
    "table.csv.gz": FRAME.to_csv,
    "table.csv.xz": FRAME.to_csv,
    "r-spaces.txt": r_table(" "),
    "r-tabs.txt": r_table("\t"),
    "r-commas.csv": r_table(","),
    "r-unquoted.txt": r_table("\t", csv.QUOTE_MINIMAL),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_as_another_program_saves_it(tmp_path, name):
    WRITERS[name](tmp_path / name)
    coef = coverlab.fit("y ~ x + g", tmp_path / name).coef
    assert coef.index.tolist() == ["Intercept", "x", "g[T.Thé vert]"]
    assert_allclose(coef, np.linalg.lstsq(np.c_[np.ones(6), FRAME.x, FRAME.g != "Café"], FRAME.y)[0], rtol=1e-12)


@pytest.mark.parametrize("name", ["a.xlsx", "a.dta", "a.feather", "a.parquet", "a.csv.gz", "a.csv.xz", "a.csv.bz2"])
def test_a_damaged_or_absent_file_is_named(tmp_path, name):
    with pytest.raises(InputError, match=f"{name}: cannot read it"):
        Table.of(tmp_path / name)
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(InputError, match=f"{name}: cannot read it"):
        Table.of(tmp_path / name)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_savetxt_keeps_every_bit(tmp_path, delimiter):
    values = np.random.default_rng(1).normal(size=(300, 2))
    np.savetxt(tmp_path / "t.txt", values, delimiter=delimiter, header=f"x{delimiter}y")
    table = Table.of(tmp_path / "t.txt")
    assert np.array_equal(np.c_[table.numbers("x"), table.numbers("y")], values)


def test_a_workbook_names_its_sheet_and_row(tmp_path):
    FRAME.assign(x=[1, 2, "ND", 4, 5, 6]).to_excel(tmp_path / "t.xlsx", sheet_name="Data", startrow=2, index=False)
    with pytest.raises(InputError, match="sheet Data, row 6: column 'x' has 'ND'"):
        coverlab.fit("y ~ x", tmp_path / "t.xlsx")


def test_a_stata_label_for_one_code_does_not_make_a_factor(tmp_path):
    FRAME.assign(x=[21, 35, 99, 48, 52, 60]).to_stata(tmp_path / "t.dta", value_labels={"x": {99: "refused"}})
    with pytest.raises(InputError, match="column 'x' has '99 = refused'"):
        coverlab.fit("y ~ x", tmp_path / "t.dta")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["é", "59,±\n", "x\n5°C\n", "ÉTÉ,x²,µg,€"])
def test_the_shortest_texts_are_decoded(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x;z\n950;0.5\n1.200;1\n", [950, 1.2]),
        ("x;z\n950;0,5\n1,200;1\n", [950, 1.2]),
        ("x,z\n950,1\n1.234,1\n", [950, 1.234]),
        ("x\tz\n1.200\t1\n2.345\t1\n", [1.2, 2.345]),
        ("x,z\n\N{MINUS SIGN}1,1\nNA,1\n", [-1, np.nan]),
        ("x,z\nTRUE,1\nfalse,1\n", [1, 0]),
        ("z\tx\ngene a\t1\t0.5\ngene b\t2\t1.5\n", [0.5, 1.5]),
        ("x\n1\n\n2\n\n", [1, np.nan, 2]),
    ],
)
def test_numbers_that_are_beyond_doubt(tmp_path, text, expected):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    np.testing.assert_array_equal(Table.of(tmp_path / "t.csv").numbers("x"), expected)


def test_one_column_of_phrases_is_not_split_at_spaces(tmp_path):
    (tmp_path / "t.csv").write_text("g\nlow dose\nhigh dose\nno dose\n")
    assert Table.of(tmp_path / "t.csv").column("g").levels == ("high dose", "low dose", "no dose")


def test_one_word_in_two_unicode_forms_is_one_level(tmp_path):
    apart = unicodedata.normalize("NFD", "Café")
    mixed = FRAME.assign(g=["Thé vert", apart, *FRAME.g[2:]]).rename(columns={"x": apart})
    mixed.to_csv(tmp_path / "t.csv")
    for data in (mixed, mixed.astype({"g": "category"}), tmp_path / "t.csv"):
        assert_allclose(coverlab.fit("y ~ Café + g", data).coef, coverlab.fit("y ~ x + g", FRAME).coef)
        assert coverlab.fit(f'y ~ {apart} + I(g == "{apart}")', data).status == "ok"


@pytest.mark.parametrize("formula", ["Body weight ~ g", "`Body weight` ~ Dose (mg)", "weight ~ g", "g ~ fat%"])
def test_a_name_with_spaces_is_told_about_backticks(formula):
    data = FRAME.rename(columns={"y": "Body weight", "x": "Dose (mg)"})
    with pytest.raises(InputError, match=r"[Bb]ackticks quote a name"):
        coverlab.fit(formula, data)
    assert coverlab.fit("`Body weight` ~ `Dose (mg)`", data).status == "ok"


@pytest.mark.parametrize(
    "x",
    [
        pd.arrays.ArrowExtensionArray(pa.array([np.nan, 1, 2, 3, 4.0])),
        pd.arrays.FloatingArray(np.array([np.nan, 1, 2, 3, 4.0]), np.zeros(5, bool)),
        pd.array([None, 1, 2, 3, 4], "Int64"),
        pd.array([None, 1, 2, 3, 4], "int64[pyarrow]"),
        pd.array([None, "1", "2", "3", "4"], "string"),
        np.array([pd.NA, 1, 2, 3, 4], object),
    ],
)
def test_every_kind_of_missing_value_is_dropped(x):
    data = pd.DataFrame({"x": x, "y": [9, 1, 3, 2, 6], "z": [0, 1, 2, 3, 4]})
    assert_allclose(coverlab.fit("y ~ x", data, missing="drop").coef, [-0.5, 1.4])
    assert coverlab.fit("y ~ z", data, cluster="x", missing="drop").dropped == 1
    with pytest.raises(InputError, match="row 0: column 'x' has a missing value"):
        coverlab.fit("y ~ z", data, cluster="x")


def test_an_exact_name_wins():
    t, y = np.arange(8.0), [1, 3, 4, 3, 1, -1, -2, 0]
    data = {"t": t, "y": y, "PI": [12, 15, None, 19, 14, 13, 18, 16]}
    found = coverlab.fit("y ~ sin(2 * pi * t / 8)", data, missing="drop")
    assert_allclose(found.coef, np.polyfit(np.sin(2 * np.pi * t / 8), y, 1)[::-1])
    assert_allclose(coverlab.fit("y ~ pi", {"y": y, "pi": t}).coef, np.polyfit(t, y, 1)[::-1])


def test_only_the_columns_that_are_used_drop_rows():
    data = FRAME.assign(c=np.nan, Café=np.nan)
    assert (coverlab.select(["y ~ C(g)", 'y ~ I(g == "Café")'], data, missing="drop")["n"] == 6).all()
