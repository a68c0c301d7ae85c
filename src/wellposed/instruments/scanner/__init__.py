"""CT scanners. A `Survey` finds a scan's geometry, and so gives its `Scanner`."""

from wellposed.instruments.scanner.calibration import Corrections
from wellposed.instruments.scanner.geometry import Field, Geometry
from wellposed.instruments.scanner.rows import Rows
from wellposed.instruments.scanner.scanner import Scanner
from wellposed.instruments.scanner.survey import Survey
from wellposed.instruments.scanner.volume import VolumeScanner

__all__ = ["Corrections", "Field", "Geometry", "Rows", "Scanner", "Survey", "VolumeScanner"]
