"""A learned regularizer together with the settings at which it was trained, and its file."""

from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from wellposed.choices.conditions import Conditions
from wellposed.choices.rules import ridge_settings
from wellposed.errors import InputError, positive
from wellposed.methods.variational import Variational
from wellposed.operators import Operator
from wellposed.regularizers import Ridge
from wellposed.storage import read_tensors, write_tensors

SHIPPED = Path(__file__).parents[1] / "weights"


@dataclass(frozen=True)
class Prior:
    regularizer: Ridge
    weight: float
    scale: float
    conditions: Conditions
    training: dict[str, Any]  # how it was made, for the record

    def settings(self, conditions: Conditions) -> tuple[float, float]:
        """The trained weight and scale, carried over to other conditions by the rule."""
        (weight, scale), (weight0, scale0) = map(ridge_settings, (conditions, self.conditions))
        return self.weight * weight / weight0, self.scale * scale / scale0

    def save(self, path: str | Path) -> None:
        header = {
            "architecture": "ridge",
            "weight": self.weight,
            "scale": self.scale,
            "conditions": asdict(self.conditions),
            "training": self.training,
        }
        write_tensors(path, "model", self.regularizer.state_dict(), header)


class Learned(Variational):
    """The variational method of a prior, with the weight and scale that suit `conditions`."""

    def __init__(self, A: Operator, prior: Prior, conditions: Conditions) -> None:
        weight, scale = prior.settings(conditions)
        super().__init__(A, prior.regularizer, weight, scale=scale)
        self.prior = prior

    def save(self, path: str | Path) -> None:
        self.prior.save(path)


@cache
def shipped_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.safetensors"))}


def load_prior(source: str | Path) -> Prior:
    """Read a model file, or the shipped model of that name."""
    path = shipped_models().get(str(source), Path(source))
    if not path.is_file():
        raise InputError(f"{source} is no model file, nor one of {', '.join(shipped_models())}")
    tensors, header = read_tensors(path, "model")
    try:
        if header["architecture"] != "ridge":
            raise InputError(f"its architecture, {header['architecture']}, is unknown")
        regularizer = Ridge(*tensors["taps"].shape[:2]).requires_grad_(False)
        regularizer.load_state_dict(tensors)
        conditions = Conditions(**{k: positive(v, k) for k, v in header["conditions"].items()})
        weight, scale = (positive(header[name], name) for name in ("weight", "scale"))
        return Prior(regularizer, weight, scale, conditions, header["training"])
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a model that this version reads: {error}") from error
