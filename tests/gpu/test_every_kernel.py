"""Studies that between them use every kernel give the processor's records and sums on an emulated card."""

import ast

import numpy as np
import pytest

import coverlab
from coverlab import studies
from coverlab.engine.simulator import Recording, suit_compiling
from coverlab.expressions.one_operation import OPERANDS, source
from coverlab.expressions.operations import OPERATIONS
from coverlab_kernels.gpu import layout, tape_text
from coverlab_kernels.gpu.card import Card, Launch, Sliding, Twin
from coverlab_kernels.runtime.snapshot import SNAPSHOT
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.statistics.tally import HEAD, SPAN
from devices import STUDIES, SUMMED, assert_same_on_both

pytestmark = pytest.mark.long
REPLICATES = 139
"""More tiles than the card has warps, so that a warp meets what its last turn left behind, and a ragged end."""
ON_THE_PROCESSOR = {
    "clock.timed": "coverlab bench",
    "confidence_sets.holding": "figures of stored records",
    "medians.ranked": "the head, which comes back",
    "medians.sift": "the head, which comes back",
    "control.call_back": "the user's Python",
    "intervals.recall": "the user's Python",
    "streams.seed_each": "the user's Python",
}
"""Kernels that no card is given, and what they are for."""


@pytest.mark.parametrize("name", STUDIES)
def test_records(card, tmp_path, name):
    assert_same_on_both(STUDIES[name], tmp_path, REPLICATES)
    assert card.launches[0]["turns"] > card.launches[0]["warps"]


@pytest.mark.parametrize("name", SUMMED)
def test_sums(card, tmp_path, name):
    assert_same_on_both(STUDIES[name] | {"keep": "none"}, tmp_path, HEAD + 2 * SPAN + 5, begun=HEAD)
    assert (len(card.launches) > 2) == SUMMED[name]


def test_every_operation_of_the_expression_language(card):
    tape, rng = Tape(), np.random.default_rng(1)
    operands, results = tape.values(len(OPERANDS), 4), tape.values(len(OPERATIONS), 4)
    operands[...] = rng.uniform(0, [[[1]], [[9]], [[9]], [[1]]], operands.shape)
    operands[0, 0] = np.nan, np.inf, -np.inf, 0, 1, -2.5, 40, 1e7
    for operation, out in zip(OPERATIONS.values(), results, strict=True):
        arity = len(operation.partials)
        tape.call(source(operation.kernel, arity), out=out, **dict(zip(OPERANDS[:arity], operands, strict=False)))
    tape.play()
    wanted, twin = results.copy(), Twin(on := Card(), results)
    Launch(on, tape.steps, [Sliding(twin, results.nbytes)], most=1, budget=2**20).play(1)
    twin.fetch(results)
    np.testing.assert_array_equal(results, wanted)
    assert np.isfinite(wanted).any(axis=(1, 2)).all()


def test_a_whole_run_waits_for_its_head_and_then_sums_on_the_card(card, tmp_path):
    assert_same_on_both(STUDIES["divergence"] | {"n": 4, "keep": 10}, tmp_path, HEAD + 3 * SPAN)
    assert card.launches[-1]["turns"] == 3


def test_only_the_run_that_follows_a_search_is_on_the_card(card, tmp_path):
    study = {"n": 8, "data": {"y": "normal(effect, 1)"}, "model": "y ~ 1", "hypothesis": 0, "methods": ["fisher"]}
    assert_same_on_both(
        study | {"solve": {"effect": {"so_that": "rejection == 0.8", "between": [0, 5]}}}, tmp_path, 500
    )
    assert len(card.launches) == 1


def test_what_static_shared_memory_cannot_hold_goes_in_dynamic(card, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "_STATIC", 1024)
    assert_same_on_both(STUDIES["after selection"], tmp_path, REPLICATES)
    assert card.launches[0]["dynamic_bytes"]


def test_a_missing_barrier_would_be_noticed(card, tmp_path, monkeypatch):
    without = tape_text._PRIMITIVES.replace("call void @llvm.nvvm.bar.warp.sync(i32 -1)", "")
    monkeypatch.setattr(tape_text, "_PRIMITIVES", without)
    with pytest.raises(OSError, match="gave different records"):
        coverlab.run(STUDIES["after selection"], tmp_path / "out", replicates=20, device="cuda")


class Noting:
    """A back end that plays nothing."""

    def __init__(self):
        self.kernels = set()

    def run(self, step):
        self.kernels.add(f"{step.signature.module}.{step.signature.name}")
        for inner in (one for argument in step.arguments.values() if isinstance(argument, tuple) for one in argument):
            self.run(inner)


def test_the_studies_use_every_kernel():
    every = {
        f"{module.rpartition('.')[2]}.{node.name}"
        for module, loader in SNAPSHOT.modules.items()
        for node in ast.parse(loader.source).body
        if any(ast.unparse(mark).startswith(("kernel", "unrolled")) for mark in getattr(node, "decorator_list", ()))
    }
    noting = Noting()
    for name, study in STUDIES.items():
        (plan,) = plans = studies.plans(studies.read(study, REPLICATES))
        suit_compiling(plans, REPLICATES)
        recording = Recording(plan, Tape(), SPAN // 8)
        for step in recording.tape.steps:
            noting.run(step)
        if SUMMED.get(name):
            plan.tally_on(noting, recording.records, np.zeros(len(plan.cells)), HEAD)
    assert every - noting.kernels == set(ON_THE_PROCESSOR)
