"""The simple number that a computed one stands for."""

import math
from fractions import Fraction


def nearest_fraction(value: float, within: float, chance: float = 1e-3) -> float:
    """With a denominator so small that a number lies `within` that of such a fraction only with this chance.

    It is 0 if there is no such denominator.
    """
    largest_denominator = int(math.sqrt(min(chance / within, 1e12))) if within > 0 else 0
    return float(Fraction(value).limit_denominator(largest_denominator)) if largest_denominator else 0.0


def simplest(value: float, within: float) -> float:
    """A fraction or a short decimal that lies so close, and would only do so by chance once in 20 times; or itself."""
    if not (within > 0 and math.isfinite(value + within)):
        return value
    decimals = -math.ceil(math.log10(40 * within))
    for simple in (nearest_fraction(value, within, 0.05), round(value, decimals)):
        if abs(simple - value) <= within:
            return simple
    return value
