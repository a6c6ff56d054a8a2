"""Cox's partial likelihood, from running sums over the risk sets.

Rows are in the order of falling time, with the censored before the failures at one time, so each risk set is the rows
so far. The failures at one time are a *group*, and any other row is a group by itself.

A risk set's mean and sum of squares are updated as in Welford's method, from each row's deviation from the mean of the
rows before it. So the information is a sum of squares with no subtraction, and stays accurate as a monotone likelihood
levels off.

Efron's rule gives a group of d failures d terms. With c = 0, 1/d, ..., each has the risk set (1 - c) (all the rows so
far) + c (those before the group). The second part's share of that is called kappa.
"""

import math
from typing import Annotated

from coverlab_kernels.numerics.elementary import exp, log
from coverlab_kernels.numerics.linalg import combination, copy, cross, dot, gram, solve
from coverlab_kernels.numerics.sorting import fill, ranks, room, sort  # noqa: F401 (`room` is in a shape)
from coverlab_kernels.simd.jit import inline, kernel, routine
from coverlab_kernels.simd.lanes import any_lane, as_bits, as_real, fma, larger, like, to_integer, to_real, where
from coverlab_kernels.simd.rows import gather, offsets, pick, scatter
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Scratch
from coverlab_kernels.statistics.status import NO_MAXIMUM, NOT_CONVERGED, OK, SEPARATED, flag

GROUPS = ("mass", "failing", "tied", "share", "terms")
MASS, FAILING, TIED, SHARE, TERMS = range(len(GROUPS))
"""A row's frequency times its weight; the same if it fails, else 0; and 1 if it is in the group of the row before.

Then, in a group's last row: its failing mass over the number of its terms, and that number.
"""
SUMS = ("risk", "part", "earlier", "fall", "own", "rest", "kappa", "between", "own_kappa", "rest_kappa")
RISK, PART, EARLIER, FALL, OWN, REST, KAPPA, BETWEEN, OWN_KAPPA, REST_KAPPA = range(len(SUMS))
"""exp(eta) in the current unit; the row's part of the risk so far, and the earlier rows'; the old unit over the new.

Then, in a group's last row, sums over its terms of the share times: (1 - c) / S, which is the hazard for its own rows;
c / S, which the rows before it have too; kappa; kappa (1 - kappa); and the two hazards times kappa. S is the term's
risk. Those from `REST` on are kept only where some group has several terms.
"""

_HEADROOM = 200.0  # a linear predictor that is so far above the unit's becomes the unit's
_UNRESOLVED = 1e14
"""A coefficient's variance times its column's sum of squares is about 1 at a maximum, and above this on a plateau."""


@routine
def _order_by_bits(time: In, event: In, keys: Scratch, order: Out) -> None:
    """Sort keys that are the time's bits, with the last few replaced by whether it is censored and by the row."""
    n, rows = len(order), len(keys) - 1
    for i in range(n):
        usable = where((time[i] > 0.0) & (time[i] < math.inf), time[i], 0.0)
        tail = to_integer(where(event[i] > 0.0, like(time, i), like(time, i + len(keys))))
        keys[i] = as_real(((as_bits(usable) | (2 * rows + 1)) ^ (2 * rows + 1)) | tail)
    for i in range(n, len(keys)):
        keys[i] = like(keys, math.inf)
    sort(keys, n)
    for i in range(n):
        order[n - 1 - i] = to_real(as_bits(keys[i]) & rows)


@kernel
def order_rows(
    time: Annotated[In, "n"],
    event: Annotated[In, "n"],
    keys: Annotated[Scratch, "room(n)"],
    ordered_time: Annotated[Out, "n"],
    order: Annotated[Out, "n"],
) -> None:
    """The rows' positions in order, and their times. Times that differ only in their last bits go by their ranks."""
    _order_by_bits(time, event, keys, order)
    last, disorder = like(time, math.inf), like(time, 0.0)
    for i in range(len(order)):
        ordered_time[i] = pick(time, order[i])
        last, disorder = ordered_time[i], where(ordered_time[i] > last, 1.0, disorder)
    if any_lane(disorder > 0.0):
        fill(time, keys)
        sort(keys, len(time))
        ranks(time, keys, ordered_time)
        for i in range(len(order)):
            keys[i] = fma(ordered_time[i] + where(event[i] > 0.0, ordered_time[i], ordered_time[i] + 1.0), len(keys), i)
        sort(keys, len(time))
        for i in range(len(order)):
            order[i] = to_real(to_integer(keys[len(order) - 1 - i]) & (len(keys) - 1))
            ordered_time[i] = pick(time, order[i])


