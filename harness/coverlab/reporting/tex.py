"""Text and numbers as pdfLaTeX takes them, and how wide it sets them."""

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
_WIDTHS = {
    c: width
    for characters, width in {
        "il.,:;!'[]|": 0.28,
        "fj": 0.31,
        " -": 0.34,
        "()rstI": 0.4,
        "cez": 0.45,
        "0123456789ago*/_$^~?{}\\" + PARTIAL + HEAVY: 0.51,
        "kqvxy": 0.53,
        'bdhnpuJS"': 0.56,
        "m%#": 0.84,
        "M": 0.92,
        "W": 1.03,
    }.items()
    for c in characters
}
"""Computer Modern's, in ems, rounded up. No other character is wider than `_WIDE`."""
_WIDE = 0.79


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


def width(text: str) -> float:
    """In ems."""
    return sum(_WIDTHS.get(c) or (6 * 0.7 if _character(c).startswith("U+") else _WIDE) for c in text)


def number_width(text: str) -> float:
    """In mathematics a minus sign is wider than a hyphen, and an exponent has its times ten."""
    return width(text) + 0.45 * text.count("-") + 1.5 * text.count("e")


def wrapped(text: str, room: float) -> list[str]:
    """As lines of at most so many ems. A word that is too long for a line is cut."""
    lines = [""]
    for word in text.split():
        if lines[-1] and width(f"{lines[-1]} {word}") <= room:
            lines[-1] += f" {word}"
            continue
        lines += [""] if lines[-1] else []
        for c in word:
            if lines[-1] and width(lines[-1] + c) > room:
                lines.append("")
            lines[-1] += c
    return lines


def number(text: str) -> str:
    """It is set as mathematics if it has a sign, an exponent or an infinity."""
    text = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", text).replace("inf", r"\infty")
    return f"${text}$" if re.search(r"[-\\]", text) else text
