"""How Numba and LLVM are set to work. docs/kernels.md, under "Compiling a step", goes through the stages."""
