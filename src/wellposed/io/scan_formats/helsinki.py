"""The MATLAB structs of the University of Helsinki's scanner, as in the HTC 2022 data."""

from pathlib import Path

import numpy as np

from wellposed.errors import InputError
from wellposed.io.arrays import read_variables
from wellposed.io.files import reading
from wellposed.io.image import length_unit
from wellposed.io.scan_formats.frames import Frames


def frames(path: Path) -> Frames | None:
    with reading(path):
        structs = [v for v in read_variables(path).values() if isinstance(v, dict)]
        scan = next((v for v in structs if {"sinogram", "parameters"} <= v.keys()), None)
        if scan is None:
            return None
        given, sinogram = scan["parameters"], scan["sinogram"]
        if sinogram.ndim != 2:
            raise InputError(f"{path} holds cone-beam projections, which need a 3-D reconstruction")
        geometry = {
            "bin_width": float(given.get("pixelSizePost") or given["pixelSize"]),
            "source_to_axis": float(given["distanceSourceOrigin"]),
            "source_to_detector": float(given["distanceSourceDetector"]),
        }
        if str(given.get("projectName")).startswith("htc2022"):
            geometry["size"] = 512  # the challenge's grid
        degrees, unit = (
            np.asarray(given["angles"], float),
            length_unit(given.get("distanceUnit", "mm")),
        )
        return Frames(sinogram[:, None], degrees=degrees, geometry=geometry, unit=unit)
