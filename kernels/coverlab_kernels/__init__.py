"""The arithmetic of coverlab: Numba kernels that work on one replicate per SIMD lane."""

import sys

from coverlab_kernels.runtime.snapshot import SNAPSHOT

sys.meta_path.insert(0, SNAPSHOT)
