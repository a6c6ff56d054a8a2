"""One number of a table, with its Monte Carlo error and its marks."""

import math
from dataclasses import dataclass

from coverlab.reporting.marks import HEAVY, OFF_NOMINAL, PARTIAL, percent


@dataclass(frozen=True)
class Entry:
    value: float
    mcse: float
    off_nominal: bool = False
    used: int = 0
    share: float = 1.0
    """Of the replicates, that the value rests on."""
    heavy_tailed: bool = False

    def numbers(self) -> tuple[str, str]:
        """The value to the last digit that its error leaves meaningful, and that error; an exact value has none."""
        value, size = self.value, abs(self.value)
        if not math.isfinite(value):
            return "n/a" if math.isnan(value) else str(value), ""
        has_error = 1e-6 * size < self.mcse < math.inf or (self.mcse > 0 and size > 1e5)
        if not has_error:
            return f"{value:.{6 if size < 1e6 else 12}g}", ""
        places = -math.floor(math.log10(self.mcse / 3))  # the error keeps one digit, or two if it starts with 1 or 2
        if -6 < places < 10:
            return _rounded(value, places), _rounded(self.mcse, places)
        digits = max(0, math.floor(math.log10(max(size, self.mcse))) + places)
        return f"{value:.{digits}e}", f"{self.mcse:.1e}"

    def marks(self, with_share: bool = False) -> str:
        signs = {OFF_NOMINAL: self.off_nominal, HEAVY: self.heavy_tailed, PARTIAL: self.share < 1}
        shown = "".join(sign for sign, applies in signs.items() if applies)
        return shown + percent(self.share) if with_share and self.share < 1 else shown

    def unmarked(self) -> str:
        value, error = self.numbers()
        return f"{value} ({error})" if error else value

    def __str__(self) -> str:
        return self.unmarked() + self.marks()


def _rounded(number: float, places: int) -> str:
    return f"{round(number, places) + 0.0:.{max(0, places)}f}"  # adding 0.0 turns -0.0 into 0.0
