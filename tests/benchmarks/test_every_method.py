"""Every method, family, criterion and test beside its peer: in a study and on a table, each at two sizes."""

import numpy as np
import pytest

import coverlab
from coverlab.data.summaries import SUMMARIES
from coverlab.estimators.criteria import CRITERIA
from coverlab.estimators.families.regression import REGRESSIONS
from coverlab.inference.draws import INTERVALS
from coverlab.inference.schemes import SCHEMES
from coverlab.inference.standard_errors import STANDARD_ERRORS
from everyday import timing, twins
from everyday.cases import CASES, ROWS
from everyday.fits import Data

COLUMNS = {
    "small_study": timing.in_a_study,
    "large_study": timing.in_a_study,
    "small_table": timing.on_a_table,
    "large_table": timing.on_a_table,
}


def test_every_entry_has_a_case():
    tables = {"": STANDARD_ERRORS, "bootstrap ": SCHEMES, "interval ": INTERVALS, "criterion ": CRITERIA}
    tables |= {"family ": REGRESSIONS.keys() - {"gaussian"}, "summary ": SUMMARIES}
    assert not {kind + name for kind, names in tables.items() for name in names} - CASES.keys()


def cell(times):
    """The ratio, and then our own time."""
    ratio = f"{times.ratio:,.0f}" if times.ratio >= 10 else f"{times.ratio:.2g}"
    own = f"{1e3 * times.ours:.3g} ms" if times.ours >= 1e-3 else f"{1e6 * times.ours:.3g} µs"
    return f"{ratio} ({own})" if times.ratio >= 2 else f"**{min(times.ratio, 1.9):.2g}** ({own})"


@pytest.mark.parametrize("row", ROWS)
def test_beside_its_peer(table, row):
    """A cell is the worst of its row's cases."""
    cells = dict.fromkeys(COLUMNS, "")
    for k, (column, compare) in enumerate(COLUMNS.items()):
        cases = [case for case in ROWS[row].values() if case.call or compare is timing.in_a_study]
        if cases:
            worst = min((compare(case, case.sizes[k]) for case in cases), key=lambda times: times.ratio)
            cells[column] = cell(worst)
    table("every-method", case=row, **cells)


def test_the_peer_for_risk_agrees(tmp_path):
    """It has no call on a table, so the two are compared by their means."""
    summary = coverlab.run(CASES["risk"].study | {"n": 100, "replicates": 4000}, tmp_path).summary
    losses, _ = twins.risk(Data(np.random.default_rng(1), (2000, 100), "gaussian"))
    by_measure = np.mean(losses, axis=-1).T
    for measure, theirs in zip(["kl_risk", "optimism_gain", "optimism_loss", "model_error"], by_measure, strict=True):
        ours = summary[(summary["measure"] == measure) & (summary["method"] == "(candidates)")]
        assert np.sort(theirs) == pytest.approx(np.sort(ours["value"]), abs=7 * ours["mcse"].max())
