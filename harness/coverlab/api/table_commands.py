"""The commands `bootstrap` and `select`, on the user's table."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import coverlab
from coverlab.api.options import TableFile, number, whole_number
from coverlab.errors import InputError

Missing = Annotated[str, Option(help="refuse, or drop the rows.")]


def bootstrap(
    table: TableFile,
    statistic: Annotated[str, Argument(help="Such as 'median(y)' or 'cor(x, y)'.")],
    interval: Annotated[str, Option(help="percentile, basic, normal, bc, bca, studentized, ...")] = "percentile",
    scheme: Annotated[str, Option("--bootstrap", help="pairs, bayesian or block.")] = "pairs",
    resamples: Annotated[int | None, whole_number("Default: 999, or more if the level needs them.")] = None,
    level: Annotated[float, number("The confidence level.")] = 0.95,
    cluster: Annotated[str | None, Option(help="The column of cluster labels. Whole clusters are resampled.")] = None,
    length: Annotated[int | None, whole_number("A block's rows. Default: the cube root of their number.")] = None,
    seed: Annotated[int, whole_number("Of the resamples.")] = 1,
    missing: Missing = "refuse",
) -> None:
    """Bootstrap a statistic of a table."""
    options: dict[str, Any] = {"bootstrap": scheme} | ({} if length is None else {"length": length})
    found = coverlab.bootstrap(statistic, table, interval, resamples, level, seed, cluster, missing, **options)
    units = f" by {cluster}" if cluster else ""
    print(f"{statistic}  ({scheme} bootstrap{units}, {len(found.draws):,} resamples; {interval} interval at {level:g})")
    _say_dropped(found.dropped)
    if found.failed_resamples:
        print(f"{found.failed_resamples:,} resamples failed.")
    if found.status != "ok":
        print(f"Status: {found.status}")
    print()
    for name in ("estimate", "se", "lower", "upper"):
        print(f"{name:10}{getattr(found, name):.6g}")
    if found.status not in ("ok", "boundary"):
        raise typer.Exit(1)


def select(
    table: TableFile,
    formulas: Annotated[list[str], Argument(help="The candidates, such as 'y ~ x' 'y ~ x + z'.")],
    subsets: Annotated[bool, Option("--subsets", help="Compare every subset of one formula's terms.")] = False,
    nested: Annotated[bool, Option("--nested", help="Compare its first term, its first two, and so on.")] = False,
    family: Annotated[str | None, Option(help="Default: gaussian.")] = None,
    criteria: Annotated[str, Option(help="With commas between them: aic, aicc, bic, hq, tic, cp, ...")] = "aic,bic",
    cv: Annotated[int | None, whole_number("Add a cross-validation with so many folds.")] = None,
    ties: Annotated[str | None, Option(help="efron or breslow, for Cox models.")] = None,
    seed: Annotated[int, whole_number("Of the folds.")] = 1,
    missing: Missing = "refuse",
) -> None:
    """Compare models on a table by AIC, BIC and their relatives."""
    kinds = [kind for kind, asked in (("subsets", subsets), ("nested", nested)) if asked]
    if len(kinds) > 1 or (len(formulas) == 1) != bool(kinds):
        raise InputError("give several formulas, or one with either --subsets or --nested")
    asked = [*(name.strip() for name in criteria.split(",")), *([] if cv is None else [{"cv": cv}])]
    compared = coverlab.select(
        {kinds[0]: formulas[0]} if kinds else formulas, table, family, asked, missing, seed, ties
    )
    _say_dropped(compared.attrs["dropped"])
    print(compared.rename_axis(None).to_string(float_format="{:.3f}".format, na_rep="undefined"))
    if compared["loglik"].isna().all():
        raise typer.Exit(1)


def _say_dropped(rows: int) -> None:
    if rows:
        print(f"{rows:,} rows with missing values were dropped.")
