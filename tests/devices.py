"""What the tests on an emulated card share with the check of a real one."""

from pathlib import Path

import pandas as pd
from ruamel.yaml import YAML

import coverlab

STUDIES = YAML(typ="safe").load(Path(__file__).parent / "gpu" / "studies.yaml")
SUMMED = {"bands": True, "after selection": True, "risk": True, "prediction": False, "no events": False}
"""Those that are taken beyond the head, and whether the card then takes their sums."""


def assert_same(found, wanted):
    pd.testing.assert_frame_equal(found.summary, wanted.summary, check_exact=True)
    pd.testing.assert_frame_equal(found.replicates(), wanted.replicates(), check_exact=True)


def assert_same_on_both(study, folder, replicates, begun=0):
    """With `begun`, the processor does so many replicates first, and the card carries on."""
    if begun:
        coverlab.run(study, folder / "cuda", replicates=begun)
    found = coverlab.run(study, folder / "cuda", replicates=replicates, device="cuda")
    assert_same(found, coverlab.run(study, folder / "cpu", replicates=replicates))
