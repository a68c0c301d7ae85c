"""Take an ASTRA geometry as it is: here a fan beam with its detector shifted."""

import astra
import numpy as np
from skimage import data, transform

import wellposed as wp

image = transform.resize(data.shepp_logan_phantom(), (64, 64)).astype("f4")
volume = astra.create_vol_geom(64, 64)
rays = astra.create_proj_geom("fanflat", 1.5, 96, np.linspace(0, 2 * np.pi, 40, False), 200, 100)
rays = astra.geom_postalignment(rays, 3.5)
sinogram = astra.OpTomo(astra.create_projector("line_fanflat", rays, volume)).FP(image)

result = wp.reconstruct(sinogram, wp.interop.from_astra(rays, volume))
print(f"error {np.std(result.image - image):.3f}", result.certificate, sep="\n")
assert np.std(result.image - image) < 0.05
