"""A step's entry: a C function of one pointer, which reads a kernel's arguments from there and calls it."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils

from coverlab_kernels.simd.compiling.library import Library
from coverlab_kernels.simd.compiling.target import TARGET, Routine

ENTRY = "coverlab_step"
Lengths = tuple[tuple[int, int, int], ...]
"""Those that become constants: an array's place among the arguments, an axis, and its length."""
_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_SHOW = ir.FunctionType(ir.VoidType(), [callconv.errcode_t, callconv.excinfo_ptr_t]), "coverlab_show_exception"


def modules_of_step(kernel: Routine, arguments: tuple[Any, ...], lengths: Lengths) -> list[str]:
    """The texts of all that the entry calls, and at last its own. Numba's compiler lock must be held."""
    context, translated = TARGET.target_context, kernel.translated(arguments)
    library = Library(context.codegen(), ENTRY)
    module = library.create_ir_module(ENTRY)
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer()]), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    values = _unpacked(builder, entry.args[0], arguments)
    for place, axis, length in lengths:
        shape = context.data_model_manager[arguments[place]].get_field_position("shape")
        values[place] = builder.insert_value(values[place], _WORD(length), [shape, axis])
    status, _ = context.call_conv.call_function(
        builder,
        context.declare_function(module, translated.fndesc),
        translated.signature.return_type,
        arguments,
        values,
        attrs=["alwaysinline"],
    )
    with cgutils.if_unlikely(builder, status.is_error):
        builder.call(ir.Function(module, *_SHOW), [status.code, status.excinfoptr])
    builder.ret_void()
    library.add_linking_library(translated.library)
    library.add_ir_module(module)
    return [_showing_exceptions(), *library.modules]


def _unpacked(builder: Any, words: Any, arguments: Sequence[Any]) -> list[Any]:
    """The arguments lie one after another, and None takes no room."""
    context, values, offset = TARGET.target_context, [], 0
    for argument in arguments:
        if argument == types.none:
            values.append(context.get_dummy_value())
            continue
        stored = context.get_value_type(argument)
        values.append(builder.load(builder.gep(words, [_WORD(offset)]), typ=stored))
        offset += _size(argument)
    return values


@cache
def _size(argument: Any) -> int:
    return TARGET.target_context.get_abi_sizeof(TARGET.target_context.get_value_type(argument))


@cache
def _showing_exceptions() -> str:
    """No caller could catch one, such as NUMBA_BOUNDSCHECK's. So Python prints it, as for any C callback."""
    context = TARGET.target_context
    function = ir.Function(context.create_module("exceptions"), *_SHOW)
    builder = ir.IRBuilder(function.append_basic_block())
    python = context.get_python_api(builder)
    state = python.gil_ensure()
    context.call_conv.raise_error(builder, python, context.call_conv._get_return_status(builder, *function.args))
    python.err_write_unraisable(python.get_null_object())
    python.gil_release(state)
    builder.ret_void()
    return str(function.module)
