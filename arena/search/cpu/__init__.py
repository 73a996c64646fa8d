"""The search as Numba kernels."""
