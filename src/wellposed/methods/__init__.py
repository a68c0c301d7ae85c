"""Reconstructors, their certificates and the table of their names."""
