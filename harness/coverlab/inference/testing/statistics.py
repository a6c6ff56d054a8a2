"""The statistics of tests: one that the user writes, and those for a model's coefficients."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from coverlab.data.distributions import DISTRIBUTIONS
from coverlab.data.evaluation import Evaluation
from coverlab.data.frame import Frame
from coverlab.estimators.cancellation import with_exact_ties
from coverlab.estimators.estimates import Bread, Estimates
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.holding import highest_loglik
from coverlab.estimators.model import Model
from coverlab.estimators.model_step import ModelSolution, design_of, solution_of
from coverlab.estimators.survival_fits import observed_at
from coverlab.expressions.graph import Node, constant
from coverlab.expressions.program import Program, number, number_in
from coverlab.expressions.resolve import fill
from coverlab.inference.base import Setting
from coverlab.inference.options import OptionError
from coverlab.inference.satterthwaite import SATTERTHWAITE, satterthwaite_df
from coverlab.inference.testing.base import Computed, Law, Statistic
from coverlab.inference.variances import ModelBased
from coverlab.inference.wald import REFERENCES, Wald, with_errors
from coverlab.inference.zero_errors import restore_zero_errors
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import hypotheses, intervals, open_profile
from coverlab_kernels.statistics.intervals import ESTIMATE, SE

_ON_THE_HYPOTHESIS = "where(se == 0 and abs(b - h) < 1e-9 * abs(h), h, b)"
"""An exact fit's estimate b has the response's rounding, which over an error of 0 would be certain evidence."""


def _chi_square(df: int) -> Law:
    return Law(DISTRIBUTIONS["chisq"], (constant(df),))


@dataclass(frozen=True)
class Written(Statistic):
    """The estimator's one target, taken as written. It may be infinite."""

    law: Law | None = None

    @property
    def choices(self) -> Mapping[str, object]:
        """The method's definition has the expressions."""
        return {"statistic": True}

    def of(self, estimator: Estimator, frame: Frame) -> Computed:
        evaluation = Evaluation.of(frame)
        value = evaluation.numbers([with_exact_ties(node, evaluation.n) for node in estimator.nodes])
        return Computed(value, evaluation.first_failure(estimator.nodes))

    def reference(self, estimator: Estimator, frame: Frame) -> Law:
        assert self.law
        return self.law


@dataclass(frozen=True)
class OfCoefficients(Statistic):
    """It asks whether each of the estimator's targets has its value in the `hypothesis`."""

    hypothesis: tuple[float, ...]

    name: ClassVar[str]

    @property
    def choices(self) -> Mapping[str, object]:
        return {"test": self.name, "hypothesis": self.hypothesis}

    def reference(self, estimator: Estimator, frame: Frame) -> Law:
        return _chi_square(len(self.hypothesis))

    def require_a_restricted_fit(self, setting: Setting, key: str, what: str) -> None:
        setting.require(key, what, (Gives.MODEL, Gives.LIKELIHOOD, Gives.COEFFICIENTS_ALONE, Gives.SPARE_ROWS))
        if setting.model.family.penalised:
            raise OptionError(key, f"{what} is not defined for a penalised fit; use 'test: wald'")

    def restricted_fit(self, estimator: Estimator, frame: Frame) -> ModelSolution:
        """The fit in which the hypothesis holds."""
        assert isinstance(estimator, Model)
        positions = np.argmax(estimator.targets.rows, axis=1).tolist()
        restricted = estimator.restricted(dict(zip(positions, self.hypothesis, strict=True)))
        return solution_of(Evaluation.of(frame), restricted.node)


