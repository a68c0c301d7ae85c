"""Measure how much a reconstructor amplifies noise (Evangelista et al. 2023, and beyond it)."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from wellposed import progress
from wellposed.arrays import Array, in_precision, seeded, white_noise
from wellposed.errors import InputError, positive
from wellposed.methods.base import Reconstructor
from wellposed.noise.picture import NoiseModel, checked_noise
from wellposed.operators import Operator
from wellposed.provenance import Provenance, digests, tensor_digest
from wellposed.stability import limits, proof
from wellposed.stability.evidence import Evidence
from wellposed.stability.onnx_model import OnnxModel
from wellposed.stability.record import Audit, Gain, Sized, WorstCase
from wellposed.stability.search import Search
from wellposed.stability.site import Found, Site, worst_of
from wellposed.stability.subject import Subject
from wellposed.stability.trials import Trials

NOISY_SITES = 4  # items that are also searched with noise on them, at the usual effort
MOST_EFFORT = 1000


def audit(
    method: Callable[[Array], Array] | str | Path,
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
    """Audit any callable from data to image, or an ONNX file, against perturbations from a
    hundredth of `noise` up to all of it.

    The data is A(images) unless it is given. Without images, only gains are measured; without
    A (ours bring their own), ‖A‖ counts as 1. Items lie along the first axis, and a module gets
    them as (items, channels, ...). `effort` scales the search, and `trials` counts the draws of
    random noise. Errors are also measured at `levels` times the noise. If `noise` is a model from
    `find_noise`, the random draws follow it, and the search tries any perturbation that is as
    large as they are.
    """
    noise = checked_noise(noise, A, "the noise")
    if positive(effort, "the effort") > MOST_EFFORT:
        raise InputError(f"the effort is at most {MOST_EFFORT} times the usual one, not {effort:g}")
    positive(trials, "the number of trials")
    method = _callable(method)
    if isinstance(method, Reconstructor):
        A = A or method.operator
    evidence = _laid_out(Evidence.gather(method, A, images, data, channel_axis), method)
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
        noisy = Trials(subject, y, results, truth, norm, budget, draw)
        sites, eta = noisy.sites, noisy.eta
        draws = [noisy.draw(noise, generator, record=True) for _ in range(trials)]
        curve = [
            noisy.quiet,
            max((d.level for d in draws), key=lambda d: d.stability_constant or 0),
        ]
        curve += [noisy.draw(factor * noise, generator).level for factor in levels]
        show(0.2)
        search = Search(sites, budget, evidence.to_data(results), generator, effort)
        search.run()
        show(0.6)
        families = {"clean" if data is None else "measured": sites}
        if data is None and not search.linear:
            families["noisy"] = noisy.noisy_sites(noise, generator, math.ceil(NOISY_SITES * effort))
            replace(search, sites=families["noisy"]).run()
        certificate, proven = proof.claim_of(method, norm)
        found = dict(_worst_by_size(families, math.inf if proven is None else proven / norm))

    def case(found: Found) -> WorstCase:
        assert found.site is not None
        arrays: list[Any] = [found.site.y, found.perturbation, found.unperturbed, found.image]
        if subject.numpy or (evidence.numpy and not isinstance(method, torch.nn.Module)):
            arrays = [array.numpy(force=True) for array in arrays]
        return WorstCase(found.site.index, norm * found.value, *arrays)

    worst = worst_of(found.values())
    notes = list(subject.notes)
    if worst.site is not None and worst.unperturbed is not worst.site.x:
        notes.append("The worst case is from tighter solves, which leave out the solver's error.")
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
        sizes=[Sized(around, share, norm * each.value) for (around, share), each in found.items()],
        trial_gains=[d.gain for d in draws],
        levels=sorted(curve, key=lambda level: level.noise),
        certificate=certificate,
        certificate_violated=(
            proven is not None and proof.is_refuted(method, found.values(), proven / norm)
        ),
        gradients=subject.differentiable,
        random=subject.random,
        batch_dependent=subject.batch_dependent,
        calls=subject.calls,
        notes=notes,
        provenance=_provenance(method, {"images": images, "data": data}, seed, effort),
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


def _callable(method: Callable[[Array], Array] | str | Path) -> Callable[[Array], Array]:
    if not isinstance(method, str | Path):
        return method
    if Path(method).suffix.lower() != ".onnx":
        raise InputError(f"{method} is no ONNX file: audit what wp.load(model, A) returns")
    return OnnxModel(method)


def _laid_out(evidence: Evidence, method: Any) -> Evidence:
    """A network gets (items, channels, ...), unless it takes only what the user gave."""
    if not isinstance(method, torch.nn.Module | OnnxModel):
        return evidence
    usual = evidence.channels_first()
    if isinstance(method, torch.nn.Module) and usual is not evidence:
        try:
            usual.truth(Subject(method, usual.data, False)(usual.data))
        except Exception:  # a module may raise anything. If it fails on both, the audit says how.
            return evidence
    return usual


def _worst_by_size(
    families: dict[str, list[Site]], bound: float
) -> Iterator[tuple[tuple[str, float], Found]]:
    """For each share of the budget, from the largest down, and each family of sites."""
    first = next(iter(families.values()))[0]
    tolerance = proof.solver_tolerance(first)
    tight_images: dict[Site, torch.Tensor] = {}
    for share in first.subject.shares:
        for around, sites in families.items():
            found = max((site.gains[share] for site in sites), key=lambda found: found.value)
            yield (around, share), proof.confirmed(found, bound, tolerance, tight_images)


def _provenance(method: Any, arrays: dict[str, Array], seed: int, effort: float) -> Provenance:
    given = {name: array for name, array in arrays.items() if array is not None}
    inputs = {n: tensor_digest(a if isinstance(a, list | tuple) else [a]) for n, a in given.items()}
    weights = digests(method.files) if isinstance(method, OnnxModel) else {}
    if tensors := module_tensors(method):
        weights = {type(method).__name__: tensor_digest(tensors)}
    return Provenance("wellposed.audit", seed, effort, weights, inputs)


def module_tensors(method: Any) -> list[torch.Tensor]:
    """Those of the networks and the priors within a method, in the order of their `state_dict`."""
    method = getattr(method, "__self__", method)  # as of a module's `forward`
    if isinstance(method, torch.nn.Module):
        return [each for each in method.state_dict().values() if isinstance(each, torch.Tensor)]
    parts = vars(method).values() if isinstance(method, Reconstructor) else []
    parts = method if isinstance(method, list) else parts
    return [tensor for part in parts for tensor in module_tensors(part)]
