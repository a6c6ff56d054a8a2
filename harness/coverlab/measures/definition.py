"""What is known of a measure."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, Flag, auto
from typing import Any, Generic, NamedTuple, TypeVar

Formula = TypeVar("Formula")


class Group(Flag):
    """Which cells have a measure. That also settles what its formula is given."""

    # Given `IntervalSums`
    ESTIMATES = auto()
    SPREAD = auto()
    """Estimates that vary between replicates."""
    ERRORS = auto()
    """Methods that give a standard error."""
    INTERVALS = auto()
    """Prediction intervals too."""
    CONFIDENCE_SETS = auto()
    """Intervals for a parameter."""
    TESTS = auto()
    """Methods that say only whether the hypothesis is rejected."""
    PAIRED = auto()
    """Cells that have a reference method's beside them, where both have the measure that it `goes_with`."""
    EXTRA = auto()
    """Methods whose inference names it in `extra_measures`."""
    UNBOUNDED = auto()
    """Cells that have a width, and some unbounded set."""
    TAILS = auto()
    """Cells whose tails are heavy. In any other, the formula gives NaN."""
    BAND = auto()
    REGION = auto()

    # Given `ChoiceSums`
    EACH_CHOICE = auto()
    """Criteria, with a row for each candidate."""
    CRITERIA = auto()
    VERDICTS = auto()
    """Criteria, where there is a `true_model`."""
    RISK = auto()
    """With `risk`: criteria, and the average of the candidates."""
    CLOSEST = auto()
    """With `risk`: criteria."""

    # Given `CandidateSums`
    CANDIDATES = auto()
    """With `risk`: each candidate."""
    HALVES = auto()
    """Each candidate, where its pseudo-true value is the same in every replicate."""

    AGAINST_THE_NULL = auto()
    """Given `Evidence`."""
    ASYMPTOTIC = auto()
    """Given `LargeSample`."""
    FAILURES = auto()
    """Given `Statuses`."""
    SOLVED = auto()
    """No cell has it, and it has no formula: a search gives it."""


class Basis(Enum):
    """What a measure rests on when no replicate fails."""

    ALL_REPLICATES = auto()
    SOME_REPLICATES = auto()
    THEORY = auto()


class Table(Flag):
    """The tables that are shown when no measures are asked for."""

    NONE = 0
    INTERVALS = auto()
    TESTS = auto()
    ESTIMATES = auto()
    """These join the columns of the first two where a method has no interval."""
    CRITERIA = auto()
    CANDIDATES = auto()
    TROUBLES = auto()
    """These follow the columns of any of the others, if they are above 0 somewhere."""


class Witness(NamedTuple):
    """A measure of the same cell whose terms show heavy tails, and how many effective replicates are then enough."""

    measure: str
    enough: float = math.inf
    of_the_reference: bool = False
    """It is the reference method's, for the same target and level."""


FOR_A_VALUE, FOR_AN_ERROR = 200, 50
"""Enough, where a measure's value is made of the witness's terms, and where only its error is."""


def of_both(witnesses: tuple[Witness, ...]) -> tuple[Witness, ...]:
    """For a paired measure, which heavy tails in either method upset."""
    return *witnesses, *(witness._replace(of_the_reference=True) for witness in witnesses)


@dataclass(frozen=True, eq=False)
class Measure(Generic[Formula]):
    name: str
    formula: Formula
    groups: Group
    meaning: str
    """As the report explains it."""

    needs_truth: bool = False
    basis: Basis = Basis.ALL_REPLICATES
    counts_events: bool = False
    """Its estimated error is 0 until a rare event has been seen."""
    is_root: bool = False
    """It is the square root of a mean."""
    heavy_tails: tuple[Witness, ...] = ()
    goes_with: str = ""
    """For a `PAIRED` measure, and one of `TAILS`: the cell must have that too."""
    median_of: str = ""
    """For a median, which rests on the first replicates only: a mean that the same replicates fail to give."""

    ideal: Callable[[float], float] | None = None
    """The value that a perfect method has, given the level. Figures draw it as a guide."""
    is_nominal: bool = False
    """It is a share that should equal the level, and tables mark one that does not."""
    theory: str = ""
    """The measure that predicts it, which figures draw behind it."""

    tables: Table = Table.NONE
    column: int = 0
    """Its place in those tables."""
    headline: int | None = None
    """Of the measures that results have, the one with the lowest of these leads their tables and figures."""
    figure: float | None = None
    """Its place among a report's figures, where the leading measure has place 0."""
    drawn_if_zero: bool = True

    @property
    def title(self) -> str:
        return self.name.replace("_", " ")


def measure(groups: Group, meaning: str, **properties: Any) -> Callable[[Formula], Measure[Formula]]:
    """Make a formula into the measure of the same name. `properties` are the other fields of `Measure`."""

    def define(formula: Any) -> Measure[Formula]:
        return Measure(formula.__name__, formula, groups, meaning, **properties)

    return define
