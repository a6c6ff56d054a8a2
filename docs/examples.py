"""Runs the manual's examples. `make examples` writes what they print into the pages, and the tests check it.

With the names of some pages as its arguments, it rewrites only those. A page's blocks run in order, in one folder:

- `yaml` is an experiment. Unless a command on the page names it, it is run with a few replicates.
- `python` runs in one session for the page.
- `bash` has a `coverlab` command on each line. One that should be refused ends in `# exits 2`.
- `r` runs in a session of its own. A page stops where R, or a package that it loads, is not installed.
- `output` is what the block before it prints; of several commands, the last.
- `text` is only shown.

A block whose first line is a comment with a file's name is saved under that name. A picture that a page shows
from docs/figures is the one that its examples save under that name.
"""

import contextlib
import io
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import coverlab
from coverlab.api.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
_NUMBER = re.compile(r"-?\d+\.\d+(?:e[-+]?\d+)?")
_OF_THE_MACHINE = re.compile(r"^(Time|Memory): .*", re.MULTILINE)


class Output(NamedTuple):
    shown: str
    printed: str
    span: tuple[int, int]
    """Where the page shows it."""

    @property
    def is_current(self) -> bool:
        """Another machine may round the last digit the other way."""
        shown, printed = (_OF_THE_MACHINE.sub("", text) for text in (self.shown, self.printed))
        if _NUMBER.sub("#", shown).split() != _NUMBER.sub("#", printed).split():
            return False
        pairs = zip(*(map(Decimal, _NUMBER.findall(text)) for text in (shown, printed)), strict=True)
        return all(abs(a - b) <= Decimal(1).scaleb(int(a.as_tuple().exponent)) for a, b in pairs)


class NeedsR(Exception):
    pass


def outputs(page: str) -> Iterator[Output]:
    """Run a page's examples in the working folder."""
    session: dict[str, Any] = {}
    printed = ""
    for number, block in enumerate(_BLOCK.finditer(page)):
        language, code = block.groups()
        named = re.match(r"# (\S+\.(?:yaml|py))\n", code)
        (path := Path(named[1] if named else f"example{number}")).write_text(code, encoding="utf-8")
        if language == "output":
            yield Output(code, re.sub(r" +$", "", printed.rstrip(), flags=re.MULTILINE) + "\n", block.span(2))
        elif language == "yaml" and not re.search(rf"^coverlab (run {path}|.* {path} .*# exits 2)", page, re.MULTILINE):
            assert coverlab.run(path, f"out{number}", replicates=50).failures.empty, code
        elif language == "python" and not named:
            with contextlib.redirect_stdout(io.StringIO()) as captured:
                exec(code, session)
            printed = captured.getvalue()
        elif language == "bash":
            for line in code.splitlines():
                printed = _command(line)
        elif language == "r":
            printed = _r(path)


def _command(line: str) -> str:
    command, _, file = line.partition(" > ")
    program, *words = shlex.split(command, comments=True)
    assert program == "coverlab", line
    should_fail = line.endswith("# exits 2")
    try:
        with contextlib.redirect_stdout(io.StringIO()) as captured, contextlib.redirect_stderr(io.StringIO()):
            status = app(words, standalone_mode=False)
    except coverlab.InputError as error:
        if should_fail:
            return f"error: {error}\n"
        raise
    assert not status and not should_fail, line
    if file:
        Path(file.split()[0]).write_text(captured.getvalue(), encoding="utf-8")
    return captured.getvalue()


def _r(script: Path) -> str:
    if not shutil.which("Rscript"):
        raise NeedsR("R is not installed")
    done = subprocess.run(["Rscript", script], capture_output=True, text=True)
    if missing := re.search("there is no package called .*", done.stderr):
        raise NeedsR(missing[0])
    assert done.returncode == 0, done.stderr
    return done.stdout


def rewrite(path: Path) -> None:
    page, stale = path.read_text(encoding="utf-8"), []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        try:
            for output in outputs(page):
                if not output.is_current:
                    stale.append(output)
        except NeedsR as reason:
            print(f"{path.name} was run only in part: {reason}")
        for name in re.findall(r"figures/([\w-]+\.png)\)", page):
            shutil.copy(name, ROOT / "docs/figures")
    for output in reversed(stale):
        page = page[: output.span[0]] + output.printed + page[output.span[1] :]
    if stale:
        path.write_text(page, encoding="utf-8")
        print(f"{path.name} has new output. Check that its text still holds.")


if __name__ == "__main__":
    for path in PAGES:
        if path.stem in sys.argv[1:] or not sys.argv[1:]:
            rewrite(path)
