"""`study: selection`: which model each criterion chooses, and what that costs."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from coverlab import limits
from coverlab.data.batch import Batch
from coverlab.data.process import check_size
from coverlab.data.sample import Sample
from coverlab.data.user_calls import Caller
from coverlab.data.user_function import UserFunction
from coverlab.errors import InputError, at
from coverlab.estimators import criteria, nesting
from coverlab.estimators.contest import Contest, has_supremum, work
from coverlab.experiment import process as processes
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.grid import Scenario
from coverlab.experiment.models import ModelReader, read_criterion
from coverlab.experiment.user_code import user_function
from coverlab.population.density import Rule, rule
from coverlab.studies import measures
from coverlab.studies.plan import STATUS_SUMS, Cell, Finish, Plan, Published, Row, failure_rows
from coverlab.truth.projections import Projections, projections
from coverlab.truth.risk import Losses
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import intervals, selection, status, tally
from coverlab_kernels.statistics.selection import BARRED, CHOSEN, SEPARATIONS, STATE, VALUE

KEYS = (*processes.KEYS, "candidates", "family", "true_model", "criteria", "risk")
AVERAGE, EACH, ALL = "akaike_weights", "(candidates)", "(all)"
"""The method that mixes the candidates, the one that describes each, and the target of a measure of a whole criterion.
"""
_LOSS, _LEAST = len(selection.CHOICE), len(selection.CHOICE) + 1
"""For a candidate's cell, these fields hold the two halves of its optimism, and VALUE its loss."""
_PAIRS = (
    (BARRED, BARRED),
    (SEPARATIONS, SEPARATIONS),
    (_LOSS, _LOSS),
    (_LOSS, _LEAST),
    (_LEAST, _LEAST),
    (VALUE, VALUE),
)


@dataclass(frozen=True)
class Criterion:
    written: Any
    user: UserFunction | None = None

    @property
    def identity(self) -> str:
        return self.user.code if self.user else self.written


