"""The command line: thin doors to the Python functions, which are imported only when they are used."""

import atexit
import gc
import importlib
import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import coverlab
from coverlab.api import starting_commands, table_commands
from coverlab.api.options import StrictCommand, TableFile, number, whole_number
from coverlab.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
command = partial(app.command, cls=StrictCommand)
Option = typer.Option
File = Annotated[Path, typer.Argument(help="An experiment file.")]
Folder = Annotated[Path, typer.Argument(help="A folder of results.")]
Replicates = Annotated[float | None, number("Replicates a scenario, in place of the file's.")]
Threads = Annotated[int | None, whole_number("Default: every core.")]
Format = Annotated[str, Option("--format", help="text, markdown, latex, csv or html.")]
Measures = Annotated[
    list[str] | None, Option("--measures", "--measure", help="Names with commas between them, or all.")
]
Rows = Annotated[list[str] | None, Option(help="Grid names, method, target, level or measure.")]
Columns = Annotated[list[str] | None, Option(help="Likewise.")]
Labels = Annotated[
    list[str] | None, Option("--label", metavar="NAME=TEXT", help="Print a name otherwise, as in hc3=HC3.")
]


def _version(asked: bool) -> None:
    if asked:
        print(f"coverlab {coverlab.__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Simulation studies of intervals, model selection and divergence. Start with: coverlab new > study.yaml"""


def _import_the_engine() -> None:
    """Its modules last as long as the process. Searching them for garbage would take a fifth of a brief run."""
    gc.disable()
    try:
        importlib.import_module("coverlab.api.commands")
    finally:
        gc.freeze()
        gc.enable()


@command()
def run(
    file: File,
    out: Annotated[Path | None, Option(help="Default: results/<name>.")] = None,
    threads: Threads = None,
    replicates: Replicates = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Discard the folder's earlier results.")] = False,
    redo: Annotated[list[str] | None, Option(metavar="METHOD", help="Compute a method again, after a change.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="METHOD", help="Remove a method's results.")] = None,
    device: Annotated[str, Option(help="cpu, or cuda for an NVIDIA GPU.")] = "cpu",
) -> None:
    """Run an experiment, or carry on with it, and print its table."""
    try:
        _import_the_engine()
        results = coverlab.run(
            file, out, threads, replicates, scheduler, overwrite, True, redo or (), drop or (), device
        )
    except KeyboardInterrupt:
        print("Stopped. What was finished is kept, and the same command carries on.", file=sys.stderr)
        raise typer.Exit(130) from None
    print(results.table(), end="")
    folder = results.path or Path()
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    print(f"Results are in {shown}", file=sys.stderr)


@command()
def check(file: File, replicates: Replicates = None) -> None:
    """Validate an experiment, list its scenarios, and estimate time, disk and memory."""
    print(coverlab.check(file, replicates), end="")


command()(starting_commands.new)
command()(starting_commands.schema)


@command()
def show(
    folder: Folder,
    kind: Format = "text",
    measures: Measures = None,
    rows: Rows = None,
    columns: Columns = None,
    where: Annotated[
        list[str] | None, Option(metavar="NAME=VALUES", help="Keep these, as in n=100 or method=hc0,hc3.")
    ] = None,
    digits: Annotated[int | None, whole_number("Decimals. Default: as the Monte Carlo errors allow.")] = None,
    no_errors: Annotated[bool, Option("--no-errors", help="Leave out the Monte Carlo errors.")] = False,
    labels: Labels = None,
) -> None:
    """Print a table of results."""
    results = coverlab.load(folder)
    table = results.table(
        measures, rows, columns, kind, where=where, digits=digits, errors=not no_errors, labels=labels
    )
    _print_table(table)
    if not results.finished and kind != "text":
        print("The run is unfinished.", file=sys.stderr)


def _print_table(table: str) -> None:
    """LaTeX is sent to a file, where its comment would not be seen."""
    from coverlab.reporting.latex import TOO_LONG

    print(table, end="")
    if table.startswith(f"% {TOO_LONG}"):
        print(TOO_LONG, file=sys.stderr)


@command()
def report(
    folder: Folder, out: Annotated[Path | None, Option(help="Default: FOLDER/report.")] = None, labels: Labels = None
) -> None:
    """Write an HTML report, with its figures and tables as files."""
    print(coverlab.load(folder).report(out, labels=labels))


@command()
def replay(
    folder: Folder,
    scenario: Annotated[int, whole_number("Its number in scenarios.parquet.")] = 0,
    replicate: Annotated[int, whole_number("From 0.")] = 0,
    out: Annotated[
        Path | None, Option(help="A .csv or .parquet file for the data. Default: CSV on standard output.")
    ] = None,
) -> None:
    """Give back one replicate's data, and print its fits."""
    replayed = coverlab.replay(folder, scenario, replicate)
    print(replayed.save(out), end="")
    print(replayed.fits.to_string(index=False, float_format="{:.10g}".format), file=sys.stdout if out else sys.stderr)


@command()
def summarize(
    table: TableFile,
    estimate: Annotated[str, Option(help="The column of estimates.")] = "estimate",
    se: Annotated[str | None, Option(help="The column of standard errors. Default: se, if there is one.")] = None,
    truth: Annotated[str | None, Option(help="A number, or a column.")] = None,
    method: Annotated[str | None, Option(help="The column of methods. Default: method, if there is one.")] = None,
    by: Annotated[list[str] | None, Option(help="The columns that make a scenario.")] = None,
    lower: Annotated[str | None, Option(help="The column of lower limits.")] = None,
    upper: Annotated[str | None, Option(help="The column of upper limits.")] = None,
    df: Annotated[str | None, Option(help="Degrees of freedom for a t reference: a number, or a column.")] = None,
    level: Annotated[float, number("The confidence level.")] = 0.95,
    hypothesis: Annotated[float, number("The value that rejection tests.")] = 0.0,
    target: Annotated[str | None, Option(help="The column of targets. Default: target, if there is one.")] = None,
    replicate: Annotated[
        str | None, Option(help="The column that pairs the methods' rows. Default: replicate.")
    ] = None,
    compare_to: Annotated[str | None, Option(help="A method to pair the others with.")] = None,
    out: Annotated[Path | None, Option(help="Also write a result folder, for show and report.")] = None,
    kind: Format = "text",
    measures: Measures = None,
) -> None:
    """Summarize per-replicate results that another program made."""
    given = (
        estimate,
        se,
        truth,
        method,
        by or (),
        lower,
        upper,
        df,
        level,
        hypothesis,
        target,
        replicate,
        compare_to,
        out,
    )
    _print_table(coverlab.from_records(table, *given).table(measures, format=kind))


@command()
def fit(
    table: TableFile,
    formula: Annotated[str, typer.Argument(help="Such as 'y ~ x', or y alone for an iid fit.")],
    family: Annotated[str | None, Option(help="Default: gaussian.")] = None,
    cluster: Annotated[str | None, Option(help="The column of cluster labels, or two as in 'firm + year'.")] = None,
    se: Annotated[list[str] | None, Option(help="The standard errors to show, with commas between them.")] = None,
    missing: Annotated[str, Option(help="refuse, or drop the rows.")] = "refuse",
    subset: Annotated[str | None, Option(help="The rows to use, such as 'age > 40'.")] = None,
    weights: Annotated[str | None, Option(help="A column, or an expression.")] = None,
    penalty: Annotated[str | None, Option(help="firth, for a logistic or Poisson regression.")] = None,
    ties: Annotated[str | None, Option(help="efron or breslow, for a Cox model.")] = None,
    ml: Annotated[bool, Option("--ml", help="Fit a random intercept by maximum likelihood, not REML.")] = False,
    working: Annotated[str | None, Option(help="exchangeable, for GEE.")] = None,
) -> None:
    """Fit a model to a table, with Fisher and sandwich errors side by side."""
    methods = [name.strip() for item in se or () for name in item.split(",")]
    reml = False if ml else None
    fitted = coverlab.fit(formula, table, family, cluster, missing, subset, weights, penalty, reml, working, ties)
    print(fitted.describe(methods), end="")
    if fitted.status not in ("ok", "boundary"):
        raise typer.Exit(1)


command()(table_commands.bootstrap)
command()(table_commands.select)


@command()
def kl(
    p: Annotated[str, typer.Argument(help="Such as 'poisson(3)' or '[0.5, 0.5]'.")],
    q: str,
    base: Annotated[float | None, number("Of the logarithms; 2 gives bits. Default: e.")] = None,
    normalize: Annotated[bool, Option("--normalize", help="Rescale vectors to sum to 1.")] = False,
) -> None:
    """Print KL in both directions, and the other distances."""
    words = {"kl": "KL(p, q)", "kl_reverse": "KL(q, p)", "entropy_p": "Entropy of p", "entropy_q": "Entropy of q"}
    for name, value in coverlab.distances(
        p, q, normalize=normalize, **({} if base is None else {"base": base})
    ).items():
        print(
            f"{words.get(name) or name.replace('_', '-', 'total' not in name).replace('_', ' ').title():18}{value:.11g}"
        )


@command()
def bench(
    names: Annotated[
        list[str] | None, typer.Argument(help="Workloads or experiment files. Default: the reference workloads.")
    ] = None,
    out: Annotated[Path, Option(help="Where the timings go.")] = Path("results/bench.parquet"),
    threads: Threads = None,
    replicates: Replicates = None,
) -> None:
    """Time studies, stage by stage."""
    from coverlab.api.bench import runner

    print(runner.describe(runner.bench(names or [], out, threads, replicates)), end="")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on the cores that a study needs
    atexit.register(gc.freeze)  # Python would spend most of a second freeing its objects one by one
    try:
        app()
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