@kernel
def in_order(columns: Annotated[In, "p, n"], order: Annotated[In, "n"], out: Annotated[Out, "p, n"]) -> None:
    for j in range(len(columns)):
        column = columns[j]
        for i in range(len(order)):
            out[j, i] = gather(column, offsets(to_integer(order[i]), column))


@kernel
def group_rows(
    time: Annotated[In, "n"],
    event: Annotated[In, "n"],
    masses: Annotated[In, "n"] | None,
    counts: Annotated[In, "n"] | None,
    efron: bool,
    groups: Annotated[Out, GROUPS, "n"],
    most_terms: Annotated[Out, 1],
    status: Annotated[InOut, 1],
) -> None:
    """For rows in order, each of which counts as `counts` tied rows. One that is in no risk set gets no mass."""
    n, most = len(time), like(time, 1.0)
    failed = failures = tied = like(time, 0.0)
    for i in range(n):
        mass = like(time, 1.0) if masses is None else masses[i]
        count = like(time, 1.0) if counts is None else counts[i]
        failing = where((event[i] > 0.0) & (mass > 0.0), mass, 0.0)
        groups[MASS, i], groups[FAILING, i], groups[TIED, i] = mass, failing, tied
        failed, failures = fma(tied, failed, failing), fma(tied, failures, where(failing > 0.0, count, 0.0))
        following = min(i + 1, n - 1)
        tied = where((event[i] > 0.0) & (time[following] == time[i]), 1.0 if i + 1 < n else 0.0, 0.0)
        terms = where(tied > 0.0, 1.0, larger(failures, 1.0)) if efron else like(time, 1.0)
        groups[SHARE, i], groups[TERMS, i] = where(tied > 0.0, 0.0, failed / terms), terms
        most = larger(most, terms)
    most_terms[0], seen = most, like(time, 0.0)
    for i in range(n - 1, -1, -1):
        seen += groups[FAILING, i]
        groups[MASS, i] = where(seen > 0.0, groups[MASS, i], 0.0)
        if not any_lane(seen == 0.0):
            break
    status[0] = flag(status[0], seen == 0.0, NO_MAXIMUM)


@inline
def _add_efrons_terms(groups: In, sums: InOut, i: int, total: Lanes, before: Lanes, loglik: Out | None) -> None:
    """Those of row i after the first. The risk is `total` with its group, and `before` without."""
    own, terms, j = sums[OWN, i], groups[TERMS, i], 1.0
    rest = kappas = between = own_kappa = rest_kappa = like(total, 0.0)
    while any_lane(terms > j):
        share, c = where(terms > j, groups[SHARE, i], 0.0), where(terms > j, j / terms, 0.0)
        risk = where(terms > j, fma(c, before, (1.0 - c) * total), 1.0)
        inverse = 1.0 / risk
        hazard, kappa = share * inverse, c * before * inverse
        own, rest = fma(1.0 - c, hazard, own), fma(c, hazard, rest)
        kappas, between = fma(share, kappa, kappas), fma(share * kappa, 1.0 - kappa, between)
        own_kappa, rest_kappa = fma((1.0 - c) * hazard, kappa, own_kappa), fma(c * hazard, kappa, rest_kappa)
        if loglik is not None:
            loglik[0] -= share * log(risk)
        j += 1.0
    sums[OWN, i], sums[REST, i], sums[KAPPA, i], sums[BETWEEN, i] = own, rest, kappas, between
    sums[OWN_KAPPA, i], sums[REST_KAPPA, i] = own_kappa, rest_kappa


