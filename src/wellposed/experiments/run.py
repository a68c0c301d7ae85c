"""What the experiments share: a folder of finished work to resume from, and tables."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wellposed.api.load import load
from wellposed.api.train import train
from wellposed.choices.learned import Learned
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import round_up
from wellposed.methods.network import Network
from wellposed.methods.pseudo_inverse import PseudoInverse
from wellposed.methods.variational import Variational
from wellposed.operators import Operator
from wellposed.scores import quality
from wellposed.stability.audit import audit
from wellposed.storage import atomic, check_resumable, make_folder, read_tensors, write_tensors

log = logging.getLogger(__name__)

PROVED = "gain proved (floor, over the noise)"


@dataclass(frozen=True)
class Row:
    """One method's means over the test images, and its first images."""

    name: str
    figures: dict[str, Any]
    examples: np.ndarray


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]  # how the settings differ from the paper's, and what was found
    figures: dict[str, Any]

    def __str__(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        table = [f"| {' | '.join(line)} |" for line in lines]
        return "\n".join(
            [f"## {self.title}", "", *table, "", *(f"- {note}" for note in self.notes), ""]
        )


@dataclass(frozen=True)
class Run:
    data: Path
    folder: Path
    preset: str
    device: torch.device
    seed: int

    def begin(self) -> None:
        """Make the folder, or check that what it holds came from the same settings."""
        settings = {"data": str(self.data.resolve()), "preset": self.preset, "seed": self.seed}
        record = self.folder / "settings.json"
        make_folder(self.folder)
        if record.exists():
            check_resumable(self.folder, json.loads(record.read_text()), settings)
        with atomic(record) as partial:
            partial.write_text(json.dumps(settings))

    def choose(self, quick: Any, cpu: Any, paper: Any) -> Any:
        return {"quick": quick, "cpu": cpu, "paper": paper}[self.preset]

    def tensor(self, images: Sequence[np.ndarray] | np.ndarray) -> Tensor:
        return torch.from_numpy(np.stack(list(images))).float().to(self.device)

    def trained(
        self, name: str, method: str, A: Operator, images: Callable[[], Any], **options: Any
    ) -> Learned | Network:
        path = self.folder / f"{name}.safetensors"
        if not path.exists():
            log.info("training %s", name)
            checkpoint = path.with_suffix(".checkpoint")
            options |= {"preset": self.preset, "checkpoint": checkpoint, "seed": self.seed}
            train(method, A, images(), **options).save(path)
            checkpoint.unlink()
        return load(path, A)

    def row(
        self,
        name: str,
        key: str,
        build: Callable[[], Reconstructor],
        truth: Tensor,
        y: Tensor,
        noise: float,
        effort: float,
        clip: bool = False,
    ) -> Row:
        """Measure a method on the test data, and audit it on the first item."""

        def measure() -> tuple[dict[str, Any], Tensor]:
            method = build()
            started = time.perf_counter()
            with torch.no_grad():
                x = torch.cat(
                    [method(chunk) for chunk in y.split(max(1, 2**17 // truth[0].numel()))]
                )
            seconds = (time.perf_counter() - started) / len(y)
            x = x.clamp(0, 1) if clip else x
            found = audit(
                method, data=y[:1], noise=noise, trials=1, effort=effort, levels=(), seed=self.seed
            )
            figures = quality(x.cpu().numpy(), truth.cpu().numpy(), 1) | {
                "parameters": _parameters(method),
                "seconds": seconds,
                "worst_gain": found.gain.worst,
                "proved_gain": found.gain.proven,
                "floor": found.floor,
            }
            return figures, x[:6]

        return self.kept(name, key, measure)

    def kept(
        self, name: str, key: str, measure: Callable[[], tuple[dict[str, Any], Tensor]]
    ) -> Row:
        """A row's figures and example images, measured once."""
        path = self.folder / f"{key}.row"
        if not path.exists():
            log.info("measuring %s", name)
            figures, examples = measure()
            write_tensors(path, "row", {"examples": examples}, {"figures": figures})
        tensors, header = read_tensors(path, "row")
        return Row(name, header["figures"], tensors["examples"].numpy())


def _parameters(method: Any) -> int:
    method = method.as_variational() or getattr(method, "method", method)
    module = getattr(method, "regularizer", getattr(method, "network", None))
    return 0 if module is None else sum(parameter.numel() for parameter in module.parameters())


def source_effect(penalized: Variational, plain: Variational, truth: Tensor) -> str:
    inverse = PseudoInverse(plain.operator)
    (w, r), (plain_w, plain_r) = (
        inverse.source_ratios(method.regularizer.gradient(truth[:, None] / method.scale))
        for method in (penalized, plain)
    )
    return (
        f"on the test images, ‖w‖/‖∇R‖ is {w:.3g} against {plain_w:.3g}, "
        f"and the defect is {r:.0%} of ‖∇R‖ against {plain_r:.0%}."
    )


def proved(figures: dict[str, Any]) -> str:
    if figures["proved_gain"] is None:
        return "none"
    floor = "exact images only" if figures.get("floor") is None else round_up(figures["floor"], 2)
    return f"{round_up(figures['proved_gain'])} ({floor})"


def comparison(title: str, rows: list[Row], paper: dict[str, str], notes: list[str]) -> Table:
    header = [
        "method",
        "PSNR, dB",
        "SSIM",
        "parameters",
        "s an image",
        "worst gain found",
        PROVED,
    ]
    cells = [
        [
            row.name,
            *(format(row.figures[key], style) for key, style in _COLUMNS),
            proved(row.figures),
            paper.get(row.name, ""),
        ]
        for row in rows
    ]
    return Table(
        title, [*header, "the paper"], cells, notes, {row.name: row.figures for row in rows}
    )


_COLUMNS = [
    ("psnr", ".2f"),
    ("ssim", ".3f"),
    ("parameters", ","),
    ("seconds", ".3g"),
    ("worst_gain", ".3g"),
]
