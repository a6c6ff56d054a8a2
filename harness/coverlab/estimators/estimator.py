"""What every estimator is, and what it may give to the inference that follows it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Self

from coverlab.data.frame import Frame
from coverlab.estimators import dependence
from coverlab.estimators.estimates import Estimates
from coverlab.expressions.graph import Node, walk


class Gives(Enum):
    """Something that an inference may need. Its value says why a pairing is refused where it is lacking."""

    ESTIMATES = "it needs a model or a statistic"
    INFLUENCES = "a quantile has no formula for its error"
    MODEL = "it needs a 'model'"
    EXPECTED_INFORMATION = "its expected information is not known"
    LEVERAGES = "it has no leverages"
    CLUSTER_LEVERAGES = "it has no leverages for a cluster's rows"
    LIKELIHOOD = "it has no likelihood"
    RANDOM_INTERCEPT = "it needs a random intercept, (1 | cluster)"
    COEFFICIENTS_ALONE = "it serves a regression's coefficients alone"
    LEAST_SQUARES = "it needs a gaussian regression (y ~ 1 for a mean)"
    DISTRIBUTION = (
        "it needs the response's distribution, which a log-density or weights without a dispersion do not give"
    )
    DISPERSION = "it needs a regression with a dispersion, such as a gaussian or gamma one"
    LINEAR_TARGETS = "it needs targets that are linear in the coefficients"
    MEANS_ALONE = "it needs a model, or targets made of means"
    DELETIONS = "it leaves out rows"
    NO_TOTAL = "it depends on the number of rows, as a total does. Make it a mean, or use cr1 or the cluster bootstrap"
    RESAMPLES = "it resamples rows"
    NO_WEIGHTS = "it does not take 'weights' or cbind()"
    WHOLE_SAMPLE = (
        "it needs a maximum-likelihood fit to all the rows, with no subset, weights, other columns or earlier steps"
    )
    INDEPENDENT_ROWS = (
        "it takes the rows as independent, and the fit correlates them; use cr0 to cr3 or the cluster bootstrap"
    )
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

    def why_not(self, need: Gives) -> str:
        """For something that it does not give."""
        return need.value

    @cached_property
    def models_clusters(self) -> bool:
        """Whether a fit of its own, or one that it repeats, correlates a cluster's rows."""
        return dependence.models_clusters(self.variables)

    @property
    def goes_with_t(self) -> bool:
        """Whether its errors' default reference is t, on the rows less its `size`."""
        return False

    @property
    @abstractmethod
    def is_plain(self) -> bool:
        """It uses all the rows alike, and nothing that was estimated before. Quadrature then finds its limit."""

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

    @cached_property
    def columns_held(self) -> int:
        """Roughly, beside the data."""
        fits = [node for node in walk(self.variables, lambda node: not node.estimated) if node.op in ("fit", "summary")]
        return self.size + sum(len(node.args) for node in fits)

    @abstractmethod
    def with_nodes(self, nodes: tuple[Node, ...], labels: tuple[str, ...] = ()) -> Self:
        """With other targets."""

    @abstractmethod
    def on(self, variables: Sequence[Node]) -> Self:
        """The same estimator of other columns."""

    @abstractmethod
    def estimate(self, frame: Frame) -> Estimates:
        """Add its steps to the frame's tape."""


@dataclass(frozen=True)
class OfExpressions(Estimator):
    """An estimator that holds its targets as plain expressions, each with a name."""

    names: tuple[str, ...]
    targets: tuple[Node, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        return self.names

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.targets

    def with_nodes(self, nodes: tuple[Node, ...], labels: tuple[str, ...] = ()) -> Self:
        return replace(self, names=labels or ("",) * len(nodes), targets=nodes)
