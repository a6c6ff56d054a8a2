"""Candidates are fitted to a frame, and each criterion chooses among them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from coverlab.data.frame import Frame
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.criteria import GAUSSIAN_QUANTITIES, QUANTITIES, Criterion, Quantity
from coverlab.estimators.cross_validation import CrossValidation
from coverlab.estimators.design import Design
from coverlab.estimators.families import Family, Y
from coverlab.estimators.fitting import Fit, gaussian_loglik
from coverlab.estimators.survival_fits import kind_of_fit
from coverlab.expressions.graph import ZERO, Node, apply, substitute, table, total, total_over_rows
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab.expressions.resolve import fill
from coverlab_kernels.runtime.control import play_if, repeat
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import selection, status

_RANK = "where(loglik == inf, k, inf)"
"""What settles a tie: perfect fits all have the same value, and the smallest of them wins."""

Extra = Callable[[Fit, Callable[[Tile | None], Tile], np.ndarray, np.ndarray], Mapping[str, Tile]]
"""More numbers [1] for a candidate, from its fit, a way to take its columns from a pool, the group and the turn."""


def work(candidates: Candidates, criteria: Sequence[Criterion], n: int, in_full: bool = False) -> float:
    """Roughly, nanoseconds a replicate."""
    splits = sum(splits.count for splits in {criterion.splits for criterion in criteria} if splits)
    others = [criterion for criterion in criteria if not criterion.splits]
    refits = n if not candidates.gaussian and any("held_out" in criterion.uses for criterion in others) else 0
    if not candidates.sweep:
        return n * candidates.work() * (1 + refits + splits)
    one_sweep = n * len(candidates.pool) * (0.5 + len(candidates.pool) / 40) + len(candidates)
    is_swept = not in_full and all(criterion.by_rss for criterion in others)
    return splits * one_sweep + (one_sweep if is_swept else n * candidates.work())


def has_supremum(codes: np.ndarray) -> np.ndarray:
    """Which statuses let a candidate compete."""
    return inspect.unwrap(selection.has_supremum)(codes)


class Contest:
    """Each criterion's choice. `extra` and `in_full` make it fit every candidate, even where a sweep would do."""

    def __init__(
        self,
        frame: Frame,
        candidates: Candidates,
        criteria: Sequence[Criterion],
        in_full: bool = False,
        extra: Extra | None = None,
    ) -> None:
        self.frame, self.candidates, self.criteria, self.extra = frame, candidates, criteria, extra
        splits = dict.fromkeys(criterion.splits for criterion in criteria)
        self._validations = {str(one): CrossValidation(frame, candidates, one) for one in splits if one}
        """Each is a quantity, under this name."""
        swept = [criterion for criterion in criteria if self._can_sweep(criterion)]
        self._in_full = in_full or extra is not None or len(swept) < len(criteria) or frame.tape.eager
        self._steps = frame.tape if self._in_full else frame.tape.body()
        """Where the candidates are fitted one by one."""
        self._columns = frame.columns([*candidates.pool, candidates.response])
        self.pool, self.y = self._columns[:-1], self._columns[-1]
        self._covariates = list(frame.columns(candidates.covariates)) if candidates.covariates else []
        self._response_squares: dict[Family, Tile] = {}
        self.quantities = self._fit_all()
        """Columns [candidate]: `status`, `loglik`, what the criteria use and what `extra` gives."""
        self._everyone = np.arange(len(candidates))
        self.values, self.choices, self.ranks = self._choose(self._steps, criteria, self.quantities, self._everyone)
        """By criterion: its value for each candidate, and its [CHOICE]. Then what settles a tie."""
        if swept:
            self._take_from_sweeps(swept)

    def _can_sweep(self, criterion: Criterion) -> bool:
        sizes, frame = self.candidates.p, self.frame
        if "variance" in criterion.uses and np.count_nonzero(sizes == sizes.max()) > 1:
            return False  # a sweep keeps the best of each size, which need not be the first of the largest
        if criterion.splits:  # its sweep has been made in any case
            return self.candidates.sweep is not None and not frame.tape.eager
        return criterion.by_rss and frame.rows.plain and not frame.tape.eager and self.candidates.sweep is not None

    @cached_property
    def _offsets(self) -> dict[Node, Tile | None]:
        return {node: None if node is ZERO else self.frame.columns([node])[0] for _, node, _ in self.candidates.groups}

    def _members(self, group: list[int]) -> np.ndarray:
        return np.array([self.candidates.members[c] for c in group], np.int64)

    def columns(self, tape: Tape, group: list[int], turn: np.ndarray, pool: Tile | None = None) -> Tile:
        """Those of candidate group[turn], from the replicate's own pool unless another is given."""
        members = self._members(group)
        x = tape.columns(members.shape[1], self.frame.rows.n)
        tape.call(selection.take_columns, pool=self.pool if pool is None else pool, members=members, turn=turn, out=x)
        return x

    def fit(self, tape: Tape, group: list[int], turn: np.ndarray) -> Fit:
        """Candidate group[turn]; all of the group have one family, offset and size."""
        family, offset = self.candidates.families[group[0]], self._offsets[self.candidates.offsets[group[0]]]
        design = Design(tape, self.columns(tape, group, turn), self.frame.rows)
        return kind_of_fit(family)(tape, family, design, self.y, offset, covariates=self._covariates)

    def _wanted(self) -> dict[str, Quantity]:
        known = GAUSSIAN_QUANTITIES if self.candidates.gaussian else QUANTITIES
        used = {"loglik"}.union(*(criterion.uses for criterion in self.criteria if not criterion.splits))
        wanted = {name: quantity for name, quantity in known.items() if name in used}
        return wanted | {name: replace(known["held_out"], of=one.refitted) for name, one in self._validations.items()}

    def _fit_all(self) -> dict[str, Tile]:
        wanted, columns = self._wanted(), dict[str, Tile]()
        for group in self.candidates.groups.values():
            body, turn, numbers = self._steps.body(), np.zeros(1, np.int64), np.array(group)
            fit = self.fit(body, group, turn)
            values = {name: quantity.of(fit, self.frame) for name, quantity in wanted.items()} | {"status": fit.status}
            if fit.family.with_dispersion:
                perfect = self._is_perfect(fit, group, turn)
                for name, quantity in wanted.items():
                    if quantity.if_perfect is not None:
                        body.call(
                            selection.copy_where,
                            value=perfect,
                            wanted=1.0,
                            source=body.constant([quantity.if_perfect]),
                            out=values[name],
                        )
                if fit.p >= fit.n:  # it would fit any responses at all
                    body.call(
                        selection.copy_where,
                        value=fit.status,
                        wanted=status.OK,
                        source=body.constant([status.NO_MAXIMUM]),
                        out=fit.status,
                    )
            if self.extra:
                values |= self.extra(fit, partial(self.columns, body, group, turn), numbers, turn)
            for name, value in values.items():
                column = columns.setdefault(name, body.columns(len(self.candidates)))
                body.call(selection.record_candidate, values=value, numbers=numbers, turn=turn, out=column[None])
            self._steps.call(repeat, body, len(group), turn)
        for name, one in self._validations.items():
            if one.swept is not None:
                self._steps.call(selection.copy_where, value=one.poor, wanted=0.0, source=one.swept, out=columns[name])
        return columns

    @cached_property
    def _pool_squares(self) -> Tile:
        squares = self._steps.values(len(self.pool))
        self._steps.call(selection.sums_of_squares, self.pool, squares)
        return squares

    def _is_perfect(self, fit: Fit, group: list[int], turn: np.ndarray) -> Tile:
        """[1]: whether its residuals are only rounding, so that the dispersion tends to 0."""
        tape, family, perfect = fit.tape, fit.family, fit.tape.values(1)
        if family not in self._response_squares:
            # On the scale of the linear predictor. A logarithm is uncertain by the rounding of 1, however small it is.
            square = family.start * family.start + (0 if family.least_squares else 1)
            (squares,) = fit.rows.restrict(substitute([total_over_rows(square)], {Y: column_in(self.y)}))
            self._response_squares[family] = number(self._steps, squares, fit.n)
        pearson = number(tape, number_in(fit.pearson) / fit.unit)
        tape.call(
            selection.is_perfect,
            pool_squares=self._pool_squares,
            response_squares=self._response_squares[family],
            rss=pearson,
            theta=fit.theta,
            basis=fit.design.basis,
            members=self._members(group),
            turn=turn,
            out=perfect,
        )
        return perfect

    @cached_property
    def _sample_size(self) -> Node:
        """A criterion's n."""
        rows = self.frame.rows
        if not self.candidates.families[0].is_partial:
            return rows.count
        (events,) = rows.restrict([total_over_rows(column_in(self._covariates[0]))])
        return number_in(number(self._steps, events, rows.n))

    def _choose(
        self, tape: Tape, criteria: Sequence[Criterion], quantities: Mapping[str, Tile], examples: np.ndarray
    ) -> tuple[dict[str, Tile], dict[str, Tile], Tile]:
        """Each criterion's values and its choice, and the ranks.

        `examples` has a candidate for each entry of the columns. After a sweep an entry is the best of its size, and
        the column `numbers` says which that is.
        """
        n, p = self._sample_size, self.candidates.p[examples]
        slots = {name: column_in(column) for name, column in quantities.items()}
        slots |= {"k": table(self.candidates.k[examples]), "p": table(p), "n": n}
        if "rss" in quantities:
            slots.setdefault("loglik", gaussian_loglik(slots["rss"], n))
        if any("variance" in criterion.uses for criterion in criteria):
            largest = tape.values(2)
            tape.call(
                selection.largest_model,
                rss=quantities["rss"],
                statuses=quantities["status"],
                sizes=p.astype(float),
                out=largest,
            )
            slots["variance"] = number_in(largest, 0) / (n - number_in(largest, 1))
        nodes = [slots[str(one.splits)] if one.splits else one.value(slots) for one in criteria]
        *columns, ranks = Program(tape, len(p)).columns([*nodes, fill(_RANK, **slots)])
        if "numbers" in quantities:
            numbers, sizes = quantities["numbers"], np.bincount(self.candidates.p)[p].astype(float)
        else:
            numbers, sizes = tape.constant(self.candidates.originals[examples]), np.ones(len(p))
        values = {criterion.name: column for criterion, column in zip(criteria, columns, strict=True)}
        choices = {name: tape.values(len(selection.CHOICE)) for name in values}
        for name, column in values.items():
            tape.call(
                selection.choose,
                values=column,
                ranks=ranks,
                numbers=numbers,
                stands_for=sizes,
                statuses=quantities["status"],
                out=choices[name],
            )
        return values, choices, ranks

    def _take_from_sweeps(self, criteria: Sequence[Criterion]) -> None:
        """Choose without the separate fits. Lanes where a sweep is inaccurate take their choice."""
        tape, quick, flags = self.frame.tape, dict[str, Tile](), list[Tile]()
        if by_rss := [criterion for criterion in criteria if not criterion.splits]:
            best, poor = self._sweep()
            assert self.candidates.sweep
            quick |= self._choose(tape, by_rss, best, self.candidates.sweep.examples)[1]
            flags.append(poor)
        if validated := [criterion for criterion in criteria if criterion.splits]:
            # Where the sweeps are accurate every fit succeeds, and none is perfect.
            quantities = dict.fromkeys(("status", "loglik"), tape.columns(len(self.candidates)))
            quantities |= {name: one.swept for name, one in self._validations.items() if one.swept is not None}
            quick |= self._choose(tape, validated, quantities, self._everyone)[1]
            flags += [one.poor for one in self._validations.values()]
        poor = flags[0] if len(flags) == 1 else number(tape, apply("less", 0, total(map(number_in, flags))))
        fallback = tape.body()
        if not self._in_full:
            fallback.extend(self._steps)
        for name, choice in quick.items():
            fallback.call(selection.copy_where, value=poor, wanted=1.0, source=self.choices[name], out=choice)
        tape.call(play_if, poor, 1.0, fallback)
        self.choices |= quick

    def _sweep(self) -> tuple[dict[str, Tile], Tile]:
        """From one Gram matrix, the quantities of the best candidate of each size; and 1 [1] where that is poor."""
        tape, candidates, sweep = self.frame.tape, self.candidates, self.candidates.sweep
        assert sweep
        columns, offset = self._columns, candidates.offsets[0]
        if offset is not ZERO:
            columns = self.frame.columns([*candidates.pool, candidates.response - offset])
        matrices, poor = tape.values(int(candidates.p.max()) + 1, len(columns), len(columns)), tape.values(1)
        best = {name: tape.columns(len(sweep.examples)) for name in ("rss", "numbers", "status")}
        centred = tape.columns(*columns.shape[:2])
        tape.call(selection.prepare_sweep, columns, sweep.has_intercept, centred, matrix=matrices[0], poor=poor)
        tape.call(selection.sweep, matrices, **sweep.to_the_best._asdict(), rss=best["rss"], numbers=best["numbers"])
        return best, poor
