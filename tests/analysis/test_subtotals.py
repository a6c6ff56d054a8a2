"""A subtotal in the middle of a file is refused as a final total is."""

import re

import numpy as np
import pandas as pd
import pytest

from coverlab import InputError
from coverlab.data.tables import Table


def with_subtotals(label, size=5, statistic=np.sum, blocks=3):
    """Blocks of rows, with a subtotal after each but the last."""
    lines = ["region,x,y"]
    for name in ["North", "South", "East"][:blocks]:
        block = np.random.default_rng(len(lines)).integers(1, 30, (size, 2))
        lines += [f"{name},{x},{y}" for x, y in block]
        lines.append(",".join([label.format(name), *map(str, statistic(block, axis=0))]))
    return "\n".join(lines[:-1]) + "\n"


def read(tmp_path, text):
    (path := tmp_path / "table.csv").write_text(text)
    return Table.of(path)


@pytest.mark.parametrize("label", ["Subtotal", "{} Total", "Total {}", "Total", "Summe", "", "{}"])
@pytest.mark.parametrize("blocks", [2, 3])
def test_a_subtotal_is_refused(tmp_path, label, blocks):
    with pytest.raises(InputError, match=r"line 12: .*remove it"):
        read(tmp_path, with_subtotals(label, 10, blocks=blocks))


@pytest.mark.parametrize(
    ("label", "size", "statistic"),
    [("{} Total", 2, np.sum), ("Subtotal", 3, np.sum), ("{} Average", 8, np.mean), ("Total", 3000, np.sum)],
)
def test_a_labelled_one_is_found_after_any_number_of_rows(tmp_path, label, size, statistic):
    with pytest.raises(InputError, match=rf"line {size + 2}: .*remove it"):
        read(tmp_path, with_subtotals(label, size, statistic))


def test_a_label_among_numbers_is_found(tmp_path):
    rows = [f"{k},{k % 7},{k % 11}\n" for k in range(5000)]
    with pytest.raises(InputError, match="line 2502: this row is a subtotal"):
        read(tmp_path, "".join(["id,x,y\n", *rows[:2500], "Subtotal,,\n", *rows[2500:]]))


@pytest.mark.parametrize("levels", [["subtotal", "total", "partial"], ["median", "trimmed", "hodges", "mean"]])
def test_levels_that_look_like_labels_are_data(tmp_path, levels):
    rng = np.random.default_rng(0)
    for _ in range(20):
        text = "".join(f"{level},{rng.poisson(4)},{rng.normal():.1f}\n" for level in [*levels * 10, "other"])
        assert len(read(tmp_path, "kind,x,y\n" + text)) == 10 * len(levels) + 1


def test_a_total_effect_is_data(tmp_path):
    rng, text = np.random.default_rng(0), "effect,estimate,se\n"
    for parts in rng.random((10, 3)):
        effects = zip(["direct", "first", "second", "total"], [*parts, parts.sum()], strict=True)
        text += "".join(f"{name},{estimate},{rng.random()}\n" for name, estimate in effects)
    assert len(read(tmp_path, text)) == 40


def pivot(label, size, statistic="sum", is_above=False):
    """pandas' subtotals of three columns, beside a year. The table ends on a row of data."""
    rng, parts = np.random.default_rng(size), []
    for name in ["New South Wales", "Victoria", "Tasmania", "Queensland"]:
        rows = pd.DataFrame(rng.uniform(1, [30, 90, 2], (size, 3)).round(1), columns=["x", "y", "share"])
        subtotal = rows.agg([statistic]).round(2).assign(state=label.format(name))
        parts += [subtotal, rows.assign(state=name)] if is_above else [rows.assign(state=name), subtotal]
    table = pd.concat(parts if is_above else [*parts, parts[0]])
    return table[["state", "x", "y", "share"]].assign(year=2020)


@pytest.mark.parametrize("is_above", [False, True])
@pytest.mark.parametrize(
    ("label", "size", "statistic"),
    [
        *((label, 2, "sum") for label in ["Total", "{} Total", "{} - Total", "{} (total)", "{} Yhteensä", "{}"]),
        ("{} Total", 1, "sum"),
        ("{} Total", 1200, "sum"),
        ("{} Average", 5, "mean"),
        ("{} Mittelwert", 5, "mean"),
        *((f"{{}} {name.title()}", 5, name) for name in ["median", "count", "max", "min"]),
        ("{} StdDev", 5, "std"),
    ],
)
def test_the_layouts_of_a_pivot_table(tmp_path, label, size, statistic, is_above):
    line, side = (2, "below") if is_above else (size + 2, "above")
    with pytest.raises(InputError, match=f"line {line}: this row is a subtotal of rows {side} it"):
        read(tmp_path, pivot(label, size, statistic, is_above).to_csv(index=False))


