import pandas as pd
import pytest
from numpy.testing import assert_allclose

import coverlab
from coverlab import InputError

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
        (CLEAN.replace(",b", ",é").encode("cp1252"), "line 3: not UTF-8"),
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
