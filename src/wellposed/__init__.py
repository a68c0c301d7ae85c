"""Deblurring, denoising and CT with learned convex priors, and proofs of stability.

Names load on first use, so that `import wellposed` does not wait for PyTorch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

_MODULES = {
    "errors": "ConvergenceWarning InputError",
    "io.images": "read_image write_image",
    "io.scans": "Scan read_scan",
    "methods.base": "Reconstructor",
    "methods.bregman": "Bregman",
    "methods.descent": "GradientDescent",
    "networks.primal_dual": "LearnedPrimalDual",
    "networks.unet": "UNet",
    "methods.network": "Front Network",
    "methods.stabilizers": "stabilizer",
    "stability.parts": "audit_parts",
    "tasks.stabilize": "Repair stabilize",
    "stability.rate": "convergence_rate",
    "methods.certificate": "Certificate",
    "methods.fbp": "FBP",
    "methods.filters": "LinearFilter",
    "methods.tikhonov": "Tikhonov",
    "methods.variational": "Variational",
    "operators": "Blur CustomOperator FanBeam Identity Operator ParallelBeam Weighted dot_test",
    "operators.psfs": "airy_psf disk_psf gaussian_psf motion_psf",
    "regularizers": "Critic InputConvex Regularizer Ridge TotalVariation",
    "regularizers.quadratic": "SquaredDifferences SquaredNorm",
    "solvers": "Solution",
    "stability.audit": "audit",
    "stability.record": "Audit",
    "tasks.trust": "trust",
    "tasks.ct": "ct",
    "tasks.photos": "deblur denoise",
    "tasks.reconstruct": "reconstruct",
    "tasks.result": "Result",
    "tasks.train": "load train",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("interop", "distributed"):
        return import_module(f"wellposed.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'wellposed' has no attribute {name!r}")
    return getattr(import_module(f"wellposed.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
