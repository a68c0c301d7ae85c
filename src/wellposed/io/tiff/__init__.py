"""TIFF, with ImageJ's and OME's metadata."""

from wellposed.io.tiff.reading import read, without_companions
from wellposed.io.tiff.writing import software, write

__all__ = ["read", "software", "without_companions", "write"]
