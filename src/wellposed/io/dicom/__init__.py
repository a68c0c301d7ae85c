"""DICOM files and series."""

from wellposed.io.dicom.order import series
from wellposed.io.dicom.reading import read
from wellposed.io.dicom.writing import check_source, software, write

__all__ = ["check_source", "read", "series", "software", "write"]
