"""A family's fit to a tile of replicates, as steps on a tape.

The parameters theta are the p coefficients of the design's conditioned columns, then the family's scalars. What only
some methods need is a cached property, whose steps go on the tape the first time it is asked for.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from coverlab.data.distributions import REAL
from coverlab.data.frame import Frame
from coverlab.estimators.design import Design
from coverlab.estimators.edges import EdgeSearch, plateau
from coverlab.estimators.exact_fits import clear_rounding
from coverlab.estimators.families import Family, Role, Y
from coverlab.estimators.likelihood import FamilyOnRows, Likelihood
from coverlab.estimators.restarts import restarts
from coverlab.expressions.codegen import Output
from coverlab.expressions.graph import ONE, Node, apply, total_over_rows
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab.expressions.resolve import fill
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import least_squares, newton, selection, status
from coverlab_kernels.statistics import restarts as restart_kernels

ITERATIONS = 300
_RESTART_ITERATIONS = 60  # a poor start is given up sooner, since there are others
_EDGE_ITERATIONS = 100  # from the steep side of an exponential, each moves the predictor by only a half
_LONGEST_STEP = 2.0  # in a logarithm: a longer one could land on a plateau


class Fit(FamilyOnRows):
    """The maximum of the sum of frequency times weight times each row's log-likelihood.

    A fit that has a `start` begins at its parameters, and trusts its response.
    """

    _unfinished: Likelihood | None = None
    """A refit's, if it was last evaluated a step short of the maximum. Most refits are wanted for theta alone."""

    def __init__(
        self,
        tape: Tape,
        family: Family,
        design: Design,
        y: Tile,
        offset: Tile | None = None,
        start: "Fit | None" = None,
        covariates: Sequence[Tile] = (),
    ) -> None:
        super().__init__(tape, family, design, y, offset, covariates)
        self.theta, self.status = tape.values(self.size), tape.values(1)
        if family.least_squares:
            self._by_least_squares()
        else:
            self._by_newton(start)

    def on(self, resample: Frame) -> "Fit":
        """The same model on other frequencies or another response."""
        design = self.design
        if resample.rows is not self.rows:
            design = Design(resample.tape, self.x, resample.rows, parent=self.design)
        y = self.y if resample.response is None else resample.response
        return type(self)(resample.tape, self.family, design, y, self.offset, self, self.covariates)

    def _finish(self) -> None:
        if self._unfinished:
            self.tape.extend(self._unfinished.steps)
            self.tape.call(linalg.factor, self._information, self._root)
            self._unfinished = None

    @cached_property
    def scores(self) -> Tile:
        """[predictor, n], each with its row's weight."""
        self._finish()
        return self._scores

    @cached_property
    def root(self) -> Tile:
        """[size, size]: a factor of the inverse observed information, at a dispersion of 1."""
        self._finish()
        return self._root

    @cached_property
    def information(self) -> Tile:
        """[size, size]: the lower triangle of the observed one. A fit by least squares has none."""
        self._finish()
        return self._information

    def likelihood_at(self, theta: Tile) -> Likelihood:
        return Likelihood(self, theta)

    @property
    def scored_columns(self) -> Tile:
        """Those that the first of the `scores` multiplies. With none, each parameter has its own score."""
        return self.x

    @property
    def degrees_spent(self) -> int:
        """Of freedom, on the first so many parameters."""
        return self.size

    def _working_response(self, also: Sequence[Output] = ()) -> Tile:
        """The family's start less the offset [n]. `also` is written in the same pass."""
        node = self.family.start - self._offset
        if node is Y and not also:
            return self.y
        column = self.tape.columns(self.n)
        self._write_of_response([(node, column), *also])
        return column

    def _by_least_squares(self) -> None:
        tape, design, weights = self.tape, self.design, self.rows.fitting_weights
        self.residuals, self.pearson, self.root = tape.columns(self.n), tape.values(1), design.root
        tape.call(
            least_squares.least_squares,
            columns=self.x,
            root=design.root,
            response=self._working_response(),
            weights=weights,
            coefficients=self.theta,
            residuals=self.residuals,
            rss=self.pearson,
            status_before=design.status,
            status=self.status,
        )
        if self.p > 1:
            clear_rounding(tape, design, self.pearson, self.theta)
        self.scores = self.residuals[None]
        if self.rows.weight is not ONE:
            self.scores = Program(tape, self.n).columns([self.rows.weight * column_in(self.residuals)])

    def _by_newton(self, start: "Fit | None") -> None:
        tape, family = self.tape, self.family
        if family.closed:  # the search could not leave the end of the range, where the start may be
            start = None
        before = self._start_from(start) if start else self._first_guess()
        if family.scalars and not (start and start.size == self.size):
            starts = family.unconstrained([scalar.start for scalar in family.scalars])
            self.write(tape, [(node, self.scalar(self.theta, k)) for k, node in enumerate(starts)], self.theta)

        # The search's tolerances are in log-likelihood, so it climbs one that does not depend on the response's units.
        scale = None if family.unit is ONE else self.of_response(1 / family.unit)
        with_value = family.penalised or not family.concave
        likelihood = Likelihood(self, self.theta, with_value, ONE if scale is None else number_in(scale))
        self._scores, self._curvature = likelihood.scores, likelihood.curvature
        self._gradient, self._information = likelihood.gradient, likelihood.information
        self._root = tape.values(self.size, self.size)
        if family.law is None and not (family.by_mean or family.censored or start):
            tape.call(newton.zero_if_better, likelihood.steps, self.theta, likelihood.value)
        if start and start.family is family and self._has_one_smooth_maximum:
            first = self._borrowed_evaluation(start, likelihood) if scale is None else None
            self._climb(tape, likelihood, ITERATIONS, before, self.status, first=first, theta_alone=True)
            self._unfinished = likelihood if scale is None else None
        else:
            self._climb(tape, likelihood, ITERATIONS, before, self.status)
        if family.roles is not None:
            self._find_highest(family.roles, likelihood, self._unless_concave(before))
            if self.p > 1 and (far := plateau(family)):
                self._edge_search(likelihood).record(far, before, self.status)
        if self._is_closed:
            tape.call(newton.close_range, theta=self.theta, scores=self.scores[0], status=self.status)
            self._no_variance_at_the_end(self.root)
        if scale is not None:
            tape.call(linalg.copy, tape.constant([1.0]), scale)
        if scale is not None or family.penalised:  # errors come from the likelihood as it is
            tape.extend(likelihood.unpenalised)
            tape.call(linalg.factor, self.information, self.root)

    @property
    def _has_one_smooth_maximum(self) -> bool:
        """In the coefficients alone, so that nothing follows Newton's method."""
        family = self.family
        return family.concave and family.roles is None and not (family.scalars or family.penalised or family.censored)

    def _borrowed_evaluation(self, start: "Fit", likelihood: Likelihood) -> Tape | None:
        """Under other frequencies the rows have the scores that `start` has, and nearly its information."""
        if self.y is not start.y or self.design is start.design:
            return None
        body, size = self.tape.body(), self.size**2
        body.call(
            linalg.cross,
            columns=self.x,
            column=start.scores[0],
            weights=self.rows.frequencies,
            out=likelihood.gradient,
        )
        body.call(linalg.copy, start.information.reshape(size, -1), likelihood.information.reshape(size, -1))
        return body

    @property
    def _is_closed(self) -> bool:
        """A replicate or resample with no events must count. On the user's own table, no maximum is the warning."""
        return self.family.closed and not self.tape.eager

    def _no_variance_at_the_end(self, root: Tile) -> None:
        """Of a `closed` range, where the data do not vary."""
        self.tape.call(
            selection.copy_where, value=self.status, wanted=status.BOUNDARY, source=self.tape.values(1), out=root[0]
        )

    def _start_from(self, start: "Fit") -> Tile:
        """Set theta, and give the status [1] before the search."""
        self.tape.call(linalg.copy, start.theta, self.theta[: start.size])
        return start.status if start.design is self.design else self.design.status

    def _first_guess(self) -> Tile:
        """Set the coefficients, and give the status [1] before the search."""
        tape, family = self.tape, self.family
        invalid, before = tape.values(1), tape.values(1)
        is_invalid = apply("where", fill("abs(y) < inf", y=Y), 1 - family.responses.valid, 1)
        working = self._working_response([(total_over_rows(is_invalid), invalid)])
        tape.call(newton.check_responses, invalid, self.design.status, before)
        if self.p:
            binary = family.is_binary and self.offset is None and self.rows.plain
            weights = self.rows.fitting_weights
            tape.call(
                newton.first_guess,
                columns=self.x,
                root=self.design.root,
                working_response=working,
                weights=weights,
                binary=binary,
                theta=self.theta[: self.p],
            )
        return before

    def _climb(
        self,
        tape: Tape,
        likelihood: Likelihood,
        iterations: int,
        before: Tile,
        after: Tile,
        steps: Tape | None = None,
        first: Tape | None = None,
        theta_alone: bool = False,
    ) -> None:
        """`steps` evaluate the likelihood, if its own do not. `first` and `theta_alone` are as for `newton`."""
        escapes = [status.BOUNDARY if scalar.unbounded else status.NO_MAXIMUM for scalar in self.family.scalars]
        tape.call(
            newton.newton,
            evaluate=likelihood.steps if steps is None else steps,
            first=first or tape.body(),
            theta=self.theta,
            loglik=likelihood.value,
            gradient=likelihood.gradient,
            information=self._information,
            root=self._root,
            gram=self.design.gram,
            reach=self.reach,
            escape_status=np.array([status.SEPARATED] * self.p + escapes),
            iterations=iterations,
            theta_alone=theta_alone,
            status_before=before,
            status=after,
        )

    def _unless_concave(self, before: Tile) -> Tile:
        """The status [1] before a search, which passes over lanes whose responses show that they have the maximum."""
        if not (responses := self.family.concave_for):
            return before
        text = f"where((first == {status.OK}) * (others == 0), {status.MISSING}, before)"
        others = total_over_rows(1 - responses.valid)
        return self.of_response(fill(text, first=number_in(self.status), others=others, before=number_in(before)))

    def _find_highest(self, roles: tuple[Role, ...], likelihood: Likelihood, before: Tile) -> None:
        """Go on from the first maximum to the highest."""
        tape, plan, turn = self.tape, restarts(self.p, roles, self.n), np.zeros(1, np.int64)
        assert likelihood.value is not None
        first, totals = tape.values(self.size), tape.constant(np.arange(1.0, self.n + 1))
        tape.call(linalg.copy, self.theta, first)
        if self.rows.multiplicities is not None:
            tape.call(restart_kernels.running_total, self.rows.multiplicities, totals)

        screen = tape.body()
        screen.call(
            restart_kernels.propose,
            columns=self.x,
            working_response=self._working_response(),
            totals=totals,
            gram=self.design.gram,
            first_maximum=first,
            shares=plan.shares,
            moves=plan.moves,
            recipes=plan.recipes,
            centre=plan.centre,
            turn=turn,
            theta=self.theta,
        )
        self.write(screen, [(likelihood.objective, likelihood.value)], self.theta)
        climb, attempt = tape.body(), tape.values(2)
        self._climb(climb, likelihood, _RESTART_ITERATIONS, attempt[:1], attempt[1:])
        tape.call(
            restart_kernels.highest_maximum,
            screen=screen,
            climb=climb,
            evaluate=likelihood.steps,
            theta=self.theta,
            loglik=likelihood.value,
            information=self.information,
            root=self.root,
            ends=plan.ends,
            shared_rounds=plan.shared_rounds,
            rival_within=self.n,  # one that is lower by more than 1 a row is an outlier's own, and no sign of others
            turn=turn,
            status_before=before,
            attempt=attempt,
            status=self.status,
        )

    def _edge_search(self, likelihood: Likelihood) -> EdgeSearch:
        def climb(tape: Tape, steps: Tape, statuses: Tile) -> None:
            self._climb(tape, likelihood, _EDGE_ITERATIONS, statuses[:1], statuses[1:], steps)

        assert likelihood.value is not None
        return EdgeSearch(
            tape=self.tape,
            family=self.family,
            design=self.design,
            offset=self._offset,
            objective=likelihood.objective,
            write=partial(self.write, theta=self.theta),
            evaluate=likelihood.steps,
            climb=climb,
            theta=self.theta,
            loglik=likelihood.value,
            gradient=likelihood.gradient,
            information=self.information,
            root=self.root,
        )

    @property
    def reach(self) -> np.ndarray:
        """The longest step for each parameter."""
        scalars = [math.inf if scalar.domain == REAL else _LONGEST_STEP for scalar in self.family.scalars]
        return np.array([math.inf] * self.p + scalars)

    @cached_property
    def full(self) -> "Fit":
        """With the dispersion as a parameter too, at its maximum-likelihood value."""
        if not self.family.with_dispersion:
            return self
        return Fit(self.tape, self.full_family, self.design, self.y, self.offset, self, self.covariates)

    @property
    def full_family(self) -> Family:
        """As in R's `lm`, a weight divides a dispersion."""
        if self.family.with_dispersion and self.rows.weight is not ONE:
            return self.family.full_with_precision
        return self.family.full

    def _evaluate(self, node: Node) -> Tile:
        tile = self.tape.columns(self.n) if node.per_row else self.tape.values(1)
        self.write(self.tape, [(node, tile)], self.theta)
        return tile

    @cached_property
    def unit(self) -> Node:
        """The family's `unit` for this response."""
        return ONE if self.family.unit is ONE else number_in(self.of_response(self.family.unit))

    @cached_property
    def pearson(self) -> Tile:
        """[1]: the weighted sum of (y - mu)^2 / V(mu), for a family with a dispersion."""
        score, information = self.family.scores[0], self.family.working_weight
        assert information
        square = apply("where", score, self.rows.weight * score * score / information, 0)  # on a plateau both vanish
        return self._evaluate(total_over_rows(square))

    @cached_property
    def loglik(self) -> Tile:
        """[1], with all its constants."""
        if not self.family.least_squares:
            return self.full._evaluate(total_over_rows(self.full.weight * self.full.family.loglik))
        loglik = gaussian_loglik(number_in(self.pearson), self.rows.count)
        if self.rows.weight is ONE:
            return number(self.tape, loglik)
        return self.of_response(loglik + total_over_rows(apply("log", self.rows.weight)) / 2)

    @cached_property
    def estimate(self) -> Tile:
        """The parameters of the `full` family."""
        if not self.family.least_squares:
            return self.full.theta
        theta = self.tape.values(self.p + 1)
        self.tape.call(linalg.copy, self.theta, theta[: self.p])
        log_sigma = fill("0.5 * log(rss / n)", rss=number_in(self.pearson), n=self.rows.count)
        Program(self.tape, 1).write([(log_sigma, theta[self.p :])])
        return theta

    @cached_property
    def working_weights(self) -> Tile | None:
        """[n]: each row's expected information for its linear predictor, without its frequency; None where it is 1."""
        family, rows = self.family, self.rows
        assert family.working_weight
        if family.working_weight is ONE:
            return None if rows.weight is ONE else Program(self.tape, self.n).column(rows.weight)
        if family.canonical and rows.frequency is ONE and self.p:
            self._finish()
            return self._curvature
        return self._evaluate(rows.weight * family.working_weight)

    @cached_property
    def expected_root(self) -> Tile:
        """As `root` is for the observed information, which it falls back on where the expected one is not known."""
        family = self.family
        if family.working_weight is ONE:
            return self.design.root
        if family.canonical or not family.has_expected_information:
            return self.root
        information, root = self.tape.values(self.size, self.size), self.tape.values(self.size, self.size)
        if family.working_weight:
            self._expected_in_a_regression(family.working_weight, information)
        else:
            self._expected_of_iid_rows(information)
        self.tape.call(linalg.factor, information, root)
        if self._is_closed:
            self._no_variance_at_the_end(root)
        return root

    def _expected_in_a_regression(self, working_weight: Node, information: Tile) -> None:
        """X'WX. A negative binomial's size keeps its observed information."""
        p, rows = self.p, self.rows
        if rows.frequency is ONE:
            weights = self.working_weights
        else:
            weights = self._evaluate(rows.weight * working_weight * rows.frequency)
        self.tape.call(linalg.gram, self.x, weights, information[:p, :p])
        for k in range(p, self.size):
            self.tape.call(linalg.copy, self.information[k, p:], information[k, p:])

    def _expected_of_iid_rows(self, information: Tile) -> None:
        total_weight = self.rows.count if self.rows.weight is ONE else total_over_rows(self.rows.weight)
        cells = [self.scalar(information[a], b) for a in range(self.size) for b in range(a + 1)]
        entries = [total_weight * entry for entry in self.family.information]
        self.write(self.tape, list(zip(entries, cells, strict=True)), self.theta)


def gaussian_loglik(rss: Node, n: Node) -> Node:
    return fill("-n / 2 * (log(rss) + (log(2 * pi / n) + 1))", rss=rss, n=n)
