"""The truths of a coverage study's estimands. Those that are computed serve all the scenarios that share them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.estimators.estimator import Estimator
from coverlab.expressions.graph import ONE
from coverlab.inference.base import Method
from coverlab.studies.intervals import NO_TRUTH, SAMPLE_TRUTH
from coverlab.studies.plan import Memory
from coverlab.truth.checked import is_simple
from coverlab.truth.computed import computed
from coverlab.truth.estimand import Estimand, InSample, LimitOf, NewObservation, NoTruth, OwnLimit, Supplied, Truth
from coverlab.truth.theory import NoTruthError, Theory

_OWN = "each method's own limit"


class Truths:
    """`frozen` is what an earlier run computed, which must not move. `memory` is shared between scenarios."""

    def __init__(
        self,
        estimands: Sequence[Estimand],
        process: Process,
        memory: Memory,
        frozen: Mapping[str, Sequence[float]],
    ) -> None:
        self._estimands, self._process, self._memory, self._earlier = estimands, process, memory, frozen
        self._theories: dict[tuple[int, bool], tuple[Estimator, Theory | NoTruthError]] = {}
        """By the estimator's id, since one with thousands of targets is slow to hash."""
        self.frozen: dict[str, tuple[float, float]] = {}
        """Each computed truth with its error, under its target's label and whatever else says which truth it is."""
        self.values = [self._truth(estimand) for estimand in estimands]

    def theory(self, estimator: Estimator, sees_every_row: bool = False) -> Theory | NoTruthError:
        """Where no truth rests on it, it is only as accurate as the asymptotic measures need."""
        if (key := (id(estimator), sees_every_row)) not in self._theories:
            sources = [estimand.source for estimand in self._estimands]
            refine = sees_every_row or OwnLimit() in sources or LimitOf(estimator) in sources
            process = replace(self._process, observed=ONE) if sees_every_row else self._process
            self._theories[key] = estimator, computed(estimator, process, refine, self._memory)
        return self._theories[key][1]

    def _truth(self, estimand: Estimand) -> Truth:
        label = estimand.label
        match estimand.source:
            case Supplied(value):
                return Truth(value)
            case NewObservation():  # records are measured from it
                return Truth(0.0, "a new observation")
            case InSample():
                return SAMPLE_TRUTH
            case NoTruth():
                return NO_TRUTH
            case OwnLimit():  # see `own`
                return Truth(math.nan, _OWN)
            case LimitOf(None):
                raise _unknown(label, f"the population value of '{label}' is not known")
            case LimitOf(estimator, definition):
                assert estimator
                if not definition:
                    return self._limit(label, estimator, _key(estimand), estimator.kind_of_limit)
                return self._limit(label, estimator, f"{label} as {definition}", "population", sees_every_row=True)

    def own(self, estimand: Estimand, name: str, method: Method) -> Truth:
        """What the estimate of the method with that name tends to."""
        label, estimator = estimand.label, method.in_fact or method.estimator
        if estimator is None or not method.inference.keeps_the_estimates:
            raise _unknown(label, f"the limit of the method '{name}' is not known")
        try:
            return self._limit(label, estimator, f"{_key(estimand)} of {method.identity}", _OWN)
        except InputError as error:
            raise InputError(f"for the method '{name}', {error.message}") from None

    def _limit(self, label: str, estimator: Estimator, key: str, kind: str, sees_every_row: bool = False) -> Truth:
        if key in self._earlier:
            value, error = self._earlier[key]
        elif isinstance(theory := self.theory(estimator, sees_every_row), NoTruthError):
            raise _unknown(label, theory.message)
        else:
            value, error = (float(values[estimator.positions[label]]) for values in (theory.truth, theory.error))
            if np.isnan(value):
                raise _unknown(label, f"the population value of '{label}' {theory.why_not}")
        self.frozen[key] = value, error
        return Truth(value, kind, error, is_simple(value, error))


def _key(estimand: Estimand) -> str:
    return f"{estimand.label} after {estimand.steps}" if estimand.steps else estimand.label


def _unknown(label: str, problem: str) -> InputError:
    return InputError(f"{problem}. To run the study anyway, give '{label}' a number under 'truth'")
