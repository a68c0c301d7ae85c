"""An operator that wellposed does not have: MRI-like sampling of the Fourier plane."""

import numpy as np
import torch
from skimage import data, transform

import wellposed as wp

image = transform.resize(data.shepp_logan_phantom(), (64, 64)).astype("f4")
rng = np.random.default_rng(0)
rows = torch.from_numpy((rng.random(64) < 0.3) | (np.abs(np.fft.fftfreq(64)) < 0.08))

A = wp.CustomOperator(lambda x: torch.fft.fft2(x, norm="ortho")[rows], image.shape)
y = A(image) + 0.005 * rng.standard_normal(A.data_shape).astype("f4")
result = wp.reconstruct(y, A, nonnegative=True)

ours, zero_filled = (np.std(x - image) for x in (result.image, A.T(y)))
print(f"error {ours:.3f}, against {zero_filled:.3f} for zero filling", result.certificate, sep="\n")
assert ours < zero_filled / 2
