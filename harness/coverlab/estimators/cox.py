"""Cox's regression: a `Fit` whose likelihood is the partial one, and whose rows' scores are the score residuals."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from coverlab.estimators.design import Design
from coverlab.estimators.families import Family, Y
from coverlab.estimators.fitting import ITERATIONS, Fit
from coverlab.estimators.likelihood import FamilyOnRows, Likelihood
from coverlab.expressions.graph import ONE, Node, apply, total_over_rows
from coverlab.expressions.program import Program, column_in
from coverlab.expressions.resolve import fill
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import design as design_kernels
from coverlab_kernels.statistics import newton, risk_sets, selection, status


class BesideAConstant(Design):
    """The baseline hazard absorbs a constant, so the columns are conditioned and checked with one before them."""

    def __init__(self, given: Design) -> None:
        tape, rows, p = given.tape, given.rows, given.p
        columns = tape.columns(p + 1, rows.n)
        columns[0] = 1
        if rows.mask is not ONE:
            Program(tape, rows.n).write([(rows.mask, columns[0])])
        for source, column in zip(given.x, columns[1:], strict=True):
            tape.call(linalg.copy, source, column)
        whole = Design(tape, columns, rows)
        self.tape, self.x, self.rows, self.p = tape, columns[1:], rows, p
        self.gram, self.root, self.status = whole.gram[1:, 1:], whole.root[1:, 1:], whole.status
        self.basis = tape.values(p, p)
        if p:
            tape.call(linalg.multiply, whole.basis[1:, 1:], given.basis.swapaxes(0, 1), self.basis)


def _to_ten_digits(time: Node) -> Node:
    """So that 0.3 and 2.4 - 2.1 are tied. It is Veltkamp's rounding to 33 bits, and changes no whole number."""
    scaled = time * (2**20 + 1)
    return apply("where", apply("less", time, 2**33), scaled - (scaled - time), time)


class _InOrder:
    """A model's columns [n] by falling time. Resamples share them."""

    def __init__(self, model: FamilyOnRows) -> None:
        tape, (event,) = model.tape, model.covariates
        time = Program(tape, model.n).column(_to_ten_digits(column_in(model.y)))
        self.order, self.time = tape.columns(2, model.n)
        if tape.eager and tape.width == 1:  # NumPy's sort is quicker for one data set
            order = np.lexsort((np.asarray(event)[:, 0] <= 0, np.asarray(time)[:, 0]))[::-1]
            self.order[:, 0], self.time[:] = order, time[order]
        else:
            tape.call(risk_sets.order_rows, time=time, event=event, ordered_time=self.time, order=self.order)
        self.with_constant = tape.columns(model.p + 1, model.n)
        self.with_constant[0], self.x = 1, self.with_constant[1:]
        tape.call(risk_sets.in_order, model.x, self.order, self.x)
        self.event, self.offset = self.of(tape, event), self.of(tape, model.offset)

    def of(self, tape: Tape, column: Tile | None) -> Tile | None:
        if column is None:
            return None
        ordered = tape.columns(1, len(column))
        tape.call(risk_sets.in_order, column[None], self.order, ordered)
        return ordered[0]


class RiskSets:
    """All that the partial likelihood needs and that does not depend on the coefficients."""

    def __init__(self, model: FamilyOnRows, parent: "RiskSets | None" = None) -> None:
        tape, rows = model.tape, model.rows
        self.model = model
        self.ordered: _InOrder = parent.ordered if parent else _InOrder(model)
        self._validity: Tile = parent._validity if parent else _validity(model)
        self.groups, self.most_terms = tape.columns(len(risk_sets.GROUPS), model.n), tape.values(1)
        before, self.status = tape.values(2, 1)
        tape.call(linalg.copy, self._validity, before)
        masses = rows.multiplicities if rows.weight is ONE else rows.fitting_weights
        tape.call(
            risk_sets.group_rows,
            time=self.ordered.time,
            event=self.ordered.event,
            masses=self.ordered.of(tape, masses),
            counts=None if rows.fractional else self.ordered.of(tape, rows.frequencies),
            efron=model.family.ties == "efron",
            groups=self.groups,
            most_terms=self.most_terms,
            status=before,
        )
        # A column may vary only among rows that are censored before the first event.
        gram, root = tape.values(2, model.p + 1, model.p + 1)
        self.gram = gram[1:, 1:]
        tape.call(
            design_kernels.reweigh,
            columns=self.ordered.with_constant,
            weights=self.groups[risk_sets.MASS],
            matrix=gram,
            root=root,
            status_before=before,
            status=self.status,
        )


