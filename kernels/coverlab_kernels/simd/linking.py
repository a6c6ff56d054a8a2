"""A compiler for functions that are only ever linked into a step.

Numba optimises every function and makes its machine code, and does both again in each caller. These stop at LLVM's
intermediate form, so the work is done once, for the whole step.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LibraryToLink(JITCodeLibrary):
    @property
    def codegen(self) -> Any:
        """Numba would store a finished function's environment in its machine code, and there is none."""
        return SimpleNamespace(set_env=lambda name, environment: None) if self._finalized else self._codegen

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class CompilerToLink(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LibraryToLink(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
