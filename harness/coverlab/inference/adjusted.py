"""An inference that changes the records of another."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from coverlab.estimators.estimator import Estimator
from coverlab.inference.asymptotics import Asymptotics
from coverlab.inference.base import Inference, Setting
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile


@dataclass(frozen=True)
class Adjusted(Inference):
    inner: Inference

    @property
    def has_errors(self) -> bool:
        return self.inner.has_errors

    @property
    def by_cluster(self) -> bool:
        return self.inner.by_cluster

    @property
    def keeps_the_estimates(self) -> bool:
        return self.inner.keeps_the_estimates

    @property
    def extra_measures(self) -> tuple[str, ...]:
        return self.inner.extra_measures

    @property
    def choices(self) -> Mapping[str, object]:
        """The method's definition has the rest."""
        return self.inner.choices

    @property
    def draws_held(self) -> int:
        return self.inner.draws_held

    def work(self, setting: Setting) -> float:
        return self.inner.work(setting) + 0.3

    def asymptotic_variance(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        return self.inner.asymptotic_variance(asymptotics, estimator)


def copied(tape: Tape, cells: Tile) -> Tile:
    """So that another method may share the first ones [FIELDS, target, level]."""
    copy = tape.values(*cells.shape[:-1])
    for field, into in zip(cells, copy, strict=True):
        tape.call(linalg.copy, field.reshape(-1, tape.width), into.reshape(-1, tape.width))
    return copy
