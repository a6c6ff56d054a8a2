"""Reads `python`: finds the user's function and the files behind it, without running them."""

import os
from pathlib import Path

from coverlab.data.user_function import UserFunction
from coverlab.digests import digest, digest_of_bytes
from coverlab.errors import at
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.fingerprint import fingerprint
from coverlab.experiment.grid import Scenario
from coverlab.experiment.imports import modules_behind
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
        if experiment and experiment.is_stored:
            raise field.error(
                f"the function '{field.text()}' was given from Python, so the folder has no copy of it to run again. "
                "For a study that can be replayed, put it in a file and give file.py:function"
            )
        raise field.error(f"'python' takes file.py:function, not '{field.text()}'")
    if file not in code:
        main = experiment.path_of(file) if experiment else Path.cwd() / file
        with at(field.place):
            code[file] = modules_behind(main, is_a_copy=experiment is not None and file in experiment.copies)
        files.update({str(Path(file).parent / _way(main.parent, one.path)): one.source for one in code[file]})
    source, *helpers = (module.source for module in code[file])
    return UserFunction(name, field.place, scenario.values, code_digest(name, source, tuple(helpers)), code[file])


def _way(folder: Path, path: Path) -> Path:
    if path.is_relative_to(folder):
        return path.relative_to(folder)
    try:
        return Path(os.path.relpath(path, folder))
    except ValueError:  # on another drive
        return path
