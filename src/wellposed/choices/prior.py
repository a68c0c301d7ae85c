"""A learned regularizer together with the settings at which it was trained."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

from torch import nn

from wellposed.choices import rules
from wellposed.choices.adaptation import Adaptation
from wellposed.choices.conditions import Conditions
from wellposed.choices.networks import Trained
from wellposed.errors import InputError, positive
from wellposed.methods.models import read_model, write_model
from wellposed.methods.network import Front
from wellposed.regularizers import Regularizer, Ridge


@dataclass(frozen=True, eq=False)
class Prior:
    regularizer: Regularizer
    weight: float
    scale: float
    conditions: Conditions
    training: dict[str, Any]  # how it was made, for the record
    nonnegative: bool = False  # whether the weight was set under that constraint
    adaptation: Adaptation | None = None  # of a ridge prior that learned to adapt itself

    def adapted(self, conditions: Conditions) -> tuple[Regularizer, float, float]:
        """The regularizer, its weight and its scale, carried over to other conditions."""
        if self.adaptation is not None:
            return self.adaptation.adapted(cast(Ridge, self.regularizer), conditions)
        R = self.regularizer
        if isinstance(R, Ridge) and conditions.bands != self.conditions.bands:
            R = R.for_spectrum(conditions.spectrum_in_image / self.conditions.spectrum_in_image)
        if R.scale_follows_noise:
            stretch = rules.RIDGE_SCALE(conditions) / rules.RIDGE_SCALE(self.conditions)
        else:
            stretch = conditions.contrast / self.conditions.contrast
        threshold = rules.RIDGE_THRESHOLD(conditions) / rules.RIDGE_THRESHOLD(self.conditions)
        return R, self.weight * threshold / stretch, self.scale * stretch

    def save(self, path: str | Path) -> None:
        header = {
            "weight": self.weight,
            "scale": self.scale,
            "nonnegative": self.nonnegative,
            "training": self.training,
            "conditions": asdict(self.conditions),
            "adaptation": self.adaptation and asdict(self.adaptation),
        }
        write_model(path, self.regularizer, header)


def load_model(source: str | Path, custom: nn.Module | None = None) -> Prior | Trained:
    """A model file or a shipped model: a prior, which suits any operator, or a network."""
    module, header = read_model(source, custom)
    try:
        scale, training = positive(header["scale"], "the scale"), dict(header["training"])
        if not isinstance(module, Regularizer):
            training["operator"] = dict(training["operator"])
            return Trained(module, scale, training, Front(**header.get("front", {})))
        conditions = Conditions(**header["conditions"])
        numbers = {k: v for k, v in asdict(conditions).items() if k not in ("bands", "is_tint")}
        for name, value in (numbers | {"spectrum": float(conditions.spectrum.min())}).items():
            positive(value, name)
        weight = positive(header["weight"], "the weight")
        adapts = header["settings"].get("features")
        adaptation = Adaptation(**header["adaptation"]) if adapts else None
        return Prior(
            module, weight, scale, conditions, training, bool(header["nonnegative"]), adaptation
        )
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{source} is not a model that this version reads: {error}") from error
