"""Measure how much a reconstructor amplifies noise (Evangelista et al. 2023, and beyond it)."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from wellposed import progress
from wellposed.arrays import Array, in_precision, seeded, white_noise
from wellposed.errors import InputError, positive
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import Certificate
from wellposed.methods.frozen import Frozen
from wellposed.noise.picture import NoiseModel, checked_noise
from wellposed.operators import Operator
from wellposed.stability import limits
from wellposed.stability.evidence import Evidence
from wellposed.stability.record import Audit, Gain, WorstCase
from wellposed.stability.search import Search
from wellposed.stability.site import Found, Site
from wellposed.stability.subject import Subject, flat
from wellposed.stability.trials import Trials

MOST_EFFORT = 1000


def audit(
    method: Callable[[Array], Array],
    A: Operator | None = None,
    images: Array | None = None,
    *,
    noise: float | NoiseModel,
    data: Array | None = None,
    trials: int = 8,
    effort: float = 1,
    levels: Sequence[float] = (0.3, 3, 10),
    channel_axis: int | None = None,
    name: str | None = None,
    seed: int = 0,
) -> Audit:
    """Audit any callable from data to image, against perturbations as large as `noise`.

    The data is A(images) unless it is given. Without images, only gains are measured; without
    A (ours bring their own), ‖A‖ counts as 1. Items lie along the first axis. `effort` scales
    the search, and `trials` counts the draws of random noise. Errors are also measured at
    `levels` times the noise. If `noise` is a model from `find_noise`, the random draws follow it,
    and the search tries any perturbation that is as large as they are.
    """
    noise = checked_noise(noise, A, "the noise")
    if positive(effort, "the effort") > MOST_EFFORT:
        raise InputError(f"the effort is at most {MOST_EFFORT} times the usual one, not {effort:g}")
    positive(trials, "the number of trials")
    if isinstance(method, Reconstructor):
        A = A or method.operator
    evidence = Evidence.gather(method, A, images, data, channel_axis)
    subject, generator = Subject(method, evidence.data, evidence.numpy), seeded(seed)
    y = evidence.data
    if subject.dtype in (torch.float32, torch.float64):
        y = in_precision(y, subject.dtype).to(subject.device)
    draw = evidence.sampler(noise, y)
    if isinstance(noise, NoiseModel):
        noise = float(draw(seeded(seed)).square().mean().sqrt())
    budget, norm = noise * math.sqrt(y[0].numel()), 1 if A is None else A.norm

    with progress.bar("auditing") as show:
        subject.examine(y, noise * white_noise(y[:1], generator))
        results = subject(y)
        truth = evidence.truth(results)
        truth = None if truth is None else truth.to(results.device)
        noisy = Trials(subject, y, results, truth, norm, draw)
        sites, eta = noisy.sites, noisy.eta
        draws = [noisy.draw(noise, generator, record=True) for _ in range(trials)]
        curve = [
            noisy.quiet,
            max((d.level for d in draws), key=lambda d: d.stability_constant or 0),
        ]
        curve += [noisy.draw(factor * noise, generator).level for factor in levels]
        show(0.4)
        Search(sites, budget, evidence.to_data(results), generator, effort).run()

    def case(found: Found) -> WorstCase:
        site = sites[found.index]
        arrays: list[Any] = [site.y, found.perturbation, site.x, found.image]
        if evidence.numpy and not isinstance(method, torch.nn.Module):
            arrays = [array.numpy(force=True) for array in arrays]
        return WorstCase(found.index, norm * found.value, *arrays)

    worst = max((site.gain for site in sites), key=lambda found: found.value)
    certificate, proven = _proof(method, norm)
    notes = list(subject.notes)
    if A is None:
        notes.append("No operator was given, so gains count ‖A‖ as 1.")
    if truth is None:
        notes.append("No true images were given, so accuracy is unknown: a blank image has gain 0.")
    record = Audit(
        name=name or getattr(method, "__name__", type(method).__name__),
        count=len(y),
        noise=noise,
        budget=budget,
        operator_norm=None if A is None else norm,
        gain=Gain(max(d.gain for d in draws), norm * worst.value, proven),
        worst_case=case(worst),
        trial_gains=[d.gain for d in draws],
        levels=sorted(curve, key=lambda level: level.noise),
        certificate=certificate,
        certificate_violated=proven is not None and _violates(method, sites, worst, proven / norm),
        gradients=subject.differentiable,
        random=subject.random,
        batch_dependent=subject.batch_dependent,
        calls=subject.calls,
        notes=notes,
    )
    if truth is None:
        return record

    record = replace(
        record,
        psnr=fmean(d.psnr or 0 for d in draws),
        accuracy=1 / eta if eta else math.inf,
        trial_constants=[d.level.stability_constant or 0 for d in draws],
        stability_worst_case=case(max((s.excess for s in sites), key=lambda found: found.value)),
    )
    if A is None:
        return record
    limit = limits.threshold(eta, budget / norm)
    return replace(
        record,
        trade_off=limits.trade_off(truth, y, eta, budget, norm),
        threshold=limit,
        share_below_threshold=limits.share_below(A, limit),
    )


def _proof(method: Any, norm: float) -> tuple[Certificate | None, float | None]:
    """The method's certificate, and its bound in terms of the audit's ‖A‖."""
    certificate = getattr(method, "certificate", None)
    if not isinstance(certificate, Certificate):
        return None, None
    own_norm = method.operator.norm if isinstance(method, Reconstructor) else norm
    return certificate, certificate.gain * norm / own_norm if certificate.gain < math.inf else None


@torch.no_grad()
def _violates(method: Any, sites: list[Site], worst: Found, bound: float) -> bool:
    """Whether the worst case breaks ‖Δx‖ ≤ bound·‖e‖, beyond rounding and the solver's slack."""
    assert worst.perturbation is not None
    site, size = sites[worst.index], float(flat(worst.perturbation).norm())
    rounding = torch.finfo(site.x.dtype).eps * float(flat(site.x).norm())
    counted = _counted_size(method, site.y, worst.perturbation)
    excess = worst.value * size - 1.0001 * bound * counted - 10 * rounding
    if excess > 0:
        excess -= _slack(method, site.y) + _slack(method, site.y + worst.perturbation)
    return excess > 0


def _counted_size(method: Any, y: Tensor, e: Tensor) -> float:
    """Of a perturbation, in the certificate's norm."""
    if isinstance(method, Frozen) and method.certificate and method.certificate.norm == "filled":
        e = method.filled(method.to_batch(y + e)) - method.filled(method.to_batch(y))
    return float(flat(e).norm())


def _slack(method: Any, y: Tensor) -> float:
    """A method that offers no slack claims to be exact."""
    if not isinstance(method, Reconstructor):
        return 0
    if "with_slack" not in inspect.signature(method.solve).parameters:
        return 0
    slack = method.solve(method.to_batch(y), with_slack=True).slack
    return 0 if slack is None else float(slack.norm())
