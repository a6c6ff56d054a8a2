"""The truths of a coverage study's estimands. Those that are computed serve all the scenarios that share them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.estimators.estimator import Estimator
from coverlab.studies.plan import Memory
from coverlab.truth.checked import is_simple
from coverlab.truth.computed import computed
from coverlab.truth.estimand import Estimand, LimitOf, NewObservation, Supplied, Truth
from coverlab.truth.theory import NoTruthError, Theory


class Truths:
    """`frozen` is what an earlier run computed, which must not move. `memory` is shared between scenarios."""

    def __init__(
        self,
        estimands: Sequence[Estimand],
        process: Process,
        memory: Memory,
        frozen: Mapping[str, Sequence[float]],
    ) -> None:
        self._estimands, self._process, self._memory, self._frozen = estimands, process, memory, frozen
        self._theories: dict[int, Theory | NoTruthError] = {}
        """By the estimator's id, since one with thousands of targets is slow to hash."""
        self.values = [self._truth(estimand) for estimand in estimands]

    def theory(self, estimator: Estimator) -> Theory | NoTruthError:
        """Where no truth rests on it, it is only as accurate as the asymptotic measures need."""
        if id(estimator) not in self._theories:
            refine = any(estimand.source == LimitOf(estimator) for estimand in self._estimands)
            theory = computed(estimator, self._process, refine, self._memory)
            self._theories[id(estimator)] = self._thawed(theory, estimator) if isinstance(theory, Theory) else theory
        return self._theories[id(estimator)]

    def _thawed(self, theory: Theory, estimator: Estimator) -> Theory:
        truth, error = theory.truth.copy(), theory.error.copy()
        sources = {estimand.label: estimand.source for estimand in self._estimands}
        for t, label in enumerate(estimator.labels):
            if label in self._frozen and sources.get(label) == LimitOf(estimator):
                truth[t], error[t] = self._frozen[label]
        return replace(theory, truth=truth, error=error)

    def _truth(self, estimand: Estimand) -> Truth:
        match estimand.source:
            case Supplied(value):
                return Truth(value)
            case NewObservation():  # records are measured from it
                return Truth(0.0, "a new observation")
            case LimitOf(estimator):
                return self._limit(estimand.label, estimator)

    def _limit(self, label: str, estimator: Estimator | None) -> Truth:
        if estimator is None:
            raise _unknown(label, f"the population value of '{label}' is not known")
        theory = self.theory(estimator)
        if isinstance(theory, NoTruthError):
            raise _unknown(label, theory.message)
        t = estimator.positions[label]
        value, error = float(theory.truth[t]), float(theory.error[t])
        if np.isnan(value):
            raise _unknown(label, f"the population value of '{label}' {theory.why_not}")
        return Truth(value, estimator.kind_of_limit, error, is_simple(value, error))

    def frozen(self) -> dict[str, tuple[float, float]]:
        """Each computed truth with its error, by label."""
        pairs = zip(self._estimands, self.values, strict=True)
        return {one.label: (truth.value, truth.error) for one, truth in pairs if isinstance(one.source, LimitOf)}


def _unknown(label: str, problem: str) -> InputError:
    return InputError(f"{problem}. To run the study anyway, say what '{label}' should cover under 'truth'")
