"""Only the primitives know the target."""

import ast

from coverlab_kernels.runtime.snapshot import SNAPSHOT

COMPILE_STEP_AND_JUMP = {f"coverlab_kernels.runtime.{name}" for name in ("native", "compile_queue", "control")}


def imported_by(source):
    """At any depth. A name that is imported from a package may be a module."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


IMPORTS = {module: set(imported_by(loader.source)) for module, loader in SNAPSHOT.modules.items() if "." in module}


def test_only_the_primitives_touch_the_compiler():
    touching = {module for module, names in IMPORTS.items() if {"numba", "llvmlite"} & {n.split(".")[0] for n in names}}
    assert {module for module in touching if module.split(".")[1] != "simd"} == COMPILE_STEP_AND_JUMP