def _validity(model: FamilyOnRows) -> Tile:
    """[1]: the status of the design, the times and the offset."""
    offset = 0 if model.offset is None else column_in(model.offset)
    is_invalid = fill("where(abs(y) + abs(a) < inf, 1 - valid, 1)", y=Y, a=offset, valid=model.family.responses.valid)
    validity = model.tape.values(1)
    model.tape.call(
        newton.check_responses, model.of_response(total_over_rows(is_invalid)), model.design.status, validity
    )
    return validity


class Residuals(NamedTuple):
    """Without the rows' weights. A score residual is `observed` less `expected`."""

    observed: Tile
    """[p, n]: where a row fails, x less the risk set's mean."""
    expected: Tile
    """[p, n]: the same difference, summed over the row's hazard."""
    martingale: Tile
    """[n]: the event less the cumulative hazard."""


class PartialLikelihood(Likelihood):
    """Its residuals and scores are recorded when they are asked for, and are where the `steps` were last played."""

    def __init__(self, sets: RiskSets, theta: Tile, with_value: bool = True) -> None:
        model, ordered = sets.model, sets.ordered
        self._sets, p, n = sets, model.p, model.n
        self.steps = self.unpenalised = body = model.tape.body()
        self.value = body.values(1) if with_value else None
        self.gradient, self.information = body.values(p), body.values(p, p)
        sums = body.columns(len(risk_sets.SUMS), n)
        shared = {"columns": ordered.x, "groups": sets.groups, "most_terms": sets.most_terms, "sums": sums}
        body.call(risk_sets.add_risks, **shared, offset=ordered.offset, theta=theta, loglik=self.value)
        self._work = shared | {"deviations": body.columns(p, n), "moves": body.columns(p, n)}
        body.call(
            risk_sets.differentiate,
            **self._work,
            factors=body.columns(2, n),
            gradient=self.gradient,
            information=self.information,
        )

    @cached_property
    def residuals(self) -> Residuals:
        model = self._sets.model
        tape, p, n = model.tape, model.p, model.n
        residuals = Residuals(tape.columns(p, n), tape.columns(p, n), tape.columns(n))
        tape.call(risk_sets.residuals, **self._work, order=self._sets.ordered.order, **residuals._asdict())
        return residuals

    @cached_property
    def scores(self) -> Tile:  # type: ignore[override]
        """[p, n]: the score residuals times the rows' weights. Each is the gradient's derivative in a frequency."""
        model, (observed, expected, _) = self._sets.model, self.residuals
        scores = model.tape.columns(model.p, model.n)
        for a, b, score in zip(observed, expected, scores, strict=True):
            Program(model.tape, model.n).write([(model.rows.weight * (column_in(a) - column_in(b)), score)])
        return scores


class CoxFit(Fit):
    """The maximum of the partial likelihood. A `start` is the fit to the sample of which this is a resample."""

    def __init__(
        self,
        tape: Tape,
        family: Family,
        design: Design,
        y: Tile,
        offset: Tile | None = None,
        start: Fit | None = None,
        covariates: Sequence[Tile] = (),
    ) -> None:
        super().__init__(tape, family, design if start else BesideAConstant(design), y, offset, start, covariates)

    def _by_newton(self, start: Fit | None) -> None:
        assert start is None or isinstance(start, CoxFit)
        tape = self.tape
        self._sets: RiskSets = RiskSets(self, start._sets if start else None)
        self._likelihood = likelihood = PartialLikelihood(self._sets, self.theta, with_value=False)
        self._information, self._root = likelihood.information, tape.values(self.p, self.p)
        if not self.p:
            tape.call(linalg.copy, self._sets.status, self.status)
            tape.extend(likelihood.steps)
            return
        tape.call(linalg.copy, tape.values(self.p), self.theta)
        if start:
            tape.call(selection.copy_where, value=start.status, wanted=status.OK, source=start.theta, out=self.theta)
        self._climb(tape, likelihood, ITERATIONS, self._sets.status, self.status)
        tape.call(
            risk_sets.flag_plateau,
            gradient=likelihood.gradient,
            root=self.root,
            squares=self._sets.gram,
            status=self.status,
        )

    def likelihood_at(self, theta: Tile) -> Likelihood:
        return PartialLikelihood(self._sets, theta)

    @property
    def scored_columns(self) -> Tile:
        return self.x[:0]

    @cached_property
    def scores(self) -> Tile:
        return self._likelihood.scores

    @property
    def residual_parts(self) -> Residuals:
        return self._likelihood.residuals

    @cached_property
    def loglik(self) -> Tile:
        likelihood = self.likelihood_at(self.theta)
        self.tape.extend(likelihood.steps)
        assert likelihood.value is not None
        return likelihood.value
