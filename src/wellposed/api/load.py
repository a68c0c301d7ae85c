from dataclasses import replace
from pathlib import Path

import torch

from wellposed.choices.build import build_item, build_variational
from wellposed.choices.choose import complete, for_variational
from wellposed.choices.conditions import Conditions
from wellposed.choices.floor import with_floor
from wellposed.choices.learned import Learned
from wellposed.choices.networks import Trained
from wellposed.choices.plan import Plan
from wellposed.choices.prior import Prior, load_model
from wellposed.choices.settings import Settings
from wellposed.errors import InputError, positive
from wellposed.instruments import Model, instrument_for
from wellposed.methods.network import Network
from wellposed.noise import Noise
from wellposed.operators import Operator
from wellposed.operators.base import checked_operator


def load(
    model: str | Path,
    A: Operator,
    *,
    noise: float | None = None,
    max_gain: float | None = None,
    network: torch.nn.Module | None = None,
) -> Learned | Network:
    """A model file, or a shipped model by name, as a method for A.

    Its settings suit images in the units of its training (0 to 1 for the shipped ones), and
    `noise` in the data: by default, the training noise relative to ‖A‖. To choose the settings
    from the data instead, pass the model as `method=` to a one-call function. A file made from
    a module of your own needs such a `network` to load into.
    """
    checked_operator(A)
    loaded = load_model(model, network)
    if isinstance(loaded, Trained):
        if max_gain is not None:
            raise InputError("a network's gain is set by its training: leave out the maximum gain")
        return loaded.on(A)
    typical = loaded.conditions
    noise = positive(typical.noise * A.norm if noise is None else noise, "the noise", or_zero=True)
    conditions = Conditions.of(A, noise, typical.contrast)
    conditions = replace(conditions, density=typical.density, texture=typical.texture)
    if A.is_local and A.image_space.is_real_plane:
        conditions = replace(conditions, bands=typical.bands)
    return learned(loaded, A, conditions, max_gain)


def learned(
    prior: Prior, A: Operator, conditions: Conditions, max_gain: float | None = None
) -> Learned:
    """The steps of a one-call function, with conditions that are known in place of data."""
    level, instrument = conditions.noise * A.norm, instrument_for(A)
    model = Model(instrument, A, (Noise(level),))
    draft = Plan(prior, level, conditions, nonnegative=prior.nonnegative and A.keeps_sign)
    settings = Settings(prior, max_gain=max_gain)
    blank = torch.zeros(1, 1, *A.data_shape)
    method = build_item(model, with_floor(complete(model, draft, settings), A, blank, max_gain))
    variational = method.as_variational()
    if variational is None:
        plan = for_variational(A, instrument, draft, settings)
        variational = build_variational(A, instrument.priors, plan, frame=False)
    return Learned(prior, method, variational)
