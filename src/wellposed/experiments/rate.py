"""Theorem 1 of Mukherjee, Schönlieb and Burger 2021, which the paper does not measure."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from wellposed.api.load import load
from wellposed.experiments.ct_table import protocol, slices, trained
from wellposed.experiments.run import Run, Table
from wellposed.reports.rate import write_plot
from wellposed.stability.rate import Curve, convergence_rate
from wellposed.storage import atomic

REFERENCES = {"truth": "the true image", "minimizing": "the R-minimizing solution"}


def reproduce(run: Run) -> Table:
    A, noise = protocol(size := run.choose(24, 64, 512))
    images = slices(run, Path("ct/test"), size, run.choose(1, 2, 8))
    run.begin()
    effort: dict[str, Any] = run.choose({"iterations": 20, "bregman_steps": 2}, {}, {})
    curves: dict[str, dict[str, list[Curve]]] = {}
    for name, method in [("ACR", "acr"), ("ACR-SC", "acr-sc"), ("convex", None)]:
        path = run.folder / f"rate-{name.lower()}.json"
        if not path.exists():
            if method is not None:
                trained(run, method)
            model = load(
                "ridge-ct" if method is None else run.folder / f"{method}-ct.safetensors",
                A,
                noise=noise,
            )
            rates = convergence_rate(model, images, seed=run.seed, **effort)
            found: dict[str, list[Any]] = {
                key: [asdict(getattr(rate, key)) | {"image": []} for rate in rates]
                for key in REFERENCES
            }
            with atomic(path) as partial:
                partial.write_text(json.dumps(found))
        curves[name] = {
            key: [Curve(**c) for c in saved] for key, saved in json.loads(path.read_text()).items()
        }

    write_plot(
        run.folder / "rate.png",
        {
            title: {name: c[key][0] for name, c in curves.items()}
            for key, title in REFERENCES.items()
        },
    )
    figures = {
        f"{name}, to {title}": {
            "source_ratio": float(np.mean([c.source_norm / c.gradient_norm for c in found[key]])),
            "defect_ratio": float(np.mean([c.defect / c.gradient_norm for c in found[key]])),
            "slope": float(np.mean([c.slope for c in found[key]])),
            "bound_holds": all(c.holds for c in found[key]),
        }
        for key, title in REFERENCES.items()
        for name, found in curves.items()
    }
    rows = [
        [
            name,
            *(f"{value:.2f}" for value in list(row.values())[:3]),
            "yes" if row["bound_holds"] else "no",
        ]
        for name, row in figures.items()
    ]
    header = [
        "Bregman distance of",
        "‖w‖/‖∇R‖",
        "defect/‖∇R‖",
        "slope in δ",
        "bound holds at every δ",
    ]
    notes = [
        f"Means over {len(images)} test slices of {size}², with {len(A.degrees)} views, and "
        "noise from 1% to 0.01% of the data's norm. The paper promises a slope of 1.",
        "The models are those of ct-table with the same preset.",
    ]
    return Table(f"Convergence rate, {run.preset} preset", header, rows, notes, figures)
