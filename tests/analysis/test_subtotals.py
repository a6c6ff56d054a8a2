"""A subtotal in the middle of a file is refused as a final total is."""

import numpy as np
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
