"""Results of a known shape to make tables and figures of, and TeX to set them."""

import io
import itertools
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import coverlab

needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
RATIOS = {"narrow": 0.6, "right": 1.0, "wide": 1.5}
DESIGN = {"clusters": [8, 12, 20, 40], "size": [10, 40], "icc": [0.01, 0.1], "rr": [1, 1.5]}


def made(grid, ratios=RATIOS, replicates=400, **options):
    """Unbiased estimates of 1. Each method's error is the right one times its ratio, or a function of the scenario."""
    rng, frames = np.random.default_rng(1), []
    for values in itertools.product(*grid.values()):
        scenario, estimates = dict(zip(grid, values, strict=True)), rng.normal(1, 0.1, replicates)
        for method, ratio in ratios.items():
            se = 0.1 * (ratio(**scenario) if callable(ratio) else ratio)
            frames.append(pd.DataFrame({"estimate": estimates}).assign(se=se, method=method, **scenario))
    return coverlab.from_records(pd.concat(frames, ignore_index=True), truth=1, by=list(grid), **options)


def overfull_boxes(body, folder, points=10):
    """Of an article that has only booktabs. It must compile."""
    (folder / "t.tex").write_text(
        rf"\documentclass[{points}pt]{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0, done.stdout[-800:]
    return re.findall(rb"Overfull .*|Float too large.*", done.stdout)


def words(figure):
    """All that it says, once it is drawn."""
    figure.savefig(io.BytesIO(), dpi=30)
    return " ".join(text.get_text().replace("\n", " ") for text in figure.findobj(Text) if text.get_visible())
