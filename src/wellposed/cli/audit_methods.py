"""The methods that `audit` is given: which batches they take, and what holds their weights."""

import logging
import sys
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Array, Shape
from wellposed.choices.methods import METHODS, files_of
from wellposed.choices.networks import Trained
from wellposed.choices.prior import load_model
from wellposed.cli import parse
from wellposed.cli.audit_inputs import Case
from wellposed.cli.signing import shortened
from wellposed.errors import InputError
from wellposed.instruments import instrument_for
from wellposed.methods.models import model_file
from wellposed.operators import Operator
from wellposed.provenance import digests, tensor_digest
from wellposed.stability.audit import audit, module_tensors
from wellposed.stability.onnx_model import OnnxModel
from wellposed.stability.record import Audit
from wellposed.stability.subject import Subject

log = logging.getLogger("wellposed")

NO_LIMIT = 2**31  # pixels
PICKLES = (".pt", ".pth", ".ckpt", ".pkl", ".bin", ".pt2")


def _is_ours(name: str) -> bool:
    if Path(name).suffix.lower() == ".onnx":
        return False
    return name in METHODS or model_file(name).is_file() or ":" not in name


def foreign_method(name: str) -> Any:
    """A user's function, module or ONNX file. None stands for one of ours."""
    if Path(name).suffix.lower() in PICKLES:
        raise InputError(
            f"{name} is PyTorch's own file, which may run code and is not opened: load it in a "
            "Python file and give MODULE:NAME, or export it to ONNX"
        )
    if _is_ours(name):
        return None
    if Path(name).suffix.lower() == ".onnx":
        return OnnxModel(name)
    method = parse.imported(name)
    if isinstance(method, type) and issubclass(method, torch.nn.Module):
        raise InputError(f"{name} is a class: name a trained instance of it")
    if not callable(method):
        raise InputError(f"{name} must be callable, not {type(method).__name__}")
    return method


def suited(load: Callable[[Shape, bool], Case], foreign: dict[str, Any], crop: int | None) -> Case:
    """In gray unless a method needs color, and at an ONNX file's own size unless one is given."""
    models = [method for method in foreign.values() if isinstance(method, OnnxModel)]
    limits = [[n or NO_LIMIT for n in model.shape] for model in models if len(model.shape) == 2]
    shape = (crop, crop) if crop else tuple(np.min([[NO_LIMIT] * 2, *limits], 0).tolist())
    case = gray = load(shape, False)
    if case.measured is not None and crop is not None:
        raise InputError("measured data cannot be cropped: leave out --crop")
    for name, method in foreign.items():
        if case.data.shape[1] == 1 and not _takes(name, method, case):
            in_color = load(shape, True)
            case = in_color if _takes(name, method, in_color) else case
    for name, method in foreign.items():
        if case.data.shape[1] > 1 and not _takes(name, method, case) and _takes(name, method, gray):
            raise InputError(f"{name} takes gray, and another method color: audit them one by one")
    if case.measured is None and case.images is not None:
        count, channels, *size = case.images.shape
        log.info(
            "auditing on %d %s images of %d×%d", count, "gray" if channels == 1 else "color", *size
        )
    return case


def _takes(name: str, method: Any, case: Case) -> bool:
    if method is None:
        model = None if name in METHODS else load_model(name)
        return not isinstance(model, Trained) or model.front.channels in (1, case.data.shape[1])
    try:
        _accepted(name, method, case)
    except InputError:
        return False
    return True


def audited(case: Case, name: str, method: Any, trials: int, effort: float) -> Audit:
    """A user's function gets the first kind of batch that it accepts."""
    is_ours = _is_ours(name)
    numpy, layout = (False, 1) if is_ours else _accepted(name, method, case)
    images, data = (
        None if each is None else _converted(each, numpy, layout)
        for each in (case.images, case.measured)
    )
    settings: dict[str, Any] = {"trials": trials, "effort": effort, "seed": case.seed}
    settings |= {"channel_axis": layout, "name": shortened(name)}
    try:
        return audit(method, case.A, images, data=data, noise=case.noise, **settings)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        if is_ours:
            raise
        raise InputError(f"{name} failed: {type(error).__name__}: {error}") from error


def _accepted(name: str, method: Any, case: Case) -> tuple[bool, int | None]:
    """Whether it needs NumPy arrays, and where it takes the channels' axis, if at all."""
    y, failure = case.data[[0, -1]], None
    layouts = [1, -1] if y.shape[1] > 1 else [None, 1, -1]
    if isinstance(method, OnnxModel):
        layouts = [1]
    elif isinstance(method, torch.nn.Module) and y.shape[1] == 1:
        layouts = [1, None]
    for size, numpy, layout in product((2, 1), (False, True), layouts):
        batch = _converted(y[:size], False, layout)
        try:
            Subject(method, batch, numpy)(batch)
        except (Exception, SystemExit) as error:  # the user's code may raise anything
            failure = error if failure is None or isinstance(error, InputError) else failure
        else:
            return numpy, layout
    kind = "" if isinstance(failure, InputError) else f"{type(failure).__name__}: "
    raise InputError(f"{name} fails on data of shape {tuple(y.shape[2:])}: {kind}{failure}")


def _converted(batch: Tensor, numpy: bool, layout: int | None) -> Array:
    batch = batch[:, 0] if layout is None else batch.movedim(1, layout)
    return batch.numpy(force=True) if numpy else batch


def weights_of(name: str, method: Any, A: Operator | None) -> dict[str, str]:
    """Digests of its files. Of a user's code, those of its source and of a module's tensors."""
    if isinstance(method, OnnxModel):
        return digests(method.files)
    if _is_ours(name):
        assert A is not None
        return digests(files_of(name, instrument_for(A).priors))
    module = sys.modules[parse.module_name(name)]
    found = digests([Path(module.__file__)] if module.__file__ else [])
    if tensors := module_tensors(method):
        found[Path(name).name] = tensor_digest(tensors)
    return found
