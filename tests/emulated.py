"""A second device for PyTorch, so that code which confuses devices fails without a GPU too.

Its tensors wrap those of the CPU. As on a GPU, they mix only with the CPU's scalars and indices,
and give no NumPy array. It cannot be unregistered, so it is used in a process of its own.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as trees
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

DEVICE = torch.device("privateuseone:0")
DOUBLES = torch.float64, torch.complex128
lacking = []  # the types that the device does not have


def register():
    _setup_privateuseone_for_python_backend()
    torch.privateuseone.get_amp_supported_dtype = lambda: [torch.float16]
    torch.autograd.set_multithreading_enabled(False)


@contextmanager
def switched_on(has_doubles):
    lacking[:] = () if has_doubles else DOUBLES
    with _Constructors(), _Operations():
        yield DEVICE


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, local):
        if local.dtype in lacking:
            raise TypeError(f"this device has no {local.dtype}")
        remote = torch.Tensor._make_wrapper_subclass(
            cls,
            local.shape,
            local.stride(),
            local.storage_offset(),
            dtype=local.dtype,
            device=DEVICE,
        )
        remote.local = local
        return remote

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        return _carried_out(operation, arguments, keywords or {})

    def __repr__(self):
        return f"Remote({self.local})"

    def tolist(self):
        return self.local.tolist()


def _is_remote(device):
    return device is not None and torch.device(device).type == DEVICE.type


def _carried_out(operation, arguments, keywords):
    tensors = [t for t in trees.tree_leaves((arguments, keywords)) if isinstance(t, torch.Tensor)]
    remotes = {id(t.local): t for t in tensors if isinstance(t, Remote)}
    name, target = operation.overloadpacket.__name__, keywords.get("device")
    if not remotes and not _is_remote(target):
        return operation(*arguments, **keywords)
    if remotes and name != "copy_":
        takes_indices = name in ("index", "index_put", "index_put_", "_index_put_impl_")
        operands = [arguments[0], *arguments[2:3]] if takes_indices else tensors
        if any(not isinstance(t, Remote) and t.ndim for t in operands):
            raise RuntimeError(f"{name} mixes two devices")
    own, named = trees.tree_map_only(Remote, lambda t: t.local, (arguments, keywords))
    result = operation(*own, **named | ({} if target is None else {"device": "cpu"}))
    if name == "copy_":
        return arguments[0]
    if target is not None and not _is_remote(target):
        return result

    def remote(local):
        is_in_place = operation._schema.is_mutable and id(local) in remotes
        return remotes[id(local)] if is_in_place else Remote(local.resolve_conj())

    return trees.tree_map_only(torch.Tensor, remote, result)


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        return _carried_out(operation, arguments, keywords or {})


class _Constructors(TorchFunctionMode):
    """Tensors that are made from Python's numbers never reach the dispatcher."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, first = keywords or {}, arguments[0] if arguments else None
        if function in (torch.tensor, torch.as_tensor) and _is_remote(keywords.get("device")):
            return Remote(function(*arguments, **keywords | {"device": "cpu"}))
        if isinstance(first, Remote) and function is torch.Tensor.new_tensor:
            return Remote(first.local.new_tensor(*arguments[1:], **keywords))
        is_setting = isinstance(first, Remote) and function is torch.Tensor.__setitem__
        if is_setting and not isinstance(arguments[2], torch.Tensor):
            arguments = *arguments[:2], Remote(first.local.new_tensor(arguments[2]))
        return function(*arguments, **keywords)
