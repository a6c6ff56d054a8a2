"""A design matrix on some rows, factored."""

from coverlab.data.rows import Rows
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import design


class Design:
    """Columns x [p, n], which become `basis` times themselves, so that their Gram matrix is well conditioned.

    `root` factors the inverse of that matrix. `tape` is eager if all this is the same in every replicate. With a
    `parent`, the columns are that one's, already conditioned.
    """

    starts_with_ones: bool = False
    """The first column is known to be an intercept, which only saves multiplications."""

    def __init__(
        self, tape: Tape, x: Tile, rows: Rows, parent: "Design | None" = None, starts_with_ones: bool = False
    ) -> None:
        self.starts_with_ones = parent.starts_with_ones if parent else starts_with_ones
        self.tape, self.x, self.rows, self.p = tape, x, rows, len(x)
        self.gram, self.root, self.status = tape.values(self.p, self.p), tape.values(self.p, self.p), tape.values(1)
        self.basis: Tile = parent.basis if parent else tape.values(self.p, self.p)
        if not self.p:
            return
        weights = rows.fitting_weights
        if parent:
            tape.call(
                design.reweigh,
                columns=x,
                weights=weights,
                matrix=self.gram,
                root=self.root,
                status_before=parent.status,
                status=self.status,
            )
        else:
            tape.call(
                design.condition,
                columns=x,
                weights=weights,
                matrix=self.gram,
                root=self.root,
                basis=self.basis,
                status=self.status,
            )
