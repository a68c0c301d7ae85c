"""A learned regularizer together with the settings at which it was trained."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from wellposed.choices.conditions import Conditions
from wellposed.choices.rules import RIDGE_SCALE, RIDGE_THRESHOLD, default_gain
from wellposed.errors import InputError, positive
from wellposed.methods.descent import stopped_early
from wellposed.methods.models import read_model, write_model
from wellposed.methods.network import Network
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

    def settings(self, conditions: Conditions) -> tuple[float, float]:
        """The trained weight and scale, carried over to other conditions by the rules.

        A ridge prior's scale follows the noise. A network's follows the image, as it must.
        """
        stretch = conditions.contrast / self.conditions.contrast
        if isinstance(self.regularizer, Ridge):
            stretch = RIDGE_SCALE(conditions) / RIDGE_SCALE(self.conditions)
        threshold = RIDGE_THRESHOLD(conditions) / RIDGE_THRESHOLD(self.conditions)
        return self.weight * threshold / stretch, self.scale * stretch

    def save(self, path: str | Path) -> None:
        names = ("weight", "scale", "nonnegative", "training")
        header = {name: getattr(self, name) for name in names}
        write_model(path, self.regularizer, header | {"conditions": asdict(self.conditions)})


class Learned(Variational):
    """The variational method of a prior, with the weight, scale and cap that suit `conditions`."""

    def __init__(
        self, A: Operator, prior: Prior, conditions: Conditions, max_gain: float | None = None
    ) -> None:
        weight, scale = prior.settings(conditions)
        if max_gain is None and prior.regularizer.convex:
            max_gain = default_gain(conditions)
        nonnegative = prior.nonnegative and A.keeps_sign
        super().__init__(
            A, prior.regularizer, weight, scale=scale, nonnegative=nonnegative, max_gain=max_gain
        )
        self.prior, self.training = prior, prior.training

    def solve(self, y: Tensor, start: Tensor | None = None) -> Solution:
        solver = stopped_early(self)
        return super().solve(y, start) if solver is self else solver.solve(y)

    def save(self, path: str | Path) -> None:
        self.prior.save(path)


def load_model(source: str | Path, A: Operator) -> Prior | Network:
    """A model file or a shipped model: a prior, which suits any operator, or a network for A."""
    module, header = read_model(source)
    try:
        scale, training = positive(header["scale"], "the scale"), dict(header["training"])
        if not isinstance(module, Regularizer):
            return for_operator(Network(A, module, scale, training), A)
        conditions = Conditions(**{k: positive(v, k) for k, v in header["conditions"].items()})
        weight = positive(header["weight"], "the weight")
        return Prior(module, weight, scale, conditions, training, bool(header["nonnegative"]))
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{source} is not a model that this version reads: {error}") from error


def for_operator(network: Network, A: Operator) -> Network:
    """The network on A, which may differ from the operator of its training only in size."""
    trained, given = network.training["operator"], A.describe()
    if differences := [
        key for key in trained if key != "image_shape" and not _same(trained[key], given.get(key))
    ]:
        key = differences[0]
        raise InputError(
            f"this network was trained for {trained['type']} with {key} {_brief(trained[key])}, "
            f"not {given['type']} with {_brief(given.get(key))}: train it for this operator"
        )
    return Network(A, network.network, network.scale, network.training)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return abs(a - b) <= 1e-4 * max(abs(a), abs(b)) + 1e-6
    return bool(a == b)


def _brief(value: Any) -> str:
    text = str(value)
    return text if len(text) < 40 else f"{text[:36]}… ({len(value)} entries)"
