"""A tape binds arguments by name, checks them as it records, and is plain data until a back end binds it."""

import ast
import importlib
import re
import threading
from typing import Annotated

import numpy as np
import pytest

from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime import processor
from coverlab_kernels.runtime.control import repeat
from coverlab_kernels.runtime.signature import SignatureError, signature_of
from coverlab_kernels.runtime.snapshot import SNAPSHOT
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.types import In, Out, Plain, Scratch, Steps

SIDES = ("left", "right")


@kernel
def example(
    matrix: Annotated[In, "p, n"],
    work: Annotated[Scratch, "2 * p + 1", SIDES],
    shift: Annotated[In, ">= p"] | None,
    order: Annotated[Plain, "p", np.int64],
    factor: float,
    side: Annotated[int, SIDES],
    out: Annotated[Out, "p"],
) -> None:
    for j in range(len(out)):
        work[2 * j + 2, side] = matrix[order[j], side] * factor
        out[j] = work[2 * j + 2, side] if shift is None else work[2 * j + 2, side] + shift[j]


def arguments(tape):
    matrix = tape.constant([[1, 2], [3, 4], [5, 6]])
    order = np.array([2, 0, 1])
    return {"matrix": matrix, "shift": None, "order": order, "factor": 10, "side": "right", "out": tape.values(3)}


@pytest.mark.parametrize("eager", [False, True])
def test_arguments_go_by_name_in_any_order(eager):
    tape = Tape(eager=eager)
    given = dict(reversed(arguments(tape).items()))
    tape.call(example, given.pop("matrix"), **given)
    tape.play()
    np.testing.assert_array_equal(given["out"][:, 5], [60, 20, 40])


def test_an_optional_array_that_may_be_longer():
    tape = Tape(1, eager=True)
    given = arguments(tape) | {"shift": tape.constant([1, 2, 3, 4]), "side": "left"}
    tape.call(example, **given)
    np.testing.assert_array_equal(given["out"][:, 0], [51, 12, 33])


MISTAKES = [
    ({"out": Tape().values(4)}, "'out' must be [p], and is [4]; 'matrix' has p = 3"),
    ({"shift": Tape().values(2)}, "'shift' must be [>= p], and is [2]; 'matrix' has p = 3"),
    ({"matrix": Tape().values(3)}, "'matrix' must be [p, n], and is [3]"),
    ({"out": Tape(1).values(3)}, "'out' has a width of 1 lanes, and the tape has 8"),
    ({"out": Tape(16).values(3)[:, ::2]}, "'out' must have its lanes side by side in memory"),
    ({"out": Tape().values(3, dtype=np.uint64)}, "'out' must hold float64, and holds uint64"),
    ({"out": np.zeros(3)}, "'out' must be a tile, and is a plain array"),
    ({"out": None}, "'out' must be an array [p], and is of type NoneType"),
    ({"order": Tape().values(3)}, "'order' must be a plain array, and is a tile"),
    ({"order": np.zeros(3)}, "'order' must hold int64, and holds float64"),
    ({"order": np.arange(6)[::2]}, "'order' must be C-contiguous"),
    ({"factor": np.ones(1)}, "'factor' must be of type float, and is of type ndarray"),
    ({"side": "middle"}, "'side' must be one of left, right, and is 'middle'"),
    ({"side": 1}, "'side' must be one of left, right, and is of type int"),
    ({"work": Tape().values(7, 2)}, "there is no 'work' to give. It takes matrix, shift, order, factor, side, out"),
]


