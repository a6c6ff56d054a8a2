"""The highest log-likelihood when some parameters are held at given values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from coverlab.estimators.design import Design
from coverlab.estimators.families import Family, raw
from coverlab.estimators.fitting import Fit
from coverlab.estimators.likelihood import FamilyOnRows
from coverlab.estimators.survival_fits import kind_of_fit
from coverlab.expressions.graph import Node, substitute, total_over_rows
from coverlab_kernels.runtime.tape import Tape, Tile


def highest_loglik(
    tape: Tape,
    fit: Fit,
    design: Design,
    offset: Tile | None,
    scalars: Mapping[int, Node],
    covariates: Sequence[Tile] = (),
) -> tuple[Tile, Tile]:
    """That log-likelihood [1] of the fit's responses, and the status [1] of the search for it.

    The design has the columns whose coefficients are free, and the offset [n] has the rest of the linear predictor.
    `scalars` has values for some of the full family's, by position. They may read more `covariates` than the fit does.
    """
    family, covariates = _with_scalars_held(fit.full_family, scalars), [*fit.covariates, *covariates]
    theta, status = tape.values(0), tape.values(1)
    if design.p and fit.family.with_dispersion:  # the coefficients do not depend on it
        again = Fit(tape, fit.family, design, fit.y, offset, covariates=covariates)
        if not scalars:
            return again.loglik, again.status
        theta, status = again.theta, again.status
    elif design.p or family.scalars or family.is_partial:
        family = family if design.p else replace(family, mean=None)
        again = kind_of_fit(family)(tape, family, design, fit.y, offset, None, covariates)
        return again.loglik, again.status
    on_rows, loglik = FamilyOnRows(tape, family, design, fit.y, offset, covariates), tape.values(1)
    on_rows.write(tape, [(total_over_rows(on_rows.weight * family.loglik), loglik)], theta)
    return loglik, status


def _with_scalars_held(family: Family, held: Mapping[int, Node]) -> Family:
    """The values are on the scalars' own scales. Those that are left are numbered afresh, and none is relative."""
    if not held:
        return family
    free = {k: replace(scalar, relative=False) for k, scalar in enumerate(family.scalars) if k not in held}
    values = {k: scalar.natural(j) for j, (k, scalar) in enumerate(free.items())} | dict(held)
    old = dict(enumerate(family.unconstrained([values[k] for k in sorted(values)])))
    old |= {k: raw(j) for j, k in enumerate(free) if not family.scalars[k].relative}
    replacements = {raw(k): node for k, node in old.items()}
    law = family.law and family.law._replace(parameters=tuple(substitute(family.law.parameters, replacements)))
    return replace(
        family,
        loglik=substitute([family.loglik], replacements)[0],
        start=family.start * held[0] if family.censored else family.start,  # a Weibull's eta is near -shape log(t)
        scalars=tuple(free.values()),
        law=law,
        roles=family.roles and tuple(family.roles[k] for k in free),
        working_weight=None,
        information=(),
    )
