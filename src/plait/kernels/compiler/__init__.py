"""All that reaches below Numba's public surface: hand-written LLVM, the cache of kernels, and the compile notice."""
