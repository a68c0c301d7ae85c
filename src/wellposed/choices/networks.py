"""A trained network, and whether it suits an operator."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from wellposed.choices.rules import LOW_GAIN_SHARE
from wellposed.errors import InputError
from wellposed.methods.network import Front, Network
from wellposed.operators import Operator
from wellposed.spaces import Space
from wellposed.storage import changed_keys

PSF_TOLERANCE = 1e-3  # in the transfer function, which is 1 at zero frequency
FAR_TOO_LARGE = 8  # times the peak of the training images, for the mean of the data


@dataclass(frozen=True)
class Trained:
    """A network as its file holds it, before it is given an operator."""

    network: torch.nn.Module
    scale: float
    training: dict[str, Any]
    front: Front

    @classmethod
    def of(cls, method: Network) -> Trained:
        training = method.training
        if "operator" not in training:
            training = training | {"operator": method.operator.describe()}
        return cls(method.network, method.scale, training, method.front)

    def on(
        self, A: Operator, frame: bool = False, white: float = 1, floor: float | None = None
    ) -> Network:
        """The method for A, which may differ from the operator of its training only in size.

        If the network knows pictures from 0 to 1, it takes the data's `white` for 1. By default,
        the floor is a small share of the noise that it was trained on.
        """
        check_operator(self.training["operator"], A.describe())
        knows_shares = A.is_local and self.training.get("peak", self.scale) < 2
        scale = self.scale * white if knows_shares else self.scale
        if floor is None:
            noise = self.training.get("noise")
            noise = noise * scale / self.scale if isinstance(noise, float) and noise else math.inf
            floor = LOW_GAIN_SHARE * noise * math.sqrt(A.value_count)
        return Network(A, self.network, scale, self.training, self.front, frame, floor=floor)


def check_units(method: Network, y: torch.Tensor) -> None:
    """A network knows only images of about the size of those in its training."""
    size = float(y.abs().double().mean()) / method.operator.norm
    if size > FAR_TOO_LARGE * method.scale and method.training.get("peak", 0) < 2 * method.scale:
        raise InputError(
            f"this network knows images up to about {method.scale:.3g}, and the data's values are "
            f"around {size:.3g}: divide them by their white"
        )


def check_operator(trained: dict[str, Any], given: dict[str, Any]) -> None:
    trained, given = (
        {"complex": False, "dimensions": len(each["image_shape"])} | each
        for each in (trained, given)
    )
    # A response to one image can be compared only at one size.
    ignored = {"image_shape"}
    if trained["image_shape"] != given["image_shape"]:
        ignored.add("response")
    keys = [key for key in changed_keys(trained, given) if key not in ignored]
    keys = (
        ["type"] if "type" in keys else [k for k in keys if not _near(k, trained[k], given.get(k))]
    )
    if keys:
        raise InputError(
            f"this network was trained for {_described(keys, trained)}, not "
            f"{_described(keys, given)}: use it with the first, or train one for the second"
        )


def _near(key: str, a: Any, b: Any) -> bool:
    if key == "psf" and np.ndim(a) == np.ndim(b):  # the same blur may be cut off further out
        space = Space(tuple(4 * np.maximum(np.shape(a), np.shape(b))))
        first, second = (space.transfer(torch.tensor(psf)) for psf in (a, b))
        return bool((first - second).abs().max() <= PSF_TOLERANCE * first.abs().max())
    return isinstance(a, float) and isinstance(b, float) and bool(np.isclose(a, b, 1e-4, 1e-6))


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
        return f"a {'×'.join(map(str, psf.shape))} psf of standard deviation {spread}"
    if key == "degrees":
        return f"{len(value)} views from {value[0]:g} to {value[-1]:g} degrees"
    if key == "response":
        return f"a response of {value[0]:.5g} to a test image"
    return f"{key} {str(value)[:60]}"
