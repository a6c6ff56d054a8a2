"""How Numba and LLVM are set to work: `target` translates, and `entry` and `machine_code` make a step of the text."""