@pytest.mark.parametrize("label", ["Total", "{}"])
def test_sums_beside_columns_that_are_not_sums(tmp_path, label):
    table = pivot(label, 5).assign(rate=lambda t: (t.y / t.x).round(2), share=lambda t: (t.x / 150).round(2) % 0.2)
    with pytest.raises(InputError, match="line 7: this row is a subtotal"):
        read(tmp_path, table.to_csv(index=False))


def test_means_need_no_label(tmp_path):
    with pytest.raises(InputError, match=r"line (7|13|19|25): this row is a subtotal"):
        read(tmp_path, pivot("{}", 5, "mean").drop(columns="share").to_csv(index=False))


def test_sums_of_digits_that_are_not_shown(tmp_path):
    parts = np.random.default_rng(0).uniform(1, 90, (4, 3, 2))
    rows = np.concatenate([parts.sum(1, keepdims=True), parts], axis=1).reshape(-1, 2)
    with pytest.raises(InputError, match="line 2: this row is a subtotal"):
        read(tmp_path, pd.DataFrame(rows, columns=["x", "y"]).to_csv(index=False, float_format="%.1f"))


@pytest.mark.parametrize(
    "levels",
    [
        ["Total", "Subtotal"] * 8,
        ["Total", "Total", "Subtotal", *["Total", "Partial"] * 6],
        [*["Total", "Partial"] * 6, "Subtotal"],
        [*"abcd", "All Saints", *"efg"],
        [*"ab", "Max Planck", *"cd", "Min Chen", *"ef", "Count Basie", "g"],
    ],
)
def test_small_scores_beside_such_words_are_data(tmp_path, levels):
    for x, y in np.random.default_rng(0).integers(1, 6, (30, 2, len(levels))):
        table = pd.DataFrame({"kind": levels, "x": x, "y": y})
        assert len(read(tmp_path, table.to_csv(index=False))) == len(levels)


def test_a_design_that_adds_up_is_data(tmp_path):
    dose, y = np.tile([12.5, 25, 37.5], 8), np.random.default_rng(0).normal(size=24).round(2)
    table = pd.DataFrame({"dose": dose, "per_week": 7 * dose, "weeks": np.tile([4, 12, 16], 8), "y": y})
    assert len(read(tmp_path, table.to_csv(index=False))) == 24


def test_a_subject_s_covariates_beside_a_total_score_are_data(tmp_path):
    rng = np.random.default_rng(0)
    subjects = pd.DataFrame(rng.uniform(20, 90, (10, 3)).round(1), columns=["age", "weight", "height"])
    for scales in (["Pain", "Total"], ["Pain", "Mood", "Total"]):
        table = subjects.merge(pd.DataFrame({"scale": scales}), how="cross")
        assert len(read(tmp_path, table.assign(score=rng.integers(1, 50, len(table))).to_csv(index=False))) == len(
            table
        )


def test_a_recurring_total_of_one_column_after_runs_with_their_own_labels(tmp_path):
    table = pivot("Total", 4)
    table[["y", "share"]] = np.random.default_rng(0).normal(size=(len(table), 2)).round(2)
    with pytest.raises(InputError, match="line 6: this row is a subtotal"):
        read(tmp_path, table.to_csv(index=False))


@pytest.mark.parametrize("is_above", [False, True])
@pytest.mark.parametrize(("size", "lead"), [(5, 7), (1200, 0), (1200, 7)])
def test_sums_with_no_label_that_start_later(tmp_path, size, lead, is_above):
    table = pivot("{}", size, is_above=is_above)
    table = pd.concat([pivot("{}", 20).head(lead), table, pivot("{}", 20).head(lead)])
    with pytest.raises(InputError, match=f"subtotal of rows {'below' if is_above else 'above'} it") as refusal:
        read(tmp_path, table.to_csv(index=False))
    line = int(re.search(r"line (\d+)", str(refusal.value))[1])
    assert (line - 2 - lead) % (size + 1) == (0 if is_above else size)


def test_means_with_no_label_beside_a_coarse_column(tmp_path):
    with pytest.raises(InputError, match=r"line (7|13|19|25): this row is a subtotal"):
        read(tmp_path, pivot("{}", 5, "mean").round({"share": 0}).to_csv(index=False))


def test_centre_points_beside_a_coarse_response_are_data(tmp_path):
    design = np.tile([[12.5, 120], [12.5, 181], [37.6, 120], [37.6, 181], [25.05, 150.5]], (4, 1))
    for y in np.random.default_rng(0).integers(2, 5, (40, 20)):
        assert len(read(tmp_path, pd.DataFrame(design, columns=["a", "b"]).assign(y=y).to_csv(index=False))) == 20


@pytest.mark.parametrize("rows", [30, 300, 3000])
def test_skewed_counts_are_data(tmp_path, rows):
    rng = np.random.default_rng(0)
    for columns in (1, 2, 3) * 5:
        counts = rng.poisson(rng.lognormal(0, 2, (rows, 1)), (rows, columns))
        assert len(read(tmp_path, pd.DataFrame(counts).add_prefix("x").to_csv(index=False))) == rows
