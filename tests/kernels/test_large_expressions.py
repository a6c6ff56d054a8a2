"""A graph that is too large to fuse is computed an operation at a time, to the same bits."""

import numpy as np
import pytest

from coverlab.expressions.budget import CompileBudget
from coverlab.expressions.graph import Node, apply, constant, evaluate, total, variable
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import fill
from coverlab_kernels.runtime.tape import Tape

X, Z, SCALE = variable("x", per_row=True), variable("z", per_row=True), variable("scale")


class CountingTape(Tape):
    sources: set[str]

    def add(self, step):
        if step.signature.module == "generated":
            self.sources.add(step.signature.kernel)
        super().add(step)


@pytest.fixture
def counting():
    CountingTape.sources = set()
    return CountingTape()


def played(n, width, fused):
    """Each kind of output, with its padding. The first overwrites an input that the others read."""
    tape, rng = Tape(width), np.random.default_rng(n)
    inputs = {X: tape.columns(n), Z: tape.columns(n), SCALE: tape.values(1)}
    for tile in inputs.values():
        tile[:] = rng.normal(size=tile.shape)
    row = fill("where(x < 1, exp(s) * x, 2) - z / 3", x=X, z=Z, s=SCALE)
    columns, numbers = tape.values(4, n + -n % 4), tape.values(3)
    outputs = [
        (X * 2, inputs[Z]),
        *zip([row, apply("log", X), constant(7), X], columns[:, :n], strict=True),
        *zip([Node("sum", (row * row,)), Node("sum", (SCALE,)), SCALE * 5], numbers[:, None], strict=True),
    ]
    Program(tape, n, inputs, budget=CompileBudget(1000 if fused else 0)).write(outputs)
    tape.play(2)
    return np.concatenate([np.ravel(tile) for tile in (columns, numbers, inputs[Z])])


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("n", [2, 7, 64, 65, 1301])
def test_the_bits_are_those_of_a_fused_kernel(n, width):
    np.testing.assert_array_equal(played(n, width, fused=False), played(n, width, fused=True))


def test_a_long_sum_compiles_one_kernel_for_each_operation(counting):
    x, out = counting.columns(2, 100)
    x[:] = np.random.default_rng(1).normal(size=x.shape)
    node = total(apply("exp", X / k) * (1 / k) for k in range(2, 3000))
    Program(counting, 100, {X: x}).write([(node, out)])
    counting.play()
    assert len(counting.sources) == 4
    np.testing.assert_allclose(out, evaluate([node], {X: np.array(x)})[0], rtol=1e-13)


def test_many_different_small_graphs_do_not_each_compile(counting):
    x = counting.columns(10)
    x[:] = 0.5
    program, node, columns = Program(counting, 10, {X: x}, budget=CompileBudget(50)), X, []
    for _ in range(30):
        node = node * X
        columns.append(program.column(node))
    counting.play()
    assert len(counting.sources) == 2
    assert [column[9, 0] for column in columns] == [0.5**k for k in range(2, 32)]
