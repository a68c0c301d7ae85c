"""The one-call functions."""
