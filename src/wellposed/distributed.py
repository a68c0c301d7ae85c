"""Several processes under `torchrun`, by way of Accelerate. A lone process never imports it."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor

from wellposed.errors import InputError

_joined: list[Any] = []


def join(cpu: bool = False) -> torch.device | None:
    """Join the processes that `torchrun` started, if it did, and return this one's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return None
    if not _joined:
        from accelerate import PartialState

        # The first to finish its share of a volume waits for the last.
        _joined.append(
            PartialState(cpu=cpu or not torch.cuda.is_available(), timeout=timedelta(days=7))
        )
    return _joined[0].device


def leave() -> None:
    if _joined:
        _joined.pop().destroy_process_group()


def count() -> int:
    return _joined[0].num_processes if _joined else 1


def rank() -> int:
    return _joined[0].process_index if _joined else 0


def wait() -> None:
    if _joined:
        _joined[0].wait_for_everyone()


def from_first[T](function: Callable[[], T]) -> T:
    """The first process calls it, and all get what it returns, or its refusal."""
    if count() == 1:
        return function()
    outcome: list[Any] = [None]
    if rank() == 0:
        try:
            outcome[0] = function()
        except InputError as refusal:
            outcome[0] = refusal
    torch.distributed.broadcast_object_list(outcome)
    if isinstance(outcome[0], InputError):
        raise outcome[0]
    return outcome[0]


def from_all[T](value: T) -> list[T]:
    values: list[Any] = [value] * count()
    if count() > 1:
        torch.distributed.all_gather_object(values, value)
    return values


def share(batch: Tensor) -> Tensor:
    """This process's items of a batch that all of them drew alike."""
    if len(batch) < count():
        raise InputError(
            f"a batch of {len(batch)} cannot be split among {count()} processes: raise --batch"
        )
    return batch.tensor_split(count())[rank()]


def total(value: Tensor) -> Tensor:
    """The sum over the processes, differentiable."""
    return _Total.apply(value) if count() > 1 else value


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, value: Tensor) -> Tensor:
        value = value.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(value)
        return value

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return _Total.apply(gradient)


def gathered(own: Tensor, size: int) -> Tensor:
    """The batch of `size` items of which each process has its share."""
    whole = own.new_zeros(size, *own.shape[1:])
    return total(whole.index_copy(0, share(torch.arange(size, device=own.device)), own))


def mean(values: Tensor) -> Tensor:
    """The mean of all processes' values."""
    if count() == 1:
        return values.mean()
    summed, number = total(torch.stack([values.sum(), values.new_tensor(values.numel())]))
    return summed / number


@torch.no_grad()
def average(gradients: list[Tensor]) -> None:
    """Every process differentiates the whole loss through its own items, and `total` passes all
    of their derivatives back to each. So the mean over the processes is the gradient."""
    if count() > 1:
        flat = total(torch.cat([gradient.flatten() for gradient in gradients])) / count()
        for gradient, part in zip(
            gradients, flat.split([g.numel() for g in gradients]), strict=True
        ):
            gradient.copy_(part.view(gradient.shape))
