"""What a tape is made of, and what a back end does with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from coverlab_kernels.runtime.signature import Signature

Argument: TypeAlias = "np.ndarray | tuple[Step, ...] | int | float | None"


@dataclass(eq=False, slots=True)
class Step:
    """A kernel call that has been checked. `arguments` are in the signature's order, with the scratch among them."""

    signature: Signature
    arguments: Mapping[str, Argument]


class Bound(Protocol):
    """Steps that a back end has made ready to play."""

    def play(self, times: int, turn: np.ndarray) -> None:
        """So many times, counting them in turn [1]."""

    def halt(self) -> None:
        """End a play that another thread is in. No later play does anything."""


class BackEnd(Protocol):
    def bind(self, steps: Sequence[Step]) -> Bound: ...

    def run(self, step: Step) -> None:
        """Once, and at once."""