@dataclass(frozen=True)
class WaldStatistic(OfCoefficients):
    """(b - h)' inv(V) (b - h), which is chi-square; or that over q, which is F, where the `wald` interval has a t."""

    wald: Wald
    is_hotellings: bool = False
    """Then V is taken as Wishart on df degrees of freedom: F is scaled by (df - q + 1) / df, and has df - q + 1."""

    name = "wald"

    @property
    def by_cluster(self) -> bool:
        return self.wald.by_cluster

    def settled(self, setting: Setting) -> Self:
        if self.wald.se.nodes:
            raise OptionError("se", "a Wald test needs covariances, so 'se' must be a word; or write a 'statistic'")
        wald = self.wald.settled(setting)
        has_a_joint_df = wald.reference == SATTERTHWAITE and isinstance(wald.se, ModelBased)
        if REFERENCES[wald.reference].by_satterthwaite and len(self.hypothesis) > 1 and not has_a_joint_df:
            raise OptionError("reference", f"the {wald.reference} reference is for one coefficient, not several")
        return replace(self, wald=wald)

    @property
    def choices(self) -> Mapping[str, object]:
        choices = {**super().choices, **self.wald.choices}
        return {**choices, "reference": "hotelling"} if self.is_hotellings else choices

    def work(self, setting: Setting) -> float:
        return 1 + self.wald.work(setting) * len(self.hypothesis)

    @property
    def _is_f(self) -> bool:
        return self.wald.reference != "normal"

    def of(self, estimator: Estimator, frame: Frame) -> Computed:
        return self.of_estimates(estimator, estimator.estimate(frame))

    def of_estimates(self, estimator: Estimator, estimates: Estimates) -> Computed:
        tape, se, q = estimates.tape, self.wald.se, len(self.hypothesis)
        value, status = tape.values(2, 1)
        tape.call(
            hypotheses.wald_statistic,
            cells=self.cells(estimator, estimates),
            hypothesis=np.array(self.hypothesis),
            products=se.products(estimates) if q > 1 else tape.values(1, 1),
            out=value,
            status=status,
        )
        if not self._is_f:
            return Computed(value, status)
        f = number_in(value) / q
        if self.is_hotellings:
            df = number_in(Evaluation.of(estimates.frame).numbers([self.wald.degrees(estimator, estimates).first]))
            f = fill("where(df > q - 1, f * (df - q + 1) / df, nan)", f=f, df=df, q=q)
        return Computed(number(tape, f), status)

    def reference(self, estimator: Estimator, frame: Frame) -> Law:
        if not self._is_f:
            return super().reference(estimator, frame)
        estimates = estimator.estimate(frame)
        if self.wald.reference == SATTERTHWAITE:
            df = number_in(satterthwaite_df(estimates, self.wald.se, jointly=True))
        else:
            df = self.wald.degrees(estimator, estimates).first
        q = len(self.hypothesis)
        return Law(DISTRIBUTIONS["f"], (constant(q), df - (q - 1) if self.is_hotellings else df))

    def cells(self, estimator: Estimator, estimates: Estimates) -> Tile:
        """[FIELDS, target]: the estimates and their standard errors, as an interval's records have them."""
        cells = with_errors(self.wald.se, estimates)
        if self.wald.se.from_residuals:
            restore_zero_errors(estimator, estimates, cells)
        cells = cells[:, :, 0]
        if any(self.hypothesis):
            settled = [
                fill(_ON_THE_HYPOTHESIS, b=number_in(cells[ESTIMATE], j), se=number_in(cells[SE], j), h=value)
                for j, value in enumerate(self.hypothesis)
            ]
            estimates.tape.call(linalg.copy, Program(estimates.tape, 1).numbers(settled), cells[ESTIMATE])
        return cells


