"""The one error that bad input raises, and the help that goes with it."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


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
    known = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(shorten(word).lower(), known, n=1)
    if close:
        hint = f" Did you mean '{known[close[0]]}'?"
    else:
        hint = f" The choices are: {shorten(', '.join(known.values()), 400)}." if known else ""
    return InputError(f"unknown {what} '{shorten(word)}'.{hint}", place)
