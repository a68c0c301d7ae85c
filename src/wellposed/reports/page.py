"""What the HTML reports share: templates that escape all text, and pictures as data URIs."""

import base64
import hashlib
import io
import math
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from wellposed.arrays import Array, as_tensor
from wellposed.io.marks import SOFTWARE
from wellposed.methods.certificate import round_up
from wellposed.storage import atomic

LARGEST_SIDE = 1024  # pixels drawn
PALETTES = {"signed": "RdBu_r", "amount": "magma"}


def number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    return "∞" if math.isinf(value) else f"{float(f'{value:.{digits}g}'):g}"


def write_page(path: Path, template: str, script: str | None = None, **values: Any) -> None:
    """The page may run its one `script`, and load nothing."""
    code = (files("wellposed.reports") / "templates" / script).read_text("utf-8") if script else ""
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("wellposed.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"number": number, "round_up": round_up}
    page = environment.get_template(template).render(
        values, software=SOFTWARE, code=code, digest=digest
    )
    with atomic(path) as partial:
        partial.write_text(page, "utf-8", errors="replace")


def uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def drawable(array: Array) -> np.ndarray:
    """A gray or RGB picture of any array: its first plane, and the modulus if it is complex."""
    values = as_tensor(array, finite=False).numpy(force=True).squeeze()
    values = np.abs(values) if np.iscomplexobj(values) else values
    if values.ndim == 3 and values.shape[0] == 3:
        values = np.moveaxis(values, 0, -1)
    while values.ndim > 2 and not (values.ndim == 3 and values.shape[-1] == 3):
        values = values[0]
    if values.ndim < 2:
        width = math.ceil(math.sqrt(values.size))
        values = np.pad(values.ravel(), (0, -values.size % width)).reshape(-1, width)
    return values


def window(array: Array) -> tuple[float, float]:
    low, high = np.quantile(drawable(array), [0.001, 0.999])
    return float(low), float(high if high > low else low + 1)


def strongest(values: np.ndarray) -> np.ndarray:
    """Of an RGB picture, each pixel's color that is furthest from zero."""
    if values.ndim < 3:
        return values
    return np.take_along_axis(values, np.abs(values).argmax(-1)[..., None], -1)[..., 0]


def extent(values: np.ndarray) -> float:
    """Where the scale of a map ends. A few outliers may lie beyond it."""
    sizes = np.nan_to_num(np.abs(values))
    return float(np.quantile(sizes, 0.999)) or float(sizes.max()) or 1


def picture(array: Array, style: str = "gray", limits: tuple[float, float] | None = None) -> str:
    """Draw an array in gray, as a "signed" change around zero, or as an "amount" from zero."""
    values = drawable(array)
    if style != "gray":
        values = strongest(values)
    top = extent(values)
    low, high = limits or {"gray": window(values), "signed": (-top, top), "amount": (0, top)}[style]
    if values.ndim == 3:
        values = ((values - low) / (high - low)).clip(0, 1)
    figure = Figure(figsize=(4.4, 3.7), layout="constrained")
    axis = figure.subplots()
    colors = "gray" if style == "gray" else PALETTES[style]
    aspect: Any = "equal" if 0.4 < values.shape[0] / values.shape[1] < 2.5 else "auto"
    step = math.ceil(max(values.shape) / LARGEST_SIDE)
    drawn = axis.imshow(values[::step, ::step], colors, vmin=low, vmax=high, aspect=aspect)
    axis.set(xticks=[], yticks=[])
    figure.colorbar(drawn, shrink=0.85)
    return uri(figure)
