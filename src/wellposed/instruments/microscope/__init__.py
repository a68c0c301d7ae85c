"""Fluorescence microscopes, and whatever else gives a picture of a volume."""

from wellposed.instruments.microscope.microscope import Microscope

__all__ = ["Microscope"]
