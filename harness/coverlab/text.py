"""Users' files as text."""

import unicodedata


def decode(content: bytes) -> str:
    """The encoding that a byte-order mark names; else UTF-8 if the bytes are valid; else Windows' Western code page.

    The order is fixed, because a statistical guess misreads short files. Latin-1 takes any bytes and keeps them
    distinct, so two labels never merge.
    """
    from bs4 import UnicodeDammit

    if not content:
        return ""
    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""


def composed(text: str) -> str:
    """The one spelling of a word whose accents may be stored as separate characters."""
    return unicodedata.normalize("NFC", text)
