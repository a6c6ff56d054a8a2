"""Reads `python`: finds the user's function and the files behind it, without running them."""

import ast
import itertools
from pathlib import Path

from coverlab.data.user_function import UserFunction
from coverlab.digests import digest, digest_of_bytes
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.fingerprint import fingerprint
from coverlab.experiment.grid import Scenario
from coverlab.experiment.reach import code_digest


def user_function(field: Field, experiment: Experiment | None, scenario: Scenario) -> UserFunction:
    """Also notes the code in `experiment.shared`, for the result folder.

    Its "files" has each file's content by its path from the experiment, and "code" has each named file's modules.
    """
    shared = experiment.shared if experiment else {}
    field, files, code = scenario.choose(field), shared.setdefault("files", {}), shared.setdefault("code", {})
    if callable(field.value):
        if (key := ("fingerprint", id(field.value))) not in shared:
            shared[key] = digest(field.plain(), digest_of_bytes(fingerprint(field.value)))
        return UserFunction(field.plain(), field.place, scenario.values, shared[key], function=field.value)
    file, _, name = field.text().rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise field.error(f"'python' takes file.py:function, not '{field.text()}'")
    if file not in code:
        found: dict[Path, bytes] = {}
        main = experiment.path_of(file) if experiment else Path.cwd() / file
        _collect(main.parent, main, found, field)
        code[file] = tuple(found.items())
        files.update({str(Path(file).parent / path.relative_to(main.parent)): text for path, text in found.items()})
    source, *helpers = (text for _, text in code[file])
    return UserFunction(name, field.place, scenario.values, code_digest(name, source, tuple(helpers)), code[file])


def _collect(root: Path, path: Path, found: dict[Path, bytes], field: Field) -> None:
    """The file, and those under `root` that it imports."""
    try:
        found[path] = path.read_bytes()
        tree = ast.parse(found[path], str(path))
    except OSError as error:
        raise field.error(f"cannot read {path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(str(getattr(error, "msg", error)), f"{path}, line {getattr(error, 'lineno', 1)}") from None
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        package = path.relative_to(root).parts[: -getattr(node, "level", 0)]
        for alias in node.names:
            parts = [*package, *f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")]
            for stem in itertools.accumulate(parts, Path.joinpath, initial=root):
                for file in (stem / "__init__.py", Path(f"{stem}.py")) if stem != root else ():
                    if file not in found and file.is_file():
                        _collect(root, file, found, field)
