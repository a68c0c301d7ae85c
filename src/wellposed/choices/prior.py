"""A learned regularizer together with the settings at which it was trained."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from wellposed.choices import rules
from wellposed.choices.conditions import Conditions
from wellposed.choices.networks import for_operator
from wellposed.errors import InputError, positive
from wellposed.methods.descent import stopped_early
from wellposed.methods.models import read_model, write_model
from wellposed.methods.network import Front, Network
from wellposed.methods.variational import Variational
from wellposed.operators import Operator
from wellposed.regularizers import Regularizer, Ridge
from wellposed.solvers import Solution


@dataclass(frozen=True)
class Prior:
    regularizer: Regularizer
    weight: float
    scale: float
    conditions: Conditions
    training: dict[str, Any]  # how it was made, for the record
    nonnegative: bool = False  # whether the weight was set under that constraint

    def adapted(self, conditions: Conditions) -> tuple[Regularizer, float, float]:
        """The regularizer, its weight and its scale, carried over to other conditions.

        A ridge prior's scale follows the noise. A network's follows the image, as it must.
        """
        if isinstance(ridge := self.regularizer, Ridge) and ridge.features:
            return ridge.at(rules.adaptive_features(conditions)), *rules.adaptive_settings(
                conditions
            )
        stretch = conditions.contrast / self.conditions.contrast
        if isinstance(self.regularizer, Ridge):
            stretch = rules.RIDGE_SCALE(conditions) / rules.RIDGE_SCALE(self.conditions)
        threshold = rules.RIDGE_THRESHOLD(conditions) / rules.RIDGE_THRESHOLD(self.conditions)
        return self.regularizer, self.weight * threshold / stretch, self.scale * stretch

    def save(self, path: str | Path) -> None:
        names = ("weight", "scale", "nonnegative", "training")
        header = {name: getattr(self, name) for name in names}
        write_model(path, self.regularizer, header | {"conditions": asdict(self.conditions)})


class Learned(Variational):
    """The variational method of a prior, with the weight, scale and cap that suit `conditions`."""

    def __init__(
        self, A: Operator, prior: Prior, conditions: Conditions, max_gain: float | None = None
    ) -> None:
        regularizer, weight, scale = prior.adapted(conditions)
        if max_gain is None and prior.regularizer.convex:
            max_gain = rules.default_gain(conditions)
        nonnegative = prior.nonnegative and A.keeps_sign
        super().__init__(
            A, regularizer, weight, scale=scale, nonnegative=nonnegative, max_gain=max_gain
        )
        self.prior, self.training = prior, prior.training

    def solve(self, y: Tensor, start: Tensor | None = None) -> Solution:
        solver = stopped_early(self)
        return super().solve(y, start) if solver is self else solver.solve(y)

    def save(self, path: str | Path) -> None:
        self.prior.save(path)


def load_model(source: str | Path, A: Operator, custom: nn.Module | None = None) -> Prior | Network:
    """A model file or a shipped model: a prior, which suits any operator, or a network for A."""
    module, header = read_model(source, custom)
    try:
        scale, training = positive(header["scale"], "the scale"), dict(header["training"])
        if not isinstance(module, Regularizer):
            front = Front(**header.get("front", {}))
            return for_operator(Network(A, module, scale, training, front), A)
        conditions = Conditions(**{k: positive(v, k) for k, v in header["conditions"].items()})
        weight = positive(header["weight"], "the weight")
        return Prior(module, weight, scale, conditions, training, bool(header["nonnegative"]))
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{source} is not a model that this version reads: {error}") from error
