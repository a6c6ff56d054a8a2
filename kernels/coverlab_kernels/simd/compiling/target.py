"""A Numba target for functions that are only ever linked into a step.

Numba's own passes read, type and lower each function. But its usual target then optimises the function and makes its
machine code, and does both again in each caller. This one stops at LLVM's intermediate form, so that work is done once,
for the whole step. It also leaves out most of Numba's library, and the passes for closures, generators and NumPy
expressions. Nothing here changes how Numba compiles a user's function.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import target_extension, typed_passes, typing, untyped_passes
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.cpu import CPUContext
from numba.core.datamodel import ArgPacker
from numba.core.extending import _Intrinsic
from numba.core.registry import CPUDispatcher, CPUTarget

from coverlab_kernels.simd.compiling.library import Library, Operation
from coverlab_kernels.simd.compiling.lowering import Lowering, WholeArrays, range_iterator

_NAME = "coverlab"
_OPTIONS = {
    "nopython": True,
    "error_model": "numpy",
    "fastmath": False,  # it breaks NaN tests, and lets the bits depend on the vector width
    "_nrt": False,  # without the runtime, a kernel cannot allocate or count references
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_INDEXING = operator.getitem, operator.setitem
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    Lowering,
    typed_passes.NoPythonBackend,
)


class _Typing(typing.Context):
    def init(self) -> None:
        self.answers: dict[tuple[Any, ...], Any] = {}

    def load_additional_registries(self) -> None:
        from numba.core.typing import mathdecl

        self.install_registry(mathdecl.registry)

    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> Any:
        """Kernels ask the same few questions thousands of times, so the answers are kept."""
        if kws or not all(isinstance(arg, types.Type) for arg in args):
            return super().resolve_function_type(function, args, kws)
        question = function, *args
        if self.answers.get(question) is None:
            self.answers[question] = super().resolve_function_type(function, args, kws)
        return self.answers[question]


class _Context(CPUContext):
    allow_dynamic_globals = False  # machine code is kept for other processes, and must hold no address of this one

    def init(self) -> None:
        super().init()
        self.codegen()._library_class = Library
        self._operations: dict[tuple[Any, Any], Operation] = {}

    def load_additional_registries(self) -> None:
        """A kernel may use numbers, `math`, tuples, ranges, and the entries and slices of arrays."""
        from numba.cpython import builtins, iterators, mathimpl, numbers, rangeobj, slicing, tupleobj  # noqa: F401
        from numba.np import arrayobj  # noqa: F401

        self.install_registry(mathimpl.registry)

    def get_function(self, function: Any, sig: Any, _firstcall: bool = True) -> Any:
        """Operations on arrays and ranges are most of a kernel, and each is written out only once."""
        if function == "getiter" and isinstance(sig.args[0], types.RangeType):
            return range_iterator
        if not _is_an_operation(function, sig):
            return super().get_function(function, sig, _firstcall)
        if isinstance(function, types.Function) and function.typing_key in _INDEXING:
            array, index, *value = sig.args
            function, sig = function.typing_key, sig.replace(args=(array, _unsigned(index), *value))
        if self.enable_boundscheck:
            return super().get_function(function, sig, _firstcall)
        if (function, sig) not in self._operations:
            self._operations[function, sig] = Operation(self, sig, super().get_function(function, sig, _firstcall))
        return partial(self._operations[function, sig].call, self)

    def get_arg_packer(self, kinds: Any) -> ArgPacker:
        return ArgPacker(WholeArrays(self.data_model_manager), kinds)

    def pack_value(self, builder: Any, kind: Any, value: Any, pointer: Any, align: int | None = None) -> None:
        """Numba lets a data model say how it is loaded from an array, but not how it is stored."""
        if store := getattr(self.data_model_manager[kind], "store_to_data_pointer", None):
            store(builder, value, pointer)
        else:
            super().pack_value(builder, kind, value, pointer, align)

    def get_constant_generic(self, builder: Any, kind: Any, value: Any) -> Any:
        """A routine is called by name. Once a user's function has loaded Numba's library, it would be an address."""
        if isinstance(kind, types.Dispatcher):
            return self.get_dummy_value()
        return super().get_constant_generic(builder, kind, value)

    def post_lowering(self, module: ir.Module, library: Library) -> None:
        """Numba would link its runtime."""

    def get_executable(self, library: Library, description: Any, environment: Any) -> object:
        """There is no machine code. Numba needs only a key, under which callers find the function."""
        return description


def _is_an_operation(function: Any, sig: Any) -> bool:
    """A range or a turn of it; or an array's indexing, `len` or primitive. Not a slice with a step, which may raise."""
    if function == "iternext":
        return isinstance(sig.args[0], types.RangeIteratorType)
    if not isinstance(function, types.Function):
        return False
    if not any(isinstance(arg, types.Array) for arg in sig.args):
        return function.typing_key is range
    if function.typing_key in _INDEXING:
        indices = sig.args[1] if isinstance(sig.args[1], types.BaseTuple) else [sig.args[1]]
        return not any(isinstance(index, types.SliceType) and index.has_step for index in indices)
    return function.typing_key is len or isinstance(function.typing_key, _Intrinsic)


