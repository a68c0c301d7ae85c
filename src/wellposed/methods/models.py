"""Model files: the table of architectures, and the shipped models (docs/formats.md)."""

import copy
from functools import cache
from pathlib import Path
from typing import Any

import torch

from wellposed.errors import InputError
from wellposed.networks.certified import Certified
from wellposed.networks.guide import Guide
from wellposed.networks.primal_dual import LearnedPrimalDual
from wellposed.networks.unet import UNet
from wellposed.regularizers import Critic, InputConvex, Ridge
from wellposed.storage import check_finite, read_tensors, write_tensors

SHIPPED = Path(__file__).parents[1] / "weights"

# Each keeps its constructor's arguments in `settings`.
ARCHITECTURES: dict[str, type[torch.nn.Module]] = {
    "ridge": Ridge,
    "input-convex": InputConvex,
    "critic": Critic,
    "unet": UNet,
    "lpd": LearnedPrimalDual,
    "certified": Certified,
    "guide": Guide,
}
CUSTOM = "custom"  # a user's module: the file holds its weights, and none of its code


@cache
def shipped_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.safetensors"))}


def write_model(path: str | Path, module: torch.nn.Module, header: dict[str, Any]) -> None:
    name = next((name for name, kind in ARCHITECTURES.items() if type(module) is kind), CUSTOM)
    header = {"architecture": name, "settings": {} if name == CUSTOM else module.settings} | header
    write_tensors(path, "model", module.state_dict(), header)


def read_model(
    source: str | Path, custom: torch.nn.Module | None = None
) -> tuple[torch.nn.Module, dict[str, Any]]:
    """A file, or the shipped model of that name, ready to use, and its header.

    The weights of a user's own architecture go into a copy of `custom`.
    """
    path = shipped_models().get(str(source), Path(source))
    if not path.is_file():
        raise InputError(f"{source} is no model file, nor one of {', '.join(shipped_models())}")
    tensors, header = read_tensors(path, "model")
    if (header.get("architecture") == CUSTOM) != (custom is not None):
        raise InputError(
            f"{path} holds its own architecture: leave out network="
            if custom is not None
            else f"{path} holds weights for your own module: wp.load(path, A, network=module)"
        )
    try:
        if custom is not None:
            module = copy.deepcopy(custom)
        else:
            # On "meta", a header cannot ask for more memory than its file holds. That device
            # takes a second to start, which shipped models are spared.
            device = torch.device("cpu" if SHIPPED in path.parents else "meta")
            with device, torch.random.fork_rng([]):
                module = ARCHITECTURES[header["architecture"]](**header["settings"])
        module.load_state_dict(tensors, assign=True)
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a model that this version reads: {error}") from error
    # A buffer of a user's module, such as an attention mask, may well be infinite.
    check_finite(path, tensors.values() if custom is None else module.parameters())
    return module.requires_grad_(False).eval(), header
