"""The method's response on a few directions, and the worst perturbation among their sums."""

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from wellposed.stability.site import Site
from wellposed.stability.subject import flat


class Subspace:
    """Orthonormal directions V, and their responses U = JV by finite differences of size `step`.

    Growing V by JᵀJ·(the best vector so far) is Lanczos's method. Any other guess can join too,
    and can only help, which is what lets the search run without gradients.
    """

    def __init__(self, site: Site, step: float, capacity: int) -> None:
        self.site, self.step, self.size = site, step, 0
        self._V, self._U = (
            torch.empty(capacity, len(flat(like)), device=like.device, dtype=torch.float64)
            for like in (site.y, site.x)
        )
        self._gram = np.zeros((capacity, capacity))
        self._best = np.zeros(0)  # the coefficients of the last worst perturbation

    def add(self, direction: Tensor) -> tuple[Tensor, Tensor] | None:
        """Spend one call on what is new in a direction. Return that part and its response."""
        if self.size == len(self._V):
            self.restart(self.size // 4)
        V, length, v = self._V[: self.size], direction.norm(), direction
        for _ in range(2):
            v = v - (V @ v) @ V
        if not v.norm() > 1e-5 * length:
            return None
        v = v / v.norm()
        u = self.site.respond(self.step * v) / self.step
        self._V[self.size], self._U[self.size] = v, u
        self.size += 1
        row = (self._U[: self.size] @ u).cpu().numpy()
        self._gram[self.size - 1, : self.size] = self._gram[: self.size, self.size - 1] = row
        return v, u

    def _eigen(self) -> tuple[np.ndarray, np.ndarray]:
        return np.linalg.eigh(self._gram[: self.size, : self.size])

    def _combine(self, coefficients: np.ndarray) -> tuple[Tensor, Tensor]:
        c = torch.from_numpy(coefficients).to(self._V.device)
        return c @ self._V[: self.size], c @ self._U[: self.size]

    def restart(self, keep: int) -> None:
        """Keep only the most amplified combinations, and the worst perturbation so far."""
        best = np.pad(self._best, (0, self.size - len(self._best)))
        basis = np.linalg.qr(np.column_stack([self._eigen()[1][:, -keep:], best]))[0]
        keep, gram = basis.shape[1], basis.T @ self._gram[: self.size, : self.size] @ basis
        self._V[:keep], self._U[:keep] = self._combine(basis.T.copy())
        self.size, self._gram[:keep, :keep], self._best = keep, gram, basis.T @ best

    def worst(self, radius: float, bias: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The e of that norm that maximizes ‖bias + Je‖, and bias + Je.

        It is e = (t − JᵀJ)⁻¹Jᵀ·bias, for the t above JᵀJ's spectrum that gives the norm.
        """
        values, vectors = self._eigen()
        c = np.zeros(self.size)
        if bias is not None:
            pull = vectors.T @ (self._U[: self.size] @ bias).cpu().numpy() / radius
            gaps, high = values[-1] - values, 2 * float(np.linalg.norm(pull))
            low = 1e-12 * high
            if high and np.linalg.norm(pull / (gaps + low)) > 1:
                low = brentq(lambda t: np.linalg.norm(pull / (gaps + t)) - 1, low, high, xtol=low)
            c = pull / (gaps + low) if high else c
        c[-1] = np.copysign(np.sqrt(np.maximum(0, 1 - c[:-1] @ c[:-1])), c[-1])
        self._best = vectors @ c / np.linalg.norm(c)
        e, change = self._combine(radius * self._best)
        return e, change if bias is None else bias + change