@pytest.mark.parametrize(("changed", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_call_that_does_not_fit_is_refused(changed, message):
    tape = Tape()
    tape.call(example, **arguments(tape))  # a verdict that is remembered must not let the next call through
    with pytest.raises(SignatureError, match=re.escape(f"test_tapes.example: {message}")):
        tape.call(example, **arguments(tape) | changed)
    assert len(tape.steps) == 1


def test_each_argument_is_given_once_and_few_by_position():
    tape = Tape()
    given = arguments(tape)
    with pytest.raises(SignatureError, match="at most 3 arguments go by position, and 6 were given"):
        tape.call(example, *given.values())
    with pytest.raises(SignatureError, match="'matrix' was given both by position and by name"):
        tape.call(example, given["matrix"], **given)
    del given["shift"]
    with pytest.raises(SignatureError, match="'shift' is missing"):
        tape.call(example, **given)


def test_a_loop_takes_a_tape_and_a_whole_number():
    tape, turn = Tape(), np.zeros(1, np.int64)
    with pytest.raises(SignatureError, match="'times' must be of type int, and is of type float"):
        tape.call(repeat, tape.body(), 2.5, turn)
    with pytest.raises(SignatureError, match="'steps' must be a tape"):
        tape.call(repeat, turn, 2, turn)


@pytest.mark.parametrize("annotation", ["", ": In", ": Annotated[In, float]", ": str"])
def test_source_text_needs_shapes_too(annotation):
    source = f"from typing import Annotated\nfrom {In.__module__} import In\ndef step(x{annotation}): pass"
    with pytest.raises(SignatureError, match=re.escape("generated.step: 'x' needs a type, and a shape")):
        Tape().call(source, Tape().values(1))


def test_a_tape_can_be_read_and_nothing_is_compiled_until_it_is_bound(monkeypatch):
    monkeypatch.setattr(processor, "load", pytest.fail)
    tape = Tape()
    body, given = tape.body(), arguments(tape)
    body.call(example, **given)
    tape.call(repeat, steps=body, times=4, turn=np.zeros(1, np.int64))
    body.call(example, **given)  # too late for the loop

    (loop,) = tape.steps
    (step,) = loop.arguments["steps"]
    assert (loop.signature.name, loop.arguments["times"], step.signature.name) == ("repeat", 4, "example")
    assert step.arguments["out"] is given["out"]
    assert step.arguments["work"].shape == (7, 2, 8)


def test_scratch_is_shared_unless_one_call_could_play_the_other():
    tape = Tape()
    tape.call(example, **arguments(tape))
    tape.call(example, **arguments(tape))
    tape.body().extend(tape)
    tape.call(example, **arguments(tape))
    first, second, third = (step.arguments["work"] for step in tape.steps)
    assert first is second and not np.shares_memory(first, third)


def test_steps_added_after_a_play_are_played():
    tape = Tape()
    one, total, turn = tape.constant([1]), tape.values(1), np.ones(1, np.int64)
    for _ in range(2):
        tape.call(linalg.accumulate, one, turn, total)
        tape.play()
    assert (total == 3).all()


def test_a_halt_reaches_the_tapes_inside():
    tape, inner = Tape(), Tape()
    one, total, turn = tape.constant([1]), tape.values(1), np.ones(1, np.int64)
    inner.call(linalg.accumulate, one, turn, total)
    middle = tape.body()
    middle.call(repeat, inner, 10**5, np.zeros(1, np.int64))
    tape.call(repeat, middle, 10**6, np.zeros(1, np.int64))
    tape.bind()
    player = threading.Thread(target=tape.play, daemon=True)
    player.start()
    while player.is_alive() and not total.any():
        player.join(0.001)
    tape.halt()
    player.join(60)
    assert not player.is_alive() and 0 < total[0, 0] < 10**11


def kernels():
    for module, loader in sorted(SNAPSHOT.modules.items()):
        for node in ast.parse(loader.source).body:
            if any(ast.unparse(d).startswith(("kernel", "unrolled")) for d in getattr(node, "decorator_list", ())):
                yield getattr(importlib.import_module(module), node.name)


def test_every_array_of_every_kernel_has_a_shape_that_a_call_settles():
    signatures = list(map(signature_of, kernels()))
    assert len(signatures) > 80
    for signature in signatures:
        settled = {size.text for each in signature.given.values() if not each.optional for size in each.sizes}
        for parameter in signature.parameters:
            assert parameter.sizes or parameter.role in (int, float, bool, Steps), (signature.name, parameter.name)
            for size in parameter.sizes:
                names = set(size.formula.co_names if size.formula else [size.text])
                assert names <= settled | signature.constants.keys() | {"max"}, (signature.name, parameter.name)
