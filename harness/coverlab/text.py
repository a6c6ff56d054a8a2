"""Users' files as text."""

import unicodedata
from decimal import Decimal, InvalidOperation


def decode(content: bytes) -> str:
    """The encoding that a byte-order mark names; else UTF-8 if the bytes are valid; else Windows' Western code page.

    The order is fixed, because a statistical guess misreads short files. Latin-1 takes any bytes and keeps them
    distinct, so two labels never merge.
    """
    if content.isascii():  # as most experiments are, which then need not wait for the import
        return content.decode()
    from bs4 import UnicodeDammit

    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""


def as_decimal(text: str) -> Decimal | None:
    """Its value, if it is written as a number."""
    if "_" in text:  # Python would read the label 1_1 as 11
        return None
    try:
        number = Decimal(text.replace("\N{MINUS SIGN}", "-").lower().replace(".inf", "inf"))
    except InvalidOperation:
        return None
    return None if number.is_nan() or abs(number.adjusted()) > 400 else number


def composed(text: str) -> str:
    """The one spelling of a word whose accents may be stored as separate characters."""
    return unicodedata.normalize("NFC", text)
