"""When two texts are one label, and when a file does not say."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

_NUMBER = re.compile(r"[-+]?(?!0\d)(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
"""Not 007, which is only ever a label."""
_ONLY_A_NUMBER = re.compile(r"[-+.].*|.*[eE][-+].*|0\.0\d+")
"""No id, section or version is written as -1, .5, 1e+05 or 0.05."""


class Twins(NamedTuple):
    first: str
    second: str


def whole_numbers_bare(text: str) -> str:
    """12.0 is how some programs write the label 12, and -0 is what rounding leaves of 0."""
    bare = re.sub(r"(?<=\d)[.,]0*$", "", text)
    return "0" if bare == "-0" else bare


def word_twins(texts: Sequence[str]) -> Twins | None:
    """Two spellings of one word. Labels of one or two letters, such as the genotypes Aa and aa, may differ in case."""
    seen: dict[str, str] = {}
    for text in texts:
        twin = seen.setdefault(_loosely(text), text)
        if not text.isascii():  # the same word in a file that was joined from two encodings
            twin = seen.setdefault(_loosely(text.encode().decode("cp1252", "replace")), twin)
        if twin != text and (len(text) > 2 or twin.casefold() != text.casefold()):
            return Twins(twin, text)
    return None


def _loosely(text: str) -> str:
    plain = unicodedata.normalize("NFKC", text).replace("\N{ZERO WIDTH SPACE}", "")
    return " ".join(plain.casefold().split()).removesuffix(".")


@dataclass(frozen=True)
class EqualNumbers:
    """What to make of labels that are equal as numbers: 0.5 and 0.50 are one dose, but 1.1 and 1.10 two sections."""

    merged: dict[str, str]
    """For each spelling that is beyond doubt a number, the one that stands for it."""
    in_doubt: Twins | None = None
    in_doubt_as_levels: Twins | None = None
    """Such as 1.5 and 1.50: two names if they are clusters, but as levels or scenarios perhaps one value."""

    @staticmethod
    def among(texts: Sequence[str]) -> "EqualNumbers":
        by_value: dict[Decimal, list[str]] = defaultdict(list)
        for text in filter(_NUMBER.fullmatch, texts):
            by_value[Decimal(text)].append(text)
        groups = [sorted(group, key=len) for group in by_value.values() if len(group) > 1]
        as_numbers = any(_ONLY_A_NUMBER.fullmatch(text) for group in by_value.values() for text in group)
        merged, pairs = dict[str, str](), list[Twins]()
        for group in groups:
            names = [text for text in group if not _ONLY_A_NUMBER.fullmatch(text)]
            if len(set(map(whole_numbers_bare, names))) > 1:
                pairs.append(Twins(names[0], names[-1]))
            else:
                merged |= dict.fromkeys(group, (names or group)[0])
                as_numbers = True
        present = set(texts)
        unnumbered = [pair for pair in pairs if not _is_in_a_numbering(pair.second, present)]
        if as_numbers and unnumbered == pairs:
            return EqualNumbers({text: group[0] for group in groups for text in group})
        doubtful = pairs if as_numbers else [pair for pair in pairs if pair.first.startswith("0.")]
        return EqualNumbers(merged, next(iter(doubtful), None), next(iter(unnumbered), None))


def _is_in_a_numbering(text: str, present: set[str]) -> bool:
    """As 1.10 may be the tenth item of section 1, and 1.20 the twentieth if there is a 1.19."""
    section, _, item = text.partition(".")
    return section != "0" and item.isdecimal() and (item == "10" or f"{section}.{int(item) - 1}" in present)
