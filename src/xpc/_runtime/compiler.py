"""Numba's compiler, with less work for the same machine code.

Numba optimises each function that a kernel calls, and makes machine code of it, then links it into
its callers and does both again. Here only the kernel gets that far. That takes private parts of
Numba, so its own compiler is used wherever they do not behave as expected.
"""

import functools
import gc
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import codegen, compiler


class _Library(codegen.JITCodeLibrary):
    """The code of one function. Unless Python calls it, it is only kept, to be linked."""

    is_entry = False

    def _set_compiled_object(self, code: bytes) -> None:
        """A kernel comes from the cache as its caller is compiled. Python may call it too."""
        self.is_entry = True
        super()._set_compiled_object(code)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        self.is_entry |= any(part.name.startswith("_ZN7cpython") for part in module.functions)

    def _optimize_final_module(self) -> None:
        if not self.is_entry:
            return
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = llvm.Linkage.internal  # a helper, to be dropped once inlined
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)

    def _finalize_final_module(self) -> None:
        if self.is_entry:
            super()._finalize_final_module()
        self._finalized = True

    @property
    def codegen(self) -> Any:
        return self._codegen if self.is_entry else self

    def set_env(self, name: str, environment: Any) -> None:
        """Code that never runs on its own needs no environment."""


class _QuickCompiler(compiler.Compiler):
    """Runs under Numba's global lock, so no other code is compiled meanwhile."""

    def compile_extra(self, function: Any) -> Any:
        generator = self.state.targetctx.codegen()
        usual, collects = generator._library_class, gc.isenabled()
        generator._library_class = _Library
        gc.disable()  # compiling makes millions of objects, nearly all of which live on
        try:
            return super().compile_extra(function)
        finally:
            generator._library_class = usual
            if collects:
                gc.enable()


@functools.cache
def _is_quick_compiler_working() -> bool:
    """Tried on functions of no use, since Numba would remember a failure in a real helper."""
    try:
        hooks = "_set_compiled_object", "_optimize_functions", "_finalize_final_module"
        double = numba.njit(lambda x: 2 * x)
        trial = numba.njit("int64(int64)", pipeline_class=_QuickCompiler)(lambda x: double(x) + 1)
        (compiled,) = trial.overloads.values()
        has_hooks = all(hasattr(codegen.JITCodeLibrary, name) for name in hooks)
        return has_hooks and compiled.library.is_entry and trial(3) == 7
    except Exception:
        return False


def kernel_compiler(*arguments: Any, **options: Any) -> Any:
    """A `pipeline_class` that is chosen only once there is something to compile."""
    return (_QuickCompiler if _is_quick_compiler_working() else compiler.Compiler)(
        *arguments, **options
    )
