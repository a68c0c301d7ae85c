"""Deblurring, denoising and CT with learned convex priors, and proofs of stability.

The public names are listed in `__init__.pyi`, where editors and type checkers see them. They load
on first use, so that `import wellposed` does not wait for PyTorch.
"""

import lazy_loader

__version__ = "0.10.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
