"""Data on another device gives the CPU's result there, even if that device has no float64."""

import traceback

import emulated
import numpy as np
import pytest
import torch
from support import error, in_a_new_process, photo, random

import wellposed as wp
from wellposed import arrays

PICTURE = torch.from_numpy(photo(24) + 0.05 * random((24, 24))).float()
HOLES = torch.from_numpy(random((24, 24), 1) > -1).float()
PSF, DEGREES = wp.gaussian_psf(1.0, 5), np.arange(0, 180, 15.0)
QUICK = {"method": "tikhonov", "noise": 0.05}


def sinogram(device):
    return wp.ParallelBeam((24, 24), DEGREES, 36)(PICTURE).to(device)


def masking(device, holes):
    A = wp.CustomOperator(lambda x: holes * x, (24, 24), adjoint=lambda y: holes * y)
    return wp.reconstruct((HOLES * PICTURE).to(device), A, **QUICK)


def by_default(device):
    with device:
        return wp.deblur(PICTURE.to(device), PSF, **QUICK)


CALLS = {
    "convex": lambda device: wp.denoise(PICTURE.to(device)),
    "tv": lambda device: wp.denoise(PICTURE.to(device), method="tv", tolerance=0.01),
    "a bright level": lambda device: wp.deblur(PICTURE.to(device) + 30, PSF, **QUICK),
    "a map": lambda device: wp.denoise(PICTURE.to(device), noise=(0.04 + HOLES / 50).to(device)),
    "a scalar": lambda device: wp.denoise(PICTURE.to(device), noise=PICTURE.to(device).std() / 4),
    "fbp": lambda device: wp.ct(sinogram(device), DEGREES, method="fbp"),
    "a scan": lambda device: wp.ct(sinogram(device), DEGREES, method="tikhonov", tolerance=0.01),
    "an operator there": lambda device: masking(device, HOLES.to(device)),
    "an operator here": lambda device: masking(device, HOLES),
    "the default device": by_default,
}


def all_errors():
    """Each call's distance from the CPU's result, or its traceback."""
    expected = {name: call(torch.device("cpu")).image for name, call in CALLS.items()}
    emulated.register()
    errors = {}
    with emulated.switched_on(has_doubles=False) as device:
        assert not arrays.has_float64(device)
        for name, call in CALLS.items():
            try:
                image = call(device).image
                assert image.device == device
                errors[name] = error(image.cpu(), expected[name])
            except Exception:
                errors[name] = traceback.format_exc()[-3000:]
    return errors


@pytest.mark.slow
def test_every_call_works_on_a_device_without_float64():
    errors = in_a_new_process(all_errors)
    failed = [f"{name}: {e}" for name, e in errors.items() if isinstance(e, str) or not e < 0.01]
    assert len(errors) == len(CALLS) and not failed, "\n".join(failed)


def test_a_projector_falls_back_if_triton_fails(monkeypatch):
    pytest.importorskip("triton")
    from wellposed import kernels
    from wellposed.kernels.gpu.project import GpuProjector

    def broken(*_):
        raise RuntimeError("Failed to find C compiler")

    expected = sinogram("cpu")
    monkeypatch.setattr(kernels, "_suits_triton", lambda like: True)
    monkeypatch.setattr(kernels, "_without_triton", set())
    monkeypatch.setattr(GpuProjector, "forward", broken)
    with pytest.warns(UserWarning, match="C compiler"):
        assert torch.equal(sinogram("cpu"), expected)
