"""Profile-likelihood intervals, and the likelihood-ratio region."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from coverlab.estimators.design import Design
from coverlab.estimators.estimates import Bread
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.holding import highest_loglik
from coverlab.estimators.model import Model
from coverlab.expressions.graph import constant, total
from coverlab.expressions.program import number, number_in
from coverlab.inference.asymptotics import Asymptotics, Meat
from coverlab.inference.base import Analysis, Inference, Records, Setting
from coverlab.inference.profile import Profile
from coverlab.inference.variances import ModelBased
from coverlab.inference.wald import critical_values, wald_records
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import intervals, open_profile

_MAXIMUM_LIKELIHOOD = ModelBased(bread=Bread.EXPECTED, variance="ml")


@dataclass(frozen=True)
class LikelihoodRatio(Inference):
    has_joint = True
    has_errors = False

    def settled(self, setting: Setting) -> Self:
        needs = Gives.MODEL, Gives.INDEPENDENT_ROWS, Gives.SPARE_ROWS
        setting.require("likelihood_ratio", "a likelihood-ratio interval", needs)
        return self

    @property
    def choices(self) -> Mapping[str, object]:
        return {"likelihood_ratio": True}

    def work(self, setting: Setting) -> float:
        has_closed_form = setting.gives >= {Gives.LEAST_SQUARES, Gives.LINEAR_TARGETS}
        return 0.3 if has_closed_form else 3.0 * len(setting.model.labels)

    def attach(self, analysis: Analysis) -> Records:
        estimates, chi_squares = analysis.model_estimates, critical_values(analysis.levels) ** 2
        values, statuses = estimates.at_the_boundary
        if estimates.linear_in_the_response and estimates.rows.plain:
            # Twice the drop is n log(1 + z^2 / n), where z has the maximum-likelihood error.
            critical = np.sqrt(estimates.n * np.expm1(chi_squares / estimates.n))
            records = wald_records(estimates, values, _MAXIMUM_LIKELIHOOD.of(estimates), critical)
        else:
            records = Records(analysis.cells())
            statuses = Profile(estimates, chi_squares).find(estimates.targets, statuses, records.cells)
        estimates.tape.call(intervals.complete_cells, values, statuses, records.cells)
        return records

    def asymptotic_variance(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        """It has the maximum-likelihood dispersion, which tends to Pearson's only in least squares."""
        if Gives.DISPERSION in estimator.gives and Gives.LEAST_SQUARES not in estimator.gives:
            return None
        return asymptotics[Meat.INFORMATION, Bread.OBSERVED]

    def joint(self, analysis: Analysis, whole: Model, truth: np.ndarray) -> tuple[Tile, Tile]:
        """A dispersion is maximised over, unless the truth ends with its value."""
        estimates, family, matrix = analysis.model_estimates, whole.family, whole.matrix
        tape, fit = estimates.tape, estimates.fit
        coefficients, scalars = truth[: fit.p].tolist(), truth[fit.p :].tolist()
        eta = matrix.offset + total(b * column for b, column in zip(coefficients, matrix.columns, strict=True))
        (offset,) = estimates.frame.columns([eta])
        held = dict(enumerate(map(constant, scalars)))
        at_truth, _ = highest_loglik(tape, fit, Design(tape, fit.x[:0], fit.rows), offset, held)
        status = fit.status
        if family.has_supremum:
            status = tape.values(1)
            tape.call(open_profile.admit, fit.status, tape.constant([1.0]), fit.status, out=status)
        return number(tape, 2 * (number_in(fit.loglik) - number_in(at_truth))), status
