"""Numba kernels: threaded, vectorized, compiled on first use and cached."""
