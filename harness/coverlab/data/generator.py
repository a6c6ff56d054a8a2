"""Data made by the user's own function."""

from typing import Any

import numpy as np

from coverlab.data.sample import Batch, Sample
from coverlab.data.user_calls import Caller
from coverlab.errors import InputError
from coverlab.expressions.graph import Node
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import intervals


def generated(sample: Sample, tape: Tape) -> dict[Node, Tile]:
    """Have the function fill a batch before the tape plays, and the tape read its tile from that."""
    user, n = sample.process.generator, sample.n
    assert user
    nodes = {name: node for name, node in sample.process.variables.items() if node.op == "input"}
    caller = Caller(user, sample, ["n", "rng"], "data")
    kept, columns = tape.values(len(nodes), n, sample.tiles), tape.columns(len(nodes), n)
    by_replicate = np.asarray(kept).reshape(len(nodes), n, -1)

    def take(r: int, result: Any) -> None:
        try:
            for k, name in enumerate(nodes):
                column = np.asarray(result[k if isinstance(result, tuple) else name], float)
                by_replicate[k, :, r] = column.reshape(n)
        except (LookupError, TypeError, ValueError) as error:
            wanted = f"{user.name} must return a dict with the columns {', '.join(nodes)}, each of n = {n} numbers"
            raise InputError(f"{wanted} ({type(error).__name__}: {error})", user.place) from None

    def fill(batch: Batch) -> None:
        by_replicate[...] = np.nan
        batch.broken = caller.each(batch, take, {"n": n})

    sample.before.append(fill)
    tape.call(intervals.recall, kept, sample.tile, columns)
    return dict(zip(nodes.values(), columns, strict=True))
