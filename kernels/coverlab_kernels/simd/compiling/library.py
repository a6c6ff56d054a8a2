"""Translated code, kept as text in LLVM's intermediate form until a step is linked."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

_CACHE_LINE = 64
"""The stack is aligned to it. A vector that is spilled across two lines made a sampler 1.6 times as slow."""


class Library:
    """Stands where Numba expects a code library, and makes no machine code."""

    recorded_timings = None
    has_dynamic_globals = False

    def __init__(self, codegen: Any, name: str) -> None:
        self.codegen = codegen
        self.modules: dict[str, None] = {}
        """In order: those of all that the function calls, and then its own."""
        self._reload_init: set[object] = set()

    def create_ir_module(self, name: str) -> ir.Module:
        return self.codegen._create_empty_module(name)

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.alignstack = _CACHE_LINE
                function.attributes.add("nounwind")  # llvmlite writes the alignment only beside another attribute
            for branch in _ends_of_loops(function):
                branch.set_metadata("llvm.loop", _no_runtime_unrolling(module))
        self.modules[cgutils.normalize_ir_text(str(module))] = None

    def add_linking_library(self, library: "Library") -> None:
        self.modules |= library.modules

    def enable_object_caching(self) -> None:
        pass


def _ends_of_loops(function: ir.Function) -> list[ir.Instruction]:
    """The branches back to a block that lies on the way to them."""
    branches, seen = [], set()
    paths = [[block] for block in function.blocks[:1]]
    while paths:
        path = paths.pop()
        if path[-1] not in seen:
            seen.add(path[-1])
            branch = path[-1].terminator
            targets = [operand for operand in branch.operands if isinstance(operand, ir.Block)]
            paths += [[*path, target] for target in targets]
            if any(target in path for target in targets):
                branches.append(branch)
    return branches


def _no_runtime_unrolling(module: ir.Module) -> ir.MDValue:
    """Kernels take rows in blocks already, so more copies of a loop only make it longer to compile, and to enter.

    A short loop of a known length is still unrolled whole, which the pipeline's own switch would prevent too.
    """
    hint = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = loop, hint  # LLVM knows a loop's metadata by its naming itself
    return loop


class Operation(Library):
    """What Numba writes for one operation on some types, such as `x[i, j]`, as a function that LLVM inlines.

    Numba would write its fifty instructions again for each use. The operation must not raise, and its result must not
    point into the stack.
    """

    _numbers = itertools.count()

    def __init__(self, context: Any, sig: Any, lower: Callable[..., Any]) -> None:
        self._name = f"coverlab_operation_{next(self._numbers)}"
        super().__init__(context.codegen(), self._name)
        self._type = ir.FunctionType(context.get_value_type(sig.return_type), map(context.get_value_type, sig.args))
        function = ir.Function(self.create_ir_module(self._name), self._type, self._name)
        function.attributes.add("alwaysinline")
        builder = ir.IRBuilder(function.append_basic_block())
        with context.push_code_library(self):
            result = lower(builder, function.args)
        builder.ret(context.get_dummy_value() if result is None else result)
        self.add_ir_module(function.module)

    def call(self, context: Any, builder: Any, args: Sequence[Any], loc: object = None) -> Any:
        context.add_linking_libs([self])
        return builder.call(cgutils.get_or_insert_function(builder.module, self._type, self._name), args)
