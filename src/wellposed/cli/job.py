"""What `denoise`, `deblur` and `ct` share: check, call, write, and say what was chosen."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.arrays import as_tensor
from wellposed.cli import parse
from wellposed.cli.groups import Common, Settings
from wellposed.cli.output import check_outputs, check_report_name, print_json
from wellposed.errors import InputError
from wellposed.io.images import Image, check_writable, read_image, write_image
from wellposed.operators import Projection
from wellposed.operators.weighted import unweighted
from wellposed.tasks.quality import quality
from wellposed.tasks.reconstruct import Options
from wellposed.tasks.result import Result

log = logging.getLogger(__name__)

CHOSEN = ("noise", "weight", "scale", "nonnegative", "center")


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    settings: Settings
    common: Common

    def check(self, *other_inputs: str | Path | None) -> None:
        check_writable(self.output)
        inputs = (
            self.source,
            self.settings.mask,
            self.settings.reference,
            self.settings.method,
            *other_inputs,
        )
        check_report_name(self.settings.report)
        check_outputs([self.output, self.settings.report], inputs)

    def read_mask(self) -> np.ndarray | None:
        return None if self.settings.mask is None else read_image(self.settings.mask).gray() != 0

    def run_on_photo(self, task: Callable[..., Result]) -> None:
        image = read_image(self.source)
        check_writable(self.output, image.values.shape, image.color)
        noise = self.settings.noise
        if noise and 0 < noise < 0.25 and image.full_scale > 1:  # rounding alone adds 0.29
            note = "--noise %g is taken as a share of %d, this file's white"
            logging.getLogger("wellposed").info(note, noise, image.full_scale)
            noise *= image.full_scale
        job = replace(self, settings=replace(self.settings, noise=noise))
        job.run(task, image, self.read_mask())

    def run(
        self,
        task: Callable[..., Result],
        image: Image,
        mask: np.ndarray | None,
        stretch: bool = False,
    ) -> None:
        truth = None if self.settings.reference is None else read_image(self.settings.reference)
        data = as_tensor(image.values, str(self.source), finite=mask is None)
        data = data.to(parse.device(self.common.device))
        started = time.perf_counter()
        options = {k: v for k, v in asdict(self.settings).items() if k in Options.__annotations__}
        options |= {"mask": mask, "channel_axis": -1 if image.color else None}
        result = task(data, **options)
        seconds = time.perf_counter() - started
        values = result.image.cpu().numpy()
        values = values[0] if values.ndim == 3 and len(values) == 1 and not image.color else values
        scores = {} if truth is None else self._score(values, truth, image.color)
        if self.settings.report is not None:
            from wellposed.reports.trust import write_report
            from wellposed.tasks.trust import trust

            maps = trust(result, data, seed=self.common.seed)
            write_report(self.settings.report, self.source.name, self._choices(result), maps)
        write_image(self.output, values, image, stretch=stretch)
        self._tell(result, {"shape": values.shape, "seconds": seconds} | scores)

    def _score(self, values: np.ndarray, truth: Image, color: bool) -> dict[str, float]:
        reference = (truth.values if color else truth.gray()).astype(np.float64)
        if reference.shape != values.shape:
            raise InputError(
                f"{self.settings.reference} has shape {reference.shape}, not {values.shape}"
            )
        if truth.full_scale == 1:
            span = 1 if 0.5 < reference.max() <= 1 and reference.min() >= 0 else np.ptp(reference)
            return quality(values, reference, float(span) or 1, color)
        # The result runs to 1 if it came from `simulate`, and otherwise to its file's white.
        ratio = (np.abs(values).mean() + 1e-30) / (reference.mean() + 1e-30) * truth.full_scale
        white = min((1, 255, 65535), key=lambda white: abs(math.log(ratio / white)))
        return quality(values / white, reference / truth.full_scale, 1, color)

    def _choices(self, result: Result) -> dict[str, str]:
        values = {name: getattr(result, name) for name in CHOSEN}
        if isinstance(beam := unweighted(result.operator), Projection):
            values["pixel size"] = beam.pixel_size
        values["iterations"] = result.iterations or None
        spans = {name: _span(value) for name, value in values.items() if value is not None}
        return {"method": self.settings.method} | spans

    def _tell(self, result: Result, measured: dict[str, Any]) -> None:
        for name, value in self._choices(result).items():
            log.info("%-12s %s", name, value)
        if "psnr" in measured:
            log.info(
                "%-12s PSNR %.2f dB, SSIM %.4f", "reference", measured["psnr"], measured["ssim"]
            )
        if result.certificate:
            log.info("%s", result.certificate)
        shape = "×".join(map(str, measured["shape"]))
        log.info("wrote %s (%s) in %.1f s", self.output, shape, measured["seconds"])
        if self.common.json:
            print_json(
                {"output": self.output, "method": self.settings.method}
                | {name: getattr(result, name) for name in CHOSEN}
                | {"converged": result.converged, "iterations": result.iterations}
                | {"certificate": result.certificate and asdict(result.certificate)}
                | measured
            )


def _span(value: Any) -> str:
    """A setting as text. One that varies over a stack is shown as its range."""
    low, high = np.min(value), np.max(value)
    if isinstance(low, np.bool_):
        return "in some slices" if low != high else "yes" if low else "no"
    return f"{low:.5g}" if low == high else f"{low:.5g} to {high:.5g}, slice by slice"
