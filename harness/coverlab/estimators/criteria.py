"""Selection criteria, and the contest in which candidates are fitted and compared. Smaller is better."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial

import numpy as np

from coverlab.data.sample import Sample
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.estimates import left_out, repeated
from coverlab.estimators.families import Family, Y
from coverlab.estimators.fitting import Design, Fit, gaussian_loglik
from coverlab.experiment.document import Field
from coverlab.expressions.graph import ZERO, Node, constant, mean, table, variable
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import fill
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.control import play_if, repeat
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import sandwich, selection, status

CRITERIA = {
    "aic": "-2 * loglik + 2 * k",
    "aicc": "-2 * loglik + where(n - k - 1 > 0, 2 * k + 2 * k * (k + 1) / (n - k - 1), nan)",
    "bic": "-2 * loglik + log(n) * k",
    "hq": "-2 * loglik + 2 * log(log(n)) * k",
    "tic": "-2 * loglik + where(loglik < inf, 2 * trace, 0)",
    "cp": "where(rss == 0, 0, rss / variance) - n + 2 * p",
    "loocv": "held_out",
}
_RANK = "where(loglik == inf, k, inf)"
"""What settles a tie: perfect fits all have the same value, and the smallest of them wins."""
_NEEDS = {"tic": "trace", "cp": "rss", "loocv": "held_out"}
_BY_SIZE = ("aic", "aicc", "bic", "hq", "cp")
"""Among gaussian candidates of one size, these all prefer the smallest residual sum of squares."""


def read_criterion(given: Field, candidates: Candidates) -> str:
    name = given.word(CRITERIA, "criterion")
    if name == "cp" and not candidates.gaussian:
        raise given.error("Mallows' Cp needs every candidate to be a gaussian regression")
    return name


def work(candidates: Candidates, criteria: Iterable[str], n: int) -> float:
    """Roughly, nanoseconds a replicate."""
    if candidates.sweep and set(criteria) <= set(_BY_SIZE):
        return n * len(candidates.pool) * (0.5 + len(candidates.pool) / 40) + len(candidates)
    return n * candidates.work() * (n if "loocv" in criteria and not candidates.gaussian else 1)


def has_supremum(codes: np.ndarray) -> np.ndarray:
    """Which statuses let a candidate compete."""
    return (codes <= status.BOUNDARY) | (codes == status.SEPARATED)


def takeuchi(fit: Fit) -> Tile:
    """tr(J inv(H)) [1], over all the parameters."""
    fit, tape = fit.full, fit.tape
    squares, trace = tape.values(1, fit.size), tape.values(1, 1)
    tape.call(
        sandwich.sandwich,
        columns=fit.x,
        scores=fit.scores,
        directions=fit.root,
        weights=fit.weights,
        variances=squares[0],
    )
    tape.call(linalg.multiply, squares, tape.constant(np.ones((1, fit.size))), trace)
    return trace[0]


def _squared_error(fit: Fit) -> Tile:
    tape, e, h = fit.tape, variable("e", per_row=True), variable("h", per_row=True)
    inputs, found = {e: fit.scores[0], h: tape.columns(fit.n)}, tape.values(1)
    tape.call(sandwich.leverage, columns=fit.x, root=fit.root, weights=None, out=inputs[h])
    error = fill("where(h < 1 - tiny, (e / (1 - h))^2, nan)", e=e, h=h, tiny=sandwich.FULL_LEVERAGE)
    Program(tape, fit.n, inputs).write([(mean(error), found)])
    return found


def _log_score(fit: Fit) -> Tile:
    def one(body: Tape, turn: np.ndarray) -> Tile:
        again, logliks, found = (
            fit.refit(body, left_out(body, np.arange(fit.n + 1), turn)),
            body.columns(fit.n),
            body.values(1),
        )
        again.write(body, [(fit.family.full.loglik, logliks)], again.full.theta)
        body.call(selection.held_out, logliks=logliks, status=again.full.status, turn=turn, out=found)
        return found

    each, found = variable("each", per_row=True), fit.tape.values(1)
    Program(fit.tape, fit.n, {each: repeated(fit.tape, fit.n, one)[0]}).write([(-mean(each), found)])
    return found


Extra = Callable[[Fit, Callable[[Tile | None], Tile], np.ndarray, np.ndarray], Mapping[str, Tile]]
"""More numbers [1] for a candidate, from its fit, a way to take its columns from a pool, the group and the turn."""


class Contest:
    """Each criterion's choice. `extra` and `in_full` make it fit every candidate, even where a sweep would do."""

    def __init__(
        self,
        sample: Sample,
        candidates: Candidates,
        criteria: Iterable[str],
        in_full: bool = False,
        extra: Extra | None = None,
    ) -> None:
        self.sample, self.candidates, self.criteria, self.extra = sample, candidates, list(criteria), extra
        one_largest = np.count_nonzero(candidates.p == candidates.p.max()) == 1
        self.swept = [
            name for name in self.criteria if name in _BY_SIZE and candidates.sweep and (name != "cp" or one_largest)
        ]
        self.in_full = in_full or sample.tape.eager or extra is not None or len(self.swept) < len(self.criteria)
        self.steps = sample.tape if self.in_full else sample.tape.body()
        self.values: dict[str, Tile] = {}
        """Each criterion for every candidate."""
        self.pool = sample.columns(candidates.pool)
        self.y = sample.columns([candidates.response])[0]
        self._by_family: dict[Family, Tile] = {}
        self.found = self._fit_all()
        self.choices = self._choose(self.steps, self.criteria, self.found, np.arange(len(candidates)), self.values)
        """[CHOICE] by criterion."""
        if self.swept and not sample.tape.eager:
            self._sweep()

    @cached_property
    def _offsets(self) -> dict[Node, Tile | None]:
        return {node: None if node is ZERO else self.sample.columns([node])[0] for _, node, _ in self.candidates.groups}

    def _members(self, group: list[int]) -> np.ndarray:
        return np.array([self.candidates.members[c] for c in group], np.int64)

    def columns(self, tape: Tape, group: list[int], turn: np.ndarray, pool: Tile | None = None) -> Tile:
        """Those of candidate group[turn], from the replicate's own pool unless another is given."""
        members = self._members(group)
        x = tape.columns(members.shape[1], self.sample.n)
        tape.call(selection.take_columns, pool=self.pool if pool is None else pool, members=members, turn=turn, out=x)
        return x

    def fit(self, tape: Tape, group: list[int], turn: np.ndarray) -> Fit:
        """Candidate group[turn]; all of the group have one family, offset and size."""
        family, offset = self.candidates.families[group[0]], self._offsets[self.candidates.offsets[group[0]]]
        return Fit(tape, family, Design(tape, self.columns(tape, group, turn)), self.y, offset)

    def _fit_all(self) -> dict[str, Tile]:
        """Columns [candidate] of what the criteria need."""
        needs, found = {_NEEDS.get(name) for name in self.criteria}, dict[str, Tile]()
        for group in self.candidates.groups.values():
            body, turn, numbers = self.steps.body(), np.zeros(1, np.int64), np.array(group)
            fit = self.fit(body, group, turn)
            own = {"loglik": fit.loglik, "status": fit.status}
            own |= {"rss": fit.pearson} if "rss" in needs else {}
            own |= {"trace": takeuchi(fit)} if "trace" in needs else {}
            own |= (
                {"held_out": (_squared_error if self.candidates.gaussian else _log_score)(fit)}
                if "held_out" in needs
                else {}
            )
            if fit.family.with_dispersion:
                self._settle_perfect(fit, group, turn, own)
            own |= self.extra(fit, partial(self.columns, body, group, turn), numbers, turn) if self.extra else {}
            for name, value in own.items():
                column = found.setdefault(name, body.columns(len(self.candidates)))
                body.call(selection.record_candidate, values=value, numbers=numbers, turn=turn, out=column[None])
            self.steps.call(repeat, body, len(group), turn)
        return found

    @cached_property
    def _squares(self) -> Tile:
        """Each of the pool's sums of squares."""
        squares = self.steps.values(len(self.pool))
        self.steps.call(selection.sums_of_squares, self.pool, squares)
        return squares

    def _response_squares(self, family: Family) -> Tile:
        """On the scale of the linear predictor. A logarithm is uncertain by the rounding of 1, however small it is."""
        if family not in self._by_family:
            square = family.start * family.start + (0 if family.least_squares else 1)
            self._by_family[family] = self.steps.values(1)
            Program(self.steps, self.sample.n, {Y: self.y}).write([(Node("sum", (square,)), self._by_family[family])])
        return self._by_family[family]

    def _settle_perfect(self, fit: Fit, group: list[int], turn: np.ndarray, own: Mapping[str, Tile]) -> None:
        """Without residuals the dispersion tends to 0 and the likelihood to infinity. Put those limits in `own`."""
        tape, perfect = fit.tape, fit.tape.values(1)
        tape.call(
            selection.is_perfect,
            pool_squares=self._squares,
            response_squares=self._response_squares(fit.family),
            rss=fit.pearson,
            theta=fit.theta,
            basis=fit.design.basis,
            members=self._members(group),
            turn=turn,
            out=perfect,
        )
        limits = {"loglik": math.inf, "rss": 0.0, "held_out": 0.0 if self.candidates.gaussian else -math.inf}
        for name in own.keys() & limits.keys():
            tape.call(
                selection.copy_where, value=perfect, wanted=1.0, source=tape.constant([limits[name]]), out=own[name]
            )
        if fit.p >= fit.n:  # it would fit any responses at all
            tape.call(
                selection.copy_where,
                value=fit.status,
                wanted=status.OK,
                source=tape.constant([status.NO_MAXIMUM]),
                out=fit.status,
            )

    def _choose(
        self, tape: Tape, criteria: list[str], found: Mapping[str, Tile], examples: np.ndarray, values: dict[str, Tile]
    ) -> dict[str, Tile]:
        """`examples` has a candidate for each entry of the columns; with `numbers`, an entry stands for all of that
        size.
        """
        n, p = self.sample.n, self.candidates.p[examples]
        slots = {name: variable(name, per_row=True) for name in found}
        inputs = {slots[name]: column for name, column in found.items()}
        slots |= {"k": table(self.candidates.k[examples]), "p": table(p), "n": constant(n)}
        if "rss" in found:
            inputs[largest := variable("largest")] = found["rss"][np.argmax(p) :][:1]
            slots = {"loglik": gaussian_loglik(slots["rss"], n)} | slots | {"variance": largest / (n - int(p.max()))}
        values |= {name: tape.columns(len(p)) for name in criteria}
        ranks = tape.columns(len(p))
        outputs = [(fill(CRITERIA[name], **slots), values[name]) for name in criteria]
        Program(tape, len(p), inputs).write([*outputs, (fill(_RANK, **slots), ranks)])
        numbers = found["numbers"] if "numbers" in found else tape.constant(self.candidates.originals[examples])
        sizes = np.bincount(self.candidates.p)[p].astype(float) if "numbers" in found else np.ones(len(p))
        choices = {name: tape.values(len(selection.CHOICE)) for name in criteria}
        for name in criteria:
            tape.call(
                selection.choose,
                values=values[name],
                ranks=ranks,
                numbers=numbers,
                stands_for=sizes,
                statuses=found["status"],
                out=choices[name],
            )
        return choices

    def _sweep(self) -> None:
        """All the candidates from one Gram matrix.

        Lanes where that would be inaccurate take the separate fits' choice.
        """
        sample, tape, candidates = self.sample, self.sample.tape, self.candidates
        assert candidates.sweep
        program, empty, intercept = candidates.sweep
        columns, poor = (
            sample.columns([*candidates.pool[intercept:], candidates.response - candidates.offsets[0]], scratch=0),
            tape.values(1),
        )
        q, (sizes, examples) = len(columns), np.unique(candidates.p, return_index=True)
        levels, entry = tape.values(sizes.max() + 1, q, q), np.searchsorted(sizes - intercept, program[:, 3])
        program = np.column_stack([program[:, :3], np.where(program[:, 3] < 0, -1, entry), program[:, 4]])
        found = {name: tape.columns(len(sizes)) for name in ("rss", "numbers", "status")}
        tape.call(selection.prepare_sweep, columns=columns, intercept=intercept, matrix=levels[0], poor=poor)
        tape.call(
            selection.sweep, matrices=levels, program=program, empty=empty, rss=found["rss"], numbers=found["numbers"]
        )
        quick, fallback = self._choose(tape, self.swept, found, examples, {}), tape.body()
        if not self.in_full:
            fallback.extend(self.steps)
        for name, choice in quick.items():
            fallback.call(selection.copy_where, value=poor, wanted=1.0, source=self.choices[name], out=choice)
        tape.call(play_if, poor, 1.0, fallback)
        self.choices |= quick
