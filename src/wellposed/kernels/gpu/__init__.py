"""Triton kernels. Items of a batch lie side by side in memory, so that every load is a line."""
