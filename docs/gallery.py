"""Rebuilds results/gallery and the tables of docs/published.md from the shipped experiments: `make gallery`.

With the names of some experiments as its arguments, it rebuilds only those.
"""

import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
from ruamel.yaml import YAML

import coverlab
from coverlab.api import templates
from coverlab.reporting.entry import Entry
from coverlab.reporting.figures import style
from coverlab.reporting.labels import label

ROOT = Path(__file__).parent.parent
GALLERY, PAGE = ROOT / "results/gallery", ROOT / "docs/published.md"
FIGURES: dict[str, dict[str, Any]] = {
    "after-selection": {"measure": ["bias", "coverage"]},
    "aic-limit": {"kind": "measure", "x": "scenario_name", "labels": {"scenario_name": "superfluous terms"}},
    "beta-asymmetry": {"kind": "densities", "notes": False},
    "cluster-trial": {"measure": ["coverage", "relative_precision"]},
    "clustered-covariances": {"measure": "coverage"},
    "delete-d": {"measure": "correct"},
    "dirichlet-weights": {"measure": "endpoint_distance"},
    "exact-risk": {"measure": ["kl_risk", "optimism"], "method": "(candidates)"},
    "ipw": {"kind": "distribution"},
    "location": {"measure": ["bias", "empirical_se", "rmse"]},
    "monte-carlo-kl": {"measure": ["bias", "rmse"]},
    "nested-linear": {"measure": ["correct", "kl_risk"]},
    "nested-logistic": {"measure": ["correct", "overfit", "underfit"]},
    "one-observation": {"measure": "endpoint_distance"},
    "one-way-anova": {"kind": "p_values"},
    "overdispersed-counts": {"measure": ["se_ratio", "coverage"]},
    "parametric-band": {"measure": "endpoint_distance"},
    "poisson-asymmetry": {"kind": "densities", "notes": False},
    "posterior-band": {"measure": "endpoint_distance"},
    "pretest": {"method": ["hc3", "picked"]},
    "quadratic-kl": {"measure": ["mean", "bias"]},
    "seven-splines": {"kind": "curve"},
    "survival": {"measure": ["bias", "empirical_se"]},
    "three-kl-estimators": {"measure": ["relative_bias", "empirical_se"]},
    "weak-instrument": {"measure": ["median_bias", "coverage"]},
    "wrong-normal": {"x": "n", "rows": "shape"},
}
"""The options of `results.plot`, where another figure than the main one makes the experiment's point."""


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


def draw(name: str, results: coverlab.Results) -> None:
    (GALLERY / f"{name}.csv").write_text(results.table(format="csv"))
    style.save(results.plot(**FIGURES.get(name, {})), GALLERY / name, ["png"], dpi=110)
    published = pd.read_csv(ROOT / "experiments/published.csv")
    if len(own := published[published["experiment"] == name].dropna(axis=1)):
        table = comparison(own, results)
        PAGE.write_text(re.sub(rf"(<!-- {name} -->\n\n)(\|.*\n)*", rf"\g<1>{table}", PAGE.read_text()))


def index_entry(name: str) -> str:
    text = templates.template(name)
    headline, point = templates.headline(name), YAML(typ="safe").load(text)["description"]
    options = ", ".join(f"{key}={value!r}" for key, value in FIGURES.get(name, {}).items())
    links = f"[Experiment](../../experiments/{name}.yaml), [summary]({name}.csv)"
    return f"## {name}\n\n{headline} {point}\n\n![{name}]({name}.png)\n\n{links}, `results.plot({options})`\n"


def write_index() -> None:
    heading = (
        "# Gallery\n\nEach shipped experiment, with a figure that makes its point. `make gallery` rebuilds them.\n"
    )
    (GALLERY / "README.md").write_text("\n".join([heading, *map(index_entry, templates.templates())]))


def draw_the_manuals_example() -> None:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "trial.yaml")).write_text(
            (ROOT / "docs/reports.md").read_text().split("```")[1].removeprefix("yaml")
        )
        style.save(coverlab.run(path, Path(folder, "out")).plot(), GALLERY / "reports-trial", ["png"], dpi=110)


def main() -> None:
    for name in sys.argv[1:] or templates.templates():
        with tempfile.TemporaryDirectory() as folder:
            draw(name, coverlab.run(templates.templates()[name], folder))
    draw_the_manuals_example()
    write_index()


if __name__ == "__main__":
    main()
