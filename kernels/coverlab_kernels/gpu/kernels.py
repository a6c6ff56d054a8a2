"""A kernel for a warp, as one function in LLVM's text. Its arguments are plain words, which a tape makes constants."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.np.arrayobj import make_array, populate_array

from coverlab_kernels.gpu import ptx
from coverlab_kernels.gpu.warp import Spread
from coverlab_kernels.runtime.cache import cached
from coverlab_kernels.runtime.compile_queue import QUEUE
from coverlab_kernels.runtime.native import Kind, name_in_cache, numba_type
from coverlab_kernels.runtime.signature import Kernel, defined_by, signature_of
from coverlab_kernels.simd.compiling.library import Library
from coverlab_kernels.simd.compiling.machine_code import linked
from coverlab_kernels.simd.compiling.target import TARGET
from coverlab_kernels.simd.types import Steps

_POINTER, _WORD = ir.IntType(8).as_pointer(), ir.IntType(64)
_TIDYING = ("sroa", "instruction_combine", "simplify_cfg")
_PASSES = ("always_inliner", "global_dead_code_eliminate", *_TIDYING, *_TIDYING, "post_order_function_attributes")
"""Just enough for LLVM to see which arrays the kernel uses."""
_FENCE = '@"llvm.arithmetic.fence.f64"('
_STAND_INS = """
; For the fence of `opaque`, which is there for the sake of an x86 instruction.
define double @same(double %x) {
  ret double %x
}

; Numba takes `math.sqrt` from the C library.
define double @sqrt(double %x) {
  %root = call double @llvm.sqrt.f64(double %x)
  ret double %root
}
"""


class Function(NamedTuple):
    """`@step` takes each array as a pointer, its shape and its strides. It plays argument k by calling `@tape.k`."""

    text: str
    digest: str
    used: frozenset[int]
    written: frozenset[int]
    """The places of the arrays that it may read or write, and of those that it may write."""


_functions: dict[tuple[Kernel, tuple[Kind, ...]], Function] = {}


def function_for(kernel: Kernel, kinds: tuple[Kind, ...]) -> Function:
    def make() -> None:
        name, translate = name_in_cache(kernel, kinds, ()), partial(_translated, kernel, kinds)
        _functions[kernel, kinds] = _read(cached(f"warp-{name[0]}", name[1], translate) if name else translate())

    if (kernel, kinds) not in _functions:
        QUEUE.carry_out({(Spread, kernel, kinds): make})
    return _functions[kernel, kinds]


def _read(content: bytes) -> Function:
    text = content.decode()
    (header,) = re.findall(r"^define .*@step\(.*", text, re.MULTILINE)
    marks = {int(place): found for found, place in re.findall(r"ptr ([^%]*)%array\.(\d+)", header)}
    used = frozenset(place for place in marks if "readnone" not in marks[place])
    written = frozenset(place for place in used if "readonly" not in marks[place])
    return Function(text, hashlib.sha256(content).hexdigest(), used, written)


@global_compiler_lock
def _translated(kernel: Kernel, kinds: tuple[Kind, ...]) -> bytes:
    texts = [_STAND_INS, _playing(kernel), *(_for_any_target(text) for text in _modules(kernel, kinds))]
    with (
        llvm.create_context() as context,
        ptx.machine() as machine,
        linked([llvm.parse_assembly(ptx.head(machine) + text, context) for text in texts], "step") as module,
    ):
        for function in module.functions:
            if not function.is_declaration:
                function.add_function_attribute("alwaysinline")
                function.add_function_attribute("convergent")
        for variable in module.global_variables:
            variable.linkage = "internal"
        ptx.run_passes(_PASSES, module, machine)
        return _for_any_target(str(module)).encode()


def _playing(kernel: Kernel) -> str:
    """The function by which it plays its tapes. Calls through pointers could not be inlined."""
    places = [place for place, parameter in enumerate(signature_of(kernel).parameters) if parameter.role is Steps]
    cases = " ".join(f"i64 {k}, label %play{k}" for k in places)
    lines = ["define void @warp.play(i64 %place, ptr %table) {", f"switch i64 %place, label %none [{cases}]"]
    for k in places:
        lines += [f"play{k}:", f"call void @tape.{k}(ptr %table)", "ret void"]
    declarations = [f"declare void @tape.{k}(ptr) convergent nounwind" for k in places]
    return "\n".join([*lines, "none:", "unreachable", "}", *declarations])


def _for_any_target(text: str) -> str:
    text = re.sub(r"^target .*$| alignstack\(\d+\)", "", text, flags=re.MULTILINE)
    return text.replace(_FENCE, "@same(")


def _modules(kernel: Kernel, kinds: tuple[Kind, ...]) -> list[str]:
    routine: Any = defined_by(kernel) if isinstance(kernel, str) else kernel
    arguments = tuple(numba_type(kind, Spread) for kind in kinds)
    context, translated = TARGET.target_context, routine.translated(arguments)
    library = Library(context.codegen(), "step")
    module = library.create_ir_module("step")
    words = [word for argument in arguments for word in _words_of(argument)]
    step = ir.Function(module, ir.FunctionType(ir.VoidType(), words), "step")
    builder, given = ir.IRBuilder(step.append_basic_block()), iter(step.args)
    values = [_value(builder, given, place, argument) for place, argument in enumerate(arguments)]
    callee, returned = context.declare_function(module, translated.fndesc), translated.signature.return_type
    status, _ = context.call_conv.call_function(builder, callee, returned, arguments, values)
    with cgutils.if_unlikely(builder, status.is_error):
        builder.call(ir.Function(module, ir.FunctionType(ir.VoidType(), []), "llvm.trap"), [])
    builder.ret_void()
    library.add_linking_library(translated.library)
    library.add_ir_module(module)
    return list(library.modules)


def _words_of(argument: Any) -> Sequence[ir.Type]:
    if isinstance(argument, types.Array):
        return [_POINTER, *[_WORD] * (2 * argument.ndim)]
    return [] if argument == types.none else [TARGET.target_context.get_value_type(argument)]


def _value(builder: Any, given: Iterator[Any], place: int, argument: Any) -> Any:
    context = TARGET.target_context
    if not isinstance(argument, types.Array):
        return context.get_dummy_value() if argument == types.none else next(given)
    array, data = make_array(argument)(context, builder), next(given)
    data.name = f"array.{place}"
    shape, strides = ([next(given) for _ in range(argument.ndim)] for _ in range(2))
    size = 8 * getattr(argument.dtype, "count", 1)
    populate_array(array, builder.bitcast(data, array.data.type), shape, strides, _WORD(size), meminfo=None)
    return array._getvalue()
