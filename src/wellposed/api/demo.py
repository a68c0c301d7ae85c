"""Two comparisons on the samples that scikit-image and pydicom ship."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom.data
import skimage.data
import torch
from torch import Tensor

from wellposed.api.ct import ct
from wellposed.api.photos import deblur
from wellposed.arrays import seeded, white_noise
from wellposed.io.folders import read_clean_images
from wellposed.operators import Blur, ParallelBeam, gaussian_psf
from wellposed.scores import quality


@dataclass(frozen=True)
class Panel:
    name: str
    image: np.ndarray
    window: tuple[float, float] | None = None
    psnr: float | None = None

    @property
    def caption(self) -> str:
        return self.name if self.psnr is None else f"{self.name}: {self.psnr:.1f} dB"


def comparisons(device: torch.device, seed: int) -> dict[str, list[Panel]]:
    """For blur and for CT: the input, the classical method, ours, and the truth."""
    generator = seeded(seed)

    def noisy(y: Tensor, sigma: float) -> Tensor:
        return y + sigma * white_noise(y, generator)

    def panels(
        truth: Tensor, window: tuple[float, float], images: dict[str, Tensor]
    ) -> list[Panel]:
        clean, arrays = truth.cpu().numpy(), {name: x.cpu().numpy() for name, x in images.items()}
        scored = [
            Panel(name, x, window, quality(x, clean, 1)["psnr"]) for name, x in arrays.items()
        ]
        return [*scored, Panel("truth", clean, window)]

    scene = torch.from_numpy(skimage.data.camera()[50:320, 130:400] / 255).float().to(device)
    psf = gaussian_psf(1.5)
    blur = Blur(psf, scene.shape, "open")
    photo = noisy(blur(scene), 0.02)
    deblurred = {
        "blurred, noisy": photo,
        "Tikhonov (Wiener)": deblur(photo, psf, method="tikhonov").image,
        "wellposed": deblur(photo, psf).image,
    }

    sample = Path(str(pydicom.data.get_testdata_file("CT_small.dcm", download=False)))
    spine = torch.from_numpy(read_clean_images(sample)[0]).to(device)
    degrees = np.arange(0, 180, 4)
    sinogram = noisy(ParallelBeam(spine.shape, degrees, 184)(spine), 0.6)
    slices = {
        "FBP": ct(sinogram, degrees, size=len(spine), method="fbp").image,
        "wellposed": ct(sinogram, degrees, size=len(spine)).image,
    }
    measured = Panel(f"{len(degrees)} noisy views", sinogram.cpu().numpy())
    return {
        "deblur": panels(blur.frame(scene), (0, 1), deblurred),
        "ct": [measured, *panels(spine, (0.2, 0.85), slices)],
    }