@kernel
def add_risks(
    columns: Annotated[In, "p, n"],
    offset: Annotated[In, "n"] | None,
    theta: Annotated[In, "p"],
    groups: Annotated[In, GROUPS, "n"],
    most_terms: Annotated[In, 1],
    sums: Annotated[Out, SUMS, "n"],
    loglik: Annotated[Out, 1] | None,
) -> None:
    """The `SUMS` and the log partial likelihood at theta. Risks are in a unit that rises, so that none overflows."""
    has_ties, log_unit = any_lane(most_terms[0] > 1.0), like(groups, -1e300)
    total = before = failed = like(groups, 0.0)
    if loglik is not None:
        loglik[0] = like(groups, 0.0)
    for i in range(groups.shape[1]):
        mass, eta, fall = groups[MASS, i], combination(columns, theta, i), like(groups, 1.0)
        if offset is not None:
            eta += offset[i]
        rise = where(mass > 0.0, eta - log_unit, 0.0)
        if any_lane(rise > _HEADROOM):
            rises = rise > _HEADROOM
            fall, log_unit = where(rises, exp(-rise), 1.0), where(rises, eta, log_unit)
            if loglik is not None:
                loglik[0] -= where(rises, groups[TIED, i] * failed * rise, 0.0)
            total, before, rise = total * fall, before * fall, where(rises, 0.0, rise)
        risk, earlier = where(mass > 0.0, exp(rise), 0.0), total
        total = fma(mass, risk, total)
        inverse = 1.0 / larger(1e-300, total)
        sums[RISK, i], sums[PART, i], sums[EARLIER, i] = risk, mass * risk * inverse, earlier * inverse
        sums[FALL, i], sums[OWN, i] = fall, groups[SHARE, i] * inverse
        if loglik is not None:
            failed = fma(groups[TIED, i], failed, groups[FAILING, i])
            loglik[0] += groups[FAILING, i] * rise - groups[SHARE, i] * log(larger(1e-300, total))
        if has_ties:
            before = where(groups[TIED, i] > 0.0, before, earlier)
            _add_efrons_terms(groups, sums, i, total, before, loglik)


@routine
def _weigh_deviations(groups: In, sums: In, has_ties: bool, slopes: Out, curvatures: Out, hazards: Out | None) -> None:
    """The factors of a row's deviation in the gradient, and of its square in the information; its cumulative hazard."""
    hazard = pending = owed = like(groups, 0.0)
    for i in range(groups.shape[1] - 1, -1, -1):
        tied, failing = groups[TIED, i], groups[FAILING, i]
        hazard += sums[OWN, i]
        if has_ties:
            pending, owed = pending + sums[REST, i], owed - (groups[SHARE, i] * groups[TERMS, i] - sums[KAPPA, i])
        else:
            owed -= groups[SHARE, i]
        slopes[i] = fma(sums[PART, i], owed, failing)
        curvatures[i] = groups[MASS, i] * sums[RISK, i] * sums[EARLIER, i] * hazard
        if hazards is not None:
            hazards[i] = hazard
        if has_ties:
            hazard, pending = fma(1.0 - tied, pending, hazard), tied * pending * sums[FALL, i]
        hazard, owed = hazard * sums[FALL, i], tied * (owed + failing)


