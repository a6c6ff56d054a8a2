"""Text and numbers as pdfLaTeX takes them, and how wide it sets them."""

import itertools
import re
import unicodedata
from functools import cache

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
    "\N{EN DASH}": "--",
    "\N{EM DASH}": "---",
    "\N{HYPHEN}": "-",
    "\N{FRACTION SLASH}": "/",
    "\N{LEFT SINGLE QUOTATION MARK}": "{`}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{LEFT DOUBLE QUOTATION MARK}": "{``}",
    "\N{RIGHT DOUBLE QUOTATION MARK}": "''",
    PARTIAL: r"\ensuremath{\dagger}",
    HEAVY: r"\ensuremath{\ddagger}",
}
_SIGNS = {
    entry[0]: entry[1:]
    for entry in r"""
    ≤\le ≥\ge ⩽\le ⩾\ge ≠\ne ≈\approx ∼\sim ≃\simeq ≅\cong ≡\equiv ∝\propto ≪\ll ≫\gg −- ±\pm ∓\mp
    ×\times ÷\div ·\cdot ⋅\cdot ∗\ast ∘\circ °{}^\circ √\surd ∞\infty ∂\partial ∇\nabla ∑\sum ∏\prod
    ∫\int ∈\in ∉\notin ⊂\subset ⊆\subseteq ⊃\supset ⊇\supseteq ∪\cup ∩\cap ∅\emptyset ∀\forall ∃\exists
    ¬\neg ∧\wedge ∨\vee ⊥\perp ⊤\top ∣\mid ∥\| ‖\| ⊗\otimes ⊕\oplus →\to ←\gets ↔\leftrightarrow
    ⇒\Rightarrow ⇔\Leftrightarrow ↑\uparrow ↓\downarrow ⟨\langle ⟩\rangle ⌊\lfloor ⌋\rfloor ⌈\lceil
    ⌉\rceil ′{}' ℓ\ell ∆\Delta µ\mu ϵ\epsilon ϑ\vartheta ϕ\phi ϱ\varrho ϖ\varpi ς\varsigma ⋯\cdots
    •\bullet
    """.split()  # noqa: RUF001, SIM905
}
"""As mathematics. Each is followed by its command, which needs no package."""
_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar", "\u0305": "bar", "\u0307": "dot", "\u0308": "ddot"}
"""By the combining character."""
_SCRIPTS = {"<sub>": r"\textsubscript", "<super>": r"\textsuperscript"}
_LIKE_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))  # noqa: RUF001
"""The Greek letters that TeX has no command for."""
_NOT_IN_THE_FONT = "«»ÐðÞþĦħĸĿŀŉŦŧſĐđŊŋĄąĘęĮįŲų"
_WIDTHS = {
    c: width
    for characters, width in {
        "il.,:;!'[]|": 0.28,
        "fj" + "".join(_ACCENTS): 0.31,  # an accent makes its letter italic, and so wider
        " -": 0.34,
        "()rstI": 0.4,
        "cez": 0.45,
        "0123456789ago*/_$^~?{}\\" + PARTIAL + HEAVY: 0.51,
        "kqvxy": 0.53,
        'bdhnpuJS"': 0.56,
        "m%#": 0.84,
        "M": 0.92,
        "W≪≫∞→←↔⇒⇔\N{EM DASH}": 1.03,
        "∑∏∇∆⋯": 1.2,
    }.items()
    for c in characters
}
"""Computer Modern's, in ems, rounded up. No other character is wider than `_WIDE`."""
_WIDE = 0.79


def _mathematics(c: str) -> str | None:
    """The command for a sign or a Greek letter."""
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(c, ""))
    if not greek or c in _LIKE_LATIN or not "\N{GREEK CAPITAL LETTER ALPHA}" <= c <= "\N{GREEK SMALL LETTER OMEGA}":
        return _SIGNS.get(c)
    name = greek[2].replace("LAMDA", "LAMBDA")
    return "\\" + (name.lower() if greek[1] == "SMALL" else name.title())


def _script(c: str) -> str:
    """The command that lowers or raises it, if it is a subscript or a superscript."""
    return _SCRIPTS.get(unicodedata.decomposition(c).partition(" ")[0], "")


def _is_known(c: str) -> bool:
    return c in _COMMANDS or c in _LIKE_LATIN or bool(_mathematics(c)) or (ord(c) < 0x180 and c not in _NOT_IN_THE_FONT)


@cache
def _simpler(c: str) -> str:
    """Known characters that mean the same, such as 1 for a subscript 1; or else its code point."""
    if _is_known(c) and not _script(c):
        return c
    parts = unicodedata.normalize("NFKD", c)
    return (
        parts if _is_known(parts[0]) and all(_is_known(one) or one in _ACCENTS for one in parts) else f"U+{ord(c):04X}"
    )


def _letters(text: str) -> list[tuple[str, str]]:
    """Known characters, each with the accents that are over it."""
    letters: list[tuple[str, str]] = []
    for c in unicodedata.normalize("NFC", text):
        for part in c if c in _ACCENTS and letters else _simpler(c):
            letters.append((letters[-1][0], letters.pop()[1] + part) if part in _ACCENTS else (part, ""))
    return letters


@cache
def _set(c: str, accents: str) -> str:
    """pdfLaTeX knows Latin letters. Greek ones, signs, and whatever has an accent of its own become mathematics."""
    text, formula = _COMMANDS.get(c) or _LIKE_LATIN.get(c, c), _mathematics(c)
    if accents and not formula:
        formula = c if c.isascii() and c.isalnum() else rf"\mbox{{{text}}}"
    for accent in accents:
        formula = rf"\{_ACCENTS[accent]}{{{formula}}}"
    return f"${formula}$" if formula else text


def escaped(text: str) -> str:
    parts = []
    for script, run in itertools.groupby(re.findall(f"(?s).[{''.join(_ACCENTS)}]*", text), lambda c: _script(c[0])):
        typeset = "".join(itertools.starmap(_set, _letters("".join(run))))
        parts.append(f"{script}{{{typeset}}}" if script else typeset)
    return "".join(parts)


@cache
def _width_of(c: str) -> float:
    parts = c if c in _ACCENTS else "".join(map(_simpler, unicodedata.normalize("NFC", c)))
    return sum(_WIDTHS.get(_LIKE_LATIN.get(part, part), _WIDE) for part in parts)


def width(text: str) -> float:
    """In ems."""
    return sum(map(_width_of, text))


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
