"""The back end for an NVIDIA GPU, on which a warp plays a tile. docs/kernels.md, under "On a GPU", goes through it."""
