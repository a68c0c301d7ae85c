from pathlib import Path

from torch import Tensor

from wellposed.choices.prior import Prior
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import Certificate
from wellposed.methods.variational import Variational
from wellposed.solvers import Callback, Solution


class Learned(Reconstructor):
    """A prior as a method for one operator, which is what `train` and `load` return.

    It runs `method`. That is `variational` itself, unless the prior's plan calls for more: tiles,
    a filter in front, or a short descent.
    """

    def __init__(self, prior: Prior, method: Reconstructor, variational: Variational) -> None:
        super().__init__(method.operator)
        self.prior, self.training = prior, prior.training
        self.method, self.variational = method, variational
        self.regularizer, self.nonnegative = variational.regularizer, variational.nonnegative
        self.weight, self.scale = variational.weight, variational.scale

    def solve(
        self,
        y: Tensor,
        start: Tensor | None = None,
        callback: Callback | None = None,
        *,
        with_slack: bool = False,
    ) -> Solution:
        return self.method.solve(y, start, callback, with_slack=with_slack)

    @property
    def certificate(self) -> Certificate | None:
        return self.method.certificate

    def as_variational(self) -> Variational:
        return self.variational

    def save(self, path: str | Path) -> None:
        self.prior.save(path)
