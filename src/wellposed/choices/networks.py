"""Whether a trained network suits an operator."""

from typing import Any

import numpy as np
import torch

from wellposed.errors import InputError
from wellposed.methods.network import Network
from wellposed.operators import Operator
from wellposed.operators.fourier import transfer

PSF_TOLERANCE = 1e-3  # in the transfer function, which is 1 at zero frequency


def for_operator(network: Network, A: Operator, frame: bool = False) -> Network:
    """The network on A, which may differ from the operator of its training only in size."""
    trained, given = network.training["operator"], A.describe()
    keys = (
        ["type"] if trained["type"] != given["type"] else [k for k in trained if k != "image_shape"]
    )
    if differing := [key for key in keys if not _same(key, trained[key], given.get(key))]:
        theirs, ours = (_described(differing, operator) for operator in (trained, given))
        raise InputError(
            f"this network was trained for {theirs}, not {ours}: use it with the first, or train "
            "one for the second"
        )
    return Network(A, network.network, network.scale, network.training, network.front, frame)


def _same(key: str, a: Any, b: Any) -> bool:
    if key == "psf":  # the same blur may be cut off further out
        grid = (4 * max(len(a), len(b)), 4 * max(len(a[0]), len(b[0])))
        first, second = (transfer(torch.tensor(psf), grid) for psf in (a, b))
        return bool((first - second).abs().max() <= PSF_TOLERANCE * first.abs().max())
    if isinstance(a, list | float) and isinstance(b, list | float):
        return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-4, atol=1e-6)
    return bool(a == b)


def _described(keys: list[str], operator: dict[str, Any]) -> str:
    details = " and ".join(_brief(key, operator.get(key)) for key in keys if key != "type")
    return f"{operator['type']} with {details}" if details else operator["type"]


def _brief(key: str, value: Any) -> str:
    if key == "psf":
        psf = np.abs(value)
        widths = (
            np.cov(axis.ravel(), aweights=psf.ravel(), ddof=0) for axis in np.indices(psf.shape)
        )
        spread = "×".join(f"{width**0.5:.3g}" for width in widths)
        return f"a {psf.shape[0]}×{psf.shape[1]} psf of standard deviation {spread}"
    if key == "degrees":
        return f"{len(value)} views from {value[0]:g} to {value[-1]:g} degrees"
    return f"{key} {str(value)[:60]}"
