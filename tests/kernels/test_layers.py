"""The kernels' modules import in one direction, and only the primitives know the target."""

import ast
import graphlib

from coverlab_kernels.runtime.snapshot import SNAPSHOT

LAYERS = ["simd", "runtime", "numerics", "random", "statistics"]
COMPILE_STEP_AND_JUMP = {"coverlab_kernels.runtime.native", "coverlab_kernels.runtime.control"}


def imported_by(source):
    """At any depth. A name that is imported from a package may be a module."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


IMPORTS = {module: set(imported_by(loader.source)) for module, loader in SNAPSHOT.modules.items() if "." in module}


def layer(module):
    return LAYERS.index(module.split(".")[1])


def test_a_module_imports_only_its_own_layer_and_those_before_it():
    order = list(graphlib.TopologicalSorter(IMPORTS).static_order())  # a circle raises CycleError
    upwards = [(a, b) for a in order if a in IMPORTS for b in IMPORTS[a] & IMPORTS.keys() if layer(b) > layer(a)]
    assert not upwards


def test_only_the_primitives_touch_the_compiler():
    touching = {module for module, names in IMPORTS.items() if {"numba", "llvmlite"} & {n.split(".")[0] for n in names}}
    assert {module for module in touching if LAYERS[layer(module)] != "simd"} == COMPILE_STEP_AND_JUMP
