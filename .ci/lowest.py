"""Prints pip constraints that hold each dependency at its lower bound in pyproject.toml."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["dask"]:
    bound = re.match(r"([\w.-]+)>=([\d.]+)", requirement)
    if not bound:
        raise SystemExit(f"pyproject.toml gives no lower bound for {requirement}")
    print(f"{bound[1]}=={bound[2]}")
# Later ones warn about the oldest Matplotlib and Typer, and in the tests a warning is an error.
print("pyparsing<3.3\nclick<8.4")