def _unsigned(index: Any) -> Any:
    """In a kernel no index counts from the end, so none need be tested for its sign."""
    if isinstance(index, types.BaseTuple):
        parts = [_unsigned(part) for part in index]
        return types.UniTuple(parts[0], len(parts)) if isinstance(index, types.UniTuple) else types.Tuple(parts)
    return types.uint64 if types.unliteral(index) == types.int64 else index


class _Target(CPUTarget):
    @cached_property
    def typing_context(self) -> _Typing:
        return _Typing()

    @cached_property
    def target_context(self) -> _Context:
        return _Context(self.typing_context, _NAME)


TARGET = _Target(_NAME)


class _Compiler(Compiler):
    def define_pipelines(self) -> list[PassManager]:
        pipeline = PassManager("nopython")
        for each in _PASSES:
            pipeline.add_pass(each)
        pipeline.finalize()
        return [pipeline]


class Routine(CPUDispatcher):
    """A function that compiled code can call, and Python cannot."""

    targetdescr = TARGET

    def __call__(self, *args: object, **named: object) -> None:
        raise TypeError(f"{self.__name__} runs only on a tape, or in a kernel")

    @cached_property
    def versions(self) -> dict[type, "Routine"]:
        """Routines that are called in its place where the first argument, or its entries, have that class of type."""
        return {}

    def _version_for(self, arguments: Sequence[Any]) -> "Routine":
        return self.versions.get(type(getattr(arguments[0], "dtype", arguments[0])), self) if arguments else self

    def get_call_template(self, arguments: Sequence[Any], named: Any) -> Any:
        return CPUDispatcher.get_call_template(self._version_for(arguments), arguments, named)

    def get_overload(self, arguments: Sequence[Any]) -> Any:
        return CPUDispatcher.get_overload(self._version_for(arguments), arguments)

    def add_overload(self, compiled: Any) -> None:
        self.overloads[tuple(compiled.signature.args)] = compiled

    @global_compiler_lock
    def translated(self, arguments: tuple[Any, ...]) -> Any:
        """Numba's result for these types, whose `library` is a `Library`."""
        # An answer also chooses an implementation, and a user's function may have chosen another since the last step.
        TARGET.typing_context.answers.clear()
        with target_extension.target_override(_NAME):
            self.compile(arguments)
        return self.overloads[arguments]


def jit(**options: object) -> Callable[[Callable[..., object]], Any]:
    """A decorator. Numba uses it too, for the functions that it writes in Python, such as `min`."""
    return lambda function: Routine(function, {}, options | _OPTIONS, _Compiler)


class _Kernels(target_extension.CPU):
    pass


target_extension.target_registry[_NAME] = _Kernels
target_extension.dispatcher_registry[_Kernels] = Routine
target_extension.jit_registry[_Kernels] = jit
