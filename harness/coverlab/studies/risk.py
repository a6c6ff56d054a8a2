"""What a fitted candidate loses: its KL divergence from the truth, summed over the replicate's own rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from coverlab.errors import InputError
from coverlab.experiment.process import Process
from coverlab.expressions.graph import ZERO, Node, constant, variable
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import fill
from coverlab.models.candidates import Candidates
from coverlab.models.conditional import moments
from coverlab.models.criteria import takeuchi
from coverlab.models.density import Rule
from coverlab.models.families import ETA, Y, raw
from coverlab.models.fitting import Fit
from coverlab.models.population import Points, mean_and_error
from coverlab.models.sample import Sample
from coverlab.models.theory import spread_out, without_overflow
from coverlab_kernels import rows, selection, status
from coverlab_kernels.tape import Tile

_POINTS = 2**13
_WEIGHT, _OWN, _MIXED = (variable(name, per_row=True) for name in ("node weight", "true log density", "log mixture"))
_LOG_ADD = "where(able, max(a, b) + log1p(exp(-abs(a - b))), a)"
_NOTHING = -1e300  # the logarithm of an empty sum


@dataclass(frozen=True)
class Projections:
    """Each candidate's pseudo-true parameters, tr(J inv(H)) with its error, and the candidate nearest the truth."""

    parameters: list[list[float]]
    traces: list[tuple[float, float]]
    closest: int


def projections(candidates: Candidates, process: Process) -> Projections:
    """All candidates use the same points, so that equal distances come out equal."""
    given = [*candidates.pool, *{offset for _, offset, _ in candidates.groups}]
    family = candidates.families[0]
    by_mean = (
        family.by_mean
        and (family.least_squares or not family.with_dispersion)
        and all(f == family for f, _, _ in candidates.groups)
    )
    tables, grids = [], []
    for response in [(candidates.response, ZERO), *[moments(candidates.response, given)] * by_mean]:
        points = Points(process, nodes := [*response, *given], _POINTS)
        grids.append(points)
        (values,), weights = without_overflow([points.values(nodes)], points.weights)
        tables.append((values[:2], dict(zip(given, values[2:], strict=True)), weights))
    parameters, traces, logliks = [], [], []
    for c, name in enumerate(candidates.labels):
        model = candidates.model(c)
        model.check_response(process)
        nodes = [model.matrix.offset, *model.matrix.columns]
        fits = [
            model.fit_population([[*y, *(columns[node] for node in nodes)]], weights)[0]
            for y, columns, weights in tables
        ]
        fit, theta = fits[-1], np.array(fits[-1].estimate)
        if not (fit.status.max() <= status.BOUNDARY and np.isfinite(tables[-1][0][1]).all()):
            raise InputError(f"'risk' needs each candidate's pseudo-true value, and '{name}' has none")
        theta[: fit.p] = np.einsum("jkl,jl->kl", fit.design.basis, theta[: fit.p])
        parameters.append(theta.mean(1).tolist())
        full, weights = fits[0].full, tables[0][2]
        sizes, squares = both = full.tape.columns(2, full.n)
        terms = full.family.loglik, sum((score * score for score in full.family.scores), ZERO)
        full.write(full.tape, list(zip(terms, both, strict=True)), full.theta)
        if grids[0].share_beyond(weights * abs(np.array(sizes)), 6) > 0.005:
            raise InputError(f"the response's tails are too heavy for the risk of '{name}' to be computed")
        trace = tuple(map(float, mean_and_error(np.array(takeuchi(fits[0]))[0])))
        traces.append(trace if spread_out(weights * np.array(squares), grids[0]) else (np.nan, np.nan))
        logliks.append(np.array(fit.loglik)[0] / fit.n)
    behind = logliks[np.argmax(np.mean(logliks, 1))] - np.array(logliks)
    tied = behind.mean(1) <= 1e-10 + 4 * behind.std(1)
    return Projections(parameters, traces, int(np.argmin(np.where(tied, candidates.k, np.inf))))  # type: ignore[arg-type]


