"""Tuned loops. Only this package imports Numba."""
