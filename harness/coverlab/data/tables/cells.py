"""What one column holds: numbers, labels or a factor's levels. A cell that could mean two things is refused."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from coverlab.errors import InputError
from coverlab.expressions.graph import Column

EXACT = 2**53
"""From here on, a float cannot tell neighbouring whole numbers apart."""


class Labels(NamedTuple):
    codes: np.ndarray
    """[row]: a position in `values`."""
    values: Sequence[object]
    """The distinct labels, in order of first appearance."""


@dataclass
class Cells(ABC):
    name: str
    series: pd.Series
    place: Callable[[int], str]
    """Where the row at a position is, for messages."""

    @property
    @abstractmethod
    def floats(self) -> np.ndarray:
        """NaN where a cell is missing or is not a number."""

    @property
    @abstractmethod
    def missing(self) -> np.ndarray: ...

    @abstractmethod
    def numbers(self, advice: str = "") -> np.ndarray:
        """NaN where a cell is missing. Any other cell that is not a number is refused."""

    @property
    @abstractmethod
    def labels(self) -> Labels:
        """Two rows share a label only if their values are the same, to the last digit."""

    @abstractmethod
    def column(self, factor: bool, shared: bool) -> Column:
        """Numbers, or text as a factor. Labels that look like numbers, sound or damaged, need `factor`."""

    def check_levels(self) -> None:  # noqa: B027
        """Refuses labels that may be one value in two spellings, although as clusters' names they would differ."""

    def _error(self, problem: str, rows: np.ndarray) -> InputError:
        return InputError(f"column '{self.name}' {problem}", self.place(int(np.argmax(rows))))

    def _require_all(self) -> None:
        if self.missing.any():
            raise self._error(
                f"has a missing value ({np.count_nonzero(self.missing)} in all); remove those rows, "
                "or when fitting a table ask for that with missing='drop' (--missing drop)",
                self.missing,
            )

    def _finite_column(self, shared: bool) -> Column:
        values = self.numbers(f"; if the column holds categories, write C({self.name})")
        if not np.isfinite(values).all():
            self._require_all()
            raise self._error("is infinite here", np.isinf(values))
        return Column(values, shared=shared)


def factor_of(codes: np.ndarray, texts: Sequence[str], order: Sequence[int] | np.ndarray, shared: bool) -> Column:
    """`order` lists the positions in `texts`, from the first level to the last."""
    return Column(np.argsort(order).astype(float)[codes], tuple(texts[k] for k in order), shared)


def as_typed(floats: np.ndarray) -> np.ndarray:
    """As float64. A float32 is the shortest decimal that gives it, so that its 0.2 equals a formula's 0.2."""
    if floats.dtype == np.float32:
        return np.asarray(pa.array(floats).cast(pa.string()).cast(pa.float64()))
    return np.asarray(floats, float)


class Numeric(Cells):
    """A column whose type is a number or a truth value."""

    @cached_property
    def floats(self) -> np.ndarray:
        if self.series.dtype.kind == "f":
            return as_typed(self._own_floats)
        if isinstance(self.series.dtype, np.dtype):
            return self.series.to_numpy(float)
        return self.series.to_numpy(float, na_value=np.nan)

    @property
    def _own_floats(self) -> np.ndarray:
        """In the column's own precision."""
        dtype = self.series.dtype
        if isinstance(dtype, np.dtype):
            return self.series.to_numpy()
        return self.series.to_numpy(getattr(dtype, "numpy_dtype", float), na_value=np.nan)

    @cached_property
    def missing(self) -> np.ndarray:
        return np.isnan(self.floats)  # Arrow and nullable columns can hold a NaN that is not their null

    def numbers(self, advice: str = "") -> np.ndarray:
        return self.floats

    @cached_property
    def labels(self) -> Labels:
        self._require_all()
        self._check_digits()
        codes, values = pd.factorize(self.floats if self.series.dtype.kind == "f" else self.series.to_numpy())
        return Labels(codes, values.tolist())

    def _check_digits(self) -> None:
        """Long ids that became floats before they came here may have merged. A round 1e20 is no id."""
        if self.series.dtype.kind != "f":
            return
        precision = np.finfo(self._own_floats.dtype)
        for value in pd.unique(self.floats[abs(self.floats) > 2.0 ** (precision.nmant + 1)]):
            if value < 2**64 and float(f"{value:.{precision.precision}g}") != value:
                raise self._error(
                    f"holds labels such as {value:.0f} as {precision.dtype}, which loses their last digits; "
                    "read them as text or as whole numbers",
                    self.floats == value,
                )

    def column(self, factor: bool, shared: bool) -> Column:
        if factor:
            self._check_digits()
        if factor and self.series.dtype.kind in "iu" and (abs(self.floats) >= EXACT).any():
            codes, values = self.labels
            return factor_of(codes, [str(value) for value in values], np.argsort(np.array(values, object)), shared)
        return self._finite_column(shared)
