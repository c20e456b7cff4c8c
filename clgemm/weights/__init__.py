"""Weights in blocks of small integers: GGUF's formats, and the one layout that kernels read."""
