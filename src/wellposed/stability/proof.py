"""Put a gain that was found to the test of tight solves, and a certificate to the test of both."""

import inspect
import math
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from wellposed.arrays import in_float64
from wellposed.errors import ConvergenceWarning
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import Certificate
from wellposed.methods.frozen import Frozen
from wellposed.methods.variational import tightened
from wellposed.stability.site import Found, Site
from wellposed.stability.subject import flat

TIGHT = 0.04  # times a solver's usual tolerance. Each further try takes another such factor.
LARGER = 100  # times the budget: a perturbation that dwarfs any usual floor


def solver_tolerance(site: Site) -> float:
    """The loosest of our solvers that is at work anywhere in the method, or 0 if none is."""
    with tightened(math.inf) as methods:
        site.subject(site.y)
    return max((method.stop.tolerance for method in methods), default=0)


def confirmed(
    found: Found, bound: float, tolerance: float, tight_images: dict[Site, Tensor]
) -> Found:
    """The same perturbation on tight solves, if it owes much of its gain to the solver's error.

    `tight_images` keeps each site's unperturbed one.
    """
    site, e = found.site, found.perturbation
    assert site is not None and e is not None
    error = 2 * tolerance * float(flat(site.x - site.x.mean()).norm())  # as the solver estimates it
    is_plain = error < 0.1 * found.value * float(flat(e).norm()) and found.value <= bound
    if not tolerance or is_plain:
        return found
    with tightened(TIGHT), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if site not in tight_images:
            tight_images[site] = site.subject(site.y)
        before, after = tight_images[site], site.subject(site.y + e)
    gain = float((flat(after) - flat(before)).norm() / flat(e).norm())
    if found.value <= min(1.1 * gain, bound):
        return found
    return replace(found, value=gain, image=after, unperturbed=before)


def claim_of(method: Any, norm: float) -> tuple[Certificate | None, float | None]:
    """The method's certificate, and its gain in terms of the audit's ‖A‖."""
    certificate = getattr(method, "certificate", None)
    if not isinstance(certificate, Certificate):
        return None, None
    own_norm = method.operator.norm if isinstance(method, Reconstructor) else norm
    return certificate, certificate.gain * norm / own_norm if certificate.gain < math.inf else None


@torch.no_grad()
def is_refuted(method: Any, cases: Iterable[Found], bound: float) -> bool:
    """Whether one of these breaks the claim that ‖Δx‖ ≤ bound·‖e‖ for exact images."""
    for found in cases:
        site, e = found.site, found.perturbation
        assert site is not None and e is not None
        if found.value * float(flat(e).norm()) <= 1.0001 * bound * _counted_size(method, site.y, e):
            continue
        larger = e * (LARGER * site.budget / float(flat(e).norm()))
        if _breaks(method, site, e, bound) or _breaks(method, site, larger, bound):
            return True
    return False


def _breaks(method: Any, site: Site, e: Tensor, bound: float) -> bool:
    """Solve ever more tightly, until the excess is gone or is more than the proved slacks."""
    allowed = 1.0001 * bound * _counted_size(method, site.y, e)
    for power in (1, 2, 3, 4):
        with tightened(TIGHT**power), warnings.catch_warnings(action="ignore"):
            (before, first), (after, second) = (
                _solved(method, site, y, bound) for y in (site.y, site.y + e)
            )
        rounding = 10 * torch.finfo(before.dtype).eps * float(flat(before).norm())
        excess = float((flat(after) - flat(before)).norm()) - allowed - rounding
        if excess <= 0 or excess > first + second:
            break
    return excess > first + second


def _solved(method: Any, site: Site, y: Tensor, bound: float) -> tuple[Tensor, float]:
    """The image and its slack. A method that proves none is held to its floor."""
    floor = method.certificate.floor
    floor = floor if floor < math.inf else 0  # then the claim is of the images as they are
    if not isinstance(method, Reconstructor):
        return site.subject(y), bound * floor / 2
    asked: dict[str, Any] = (
        {"with_slack": True} if "with_slack" in inspect.signature(method.solve).parameters else {}
    )
    y = in_float64(y) if site.subject.ours else y
    solution = method.solve(method.to_batch(y), **asked)
    slack = bound * floor / 2 if solution.slack is None else float(solution.slack.norm())
    return method.view(solution.x), slack


def _counted_size(method: Any, y: Tensor, e: Tensor) -> float:
    """Of a perturbation, in the certificate's norm."""
    if isinstance(method, Frozen) and method.certificate and method.certificate.norm == "filled":
        e = method.filled(method.to_batch(y + e)) - method.filled(method.to_batch(y))
    return float(flat(e).norm())
