"""LLVM IR to object code for this machine, by the code generator of Numba's CPU target.

Numba is slow to import, so this module is loaded only when something is not in the cache.
"""

import functools

from llvmlite import binding
from numba.core import codegen, config
from numba.core.compiler_lock import global_compiler_lock

from nbx.internals import llvmlite


class _Library(codegen.AOTCodeLibrary):
    """Numba optimises three times over, to prune reference counts. Kernels have none."""

    is_simple = False

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        module.data_layout = str(self.codegen.target_data)

    def _optimize_final_module(self) -> None:
        if config.OPT == 0:  # `NUMBA_OPT=0` asks for the quickest compile.
            return
        level, module = 1 if self.is_simple else 2, self._final_module
        builder = self.codegen._pass_builder(opt=level, loop_vectorize=False, slp_vectorize=False)
        if self.is_simple:
            # These take half the time. Only a kernel's body has loops, and its entry needs none.
            passes = builder.getFunctionPassManager()
            (body,) = (x for x in module.functions if x.linkage == binding.Linkage.internal)
            passes.run(body, builder)
        else:
            passes = builder.getModulePassManager()
            passes.run(module, builder)
        llvmlite.close(passes)


class _Codegen(codegen.JITCPUCodegen):
    """Compiles for this processor, as Numba's JIT does, and leaves the loading to nbx."""

    _library_class = _Library

    def _add_module(self, module: binding.ModuleRef) -> None:
        pass


_codegen = functools.cache(lambda: _Codegen("nbx"))


def _optimised(source: str, is_simple: bool) -> _Library:
    library = _codegen().create_library("nbx")
    library.is_simple = is_simple
    module = binding.parse_assembly(source)
    module.triple = binding.get_process_triple()
    module.verify()
    library.add_llvm_module(module)
    library.finalize()
    return library


def object_code(source: str, is_simple: bool = False) -> bytes:
    with global_compiler_lock:
        return _optimised(source, is_simple).emit_native_object()


def text(source: str, stage: str, is_simple: bool = False) -> str:
    with global_compiler_lock:
        library = _optimised(source, is_simple)
        return library.get_llvm_str() if stage == "llvm" else library.get_asm_str()
