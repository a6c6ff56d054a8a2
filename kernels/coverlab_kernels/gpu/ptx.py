"""From LLVM's text to NVIDIA's machine code, by way of PTX."""

import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path

from llvmlite import binding as llvm

from coverlab_kernels.gpu.driver import CardError
from coverlab_kernels.simd.compiling.machine_code import emitted, linked, run_unlocked

ENTRY = "entry"
OLDEST = 75
"""The compute capability that the PTX is written for, and the oldest that the assembler knows."""
_TRIPLE = "nvptx64-nvidia-cuda"
_INEXACT = ("llvm.sin.", "llvm.cos.", "llvm.tan", "llvm.exp", "llvm.log", "llvm.pow.")
"""LLVM would make a rough instruction of these, or end the process."""

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
# These two bear on no other target. With the second, a product and a sum are fused only where a kernel says `fma`.
llvm.set_option("", "-nvptx-short-ptr")
llvm.set_option("", "-nvptx-fma-level=0")


def machine() -> llvm.TargetMachine:
    return llvm.Target.from_triple(_TRIPLE).create_target_machine(f"sm_{OLDEST}", "+ptx80", opt=3)


def head(target: llvm.TargetMachine) -> str:
    """The first lines of a module's text."""
    return f'target triple = "{target.triple}"\ntarget datalayout = "{target.target_data}"\n'


def run_passes(names: Iterable[str], module: llvm.ModuleRef, target: llvm.TargetMachine) -> None:
    with llvm.create_new_module_pass_manager() as passes, _pass_builder(target) as builder:
        for name in names:
            getattr(passes, f"add_{name}_pass")()
        run_unlocked(passes, module, builder)


def _pass_builder(target: llvm.TargetMachine) -> llvm.PassBuilder:
    tuning = llvm.create_pipeline_tuning_options(3)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    return llvm.create_pass_builder(target, tuning)


@contextmanager
def optimised(texts: Sequence[str]) -> Iterator[tuple[llvm.ModuleRef, llvm.TargetMachine, llvm.ContextRef]]:
    """One function, with all that it calls inlined. The last text has it."""
    with ExitStack() as owned:
        context, target = owned.enter_context(llvm.create_context()), owned.enter_context(machine())
        parts = [owned.enter_context(llvm.parse_assembly(head(target) + text, context)) for text in texts]
        module = linked(parts, ENTRY)
        run_passes(("always_inliner", "global_dead_code_eliminate"), module, target)
        builder = owned.enter_context(_pass_builder(target))
        run_unlocked(owned.enter_context(builder.getModulePassManager()), module, builder)
        for name in (function.name for function in module.functions if function.is_declaration):
            if name.startswith(_INEXACT) or not name.startswith(("llvm.", "__nv_")):
                raise CardError(f"a kernel calls {name}, which the GPU lacks")
        yield module, target, context


def _installed(package: str, name: str) -> Path:
    try:
        files = metadata.files(package) or ()
    except metadata.PackageNotFoundError:
        files = []
    for file in files:
        if file.name == name:
            return Path(str(file.locate()))
    raise CardError("NVIDIA's assembler is not installed: install coverlab with its 'cuda' extra")


class Assembler:
    """NVIDIA's ptxas and its library of mathematical functions, as pip installs them."""

    def __init__(self) -> None:
        self._ptxas = _installed("nvidia-cuda-nvcc", "ptxas")
        self._library = _installed("nvidia-nvvm", "libdevice.10.bc")
        self.version = f"{metadata.version('nvidia-cuda-nvcc')}, {metadata.version('nvidia-nvvm')}"

    def machine_code(self, texts: Sequence[str], capability: int) -> bytes:
        with optimised(texts) as made:
            return self.assembled(self.ptx(*made), capability)

    def ptx(self, module: llvm.ModuleRef, target: llvm.TargetMachine, context: llvm.ContextRef) -> bytes:
        if any(function.name.startswith("__nv_") for function in module.functions):
            library = llvm.parse_bitcode(self._library.read_bytes(), context)
            library.triple, library.data_layout = module.triple, module.data_layout
            linked([library, module], ENTRY)
            run_passes(("global_dead_code_eliminate", "always_inliner", "global_dead_code_eliminate"), module, target)
        return emitted(target, module, as_text=True)

    def assembled(self, ptx: bytes, capability: int) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            source, code = Path(folder, "tape.ptx"), Path(folder, "tape.cubin")
            source.write_bytes(ptx)
            done = subprocess.run([self._ptxas, f"-arch=sm_{capability}", source, "-o", code], capture_output=True)
            if done.returncode:
                raise CardError(f"NVIDIA's assembler failed: {done.stderr.decode(errors='replace').strip()[:1000]}")
            return code.read_bytes()
