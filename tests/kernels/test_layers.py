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
    assert {module for module in touching if module.split(".")[1] not in ("simd", "gpu")} == COMPILE_STEP_AND_JUMP


def test_no_kernel_counts_an_index_from_the_end():
    """The compiler takes every index as unsigned. With NUMBA_BOUNDSCHECK=1, the other tests check computed ones."""
    marks = ("kernel", "routine", "inline", "unrolled")
    for module, loader in SNAPSHOT.modules.items():
        functions = [node for node in ast.walk(ast.parse(loader.source)) if isinstance(node, ast.FunctionDef)]
        compiled = [one for one in functions if any(ast.unparse(d).startswith(marks) for d in one.decorator_list)]
        for index in (node.slice for one in compiled for node in ast.walk(one) if isinstance(node, ast.Subscript)):
            parts = index.elts if isinstance(index, ast.Tuple) else [index]
            assert not any(isinstance(part, ast.UnaryOp) for part in parts), f"{module}, line {index.lineno}"
