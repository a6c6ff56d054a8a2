"""Rebuilds results/gallery and the tables of docs/published.md from the shipped experiments: `make gallery`."""

import re
import tempfile
from pathlib import Path

import pandas as pd

import coverlab
from coverlab.api import templates
from coverlab.reporting.figures import style
from coverlab.reporting.layout import Entry, label

ROOT = Path(__file__).parent.parent
GALLERY, PAGE = ROOT / "results/gallery", ROOT / "docs/published.md"


def comparison(published: pd.DataFrame, results: coverlab.Results) -> str:
    both, shown = published.merge(results.summary), results.grid[:1]
    both["column"] = [label(v) if shown == ["scenario_name"] else f"{shown[0]} = {label(v)}" for v in both[shown[0]]]
    both["cell"] = [f"{row.published:g} / {Entry(row.value, row.mcse)}" for row in both.itertuples()]
    columns = list(both["column"].unique())
    rows = [[method, *own["cell"]] for method, own in both.groupby("method", sort=False)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [["", *columns], ["---"] * (1 + len(columns)), *rows])


def main() -> None:
    published, page = pd.read_csv(ROOT / "experiments/published.csv"), PAGE.read_text()
    index = ["# Gallery\n\nThe main figure and summary of each shipped experiment. `make gallery` rebuilds them.\n"]
    for name, path in templates.templates().items():
        with tempfile.TemporaryDirectory() as folder:
            results = coverlab.run(path, folder)
            (GALLERY / f"{name}.csv").write_text(results.table(format="csv"))
            style.save(results.plot(), GALLERY / name, ["png"], dpi=110)
        headline = templates.template(name).splitlines()[0].removeprefix("# ")
        links = f"[experiment](../../experiments/{name}.yaml), [summary]({name}.csv)"
        index.append(f"## {name}\n\n{headline} ({links})\n\n![{name}]({name}.png)\n")
        if len(own := published[published["experiment"] == name]):
            page = re.sub(rf"(<!-- {name} -->\n\n)(\|.*\n)*", rf"\g<1>{comparison(own, results)}", page)
    (GALLERY / "README.md").write_text("\n".join(index))
    PAGE.write_text(page)


if __name__ == "__main__":
    main()