@dataclass(frozen=True)
class LikelihoodRatioStatistic(OfCoefficients):
    """Twice the drop in log-likelihood. A separated fit counts at its supremum, with the status BOUNDARY."""

    name = "lr"

    def settled(self, setting: Setting) -> Self:
        if isinstance(setting.estimator, Model) and not setting.estimator.family.is_regression:
            setting.require("test", "the likelihood-ratio test", (Gives.SPARE_ROWS,))
            self._held(setting.estimator)
        else:
            self.require_a_restricted_fit(setting, "test", "the likelihood-ratio test")
        return self

    def _held(self, model: Model) -> dict[int, Node]:
        """An iid fit's parameters under the hypothesis, by position."""
        names, held = [scalar.name for scalar in model.family.scalars], dict[int, Node]()
        reciprocals = dict(model.family.aliases)
        for written, value in zip(model.labels, self.hypothesis, strict=True):
            label = "".join(written.split())
            k = names.index(reciprocals.get(label, label))
            domain = model.family.scalars[k].domain
            if not domain.low < value < domain.high:
                problem = f"the 'hypothesis' of '{label}' must be strictly between {domain.low:g} and {domain.high:g}"
                raise OptionError("hypothesis", f"{problem}, and it is {value:g}")
            if k in held:
                raise OptionError("terms", f"'terms' has both '{names[k]}' and its reciprocal")
            held[k] = constant(1 / value if label in reciprocals else value)
        return held

    def work(self, setting: Setting) -> float:
        return 2.0

    def of(self, estimator: Estimator, frame: Frame) -> Computed:
        assert isinstance(estimator, Model)
        estimator = estimator.by_maximum_likelihood()
        tape, whole = frame.tape, solution_of(Evaluation.of(frame), estimator.node).fit
        if estimator.family.is_regression:
            restricted = self.restricted_fit(estimator, frame).fit
            loglik, state = restricted.loglik, restricted.status
        else:
            loglik, state = highest_loglik(tape, whole, whole.design, None, self._held(estimator))
        statuses = tape.values(2, 1)
        has_supremum = tape.constant([float(estimator.family.has_supremum)])
        for of_fit, status in zip((whole.status, state), statuses, strict=True):
            tape.call(open_profile.admit, of_fit, has_supremum, of_fit, out=status)
        tape.call(intervals.inherit_status, statuses[0], statuses[1])
        drop = fill("max(0, 2 * (a - b))", a=number_in(whole.loglik), b=number_in(loglik))
        return Computed(number(tape, drop), statuses[1])


@dataclass(frozen=True)
class ScoreStatistic(OfCoefficients):
    """U' inv(X'WX) U for all the model's columns at the restricted fit, over that fit's own dispersion.

    A survival model has its observed information in place of X'WX. For Cox's and a factor, that is the log-rank test.
    """

    name = "score"

    def settled(self, setting: Setting) -> Self:
        self.require_a_restricted_fit(setting, "test", "the score test")
        if not setting.model.family.censored:
            setting.require("test", "the score test", (Gives.EXPECTED_INFORMATION, Gives.LEVERAGES))
        return self

    def work(self, setting: Setting) -> float:
        return 1.5

    def of(self, estimator: Estimator, frame: Frame) -> Computed:
        assert isinstance(estimator, Model)
        tape, restricted = frame.tape, self.restricted_fit(estimator, frame)
        fit, rows = restricted.fit, restricted.frame
        if rows.tape is not tape:  # a permutation that leaves the restricted fit as it was on the sample
            rows = frame.where(estimator.subset).weighted(estimator.weight)
        design = design_of(rows, estimator.matrix.columns)
        form, status = tape.values(2, 1)
        tape.call(linalg.copy, fit.status, status)
        if fit.family.censored:
            score, information, of_the_columns = observed_at(tape, fit, design)
        else:
            score, information, of_the_columns = tape.values(design.p), tape.values(design.p, design.p), design.status
            tape.call(linalg.cross, columns=design.x, column=fit.scores[0], weights=None, out=score)
            tape.call(linalg.gram, design.x, fit.working_weights, information)
        root = tape.values(len(score), len(score))
        tape.call(linalg.factor, information, root)
        tape.call(linalg.solve_each, root, score[None], out=tape.values(1, len(score)), quadratic_forms=form)
        tape.call(intervals.inherit_status, of_the_columns, status)
        dispersion = ModelBased(bread=Bread.EXPECTED, variance="ml").dispersion(fit)
        return Computed(number(tape, number_in(form) / dispersion), status)
