"""The records and running sums of a selection study."""

from collections.abc import Iterable, Mapping

import numpy as np

from coverlab.measures.monte_carlo import Pairs, Terms
from coverlab.measures.sums import CandidateSums, ChoiceSums
from coverlab.studies.plan import STATUS_SUMS
from coverlab.studies.running_sums import whole_tiles
from coverlab_kernels.runtime.processor import PROCESSOR
from coverlab_kernels.runtime.step import BackEnd
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.statistics import status, tally
from coverlab_kernels.statistics.selection import BARRED, CHOICE, CHOSEN, SEPARATIONS, VALUE

LOSS, LEAST_LOSS, MODEL_ERROR = range(len(CHOICE), len(CHOICE) + 3)
"""With `risk`, a criterion's fields after its CHOICE."""
CANDIDATE_LOSS, GAIN, SHORTFALL = VALUE, LOSS, LEAST_LOSS
"""What a candidate's cell has in those places."""

_OF_CHOICES = ((BARRED, BARRED), (SEPARATIONS, SEPARATIONS))
_OF_RISK = ((LOSS, LOSS), (LOSS, LEAST_LOSS), (LEAST_LOSS, LEAST_LOSS), (VALUE, VALUE), (MODEL_ERROR, MODEL_ERROR))
_PAIRS = (*_OF_CHOICES, *_OF_RISK)
"""The fields whose products are summed."""
_PARTS = ("count", "first", "second", "product")
_STATUSES = slice(len(_PARTS) * len(_PAIRS), len(_PARTS) * len(_PAIRS) + len(STATUS_SUMS))


def _names(pairs: Iterable[tuple[int, int]]) -> list[str]:
    return [f"{part} of fields {a}, {b}" for a, b in pairs for part in _PARTS]


RISK_SUMS = frozenset(_names(_OF_RISK))
"""They are 0 in a study without `risk`."""


def sum_names(candidates: int) -> tuple[str, ...]:
    return *_names(_PAIRS), *STATUS_SUMS, *(f"chose {number}" for number in range(candidates))


def running_sums(
    records: np.ndarray, candidates: int, choosing_cells: Iterable[int], back_end: BackEnd = PROCESSOR
) -> np.ndarray:
    """[span, cell, sum] of records [field, cell, replicate]."""
    tape, (fields, cells, count) = Tape(eager=True, back_end=back_end), records.shape
    tiles, per_span, spans = tape.tiles(whole_tiles(records)), tally.SPAN // tape.width, -(-count // tally.SPAN)
    by_lane = tape.values(spans, cells, _STATUSES.stop)
    pairs = np.array(_PAIRS if fields > LOSS else _OF_CHOICES)
    tape.call(tally.products, records=tiles, pairs=pairs, per_span=per_span, out=by_lane)
    tape.call(tally.statuses, tiles, per_span, by_lane[:, :, _STATUSES])
    choices = np.zeros((spans, cells, candidates))
    for cell in choosing_cells:
        tape.call(tally.histogram, np.ascontiguousarray(records[CHOSEN, cell]), cell, choices)
    return np.concatenate([np.asarray(by_lane).sum(-1), choices], axis=2)


def status_counts(sums: np.ndarray) -> np.ndarray:
    """[cell, status]."""
    return sums[:, _STATUSES]


def choice_sums(sums: np.ndarray, verdicts: Mapping[str, np.ndarray], closest: np.ndarray) -> ChoiceSums:
    return ChoiceSums(
        choices=sums[:, _STATUSES.stop :],
        verdicts=verdicts,
        closest=closest,
        barred_candidates=_terms(sums, BARRED),
        separated_candidates=_terms(sums, SEPARATIONS),
        losses=_terms(sums, LOSS),
        with_least_losses=_pairs(sums, LOSS, LEAST_LOSS),
        model_errors=_terms(sums, MODEL_ERROR),
    )


def candidate_sums(sums: np.ndarray, count: int, parameters: np.ndarray, traces: np.ndarray) -> CandidateSums:
    """`traces` is [candidate, 2]: each with its error."""
    return CandidateSums(
        attempted=np.full(len(sums), count),
        separated=status_counts(sums)[:, int(status.SEPARATED)],
        losses=_terms(sums, CANDIDATE_LOSS),
        model_errors=_terms(sums, MODEL_ERROR),
        gains=_terms(sums, GAIN),
        shortfalls=_terms(sums, SHORTFALL),
        halves=_pairs(sums, GAIN, SHORTFALL),
        parameters=parameters,
        traces=traces[:, 0],
        trace_errors=traces[:, 1],
    )


def _parts(sums: np.ndarray, first: int, second: int) -> np.ndarray:
    """[_PARTS, cell] for that pair of fields."""
    start = len(_PARTS) * _PAIRS.index((first, second))
    return sums[:, start : start + len(_PARTS)].T


def _terms(sums: np.ndarray, field: int) -> Terms:
    parts = _parts(sums, field, field)
    return Terms(used=parts[0], total=parts[1], squares=parts[3])


def _pairs(sums: np.ndarray, first: int, second: int) -> Pairs:
    used, first_total, second_total, products = _parts(sums, first, second)
    return Pairs(used, first_total, second_total, _terms(sums, first).squares, products, _terms(sums, second).squares)
