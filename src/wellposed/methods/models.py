"""Model files: the table of architectures, and the shipped models (docs/formats.md)."""

import warnings
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from wellposed.errors import InputError
from wellposed.networks.certified import Certified
from wellposed.networks.copies import copied
from wellposed.networks.graph import CONSTANT, Graph, traced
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
CUSTOM = "custom"  # a user's module: the file holds its weights and its graph, and none of its code


@cache
def shipped_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.safetensors"))}


def model_file(source: str | Path) -> Path:
    """Of a shipped model's name, or else the path itself."""
    return shipped_models().get(str(source), Path(source))


def write_model(
    path: str | Path, module: torch.nn.Module, header: dict[str, Any], example: Tensor | None = None
) -> None:
    """A user's own module is stored with the graph that it runs on an `example` input."""
    name = next((name for name, kind in ARCHITECTURES.items() if type(module) is kind), CUSTOM)
    header = {"architecture": name, "settings": {} if name == CUSTOM else module.settings} | header
    tensors = module.state_dict()
    if name == CUSTOM and example is not None and (graph := _graph_of(module, example)):
        tensors, header = graph.tensors, header | {"graph": graph.recipe}
    write_tensors(path, "model", tensors, header)


def _graph_of(module: torch.nn.Module, example: Tensor) -> Graph | None:
    try:
        return module if isinstance(module, Graph) else traced(module, example)
    except Exception as error:  # the exporter raises many kinds, and the weights must be kept
        cause = str(error).partition("\n")[0]
        warnings.warn(
            "only the weights are saved, so the file needs wp.load(path, A, network=module), and "
            f"the command line cannot use it: the module is no fixed graph ({cause})",
            stacklevel=4,
        )
        return None


def read_model(
    source: str | Path, custom: torch.nn.Module | None = None
) -> tuple[torch.nn.Module, dict[str, Any]]:
    """A file, or the shipped model of that name, ready to use, and its header.

    The weights of a user's own architecture go into a copy of `custom`.
    """
    path = model_file(source)
    if not path.is_file():
        raise InputError(f"{source} is no model file, nor one of {', '.join(shipped_models())}")
    tensors, header = read_tensors(path, "model")
    is_custom = header.get("architecture") == CUSTOM
    if custom is not None and not is_custom:
        raise InputError(f"{path} holds its own architecture: leave out network=")
    if custom is None and is_custom and "graph" not in header:
        raise InputError(
            f"{path} holds weights for your own module: wp.load(path, A, network=module)"
        )
    try:
        if custom is not None:
            module = copied(custom)
            tensors = {name: t for name, t in tensors.items() if not name.startswith(CONSTANT)}
        elif is_custom:
            module = Graph(header["graph"], tensors)
            tensors = module.state_dict()
        else:
            # On "meta", a header cannot ask for more memory than its file holds. That device
            # takes a second to start, which shipped models are spared.
            device = torch.device("cpu" if SHIPPED in path.parents else "meta")
            with device, torch.random.fork_rng([]):
                module = ARCHITECTURES[header["architecture"]](**header["settings"])
        module.load_state_dict(tensors, assign=True)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a model that this version reads: {error}") from error
    # A buffer of a user's module, such as an attention mask, may well be infinite.
    check_finite(path, module.parameters() if is_custom else tensors.values())
    return module.requires_grad_(False).eval(), header
