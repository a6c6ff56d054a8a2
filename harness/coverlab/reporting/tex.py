"""Text and numbers as pdfLaTeX takes them."""

import re
import unicodedata

from coverlab.reporting.marks import HEAVY, PARTIAL

_COMMANDS = {
    **{c: f"\\{c}" for c in "&%$#_{}"},
    **{c: f"{{{c}}}" for c in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "`": r"\`{}",
    "\N{LESS-THAN OR EQUAL TO}": r"$\le$",
    "\N{GREATER-THAN OR EQUAL TO}": r"$\ge$",
    "\N{MINUS SIGN}": "$-$",
    "\N{EN DASH}": "--",
    PARTIAL: r"\ensuremath{\dagger}",
    HEAVY: r"\ensuremath{\ddagger}",
}
_CAPITALS = ("GAMMA", "DELTA", "THETA", "LAMDA", "XI", "PI", "SIGMA", "UPSILON", "PHI", "PSI", "OMEGA")
_NOT_IN_THE_FONT = "«»ÐðÞþĦħĸĿŀŉŦŧſĐđŊŋĄąĘęĮįŲų"


def _character(c: str) -> str:
    """pdfLaTeX knows Latin letters. Greek ones become mathematics, and the rest their code points."""
    if c in _COMMANDS:
        return _COMMANDS[c]
    if ord(c) < 0x180 and c not in _NOT_IN_THE_FONT:
        return c
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(c, "")):
        case, letter = greek.groups()
        name = letter.replace("LAMDA", "LAMBDA")
        if case == "SMALL" and letter != "OMICRON":
            return f"$\\{name.lower()}$"
        if letter in _CAPITALS:
            return f"$\\{name.title()}$"
    return f"U+{ord(c):04X}"


def escaped(text: str) -> str:
    return "".join(map(_character, text))


def number(text: str) -> str:
    """It is set as mathematics if it has a sign, an exponent or an infinity."""
    text = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", text).replace("inf", r"\infty")
    return f"${text}$" if re.search(r"[-\\]", text) else text
