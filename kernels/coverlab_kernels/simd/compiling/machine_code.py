"""LLVM links a step's modules, optimises them and makes an object file. Several threads can do that at once.

llvmlite lets one thread into LLVM at a time, because Numba has one LLVM context for everything. Here each step has its
own context and target machine, which LLVM allows to work side by side, so the two long calls go without that lock.
"""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from llvmlite import binding as llvm
from llvmlite.binding import ffi
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock

from coverlab_kernels.simd.compiling.entry import ENTRY, Lengths, modules_of_step
from coverlab_kernels.simd.compiling.target import TARGET

_idle_machines: list[llvm.TargetMachine] = []


def object_file(kernel: Any, arguments: tuple[Any, ...], lengths: Lengths) -> bytes:
    """Machine code that defines `ENTRY`, for a kernel and the types of its arguments."""
    with ExitStack() as owned:
        # The lock covers LLVM's short calls too. Beside a thread that is translating, each would wait for the GIL.
        with global_compiler_lock:
            texts = modules_of_step(kernel, arguments, lengths)
            TARGET.target_context.codegen()._check_llvm_bugs()
            machine = _idle_machines.pop() if _idle_machines else _new_machine()
            owned.callback(_idle_machines.append, machine)
            context = owned.enter_context(llvm.create_context())
            module = linked([owned.enter_context(llvm.parse_assembly(text, context)) for text in texts], ENTRY)
            tuning = llvm.create_pipeline_tuning_options(int(config.OPT))
            tuning.loop_vectorization, tuning.slp_vectorization = config.LOOP_VECTORIZE, config.SLP_VECTORIZE
            builder = owned.enter_context(llvm.create_pass_builder(machine, tuning))
            passes = owned.enter_context(builder.getModulePassManager())
        run_unlocked(passes, module, builder)
        return emitted(machine, module)


def _new_machine() -> llvm.TargetMachine:
    """The same as Numba's, so NUMBA_CPU_NAME and NUMBA_CPU_FEATURES count."""
    options = {"opt": config.OPT}
    TARGET.target_context.codegen()._customize_tm_options(options)
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(**options)


def linked(modules: Sequence[llvm.ModuleRef], entry: str) -> llvm.ModuleRef:
    """Callers come after what they call. Only the entry stays visible, so a routine that is inlined leaves no copy."""
    whole, *callees = reversed(modules)
    for module in callees:
        whole.link_in(module)
    for function in whole.functions:
        if not function.is_declaration and function.name != entry:
            function.linkage = "internal"
    whole.verify()
    return whole


def run_unlocked(passes: llvm.ModulePassManager, module: llvm.ModuleRef, builder: llvm.PassBuilder) -> None:
    """`passes.run`, without llvmlite's lock."""
    ffi.lib.LLVMPY_RunNewModulePassManager._cfn(passes, module, builder)


def emitted(machine: llvm.TargetMachine, module: llvm.ModuleRef, as_text: bool = False) -> bytes:
    """`machine.emit_object` or `emit_assembly`, likewise."""
    with ffi.OutputString() as error:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, int(not as_text), error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
