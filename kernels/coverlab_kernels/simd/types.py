"""The types in kernels' signatures. mypy and `Tape.call` read them; Numba takes its types from the arguments.

An array argument is written `Annotated[role, sizes..., dtype]`, as in `Annotated[In, "p, n"]`. The lane axis is left
out, and the dtype is float64 unless one is given. A size is one of these:

    "n"            a name, which stands for the same size throughout the signature
    3, FIELDS      a number, or a tuple of names that has so many
    "2 * p + 1"    a formula in the names and in the constants of the kernel's module
    ">= p"         at least so many

An argument `Annotated[int, NAMES]` is given as one of the names, and arrives as its position among them.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Protocol, Self, TypeAlias, overload

import numpy as np

Operand: TypeAlias = "Lanes | float"
"""A plain number counts as the same in every lane."""


class Lanes(Protocol):
    """A real, a word of bits or a truth value for each lane, or for each lane and each row of a block."""

    def __add__(self, other: Operand, /) -> "Lanes": ...
    def __radd__(self, other: float, /) -> "Lanes": ...
    def __sub__(self, other: Operand, /) -> "Lanes": ...
    def __rsub__(self, other: float, /) -> "Lanes": ...
    def __mul__(self, other: Operand, /) -> "Lanes": ...
    def __rmul__(self, other: float, /) -> "Lanes": ...
    def __truediv__(self, other: Operand, /) -> "Lanes": ...
    def __rtruediv__(self, other: float, /) -> "Lanes": ...
    def __mod__(self, other: Operand, /) -> "Lanes": ...
    def __neg__(self) -> "Lanes": ...
    def __abs__(self) -> "Lanes": ...
    def __and__(self, other: Operand, /) -> "Lanes": ...
    def __or__(self, other: Operand, /) -> "Lanes": ...
    def __xor__(self, other: Operand, /) -> "Lanes": ...
    def __invert__(self) -> "Lanes": ...
    def __lshift__(self, other: int, /) -> "Lanes": ...
    def __rshift__(self, other: int, /) -> "Lanes": ...
    def __lt__(self, other: Operand, /) -> "Lanes": ...
    def __le__(self, other: Operand, /) -> "Lanes": ...
    def __gt__(self, other: Operand, /) -> "Lanes": ...
    def __ge__(self, other: Operand, /) -> "Lanes": ...
    def __eq__(self, other: Operand, /) -> "Lanes": ...  # type: ignore[override]
    def __ne__(self, other: Operand, /) -> "Lanes": ...  # type: ignore[override]


Index: TypeAlias = int | np.uint64 | tuple[int | slice, ...]


class In(Protocol):
    """An array of `Lanes` that the kernel reads. mypy knows no ranks, so an entry may be `Lanes` or a smaller array."""

    shape: tuple[int, ...]
    itemsize: int
    """Bytes in an entry. Only the primitives may depend on it."""

    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, index: slice, /) -> Self: ...
    @overload
    def __getitem__(self, index: Index, /) -> Any: ...


class Out(In, Protocol):
    """One that it writes."""

    def __setitem__(self, index: Index, value: Lanes, /) -> None: ...


class InOut(Out, Protocol):
    """One that it changes."""


class Scratch(Out, Protocol):
    """Room to work in, which the tape supplies. What it holds at the start means nothing."""


class Plain(Protocol):
    """An ordinary array that the kernel reads, the same for all lanes."""

    shape: tuple[int, ...]

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __getitem__(self, index: Index | slice, /) -> Any: ...


class PlainOut(Plain, Protocol):
    """One that it writes or changes."""

    def __setitem__(self, index: Index, value: float, /) -> None: ...


class Steps(Plain, Protocol):
    """A tape, for the kernel to `play`."""


Turn: TypeAlias = Annotated[Plain, 1, np.int64]
"""Which turn of a loop this is."""
Counter: TypeAlias = Annotated[PlainOut, 1, np.int64]
"""A `Turn`, for the kernel that sets it."""
