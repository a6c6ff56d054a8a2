"""The one error that bad input raises, and the help that goes with it."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_WELL_KNOWN = frozenset(
    """
    log2 log10 log1p log1m logb logp logit logis logsig exp2 exp10 expm expm1 expi expn expit sqr cbrt
    sin cos tan sinh cosh tanh sinc cot coth sind cosd tand sinpi cospi tanpi sign signif erf erfc erfi
    gammaln betaln gammainc betainc gamma1p digamma trigamma norm norminv nan nans na
    min max mins maxs amin amax pmin pmax mad mod mode sum sem std var cov cor corr cv mean median
    hc4 hc4m hc5 hac cr4 aicc bicc ebic mse mae rmse ns bs cs poly polym
    """.split()  # noqa: SIM905
)
"""Functions and methods of R, NumPy and the literature that lie one keystroke from another. They are meant as typed."""


class InputError(ValueError):
    """Something the user can put right. `place` names the file and line, or the key."""

    def __init__(self, message: str, place: str = "") -> None:
        super().__init__(message, place)
        self.message, self.place = message, place

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


@contextmanager
def at(place: str) -> Iterator[None]:
    """Give a place to errors that do not know theirs."""
    try:
        yield
    except InputError as error:
        error.place = error.place or place
        raise


def shorten(text: str, length: int = 80) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def unknown(what: str, word: str, choices: Iterable[str], place: str = "") -> InputError:
    """Suggests a choice only for a slip of the keyboard, since a merely similar name would give another study."""
    known = list(dict.fromkeys(choices))
    typed = shorten(word).lower()
    slips = [choice for choice in known if choice.lower() == typed]
    if not slips and typed not in _WELL_KNOWN:
        slips = [choice for choice in known if _is_slip(typed, choice.lower())]
    message, listed = f"unknown {what} '{shorten(word)}'.", ", ".join(known)
    if slips:
        nearest = max(slips, key=lambda choice: _likeness(typed, choice.lower()))
        message += f" Did you mean '{nearest}'?"
    if len(known) > len(slips[:1]) and (not slips or len(listed) <= 160):
        message += f" The choices are: {shorten(listed, 400)}."
    return InputError(message, place)


def _likeness(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second).ratio()


def _alike_for(first: str, second: str) -> int:
    """How many characters they share at the start."""
    differences = (k for k, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _is_slip(typed: str, meant: str) -> bool:
    """Two neighbours swapped, or one character lost, added or wrong; in a long word, a little more."""
    start = _alike_for(typed, meant)
    end = _alike_for(typed[start:][::-1], meant[start:][::-1])
    wrong, right = typed[start : len(typed) - end], meant[start : len(meant) - end]
    if len(wrong) == 2 and wrong == right[::-1]:
        return True
    if start == 0:  # a first letter changes the meaning: asin, qgamma, lgamma
        return len(typed) > 4 and not wrong and len(right) == 1
    if len(wrong) == len(right) == 1:
        return len(typed) > 3 or wrong.isdigit()
    return len(wrong + right) == 1 or (len(typed) > 7 and _likeness(typed, meant) >= 0.85)
