"""What LLVM does with plait's kernels. The first two choices halve the wait of a first run, and slow no kernel.

- Rows are short, so a loop that is unrolled for hundreds of entries takes long to compile and is seldom entered.
- Numba would optimise each helper and make its machine code, and then do both again inside every kernel that calls it.
- Each view of an array counts as a reference to it, by a call and an atomic instruction. No kernel shares its counts
  with another thread, since an array from Python gets a new one at each call. So they are plain sums, in line.
"""

from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler, config
from numba.extending import overload

_PYTHON_WRAPPER, _ENVIRONMENT = "_ZN7cpython", "_ZN08NumbaEnv"
_REFERENCE_COUNTS = """
declare void @NRT_MemInfo_call_dtor(ptr) cold
define internal i1 @is_left_unused(ptr %count, i64 %change) alwaysinline {
    %is_constant = icmp eq ptr %count, null
    br i1 %is_constant, label %constant, label %counted
  counted:
    %before = load i64, ptr %count
    %after = add i64 %before, %change
    store i64 %after, ptr %count
    %is_unused = icmp eq i64 %after, 0
    ret i1 %is_unused
  constant:
    ret i1 false
}
define void @NRT_incref(ptr %count) alwaysinline {
    call i1 @is_left_unused(ptr %count, i64 1)
    ret void
}
define void @NRT_decref(ptr %count) alwaysinline {
    %is_unused = call i1 @is_left_unused(ptr %count, i64 -1)
    br i1 %is_unused, label %free, label %done
  free:
    call void @NRT_MemInfo_call_dtor(ptr %count)
    br label %done
  done:
    ret void
}
"""


class Library(codegen.JITCodeLibrary):
    @property
    def _is_helper(self) -> bool:
        """Python cannot call it."""
        return not any(function.name.startswith(_PYTHON_WRAPPER) for function in self._final_module.functions)

    def _optimize_functions(self, module: Any) -> None:
        """Just enough for Numba to pair up reference counts."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration and not function.name.startswith(_PYTHON_WRAPPER):
                passes, builder = self._codegen._function_pass_manager(opt=1)
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        if self._is_helper:
            return
        cheap = {"loop_vectorize": False, "slp_vectorize": False, "opt": 0, "cost": "cheap"}
        inlining, builder = self._codegen._module_pass_manager(**cheap)
        inlining.run(self._final_module, builder)
        options = binding.create_pipeline_tuning_options()
        options.speed_level, options.loop_vectorization = int(config.OPT), bool(config.LOOP_VECTORIZE)
        options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
        builder = binding.create_pass_builder(self._codegen._tm, options)
        (passes := builder.getModulePassManager()).add_refprune_pass()
        passes.run(self._final_module, builder)
        self._inline_reference_counts(binding.create_pass_builder(self._codegen._tm, options))

    def _inline_reference_counts(self, builder: Any) -> None:
        """Last, because the pass that pairs them up knows them by name. Other code keeps Numba's own."""
        self._final_module.link_in(binding.parse_assembly(_REFERENCE_COUNTS))
        for name in ("NRT_incref", "NRT_decref"):
            self._final_module.get_function(name).linkage = "internal"
        passes = binding.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_simplify_cfg_pass()
        passes.run(self._final_module, builder)

    def _finalize_final_module(self) -> None:
        if self._is_helper:
            # Kernels link in the helper's code. All that must exist in memory is the variable for its environment.
            self._finalized = True
            variables = self._get_module_for_linking().global_variables
            kept = (str(variable) for variable in variables if variable.name.startswith(_ENVIRONMENT))
            self._final_module, self._finalized = binding.parse_assembly("\n".join(kept)), False
        super()._finalize_final_module()


class Pipeline(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        """Numba's lock is held, so only this function and those that it calls get the library."""
        generator = self.state.targetctx.codegen()
        usual, generator._library_class = generator._library_class, Library
        try:
            return super().compile_extra(function)
        finally:
            generator._library_class = usual


def compiled_as(function: Any, forceinline: bool = True) -> Any:
    """A decorator for what kernels call in this function's place: it takes the arguments' types, and returns code."""
    return overload(function, strict=False, jit_options={"forceinline": forceinline})
