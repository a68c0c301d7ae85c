"""A complex image from the undersampled k-space of several coils.

    python examples/mri.py [KSPACE.npy [IMAGE.npy]]

K-space is (coils, rows, columns), with its center in the middle and zeros where it was not sampled.
The central 20×20 samples must all be there. Without a file, the script simulates a scan.
"""

import sys

import numpy as np
import torch
from skimage import data, transform

import wellposed as wp

CALIBRATION = 20  # samples along each side of the fully sampled center


def to_kspace(x):
    spectrum = torch.fft.fft2(torch.fft.ifftshift(x, (-2, -1)), norm="ortho")
    return torch.fft.fftshift(spectrum, (-2, -1))


def to_image(k):
    image = torch.fft.ifft2(torch.fft.ifftshift(k, (-2, -1)), norm="ortho")
    return torch.fft.fftshift(image, (-2, -1))


def sensitivities(kspace):
    """Each coil's share of a coarse image, which the center of k-space gives."""
    down, across = (torch.arange(n) - n // 2 for n in kspace.shape[1:])
    radius = torch.hypot(down[:, None].float(), across.float()) / (CALIBRATION / 2)
    coarse = to_image(kspace * (torch.pi / 2 * radius.clamp(max=1)).cos())
    return coarse / torch.linalg.vector_norm(coarse, dim=0)


def reconstruct(kspace):
    """The result, and the image that zero filling gives."""
    coils, sampled = sensitivities(kspace), (kspace != 0).any(0)
    A = wp.CustomOperator(lambda x: to_kspace(coils * x)[:, sampled], sampled.shape, complex=True)
    y = kspace[:, sampled]
    return wp.reconstruct(y, A), A.T(y)


def simulate(size=64):
    """Four coils around a phantom that has a phase, with a third of k-space sampled."""
    generator = torch.Generator().manual_seed(0)
    magnitude = torch.from_numpy(transform.resize(data.shepp_logan_phantom(), (size, size))).float()
    axis = torch.linspace(-1, 1, size)
    place = torch.complex(*torch.meshgrid(axis, axis, indexing="ij"))
    coils = torch.stack([1 / (place - 2 * side) for side in (1, 1j, -1, -1j)])
    coils /= torch.linalg.vector_norm(coils, dim=0)
    kspace = to_kspace(coils * magnitude * torch.exp(1j * (1 + place.real)))
    kspace += 0.005 * torch.randn(kspace.shape, dtype=kspace.dtype, generator=generator)
    center = axis.abs() * size <= CALIBRATION
    sampled = (torch.rand(size, size, generator=generator) < 0.25) | (center[:, None] & center)
    return kspace * sampled, magnitude


if __name__ == "__main__" and len(sys.argv) > 1:
    result, _ = reconstruct(torch.from_numpy(np.load(sys.argv[1])))
    np.save(sys.argv[2] if len(sys.argv) > 2 else "mri-image.npy", result.image.numpy())
    print(f"noise {result.noise:.3g}, weight {result.weight:.3g}", result.certificate, sep="\n")
else:
    kspace, truth = simulate()
    result, zero_filled = reconstruct(kspace)
    ours, theirs = (float((x.abs() - truth).std()) for x in (result.image, zero_filled))
    print(f"error {ours:.3f}, against {theirs:.3f} for zero filling")
    assert ours < theirs / 2
