import copy

from torch import Tensor, nn


def copied(module: nn.Module) -> nn.Module:
    """A deep copy, also of a module that holds computed weights, as `weight_norm` makes them."""
    held = (value for part in module.modules() for value in vars(part).values())
    computed = [value for value in held if isinstance(value, Tensor) and not value.is_leaf]
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in computed})
