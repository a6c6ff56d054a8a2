"""What every estimator is, and what it may give to the inference that follows it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum
from functools import cached_property
from typing import Self

from coverlab.data.frame import Frame
from coverlab.estimators.estimates import Estimates
from coverlab.expressions.graph import Node


class Gives(Enum):
    """Something that an inference may need. Its value says why a pairing is refused where it is lacking."""

    ESTIMATES = "it needs a model or a statistic"
    INFLUENCES = "a quantile has no formula for its error"
    MODEL = "it needs a 'model'"
    EXPECTED_INFORMATION = "its expected information is not known"
    LEVERAGES = "it has no leverages"
    COEFFICIENTS_ALONE = "it serves a regression's coefficients alone"
    LEAST_SQUARES = "it needs a gaussian regression (y ~ 1 for a mean)"
    DISTRIBUTION = "it needs the family's distribution, and this family is known only by its log-density"
    DISPERSION = "it needs a regression with a dispersion, such as a gaussian or gamma one"
    LINEAR_TARGETS = "it needs targets that are linear in the coefficients"
    MEANS_ALONE = "it needs a model, or targets made of means"
    # These are the data's to give.
    CLUSTERS = "it needs at least two clusters: 'cluster_size' in a study, 'cluster' for a table"
    SPARE_ROWS = "it needs more rows ({rows}) than parameters ({parameters})"


class Estimator(ABC):
    """From a frame to estimates of some targets. Subclasses are frozen, so equal estimators share their work."""

    @property
    @abstractmethod
    def labels(self) -> tuple[str, ...]:
        """The targets' names, by which they are joined to estimands."""

    @cached_property
    def positions(self) -> dict[str, int]:
        return {label: t for t, label in enumerate(self.labels)}

    @property
    @abstractmethod
    def nodes(self) -> tuple[Node, ...]:
        """The targets, as functions of what is fitted or summed."""

    @property
    @abstractmethod
    def variables(self) -> list[Node]:
        """The columns that it uses."""

    @property
    @abstractmethod
    def size(self) -> int:
        """Its parameters, for degrees of freedom. A dispersion is not among them."""

    @property
    @abstractmethod
    def gives(self) -> frozenset[Gives]: ...

    @property
    @abstractmethod
    def description(self) -> str:
        """For messages: "a regression of poisson"."""

    @property
    @abstractmethod
    def kind_of_limit(self) -> str:
        """What results call the value that it tends to."""

    @property
    @abstractmethod
    def work(self) -> float:
        """Roughly, nanoseconds a row."""

    @abstractmethod
    def with_nodes(self, nodes: tuple[Node, ...], labels: tuple[str, ...] = ()) -> Self:
        """With other targets."""

    @abstractmethod
    def on(self, variables: Sequence[Node]) -> Self:
        """The same estimator of other columns."""

    @abstractmethod
    def estimate(self, frame: Frame) -> Estimates:
        """Add its steps to the frame's tape."""
