"""The method under audit, whatever its kind, as a checked function of tensors."""

import warnings
from collections.abc import Callable
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Array, Map, Shape, as_tensor, in_precision, real_values
from wellposed.chunks import Chunks
from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor
from wellposed.methods.models import ARCHITECTURES
from wellposed.methods.network import Network
from wellposed.networks.copies import copied
from wellposed.stability.onnx_model import OnnxModel

BATCH_VALUES = 2**19  # of data in one call
SHARES = (1, 0.1, 0.01)  # of the noise: the sizes of perturbation that are searched
LEAST_ROUNDINGS = 300  # of the data, in a perturbation whose effect is more than rounding


class Subject:
    """Calls get copies of their input, and a module is copied: nothing of the user's changes."""

    def __init__(self, method: Callable[[Array], Array], data: Tensor, numpy: bool) -> None:
        if not callable(method):
            raise InputError(f"the method to audit must be callable, not {type(method).__name__}")
        self.numpy = numpy and not isinstance(method, torch.nn.Module | Reconstructor)
        self.ours = _is_ours(method)
        self.dtype, self.device = data.dtype.to_real(), data.device
        if isinstance(method, torch.nn.Module):
            method = copied(method).eval()
            for parameter in method.parameters():
                parameter.requires_grad = False
            for tensor in chain(method.parameters(), method.buffers()):
                if tensor.is_floating_point():
                    self.dtype, self.device = tensor.dtype, tensor.device
                    break
        self.method = method
        self.epsilon = torch.finfo(self.dtype).eps  # of the numbers that it computes with
        if isinstance(method, OnnxModel):
            self.numpy, self.epsilon = True, max(self.epsilon, float(np.finfo(method.dtype).eps))
        self.chunks = Chunks(max(1, BATCH_VALUES // data[0].numel()))
        self.output_shape: Shape | None = None
        self.calls = 0  # items evaluated
        self.differentiable = not self.numpy
        self.random = self.batch_dependent = False
        self.shares: tuple[float, ...] = SHARES  # those at which differences can be trusted
        self.notes: list[str] = []

    def _call(self, y: Tensor) -> Tensor:
        self.calls += len(y)
        given = in_precision(y, self.dtype).to(self.device, copy=True)
        result = self.method(given.numpy(force=True) if self.numpy else given)
        if not isinstance(result, Tensor | np.ndarray):
            raise InputError(f"the method returned {type(result).__name__}, not an array")
        x = as_tensor(result, "the method's result", finite=False)
        if not x.isfinite().all():
            raise InputError("the method returned NaN or infinite values")
        expected = (len(y), *(self.output_shape or x.shape[1:]))
        if x.shape != expected:
            raise InputError(
                f"the method returned shape {tuple(x.shape)} for data {tuple(y.shape)}, "
                f"where {expected} was expected"
            )
        self.output_shape = expected[1:]
        return x.to(y.device, copy=True)  # the method may reuse its buffer

    @torch.no_grad()
    def __call__(self, y: Tensor) -> Tensor:
        return torch.cat(list(self.chunks.map(lambda chunk: self._call(y[chunk]).detach(), len(y))))

    def linearize(self, y: Tensor) -> tuple[Tensor, Map]:
        """The image of y, and the transposed Jacobian there."""
        with torch.enable_grad():
            y = y.detach().requires_grad_()
            x = self._call(y)

        def transpose(u: Tensor) -> Tensor:
            return torch.autograd.grad(x, y, u.to(x.dtype), retain_graph=True)[0].nan_to_num(
                0, 0, 0
            )

        return x.detach(), transpose

    def examine(self, data: Tensor, noise: Tensor) -> None:
        """Find out whether the method is random, mixes its batch, or has usable gradients.

        `noise` is one perturbation of the budget's size.
        """
        y = data[:1]
        x = self(y)
        least = LEAST_ROUNDINGS * self.epsilon * float(flat(y).norm() / flat(noise).norm())
        self.shares = tuple(share for share in SHARES if share == 1 or share >= least)
        if not self.ours:
            response = float((self(y + noise) - x).norm())
            allowed = 1e-3 * response + 1e-6 * float(x.norm())
            scatter = float((self(y) - x).norm())
            if scatter > allowed:
                self.random, self.shares = True, (1,)
                self.notes.append(
                    f"The method is random: two calls on the same data differ by {scatter:.3g}, "
                    f"against {response:.3g} with the noise added. Its gains include that scatter."
                )
            self._examine_batches(y, x, 2 * data[-1:] + noise, 30 * allowed + 2 * scatter)
            if self.differentiable and (fault := self._gradient_fault(y + noise, noise)):
                self.differentiable = False
                self.notes.append(f"The method's gradients {fault}, so the search did without.")
        if self.numpy:
            kind = "An ONNX model" if isinstance(self.method, OnnxModel) else "A NumPy function"
            self.notes.append(f"{kind} has no gradients, so the search did without.")
        if len(self.shares) < len(SHARES):
            self.notes.append(
                f"Perturbations below {self.shares[-1]:g} times the noise were not searched, as "
                f"the method's {'scatter' if self.random else 'rounding'} would hide their effect."
            )

    def _examine_batches(self, y: Tensor, x: Tensor, other: Tensor, allowed: float) -> None:
        try:
            with torch.no_grad():
                together = self._call(torch.cat([y, other]))[:1]
        except Exception:  # whatever a model with a fixed batch size raises
            self.chunks.size = 1
            self.notes.append("The method fails on a batch of two, so it got one item a call.")
            return
        if (together - x).norm() > allowed:
            self.chunks.size, self.batch_dependent = 1, True
            self.notes.append(
                "The method's result depends on the rest of the batch. It got one item a call, "
                "and may behave differently in a batch."
            )

    def _gradient_fault(self, y: Tensor, noise: Tensor) -> str | None:
        """Compare with differences, along the noise and along the claimed gradient."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                x, transpose = self.linearize(y)
                u = x - self(y - noise)
                gradient = transpose(u)
        except InputError:
            raise
        except Exception:  # the same call worked without gradients
            return "are missing"
        if not gradient.any():
            return "are zero" if u.any() else None
        directions = (noise, gradient * (noise.norm() / gradient.norm()))
        for step in (0.01, 0.1, 1)[2 * self.random :]:
            slopes = (inner(u, self(y + step * d) - x) / step for d in directions)
            claims = (inner(gradient, d) for d in directions)
            if all(abs(a - b) <= 0.15 * abs(b) for a, b in zip(slopes, claims, strict=True)):
                return None
        return "disagree with finite differences"


def _is_ours(method: object) -> bool:
    """Whether it is known to be deterministic, to keep items apart and to have true gradients."""
    if isinstance(method, Network):
        return type(method.network) in ARCHITECTURES.values()
    return isinstance(method, Reconstructor) and type(method).__module__.startswith("wellposed.")


def inner(a: Tensor, b: Tensor) -> float:
    return float(flat(a) @ flat(b))


def flat(a: Tensor) -> Tensor:
    """As a real float64 vector."""
    return real_values(a).double()
