"""How near an image is to the truth."""

import math

import numpy as np


def psnr(mean_square_error: float, peak: float = 1) -> float:
    """The peak signal-to-noise ratio in dB. An exact image gets 300, so that means stay finite."""
    return -10 * math.log10(mean_square_error / peak**2 + 1e-30)


def quality(
    image: np.ndarray, truth: np.ndarray, span: float, color: bool = False
) -> dict[str, float]:
    """PSNR in dB and SSIM for values that range over `span`, as means over a stack's images."""
    from skimage.metrics import structural_similarity

    shape, channel_axis = (image.shape[-3:], -1) if color else (image.shape[-2:], None)
    window = min(7, (min(shape[:2]) - 1) | 1)
    images, truths = (x.reshape(-1, *shape).astype(np.float64) / span for x in (image, truth))
    ratios, similarities = [], []
    for a, b in zip(images, truths, strict=True):
        ratios.append(psnr(np.square(a - b).mean()))
        similarities.append(
            structural_similarity(a, b, data_range=1, win_size=window, channel_axis=channel_axis)
            if window > 1
            else math.nan
        )
    return {"psnr": float(np.mean(ratios)), "ssim": float(np.mean(similarities))}
