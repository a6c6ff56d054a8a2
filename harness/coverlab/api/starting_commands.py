"""The commands that help to write an experiment: `new` and `schema`."""

import json
from typing import Annotated

import typer

from coverlab.api import templates

_SCHEMA_LINES = """\
# yaml-language-server: $schema=coverlab.schema.json
# For completion in your editor, run: coverlab schema > coverlab.schema.json

"""


def new(
    template: Annotated[str, typer.Argument(help="A shipped experiment.")] = "sandwich",
    listing: Annotated[bool, typer.Option("--list", help="List the shipped experiments, by subject.")] = False,
) -> None:
    """Print an experiment to start from."""
    if not listing:
        print(_SCHEMA_LINES + templates.template(template), end="")
        return
    groups = []
    for subject, names in templates.SUBJECTS.items():
        groups.append("\n".join([subject, *(f"  {name:23}{templates.headline(name)}" for name in names.split())]))
    print("\n\n".join(groups))


def schema() -> None:
    """Print a JSON Schema of experiment files, for completion and checks in an editor."""
    from coverlab.api.schema import experiment_schema

    print(json.dumps(experiment_schema(), indent=1))
