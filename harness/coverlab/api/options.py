"""The command line's options, read more strictly than Typer reads them."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

TableFile = Annotated[Path, typer.Argument(help="A CSV, Excel, Parquet, Feather or Stata file.")]


class StrictCommand(TyperCommand):
    """Refuses an option that takes one value and is given twice, where Typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(args=list(args))[2]
        for option in given:
            if given.count(option) > 1 and not option.multiple and not getattr(option, "is_flag", False):
                ctx.fail(f"{option.opts[0]} takes one value, and is given {given.count(option)} times")
        return super().parse_args(ctx, args)


def number(help: str) -> Any:
    return typer.Option(help=help, metavar="NUMBER", parser=lambda text: float(_plain(text)))


def whole_number(help: str) -> Any:
    return typer.Option(help=help, metavar="INTEGER", parser=lambda text: int(_plain(text)))


def _plain(text: str | float) -> str:
    """Python would read 1_1 as 11."""
    if "_" in str(text):
        raise typer.BadParameter(f"'{text}' is not a number")
    return str(text)
