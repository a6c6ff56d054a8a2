"""Variances whose meat has products of different rows' influences, with weights that may be negative."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from coverlab.estimators.estimates import Bread, Estimates
from coverlab.estimators.estimator import Estimator
from coverlab.expressions.graph import Node
from coverlab.expressions.program import Program, column_in
from coverlab.inference.asymptotics import Asymptotics
from coverlab.inference.variances import Variance, Variances
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import serial


class Pairs(NamedTuple):
    """Each [t, term]. The covariance matrix is the symmetric part of left times right'."""

    left: Tile
    right: Tile

    @staticmethod
    def weighted(tape: Tape, sums: Tile, weight: Node) -> "Pairs":
        """For the sum of a weight [term] times the squares of sums [t, term]."""
        size, right = sums.shape[1], tape.columns(*sums.shape[:2])
        weights = column_in(Program(tape, size).column(weight))
        for column, out in zip(sums, right, strict=True):
            Program(tape, size).write([(weights * column_in(column), out)])
        return Pairs(sums, right)

    def variances(self, tape: Tape) -> Variances:
        values = tape.values(len(self.left))
        tape.call(serial.paired_sums, self.left, self.right, values)
        return Variances.of(tape, values)

    def products(self, tape: Tape) -> Tile:
        products = tape.values(len(self.left), len(self.left))
        tape.call(serial.paired_products, self.left, self.right, products)
        return products


@dataclass(frozen=True, kw_only=True)
class PairedSum(Variance):
    """No bootstrap here keeps the dependence that it measures, so it studentizes none."""

    on_frequencies = on_new_responses = False

    @abstractmethod
    def pairs(self, estimates: Estimates) -> Pairs: ...

    def _shared_pairs(self, estimates: Estimates) -> Pairs:
        return estimates.once(("pairs", self), lambda: self.pairs(estimates))

    def compute(self, estimates: Estimates) -> Variances:
        return self._shared_pairs(estimates).variances(estimates.tape)

    def products(self, estimates: Estimates) -> Tile:
        return self._shared_pairs(estimates).products(estimates.tape)

    def asymptotic(self, asymptotics: Asymptotics, estimator: Estimator) -> None:
        return None


def influences_of(estimates: Estimates) -> Tile:
    """[t, n], which are shared and not to be changed."""
    return estimates.once("influence columns", lambda: estimates.influence_columns(Bread.EXPECTED))
