"""Compile a step to LLVM's IR only. It becomes machine code once, in the kernel that calls it.

numba would optimise and assemble each step by itself as well, with all that it calls, and so the
innermost ones a dozen times over. Should it rename the method below, compiling is only slower.
"""

import gc
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _StepLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps a copy for the callers
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # for which no code is generated


class KernelCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        """Without full garbage collections, which walk all of numba's objects and free few."""
        young, middle, old = gc.get_threshold()
        gc.set_threshold(young, middle, 2**30)
        try:
            return super().compile_extra(function)
        finally:
            gc.set_threshold(young, middle, old)


class StepCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _StepLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
