"""Rebuilds results/gallery and the tables of docs/published.md from the shipped experiments: `make gallery`.

With the names of some experiments as its arguments, it rebuilds only those.
"""

import re
import sys
import tempfile
from pathlib import Path

import pandas as pd

import coverlab
from coverlab.api import templates
from coverlab.reporting.entry import Entry
from coverlab.reporting.figures import style
from coverlab.reporting.labels import label

ROOT = Path(__file__).parent.parent
GALLERY, PAGE = ROOT / "results/gallery", ROOT / "docs/published.md"
FIGURES: dict[str, dict[str, str] | None] = {
    "cluster-trial": {"measure": "relative_precision"},
    "deletion": None,
    "equal-variances": None,
    "fisher-z": None,
    "one-way-anova": {"kind": "p_values"},
    "ipw": {"kind": "distribution"},
    "survival": {"kind": "distribution"},
    "three-kl-estimators": {"measure": "rmse"},
    "weak-instrument": {"measure": "median_bias"},
}
"""Where another figure than the main one shows the point, or none adds to the summary."""


def comparison(published: pd.DataFrame, results: coverlab.Results) -> str:
    """A column for each scenario, or with no grid for each measure, or each target if the figures name them."""
    both = published.merge(results.summary)
    both["row"], both["column"] = both["method"], both["target" if "target" in published else "measure"]
    if results.grid:
        name = results.grid[0]
        both["column"] = [label(v) if name == "scenario_name" else f"{name} = {label(v)}" for v in both[name]]
        if both["measure"].nunique() > 1:
            both["row"] += ", " + both["measure"]
    both["cell"] = [f"{row.published:g} / {Entry(row.value, row.mcse)}" for row in both.itertuples()]
    columns = list(both["column"].unique())
    rows = [[heading, *own["cell"]] for heading, own in both.groupby("row", sort=False)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [["", *columns], ["---"] * (1 + len(columns)), *rows])


def rebuild(name: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = coverlab.run(templates.templates()[name], folder)
        (GALLERY / f"{name}.csv").write_text(results.table(format="csv"))
        if (choice := FIGURES.get(name, {})) is not None:
            style.save(results.plot(**choice), GALLERY / name, ["png"], dpi=110)
    published = pd.read_csv(ROOT / "experiments/published.csv")
    if len(own := published[published["experiment"] == name].dropna(axis=1)):
        table = comparison(own, results)
        PAGE.write_text(re.sub(rf"(<!-- {name} -->\n\n)(\|.*\n)*", rf"\g<1>{table}", PAGE.read_text()))


def index_entry(name: str) -> str:
    headline = templates.template(name).splitlines()[0].removeprefix("# ")
    entry = f"## {name}\n\n{headline} ([experiment](../../experiments/{name}.yaml), [summary]({name}.csv))\n"
    return entry if FIGURES.get(name, {}) is None else f"{entry}\n![{name}]({name}.png)\n"


def main() -> None:
    for name in sys.argv[1:] or templates.templates():
        rebuild(name)
    heading = (
        "# Gallery\n\nThe summary of each shipped experiment, and a figure for most. `make gallery` rebuilds them.\n"
    )
    (GALLERY / "README.md").write_text("\n".join([heading, *map(index_entry, templates.templates())]))


if __name__ == "__main__":
    main()
