"""The table of method names, and what a name, a model file or a trained model stands for."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from wellposed.choices import rules
from wellposed.choices.conditions import Conditions
from wellposed.choices.learned import Learned
from wellposed.choices.networks import Trained
from wellposed.choices.prior import Prior, load_model
from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor
from wellposed.methods.fbp import FBP
from wellposed.methods.models import model_file, shipped_models
from wellposed.methods.network import Network
from wellposed.methods.tikhonov import quadratic_penalty
from wellposed.operators import Operator
from wellposed.regularizers import Regularizer, SquaredNorm, TotalVariation

if TYPE_CHECKING:
    from wellposed.instruments import Model

Method = str | Path | Learned | Prior | Network


@dataclass(frozen=True)
class Penalty:
    """A regularizer that is not learned, and the rule for its weight."""

    regularizer: Regularizer
    rule: Callable[[Conditions], float]

    def adapted(self, conditions: Conditions) -> tuple[Regularizer, float, None]:
        """As `Prior.adapted`, but there is no scale."""
        return self.regularizer, self.rule(conditions), None


def _convex(A: Operator, priors: str) -> Prior:
    return shipped_prior(f"ridge-{priors}")


def _sharp(A: Operator, priors: str) -> Prior:
    return shipped_prior(_sharp_name(priors))


def _sharp_name(priors: str) -> str:
    """Volumes have none of their own, and take one over their planes."""
    return {"volume": "sharp-photo", "ct-volume": "sharp-ct"}.get(priors, f"sharp-{priors}")


def _tv(A: Operator, priors: str) -> Penalty:
    return Penalty(TotalVariation(), rules.TV_WEIGHT)


def _tikhonov_differences(A: Operator, priors: str) -> Penalty:
    return Penalty(quadratic_penalty(A, "differences"), rules.DIFFERENCES_WEIGHT)


def _tikhonov(A: Operator, priors: str) -> Penalty:
    """½‖x‖², except where it would only darken: in denoising, and in unseen margins and holes."""
    if A.is_local and (not A.psf_width or A.has_margin or A.measured_mask is not None):
        return _tikhonov_differences(A, priors)
    return Penalty(SquaredNorm(), rules.IDENTITY_WEIGHT)


def _fbp(model: Model, floor: float) -> Reconstructor:
    return FBP(model.weighted_operator, model.instrument.overhang, floor=floor)


# Each takes the operator, and the name of the instrument's family of priors.
REGULARIZED: dict[str, Callable[[Operator, str], Penalty | Prior]] = {
    "convex": _convex,
    "sharp": _sharp,
    "tv": _tv,
    "tikhonov": _tikhonov,
    "tikhonov-differences": _tikhonov_differences,
}
# These have no settings. Each takes the model and the floor.
FIXED: dict[str, Callable[[Model, float], Reconstructor]] = {"fbp": _fbp}
METHODS = [*REGULARIZED, *FIXED]


def adapts(method: Method) -> bool:
    """Whether a method has a regularizer, and so settings to choose and data that it can weigh."""
    if method in METHODS:
        return method in REGULARIZED
    return isinstance(_model(method), Prior)


def prior_of(method: Method, A: Operator, priors: str) -> Penalty | Prior:
    """Of a method that adapts."""
    found = REGULARIZED[str(method)](A, priors) if method in METHODS else _model(method)
    assert not isinstance(found, Trained)
    return found


def fixed_map(method: Method, model: Model, white: float, floor: float = math.inf) -> Reconstructor:
    """Of a method that does not adapt, for one item."""
    if method in METHODS:
        return FIXED[str(method)](model, floor)
    trained = _model(method)
    assert isinstance(trained, Trained)
    return trained.on(model.weighted_operator, model.instrument.frame, white, floor)


def method_name(method: Method) -> str:
    if not isinstance(method, str | Path):
        raise InputError("a model in memory has no name: save it, and give its file")
    return str(method)


def files_of(method: str, priors: str) -> list[Path]:
    """Those that hold the weights of the method with this name."""
    if method not in METHODS:
        return [model_file(method)]
    convex = f"ridge-{priors}"
    names = {"convex": [convex], "sharp": [_sharp_name(priors), convex]}.get(method, [])
    return list(map(model_file, names))


def shipped_prior(name: str) -> Prior:
    prior = _model(name)
    assert isinstance(prior, Prior)
    return prior


def _model(method: Method) -> Prior | Trained:
    if isinstance(method, Learned | Prior):
        return method.prior if isinstance(method, Learned) else method
    if isinstance(method, Network):
        return Trained.of(method)
    path = model_file(str(method))
    if not path.is_file():
        names = ", ".join([*METHODS, *shipped_models()])
        raise InputError(f"the method {str(method)!r} is no model file, nor one of {names}")
    status = path.stat()
    return _read(path.absolute(), (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(8)
def _read(path: Path, stamp: tuple[int, ...]) -> Prior | Trained:
    """Every item and every step asks for the model, so a file is read again only if it changed."""
    return load_model(path)
