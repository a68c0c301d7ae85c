"""The path that every one-call function takes: check, choose, freeze, solve."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Unpack

import numpy as np
import torch
from torch import Tensor

from wellposed.arrays import Array, as_tensor, same_kind
from wellposed.choices.methods import takes_weights
from wellposed.errors import InputError
from wellposed.methods.base import Reconstructor, data_batch, warn_if_unconverged
from wellposed.methods.bregman import Bregman
from wellposed.methods.descent import GradientDescent
from wellposed.methods.filters import LinearFilter
from wellposed.methods.frozen import Frozen
from wellposed.methods.sensor import Sensor
from wellposed.methods.tiled import Tiled
from wellposed.methods.variational import Variational
from wellposed.operators import Operator, Projection, Weighted
from wellposed.operators.weighted import unweighted
from wellposed.tasks.choose import Options, Study
from wellposed.tasks.result import Result

CANDIDATES = 9  # slices of a volume, among which the one to choose from is found


def reconstruct(y: Array, A: Operator, **options: Unpack[Options]) -> Result:
    """Recover x from y = A(x) + noise, for any operator. See `Options`."""
    return Task(A, options)(y)


def plane_shape(y: Tensor, channel_axis: int | None) -> tuple[int, ...]:
    """The shape of the data without its channel axis."""
    if y.ndim < 2 + (channel_axis is not None):
        raise InputError(f"the data has shape {tuple(y.shape)}: it needs rows and columns")
    if channel_axis is None:
        if y.ndim > 2 and y.shape[-1] in (3, 4) and y.shape[-3] > 4:
            raise InputError(f"shape {tuple(y.shape)} looks like color: pass channel_axis=-1")
        return tuple(y.shape)
    if not -y.ndim <= channel_axis < y.ndim:
        raise InputError(f"channel_axis={channel_axis} is no axis of shape {tuple(y.shape)}")
    return tuple(y.movedim(channel_axis, 0).shape[1:])


@dataclass
class Task:
    """An operator and the user's options. Calling it reconstructs data.

    Items of a batch each get their own settings. The slices of a `volume` share one `study`,
    which later calls keep, so that a volume can come in parts.
    """

    WEIGHTING: ClassVar[float] = 1  # the power of 1/noise that weights follow

    A: Operator
    options: Options
    frame: bool = False
    volume: bool = False
    border: int = 0
    overhang: int = 0
    study: Study | None = None
    _shared: Reconstructor | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        mask = self.options.get("mask")
        if isinstance(mask, str) and mask != "nan":
            raise InputError(f'the mask is an array or "nan", not {mask!r}')
        if mask is not None and not isinstance(mask, str):
            self.A = Weighted(self.A, as_tensor(mask, "the mask") != 0)
        self.adapts = takes_weights(self.options.get("method", "convex"))

    def sense(self, index: int, y: Tensor, sensor: Sensor) -> Sensor:
        """Add what this kind of instrument did to item `index`, whose data is y."""
        return sensor

    def _batch(self, y: Tensor, channel_axis: int | None) -> Tensor:
        return data_batch(
            self.A, y.movedim(-3, -2) if self.volume else y, channel_axis, finite=False
        )

    def _sensors(self, y: Tensor) -> list[Sensor]:
        given: Any = self.options.get("noise")
        channel_axis = self.options.get("channel_axis")
        batch, maps = self._batch(y.detach(), channel_axis), None
        if np.shape(given)[-2:] == self.A.data_shape or (self.volume and np.ndim(given) == 3):
            maps = as_tensor(given, "the noise", finite=False).to(y.device)
            maps = maps.movedim(-3, -2) if self.volume and maps.ndim == 3 else maps
            maps = maps.reshape(-1, *self.A.data_shape)
            if len(maps) not in (1, len(batch)) or not (maps > 0).all() or maps.isinf().all():
                raise InputError("a map of the noise is positive, and has the data's shape")
        sensors = []
        for index, item in enumerate(batch):
            sensor = Sensor()
            if (
                isinstance(self.options.get("mask"), str)
                and not (known := item.isfinite().all(0)).all()
            ):
                sensor = sensor.times(known.float())
            if maps is not None:
                sensor = sensor.with_noise(maps[index % len(maps)], self.WEIGHTING)
            elif given is not None:
                sensor = replace(
                    sensor, noise=_of_item(given, "noise", index, 1 if self.volume else len(batch))
                )
            sensor(item[None], self.A)  # refuses what is not finite
            sensors.append(self.sense(index, item[None], sensor))
        return sensors

    def _options(self, index: int, count: int) -> Options:
        own: Any = dict(self.options)
        for name in ("weight", "scale", "nonnegative"):
            if own.get(name) is not None:
                own[name] = _of_item(own[name], name, index, count)
        return own

    def _study(self, y: Tensor, sensor: Sensor, options: Options) -> Study:
        options = options | {"noise": sensor.noise}
        return Study.of(sensor.operator(self.A), sensor(y[None], self.A), options, self.frame)

    def prepare(self, data: Array) -> None:
        """Study a volume's slice that shows the most."""
        y = as_tensor(data, finite=False)
        self._prepare(self._batch(y, None), self._sensors(y))

    def _prepare(self, batch: Tensor, sensors: list[Sensor]) -> None:
        index = typical_slice(batch)
        self.study = self._study(batch[index], sensors[index], self._options(0, 1))

    def _choose(
        self, batch: Tensor, sensors: list[Sensor]
    ) -> tuple[list[Study], list[Reconstructor]]:
        def method(study: Study, sensor: Sensor, options: Options) -> Reconstructor:
            A = sensor.operator(self.A)
            return study.method(A, options, self.frame, self.overhang, batch.shape[1])

        if not self.volume:
            options = [self._options(index, len(batch)) for index in range(len(batch))]
            studies = list(map(self._study, batch, sensors, options))
            return studies, list(map(method, studies, sensors, options))
        if self.study is None:
            self._prepare(batch, sensors)
        assert self.study is not None
        if any(sensor.weights is not None for sensor in sensors):
            return [self.study], [method(self.study, s, self._options(0, 1)) for s in sensors]
        self._shared = self._shared or method(self.study, Sensor(), self._options(0, 1))
        return [self.study], [self._shared]

    def __call__(self, data: Array) -> Result:
        y, channel_axis = as_tensor(data, finite=False), self.options.get("channel_axis")
        batch, sensors = self._batch(y, channel_axis), self._sensors(y)
        studies, parts = self._choose(batch, sensors)
        kept = sensors[:1] if all(sensor.plain for sensor in sensors) else sensors
        method = Frozen(self.A, parts, kept, channel_axis, self.volume, self.border)
        solution, slack = method.solve_with_slack(batch)
        warn_if_unconverged(solution)
        if not solution.x.detach().abs().amax().isfinite():
            raise InputError(
                "the reconstruction is not finite: check the weight and the data's range"
            )
        image, certificate = method.from_batch(method.view(solution.x), y), method.certificate
        lead = image.shape[:-2] if channel_axis is None else plane_shape(image, channel_axis)[:-2]

        def collect(values: list[Any]) -> Any:
            return values[0] if len(values) == 1 or values[0] is None else np.reshape(values, lead)

        noise = collect([study.noise for study in studies])
        if any(sensor.spread is not None for sensor in sensors):
            even = torch.ones(self.A.data_shape)
            maps = [
                studies[k % len(studies)].noise * (even if s.spread is None else s.spread.cpu())
                for k, s in enumerate(sensors)
            ]
            noise = torch.stack(maps, int(self.volume)).numpy()
            noise = noise if self.volume else noise.reshape(*lead, *self.A.data_shape)
        settings = [_settings(part) for part in parts[: len(studies)]]
        weight, scale, nonnegative = (
            collect(list(column)) for column in zip(*settings, strict=True)
        )
        inner = unweighted(self.A)
        return Result(
            image=same_kind(image, data),
            converged=bool(solution.converged.all()),
            iterations=int(solution.iterations.max()),
            noise=noise,
            weight=weight,
            scale=scale,
            nonnegative=nonnegative,
            background=collect([sensor.background for sensor in sensors[: len(studies)]]),
            center=inner.center if isinstance(inner, Projection) else None,
            operator=self.A,
            method=method,
            certificate=certificate and replace(certificate, slack=float(slack.norm())),
        )


