"""Reconstruct what scikit-image's `radon` returns, on its own pixel grid."""

import numpy as np
from skimage import data, transform

import wellposed as wp

image = transform.resize(data.shepp_logan_phantom(), (64, 64))
theta = np.linspace(0, 180, 30, endpoint=False)
sinogram = transform.radon(image, theta)

A = wp.interop.from_radon(image.shape, theta, bins=len(sinogram))
ours, theirs = wp.reconstruct(sinogram.T, A).image, transform.iradon(sinogram, theta)

print(f"error {np.std(ours - image):.3f}, against {np.std(theirs - image):.3f} for iradon")
assert np.std(ours - image) < 0.7 * np.std(theirs - image)