class Losses:
    """The `extra` of a contest. As the candidates go by it also mixes their densities with Akaike weights."""

    def __init__(self, sample: Sample, rule: Rule, candidates: Candidates, pseudo_true: Projections) -> None:
        self.sample, self.candidates, self.pseudo_true = sample, candidates, pseudo_true
        tape, self.rows = sample.tape, rule.size * sample.n
        self.order = np.tile(np.arange(sample.n), rule.size)
        given = dict(zip(rule.given, tape.columns(len(rule.given), self.rows), strict=True))
        for column, spread in zip(sample.columns(list(rule.given.values())), given.values(), strict=True):
            tape.call(rows.take, column, self.order, spread)
        self.inputs = dict(zip((Y, _WEIGHT, _OWN, _MIXED), tape.columns(4, self.rows), strict=True))
        self.total = tape.values(1)
        nodes = rule.y, rule.weight, rule.log_density, constant(_NOTHING)
        Program(tape, self.rows, given).write(
            [*zip(nodes, self.inputs.values(), strict=True), (constant(_NOTHING), self.total)]
        )

    @staticmethod
    def _loss(log_density: Node) -> Node:
        return Node("sum", (fill("where(w > 0, w * (g - f), 0)", w=_WEIGHT, g=_OWN, f=log_density),))

    def _program(self, fit: Fit, theta: Tile, eta: Tile, more: Mapping[Node, Tile]) -> Program:
        inputs = (
            self.inputs | {raw(k): theta[fit.p + k :][:1] for k in range(len(fit.family.full.scalars))} | dict(more)
        )
        if fit.p:
            inputs[ETA] = fit.tape.columns(self.rows)
            fit.tape.call(rows.take, eta, self.order, inputs[ETA])
        return Program(fit.tape, self.rows, inputs)

    def __call__(
        self, fit: Fit, columns: Callable[[], Tile], numbers: np.ndarray, turn: np.ndarray
    ) -> Mapping[str, Tile]:
        tape, loglik, k = fit.tape, fit.family.full.loglik, int(self.candidates.k[numbers[0]])
        found = {name: tape.values(1) for name in ("loss", "gain", "excess")}
        best, able, total, least, at_truth = (variable(name) for name in ("best", "able", "total", "least", "at truth"))
        known = {
            best: fit.loglik,
            able: tape.values(1),
            total: self.total,
            least: tape.values(1),
            at_truth: tape.values(1),
        }
        eta, theta = tape.columns(fit.n), tape.columns(1, k)
        # At the pseudo-true parameters, which belong to the columns as they were before conditioning.
        table = tape.columns(len(numbers), k)
        table[:] = np.array([self.pseudo_true.parameters[c] for c in numbers])[..., None]
        tape.call(selection.take_columns, table, np.arange(len(numbers))[:, None].copy(), turn, theta)
        fit.write(tape, [(Node("sum", (loglik,)), known[at_truth]), *[(ETA, eta)] * bool(fit.p)], theta[0], x=columns())
        self._program(fit, theta[0], eta, {}).write([(self._loss(loglik), known[least])])
        # At the estimate.
        if fit.p:
            fit.write(tape, [(ETA, eta)], fit.theta)
        tape.call(selection.competes, fit.loglik, fit.status, known[able])
        program = self._program(fit, fit.estimate, eta, known)
        mixed = fill(_LOG_ADD, a=_MIXED, b=best - k + loglik, able=able)
        program.write([(self._loss(loglik), found["loss"]), (mixed, self.inputs[_MIXED])])
        program.stored[loss := variable("loss")] = found["loss"]
        outputs = {"loss": loss, "gain": best - at_truth, "excess": loss - least}
        program.write(
            [
                *((fill("where(able, a, nan)", a=node, able=able), found[name]) for name, node in outputs.items()),
                (fill(_LOG_ADD, a=total, b=best - k, able=able), self.total),
            ]
        )
        return found

    def averaged(self) -> Tile:
        """The mixture's loss [1], once every candidate has been added."""
        tape, total, found = self.sample.tape, variable("total"), self.sample.tape.values(1)
        loss = fill("where(total > nothing, loss, nan)", total=total, nothing=_NOTHING, loss=self._loss(_MIXED - total))
        Program(tape, self.rows, self.inputs | {total: self.total}).write([(loss, found)])
        return found