def _of_item(given: Array, name: str, index: int, count: int) -> Any:
    """Settings may come as a result holds them: an array with one for each item."""
    values = np.ravel(given).tolist()
    if len(values) not in (1, count):
        raise InputError(f"{name} takes one value, or one for each of {count} items")
    return values[index % len(values)]


def candidates(count: int) -> slice:
    step = -(-count // CANDIDATES)
    return slice((count - 1) % step // 2, None, step)


def typical_slice(slices: Tensor) -> int:
    """The one that shows the most, among a few that are spread over a volume."""
    chosen = candidates(len(slices))
    return range(len(slices))[chosen][busiest(slices[chosen])]


def busiest(slices: Iterable[Tensor]) -> int:
    """The index of the slice that shows the most."""
    return int(torch.stack([item.double().nan_to_num(0, 0, 0).std() for item in slices]).argmax())


def _settings(method: Reconstructor) -> tuple[float | None, float | None, bool]:
    if isinstance(method, Tiled):
        method = method.parts[0]
    if isinstance(method, Bregman | GradientDescent):
        method = method.method
    if isinstance(method, LinearFilter) and method.denoiser is not None:
        method = method.denoiser
    if not isinstance(method, Variational):
        return None, None, False
    scale = method.scale if list(method.regularizer.parameters()) else None
    return method.weight, scale, method.nonnegative
