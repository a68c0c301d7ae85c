import math

import numpy as np


def quality(
    image: np.ndarray, truth: np.ndarray, span: float, color: bool = False
) -> dict[str, float]:
    """PSNR in dB and SSIM for values that range over `span`, as means over a stack's images."""
    from skimage.metrics import structural_similarity

    shape = image.shape[-2 - color :]
    window = min(7, (min(shape[:2]) - 1) | 1)
    psnr, ssim = [], []
    for a, b in zip(
        *(x.reshape(-1, *shape).astype(np.float64) / span for x in (image, truth)), strict=True
    ):
        error = np.square(a - b).mean()
        psnr.append(-10 * math.log10(error) if error else math.inf)
        axis = -1 if color else None
        ssim.append(
            structural_similarity(a, b, data_range=1, win_size=window, channel_axis=axis)
            if window > 1
            else math.nan
        )
    return {"psnr": float(np.mean(psnr)), "ssim": float(np.mean(ssim))}