class SelectionPlan(Plan):
    PUBLISHED = (VALUE, CHOSEN, STATE)

    def __init__(self, experiment: Experiment, scenario: Scenario, frozen: Any = None) -> None:
        keys = experiment.keys
        self.process, scope = processes.build(experiment, scenario)
        models = ModelReader(self.process, scope, scenario, keys.get("family"))
        self.candidates = candidates = models.candidates(experiment.need("candidates"))
        check_size(self.process.n * (3 * len(candidates.pool) + 4), keys["candidates"].place)
        self.methods = self._criteria(
            keys.get("criteria") or Field([Field("aic", ""), Field("bic", "")], ""), experiment, scenario
        )
        self.verdicts = self._verdicts(scenario.choose(keys["true_model"]), models) if "true_model" in keys else {}
        self.fields, self.rule, self.pseudo_true = len(selection.CHOICE), None, None
        if experiment.flag("risk"):
            with at(keys["risk"].place):
                self.rule = self._rule()
                self.pseudo_true = Projections(**frozen) if frozen else self._projections(experiment)
            self.frozen, self.fields = asdict(self.pseudo_true), _LEAST + 1
            self.methods |= {AVERAGE: Criterion(AVERAGE), EACH: Criterion(EACH)}

    def _criteria(self, given: Field, experiment: Experiment, scenario: Scenario) -> dict[str, Criterion]:
        found: dict[str, Criterion] = {}
        for item in given.items():
            if isinstance(item.value, str):
                criterion = Criterion(label := read_criterion(item, self.candidates).name)
            else:
                own = {"python": item} if callable(item.value) else item.mapping(("name", "python"), ["python"])
                criterion = Criterion(item.plain(), user := user_function(own["python"], experiment, scenario))
                label = own["name"].text() if "name" in own else user.name
            if label in (*found, AVERAGE, EACH):
                raise item.error(f"two criteria are labelled '{label}'")
            found[label] = criterion
        return found

    def _verdicts(self, given: Field, models: ModelReader) -> dict[str, np.ndarray]:
        candidates = self.candidates
        if not isinstance(given.value, dict) and given.text() in candidates.labels:
            true = candidates.model(candidates.labels.index(given.text()))
        else:
            true = models.candidate(given)
        if true.response is not candidates.response:
            raise given.error("'true_model' must have the candidates' response")
        return nesting.verdicts(candidates, true, self.process)

    def _rule(self) -> Rule:
        candidates = self.candidates
        if len(candidates) > limits.CANDIDATES_IN_FULL or self.process.generator:
            raise InputError(
                f"'risk' takes at most {limits.CANDIDATES_IN_FULL:,} candidates, and data written as expressions"
            )
        found = rule(candidates.response, [*candidates.pool, *candidates.offsets], self.process, self.process.n)
        if any(family.discrete not in (None, found.discrete) for family, _, _ in candidates.groups):
            raise InputError(
                "of the response and the candidates one is discrete and one continuous, so there is no KL risk"
            )
        return found

    def _projections(self, experiment: Experiment) -> Projections:
        """Scenarios share them where the models and the data are the same. n matters only through those."""
        models = tuple(map(self.candidates.model, range(len(self.candidates))))
        key = "projections", models, tuple(self.process.variables.values()), self.process.clusters
        if key not in experiment.shared:
            experiment.shared[key] = projections(self.candidates, self.process)
        return experiment.shared[key]

    @property
    def design(self) -> Hashable:
        own = self.candidates
        models = own.response, own.pool, *map(tuple, (own.labels, own.members, own.families, own.offsets))
        return super().design, models, tuple((name, group.tobytes()) for name, group in self.verdicts.items())

    def cells_of(self, label: str) -> list[Cell]:
        return [Cell(label, target, math.nan) for target in (self.candidates.labels if label == EACH else [ALL])]

    def is_published(self, label: str) -> bool:
        return label not in (AVERAGE, EACH)

    def _built_in(self) -> list[criteria.Criterion]:
        return [
            criteria.CRITERIA[label]
            for label, criterion in self.methods.items()
            if self.is_published(label) and not criterion.user
        ]

    @property
    def nanoseconds(self) -> float:
        n, in_full = self.process.n, bool(self.rule or self.user_functions)
        risk = 6 * n * self.rule.size * len(self.candidates) if self.rule else 0
        return n * len(self.process.variables) / 2 + work(self.candidates, self._built_in(), n, in_full) + risk

    @property
    def doubles(self) -> int:
        groups = self.candidates.groups
        return super().doubles + self.process.n * sum(
            p + 3 + 3 * (self.rule.size if self.rule else 0) for _, _, p in groups
        )

    def attach(self, sample: Sample, records: Tile) -> list[Finish]:
        tape, finishes = sample.tape, []
        losses = (
            Losses(sample, self.rule, self.candidates, self.pseudo_true) if self.rule and self.pseudo_true else None
        )
        contest = Contest(
            sample.frame, self.candidates, self._built_in(), any(c.user for c in self.methods.values()), losses
        )
        found = contest.quantities

        def record(field: int, values: Tile, span: slice) -> None:
            tape.call(intervals.record, values, sample.tile, records[field : field + len(values), span])

        for label, span in self.spans().items():
            if label == EACH:
                for field, name in ((VALUE, "loss"), (STATE, "status"), (_LOSS, "gain"), (_LEAST, "excess")):
                    record(field, found[name][None], span)
            elif label == AVERAGE and losses:
                record(_LOSS, losses.averaged()[None], span)
                record(_LEAST, self._losses(found["loss"], tape.values(1), sample)[1:, None], span)
            elif user := self.methods[label].user:
                finishes.append(self._own(user, sample, found, span.start))
            else:
                record(0, contest.choices[label][:, None], span)
                if losses:
                    record(
                        _LOSS, self._losses(found["loss"], contest.choices[label][CHOSEN, None], sample)[:, None], span
                    )
        return finishes

    @staticmethod
    def _losses(losses: Tile, chosen: Tile, sample: Sample) -> Tile:
        found = sample.tape.values(2)
        sample.tape.call(selection.chosen_and_least, losses, chosen, found)
        return found

    def _own(self, user: UserFunction, sample: Sample, found: dict[str, Tile], cell: int) -> Finish:
        """The user's criterion gives a value for each candidate."""
        caller, k = (
            Caller(
                user,
                sample.process,
                ["loglik", "k", "n", "rng", "data", "candidates"],
                ("criterion", user.name),
                sample.collect_data,
            ),
            self.candidates.k,
        )
        collected = {name: sample.collect(found[name][None]) for name in found.keys() & {"loglik", "status", "loss"}}

        def finish(batch: Batch, records: np.ndarray) -> None:
            own, out = {name: get(batch)[0].T for name, get in collected.items()}, records[:, cell]
            fitted = has_supremum(own["status"])
            values, labels = np.full(fitted.shape, np.nan), tuple(self.candidates.labels)

            def take(r: int, result: Any) -> None:
                if hasattr(result, "reindex") and set(result.index) == set(labels):
                    result = result.reindex(labels)
                elif hasattr(result, "reindex"):
                    result = result.reindex(range(len(k))) if set(result.index) == set(range(len(k))) else None
                if np.shape(result) != k.shape:
                    raise InputError(
                        f"{user.name} must return one number for each of the {len(k)} candidates", user.place
                    )
                values[r] = result

            shared = {"k": k.astype(float), "n": sample.n, "candidates": labels}
            failures = caller.each(
                batch, take, shared, loglik=np.ascontiguousarray(np.where(fitted, own["loglik"], np.nan))
            )
            able = fitted & ~np.isnan(values)
            # As for the other criteria, a tie between perfect fits goes to the smallest.
            ordered, ranks = np.where(able, values, np.inf), np.where(np.isposinf(own["loglik"]), k, np.inf)
            chosen, rows = np.lexsort((ranks, ordered))[:, 0], np.arange(len(values))
            some = ordered[rows, chosen] < np.inf
            out[[VALUE, CHOSEN]] = np.where(some, [values[rows, chosen], chosen], np.nan)
            out[BARRED], out[SEPARATIONS] = (~able).sum(1), (own["status"] == status.SEPARATED).sum(1)
            out[STATE] = np.where(some, status.OK, status.NOT_ESTIMABLE)
            out[STATE, list(failures)] = list(failures.values())
            if "loss" in own:
                out[_LOSS], out[_LEAST] = (
                    np.where(some, own["loss"][rows, chosen], np.nan),
                    np.fmin.reduce(own["loss"], 1),
                )

        return finish

    def tally(self, records: np.ndarray, centres: np.ndarray) -> np.ndarray:
        tape = Tape(eager=True)
        tiles, spans = tape.tiles(measures.whole_tiles(records)), -(-records.shape[2] // tally.SPAN)
        pairs, per_span = np.array(_PAIRS[: 2 if self.fields <= _LOSS else None]), tally.SPAN // tape.width
        sums = tape.values(spans, records.shape[1], 4 * len(_PAIRS) + len(status.NAMES))
        tape.call(tally.products, records=tiles, pairs=pairs, per_span=per_span, out=sums)
        tape.call(tally.statuses, tiles, per_span, sums[:, :, 4 * len(_PAIRS) :])
        counts = np.zeros((spans, records.shape[1], len(self.candidates)))
        for label, span in self.spans().items():
            if self.is_published(label):
                tape.call(tally.histogram, np.ascontiguousarray(records[CHOSEN, span.start]), span.start, counts)
        return np.concatenate([np.asarray(sums).sum(-1), counts], axis=2)

    @property
    def sum_names(self) -> tuple[str, ...]:
        products = (f"{part} of fields {a}, {b}" for a, b in _PAIRS for part in ("count", "first", "second", "product"))
        return *products, *STATUS_SUMS, *(f"chose {number}" for number in range(len(self.candidates)))

    def measures(self) -> Iterable[str]:
        return [
            "selected",
            "failed",
            *self.verdicts,
            *(("kl_risk", "efficiency", "closest", "optimism") if self.rule else ()),
        ]

    def summary(self, sums: np.ndarray, centres: np.ndarray, count: int) -> list[Row]:
        rows: list[Row] = []
        with np.errstate(all="ignore"):
            for c, (cell, own) in enumerate(zip(self.cells, sums, strict=True)):
                products, states, counts = np.split(own, [4 * len(_PAIRS), 4 * len(_PAIRS) + len(status.NAMES)])
                # For each pair: how many have both, the sum of the first, of the second, and of their product.
                barred, separated, loss, both, least, value = products.reshape(-1, 4)
                found: dict[str, Any] = {}
                if cell.method == EACH and self.pseudo_true:
                    c -= self.spans()[EACH].start
                    optimism = _average(both[1] + both[2], loss[3] + 2 * both[3] + least[3], both[0])
                    found = {"kl_risk": _mean(value), "optimism": optimism}
                    if self.pseudo_true.has_halves:
                        found |= {"optimism_gain": _mean(loss), "optimism_loss": _mean(least)}
                    # A separated fit is in all these measures, so it is not among the failures.
                    is_separated = np.arange(len(states)) == status.SEPARATED
                    found["separated"] = measures.share(states[is_separated].sum(), np.array(count)[()])
                    states = np.where(is_separated, 0, states)
                    found |= {"k": (self.candidates.k[c], 0.0, 0), "trace": (*self.pseudo_true.traces[c], 0)}
                elif self.rule:
                    squares = np.array([least[3], both[3], loss[3]])
                    found = {
                        "kl_risk": _mean(loss),
                        "efficiency": measures.ratio(both[2], both[1], tuple(squares), both[0]),
                    }
                    if np.isinf(both[1]):
                        found["efficiency"] = both[2] / both[1], 0.0, both[0]
                if self.is_published(cell.method):
                    shares = zip(*(part.tolist() for part in measures.share(counts, counts.sum())[:2]), strict=True)
                    rows += [
                        (cell.method, name, cell.level, "selected", *share, counts.sum())
                        for name, share in zip(self.candidates.labels, shares, strict=True)
                    ]
                    nearest = self.pseudo_true
                    groups = self.verdicts | ({"closest": [nearest.closest, *nearest.as_close]} if nearest else {})
                    found |= {name: measures.share(counts[group].sum(), counts.sum()) for name, group in groups.items()}
                    found |= {"failed_candidates": _mean(barred), "separated_candidates": _mean(separated)}
                rows += [(*cell, name, *measure) for name, measure in found.items()]
                rows += failure_rows(cell, states, count) if cell.method != AVERAGE else []
        return rows

    def published(self, records: np.ndarray) -> Published:
        chosen = np.nan_to_num(records[CHOSEN], nan=len(self.candidates))
        return Published([records[VALUE], None, None, None], ([*self.candidates.labels, ""], chosen))

    def restore(self, published: Published, records: np.ndarray) -> None:
        assert published.targets
        names, positions = published.targets
        numbers = {label: number for number, label in enumerate(self.candidates.labels)}
        records[VALUE] = published.values[0]
        records[CHOSEN] = np.array([numbers.get(name, np.nan) for name in names])[positions]


def _mean(sums: np.ndarray) -> measures.Measure:
    return _average(sums[1], sums[3], sums[0])


def _average(total: np.ndarray, squares: np.ndarray, used: np.ndarray) -> measures.Measure:
    """One infinite loss shows for certain that the expected loss is infinite."""
    value, error, used = measures.average(total, squares, used)
    return value, np.where(np.isinf(value), 0.0, error)[()], used
