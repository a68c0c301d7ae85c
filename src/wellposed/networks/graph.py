"""A user's module as a list of PyTorch's core operations, so that its file runs without its code.

The list is JSON, and only arithmetic on tensors can be named in it (docs/formats.md).
"""

import math
import operator
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr
from io import StringIO
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.graph_signature import InputKind

from wellposed.arrays import seeded, white_noise
from wellposed.errors import InputError
from wellposed.networks.copies import copied

CONSTANT = "graph."  # before the names of the tensors that are in no `state_dict`
_ARITHMETIC = ["getitem", "add", "sub", "mul", "truediv", "floordiv", "mod", "neg"]
# Beside the operations on tensors, these are needed for their sizes.
ON_SIZES: dict[str, Callable] = {name: getattr(operator, name) for name in _ARITHMETIC}
ON_SIZES |= {"sym_max": max, "sym_min": min, "sym_float": float}
ON_SIZES |= {"trunc": math.trunc, "floor": math.floor, "ceil": math.ceil}
KINDS = (torch.dtype, torch.layout, torch.memory_format)


class Graph(nn.Module):
    """`recipe` names the `tensors` that it uses, its steps, and the step that gives the output."""

    def __init__(self, recipe: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        super().__init__()
        self.recipe, self.names = recipe, list(tensors)
        self.operations = [_operation(step["operation"]) for step in recipe["steps"]]
        for index, (name, tensor) in enumerate(tensors.items()):
            if name in recipe["parameters"]:
                self.register_parameter(f"tensor{index}", nn.Parameter(tensor, False))
            else:
                self.register_buffer(f"tensor{index}", tensor)

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, f"tensor{index}") for index, name in enumerate(self.names)}

    def forward(self, x: Tensor) -> Tensor:
        if self.recipe["shape"] not in (None, list(x.shape[1:])):
            raise InputError(f"this network takes only the shape {tuple(self.recipe['shape'])}")
        tensors, steps = self.tensors, self.recipe["steps"]

        def decoded(value: Any) -> Any:
            match value:
                case list():
                    return list(map(decoded, value))
                case {"value": name}:
                    return values[name]
                case {"device": _}:
                    return x.device
                case {"kind": name} if isinstance(vars(torch).get(name), KINDS):
                    return getattr(torch, name)
            return value

        try:
            sources = self.recipe["inputs"].items()
            values = {name: x if source is None else tensors[source] for name, source in sources}
            for step, operation in zip(steps, self.operations, strict=True):
                keywords = {key: decoded(value) for key, value in step["keywords"].items()}
                values[step["name"]] = operation(*decoded(step["arguments"]), **keywords)
                for name in step["frees"]:
                    del values[name]
            return values[self.recipe["output"]]
        except torch.OutOfMemoryError:
            raise
        except (IndexError, KeyError, RuntimeError, TypeError) as error:
            raise InputError(f"the network fails on shape {tuple(x.shape)}: {error}") from error


def _operation(name: str) -> Callable:
    if name in ON_SIZES:
        return ON_SIZES[name]
    packet, overload = name.split(".")
    found = getattr(getattr(torch.ops.aten, packet), overload)
    if not {torch.Tag.core, torch.Tag.pointwise} & set(found.tags):
        raise ValueError(f"{name} is none of PyTorch's core operations")
    return found


def traced(module: nn.Module, example: Tensor) -> Graph:
    """A graph that gives the module's results, for inputs like `example`, whose batch is two.

    It raises whatever PyTorch's exporter does, if the module is not such a graph.
    """
    module = copied(module).cpu().eval()
    free = {axis: torch.export.Dim.AUTO for axis in range(example.ndim) if axis != 1}
    # The exporter prints the graphs that it fails on.
    with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
        program = torch.export.export(module, (example,), dynamic_shapes=(free,))
        program = program.run_decompositions()
    recipe, tensors = _recipe(program, dict(module.state_dict()))
    graph = Graph(recipe, tensors)
    if not _agrees(graph, module, example[:1]):
        raise ValueError("its graph gives other results")
    sizes = ([n + more for n in example.shape[2:]] for more in (1, 32))
    if not all(_agrees(graph, module, example.new_zeros(1, example.shape[1], *s)) for s in sizes):
        recipe["shape"] = list(example.shape[1:])
    return graph


@torch.no_grad()
def _agrees(graph: Graph, module: nn.Module, like: Tensor) -> bool:
    """Wherever both run. Where the graph does not, it says so when it is used."""
    x = 0.5 + 0.2 * white_noise(like, seeded(0))
    try:
        expected, found = module(x.clone()), graph(x)
    except Exception:  # a module may raise anything on a size that it does not take
        return True
    is_near = expected.shape == found.shape and (expected - found).norm() <= 1e-3 * expected.norm()
    return bool(is_near)


def _recipe(
    program: torch.export.ExportedProgram, tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    inputs: dict[str, str | None] = {}
    parameters = []
    for spec in program.graph_signature.input_specs:
        name = spec.target
        if name is not None and name not in tensors:
            tensors[CONSTANT + name] = program.constants[name]
            name = CONSTANT + name
        inputs[spec.arg.name] = name
        if spec.kind == InputKind.PARAMETER:
            parameters.append(name)

    (output,) = program.graph.output_node().args[0]  # type: ignore[misc]
    steps, needed = [], {output}
    for node in reversed(program.graph.nodes):  # which leaves out the checks of sizes
        if node.op == "call_function" and node in needed:
            step = {"name": node.name, "operation": node.target.__name__}
            step["arguments"] = _encoded(node.args)
            step["keywords"] = {key: _encoded(value) for key, value in node.kwargs.items()}
            step["frees"] = [each.name for each in node.all_input_nodes if each not in needed]
            needed.update(node.all_input_nodes)
            steps.append(step)
    recipe = {"inputs": inputs, "parameters": parameters, "steps": steps[::-1]}
    return recipe | {"output": output.name, "shape": None}, tensors  # type: ignore[union-attr]


def _encoded(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_encoded, value))
    if isinstance(value, torch.fx.Node):
        return {"value": value.name}
    if isinstance(value, torch.device):
        return {"device": None}
    if isinstance(value, KINDS):
        return {"kind": str(value).removeprefix("torch.")}
    if value is None or isinstance(value, int | float | str):
        return value
    raise ValueError(f"{value!r} cannot be stored")
