"""The replicates of one play of a tape, for the work that Python does before or after it."""

from dataclasses import dataclass, field


@dataclass
class Batch:
    first: int
    count: int
    messages: list[str] = field(default_factory=list)
    """The text of statuses beyond `status.NAMES`."""
    broken: dict[int, float] = field(default_factory=dict)
    """The status of each replicate whose data could not be made."""