@kernel
def differentiate(
    columns: Annotated[In, "p, n"],
    groups: Annotated[In, GROUPS, "n"],
    most_terms: Annotated[In, 1],
    sums: Annotated[In, SUMS, "n"],
    deviations: Annotated[Out, "p, n"],
    moves: Annotated[Out, "p, n"],
    factors: Annotated[Out, "2, n"],
    between: Annotated[Scratch, "p, p"],
    gradient: Annotated[Out, "p"],
    information: Annotated[Out, "p, p"],
) -> None:
    """The gradient and the information's lower triangle. `moves` is how far a row's group has so far moved the mean."""
    has_ties = any_lane(most_terms[0] > 1.0)
    for j in range(len(columns)):
        mean = lost = move = like(groups, 0.0)  # Kahan's sum, since rows of little risk still move the mean
        for i in range(groups.shape[1]):
            deviations[j, i] = deviation = (columns[j, i] - mean) - lost
            change = fma(sums[PART, i], deviation, lost)
            moved = mean + change
            mean, lost = moved, change - (moved - mean)
            if has_ties:
                moves[j, i] = move = fma(groups[TIED, i], move, sums[PART, i] * deviation)
    _weigh_deviations(groups, sums, has_ties, factors[0], factors[1], None)
    cross(deviations, factors[0], None, gradient)
    gram(deviations, factors[1], information)
    if has_ties:
        gram(moves, sums[BETWEEN], between)
        for j in range(len(columns)):
            for k in range(j + 1):
                information[j, k] += between[j, k]


@kernel
def residuals(
    columns: Annotated[In, "p, n"],
    groups: Annotated[In, GROUPS, "n"],
    most_terms: Annotated[In, 1],
    sums: Annotated[In, SUMS, "n"],
    deviations: Annotated[In, "p, n"],
    moves: Annotated[In, "p, n"],
    order: Annotated[In, "n"],
    work: Annotated[Scratch, "3, n"],
    observed: Annotated[Out, "p, n"],
    expected: Annotated[Out, "p, n"],
    martingale: Annotated[Out, "n"],
) -> None:
    """In the sample's own order, and without the rows' weights. A score residual is `observed` less `expected`.

    Those are x less the risk set's mean: at the row's failure, and summed over its hazard.
    """
    has_ties, hazards = any_lane(most_terms[0] > 1.0), work[2]
    _weigh_deviations(groups, sums, has_ties, work[0], work[1], hazards)
    for i in range(len(order)):
        residual = where(groups[FAILING, i] > 0.0, 1.0, 0.0) - sums[RISK, i] * hazards[i]
        scatter(martingale, offsets(to_integer(order[i]), martingale), residual)
    for j in range(len(columns)):
        means = pending = at_failure = like(groups, 0.0)  # `means` is the hazard's sum of the risk sets' means
        for i in range(len(order) - 1, -1, -1):
            x, tied, share = columns[j, i], groups[TIED, i], groups[SHARE, i]
            mean = fma(-sums[EARLIER, i], deviations[j, i], x)
            means, at_failure = fma(sums[OWN, i], mean, means), where(share > 0.0, mean, at_failure)
            if has_ties:
                means -= sums[OWN_KAPPA, i] * moves[j, i]
                pending += sums[REST, i] * mean - sums[REST_KAPPA, i] * moves[j, i]
                at_failure -= where(share > 0.0, sums[KAPPA, i] / (share * groups[TERMS, i]) * moves[j, i], 0.0)
            place = offsets(to_integer(order[i]), martingale)
            scatter(observed[j], place, where(groups[FAILING, i] > 0.0, x - at_failure, 0.0))
            scatter(expected[j], place, sums[RISK, i] * fma(hazards[i], x, -means))
            means, pending = fma(1.0 - tied, pending, means) * sums[FALL, i], tied * pending * sums[FALL, i]


@kernel
def flag_plateau(
    gradient: Annotated[In, "p"],
    root: Annotated[In, "p, p"],
    squares: Annotated[In, "p, p"],
    step: Annotated[Scratch, "p"],
    status: Annotated[InOut, 1],
) -> None:
    """One long step can land so far along a monotone likelihood that Newton's method finds nothing left to gain.

    The next step is then still long, or the information has gone. `squares` is the columns' Gram matrix.
    """
    copy(gradient, step)
    solve(root, step)
    for j in range(len(step)):
        has_no_information = dot(root[j:, j], root[j:, j]) * squares[j, j] > _UNRESOLVED
        is_moving = (status[0] == OK) & (step[j] * step[j] * squares[j, j] > 1e-4)
        ended = (status[0] == OK) | (status[0] == NOT_CONVERGED)
        status[0] = where(is_moving | (ended & has_no_information), SEPARATED, status[0])
